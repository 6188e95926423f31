use std::fmt;

use kafka08_client::{Address, TopicPartition};
use kafka08_protocol::{BatchError, BatchErrorKind, DecompressError, ErrorCode};
use thiserror::Error;

/// What can go wrong between this client and a current cluster.
#[derive(Clone, Debug, Error)]
#[non_exhaustive]
pub enum TargetError {
    /// An error in the settings, in a connection or a login, or from the hook.
    #[error("the target: {}", describe_client_error(.0))]
    Client(#[from] kafka08_client::Error),
    /// A broker serves none of the versions of a request that this client can send.
    #[error(
        "the target: broker {broker} serves no version of {request} that this client sends; a \
         target must be Kafka 2.8 or later"
    )]
    #[non_exhaustive]
    Unsupported {
        /// The broker, as advertised.
        broker: Address,
        /// Kafka's name for the request.
        request: &'static str,
    },
    /// The cluster gives its topics no ids, so a recreated topic cannot be told from an emptied one.
    #[error(
        "the target gives topic {topic:?} no id; a target must be Kafka 2.8 or later, with an \
         inter.broker.protocol.version of at least 2.8"
    )]
    #[non_exhaustive]
    NoTopicId {
        /// The topic.
        topic: String,
    },
    /// A broker takes no batch from a producer that it has forgotten, unless its sequence starts anew.
    #[error(
        "the target: {partition}: error 59 UNKNOWN_PRODUCER_ID: the broker has forgotten the \
         mirror's producer and does not let it go on at its sequence number, as Apache Kafka 2.8 \
         and later do; no more can be copied into this partition on such a broker"
    )]
    #[non_exhaustive]
    ProducerForgotten {
        /// The partition.
        partition: TopicPartition,
    },
    /// A quota has kept every fetch empty for a long time.
    #[error(
        "the target: {partition}: its read quota throttles every fetch of the batch at offset \
         {offset}; raise this client's consumer_byte_rate to a tenth of a batch's size or more"
    )]
    #[non_exhaustive]
    ReadQuota {
        /// The partition.
        partition: TopicPartition,
        /// The offset that was to be read.
        offset: i64,
    },
    /// A Produce request was not sent, because the delay that a quota demands is not over.
    #[error("a quota on the target throttles this client")]
    Throttled,
    /// The cluster's ACLs do not allow a request.
    #[error(
        "the target denies this user the operation {operation:?} on {resource}; add an ACL that \
         allows it"
    )]
    #[non_exhaustive]
    Denied {
        /// The operation that the request needs.
        operation: Operation,
        /// What it is needed on.
        resource: Resource,
    },
    /// A broker answered with an error.
    #[error("the target: {resource}: {}", describe_code(*.code, .message.as_deref()))]
    #[non_exhaustive]
    Broker {
        /// What the request was about.
        resource: Resource,
        /// The broker's answer.
        code: ErrorCode,
        /// The broker's words, if it sent any.
        message: Option<String>,
    },
    /// A reply left out what was asked for.
    #[error("the target: {resource}: the broker's reply leaves out what was asked for")]
    #[non_exhaustive]
    Incomplete {
        /// What the request was about.
        resource: Resource,
    },
    /// A record batch is damaged, or exceeds a [`Limits`](kafka08_protocol::Limits) value.
    #[error("the target: {partition}: {cause}{}", describe_limit(.cause))]
    #[non_exhaustive]
    Corrupt {
        /// The partition.
        partition: TopicPartition,
        /// Which batch, and what is wrong with it.
        cause: BatchError,
    },
    /// The caller withdrew a Produce request before any of it was sent.
    #[error("a batch could not be sent to the target in time")]
    NotSent,
}

/// An operation that an ACL allows, under Kafka's name and number for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Operation {
    /// Fetching from a topic, or committing its offsets for a group.
    Read = 3,
    /// Producing to a topic.
    Write = 4,
    /// Creating a topic.
    Create = 5,
    /// Deleting a topic's records.
    Delete = 6,
    /// Adding partitions to a topic.
    Alter = 7,
    /// Seeing a topic's partitions and offsets, or a group's members and offsets.
    Describe = 8,
    /// Seeing the settings of a topic or a broker.
    DescribeConfigs = 10,
    /// Changing the settings of a topic.
    AlterConfigs = 11,
}

/// What a request is about.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Resource {
    /// The whole cluster.
    Cluster,
    /// A topic.
    Topic(String),
    /// A partition. ACLs name its topic.
    Partition(TopicPartition),
    /// A consumer group.
    Group(String),
}

impl TargetError {
    /// The error for a missing ACL on a topic.
    pub fn denied_on_topic(operation: Operation, topic: &str) -> Self {
        Self::Denied { operation, resource: Resource::Topic(topic.to_owned()) }
    }

    /// The broker's error code, unless this is about a missing ACL or is not a broker's answer.
    pub fn code(&self) -> Option<ErrorCode> {
        match self {
            Self::Broker { code, .. } => Some(*code),
            _ => None,
        }
    }

    /// Whether the same work may succeed later, once leaders and offsets are looked up again.
    pub fn is_retriable(&self) -> bool {
        match self {
            Self::Client(error) => error.is_retriable(),
            Self::Broker { code, .. } => {
                code.is_retriable()
                    || matches!(
                        *code,
                        ErrorCode::OFFSET_OUT_OF_RANGE
                            | ErrorCode::NETWORK_EXCEPTION
                            | ErrorCode::NOT_CONTROLLER
                            | ErrorCode::KAFKA_STORAGE_ERROR
                            | ErrorCode::LISTENER_NOT_FOUND
                            | ErrorCode::FENCED_LEADER_EPOCH
                            | ErrorCode::UNKNOWN_LEADER_EPOCH
                            | ErrorCode::THROTTLING_QUOTA_EXCEEDED
                    )
            }
            Self::Incomplete { .. } | Self::NotSent | Self::Throttled | Self::ReadQuota { .. } => {
                true
            }
            Self::Unsupported { .. }
            | Self::NoTopicId { .. }
            | Self::ProducerForgotten { .. }
            | Self::Denied { .. }
            | Self::Corrupt { .. } => false,
        }
    }

    pub(crate) fn is_out_of_range(&self) -> bool {
        self.code() == Some(ErrorCode::OFFSET_OUT_OF_RANGE)
    }
}

impl Resource {
    /// The outcome of a request about this resource that needs `operation`.
    pub(super) fn check(
        &self,
        operation: Operation,
        code: ErrorCode,
        message: Option<String>,
    ) -> Result<(), TargetError> {
        Err(match (code, self) {
            (ErrorCode::NONE, _) => return Ok(()),
            (ErrorCode::CLUSTER_AUTHORIZATION_FAILED, _) => {
                TargetError::Denied { operation, resource: Self::Cluster }
            }
            (ErrorCode::TOPIC_AUTHORIZATION_FAILED, Self::Partition(partition)) => {
                TargetError::denied_on_topic(operation, &partition.topic)
            }
            (ErrorCode::TOPIC_AUTHORIZATION_FAILED, Self::Topic(_))
            | (ErrorCode::GROUP_AUTHORIZATION_FAILED, Self::Group(_)) => {
                TargetError::Denied { operation, resource: self.clone() }
            }
            (ErrorCode::UNKNOWN_PRODUCER_ID, Self::Partition(partition)) => {
                TargetError::ProducerForgotten { partition: partition.clone() }
            }
            _ => TargetError::Broker { resource: self.clone(), code, message },
        })
    }

    pub(super) fn error(&self, code: ErrorCode) -> TargetError {
        TargetError::Broker { resource: self.clone(), code, message: None }
    }

    pub(super) fn left_out(&self) -> TargetError {
        TargetError::Incomplete { resource: self.clone() }
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cluster => f.write_str("the cluster"),
            Self::Topic(topic) => write!(f, "topic {topic:?}"),
            Self::Partition(partition) => partition.fmt(f),
            Self::Group(group) => write!(f, "group {group:?}"),
        }
    }
}

/// Rewords the errors whose usual text is about a source.
fn describe_client_error(error: &kafka08_client::Error) -> String {
    match error {
        kafka08_client::Error::Reply { broker, cause } => {
            format!("{broker} does not answer as a Kafka broker does: {cause}")
        }
        kafka08_client::Error::Unresolved { broker, cause } => format!(
            "the host name of broker {broker} does not resolve ({cause}); correct it, or reroute it \
             with address.map in the target's settings"
        ),
        other => other.to_string(),
    }
}

fn describe_limit(error: &BatchError) -> &'static str {
    match error.kind {
        BatchErrorKind::Decompress(DecompressError::TooLarge(_)) => {
            "; to read it, raise limit.decompressed.bytes in the target's settings"
        }
        _ => "",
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
