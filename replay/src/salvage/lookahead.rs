//! Judges the offset of each entry by its neighbours, because no CRC covers it.

use std::collections::VecDeque;
use std::io::Read;

use bytes::BytesMut;

use super::scanner::{Entry, Scanner};

/// Above a broker's default `message.max.bytes`, so that it reaches past the entries that a damaged
/// record holds in its value.
const LOOKAHEAD_BYTES: usize = 1 << 20;

/// The entries that a [`Scanner`] has found, and that have not been taken yet.
pub(super) struct Lookahead<R> {
    pub(super) scanner: Scanner<R>,
    has_ended: bool,
    entries: VecDeque<Entry>,
    /// The bytes of the entries, behind those of popped entries that have not been taken.
    bytes: BytesMut,
    /// How many of `bytes` belong to `entries`.
    queued_bytes: usize,
    /// The position and offset of each entry whose offset is not above that of the one before.
    descents: VecDeque<(u64, i64)>,
}

/// What is known of the offset that the next entry should have.
pub(super) struct Expected {
    /// The offset after the last record that was read; at the start, the segment's base offset.
    pub(super) next: Option<i64>,
    /// The base offset of the next segment.
    pub(super) end: Option<i64>,
    pub(super) follows_damage: bool,
}

impl<R: Read> Lookahead<R> {
    pub(super) fn new(scanner: Scanner<R>) -> Self {
        let (entries, bytes, descents) = Default::default();
        Self { scanner, has_ended: false, entries, bytes, queued_bytes: 0, descents }
    }

    /// Removes the next entry. Its bytes stay until they are [taken](Self::take_bytes).
    pub(super) fn pop(&mut self) -> Option<Entry> {
        while !self.has_ended && (self.entries.len() < 3 || self.queued_bytes < LOOKAHEAD_BYTES) {
            let Some(entry) = self.scanner.next(&mut self.bytes) else {
                self.has_ended = true;
                break;
            };
            if self.entries.back().is_some_and(|last| entry.offset <= last.offset) {
                self.descents.push_back((entry.position, entry.offset));
            }
            self.queued_bytes += entry.len;
            self.entries.push_back(entry);
        }
        self.entries.pop_front().inspect(|entry| self.queued_bytes -= entry.len)
    }

    /// The first `len` bytes of the entries that were popped.
    pub(super) fn take_bytes(&mut self, len: usize) -> BytesMut {
        self.bytes.split_to(len)
    }

    /// Whether the offset of `entry`, which was popped last, fits between its neighbours.
    pub(super) fn fits(&mut self, entry: &Entry, expected: &Expected) -> bool {
        let (offset, next) = (entry.offset, expected.next.unwrap_or(0));
        while self.descents.front().is_some_and(|&(at, to)| at <= entry.position || to < next) {
            self.descents.pop_front();
        }
        // A follower's first batch may begin below the offset at which it started to copy.
        let lowest = if entry.position == 0 { offset } else { offset - entry.delta };
        if lowest < next || offset == i64::MAX {
            return false;
        }
        let [second, third] = [0, 1].map(|index| self.entries.get(index));
        let leaves_segment = expected.end.is_some_and(|end| (next..=offset).contains(&end));
        // A segment's index holds offsets as 31-bit distances from its base.
        let jumps_too_far = expected.next.is_some() && offset - next > i32::MAX.into();
        if expected.follows_damage {
            // It may be another file's block, or part of a value, if the log goes on below it.
            let is_undercut = self.descents.front().is_some_and(|&(_, to)| to <= offset);
            let is_partly_zeroed = (!entry.is_wrapper || entry.magic == 2)
                && second.is_some_and(|it| {
                    is_end_of(offset - entry.delta, it.offset - it.delta - 1 - entry.delta)
                });
            return !(is_undercut || is_partly_zeroed || leaves_segment || jumps_too_far);
        }
        // A wrapper of format 0 repeats its offset under its CRC, and unpacking compares the two.
        if offset - entry.delta == next || (entry.is_wrapper && entry.magic == 0) {
            return true;
        }
        match second.filter(|second| second.skipped.is_none()) {
            Some(second) => {
                !(next..=offset).contains(&(second.offset - second.delta))
                    || third.is_some_and(|third| {
                        third.offset - offset == 2 + second.delta + third.delta
                    })
            }
            None => !(leaves_segment || jumps_too_far),
        }
    }
}

/// Whether `part` is what is left of a different number, `whole`, when its first bytes are zeroed.
fn is_end_of(part: i64, whole: i64) -> bool {
    part != whole && (1..8).any(|bytes| whole & ((1 << (8 * bytes)) - 1) == part)
}
