//! Why a group makes no progress in a partition.

use super::{GroupMember, GroupPartition};

/// Something that keeps a group from reading a partition, or that made it miss records.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
#[non_exhaustive]
pub enum GroupProblem {
    /// The stored offset is below the partition's first one.
    #[display("the offset is below the first one: {count} {} deleted unread", if *count == 1 { "record was" } else { "records were" })]
    DeletedUnread {
        /// How many offsets were deleted before the group had read them.
        count: i64,
    },
    /// The stored offset is past the partition's end: it was truncated, or its topic recreated.
    #[display("the offset is {count} past the end")]
    PastEnd {
        /// By how many offsets.
        count: i64,
    },
    /// The partition has no leader.
    #[display("no leader")]
    NoLeader,
    /// The partition's leader could not be asked for its offsets.
    #[display("the leader did not tell its offsets")]
    EndUnknown,
    /// A member subscribes to the topic, but no stream owns the partition. During a rebalance that
    /// is normal.
    #[display("no owner, although a member subscribes to the topic")]
    NoOwner,
    /// The owner node names a stream of no registered member, so no member can claim it.
    #[display("the owner is not a member of the group")]
    OwnerNotAMember,
}

impl GroupProblem {
    /// A short name that stays the same, for labels and for JSON.
    pub fn name(&self) -> &'static str {
        match self {
            Self::DeletedUnread { .. } => "deleted_unread",
            Self::PastEnd { .. } => "past_end",
            Self::NoLeader => "no_leader",
            Self::EndUnknown => "end_unknown",
            Self::NoOwner => "no_owner",
            Self::OwnerNotAMember => "owner_not_a_member",
        }
    }

    /// The problems that follow from the partition's offsets and owner.
    pub(super) fn of(at: &GroupPartition, members: &[GroupMember]) -> impl Iterator<Item = Self> {
        let excess = |high: Option<i64>, low: Option<i64>| Some(high? - low?).filter(|&n| n > 0);
        let subscribes = |member: &GroupMember| {
            member.topics.as_ref().is_ok_and(|topics| topics.contains_key(&*at.partition.topic))
        };
        let ownership = match &at.owner {
            None => members.iter().any(subscribes).then_some(Self::NoOwner),
            Some(owner) => {
                (!members.iter().any(|member| member.is(owner))).then_some(Self::OwnerNotAMember)
            }
        };
        let deleted = excess(at.first, at.offset).map(|count| Self::DeletedUnread { count });
        let past_end = excess(at.offset, at.end).map(|count| Self::PastEnd { count });
        [deleted, past_end, ownership].into_iter().flatten()
    }
}
