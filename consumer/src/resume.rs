//! Resuming from a position that the application saved with its own data.

use std::sync::Arc;

use futures::future::{BoxFuture, try_join3};
use kafka08_client::{Fingerprint, Remedy, TopicPartition};

use crate::layout::{self, GroupPaths};
use crate::zookeeper::{Session, Stat, Watch};
use crate::{Error, Result};

pub(crate) type CheckpointSource =
    Arc<dyn Fn(TopicPartition) -> BoxFuture<'static, Option<Checkpoint>> + Send + Sync>;

/// How far an application has safely stored one partition.
///
/// Reading resumes at `next` if the token still holds and the group's offset is gone or lies between
/// `committed` and `next`. Otherwise someone else has moved the group, and its offset wins.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Checkpoint {
    /// The token of the lease under which it was read.
    pub token: ResumeToken,
    /// The last commit that is known to have been confirmed.
    pub committed: i64,
    /// The offset after the last record stored.
    pub next: i64,
    /// The [`Chunk::fingerprint`](kafka08_client::Chunk::fingerprint) of the last chunk stored. With
    /// it, a claim notices that the partition was truncated and has grown past `next` again.
    pub last_record: Option<Fingerprint>,
}

/// Identifies what a saved offset refers to: the cluster, the group, the topic as distinct from a
/// recreated one of the same name, and the group's latest offset reset.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ResumeToken {
    /// The czxid and ctime of `/brokers`. A connect string would not survive a move of servers.
    pub(crate) cluster: (i64, i64),
    pub(crate) group: String,
    /// The czxid of the topic's node, which changes when a topic is recreated.
    pub(crate) topic: i64,
    /// The zxid of the last reset of the group in this topic, or 0.
    pub(crate) epoch: i64,
}

const TOKEN_VERSION: u8 = 1;

impl ResumeToken {
    /// The form in which to store it, which every later version reads.
    pub fn to_bytes(&self) -> Vec<u8> {
        let numbers = [self.cluster.0, self.cluster.1, self.topic, self.epoch];
        let numbers = numbers.map(i64::to_be_bytes);
        [&[TOKEN_VERSION], numbers.as_flattened(), self.group.as_bytes()].concat()
    }

    /// Reads what [`to_bytes`](Self::to_bytes) gave.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (numbers, group) = bytes.strip_prefix(&[TOKEN_VERSION])?.split_at_checked(32)?;
        let numbers: [[u8; 8]; 4] = numbers.as_chunks().0.try_into().ok()?;
        let [czxid, ctime, topic, epoch] = numbers.map(i64::from_be_bytes);
        let group = str::from_utf8(group).ok()?.into();
        Some(Self { cluster: (czxid, ctime), group, topic, epoch })
    }

    /// Whether both tokens are for the same cluster and group.
    pub fn has_same_group(&self, other: &Self) -> bool {
        (self.cluster, &self.group) == (other.cluster, &other.group)
    }

    pub(crate) fn has_same_topic(&self, other: &Self) -> bool {
        (self.cluster, self.topic) == (other.cluster, other.topic)
    }

    /// Whether the topic was deleted and recreated between the `earlier` token and this one.
    pub fn is_recreated_since(&self, earlier: &Self) -> bool {
        self.cluster == earlier.cluster && self.topic > earlier.topic
    }

    /// The token that a claim in `topic` would get now, or `None` if there is no such topic.
    pub(crate) async fn read(
        session: &dyn Session,
        group: &str,
        topic: &str,
    ) -> Result<Option<Self>> {
        let (topic_path, epoch_path) = (layout::topic(topic), GroupPaths::new(group).epoch(topic));
        let stat = |path| session.exists(path, Watch::No);
        let (brokers, topic, epoch) =
            try_join3(stat(layout::BROKERS), stat(&topic_path), stat(&epoch_path)).await?;
        Ok(topic.map(|topic| Self::of(brokers.unwrap_or_default(), group, topic, epoch)))
    }

    /// From the nodes `/brokers`, of the topic, and of the group's epoch in that topic.
    pub(crate) fn of(brokers: Stat, group: &str, topic: Stat, epoch: Option<Stat>) -> Self {
        Self {
            cluster: (brokers.czxid, brokers.ctime),
            group: group.to_owned(),
            topic: topic.czxid,
            epoch: epoch.map_or(0, |epoch| epoch.mzxid),
        }
    }

    /// The error for a position that was saved before this token's topic was made.
    pub(crate) fn earlier_topic(&self, partition: &TopicPartition) -> Error {
        let origin = format!(
            "an earlier topic of the same name; say where to start in the new one by resetting the \
             offsets of group {} in topic {}, with offsets.storage=kafka if the group uses that",
            self.group, partition.topic
        );
        let (group, topic) = (self.group.clone(), partition.topic.to_string());
        let remedy = Some(Remedy::ResetTopic { group, topic });
        Error::ForeignCheckpoint { partition: partition.clone(), origin, remedy }
    }
}

impl Checkpoint {
    /// Everything before `next` is stored, and the group is known to have committed `committed`.
    pub fn new(token: ResumeToken, committed: i64, next: i64) -> Self {
        Self { token, committed, next, last_record: None }
    }

    /// The fingerprint, unless it is of an earlier topic of the same name, or of another cluster.
    pub(crate) fn fingerprint_under(&self, now: &ResumeToken) -> Option<Fingerprint> {
        self.last_record.filter(|_| self.token.has_same_topic(now))
    }

    /// Where to resume, given the token of a new claim and the group's `stored` offset.
    pub(crate) fn resolve(
        &self,
        partition: &TopicPartition,
        now: &ResumeToken,
        stored: Option<i64>,
    ) -> Result<Option<i64>> {
        let then = &self.token;
        let foreign = |origin| {
            Err(Error::ForeignCheckpoint { partition: partition.clone(), origin, remedy: None })
        };
        if then.cluster != now.cluster {
            return foreign("another cluster; give this cluster a log folder of its own".into());
        }
        if then.group != now.group {
            let group = &then.group;
            return foreign(format!(
                "the group {group:?}; give each group a log folder of its own"
            ));
        }
        let is_reset_since_creation = now.epoch > now.topic;
        if then.topic != now.topic && !is_reset_since_creation {
            return Err(now.earlier_topic(partition));
        }
        // After a truncation, `next` lies below `committed`.
        let unconfirmed = self.committed.min(self.next)..=self.committed.max(self.next);
        let holds = then == now && stored.is_none_or(|stored| unconfirmed.contains(&stored));
        Ok(if holds { Some(self.next) } else { stored })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn token() -> ResumeToken {
        ResumeToken { cluster: (1, 2), group: "g".into(), topic: 30, epoch: 0 }
    }

    fn resolve(now: ResumeToken, stored: Option<i64>) -> Result<Option<i64>, Error> {
        let checkpoint = Checkpoint::new(token(), 100, 200);
        checkpoint.resolve(&TopicPartition::new("t", 0), &now, stored)
    }

    #[test]
    fn the_checkpoint_wins_only_while_the_stored_offset_is_within_its_reach() {
        let starts = [99, 100, 150, 200, 201].map(|stored| resolve(token(), Some(stored)).unwrap());
        assert_eq!(starts, [99, 200, 200, 200, 201].map(Some));
    }

    #[test]
    fn the_checkpoint_stands_in_for_an_offset_that_has_expired() {
        assert_eq!(resolve(token(), None).unwrap(), Some(200));
    }

    #[test]
    fn after_a_reset_the_stored_offset_wins() {
        assert_eq!(resolve(ResumeToken { epoch: 40, ..token() }, Some(150)).unwrap(), Some(150));
    }

    #[test]
    fn another_cluster_group_or_topic_is_an_error() {
        for now in [
            ResumeToken { cluster: (1, 3), ..token() },
            ResumeToken { group: "h".into(), ..token() },
            ResumeToken { topic: 50, ..token() },
            ResumeToken { topic: 50, epoch: 40, ..token() },
        ] {
            assert!(matches!(resolve(now, Some(150)), Err(Error::ForeignCheckpoint { .. })));
        }
    }

    #[test]
    fn a_reset_after_the_topic_was_recreated_says_where_to_start() {
        let now = ResumeToken { topic: 50, epoch: 60, ..token() };
        assert_eq!(resolve(now, Some(0)).unwrap(), Some(0));
    }

    #[test]
    fn a_token_keeps_its_stored_form() {
        let bytes = token().to_bytes();
        let numbers = [1_i64, 2, 30, 0].map(i64::to_be_bytes);
        assert_eq!(bytes, [b"\x01", numbers.as_flattened(), b"g"].concat());
        assert_eq!(ResumeToken::from_bytes(&bytes), Some(token()));
        assert_eq!(ResumeToken::from_bytes(&bytes[..20]), None);
    }
}
