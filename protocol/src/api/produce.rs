use super::Topic;
use crate::wire::structures;
use crate::{ErrorCode, MessageSet};

structures! {
    /// Appends messages to partitions.
    pub struct ProduceRequest {
        /// 0: no response. 1: once the leader has them. -1: once all in-sync replicas do.
        acks: i16,
        /// How long the leader waits for its replicas.
        timeout_ms: i32,
        /// What to append.
        topics: Vec<Topic<ProducePartition>>,
    }

    /// The messages for one partition.
    pub struct ProducePartition {
        /// The partition.
        partition: i32,
        /// The broker replaces their offsets.
        messages: MessageSet,
    }

    /// Answers a [`ProduceRequest`].
    pub struct ProduceResponse {
        /// Each partition succeeds or fails alone, and as a whole.
        topics: Vec<Topic<ProducedPartition>>,
    }

    /// The outcome of appending to one partition.
    pub struct ProducedPartition {
        /// The partition.
        partition: i32,
        /// The outcome.
        error: ErrorCode,
        /// The offset of the first message, or -1.
        offset: i64,
    }
}
