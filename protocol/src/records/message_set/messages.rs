use std::fmt;
use std::ops::Range;

use bytes::Bytes;

use super::MessageSet;
use super::entry::{Head, head};

/// One message, borrowed from the buffer that it was read or inflated into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message<'a> {
    /// Its place in its partition. Compaction leaves gaps between offsets.
    pub offset: i64,
    /// Milliseconds since the epoch; only message format 1 has it.
    pub timestamp: Option<i64>,
    /// `None` is null, which differs from empty.
    pub key: Option<&'a [u8]>,
    /// Null differs from empty, and marks a deletion in a compacted topic.
    pub value: Option<&'a [u8]>,
}

/// A run of messages whose CRCs have all been checked. Cloning shares the memory.
#[derive(Clone, Default)]
pub struct Messages {
    /// Whole, uncompressed entries with absolute offsets.
    pub(super) entries: Bytes,
    pub(super) packed: MessageSet,
    pub(super) count: usize,
    /// The size of the last of `entries`.
    pub(super) last_len: usize,
    pub(super) offsets: Range<i64>,
    pub(super) inflated_len: usize,
}

/// Iterates over borrowed [`Messages`].
#[derive(Clone)]
pub struct Iter<'a> {
    entries: &'a [u8],
    left: usize,
}

/// Owns [`Messages`] and lends them one by one.
#[derive(Clone, Debug, Default)]
pub struct Cursor {
    messages: Messages,
    position: usize,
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

    /// The entries that the messages came from, as stored and still compressed.
    pub fn packed(&self) -> &MessageSet {
        &self.packed
    }

    /// The memory that decompression added; 0 for messages that were not compressed.
    pub fn inflated_len(&self) -> usize {
        self.inflated_len
    }

    /// The memory that every key and value lies in. [`Bytes::slice_ref`] owns one without a copy.
    pub fn buffer(&self) -> &Bytes {
        &self.entries
    }

    /// Splits it into the first `count` messages and the rest. A wrapper that has messages of both
    /// parts is in the [`packed`](Self::packed) entries of both.
    pub fn split_at(self, count: usize) -> (Self, Self) {
        let mut first = self.clone();
        let mut cursor = self.into_cursor();
        for _ in 0..count.min(first.count) {
            let before = cursor.position;
            cursor.advance();
            first.last_len = cursor.position - before;
        }
        first.entries.truncate(cursor.position);
        let rest = cursor.into_rest();
        first.count -= rest.count;
        first.offsets.end = rest.offsets.start;

        let (packed, mut len, mut next) = (first.packed.as_bytes(), 0, first.offsets.start);
        while next < first.offsets.end
            && let Head::Whole(entry) = head(&packed[len..])
        {
            (len, next) = (len + entry.len(), entry.offset.saturating_add(1));
        }
        first.packed = packed.slice(..len).into();
        (first, rest)
    }

    /// The messages, in order.
    #[inline]
    pub fn iter(&self) -> Iter<'_> {
        Iter { entries: &self.entries, left: self.count }
    }

    /// The last message, found without walking through the others.
    pub fn last(&self) -> Option<Message<'_>> {
        let at = self.entries.len().checked_sub(self.last_len)?;
        first_message(&self.entries[at..]).map(|(message, _)| message)
    }

    /// For reading message by message across calls.
    pub fn into_cursor(self) -> Cursor {
        Cursor { messages: self, position: 0 }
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
        let (message, len) = first_message(self.entries)?;
        self.entries = &self.entries[len..];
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
        let (message, len) = first_message(&self.messages.entries[self.position..])?;
        self.position += len;
        Some(message)
    }

    /// The messages that have not been returned yet. Their offsets start after the last one that
    /// was.
    pub fn into_rest(self) -> Messages {
        let Self { mut messages, position } = self;
        let lent = Iter { entries: &messages.entries[..position], left: messages.count };
        for message in lent {
            messages.count -= 1;
            messages.offsets.start = message.offset.saturating_add(1);
        }
        messages.entries = messages.entries.slice(position..);

        let mut packed = messages.packed.as_bytes().clone();
        while let Head::Whole(entry) = head(&packed)
            && entry.offset < messages.offsets.start
        {
            packed = packed.slice(entry.len()..);
        }
        messages.packed = packed.into();
        messages
    }
}

#[inline]
fn first_message(entries: &[u8]) -> Option<(Message<'_>, usize)> {
    let Head::Whole(entry) = head(entries) else { return None };
    Some((entry.fields()?.message, entry.len()))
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
