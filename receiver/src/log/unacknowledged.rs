//! The offsets of the records that a log holds and that are not acknowledged.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use kafka08_client::TopicPartition;

use super::entry::BlockEntry;
use crate::Source;

/// Bounds the list of each partition. Beyond it, neighbouring blocks count as one.
const MOST_BLOCKS: usize = 1024;

/// What a log held at one moment.
#[derive(Clone, Debug)]
pub(crate) struct Unacknowledged {
    /// Rises with every change in one run, from 0.
    pub(crate) version: u64,
    pub(crate) source: Source,
    /// Each partition's resume token, and a range that has all of its unacknowledged records.
    pub(crate) offsets: Vec<(TopicPartition, Arc<[u8]>, Range<i64>)>,
}

/// For each partition, the unacknowledged blocks that have records of it, oldest first. The starts
/// and the ends of their offsets both rise, so the first and the last block bound them all.
#[derive(Debug, Default)]
pub(super) struct OffsetsByBlock(BTreeMap<TopicPartition, VecDeque<BlockOffsets>>);

#[derive(Debug)]
struct BlockOffsets {
    block: u64,
    token: Arc<[u8]>,
    offsets: Range<i64>,
}

impl OffsetsByBlock {
    /// The plain receiver's blocks have no progress, and add nothing.
    pub(super) fn add(&mut self, block: &BlockEntry) {
        let tokens =
            BTreeMap::from_iter(block.progress.iter().map(|at| (&at.partition, &at.token)));
        for chunk in &block.chunks {
            let Some(&token) = tokens.get(&chunk.partition) else { continue };
            let (token, offsets) = (token.clone(), chunk.offsets.clone());
            let blocks = self.0.entry(chunk.partition.clone()).or_default();
            push(blocks, BlockOffsets { block: block.sequence, token, offsets });
        }
    }

    /// Forgets the blocks with numbers below `end`.
    pub(super) fn remove_before(&mut self, end: u64) {
        self.0.retain(|_, blocks| {
            blocks.drain(..blocks.partition_point(|each| each.block < end));
            !blocks.is_empty()
        });
    }

    pub(super) fn ranges(&self) -> Vec<(TopicPartition, Arc<[u8]>, Range<i64>)> {
        let ranges = self.0.iter().filter_map(|(partition, blocks)| {
            let (first, last) = (blocks.front()?, blocks.back()?);
            Some((partition.clone(), first.token.clone(), first.offsets.start..last.offsets.end))
        });
        ranges.collect()
    }
}

/// Offsets go back after a truncation or a reset. The blocks that they overlap then count as one.
fn push(blocks: &mut VecDeque<BlockOffsets>, mut new: BlockOffsets) {
    while blocks.back().is_some_and(|last| {
        last.block == new.block
            || last.offsets.end > new.offsets.start
            || blocks.len() >= MOST_BLOCKS
    }) && let Some(BlockOffsets { token, offsets, .. }) = blocks.pop_back()
    {
        new.offsets = offsets.start.min(new.offsets.start)..offsets.end.max(new.offsets.end);
        new.token = token;
    }
    blocks.push_back(new);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_range_has_every_unacknowledged_offset_also_when_offsets_go_back() {
        let partition = TopicPartition::new("t", 0);
        for (seed, goes_back) in (0..40).zip([false, true].into_iter().cycle()) {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut all, mut added, mut acknowledged) = (OffsetsByBlock::default(), Vec::new(), 0);
            let mut next = 1000;
            for block in 0..100 {
                next -= if goes_back && random.u8(..8) == 0 { random.i64(1..40) } else { 0 };
                let offsets = next..next + random.i64(1..10);
                next = offsets.end;
                added.push(offsets.clone());
                let blocks = all.0.entry(partition.clone()).or_default();
                push(blocks, BlockOffsets { block, token: Arc::default(), offsets });
                acknowledged = block.min(acknowledged + random.u64(..3));
                all.remove_before(acknowledged);

                let held = added[acknowledged as usize..].iter().cloned();
                let exact = held.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap();
                let shown = all.ranges().remove(0).2;
                assert!(shown.start <= exact.start && exact.end <= shown.end, "seed {seed}");
                assert!(goes_back || shown == exact, "seed {seed}");
            }
            all.remove_before(100);
            assert!(all.ranges().is_empty());
        }
    }
}
