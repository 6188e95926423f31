//! Offsets that were skipped or lost.

use std::fmt;
use std::ops::Range;

use kafka08_client::{Gap, GapCause, TopicPartition};

/// Offsets for which no record is delivered. Those that compaction removed are not among them.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Skipped {
    /// The partition.
    pub partition: TopicPartition,
    /// From the offset that should have come next, to the one at which reading went on.
    pub offsets: Range<i64>,
    /// Why.
    pub cause: SkipCause,
}

/// Why offsets were [`Skipped`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SkipCause {
    /// Retention deleted the records before they were read.
    Deleted,
    /// The partition was truncated below what had been read, as by an unclean leader election. The
    /// range goes backwards, from the offset that had been reached to one at or above the point of
    /// truncation; it is empty if the partition had grown past that offset again.
    Truncated,
    /// The broker's copy was corrupt.
    Corrupt,
    /// The write-ahead log was damaged. The range may be wider than the loss.
    LogDamaged,
    /// The topic was deleted before the records were read. The range is empty if the partition's
    /// end was never learnt.
    TopicDeleted,
    /// The cluster lost the records in a truncation, and no copy of them is known.
    LostToTruncation,
}

impl Skipped {
    /// Whether the records of these offsets are missing from what the receiver delivers. After a
    /// truncation others may be: those that producers wrote below the offset where reading went on.
    pub fn is_loss(&self) -> bool {
        self.cause != SkipCause::Truncated
    }

    /// Whether the cluster may have given these offsets to other records since. If so, finding the
    /// offsets in some file does not show that the lost records are there.
    #[doc(hidden)]
    pub fn offsets_may_be_reused(&self) -> bool {
        matches!(self.cause, SkipCause::TopicDeleted | SkipCause::LostToTruncation)
    }

    pub(crate) fn new(partition: &TopicPartition, offsets: Range<i64>, cause: SkipCause) -> Self {
        Self { partition: partition.clone(), offsets, cause }
    }

    pub(crate) fn of_gap(partition: &TopicPartition, gap: &Gap) -> Self {
        let cause = match gap.cause {
            GapCause::Truncated | GapCause::Diverged { .. } => SkipCause::Truncated,
            GapCause::Corrupt(_) => SkipCause::Corrupt,
            _ => SkipCause::Deleted,
        };
        Self::new(partition, gap.expected..gap.resumed, cause)
    }
}

impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { partition, offsets: Range { start, end }, cause } = self;
        let fate = match cause {
            SkipCause::Truncated if start <= end => {
                return write!(
                    f,
                    "{partition}: the partition was truncated and written again after offset {} \
                     was read, so new records at that offset and below were not read",
                    start.saturating_sub(1)
                );
            }
            SkipCause::Truncated => {
                return write!(
                    f,
                    "{partition}: the partition was truncated and lost offsets {end} to {} after \
                     they were read, so new records at those offsets or below may not have been read",
                    start.saturating_sub(1)
                );
            }
            SkipCause::TopicDeleted if start >= end => {
                return write!(
                    f,
                    "{partition}: the topic was deleted while the partition had no leader, and any \
                     records from offset {start} on were not read"
                );
            }
            SkipCause::Deleted => "deleted before they were read",
            SkipCause::Corrupt => "skipped as corrupt",
            SkipCause::LogDamaged => "lost to damage in the log",
            SkipCause::TopicDeleted => "deleted with their topic before they were read",
            SkipCause::LostToTruncation => "lost when the partition was truncated",
        };
        write!(f, "{partition}: offsets {start} to {} were {fate}", end.saturating_sub(1))
    }
}
