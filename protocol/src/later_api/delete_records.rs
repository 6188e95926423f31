use crate::ErrorCode;
use crate::api::Topic;
use crate::call::calls;
use crate::wire::structures;

calls! {
    21 DeleteRecords [0..=1] DeleteRecordsRequest -> DeleteRecordsResponse.throttle_time_ms;
}

structures! {
    /// Moves the start of partitions forward.
    pub struct DeleteRecordsRequest {
        /// What to delete.
        topics: Vec<Topic<DeleteRecordsPartition>>,
        /// How long the leader waits for its replicas.
        timeout_ms: i32,
    }

    /// What to delete of one partition.
    pub struct DeleteRecordsPartition {
        partition: i32,
        /// Its new first offset.
        offset: i64,
    }

    /// Answers a [`DeleteRecordsRequest`].
    pub struct DeleteRecordsResponse {
        throttle_time_ms: i32,
        topics: Vec<Topic<DeletedRecords>>,
    }

    /// The outcome of deleting from one partition.
    pub struct DeletedRecords {
        partition: i32,
        /// The lowest first offset among its live replicas.
        low_watermark: i64,
        error: ErrorCode,
    }
}
