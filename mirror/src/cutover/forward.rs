//! The cut-over. Storing a topic's seal is its one decisive step. All before that only reads or mirrors,
//! and all after it is found again by the next run.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use kafka08_client::Timestamp;
use kafka08_client::verify::{Finding, FindingKind};
use kafka08_consumer::Subscription;
use tokio::time::{Instant, sleep};

use super::quiet::{Held, Quiet};
use super::sides::{RealSides, Side, Sides};
use super::transfer::{Choices, Transfer};
use super::{CutOver, Cutover, CutoverReport, Hindrance, Seal, Topic, for_each, keep_ok};
use crate::clusters::Clusters;
use crate::topics::{SourceSettings, is_compacted, keeps_everything_by_default};
use crate::verify::Progress;
use crate::{CopyError, History, Mirror, Verifier};

/// A running mirror that has written nothing for this long is helped.
const MIRROR_PATIENCE: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(100);

/// How a topic has been mirrored: in which group, with its offsets, and with its times.
type Manner = (String, bool, bool);

impl Cutover {
    /// Waits until the topics are quiet on the source, finishes and verifies their copies, records the
    /// cut-over, and moves each group that is stopped. Of a topic that is cut over already, it takes the
    /// late records and the remaining groups. A topic's trouble does not stop the others.
    pub async fn run(&self) -> Result<CutoverReport, CopyError> {
        let group_routes = &self.config.mirror.group_routes;
        if *group_routes != <_>::default() {
            let groups = self.clusters.source.all_groups().await?;
            group_routes.check(|name| groups.iter().any(|it| it == name))?;
        }
        self.with_locks(async |topics, report| {
            let (mut sealed, fresh): (Vec<_>, _) =
                topics.into_iter().partition(|it| it.pair.target.cut_over.is_some());
            let mut quiet = Quiet::new(Side::Source, self);
            // Those that were cut back have producers on the source again.
            let mut live = Vec::from_iter(sealed.extract_if(.., |it| {
                it.pair.target.cut_over.as_ref().is_some_and(|it| it.is_back)
            }));
            quiet.look(self, &mut live, &mut report.errors).await;
            let (mut crossed, verified) =
                Box::pin(self.seal_all(fresh, &mut quiet, report)).await?;
            report.topics.extend(crossed.iter().map(|it| (it.name().to_owned(), 0)));
            // A producer may have started again since the last look.
            for (topic, held) in crossed.iter().zip(self.held(Side::Source, &crossed).await) {
                let seals = topic.pair.target.cut_over.iter().flat_map(|it| &it.partitions);
                let ends = held.iter().flatten().map(|it| it.end);
                if !self.config.dry_run && !seals.map(|it| it.source).eq(ends) {
                    let checked = super::check_none_late(&self.clusters, topic.name()).await;
                    report.errors.extend(checked.err());
                }
            }

            quiet.wait(self, &mut live, &mut report.errors).await;
            sealed.append(&mut live);
            let earlier = Box::pin(self.take_all_late(sealed, report)).await;
            crossed.extend(earlier);
            let standing_in = for_each(crossed.iter().map(|it| self.keeps_everything(it))).await;
            let standing_in = crossed.iter().zip(standing_in).filter(|(_, it)| *it == Some(true));
            report.keeping_everything =
                standing_in.map(|(topic, _)| topic.name().to_owned()).collect();
            Box::pin(self.move_groups(&crossed, Arc::new(verified), report)).await
        })
        .await
    }

    /// Returns the topics that it has cut over, and where.
    async fn seal_all(
        &self,
        mut topics: Vec<Topic>,
        quiet: &mut Quiet,
        report: &mut CutoverReport,
    ) -> Result<(Vec<Topic>, Progress), CopyError> {
        let (errors, mut verified) = (&mut report.errors, Progress::new());
        // The work is done while waiting, and again for whatever has come meanwhile.
        quiet.look(self, &mut topics, errors).await;
        let (mut is_first, mut late_rounds) = (true, 0);
        loop {
            let reaches_the_end = |verified: &Progress, topic: &Topic| {
                let mut ends = topic.partitions.iter().zip(quiet.held(topic));
                ends.all(|(partition, held)| {
                    verified.get(partition).is_some_and(|it| it.source == held.end)
                })
            };
            let mut behind =
                Vec::from_iter(topics.extract_if(.., |it| !reaches_the_end(&verified, it)));
            if behind.is_empty() && !is_first {
                break;
            } else if !is_first
                && !quiet.has_time_left()
                && (late_rounds == 2
                    || behind.iter().all(|it| verified.contains_key(&it.partitions[0])))
            {
                let side = Side::Source.name();
                errors
                    .extend(behind.iter().map(|it| Hindrance::StillWritten { side }.of(it.name())));
                break;
            }
            is_first = false;
            late_rounds += u8::from(!quiet.has_time_left());
            self.finish_copies(&mut behind, quiet, errors).await;
            verified.extend(self.verify(&mut behind, errors).await?);
            topics.extend(behind);
            quiet.wait(self, &mut topics, errors).await;
            if self.config.dry_run {
                break;
            }
        }
        let on_target = self.held(Side::Target, &topics).await;
        let seals = topics
            .into_iter()
            .zip(on_target)
            .map(|(topic, held)| self.seal(topic, held, &verified));
        Ok((keep_ok(for_each(seals).await, errors), verified))
    }

    /// Lets a running mirror copy the rest, or else does that. Drops the topics for which it fails.
    async fn finish_copies(
        &self,
        topics: &mut Vec<Topic>,
        quiet: &Quiet,
        errors: &mut Vec<CopyError>,
    ) {
        let mut advanced = (Vec::new(), Instant::now());
        let behind = loop {
            let on_target = self.held(Side::Target, topics).await;
            let ends = Vec::from_iter(on_target.iter().flatten().flatten().map(|it| it.end));
            let looks = topics
                .iter()
                .zip(on_target)
                .map(|(it, held)| self.manner_if_behind(it, quiet.held(it), held));
            let mut behind = BTreeMap::<Manner, Vec<String>>::new();
            for (topic, manner) in topics.iter().zip(for_each(looks).await) {
                // An error shows again in what follows.
                manner
                    .ok()
                    .flatten()
                    .into_iter()
                    .for_each(|it| behind.entry(it).or_default().push(topic.name().to_owned()));
            }
            if ends != advanced.0 {
                advanced = (ends, Instant::now());
            }
            let members = for_each(behind.keys().map(|(group, ..)| async move {
                self.clusters
                    .source
                    .node_children(&["consumers", group, "ids"])
                    .await
                    .is_ok_and(|it| !it.is_empty())
            }));
            if !members.await.contains(&true)
                || advanced.1.elapsed() > MIRROR_PATIENCE
                || !quiet.has_time_left()
                || self.config.dry_run
            {
                break behind;
            }
            sleep(POLL).await;
        };
        for ((group, keep_offsets, keep_timestamps), names) in behind {
            let mut config = self.config.mirror.clone();
            (config.consumer.group_id, config.keep_offsets, config.keep_timestamps) =
                (group, keep_offsets, keep_timestamps);
            let own =
                |name: &String| (name.clone(), self.clusters.target.name_of(name).to_string());
            config.routes = names
                .iter()
                .map(own)
                .fold(<_>::default(), |all: crate::Routes, (from, to)| all.rename(from, to));
            let subscription = Subscription::topics(names.iter().map(|name| (name.clone(), 1)));
            let copy = async {
                let mirror =
                    Mirror::connect(config, subscription, self.clusters.target.clone()).await?;
                if !self.config.dry_run {
                    return Ok(mirror.drain(std::future::pending()).await.errors);
                }
                let plan = mirror.plan().await;
                mirror.close().await;
                Ok(plan?.topics.into_iter().flat_map(|topic| topic.obstacles).collect())
            };
            // Verifying then tells which of the topics are whole.
            let failed: Vec<CopyError> = Box::pin(copy).await.unwrap_or_else(|error| vec![error]);
            if self.config.dry_run && !failed.is_empty() {
                topics.retain(|topic| !names.iter().any(|name| name == topic.name()));
            }
            failed.into_iter().for_each(|error| error.add_to(errors));
        }
        let reread = for_each(topics.iter().map(|topic| self.read_topic(topic.name()))).await;
        *topics = keep_ok(reread, errors);
    }

    /// How the topic is mirrored, if the target lacks some of what is `on_source`.
    async fn manner_if_behind(
        &self,
        topic: &Topic,
        on_source: &Held,
        on_target: Result<Held, CopyError>,
    ) -> Result<Option<Manner>, CopyError> {
        let (histories, on_target) = (self.histories(topic).await?, on_target?);
        let is_copied = |(number, history): (usize, &Option<History>)| {
            let next = history
                .as_ref()
                .zip(on_target.get(number))
                .and_then(|(it, held)| it.next_at(held.end));
            next.is_some_and(|next| next >= on_source[number].end)
        };
        if topic.pair.target.origin.is_some() && histories.iter().enumerate().all(is_copied) {
            return Ok(None);
        }
        let config = &self.config.mirror;
        Ok(Some(match histories.into_iter().flatten().next() {
            Some(it) => (
                it.group,
                it.padded_to.is_some(),
                it.stamped_below < i64::MAX && config.keep_timestamps,
            ),
            None => (config.consumer.group_id.clone(), config.keep_offsets, config.keep_timestamps),
        }))
    }

    pub(super) async fn histories(&self, topic: &Topic) -> Result<Vec<Option<History>>, CopyError> {
        let stored =
            try_join_all(topic.partitions.iter().map(|it| self.clusters.read_history(it))).await?;
        Ok(stored.iter().map(|it| topic.pair.target.history(it)).collect())
    }

    /// Drops the topics that are no true copy. One that is only behind stays, since it may have been
    /// written meanwhile.
    async fn verify(
        &self,
        topics: &mut Vec<Topic>,
        errors: &mut Vec<CopyError>,
    ) -> Result<Progress, CopyError> {
        let (clusters, mirror) = (&*self.clusters, &self.config.mirror);
        let copied = topics.iter().filter(|it| it.pair.target.origin.is_some());
        let verifier = Verifier::new(
            clusters.source.clone(),
            clusters.target.clone(),
            copied.map(Topic::name),
        );
        let mut verifier = verifier.topic_config(mirror.topic_config.clone());
        verifier.accepts_listed = self.config.skips_gaps() || mirror.accept_repeats;
        let mut findings = BTreeMap::<String, Vec<Finding>>::new();
        let note = |it: Finding| {
            let known = findings.entry(it.partition.topic.to_string()).or_default();
            if known.iter().all(|known| known.kind != it.kind) {
                known.push(it);
            }
        };
        let before = self.held(Side::Source, topics).await;
        let (report, progress) = verifier.run_on(clusters, false, note).await?;
        report.errors.into_iter().for_each(|error| error.add_to(errors));
        let (after, mut kept) = (self.held(Side::Source, topics).await, Vec::new());
        let changes =
            before.into_iter().zip(after).map(|(before, after)| before.ok() != after.ok());
        for (topic, has_changed) in topics.drain(..).zip(changes) {
            let mut found = findings.remove(topic.name()).unwrap_or_default();
            let is_behind = has_changed || self.is_behind(&topic).await;
            let was_only_behind =
                found.extract_if(.., |it| is_behind && it.kind == FindingKind::Missing).count() > 0;
            let is_checked = topic.partitions.iter().all(|it| progress.contains_key(it));
            match found.into_iter().next() {
                Some(finding) => {
                    errors.push(Hindrance::Unverified(finding.into()).of(topic.name()))
                }
                None if is_checked => match self.check_listed(&topic).await {
                    Ok(()) => kept.push(topic),
                    Err(error) => errors.push(error),
                },
                None if self.config.dry_run || (was_only_behind && errors.is_empty()) => {
                    kept.push(topic)
                }
                None => errors.push(Hindrance::NotCopied.of(topic.name())),
            }
        }
        *topics = kept;
        Ok(progress)
    }

    /// Whether the source has records that no mirror has come to yet.
    async fn is_behind(&self, topic: &Topic) -> bool {
        let topics = std::slice::from_ref(topic);
        let (mut on_source, mut on_target) =
            tokio::join!(self.held(Side::Source, topics), self.held(Side::Target, topics));
        let Ok(on_source) = on_source.remove(0) else { return false };
        self.manner_if_behind(topic, &on_source, on_target.remove(0))
            .await
            .is_ok_and(|it| it.is_some())
    }

    /// Accepting skips does not accept repeats, nor the reverse.
    async fn check_listed(&self, topic: &Topic) -> Result<(), CopyError> {
        if self.config.skips_gaps() == self.config.mirror.accept_repeats {
            return Ok(());
        }
        for (partition, history) in topic.partitions.iter().zip(self.histories(topic).await?) {
            if let Some(offsets) = history
                .as_ref()
                .and_then(|it| it.repeated.clone())
                .filter(|_| self.config.skips_gaps())
            {
                return Err(crate::Refusal::Repeated { offsets }.of(partition));
            } else if let Some(skip) = crate::verify::partition::losses(partition, history)
                .find(|_| !self.config.skips_gaps())
            {
                return Err(Hindrance::Unverified(skip.into()).of(topic.name()));
            }
        }
        Ok(())
    }

    /// Stores the cut-over, if the target still holds just what was `verified`.
    async fn seal(
        &self,
        topic: Topic,
        on_target: Result<Held, CopyError>,
        verified: &Progress,
    ) -> Result<Topic, CopyError> {
        if self.config.dry_run {
            return Ok(topic);
        }
        let (on_target, mut partitions) = (on_target?, Vec::new());
        for (partition, held) in topic.partitions.iter().zip(&on_target) {
            let it = &verified[partition];
            // A record that a mirror has added since is a late one.
            if held.start != it.target.start || held.end < it.target.end {
                return Err(CopyError::Replaced { topic: topic.name().to_owned() });
            }
            partitions.push(Seal::at(it.source, it.target.end));
        }
        let mut pair = topic.pair.confirm(&*self.clusters).await?;
        let state = CutOver { is_back: false, at: Timestamp::now().millis, partitions };
        RealSides { clusters: &self.clusters, pair: &pair }.store(&state).await?;
        pair.target.cut_over = Some(state);
        Ok(Topic { pair, ..topic })
    }

    /// Returns the topics that have no late record left.
    async fn take_all_late(&self, topics: Vec<Topic>, report: &mut CutoverReport) -> Vec<Topic> {
        let held = tokio::join!(self.held(Side::Source, &topics), self.held(Side::Target, &topics));
        let both = held.0.into_iter().zip(held.1);
        let work = topics.into_iter().zip(both).map(|(topic, (on_source, on_target))| async move {
            self.take_late(topic, on_source?, on_target?).await
        });
        let done = keep_ok(for_each(work).await, &mut report.errors);
        report.topics.extend(done.iter().map(|(topic, count)| (topic.name().to_owned(), *count)));
        done.into_iter().map(|(topic, _)| topic).collect()
    }

    async fn take_late(
        &self,
        mut topic: Topic,
        on_source: Held,
        on_target: Held,
    ) -> Result<(Topic, u64), CopyError> {
        let (clusters, name) = (&*self.clusters, topic.name());
        let sides = RealSides { clusters, pair: &topic.pair };
        let drops_times = !self.config.mirror.keep_timestamps;
        let choices =
            Choices { skips_gaps: self.config.skips_gaps(), drops_times, drops_headers: false };
        let mut transfer = Transfer::new(
            &sides,
            name,
            choices,
            topic.pair.target.cut_over.clone().unwrap_or_default(),
        );
        let state = &mut transfer.state;
        state.check_ends(&on_source, &on_target).map_err(|it| it.of(name))?;
        if state.partitions.iter().any(|seal| seal.returning_from.is_some()) {
            return Err(Hindrance::PartlyBack.of(name));
        }
        state.partitions.resize(state.partitions.len().max(on_source.len()), Seal::default());
        let late = Vec::from_iter(
            (0..)
                .zip(state.partitions.iter().zip(&on_source))
                .filter(|(_, (seal, held))| held.end > seal.late_to),
        );
        let count = late.iter().map(|(_, (seal, held))| seal.late_offsets(held.end)).sum();
        let late = Vec::from_iter(late.into_iter().map(|(number, (_, held))| (number, held.end)));
        if let Some(&(partition, _)) =
            late.iter().find(|(number, _)| *number as usize >= on_target.len())
        {
            return Err(Hindrance::NoPartition { partition, side: Side::Target.name() }.of(name));
        }
        if count > 0
            && !self.config.overwrite_compacted
            && is_compacted(&clusters.target.topic_config(name).await?)
        {
            return Err(Hindrance::LateInCompacted { count }.of(name));
        }
        if self.config.dry_run {
            return Ok((topic, count));
        }
        let mut gained = 0;
        for (partition, end) in &late {
            gained += transfer.take_late(*partition, *end).await?;
        }
        transfer.state.is_back = false;
        transfer.store().await?;
        let state = transfer.state;
        if !late.is_empty() {
            topic.pair.confirm(clusters).await?;
            super::check_none_late(clusters, name).await?;
        }
        self.check_repeats(&state).map_err(|it| it.of(name))?;
        topic.pair.target.cut_over = Some(state);
        Ok((topic, gained))
    }

    pub(super) fn check_repeats(&self, state: &CutOver) -> Result<(), Hindrance> {
        match state.partitions.iter().map(Seal::repeats).sum() {
            count @ 1.. if !self.config.mirror.accept_repeats => Err(Hindrance::Repeats { count }),
            _ => Ok(()),
        }
    }

    /// `None` if that cannot be told.
    async fn keeps_everything(&self, topic: &Topic) -> Option<bool> {
        topic.pair.target.topic?;
        let source = SourceSettings::read(&self.clusters, topic.name()).await.ok()?;
        Some(keeps_everything_by_default(
            &source.config,
            &self.clusters.target.topic_config(topic.name()).await.ok()?,
        ))
    }
}
