use std::time::{SystemTime, UNIX_EPOCH};

use super::Headers;

/// One message, borrowed from the buffer that it was read or inflated into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message<'a> {
    /// Its place in its partition. Compaction and transactions leave gaps between offsets.
    pub offset: i64,
    /// `None` before message format 1, and if the producer gave no time.
    pub timestamp: Option<Timestamp>,
    /// `None` is null, which differs from empty.
    pub key: Option<&'a [u8]>,
    /// Null differs from empty, and marks a deletion in a compacted topic.
    pub value: Option<&'a [u8]>,
    /// There are none before message format 2.
    pub headers: Headers<'a>,
}

/// A record's time, and whose clock it comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Timestamp {
    /// Milliseconds since the epoch.
    pub millis: i64,
    /// Who set it.
    pub kind: TimestampKind,
}

/// Who set a [`Timestamp`], which the topic's `message.timestamp.type` decides.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum TimestampKind {
    /// The producer.
    #[default]
    CreateTime,
    /// The broker, when it appended the record.
    LogAppendTime,
}

impl<'a> Message<'a> {
    /// A message as Kafka 0.8 has it, with no time and no headers.
    #[inline]
    pub fn new(offset: i64, key: Option<&'a [u8]>, value: Option<&'a [u8]>) -> Self {
        Self { offset, timestamp: None, key, value, headers: Headers::default() }
    }

    /// The size of its key, value and headers.
    #[inline]
    pub fn payload_len(&self) -> usize {
        let len = |field: Option<&[u8]>| field.map_or(0, <[u8]>::len);
        len(self.key) + len(self.value) + self.headers.as_bytes().len()
    }
}

impl Timestamp {
    /// What stands on the wire for a record that has no time.
    pub const NONE: i64 = -1;

    /// The present, as a producer's time.
    pub fn now() -> Self {
        let millis = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis();
        Self { millis: millis as i64, kind: TimestampKind::CreateTime }
    }

    /// The time as it stands on the wire: `None` for [`Self::NONE`].
    #[inline]
    pub fn new(millis: i64, kind: TimestampKind) -> Option<Self> {
        (millis != Self::NONE).then_some(Self { millis, kind })
    }
}

impl TimestampKind {
    /// kcat's name for it: `create` or `logappend`.
    pub fn name(self) -> &'static str {
        match self {
            Self::CreateTime => "create",
            Self::LogAppendTime => "logappend",
        }
    }

    /// The bit that marks [`Self::LogAppendTime`] in the attributes of a message or a batch.
    pub(crate) const FLAG: u8 = 1 << 3;

    #[inline]
    pub(super) fn of(attributes: u8) -> Self {
        if attributes & Self::FLAG == 0 { Self::CreateTime } else { Self::LogAppendTime }
    }
}
