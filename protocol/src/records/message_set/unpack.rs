//! Reads a message set as runs of checked messages.

use std::ops::Range;

use bytes::Bytes;

use super::entry::{Head, head};
use super::run::{Run, Taken};
use super::{MessageError, MessageErrorKind, Messages};
use crate::Limits;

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
        let mut rest = &self.set[self.position..];
        let mut run = Run::new(self.limits, self.wanted.clone(), self.position == 0, rest.len());
        while let Head::Whole(entry) = head(rest) {
            let bytes;
            (bytes, rest) = rest.split_at(entry.len());
            match run.take(entry, bytes, rest) {
                Ok(Taken::Yes) => {}
                Err(kind) if run.packed_len == 0 => return Err(kind),
                Ok(Taken::No) | Err(_) => break,
            }
        }
        let packed = self.set.slice(self.position..self.position + run.packed_len);
        self.position += run.packed_len;
        Ok(run.finish(packed, &mut self.wanted))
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
                Err(kind) => (first.last_offset(), first.len(), kind),
            },
        };
        self.position += skipped;
        if let Some(wanted) = self.wanted.as_mut().filter(|_| kind.is_skippable()) {
            wanted.start = offset.saturating_add(1);
        }
        Some(Err(MessageError { offset, position, kind }))
    }
}
