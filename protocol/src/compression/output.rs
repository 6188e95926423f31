use std::io::Read;

use super::{DecompressError, malformed};

const STEP_BYTES: usize = 64 << 10;

/// The buffer into which the codecs decompress. It grows up to a limit.
#[derive(Debug)]
pub(crate) struct Output {
    /// Longer than `filled`, so that room which a codec did not use is not zeroed again.
    buffer: Vec<u8>,
    filled: usize,
    limit: usize,
    allowance: usize,
}

impl Output {
    pub(crate) fn with_capacity(capacity: usize) -> Self {
        Self { buffer: Vec::with_capacity(capacity), filled: 0, limit: 0, allowance: 0 }
    }

    /// Raises the limit by `limit` bytes. Truncating the buffer does not lower the count against
    /// it.
    pub(crate) fn allow(&mut self, limit: usize) {
        (self.limit, self.allowance) = (limit, limit);
    }

    pub(super) fn limit(&self) -> usize {
        self.limit
    }

    pub(crate) fn len(&self) -> usize {
        self.filled
    }

    pub(crate) fn tail(&mut self, start: usize) -> &mut [u8] {
        &mut self.buffer[start..self.filled]
    }

    pub(crate) fn truncate(&mut self, len: usize) {
        self.filled = self.filled.min(len);
    }

    /// Appends bytes that do not count against the limit, or were counted when they were inflated.
    pub(crate) fn put_back(&mut self, bytes: &[u8]) {
        self.buffer.truncate(self.filled);
        self.buffer.extend_from_slice(bytes);
        self.filled += bytes.len();
    }

    pub(crate) fn into_vec(mut self) -> Vec<u8> {
        self.buffer.truncate(self.filled);
        // Callers count memory by length, so the capacity must stay close to the length.
        if self.buffer.capacity() > self.filled + self.filled / 2 {
            self.buffer.shrink_to_fit();
        }
        self.buffer
    }

    pub(super) fn write(&mut self, bytes: &[u8]) -> Result<(), DecompressError> {
        self.exact_room(bytes.len())?.copy_from_slice(bytes);
        self.advance(bytes.len());
        Ok(())
    }

    /// Appends all that `decoder` gives.
    pub(super) fn read_to_end(&mut self, mut decoder: impl Read) -> Result<(), DecompressError> {
        loop {
            let room = self.room(STEP_BYTES);
            if room.is_empty() {
                let is_finished = decoder.read(&mut [0]).map_err(malformed)? == 0;
                return if is_finished { Ok(()) } else { Err(self.too_large()) };
            }
            match decoder.read(room).map_err(malformed)? {
                0 => return Ok(()),
                len => self.advance(len),
            }
        }
    }

    /// Space for `wanted` bytes, or for as many as are still allowed.
    pub(super) fn room(&mut self, wanted: usize) -> &mut [u8] {
        let end = self.filled + wanted.min(self.allowance);
        if self.buffer.capacity() < end {
            // Doubles, as a `Vec` would, but never past what can still be written.
            let most = self.filled.saturating_add(self.allowance);
            let capacity = (self.buffer.capacity() * 2).clamp(end, most);
            self.buffer.reserve_exact(capacity - self.buffer.len());
        }
        if self.buffer.len() < end {
            self.buffer.resize(end, 0);
        }
        &mut self.buffer[self.filled..end]
    }

    pub(super) fn exact_room(&mut self, len: usize) -> Result<&mut [u8], DecompressError> {
        if len > self.allowance {
            return Err(self.too_large());
        }
        Ok(self.room(len))
    }

    /// Keeps the first `len` bytes of the space that was last returned for writing.
    pub(super) fn advance(&mut self, len: usize) {
        self.filled += len;
        self.allowance -= len;
    }

    pub(super) fn too_large(&self) -> DecompressError {
        DecompressError::TooLarge(self.limit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_buffer_never_grows_past_the_allowance() {
        let mut output = Output::with_capacity(0);
        output.allow(1100);
        while output.write(&[7; 100]).is_ok() {}
        assert_eq!((output.len(), output.buffer.capacity()), (1100, 1100));
    }
}
