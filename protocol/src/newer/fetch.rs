use bytes::Bytes;

use crate::api::{FetchPartition, Topic};
use crate::exchange::decode_reply;
use crate::wire::structures;
use crate::{Call, DecodeError, ErrorCode, MessageSet, Request};

structures! {
    /// Version 4 of Fetch, which brokers serve from 0.11. It gives record batches as they are
    /// stored, and the first of them whole even if it is above `max_bytes`.
    pub struct FetchRequestV4 {
        /// [`CLIENT_REPLICA_ID`](crate::api::CLIENT_REPLICA_ID), or a follower's broker id.
        replica_id: i32,
        /// How long the broker may wait for `min_bytes`.
        max_wait_ms: i32,
        /// How much is worth an answer, over all partitions.
        min_bytes: i32,
        /// The most to send, over all partitions.
        max_bytes: i32,
        /// Whether to stop before the first open transaction, and list the aborted ones.
        read_committed: bool,
        /// What to read.
        topics: Vec<Topic<FetchPartition>>,
    }

    /// Answers a [`FetchRequestV4`].
    pub struct FetchResponseV4 {
        /// For how long a quota delays this client.
        throttle_time_ms: i32,
        /// What was read.
        topics: Vec<Topic<FetchedPartitionV4>>,
    }

    /// What was read from one partition.
    pub struct FetchedPartitionV4 {
        /// The partition.
        partition: i32,
        /// The outcome.
        error: ErrorCode,
        /// The offset after the last replicated record, or -1 on an error.
        high_watermark: i64,
        /// Where the first open transaction starts, or else the high watermark.
        last_stable_offset: i64,
        /// Null unless the request said `read_committed`.
        aborted: Option<Vec<AbortedTransaction>>,
        /// Read them with [`batch_headers`](crate::batch_headers). The last may be cut at any byte.
        batches: MessageSet,
    }

    /// A transaction whose records are in the log, and were not committed.
    pub struct AbortedTransaction {
        /// Who wrote it.
        producer_id: i64,
        /// The offset of its first record.
        first_offset: i64,
    }
}

impl From<FetchRequestV4> for Request {
    fn from(body: FetchRequestV4) -> Self {
        Self::FetchV4(body)
    }
}

impl Call for FetchRequestV4 {
    type Reply = FetchResponseV4;

    fn decode_reply(frame: &Bytes) -> Result<(i32, FetchResponseV4), DecodeError> {
        decode_reply("FetchResponseV4", frame)
    }
}
