use std::ops::Range;

use kafka08_client::{Remedy, TopicPartition};
use kafka08_consumer::UnfinishedLog;
use thiserror::Error;

use crate::target::TargetError;
use crate::{CopyError, Shortfall, Skip};

/// Why a group is not migrated.
#[derive(Clone, Debug, Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the names and messages explain the other fields")]
pub enum MigrateError {
    /// An error from one of the clusters.
    #[error(transparent)]
    Cluster(#[from] CopyError),
    /// The group was moved to the target, which has since dropped its offsets.
    #[error(
        "the target no longer has its offsets, so its place there is not known; reset it on the source, and leave it out"
    )]
    Expired,
    /// The group has no offset in the topics that were chosen.
    #[error("the source has no offsets for it")]
    NoOffsets,
    /// The group has members on the target.
    #[error("it is active on the target; stop its members there ({members}) first")]
    #[non_exhaustive]
    Active { members: usize },
    /// The group has members on the source, and what they read from now on would be read again.
    #[error("it still has members on the source ({members}); stop them first, so that they commit")]
    #[non_exhaustive]
    ActiveOnSource { members: usize },
    /// The group has committed records that its application has yet to get, from a receiver's log.
    #[error(
        "it has committed records that are still unacknowledged in a receiver's log, so it would \
         never get them on the target:{}\nrun that receiver again until it has finished them, or \
         rewind the group on the source",
        String::from_iter(.logs.iter().map(|log| format!("\n{log}")))
    )]
    #[non_exhaustive]
    UnfinishedLogs { logs: Vec<UnfinishedLog> },
    /// The group has committed on the source since its positions were found.
    #[error("its offsets on the source have changed meanwhile; stop all that commits for it first")]
    Moved,
    /// In these partitions the group would miss or repeat records.
    #[error("{}", list(.0))]
    Refused(Vec<(TopicPartition, Obstacle)>),
}

/// Why a group has no exact position in a partition of the target. Offsets are the source's, unless
/// they say otherwise.
#[derive(Clone, Debug, Error, PartialEq, Eq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the names and messages explain the other fields")]
pub enum Obstacle {
    /// The target has no such partition.
    #[error("the target has no such partition; mirror the topic, or migrate only other topics")]
    NotOnTarget,
    /// The group has read records that the target does not have yet, and would read them again.
    #[error(
        "the group is at offset {offset}, ahead of the mirror, which has yet to copy offset \
         {uncopied}; let the mirror catch up"
    )]
    #[non_exhaustive]
    AheadOfMirror { offset: i64, uncopied: i64 },
    /// The mirror has not finished padding the partition.
    #[error("the mirror has not finished padding it; let the mirror catch up")]
    Padding,
    /// The source was truncated, or its topic recreated, after the group had committed.
    #[error("the group's offset {offset} is past the source's end, {end}; reset it on the source")]
    #[non_exhaustive]
    PastEnd { offset: i64, end: i64 },
    /// The source's topic was deleted and created again after the group had committed.
    #[error(
        "the group's offset {offset} is from an earlier topic of the same name, so it would miss the \
         first records of this one; say where it is to start by resetting it on the source"
    )]
    #[non_exhaustive]
    EarlierTopic { offset: i64 },
    /// The source has lost records that the group had read, and has others at their offsets.
    #[error(
        "the source was truncated after the group had read offset {offset}, so the group would miss \
         the records that were written up to there since; say where it is to start by resetting it \
         on the source"
    )]
    #[non_exhaustive]
    Diverged {
        /// The offset of a record that the group has read and the source has lost.
        offset: i64,
    },
    /// The target's topic may remove records that the group could still read on the source.
    #[error(
        "the topic on the target keeps less than the source, so the group may miss records: {0}"
    )]
    KeepsLess(Shortfall),
    /// The target's retention has deleted records that the group has yet to read on the source.
    #[error(
        "the group has yet to read offsets {} to {}, which the target has deleted; let it read \
         them on the source first",
        .offsets.start, .offsets.end - 1
    )]
    #[non_exhaustive]
    DeletedOnTarget {
        /// From the first such record to the target's first copy.
        offsets: Range<i64>,
    },
    /// The target has later records, but never had one that the group has yet to read.
    #[error(
        "offset {offset} was never copied, or its copy is gone, though the target has later ones; the group would miss it"
    )]
    #[non_exhaustive]
    NotCopied {
        /// The first such record.
        offset: i64,
    },
    /// Another producer has written to the target before the mirror had copied everything.
    #[error(
        "another producer has written to the target at its offset {target_offset}, and offset \
         {uncopied} was never copied; the group would miss records"
    )]
    #[non_exhaustive]
    OtherWriter { target_offset: i64, uncopied: i64 },
    /// A copy is not of the record that the source has at its offset now.
    #[error(
        "the target's copy of offset {offset} is not the source's record: the source was \
         truncated, or the target is a copy of another cluster"
    )]
    #[non_exhaustive]
    Differs {
        /// The offset in the copy's header.
        offset: i64,
    },
    /// The target has a second copy of a record, or one out of order, where the group has yet to read.
    #[error(
        "the target repeats a record at its offset {target_offset}, or has it out of order; the \
         group would read it twice"
    )]
    #[non_exhaustive]
    Repeated {
        /// The target's offset of the first such copy.
        target_offset: i64,
    },
    /// The group has not read records that neither cluster has.
    #[error("the group has not read offsets {} to {}, which neither cluster has", .offsets.start, .offsets.end - 1)]
    #[non_exhaustive]
    Gone { offsets: Range<i64> },
    /// The group has not read records that the mirror has skipped. The source may still have them.
    #[error("the group would miss records, since the mirror {0}")]
    Skipped(Skip),
    /// The group has different offsets in ZooKeeper and in Kafka, and either may be the stale one.
    #[error(
        "the group's offset is {in_zookeeper} in ZooKeeper and {in_kafka} in Kafka; read only the \
         store that its members use"
    )]
    #[non_exhaustive]
    StoresDiffer { in_zookeeper: i64, in_kafka: i64 },
    /// The group is further on the target than on the source. It has been moved and has read on, or
    /// a trial run has committed there.
    #[error(
        "the group is at offset {committed} on the target, past {translated}, and is left there; if \
         it has moved already, nothing is left to do, and if a trial run committed that, set it to \
         {translated} there, or it misses the records between"
    )]
    #[non_exhaustive]
    AheadOnTarget {
        /// Its offset on the target.
        committed: i64,
        /// The target's offset that belongs to its offset in the source.
        translated: i64,
    },
    /// The group has read records that reached the source after the cut-over. On the target those lie
    /// behind the new producers' records, so no offset there has only the ones before it.
    #[error(
        "the group is at offset {offset}, and has read records that came after the cut-over at \
         {cut_over_at}; let it read to the end and cut over again, or else reset it to {cut_over_at} on \
         the source, so that it reads those again on the target"
    )]
    #[non_exhaustive]
    ReadLate { offset: i64, cut_over_at: i64 },
    /// On the way back: the source has the group's read and unread records in another order.
    #[error(
        "no offset of the source has just the records before it that the group has read on the target, \
         since late records lie among them; reset it there to {} to miss none, or to {} to repeat none",
        .between.start, .between.end
    )]
    #[non_exhaustive]
    NoWayBack { between: Range<i64> },
    /// One of the clusters has lost records since the group's position was found.
    #[error("records were deleted or truncated while they were being checked; run this again")]
    Changed,
}

impl MigrateError {
    /// The action that the message suggests, if a program could offer it. Of several obstacles, it is
    /// that of the first which has one.
    pub fn remedy(&self) -> Option<Remedy> {
        match self {
            Self::Cluster(error) => error.remedy(),
            Self::UnfinishedLogs { .. } => Some(Remedy::RewindSourceGroup),
            Self::Refused(obstacles) => obstacles.iter().find_map(|(_, it)| it.remedy()),
            _ => None,
        }
    }
}

impl Obstacle {
    /// The action that removes it, if a program could offer that.
    pub fn remedy(&self) -> Option<Remedy> {
        match self {
            Self::KeepsLess(it) => Some(Shortfall::remedy(std::slice::from_ref(it))),
            Self::EarlierTopic { .. } | Self::Diverged { .. } => Some(Remedy::ResetGroup),
            Self::StoresDiffer { .. } => Some(Remedy::ChooseStore),
            _ => self.is_gap().then_some(Remedy::MigrateWithGaps),
        }
    }

    /// Whether it ends once the mirror has caught up.
    pub(crate) fn awaits_mirror(&self) -> bool {
        matches!(self, Self::NotOnTarget | Self::AheadOfMirror { .. } | Self::Padding)
    }

    /// Whether it is about records that the group can never get on the target, so that
    /// [`Migrator::accept_gaps`](super::Migrator::accept_gaps) passes it.
    pub fn is_gap(&self) -> bool {
        matches!(self, Self::Gone { .. } | Self::Skipped(_))
    }
}

fn list(obstacles: &[(TopicPartition, Obstacle)]) -> String {
    Vec::from_iter(obstacles.iter().map(|(partition, it)| format!("{partition}: {it}"))).join("\n")
}

impl From<TargetError> for MigrateError {
    fn from(error: TargetError) -> Self {
        Self::Cluster(error.into())
    }
}

impl From<kafka08_consumer::Error> for MigrateError {
    fn from(error: kafka08_consumer::Error) -> Self {
        Self::Cluster(error.into())
    }
}

impl From<kafka08_client::Error> for MigrateError {
    fn from(error: kafka08_client::Error) -> Self {
        Self::Cluster(error.into())
    }
}
