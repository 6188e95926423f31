//! Reading a log batch by batch, for a reader that needs to know who wrote each record.

use super::BatchHeader;
use crate::{Limits, MessageError, MessageErrorKind, MessageSet, Messages};

/// A record batch from a log. Its CRC and the layout of every record have been checked.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StoredBatch {
    /// What it says of itself.
    pub header: BatchHeader,
    /// Its records. A transaction's marker is not one.
    pub messages: Messages,
}

/// The batches in a piece of a log, each inflated when it is reached. They end after the first
/// error, or before a batch that is cut short, as the last of a fetch can be. A message of an
/// earlier format is an error.
pub fn read_batches(
    log: &MessageSet,
    limits: Limits,
) -> impl Iterator<Item = Result<StoredBatch, MessageError>> + Send + use<> {
    let (mut rest, mut next_offset) = (log.as_bytes().clone(), 0);
    std::iter::from_fn(move || {
        let left = MessageSet::from(std::mem::take(&mut rest));
        let Some(entry) = left.entries().next() else {
            return left.unpack(limits).next()?.err().map(Err);
        };
        let error = |kind| Some(Err(MessageError { offset: entry.offset, position: 0, kind }));
        let (alone, after) = left.as_bytes().split_at(entry.bytes.len());
        let messages =
            match MessageSet::from(left.as_bytes().slice_ref(alone)).unpack(limits).next()? {
                Ok(messages) => messages,
                Err(error) => return Some(Err(error)),
            };
        let Some(header) = entry.batch() else {
            return error(MessageErrorKind::NotABatch);
        };
        if header.offsets.start < next_offset {
            return error(MessageErrorKind::OutOfOrder(header.offsets.start));
        }
        (rest, next_offset) = (left.as_bytes().slice_ref(after), header.offsets.end);
        Some(Ok(StoredBatch { header, messages }))
    })
}
