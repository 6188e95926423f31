//! Reading a partition's record batches, with who wrote them.

use std::collections::HashMap;
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use kafka08_client::hook::Action;
use kafka08_client::{Address, Error, Fingerprint, Operation, Resource, TopicPartition};
use kafka08_protocol::api::{CLIENT_REPLICA_ID, FetchPartition, FetchRequest, FetchResponse};
use kafka08_protocol::{Message, ProducerSequence, StoredBatch, Timestamp, read_batches};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Target, TargetError};
use crate::header::source_offset;

/// The size of each fetch when whole batches are visited.
const FETCH_BYTES: usize = 256 << 10;
/// A fetch is given up once a quota has refused this many in a row, and has let none through for
/// this long. Brokers measure a client's rate over 11 s by default.
const THROTTLED_FETCHES: u32 = 6;
const QUOTA_PATIENCE: Duration = Duration::from_secs(60);

/// How many fetches in a row each broker's quota has emptied, and since when.
pub(super) type RefusedFetches = Mutex<HashMap<Address, (u32, Instant)>>;

/// A partition's offsets, and its last record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PartitionEnd {
    /// From its first offset to its high watermark.
    pub held: Range<i64>,
    /// `None` if it holds no record. Compaction can leave this well below the end.
    pub last: Option<LastRecord>,
}

/// The last record of a partition. It may be a transaction's marker.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LastRecord {
    /// Its offset on the target.
    pub offset: i64,
    /// The offset in its header `kafka08.offset`, if it has one.
    pub source_offset: Option<i64>,
    /// `None` is null.
    pub key: Option<Bytes>,
    /// `None` is null.
    pub value: Option<Bytes>,
    /// Who wrote it, with this record's own sequence number, unless the producer had no id.
    pub producer: Option<ProducerSequence>,
    /// Milliseconds since the epoch.
    pub timestamp: i64,
}

impl Target {
    /// Reads about `max_bytes` of batches, and at least the one that has `offset` or else the next.
    /// It does not wait for records, so `offset` must be below the partition's end. Records of
    /// open and aborted transactions are read too.
    ///
    /// Each batch is inflated when it is reached. An offset that is out of range is not retried.
    pub(crate) async fn fetch(
        &self,
        partition: &TopicPartition,
        offset: i64,
        max_bytes: usize,
    ) -> Result<impl Iterator<Item = Result<StoredBatch, TargetError>> + Send + use<>, TargetError>
    {
        let (cluster, max_bytes) = (&self.0.cluster, max_bytes.try_into().unwrap_or(i32::MAX));
        self.check_access(&Action::ReadWithoutGroup { topic: partition.topic.to_string() }).await?;
        let partition = &self.partition_of(partition);
        let read = cluster.with_leader(partition, |leader| async move {
            let resource = Resource::Partition(partition.clone());
            let reply = self.fetch_within_quota(&leader, partition, offset, max_bytes).await?;
            let Some(reply) = reply else { return Ok(None) };
            resource.check(Operation::Read, reply.error, None)?;
            let fetched = partition.answer_in(&reply.topics, |it| it.partition)?;
            resource.check(Operation::Read, fetched.error, None)?;
            // Callers go on behind the last batch, so a reply without one would make them spin.
            let mut entries = fetched.messages.entries();
            entries.find(|entry| entry.offset >= offset).ok_or_else(|| resource.left_out())?;
            Ok(Some(fetched.messages.clone()))
        });
        let (log, partition) = (read.await?, partition.clone());
        let Some(log) = log else { return Err(TargetError::ReadQuota { partition, offset }) };
        let corrupt = move |cause| TargetError::Corrupt { partition: partition.clone(), cause };
        Ok(read_batches(&log, self.config().limits).map(move |batch| batch.map_err(&corrupt)))
    }

    /// A broker answers a fetch that would exceed the quota with no records, and with a delay. It
    /// does so for ever if a single batch is more than the quota allows in about ten seconds. Then this
    /// gives `None`.
    async fn fetch_within_quota(
        &self,
        leader: &Address,
        partition: &TopicPartition,
        offset: i64,
        mut max_bytes: i32,
    ) -> Result<Option<FetchResponse>, Error> {
        loop {
            let item = |partition, offset| FetchPartition::new(partition, offset, max_bytes);
            let topics = TopicPartition::request([(partition, offset)], item);
            let request =
                FetchRequest { replica_id: CLIENT_REPLICA_ID, max_bytes, topics, ..<_>::default() };
            let reply = self.0.cluster.call_newest(leader, &request).await?;
            let mut refused = self.0.refused_fetches.lock();
            if reply.throttle_time_ms <= 0 || !reply.topics.is_empty() {
                // While some fetches get through, the others only have to wait for their turn.
                refused.remove(leader);
                return Ok(Some(reply));
            }
            let (count, since) = refused.entry(leader.clone()).or_insert((0, Instant::now()));
            (*count, max_bytes) = (count.saturating_add(1), (max_bytes / 2).max(1));
            if *count >= THROTTLED_FETCHES && since.elapsed() > QUOTA_PATIENCE {
                return Ok(None);
            }
        }
    }

    /// The partition's offsets, and the last record below its high watermark.
    #[doc(hidden)]
    pub async fn last_record(
        &self,
        partition: &TopicPartition,
    ) -> Result<PartitionEnd, TargetError> {
        let held = self.held_offsets(partition).await?;
        // Compaction may have emptied the last batches, so look back in ever longer steps.
        let (mut end, mut step, mut last) = (held.end, 1_i64, None);
        while last.is_none() && end > held.start {
            let start = end.saturating_sub(step).max(held.start);
            let keep_last = |batch: &StoredBatch, offsets: Range<i64>| {
                let mut found =
                    batch.messages.iter().filter(|it| offsets.contains(&it.offset)).last();
                if batch.header.is_control && offsets.contains(&batch.header.offsets.start) {
                    found = Some(Message::new(batch.header.offsets.start, None, None));
                }
                last = found.map(|record| LastRecord::of(batch, &record)).or(last.take());
            };
            self.for_each_batch(partition, start..end, keep_last).await?;
            (end, step) = (start, step.saturating_mul(16));
        }
        Ok(PartitionEnd { held, last })
    }

    /// Calls `visit` with each batch from the start of `offsets`, and with those that are unread.
    pub(crate) async fn for_each_batch(
        &self,
        partition: &TopicPartition,
        mut offsets: Range<i64>,
        mut visit: impl FnMut(&StoredBatch, Range<i64>),
    ) -> Result<(), TargetError> {
        while !offsets.is_empty() {
            let from = offsets.start;
            for batch in self.fetch(partition, from, FETCH_BYTES).await? {
                let batch = batch?;
                visit(&batch, offsets.clone());
                offsets.start = offsets.start.max(batch.header.offsets.end);
            }
            if offsets.start == from {
                return Err(TargetError::left_out(partition));
            }
        }
        Ok(())
    }
}

impl LastRecord {
    /// The source's record that it is a copy of, if its header names one.
    pub(crate) fn copy(&self) -> Option<Fingerprint> {
        Some(Fingerprint::of_parts(self.source_offset?, self.key.as_deref(), self.value.as_deref()))
    }

    pub(crate) fn of(batch: &StoredBatch, record: &Message<'_>) -> Self {
        Self {
            offset: record.offset,
            source_offset: source_offset(record),
            // Copies, which let go of the batch.
            key: record.key.map(Bytes::copy_from_slice),
            value: record.value.map(Bytes::copy_from_slice),
            producer: batch.header.sequence_at(record.offset),
            timestamp: record.timestamp.map_or(Timestamp::NONE, |it| it.millis),
        }
    }
}
