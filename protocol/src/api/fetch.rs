use super::Topic;
use crate::wire::structures;
use crate::{ErrorCode, MessageSet};

structures! {
    /// Reads messages from partitions.
    pub struct FetchRequest {
        /// [`CLIENT_REPLICA_ID`](super::CLIENT_REPLICA_ID), or a follower's broker id.
        replica_id: i32,
        /// How long the broker may wait for `min_bytes`.
        max_wait_ms: i32,
        /// How much is worth an answer, over all partitions.
        min_bytes: i32,
        /// What to read.
        topics: Vec<Topic<FetchPartition>>,
    }

    /// Where to read one partition.
    pub struct FetchPartition {
        /// The partition.
        partition: i32,
        /// The first offset wanted.
        offset: i64,
        /// The most to send for this partition. The response as a whole has no limit.
        max_bytes: i32,
    }

    /// Answers a [`FetchRequest`].
    pub struct FetchResponse {
        /// What was read.
        topics: Vec<Topic<FetchedPartition>>,
    }

    /// What was read from one partition.
    pub struct FetchedPartition {
        /// The partition.
        partition: i32,
        /// The outcome.
        error: ErrorCode,
        /// The offset after the last replicated message, or -1 on an error.
        high_watermark: i64,
        /// May start below the offset that was asked for, and may be cut at any byte.
        messages: MessageSet,
    }
}
