use std::fmt;

use bytes::{BufMut, Bytes};

use super::ProducerSequence;
use super::header::{HEADER_BYTES, MAGIC, PREFIX_BYTES, seal};
use crate::error::wire_len;
use crate::varint::{field_len, put_field, put_signed, signed_len};
use crate::{Codec, EncodeError, Message, MessageSet, Timestamp};

const NO_PRODUCER: ProducerSequence =
    ProducerSequence { producer_id: -1, epoch: -1, base_sequence: -1 };

/// Writes a [`RecordBatch`]. Pushing a record allocates only when the one buffer has to grow.
#[derive(Clone)]
pub struct RecordBatchBuilder {
    /// Room for the header, and then the records.
    bytes: Vec<u8>,
    record_count: usize,
    /// The time of the first record, to which the others' are relative.
    base_timestamp: i64,
    max_timestamp: i64,
    /// The offset of the first record, and how far above it the next one is.
    base_offset: i64,
    offset_delta: i64,
}

/// One record batch, ready for a Produce request. Cloning shares the memory.
#[derive(Clone, PartialEq, Eq)]
pub struct RecordBatch {
    bytes: Bytes,
    record_count: usize,
}

impl RecordBatchBuilder {
    /// A batch with no records.
    pub fn new() -> Self {
        Self::with_capacity(0)
    }

    /// A batch with no records, which allocates nothing more until its [`len`](Self::len) passes
    /// `capacity`.
    pub fn with_capacity(capacity: usize) -> Self {
        let mut bytes = Vec::with_capacity(capacity.max(HEADER_BYTES));
        bytes.resize(HEADER_BYTES, 0);
        Self {
            bytes,
            record_count: 0,
            base_timestamp: 0,
            max_timestamp: Timestamp::NONE,
            base_offset: 0,
            offset_delta: 0,
        }
    }

    /// The size so far, with the batch's header and before compression.
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    /// What [`len`](Self::len) would be after pushing `record`.
    #[inline]
    pub fn len_with(&self, record: &Message<'_>) -> usize {
        let len = self.record_len(record, record.headers.iter().count());
        self.len() + signed_len(len as i64) + len
    }

    /// The latest time of the records so far, or [`Timestamp::NONE`].
    pub fn max_timestamp(&self) -> i64 {
        self.max_timestamp
    }

    /// How many records have been pushed.
    pub fn record_count(&self) -> usize {
        self.record_count
    }

    /// Whether none has been pushed. A broker refuses such a batch.
    pub fn is_empty(&self) -> bool {
        self.record_count == 0
    }

    /// Appends a record, with its time as the producer's. Its offset is ignored: the records of a
    /// batch are numbered from 0.
    #[inline]
    pub fn push(&mut self, record: &Message<'_>) -> Result<(), EncodeError> {
        let header_count = record.headers.iter().count();
        let len: i32 = wire_len("a record", self.record_len(record, header_count))?;
        let (millis, time_delta) = self.time_of(record);
        let out = &mut self.bytes;
        put_signed(out, len.into());
        // The attributes are unused.
        out.push(0);
        put_signed(out, time_delta);
        put_signed(out, self.offset_delta);
        put_field(out, record.key);
        put_field(out, record.value);
        put_signed(out, header_count as i64);
        out.extend_from_slice(record.headers.as_bytes());
        self.base_timestamp = millis.wrapping_sub(time_delta);
        self.max_timestamp = self.max_timestamp.max(millis);
        self.record_count += 1;
        self.offset_delta += 1;
        Ok(())
    }

    /// Whether [`push_stored`](Self::push_stored) can take a record at `offset`.
    pub fn reaches(&self, offset: i64) -> bool {
        let deltas = self.offset_delta..i64::from(i32::MAX);
        self.is_empty() || deltas.contains(&offset.saturating_sub(self.base_offset))
    }

    /// As [`push`](Self::push), but keeps the record's offset, as a log does. A broker takes no such
    /// batch from a producer.
    #[inline]
    pub fn push_stored(&mut self, record: &Message<'_>) -> Result<(), EncodeError> {
        if self.is_empty() {
            self.base_offset = record.offset;
        }
        let delta = usize::try_from(record.offset.saturating_sub(self.base_offset));
        let delta = delta.ok().filter(|_| self.reaches(record.offset)).unwrap_or(usize::MAX);
        self.offset_delta = wire_len::<i32>("a batch's range of offsets", delta)?.into();
        self.push(record)
    }

    /// The batch. Without a `producer`, a broker appends it as often as it is sent.
    pub fn finish(
        self,
        codec: Codec,
        producer: Option<ProducerSequence>,
    ) -> Result<RecordBatch, EncodeError> {
        let Self {
            mut bytes,
            record_count,
            base_timestamp,
            max_timestamp,
            base_offset,
            offset_delta,
        } = self;
        if codec != Codec::None {
            let packed = codec.compress_standard(&bytes[HEADER_BYTES..]);
            bytes = [&[0; HEADER_BYTES][..], &packed].concat();
        }
        let size = wire_len("a record batch", bytes.len() - PREFIX_BYTES)?;
        let count: i32 = wire_len("a record batch", record_count)?;
        let producer = producer.unwrap_or(NO_PRODUCER);
        let (leader_epoch, crc) = (-1, 0);

        let mut header = &mut bytes[..HEADER_BYTES];
        header.put_i64(base_offset);
        header.put_i32(size);
        header.put_i32(leader_epoch);
        header.put_u8(MAGIC);
        header.put_u32(crc);
        header.put_i16(codec as i16);
        header.put_i32((offset_delta - 1) as i32);
        header.put_i64(base_timestamp);
        header.put_i64(max_timestamp);
        header.put_i64(producer.producer_id);
        header.put_i16(producer.epoch);
        header.put_i32(producer.base_sequence);
        header.put_i32(count);
        seal(&mut bytes);
        Ok(RecordBatch { bytes: bytes.into(), record_count })
    }

    /// The time of the next record, and its distance from the first record's.
    #[inline]
    fn time_of(&self, record: &Message<'_>) -> (i64, i64) {
        let millis = record.timestamp.map_or(Timestamp::NONE, |it| it.millis);
        (millis, if self.is_empty() { 0 } else { millis.wrapping_sub(self.base_timestamp) })
    }

    /// The size of the next record, after its own length.
    #[inline]
    fn record_len(&self, record: &Message<'_>, header_count: usize) -> usize {
        1 + signed_len(self.time_of(record).1)
            + signed_len(self.offset_delta)
            + field_len(record.key)
            + field_len(record.value)
            + signed_len(header_count as i64)
            + record.headers.as_bytes().len()
    }
}

impl Default for RecordBatchBuilder {
    fn default() -> Self {
        Self::new()
    }
}

impl RecordBatch {
    /// Its size, which is what a topic's `max.message.bytes` limits.
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    /// Whether it has no records.
    pub fn is_empty(&self) -> bool {
        self.record_count == 0
    }

    /// How many records it has.
    pub fn record_count(&self) -> usize {
        self.record_count
    }

    /// The batch as a piece of a log.
    pub fn to_set(&self) -> MessageSet {
        self.bytes.clone().into()
    }

    /// The batch as it is sent.
    pub fn as_bytes(&self) -> &Bytes {
        &self.bytes
    }
}

impl fmt::Debug for RecordBatchBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RecordBatchBuilder({} records in {} bytes)", self.record_count, self.len())
    }
}

impl fmt::Debug for RecordBatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RecordBatch({} records in {} bytes)", self.record_count, self.len())
    }
}
