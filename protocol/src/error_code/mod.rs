mod later;

use std::fmt;

use self::later::error_name;

/// A broker's error code for a request, or for one partition of it.
///
/// Any number is a valid value, so codes of later brokers survive a round trip.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct ErrorCode(pub i16);

macro_rules! error_codes {
    ($($code:literal $constant:ident $name:literal $meaning:literal;)*) => {
        impl ErrorCode {
            $(#[doc = concat!("`", $name, "`: ", $meaning, ".")]
            pub const $constant: Self = Self($code);)*

            fn describe(self) -> Option<(&'static str, &'static str)> {
                match self.0 {
                    $($code => Some(($name, $meaning)),)*
                    _ => None,
                }
            }
        }
    };
}

error_codes! {
    -1 UNKNOWN "Unknown" "the broker met an unexpected exception; see its log";
    0 NONE "NoError" "success";
    1 OFFSET_OUT_OF_RANGE "OffsetOutOfRange" "the partition does not hold that offset";
    2 INVALID_MESSAGE "InvalidMessage" "a message has a bad checksum or size";
    3 UNKNOWN_TOPIC_OR_PARTITION "UnknownTopicOrPartition" "the broker does not hold that partition";
    4 INVALID_FETCH_SIZE "InvalidFetchSize" "the message set has an invalid size";
    5 LEADER_NOT_AVAILABLE "LeaderNotAvailable" "the partition has no leader";
    6 NOT_LEADER_FOR_PARTITION "NotLeaderForPartition" "another broker leads the partition";
    7 REQUEST_TIMED_OUT "RequestTimedOut" "the replicas did not answer in time";
    8 BROKER_NOT_AVAILABLE "BrokerNotAvailable" "a broker is down";
    9 REPLICA_NOT_AVAILABLE "ReplicaNotAvailable" "a replica is down";
    10 MESSAGE_SIZE_TOO_LARGE "MessageSizeTooLarge" "a message is above the broker's message.max.bytes";
    11 STALE_CONTROLLER_EPOCH "StaleControllerEpoch" "a newer controller exists";
    12 OFFSET_METADATA_TOO_LARGE "OffsetMetadataTooLarge" "the commit's metadata is too long";
    13 STALE_LEADER_EPOCH "StaleLeaderEpoch" "a newer leader exists";
    14 OFFSETS_LOAD_IN_PROGRESS "OffsetsLoadInProgress" "the coordinator is still loading offsets";
    15 CONSUMER_COORDINATOR_NOT_AVAILABLE "ConsumerCoordinatorNotAvailable" "the group has no coordinator yet";
    16 NOT_COORDINATOR_FOR_CONSUMER "NotCoordinatorForConsumer" "another broker coordinates the group";
    17 INVALID_TOPIC "InvalidTopic" "the topic's name is illegal, or the topic is internal";
    18 MESSAGE_SET_SIZE_TOO_LARGE "MessageSetSizeTooLarge" "the batch is larger than a log segment";
    19 NOT_ENOUGH_REPLICAS "NotEnoughReplicas" "too few replicas are in sync; nothing was written";
    20 NOT_ENOUGH_REPLICAS_AFTER_APPEND "NotEnoughReplicasAfterAppend" "too few replicas are in sync; the batch was written";
    21 INVALID_REQUIRED_ACKS "InvalidRequiredAcks" "the broker accepts only acks of -1, 0 or 1";
    22 ILLEGAL_GENERATION "IllegalGeneration" "the group belongs to consumers of a later Kafka";
    25 UNKNOWN_MEMBER_ID "UnknownMemberId" "the group belongs to consumers of a later Kafka";
    28 INVALID_COMMIT_OFFSET_SIZE "InvalidCommitOffsetSize" "the commit is too large";
    29 TOPIC_AUTHORIZATION_FAILED "TopicAuthorizationFailed" "access to the topic is denied";
    30 GROUP_AUTHORIZATION_FAILED "GroupAuthorizationFailed" "access to the group is denied";
    31 CLUSTER_AUTHORIZATION_FAILED "ClusterAuthorizationFailed" "access to the cluster is denied";
    33 UNSUPPORTED_SASL_MECHANISM "UnsupportedSaslMechanism" "the broker does not offer that SASL mechanism";
    34 ILLEGAL_SASL_STATE "IllegalSaslState" "the broker does not expect SASL here";
    35 UNSUPPORTED_VERSION "UnsupportedVersion" "the broker does not serve this version of the request";
    76 UNSUPPORTED_COMPRESSION_TYPE "UnsupportedCompressionType" "zstd needs brokers with an inter.broker.protocol.version from 2.1";
    78 OFFSET_NOT_AVAILABLE "OffsetNotAvailable" "the new leader's high watermark has not caught up yet";
}

impl ErrorCode {
    /// Whether this is [`ErrorCode::NONE`].
    pub fn is_ok(self) -> bool {
        self == Self::NONE
    }

    /// Kafka's name for the code, if it is a known one.
    pub fn name(self) -> Option<&'static str> {
        self.describe().map(|(name, _)| name).or_else(|| error_name(self))
    }

    /// Whether the broker's ACLs refuse access to the topic, the group or the cluster.
    pub fn is_denied(self) -> bool {
        matches!(
            self,
            Self::TOPIC_AUTHORIZATION_FAILED
                | Self::GROUP_AUTHORIZATION_FAILED
                | Self::CLUSTER_AUTHORIZATION_FAILED
        )
    }

    /// Whether the same request can succeed later, once its leader or coordinator has been
    /// looked up again.
    pub fn is_retriable(self) -> bool {
        matches!(
            self,
            Self::INVALID_MESSAGE
                | Self::UNKNOWN_TOPIC_OR_PARTITION
                | Self::LEADER_NOT_AVAILABLE
                | Self::NOT_LEADER_FOR_PARTITION
                | Self::REQUEST_TIMED_OUT
                | Self::BROKER_NOT_AVAILABLE
                | Self::REPLICA_NOT_AVAILABLE
                | Self::OFFSETS_LOAD_IN_PROGRESS
                | Self::CONSUMER_COORDINATOR_NOT_AVAILABLE
                | Self::NOT_COORDINATOR_FOR_CONSUMER
                | Self::NOT_ENOUGH_REPLICAS
                | Self::NOT_ENOUGH_REPLICAS_AFTER_APPEND
                | Self::OFFSET_NOT_AVAILABLE
                | Self::NETWORK_EXCEPTION
                | Self::NOT_CONTROLLER
                | Self::KAFKA_STORAGE_ERROR
                | Self::LISTENER_NOT_FOUND
                | Self::FENCED_LEADER_EPOCH
                | Self::UNKNOWN_LEADER_EPOCH
                | Self::THROTTLING_QUOTA_EXCEEDED
        )
    }
}

impl fmt::Display for ErrorCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.describe(), self.name()) {
            (Some((name, meaning)), _) => write!(f, "error {} {name} ({meaning})", self.0),
            (None, Some(name)) => write!(f, "error {} {name}", self.0),
            (None, None) => write!(f, "error {}", self.0),
        }
    }
}

impl fmt::Debug for ErrorCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}({})", self.name().unwrap_or("ErrorCode"), self.0)
    }
}
