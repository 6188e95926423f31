//! Snapshots of how reading is going.

use std::sync::Arc;

use crate::TopicPartition;

/// Takes snapshots of a reader, a consumer or a receiver from any thread. Cheap to clone.
///
/// A snapshot asks no server, and does not wait for the task that reads.
#[derive(Clone, derive_more::Debug)]
#[debug("Monitor {{ .. }}")]
pub struct Monitor(Arc<dyn Fn() -> Status + Send + Sync>);

/// How reading is going, at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The partitions that are this reader's to read, sorted.
    pub partitions: Vec<PartitionStatus>,
    /// What holds up a member as a whole. It may have no partitions meanwhile.
    pub stall: Option<Stall>,
}

/// How reading is going in one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartitionStatus {
    /// The partition.
    pub partition: TopicPartition,
    /// The next offset to hand out. Unknown until a member has claimed the partition.
    pub position: Option<i64>,
    /// The offset that the group is known to have stored, if there is a group.
    pub committed: Option<i64>,
    /// Where the partition ends, or the range that is being read, as last heard from its leader.
    pub end: Option<i64>,
    /// Why it makes no progress. A partition that has caught up is not stalled.
    pub stall: Option<Stall>,
}

/// A reason for making no progress.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
#[non_exhaustive]
pub enum Stall {
    /// A retriable error is being retried. This is its message.
    #[display("retrying: {_0}")]
    Retrying(String),
    /// A fatal error has stopped the reading. This is its message.
    #[display("failed: {_0}")]
    Failed(String),
    /// The leader's answer is seconds overdue.
    #[display("waiting for the leader to answer")]
    SlowBroker,
    /// There are records, and the application has taken none for seconds.
    #[display("its records are not being taken")]
    NotRead,
    /// The application has paused the partition.
    #[display("paused")]
    Paused,
    /// The hook's grant has expired, and could not be renewed yet.
    #[display("waiting for its permission to be renewed")]
    Unauthorized,
    /// The member is not registered in its group, yet or again.
    #[display("joining the group")]
    Joining,
    /// The partition is assigned to this member, which has yet to claim it.
    #[display("waiting for its former owner to let go")]
    Claiming,
    /// The records from this offset on cannot be read until the transaction that starts there ends.
    #[display("waiting for the transaction that is open from offset {_0}")]
    OpenTransaction(i64),
    /// The partition is being handed over.
    #[display("being handed over")]
    Releasing,
    /// ZooKeeper has been silent for so long that the partition may be another's.
    #[display("waiting for ZooKeeper to answer")]
    SilentZooKeeper,
    /// A receiver's log or block store is full, until batches are acknowledged.
    #[display("the log or the store is full until batches are acknowledged")]
    Full,
    /// The member has left its group.
    #[display("stopped")]
    Stopped,
    /// The cluster that a mirror writes to is not taking the records yet. This says why.
    #[display("waiting for the target: {_0}")]
    Target(String),
}

impl Monitor {
    /// A monitor whose snapshots come from `snapshot`, for a reader of your own. The function must
    /// return quickly, and must not wait for a server.
    pub fn new(snapshot: impl Fn() -> Status + Send + Sync + 'static) -> Self {
        Self(Arc::new(snapshot))
    }

    /// How reading is going now.
    pub fn status(&self) -> Status {
        self.0()
    }
}

impl Status {
    /// The sum of the partitions' lags, if each is known.
    pub fn lag(&self) -> Option<u64> {
        self.partitions.iter().try_fold(0, |sum: u64, each| Some(sum.saturating_add(each.lag()?)))
    }
}

impl PartitionStatus {
    /// The status of a partition that is assigned to a member, which has not claimed it yet.
    pub fn unclaimed(partition: TopicPartition) -> Self {
        Self { partition, position: None, committed: None, end: None, stall: Some(Stall::Claiming) }
    }

    /// How many offsets lie between the position and the end.
    pub fn lag(&self) -> Option<u64> {
        Some(self.end?.saturating_sub(self.position?).try_into().unwrap_or(0))
    }
}

impl Stall {
    /// The variant's name in snake case, as the metrics' label `reason` has it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Retrying(_) => "retrying",
            Self::Failed(_) => "failed",
            Self::SlowBroker => "slow_broker",
            Self::OpenTransaction(_) => "open_transaction",
            Self::NotRead => "not_read",
            Self::Paused => "paused",
            Self::Unauthorized => "unauthorized",
            Self::Joining => "joining",
            Self::Claiming => "claiming",
            Self::Releasing => "releasing",
            Self::SilentZooKeeper => "silent_zookeeper",
            Self::Full => "full",
            Self::Stopped => "stopped",
            Self::Target(_) => "target",
        }
    }
}
