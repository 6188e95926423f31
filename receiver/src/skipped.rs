//! Offsets that were passed over.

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
    /// The partition was cut short, as by an unclean leader election. Reading went backwards.
    Truncated,
    /// The broker's copy was corrupt.
    Corrupt,
    /// The write-ahead log was damaged. The range may be wider than the loss.
    LogDamaged,
}

impl Skipped {
    /// Whether the records of these offsets are missing from what the receiver delivers. After a
    /// truncation others may be: those that producers wrote below the offset where reading went on.
    pub fn is_loss(&self) -> bool {
        self.cause != SkipCause::Truncated
    }

    pub(crate) fn of_gap(partition: &TopicPartition, gap: &Gap) -> Self {
        let cause = match gap.cause {
            GapCause::Truncated => SkipCause::Truncated,
            GapCause::Corrupt(_) => SkipCause::Corrupt,
            _ => SkipCause::Deleted,
        };
        Self { partition: partition.clone(), offsets: gap.expected..gap.resumed, cause }
    }
}

impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { partition, offsets: Range { start, end }, cause } = self;
        let fate = match cause {
            SkipCause::Truncated => {
                return write!(
                    f,
                    "{partition}: it was cut back from offset {start}, and what was written anew \
                     below {end} was not read"
                );
            }
            SkipCause::Deleted => "deleted before they were read",
            SkipCause::Corrupt => "skipped as corrupt",
            SkipCause::LogDamaged => "lost to damage in the log",
        };
        write!(f, "{partition}: offsets {start} to {} were {fate}", end.saturating_sub(1))
    }
}
