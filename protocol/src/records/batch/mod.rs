//! The record batch, which is message format 2.

mod aborted;
mod builder;
pub(super) mod header;
pub(super) mod record;
mod stored;

pub use builder::{RecordBatch, RecordBatchBuilder};
pub use header::BatchHeader;
pub use stored::{StoredBatch, read_batches};

/// Who writes a batch, and its place among that producer's records for the partition. A broker
/// refuses a batch that does not follow the producer's last one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProducerSequence {
    /// The producer's id.
    pub producer_id: i64,
    /// The producer's epoch.
    pub epoch: i16,
    /// The sequence number of the first record. After `i32::MAX` comes 0.
    pub base_sequence: i32,
}

impl ProducerSequence {
    /// The same producer, `records` further on.
    #[must_use]
    pub fn advanced(self, records: i64) -> Self {
        let sequence = i64::from(self.base_sequence).wrapping_add(records) & i64::from(i32::MAX);
        Self { base_sequence: sequence as i32, ..self }
    }
}
