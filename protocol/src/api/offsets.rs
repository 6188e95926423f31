use super::Topic;
use crate::ErrorCode;
use crate::call::calls;
use crate::wire::structures;

calls! {
    2 ListOffsets [0..=5] OffsetsRequest -> OffsetsResponse.throttle_time_ms;
}

structures! {
    /// Asks where partitions start and end. Later releases call it ListOffsets.
    pub struct OffsetsRequest {
        /// [`CLIENT_REPLICA_ID`](super::CLIENT_REPLICA_ID), or a follower's broker id.
        replica_id: i32,
        /// Whether a partition ends at its first open transaction.
        read_committed: bool [from 2],
        /// What to look up.
        topics: Vec<Topic<OffsetsQuery>>,
    }

    /// The lookup for one partition.
    pub struct OffsetsQuery {
        partition: i32,
        /// The epoch that the leader must have.
        current_leader_epoch: Option<i32> [from 4],
        /// [`Self::LATEST`], [`Self::EARLIEST`], or milliseconds since the epoch.
        time: i64,
        /// The most offsets to return.
        max_offsets: i32 [to 0],
    }

    /// Answers an [`OffsetsRequest`].
    pub struct OffsetsResponse {
        throttle_time_ms: i32 [from 2],
        /// What was found.
        topics: Vec<Topic<PartitionOffsets>>,
    }

    /// The offsets found in one partition.
    pub struct PartitionOffsets {
        partition: i32,
        error: ErrorCode,
        /// Segment boundaries, descending. Empty if no segment is as old as the time given.
        offsets: Vec<i64> [to 0],
        /// The record's time, if a time was asked for.
        timestamp: Option<i64> [from 1],
        /// The offset. With a time, it is that of the first record that is not older.
        offset: Option<i64> [from 1],
        /// The epoch of the leader that wrote there.
        leader_epoch: Option<i32> [from 4],
    }
}

impl OffsetsQuery {
    /// The `time` that finds the offset after the last replicated message.
    pub const LATEST: i64 = -1;
    /// The `time` that finds the first offset still held.
    pub const EARLIEST: i64 = -2;
}
