use super::Topic;
use crate::call::calls;
use crate::wire::structures;
use crate::{ErrorCode, MessageSet};

calls! {
    1 Fetch [0..=10] FetchRequest -> FetchResponse.throttle_time_ms;
}

structures! {
    /// Reads messages from partitions. A broker converts those of a later format than the version
    /// allows: format 1 needs version 2, record batches version 4, and zstd version 10.
    pub struct FetchRequest {
        /// [`CLIENT_REPLICA_ID`](super::CLIENT_REPLICA_ID), or a follower's broker id.
        replica_id: i32,
        /// How long the broker may wait for `min_bytes`.
        max_wait_ms: i32,
        /// How much is worth an answer, over all partitions.
        min_bytes: i32,
        /// The most to send, over all partitions. The first batch is sent whole even if larger.
        max_bytes: i32 [from 3],
        /// Whether to stop before the first open transaction, and list the aborted ones.
        read_committed: bool [from 4],
        /// 0 for no fetch session.
        session_id: i32 [from 7],
        /// `None` for no fetch session.
        session_epoch: Option<i32> [from 7],
        /// What to read.
        topics: Vec<Topic<FetchPartition>>,
        /// The partitions to drop from the fetch session.
        forgotten: Vec<Topic<i32>> [from 7],
    }

    /// Where to read one partition.
    pub struct FetchPartition {
        partition: i32,
        /// The epoch that the leader must have.
        current_leader_epoch: Option<i32> [from 9],
        /// The first offset wanted.
        offset: i64,
        /// A follower's first offset.
        log_start_offset: Option<i64> [from 5],
        /// The most to send for this partition. In Kafka 0.8, the response as a whole has no limit.
        max_bytes: i32,
    }

    /// Answers a [`FetchRequest`].
    pub struct FetchResponse {
        throttle_time_ms: i32 [from 1],
        /// The outcome for the fetch session.
        error: ErrorCode [from 7],
        /// 0 for no fetch session.
        session_id: i32 [from 7],
        /// What was read. From version 8, it is empty when a quota delays the client.
        topics: Vec<Topic<FetchedPartition>>,
    }

    /// What was read from one partition.
    pub struct FetchedPartition {
        partition: i32,
        error: ErrorCode,
        /// The offset after the last replicated message, or -1 on an error.
        high_watermark: i64,
        /// Where the first open transaction starts, or else the high watermark.
        last_stable_offset: Option<i64> [from 4],
        /// The partition's first offset.
        log_start_offset: Option<i64> [from 5],
        /// Null unless the request said `read_committed`.
        aborted: Option<Vec<AbortedTransaction>> [from 4],
        /// May start below the offset that was asked for, and may be cut at any byte.
        messages: MessageSet,
    }

    /// A transaction whose records are in the log, and were not committed.
    pub struct AbortedTransaction {
        /// Who wrote it.
        producer_id: i64,
        /// The offset of its first record.
        first_offset: i64,
    }
}

impl FetchPartition {
    /// A client's read of `partition`.
    pub fn new(partition: i32, offset: i64, max_bytes: i32) -> Self {
        Self { partition, offset, max_bytes, ..Self::default() }
    }
}
