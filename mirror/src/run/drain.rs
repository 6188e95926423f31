//! Knowing when the target has all that the source held.
//!
//! The group's offsets prove nothing here: they may be left from another target, or from a topic
//! that has been deleted there. So a partition counts only once this member has seen the target
//! acknowledge its end, or has found that end on the target. It must also pass a
//! [last look](crate::copy::goal).

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use futures::{StreamExt, stream};
use kafka08_client::{Fingerprint, FingerprintCheck, LossCause, TopicPartition};
use kafka08_consumer::ResumeToken;
use tokio::time::{Instant, sleep};

use super::Context;
use super::progress::Progress;
use crate::clusters::Clusters;
use crate::copy::batch::Cutter;
use crate::copy::codecs::codec_at;
use crate::copy::goal::Owed;
use crate::copy::partition::Shared;
use crate::copy::resume::Found;
use crate::state::SourceTopic;
use crate::{CopyError, History, Refusal, Skip};

const LOOKS_AT_ONCE: usize = 8;
const POLL: Duration = Duration::from_millis(10);
/// How often the clusters are asked about a partition that is another member's, or does not advance.
const INSPECTION_INTERVAL: Duration = Duration::from_millis(500);

/// What is to be mirrored of one partition.
struct Goal {
    partition: TopicPartition,
    token: ResumeToken,
    /// `None` while the partition has no leader.
    held: Option<Range<i64>>,
}

/// Waits until each partition has reached its present end or is stopped by an error, which goes to
/// the report. Then it looks at each once more. Returns what has ever been skipped.
pub(super) async fn run(context: &Context) -> Result<Vec<(TopicPartition, Skip)>, CopyError> {
    let retries = context.shared.retries;
    let (goals, topics) =
        retries.run("learn where the source ends", is_outage, || find_goals(context)).await?;
    let (mut partitions, mut reached) = (BTreeSet::new(), Vec::new());
    for mut goal in goals {
        match wait_for(context, &mut goal).await {
            Ok(true) => reached.extend(goal.held.map(|offsets| Owed {
                partition: goal.partition.clone(),
                topic: topics.get(&*goal.partition.topic).cloned(),
                offsets,
            })),
            Ok(false) => {}
            Err(error) => report(context, error).await,
        }
        partitions.insert(goal.partition);
    }
    look_last(context, &reached).await;

    // What a topic lacks still counts once the source has deleted it.
    let exclude_internal = context.config.consumer.exclude_internal_topics;
    let is_subscribed = |topic: &str| context.subscription.includes(topic, exclude_internal);
    let list = || context.clusters.histories.partitions(is_subscribed);
    partitions.extend(retries.run("list what was mirrored", is_outage, list).await?);
    let (mut skipped, may_pass) = (Vec::new(), CopyError::is_retriable);
    for partition in partitions {
        match retries.run("read what was skipped", may_pass, || skips(context, &partition)).await {
            Ok(skips) => skipped.extend(skips.into_iter().map(|skip| (partition.clone(), skip))),
            Err(error) => context.progress.add_error(error),
        }
    }
    Ok(skipped)
}

async fn report(context: &Context, error: CopyError) {
    match error {
        CopyError::Refused(partition, Refusal::Lost { offsets }) => {
            context.note_loss(partition, offsets).await;
        }
        error => context.progress.add_error(error),
    }
}

/// Looks at each partition, and then at each topic.
async fn look_last(context: &Context, reached: &[Owed]) {
    let Context { clusters, shared: Shared { policy, retries, .. }, .. } = context;
    let (work, may_pass) = ("check that the target still has everything", CopyError::is_retriable);
    let mut topics = BTreeMap::new();
    for owed in reached {
        if let Entry::Vacant(topic) = topics.entry(&owed.partition.topic) {
            topic.insert((owed, retries.run(work, may_pass, || owed.pair(clusters)).await));
        }
    }
    let looks = Vec::from_iter(reached.iter().map(|owed| async {
        let mut shared = Some(topics[&owed.partition.topic].1.clone());
        // An attempt may have failed because the topic is gone, so the next one reads it again.
        let attempt = || {
            let shared = shared.take();
            async {
                let pair = match shared {
                    Some(pair) => pair?,
                    None => owed.pair(clusters).await?,
                };
                let group = context.group_position(&owed.partition).await?;
                owed.confirm(clusters, pair.as_ref(), policy, group).await
            }
        };
        if let Err(error) = retries.run(work, may_pass, attempt).await {
            report(context, error).await;
        }
    }));
    stream::iter(looks).buffer_unordered(LOOKS_AT_ONCE).collect::<()>().await;
    for (owed, pair) in topics.values() {
        if let Ok(Some(pair)) = pair
            && let Err(error) =
                retries.run(work, may_pass, || owed.confirm_topic(clusters, pair)).await
        {
            context.progress.add_error(error);
        }
    }
}

async fn skips(context: &Context, partition: &TopicPartition) -> Result<Vec<Skip>, CopyError> {
    let stored = context.clusters.read_history(partition).await?;
    if stored.history.as_ref().is_none_or(|history| history.skipped.is_empty()) {
        return Ok(Vec::new());
    }
    let history = context.clusters.topic_state(&partition.topic).await?.history(&stored);
    Ok(history.map_or_else(Vec::new, |history| history.skipped))
}

/// A topic that ZooKeeper lacks is not going to come back.
fn is_outage(error: &CopyError) -> bool {
    matches!(error, CopyError::Source(error) if error.is_retriable())
}

/// Also returns which incarnation each topic is.
async fn find_goals(
    context: &Context,
) -> Result<(Vec<Goal>, BTreeMap<String, SourceTopic>), CopyError> {
    let (admin, group) = (&context.admin, &context.shared.policy.group);
    let ends = admin.drain_target(group, &context.subscription).await?;
    let known = BTreeMap::from_iter(ends.held().map(|(of, token, held)| (of, (token, held))));
    let (mut goals, mut topics) = (Vec::new(), BTreeMap::new());
    for (topic, partitions) in context.source_topics().await? {
        topics.extend(context.clusters.source_topic(&topic).await?.map(|it| (topic.clone(), it)));
        for partition in partitions {
            if !known.contains_key(&partition)
                && let Some(token) = admin.resume_token(group, &topic).await?
            {
                goals.push(Goal { partition, token, held: None });
            }
        }
    }
    let led = known.into_iter().map(|(partition, (token, held))| Goal {
        partition: partition.clone(),
        token: token.clone(),
        held: Some(held),
    });
    Ok((led.chain(goals).collect(), topics))
}

/// Returns false if it gives up, because the run has failed in another partition.
async fn wait_for(context: &Context, goal: &mut Goal) -> Result<bool, CopyError> {
    let work = format!("find out how far {} is mirrored", goal.partition);
    let mut retry = context.shared.retries.start();
    let (mut seen, mut inspection) = (None, None);
    loop {
        let progress = context.progress.of(&goal.partition);
        match &progress {
            Some(Progress::Stopped(error)) => return Err(error.clone()),
            Some(Progress::Reached(next))
                if goal.held.as_ref().is_some_and(|it| *next >= it.end) =>
            {
                // The offset may be that of a new topic of the same name.
                let deleted = || deleted_offsets(context, goal, 0);
                let deleted = context.shared.retries.run(&work, is_outage, deleted).await?;
                let lost = deleted.filter(|offsets| !offsets.is_empty());
                return lost.map_or(Ok(true), |offsets| Err(goal.lost(offsets)));
            }
            Some(Progress::Reached(next)) if seen.replace(*next) != Some(*next) => {
                inspection = None
            }
            _ => {}
        }
        // Another member's partition is looked at without delay, as it may have been done for long.
        let is_claimed_soon = || {
            let status = context.progress.monitor().status();
            status.stall.is_some()
                || status.partitions.iter().any(|each| each.partition == goal.partition)
        };
        let due =
            *inspection.get_or_insert_with(|| match progress.is_some() || is_claimed_soon() {
                true => Instant::now() + INSPECTION_INTERVAL,
                false => Instant::now(),
            });
        if due <= Instant::now() {
            // This run has failed whatever the others do, and they may be waiting for it in turn.
            if progress.is_none() && !is_claimed_soon() && context.progress.has_stopped_partition()
            {
                return Ok(false);
            }
            match is_on_target(context, goal, seen.unwrap_or(0)).await {
                Ok(true) => return Ok(true),
                Ok(false) => retry.reset(),
                Err(error) if error.is_retriable() => retry.log_failure(&work, &error),
                Err(error) => return Err(error),
            }
            inspection = Some(Instant::now() + INSPECTION_INTERVAL);
        }
        sleep(POLL).await;
    }
}

/// If the topic has been deleted: the offsets of the goal, from `reached` on, that are not known to
/// have been mirrored.
async fn deleted_offsets(
    context: &Context,
    Goal { partition, token, held }: &Goal,
    reached: i64,
) -> Result<Option<Range<i64>>, CopyError> {
    let owed = held.clone().map_or(0..i64::MAX, |held| held.start.max(reached)..held.end);
    Ok(context.admin.unread_at_deletion(partition, token, owed).await?)
}

/// Asks both clusters whether the goal is reached. An error says that it never will be.
async fn is_on_target(context: &Context, goal: &mut Goal, reached: i64) -> Result<bool, CopyError> {
    if let Some(offsets) = deleted_offsets(context, goal, reached).await? {
        return if offsets.is_empty() { Ok(true) } else { Err(goal.lost(offsets)) };
    }
    let partition = &goal.partition;
    let (pair, rules) = context.shared.origins.claim(&context.clusters, context, partition).await?;
    let found = context.inspect(&pair, partition).await?;
    found.check(&context.clusters, partition).await?;
    let Found { resume, held, stored, .. } = found;
    let end = goal.held.get_or_insert(held.clone()).end;
    // The owner must first claim the partition, and store what it skips.
    let known = pair.target.history(&stored);
    if resume.pads || known.is_none_or(|known| known.skipped != resume.history.skipped) {
        return Ok(false);
    }
    if resume.next < end && held.end < end && resume.next >= held.end {
        // Any hash will do. A new leader's high watermark lags, so `held` alone proves nothing.
        let last = Fingerprint::new(end - 1, 0);
        let found = context.admin.cluster().check_fingerprint(partition, last).await?;
        return match found {
            FingerprintCheck::PastTheEnd { .. } => Err(goal.lost(resume.next..end)),
            _ => Ok(false),
        };
    }
    let cutter = Cutter::new(rules, context.shared.codec, context.shared.batch_bytes);
    has_nothing_to_copy(
        context,
        partition,
        resume.next..end.max(resume.next),
        cutter,
        resume.history,
    )
    .await
}

/// Whether `offsets` hold no record, or only records that are stored as skipped.
async fn has_nothing_to_copy(
    context: &Context,
    partition: &TopicPartition,
    offsets: Range<i64>,
    cutter: Cutter,
    history: History,
) -> Result<bool, CopyError> {
    use kafka08_client::Error::OffsetOutOfRange;
    let policy = &context.shared.policy;
    let refused = |refusal| Err(CopyError::Refused(partition.clone(), refusal));
    let first = offsets.start;
    let mut reader = context.reader([(partition.clone(), offsets)])?;
    loop {
        // The caller asks again, and also notices whatever has made the source fall silent.
        let chunk = match tokio::time::timeout(INSPECTION_INTERVAL * 10, reader.next_chunk()).await
        {
            Ok(Ok(Some(chunk))) => chunk,
            Ok(Ok(None)) => return Ok(true),
            Ok(Err(OffsetOutOfRange { .. })) | Err(_) => return Ok(false),
            Ok(Err(error)) => return Err(error.into()),
        };
        if chunk.gap.is_some() && !history.has_skipped(chunk.offsets().start, LossCause::Corrupt) {
            return Ok(false);
        }
        for record in chunk.messages.iter() {
            match cutter.rejection(&record, || codec_at(&chunk.messages, record.offset))? {
                Some((cause, _)) if history.has_skipped(record.offset, cause) => {}
                Some((_, refusal)) if !policy.skips_rejected => return refused(refusal),
                None if policy.keeps_offsets && record.offset != first => {
                    let (source_offset, target_offset) = (record.offset, first);
                    return refused(Refusal::OffsetsDiffer { source_offset, target_offset });
                }
                _ => return Ok(false),
            }
        }
    }
}

impl Goal {
    fn lost(&self, offsets: Range<i64>) -> CopyError {
        CopyError::Refused(self.partition.clone(), Refusal::Lost { offsets })
    }
}
