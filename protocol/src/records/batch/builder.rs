use std::fmt;

use bytes::{BufMut, Bytes};

use super::header::{ATTRIBUTES_AT, CRC_AT, HEADER_BYTES, PREFIX_BYTES};
use super::{Header, ProducerSequence};
use crate::error::wire_len;
use crate::varint::{put_signed, signed_len};
use crate::{Codec, EncodeError};

const NO_PRODUCER: ProducerSequence =
    ProducerSequence { producer_id: -1, epoch: -1, base_sequence: -1 };

/// Writes a [`RecordBatch`] whose records all have the same time. Pushing a record allocates only
/// when the one buffer has to grow.
#[derive(Clone)]
pub struct RecordBatchBuilder {
    /// Room for the header, and then the records.
    bytes: Vec<u8>,
    record_count: usize,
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
        Self { bytes, record_count: 0 }
    }

    /// The size so far, with the batch's header and before compression.
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    /// What [`len`](Self::len) would be after pushing this record.
    #[inline]
    pub fn len_with(&self, key: Option<&[u8]>, value: Option<&[u8]>, headers: &[Header]) -> usize {
        let len = self.record_len(key, value, headers);
        self.len() + signed_len(len as i64) + len
    }

    /// How many records have been pushed.
    pub fn record_count(&self) -> usize {
        self.record_count
    }

    /// Whether none has been pushed. A broker refuses such a batch.
    pub fn is_empty(&self) -> bool {
        self.record_count == 0
    }

    /// Appends a record.
    #[inline]
    pub fn push(
        &mut self,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[Header],
    ) -> Result<(), EncodeError> {
        let len: i32 = wire_len("a record", self.record_len(key, value, headers))?;
        let out = &mut self.bytes;
        put_signed(out, len.into());
        // The attributes are unused, and the time is the batch's.
        out.extend_from_slice(&[0, 0]);
        put_signed(out, self.record_count as i64);
        put_field(out, key);
        put_field(out, value);
        put_signed(out, headers.len() as i64);
        for header in headers {
            put_field(out, Some(header.name));
            put_field(out, header.value);
        }
        self.record_count += 1;
        Ok(())
    }

    /// The batch, with every record stamped `timestamp_ms`. Without a `producer`, a broker appends
    /// it as often as it is sent.
    pub fn finish(
        self,
        codec: Codec,
        timestamp_ms: i64,
        producer: Option<ProducerSequence>,
    ) -> Result<RecordBatch, EncodeError> {
        let Self { mut bytes, record_count } = self;
        if codec != Codec::None {
            let packed = codec.compress_records(&bytes[HEADER_BYTES..]);
            bytes = [&[0; HEADER_BYTES][..], &packed].concat();
        }
        let size = wire_len("a record batch", bytes.len() - PREFIX_BYTES)?;
        let count: i32 = wire_len("a record batch", record_count)?;
        let producer = producer.unwrap_or(NO_PRODUCER);
        let (base_offset, leader_epoch, magic, crc) = (0, -1, 2, 0);

        let mut header = &mut bytes[..HEADER_BYTES];
        header.put_i64(base_offset);
        header.put_i32(size);
        header.put_i32(leader_epoch);
        header.put_u8(magic);
        header.put_u32(crc);
        header.put_i16(codec as i16);
        header.put_i32(count - 1);
        header.put_i64(timestamp_ms);
        header.put_i64(timestamp_ms);
        header.put_i64(producer.producer_id);
        header.put_i16(producer.epoch);
        header.put_i32(producer.base_sequence);
        header.put_i32(count);

        let crc = crc32c::crc32c(&bytes[ATTRIBUTES_AT..]);
        bytes[CRC_AT..ATTRIBUTES_AT].copy_from_slice(&crc.to_be_bytes());
        Ok(RecordBatch { bytes: bytes.into(), record_count })
    }

    /// The size of the next record, after its own length.
    #[inline]
    fn record_len(&self, key: Option<&[u8]>, value: Option<&[u8]>, headers: &[Header]) -> usize {
        let header_len = |header: &Header| field_len(Some(header.name)) + field_len(header.value);
        2 + signed_len(self.record_count as i64)
            + field_len(key)
            + field_len(value)
            + signed_len(headers.len() as i64)
            + headers.iter().map(header_len).sum::<usize>()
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

    /// The batch as it is sent.
    pub fn as_bytes(&self) -> &Bytes {
        &self.bytes
    }
}

#[inline]
fn field_len(field: Option<&[u8]>) -> usize {
    field.map_or(1, |bytes| signed_len(bytes.len() as i64) + bytes.len())
}

#[inline]
fn put_field(out: &mut Vec<u8>, field: Option<&[u8]>) {
    put_signed(out, field.map_or(-1, |bytes| bytes.len() as i64));
    out.extend_from_slice(field.unwrap_or_default());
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
