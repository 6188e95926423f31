//! Counts of what was written.

use std::collections::BTreeMap;
use std::ops::Range;

use kafka08_client::{Chunk, TopicPartition};

use crate::read::sorter::count;

/// What was written of each partition.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Written(pub BTreeMap<TopicPartition, Span>);

/// Some records of one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Span {
    /// How many there are.
    pub records: u64,
    /// The range of offsets in which they lie.
    pub offsets: Range<i64>,
    /// How many of those offsets compaction had removed, which is no loss.
    pub compacted: u64,
    /// How many of them hold the markers of transactions, or aborted records.
    pub transactional: u64,
}

impl Written {
    /// Adds the counts of `more` to these.
    pub fn add(&mut self, more: Self) {
        more.0.into_iter().for_each(|(partition, span)| self.add_span(partition, span));
    }

    pub(crate) fn add_chunk(&mut self, chunk: &Chunk) {
        let (records, offsets) = (chunk.messages.len() as u64, chunk.offsets());
        // Offsets that are missing for any other cause lie between chunks, never inside one.
        let unused = offsets.end.abs_diff(offsets.start).saturating_sub(records);
        let transactional = chunk.messages.transaction_offsets().map(|it| count(&it)).sum();
        let compacted = unused.saturating_sub(transactional);
        self.add_span(chunk.partition.clone(), Span { records, offsets, compacted, transactional });
    }

    fn add_span(&mut self, partition: TopicPartition, more: Span) {
        let widen = |Span { records, offsets, compacted, transactional }: &mut Span| {
            *records += more.records;
            *compacted += more.compacted;
            *transactional += more.transactional;
            *offsets = offsets.start.min(more.offsets.start)..offsets.end.max(more.offsets.end);
        };
        self.0.entry(partition).and_modify(widen).or_insert(more);
    }
}
