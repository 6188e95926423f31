//! Creating and growing topics.

use crate::ErrorCode;
use crate::call::calls;
use crate::wire::structures;

calls! {
    19 CreateTopics [5..=6, flexible 5] CreateTopicsRequest -> CreateTopicsResponse.throttle_time_ms;
    37 CreatePartitions [0..=1] CreatePartitionsRequest -> CreatePartitionsResponse.throttle_time_ms;
}

structures! {
    /// Creates topics.
    pub struct CreateTopicsRequest {
        topics: Vec<CreatableTopic>,
        /// How long the broker waits for the controller.
        timeout_ms: i32,
        /// Whether only to check that they could be created.
        validate_only: bool,
    }

    /// One topic to create.
    pub struct CreatableTopic {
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
        partition: i32,
        /// Their ids.
        brokers: Vec<i32>,
    }

    /// One setting of a new topic.
    pub struct TopicSetting {
        name: String,
        value: Option<String>,
    }

    /// Answers a [`CreateTopicsRequest`].
    pub struct CreateTopicsResponse {
        throttle_time_ms: i32,
        topics: Vec<CreatedTopic>,
    }

    /// The outcome of creating one topic. Only a client that may describe the topic's settings is
    /// told more than the error.
    pub struct CreatedTopic {
        name: String,
        error: ErrorCode,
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
        name: String,
        /// Null if it is unset or secret.
        value: Option<String>,
        /// Whether it cannot be changed.
        is_read_only: bool,
        /// As [`ConfigEntry::source`](super::ConfigEntry::source).
        source: i8,
        is_sensitive: bool,
    }

    /// The outcome of growing one topic.
    pub struct TopicOutcome {
        name: String,
        error: ErrorCode,
        message: Option<String>,
    }

    /// Adds partitions to topics.
    pub struct CreatePartitionsRequest {
        topics: Vec<GrownTopic>,
        /// How long the broker waits for the controller.
        timeout_ms: i32,
        /// Whether only to check that they could be added.
        validate_only: bool,
    }

    /// One topic to add partitions to.
    pub struct GrownTopic {
        name: String,
        /// How many partitions it is to have in all.
        partitions: i32,
        /// The brokers for each new partition. Null lets the controller place them.
        assignments: Option<Vec<Vec<i32>>>,
    }

    /// Answers a [`CreatePartitionsRequest`].
    pub struct CreatePartitionsResponse {
        throttle_time_ms: i32,
        topics: Vec<TopicOutcome>,
    }
}
