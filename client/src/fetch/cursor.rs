//! One partition's fetch position, and how each reply moves it.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use kafka08_protocol::api::FetchedPartition;
use kafka08_protocol::{ErrorCode, Extent, Limits, MessageSet};
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::budget::{Budget, Reservation, StreamMemory};
use super::fetched::{Fetched, ReplyMemory};
use super::plain_run::PlainRun;
use super::{FetchConfig, IsolationLevel, OnGap, Tracker};
use crate::retry::RetryState;
use crate::{Error, Gap, RetryPolicy, Stall, TopicPartition};

/// While no request covers a partition, its leader could change and change back unnoticed, and
/// truncate it. After this long, its last record is fetched again and compared.
const LONGEST_UNWATCHED: Duration = Duration::from_secs(1);
/// The least that is worth asking for.
const SMALLEST_FETCH: usize = 1 << 10;
/// An entry's offset and size. Asking for this much beyond a large entry shows the size of the next.
const ENTRY_PREFIX_BYTES: usize = 12;
/// How long a transaction may be open before waiting for it counts as a stall.
const USUAL_TRANSACTION_TIME: Duration = Duration::from_secs(2);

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
    /// How far the last reply let it read: the high watermark, or the first open transaction.
    known_end: i64,
    /// How many bytes of the last reply each of its offsets took.
    bytes_per_offset: usize,
    /// Held while a worker has this cursor. The number of its clones is that worker's load.
    pub(super) worker_share: Option<Arc<()>>,
    pub(super) retry: RetryState,
    /// The size of the next entry, or 0 if that is not known.
    next_entry_bytes: usize,
    pub(super) priority: Priority,
    /// The first offset of the open transaction that it waits for, and since when.
    open_transaction: Option<(i64, Instant)>,
    memory: Arc<StreamMemory>,
    /// Counts the replies that the application has yet to take.
    queued: Arc<Budget>,
    unpack: mpsc::UnboundedSender<Fetched>,
}

/// Where a cursor stands in the next request. From 0.10.1, a broker exceeds a partition's fetch size
/// only for the first partition that has records, and sends nothing of such an entry to the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Priority {
    /// In a request of its own, since the last reply that it shared was too large to read.
    Alone,
    /// At the front, since it got none of the records that its leader has.
    First,
    Usual,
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
            next_entry_bytes: 0,
            priority: Priority::Usual,
            open_transaction: None,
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
        self.reserve(config)
            .inspect(|_| self.tracker.note_asking(config.max_wait))
            .inspect_err(|_| self.tracker.note_not_asking())
    }

    fn reserve(&self, config: &FetchConfig) -> Result<PartitionRequest, Blocked> {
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
        let max_bytes = share.min(config.fetch_bytes(self.backlog_bytes()));
        let max_bytes = max_bytes.max(self.next_entry_bytes + ENTRY_PREFIX_BYTES);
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
    ///
    /// `may_be_left_out` says whether the broker may have sent nothing because of other partitions.
    pub(super) fn accept(
        &mut self,
        requested: PartitionRequest,
        reply: &FetchedPartition,
        may_be_left_out: bool,
        config: &FetchConfig,
        limits: Limits,
    ) -> Result<(), Error> {
        (self.is_new, self.priority) = (false, Priority::Usual);
        if !reply.error.is_ok() {
            return Err(Error::of_read(&self.partition, reply.error));
        }
        let is_committed_only = config.isolation_level == IsolationLevel::ReadCommitted;
        let stable_end = reply.last_stable_offset.filter(|_| is_committed_only);
        let (offset, end) = (requested.offset, stable_end.unwrap_or(reply.high_watermark));
        self.wait_for_transaction(end..reply.high_watermark, config)?;
        if self.step == Step::FindEnd {
            return Err(Error::partition(&self.partition, ErrorCode::OFFSET_NOT_AVAILABLE));
        }
        let set = reply.messages.without_aborted(reply.aborted.as_deref().unwrap_or_default());
        let was_reading = self.step == Step::Read;
        let plain_run =
            was_reading.then(|| PlainRun::check(&set, self.offsets.clone(), limits)).flatten();
        let extent = plain_run.as_ref().map_or_else(|| set.extent(), |run| run.extent_of(&set));

        let (needs, limit) = (extent.fragment_needs.unwrap_or(0), config.message_limit_bytes);
        let size = set.entries().next().map_or(needs, |first| first.bytes.len());
        let start = self.offsets.start;
        if size > limit.max(requested.max_bytes) && !extent.is_damaged {
            let partition = self.partition.clone();
            return Err(Error::MessageTooLarge { partition, offset, size, limit });
        } else if has_entries(&extent) {
            self.send_set_to_unpack(requested, set, extent, plain_run);
        } else if offset < end && may_be_left_out {
            self.priority = Priority::First;
        } else if offset < end.min(self.known_end) && needs <= requested.max_bytes {
            // The reply is empty although an earlier reply already showed records at this offset.
            // That cannot be a race with a producer, and simply fetching again would spin.
            return Err(Error::Withheld {
                partition: self.partition.clone(),
                offsets: offset..end,
            });
        } else if offset >= end && !was_reading {
            self.step = Step::FindEnd;
        }
        self.next_entry_bytes = if needs > limit { 0 } else { needs };
        (self.known_end, self.is_behind) = (end, self.offsets.start < end);
        if was_reading || self.offsets.start > start {
            self.retry.clear_failures();
            let is_stalled = |(_, since): &(_, Instant)| since.elapsed() >= USUAL_TRANSACTION_TIME;
            let stall =
                self.open_transaction.filter(is_stalled).map(|_| Stall::OpenTransaction(end));
            self.tracker.note_answer(self.offsets.start, reply.high_watermark, stall);
        }
        Ok(())
    }

    /// Notes whether the next offset is among those that an open transaction makes `unstable`. A read
    /// up to an end waits for that only so long.
    fn wait_for_transaction(
        &mut self,
        unstable: Range<i64>,
        config: &FetchConfig,
    ) -> Result<(), Error> {
        let (offset, is_waiting) = (unstable.start, unstable.contains(&self.offsets.start));
        self.open_transaction.take_if(|(first, _)| *first != offset || !is_waiting);
        if is_waiting {
            let (_, since) = *self.open_transaction.get_or_insert((offset, Instant::now()));
            if self.offsets.end != i64::MAX && since.elapsed() >= config.open_transaction_wait {
                return Err(Error::open_transaction(&self.partition, offset));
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
            self.last_record = extent.last_record.or(self.last_record);
            self.last_turn = self.watched_until;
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
        self.send_to_unpack(Fetched::Set { read_back, set, plain_run, wanted, reply_memory });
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

/// `set` from its first entry that reaches `offset`.
fn from_offset(set: &MessageSet, offset: i64) -> MessageSet {
    let earlier = set.entries().take_while(|entry| entry.offset < offset);
    set.as_bytes().slice(earlier.map(|entry| entry.bytes.len()).sum::<usize>()..).into()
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
