//! Writing, reading and deleting a partition's records.

use bytes::Bytes;

use super::versioned::{versioned_calls, versioned_structures};
use crate::ErrorCode;
use crate::api::Topic;

versioned_calls! {
    0 "Produce" [3..=8] ProduceRequest -> ProduceResponse;
    1 "Fetch" [5..=10] FetchRequest -> FetchResponse;
    2 "ListOffsets" [1..=5] ListOffsetsRequest -> ListOffsetsResponse;
    21 "DeleteRecords" [0..=1] DeleteRecordsRequest -> DeleteRecordsResponse;
}

versioned_structures! {
    /// Appends record batches to partitions.
    pub struct ProduceRequest {
        /// Null outside a transaction.
        transactional_id: Option<String>,
        /// 0: no response. 1: once the leader has them. -1: once all in-sync replicas do.
        acks: i16,
        /// How long the leader waits for its replicas.
        timeout_ms: i32,
        /// What to append.
        topics: Vec<Topic<ProducePartition>>,
    }

    /// The records for one partition.
    pub struct ProducePartition {
        /// The partition.
        partition: i32,
        /// Exactly one record batch.
        batch: Bytes,
    }

    /// Answers a [`ProduceRequest`].
    pub struct ProduceResponse {
        /// Each partition succeeds or fails alone, and as a whole.
        topics: Vec<Topic<ProducedPartition>>,
        /// For how long a quota delays this client.
        throttle_time_ms: i32,
    }

    /// The outcome of appending to one partition.
    pub struct ProducedPartition {
        /// The partition.
        partition: i32,
        /// The outcome.
        error: ErrorCode,
        /// The offset of the first record, or -1.
        base_offset: i64,
        /// The broker's time, if the topic stamps records with it, or else -1.
        log_append_time_ms: i64,
        /// The partition's first offset.
        log_start_offset: i64 [5..],
        /// The records for which the batch was refused.
        record_errors: Vec<RecordError> [8..],
        /// The broker's words about the error.
        message: Option<String> [8..],
    }

    /// A record for which its batch was refused.
    pub struct RecordError {
        /// Its place in the batch, from 0.
        index: i32,
        /// The broker's words.
        message: Option<String>,
    }

    /// Reads record batches. Version 10 is the first that is given batches compressed with zstd.
    pub struct FetchRequest {
        /// [`CLIENT_REPLICA_ID`](crate::api::CLIENT_REPLICA_ID), or a follower's broker id.
        replica_id: i32,
        /// How long the broker may wait for `min_bytes`.
        max_wait_ms: i32,
        /// How much is worth an answer, over all partitions.
        min_bytes: i32,
        /// The most to send, over all partitions. The first batch is sent whole even if larger.
        max_bytes: i32,
        /// Whether to stop before the first open transaction, and list the aborted ones.
        read_committed: bool,
        /// 0 for no fetch session.
        session_id: i32 [7..],
        /// -1 for no fetch session.
        session_epoch: i32 [7..],
        /// What to read.
        topics: Vec<Topic<FetchPartition>>,
        /// The partitions to drop from the fetch session.
        forgotten: Vec<Topic<i32>> [7..],
    }

    /// Where to read one partition.
    pub struct FetchPartition {
        /// The partition.
        partition: i32,
        /// The epoch that the leader must have, or -1 for any.
        current_leader_epoch: i32 [9..],
        /// The first offset wanted.
        offset: i64,
        /// -1 from a client.
        log_start_offset: i64,
        /// The most to send for this partition.
        max_bytes: i32,
    }

    /// Answers a [`FetchRequest`].
    pub struct FetchResponse {
        /// For how long a quota delays this client.
        throttle_time_ms: i32,
        /// The outcome for the fetch session.
        error: ErrorCode [7..],
        /// 0 for no fetch session.
        session_id: i32 [7..],
        /// What was read. Empty when a quota delays the client.
        topics: Vec<Topic<FetchedPartition>>,
    }

    /// What was read from one partition.
    pub struct FetchedPartition {
        /// The partition.
        partition: i32,
        /// The outcome.
        error: ErrorCode,
        /// The offset after the last replicated record.
        high_watermark: i64,
        /// Where the first open transaction starts, or else the high watermark.
        last_stable_offset: i64,
        /// The partition's first offset.
        log_start_offset: i64,
        /// Null unless the request said `read_committed`.
        aborted: Option<Vec<AbortedTransaction>>,
        /// For [`read_batches`](crate::read_batches). The first may start below the offset
        /// that was asked for, and the last may be cut at any byte.
        batches: Bytes,
    }

    /// A transaction whose records are in the log, and were not committed.
    pub struct AbortedTransaction {
        /// Who wrote it.
        producer_id: i64,
        /// The offset of its first record.
        first_offset: i64,
    }

    /// Asks where partitions start or end.
    pub struct ListOffsetsRequest {
        /// [`CLIENT_REPLICA_ID`](crate::api::CLIENT_REPLICA_ID), or a follower's broker id.
        replica_id: i32,
        /// Whether a partition ends at its first open transaction.
        read_committed: bool [2..],
        /// At most one question for each partition.
        topics: Vec<Topic<ListOffsetsPartition>>,
    }

    /// The question for one partition.
    pub struct ListOffsetsPartition {
        /// The partition.
        partition: i32,
        /// The epoch that the leader must have, or -1 for any.
        current_leader_epoch: i32 [4..],
        /// -1 for the high watermark, -2 for the first offset, or a time in milliseconds.
        timestamp: i64,
    }

    /// Answers a [`ListOffsetsRequest`].
    pub struct ListOffsetsResponse {
        /// For how long a quota delays this client.
        throttle_time_ms: i32 [2..],
        /// The answers.
        topics: Vec<Topic<ListedOffset>>,
    }

    /// The answer for one partition.
    pub struct ListedOffset {
        /// The partition.
        partition: i32,
        /// The outcome.
        error: ErrorCode,
        /// The record's time, if a time was asked for.
        timestamp: i64,
        /// The offset, or -1.
        offset: i64,
        /// The epoch of the leader that wrote there.
        leader_epoch: i32 [4..],
    }

    /// Moves the start of partitions forward.
    pub struct DeleteRecordsRequest {
        /// What to delete.
        topics: Vec<Topic<DeleteRecordsPartition>>,
        /// How long the leader waits for its replicas.
        timeout_ms: i32,
    }

    /// What to delete of one partition.
    pub struct DeleteRecordsPartition {
        /// The partition.
        partition: i32,
        /// Its new first offset.
        offset: i64,
    }

    /// Answers a [`DeleteRecordsRequest`].
    pub struct DeleteRecordsResponse {
        /// For how long a quota delays this client.
        throttle_time_ms: i32,
        /// The outcomes.
        topics: Vec<Topic<DeletedRecords>>,
    }

    /// The outcome of deleting from one partition.
    pub struct DeletedRecords {
        /// The partition.
        partition: i32,
        /// The lowest first offset among its live replicas.
        low_watermark: i64,
        /// The outcome.
        error: ErrorCode,
    }
}
