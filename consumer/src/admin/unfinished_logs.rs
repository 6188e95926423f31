//! Finding the logs that hold committed records, and taking those records from Kafka again.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use futures::future::try_join_all;
use kafka08_client::hook::Action;
use kafka08_client::{OnGap, TopicPartition};

use super::Admin;
use super::find_offsets::Offsets;
use crate::layout::{self, GroupPaths};
use crate::zookeeper::{Session, Watch};
use crate::{Error, Result, UnfinishedLog};

/// What [`Admin::rewind`] does.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rewind {
    /// The logs of departed members that hold records.
    pub logs: Vec<UnfinishedLog>,
    /// The offsets to which the group moves.
    pub offsets: BTreeMap<TopicPartition, i64>,
    /// The logs again, each with only the offsets that the cluster no longer has.
    pub lost: Vec<UnfinishedLog>,
}

impl Admin {
    /// The write-ahead logs of `group` that hold unacknowledged records.
    ///
    /// It only reads, so it is safe to cancel.
    pub async fn unfinished_logs(&self, group: &str) -> Result<Vec<UnfinishedLog>> {
        self.check_group_access(group).await?;
        // No receiver can have a name that only Kafka's store takes.
        if layout::check_name(group).is_err() {
            return Ok(Vec::new());
        }
        let paths = &GroupPaths::new(group);
        self.retrying(|session| async move { read_logs(&*session, paths).await }).await
    }

    /// Moves a group that has no members back to the first records that the logs of its departed
    /// members hold, and forgets those logs. It is for logs that will not be run again.
    ///
    /// If the cluster no longer has some of those records, it fails with [`Error::RewindIncomplete`]
    /// and changes nothing, unless `on.gap` is `skip`. If it fails otherwise or is cancelled, calling
    /// it again completes the change.
    pub async fn rewind(&self, group: &str) -> Result<Rewind> {
        let rewind = self.plan_rewind(group).await?;
        if !rewind.logs.is_empty() {
            self.set_offsets(group, &rewind.offsets).await?;
        }
        for log in &rewind.logs {
            let path = &GroupPaths::new(group).log(&log.name);
            self.retrying(|session| async move { session.remove(path).await }).await?;
        }
        Ok(rewind)
    }

    /// Says what [`rewind`](Self::rewind) would do, and refuses what that would refuse.
    ///
    /// It only reads, so it is safe to cancel.
    pub async fn plan_rewind(&self, group: &str) -> Result<Rewind> {
        // This refuses a group that has members, whose logs count as open.
        self.plan_offsets(group, &Offsets::new()).await?;
        let mut rewind = Rewind { logs: self.unfinished_logs(group).await?, ..Rewind::default() };
        if let Some(log) = rewind.logs.iter().find(|log| log.is_open) {
            let members = vec![format!("a receiver on {:?}", log.host)];
            return Err(Error::GroupActive { group: group.to_owned(), members });
        }
        for log in &rewind.logs {
            for topic in log.topic_czxids.keys() {
                let (group, topic) = (group.to_owned(), topic.to_string());
                self.cluster.check_access(&Action::SetOffsets { group, topic }).await?;
            }
            let (held, mut lost) = (self.held_by_cluster(log).await?, log.clone());
            lost.offsets.retain(|partition, wanted| {
                let Some(held) = held.get(partition) else { return true };
                let start = wanted.start.max(held.start).min(held.end);
                let offset = rewind.offsets.entry(partition.clone()).or_insert(start);
                *offset = start.min(*offset);
                match (wanted.start < held.start, wanted.end > held.end) {
                    (false, false) => return false,
                    (true, false) => wanted.end = wanted.end.min(held.start),
                    (false, true) => wanted.start = wanted.start.max(held.end),
                    (true, true) => {}
                }
                true
            });
            rewind.lost.extend((!lost.offsets.is_empty()).then_some(lost));
        }
        if !rewind.lost.is_empty() && self.config.fetch.on_gap != Some(OnGap::Skip) {
            return Err(Error::RewindIncomplete { lost: rewind.lost });
        }
        // A group that stands before a log's records reads them anyway.
        let current = self.plan_offsets(group, &rewind.offsets).await?.current;
        rewind.offsets.retain(|each, offset| current.get(each).is_none_or(|now| now > offset));
        Ok(rewind)
    }

    /// Takes the records that a group will read again from `offsets` on out of the nodes of its
    /// departed members' logs.
    pub(super) async fn forget_logged_from(&self, group: &str, offsets: &Offsets) -> Result<()> {
        let paths = &GroupPaths::new(group);
        self.retrying(|session| async move {
            for mut log in read_logs(&*session, paths).await?.into_iter().filter(|log| !log.is_open)
            {
                let (before, current) = (log.offsets.len(), current_topics(&*session, &log).await?);
                log.offsets.retain(|partition, held| {
                    !current.contains(&partition.topic)
                        || offsets.get(partition).is_none_or(|offset| *offset > held.start)
                });
                if log.offsets.len() < before {
                    log.store(&*session, paths).await?;
                }
            }
            Ok(())
        })
        .await
    }

    /// What the cluster holds of the log's partitions. Those of a deleted topic are left out.
    async fn held_by_cluster(
        &self,
        log: &UnfinishedLog,
    ) -> Result<BTreeMap<TopicPartition, Range<i64>>> {
        let current =
            self.retrying(|session| async move { current_topics(&*session, log).await }).await?;
        let partitions = log.offsets.keys().filter(|each| current.contains(&each.topic));
        Ok(self.cluster.held_offsets(&Vec::from_iter(partitions.cloned())).await?)
    }
}

async fn read_logs(session: &dyn Session, paths: &GroupPaths) -> Result<Vec<UnfinishedLog>> {
    let names = session.children(&paths.logs(), Watch::No).await?;
    let reads = names.into_iter().map(|name| async move {
        let (path, open_path) = (paths.log(&name), paths.open_log(&name));
        // A receiver may open or close the log between the reads.
        let was_open = session.exists(&open_path, Watch::No).await?.is_some();
        let Some(node) = session.get(&path, Watch::No).await? else { return Ok(None) };
        let is_open = was_open || session.exists(&open_path, Watch::No).await?.is_some();
        UnfinishedLog::parse(&name, &path, &node.data)
            .map(|log| Some(UnfinishedLog { is_open, ..log }))
    });
    Ok(try_join_all(reads).await?.into_iter().flatten().collect())
}

/// Those of the log's topics that have been neither deleted nor recreated.
async fn current_topics(session: &dyn Session, log: &UnfinishedLog) -> Result<BTreeSet<Arc<str>>> {
    let checks = log.topic_czxids.iter().map(|(topic, czxid)| async move {
        let node = session.exists(&layout::topic(topic), Watch::No).await?;
        Ok::<_, Error>(node.is_some_and(|node| node.czxid == *czxid).then(|| topic.clone()))
    });
    Ok(try_join_all(Vec::from_iter(checks)).await?.into_iter().flatten().collect())
}
