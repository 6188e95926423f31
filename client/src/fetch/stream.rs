//! A stream of chunks to which partitions can be added, and from which they can be removed.

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures::{Stream, StreamExt};
use tokio::sync::mpsc;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::AbortOnDropHandle;

use super::budget::{Budget, StreamMemory};
use super::unpack::{FetchEvent, Queued, Unpack};
use super::{Shared, Tracker};
use crate::{Error, Fingerprint, TopicPartition};

/// Reads a changing set of partitions, in order within each, through retriable errors and leader
/// changes. [`Fetcher::stream`](super::Fetcher::stream) opens one.
///
/// It is a [`Stream`] of [`FetchEvent`]s. A partition stays in it until it is removed, or until its
/// `Finished` or `Failed` event is taken. While the stream has no partitions it yields `None`, and
/// it can be read again after one is added. Dropping it stops the fetching of its partitions.
pub struct PartitionStream {
    shared: Arc<Shared>,
    memory: Arc<StreamMemory>,
    fetches: HashMap<TopicPartition, RunningFetch>,
    fetches_started: u64,
    sender: mpsc::UnboundedSender<Queued>,
    /// Bounded by the stream's memory, of which each queued chunk holds a reservation.
    queue: mpsc::UnboundedReceiver<Queued>,
}

/// Keeps one partition's tasks running.
struct RunningFetch {
    /// Tells this fetch's events from those that an earlier fetch of the partition left queued.
    id: u64,
    /// Dropped before the task is aborted, so that the task can tell being stopped from dying.
    _stop: DropGuard,
    _task: AbortOnDropHandle<()>,
}

impl PartitionStream {
    pub(super) fn new(shared: Arc<Shared>, memory_bytes: usize) -> Self {
        let memory = Arc::new(StreamMemory::new(memory_bytes, shared.memory_freed.clone()));
        let (sender, queue) = mpsc::unbounded_channel();
        Self { shared, memory, fetches: HashMap::new(), fetches_started: 0, sender, queue }
    }

    /// Starts reading `offsets` of `partition`. A range that ends at `i64::MAX` is followed for
    /// ever, and one that ends before it starts fails with [`Error::InvertedRange`].
    ///
    /// If the partition is in the stream already it is [removed](Self::remove) first, so this is
    /// also the way to seek.
    pub fn add(&mut self, partition: TopicPartition, offsets: Range<i64>) {
        self.add_tracked(Arc::new(Tracker::new("", partition)), offsets, None);
    }

    /// Like [`add`](Self::add) for the partition of `tracker`, which can then report its status.
    ///
    /// `last_record` is a record below `offsets` that was read earlier. Nothing is delivered until
    /// it has been compared with the leader's record at that offset, which reveals a truncation.
    #[doc(hidden)]
    pub fn add_tracked(
        &mut self,
        tracker: Arc<Tracker>,
        offsets: Range<i64>,
        last_record: Option<Fingerprint>,
    ) {
        let partition = tracker.partition.clone();
        self.remove(&partition);
        tracker.note_new_fetch();
        self.fetches_started += 1;
        let (shared, id, stop) = (&self.shared, self.fetches_started, CancellationToken::new());
        let unpack = Unpack {
            shared: shared.clone(),
            tracker,
            fetch_id: id,
            memory: self.memory.clone(),
            queued: Budget::new(shared.config.queued_chunks, shared.memory_freed.clone()),
            queue: self.sender.clone(),
            last: last_record,
            stop: stop.clone(),
        };
        if offsets.start > offsets.end {
            unpack.fail(Error::InvertedRange {
                partition: partition.clone(),
                offsets: offsets.clone(),
            });
        }
        let fetched = unpack.start_cursor(offsets);
        let task = AbortOnDropHandle::new(shared.runtime.spawn(unpack.run(fetched)));
        self.fetches.insert(partition, RunningFetch { id, _stop: stop.drop_guard(), _task: task });
    }

    /// Stops reading `partition`, and returns whether it was in the stream. No further event of it
    /// is delivered. The memory of its queued chunks is freed when the stream is next read.
    pub fn remove(&mut self, partition: &TopicPartition) -> bool {
        self.fetches.remove(partition).is_some()
    }

    /// The partitions that are in the stream, in no particular order.
    pub fn partitions(&self) -> impl ExactSizeIterator<Item = &TopicPartition> {
        self.fetches.keys()
    }

    /// The next event, or `None` if the stream has no partitions. Cancelling it loses nothing.
    pub async fn next_event(&mut self) -> Option<FetchEvent> {
        self.next().await
    }
}

impl Stream for PartitionStream {
    type Item = FetchEvent;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<FetchEvent>> {
        while !(self.fetches.is_empty() && self.queue.is_empty()) {
            let queued = ready!(self.queue.poll_recv(cx));
            let Queued { fetch_id, event, .. } = queued.expect("the stream holds a sender");
            if self.fetches.get(event.partition()).is_some_and(|fetch| fetch.id == fetch_id) {
                if !matches!(event, FetchEvent::Chunk(_)) {
                    self.remove(event.partition());
                }
                return Poll::Ready(Some(event));
            }
        }
        Poll::Ready(None)
    }
}

impl fmt::Debug for PartitionStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PartitionStream").field("queued", &self.queue.len()).finish_non_exhaustive()
    }
}
