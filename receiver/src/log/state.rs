//! The state that results from applying a log's entries. The plain receiver keeps the same, without
//! a log.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use kafka08_client::{Gap, TopicPartition};
use kafka08_wal::Position;

use super::entry::{Amendment, BlockEntry, Counts, Cut, Entry, Progress, Snapshot};
use super::history::{ReadHistory, union};
use super::unacknowledged::{OffsetsByBlock, Unacknowledged};
use crate::{BatchId, Source};

/// Every segment repeats the list of skipped offsets, so it must not grow without end.
const MAX_SKIPPED: usize = 1000;

/// The blocks and batches that are not acknowledged, and how far each partition has come.
#[derive(Debug, Default)]
pub(crate) struct LogState {
    pub(crate) source: Source,
    pub(crate) made: Counts,
    pub(crate) acknowledged: Counts,
    pub(crate) progress: BTreeMap<TopicPartition, Progress>,
    pub(crate) histories: BTreeMap<TopicPartition, ReadHistory>,
    pub(crate) skipped: Vec<Gap>,
    /// The batches that were cut, oldest first.
    pub(crate) batches: VecDeque<HeldBatch>,
    /// The blocks that are in no batch yet, oldest first.
    pub(crate) waiting: VecDeque<HeldBlock>,
    pub(crate) waiting_bytes: u64,
    /// The size of each topic in the blocks that were made since the last cut.
    topic_bytes: BTreeMap<Arc<str>, u64>,
    /// The number of blocks that are not acknowledged, in a batch or not, and of their records.
    pub(crate) held_blocks: usize,
    pub(crate) held_records: u64,
    held_offsets: OffsetsByBlock,
}

#[derive(Clone, Debug)]
pub(crate) struct HeldBatch {
    pub(crate) cut: Cut,
    pub(crate) blocks: Vec<HeldBlock>,
    position: Option<Position>,
}

#[derive(Clone, Debug)]
pub(crate) struct HeldBlock {
    pub(crate) sequence: u64,
    pub(crate) position: Option<Position>,
    pub(crate) records: u64,
    pub(crate) skipped: Box<[Gap]>,
    plain_bytes: u64,
}

impl LogState {
    pub(crate) fn new(source: Source) -> Self {
        Self { source, ..Self::default() }
    }

    /// Applies the next entry. Earlier entries that it refers to may have been deleted, or lost to
    /// damage.
    pub(crate) fn apply(&mut self, entry: &Entry, position: Option<Position>) {
        match entry {
            Entry::Snapshot(snapshot) => {
                self.source = snapshot.source;
                self.made.raise_to(snapshot.made);
                self.acknowledge(snapshot.acknowledged);
                self.advance(&snapshot.progress);
                self.remember(&snapshot.histories, &snapshot.progress);
                // A snapshot's list is complete, so it replaces this one, which may lack an
                // amendment lost to damage.
                self.skipped.clear();
                snapshot.skipped.iter().for_each(|skipped| self.note(skipped));
            }
            Entry::Block(block) => self.add_block(block, position),
            Entry::Cut(cut) => self.add_batch(cut, position),
            Entry::Ack(counts) => self.acknowledge(*counts),
            Entry::Commits(commits) => {
                self.made.raise_to(Counts { blocks: commits.blocks, batches: 0 });
                self.advance(&commits.progress);
            }
            Entry::Amendment(Amendment { cleared, skipped, histories }) => {
                self.skipped.retain(|each| !cleared.contains(each.partition()));
                skipped.iter().for_each(|skipped| self.note(skipped));
                self.remember(histories, &[]);
            }
        }
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        Snapshot {
            source: self.source,
            made: self.made,
            acknowledged: self.acknowledged,
            progress: self.progress.values().cloned().collect(),
            skipped: self.skipped.clone(),
            histories: self.histories.values().cloned().collect(),
        }
    }

    /// The next batch: waiting blocks until they reach `max_bytes`.
    pub(crate) fn next_cut(&self, time_ms: u64, max_bytes: u64) -> Cut {
        let start = self.waiting.front().map_or(self.made.blocks, |block| block.sequence);
        let (mut end, mut bytes) = (start, 0);
        for block in &self.waiting {
            (end, bytes) = (block.sequence + 1, bytes + block.plain_bytes);
            if bytes >= max_bytes {
                break;
            }
        }
        Cut { source: self.source, sequence: self.made.batches, time_ms, blocks: start..end }
    }

    /// The size of the largest topic in the blocks that were made since the last cut.
    pub(crate) fn largest_topic_bytes(&self) -> u64 {
        self.topic_bytes.values().copied().max().unwrap_or(0).min(self.waiting_bytes)
    }

    pub(crate) fn unacknowledged(&self, version: u64) -> Unacknowledged {
        Unacknowledged { version, source: self.source, offsets: self.held_offsets.ranges() }
    }

    /// For each partition, an offset above every record that the log holds or has been acknowledged.
    pub(crate) fn ends(&self) -> BTreeMap<TopicPartition, i64> {
        let mut ends =
            BTreeMap::from_iter(self.progress.values().map(|at| (at.partition.clone(), at.next)));
        // After a truncation, the position is below records that the log still holds.
        for (partition, _, held) in self.held_offsets.ranges() {
            ends.entry(partition).and_modify(|end| *end = held.end.max(*end));
        }
        ends
    }

    pub(crate) fn blocks(&self) -> impl Iterator<Item = &HeldBlock> {
        self.batches.iter().flat_map(|batch| &batch.blocks).chain(&self.waiting)
    }

    /// The position of the oldest entry that must be kept, because a snapshot does not replace it.
    pub(crate) fn oldest_needed(&self) -> Option<Position> {
        let next_block = self.blocks().next().map_or(self.made.blocks, |block| block.sequence);
        if next_block > self.acknowledged.blocks {
            // A block was lost to damage. Only the entries before it show which offsets it had, so
            // all are kept.
            return Some(Position::from(0));
        }
        // Blocks come before their cut, so only an empty batch can be older than a block.
        let batch = self.batches.front().and_then(|batch| batch.position);
        let block = self.blocks().next().and_then(|block| block.position);
        batch.into_iter().chain(block).min()
    }

    /// Adds to the list of skipped offsets, merging a range with one that it touches.
    pub(crate) fn note(&mut self, new: &Gap) {
        let is_full = self.skipped.len() >= MAX_SKIPPED;
        let Range { start, end } = new.offsets();
        let joins = |old: &&mut Gap| {
            let is_same = match old {
                Gap::Loss(old) => start <= old.offsets.end && old.offsets.start <= end,
                // Each run that stops at the same truncation finds the partition at a different length.
                Gap::Divergence(old) => old.read_to == start,
            };
            (old.partition(), old.cause()) == (new.partition(), new.cause()) && (is_same || is_full)
        };
        match self.skipped.iter_mut().rfind(joins) {
            Some(Gap::Loss(old)) => {
                old.offsets = old.offsets.start.min(start)..old.offsets.end.max(end)
            }
            Some(Gap::Divergence(old)) => old.resumes_at = old.resumes_at.min(end),
            None => self.skipped.push(new.clone()),
        }
    }

    fn add_block(&mut self, block: &BlockEntry, position: Option<Position>) {
        self.made.raise_to(Counts { blocks: block.sequence + 1, batches: 0 });
        self.advance(&block.progress);
        self.remember(&block.histories, &block.progress);
        block.skipped.iter().for_each(|skipped| self.note(skipped));
        let plain_bytes = block.chunks.iter().map(|chunk| chunk.plain_bytes).sum();
        self.waiting_bytes += plain_bytes;
        for chunk in &block.chunks {
            *self.topic_bytes.entry(chunk.partition.topic.clone()).or_default() +=
                chunk.plain_bytes;
        }
        let records = block.chunks.iter().map(|chunk| chunk.count).sum();
        self.held_offsets.add(block);
        self.held_blocks += 1;
        self.held_records += records;
        self.waiting.push_back(HeldBlock {
            sequence: block.sequence,
            position,
            records,
            skipped: block.skipped.as_slice().into(),
            plain_bytes,
        });
    }

    fn add_batch(&mut self, cut: &Cut, position: Option<Position>) {
        self.source = cut.source;
        self.topic_bytes.clear();
        // Blocks that are still waiting before this batch's own lost their cut to damage. They
        // become a batch with the number just below this one. If several cuts were lost, that is
        // the highest of their numbers: a sink that has stored that batch has stored the earlier
        // ones too, so skipping it loses nothing.
        let orphans = self.take_waiting(cut.blocks.start);
        if let Some(first) = orphans.first() {
            let (sequence, blocks) =
                (cut.sequence.saturating_sub(1), first.sequence..cut.blocks.start);
            let cut = Cut { sequence, blocks, ..*cut };
            self.batches.push_back(HeldBatch { cut, blocks: orphans, position });
        }
        self.made.raise_to(cut.counts());
        let blocks = self.take_waiting(cut.blocks.end);
        self.batches.push_back(HeldBatch { cut: cut.clone(), blocks, position });
    }

    fn acknowledge(&mut self, counts: Counts) {
        self.made.raise_to(counts);
        self.acknowledged.raise_to(counts);
        let count = self.batches.partition_point(|batch| batch.cut.sequence < counts.batches);
        self.held_offsets.remove_before(counts.blocks);
        let in_no_batch = self.take_waiting(counts.blocks);
        for block in self.batches.drain(..count).flat_map(|batch| batch.blocks).chain(in_no_batch) {
            self.held_blocks -= 1;
            self.held_records -= block.records;
        }
    }

    fn take_waiting(&mut self, end: u64) -> Vec<HeldBlock> {
        let count = self.waiting.partition_point(|block| block.sequence < end);
        let blocks: Vec<_> = self.waiting.drain(..count).collect();
        self.waiting_bytes -= blocks.iter().map(|block| block.plain_bytes).sum::<u64>();
        blocks
    }

    /// Stores `histories`. An entry of release 0.1.0 has none, so they are derived from its
    /// `progress`.
    fn remember(&mut self, histories: &[ReadHistory], progress: &[Progress]) {
        self.histories.extend(histories.iter().map(|new| (new.partition.clone(), new.clone())));
        for Progress { partition, token, claimed, next, .. } in
            progress.iter().filter(|_| histories.is_empty())
        {
            let known =
                self.histories.get(partition).filter(|known| known.is_of_the_topic_of(token));
            let received =
                union(known.map_or(0..0, |known| known.received.clone()), *claimed..*next);
            let history = ReadHistory { received, ..ReadHistory::empty(partition, token, *next) };
            self.histories.insert(partition.clone(), history);
        }
    }

    fn advance(&mut self, progress: &[Progress]) {
        self.progress.extend(progress.iter().map(|new| (new.partition.clone(), new.clone())));
    }
}

impl HeldBatch {
    pub(crate) fn id(&self) -> BatchId {
        BatchId { source: self.cut.source, sequence: self.cut.sequence }
    }
}

impl Cut {
    /// The counts of blocks and batches that are acknowledged once this batch is.
    pub(crate) fn counts(&self) -> Counts {
        Counts { blocks: self.blocks.end, batches: self.sequence + 1 }
    }
}

impl Counts {
    fn raise_to(&mut self, other: Self) {
        self.blocks = self.blocks.max(other.blocks);
        self.batches = self.batches.max(other.batches);
    }
}
