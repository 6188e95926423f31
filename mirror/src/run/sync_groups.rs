//! Keeps the target's offsets of the source's groups current, in the partitions that a member owns.
//!
//! A group gets the place of its first unread copy. If it is ahead of the mirror that is the target's
//! end, so after the loss of the source it may read records again, and misses none that was copied.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use kafka08_client::{Committed, FingerprintCheck, TopicPartition};
use tokio::time::sleep;

use super::Context;
use crate::CopyError;
use crate::clusters::Clusters;
use crate::origin::TopicPair;
use crate::search::find_neighbours;
use crate::state::{Entry, Fact, GroupMove};
use crate::target_records::SEARCH_BYTES;

const INTERVAL: Duration = Duration::from_secs(3);
/// The target forgets an empty group's offsets after a week, so all are committed again this often.
const ROUNDS_UNTIL_REFRESH: u32 = 200;

/// For each group and partition, the source's offset whose exact place the target has.
pub(super) type Synced = BTreeMap<(String, TopicPartition), i64>;

pub(super) async fn sync_groups(context: Arc<Context>) -> Infallible {
    let mut retry = context.shared.retries.start();
    loop {
        let mut synced = Synced::new();
        for _ in 0..ROUNDS_UNTIL_REFRESH {
            sleep(INTERVAL).await;
            let owned = context.progress.reached().into_keys().collect();
            match sync_once(&context, &owned, &mut synced).await {
                Ok(()) => retry.reset(),
                Err(error) if error.is_retriable() => retry.log_failure("sync the groups", &error),
                Err(error) => context.progress.add_error(error),
            }
        }
    }
}

/// One group's error does not stop the others. The first is returned.
pub(super) async fn sync_once(
    context: &Context,
    partitions: &BTreeSet<TopicPartition>,
    synced: &mut Synced,
) -> Result<(), CopyError> {
    let mut groups = context.admin.all_groups().await?;
    groups.retain(|group| *group != context.shared.policy.group);
    let mut outcome = Ok(());
    for (group, described) in groups.iter().zip(context.admin.describe_groups(&groups).await?) {
        let sync = async {
            let stored = described?.stored;
            let mut offsets = stored.merged();
            // Either of two offsets may be the stale one, and the lower one misses nothing.
            offsets.extend(
                stored
                    .conflicts()
                    .map(|it| (it.clone(), stored.in_zookeeper[it].min(stored.in_kafka[it]))),
            );
            offsets.retain(|of, at| {
                partitions.contains(of) && synced.get(&(group.clone(), of.clone())) != Some(at)
            });
            sync_group(context, group, offsets, synced).await
        };
        outcome = outcome.and(sync.await);
    }
    outcome
}

async fn sync_group(
    context: &Context,
    group: &str,
    mut offsets: BTreeMap<TopicPartition, i64>,
    synced: &mut Synced,
) -> Result<(), CopyError> {
    let (clusters, mut pairs) = (&*context.clusters, BTreeMap::new());
    for topic in BTreeSet::from_iter(offsets.keys().map(|it| it.topic.clone())) {
        pairs.insert(topic.clone(), TopicPair::read(clusters, &topic).await?);
    }
    offsets.retain(|of, _| pairs[&of.topic].target.cut_over.is_none());
    let Some(pair) = pairs.values().next().filter(|_| !offsets.is_empty()) else { return Ok(()) };
    let name = clusters.group_name(&context.config.group_routes, &pair.source, group).await?;
    if !clusters.target.coordinated_group(&name).await?.members.is_empty() {
        return Ok(());
    }
    // A receiver has committed the records in its log before its application has had them.
    for log in context.admin.unfinished_logs(group).await? {
        for (partition, held) in log.offsets {
            offsets.entry(partition).and_modify(|offset| *offset = held.start.min(*offset));
        }
    }
    let (mut places, mut exact) = (BTreeMap::new(), Vec::new());
    for (partition, offset) in offsets {
        let origin = context.admin.offset_origin(group, &partition, offset).await?;
        let was_truncated = match origin.last_record {
            Some(read) => !matches!(
                clusters.check_record(&partition, read).await?,
                FingerprintCheck::Same | FingerprintCheck::Removed
            ),
            None => false,
        };
        if origin.is_earlier_topic || was_truncated {
            continue;
        }
        let held = clusters.target_offsets(&partition).await?;
        let read = |offsets| clusters.read_target(&partition, offsets, SEARCH_BYTES);
        let found = find_neighbours(held.clone(), offset, read).await?;
        let after_last = found.before.and_then(|it| it.copy).map(|copy| copy.offset() + 1);
        if found.after.is_some() || after_last == Some(offset) {
            exact.push(((group.to_owned(), partition.clone()), offset));
        }
        places.insert(partition, found.after.map_or(held.end, |record| record.offset));
    }
    let committed =
        clusters.target.group_offsets(&name, &Vec::from_iter(places.keys().cloned())).await?;
    places.retain(|partition, place| committed.get(partition).is_none_or(|it| it.offset <= *place));
    for pair in pairs.values() {
        pair.confirm(clusters).await?;
        // The name is stored with no positions, so that later commands find it.
        let is_stored = |it: &GroupMove| it.group == group && it.target_group == name;
        if let Some(id) = pair.target.id()
            && name != group
            && !pair.target.groups.iter().any(is_stored)
        {
            let (cluster, group, target_group) =
                (pair.source.cluster, group.to_owned(), name.clone());
            let named =
                Fact::Group(GroupMove { cluster, group, target_group, positions: Vec::new() });
            clusters.state.append(&pair.source.topic, &Entry::new(id, named)).await?;
        }
    }
    let commits =
        places.into_iter().map(|(to, offset)| (to, Committed { offset, metadata: String::new() }));
    let commits = Vec::from_iter(commits);
    // The coordinator refuses this if a member has joined meanwhile.
    if !commits.is_empty()
        && let Err(error) = clusters.target.commit_offsets(&name, &commits).await
    {
        let is_active = !clusters.target.coordinated_group(&name).await?.members.is_empty();
        return if is_active { Ok(()) } else { Err(error.into()) };
    }
    synced.extend(exact);
    Ok(())
}
