//! Storing a group's offsets through a broker. Version 0 uses ZooKeeper; version 1 uses the
//! offsets topic, and goes to the group's coordinator. The two stores are separate.

use super::{Broker, Topic};
use crate::ErrorCode;
use crate::wire::structures;

structures! {
    /// Stores offsets in ZooKeeper.
    pub struct OffsetCommitRequestV0 {
        /// The consumer group.
        group: String,
        /// What to store.
        topics: Vec<Topic<CommitPartitionV0>>,
    }

    /// One offset to store in ZooKeeper.
    pub struct CommitPartitionV0 {
        /// The partition.
        partition: i32,
        /// The next offset to read.
        offset: i64,
        /// The broker checks its length and drops it.
        metadata: Option<String>,
    }

    /// Stores offsets in the offsets topic.
    pub struct OffsetCommitRequestV1 {
        /// The consumer group.
        group: String,
        /// -1 from a ZooKeeper-coordinated consumer.
        generation: i32,
        /// Empty from a ZooKeeper-coordinated consumer.
        consumer_id: Option<String>,
        /// What to store.
        topics: Vec<Topic<CommitPartitionV1>>,
    }

    /// One offset to store in the offsets topic.
    pub struct CommitPartitionV1 {
        /// The partition.
        partition: i32,
        /// The next offset to read.
        offset: i64,
        /// The offset expires counting from this time. -1 takes the broker's clock.
        timestamp: i64,
        /// Stored with the offset.
        metadata: Option<String>,
    }

    /// Answers either version of OffsetCommit.
    pub struct OffsetCommitResponse {
        /// The outcomes.
        topics: Vec<Topic<CommittedPartition>>,
    }

    /// The outcome of storing one offset.
    pub struct CommittedPartition {
        /// The partition.
        partition: i32,
        /// The outcome.
        error: ErrorCode,
    }

    /// Reads offsets from ZooKeeper.
    pub struct OffsetFetchRequestV0 {
        /// The consumer group.
        group: String,
        /// The partitions.
        topics: Vec<Topic<i32>>,
    }

    /// Reads offsets from the offsets topic.
    pub struct OffsetFetchRequestV1 {
        /// The consumer group.
        group: String,
        /// The partitions.
        topics: Vec<Topic<i32>>,
    }

    /// Answers either version of OffsetFetch.
    pub struct OffsetFetchResponse {
        /// What is stored.
        topics: Vec<Topic<StoredOffset>>,
    }

    /// What is stored for one partition.
    pub struct StoredOffset {
        /// The partition.
        partition: i32,
        /// -1 if there is none, with error 3 in version 0 and no error in version 1.
        offset: i64,
        /// As committed.
        metadata: Option<String>,
        /// The outcome.
        error: ErrorCode,
    }

    /// Asks which broker coordinates a group. The first such request creates the offsets topic.
    pub struct ConsumerMetadataRequest {
        /// The consumer group.
        group: String,
    }

    /// Answers a [`ConsumerMetadataRequest`].
    pub struct ConsumerMetadataResponse {
        /// The outcome.
        error: ErrorCode,
        /// On an error: id -1, an empty host and port -1.
        coordinator: Broker,
    }
}
