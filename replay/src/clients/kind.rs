//! The names of Kafka's requests, and the versions of them that Kafka 4 has dropped.

use std::fmt;

/// One version of one request. It is displayed as `Produce v2`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestKind {
    /// The API key.
    pub key: i16,
    /// The API version.
    pub version: i16,
}

impl RequestKind {
    /// The request's name in Kafka 4, or `None` if Kafka 4.1 does not know the key.
    pub fn name(self) -> Option<&'static str> {
        self.row().map(|(name, _)| name)
    }

    /// Whether the version is too old for a Kafka 4.1 broker, or the broker serves no such request.
    pub fn is_refused_by_kafka4(self) -> bool {
        self.row().and_then(|(_, oldest)| oldest).is_none_or(|oldest| self.version < oldest)
    }

    fn row(self) -> Option<(&'static str, Option<i16>)> {
        REQUESTS.get(usize::try_from(self.key).ok()?).copied()
    }
}

impl fmt::Display for RequestKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name() {
            Some(name) => write!(f, "{name} v{}", self.version),
            None => write!(f, "key {} v{}", self.key, self.version),
        }
    }
}

/// By API key: the name, and the oldest version that a 4.1.1 broker serves. `None` is for requests
/// that were removed, are not yet stable, or go only to a controller.
///
/// The broker's ApiVersions reply lists Produce from version 0, but it refuses 0 to 2.
const REQUESTS: [(&str, Option<i16>); 93] = [
    ("Produce", Some(3)),
    ("Fetch", Some(4)),
    ("ListOffsets", Some(1)),
    ("Metadata", Some(0)),
    ("LeaderAndIsr", None),
    ("StopReplica", None),
    ("UpdateMetadata", None),
    ("ControlledShutdown", None),
    ("OffsetCommit", Some(2)),
    ("OffsetFetch", Some(1)),
    ("FindCoordinator", Some(0)),
    ("JoinGroup", Some(0)),
    ("Heartbeat", Some(0)),
    ("LeaveGroup", Some(0)),
    ("SyncGroup", Some(0)),
    ("DescribeGroups", Some(0)),
    ("ListGroups", Some(0)),
    ("SaslHandshake", Some(0)),
    ("ApiVersions", Some(0)),
    ("CreateTopics", Some(2)),
    ("DeleteTopics", Some(1)),
    ("DeleteRecords", Some(0)),
    ("InitProducerId", Some(0)),
    ("OffsetForLeaderEpoch", Some(2)),
    ("AddPartitionsToTxn", Some(0)),
    ("AddOffsetsToTxn", Some(0)),
    ("EndTxn", Some(0)),
    ("WriteTxnMarkers", Some(1)),
    ("TxnOffsetCommit", Some(0)),
    ("DescribeAcls", Some(1)),
    ("CreateAcls", Some(1)),
    ("DeleteAcls", Some(1)),
    ("DescribeConfigs", Some(1)),
    ("AlterConfigs", Some(0)),
    ("AlterReplicaLogDirs", Some(1)),
    ("DescribeLogDirs", Some(1)),
    ("SaslAuthenticate", Some(0)),
    ("CreatePartitions", Some(0)),
    ("CreateDelegationToken", Some(1)),
    ("RenewDelegationToken", Some(1)),
    ("ExpireDelegationToken", Some(1)),
    ("DescribeDelegationToken", Some(1)),
    ("DeleteGroups", Some(0)),
    ("ElectLeaders", Some(0)),
    ("IncrementalAlterConfigs", Some(0)),
    ("AlterPartitionReassignments", Some(0)),
    ("ListPartitionReassignments", Some(0)),
    ("OffsetDelete", Some(0)),
    ("DescribeClientQuotas", Some(0)),
    ("AlterClientQuotas", Some(0)),
    ("DescribeUserScramCredentials", Some(0)),
    ("AlterUserScramCredentials", Some(0)),
    ("Vote", None),
    ("BeginQuorumEpoch", None),
    ("EndQuorumEpoch", None),
    ("DescribeQuorum", Some(0)),
    ("AlterPartition", None),
    ("UpdateFeatures", Some(0)),
    ("Envelope", None),
    ("FetchSnapshot", None),
    ("DescribeCluster", Some(0)),
    ("DescribeProducers", Some(0)),
    ("BrokerRegistration", None),
    ("BrokerHeartbeat", None),
    ("UnregisterBroker", Some(0)),
    ("DescribeTransactions", Some(0)),
    ("ListTransactions", Some(0)),
    ("AllocateProducerIds", None),
    ("ConsumerGroupHeartbeat", Some(0)),
    ("ConsumerGroupDescribe", Some(0)),
    ("ControllerRegistration", None),
    ("GetTelemetrySubscriptions", Some(0)),
    ("PushTelemetry", Some(0)),
    ("AssignReplicasToDirs", None),
    ("ListConfigResources", Some(0)),
    ("DescribeTopicPartitions", Some(0)),
    ("ShareGroupHeartbeat", Some(1)),
    ("ShareGroupDescribe", Some(1)),
    ("ShareFetch", Some(1)),
    ("ShareAcknowledge", Some(1)),
    ("AddRaftVoter", Some(0)),
    ("RemoveRaftVoter", Some(0)),
    ("UpdateRaftVoter", None),
    ("InitializeShareGroupState", Some(0)),
    ("ReadShareGroupState", Some(0)),
    ("WriteShareGroupState", Some(0)),
    ("DeleteShareGroupState", Some(0)),
    ("ReadShareGroupStateSummary", Some(0)),
    ("StreamsGroupHeartbeat", None),
    ("StreamsGroupDescribe", None),
    ("DescribeShareGroupOffsets", Some(0)),
    ("AlterShareGroupOffsets", Some(0)),
    ("DeleteShareGroupOffsets", Some(0)),
];
