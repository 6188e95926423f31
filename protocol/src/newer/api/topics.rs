//! Finding, creating and growing topics.

use super::versioned::{versioned_calls, versioned_structures};
use crate::ErrorCode;

versioned_calls! {
    3 "Metadata" [10..=11, flexible 9] MetadataRequest -> MetadataResponse;
    19 "CreateTopics" [5..=6, flexible 5] CreateTopicsRequest -> CreateTopicsResponse;
    37 "CreatePartitions" [0..=1] CreatePartitionsRequest -> CreatePartitionsResponse;
}

versioned_structures! {
    /// Asks for brokers, partitions and leaders. Version 10 is the first with topics' ids.
    pub struct MetadataRequest {
        /// Null means all topics, and empty means none.
        topics: Option<Vec<WantedTopic>>,
        /// Whether the broker may create a topic that is named and unknown.
        allow_auto_topic_creation: bool,
        /// Whether to list what this client may do to the cluster.
        include_cluster_operations: bool [..=10],
        /// Whether to list what this client may do to each topic.
        include_topic_operations: bool,
    }

    /// One topic to ask about.
    pub struct WantedTopic {
        /// 0, since brokers find a topic by its id only from version 12.
        id: u128,
        /// The topic.
        name: String,
    }

    /// Answers a [`MetadataRequest`].
    pub struct MetadataResponse {
        /// For how long a quota delays this client.
        throttle_time_ms: i32,
        /// The live brokers.
        brokers: Vec<BrokerMetadata>,
        /// Tells this cluster from any other.
        cluster_id: Option<String>,
        /// The broker that takes requests to change topics, or -1.
        controller: i32,
        /// The topics.
        topics: Vec<TopicMetadata>,
        /// A bit for each ACL operation that is allowed, or `i32::MIN` if not asked for.
        cluster_operations: i32 [..=10],
    }

    /// A broker, at the address that it advertises.
    pub struct BrokerMetadata {
        /// Its `node.id`.
        id: i32,
        /// A host name or an IP address.
        host: String,
        /// The TCP port.
        port: i32,
        /// Its `broker.rack`.
        rack: Option<String>,
    }

    /// One topic's partitions.
    pub struct TopicMetadata {
        /// The outcome for the topic.
        error: ErrorCode,
        /// The topic.
        name: String,
        /// Tells it from a deleted topic of the same name. It is 0 if the cluster gives no ids.
        id: u128,
        /// Whether it is one of Kafka's own.
        is_internal: bool,
        /// Its partitions, in any order.
        partitions: Vec<PartitionMetadata>,
        /// A bit for each ACL operation that is allowed, or `i32::MIN` if not asked for.
        operations: i32,
    }

    /// Where one partition lives.
    pub struct PartitionMetadata {
        /// The outcome for the partition.
        error: ErrorCode,
        /// The partition.
        partition: i32,
        /// The leader's broker id, or -1.
        leader: i32,
        /// Rises with every election.
        leader_epoch: i32,
        /// The assigned replicas.
        replicas: Vec<i32>,
        /// The replicas that are in sync.
        isr: Vec<i32>,
        /// The replicas that are down.
        offline_replicas: Vec<i32>,
    }

    /// Creates topics.
    pub struct CreateTopicsRequest {
        /// The topics.
        topics: Vec<CreatableTopic>,
        /// How long the broker waits for the controller.
        timeout_ms: i32,
        /// Whether only to check that they could be created.
        validate_only: bool,
    }

    /// One topic to create.
    pub struct CreatableTopic {
        /// The topic.
        name: String,
        /// How many partitions it has.
        partitions: i32,
        /// -1 takes the broker's default.
        replication_factor: i16,
        /// Empty lets the controller place the replicas.
        assignments: Vec<ReplicaAssignment>,
        /// The settings that differ from the broker's defaults.
        config: Vec<TopicSetting>,
    }

    /// The brokers that are to hold one partition.
    pub struct ReplicaAssignment {
        /// The partition.
        partition: i32,
        /// Their ids.
        brokers: Vec<i32>,
    }

    /// One setting of a new topic.
    pub struct TopicSetting {
        /// Its name.
        name: String,
        /// Its value.
        value: Option<String>,
    }

    /// Answers a [`CreateTopicsRequest`].
    pub struct CreateTopicsResponse {
        /// For how long a quota delays this client.
        throttle_time_ms: i32,
        /// The outcomes.
        topics: Vec<CreatedTopic>,
    }

    /// The outcome of creating one topic. Only a client that may describe the topic's settings is
    /// told more than the error.
    pub struct CreatedTopic {
        /// The topic.
        name: String,
        /// The outcome.
        error: ErrorCode,
        /// The broker's words about the error.
        message: Option<String>,
        /// How many partitions it has, or -1.
        partitions: i32,
        /// How many replicas each has, or -1.
        replication_factor: i16,
        /// All its settings, with the defaults.
        config: Option<Vec<CreatedSetting>>,
    }

    /// One setting of a topic that was created.
    pub struct CreatedSetting {
        /// Its name.
        name: String,
        /// Null if it is unset or secret.
        value: Option<String>,
        /// Whether it cannot be changed.
        is_read_only: bool,
        /// As [`ConfigEntry::source`](super::ConfigEntry::source).
        source: i8,
        /// Whether it is secret.
        is_sensitive: bool,
    }

    /// The outcome of growing one topic.
    pub struct TopicOutcome {
        /// The topic.
        name: String,
        /// The outcome.
        error: ErrorCode,
        /// The broker's words about the error.
        message: Option<String>,
    }

    /// Adds partitions to topics.
    pub struct CreatePartitionsRequest {
        /// The topics.
        topics: Vec<GrownTopic>,
        /// How long the broker waits for the controller.
        timeout_ms: i32,
        /// Whether only to check that they could be added.
        validate_only: bool,
    }

    /// One topic to add partitions to.
    pub struct GrownTopic {
        /// The topic.
        name: String,
        /// How many partitions it is to have in all.
        partitions: i32,
        /// The brokers for each new partition. Null lets the controller place them.
        assignments: Option<Vec<Vec<i32>>>,
    }

    /// Answers a [`CreatePartitionsRequest`].
    pub struct CreatePartitionsResponse {
        /// For how long a quota delays this client.
        throttle_time_ms: i32,
        /// The outcomes.
        topics: Vec<TopicOutcome>,
    }
}
