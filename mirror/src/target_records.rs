//! Reading a target partition's records as copies of the source's.

use std::ops::Range;

use kafka08_client::verify::Extras;
use kafka08_client::{Fingerprint, TopicPartition};
use kafka08_protocol::{Message, ProducerSequence};

use crate::header::original_of;
use crate::target::{Target, TargetError};

/// The size of each fetch when many records are read.
pub(crate) const FETCH_BYTES: usize = 1 << 20;
/// The size of each fetch when one record is looked for. A larger batch is still read whole.
pub(crate) const SEARCH_BYTES: usize = 64 << 10;

/// A record of the target.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct TargetRecord {
    pub(crate) offset: i64,
    /// The source's offset from its header, with the hash of its own key and value. It is `None`
    /// for a record that no mirror or load wrote.
    pub(crate) copy: Option<Fingerprint>,
    /// The hash of its key.
    pub(crate) key: u64,
    /// Its time, and its headers without the one that a copy adds.
    pub(crate) extras: Extras,
    /// Who wrote it, with its own sequence number.
    pub(crate) producer: Option<ProducerSequence>,
}

/// Some offsets of a target partition, and all the records that they hold.
#[derive(Debug)]
pub(crate) struct TargetChunk {
    pub(crate) offsets: Range<i64>,
    pub(crate) records: Vec<TargetRecord>,
}

/// Fetches from the start of `offsets`, which is not empty. The chunk has at least that offset,
/// and none past their end.
pub(crate) async fn read_chunk(
    target: &Target,
    partition: &TopicPartition,
    offsets: Range<i64>,
    max_bytes: usize,
) -> Result<TargetChunk, TargetError> {
    let (mut end, mut records) = (offsets.start, Vec::new());
    let mut inflated = 0;
    for batch in target.fetch(partition, offsets.start, max_bytes).await? {
        let batch = batch?;
        let wanted = batch.messages.iter().filter(|it| (end..offsets.end).contains(&it.offset));
        for record @ Message { offset, key, value, timestamp, .. } in wanted {
            let (source_offset, headers) = original_of(&record).unzip();
            records.push(TargetRecord {
                offset,
                copy: source_offset.map(|it| Fingerprint::of_parts(it, key, value)),
                key: Fingerprint::key_hash(key),
                extras: Extras::of(timestamp, headers.unwrap_or_default()),
                producer: batch.header.sequence_at(offset),
            });
        }
        end = batch.header.offsets.end.clamp(end, offsets.end);
        // Tiny records compress so well that one fetch can hold millions.
        inflated += batch.messages.buffer().len();
        if end == offsets.end || (end > offsets.start && inflated > max_bytes.saturating_mul(8)) {
            break;
        }
    }
    match end > offsets.start {
        true => Ok(TargetChunk { offsets: offsets.start..end, records }),
        false => Err(TargetError::left_out(partition)),
    }
}
