//! The task that writes one partition's batches, one at a time.

use std::sync::Arc;

use futures::future::OptionFuture;
use kafka08_protocol::{Codec, ErrorCode};
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep_until};

use super::batch::{Batch, Batches};
use super::broker_sender::EncodedBatch;
use super::delivery::{BatchOutcome, RecordSummary, WriteResult};
use super::records::{Encoded, Records};
use super::{Delivery, NewRecord, ProducerType, Shared};
use crate::cluster::TopicLeaders;
use crate::{Error, TopicPartition};

pub(super) struct PartitionSender {
    partition: TopicPartition,
    leaders: Arc<TopicLeaders>,
    batches: Mutex<Batches>,
    changed: Notify,
}

/// The task never returns, so this is dropped only by a panic, or when the producer stops.
/// It then fails the records that are left, so that nobody waits for them for ever.
struct SenderTask {
    sender: Arc<PartitionSender>,
    shared: Arc<Shared>,
}

/// A retriable error that was still occurring when a batch reached its deadline.
struct Outage {
    error: Error,
    until: Instant,
}

impl PartitionSender {
    pub(super) fn start(
        partition: TopicPartition,
        leaders: Arc<TopicLeaders>,
        shared: Arc<Shared>,
    ) -> Arc<Self> {
        let sender = Arc::new(Self {
            partition,
            leaders,
            batches: Mutex::default(),
            changed: Notify::new(),
        });
        shared.clone().runtime.spawn(SenderTask { sender: sender.clone(), shared }.run());
        sender
    }

    pub(super) fn push(
        &self,
        record: &NewRecord<'_>,
        memory: OwnedSemaphorePermit,
        shared: &Shared,
    ) -> Result<Delivery, Error> {
        let pushed = self.batches.lock().push(&self.partition, record, memory, shared);
        let (delivery, has_due_time_changed) = pushed?;
        if shared.config.producer_type == ProducerType::Sync {
            self.flush();
        } else if has_due_time_changed {
            self.changed.notify_one();
        }
        Ok(delivery)
    }

    pub(super) fn flush(&self) -> Option<Arc<BatchOutcome>> {
        let newest = self.batches.lock().flush();
        self.changed.notify_one();
        newest
    }

    async fn run(&self, shared: &Arc<Shared>) {
        let mut outage = None;
        loop {
            let next = self.batches.lock().pop_due(Instant::now(), &shared.config);
            match next {
                Ok(batch) => outage = self.write_batch(batch, outage, shared).await,
                Err(due) => tokio::select! {
                    () = self.changed.notified() => {}
                    Some(()) = OptionFuture::from(due.map(sleep_until)) => {}
                },
            }
        }
    }

    /// Writes `batch`, halving it while the broker finds it too large, so that a record fails
    /// for its size only if it is too large by itself.
    ///
    /// Takes and returns the `outage` that outlasted the last batch, if one did.
    async fn write_batch(
        &self,
        batch: Batch,
        outage: Option<Outage>,
        shared: &Arc<Shared>,
    ) -> Option<Outage> {
        let (config, count) = (&shared.config, batch.records.count());
        let deadline = batch.opened + config.delivery_timeout;
        // Each batch that was queued during an outage would otherwise wait for a timeout of its own.
        if let Some(outage) = outage.filter(|outage| deadline <= outage.until) {
            let records = batch.records.finish(Codec::None).map(|set| summarize(&set));
            let (error, records) = (outage.error.clone(), records.unwrap_or_default());
            batch.outcome.settle(vec![WriteResult::failed(0..count, error, records)]);
            return Some(outage);
        }
        let mut parts = Vec::new();
        let mut unsent = vec![(0..count, batch.records)];
        while let Some((indexes, records)) = unsent.pop() {
            let set = match compress(records, config.codec).await {
                Ok(set) => set,
                Err(error) => {
                    parts.push(WriteResult::failed(indexes, error, Vec::new()));
                    continue;
                }
            };
            let half = indexes.len() / 2;
            match self.write(&set, deadline, shared).await {
                Ok(first_offset) => parts.push(WriteResult::written(indexes, first_offset)),
                Err(error) => {
                    match (is_too_large(&error) && half > 0).then(|| set.split(half).ok()).flatten()
                    {
                        Some([front, back]) => {
                            unsent.push((indexes.start + half..indexes.end, back));
                            unsent.push((indexes.start..indexes.start + half, front));
                        }
                        None => parts.push(WriteResult::failed(indexes, error, summarize(&set))),
                    }
                }
            }
        }
        let error = parts.last().and_then(WriteResult::error).cloned();
        let until = Instant::now();
        batch.outcome.settle(parts);
        error.filter(Error::is_retriable).map(|error| Outage { error, until })
    }

    async fn write(
        &self,
        set: &Encoded,
        deadline: Instant,
        shared: &Arc<Shared>,
    ) -> Result<Option<i64>, Error> {
        let Shared { cluster, config, .. } = &**shared;
        let time_left = deadline.saturating_duration_since(Instant::now());
        let policy = cluster.config().retry_policy().time_limit(time_left);
        let mut retry = config.max_retries.map_or(policy, |max| policy.max_retries(max)).start();
        loop {
            let attempt = async {
                let leader = self.leaders.leader(&self.partition)?;
                let is_replicated = self.leaders.may_be_replicated(&self.partition);
                let (partition, records) = (self.partition.clone(), set.clone());
                shared.dispatch(leader, EncodedBatch { partition, records, is_replicated }).await
            };
            let error = match attempt.await {
                Err(error) if !retry.is_exhausted() && !cluster.is_fatal(&error, &mut retry) => {
                    error
                }
                result => return result,
            };
            let failed = Instant::now();
            retry.log_failure(&format!("write a batch to {}", self.partition), &error);
            retry.pause().await;
            // If the lookup fails, the next attempt fails too and reports why.
            let _ = self.leaders.refresh(cluster, failed).await;
        }
    }
}

impl SenderTask {
    async fn run(self) {
        self.sender.run(&self.shared).await;
    }
}

impl Drop for SenderTask {
    fn drop(&mut self) {
        let shared = &self.shared;
        let error = shared.task_ended(format!("writes {}", self.sender.partition));
        self.sender.batches.lock().abandon(error);
    }
}

async fn compress(records: Records, codec: Codec) -> Result<Encoded, Error> {
    if codec == Codec::None {
        return Ok(records.finish(codec)?);
    }
    let compressed = spawn_blocking(move || records.finish(codec)).await;
    Ok(compressed.map_err(|_| Error::TaskEnded { work: "compresses a batch".to_owned() })??)
}

fn is_too_large(error: &Error) -> bool {
    use ErrorCode as Code;
    matches!(
        error,
        Error::Partition {
            code: Code::MESSAGE_SIZE_TOO_LARGE | Code::MESSAGE_SET_SIZE_TOO_LARGE,
            ..
        }
    )
}

fn summarize(set: &Encoded) -> Vec<RecordSummary> {
    set.unpack().iter().flatten().map(|message| RecordSummary::of(&message)).collect()
}
