//! Waits for each tick, asks the leaders what they hold, and has the plan cut a batch.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use kafka08_client::retry::{QUIET_PERIOD, RetryState};
use kafka08_client::{
    self as client, Cluster, IsolationLevel, Metadata, Stall, Status, TopicPartition,
};
use kafka08_consumer::OffsetReset;
use parking_lot::Mutex;
use tokio::task::{JoinError, JoinSet};
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;

use super::plan::{BatchLimits, Plan};
use super::read::{BatchRanges, ReadContext};
use super::{DirectConfig, OffsetRange};
use crate::id::now_ms;
use crate::rate::BackPressure;
use crate::{Error, Result};

/// How long a batch waits for a leader's answer. A later answer counts for a later batch.
const LOOKUP_WAIT: Duration = QUIET_PERIOD;

/// What a stream shares with its scheduler.
#[derive(Debug, Default)]
pub(super) struct Shared {
    pub(super) drain: CancellationToken,
    pub(super) status: Mutex<Status>,
    pub(super) estimated_rate: Mutex<Option<f64>>,
}

pub(super) struct Scheduler {
    config: DirectConfig,
    context: Arc<ReadContext>,
    pub(super) shared: Arc<Shared>,
    topics: BTreeSet<String>,
    plan: Plan,
    /// Whether a drain has learnt which partitions there are. Later ones are not part of it.
    has_drain_begun: bool,
    /// One for each leader, so that a frozen broker delays only its own partitions.
    lookups: JoinSet<Answers>,
    /// The partitions that those are about.
    asked: BTreeSet<TopicPartition>,
    failing: HashMap<TopicPartition, RetryState>,
    /// Throttles the warnings of all partitions together.
    outage: Option<RetryState>,
    back_pressure: Option<BackPressure>,
    last_tick_ms: Option<u64>,
    last_time_ms: u64,
    batches_cut: u64,
}

struct Answers {
    held: BTreeMap<TopicPartition, Result<Range<i64>, client::Error>>,
    asked_during_drain: bool,
}

impl Scheduler {
    /// Finds where each partition starts, and refuses a starting offset that is outside its log.
    pub(super) async fn start(
        config: DirectConfig,
        context: Arc<ReadContext>,
        topics: BTreeSet<String>,
        offsets: BTreeMap<TopicPartition, i64>,
    ) -> Result<Self> {
        let plan = first_plan(&config, &context.cluster, &topics, offsets).await?;
        let back_pressure = BackPressure::new(&config.back_pressure, config.batch_interval);
        let mut scheduler = Self {
            config,
            context,
            shared: Arc::default(),
            topics,
            plan,
            has_drain_begun: false,
            lookups: JoinSet::new(),
            asked: BTreeSet::new(),
            failing: HashMap::new(),
            outage: None,
            back_pressure,
            last_tick_ms: None,
            last_time_ms: 0,
            batches_cut: 0,
        };
        scheduler.ask_leaders().await?;
        scheduler.plan.forget_answers();
        scheduler.publish(None);
        Ok(scheduler)
    }

    /// The next batch, or `None` at the end of a drain. Call it when the application asks for one.
    pub(super) async fn next_batch(&mut self) -> Result<Option<BatchRanges>> {
        let outcome = self.cut_at_next_tick().await;
        self.publish(outcome.as_ref().err());
        outcome
    }

    async fn cut_at_next_tick(&mut self) -> Result<Option<BatchRanges>> {
        if let Some(rate) = self.back_pressure.as_mut().and_then(|it| it.end_batch(Instant::now()))
        {
            *self.shared.estimated_rate.lock() = Some(rate);
        }
        self.context.check_no_failure_up_to(u64::MAX)?;
        if self.has_drain_begun && self.plan.is_drained() {
            return Ok(None);
        }
        let late_by = self.wait_for_tick().await;
        let tick = Instant::now().checked_sub(late_by).unwrap_or_else(Instant::now);
        self.ask_leaders().await?;

        let estimate = *self.shared.estimated_rate.lock();
        let (ranges, skipped) = self.plan.cut(BatchLimits {
            per_partition: self.config.max_offsets_per_batch(),
            total: estimate.map(|rate| self.config.offsets_per_batch(rate)),
        });
        skipped.iter().for_each(|skipped| tracing::warn!("{skipped}"));
        if let Some(back_pressure) = &mut self.back_pressure {
            let count = ranges.iter().map(OffsetRange::count).fold(0, u64::saturating_add);
            back_pressure.begin_batch(count, tick, Instant::now());
        }
        let (number, time_ms) = (self.batches_cut, self.last_time_ms);
        self.batches_cut += 1;
        Ok(Some(BatchRanges { number, time_ms, ranges, skipped: skipped.into() }))
    }

    /// Waits until the present interval has had no batch yet, and returns how long ago it began.
    /// Ticks that were missed count as one, and setting the clock back delays nothing.
    async fn wait_for_tick(&mut self) -> Duration {
        let interval = self.config.batch_interval.as_millis() as u64;
        loop {
            let now = now_ms();
            let (tick, since) = (now - now % interval, now % interval);
            if self.last_tick_ms.replace(tick) != Some(tick) {
                self.last_time_ms = self.last_time_ms.max(tick);
                return Duration::from_millis(since);
            }
            sleep(Duration::from_millis(interval - since)).await;
        }
    }

    async fn ask_leaders(&mut self) -> Result<()> {
        while let Some(late) = self.lookups.try_join_next() {
            self.take_answers(late)?;
        }
        let metadata = self.find_partitions().await;
        let mut by_leader = HashMap::<_, BTreeMap<_, _>>::new();
        let unanswered = self.plan.unanswered().filter(|(each, _)| !self.asked.contains(each));
        for (partition, reached) in Vec::from_iter(unanswered.map(|(each, at)| (each.clone(), at)))
        {
            match metadata.clone().and_then(|metadata| metadata.leader(&partition)) {
                Ok(leader) => _ = by_leader.entry(leader).or_default().insert(partition, reached),
                Err(error) => self.note_failure(&partition, error)?,
            }
        }

        let mut awaited = Vec::new();
        for led in by_leader.into_values() {
            awaited.extend(led.keys().next().cloned());
            self.asked.extend(led.keys().cloned());
            let (cluster, asked_during_drain) =
                (self.context.cluster.clone(), self.has_drain_begun);
            // A drain must not end below an open transaction. Its reading waits, and then names it.
            let stops_at_transactions = !asked_during_drain
                && self.config.fetch.isolation_level == IsolationLevel::ReadCommitted;
            self.lookups.spawn(async move {
                let mut held = cluster.try_held_up_to(&led).await;
                let grown = held.iter().filter(|(of, it)| {
                    stops_at_transactions && it.as_ref().is_ok_and(|held| held.end > led[of])
                });
                let grown = Vec::from_iter(grown.map(|(of, _)| of.clone()));
                for (of, stable) in cluster.try_stable_ends(&grown).await {
                    let stop = |all: Range<i64>| {
                        let end =
                            stable?.map_or(all.end, |it| it.max(led[of]).clamp(all.start, all.end));
                        Ok(all.start..end)
                    };
                    held.insert(of.clone(), held[of].clone().and_then(stop));
                }
                Answers { held, asked_during_drain }
            });
        }
        let deadline = Instant::now() + LOOKUP_WAIT;
        while awaited.iter().any(|partition| self.asked.contains(partition))
            && let Ok(Some(answers)) = timeout_at(deadline, self.lookups.join_next()).await
        {
            self.take_answers(answers)?;
        }
        self.asked.iter().for_each(|each| self.plan.note_stall(each, Stall::SlowBroker));
        self.outage.take_if(|_| self.failing.is_empty());
        Ok(())
    }

    /// Gets the metadata, and adds the partitions that are new in it.
    async fn find_partitions(&mut self) -> Result<Arc<Metadata>, client::Error> {
        let cluster = &self.context.cluster;
        let begins_drain = self.shared.drain.is_cancelled() && !self.has_drain_begun;
        let metadata = match begins_drain {
            // A cached answer could lack a partition that the drain has to cover.
            true => Arc::new(cluster.metadata().await?),
            false => cluster.recent_metadata().await?,
        };
        let mut knows_every_topic = true;
        if self.config.new_partitions && !self.has_drain_begun {
            for topic in &self.topics {
                // The partitions that are known already report an error about their topic.
                let listed = metadata.partitions(topic);
                knows_every_topic &= listed.is_ok();
                for each in listed.unwrap_or_default() {
                    self.plan.add(TopicPartition::new(&**topic, each.partition), None);
                }
            }
        }
        self.has_drain_begun |= begins_drain && knows_every_topic;
        Ok(metadata)
    }

    fn take_answers(&mut self, answers: Result<Answers, JoinError>) -> Result<()> {
        let answers = answers.map_err(|error| Error::Thread(error.to_string()))?;
        for (partition, held) in answers.held {
            self.asked.remove(&partition);
            match held {
                Ok(held) => {
                    self.failing.remove(&partition);
                    self.plan.note_held(&partition, held, answers.asked_during_drain)?;
                }
                Err(error) => self.note_failure(&partition, error)?,
            }
        }
        Ok(())
    }

    /// Returns the error if it is fatal. Otherwise the partition is asked again at the next tick.
    fn note_failure(&mut self, partition: &TopicPartition, error: client::Error) -> Result<()> {
        let policy = self.config.client.retry_policy();
        let retry = self.failing.entry(partition.clone()).or_insert_with(|| policy.start());
        if self.context.cluster.is_fatal(&error, retry) {
            return Err(error.into());
        }
        let outage = self.outage.get_or_insert_with(|| policy.start());
        outage.log_failure(&format!("find the end of {partition}"), &error);
        self.plan.note_stall(partition, Stall::Retrying(error.to_string()));
        Ok(())
    }

    fn publish(&self, failure: Option<&Error>) {
        let mut status = self.shared.status.lock();
        status.partitions = self.plan.statuses();
        status.stall = failure.map(|error| Stall::Failed(error.to_string()));
    }
}

async fn first_plan(
    config: &DirectConfig,
    cluster: &Cluster,
    topics: &BTreeSet<String>,
    offsets: BTreeMap<TopicPartition, i64>,
) -> Result<Plan> {
    let mut plan = Plan::new(config.fetch.on_gap.unwrap_or_default());
    let mut from_the_end = Vec::new();
    for topic in topics {
        let partitions = cluster.partitions(topic).await?;
        let given = Vec::from_iter(offsets.iter().filter(|(each, _)| *each.topic == **topic));
        for &(partition, offset) in &given {
            if partitions.binary_search(partition).is_err() {
                let (partition, count) = (partition.clone(), partitions.len());
                return Err(client::Error::UnknownPartition { partition, count }.into());
            }
            plan.add(partition.clone(), Some(*offset));
        }
        if given.is_empty() && config.offset_reset != OffsetReset::Smallest {
            from_the_end.extend(partitions);
        } else if given.is_empty() || config.new_partitions {
            // A partition that the offsets leave out was added after they were stored. Starting at
            // its end would lose what was written to it since.
            partitions.into_iter().for_each(|partition| plan.add(partition, None));
        }
    }
    if !from_the_end.is_empty() {
        for (partition, held) in cluster.held_offsets(&from_the_end).await? {
            plan.add(partition, Some(held.end));
        }
    }
    Ok(plan)
}
