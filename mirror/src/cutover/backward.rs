//! The way back: the new producers' records go to the source, and the groups follow.

use std::collections::{BTreeMap, BTreeSet};

use kafka08_client::{Timestamp, TopicPartition};

use super::quiet::{Held, Quiet};
use super::sides::{RealSides, Side};
use super::transfer::{Choices, Transfer};
use super::{Cutover, CutoverReport, Hindrance, Seal, Topic, for_each, keep_ok};
use crate::clusters::Clusters;
use crate::ends::first_record;
use crate::topics::is_compacted;
use crate::{CopyError, MigrateError, Obstacle};

impl Cutover {
    /// Waits until the topics are quiet on the target, appends the records that were written there since
    /// the cut-over to the source, and moves back each group that is stopped. Made again, it takes what
    /// is left. A topic's trouble does not stop the others.
    pub async fn back(&self) -> Result<CutoverReport, CopyError> {
        self.with_locks(async |mut topics, report| {
            // A pattern stands for the topics that have been cut over.
            let others =
                Vec::from_iter(topics.extract_if(.., |it| it.pair.target.cut_over.is_none()));
            if topics.is_empty() || self.subscription.topic_names().next().is_some() {
                report.errors.extend(others.iter().map(|it| Hindrance::NotCutOver.of(it.name())));
            }
            let mut quiet = Quiet::new(Side::Target, self);
            quiet.wait(self, &mut topics, &mut report.errors).await;
            let on_source = self.held(Side::Source, &topics).await;
            let quiet = &quiet;
            let work = topics.into_iter().zip(on_source).map(|(topic, on_source)| async move {
                let on_target = quiet.held(&topic);
                self.give_back(topic, on_source?, on_target).await
            });
            let mut topics = Vec::new();
            for (topic, count, has_dropped_times) in
                keep_ok(for_each(work).await, &mut report.errors)
            {
                report.topics.insert(topic.name().to_owned(), count);
                report.has_dropped_times |= has_dropped_times && count > 0;
                topics.push(topic);
            }
            Box::pin(self.move_groups_back(&topics, report)).await
        })
        .await
    }

    /// Also returns how many records went back, and whether without their times.
    async fn give_back(
        &self,
        mut topic: Topic,
        on_source: Held,
        on_target: &Held,
    ) -> Result<(Topic, u64, bool), CopyError> {
        let (clusters, name) = (&*self.clusters, topic.name());
        let (keeps_times, keeps_headers) =
            clusters.source.cluster().keeps_times_and_headers(&topic.partitions[0]).await?;
        let [no_times, no_headers] = clusters.source.cluster().not_kept_in(name).await?;
        let (keeps_times, keeps_headers) =
            (keeps_times && no_times.is_none(), keeps_headers && no_headers.is_none());
        let choices = Choices {
            skips_gaps: self.config.skips_gaps(),
            drops_times: !keeps_times,
            drops_headers: !keeps_headers,
        };
        let sides = RealSides { clusters, pair: &topic.pair };
        let before = topic.pair.target.cut_over.clone().unwrap_or_default();
        let mut transfer = Transfer::new(&sides, name, choices, before.clone());
        before.check_ends(&on_source, on_target).map_err(|it| it.of(name))?;
        let seals = &mut transfer.state.partitions;
        seals.resize(seals.len().max(on_target.len()), Seal::default());
        let unreturned = |(number, (seal, held)): (i32, (&Seal, &std::ops::Range<i64>))| {
            (held.end > seal.returned_to())
                .then(|| (number, held.end, held.end.abs_diff(seal.returned_to())))
        };
        let written = Vec::from_iter((0..).zip(seals.iter().zip(on_target)).filter_map(unreturned));
        // They would lie before the returned records, where a group that has read those passes them.
        if !before.is_back && !written.is_empty() && !self.config.skips_gaps() {
            super::check_none_late(clusters, name).await?;
        }
        let config = clusters.target.topic_config(name).await?;
        let kept_ms = config.get("delete.retention.ms").and_then(|it| it.parse().ok());
        let may_lack_tombstones = is_compacted(&config)
            && kept_ms.is_none_or(|kept| Timestamp::now().millis.saturating_sub(before.at) > kept);
        for &(partition, end, _) in &written {
            if partition as usize >= on_source.len() {
                return Err(
                    Hindrance::NoPartition { partition, side: Side::Source.name() }.of(name)
                );
            } else if !keeps_headers && !self.config.drop_headers {
                transfer.check_no_headers(partition, end).await?;
            }
            // A loss is refused before anything is changed.
            if !self.config.skips_gaps() {
                transfer.unreturned(partition, end).await?;
                if may_lack_tombstones && transfer.has_emptied(partition, end).await? {
                    return Err(Hindrance::Tombstones { partition }.of(name));
                }
            }
        }
        if self.config.dry_run {
            return Ok((topic, written.iter().map(|(.., count)| count).sum(), !keeps_times));
        }
        for &(partition, ..) in &written {
            transfer.prepare_return(partition).await?;
        }
        transfer.state.is_back = true;
        transfer.store().await?;
        let mut gained = 0;
        for partition in 0..transfer.state.partitions.len() as i32 {
            let is_resumed = before
                .partitions
                .get(partition as usize)
                .is_some_and(|it| it.returning_from.is_some());
            gained += transfer.give_back(partition, is_resumed).await?;
        }
        transfer.store().await?;
        let state = transfer.state;
        topic.pair.confirm(clusters).await?;
        let now = self.held(Side::Target, std::slice::from_ref(&topic)).await.remove(0)?;
        if !now.iter().map(|it| it.end).eq(on_target.iter().map(|it| it.end)) {
            return Err(Hindrance::StillWritten { side: Side::Target.name() }.of(name));
        }
        self.check_repeats(&state).map_err(|it| it.of(name))?;
        topic.pair.target.cut_over = Some(state);
        Ok((topic, gained, !keeps_times))
    }

    async fn move_groups_back(
        &self,
        topics: &[Topic],
        report: &mut CutoverReport,
    ) -> Result<(), CopyError> {
        if topics.is_empty() {
            return Ok(());
        }
        let moves = topics.iter().flat_map(|topic| &topic.pair.target.groups);
        let moved = BTreeMap::from_iter(moves.map(|it| (&it.target_group, &it.group)));
        // A broker lists only the groups that the user may describe.
        let mut names = self.clusters.target.list_groups().await?;
        names.extend(moved.keys().map(|name| (*name).clone()));
        let groups = names.iter().map(|name| (name, moved.get(name).copied().unwrap_or(name)));
        let groups = Vec::from_iter(groups.filter(|(_, group)| self.counts(group)));
        let outcomes =
            for_each(groups.iter().map(|(name, group)| self.move_group_back(name, group, topics)))
                .await;
        for ((name, group), outcome) in groups.into_iter().zip(outcomes) {
            match outcome {
                Ok(false) => {}
                Ok(true) => drop(report.moved.insert(name.clone(), group.clone())),
                Err(MigrateError::Active { .. }) => report.active.push(name.clone()),
                Err(error) => report.refused.push((name.clone(), error)),
            }
        }
        Ok(())
    }

    /// Gives the source's `group` the place of the target's group `name`, and returns whether that has
    /// moved it. No group is moved backwards.
    async fn move_group_back(
        &self,
        name: &str,
        group: &str,
        topics: &[Topic],
    ) -> Result<bool, MigrateError> {
        let (clusters, target) = (&*self.clusters, &self.clusters.target);
        let on_target = |topic: &&Topic| {
            topic
                .partitions
                .iter()
                .filter(|it| topic.pair.target.has(it))
                .cloned()
                .collect::<Vec<_>>()
        };
        let partitions = Vec::from_iter(topics.iter().flat_map(|it| on_target(&it)));
        // In this order, a group that is seen to be stopped has made its last commit.
        let members = target.coordinated_group(name).await?.members;
        let committed = target.group_offsets(name, &partitions).await?;
        let names = BTreeSet::from_iter(topics.iter().map(|it| target.name_of(it.name())));
        let reads_them =
            members.iter().flat_map(|it| &it.topics).any(|topic| names.contains(&**topic));
        if !members.is_empty() && (reads_them || !committed.is_empty()) {
            return Err(MigrateError::Active { members: members.len() });
        }
        let mut moves = topics.iter().flat_map(|topic| &topic.pair.target.groups);
        if committed.is_empty()
            && moves.any(|it| it.target_group == name && !it.positions.is_empty())
        {
            return Err(MigrateError::Expired);
        } else if committed.is_empty() || self.config.dry_run {
            return Ok(!committed.is_empty());
        }
        let current = clusters.source.group_offsets(group).await?;
        let (mut offsets, mut obstacles) = (BTreeMap::new(), Vec::new());
        for topic in topics {
            let sides = RealSides { clusters, pair: &topic.pair };
            let state = topic.pair.target.cut_over.clone().unwrap_or_default();
            let transfer = Transfer::new(&sides, topic.name(), Choices::default(), state);
            for (partition, seal) in topic.partitions.iter().zip(&transfer.state.partitions) {
                let (Some(at), now) =
                    (committed.get(partition).map(|it| it.offset), current.get(partition).copied())
                else {
                    continue;
                };
                let place = match at {
                    _ if at > seal.searched_to => Err(Obstacle::Changed),
                    _ if at > seal.target => {
                        transfer.place_on_source(partition.partition, at, now).await?
                    }
                    _ => Ok(self.place_among_copies(partition, at, seal).await?),
                };
                match place {
                    Ok(place) => {
                        offsets.extend((now < Some(place)).then(|| (partition.clone(), place)))
                    }
                    Err(obstacle) => obstacles.push((partition.clone(), obstacle)),
                }
            }
        }
        if !obstacles.is_empty() {
            return Err(MigrateError::Refused(obstacles));
        } else if !offsets.is_empty() {
            clusters.source.set_reached_offsets(group, &offsets).await?;
        }
        Ok(!offsets.is_empty())
    }

    /// The source's offset of the first copy from the target's offset `at` on.
    async fn place_among_copies(
        &self,
        partition: &TopicPartition,
        at: i64,
        seal: &Seal,
    ) -> Result<i64, CopyError> {
        if at == seal.target {
            return Ok(seal.source);
        }
        let clusters = &*self.clusters;
        let start = clusters.target_offsets(partition).await?.start;
        let first = first_record(clusters, partition, at.max(start)..seal.target).await?;
        let offset = first.and_then(|it| it.copy).map_or(seal.source, |copy| copy.offset());
        // The source may still have what the target has deleted.
        Ok(if at < start {
            offset.min(clusters.source_offsets(partition).await?.start)
        } else {
            offset
        })
    }
}
