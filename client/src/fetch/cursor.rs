//! One partition's fetch position, and how each reply moves it.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use kafka08_protocol::api::FetchedPartition;
use kafka08_protocol::{BatchHeader, DecodeErrorKind, ErrorCode, Extent, Limits, MessageSet};
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::budget::{Budget, Reservation, StreamMemory};
use super::conversion::{
    EmptyReply, cut_entry_bytes, explain_empty_reply, from_offset, without_repeat,
};
use super::fetched::{Fetched, ReplyMemory};
use super::plain_run::PlainRun;
use super::size::FetchSize;
use super::{FetchConfig, OnGap, Tracker};
use crate::retry::RetryState;
use crate::{Error, Gap, RetryPolicy, TopicPartition};

/// While no request covers a partition, its leader could change and change back unnoticed, and
/// truncate it. After this long, its last record is fetched again and compared.
const LONGEST_UNWATCHED: Duration = Duration::from_secs(1);
/// The least that is worth asking for.
const SMALLEST_FETCH: usize = 1 << 10;

pub(super) struct Cursor {
    pub(super) partition: TopicPartition,
    pub(super) tracker: Arc<Tracker>,
    /// From the next offset to fetch, to where reading ends.
    pub(super) offsets: Range<i64>,
    /// Whether the leader is known to hold more.
    pub(super) is_behind: bool,
    /// Whether it has had neither a reply nor an error yet, so that it may be behind.
    pub(super) is_new: bool,
    /// When new records were last requested. The partition that has waited longest goes first, and
    /// a check of the last record that brings no new ones does not count.
    pub(super) last_turn: Instant,
    /// Until when a request covered this partition. A leader change before then would have shown as
    /// an error.
    pub(super) watched_until: Instant,
    /// The offset of the last record that was passed on.
    pub(super) last_record: Option<i64>,
    step: Step,
    /// The high watermark in the last reply.
    known_end: i64,
    /// How many bytes of the last reply each of its offsets took.
    bytes_per_offset: usize,
    /// Held while a worker has this cursor. The number of its clones is that worker's load.
    pub(super) worker_share: Option<Arc<()>>,
    pub(super) retry: RetryState,
    pub(super) size: FetchSize,
    /// The stored batch that the fetch has grown for, if the broker sent none of it.
    awaited_batch: Option<BatchHeader>,
    memory: Arc<StreamMemory>,
    /// Counts the replies that the application has yet to take.
    queued: Arc<Budget>,
    unpack: mpsc::UnboundedSender<Fetched>,
}

/// What a cursor asks for next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    /// New records.
    Read,
    /// The last record again, which has this offset.
    Check(i64),
    /// The last record is above the high watermark. Either the leader is new and will catch up, or
    /// the log was truncated, and then a fetch of new records is out of range. None is passed on.
    FindEnd,
}

/// One partition's part of a Fetch request, with the memory reserved for its reply.
pub(super) struct PartitionRequest {
    pub(super) offset: i64,
    pub(super) max_bytes: usize,
    bytes: Reservation,
    queue_slot: Reservation,
}

/// What a cursor made of its part of a reply.
pub(super) enum Accepted {
    Done,
    /// No record came. Give [`Cursor::accept_batches`] what the broker stores at that offset.
    NeedsBatches(PartitionRequest),
}

/// Why a cursor cannot be in a request now.
pub(super) enum Blocked {
    QueueFull,
    NoMemory,
}

impl Cursor {
    pub(super) fn new(
        tracker: Arc<Tracker>,
        offsets: Range<i64>,
        memory: Arc<StreamMemory>,
        queued: Arc<Budget>,
        unpack: mpsc::UnboundedSender<Fetched>,
        policy: RetryPolicy,
    ) -> Self {
        let mut retry = policy.start();
        // Time counts from the first failure, which may come long after the first request.
        retry.clear_failures();
        memory.partition_count.fetch_add(1, Relaxed);
        Self {
            partition: tracker.partition.clone(),
            tracker,
            offsets,
            is_behind: false,
            is_new: true,
            last_turn: Instant::now(),
            watched_until: Instant::now(),
            last_record: None,
            step: Step::Read,
            known_end: 0,
            bytes_per_offset: 0,
            worker_share: None,
            retry,
            size: FetchSize::default(),
            awaited_batch: None,
            memory,
            queued,
            unpack,
        }
    }

    /// Whether it has reached its end, failed with a fatal error, or is no longer wanted.
    pub(super) fn is_finished(&self) -> bool {
        self.offsets.is_empty() || self.unpack.is_closed()
    }

    /// Makes it check its last record before it reads on.
    pub(super) fn require_check(&mut self) {
        self.step = self.last_record.map_or(Step::Read, Step::Check);
    }

    pub(super) fn is_checking(&self) -> bool {
        self.step != Step::Read
    }

    /// Whether it has fetched all that its leader is known to hold.
    pub(super) fn has_caught_up(&self) -> bool {
        !(self.is_new || self.is_behind || self.is_checking())
    }

    pub(super) fn prepare_request(
        &mut self,
        config: &FetchConfig,
        now: Instant,
    ) -> Result<PartitionRequest, Blocked> {
        if self.step == Step::Read && now > self.watched_until + LONGEST_UNWATCHED {
            self.require_check();
        }
        self.reserve(config, now)
            .inspect(|_| self.tracker.note_asking(config.max_wait))
            .inspect_err(|_| self.tracker.note_not_asking())
    }

    fn reserve(&self, config: &FetchConfig, now: Instant) -> Result<PartitionRequest, Blocked> {
        // Check the queue before reserving memory. Releasing a reservation would wake this same
        // worker, which would then spin.
        if self.queued.is_used_up() {
            return Err(Blocked::QueueFull);
        }
        // A partition that has caught up holds its reservation for as long as the broker waits for
        // data. Such partitions share a quarter of the memory, so that all fit into one request and
        // busy partitions get the rest.
        let sharers = if self.is_behind { 1 } else { self.memory.partition_count.load(Relaxed) };
        let share = (self.memory.fetched.capacity() / 4 / sharers).max(SMALLEST_FETCH);
        let max_bytes = self.size.choose(share.min(config.fetch_bytes(self.backlog_bytes())), now);
        let offset = if let Step::Check(offset) = self.step { offset } else { self.offsets.start };
        let bytes = self.memory.fetched.try_reserve(max_bytes).ok_or(Blocked::NoMemory)?;
        let queue_slot = self.queued.try_reserve(1).ok_or(Blocked::QueueFull)?;
        Ok(PartitionRequest { offset, max_bytes, bytes, queue_slot })
    }

    /// An estimate of what the leader is known to hold of the offsets that are still wanted.
    fn backlog_bytes(&self) -> usize {
        let offsets = self.known_end.min(self.offsets.end).saturating_sub(self.offsets.start);
        usize::try_from(offsets).unwrap_or_default().saturating_mul(self.bytes_per_offset)
    }

    /// Passes the reply to `requested` on, and moves past it. An error is for `route` to deal with.
    pub(super) fn accept(
        &mut self,
        requested: PartitionRequest,
        reply: &FetchedPartition,
        converts_batches: bool,
        config: &FetchConfig,
        limits: Limits,
    ) -> Result<Accepted, Error> {
        self.is_new = false;
        if !reply.error.is_ok() {
            return Err(Error::of_read(&self.partition, reply.error));
        }
        if self.step == Step::FindEnd {
            return Err(Error::partition(&self.partition, ErrorCode::OFFSET_NOT_AVAILABLE));
        }
        let (offset, end) = (requested.offset, reply.high_watermark);
        let (mut set, was_reading) = (reply.messages.clone(), self.step == Step::Read);
        let mut plain_run =
            was_reading.then(|| PlainRun::check(&set, self.offsets.clone(), limits)).flatten();
        let mut extent = plain_run.as_ref().map_or_else(|| set.extent(), |run| run.extent_of(&set));
        // From an older broker this is corruption, which unpacking reports.
        if converts_batches
            && (!extent.is_rising
                || set.entries().next().is_some_and(|first| first.offset < offset))
        {
            set = without_repeat(from_offset(&set, offset));
            (extent, plain_run) = (set.extent(), None);
        }

        let (needs, limit) = (cut_entry_bytes(&set, &extent), config.message_limit_bytes);
        let start = self.offsets.start;
        if has_entries(&extent) {
            self.send_set_to_unpack(requested, set, extent, plain_run);
        } else if needs > limit.max(requested.max_bytes) {
            let partition = self.partition.clone();
            return Err(Error::MessageTooLarge { partition, offset, size: needs, limit });
        } else if offset < end.min(self.known_end) && needs <= requested.max_bytes {
            // The reply is empty although an earlier reply already showed records at this offset.
            // That cannot be a race with a producer, and simply fetching again would spin.
            return match converts_batches {
                true => Ok(Accepted::NeedsBatches(requested)),
                false => {
                    Err(Error::Withheld { partition: self.partition.clone(), offsets: offset..end })
                }
            };
        } else if offset >= end && !was_reading {
            self.step = Step::FindEnd;
        }
        self.size.next_entry_bytes = if needs > limit { 0 } else { needs };
        (self.known_end, self.is_behind) = (end, self.offsets.start < end);
        if was_reading || self.offsets.start > start {
            self.note_progress();
        }
        Ok(Accepted::Done)
    }

    /// Moves past offsets that hold no record, or grows the fetch for the batch that did not fit.
    pub(super) fn accept_batches(
        &mut self,
        requested: PartitionRequest,
        stored: Result<Vec<BatchHeader>, Error>,
        config: &FetchConfig,
    ) -> Result<(), Error> {
        let (partition, offset) = (self.partition.clone(), requested.offset);
        let limit = config.message_limit_bytes;
        let stored = match stored {
            Err(Error::Reply { cause, .. })
                if matches!(cause.kind, DecodeErrorKind::FrameTooLarge { .. }) =>
            {
                return Err(Error::Unconverted { partition, offset, limit });
            }
            stored => stored?,
        };
        let batch_that_fitted =
            self.awaited_batch.take().filter(|batch| batch.len <= requested.max_bytes);
        match explain_empty_reply(offset, stored, batch_that_fitted.as_ref()) {
            EmptyReply::NeedsLargerFetch(batch) if batch.len > limit.max(requested.max_bytes) => {
                return Err(Error::Unconverted { partition, offset, limit });
            }
            EmptyReply::NeedsLargerFetch(batch) => {
                self.size.next_entry_bytes = batch.len;
                self.awaited_batch = Some(batch);
            }
            EmptyReply::NoRecordsBefore(_) if self.is_checking() => {
                // Compaction has removed the record that was to be checked.
                (self.last_record, self.step) = (None, Step::Read);
            }
            EmptyReply::NoRecordsBefore(next) => {
                self.offsets.start = next.min(self.offsets.end);
                let (offsets, queue_slot) = (offset..self.offsets.start, requested.queue_slot);
                self.send_to_unpack(Fetched::NoRecords { offsets, queue_slot });
                self.is_behind = self.offsets.start < self.known_end;
                self.note_progress();
            }
            EmptyReply::Unexplained => {
                return Err(Error::Withheld { partition, offsets: offset..self.known_end });
            }
        }
        Ok(())
    }

    fn send_set_to_unpack(
        &mut self,
        mut requested: PartitionRequest,
        mut set: MessageSet,
        mut extent: Extent,
        plain_run: Option<PlainRun>,
    ) {
        let is_one_entry = set.entries().next().is_some_and(|first| first.bytes.len() == set.len());
        let could_shrink = is_one_entry && !self.size.is_smallest(requested.max_bytes);
        let shrink_from = could_shrink.then(|| requested.max_bytes.min(set.len()));
        requested.bytes.resize(set.len());
        let reply_memory =
            ReplyMemory { _bytes: requested.bytes, _queue_slot: requested.queue_slot };
        let (wanted, mut read_back) = (self.offsets.clone(), None);
        if self.is_checking() {
            // New records that came with the checked one are passed on too.
            let unread = from_offset(&set, wanted.start);
            read_back = Some((requested.offset, std::mem::replace(&mut set, unread)));
            (extent, self.step) = (set.extent(), Step::Read);
        }
        if has_entries(&extent) {
            self.retry.reset_backoff();
            (self.last_record, self.last_turn) = (extent.last_offset, self.watched_until);
            self.offsets.start = match extent.last_offset {
                Some(last) if last >= wanted.start && !extent.is_damaged => last.saturating_add(1),
                // There is no telling where to go on. Unpacking finds the damage and reports it.
                _ => wanted.end,
            };
            let offsets = self.offsets.start.abs_diff(wanted.start).max(1);
            self.bytes_per_offset = (extent.len as u64).div_ceil(offsets) as usize;
            self.tracker.bytes.increment(extent.len as u64);
        }
        let plain_run = plain_run.map(Box::new);
        self.send_to_unpack(Fetched::Set {
            read_back,
            set,
            plain_run,
            wanted,
            shrink_from,
            reply_memory,
        });
    }

    fn note_progress(&mut self) {
        self.retry.clear_failures();
        self.tracker.note_answer(self.offsets.start, self.known_end);
    }

    /// Waits for a slot in the partition's queue. A gap occupies one, as a reply does.
    pub(super) async fn queue_slot(&self) -> Reservation {
        self.tracker.note_not_asking();
        let slot = self.queued.reserve(1).await;
        self.tracker.note_asking(Duration::ZERO);
        slot
    }

    /// Deals with an offset that the leader refused, given the offsets that it holds.
    pub(super) fn cross_gap(
        &mut self,
        held: Range<i64>,
        policy: OnGap,
        queue_slot: Reservation,
    ) -> Result<(), Error> {
        let expected = self.offsets.start;
        let was_last_record_deleted = self.last_record.take_if(|last| *last < held.start).is_some();
        if (held.start..=held.end).contains(&expected) {
            return match was_last_record_deleted {
                true => Ok(()),
                // The leader has changed or caught up since it refused.
                false => {
                    Err(Error::partition(&self.partition, ErrorCode::NOT_LEADER_FOR_PARTITION))
                }
            };
        }
        let Some(resumed) = policy.resume_at(expected, &held) else {
            let partition = self.partition.clone();
            return Err(Error::OffsetOutOfRange { partition, offset: expected, held });
        };
        if expected >= held.start && self.offsets.end != i64::MAX {
            // The end that was being read towards no longer exists.
            self.offsets.end = held.end;
        }
        self.last_record = None;
        self.offsets.start = resumed.min(self.offsets.end);
        let gap = Gap::out_of_range(&self.partition, expected, &held, self.offsets.start);
        self.send_to_unpack(Fetched::Gap { gap, queue_slot });
        Ok(())
    }

    pub(super) fn fail(self, error: Error) {
        self.send_to_unpack(Fetched::Failed(error));
    }

    fn send_to_unpack(&self, fetched: Fetched) {
        // If nobody listens, `is_finished` says so.
        let _ = self.unpack.send(fetched);
    }
}

/// Whether there is anything to unpack: whole entries, or damage to report.
fn has_entries(extent: &Extent) -> bool {
    extent.last_offset.is_some() || extent.is_damaged
}

impl Drop for Cursor {
    fn drop(&mut self) {
        if self.offsets.is_empty() && !std::thread::panicking() {
            self.send_to_unpack(Fetched::End);
        }
        self.memory.partition_count.fetch_sub(1, Relaxed);
    }
}
