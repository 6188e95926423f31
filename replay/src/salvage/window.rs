//! A sliding window over a stream, with the CRC of any part of it in constant time.

use std::io::{self, Read};

use crc32fast::Hasher;

const READ_BYTES: usize = 1 << 20;
/// The distance between the places at which the running CRC is kept.
const CRC_STEP: usize = 512;

/// The CRC of a message, or that of a record batch.
#[derive(Clone, Copy)]
pub(super) enum Crc {
    Crc32,
    Crc32c,
}

impl Crc {
    fn extend(self, crc: u32, bytes: &[u8]) -> u32 {
        if let Self::Crc32c = self {
            return crc32c::crc32c_append(crc, bytes);
        }
        let mut hasher = Hasher::new_with_initial(crc);
        hasher.update(bytes);
        hasher.finalize()
    }

    /// The CRC of the `len` bytes between two places, from the running CRCs there.
    fn between(self, first: u32, second: u32, len: usize) -> u32 {
        if let Self::Crc32c = self {
            return crc32c::crc32c_combine(first, second, len);
        }
        let mut crc = Hasher::new_with_initial(first);
        crc.combine(&Hasher::new_with_initial_len(second, len as u64));
        crc.finalize()
    }

    /// Up to this length, hashing is quicker than [`between`](Self::between).
    fn direct_bytes(self) -> usize {
        match self {
            Self::Crc32 => 4 * CRC_STEP,
            Self::Crc32c => 256 << 10,
        }
    }
}

/// The bytes of a stream from a cursor on. It reads as far ahead as it is asked to.
pub(super) struct Window<R> {
    /// `None` once the stream has ended or failed.
    input: Option<R>,
    /// The error that ended the stream.
    pub(super) error: Option<io::Error>,
    buffer: Vec<u8>,
    cursor: usize,
    /// How many bytes of the stream came before `buffer`.
    dropped: u64,
    /// For each [`Crc`], a running one at every `CRC_STEP`th byte of `buffer`, as far as it has been needed.
    running_crcs: [Vec<u32>; 2],
}

impl<R: Read> Window<R> {
    pub(super) fn new(input: R) -> Self {
        let (input, buffer, running_crcs) = (Some(input), Vec::new(), <_>::default());
        Self { input, error: None, buffer, cursor: 0, dropped: 0, running_crcs }
    }

    /// The cursor's position in the stream.
    pub(super) fn position(&self) -> u64 {
        self.dropped + self.cursor as u64
    }

    /// The bytes from the cursor on: at least `len`, unless the stream ends first.
    #[inline]
    pub(super) fn peek(&mut self, len: usize) -> &[u8] {
        if self.buffer.len() - self.cursor < len {
            self.fill(len);
        }
        &self.buffer[self.cursor..]
    }

    /// Moves the cursor over bytes that [`peek`](Self::peek) has returned.
    pub(super) fn advance(&mut self, len: usize) {
        self.cursor += len;
    }

    /// The CRC of the peeked bytes `from..to`, counted from the cursor.
    ///
    /// A search may try a long entry at every few bytes. Hashing each would take quadratic time, so
    /// the CRC of a long range is derived from the running CRCs at its two ends.
    pub(super) fn crc(&mut self, kind: Crc, from: usize, to: usize) -> u32 {
        let (from, to) = (self.cursor + from, self.cursor + to);
        if to - from <= kind.direct_bytes() {
            return kind.extend(0, &self.buffer[from..to]);
        }
        kind.between(self.running_crc(kind, from), self.running_crc(kind, to), to - from)
    }

    fn running_crc(&mut self, kind: Crc, at: usize) -> u32 {
        let (running, step) = (&mut self.running_crcs[kind as usize], at / CRC_STEP);
        if running.is_empty() {
            running.push(0);
        }
        for known in running.len() - 1..step {
            running.push(kind.extend(running[known], &self.buffer[known * CRC_STEP..][..CRC_STEP]));
        }
        kind.extend(running[step], &self.buffer[step * CRC_STEP..at])
    }

    fn fill(&mut self, len: usize) {
        let Some(mut input) = self.input.take() else { return };
        // Moving the rest to the front must not cost more than the bytes that it frees.
        if self.cursor >= self.buffer.len() / 2 {
            let steps = self.cursor / CRC_STEP;
            self.buffer.drain(..steps * CRC_STEP);
            for running in &mut self.running_crcs {
                running.drain(..steps.min(running.len()));
            }
            self.cursor -= steps * CRC_STEP;
            self.dropped += (steps * CRC_STEP) as u64;
        }
        let wanted = (len - (self.buffer.len() - self.cursor)).max(READ_BYTES);
        match input.by_ref().take(wanted as u64).read_to_end(&mut self.buffer) {
            Ok(read) if read == wanted => self.input = Some(input),
            Ok(_) => {}
            Err(error) => self.error = Some(error),
        }
    }
}
