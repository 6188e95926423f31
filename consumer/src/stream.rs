mod seeking;

use std::collections::HashMap;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::future::try_join_all;
use futures::{Stream, StreamExt, TryStreamExt};
use kafka08_client::Error::TaskEnded;
use kafka08_client::fetch::{FetchEvent, PartitionStream};
use kafka08_client::{Chunk, Record, Stall, TopicPartition};
use kafka08_protocol::Cursor;
use tokio::sync::mpsc;
use tokio::time::{Sleep, sleep};

pub use self::seeking::{SeekingEvent, SeekingStream};
use crate::member::{Notice, StreamGuard, is_unknown_to_brokers};
use crate::{ConsumerConfig, Error, Lease, Result};

/// The records of the partitions that the group assigns to one stream: the JVM's `KafkaStream`.
///
/// It lends one record at a time, with [`next_record`](Self::next_record), or is a [`Stream`] of
/// chunks, each of which is done once it is [marked](LeasedChunk::mark_done).
///
/// Once the stream is dropped and its chunks are done, its partitions go to the member's other
/// streams of that topic. If there are none, they go to other members.
///
/// Retriable errors are retried internally. An error that names a partition stops only that
/// partition. Any other error, except a timeout, ends the stream. A stream that is not read delays
/// only its own partitions, not other streams or rebalances.
#[derive(Debug)]
pub struct MessageStream {
    topic: Option<Arc<str>>,
    notices: mpsc::UnboundedReceiver<Notice>,
    fetches: PartitionStream,
    partitions: HashMap<TopicPartition, OwnedPartition>,
    current: Option<CurrentChunk>,
    /// `None` if the caller keeps track of its work itself.
    guard: Option<Arc<StreamGuard>>,
    timeout: Option<Duration>,
    timer: Option<Pin<Box<Sleep>>>,
}

/// A chunk, with the lease under which to commit it.
///
/// It is done only when it is marked. If it has records, and its lease and all clones of that are
/// dropped before then, the stream gives [`Error::ChunkDropped`] unless the partition was revoked.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LeasedChunk {
    /// The records.
    pub chunk: Chunk,
    /// The lease under which they were read.
    pub lease: Lease,
}

impl LeasedChunk {
    /// Marks this chunk as done, and no other. Chunks may be marked in any order, from any thread.
    pub fn mark_done(&self) -> Result<()> {
        self.lease.mark_range_done(self.chunk.offsets())
    }
}

#[derive(Debug)]
struct OwnedPartition {
    lease: Lease,
    /// Whether a fetch has been started since delivery last stopped. It stays true after a fatal
    /// error, so that the partition is not fetched again.
    is_started: bool,
}

/// The chunk that is being lent.
#[derive(Debug)]
struct CurrentChunk {
    lease: Lease,
    rest: Cursor,
    /// The offset that follows the chunk.
    end: i64,
}

impl MessageStream {
    pub(crate) fn new(
        topic: Option<&str>,
        (notices, guard): (mpsc::UnboundedReceiver<Notice>, StreamGuard),
        fetches: PartitionStream,
        config: &ConsumerConfig,
    ) -> Self {
        Self {
            topic: topic.map(Arc::from),
            notices,
            fetches,
            partitions: HashMap::new(),
            current: None,
            guard: Some(Arc::new(guard)),
            timeout: config.timeout,
            timer: None,
        }
    }

    /// The stream's topic, or `None` if it may have several.
    pub fn topic(&self) -> Option<&str> {
        self.topic.as_deref()
    }

    /// Lends the next record, or gives `None` once the consumer has closed. With auto commit, the
    /// record before it is then done. Cancelling this loses nothing.
    ///
    /// A gap that the settings allow is logged, and fails a [drain](crate::Consumer::drain_target).
    #[inline]
    pub async fn next_record(&mut self) -> Result<Option<Record<'_>>> {
        let is_open = self.can_lend() || poll_fn(|cx| self.poll_lendable(cx)).await?;
        Ok(if is_open { self.lend() } else { None })
    }

    /// The next chunk, or `None` once the consumer has closed. Cancelling this loses nothing.
    pub async fn next_chunk(&mut self) -> Result<Option<LeasedChunk>> {
        self.try_next().await
    }

    /// Marks every record that this stream has lent as done, the last one included, and commits what
    /// is done in its partitions. It finishes no chunk. Partitions that have been lost are left out.
    /// Cancelling does not stop it.
    pub fn commit_all_lent(&self) -> impl Future<Output = Result<()>> + use<> {
        let commits = try_join_all(self.partitions.values().map(|owned| {
            owned.lease.mark_all_lent_done();
            owned.lease.commit_unless_ended()
        }));
        async { commits.await.map(drop) }
    }

    /// For a caller that keeps track of its own work, and finishes it with
    /// [`Lease::mark_all_done_before`]: dropping a chunk or the stream then has no effect. Call it
    /// before reading.
    #[doc(hidden)]
    #[must_use]
    pub fn untracked(mut self) -> Self {
        self.guard.take().and_then(Arc::into_inner).into_iter().for_each(StreamGuard::disarm);
        self
    }

    #[inline]
    pub(crate) fn can_lend(&self) -> bool {
        matches!(&self.current, Some(CurrentChunk { lease, rest, .. })
            if !rest.is_finished() && lease.is_delivering())
    }

    #[inline]
    pub(crate) fn lend(&mut self) -> Option<Record<'_>> {
        let CurrentChunk { lease, rest, .. } = self.current.as_mut()?;
        let message = rest.advance()?;
        lease.lend(message.offset.saturating_add(1));
        Some(Record::new(lease.partition(), message))
    }

    pub(crate) fn poll_lendable(&mut self, cx: &mut Context<'_>) -> Poll<Result<bool>> {
        loop {
            let Some(LeasedChunk { chunk, lease }) = ready!(self.poll_chunk(cx, true))? else {
                return Poll::Ready(Ok(false));
            };
            if !chunk.messages.is_empty() {
                let end = chunk.offsets().end;
                self.current =
                    Some(CurrentChunk { lease, rest: chunk.messages.into_cursor(), end });
                return Poll::Ready(Ok(true));
            }
            lease.take_back();
            chunk.gap.inspect(|_| lease.commit_past_gap());
        }
    }

    fn poll_chunk(
        &mut self,
        cx: &mut Context<'_>,
        is_lent: bool,
    ) -> Poll<Result<Option<LeasedChunk>>> {
        let mut candidate = self.take_back();
        loop {
            if let Some(leased) = candidate.take().filter(|leased| self.hand_out(leased, is_lent)) {
                return Poll::Ready(Ok(Some(leased)));
            }
            while let Poll::Ready(notice) = self.notices.poll_recv(cx) {
                match notice {
                    Some(Notice::Changed(lease)) => self.follow(lease),
                    Some(Notice::ChunkDropped(lease)) => self.stop_at_dropped_chunk(&lease)?,
                    Some(Notice::Failed(error)) => return Poll::Ready(Err(error)),
                    None => return Poll::Ready(Ok(None)),
                }
            }
            let Poll::Ready(Some(event)) = self.fetches.poll_next_unpin(cx) else {
                return self.poll_timeout(cx).map(Err);
            };
            let Some(owned) = self.partitions.get(event.partition()) else { continue };
            let lease = owned.lease.clone();
            match event {
                FetchEvent::Chunk(chunk) => candidate = Some(LeasedChunk { chunk, lease }),
                // The member has just left and stopped its fetcher. The next notice says why.
                FetchEvent::Failed(_, TaskEnded { .. }) if lease.is_ended() => {}
                FetchEvent::Failed(partition, error) if is_unknown_to_brokers(&error) => {
                    tracing::warn!(
                        "{partition} is in ZooKeeper but not in the brokers' metadata, and will \
                         be retried; its only replica may be down, or its deletion pending"
                    );
                    self.partitions.remove(&partition);
                    self.follow(lease);
                }
                FetchEvent::Failed(_, error) => return Poll::Ready(Err(error.into())),
                _ => {}
            }
        }
    }

    /// Ends the lending of the current chunk, and returns any of its records that the application has
    /// not seen.
    fn take_back(&mut self) -> Option<LeasedChunk> {
        let CurrentChunk { lease, rest, end } = self.current.take()?;
        if rest.is_finished() {
            lease.lend(end);
        }
        lease.take_back();
        let unseen = (!rest.is_finished()).then(|| rest.into_rest())?;
        Some(LeasedChunk { chunk: Chunk::new(lease.partition().clone(), unseen), lease })
    }

    fn hand_out(&mut self, LeasedChunk { chunk, lease }: &LeasedChunk, is_lent: bool) -> bool {
        let first = chunk.messages.iter().next().filter(|_| is_lent);
        let next_offset = first.map_or(chunk.offsets().end, |first| first.offset.saturating_add(1));
        if !lease.hand_out(next_offset, is_lent, chunk.gap.as_ref()) {
            self.partitions
                .entry(chunk.partition.clone())
                .and_modify(|owned| owned.is_started = false);
            self.fetches.remove(&chunk.partition);
            return false;
        }
        lease.note_chunk(chunk);
        if let Some((gap, guard)) = chunk.gap.as_ref().zip(self.guard.as_ref()) {
            guard.note_gap(gap.clone());
        }
        self.timer = None;
        true
    }

    /// No commit can pass a dropped chunk, so the records behind it would all be processed twice.
    fn stop_at_dropped_chunk(&mut self, lease: &Lease) -> Result<()> {
        self.guard.iter().for_each(|guard| guard.forget_dropped_chunks(lease));
        lease.check_no_chunk_dropped().inspect_err(|error| {
            self.fetches.remove(lease.partition());
            lease.report_stall(Some(Stall::Failed(error.to_string())));
        })
    }

    /// Starts or stops fetching, as the state of `lease` requires.
    fn follow(&mut self, lease: Lease) {
        let partition = lease.partition().clone();
        let running = self.partitions.remove(&partition).filter(|owned| owned.lease == lease);
        let is_ended = lease.is_ended();
        let is_started = !is_ended && lease.is_delivering();
        if !is_started {
            self.fetches.remove(&partition);
        } else if !running.is_some_and(|owned| owned.is_started) {
            let next = lease.delivered_offset();
            let last_record = lease.fingerprint_before(next);
            self.fetches.add_tracked(lease.tracker(), next..i64::MAX, last_record);
        }
        if !is_ended {
            self.partitions.insert(partition, OwnedPartition { lease, is_started });
        }
    }

    fn poll_timeout(&mut self, cx: &mut Context<'_>) -> Poll<Error> {
        let Some(timeout) = self.timeout else { return Poll::Pending };
        ready!(self.timer.get_or_insert_with(|| Box::pin(sleep(timeout))).as_mut().poll(cx));
        self.timer = None;
        Poll::Ready(Error::Timeout(timeout))
    }
}

impl Stream for MessageStream {
    type Item = Result<LeasedChunk>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let mut next = ready!(self.poll_chunk(cx, false)).transpose();
        if let (Some(Ok(LeasedChunk { chunk, lease })), Some(guard)) = (&mut next, &self.guard) {
            *lease = lease.guarding(chunk, guard.clone());
        }
        Poll::Ready(next)
    }
}
