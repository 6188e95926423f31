//! The markers that end transactions, and taking the records of aborted ones out of a fetch reply.

use std::collections::HashSet;

use super::BatchHeader;
use super::header::{CODEC_MASK, CONTROL_FLAG, FLAGS_AT, HEADER_BYTES, RECORD_COUNT_AT, seal};
use super::record::BatchRest;
use crate::api::AbortedTransaction;
use crate::{MessageSet, RawEntry};

impl RawEntry<'_> {
    /// If it is a transaction's marker: the producer's id, and whether the transaction was committed.
    pub fn marker(&self) -> Option<(i64, bool)> {
        let header = self.batch().filter(|header| header.is_control)?;
        let record = BatchRest::of(&header).take::<true>(&mut &self.bytes[HEADER_BYTES..])?;
        // The key is a version, and then the type.
        match record.key? {
            [_, _, 0, kind @ (0 | 1), ..] => Some((header.producer?.producer_id, *kind == 1)),
            _ => None,
        }
    }
}

impl MessageSet {
    /// The set as a reader with `read_committed` may see it, given the transactions that its fetch
    /// reply lists as aborted. Each of their batches becomes an empty control batch with the same
    /// offsets, so the result can be stored and unpacked without that list.
    ///
    /// It ends after the first damaged batch, which might be the marker that ends such a transaction.
    #[must_use]
    pub fn without_aborted(&self, aborted: &[AbortedTransaction]) -> Self {
        if aborted.is_empty() {
            return self.clone();
        }
        let mut upcoming = Vec::from_iter(aborted);
        upcoming.sort_unstable_by_key(|it| std::cmp::Reverse(it.first_offset));
        let (mut producers, mut kept) = (HashSet::new(), Vec::with_capacity(self.len()));
        let mut whole_len = 0;
        for entry in self.entries() {
            let start = kept.len();
            whole_len += entry.bytes.len();
            let header = entry.is_batch().then(|| BatchHeader::verify(entry.bytes));
            let Ok(header) = header.transpose() else {
                kept.extend_from_slice(entry.bytes);
                return kept.into();
            };
            while let Some(begun) = upcoming.pop_if(|it| it.first_offset <= entry.offset) {
                producers.insert(begun.producer_id);
            }
            match header.and_then(|it| Some((it.producer?.producer_id, it))) {
                // A producer has one transaction at a time, so its next marker ends that one.
                Some((producer, header)) if header.is_control => _ = producers.remove(&producer),
                Some((producer, it)) if it.is_transactional && producers.contains(&producer) => {
                    kept.extend_from_slice(&entry.bytes[..HEADER_BYTES]);
                    let emptied = &mut kept[start..];
                    emptied[FLAGS_AT] = emptied[FLAGS_AT] & !CODEC_MASK | CONTROL_FLAG;
                    emptied[RECORD_COUNT_AT..].fill(0);
                    seal(emptied);
                    continue;
                }
                _ => {}
            }
            kept.extend_from_slice(entry.bytes);
        }
        kept.extend_from_slice(&self.as_bytes()[whole_len..]);
        kept.into()
    }
}
