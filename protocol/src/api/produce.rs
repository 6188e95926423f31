use super::Topic;
use crate::call::calls;
use crate::wire::structures;
use crate::{ErrorCode, MessageSet};

calls! {
    0 Produce [0..=8] ProduceRequest -> ProduceResponse.throttle_time_ms;
}

structures! {
    /// Appends messages to partitions.
    pub struct ProduceRequest {
        /// Null outside a transaction.
        transactional_id: Option<String> [from 3],
        /// 0: no response. 1: once the leader has them. -1: once all in-sync replicas do.
        acks: i16,
        /// How long the leader waits for its replicas.
        timeout_ms: i32,
        /// What to append.
        topics: Vec<Topic<ProducePartition>>,
    }

    /// The messages for one partition.
    pub struct ProducePartition {
        partition: i32,
        /// The broker replaces their offsets. From version 3, they are exactly one record batch.
        messages: MessageSet,
    }

    /// Answers a [`ProduceRequest`].
    pub struct ProduceResponse {
        /// Each partition succeeds or fails alone, and as a whole.
        topics: Vec<Topic<ProducedPartition>>,
        throttle_time_ms: i32 [from 1],
    }

    /// The outcome of appending to one partition.
    pub struct ProducedPartition {
        partition: i32,
        error: ErrorCode,
        /// The offset of the first message, or -1.
        offset: i64,
        /// The broker's time, if the topic stamps records with it.
        log_append_time_ms: Option<i64> [from 2],
        /// The partition's first offset.
        log_start_offset: Option<i64> [from 5],
        /// The records for which the batch was refused.
        record_errors: Vec<RecordError> [from 8],
        message: Option<String> [from 8],
    }

    /// A record for which its batch was refused.
    pub struct RecordError {
        /// Its place in the batch, from 0.
        index: i32,
        message: Option<String>,
    }
}
