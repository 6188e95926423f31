use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use kafka08_protocol::{DecodeError, EncodeError, ErrorCode, MessageError};
use kafka08_settings::similar_names;
use thiserror::Error;

use crate::hook::Action;
use crate::settings::SettingError;
use crate::{Address, AddressError, FailedRecord, Operation, Remedy, Resource, TopicPartition};

/// What can go wrong between this client and the brokers. A `broker` is given at the address that it
/// advertises.
#[derive(Clone, Debug, Error)]
#[allow(missing_docs, reason = "a variant's message explains its plain fields")]
#[non_exhaustive]
pub enum Error {
    /// A setting is invalid.
    #[error(transparent)]
    Setting(#[from] SettingError),
    /// A list of brokers is malformed.
    #[error(transparent)]
    Address(#[from] AddressError),
    /// A name, a key or a value is too long for the protocol.
    #[error(transparent)]
    Encode(#[from] EncodeError),
    /// No broker's address is known.
    #[error("no broker is known; check that one is running and registered in ZooKeeper")]
    NoBrokers,
    /// A broker's host name does not resolve.
    #[error(
        "the host name of broker {broker} does not resolve ({cause}); correct its \
         advertised.host.name, or reroute it with the setting address.map={broker}=HOST:PORT"
    )]
    Unresolved {
        broker: Address,
        /// The resolver's answer.
        cause: Arc<io::Error>,
    },
    /// A connection could not be opened, or broke.
    #[error("cannot reach broker {broker}: {cause}")]
    Connection { broker: Address, cause: Arc<io::Error> },
    /// A broker did not answer in time.
    #[error("broker {broker} did not answer within {after:?}")]
    Timeout {
        broker: Address,
        /// How long it was given.
        after: Duration,
    },
    /// A reply could not be decoded.
    #[error("{broker} does not answer as a Kafka broker does: {cause}")]
    Reply {
        broker: Address,
        /// What is wrong with the reply.
        cause: DecodeError,
    },
    /// A broker's release lacks a feature.
    #[error("{feature} needs Kafka {needs} or later, and broker {broker} is older")]
    #[non_exhaustive]
    BrokerTooOld {
        broker: Address,
        /// What needs the later release, such as a setting.
        feature: &'static str,
        /// The first release that has it.
        needs: &'static str,
    },
    /// A record has headers, and its broker is older than 0.11.
    #[error("broker {broker} is older than Kafka 0.11 and cannot store headers; leave them out")]
    #[non_exhaustive]
    NoHeaders { broker: Address },
    /// A record has a timestamp, and its broker is older than 0.10.
    #[error("broker {broker} is older than Kafka 0.10 and cannot store timestamps; leave them out")]
    #[non_exhaustive]
    NoTimestamps { broker: Address },
    /// A record has a timestamp or headers, and its topic is set so that the broker would drop them.
    #[error("topic {topic:?} has {setting}, and so would not keep the record's {}; leave that out", if *.is_about_headers { "headers" } else { "time" })]
    #[non_exhaustive]
    NotKept { topic: String, setting: String, is_about_headers: bool },
    /// A broker serves none of the versions of a request that this client can send.
    #[error("broker {broker} serves no version of {request} that this client sends")]
    #[non_exhaustive]
    Unsupported {
        broker: Address,
        /// Kafka's name for the request.
        request: &'static str,
    },
    /// A request of Kafka 0.8 was to be sent as it is, and the broker no longer serves its version.
    #[error("broker {broker} is too new: from Kafka 4.0, brokers refuse this request of Kafka 0.8")]
    BrokerTooNew { broker: Address },
    /// The hook refused a connection, the broker refused a login, or one side of TLS refused the
    /// other's certificate. This is never retried.
    #[error("permission to connect to broker {broker} is denied: {reason}")]
    ConnectionDenied {
        broker: Address,
        /// The hook's words, or what the broker did.
        reason: String,
    },
    /// The hook refused an action. This is never retried.
    #[error("permission to {action} is denied: {reason}")]
    Denied {
        action: Action,
        /// The hook's words.
        reason: String,
    },
    /// The hook could not decide.
    #[error("cannot find out whether it is allowed to {action}: {cause}")]
    PermissionUnknown {
        action: Action,
        /// Why not.
        cause: Arc<io::Error>,
    },
    /// The cluster has no such topic.
    #[error("the cluster has no topic {topic:?}; {}", suggest(.similar))]
    #[non_exhaustive]
    UnknownTopic {
        topic: String,
        /// The few topics that may have been meant, the likeliest first.
        similar: Vec<String>,
    },
    /// The topic has no such partition.
    #[error("there is no partition {partition}: the topic has {count}, numbered from 0")]
    UnknownPartition {
        partition: TopicPartition,
        /// How many the topic has.
        count: usize,
    },
    /// A broker's ACLs do not allow a request.
    #[error(
        "this user is denied the operation {operation:?} on {resource}; add an ACL that allows it"
    )]
    NotAuthorized {
        /// The operation that the request needs.
        operation: Operation,
        /// What it is needed on.
        resource: Resource,
    },
    /// A broker answered with an error.
    #[error("{resource}: {}", describe_code(*.code, .message.as_deref()))]
    #[non_exhaustive]
    Refused {
        resource: Resource,
        code: ErrorCode,
        /// The broker's words, if it sent any.
        message: Option<String>,
    },
    /// A reply left out what was asked for.
    #[error("{resource}: the broker's reply leaves out what was asked for")]
    #[non_exhaustive]
    Incomplete { resource: Resource },
    /// A broker answered a fetch or a lookup of offsets with error -1, which a sound one does at times.
    #[error("{partition}: {}", ErrorCode::UNKNOWN)]
    #[non_exhaustive]
    ReadFailed { partition: TopicPartition },
    /// A broker answered with an error for a partition.
    #[error("{partition}: {code}")]
    Partition { partition: TopicPartition, code: ErrorCode },
    /// The next offset to read is not in the partition, and [`OnGap`](crate::OnGap) says to stop.
    #[error("{partition}: {}; to go on, set on.gap=skip", describe_gap(*.offset, .held))]
    OffsetOutOfRange {
        partition: TopicPartition,
        /// The offset that was to be read next.
        offset: i64,
        /// The offsets that the partition holds.
        held: Range<i64>,
    },
    /// A record differs from the one that was read at its offset before, and
    /// [`OnGap`](crate::OnGap) says to stop.
    #[error("{partition}: {}", describe_divergence(*.offset))]
    #[non_exhaustive]
    Diverged {
        partition: TopicPartition,
        /// The offset of the record that differs.
        offset: i64,
    },
    /// A range of offsets ends before it starts.
    #[error("{partition}: the range of offsets {offsets:?} ends before it starts")]
    #[non_exhaustive]
    InvertedRange { partition: TopicPartition, offsets: Range<i64> },
    /// A call that takes one range or fingerprint for each partition was given two.
    #[error("{partition} is given twice, with different offsets or records; make a call for each")]
    #[non_exhaustive]
    RepeatedPartition { partition: TopicPartition },
    /// A leader's high watermark shows more records, but its fetch replies contain none of them.
    #[error(
        "{partition}: the leader claims to hold offsets {offsets:?} but sends none of them; its \
         log may be damaged"
    )]
    Withheld {
        partition: TopicPartition,
        /// From the offset that was asked for to the leader's end.
        offsets: Range<i64>,
    },
    /// A message is larger than the fetch may grow.
    #[error(
        "{partition}: the message at offset {offset} takes {size} bytes, which is above the limit \
         fetch.message.limit.bytes ({limit}); raise that setting"
    )]
    MessageTooLarge {
        partition: TopicPartition,
        /// The offset that was to be read next.
        offset: i64,
        /// The size of the message, or of the compressed batch that holds it.
        size: usize,
        limit: usize,
    },
    /// A read up to an end has waited for `open.transaction.wait.ms` at an open transaction.
    #[error(
        "{partition}: the transaction that starts at offset {offset} is still open, so the records from \
         there on cannot be read; let its producer end it, or wait until the broker aborts it after its \
         transaction.timeout.ms, and try again"
    )]
    #[non_exhaustive]
    OpenTransaction {
        partition: TopicPartition,
        /// The offset of the transaction's first record in this partition.
        offset: i64,
    },
    /// A single batch makes a reply that is too large to read.
    #[error(
        "{partition}: the reply with the batch at offset {offset} takes {size} bytes, which is above \
         limit.frame.bytes ({limit}); raise that setting"
    )]
    #[non_exhaustive]
    ReplyTooLarge {
        partition: TopicPartition,
        /// The offset that was to be read next.
        offset: i64,
        /// The size of the reply.
        size: usize,
        limit: usize,
    },
    /// A message is damaged, or exceeds a [`Limits`](kafka08_protocol::Limits) value.
    #[error("{partition}: {cause}; {}", describe_way_past(.cause))]
    Corrupt {
        partition: TopicPartition,
        /// Which message, and what is wrong with it.
        cause: MessageError,
    },
    /// The producer was [aborted](crate::Producer::abort) before the record was acknowledged or had
    /// failed.
    #[error("the producer was aborted before the record was acknowledged")]
    ProducerDropped,
    /// A record that was queued earlier has failed, and nobody looked at its delivery. A `send` that
    /// returns this has queued nothing. It is never retriable, whatever its cause.
    #[error("an earlier record failed: {0}")]
    EarlierRecord(Box<FailedRecord>),
    /// The operating system did not grant the producer its thread or its runtime.
    #[error("cannot start the producer's thread: {0}")]
    Thread(Arc<io::Error>),
    /// The hook panicked. The client fails closed: this is never retried.
    #[error("the hook panicked while {during}: {message}")]
    #[non_exhaustive]
    HookPanicked {
        /// What the hook was asked to do, as in `connecting to broker kafka1:9092`.
        during: String,
        /// The panic's message.
        message: String,
    },
    /// A background task panicked, or its runtime was shut down, before its work was done.
    #[error(
        "the task that {work} ended before it had finished: it panicked, or the tokio runtime that \
         it ran on was shut down"
    )]
    #[non_exhaustive]
    TaskEnded {
        /// What the task was doing, as in `fetches clicks/0`.
        work: String,
    },
}

impl Error {
    /// Whether the same call may succeed later. An error that is not retriable is fatal.
    pub fn is_retriable(&self) -> bool {
        match self {
            Self::NoBrokers
            | Self::Unresolved { .. }
            | Self::Connection { .. }
            | Self::Timeout { .. }
            | Self::Reply { .. }
            | Self::Withheld { .. }
            | Self::Incomplete { .. }
            | Self::ReadFailed { .. }
            | Self::PermissionUnknown { .. } => true,
            _ => self.code().is_some_and(ErrorCode::is_retriable),
        }
    }

    /// The error code with which a broker answered, unless another variant stands for it.
    pub fn code(&self) -> Option<ErrorCode> {
        match self {
            Self::Refused { code, .. } | Self::Partition { code, .. } => Some(*code),
            _ => None,
        }
    }

    /// Whether the hook or a broker refused a login or a permission.
    pub fn is_denied(&self) -> bool {
        match self {
            Self::ConnectionDenied { .. } | Self::Denied { .. } | Self::NotAuthorized { .. } => {
                true
            }
            Self::EarlierRecord(record) => record.cause.is_denied(),
            _ => self.code().is_some_and(ErrorCode::is_denied),
        }
    }

    /// Whether records that were to be read are not in their partition, because it was cut by
    /// retention, truncated or rewritten.
    pub fn is_gap(&self) -> bool {
        match self {
            Self::OffsetOutOfRange { .. } | Self::Diverged { .. } => true,
            Self::Partition { code, .. } => *code == ErrorCode::OFFSET_OUT_OF_RANGE,
            _ => false,
        }
    }

    /// The action that the message suggests, if a program could offer it.
    pub fn remedy(&self) -> Option<Remedy> {
        match self {
            Self::Address(error) => error.remedy(),
            Self::Unresolved { .. } => Some(Remedy::MapAddress),
            Self::Connection { cause, .. } => {
                cause.get_ref()?.is::<NeverAnswered>().then_some(Remedy::UseAsZooKeeper)
            }
            Self::OffsetOutOfRange { .. } => Some(Remedy::SkipGap),
            Self::NoHeaders { .. } | Self::NotKept { is_about_headers: true, .. } => {
                Some(Remedy::DropHeaders)
            }
            Self::NoTimestamps { .. } | Self::NotKept { .. } => Some(Remedy::DropTimestamps),
            Self::EarlierRecord(record) => record.cause.remedy(),
            _ => None,
        }
    }

    /// An [`Error::Withheld`].
    #[doc(hidden)]
    pub fn withheld(partition: &TopicPartition, offsets: Range<i64>) -> Self {
        Self::Withheld { partition: partition.clone(), offsets }
    }

    /// An [`Error::UnknownTopic`] that suggests the `known` topics whose names are close to `topic`.
    pub fn unknown_topic<'a>(topic: &str, known: impl Iterator<Item = &'a str>) -> Self {
        let similar = similar_names(topic, known.filter(|known| *known != topic));
        Self::UnknownTopic {
            topic: topic.into(),
            similar: similar.into_iter().map(Into::into).collect(),
        }
    }

    /// Whether the broker closed the connection in place of a reply.
    pub(crate) fn is_hang_up(&self) -> bool {
        matches!(self, Self::Connection { cause, .. } if cause.kind() == io::ErrorKind::UnexpectedEof)
    }

    /// An [`Error::OpenTransaction`].
    #[doc(hidden)]
    pub fn open_transaction(partition: &TopicPartition, offset: i64) -> Self {
        Self::OpenTransaction { partition: partition.clone(), offset }
    }

    pub(crate) fn partition(partition: &TopicPartition, code: ErrorCode) -> Self {
        Self::Partition { partition: partition.clone(), code }
    }

    /// The error for `code` in the reply to a fetch or a lookup of offsets.
    ///
    /// Error -1 is retriable there and nowhere else. A sound broker gives it to a fetch while it is a
    /// new leader whose high watermark lags, and before 0.10 to a lookup while retention deletes a
    /// segment or an empty segment gets its first record (KAFKA-2236).
    pub(crate) fn of_read(partition: &TopicPartition, code: ErrorCode) -> Self {
        match code {
            ErrorCode::UNKNOWN => Self::ReadFailed { partition: partition.clone() },
            _ => Self::partition(partition, code),
        }
    }

    /// The retriable error for a partition of which a broker says nothing.
    pub(crate) fn unanswered(partition: &TopicPartition) -> Self {
        Self::partition(partition, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)
    }
}

/// The cause of an [`Error::Connection`] whose peer hung up before its first reply.
#[derive(Debug, Error)]
#[error(
    "it closed the connection unanswered. If it is a broker that demands SASL or TLS, set \
     security.protocol. If it is a ZooKeeper, give it as zookeeper.connect"
)]
pub(crate) struct NeverAnswered;

fn suggest(similar: &[String]) -> String {
    if similar.is_empty() {
        return "check the name, or create the topic".to_owned();
    }
    let quoted: Vec<_> = similar.iter().map(|topic| format!("{topic:?}")).collect();
    format!("did you mean {}?", quoted.join(" or "))
}

fn describe_gap(offset: i64, held: &Range<i64>) -> String {
    if offset < held.start {
        format!("offsets {offset} to {} were deleted before they were read", held.start - 1)
    } else {
        format!("offset {offset} is past the partition's end, {}", held.end)
    }
}

pub(crate) fn describe_divergence(offset: i64) -> String {
    format!(
        "the record at offset {offset} is not the one that was read there before: the partition was \
         truncated and written again, so records at and below that offset may be missing"
    )
}

/// A message that only exceeds a limit may be sound, so the way past it is to read it.
fn describe_way_past(error: &MessageError) -> &'static str {
    use kafka08_protocol::{DecompressError, MessageErrorKind};
    match &error.kind {
        MessageErrorKind::Decompress(_, DecompressError::TooLarge(_)) => {
            "to read it, raise limit.decompressed.bytes"
        }
        MessageErrorKind::TooDeep(_) => "to read it, raise limit.nesting",
        kind if kind.is_skippable() => {
            "another replica may have it intact; to read past it and go without its records, set \
             skip.corrupt.messages=true"
        }
        _ => "read from another replica, or from a later offset",
    }
}

/// The broker's own words replace the code's usual meaning, which is that of Kafka 0.8.
fn describe_code(code: ErrorCode, message: Option<&str>) -> String {
    match (message.filter(|message| !message.is_empty()), code.name()) {
        (Some(message), Some(name)) => format!("error {} {name}: {message:?}", code.0),
        (Some(message), None) => format!("{code}: {message:?}"),
        (None, _) => code.to_string(),
    }
}
