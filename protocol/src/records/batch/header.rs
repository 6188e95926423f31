//! The header of a record batch. Like a message, it starts with an offset and a size, and has its
//! magic byte in the same place.

use std::ops::Range;

use bytes::Buf;

use super::ProducerSequence;
use crate::{Codec, MessageErrorKind, TimestampKind};

pub(in crate::records) const MAGIC: u8 = 2;
pub(in crate::records) const HEADER_BYTES: usize = 61;
pub(in crate::records) const SIZE_AT: usize = 8;
pub(in crate::records) const PREFIX_BYTES: usize = 12;
pub(in crate::records) const LAST_OFFSET_DELTA_AT: usize = 23;
pub(super) const RECORD_COUNT_AT: usize = 57;
/// The second byte of the attributes, which has all that are in use.
pub(super) const FLAGS_AT: usize = 22;
pub(super) const CONTROL_FLAG: u8 = 1 << 5;
pub(super) const CODEC_MASK: u8 = 0b111;

const CRC: Range<usize> = 17..21;
const TRANSACTIONAL_FLAG: u8 = 1 << 4;

/// What a record batch says of itself.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BatchHeader {
    /// The offsets that it was written with. Never empty, and compaction does not change them.
    pub offsets: Range<i64>,
    /// How many records it holds. Compaction can leave fewer than it has offsets, or none.
    pub record_count: u32,
    /// Who wrote it, unless the producer had no id.
    pub producer: Option<ProducerSequence>,
    /// Whether it holds a transaction's marker in place of an application's records.
    pub is_control: bool,
    /// Whether it is part of a transaction.
    pub is_transactional: bool,
    /// The latest time of its records, in milliseconds since the epoch.
    pub max_timestamp: i64,
    pub(super) base_timestamp: i64,
    flags: u8,
}

impl BatchHeader {
    /// The header that `batch` starts with, or `None` if it is cut short or impossible. The CRC is
    /// not looked at.
    #[inline]
    pub(in crate::records) fn read(batch: &[u8]) -> Option<Self> {
        let header = batch.first_chunk::<HEADER_BYTES>()?;
        let (start, flags) = ((&header[..]).get_i64(), header[FLAGS_AT]);
        let mut rest = &header[LAST_OFFSET_DELTA_AT..];
        let last_delta = u32::try_from(rest.get_i32()).ok()?;
        let (base_timestamp, max_timestamp) = (rest.get_i64(), rest.get_i64());
        let producer = ProducerSequence {
            producer_id: rest.get_i64(),
            epoch: rest.get_i16(),
            base_sequence: rest.get_i32(),
        };
        Some(Self {
            offsets: start..start.checked_add(i64::from(last_delta) + 1).filter(|_| start >= 0)?,
            record_count: u32::try_from(rest.get_i32()).ok()?,
            producer: (producer.producer_id >= 0).then_some(producer),
            is_control: flags & CONTROL_FLAG != 0,
            is_transactional: flags & TRANSACTIONAL_FLAG != 0,
            max_timestamp,
            base_timestamp,
            flags,
        })
    }

    /// The header of a whole `batch` whose CRC is right.
    pub(in crate::records) fn verify(batch: &[u8]) -> Result<Self, MessageErrorKind> {
        if batch.len() < HEADER_BYTES {
            return Err(MessageErrorKind::Records);
        }
        let (stored, computed) = ((&batch[CRC]).get_u32(), crc32c::crc32c(&batch[CRC.end..]));
        if stored != computed {
            return Err(MessageErrorKind::Checksum { stored, computed });
        }
        Self::read(batch).ok_or(MessageErrorKind::Records)
    }

    /// Who wrote its record at `offset`, with that record's own sequence number.
    pub fn sequence_at(&self, offset: i64) -> Option<ProducerSequence> {
        self.producer.map(|first| first.advanced(offset - self.offsets.start))
    }

    pub(in crate::records) fn codec(&self) -> Result<Codec, MessageErrorKind> {
        let number = self.flags & CODEC_MASK;
        Codec::from_number(number).ok_or(MessageErrorKind::Codec(number))
    }

    pub(super) fn timestamp_kind(&self) -> TimestampKind {
        TimestampKind::of(self.flags)
    }
}

/// Writes the size and the CRC of a whole `batch`, which is shorter than 2 GiB.
pub(super) fn seal(batch: &mut [u8]) {
    let size = (batch.len() - PREFIX_BYTES) as i32;
    batch[SIZE_AT..PREFIX_BYTES].copy_from_slice(&size.to_be_bytes());
    let crc = crc32c::crc32c(&batch[CRC.end..]);
    batch[CRC].copy_from_slice(&crc.to_be_bytes());
}
