use kafka08_client::{Error as ClientError, Operation, Resource, TopicPartition};
use kafka08_protocol::{DecompressError, ErrorCode, MessageError, MessageErrorKind};
use thiserror::Error;

/// What can go wrong between this client and a current cluster.
#[derive(Clone, Debug, Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the names and messages explain the other fields")]
pub enum TargetError {
    /// An error of any cluster: in the settings or a connection, from the hook, or in a broker's answer.
    #[error("the target: {}", describe_client_error(.0))]
    Client(#[from] ClientError),
    /// The cluster gives its topics no ids, so a recreated topic cannot be told from an emptied one.
    #[error(
        "the target gives topic {topic:?} no id; a target must be Kafka 2.8 or later, with an \
         inter.broker.protocol.version of at least 2.8"
    )]
    #[non_exhaustive]
    NoTopicId { topic: String },
    /// A broker takes no batch from a producer that it has forgotten, unless its sequence starts anew.
    #[error(
        "the target: {partition}: error 59 UNKNOWN_PRODUCER_ID: the broker has forgotten the \
         mirror's producer and does not let it go on at its sequence number, as Apache Kafka 2.8 \
         and later do; no more can be copied into this partition on such a broker"
    )]
    #[non_exhaustive]
    ProducerForgotten { partition: TopicPartition },
    /// A quota has kept every fetch empty for a long time.
    #[error(
        "the target: {partition}: its read quota throttles every fetch of the batch at offset \
         {offset}; raise this client's consumer_byte_rate to a tenth of a batch's size or more"
    )]
    #[non_exhaustive]
    ReadQuota { partition: TopicPartition, offset: i64 },
    /// A Produce request was not sent, because the delay that a quota demands is not over.
    #[error("a quota on the target throttles this client")]
    Throttled,
    /// A record batch is damaged, or exceeds a [`Limits`](kafka08_protocol::Limits) value.
    #[error("the target: {partition}: {cause}{}", describe_limit(.cause))]
    #[non_exhaustive]
    Corrupt {
        partition: TopicPartition,
        /// Which batch, and what is wrong with it.
        cause: MessageError,
    },
    /// The caller withdrew a Produce request before any of it was sent.
    #[error("a batch could not be sent to the target in time")]
    NotSent,
}

impl TargetError {
    /// The error for a missing ACL on a topic.
    pub(crate) fn denied_on_topic(operation: Operation, topic: &str) -> Self {
        ClientError::NotAuthorized { operation, resource: Resource::Topic(topic.to_owned()) }.into()
    }

    /// The error for a reply that has nothing of `partition`.
    pub(crate) fn left_out(partition: &TopicPartition) -> Self {
        Resource::Partition(partition.clone()).left_out().into()
    }

    /// The error code with which a broker answered, unless another variant stands for it.
    pub fn code(&self) -> Option<ErrorCode> {
        if let Self::Client(error) = self { error.code() } else { None }
    }

    /// Whether the same work may succeed later, once leaders and offsets are looked up again.
    pub fn is_retriable(&self) -> bool {
        match self {
            Self::Client(error) => error.is_retriable() || self.is_out_of_range(),
            Self::NotSent | Self::Throttled | Self::ReadQuota { .. } => true,
            Self::NoTopicId { .. } | Self::ProducerForgotten { .. } | Self::Corrupt { .. } => false,
        }
    }

    pub(crate) fn is_out_of_range(&self) -> bool {
        self.code() == Some(ErrorCode::OFFSET_OUT_OF_RANGE)
    }
}

/// The usual advice for a host name is about a source's settings.
fn describe_client_error(error: &ClientError) -> String {
    match error {
        ClientError::Unresolved { broker, cause } => format!(
            "the host name of broker {broker} does not resolve ({cause}); correct it, or reroute it \
             with address.map in the target's settings"
        ),
        other => other.to_string(),
    }
}

fn describe_limit(error: &MessageError) -> &'static str {
    match error.kind {
        MessageErrorKind::Decompress(_, DecompressError::TooLarge(_)) => {
            "; to read it, raise limit.decompressed.bytes in the target's settings"
        }
        _ => "",
    }
}
