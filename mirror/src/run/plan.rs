//! What a mirror would do, found without changing anything.

use std::collections::BTreeMap;
use std::ops::Range;

use futures::{StreamExt, stream};
use kafka08_client::hook::Action;
use kafka08_client::{Chunk, LossCause, TopicPartition};
use kafka08_protocol::Timestamp;

use super::Context;
use super::member::Pace;
use crate::copy::batch::{Cutter, describe_padding};
use crate::copy::codecs::codec_at;
use crate::copy::resume::{Found, Resume};
use crate::cutover::check_none_late;
use crate::ends::expired_copies;
use crate::origin::TopicPair;
use crate::topics::{TopicChange, TopicSetup, describe_settings};
use crate::{CopyError, History, Refusal, Skip};

const LOOKUPS_AT_ONCE: usize = 8;

/// What a mirror would do, and what would stand in its way.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Plan {
    /// The subscribed topics, sorted.
    pub topics: Vec<TopicPlan>,
}

/// What a mirror would do with one topic.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct TopicPlan {
    /// Its name.
    pub name: String,
    /// Its name on the target.
    pub target_name: String,
    is_cut_over: bool,
    /// How many partitions it has in the source.
    partition_count: usize,
    /// What must be done to it on the target.
    change: TopicChange,
    /// The settings that must be changed, if it exists on the target.
    new_settings: BTreeMap<String, String>,
    /// What will differ from the source. [`Plan::warnings`] lists each only once.
    pub warnings: Vec<String>,
    /// Those of its partitions in which the position is known.
    pub partitions: Vec<PartitionPlan>,
    /// The errors that would stop the topic, or some of its partitions. Of the records that the
    /// target would not take, it has each partition's first for each cause.
    pub obstacles: Vec<CopyError>,
}

/// What a mirror would do with one partition.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PartitionPlan {
    /// The partition.
    pub partition: TopicPartition,
    /// The source's offsets that are yet to be copied.
    pub offsets: Range<i64>,
    /// How many records they hold.
    pub records: u64,
    /// The bytes of their keys and values.
    pub bytes: u64,
    /// How many of the records the target would not take.
    pub rejected: u64,
    /// How many padding records must be written first.
    pub padding: u64,
    /// What has been skipped, or would be.
    pub skipped: Vec<Skip>,
}

/// Counts one partition's records, and finds those that could not be copied.
struct Scan {
    /// The indices of its topic in the plan, and of itself in that.
    indices: (usize, usize),
    cutter: Cutter,
    history: History,
    /// The offset that the next record must have, while offsets can be kept.
    kept_offset: Option<i64>,
    causes_seen: Vec<LossCause>,
    has_refused_a_time: bool,
}

pub(super) async fn make(context: &Context) -> Result<Plan, CopyError> {
    let (mut plan, mut scans) = outline(context).await?;
    let partitions = plan.topics.iter().flat_map(|topic| &topic.partitions);
    let mut reader =
        context.reader(partitions.map(|it| (it.partition.clone(), it.offsets.clone())))?;
    context.progress.watch(reader.monitor());
    let (mut pace, mut failures) = (Pace::new(context.config.max_byte_rate), Vec::new());
    while let Some(chunk) = reader.next().await {
        match chunk {
            Ok(chunk) => {
                pace.add(chunk.messages.packed().len());
                if let Some(scan) = scans.get_mut(&chunk.partition) {
                    scan.add(&chunk, context, &mut plan.topics[scan.indices.0])?;
                }
                pace.wait().await;
            }
            Err(error) => failures.push(error),
        }
    }
    for Scan { indices: (topic, index), history, .. } in scans.into_values() {
        plan.topics[topic].partitions[index].skipped = history.skipped;
    }
    for failure in failures {
        // The error of a partition starts with its name.
        let message = failure.to_string();
        match plan.topics.iter_mut().find(|it| message.starts_with(&format!("{}/", it.name))) {
            Some(topic) => topic.obstacles.push(failure.into()),
            None => return Err(failure.into()),
        }
    }
    Ok(plan)
}

/// Says what padding is going to cost in all, before any is written.
pub(super) async fn log_padding(context: &Context) {
    // Whatever fails here is met again, and dealt with, when the partitions are claimed.
    if let Ok((plan, _)) = outline(context).await
        && let Some(cost) = plan.padding()
    {
        tracing::warn!("keeping offsets takes, over all partitions, {cost}");
    }
}

/// The plan as far as it is known without reading the records.
async fn outline(context: &Context) -> Result<(Plan, BTreeMap<TopicPartition, Scan>), CopyError> {
    let (mut plan, mut scans) = (Plan::default(), BTreeMap::new());
    let (mut has_checked_state, mut created) = (false, BTreeMap::new());
    for (name, mut partitions) in context.source_topics().await? {
        let mut topic = TopicPlan { name, partition_count: partitions.len(), ..<_>::default() };
        let inspect = async {
            let pair = context.shared.origins.check(&*context.clusters, &topic.name).await?;
            pair.check_not_cut_over()?;
            context.topics.inspect(&topic.name).await.map(|setup| (pair, setup))
        };
        let inspected = inspect.await;
        topic.target_name = context.clusters.target.name_of(&topic.name).to_string();
        let (pair, setup) = match inspected {
            Ok(setup) => setup,
            Err(CopyError::CutOver { .. }) => {
                topic.obstacles.extend(check_none_late(&context.clusters, &topic.name).await.err());
                plan.topics.push(TopicPlan { is_cut_over: true, ..topic });
                continue;
            }
            Err(error) if error.is_retriable() => return Err(error),
            Err(error) => {
                topic.obstacles.push(error);
                plan.topics.push(topic);
                continue;
            }
        };
        let refusals = context.topics.validate(&topic.name, &setup).await;
        let TopicSetup { change, proposal, rules, obstacles, .. } = setup;
        (topic.change, topic.new_settings, topic.warnings) =
            (change, proposal.config, proposal.warnings);
        let denial = check_rights(context, &topic.name).await.err();
        let collision = topic.collision(&mut created);
        let obstacles = obstacles.into_iter().chain(refusals).chain(denial).chain(collision);
        obstacles.for_each(|error| error.add_to(&mut topic.obstacles));
        if pair.target.origin.is_none() && !std::mem::replace(&mut has_checked_state, true) {
            topic.obstacles.extend(context.clusters.state.check_writable().await.err());
        }
        let is_refused = |error: &CopyError| matches!(error, CopyError::Compacted { .. });
        if topic.obstacles.iter().any(is_refused) {
            partitions.clear();
        }

        let cutter = Cutter::new(rules, context.shared.codec, context.config.keep_timestamps);
        let pair = &pair;
        let lookups = partitions.into_iter().map(|partition| async move {
            (inspect_both_ends(context, pair, &partition).await, partition)
        });
        let mut lookups = stream::iter(lookups).buffered(LOOKUPS_AT_ONCE);
        while let Some((found, partition)) = lookups.next().await {
            let Found { resume, refusal, held, .. } = match found {
                Ok(found) => found,
                Err(error) => {
                    error.add_to(&mut topic.obstacles);
                    continue;
                }
            };
            topic.obstacles.extend(refusal.map(|it| CopyError::Refused(partition.clone(), it)));
            let Resume { end, next, pads, history, .. } = resume;
            let indices = (plan.topics.len(), topic.partitions.len());
            let first = next.max(held.start);
            let kept_offset = context.config.keep_offsets.then_some(first);
            let scan = Scan {
                indices,
                cutter,
                history,
                kept_offset,
                causes_seen: Vec::new(),
                has_refused_a_time: false,
            };
            scans.insert(partition.clone(), scan);
            topic.partitions.push(PartitionPlan {
                partition,
                offsets: first..held.end.max(first),
                records: 0,
                bytes: 0,
                rejected: 0,
                padding: if pads { next.abs_diff(end) } else { 0 },
                skipped: Vec::new(),
            });
        }
        plan.topics.push(topic);
    }
    Ok((plan, scans))
}

/// Fails if a hook or ZooKeeper's ACLs would refuse what a run does, and the plan does not.
async fn check_rights(context: &Context, topic: &str) -> Result<(), CopyError> {
    context
        .admin
        .check_can_join(&context.shared.policy.group, &TopicPartition::new(topic, 0))
        .await?;
    let path = context.clusters.history_path(topic, "0");
    context.admin.check_node_writable(&path[..4]).await?;
    context.admin.check_node_writable(&path).await?;
    let write = Action::Write { topic: topic.to_owned() };
    Ok(context.clusters.target.check_access(&write).await?)
}

/// Also refuses a partition whose start the target has deleted, as the end of a drain does.
async fn inspect_both_ends(
    context: &Context,
    pair: &TopicPair,
    partition: &TopicPartition,
) -> Result<Found, CopyError> {
    let mut found = context.inspect(pair, partition).await?;
    let Resume { end, next, history, .. } = &found.resume;
    if found.refusal.is_none() && *end > 0 {
        let expired = expired_copies(&*context.clusters, partition, Some(history), *next).await?;
        found.refusal = expired.map(|offsets| Refusal::Expired { offsets });
    }
    Ok(found)
}

impl Scan {
    fn add(
        &mut self,
        chunk: &Chunk,
        context: &Context,
        topic: &mut TopicPlan,
    ) -> Result<(), CopyError> {
        let (plan, mut refusals) = (&mut topic.partitions[self.indices.1], Vec::new());
        if chunk.gap.is_some() {
            refusals.extend(self.history.skip(chunk.offsets(), LossCause::Corrupt).err());
        }
        if let Some(offsets) = chunk.messages.transaction_offsets().next()
            && self.kept_offset.take().is_some()
        {
            refusals.push(Refusal::Transactional { offset: offsets.start });
        }
        let now = Timestamp::now();
        for record in chunk.messages.iter() {
            if !self.has_refused_a_time
                && let Some(refusal) = self.cutter.time_refusal(&record, now)
            {
                self.has_refused_a_time = true;
                refusals.push(refusal);
            }
            let offset = record.offset;
            plan.records += 1;
            plan.bytes +=
                record.key.iter().chain(&record.value).map(|it| it.len() as u64).sum::<u64>();
            match self.kept_offset.take() {
                Some(kept) if kept == offset => self.kept_offset = offset.checked_add(1),
                Some(target_offset) => {
                    refusals.push(Refusal::OffsetsDiffer { source_offset: offset, target_offset });
                }
                None => {}
            }
            let Some((cause, refusal)) =
                self.cutter.rejection(&record, || codec_at(&chunk.messages, record.offset))?
            else {
                continue;
            };
            plan.rejected += 1;
            if context.config.skip_rejected || self.history.has_skipped(offset, cause) {
                refusals.extend(self.history.skip(offset..offset + 1, cause).err());
            } else if !self.causes_seen.contains(&cause) {
                self.causes_seen.push(cause);
                refusals.push(refusal);
            }
        }
        refusals.into_iter().for_each(|it| it.of(&chunk.partition).add_to(&mut topic.obstacles));
        Ok(())
    }
}

impl Plan {
    /// Each warning once, with the topics that it is about.
    pub fn warnings(&self) -> BTreeMap<&str, Vec<&str>> {
        let mut warnings = BTreeMap::<_, Vec<_>>::new();
        for topic in &self.topics {
            for warning in &topic.warnings {
                warnings.entry(&**warning).or_default().push(&*topic.name);
            }
        }
        warnings
    }

    /// The padding of all partitions in words, with its disk space and time, if any is needed.
    pub fn padding(&self) -> Option<String> {
        let partitions = self.topics.iter().flat_map(|topic| &topic.partitions);
        let records = partitions.fold(0, |sum: u64, each| sum.saturating_add(each.padding));
        (records > 0).then(|| describe_padding(records))
    }
}

impl TopicPlan {
    /// What must be done to it on the target, in words.
    pub fn describe_change(&self) -> String {
        let mut change = match self.is_cut_over {
            true => "is cut over".to_owned(),
            false => self.change.describe(self.partition_count, false),
        };
        if self.target_name != self.name {
            change = format!("as {}, {change}", self.target_name);
        }
        match self.new_settings.is_empty() {
            true => change,
            false => format!("{change}; set {}", describe_settings(&self.new_settings)),
        }
    }

    /// The target checks a new name only against the topics that it has. `created` has the earlier
    /// topics of the plan, by the form in which Kafka compares names.
    fn collision(&self, created: &mut BTreeMap<String, String>) -> Option<CopyError> {
        let TopicChange::Create { .. } = self.change else { return None };
        let other =
            created.entry(self.target_name.replace('.', "_")).or_insert_with(|| self.name.clone());
        (*other != self.name)
            .then(|| CopyError::Collision { topic: self.name.clone(), other: other.clone() })
    }
}
