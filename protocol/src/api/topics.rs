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
