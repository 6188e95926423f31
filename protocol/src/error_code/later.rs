//! The error codes of later releases, up to Kafka 3.9, that are shown by their names alone.

use super::ErrorCode;

impl ErrorCode {
    /// A broker could not reach another.
    pub const NETWORK_EXCEPTION: Self = Self(13);
    /// The topic to create exists.
    pub const TOPIC_ALREADY_EXISTS: Self = Self(36);
    /// The topic cannot have that number of partitions, or has as many already.
    pub const INVALID_PARTITIONS: Self = Self(37);
    /// Another broker is the controller.
    pub const NOT_CONTROLLER: Self = Self(41);
    /// The topic's `message.format.version` is too old for the request.
    pub const UNSUPPORTED_FOR_MESSAGE_FORMAT: Self = Self(43);
    /// The batch does not follow the producer's last one, and repeats none of its last five.
    pub const OUT_OF_ORDER_SEQUENCE_NUMBER: Self = Self(45);
    /// The batch was written before.
    pub const DUPLICATE_SEQUENCE_NUMBER: Self = Self(46);
    /// The leader's disk failed.
    pub const KAFKA_STORAGE_ERROR: Self = Self(56);
    /// The partition has no state for the producer, and the batch's sequence number is not 0.
    pub const UNKNOWN_PRODUCER_ID: Self = Self(59);
    /// There is no such group, or it has another protocol.
    pub const GROUP_ID_NOT_FOUND: Self = Self(69);
    /// The leader does not advertise the listener that the client uses, perhaps not yet.
    pub const LISTENER_NOT_FOUND: Self = Self(72);
    /// The request names an older leader epoch than the broker has.
    pub const FENCED_LEADER_EPOCH: Self = Self(74);
    /// The request names a later leader epoch than the broker has.
    pub const UNKNOWN_LEADER_EPOCH: Self = Self(75);
    /// A quota on changes to topics is used up for now.
    pub const THROTTLING_QUOTA_EXCEEDED: Self = Self(89);
}

pub(super) fn error_name(code: ErrorCode) -> Option<&'static str> {
    Some(match code.0 {
        23 => "InconsistentGroupProtocol",
        24 => "InvalidGroupId",
        26 => "InvalidSessionTimeout",
        27 => "RebalanceInProgress",
        32 => "InvalidTimestamp",
        36 => "TopicAlreadyExists",
        37 => "InvalidPartitions",
        38 => "InvalidReplicationFactor",
        39 => "InvalidReplicaAssignment",
        40 => "InvalidConfig",
        41 => "NotController",
        42 => "InvalidRequest",
        43 => "UnsupportedForMessageFormat",
        44 => "PolicyViolation",
        45 => "OutOfOrderSequenceNumber",
        46 => "DuplicateSequenceNumber",
        47 => "InvalidProducerEpoch",
        48 => "InvalidTxnState",
        49 => "InvalidProducerIdMapping",
        50 => "InvalidTransactionTimeout",
        51 => "ConcurrentTransactions",
        52 => "TransactionCoordinatorFenced",
        53 => "TransactionalIdAuthorizationFailed",
        54 => "SecurityDisabled",
        55 => "OperationNotAttempted",
        56 => "KafkaStorageError",
        57 => "LogDirNotFound",
        58 => "SaslAuthenticationFailed",
        59 => "UnknownProducerId",
        60 => "ReassignmentInProgress",
        61 => "DelegationTokenAuthDisabled",
        62 => "DelegationTokenNotFound",
        63 => "DelegationTokenOwnerMismatch",
        64 => "DelegationTokenRequestNotAllowed",
        65 => "DelegationTokenAuthorizationFailed",
        66 => "DelegationTokenExpired",
        67 => "InvalidPrincipalType",
        68 => "NonEmptyGroup",
        69 => "GroupIdNotFound",
        70 => "FetchSessionIdNotFound",
        71 => "InvalidFetchSessionEpoch",
        72 => "ListenerNotFound",
        73 => "TopicDeletionDisabled",
        74 => "FencedLeaderEpoch",
        75 => "UnknownLeaderEpoch",
        77 => "StaleBrokerEpoch",
        79 => "MemberIdRequired",
        80 => "PreferredLeaderNotAvailable",
        81 => "GroupMaxSizeReached",
        82 => "FencedInstanceId",
        83 => "EligibleLeadersNotAvailable",
        84 => "ElectionNotNeeded",
        85 => "NoReassignmentInProgress",
        86 => "GroupSubscribedToTopic",
        87 => "InvalidRecord",
        88 => "UnstableOffsetCommit",
        89 => "ThrottlingQuotaExceeded",
        90 => "ProducerFenced",
        91 => "ResourceNotFound",
        92 => "DuplicateResource",
        93 => "UnacceptableCredential",
        94 => "InconsistentVoterSet",
        95 => "InvalidUpdateVersion",
        96 => "FeatureUpdateFailed",
        97 => "PrincipalDeserializationFailure",
        98 => "SnapshotNotFound",
        99 => "PositionOutOfRange",
        100 => "UnknownTopicId",
        101 => "DuplicateBrokerRegistration",
        102 => "BrokerIdNotRegistered",
        103 => "InconsistentTopicId",
        104 => "InconsistentClusterId",
        105 => "TransactionalIdNotFound",
        106 => "FetchSessionTopicIdError",
        107 => "IneligibleReplica",
        108 => "NewLeaderElected",
        109 => "OffsetMovedToTieredStorage",
        110 => "FencedMemberEpoch",
        111 => "UnreleasedInstanceId",
        112 => "UnsupportedAssignor",
        113 => "StaleMemberEpoch",
        114 => "MismatchedEndpointType",
        115 => "UnsupportedEndpointType",
        116 => "UnknownControllerId",
        117 => "UnknownSubscriptionId",
        118 => "TelemetryTooLarge",
        119 => "InvalidRegistration",
        120 => "TransactionAbortable",
        121 => "InvalidRecordState",
        122 => "ShareSessionNotFound",
        123 => "InvalidShareSessionEpoch",
        124 => "FencedStateEpoch",
        125 => "InvalidVoterKey",
        126 => "DuplicateVoter",
        127 => "VoterNotFound",
        _ => return None,
    })
}
