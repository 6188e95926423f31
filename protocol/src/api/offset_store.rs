//! Storing a group's offsets through a broker. Version 0 uses ZooKeeper; later versions use the
//! offsets topic, and go to the group's coordinator. The two stores are separate.

use super::{Broker, Topic};
use crate::ErrorCode;
use crate::call::calls;
use crate::wire::structures;

calls! {
    8 OffsetCommit [0..=0] OffsetCommitRequestV0 -> OffsetCommitResponse;
    8 OffsetCommit [1..=7] OffsetCommitRequest -> OffsetCommitResponse.throttle_time_ms;
    9 OffsetFetch [0..=0] OffsetFetchRequestV0 -> OffsetFetchResponse;
    9 OffsetFetch [1..=5] OffsetFetchRequest -> OffsetFetchResponse.throttle_time_ms;
    10 FindCoordinator [0..=2] ConsumerMetadataRequest -> ConsumerMetadataResponse.throttle_time_ms;
}

structures! {
    /// Stores offsets in ZooKeeper.
    pub struct OffsetCommitRequestV0 {
        group: String,
        /// What to store.
        topics: Vec<Topic<CommitPartitionV0>>,
    }

    /// One offset to store in ZooKeeper.
    pub struct CommitPartitionV0 {
        partition: i32,
        /// The next offset to read.
        offset: i64,
        /// The broker checks its length and drops it.
        metadata: Option<String>,
    }

    /// Stores offsets in the offsets topic.
    pub struct OffsetCommitRequest {
        group: String,
        /// -1 from a client that is no member of a group that the brokers coordinate.
        generation: i32,
        /// Empty from such a client.
        consumer_id: Option<String>,
        /// A static member's name.
        instance_id: Option<String> [from 7],
        /// `None` takes the broker's `offsets.retention.minutes`.
        retention_time_ms: Option<i64> [from 2 to 4],
        /// What to store.
        topics: Vec<Topic<CommitPartition>>,
    }

    /// One offset to store in the offsets topic.
    pub struct CommitPartition {
        partition: i32,
        /// The next offset to read.
        offset: i64,
        /// The epoch of the last record that was read.
        leader_epoch: Option<i32> [from 6],
        /// The offset expires counting from this time. -1 takes the broker's clock.
        timestamp: i64 [to 1],
        /// Stored with the offset.
        metadata: Option<String>,
    }

    /// Answers any version of OffsetCommit.
    pub struct OffsetCommitResponse {
        throttle_time_ms: i32 [from 3],
        topics: Vec<Topic<CommittedPartition>>,
    }

    /// The outcome of storing one offset.
    pub struct CommittedPartition {
        partition: i32,
        error: ErrorCode,
    }

    /// Reads offsets from ZooKeeper.
    pub struct OffsetFetchRequestV0 {
        group: String,
        topics: Vec<Topic<i32>>,
    }

    /// Reads offsets from the offsets topic.
    pub struct OffsetFetchRequest {
        group: String,
        topics: Vec<Topic<i32>>,
    }

    /// Answers any version of OffsetFetch.
    pub struct OffsetFetchResponse {
        throttle_time_ms: i32 [from 3],
        /// What is stored.
        topics: Vec<Topic<StoredOffset>>,
        /// The outcome for the group.
        error: ErrorCode [from 2],
    }

    /// What is stored for one partition.
    pub struct StoredOffset {
        partition: i32,
        /// -1 if there is none, with error 3 in version 0 and no error in later ones.
        offset: i64,
        /// As committed.
        leader_epoch: Option<i32> [from 5],
        /// As committed.
        metadata: Option<String>,
        error: ErrorCode,
    }

    /// Asks which broker coordinates a group. The first such request creates the offsets topic.
    /// Later releases call it FindCoordinator.
    pub struct ConsumerMetadataRequest {
        group: String,
        /// 0 for a group.
        key_type: i8 [from 1],
    }

    /// Answers a [`ConsumerMetadataRequest`].
    pub struct ConsumerMetadataResponse {
        throttle_time_ms: i32 [from 1],
        error: ErrorCode,
        message: Option<String> [from 1],
        /// On an error: id -1, an empty host and port -1.
        coordinator: Broker [as 0],
    }
}
