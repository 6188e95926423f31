use std::ops::Range;

use kafka08_protocol::{Headers, Message, Messages, Timestamp};

use crate::{Fingerprint, Gap, TopicPartition};

/// Consecutive records of one partition, with every CRC checked. Cloning shares the memory.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Chunk {
    /// Where the records come from.
    pub partition: TopicPartition,
    /// The records.
    pub messages: Messages,
    /// Set on a chunk that holds no records and reports that reading skipped or went back, as
    /// `on.gap` or `skip.corrupt.messages` allowed.
    pub gap: Option<Gap>,
}

/// One record, borrowed from its chunk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Record<'a> {
    /// The topic.
    pub topic: &'a str,
    /// The partition.
    pub partition: i32,
    /// The record's place in the partition.
    pub offset: i64,
    /// `None` is null, which differs from empty.
    pub key: Option<&'a [u8]>,
    /// `None` is null, which differs from empty.
    pub value: Option<&'a [u8]>,
    /// `None` for a record of Kafka 0.8 or 0.9, and if its producer gave no time.
    pub timestamp: Option<Timestamp>,
    /// A record has them from Kafka 0.11.
    pub headers: Headers<'a>,
}

impl Chunk {
    /// A chunk of `messages`.
    pub fn new(partition: TopicPartition, messages: Messages) -> Self {
        Self { partition, messages, gap: None }
    }

    /// The records, in order.
    #[inline]
    pub fn records(&self) -> impl ExactSizeIterator<Item = Record<'_>> {
        self.messages.iter().map(|message| Record::new(&self.partition, message))
    }

    /// The offsets that this chunk covers: from the reader's position before it to the next offset
    /// to read. The end is the offset to commit.
    pub fn offsets(&self) -> Range<i64> {
        self.messages.offsets()
    }

    /// Where reading goes on after the first `count` records: the offset to commit for them.
    pub fn offset_after(&self, count: usize) -> i64 {
        let first_left = (count < self.messages.len()).then(|| self.records().nth(count)).flatten();
        first_left.map_or(self.offsets().end, |record| record.offset)
    }

    /// The fingerprint of the last record, if there is one. The others are not looked at.
    pub fn fingerprint(&self) -> Option<Fingerprint> {
        self.messages.last().map(Fingerprint::of_message)
    }

    pub(crate) fn of_gap(gap: Gap) -> Self {
        let (partition, messages) = (gap.partition().clone(), Messages::none(gap.offsets()));
        Self { partition, messages, gap: Some(gap) }
    }
}

impl<'a> Record<'a> {
    /// `message`, as a record of `partition`.
    #[inline]
    pub fn new(partition: &'a TopicPartition, message: Message<'a>) -> Self {
        let Message { offset, key, value, timestamp, headers, .. } = message;
        let (topic, partition) = (&*partition.topic, partition.partition);
        Self { topic, partition, offset, key, value, timestamp, headers }
    }

    /// The record without its topic and partition.
    #[inline]
    pub fn message(&self) -> Message<'a> {
        let mut message = Message::new(self.offset, self.key, self.value);
        (message.timestamp, message.headers) = (self.timestamp, self.headers);
        message
    }

    /// A record with these contents, for testing code that takes records.
    pub fn with_contents(
        partition: &'a TopicPartition,
        offset: i64,
        key: Option<&'a [u8]>,
        value: Option<&'a [u8]>,
    ) -> Self {
        Self::new(partition, Message::new(offset, key, value))
    }
}
