//! Reads a message set as runs of checked messages.

use std::ops::Range;

use bytes::Bytes;
use crc32fast::Hasher;

use super::entry::{Entry, Head, head};
use super::inflate::inflate;
use super::{MessageError, MessageErrorKind, Messages};
use crate::Limits;
use crate::compression::Output;

/// A run of wrappers ends once it has inflated to this, so that a set which inflates enormously
/// is never in memory at once, and a run is still in the processor's cache when it is read.
const RUN_BYTES: usize = 256 << 10;

/// Checks and inflates a [`MessageSet`](super::MessageSet) lazily, yielding runs of [`Messages`].
///
/// Plain entries are not copied. The valid entries before a bad one are yielded first. After the
/// error, iteration continues after the bad entry if its size was valid, and otherwise ends.
#[derive(Debug)]
pub struct Unpacker {
    set: Bytes,
    position: usize,
    limits: Limits,
    /// The offsets still wanted, if the set is read as a piece of a log.
    wanted: Option<Range<i64>>,
}

impl Unpacker {
    pub(super) fn new(set: Bytes, limits: Limits) -> Self {
        Self { set, position: 0, limits, wanted: None }
    }

    /// Reads the set as a piece of a log: its offsets must rise, and only the messages within
    /// `offsets` are yielded. Producers need not number their messages, so this is not the default.
    pub fn within(self, offsets: Range<i64>) -> Self {
        Self { wanted: Some(offsets), ..self }
    }

    /// Whether no run and no error is left.
    pub fn is_finished(&self) -> bool {
        let has_all_wanted = self.wanted.as_ref().is_some_and(Range::is_empty);
        has_all_wanted || matches!(head(&self.set[self.position..]), Head::Cut(_))
    }

    /// Takes entries for as long as they are of one kind, plain or compressed. Only the first can
    /// give an error: a later bad one ends this run, and gives its error as the first of the next.
    fn take_run(&mut self) -> Result<Messages, MessageErrorKind> {
        let mut run = Run::new(self);
        let mut rest = &self.set[self.position..];
        while let Head::Whole(entry) = head(rest) {
            rest = &rest[entry.len()..];
            match run.take(entry, rest) {
                Ok(Taken::Yes) => {}
                Err(kind) if run.packed_len == 0 => return Err(kind),
                Ok(Taken::No) | Err(_) => break,
            }
        }
        let packed = self.set.slice(self.position..self.position + run.packed_len);
        self.position += run.packed_len;

        let mut offsets = run.found.offsets.unwrap_or_default();
        if let (Some(before), Some(after)) = (&self.wanted, &run.wanted) {
            offsets = before.start..after.start.min(after.end);
        }
        self.wanted = run.wanted;
        let inflated = run.inflated.map(|output| Bytes::from(output.into_vec()));
        Ok(Messages {
            inflated_len: inflated.as_ref().map_or(0, Bytes::len),
            entries: inflated.as_ref().unwrap_or(&packed).slice(run.found.bytes),
            packed: packed.into(),
            count: run.found.count,
            last_len: run.found.last_len,
            offsets,
        })
    }
}

impl Iterator for Unpacker {
    type Item = Result<Messages, MessageError>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.is_finished() {
            return None;
        }
        let (position, rest) = (self.position, self.set.slice(self.position..));
        let (offset, skipped, kind) = match head(&rest) {
            Head::Cut(_) => return None,
            Head::BadSize { offset, size } => (offset, rest.len(), MessageErrorKind::Size(size)),
            Head::Whole(first) => match self.take_run() {
                Ok(run) => return Some(Ok(run)),
                Err(kind) => (first.offset, first.len(), kind),
            },
        };
        self.position += skipped;
        if let Some(wanted) = self.wanted.as_mut().filter(|_| kind.is_skippable()) {
            wanted.start = offset.saturating_add(1);
        }
        Some(Err(MessageError { offset, position, kind }))
    }
}

/// A run that is being gathered.
struct Run {
    limits: Limits,
    hasher: Hasher,
    wanted: Option<Range<i64>>,
    starts_the_set: bool,
    likely_inflated_len: usize,
    packed_len: usize,
    inflated: Option<Output>,
    found: Found,
}

enum Taken {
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
    last_len: usize,
    offsets: Option<Range<i64>>,
}

impl Run {
    fn new(from: &Unpacker) -> Self {
        let bytes_left = from.set.len() - from.position;
        Self {
            limits: from.limits,
            hasher: Hasher::new(),
            wanted: from.wanted.clone(),
            starts_the_set: from.position == 0,
            likely_inflated_len: bytes_left.saturating_mul(8).min(RUN_BYTES * 3 / 2),
            packed_len: 0,
            inflated: None,
            found: Found::default(),
        }
    }

    #[inline]
    fn take(&mut self, entry: Entry<'_>, following: &[u8]) -> Result<Taken, MessageErrorKind> {
        if let Some(wanted) = &self.wanted {
            if wanted.is_empty() {
                return Ok(Taken::No);
            }
            if entry.offset != wanted.start {
                check_jump(wanted.start, entry.offset, following)?;
            }
        }
        let fields = entry.verify(&self.hasher)?;
        let at = self.packed_len;
        match (fields.is_wrapper(), &self.inflated) {
            (false, None) => self.found.add(entry, at, &self.wanted),
            (false, Some(_)) => return Ok(Taken::No),
            (true, None) if at > 0 => return Ok(Taken::No),
            (true, Some(output)) if output.len() >= RUN_BYTES => return Ok(Taken::No),
            (true, _) => {
                let capacity = self.likely_inflated_len;
                let output = self.inflated.get_or_insert_with(|| Output::with_capacity(capacity));
                let start = output.len();
                inflate(&fields, self.limits, output)?;
                self.take_inflated(start, entry.offset)?;
            }
        }
        self.packed_len += entry.len();
        if let Some(wanted) = &mut self.wanted {
            wanted.start = entry.offset.saturating_add(1);
        }
        Ok(Taken::Yes)
    }

    fn take_inflated(&mut self, mut at: usize, last_offset: i64) -> Result<(), MessageErrorKind> {
        // Only the set's first wrapper may reach below the offset that was asked for.
        let is_first = self.starts_the_set && self.packed_len == 0;
        let mut lowest = self.wanted.as_ref().filter(|_| !is_first).map_or(i64::MIN, |w| w.start);
        let (mut found, mut last_inside) = (self.found.clone(), last_offset);
        let mut entries = self.inflated.as_mut().map_or(&[][..], |output| output.tail(at));
        while let Head::Whole(entry) = head(entries) {
            if self.wanted.is_some() && !(lowest..=last_offset).contains(&entry.offset) {
                return Err(MessageErrorKind::OutOfOrder(entry.offset));
            }
            found.add(entry, at, &self.wanted);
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
    #[inline]
    fn add(&mut self, entry: Entry<'_>, at: usize, wanted: &Option<Range<i64>>) {
        let offset = entry.offset;
        if wanted.as_ref().is_none_or(|wanted| wanted.contains(&offset)) {
            if self.count == 0 {
                self.bytes.start = at;
            }
            self.bytes.end = at + entry.len();
            self.count += 1;
            self.last_len = entry.len();
            self.offsets.get_or_insert(offset..offset).end = offset.saturating_add(1);
        }
    }
}
