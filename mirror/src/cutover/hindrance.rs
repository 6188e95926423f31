use std::ops::Range;

use kafka08_client::Remedy;
use kafka08_client::verify::Finding;
use thiserror::Error;

use crate::CopyError;

/// Why a cut-over, or the way back, is not made or not finished for a topic.
#[derive(Clone, Debug, Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the names and messages explain the other fields")]
pub enum Hindrance {
    /// The side that is to be left has not been quiet for long enough.
    #[error("it is still being written on the {side}; stop its producers there")]
    #[non_exhaustive]
    StillWritten { side: &'static str },
    /// The target is not a true copy.
    #[error("its copy does not verify: {0}")]
    Unverified(Box<Finding>),
    /// An error, which is reported beside this, has kept it from being copied or verified.
    #[error("it is not cut over, since it could not be copied and verified to its end")]
    NotCopied,
    /// The source has records that came after the cut-over, and the target lacks them.
    #[error(
        "up to {count} records reached the source after the cut-over; stop their producer, and cut over again"
    )]
    #[non_exhaustive]
    Late { count: u64 },
    /// Late records would be appended to a compacted topic.
    #[error(
        "it is compacted, so its {count} late records may replace newer values of their keys; to append them \
         all the same, accept that"
    )]
    #[non_exhaustive]
    LateInCompacted { count: u64 },
    /// A cut-back was interrupted.
    #[error("it is only partly cut back; finish that first")]
    PartlyBack,
    /// There is no cut-over to take back.
    #[error("it has not been cut over")]
    NotCutOver,
    /// Another process holds the topic's lock.
    #[error("another cut-over or cut-back of it is running; wait for that to end")]
    Locked,
    /// One side has deleted records before they were taken to the other.
    #[error("partition {partition}: the {side} has deleted offsets {} to {} before they were taken across", .offsets.start, .offsets.end - 1)]
    #[non_exhaustive]
    Deleted { partition: i32, side: &'static str, offsets: Range<i64> },
    /// Compaction may have removed a tombstone from the target, whose key the source still has.
    #[error(
        "partition {partition}: it was cut over longer ago than delete.retention.ms, and the target has \
         compacted it since, so keys that were deleted there may come back on the source"
    )]
    #[non_exhaustive]
    Tombstones { partition: i32 },
    /// One side has lost records that it had at the cut-over or later.
    #[error(
        "partition {partition}: the {side} has lost its records from offset {offset} on, in a truncation; keep both clusters"
    )]
    #[non_exhaustive]
    Truncated { partition: i32, side: &'static str, offset: i64 },
    /// The target has a copy of a late record that is not the source's next one.
    #[error(
        "partition {partition}: the target's offset {offset} is not a copy of the source's next late record; keep both clusters"
    )]
    #[non_exhaustive]
    WrongCopy { partition: i32, offset: i64 },
    /// The two sides have different partitions.
    #[error("partition {partition} has records, and is not on the {side}; add it there")]
    #[non_exhaustive]
    NoPartition { partition: i32, side: &'static str },
    /// Records were acknowledged again and again, and could not be read back.
    #[error("partition {partition}: the {side} does not show the records that were sent to it")]
    #[non_exhaustive]
    NotWritten { partition: i32, side: &'static str },
    /// The source cannot store headers.
    #[error(
        "partition {partition}: the target's record at offset {offset} has headers, which the source cannot store"
    )]
    #[non_exhaustive]
    Headers { partition: i32, offset: i64 },
    /// A request that was delayed has written records a second time.
    #[error("{count} records were written twice by a delayed request; nothing is missing")]
    #[non_exhaustive]
    Repeats { count: u64 },
}

impl Hindrance {
    /// The action that the message suggests, if a program could offer it.
    pub fn remedy(&self) -> Option<Remedy> {
        use kafka08_client::verify::FindingKind::{Repeated, Skipped};
        match self {
            Self::Late { .. } => Some(Remedy::CutOver),
            Self::LateInCompacted { .. } => Some(Remedy::OverwriteCompacted),
            Self::PartlyBack => Some(Remedy::CutBack),
            Self::Deleted { .. } | Self::Tombstones { .. } => Some(Remedy::SkipGap),
            Self::Unverified(finding) if finding.kind == Skipped => Some(Remedy::SkipGap),
            Self::Headers { .. } => Some(Remedy::DropHeaders),
            Self::Repeats { .. } => Some(Remedy::AcceptRepeats),
            Self::Unverified(finding) if finding.kind == Repeated => Some(Remedy::AcceptRepeats),
            _ => None,
        }
    }

    pub(crate) fn of(self, topic: &str) -> CopyError {
        CopyError::Unfinished(topic.to_owned(), self)
    }
}
