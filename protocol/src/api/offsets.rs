use super::Topic;
use crate::ErrorCode;
use crate::wire::structures;

structures! {
    /// Asks where partitions start and end.
    pub struct OffsetsRequest {
        /// [`CLIENT_REPLICA_ID`](super::CLIENT_REPLICA_ID), or a follower's broker id.
        replica_id: i32,
        /// What to look up.
        topics: Vec<Topic<OffsetsQuery>>,
    }

    /// The lookup for one partition.
    pub struct OffsetsQuery {
        /// The partition.
        partition: i32,
        /// [`Self::LATEST`], [`Self::EARLIEST`], or milliseconds since the epoch.
        time: i64,
        /// The most offsets to return.
        max_offsets: i32,
    }

    /// Answers an [`OffsetsRequest`].
    pub struct OffsetsResponse {
        /// What was found.
        topics: Vec<Topic<PartitionOffsets>>,
    }

    /// The offsets found in one partition.
    pub struct PartitionOffsets {
        /// The partition.
        partition: i32,
        /// The outcome.
        error: ErrorCode,
        /// Segment boundaries, descending. Empty if no segment is as old as the time given.
        offsets: Vec<i64>,
    }
}

impl OffsetsQuery {
    /// The `time` that finds the offset after the last replicated message.
    pub const LATEST: i64 = -1;
    /// The `time` that finds the first offset still held.
    pub const EARLIEST: i64 = -2;
}
