//! A target partition's leader, with Kafka's rules for idempotent producers.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use kafka08_client::Fingerprint;
use kafka08_protocol::{Limits, ProducerSequence, RecordBatch, read_batches};
use tokio::time::Instant;

use crate::header::source_offset;
use crate::target::{LastRecord, PartitionEnd, TopicId};
use crate::target_records::{TargetChunk, TargetRecord};

/// `producer.id.expiration.ms`.
pub(super) const PRODUCER_EXPIRY: Duration = Duration::from_secs(60);
/// How many of a producer's batches a partition remembers.
const REMEMBERED_BATCHES: usize = 5;

pub(super) struct Broker {
    pub(super) id: TopicId,
    /// With the records that retention and compaction have removed, but not those that were lost.
    log: Vec<Stored>,
    /// The source's offset of the first copy that it ever had.
    pub(super) first_copied: Option<i64>,
    start: usize,
    /// How many records a client has deleted. The others before `start` have expired.
    deleted: usize,
    high_watermark: usize,
    /// Counts the failovers, which end the requests that are waiting for followers.
    pub(super) leader_epoch: u32,
    batches: Vec<Batch>,
    /// The first of `batches` that the producer's state may still have.
    first_remembered: usize,
    max_batch_bytes: usize,
    /// Whether every reply has a time, as with `message.timestamp.type=LogAppendTime`.
    stamps_appends: bool,
}

pub(super) struct Stored {
    pub(super) source_offset: Option<i64>,
    pub(super) key: Option<Bytes>,
    pub(super) value: Option<Bytes>,
    producer: Option<ProducerSequence>,
    is_compacted: bool,
}

struct Batch {
    first: ProducerSequence,
    offset: usize,
    count: usize,
    at: Instant,
}

pub(super) enum Answer {
    Written { offset: usize, end: usize, has_time: bool },
    OutOfOrder,
    TooLarge,
}

impl Stored {
    pub(super) fn is_anothers(&self) -> bool {
        self.producer.is_none()
    }
}

impl Broker {
    pub(super) fn new(id: TopicId, max_batch_bytes: usize, stamps_appends: bool) -> Self {
        Self {
            id,
            first_copied: None,
            log: Vec::new(),
            start: 0,
            deleted: 0,
            high_watermark: 0,
            leader_epoch: 0,
            batches: Vec::new(),
            first_remembered: 0,
            max_batch_bytes,
            stamps_appends,
        }
    }

    pub(super) fn append(&mut self, batch: &RecordBatch) -> Answer {
        if batch.len() > self.max_batch_bytes {
            return Answer::TooLarge;
        }
        let batch = read_batches(&batch.to_set(), Limits::default()).next().unwrap().unwrap();
        let (first, count) = (batch.header.producer.unwrap(), batch.messages.len());
        if self.batches.last().is_some_and(|last| last.at.elapsed() >= PRODUCER_EXPIRY) {
            self.first_remembered = self.batches.len();
        }
        let state = self.batches.iter().skip(self.first_remembered).rev().take(REMEMBERED_BATCHES);
        let state = VecDeque::from_iter(state);
        if let Some(same) = state.iter().find(|it| (it.first, it.count) == (first, count)) {
            return Answer::Written {
                offset: same.offset,
                end: same.offset + count,
                has_time: true,
            };
        }
        if state.front().is_some_and(|last| last.first.advanced(last.count as i64) != first) {
            return Answer::OutOfOrder;
        }
        let offset = self.log.len();
        self.log.extend(batch.messages.iter().zip(0..).map(|(record, index)| Stored {
            source_offset: source_offset(&record),
            key: record.key.map(Bytes::copy_from_slice),
            value: record.value.map(Bytes::copy_from_slice),
            producer: Some(first.advanced(index)),
            is_compacted: false,
        }));
        self.batches.push(Batch { first, offset, count, at: Instant::now() });
        Answer::Written { offset, end: offset + count, has_time: self.stamps_appends }
    }

    /// With `repeats`, the other producer writes the last copy again, with its header.
    pub(super) fn append_as_another(&mut self, repeats: bool) {
        let (source_offset, key, value) = match self.log.last().filter(|_| repeats) {
            Some(last) => (last.source_offset, last.key.clone(), last.value.clone()),
            None => (None, None, Some(Bytes::from_static(b"another's"))),
        };
        self.log.push(Stored { source_offset, key, value, producer: None, is_compacted: false });
        self.replicate(self.log.len());
    }

    pub(super) fn replicate(&mut self, end: usize) {
        self.high_watermark = self.high_watermark.max(end);
        let first = self.log[..self.high_watermark].iter().find_map(|it| it.source_offset);
        self.first_copied = self.first_copied.or(first);
    }

    /// The new leader lacks whatever had not been replicated.
    pub(super) fn fail_over(&mut self) {
        self.leader_epoch += 1;
        self.log.truncate(self.high_watermark);
        self.batches.retain(|batch| batch.offset < self.high_watermark);
        self.first_remembered = self.first_remembered.min(self.batches.len());
    }

    /// A replica that has only the records before `end` becomes the leader. With 0, it is empty.
    pub(super) fn lose_from(&mut self, end: i64) {
        self.high_watermark = self.high_watermark.min(end as usize);
        self.start = self.start.min(self.high_watermark);
        self.deleted = self.deleted.min(self.start);
        // Replicas hold whole batches.
        if let Some(cut) = self.batches.iter().find(|it| it.offset + it.count > self.high_watermark)
        {
            return match cut.offset < self.high_watermark {
                true => self.lose_from(cut.offset as i64),
                false => self.fail_over(),
            };
        }
        self.fail_over();
    }

    /// Returns false if `offset` is past the end.
    pub(super) fn delete_before(&mut self, offset: i64) -> bool {
        let is_in_range = offset as usize <= self.high_watermark;
        if is_in_range {
            self.deleted = self.deleted.max(offset as usize);
            self.start = self.start.max(self.deleted);
        }
        is_in_range
    }

    pub(super) fn expire_before(&mut self, offset: i64) {
        self.start = self.high_watermark.min(offset.max(0) as usize).max(self.start);
    }

    /// Removes the records before `offset` whose keys have later ones.
    pub(super) fn compact_before(&mut self, offset: i64) {
        let log = &mut self.log[..self.high_watermark];
        for index in 0..log.len().min(offset.max(0) as usize) {
            log[index].is_compacted = log[index + 1..].iter().any(|it| it.key == log[index].key);
        }
    }

    pub(super) fn log_end(&self) -> i64 {
        self.log.len() as i64
    }

    pub(super) fn held(&self) -> Range<i64> {
        self.start as i64..self.high_watermark as i64
    }

    /// What a consumer that starts now sees, with the offsets.
    pub(super) fn visible(&self) -> impl DoubleEndedIterator<Item = (i64, &Stored)> {
        self.ever_visible().filter(|(at, record)| *at >= self.start as i64 && !record.is_compacted)
    }

    /// `None` if `offsets` start out of range.
    pub(super) fn read(&self, offsets: Range<i64>) -> Option<TargetChunk> {
        self.held().contains(&offsets.start).then_some(())?;
        let offsets = offsets.start..offsets.end.min(self.held().end);
        let records = self.visible().filter(|(at, _)| offsets.contains(at));
        let records =
            records.map(|(offset, Stored { source_offset, key, value, producer, .. })| {
                let copy = |at| Fingerprint::of_parts(at, key.as_deref(), value.as_deref());
                TargetRecord {
                    offset,
                    copy: source_offset.map(copy),
                    key: Fingerprint::key_hash(key.as_deref()),
                    producer: *producer,
                    ..<_>::default()
                }
            });
        Some(TargetChunk { records: records.collect(), offsets })
    }

    pub(super) fn end(&self) -> PartitionEnd {
        let last = self.visible().next_back();
        let last = last.map(|(offset, record)| LastRecord {
            offset,
            source_offset: record.source_offset,
            key: record.key.clone(),
            value: record.value.clone(),
            producer: record.producer,
            timestamp: 0,
        });
        PartitionEnd { held: self.held(), last }
    }

    /// What a consumer that keeps up sees, with the offsets.
    pub(super) fn ever_visible(&self) -> impl DoubleEndedIterator<Item = (i64, &Stored)> {
        (self.deleted..self.high_watermark).map(|offset| (offset as i64, &self.log[offset]))
    }

    pub(super) fn batches_behind_another(&self) -> usize {
        let other = self.log.iter().position(Stored::is_anothers);
        self.batches.iter().filter(|batch| other.is_some_and(|other| batch.offset > other)).count()
    }
}
