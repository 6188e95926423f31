use std::fmt;
use std::ops::Range;

use bytes::{Buf, Bytes};
use thiserror::Error;

use super::header::{ATTRIBUTES_AT, CONTROL_FLAG, CRC_AT, HEADER_BYTES, MAGIC_AT, PREFIX_BYTES};
use super::{Header, ProducerSequence};
use crate::compression::decompress_zstd;
use crate::varint::take_signed;
use crate::{Codec, DecompressError, Limits};

const CODEC_MASK: u16 = 0b111;
const ZSTD: u8 = 4;
const LOG_APPEND_TIME_FLAG: u16 = 1 << 3;
const TRANSACTIONAL_FLAG: u16 = 1 << 4;

/// A record batch from a log. Its CRC and the layout of every record have been checked.
#[derive(Clone)]
#[non_exhaustive]
pub struct StoredBatch {
    /// The offsets that it was written with. Compaction can remove any or all of their records.
    pub offsets: Range<i64>,
    /// Who wrote it, unless the producer had no id.
    pub producer: Option<ProducerSequence>,
    /// Whether it holds a transaction's marker in place of an application's records.
    pub is_control: bool,
    /// Whether it is part of a transaction.
    pub is_transactional: bool,
    /// The latest time of its records, in milliseconds since the epoch.
    pub max_timestamp: i64,
    /// `None` if the broker has stamped every record with `max_timestamp`.
    base_timestamp: Option<i64>,
    records: Bytes,
}

/// One record, borrowed from its [`StoredBatch`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BatchRecord<'a> {
    /// Its place in its partition.
    pub offset: i64,
    /// Milliseconds since the epoch.
    pub timestamp: i64,
    /// `None` is null, which differs from empty.
    pub key: Option<&'a [u8]>,
    /// Null differs from empty, and marks a deletion in a compacted topic.
    pub value: Option<&'a [u8]>,
    headers: &'a [u8],
}

/// A record batch that cannot be read.
#[derive(Clone, Debug, Error, PartialEq, Eq)]
#[error("the record batch at offset {offset} is unreadable: {kind}")]
#[non_exhaustive]
pub struct BatchError {
    /// The offset that the batch claims.
    pub offset: i64,
    /// What is wrong with it.
    pub kind: BatchErrorKind,
}

/// What is wrong with the batch that a [`BatchError`] names.
#[derive(Clone, Debug, Error, PartialEq, Eq)]
#[non_exhaustive]
pub enum BatchErrorKind {
    /// The size is below that of a batch's header.
    #[error("its size, {0}, is too small for a batch")]
    Size(i32),
    /// The magic byte is not 2.
    #[error("it has message format {0}, not 2")]
    Format(u8),
    /// The CRC does not match.
    #[error("its CRC is {stored:#010x}, but its bytes give {computed:#010x}")]
    Checksum {
        /// The CRC in the batch.
        stored: u32,
        /// The CRC of its bytes.
        computed: u32,
    },
    /// The attributes name an unknown codec.
    #[error("its attributes name the unknown codec {0}")]
    Codec(u8),
    /// The records do not inflate.
    #[error("its compressed records are unusable: {0}")]
    Decompress(DecompressError),
    /// Its offsets are negative, or do not follow those of the batch before it.
    #[error("its offsets are out of order")]
    Offsets,
    /// A record's lengths or offset are impossible, or their number is not the one in the header.
    #[error("its records do not match its header")]
    Records,
}

/// The batches in a piece of a log, each inflated when it is reached. They end after the first
/// error, or before a batch that is cut short, as the last of a fetch can be.
pub fn read_batches(
    log: &Bytes,
    limits: Limits,
) -> impl Iterator<Item = Result<StoredBatch, BatchError>> + Send + use<> {
    let (mut log, mut next_offset) = (log.clone(), 0);
    std::iter::from_fn(move || {
        let mut prefix = log.get(..PREFIX_BYTES)?;
        let (offset, size) = (prefix.get_i64(), prefix.get_i32());
        let batch = match usize::try_from(size).map(|size| PREFIX_BYTES + size) {
            Ok(len) if len > log.len() => return None,
            _ if offset < next_offset => Err(BatchErrorKind::Offsets),
            Ok(len) if len > MAGIC_AT => StoredBatch::read(offset, log.split_to(len), limits),
            _ => Err(BatchErrorKind::Size(size)),
        };
        match &batch {
            Ok(batch) => next_offset = batch.offsets.end,
            Err(_) => log.clear(),
        }
        Some(batch.map_err(|kind| BatchError { offset, kind }))
    })
}

impl StoredBatch {
    /// Its records, in order.
    pub fn records(&self) -> impl Iterator<Item = BatchRecord<'_>> {
        let mut rest = &self.records[..];
        std::iter::from_fn(move || self.take_record(&mut rest))
    }

    /// The memory that every key and value lies in. [`Bytes::slice_ref`] owns one without a copy.
    pub fn buffer(&self) -> &Bytes {
        &self.records
    }

    fn read(base_offset: i64, batch: Bytes, limits: Limits) -> Result<Self, BatchErrorKind> {
        match batch[MAGIC_AT] {
            2 if batch.len() >= HEADER_BYTES => {}
            2 => return Err(BatchErrorKind::Size((batch.len() - PREFIX_BYTES) as i32)),
            other => return Err(BatchErrorKind::Format(other)),
        }
        let mut header = &batch[CRC_AT..HEADER_BYTES];
        let (stored, computed) = (header.get_u32(), crc32c::crc32c(&batch[ATTRIBUTES_AT..]));
        if stored != computed {
            return Err(BatchErrorKind::Checksum { stored, computed });
        }
        let (attributes, last_delta) = (header.get_u16(), header.get_i32());
        let (base_timestamp, max_timestamp) = (header.get_i64(), header.get_i64());
        let producer = ProducerSequence {
            producer_id: header.get_i64(),
            epoch: header.get_i16(),
            base_sequence: header.get_i32(),
        };
        let record_count = header.get_i32();
        let end = base_offset.checked_add(i64::from(last_delta) + 1).filter(|_| last_delta >= 0);
        let batch = Self {
            offsets: base_offset..end.ok_or(BatchErrorKind::Offsets)?,
            producer: (producer.producer_id >= 0).then_some(producer),
            is_control: attributes & CONTROL_FLAG != 0,
            is_transactional: attributes & TRANSACTIONAL_FLAG != 0,
            max_timestamp,
            base_timestamp: (attributes & LOG_APPEND_TIME_FLAG == 0).then_some(base_timestamp),
            records: inflate((attributes & CODEC_MASK) as u8, batch.slice(HEADER_BYTES..), limits)?,
        };
        batch.check_records(record_count).ok_or(BatchErrorKind::Records)?;
        Ok(batch)
    }

    fn check_records(&self, count: i32) -> Option<()> {
        let (mut rest, mut allowed) = (&self.records[..], self.offsets.clone());
        for _ in 0..u32::try_from(count).ok()? {
            let offset = self.take_record(&mut rest)?.offset;
            allowed.start = allowed.contains(&offset).then(|| offset + 1)?;
        }
        rest.is_empty().then_some(())
    }

    #[inline]
    fn take_record<'a>(&self, input: &mut &'a [u8]) -> Option<BatchRecord<'a>> {
        let (_attributes, mut fields) = take_field(input)??.split_first()?;
        let fields = &mut fields;
        let (time_delta, offset_delta) = (take_signed(fields)?, take_signed(fields)?);
        let (key, value) = (take_field(fields)?, take_field(fields)?);
        let (header_count, headers) = (usize::try_from(take_signed(fields)?).ok()?, *fields);
        for _ in 0..header_count {
            take_header(fields)?;
        }
        let offset = self.offsets.start.checked_add(offset_delta)?;
        let timestamp =
            self.base_timestamp.map_or(self.max_timestamp, |base| base.wrapping_add(time_delta));
        fields.is_empty().then_some(BatchRecord { offset, timestamp, key, value, headers })
    }
}

impl<'a> BatchRecord<'a> {
    /// Its headers, in order.
    pub fn headers(&self) -> impl Iterator<Item = Header<'a>> + use<'a> {
        let mut rest = self.headers;
        std::iter::from_fn(move || take_header(&mut rest))
    }

    /// The value of the last header called `name`, unless there is none or it is null.
    pub fn header(&self, name: &str) -> Option<&'a [u8]> {
        self.headers().filter(|header| header.name == name.as_bytes()).last()?.value
    }
}

fn inflate(codec: u8, packed: Bytes, limits: Limits) -> Result<Bytes, BatchErrorKind> {
    let inflated = match Codec::from_number(codec) {
        Some(Codec::None) => return Ok(packed),
        // Compaction can leave the header of a batch, with nothing after it.
        _ if packed.is_empty() => return Ok(packed),
        Some(codec) => codec.decompress(&packed, limits),
        None if codec == ZSTD => decompress_zstd(&packed, limits),
        None => return Err(BatchErrorKind::Codec(codec)),
    };
    inflated.map(Bytes::from).map_err(BatchErrorKind::Decompress)
}

/// Bytes after their length, or `Some(None)` for null.
#[inline]
fn take_field<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match take_signed(input)? {
        -1 => Some(None),
        len => input.split_off(..usize::try_from(len).ok()?).map(Some),
    }
}

#[inline]
fn take_header<'a>(input: &mut &'a [u8]) -> Option<Header<'a>> {
    Some(Header { name: take_field(input)??, value: take_field(input)? })
}

impl fmt::Debug for StoredBatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "StoredBatch({:?})", self.offsets)
    }
}
