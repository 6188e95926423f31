//! How each record's sender learns its result, and how a failure that nobody looked at is found.

use std::fmt;
use std::future::poll_fn;
use std::ops::Range;
use std::pin::Pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker, ready};

use kafka08_protocol::Message;
use parking_lot::Mutex;

use super::failures::{FailedRecord, Failures};
use crate::{Error, TopicPartition};

/// Enough of a key to recognize its record by.
const KEPT_KEY_BYTES: usize = 64;

/// The future result of writing one record.
///
/// Dropping it does not cancel the write. If the record fails and its result was never looked at,
/// the producer's next `send` returns [`Error::EarlierRecord`].
pub struct Delivery {
    batch: Arc<BatchOutcome>,
    index: usize,
    waker_slot: Option<usize>,
    is_seen: AtomicBool,
}

/// Where a record was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Delivered {
    /// Its partition.
    pub partition: i32,
    /// Its offset; unknown with [`Acks::None`](crate::Acks::None), or if the leader of a
    /// replicated partition went away just after its first answer.
    pub offset: Option<i64>,
}

/// What became of one batch. The batch and the deliveries of its records share it.
pub(super) struct BatchOutcome {
    partition: TopicPartition,
    /// How many records the producer had queued for the partition before this batch.
    records_before: u64,
    failures: Arc<Failures>,
    /// Set while `waiting` is locked.
    results: OnceLock<Vec<WriteResult>>,
    waiting: Mutex<Waiting>,
}

#[derive(Default)]
struct Waiting {
    wakers: Vec<Waker>,
    /// The records whose deliveries were dropped before there was a result.
    dropped: Vec<Range<usize>>,
}

/// The result for consecutive records of a batch. A batch has several if it had to be split.
pub(super) struct WriteResult {
    indexes: Range<usize>,
    first_offset: Result<Option<i64>, Error>,
    /// For a failure: its number among the producer's failures.
    failure_number: u64,
    /// For a failure: what identifies each record. It is empty if the records were lost with a task.
    records: Vec<RecordSummary>,
}

pub(super) struct RecordSummary {
    key: Option<Vec<u8>>,
    value_bytes: Option<usize>,
}

impl RecordSummary {
    pub(super) fn of(message: &Message<'_>) -> Self {
        let key = message.key.map(|key| key[..key.len().min(KEPT_KEY_BYTES)].to_vec());
        Self { key, value_bytes: message.value.map(<[u8]>::len) }
    }
}

impl WriteResult {
    pub(super) fn written(indexes: Range<usize>, first_offset: Option<i64>) -> Self {
        Self { indexes, first_offset: Ok(first_offset), failure_number: 0, records: Vec::new() }
    }

    pub(super) fn failed(indexes: Range<usize>, error: Error, records: Vec<RecordSummary>) -> Self {
        Self { indexes, first_offset: Err(error), failure_number: 0, records }
    }

    pub(super) fn error(&self) -> Option<&Error> {
        self.first_offset.as_ref().err()
    }
}

impl BatchOutcome {
    pub(super) fn new(
        partition: TopicPartition,
        records_before: u64,
        failures: Arc<Failures>,
    ) -> Arc<Self> {
        let (results, waiting) = Default::default();
        Arc::new(Self { partition, records_before, failures, results, waiting })
    }

    pub(super) fn delivery(self: &Arc<Self>, index: usize) -> Delivery {
        Delivery { batch: self.clone(), index, waker_slot: None, is_seen: AtomicBool::new(false) }
    }

    /// Stores the results, unless there are some already. The producer knows of each failure before
    /// any delivery shows it.
    pub(super) fn settle(&self, mut results: Vec<WriteResult>) {
        let mut waiting = self.waiting.lock();
        if self.results.get().is_some() {
            return;
        }
        for result in &mut results {
            result.failure_number = result.error().map_or(0, |error| self.failures.note(error));
        }
        let Waiting { wakers, dropped } = std::mem::take(&mut *waiting);
        for indexes in dropped {
            self.note_unseen(&results, indexes);
        }
        self.results.get_or_init(|| results);
        drop(waiting);
        wakers.into_iter().for_each(Waker::wake);
    }

    pub(super) async fn settled(self: Arc<Self>) {
        let mut waker_slot = None;
        poll_fn(|context| self.poll_settled(context, &mut waker_slot)).await;
    }

    fn poll_settled(&self, context: &Context<'_>, waker_slot: &mut Option<usize>) -> Poll<()> {
        if self.results.get().is_some() {
            return Poll::Ready(());
        }
        let mut waiting = self.waiting.lock();
        if self.results.get().is_some() {
            return Poll::Ready(());
        }
        match *waker_slot {
            Some(slot) => waiting.wakers[slot].clone_from(context.waker()),
            None => {
                *waker_slot = Some(waiting.wakers.len());
                waiting.wakers.push(context.waker().clone());
            }
        }
        Poll::Pending
    }

    /// Notes that nobody will look at the result of record `index`.
    fn note_dropped(&self, index: usize) {
        if self.results.get().is_none() {
            let mut waiting = self.waiting.lock();
            if self.results.get().is_none() {
                match waiting.dropped.last_mut() {
                    Some(last) if last.end == index => last.end += 1,
                    _ => waiting.dropped.push(index..index + 1),
                }
                return;
            }
        }
        if let Some(results) = self.results.get() {
            self.note_unseen(results, index..index + 1);
        }
    }

    /// Tells the producer of the failures among the records `unseen`.
    fn note_unseen(&self, results: &[WriteResult], unseen: Range<usize>) {
        for result in results {
            let first = unseen.start.max(result.indexes.start);
            let count = unseen.end.min(result.indexes.end).saturating_sub(first);
            let Some(cause) = result.error().filter(|_| count > 0) else { continue };
            self.failures.note_unseen(result.failure_number, count as u64, || {
                let summary = result.records.get(first - result.indexes.start);
                FailedRecord {
                    partition: self.partition.clone(),
                    number: self.records_before + first as u64 + 1,
                    key: summary.and_then(|summary| summary.key.clone()),
                    value_bytes: summary.and_then(|summary| summary.value_bytes),
                    cause: cause.clone(),
                    others: 0,
                }
            });
        }
    }
}

impl Delivery {
    /// The result of the write, or `None` while it is in progress.
    pub fn outcome(&self) -> Option<Result<Delivered, Error>> {
        let results = self.batch.results.get()?;
        let result = results.iter().find(|result| result.indexes.contains(&self.index))?;
        self.is_seen.store(true, Relaxed);
        let step = (self.index - result.indexes.start) as i64;
        Some(result.first_offset.clone().map(|first| Delivered {
            partition: self.batch.partition.partition,
            offset: first.map(|first| first.saturating_add(step)),
        }))
    }

    /// Waits until there is an [`outcome`](Self::outcome). It may be cancelled.
    pub async fn settled(&mut self) {
        poll_fn(|context| self.batch.poll_settled(context, &mut self.waker_slot)).await;
    }
}

impl Future for Delivery {
    type Output = Result<Delivered, Error>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        ready!(this.batch.poll_settled(context, &mut this.waker_slot));
        Poll::Ready(this.outcome().expect("a batch's results cover all of its records"))
    }
}

impl Drop for Delivery {
    fn drop(&mut self) {
        if !*self.is_seen.get_mut() {
            self.batch.note_dropped(self.index);
        }
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delivery").field("partition", &self.batch.partition).finish_non_exhaustive()
    }
}
