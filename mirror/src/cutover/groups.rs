//! The source's groups that read the topics: where each stands, and moving those that are stopped.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kafka08_client::TopicPartition;
use kafka08_consumer::GroupDescription;
use serde::Serialize;

use super::{Cutover, CutoverReport, Topic, for_each};
use crate::clusters::Clusters;
use crate::verify::Progress;
use crate::{CopyError, MigrateError, Migrator};

/// Where a group of the source stands in one topic.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct GroupStatus {
    /// Its name on the source.
    pub group: String,
    /// Its name on the target, if it has been given a place there.
    pub target_group: Option<String>,
    /// Whether it is left to move.
    pub state: GroupState,
    /// How many offsets it is behind on the source.
    pub lag: u64,
}

/// How far a group has got in moving to the target.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum GroupState {
    /// It has members on the source.
    Active,
    /// It has none, and the target does not have its present place.
    Stopped,
    /// The target has its place, or a later one.
    Moved,
}

/// A group that reads some of the topics.
pub(super) struct Reader {
    pub(super) group: String,
    pub(super) described: GroupDescription,
    /// By topic.
    pub(super) topics: BTreeMap<String, GroupStatus>,
}

impl Cutover {
    pub(super) fn counts(&self, group: &str) -> bool {
        self.config.groups.as_ref().is_none_or(|filter| filter.allows(group, false))
    }

    /// The groups that read `topics`, other than their mirrors. It fails if a group cannot be described,
    /// since that one may be among them.
    pub(super) async fn readers(&self, topics: &[Topic]) -> Result<Vec<Reader>, CopyError> {
        let (admin, mut mirrors) = (&self.clusters.source, BTreeSet::new());
        let histories =
            for_each(topics.iter().map(|it| self.clusters.read_history(&it.partitions[0]))).await;
        mirrors.extend(histories.into_iter().filter_map(|it| Some(it.ok()?.history?.group)));
        let mut groups = admin.all_groups().await?;
        groups.retain(|group| self.counts(group) && !mirrors.contains(group));
        let topics = &BTreeMap::from_iter(topics.iter().map(|topic| (topic.name(), topic)));
        let described = admin.describe_groups(&groups).await?;
        let readers = groups.into_iter().zip(described).map(|(group, described)| async move {
            let described = described?;
            described.kafka_error.clone().map_or(Ok(()), Err)?;
            let mut found = BTreeMap::new();
            for of_topic in
                described.partitions.chunk_by(|a, b| a.partition.topic == b.partition.topic)
            {
                if let Some(topic) = topics.get(&*of_topic[0].partition.topic) {
                    let status = self.group_status(&group, &described, topic).await?;
                    found.extend(status.map(|it| (topic.name().to_owned(), it)));
                }
            }
            Ok::<_, CopyError>((!found.is_empty()).then_some(Reader {
                group,
                described,
                topics: found,
            }))
        });
        for_each(readers).await.into_iter().filter_map(Result::transpose).collect()
    }

    /// `None` if the group neither has an offset in the topic, nor a member that subscribes to it.
    async fn group_status(
        &self,
        group: &str,
        described: &GroupDescription,
        topic: &Topic,
    ) -> Result<Option<GroupStatus>, CopyError> {
        let own = Vec::from_iter(
            described.partitions.iter().filter(|it| *it.partition.topic == *topic.name()),
        );
        let offsets = BTreeMap::from_iter(
            own.iter().filter_map(|it| Some((it.partition.partition, it.offset?))),
        );
        let may_read = |it: &kafka08_consumer::GroupMember| {
            it.topics.as_ref().map_or(true, |it| it.is_empty() || it.contains_key(topic.name()))
        };
        if offsets.is_empty() && !described.members.iter().any(may_read) {
            return Ok(None);
        }
        // A move under another name than the one that is asked for does not count.
        let asked = self.config.mirror.group_routes.of(group);
        let moved = topic.pair.target.groups.iter().find(|it| {
            it.group == group && asked.as_ref().is_none_or(|name| *name == it.target_group)
        });
        let mut state =
            if described.members.is_empty() { GroupState::Stopped } else { GroupState::Active };
        // A group that has moved in this topic may go on reading others on the source.
        if let Some(moved) = moved.filter(|_| !described.members.iter().any(may_read))
            && moved
                .positions
                .iter()
                .filter_map(|(number, at, _)| Some((*number, (*at)?)))
                .eq(offsets)
        {
            let partitions = Vec::from_iter(
                moved
                    .positions
                    .iter()
                    .map(|(number, ..)| TopicPartition::new(topic.name(), *number)),
            );
            let committed =
                self.clusters.target.group_offsets(&moved.target_group, &partitions).await?;
            let mut places = partitions.iter().zip(&moved.positions);
            if places
                .all(|(of, (.., place))| committed.get(of).is_some_and(|it| it.offset >= *place))
            {
                state = GroupState::Moved;
            }
        }
        let lag = own.iter().filter_map(|it| it.lag()).map(|lag| lag.max(0) as u64).sum();
        Ok(Some(GroupStatus {
            group: group.to_owned(),
            target_group: moved.map(|it| it.target_group.clone()),
            state,
            lag,
        }))
    }

    /// `verified` has the partitions that this run has cut over.
    pub(super) async fn move_groups(
        &self,
        topics: &[Topic],
        verified: Arc<Progress>,
        report: &mut CutoverReport,
    ) -> Result<(), CopyError> {
        if topics.is_empty() {
            return Ok(());
        }
        let mirror = &self.config.mirror;
        let mut migrator =
            Migrator::on(self.clusters.clone()).accept_gaps(self.config.skips_gaps());
        migrator =
            migrator.routes(mirror.group_routes.clone()).topic_config(mirror.topic_config.clone());
        migrator.just_verified = verified;
        // The topics are cut over whatever becomes of their groups, and the report must say so.
        let mut readers = match self.readers(topics).await {
            Ok(readers) => readers,
            Err(error) => {
                report.errors.push(error);
                return Ok(());
            }
        };
        readers.retain_mut(|reader| {
            reader.topics.retain(|_, it| it.state != GroupState::Moved);
            !reader.topics.is_empty()
        });
        let moves = readers.into_iter().map(|Reader { group, described, topics }| {
            let migrator = migrator.clone().topics(topics.into_keys());
            async move {
                let outcome = async {
                    if let members @ 1.. = described.members.len() {
                        return Err(MigrateError::ActiveOnSource { members });
                    }
                    let migration = migrator.plan_for(&group, described).await?;
                    if !self.config.dry_run {
                        migrator.commit(&migration).await?;
                    }
                    migration
                        .warnings
                        .iter()
                        .for_each(|it| tracing::warn!("group {group:?}: {it}"));
                    Ok(migration.target_group)
                };
                (outcome.await, group)
            }
        });
        for (outcome, group) in for_each(moves).await {
            match outcome {
                Ok(name) => drop(report.moved.insert(group, name)),
                Err(MigrateError::ActiveOnSource { .. }) => report.active.push(group),
                Err(MigrateError::Refused(obstacles))
                    if self.config.dry_run
                        && obstacles.iter().all(|(_, it)| it.awaits_mirror()) =>
                {
                    report
                        .moved
                        .insert(group.clone(), mirror.group_routes.of(&group).unwrap_or(group));
                }
                Err(error) => report.refused.push((group, error)),
            }
        }
        Ok(())
    }
}
