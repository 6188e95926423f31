//! Rebuilds the state from a log, and works out which offsets were lost in a repair.

use std::collections::HashMap;
use std::path::Path;

use kafka08_client::{Gap, LossCause, TopicPartition};
use kafka08_wal::{Position, Records};

use super::entry::{Entry, Progress};
use super::state::LogState;
use crate::{Error, Result, Source};

/// Reads a log's entries into a [`LogState`], holding one at a time.
///
/// Block numbers are consecutive, except where blocks were deleted after their acknowledgement or
/// were lost. If a partition's offsets jump across such a hole and the hole is never acknowledged,
/// the offsets in between were lost.
pub(super) struct Replay {
    state: LogState,
    /// The number of the block after the latest hole.
    hole_end: u64,
    /// The value of `hole_end` when each partition was last seen in an entry.
    seen_after: HashMap<TopicPartition, u64>,
    /// Each jump in a partition's offsets, with the end of the hole that it crosses.
    jumps: Vec<(u64, Gap)>,
}

impl Replay {
    /// Replays a log that may be in use. It starts again if a segment is deleted meanwhile, because
    /// that would look like a loss.
    pub(super) fn run_unlocked(dir: &Path) -> Result<LogState> {
        loop {
            match Self::run(dir, kafka08_wal::records(dir)?) {
                Err(error) if is_released(&error) => {}
                outcome => return Ok(outcome?.0),
            }
        }
    }

    /// Also returns the offsets of unacknowledged blocks that are gone. The state has them too.
    pub(super) fn run(dir: &Path, records: Records) -> Result<(LogState, Vec<Gap>)> {
        let state = LogState::new(Source::new());
        let mut replay = Self { state, hole_end: 0, seen_after: HashMap::new(), jumps: Vec::new() };
        for entry in entries(dir, records) {
            let (position, entry) = entry?;
            replay.look_for_jumps(&entry);
            replay.state.apply(&entry, Some(position));
        }
        let Self { mut state, jumps, .. } = replay;
        let lost: Vec<_> = (jumps.into_iter())
            .filter(|(hole_end, _)| *hole_end > state.acknowledged.blocks)
            .map(|(_, skipped)| skipped)
            .collect();
        lost.iter().for_each(|skipped| state.note(skipped));
        Ok((state, lost))
    }

    fn look_for_jumps(&mut self, entry: &Entry) {
        let (blocks_before, progress, chunks): (_, &[_], &[_]) = match entry {
            Entry::Snapshot(snapshot) => (snapshot.made.blocks, &snapshot.progress, &[]),
            Entry::Block(block) => (block.sequence, &block.progress, &block.chunks),
            Entry::Cut(cut) => (cut.blocks.end, &[], &[]),
            Entry::Ack(counts) => (counts.blocks, &[], &[]),
            Entry::Amendment(_) => return,
            Entry::Commits(commits) => (commits.blocks, &commits.progress, &[]),
        };
        if blocks_before > self.state.made.blocks {
            self.hole_end = blocks_before;
        }
        for Progress { partition, claimed, next, .. } in progress {
            let seen_after = self.seen_after.insert(partition.clone(), self.hole_end);
            if seen_after.unwrap_or(0) == self.hole_end {
                continue;
            }
            let first_chunk = chunks.iter().find(|chunk| chunk.partition == *partition);
            let end = first_chunk.map_or(*next, |chunk| chunk.offsets.start);
            let start = match self.state.progress.get(partition) {
                // If a new claim began at a lower offset, as after a reset, the loss starts there.
                Some(known) if known.claimed != *claimed => known.next.min(*claimed),
                Some(known) => known.next,
                None => *claimed,
            };
            if start < end {
                let lost = Gap::loss(partition, start..end, LossCause::LogDamaged);
                self.jumps.push((self.hole_end, lost));
            }
        }
    }
}

/// Decodes a log's records.
pub(super) fn entries(
    dir: &Path,
    records: Records,
) -> impl Iterator<Item = Result<(Position, Entry)>> + use<> {
    let dir = dir.to_owned();
    records.map(move |record| {
        let (position, record) = record?;
        let entry = Entry::decode(record.into());
        Ok((position, entry.ok_or_else(|| Error::ForeignLog { dir: dir.clone(), position })?))
    })
}

pub(super) fn is_released(error: &Error) -> bool {
    matches!(error, Error::Log(error) if matches!(**error, kafka08_wal::Error::Released { .. }))
}
