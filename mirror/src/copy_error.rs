//! Why a mirror or a load stops copying.

use kafka08_client::{Remedy, TopicPartition};
use kafka08_protocol::EncodeError;
use thiserror::Error;

use crate::target::TargetError;
use crate::{Hindrance, Refusal, STATE_TOPIC, Shortfall};

/// What can go wrong in copying records to a target.
#[derive(Clone, Debug, Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the names and messages explain the other fields")]
pub enum CopyError {
    /// An error from the source cluster, its ZooKeeper, or the settings for them.
    #[error(transparent)]
    Source(#[from] kafka08_consumer::Error),
    /// An error from the target cluster.
    #[error(transparent)]
    Target(#[from] TargetError),
    /// Going on would lose, repeat or misplace records of the partition.
    #[error("{0}: {1}")]
    Refused(TopicPartition, Refusal),
    /// The target's topic is recorded as the copy of another cluster's.
    #[error(
        "topic {topic:?} on the target is a copy of another cluster, whose ZooKeeper was \
         {zookeeper:?}; one topic cannot hold the copies of two, so leave it out, or give it \
         another name"
    )]
    #[non_exhaustive]
    OtherSource {
        topic: String,
        /// The `zookeeper.connect` with which it was first mirrored.
        zookeeper: String,
    },
    /// The target has a copy of the topic under one name, and another was asked for.
    #[error(
        "topic {topic:?} is copied to {stored:?} already, and cannot also be copied to {asked:?}"
    )]
    #[non_exhaustive]
    Rerouted { topic: String, stored: String, asked: String },
    /// The name that a topic was to have on the target is that of another topic's copy.
    #[error("topic {topic:?} would be copied into the copy of {other:?}; give it another name")]
    #[non_exhaustive]
    NameTaken { topic: String, other: String },
    /// Several topics on the target were loaded or copied from a topic of this name.
    #[error(
        "the copy of topic {topic:?} may be any of {names:?} on the target; say which by renaming it"
    )]
    #[non_exhaustive]
    SeveralRoutes { topic: String, names: Vec<String> },
    /// The topic has been cut over, so no mirror copies it any more.
    #[error("topic {topic:?} has been cut over")]
    #[non_exhaustive]
    CutOver { topic: String },
    /// A cut-over, or the way back, cannot be made or finished for the topic.
    #[error("topic {0:?}: {1}")]
    Unfinished(String, Hindrance),
    /// The source's topic was deleted and created again after the target's copy was begun.
    #[error(
        "topic {topic:?} was recreated on the source, and the target has the copy of an earlier \
         topic of the same name, whose records may exist nowhere else; leave the topic out, or give \
         it another name"
    )]
    #[non_exhaustive]
    Recreated { topic: String },
    /// The target's topic has copies and no origin, and the source has none of their records to compare.
    #[error(
        "topic {topic:?} on the target has copies, and nothing shows that they are from this source, \
         which has none of their records; leave the topic out, give it another target, or, if you \
         know that they are, adopt the copy"
    )]
    #[non_exhaustive]
    Unproven { topic: String },
    /// A load was to write to an existing topic whose retention would delete the records.
    #[error(
        "topic {topic:?} exists on the target with {key}={limit}, so it would delete loaded records; \
         state the limit that you want, or -1 to keep them"
    )]
    #[non_exhaustive]
    Limited {
        topic: String,
        /// `retention.ms` or `retention.bytes`.
        key: &'static str,
        limit: String,
    },
    /// The topic was deleted or created on one of the clusters while it was being looked at.
    #[error("topic {topic:?} was deleted or recreated while it was being checked; run this again")]
    #[non_exhaustive]
    Replaced { topic: String },
    /// The target does not show a topic, or an entry about it, that was just written.
    #[error("the target does not list topic {topic:?} with all its partitions and its origin yet")]
    #[non_exhaustive]
    Unlisted { topic: String },
    /// The source has a topic with the name of the [`STATE_TOPIC`].
    #[error(
        "topic {STATE_TOPIC:?} describes the cluster that it is in, and is never copied; leave it out"
    )]
    StateTopic,
    /// A record of the [`STATE_TOPIC`] cannot be read.
    #[error(
        "the record {key:?} of the target's topic {STATE_TOPIC:?} cannot be interpreted: {problem}"
    )]
    #[non_exhaustive]
    BadState { key: String, problem: String },
    /// The topic has different numbers of partitions on the two sides.
    #[error(
        "topic {topic:?} needs {needed} partitions on the target, and has {found}; records keep \
         their partitions, so {}",
        if .found < .needed { "give it that many" } else { "leave it out, or give it another target" }
    )]
    #[non_exhaustive]
    PartitionCount {
        topic: String,
        /// How many the records come from.
        needed: usize,
        found: usize,
    },
    /// The topic on the target has settings that would remove records which the source keeps.
    #[error(
        "topic {topic:?} on the target would keep less than the source: {}",
        Vec::from_iter(.shortfalls.iter().map(Shortfall::to_string)).join("; ")
    )]
    #[non_exhaustive]
    KeepsLess { topic: String, shortfalls: Vec<Shortfall> },
    /// A mirror or a load was asked for a setting that would make an existing topic remove more.
    #[error(
        "topic {topic:?} exists on the target, and {setting} would make it remove records that it \
         now keeps; leave that setting out"
    )]
    #[non_exhaustive]
    WouldRemove {
        topic: String,
        /// `KEY=VALUE`.
        setting: String,
    },
    /// Two topics cannot both be created, since Kafka treats `.` and `_` alike in its metrics.
    #[error(
        "topic {topic:?} collides with {other:?} on the target, which takes \".\" and \"_\" for the \
         same; leave one of them out, or give it another name"
    )]
    #[non_exhaustive]
    Collision { topic: String, other: String },
    /// The note of a topic's settings, in the source's ZooKeeper, cannot be read.
    #[error("the node /{path} in ZooKeeper cannot be interpreted: {problem}")]
    #[non_exhaustive]
    BadNote {
        /// Its path below the chroot.
        path: String,
        problem: String,
    },
    /// Offsets were to be kept in a topic that is compacted on one side or both.
    #[error(
        "topic {topic:?} is compacted, so its offsets cannot be kept: no producer can write the \
         gaps that compaction leaves; mirror it without keeping offsets"
    )]
    #[non_exhaustive]
    Compacted { topic: String },
    /// A record is too long for the protocol.
    #[error(transparent)]
    Encode(#[from] EncodeError),
    /// A task panicked, or its runtime was shut down.
    #[error("a task that copies records ended before it had finished: {0}")]
    Task(String),
}

impl From<kafka08_client::Error> for CopyError {
    fn from(error: kafka08_client::Error) -> Self {
        Self::Source(error.into())
    }
}

impl From<tokio::task::JoinError> for CopyError {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::Task(error.to_string())
    }
}

impl CopyError {
    /// Adds it to `errors`, unless one of them has the same message.
    pub(crate) fn add_to(self, errors: &mut Vec<Self>) {
        if errors.iter().all(|known| known.to_string() != self.to_string()) {
            errors.push(self);
        }
    }

    /// Whether the same work may succeed later.
    pub fn is_retriable(&self) -> bool {
        use kafka08_client::Error::{UnknownPartition, UnknownTopic};
        match self {
            // Brokers learn of a topic later than ZooKeeper, and omit one whose replicas are down.
            Self::Source(kafka08_consumer::Error::Client(
                UnknownTopic { .. } | UnknownPartition { .. },
            )) => true,
            Self::Source(error) => error.is_retriable(),
            Self::Target(error) => error.is_retriable(),
            Self::Replaced { .. } | Self::Unlisted { .. } => true,
            _ => false,
        }
    }

    /// The action that the message suggests, if a program could offer it.
    pub fn remedy(&self) -> Option<Remedy> {
        match self {
            Self::Source(error) => error.remedy(),
            Self::Target(TargetError::Client(error)) => error.remedy(),
            Self::Refused(_, refusal) => refusal.remedy(),
            Self::OtherSource { topic, .. }
            | Self::Recreated { topic }
            | Self::Collision { topic, .. }
            | Self::NameTaken { topic, .. }
            | Self::SeveralRoutes { topic, .. } => Some(Remedy::Rename(topic.clone())),
            Self::Unfinished(_, hindrance) => hindrance.remedy(),
            Self::Unproven { topic } => Some(Remedy::AdoptCopy(topic.clone())),
            Self::Limited { key, .. } => Some(Remedy::KeepEverything(key)),
            Self::KeepsLess { shortfalls, .. } => Some(Shortfall::remedy(shortfalls)),
            _ => None,
        }
    }
}
