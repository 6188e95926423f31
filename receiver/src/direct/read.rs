//! Fetching a batch's ranges.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::future::poll_fn;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::{FutureExt, Stream, StreamExt};
use kafka08_client::fetch::{FetchEvent, Fetcher, PartitionStream, Tracker};
use kafka08_client::{
    self as client, Chunk, Cluster, Fingerprint, Gap, LossCause, OnGap, TopicPartition,
};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::commits::Commits;
use super::{DirectConfig, OffsetRange};
use crate::block::{Pair, decode_chunk};
use crate::decode::Decoded;
use crate::record::PairDecoder;
use crate::{Error, Record, RecordError, Result};

/// How often a reading checks that the partitions still reach the ends of its ranges. If one is
/// truncated within a range, fetching gets no error and would wait for new records instead.
const END_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// The skipped ranges that are kept for the error at the end of a drain. One is enough to fail it.
const MOST_SKIPPED: usize = 1000;

/// The partitions that no longer reach the ends of their ranges, with the offsets that they hold.
type Truncated = Vec<(TopicPartition, Range<i64>)>;

/// What was decided about a batch, and what its readings have had to skip.
#[derive(Debug)]
pub(super) struct BatchRanges {
    /// Its place in its stream, from 0.
    pub(super) number: u64,
    pub(super) time_ms: u64,
    pub(super) ranges: Vec<OffsetRange>,
    pub(super) skipped: Mutex<Vec<Gap>>,
}

/// What the batches of one stream share.
pub(super) struct ReadContext {
    pub(super) cluster: Cluster,
    pub(super) may_skip: bool,
    fetcher: Fetcher,
    runtime: Handle,
    /// The reading of a partition's next range compares this record, to notice a truncation.
    last_read: Mutex<HashMap<TopicPartition, LastRead>>,
    /// The number of the first batch that could not be read, and why.
    failure: Mutex<Option<(u64, Error)>>,
    /// What any batch has skipped.
    skipped: Mutex<Vec<Gap>>,
    pub(super) commits: Mutex<Commits>,
    /// Held while offsets are stored, so that earlier ones cannot overwrite later ones.
    pub(super) storing: tokio::sync::Mutex<()>,
}

/// A batch's records, undecoded. It is a [`Stream`] of chunks, which ends after its first error.
///
/// Leader changes and other retriable errors are waited out. Dropping it stops the fetching.
#[must_use = "the records are only seen when they are taken"]
#[derive(derive_more::Debug)]
#[debug("Chunks({} partitions left)", reading.len())]
pub struct Chunks {
    context: Arc<ReadContext>,
    batch: Arc<BatchRanges>,
    fetch: PartitionStream,
    reading: HashMap<TopicPartition, Reading>,
    end_check: Option<AbortOnDropHandle<Truncated>>,
    failure: Option<Error>,
}

/// A batch's records, decoded. It is a [`Stream`], which goes on after a record that a decoder
/// refuses, and ends after [`RecordError::Unreadable`].
#[must_use = "the records are only seen when they are taken"]
#[derive(derive_more::Debug)]
#[debug("Records({chunks:?})")]
pub struct Records<K = String, V = String> {
    chunks: Chunks,
    decoder: Arc<dyn PairDecoder<K, V>>,
    current: Box<dyn Iterator<Item = Pair<K, V>> + Send + Sync>,
}

/// Where the latest batch that has been read ends in one partition.
#[derive(Clone, Copy)]
struct LastRead {
    batch: u64,
    end: i64,
    record: Fingerprint,
}

/// How far one partition has been delivered.
#[derive(Default)]
struct Reading {
    left: Range<i64>,
    last_record: Option<Fingerprint>,
    /// Its other ranges in the batch.
    later: VecDeque<Range<i64>>,
}

impl ReadContext {
    /// It must be called within a tokio runtime, on which the fetching then runs.
    pub(super) fn new(config: &DirectConfig) -> Result<Self> {
        let cluster = Cluster::new(&config.brokers, config.client.clone())?.for_checked_action();
        // Within a range only the nearest offset makes sense: the other choices would leave it.
        let may_skip = config.fetch.on_gap.unwrap_or_default() != OnGap::Stop;
        let fetch = config.fetch.clone().on_gap(may_skip.then_some(OnGap::Skip));
        Ok(Self {
            fetcher: Fetcher::keeping_connections(cluster.clone(), fetch)?,
            cluster,
            may_skip,
            runtime: Handle::current(),
            last_read: Mutex::default(),
            failure: Mutex::default(),
            skipped: Mutex::default(),
            commits: Mutex::default(),
            storing: tokio::sync::Mutex::default(),
        })
    }

    /// Fails if the batch with this number, or an earlier one, could not be read.
    pub(super) fn check_no_failure_up_to(&self, number: u64) -> Result<()> {
        match &*self.failure.lock() {
            Some((failed, error)) if *failed <= number => Err(error.clone()),
            _ => Ok(()),
        }
    }

    /// Fails if a batch could not be read, or has skipped records.
    pub(super) fn check_complete(&self) -> Result<()> {
        self.check_no_failure_up_to(u64::MAX)?;
        let skipped = self.skipped.lock().clone();
        if skipped.is_empty() { Ok(()) } else { Err(Error::RecordsMissing { skipped }) }
    }

    pub(super) fn note_skipped(&self, skipped: Gap) {
        let mut all = self.skipped.lock();
        add_once(&mut all, skipped);
        all.truncate(MOST_SKIPPED);
    }
}

impl Chunks {
    pub(super) fn new(context: Arc<ReadContext>, batch: Arc<BatchRanges>) -> Self {
        let mut reading = HashMap::<_, Reading>::new();
        for range in batch.ranges.iter().filter(|range| !range.is_empty()) {
            reading.entry(range.topic_partition()).or_default().later.push_back(range.offsets());
        }
        let (fetch, partitions) =
            (context.fetcher.stream(), Vec::from_iter(reading.keys().cloned()));
        let mut chunks = Self { context, batch, fetch, reading, end_check: None, failure: None };
        partitions.iter().for_each(|partition| chunks.begin_next_range(partition));
        chunks
    }

    /// The next chunk, or `None` once every range is read to its end. After an error, every later
    /// call returns that error. It is safe to cancel.
    pub async fn next_chunk(&mut self) -> Result<Option<Chunk>> {
        poll_fn(|cx| self.poll_chunk(cx)).await
    }

    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Chunk>>> {
        if let Some(error) = &self.failure {
            return Poll::Ready(Err(error.clone()));
        }
        self.poll_events(cx).map_err(|error| {
            let mut first = self.context.failure.lock();
            if first.as_ref().is_none_or(|(failed, _)| self.batch.number < *failed) {
                *first = Some((self.batch.number, error.clone()));
            }
            drop(first);
            (self.fetch, self.end_check) = (self.context.fetcher.stream(), None);
            self.failure.insert(error).clone()
        })
    }

    fn poll_events(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Chunk>>> {
        while !self.reading.is_empty() {
            match self.fetch.poll_next_unpin(cx) {
                Poll::Ready(Some(FetchEvent::Chunk(chunk))) => {
                    self.note_delivery(&chunk);
                    return Poll::Ready(Ok(Some(chunk)));
                }
                Poll::Ready(Some(FetchEvent::Finished(partition))) => self.finish_range(&partition),
                Poll::Ready(Some(FetchEvent::Failed(_, error))) => {
                    return Poll::Ready(Err(self.explain(error)));
                }
                Poll::Ready(Some(_)) => {}
                Poll::Ready(None) => {
                    let cause = "fetching ended before the ranges were read";
                    return Poll::Ready(Err(Error::Thread(cause.into())));
                }
                Poll::Pending => {
                    for (partition, held) in ready!(self.poll_end_check(cx))? {
                        self.handle_truncation(&partition, held)?;
                    }
                }
            }
        }
        self.end_check = None;
        Poll::Ready(Ok(None))
    }

    fn begin_next_range(&mut self, partition: &TopicPartition) {
        let Some(reading) = self.reading.get_mut(partition) else { return };
        let Some(offsets) = reading.later.pop_front() else {
            self.reading.remove(partition);
            return;
        };
        let last_read = self.context.last_read.lock().get(partition).copied();
        let adjoining = last_read.filter(|last| last.end == offsets.start);
        reading.last_record = adjoining.map(|last| last.record);
        self.fetch_range(partition, offsets);
    }

    fn fetch_range(&mut self, partition: &TopicPartition, offsets: Range<i64>) {
        let Some(reading) = self.reading.get_mut(partition) else { return };
        reading.left = offsets.clone();
        let tracker = Arc::new(Tracker::new("", partition.clone()));
        self.fetch.add_tracked(tracker, offsets, reading.last_record);
        // It was started for other ends.
        self.end_check = None;
    }

    fn note_delivery(&mut self, chunk: &Chunk) {
        let Some(reading) = self.reading.get_mut(&chunk.partition) else { return };
        reading.left.start = chunk.offsets().end;
        reading.last_record = chunk.fingerprint().or(reading.last_record);
        if let Some(gap) = &chunk.gap {
            reading.last_record = None;
            self.note_skipped(gap.clone());
        }
    }

    fn finish_range(&mut self, partition: &TopicPartition) {
        if let Some(Reading { left, last_record: Some(record), .. }) = self.reading.get(partition) {
            let read = LastRead { batch: self.batch.number, end: left.end, record: *record };
            let mut last_read = self.context.last_read.lock();
            if last_read.get(partition).is_none_or(|last| last.batch <= read.batch) {
                last_read.insert(partition.clone(), read);
            }
        }
        self.begin_next_range(partition);
    }

    fn note_skipped(&self, skipped: Gap) {
        self.context.note_skipped(skipped.clone());
        add_once(&mut self.batch.skipped.lock(), skipped);
    }

    fn explain(&self, error: client::Error) -> Error {
        match error {
            client::Error::OffsetOutOfRange { partition, offset, held } => {
                let end = self.reading.get(&partition).map_or(offset, |reading| reading.left.end);
                Error::outside_log(&partition, offset..end, held)
            }
            other => other.into(),
        }
    }

    fn poll_end_check(&mut self, cx: &mut Context<'_>) -> Poll<Result<Truncated>> {
        let check = self.end_check.get_or_insert_with(|| {
            let ends = self.reading.iter().map(|(each, reading)| (each.clone(), reading.left.end));
            let check = wait_for_truncation(self.context.cluster.clone(), ends.collect());
            AbortOnDropHandle::new(self.context.runtime.spawn(check))
        });
        let truncated = ready!(check.poll_unpin(cx));
        self.end_check = None;
        Poll::Ready(truncated.map_err(|error| Error::Thread(error.to_string())))
    }

    /// Fails, or if `on.gap` allows it, shortens the range to what the partition still holds.
    fn handle_truncation(&mut self, partition: &TopicPartition, held: Range<i64>) -> Result<()> {
        let Some(left) = self.reading.get(partition).map(|it| it.left.clone()) else {
            return Ok(());
        };
        if !self.context.may_skip {
            return Err(Error::outside_log(partition, left, held));
        }
        let end = held.end.max(left.start);
        if end < left.end {
            let lost = Gap::loss(partition, end..left.end, LossCause::Truncated);
            tracing::warn!("{lost}");
            self.note_skipped(lost);
        }
        self.fetch_range(partition, left.start..end);
        Ok(())
    }
}

/// Joins `new` to the entry that it continues. One that is there already, because the batch is being
/// read again, is left out.
fn add_once(all: &mut Vec<Gap>, new: Gap) {
    for old in all.iter_mut() {
        if *old == new {
            return;
        }
        if let (Gap::Loss(old), Gap::Loss(new)) = (old, &new)
            && (&old.partition, old.cause) == (&new.partition, new.cause)
            && (old.offsets.start..=old.offsets.end).contains(&new.offsets.start)
        {
            old.offsets.end = old.offsets.end.max(new.offsets.end);
            return;
        }
    }
    all.push(new);
}

/// Errors are left to the fetching, which meets the same ones.
async fn wait_for_truncation(cluster: Cluster, ends: BTreeMap<TopicPartition, i64>) -> Truncated {
    loop {
        sleep(END_CHECK_INTERVAL).await;
        let answers = cluster.try_held_up_to(&ends).await.into_iter();
        let answers = answers.filter_map(|(partition, held)| Some((partition, held.ok()?)));
        let truncated = Vec::from_iter(answers.filter(|(each, held)| held.end < ends[each]));
        if !truncated.is_empty() {
            return truncated;
        }
    }
}

impl Stream for Chunks {
    type Item = Result<Chunk>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if self.failure.is_some() {
            return Poll::Ready(None);
        }
        self.poll_chunk(cx).map(Result::transpose)
    }
}

impl<K: Decoded, V: Decoded> Records<K, V> {
    pub(super) fn new(chunks: Chunks, decoder: Arc<dyn PairDecoder<K, V>>) -> Self {
        Self { chunks, decoder, current: Box::new(std::iter::empty()) }
    }

    /// The next record, or `None` once every range is read to its end. After
    /// [`RecordError::Unreadable`], every later call returns that error. It is safe to cancel.
    pub async fn next_record(&mut self) -> Result<Option<Record<K, V>>, RecordError> {
        poll_fn(|cx| self.poll_record(cx)).await.transpose()
    }

    fn poll_record(&mut self, cx: &mut Context<'_>) -> Poll<Option<Pair<K, V>>> {
        loop {
            if let Some(record) = self.current.next() {
                return Poll::Ready(Some(record));
            }
            // The finished chunk is let go before the wait, so that its buffer can be used again.
            self.current = Box::new(std::iter::empty());
            let Some(chunk) = ready!(self.chunks.poll_chunk(cx)).transpose() else {
                return Poll::Ready(None);
            };
            self.current = Box::new(decode_chunk(self.decoder.clone(), chunk));
        }
    }
}

impl<K: Decoded, V: Decoded> Stream for Records<K, V> {
    type Item = Result<Record<K, V>, RecordError>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if self.chunks.failure.is_some() {
            return Poll::Ready(None);
        }
        self.poll_record(cx)
    }
}
