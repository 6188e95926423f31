//! What can go wrong.

use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use kafka08_client::settings::SettingError;
use kafka08_client::{Gap, Remedy, TopicPartition};
use kafka08_wal::Position;

use crate::{BadRecord, BatchId, BlockId};

/// The result of a receiver's operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A fatal error. Retriable ones are retried, and never reach the application.
#[derive(Clone, Debug, thiserror::Error, derive_more::From)]
#[non_exhaustive]
pub enum Error {
    /// A setting is invalid.
    #[error(transparent)]
    #[from(SettingError)]
    Setting(SettingError),
    /// The group could not be joined, or a partition cannot be read any further.
    #[error(transparent)]
    #[from(kafka08_consumer::Error, kafka08_client::Error)]
    Consumer(kafka08_consumer::Error),
    /// The log cannot be opened, written or read.
    #[error(transparent)]
    #[from(kafka08_wal::Error)]
    Log(Arc<kafka08_wal::Error>),
    /// The log is intact, but holds a record that this version did not write.
    #[error(
        "the record at position {position} of the log in {} is not one of this receiver's; \
         check the folder, or use a newer kafka08",
        dir.display()
    )]
    ForeignLog {
        /// The log's folder.
        dir: PathBuf,
        /// Where the record lies.
        position: Position,
    },
    /// The block store refused a block in every attempt.
    #[error("cannot store block {block}: {cause}; its offsets were not committed")]
    Store {
        /// The block.
        block: BlockId,
        /// The store's last error.
        cause: Arc<io::Error>,
    },
    /// A block cannot be read back from the store or the log.
    #[error("cannot read block {block}: {cause}; start the receiver again to get its records")]
    Block {
        /// The block.
        block: BlockId,
        /// What happened to it.
        cause: Arc<io::Error>,
    },
    /// A sink kept a batch, and read it after it had been acknowledged.
    #[error("batch {0} has been acknowledged, and its records are gone")]
    Acknowledged(BatchId),
    /// The application dropped a batch that has records before it was done, so no later batch can be
    /// freed or committed.
    #[error(
        "batch {batch}, with {records} records, was dropped without being acknowledged; it and all \
         later batches come again in the next run. Call ack on every batch that has records"
    )]
    #[non_exhaustive]
    BatchDropped {
        /// The batch.
        batch: BatchId,
        /// How many records it has.
        records: u64,
    },
    /// A direct stream's batch was committed after an earlier one had been dropped without a commit.
    #[error(
        "the batch with {} was dropped without being committed, so no later batch can be; commit \
         every batch that is not empty",
        .ranges.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
    )]
    #[non_exhaustive]
    RangesDropped {
        /// Those of the dropped batch's ranges that are not empty.
        ranges: Vec<crate::OffsetRange>,
    },
    /// A decoder refused a record, and the application passed that on with `?`.
    #[error(transparent)]
    Undecodable(Arc<BadRecord>),
    /// A drain has reached its end, but records were skipped or lost on the way, in this run or in an
    /// earlier one with the same log.
    #[error(
        "the end was reached, but records are missing:{}",
        .skipped.iter().map(|skipped| format!("\n  {skipped}")).collect::<String>()
    )]
    #[non_exhaustive]
    RecordsMissing {
        /// All that [`Receiver::skipped`](crate::Receiver::skipped) gives.
        skipped: Vec<Gap>,
    },
    /// A direct stream's position, or a range that was asked for, is not in its partition.
    #[error("{partition}: {}; to go on, set on.gap=skip", describe_outside(.offsets, .held))]
    #[non_exhaustive]
    RangeOutsideLog {
        /// The partition.
        partition: TopicPartition,
        /// What was still to be read. It is empty if only its start was known.
        offsets: Range<i64>,
        /// The offsets that the partition holds.
        held: Range<i64>,
    },
    /// A sink or its files failed, and the application passed that on with `?`.
    #[error("{cause}")]
    Sink {
        /// The sink's own error.
        cause: Arc<dyn std::error::Error + Send + Sync>,
        /// Whether the same call may succeed later.
        is_retriable: bool,
    },
    /// The receiver's thread could not be started, or a decoder or block store panicked on it.
    #[error("the receiver's thread failed: {0}")]
    Thread(String),
    /// The receiver has stopped.
    #[error("the receiver has stopped; a batch that was not acknowledged will come again")]
    Stopped,
    /// The disk or the block store did not answer while the receiver stopped.
    #[error("the disk or the block store hangs, so the receiver was left without closing its log")]
    StopTimedOut,
}

/// Why a batch gives no [`Record`](crate::Record).
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RecordError {
    /// A decoder refused one record. The records after it follow.
    #[error(transparent)]
    Undecodable(Arc<BadRecord>),
    /// The rest of the batch cannot be read, and it can no longer be acknowledged.
    #[error(transparent)]
    Unreadable(Arc<Error>),
}

impl From<Error> for RecordError {
    fn from(error: Error) -> Self {
        Self::Unreadable(Arc::new(error))
    }
}

impl From<RecordError> for Error {
    fn from(error: RecordError) -> Self {
        match error {
            RecordError::Undecodable(record) => Self::Undecodable(record),
            RecordError::Unreadable(error) => Arc::unwrap_or_clone(error),
        }
    }
}

impl Error {
    /// Whether the same call may succeed later. A running receiver retries such errors itself, so
    /// they come from starting one, or from a call that has a time limit.
    pub fn is_retriable(&self) -> bool {
        match self {
            Self::Consumer(error) => error.is_retriable(),
            Self::Sink { is_retriable, .. } => *is_retriable,
            _ => false,
        }
    }

    /// Whether the hook or a server refused a login or a permission.
    pub fn is_denied(&self) -> bool {
        matches!(self, Self::Consumer(error) if error.is_denied())
    }

    /// Whether records that were to be read are not in the cluster, because of retention, a
    /// truncation or the deletion of their topic.
    pub fn is_gap(&self) -> bool {
        match self {
            Self::Consumer(error) => error.is_gap(),
            Self::RecordsMissing { .. } | Self::RangeOutsideLog { .. } => true,
            _ => false,
        }
    }

    /// The action that the message suggests, if a program could offer it.
    pub fn remedy(&self) -> Option<Remedy> {
        match self {
            Self::Consumer(error) => error.remedy(),
            Self::RangeOutsideLog { .. } => Some(Remedy::SkipGap),
            Self::Log(error) => match &**error {
                kafka08_wal::Error::Damaged { dir, .. } => Some(Remedy::RepairLog(dir.clone())),
                _ => None,
            },
            _ => None,
        }
    }

    pub(crate) fn block(block: BlockId, cause: impl Into<crate::decode::DecodeError>) -> Self {
        Self::Block { block, cause: Arc::new(io::Error::other(cause)) }
    }

    pub(crate) fn outside_log(
        partition: &TopicPartition,
        offsets: Range<i64>,
        held: Range<i64>,
    ) -> Self {
        Self::RangeOutsideLog { partition: partition.clone(), offsets, held }
    }
}

fn describe_outside(offsets: &Range<i64>, held: &Range<i64>) -> String {
    let wanted = match offsets.is_empty() {
        true => format!("from offset {}", offsets.start),
        false => format!("offsets {offsets:?}"),
    };
    let cause = if offsets.start < 0 {
        "offsets count from 0"
    } else if offsets.start < held.start {
        "the earlier records were deleted"
    } else {
        "the later records were never written, or the partition was truncated"
    };
    format!("cannot read {wanted}, because the partition holds {held:?}: {cause}")
}
