//! One partition's queue of batches.

use std::collections::VecDeque;
use std::sync::Arc;

use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;

use super::delivery::{BatchOutcome, Delivery, WriteResult};
use super::records::{Format, Records};
use super::{NewRecord, ProducerConfig, Shared};
use crate::{Error, TopicPartition};

pub(super) struct Batch {
    pub(super) records: Records,
    pub(super) opened: Instant,
    pub(super) outcome: Arc<BatchOutcome>,
    pub(super) memory: OwnedSemaphorePermit,
}

/// One partition's batches that have not left yet, oldest first.
#[derive(Default)]
pub(super) struct Batches {
    waiting: VecDeque<Batch>,
    /// The outcome and the record count of the batch that left last, which may still be under way.
    last_sent: Option<(Arc<BatchOutcome>, usize)>,
    /// Why no batch will leave any more.
    abandoned: Option<Error>,
    /// How many records have ever been pushed.
    pushed: u64,
    flush_before: Option<Instant>,
}

impl Batches {
    /// Adds `record`, and also says whether that can have changed when the oldest batch is due.
    pub(super) fn push(
        &mut self,
        partition: &TopicPartition,
        record: &NewRecord<'_>,
        memory: OwnedSemaphorePermit,
        shared: &Shared,
    ) -> Result<(Delivery, bool), Error> {
        if let Some(error) = &self.abandoned {
            return Err(error.clone());
        }
        // A record that the broker cannot take gets a batch of its own, so that it fails alone.
        let (config, format) =
            (&shared.config, Format::needed_by(record).max(*shared.format.lock()));
        let fits = |batch: &&mut Batch| {
            batch.records.format == format
                && !batch.is_full(config)
                && batch.records.len() + record.size() <= config.batch_bytes
        };
        if let Some(batch) = self.waiting.back_mut().filter(fits) {
            let delivery = batch.push(record)?;
            batch.memory.merge(memory);
            self.pushed += 1;
            return Ok((delivery, batch.is_full(config)));
        }
        let outcome = BatchOutcome::new(partition.clone(), self.pushed, shared.failures.clone());
        let (records, opened) = (Records::new(format), shared.runtime.now());
        let mut batch = Batch { records, opened, outcome, memory };
        let delivery = batch.push(record)?;
        self.waiting.push_back(batch);
        self.pushed += 1;
        Ok((delivery, true))
    }

    /// Takes the oldest batch if it is due, or else says when it will be.
    pub(super) fn pop_due(
        &mut self,
        now: Instant,
        config: &ProducerConfig,
    ) -> Result<Batch, Option<Instant>> {
        let oldest = self.waiting.front().ok_or(None)?;
        let is_closed = self.waiting.len() > 1 || oldest.is_full(config);
        let due = oldest.opened + config.linger;
        if due <= now || is_closed || self.flush_before >= Some(oldest.opened) {
            self.last_sent = Some((oldest.outcome.clone(), oldest.records.count()));
            return self.waiting.pop_front().ok_or(None);
        }
        Err(Some(due))
    }

    /// Fails every batch that is not settled, and all later records, with `error`.
    pub(super) fn abandon(&mut self, error: Error) {
        let waiting = self.waiting.drain(..).map(|batch| (batch.outcome, batch.records.count()));
        for (outcome, count) in self.last_sent.take().into_iter().chain(waiting) {
            outcome.settle(vec![WriteResult::failed(0..count, error.clone(), Vec::new())]);
        }
        self.abandoned = Some(error);
    }

    /// Makes all waiting batches due, and returns the outcome that is settled last.
    pub(super) fn flush(&mut self) -> Option<Arc<BatchOutcome>> {
        let newest = self.waiting.back();
        self.flush_before = newest.map(|batch| batch.opened);
        let last_sent = self.last_sent.as_ref().map(|(outcome, _)| outcome);
        newest.map(|batch| &batch.outcome).or(last_sent).cloned()
    }
}

impl Batch {
    fn is_full(&self, config: &ProducerConfig) -> bool {
        self.records.len() >= config.batch_bytes
            || config.batch_records.is_some_and(|most| self.records.count() >= most)
    }

    fn push(&mut self, record: &NewRecord<'_>) -> Result<Delivery, Error> {
        let index = self.records.count();
        self.records.push(record)?;
        Ok(self.outcome.delivery(index))
    }
}
