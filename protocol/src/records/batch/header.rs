//! The header of a record batch, which is message format 2.

use std::ops::Range;

/// The offset and the size, with which every format starts.
pub(super) const PREFIX_BYTES: usize = 12;
pub(super) const MAGIC_AT: usize = 16;
#[cfg(feature = "record-batches")]
pub(super) const CRC_AT: usize = 17;
pub(super) const ATTRIBUTES_AT: usize = 21;
const LAST_OFFSET_DELTA_AT: usize = 23;
const RECORD_COUNT_AT: usize = 57;
pub(super) const HEADER_BYTES: usize = 61;
pub(super) const CONTROL_FLAG: u16 = 1 << 5;

/// What a record batch says of itself. Its CRC has not been checked.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BatchHeader {
    /// The offsets that it was written with. Never empty, and compaction does not change them.
    pub offsets: Range<i64>,
    /// Its size in the log, header included.
    pub len: usize,
    /// How many records it holds. Compaction can leave fewer than it has offsets, or none.
    pub record_count: u32,
    /// Whether it holds a transaction's marker in place of an application's records.
    pub is_control: bool,
}

/// The headers of the batches in a piece of a log, up to the first that is cut short or impossible.
///
/// An entry of format 0 or 1 counts as a batch of one record, at the offset that it claims.
pub fn batch_headers(mut log: &[u8]) -> impl Iterator<Item = BatchHeader> {
    std::iter::from_fn(move || {
        let header = first_header(log)?;
        log = log.get(header.len..).unwrap_or_default();
        Some(header)
    })
}

fn first_header(log: &[u8]) -> Option<BatchHeader> {
    let start = i64::from_be_bytes(field(log, 0)?);
    let len = PREFIX_BYTES + usize::try_from(i32::from_be_bytes(field(log, 8)?)).ok()?;
    let (last_delta, record_count, is_control) = match field(log, MAGIC_AT)? {
        [0 | 1] if len > MAGIC_AT => (0, 1, false),
        [2] if len >= HEADER_BYTES => (
            u32::try_from(i32::from_be_bytes(field(log, LAST_OFFSET_DELTA_AT)?)).ok()?,
            u32::try_from(i32::from_be_bytes(field(log, RECORD_COUNT_AT)?)).ok()?,
            u16::from_be_bytes(field(log, ATTRIBUTES_AT)?) & CONTROL_FLAG != 0,
        ),
        _ => return None,
    };
    // A marker is alone in its batch.
    if start < 0 || record_count > last_delta + 1 || (is_control && last_delta > 0) {
        return None;
    }
    let offsets = start..start.checked_add(i64::from(last_delta) + 1)?;
    Some(BatchHeader { offsets, len, record_count, is_control })
}

fn field<const N: usize>(log: &[u8], at: usize) -> Option<[u8; N]> {
    log.get(at..)?.first_chunk().copied()
}
