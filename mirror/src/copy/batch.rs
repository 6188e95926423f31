//! Turning the source's records into record batches that the target's topic takes.

use std::collections::VecDeque;

use kafka08_client::{Fingerprint, LossCause};
use kafka08_protocol::{
    Codec, EncodeError, Message, Messages, OwnedHeaders, RecordBatchBuilder, Timestamp,
};

use super::codecs::Codecs;
use super::memory::Reservation;
use crate::Refusal;
use crate::header::headers_of_copy;
use crate::topics::TimeRules;

/// The most that a batch takes before compression, unless it has a single record. It is just below
/// what brokers and consumers take by default.
const BATCH_BYTES: usize = 1 << 20;
/// The most that a batch's header, a record's lengths and time, and the offset header add to a
/// record's key, value and headers.
pub(crate) const MAX_OVERHEAD_BYTES: usize = 128;
/// The most that a padding record takes, before compression.
pub(crate) const PADDING_RECORD_BYTES: usize = 9;
/// What a padding record takes in a replica's log, compressed with gzip.
const STORED_PADDING_BYTES: f64 = 1.4;
/// How many padding records a broker with one free core takes in a second.
const PADDING_RATE: u64 = 1_000_000;

/// What a topic on the target takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TopicRules {
    pub(crate) max_batch_bytes: usize,
    pub(crate) is_compacted: bool,
    pub(crate) times: TimeRules,
}

/// Records that are read and not yet acknowledged, in order.
#[derive(Debug, Default)]
pub(crate) struct Queue {
    runs: VecDeque<(Messages, Reservation)>,
    codecs: Codecs,
}

/// How to choose the records of a batch.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cutter {
    pub(crate) rules: TopicRules,
    /// Unset, each record keeps the codec that it has in the source.
    codec: Option<Codec>,
    /// Whether a record keeps its time. Otherwise, or if it has none, it gets the present.
    keeps_times: bool,
    /// Where a batch is cut, before compression. A larger record gets a batch of its own.
    pub(crate) batch_bytes: usize,
}

/// The next batch. It has no records if all were skipped.
#[derive(Debug)]
pub(crate) struct Cut {
    pub(crate) records: RecordBatchBuilder,
    pub(crate) codec: Codec,
    /// The source's offset of its first record, and its last record.
    pub(crate) span: Option<(i64, Fingerprint)>,
    /// The source's offset after the records that it has or skips.
    pub(crate) next: i64,
    /// The source's offset of its first record that keeps its own time.
    pub(crate) first_timed: Option<i64>,
    /// Why the following record cannot be copied. It is set only if no record comes before that one.
    pub(crate) refusal: Option<Refusal>,
}

impl Queue {
    pub(crate) fn push(&mut self, messages: Messages, memory: Reservation) {
        if !messages.is_empty() {
            self.codecs.push(&messages);
            self.runs.push_back((messages, memory));
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    pub(crate) fn records(&self) -> impl Iterator<Item = Message<'_>> {
        self.runs.iter().flat_map(|(messages, _)| messages.iter())
    }

    /// Frees the records whose offsets are below `next`.
    pub(crate) fn remove_before(&mut self, next: i64) {
        self.codecs.remove_before(next);
        while let Some((messages, _)) = self.runs.front_mut() {
            if messages.last().is_some_and(|last| last.offset >= next) {
                let count = messages.iter().take_while(|record| record.offset < next).count();
                if count > 0 {
                    *messages = std::mem::take(messages).split_at(count).1;
                }
                return;
            }
            self.runs.pop_front();
        }
    }

    /// About the size of a batch with all its records.
    fn likely_batch_bytes(&self) -> usize {
        let sizes = self.runs.iter().map(|(run, _)| run.buffer().len() + 16 * run.len());
        sizes.sum::<usize>() + MAX_OVERHEAD_BYTES
    }
}

impl Cutter {
    pub(crate) fn new(rules: TopicRules, codec: Option<Codec>, keeps_times: bool) -> Self {
        Self { rules, codec, keeps_times, batch_bytes: BATCH_BYTES.min(rules.max_batch_bytes) }
    }

    /// Takes records from the front of `queue`, whose first offset is at least `next`.
    ///
    /// `skips` is asked about each record that the topic does not take. With `kept_offset`, the
    /// records must have the offsets that count up from it.
    pub(crate) fn cut(
        &self,
        queue: &Queue,
        mut next: i64,
        kept_offset: Option<i64>,
        mut skips: impl FnMut(i64, LossCause) -> bool,
    ) -> Result<Cut, EncodeError> {
        let capacity = queue.likely_batch_bytes().min(self.batch_bytes);
        let mut records = RecordBatchBuilder::with_capacity(capacity);
        let (mut first, mut last, mut refusal) = (None, None, None);
        let (mut headers, now, mut first_timed) = (OwnedHeaders::new(), Timestamp::now(), None);
        let (codec, last_offset) =
            self.codec.map_or_else(|| queue.codecs.next_batch(), |it| (it, i64::MAX));
        for record @ Message { offset, .. } in queue.records() {
            if offset > last_offset {
                break;
            }
            let target_offset = kept_offset.map(|kept| kept + records.record_count() as i64);
            if let Some(target_offset) = target_offset.filter(|kept| *kept != offset) {
                refusal = Some(Refusal::OffsetsDiffer { source_offset: offset, target_offset });
                break;
            }
            if let Some(not_taken) = self.time_refusal(&record, now) {
                refusal = Some(not_taken);
                break;
            }
            headers_of_copy(&record, &mut headers);
            let (mut copy, own_time) = (record, record.timestamp.filter(|_| self.keeps_times));
            (copy.timestamp, copy.headers) = (own_time.or(Some(now)), headers.view());
            let is_near_the_limit = records.len() + bytes_of(&record) > self.batch_bytes;
            if is_near_the_limit
                && !records.is_empty()
                && records.len_with(&copy) > self.batch_bytes
            {
                break;
            }
            match self.rejection(&record, || codec)? {
                Some((cause, _)) if skips(offset, cause) => {}
                Some((_, rejection)) => {
                    refusal = Some(rejection);
                    break;
                }
                None => {
                    records.push(&copy)?;
                    first_timed = first_timed.or(own_time.map(|_| offset));
                    (first, last) = (first.or(Some(offset)), Some(record));
                }
            }
            next = offset.saturating_add(1);
        }
        let last = last.map(|last| Fingerprint::of_parts(last.offset, last.key, last.value));
        let refusal = refusal.filter(|_| records.is_empty());
        Ok(Cut { records, codec, span: first.zip(last), next, first_timed, refusal })
    }

    /// Why the topic would not keep the time of `record`, if that is to be kept.
    #[inline]
    pub(crate) fn time_refusal(&self, record: &Message<'_>, now: Timestamp) -> Option<Refusal> {
        let millis = record.timestamp.filter(|_| self.keeps_times)?.millis;
        let setting = self.rules.times.obstacle(millis, now.millis)?;
        Some(Refusal::TimeNotKept { offset: record.offset, millis, setting })
    }

    /// Why the topic does not take `record`, if it does not. `source_codec` is asked only about a
    /// record that is too large unless it is compressed.
    #[inline]
    pub(crate) fn rejection(
        &self,
        record: &Message<'_>,
        source_codec: impl FnOnce() -> Codec,
    ) -> Result<Option<(LossCause, Refusal)>, EncodeError> {
        let (offset, limit) = (record.offset, self.rules.max_batch_bytes);
        if self.rules.is_compacted && record.key.is_none() {
            return Ok(Some((LossCause::NullKey, Refusal::NullKey { offset })));
        }
        if bytes_of(record) <= limit {
            return Ok(None);
        }
        let size = Self::size_alone(record, self.codec.unwrap_or_else(source_codec))?;
        Ok((size > limit)
            .then_some((LossCause::TooLarge, Refusal::TooLarge { offset, size, limit })))
    }

    #[cold]
    fn size_alone(record: &Message<'_>, codec: Codec) -> Result<usize, EncodeError> {
        let (mut alone, mut headers, mut copy) =
            (RecordBatchBuilder::new(), OwnedHeaders::new(), *record);
        headers_of_copy(record, &mut headers);
        copy.headers = headers.view();
        alone.push(&copy)?;
        Ok(alone.finish(codec, None)?.len())
    }

    /// Up to `count` records with no key, value or header.
    pub(crate) fn padding(&self, count: i64) -> Result<RecordBatchBuilder, EncodeError> {
        let fitting = self.batch_bytes.saturating_sub(MAX_OVERHEAD_BYTES) / PADDING_RECORD_BYTES;
        let count = count.min(fitting.max(1) as i64) as usize;
        let mut records =
            RecordBatchBuilder::with_capacity(count * PADDING_RECORD_BYTES + MAX_OVERHEAD_BYTES);
        let mut padding = Message::new(0, None, None);
        padding.timestamp = Some(Timestamp::now());
        (0..count).try_for_each(|_| records.push(&padding))?;
        Ok(records)
    }
}

/// An estimate of the disk space and the time that padding with `records` takes.
pub(crate) fn describe_padding(records: u64) -> String {
    let megabytes = (records as f64 * STORED_PADDING_BYTES / 1e6).ceil();
    let (time, unit) = match records.div_ceil(PADDING_RATE) {
        seconds @ ..120 => (seconds, "s"),
        seconds @ ..7200 => (seconds / 60, "min"),
        seconds => (seconds / 3600, "h"),
    };
    format!(
        "{records} padding records: about {megabytes} MB on each replica until they are deleted, \
         and about {time} {unit}"
    )
}

/// At least the size of a batch with only `record`.
#[inline]
fn bytes_of(record: &Message<'_>) -> usize {
    record.payload_len() + MAX_OVERHEAD_BYTES
}
