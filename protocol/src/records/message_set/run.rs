//! Gathers entries into one run of checked messages.

use std::ops::Range;

use bytes::Bytes;
use crc32fast::Hasher;

use super::entry::{Entry, Head, PREFIX_BYTES, head};
use super::inflate::inflate;
use super::{MessageErrorKind, Messages};
use crate::compression::Output;
use crate::records::batch::header::{HEADER_BYTES, SIZE_AT};
use crate::records::batch::record::BatchRest;
use crate::{BatchHeader, Codec, DecompressError, Limits};

/// A run of compressed entries ends once it has inflated to this, so that a set which inflates
/// enormously is never in memory at once, and a run is still in the processor's cache when it is read.
const RUN_BYTES: usize = 256 << 10;

/// A run that is being gathered.
pub(super) struct Run {
    limits: Limits,
    hasher: Hasher,
    wanted: Option<Range<i64>>,
    starts_the_set: bool,
    likely_inflated_len: usize,
    pub(super) packed_len: usize,
    /// A run has either record batches or entries of the earlier formats.
    has_batches: Option<bool>,
    inflated: Option<Output>,
    found: Found,
}

pub(super) enum Taken {
    Yes,
    /// The entry belongs to the next run.
    No,
}

/// The wanted messages of a run.
#[derive(Clone, Default)]
struct Found {
    /// Where they lie among the run's plain entries.
    bytes: Range<usize>,
    count: usize,
    first_batch: BatchRest,
    last_len: usize,
    last_batch: BatchRest,
    offsets: Option<Range<i64>>,
}

impl Run {
    pub(super) fn new(
        limits: Limits,
        wanted: Option<Range<i64>>,
        starts_the_set: bool,
        bytes_left: usize,
    ) -> Self {
        Self {
            limits,
            hasher: Hasher::new(),
            wanted,
            starts_the_set,
            likely_inflated_len: bytes_left.saturating_mul(8).min(RUN_BYTES * 3 / 2),
            packed_len: 0,
            has_batches: None,
            inflated: None,
            found: Found::default(),
        }
    }

    /// Checks and adds `entry`, which has these `bytes`.
    #[inline]
    pub(super) fn take(
        &mut self,
        entry: Entry<'_>,
        bytes: &[u8],
        following: &[u8],
    ) -> Result<Taken, MessageErrorKind> {
        let has_batches = *self.has_batches.get_or_insert(entry.is_batch());
        if has_batches != entry.is_batch() || self.wanted.as_ref().is_some_and(Range::is_empty) {
            return Ok(Taken::No);
        } else if has_batches {
            return self.take_batch(entry, bytes, following);
        }
        if let Some(wanted) = self.wanted.as_ref().filter(|it| entry.offset != it.start) {
            check_jump(wanted.start, entry.offset, following)?;
        }
        let fields = entry.verify(&self.hasher)?;
        if !self.has_room(fields.is_wrapper()) {
            return Ok(Taken::No);
        } else if fields.is_wrapper() {
            let (limits, output) = (self.limits, self.output());
            let start = output.len();
            inflate(&fields, limits, output)?;
            self.take_inflated(start, entry.offset)?;
        } else {
            let bytes = self.packed_len..self.packed_len + entry.len();
            self.found.add(entry.offset, bytes, &self.wanted);
        }
        Ok(self.pass(entry.len(), entry.offset))
    }

    /// The messages, given the entries that were taken. It moves `wanted` past them.
    pub(super) fn finish(self, packed: Bytes, wanted: &mut Option<Range<i64>>) -> Messages {
        let Found { bytes, count, first_batch, last_len, last_batch, offsets } = self.found;
        let offsets = match (&*wanted, &self.wanted) {
            (Some(before), Some(after)) => before.start..after.start.min(after.end),
            _ => offsets.unwrap_or_default(),
        };
        *wanted = self.wanted;
        let inflated = self.inflated.map(|output| Bytes::from(output.into_vec()));
        Messages {
            inflated_len: inflated.as_ref().map_or(0, Bytes::len),
            entries: inflated.as_ref().unwrap_or(&packed).slice(bytes),
            packed: packed.into(),
            first_batch,
            count,
            last: (last_len, last_batch),
            offsets,
        }
    }

    /// A run has either plain entries or compressed ones.
    #[inline]
    fn has_room(&self, is_compressed: bool) -> bool {
        match &self.inflated {
            None => !is_compressed || self.packed_len == 0,
            Some(output) => is_compressed && output.len() < RUN_BYTES,
        }
    }

    fn output(&mut self) -> &mut Output {
        self.inflated.get_or_insert_with(|| Output::with_capacity(self.likely_inflated_len))
    }

    #[inline]
    fn pass(&mut self, len: usize, last_offset: i64) -> Taken {
        self.packed_len += len;
        if let Some(wanted) = &mut self.wanted {
            wanted.start = last_offset.saturating_add(1);
        }
        Taken::Yes
    }

    /// The lowest offset that the next entry may hold. Only the set's first may reach below the
    /// offset that was asked for.
    fn lowest_offset(&self) -> i64 {
        let is_first = self.starts_the_set && self.packed_len == 0;
        self.wanted.as_ref().filter(|_| !is_first).map_or(i64::MIN, |wanted| wanted.start)
    }

    fn take_inflated(&mut self, mut at: usize, last_offset: i64) -> Result<(), MessageErrorKind> {
        let mut lowest = self.lowest_offset();
        let (mut found, mut last_inside) = (self.found.clone(), last_offset);
        let mut entries = self.inflated.as_mut().map_or(&[][..], |output| output.tail(at));
        while let Head::Whole(entry) = head(entries) {
            if self.wanted.is_some() && !(lowest..=last_offset).contains(&entry.offset) {
                return Err(MessageErrorKind::OutOfOrder(entry.offset));
            }
            found.add(entry.offset, at..at + entry.len(), &self.wanted);
            (lowest, last_inside) = (entry.offset.saturating_add(1), entry.offset);
            entries = &entries[entry.len()..];
            at += entry.len();
        }
        // The wrapper's CRC covers the offsets inside it, so it must be the wrapper's own offset
        // that is damaged.
        if self.wanted.is_some() && last_inside != last_offset {
            return Err(MessageErrorKind::OutOfOrder(last_offset));
        }
        self.found = found;
        Ok(())
    }

    fn take_batch(
        &mut self,
        entry: Entry<'_>,
        bytes: &[u8],
        following: &[u8],
    ) -> Result<Taken, MessageErrorKind> {
        // This precedes the CRC, since a reader that skips a damaged batch goes by its last offset.
        if let Some(wanted) = &self.wanted {
            check_jump(wanted.start, entry.last_offset(), following)?;
        }
        if entry.offset < self.lowest_offset() {
            return Err(MessageErrorKind::OutOfOrder(entry.offset));
        }
        let header = BatchHeader::verify(bytes)?;
        let (codec, (header_bytes, records)) = (header.codec()?, bytes.split_at(HEADER_BYTES));
        // A marker, or the header that compaction can leave of a batch, fits into any run.
        if header.is_control || (header.record_count == 0 && records.is_empty()) {
            return Ok(self.pass(entry.len(), entry.last_offset()));
        } else if !self.has_room(codec != Codec::None) {
            return Ok(Taken::No);
        } else if codec == Codec::None {
            let at = self.packed_len + HEADER_BYTES;
            self.found = self.found.with_records(&header, records, at, &self.wanted)?;
            return Ok(self.pass(entry.len(), entry.last_offset()));
        }
        // The inflated records follow a copy of their header, as if they had never been compressed.
        let (limit, output) = (self.limits.max_decompressed_bytes, self.output());
        let start = output.len();
        output.put_back(header_bytes);
        output.allow(limit);
        let unusable = |error| MessageErrorKind::Decompress(codec, error);
        codec.inflate(records, output).map_err(unusable)?;
        let batch = self.inflated.as_mut().map_or(&mut [][..], |output| output.tail(start));
        let size = i32::try_from(batch.len() - PREFIX_BYTES);
        let size = size.map_err(|_| unusable(DecompressError::TooLarge(i32::MAX as usize)))?;
        batch[SIZE_AT..PREFIX_BYTES].copy_from_slice(&size.to_be_bytes());
        let (records, at) = (&batch[HEADER_BYTES..], start + HEADER_BYTES);
        self.found = self.found.with_records(&header, records, at, &self.wanted)?;
        Ok(self.pass(entry.len(), entry.last_offset()))
    }
}

/// An offset may be above the expected one, as after compaction. It may not be below it, and must
/// be below the next entry's.
fn check_jump(expected: i64, offset: i64, following: &[u8]) -> Result<(), MessageErrorKind> {
    // No CRC covers an offset, so the next entry's is compared even if that entry is incomplete.
    let successor = following.first_chunk().map(|bytes| i64::from_be_bytes(*bytes));
    let reaches_its_successor = successor.is_some_and(|next| (expected..=offset).contains(&next));
    if offset < expected || reaches_its_successor {
        return Err(MessageErrorKind::OutOfOrder(offset));
    }
    Ok(())
}

impl Found {
    /// Adds the message at `offset` if it is wanted, and says whether it is.
    #[inline]
    fn add(&mut self, offset: i64, bytes: Range<usize>, wanted: &Option<Range<i64>>) -> bool {
        if wanted.as_ref().is_some_and(|wanted| !wanted.contains(&offset)) {
            return false;
        } else if self.count == 0 {
            self.bytes.start = bytes.start;
        }
        (self.bytes.end, self.last_len) = (bytes.end, bytes.len());
        self.count += 1;
        self.offsets.get_or_insert(offset..offset).end = offset.saturating_add(1);
        true
    }

    /// Checks the plain `records` of a batch, which lie `at` that place, and adds the wanted ones.
    fn with_records(
        &self,
        header: &BatchHeader,
        mut records: &[u8],
        at: usize,
        wanted: &Option<Range<i64>>,
    ) -> Result<Self, MessageErrorKind> {
        let (mut found, mut batch) = (self.clone(), BatchRest::of(header));
        let (mut allowed, end) = (header.offsets.clone(), at + records.len());
        while batch.count > 0 {
            let (before, start) = (batch, end - records.len());
            let record = batch.take::<true>(&mut records);
            let offset = record.map(|it| it.offset).filter(|offset| allowed.contains(offset));
            let offset = offset.ok_or(MessageErrorKind::Records)?;
            allowed.start = offset + 1;
            if found.add(offset, start..end - records.len(), wanted) {
                found.last_batch = before;
                if found.count == 1 {
                    found.first_batch = before;
                }
            }
        }
        records.is_empty().then_some(found).ok_or(MessageErrorKind::Records)
    }
}
