//! Why one partition is refused. No message advises deleting a copy, which may be the only one.

use std::ops::Range;

use kafka08_client::{Remedy, TopicPartition};
use thiserror::Error;

use crate::CopyError;

/// Why nothing more is copied into a partition. Offsets are the source's, unless they say otherwise.
#[derive(Clone, Debug, Error, PartialEq, Eq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the names and messages explain the other fields")]
pub enum Refusal {
    /// The target partition holds records that no mirror or load put there.
    #[error(
        "another producer has written to this partition on the target, at or before offset \
         {offset}; a copy needs the partition to itself, so leave the topic out; if its producers \
         have moved to the target, any record that has reached the source since is only there, so \
         keep the source or save that record"
    )]
    #[non_exhaustive]
    OtherWriter {
        /// The target's offset of the record that shows it.
        offset: i64,
    },
    /// A batch that was delayed has been appended behind a copy of its records.
    #[error(
        "a delayed batch was written twice: among the target's offsets {} to {} are records that it had \
         already, and nothing is missing; accept repeated records to go on behind them",
        .offsets.start, .offsets.end - 1
    )]
    #[non_exhaustive]
    Repeated {
        /// The target's offsets.
        offsets: Range<i64>,
    },
    /// The target's topic would replace or refuse a record's time.
    #[error(
        "the record at offset {offset} has the timestamp {millis}, which the topic on the target does \
         not keep because of its {setting}; change that setting, or give the records the present time"
    )]
    #[non_exhaustive]
    TimeNotKept { offset: i64, millis: i64, setting: &'static str },
    /// Offsets were to be kept, and the source has transactions.
    #[error(
        "offsets cannot be kept: the source has a transaction's marker or an aborted record at offset \
         {offset}, which is not copied; go on without keeping offsets"
    )]
    #[non_exhaustive]
    Transactional { offset: i64 },
    /// The target lost records while a batch was on its way, and appended that batch in their place.
    #[error(
        "the target put a batch at offset {found} and not at {expected}, so it has lost records before \
         it; no more can be copied into this partition, so keep the source, and verify the target to see \
         what it lacks"
    )]
    #[non_exhaustive]
    Misplaced {
        /// Where the partition was known to end.
        expected: i64,
        /// Where the batch begins.
        found: i64,
    },
    /// The target partition has had records, all of which are deleted, and nothing says whose they were.
    #[error(
        "the target has had {end} records in this partition and has deleted them all, so it cannot \
         say how far a copy had got; leave the topic out, or give it another target"
    )]
    #[non_exhaustive]
    Emptied {
        /// The target partition's end.
        end: i64,
    },
    /// The target has deleted the partition's records, and its end does not fit the group's offset.
    #[error(
        "the target has deleted all records of this partition; by its end the copy had reached \
         offset {expected}, but the group's offset is {committed}; if another producer has written \
         to it, leave the topic out, and otherwise reset the group to offset {expected}"
    )]
    #[non_exhaustive]
    Unaccounted {
        /// The source's offset that follows from the target's end.
        expected: i64,
        committed: i64,
    },
    /// A record does not fit into the largest batch that the topic takes.
    #[error(
        "the record at offset {offset} takes {size} bytes on the target, whose topic takes at most \
         {limit}; raise its max.message.bytes, or skip rejected records"
    )]
    #[non_exhaustive]
    TooLarge {
        offset: i64,
        /// The size of a batch with only that record.
        size: usize,
        limit: usize,
    },
    /// A record has no key, and the topic is compacted on the target.
    #[error(
        "the record at offset {offset} has a null key, which a compacted topic on the target does \
         not take; set its cleanup.policy to delete, or skip rejected records"
    )]
    #[non_exhaustive]
    NullKey { offset: i64 },
    /// The source's retention removed records before they were mirrored.
    #[error(
        "the source deleted offsets {} to {} before they were mirrored; to go on, set on.gap=skip",
        .offsets.start, .offsets.end - 1
    )]
    #[non_exhaustive]
    Deleted { offsets: Range<i64> },
    /// The target has lost records that it had, and the source has deleted them since.
    #[error(
        "the target has lost records that it had, as when a replica that lacks them becomes leader, \
         and the source has deleted offsets {} to {} since; restore that replica or load them from \
         files, or, to go on, set on.gap=skip",
        .offsets.start, .offsets.end - 1
    )]
    #[non_exhaustive]
    LostOnTarget {
        /// The source's offsets that neither cluster has.
        offsets: Range<i64>,
    },
    /// A partition that had reached its end was deleted or truncated on the target before the run ended.
    #[error(
        "the target has lost records from offset {offset} on since they were copied: its partition \
         was truncated, or its topic deleted; run this again to copy them again"
    )]
    #[non_exhaustive]
    LostSinceCopied {
        /// The source's offset from which the target lacks them.
        offset: i64,
    },
    /// The target has deleted copies of records that the source still has.
    #[error(
        "the target has deleted its copies of offsets {} to {}, which the source still has; keep \
         the source while they are needed, and check the topic's retention on the target and the \
         clocks of the mirror's machines",
        .offsets.start, .offsets.end - 1
    )]
    #[non_exhaustive]
    Expired {
        /// From the first such record to the last.
        offsets: Range<i64>,
    },
    /// The source deleted records that it had at the start of a drain, before the copy that the
    /// target has now was begun.
    #[error(
        "the source deleted offsets {} to {} during this run, and the target's copy begins behind \
         them; another run checks what the source has now",
        .offsets.start, .offsets.end - 1
    )]
    #[non_exhaustive]
    BegunLate { offsets: Range<i64> },
    /// The target has copies that no mirror is known to have made from this topic, and they differ.
    #[error(
        "the target's copy of offset {offset} is not the source's record: the target has a copy of \
         another cluster or of an earlier topic of the same name, or the source was truncated; leave \
         the topic out, or give it another target"
    )]
    #[non_exhaustive]
    Differs { offset: i64 },
    /// The broker keeps rejecting the sequence number that belongs to the partition's end.
    #[error(
        "the target keeps rejecting a batch at offset {end} with error 45 \
         OUT_OF_ORDER_SEQUENCE_NUMBER, though the partition ends there: another producer has written \
         to it, or its followers do not catch up; keep the source, and verify the target to see what \
         it lacks"
    )]
    #[non_exhaustive]
    OutOfSequence {
        /// The target partition's end.
        end: i64,
    },
    /// A load has written later records to the target, and left these out.
    #[error(
        "the target has later records, but lacks some or all of offsets {} to {}, which a load left \
         out; they cannot be added in order, so keep the files and the source; to go on, set \
         on.gap=skip",
        .offsets.start, .offsets.end - 1
    )]
    #[non_exhaustive]
    NotLoaded {
        /// From the first such record to the target's next copy.
        offsets: Range<i64>,
    },
    /// The source no longer has the last records that the target got from it.
    #[error(
        "the source was truncated under what is mirrored: it no longer has the record that the \
         target got from offset {}, and its new records up to there would be missed; the target \
         has the only copy of the lost ones; save the new ones first, and then, to go on, set \
         on.gap=skip",
        .offsets.end - 1
    )]
    #[non_exhaustive]
    Diverged {
        /// The offsets that are known to differ. Earlier ones may too.
        offsets: Range<i64>,
    },
    /// The source was truncated, or its topic deleted, before the mirror had reached records that it
    /// was known to hold.
    #[error(
        "the source lost offsets {} to {} before they were mirrored: the partition was truncated, \
         or its topic deleted",
        .offsets.start, .offsets.end - 1
    )]
    #[non_exhaustive]
    Lost { offsets: Range<i64> },
    /// Offsets were to be kept, and the next record would get another.
    #[error(
        "offsets cannot be kept: the source's offset {source_offset} would become {target_offset}, \
         because the source has a gap or the partition was copied without keeping them; go on \
         without keeping offsets"
    )]
    #[non_exhaustive]
    OffsetsDiffer { source_offset: i64, target_offset: i64 },
    /// The partition's [history](crate::History) is full.
    #[error("{count} separate ranges have been skipped, and no more can be remembered")]
    #[non_exhaustive]
    TooManySkips { count: usize },
    /// The partition's [history](crate::History) cannot be read.
    #[error("its node under /kafka08/mirror in ZooKeeper cannot be interpreted: {0}")]
    BadHistory(String),
    /// A load has a record from before the target's last one, and the target lacks it or has another.
    #[error(
        "the target has records from later offsets, but not this one from offset {offset}, and \
         cannot take it in order any more; keep the files, and load all those of one cluster \
         together into a target that lacks the topic"
    )]
    #[non_exhaustive]
    NotOnTarget { offset: i64 },
    /// A load has records from a part of the partition that the target has deleted or compacted.
    #[error(
        "{count} records were not written, since the target has later ones; it has deleted or \
         compacted that part, so it cannot show that it ever had them; keep the files, or \
         accept removed records"
    )]
    #[non_exhaustive]
    PerhapsRemoved { count: u64 },
    /// A load was to add to a mirror's copy, and has no record in common with it.
    #[error(
        "the topic is a mirror's copy of the cluster whose ZooKeeper was {zookeeper:?}, and the files \
         have no record that this partition has, so they may be another cluster's; load them \
         together with earlier files, or confirm that they are from that cluster"
    )]
    #[non_exhaustive]
    UnprovenFiles {
        /// The `zookeeper.connect` with which it was first mirrored.
        zookeeper: String,
    },
    /// A load would leave a gap behind the target's last record.
    #[error(
        "the target and the files both lack offsets {} to {}, which cannot be added after later \
         records; load their files too, or mirror them first; if compaction removed them, they belong \
         to transactions or they are lost, then, to go on, set on.gap=skip",
        .offsets.start, .offsets.end - 1
    )]
    #[non_exhaustive]
    NotInFiles { offsets: Range<i64> },
    /// The target deleted records of a load before that had ended.
    #[error(
        "the target has already deleted {count} of the loaded records; keep the files and check the \
         topic's retention, or accept removed records"
    )]
    #[non_exhaustive]
    DeletedSinceLoaded {
        /// How many offsets it has deleted, from the load's first record on.
        count: u64,
    },
    /// A load was given a partition's records out of order.
    #[error("offset {offset} comes after offset {previous}, and offsets must rise")]
    #[non_exhaustive]
    OutOfOrder { offset: i64, previous: i64 },
    /// The target lost records of a load after it had acknowledged them.
    #[error("the target has lost records that it had acknowledged; load the files again")]
    TargetTruncated,
    /// The target partition is empty, though an earlier load began it with records that this one lacks.
    #[error(
        "the partition is empty on the target, though a load began it at offset {first}, before \
         these files' first record; load the earlier files together with these"
    )]
    #[non_exhaustive]
    EarlierLoadLost {
        /// The source's offset of that load's first record.
        first: i64,
    },
}

impl Refusal {
    pub(crate) fn of(self, partition: &TopicPartition) -> CopyError {
        CopyError::Refused(partition.clone(), self)
    }

    pub(crate) fn remedy(&self) -> Option<Remedy> {
        match self {
            Self::Repeated { .. } => Some(Remedy::AcceptRepeats),
            Self::TimeNotKept { .. } => Some(Remedy::DropTimestamps),
            Self::Unaccounted { .. } => Some(Remedy::ResetGroup),
            Self::TooLarge { .. } | Self::NullKey { .. } => Some(Remedy::SkipRejected),
            Self::Deleted { .. }
            | Self::LostOnTarget { .. }
            | Self::NotLoaded { .. }
            | Self::Diverged { .. }
            | Self::NotInFiles { .. } => Some(Remedy::SkipGap),
            Self::PerhapsRemoved { .. } | Self::DeletedSinceLoaded { .. } => {
                Some(Remedy::AcceptRemoved)
            }
            Self::UnprovenFiles { .. } => Some(Remedy::ConfirmSameSource),
            _ => None,
        }
    }
}
