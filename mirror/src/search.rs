//! Finding the place of one of the source's offsets in a target partition.

use std::ops::Range;

use crate::target_records::{TargetChunk, TargetRecord};

/// The two records between which a source's offset belongs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Neighbours {
    /// The last copy of a record from below the offset.
    pub(crate) before: Option<TargetRecord>,
    /// The record after that: a copy from the offset or a later one, or another producer's.
    pub(crate) after: Option<TargetRecord>,
}

/// Searches the target's offsets `unread` for the source's offset `wanted`. The headers of copies
/// rise, and other producers' records come after all copies.
///
/// `read` gives a chunk from the start of the offsets that it is asked for.
pub(crate) async fn find_neighbours<E, F: Future<Output = Result<TargetChunk, E>>>(
    mut unread: Range<i64>,
    wanted: i64,
    read: impl Fn(Range<i64>) -> F,
) -> Result<Neighbours, E> {
    let (mut neighbours, mut guesses) = (Neighbours::default(), false);
    let is_before = |record: &TargetRecord| record.copy.is_some_and(|it| it.offset() < wanted);
    while !unread.is_empty() {
        // A guess is right unless compaction has left gaps. Halving in between bounds the reads.
        guesses = !guesses;
        let from = match guesses {
            true => {
                neighbours.guess(wanted).unwrap_or(i64::MAX).clamp(unread.start, unread.end - 1)
            }
            false => unread.start.midpoint(unread.end - 1),
        };
        let mut chunk = read(from..unread.end).await?;
        while chunk.records.is_empty() && chunk.offsets.end < unread.end {
            chunk = read(chunk.offsets.end..unread.end).await?;
        }
        let count = chunk.records.iter().take_while(|record| is_before(record)).count();
        let (before, after) = chunk.records.split_at(count);
        neighbours.before = before.last().copied().or(neighbours.before);
        neighbours.after = after.first().copied().or(neighbours.after);
        match (before, after) {
            ([], _) => unread.end = from,
            (_, []) => unread.start = chunk.offsets.end,
            _ => break,
        }
    }
    Ok(neighbours)
}

impl Neighbours {
    /// Where the copy of the record before `wanted` is, if no offset is missing on either side.
    fn guess(&self, wanted: i64) -> Option<i64> {
        let from = |record: Option<TargetRecord>| {
            let distance = (wanted - 1).saturating_sub(record?.copy?.offset());
            Some(record?.offset.saturating_add(distance))
        };
        from(self.after).or(from(self.before))
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::future::ready;

    use futures::FutureExt;
    use kafka08_client::Fingerprint;

    use super::*;

    /// The place, and how many reads of at most `chunk` offsets it took.
    fn search(log: &[TargetRecord], end: i64, wanted: i64, chunk: i64) -> (Neighbours, usize) {
        let reads = Cell::new(0);
        let read = |asked: Range<i64>| {
            reads.set(reads.get() + 1);
            let offsets = asked.start..asked.end.min(asked.start + chunk);
            let records = log.iter().filter(|it| offsets.contains(&it.offset)).copied().collect();
            ready(Ok::<_, ()>(TargetChunk { offsets, records }))
        };
        (find_neighbours(0..end, wanted, read).now_or_never().unwrap().unwrap(), reads.get())
    }

    #[test]
    fn the_place_is_exact_with_gaps_on_both_sides_and_other_records_at_the_end() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (end, mut source_offset) = (random.i64(0..120), random.i64(0..50));
            let (copies, kept, gaps) = (end - random.i64(0..4), random.f32(), random.i64(1..5));
            let mut log = Vec::new();
            for offset in 0..end {
                source_offset += random.i64(1..=gaps);
                let copy = (offset < copies).then(|| Fingerprint::new(source_offset, 0));
                log.extend((random.f32() < kept).then_some(TargetRecord {
                    offset,
                    copy,
                    key: 0,
                    ..<_>::default()
                }));
            }
            for wanted in (0..source_offset + 3).step_by(3) {
                let at = log.partition_point(|it| it.copy.is_some_and(|it| it.offset() < wanted));
                let expected =
                    Neighbours { before: log[..at].last().copied(), after: log.get(at).copied() };
                assert_eq!(search(&log, end, wanted, random.i64(1..9)).0, expected, "seed {seed}");
            }
        }
    }

    #[test]
    fn a_partition_without_gaps_takes_three_reads() {
        let copy = |offset| TargetRecord {
            offset,
            copy: Some(Fingerprint::new(offset + 70, 0)),
            key: 0,
            ..<_>::default()
        };
        let log = Vec::from_iter((0..100_000).map(copy));
        let neighbours = Neighbours { before: Some(copy(1233)), after: Some(copy(1234)) };
        assert_eq!(search(&log, 100_000, 1304, 10), (neighbours, 3));
    }
}
