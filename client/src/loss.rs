//! Records that a reader did not get, and partitions that no longer hold what was read from them.

use std::fmt;
use std::ops::Range;

use crate::TopicPartition;

/// A break in what was read of a partition. Offsets that compaction removed are not one.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
pub enum Gap {
    /// Records were never read.
    Loss(Loss),
    /// Records that were read are no longer in the partition.
    Divergence(Divergence),
}

/// Records that were never delivered or copied.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loss {
    /// The partition.
    pub partition: TopicPartition,
    /// From the first offset that is missing to the one after the last.
    pub offsets: Range<i64>,
    /// Why they are missing.
    pub cause: LossCause,
}

/// The cause of a [`Loss`]. It prints in words that follow "the records were".
///
/// It is exhaustive, so that code which stores or explains a cause stops compiling when one is added.
#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
pub enum LossCause {
    /// Retention deleted the first of the records before it was read, and reading went on behind the
    /// last.
    #[display("deleted before they were read")]
    Deleted,
    /// The broker's copy could not be read.
    #[display("skipped as corrupt")]
    Corrupt,
    /// The partition was truncated before the records were read.
    #[display("lost when the partition was truncated")]
    Truncated,
    /// The topic was deleted before the records were read. The range is empty if the partition
    /// never had a leader to say where it ended.
    #[display("deleted with their topic before they were read")]
    TopicDeleted,
    /// One of the two causes above. A mirror does not store which.
    #[display("lost when the topic was deleted or truncated")]
    TruncatedOrTopicDeleted,
    /// After a [`Divergence`], the records took the offsets of others that had been read already.
    #[display("written again after a truncation, and not read again")]
    OffsetsReused,
    /// A receiver's write-ahead log was damaged. The range may be wider than the loss.
    #[display("lost to damage in the log")]
    LogDamaged,
    /// The records are above the `max.message.bytes` of the topic that they were to be copied to.
    #[display("above the target's max.message.bytes")]
    TooLarge,
    /// The records have null keys, and the topic that they were to be copied to is compacted.
    #[display("refused for a null key in a compacted topic")]
    NullKey,
    /// A load wrote later records, and left out some or all of these.
    #[display("left out by a load")]
    NotLoaded,
}

/// A partition was truncated below what had been read from it, as by an unclean leader election.
/// Records that were written since, at offsets below `read_to`, may not have been read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Divergence {
    /// The partition.
    pub partition: TopicPartition,
    /// The offset that reading had reached.
    pub read_to: i64,
    /// The offset at which reading goes on. It equals `read_to` if the partition had grown that far
    /// again, and is lower otherwise.
    pub resumes_at: i64,
}

impl Gap {
    /// The partition.
    pub fn partition(&self) -> &TopicPartition {
        let (Self::Loss(Loss { partition, .. }) | Self::Divergence(Divergence { partition, .. })) =
            self;
        partition
    }

    /// From the offset that should have come next, to the one at which reading goes on. For a
    /// divergence the range is empty, or goes backwards.
    pub fn offsets(&self) -> Range<i64> {
        match self {
            Self::Loss(loss) => loss.offsets.clone(),
            Self::Divergence(divergence) => divergence.read_to..divergence.resumes_at,
        }
    }

    /// The cause of a loss, or `None` for a divergence.
    pub fn cause(&self) -> Option<LossCause> {
        match self {
            Self::Loss(loss) => Some(loss.cause),
            Self::Divergence(_) => None,
        }
    }

    /// Whether it is a loss, and not a divergence.
    pub fn is_loss(&self) -> bool {
        matches!(self, Self::Loss(_))
    }

    /// The loss of `offsets`.
    pub fn loss(partition: &TopicPartition, offsets: Range<i64>, cause: LossCause) -> Self {
        Self::Loss(Loss { partition: partition.clone(), offsets, cause })
    }

    /// A divergence, after which reading goes on at `resumes_at`.
    pub fn divergence(partition: &TopicPartition, read_to: i64, resumes_at: i64) -> Self {
        Self::Divergence(Divergence { partition: partition.clone(), read_to, resumes_at })
    }

    /// The jump to `resumed` from `offset`, which lies outside the offsets that are `held`.
    pub fn out_of_range(
        partition: &TopicPartition,
        offset: i64,
        held: &Range<i64>,
        resumed: i64,
    ) -> Self {
        match offset < held.start {
            true => Self::loss(partition, offset..resumed, LossCause::Deleted),
            false => Self::divergence(partition, offset, resumed),
        }
    }
}

impl LossCause {
    /// Whether the cluster may have given the lost offsets to other records. If so, finding the
    /// offsets in some file does not show that the lost records are there.
    pub fn offsets_may_be_reused(self) -> bool {
        use LossCause::*;
        match self {
            Truncated | TopicDeleted | TruncatedOrTopicDeleted | OffsetsReused => true,
            Deleted | Corrupt | LogDamaged | TooLarge | NullKey | NotLoaded => false,
        }
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { partition, offsets: Range { start, end }, cause } = self;
        if *cause == LossCause::TopicDeleted && start >= end {
            return write!(
                f,
                "{partition}: the topic was deleted while the partition had no leader, and any \
                 records from offset {start} on were not read"
            );
        }
        write!(f, "{partition}: offsets {start} to {} were {cause}", end.saturating_sub(1))
    }
}

impl fmt::Display for Divergence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { partition, read_to, resumes_at } = self;
        let last = read_to.saturating_sub(1);
        match resumes_at < read_to {
            true => write!(
                f,
                "{partition}: the partition was truncated and lost offsets {resumes_at} to {last} \
                 after they were read, so new records at those offsets or below may not have been read"
            ),
            false => write!(
                f,
                "{partition}: the partition was truncated and written again after offset {last} was \
                 read, so new records at that offset and below were not read"
            ),
        }
    }
}
