//! The task that checks and inflates one partition's replies, in order.

use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;

use kafka08_protocol::{Limits, MessageError, MessageSet, Messages, Unpacker};
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

use super::budget::{Budget, Reservation, StreamMemory};
use super::cursor::Cursor;
use super::fetched::{Fetched, ReplyMemory};
use super::plain_run::PlainRun;
use super::{OnGap, Shared, Tracker};
use crate::error::describe_divergence;
use crate::{Chunk, Error, Fingerprint, Gap, LossCause, Stall, TopicPartition};

/// Up to this size, a set is unpacked sooner than another thread could be woken for it.
const INLINE_BYTES: usize = 16 << 10;
/// Reserved for a run until its real size is known.
const LIKELY_RUN_BYTES: usize = 256 << 10;

/// What a [`PartitionStream`](super::PartitionStream) reports about one of its partitions.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum FetchEvent {
    /// The partition's next records, or a [gap](Chunk::gap) that the settings allow.
    Chunk(Chunk),
    /// The partition's range has been delivered to its end, and the partition has left the stream.
    Finished(TopicPartition),
    /// A fatal error has stopped the partition, which has left the stream. The others go on.
    Failed(TopicPartition, Error),
}

impl FetchEvent {
    /// The partition that the event is about.
    pub fn partition(&self) -> &TopicPartition {
        match self {
            Self::Chunk(Chunk { partition, .. })
            | Self::Finished(partition)
            | Self::Failed(partition, _) => partition,
        }
    }
}

/// An item in a stream's queue.
pub(super) struct Queued {
    pub(super) fetch_id: u64,
    pub(super) event: FetchEvent,
    _memory: Option<ChunkMemory>,
}

/// The reservations that a queued chunk holds: a share of its reply's, and its own for decompressed
/// bytes.
struct ChunkMemory {
    _reply: Option<Arc<ReplyMemory>>,
    _own: Option<Reservation>,
}

/// Dropping it before its partition has ended or been stopped delivers [`Error::TaskEnded`].
pub(super) struct Unpack {
    pub(super) shared: Arc<Shared>,
    pub(super) tracker: Arc<Tracker>,
    pub(super) fetch_id: u64,
    pub(super) memory: Arc<StreamMemory>,
    /// Counts the replies that the application has yet to take.
    pub(super) queued: Arc<Budget>,
    pub(super) queue: mpsc::UnboundedSender<Queued>,
    /// The last record that was delivered.
    pub(super) last: Option<Fingerprint>,
    /// Cancelled once the partition has ended, or is no longer wanted.
    pub(super) stop: CancellationToken,
}

/// What follows the handling of one [`Fetched`].
enum Next {
    Continue,
    /// Discard the cursor and all that it has fetched ahead, and fetch these offsets with a new one.
    Refetch(Range<i64>),
}

type Run = Option<Result<Messages, MessageError>>;

impl Unpack {
    /// Sends a new cursor to the partition's leader. It lives as long as the returned receiver.
    pub(super) fn start_cursor(&self, offsets: Range<i64>) -> mpsc::UnboundedReceiver<Fetched> {
        let (sender, fetched) = mpsc::unbounded_channel();
        let (tracker, policy) = (self.tracker.clone(), self.shared.retry_policy);
        let (memory, queued) = (self.memory.clone(), self.queued.clone());
        let mut cursor = Cursor::new(tracker, offsets, memory, queued, sender, policy);
        cursor.last_record = self.last.map(|last| last.offset());
        self.shared.route(cursor, None);
        fetched
    }

    pub(super) async fn run(mut self, mut fetched: mpsc::UnboundedReceiver<Fetched>) {
        // A stream that is dropped frees its memory, and would otherwise be fetched for ever.
        while let Some(item) = fetched.recv().await.filter(|_| !self.queue.is_closed()) {
            let outcome = match item {
                Fetched::Set { read_back, set, plain_run, wanted, reply_memory } => {
                    if let Err(error) = self.wait_for_permission().await {
                        return self.fail(error);
                    }
                    let reply_memory = Arc::new(reply_memory);
                    match self.compare(read_back, &wanted, &reply_memory).await {
                        Ok(Next::Continue) => {
                            self.unpack(set, plain_run, wanted, reply_memory).await
                        }
                        outcome => outcome,
                    }
                }
                Fetched::Gap { gap, queue_slot } => {
                    self.last = None;
                    let reason = match gap.is_loss() {
                        true => format!("offset {} was deleted", gap.offsets().start),
                        false => format!("the partition ends before {}", gap.offsets().start),
                    };
                    self.report(gap, reason, ChunkMemory { _reply: None, _own: Some(queue_slot) });
                    Ok(Next::Continue)
                }
                Fetched::Failed(error) => Err(error),
                Fetched::End => {
                    self.stop.cancel();
                    return self
                        .deliver(FetchEvent::Finished(self.tracker.partition.clone()), None);
                }
            };
            match outcome {
                Ok(Next::Continue) => {}
                Ok(Next::Refetch(offsets)) => fetched = self.start_cursor(offsets),
                Err(error) => return self.fail(error),
            }
        }
    }

    /// Returns at once unless the hook's grant for a read with no group has expired.
    async fn wait_for_permission(&self) -> Result<(), Error> {
        let check = || self.shared.cluster.try_check_read(&self.tracker.partition.topic);
        if check().await.is_ok() {
            return Ok(());
        }
        let is_retriable = |error: &Error| {
            self.tracker.note_fault(Stall::Retrying, error);
            error.is_retriable()
        };
        let work = format!("get permission to read {}", self.tracker.partition);
        self.shared.retry_policy.run(&work, is_retriable, check).await
    }

    /// Compares the last record that was delivered with the one that was read back, if one was.
    async fn compare(
        &mut self,
        read_back: Option<(i64, MessageSet)>,
        unread: &Range<i64>,
        reply_memory: &Arc<ReplyMemory>,
    ) -> Result<Next, Error> {
        let (Some(last), Some((offset, set))) = (self.last, read_back) else {
            return Ok(Next::Continue);
        };
        if last.offset() != offset {
            // The cursor's last record was corrupt and skipped, or compaction has removed it from
            // its batch.
            return Ok(Next::Refetch(unread.clone()));
        }
        let unpacker = set.unpack(self.limits()).within(offset..offset.saturating_add(1));
        let (run, _) = {
            let _core = self.memory.cores.acquire().await;
            next_run(unpacker, set.len() <= INLINE_BYTES).await
        };
        let partition = self.tracker.partition.clone();
        let found = match run.transpose() {
            Ok(run) => run.and_then(|run| run.last().map(Fingerprint::of_message)),
            Err(cause) if self.shared.config.skip_corrupt => {
                tracing::warn!("{partition}: cannot check whether it was truncated: {cause}");
                None
            }
            Err(cause) => return Err(Error::Corrupt { partition, cause }),
        };
        // If there is no record at the offset, and no marker, compaction has removed it.
        let is_marker =
            set.entries().next().is_some_and(|it| it.offset == offset && it.marker().is_some());
        if is_marker || found.is_some_and(|found| found != last) {
            if self.shared.config.on_gap.unwrap_or_default() == OnGap::Stop {
                return Err(Error::Diverged { partition, offset });
            }
            self.last = found;
            let gap = Gap::divergence(&partition, unread.start, unread.start);
            self.report(
                gap,
                describe_divergence(offset),
                ChunkMemory { _reply: Some(reply_memory.clone()), _own: None },
            );
        }
        Ok(Next::Continue)
    }

    async fn unpack(
        &mut self,
        set: MessageSet,
        plain_run: Option<Box<PlainRun>>,
        wanted: Range<i64>,
        reply_memory: Arc<ReplyMemory>,
    ) -> Result<Next, Error> {
        let chunk_memory =
            |own| ChunkMemory { _reply: Some(reply_memory.clone()), _own: Some(own) };
        let (memory, mut expected) = (self.memory.clone(), wanted.start);
        let mut unpacker = match plain_run.map(|run| *run) {
            Some(PlainRun { messages, rest }) => {
                expected = messages.offsets().end;
                let chunk_memory = ChunkMemory { _reply: Some(reply_memory.clone()), _own: None };
                self.deliver_messages(messages, chunk_memory);
                rest
            }
            None => set.unpack(self.limits()).within(wanted.clone()),
        };
        while !unpacker.is_finished() {
            let _core = memory.cores.acquire().await;
            let mut inflated = memory.inflated.reserve(LIKELY_RUN_BYTES).await;
            let run;
            (run, unpacker) = next_run(unpacker, set.len() <= INLINE_BYTES).await;
            match run {
                Some(Ok(messages)) => {
                    inflated.resize(messages.inflated_len());
                    expected = messages.offsets().end;
                    self.deliver_messages(messages, chunk_memory(inflated));
                }
                Some(Err(cause))
                    if self.shared.config.skip_corrupt && cause.kind.is_skippable() =>
                {
                    inflated.resize(size_of::<Queued>());
                    let resumed = cause.offset.saturating_add(1).min(wanted.end);
                    let gap =
                        Gap::loss(&self.tracker.partition, expected..resumed, LossCause::Corrupt);
                    self.report(gap, cause, chunk_memory(inflated));
                    expected = resumed;
                }
                Some(Err(cause)) => {
                    return Err(Error::Corrupt {
                        partition: self.tracker.partition.clone(),
                        cause,
                    });
                }
                None => break,
            }
        }
        Ok(Next::Continue)
    }

    fn limits(&self) -> Limits {
        self.shared.cluster.config().limits
    }

    pub(super) fn fail(&self, error: Error) {
        self.stop.cancel();
        // Dropping the fetcher is a normal end, and must not count as a failure in the metrics.
        if !self.shared.stop.is_cancelled() {
            self.tracker.note_fault(Stall::Failed, &error);
        }
        self.deliver(FetchEvent::Failed(self.tracker.partition.clone(), error), None);
    }

    fn deliver_messages(&mut self, messages: Messages, chunk_memory: ChunkMemory) {
        self.tracker.records.increment(messages.len() as u64);
        let chunk = Chunk::new(self.tracker.partition.clone(), messages);
        self.last = chunk.fingerprint().or(self.last);
        self.deliver(FetchEvent::Chunk(chunk), Some(chunk_memory));
    }

    fn report(&self, gap: Gap, reason: impl Display, chunk_memory: ChunkMemory) {
        self.tracker.gaps.increment(1);
        let Range { start, end } = gap.offsets();
        let jump = match gap {
            Gap::Loss(_) => format!("skipped offsets {start} to {}", end.saturating_sub(1)),
            Gap::Divergence(_) if end < start => format!("went back to offset {end}"),
            Gap::Divergence(_) => format!("went on at offset {end}"),
        };
        tracing::warn!("{}: {jump}: {reason}", self.tracker.partition);
        self.deliver(FetchEvent::Chunk(Chunk::of_gap(gap)), Some(chunk_memory));
    }

    fn deliver(&self, event: FetchEvent, chunk_memory: Option<ChunkMemory>) {
        let _ = self.queue.send(Queued { fetch_id: self.fetch_id, event, _memory: chunk_memory });
    }
}

impl Drop for Unpack {
    fn drop(&mut self) {
        if !self.stop.is_cancelled() && !self.queue.is_closed() {
            self.fail(Error::TaskEnded { work: format!("fetches {}", self.tracker.partition) });
        }
    }
}

async fn next_run(mut unpacker: Unpacker, is_small: bool) -> (Run, Unpacker) {
    let step = move || (unpacker.next(), unpacker);
    if is_small {
        return step();
    }
    match spawn_blocking(step).await.map_err(|error| error.try_into_panic()) {
        Ok(stepped) => stepped,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop this task too.
        Err(Err(_)) => std::future::pending().await,
    }
}
