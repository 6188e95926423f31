//! `mirror -e`, `verify` and `group migrate`, and what must be true when they succeed.
//!
//! A command's long part runs while faults happen. Its last look runs between two faults, since no
//! command can answer for what happens after it has looked.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::World;
use super::network::Network;
use crate::CopyError;
use crate::clusters::Clusters;
use crate::copy::goal::Owed;
use crate::copy::resume::Policy;
use crate::migrate::partition::{Translation, translate};
use crate::origin::{Origins, TopicPair};
use crate::state::SourceTopic;
use crate::verify::partition::{Compared, Job};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Drain,
    Verify,
    Migrate,
}

pub(super) const KINDS: [Kind; 3] = [Kind::Drain, Kind::Verify, Kind::Migrate];

pub(super) struct Command {
    pub(super) kind: Kind,
    network: Network,
    /// The source when the command began.
    topic: SourceTopic,
    held: Range<i64>,
    long_part: AbortOnDropHandle<Result<Pending, String>>,
}

/// What is left to check.
enum Pending {
    Drain(Owed),
    Verify(Job, Compared),
    Migrate(TopicPair, Translation),
}

impl Command {
    pub(super) fn start(kind: Kind, network: Network) -> Self {
        let (topic, held, group_offset) = {
            let World { sources, rng, .. } = &mut *network.world.lock();
            let source = &sources[network.source];
            let offset = rng.i64(source.first_offset()..=source.held.end);
            (source.topic.clone(), source.held.clone(), offset)
        };
        let partition = network.partition.clone();
        let owed = Owed { partition, topic: Some(topic.clone()), offsets: held.clone() };
        let clusters = network.clone();
        let long_part = AbortOnDropHandle::new(tokio::spawn(async move {
            match kind {
                Kind::Drain => wait_for_end(&clusters, owed).await,
                Kind::Verify => compare(&clusters).await,
                Kind::Migrate => find_position(&clusters, group_offset).await,
            }
        }));
        Self { kind, network, topic, held, long_part }
    }

    pub(super) fn awaits_last_look(&self) -> bool {
        self.long_part.is_finished()
    }

    /// The inner error says why the command failed, and the outer one that its success was false.
    pub(super) async fn finish(mut self, policy: &Policy) -> Result<Result<(), String>, String> {
        let pending = match (&mut self.long_part).await.unwrap() {
            Ok(pending) => pending,
            Err(failure) => return Ok(Err(failure)),
        };
        let moved = match &pending {
            Pending::Migrate(_, translation) => Some(translation.clone()),
            _ => None,
        };
        if let Err(failure) = look_last(&self.network, pending, policy).await {
            return Ok(Err(failure));
        }
        let world = self.network.world.lock();
        let judged = match moved {
            Some(translation) => self.judge_position(&world, &translation),
            None => self.judge_copy(&world),
        };
        judged.map(Ok).map_err(|problem| format!("{:?} succeeded, but {problem}", self.kind))
    }

    /// The target must have every record that the source had at the start, and all that it has ever
    /// been given.
    fn judge_copy(&self, world: &World) -> Result<(), String> {
        let source = &world.sources[self.network.source];
        // What was true of a topic that has been deleted since is no longer known here.
        if source.topic != self.topic {
            return Ok(());
        }
        let broker = world.broker.as_ref().ok_or("the target has no topic")?;
        let start = if self.kind == Kind::Drain { self.held.start } else { source.held.start };
        let start = broker.first_copied.map_or(start, |first| first.min(start));
        self.judge_records(world, start..self.held.end, 0, source.held.start)
    }

    /// From the group's new offset to the end that was read, the target must have the records from its
    /// old offset on, each once and in order.
    fn judge_position(&self, world: &World, moved: &Translation) -> Result<(), String> {
        let (from, to) = (moved.source, moved.target);
        let broker = world.broker.as_ref().ok_or("the target has no topic")?;
        let mut next = from;
        for (place, record) in broker.visible().filter(|(place, _)| *place < moved.seen.offsets.end)
        {
            match record.source_offset {
                Some(offset) if place < to && offset >= from => {
                    return Err(format!("the group at {from} is put behind offset {offset}"));
                }
                Some(offset) if place >= to && offset < next => {
                    return Err(format!("the group at {from} reads offset {offset} again"));
                }
                Some(offset) if place >= to => next = offset + 1,
                _ => {}
            }
        }
        self.judge_records(world, from..next, to, i64::MIN)
    }

    /// Each record at `offsets` must have a copy at `first_place` or later. Compaction may have
    /// removed that if its key has a later record, and retention if it is below `first_kept`.
    fn judge_records(
        &self,
        world: &World,
        offsets: Range<i64>,
        first_place: i64,
        first_kept: i64,
    ) -> Result<(), String> {
        let source = &world.sources[self.network.source];
        let broker = world.broker.as_ref().ok_or("the target has no topic")?;
        let copies =
            broker.ever_visible().filter_map(|(at, it)| Some((it.source_offset?, (at, it))));
        let copies = BTreeMap::from_iter(copies.rev());
        let visible = BTreeSet::from_iter(broker.visible().map(|(place, _)| place));
        for (offset, (key, value)) in source.records(offsets) {
            let is_superseded = world.is_compacted && source.is_superseded(offset);
            match copies.get(&offset) {
                Some((_, copy)) if (&copy.key, copy.value.as_ref()) != (key, Some(value)) => {
                    return Err(format!("the target has another record from offset {offset}"));
                }
                Some((place, _)) if *place >= first_place && visible.contains(place) => {}
                Some(_) if is_superseded || offset < first_kept => {}
                Some(_) => return Err(format!("the target has deleted offset {offset}")),
                None => return Err(format!("the target lacks offset {offset}")),
            }
        }
        Ok(())
    }
}

/// Waits for a mirror that is behind. The group's offset may be stale, which a command must see through.
async fn has_caught_up(network: &Network, end: i64) -> bool {
    for _ in 0..600 {
        if network.group_position().next >= end {
            return true;
        }
        sleep(Duration::from_millis(100)).await;
    }
    false
}

async fn wait_for_end(network: &Network, owed: Owed) -> Result<Pending, String> {
    let is_reached = has_caught_up(network, owed.offsets.end).await;
    is_reached.then_some(Pending::Drain(owed)).ok_or_else(|| "the end was not reached".to_owned())
}

async fn compare(network: &Network) -> Result<Pending, String> {
    let partition = network.partition.clone();
    let pair = TopicPair::read_for_comparing(network, &partition.topic).await.map_err(text)?;
    let held = network.source_offsets(&partition).await.map_err(text)?;
    let is_compacted = network.world.lock().is_compacted;
    has_caught_up(network, held.end).await;
    let job = Job {
        partition,
        pair: Arc::new(pair),
        held,
        is_source_compacted: is_compacted,
        is_target_compacted: is_compacted,
        compares_contents: true,
        earlier: None,
        accepts_listed: false,
    };
    let findings = Mutex::new(Vec::new());
    let compared =
        job.compare(network, &|finding| findings.lock().push(finding)).await.map_err(text)?;
    match findings.into_inner().first() {
        Some(finding) => Err(format!("{finding:?}")),
        None => Ok(Pending::Verify(job, compared)),
    }
}

async fn find_position(network: &Network, offset: i64) -> Result<Pending, String> {
    let partition = &network.partition;
    let pair = Origins::new(true).check(network, &partition.topic).await.map_err(text)?;
    let found = translate(network, &pair, partition, Some(offset), None).await.map_err(text)?;
    let translation = found.map_err(|obstacle| obstacle.to_string())?;
    match translation.gaps.first() {
        Some(gap) => Err(gap.to_string()),
        None => Ok(Pending::Migrate(pair, translation)),
    }
}

async fn look_last(network: &Network, pending: Pending, policy: &Policy) -> Result<(), String> {
    let partition = &network.partition;
    let problem = match pending {
        Pending::Drain(owed) => {
            let (pair, group) = (owed.pair(network).await.map_err(text)?, network.group_position());
            owed.confirm(network, pair.as_ref(), policy, group).await.map_err(text)?;
            if let Some(pair) = &pair {
                owed.confirm_topic(network, pair).await.map_err(text)?;
            }
            let stored = network.read_history(partition).await.map_err(text)?;
            let history =
                network.topic_state(&partition.topic).await.map_err(text)?.history(&stored);
            history.and_then(|history| history.skipped.first().map(ToString::to_string))
        }
        Pending::Verify(job, compared) => {
            let findings = Mutex::new(Vec::new());
            let report = |finding| findings.lock().push(finding);
            job.look_last(network, compared, &report).await.map_err(text)?;
            job.pair.confirm(network).await.map_err(text)?;
            findings.into_inner().first().map(|finding| format!("{finding:?}"))
        }
        Pending::Migrate(pair, translation) => {
            let holds = translation.still_holds(network, partition).await.map_err(text)?;
            pair.confirm(network).await.map_err(text)?;
            (!holds).then(|| "the target has changed".to_owned())
        }
    };
    problem.map_or(Ok(()), Err)
}

fn text(error: CopyError) -> String {
    error.to_string()
}
