//! Mirroring one partition for as long as a member owns it.

use std::convert::Infallible;
use std::ops::Range;
use std::pin::pin;
use std::time::Duration;

use kafka08_client::retry::RetryState;
use kafka08_client::{Chunk, Fingerprint, LossCause, RetryPolicy, Stall};
use kafka08_protocol::{Codec, Timestamp};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};

use super::batch::{Cutter, Queue, describe_padding};
use super::memory::{LookupLimit, Memory, Reservation};
use super::resume::{Found, GroupPosition, Policy, Resume, find};
use super::tail::{Last, describe_repeats};
use super::writer::Writer;
use super::{Interruption, IsOwner, Restarts, TargetPartition, TargetTopics};
use crate::clusters::Clusters;
use crate::history::StoredHistory;
use crate::origin::{Origins, TopicPair};
use crate::{CopyError, History, Refusal};

/// A partition whose append takes longer gives up the records that it has read ahead, so that a
/// slow broker does not take the memory of the other brokers' partitions.
const SLOW_APPEND: Duration = Duration::from_secs(3);
/// How often an idle partition makes sure that the target still ends where it did.
const IDLE_CHECK_INTERVAL: Duration = Duration::from_secs(30);
/// Deleting a topic, creating it again and writing to it takes longer. Records that arrive after such a
/// pause may be the new topic's, since a member that was frozen hears of that from ZooKeeper too late.
const RECREATION_TIME: Duration = Duration::from_millis(200);

/// A partition's chunks since a seek. An error is the last item.
pub(crate) type Inbox = mpsc::UnboundedReceiver<Arrival>;
pub(crate) type Arrival = Result<(Chunk, Reservation), ReadFailure>;

/// Why reading the source has stopped.
#[derive(Debug)]
pub(crate) enum ReadFailure {
    /// Retention has deleted the next offset.
    Deleted,
    /// The source no longer has the records that it had from this offset on.
    Diverged(i64),
    Other(kafka08_client::Error),
}

/// A member's ownership of a partition.
pub(crate) trait Claim: Send + Sync {
    fn is_owner(&self) -> IsOwner;

    fn group_position(&self) -> GroupPosition;

    /// Reads from `offset`, and makes that the group's offset.
    fn seek(&self, offset: i64, last: Option<Fingerprint>) -> Inbox;

    /// Stops reading until the next seek.
    fn suspend(&self);

    /// Every record before `next` is on the target, or stored as skipped.
    fn advance(&self, next: i64);

    /// Counts a batch that the target has acknowledged. `offsets` are the source's.
    fn count(&self, offsets: Range<i64>, records: usize, bytes: usize);

    fn report_stall(&self, stall: Option<Stall>);
}

/// What all partitions of a member share.
#[derive(Debug)]
pub(crate) struct Shared {
    pub(crate) policy: Policy,
    pub(crate) codec: Option<Codec>,
    pub(crate) retries: RetryPolicy,
    /// The target's `socket.timeout.ms`.
    pub(crate) socket_timeout: Duration,
    pub(crate) origins: Origins,
    pub(crate) memory: Memory,
    pub(crate) lookups: LookupLimit,
}

pub(crate) struct PartitionCopy<'a, C, T> {
    clusters: &'a C,
    topics: &'a T,
    target: &'a dyn TargetPartition,
    claim: &'a dyn Claim,
    shared: &'a Shared,
    retry: RetryState,
    stored: StoredHistory,
    /// A truncation that reading has shown, until it is stored.
    truncated: Option<Range<i64>>,
    /// How many of the history's skips this claim has logged.
    skips_logged: usize,
    has_logged_repeats: bool,
}

/// What has been read since a seek.
struct Reading {
    inbox: Inbox,
    queue: Queue,
    /// The offset after the last chunk.
    read_to: i64,
    /// What stopped the reading, after the records in the queue.
    failure: Option<ReadFailure>,
    keeps_offsets: bool,
}

impl<'a, C: Clusters, T: TargetTopics> PartitionCopy<'a, C, T> {
    pub(crate) fn new(
        clusters: &'a C,
        topics: &'a T,
        target: &'a dyn TargetPartition,
        claim: &'a dyn Claim,
        shared: &'a Shared,
    ) -> Self {
        let (mut retry, stored) = (shared.retries.start(), StoredHistory::default());
        // Time counts from the first failure, which may come long after the claim.
        retry.reset();
        Self {
            clusters,
            topics,
            target,
            claim,
            shared,
            retry,
            stored,
            truncated: None,
            skips_logged: 0,
            has_logged_repeats: false,
        }
    }

    /// Copies until an error is fatal. It is safe to cancel at any point, as the process may be
    /// killed at any point.
    pub(crate) async fn run(mut self) -> CopyError {
        let work = format!("mirror {}", self.target.partition());
        let mut restarts = Restarts::new(self.shared.socket_timeout);
        loop {
            let Err(interruption) = self.resume_and_follow().await;
            self.claim.suspend();
            let interruption = match restarts.allow(self.target.partition(), interruption) {
                Ok(retriable) => retriable,
                Err(error) => return error,
            };
            self.claim.report_stall(Some(match &interruption {
                Interruption::Failed(CopyError::Source(error)) => {
                    Stall::Retrying(error.to_string())
                }
                other => Stall::Target(other.to_string()),
            }));
            self.retry.log_failure(&work, &interruption);
            self.retry.pause().await;
        }
    }

    async fn resume_and_follow(&mut self) -> Result<Infallible, Interruption> {
        let Shared { policy, codec, memory, lookups, origins, .. } = self.shared;
        let partition = self.target.partition();
        if let Some(offsets) = self.truncated.clone() {
            self.stored = self.clusters.read_history(partition).await?;
            if let Some(mut history) = self.stored.history.clone() {
                history.note_truncation(offsets);
                self.store(&history).await?;
            }
            self.truncated = None;
        }
        let (pair, rules) = origins.claim(self.clusters, self.topics, partition).await?;
        let found = find(self.clusters, &pair, partition, policy, self.claim.group_position());
        let Found { resume, refusal, held, tail, stored } = lookups.run(found).await?;
        let Resume { next, last, pads, mut history, .. } = resume;
        history.note_times(next, policy.keeps_times);
        // Every writer stores a history, or that it is a load, before its first batch.
        let is_first = stored.version.is_none() && pair.target.loads(partition).next().is_none();
        self.stored = stored;
        self.store(&history).await?;
        refusal.map_or(Ok(()), |refusal| Err(self.refused(refusal)))?;
        if let Some(offsets) = history.repeated.clone()
            && !std::mem::replace(&mut self.has_logged_repeats, true)
        {
            tracing::warn!("{partition}: {}", describe_repeats(&offsets));
        }

        let cutter = Cutter::new(rules, *codec, policy.keeps_times);
        let (is_owner, id) = (self.claim.is_owner(), pair.target.id());
        let mut writer = Writer::new(self.target, memory, is_owner, cutter, id, tail, is_first);
        if pads {
            self.pad(&mut writer, next).await?;
            history.is_written = true;
            self.store(&history).await?;
        }
        // After a truncation that was skipped, the source may not have grown back to `next` yet.
        let is_shorter = history.has_skipped(next - 1, LossCause::OffsetsReused);
        let read_to = if is_shorter { next.min(held.end) } else { next };
        let inbox = self.claim.seek(read_to, last);
        let keeps_offsets = policy.keeps_offsets;
        let reading =
            Reading { inbox, queue: Queue::default(), read_to, failure: None, keeps_offsets };
        self.follow(&pair, writer, reading, history, next).await
    }

    /// Fills the target up to `goal`, and deletes the filling.
    async fn pad(&mut self, writer: &mut Writer<'_>, goal: i64) -> Result<(), Interruption> {
        let partition = self.target.partition();
        if writer.end() < goal {
            tracing::info!(
                "{partition}: writing {}",
                describe_padding(goal.abs_diff(writer.end()))
            );
        }
        while writer.end() < goal {
            let padding = format!("padded to offset {} of {goal}", writer.end());
            self.claim.report_stall(Some(Stall::Target(padding)));
            writer.wait_for_quota(|delay| self.report_throttle(delay)).await;
            self.shared.memory.wait_until_below_limit().await;
            let records = writer.cutter.padding(goal - writer.end())?;
            writer.append(records, Codec::Gzip, Last::Padding).await?;
            self.retry.reset();
        }
        self.target.delete_before(goal).await?;
        if self.clusters.source_offsets(partition).await?.start > goal {
            return Err(Interruption::outdated("the source's first offset moved during padding"));
        }
        Ok(())
    }

    /// Copies the records from `next` on, as they arrive.
    async fn follow(
        &mut self,
        pair: &TopicPair,
        mut writer: Writer<'_>,
        mut reading: Reading,
        mut history: History,
        mut next: i64,
    ) -> Result<Infallible, Interruption> {
        let policy = &self.shared.policy;
        self.claim.report_stall(None);
        let (mut is_throttled, mut arrived_to, mut last_arrival) = (false, reading.read_to, None);
        loop {
            reading.take_arrived(&mut history).map_err(|it| self.refused(it))?;
            if std::mem::replace(&mut arrived_to, reading.read_to) != reading.read_to {
                let before = last_arrival.replace(Instant::now());
                if before.is_none_or(|before| before.elapsed() > RECREATION_TIME) {
                    self.confirm_source(pair).await?;
                }
            }
            reading.queue.remove_before(next);
            let is_waiting = !reading.queue.is_empty() && self.target.write_delay().is_some();
            if std::mem::replace(&mut is_throttled, is_waiting) && !is_waiting {
                self.claim.report_stall(None);
            }
            if reading.queue.is_empty() {
                next = next.max(reading.read_to);
                history.note_position(next, writer.end());
                self.store(&history).await?;
                self.claim.advance(reading.read_to);
                if let Some(failure) = reading.failure.take() {
                    return Err(self.explain(failure, next));
                }
                match timeout(IDLE_CHECK_INTERVAL, reading.wait(&mut history)).await {
                    Ok(arrived) => arrived.map_err(|it| self.refused(it))?,
                    Err(_) => writer.check_end().await?,
                }
                self.retry.reset();
                continue;
            }

            if is_waiting {
                // What is already copied must not wait to be stored.
                self.store(&history).await?;
                writer.wait_for_quota(|delay| self.report_throttle(delay)).await;
            }
            let kept_offset = policy.keeps_offsets.then_some(writer.end());
            let skips = |offset: i64, cause| {
                history.has_skipped(offset, cause)
                    || (policy.skips_rejected && history.skip(offset..offset + 1, cause).is_ok())
            };
            let cut = writer.cutter.cut(&reading.queue, next, kept_offset, skips)?;
            // A skip is stored before any later record can hide it.
            self.store(&history).await?;
            cut.refusal.map_or(Ok(()), |refusal| Err(self.refused(refusal)))?;
            if let Some((first, last)) = cut.span {
                let (records, latest) = (cut.records.record_count(), cut.records.max_timestamp());
                let times = &mut writer.cutter.rules.times;
                if cut.first_timed.is_some()
                    && times.retention_for(latest, Timestamp::now().millis).is_some()
                {
                    *times =
                        Box::pin(self.topics.keep_since(&self.target.partition().topic, latest))
                            .await?;
                }
                let mut append = pin!(writer.append(cut.records, cut.codec, Last::Copy(last)));
                let sent = match timeout(SLOW_APPEND, &mut append).await {
                    Ok(sent) => sent?,
                    Err(_) => {
                        drop(reading);
                        self.claim.suspend();
                        let slow = "its leader is slow to acknowledge a batch";
                        self.claim.report_stall(Some(Stall::Target(slow.to_owned())));
                        if let Some(bytes) = append.await? {
                            self.claim.count(first..last.offset() + 1, records, bytes);
                        }
                        return Err(Interruption::outdated(slow));
                    }
                };
                let Some(bytes) = sent else { continue };
                self.claim.count(first..last.offset() + 1, records, bytes);
                history.is_written = true;
            }
            next = cut.next;
            history.note_position(next, writer.end());
            self.claim.advance(next);
            self.retry.reset();
        }
    }

    /// Fails unless the source's topic is still the one of `pair`, and has not been cut over. A
    /// cut-over waits for a pause, so no record that comes after it is copied.
    async fn confirm_source(&self, pair: &TopicPair) -> Result<(), Interruption> {
        let topic = &pair.source.topic;
        let (source, target) =
            tokio::try_join!(self.clusters.source_topic(topic), self.clusters.topic_state(topic))?;
        match source {
            _ if target.cut_over.is_some() => {
                Err(CopyError::CutOver { topic: topic.clone() }.into())
            }
            Some(now) if now.is_same_as(&pair.source) => Ok(()),
            _ => Err(Interruption::outdated("the topic was deleted on the source")),
        }
    }

    /// Stores `history` if it has changed, and logs its new skips.
    async fn store(&mut self, history: &History) -> Result<(), Interruption> {
        if self.stored.history.as_ref() != Some(history) {
            if !self.claim.is_owner()() {
                return Err(Interruption::outdated("the partition may be another member's"));
            }
            let (partition, version) = (self.target.partition(), self.stored.version);
            let version = self.clusters.write_history(partition, history, version).await?;
            if version.is_none() {
                return Err(Interruption::outdated("its history in ZooKeeper has changed"));
            }
            self.stored = StoredHistory { history: Some(history.clone()), version };
        }
        for skip in history.skipped.iter().skip(self.skips_logged) {
            tracing::warn!("{}: {skip}", self.target.partition());
        }
        self.skips_logged = history.skipped.len();
        Ok(())
    }

    /// What follows from an error in reading, once everything before `next` is copied. Whether a gap
    /// is a loss is decided on starting over, since another member may have copied the records.
    fn explain(&mut self, failure: ReadFailure, next: i64) -> Interruption {
        self.truncated = match failure {
            ReadFailure::Deleted => None,
            ReadFailure::Diverged(first) => Some(first..next),
            ReadFailure::Other(error) => return error.into(),
        };
        Interruption::outdated("the source no longer has the offset that was being read")
    }

    fn report_throttle(&self, delay: Duration) {
        let throttled = format!("its quota throttles this client for {:.1} s", delay.as_secs_f64());
        self.claim.report_stall(Some(Stall::Target(throttled)));
    }

    fn refused(&self, refusal: Refusal) -> Interruption {
        refusal.of(self.target.partition()).into()
    }
}

impl From<kafka08_client::Error> for ReadFailure {
    fn from(error: kafka08_client::Error) -> Self {
        use kafka08_client::Error::{Diverged, OffsetOutOfRange};
        match error {
            OffsetOutOfRange { offset, held, .. } if offset < held.start => Self::Deleted,
            OffsetOutOfRange { held, .. } => Self::Diverged(held.end),
            Diverged { offset, .. } => Self::Diverged(offset),
            other => Self::Other(other),
        }
    }
}

impl Reading {
    fn take_arrived(&mut self, history: &mut History) -> Result<(), Refusal> {
        while let Ok(arrived) = self.inbox.try_recv() {
            self.take(arrived, history)?;
        }
        Ok(())
    }

    /// Waits for the next chunk. If the member stops reading instead, it also ends this task.
    async fn wait(&mut self, history: &mut History) -> Result<(), Refusal> {
        match self.inbox.recv().await {
            Some(arrived) => self.take(arrived, history),
            None => std::future::pending().await,
        }
    }

    fn take(&mut self, arrived: Arrival, history: &mut History) -> Result<(), Refusal> {
        match arrived {
            Ok((chunk, held)) => {
                // The fetch stops at every other kind of gap.
                if chunk.gap.is_some() {
                    history.skip(chunk.offsets(), LossCause::Corrupt)?;
                }
                if let Some(offsets) = chunk.messages.transaction_offsets().next() {
                    if self.keeps_offsets {
                        return Err(Refusal::Transactional { offset: offsets.start });
                    }
                    history.has_transactions = true;
                }
                self.read_to = chunk.offsets().end;
                self.queue.push(chunk.messages, held);
            }
            Err(failure) => self.failure = Some(failure),
        }
        Ok(())
    }
}
