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
use kafka08_client::{Gap, LossCause, TopicPartition};
use kafka08_consumer::{DrainProgress, DrainTarget};
use kafka08_protocol::Timestamp;
use tokio::time::{Instant, sleep};

use super::Context;
use super::progress::Progress;
use crate::clusters::Clusters;
use crate::copy::batch::Cutter;
use crate::copy::codecs::codec_at;
use crate::copy::goal::Owed;
use crate::copy::partition::Shared;
use crate::copy::resume::Found;
use crate::cutover::check_none_late;
use crate::state::SourceTopic;
use crate::{CopyError, History, Refusal, Skip};

const LOOKS_AT_ONCE: usize = 8;
const POLL: Duration = Duration::from_millis(10);
/// How often the clusters are asked about a partition that is another member's, or does not advance.
const INSPECTION_INTERVAL: Duration = Duration::from_millis(500);

/// Waits until each partition has reached its present end or is stopped by an error, which goes to
/// the report. Then it looks at each once more. Returns what has ever been skipped.
pub(super) async fn run(context: &Context) -> Result<Vec<(TopicPartition, Skip)>, CopyError> {
    let retries = context.shared.retries;
    let (drain, topics) =
        retries.run("learn where the source ends", is_outage, || find_ends(context)).await?;
    let (mut partitions, mut reached) =
        (BTreeSet::from_iter(drain.partitions().cloned()), Vec::new());
    let mut cut_over = None;
    for partition in &partitions {
        if cut_over == Some(&partition.topic) {
            continue;
        }
        let outcome = wait_for(context, &drain, partition).await;
        if let Err(CopyError::CutOver { .. }) = outcome {
            cut_over = Some(&partition.topic);
        }
        let losses = drain.losses(partition);
        for Range { start, end } in losses.iter().map(Gap::offsets) {
            // The range is empty if the partition's end was never learnt.
            context
                .note_loss(partition.clone(), start..if start < end { end } else { i64::MAX })
                .await;
        }
        match outcome {
            Ok(true) if losses.is_empty() => {
                reached.extend(drain.offsets(partition).map(|offsets| Owed {
                    partition: partition.clone(),
                    topic: topics.get(&*partition.topic).cloned(),
                    offsets,
                }))
            }
            Ok(_) => {}
            Err(error) => report(context, error).await,
        }
    }
    look_last(context, &reached).await;
    if context.config.sync_groups {
        let copied = reached.iter().map(|it| it.partition.clone()).collect();
        Box::pin(super::sync_groups::sync_once(context, &copied, &mut BTreeMap::new())).await?;
    }

    // What a topic lacks still counts once the source has deleted it.
    let exclude_internal = context.config.consumer.exclude_internal_topics;
    let is_subscribed = |topic: &str| context.subscription.includes(topic, exclude_internal);
    let list = || context.clusters.all_histories(is_subscribed);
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
        // It is complete, unless the source has had records since.
        CopyError::CutOver { topic } => {
            if let Err(error) = Box::pin(check_none_late(&context.clusters, &topic)).await {
                context.progress.add_error(error);
            }
        }
        error => context.progress.add_error(error),
    }
}

/// Looks at each partition, and then at each topic.
async fn look_last(context: &Context, reached: &[Owed]) {
    let (clusters, Shared { policy, retries, .. }) = (&*context.clusters, &context.shared);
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
async fn find_ends(
    context: &Context,
) -> Result<(DrainTarget, BTreeMap<String, SourceTopic>), CopyError> {
    let drain =
        context.admin.drain_target(&context.shared.policy.group, &context.subscription).await?;
    let mut topics = BTreeMap::new();
    for topic in BTreeSet::from_iter(drain.partitions().map(|each| each.topic.to_string())) {
        topics.extend(context.clusters.source_topic(&topic).await?.map(|it| (topic, it)));
    }
    Ok((drain, topics))
}

/// Returns false if it gives up, because an error has stopped this partition or failed the run.
async fn wait_for(
    context: &Context,
    drain: &DrainTarget,
    partition: &TopicPartition,
) -> Result<bool, CopyError> {
    let work = format!("find out how far {partition} is mirrored");
    let mut retry = context.shared.retries.start();
    let is_claimed_soon = || {
        let status = context.progress.monitor().status();
        status.stall.is_some() || status.partitions.iter().any(|each| each.partition == *partition)
    };
    let is_anothers = || context.progress.of(partition).is_none() && !is_claimed_soon();
    // Another member's partition is looked at without delay, as it may have been done for long.
    let first = Instant::now() + if is_anothers() { Duration::ZERO } else { INSPECTION_INTERVAL };
    let progress = stream::unfold((first, None), |(mut inspection, mut copied)| async move {
        loop {
            match context.progress.of(partition) {
                Some(Progress::Stopped) => return None,
                Some(Progress::CutOver) => break,
                Some(Progress::Reached(next)) if copied.replace(next) != Some(next) => {
                    inspection = Instant::now() + INSPECTION_INTERVAL;
                }
                _ => {}
            }
            if copied.zip(drain.offsets(partition)).is_some_and(|(next, it)| next >= it.end) {
                return Some((Ok(DrainProgress::Reached), (inspection, copied)));
            } else if Instant::now() >= inspection {
                break;
            }
            sleep(POLL).await;
        }
        if is_anothers() && context.progress.has_stopped_partition() {
            // This run has failed whatever the others do, and they may be waiting for it in turn.
            return None;
        }
        let found = inspect(context, drain, partition, copied).await;
        Some((found, (Instant::now() + INSPECTION_INTERVAL, copied)))
    });
    let progress = progress.inspect(|found| match found {
        Err(error) if error.is_retriable() => retry.log_failure(&work, error),
        _ => retry.reset(),
    });
    drain.wait_for(partition, progress, CopyError::is_retriable).await
}

/// Asks both clusters how far `partition` is mirrored. This member has `copied` it up to an offset.
async fn inspect(
    context: &Context,
    drain: &DrainTarget,
    partition: &TopicPartition,
    copied: Option<i64>,
) -> Result<DrainProgress, CopyError> {
    if drain.check_deletion(partition, copied.unwrap_or(0)).await? {
        return Ok(DrainProgress::Reached);
    }
    let clusters = &*context.clusters;
    let (pair, rules) = context.shared.origins.claim(clusters, &context.topics, partition).await?;
    let found = context.inspect(&pair, partition).await?;
    found.check(clusters, partition).await?;
    let Found { resume, held, stored, .. } = found;
    let (next, end) = (resume.next, drain.end_or(partition, held.clone()));
    // The owner must first claim the partition, and store what it skips.
    let known = pair.target.history(&stored);
    let is_unclaimed =
        resume.pads || known.is_none_or(|known| known.skipped != resume.history.skipped);
    if is_unclaimed || (held.end..end).contains(&next) {
        return Ok(DrainProgress::Behind(Some(next)));
    }
    let cutter = Cutter::new(rules, context.shared.codec, context.config.keep_timestamps);
    let left = next..end.max(next);
    Ok(match has_nothing_to_copy(context, partition, left, cutter, resume.history).await? {
        true => DrainProgress::Reached,
        false => DrainProgress::Behind(Some(next)),
    })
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
        if let Some(offsets) =
            chunk.messages.transaction_offsets().next().filter(|_| policy.keeps_offsets)
        {
            return refused(Refusal::Transactional { offset: offsets.start });
        }
        for record in chunk.messages.iter() {
            if let Some(refusal) = cutter.time_refusal(&record, Timestamp::now()) {
                return refused(refusal);
            }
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
