use std::fmt;
use std::ops::Range;

use bytes::Bytes;

use super::MessageSet;
use super::entry::{Head, head};
use crate::records::batch::header::HEADER_BYTES;
use crate::records::batch::record::BatchRest;
use crate::{BatchHeader, Message};

/// A run of messages whose CRCs have all been checked. Cloning shares the memory.
#[derive(Clone, Default)]
pub struct Messages {
    /// Uncompressed entries with absolute offsets, from the first message to the end of the last.
    pub(super) entries: Bytes,
    /// The batch in which `entries` start, if they do.
    pub(super) first_batch: BatchRest,
    pub(super) packed: MessageSet,
    pub(super) count: usize,
    /// How many bytes before their end the last message can be read from, and in which batch.
    pub(super) last: (usize, BatchRest),
    pub(super) offsets: Range<i64>,
    pub(super) inflated_len: usize,
}

/// Iterates over borrowed [`Messages`].
#[derive(Clone)]
pub struct Iter<'a> {
    entries: &'a [u8],
    batch: BatchRest,
    left: usize,
}

/// Owns [`Messages`] and lends them one by one.
#[derive(Clone, Debug, Default)]
pub struct Cursor {
    messages: Messages,
    position: usize,
    batch: BatchRest,
}

impl Messages {
    /// A run with no messages that passes over `offsets`.
    pub fn none(offsets: Range<i64>) -> Self {
        Self { offsets, ..Self::default() }
    }

    /// How many messages there are.
    pub fn len(&self) -> usize {
        self.count
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// The offsets that the run covers: from the position before it, to the offset at which reading
    /// continues. Unpacking [`packed`](Self::packed) within them gives the same messages again.
    pub fn offsets(&self) -> Range<i64> {
        self.offsets.clone()
    }

    /// Those of its [offsets](Self::offsets) that hold the markers of transactions and aborted
    /// records. Any other offset with no message was emptied by compaction.
    pub fn transaction_offsets(&self) -> impl Iterator<Item = Range<i64>> {
        // With a message at every offset, there is no need to look.
        let has_holes = self.offsets.end.abs_diff(self.offsets.start) != self.count as u64;
        let entries = self.packed.entries().take_while(move |_| has_holes);
        let control = entries.filter_map(|entry| entry.batch()).filter(|batch| batch.is_control);
        control
            .map(|it| {
                it.offsets.start.max(self.offsets.start)..it.offsets.end.min(self.offsets.end)
            })
            .filter(|offsets| !offsets.is_empty())
    }

    /// The entries that the messages came from, as stored and still compressed.
    pub fn packed(&self) -> &MessageSet {
        &self.packed
    }

    /// The memory that decompression added; 0 for messages that were not compressed.
    pub fn inflated_len(&self) -> usize {
        self.inflated_len
    }

    /// The memory that every key, value and header lies in. [`Bytes::slice_ref`] owns one without a copy.
    pub fn buffer(&self) -> &Bytes {
        &self.entries
    }

    /// Splits it into the first `count` messages and the rest. A wrapper or a batch that has messages
    /// of both parts is in the [`packed`](Self::packed) entries of both.
    pub fn split_at(self, count: usize) -> (Self, Self) {
        let mut first = self.clone();
        let mut cursor = self.into_cursor();
        for _ in 0..count.min(first.count) {
            let (before, batch) = (cursor.position, cursor.batch);
            cursor.advance();
            first.last = (cursor.position - before, batch);
        }
        first.entries.truncate(cursor.position);
        let rest = cursor.into_rest();
        first.count -= rest.count;
        first.offsets.end = rest.offsets.start;

        let (packed, mut len, mut next) = (first.packed.as_bytes(), 0, first.offsets.start);
        while next < first.offsets.end
            && let Head::Whole(entry) = head(&packed[len..])
        {
            (len, next) = (len + entry.len(), entry.last_offset().saturating_add(1));
        }
        first.packed = packed.slice(..len).into();
        (first, rest)
    }

    /// The messages, in order.
    #[inline]
    pub fn iter(&self) -> Iter<'_> {
        Iter { entries: &self.entries, batch: self.first_batch, left: self.count }
    }

    /// The last message, found without walking through the others.
    pub fn last(&self) -> Option<Message<'_>> {
        let (len, mut batch) = self.last;
        take_message(&mut &self.entries[self.entries.len().checked_sub(len)?..], &mut batch)
    }

    /// For reading message by message across calls.
    pub fn into_cursor(self) -> Cursor {
        Cursor { batch: self.first_batch, messages: self, position: 0 }
    }
}

impl<'a> IntoIterator for &'a Messages {
    type Item = Message<'a>;
    type IntoIter = Iter<'a>;

    fn into_iter(self) -> Iter<'a> {
        self.iter()
    }
}

impl<'a> Iterator for Iter<'a> {
    type Item = Message<'a>;

    #[inline]
    fn next(&mut self) -> Option<Message<'a>> {
        let message = take_message(&mut self.entries, &mut self.batch)?;
        self.left -= 1;
        Some(message)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}

impl ExactSizeIterator for Iter<'_> {}

impl Cursor {
    /// Whether every message has been lent.
    #[inline]
    pub fn is_finished(&self) -> bool {
        self.position == self.messages.entries.len()
    }

    /// Lends the next message.
    #[inline]
    pub fn advance(&mut self) -> Option<Message<'_>> {
        let mut rest = &self.messages.entries[self.position..];
        let message = take_message(&mut rest, &mut self.batch)?;
        self.position = self.messages.entries.len() - rest.len();
        Some(message)
    }

    /// The messages that have not been returned yet. Their offsets start after the last one that
    /// was.
    pub fn into_rest(self) -> Messages {
        let Self { mut messages, position, batch } = self;
        let entries = &messages.entries[..position];
        let lent = Iter { entries, batch: messages.first_batch, left: messages.count };
        for message in lent {
            messages.count -= 1;
            messages.offsets.start = message.offset.saturating_add(1);
        }
        (messages.entries, messages.first_batch) = (messages.entries.slice(position..), batch);

        let mut packed = messages.packed.as_bytes().clone();
        while let Head::Whole(entry) = head(&packed)
            && entry.last_offset() < messages.offsets.start
        {
            packed = packed.slice(entry.len()..);
        }
        messages.packed = packed.into();
        messages
    }
}

/// Takes the next message from the front of checked `entries`, which start inside `batch` unless
/// that has no record left.
#[inline(always)]
fn take_message<'a>(entries: &mut &'a [u8], batch: &mut BatchRest) -> Option<Message<'a>> {
    while batch.count == 0 {
        let Head::Whole(entry) = head(entries) else { return None };
        if !entry.is_batch() {
            *entries = &entries[entry.len()..];
            return Some(entry.fields()?.message);
        }
        (*entries, *batch) = enter_batch(entries, entry.len())?;
    }
    batch.take::<false>(entries)
}

/// Moves to the first record of the batch of `len` bytes that `entries` start with, or past a
/// control batch.
fn enter_batch(entries: &[u8], len: usize) -> Option<(&[u8], BatchRest)> {
    Some(match BatchHeader::read(entries)? {
        header if header.is_control => (&entries[len..], BatchRest::default()),
        header => (&entries[HEADER_BYTES..], BatchRest::of(&header)),
    })
}

impl fmt::Debug for Messages {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Messages({} in {:?})", self.count, self.offsets)
    }
}

impl fmt::Debug for Iter<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Iter({} left)", self.left)
    }
}
