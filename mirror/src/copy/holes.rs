//! Finding the records that a load has left out or changed below the target's last copy.

use std::ops::Range;

use kafka08_client::{Error, LossCause, TopicPartition};

use super::tail::Tail;
use crate::clusters::Clusters;
use crate::history::Anchor;
use crate::source_records::SourceRecords;
use crate::state::TopicState;
use crate::target_records::{FETCH_BYTES, TargetRecord};
use crate::uncopied::{Emptied, Uncopied};
use crate::{CopyError, History, Refusal};

/// A target partition, some of whose copies a load may have written. A load can leave records out,
/// and its files can be another cluster's.
pub(super) struct Loaded<'a> {
    pub(super) partition: &'a TopicPartition,
    pub(super) state: &'a TopicState,
    /// The history as it is stored.
    pub(super) known: Option<&'a History>,
    pub(super) tail: Tail,
}

impl Loaded<'_> {
    /// Compares the copies for which the stored history does not vouch, and updates `history`.
    pub(super) async fn check(
        &self,
        clusters: &impl Clusters,
        history: &mut History,
        skips_gaps: bool,
    ) -> Result<Result<(), Refusal>, CopyError> {
        let Self { partition, known, tail: Tail { end, last, .. }, .. } = *self;
        let Some(last) = last.copy() else { return Ok(Ok(())) };
        let loads = self.state.loads(partition).map(|load| load.target_offset);
        let unchecked =
            Vec::from_iter(loads.filter(|it| (history.loads_checked_to..end).contains(it)));
        let follows_history = known.and_then(|it| it.next_at(end)) == Some(last.offset() + 1);
        let first_load = unchecked.iter().copied().min();
        if follows_history && first_load.is_none() {
            return Ok(Ok(()));
        }
        let on_target = clusters.target_offsets(partition).await?;
        let held = clusters.source_offsets(partition).await?;
        let from = known.and_then(|known| match first_load {
            Some(target) if follows_history && target >= known.anchor.target => {
                Some(Anchor { source: known.next_at(target)?, target })
            }
            // The owner may have moved the anchor past `end` since that was seen.
            _ if known.anchor.target <= first_load.unwrap_or(on_target.end) => Some(known.anchor),
            // The target has lost records since the anchor was stored.
            _ => (on_target.start == 0)
                .then_some(Anchor { source: known.first_offset.min(held.start), target: 0 }),
        });
        let is_compacted = clusters.is_source_compacted(&partition.topic).await?;
        let (listed, source) = (history.clone(), clusters.source_records(partition, held));
        let mut search = HoleSearch::new(source, is_compacted, &listed, from);
        search.gaps_known_to = known.map_or(0, |known| known.gaps_known_to(end));
        let mut unread = on_target.start.max(from.map_or(0, |it| it.target))..end;
        while !unread.is_empty() {
            let chunk = clusters.read_target(partition, unread.clone(), FETCH_BYTES).await?;
            for record in chunk.records {
                if search.is_repeat(&record) {
                    let at = record.offset;
                    let known = history.repeated.get_or_insert(at..at);
                    *known = known.start.min(at)..known.end.max(at + 1);
                }
                let hole = search.hole_before(record).await?;
                let not_loaded = |offsets| match skips_gaps {
                    true => history.skip(offsets, LossCause::NotLoaded),
                    false => Err(Refusal::NotLoaded { offsets }),
                };
                let mut passed = hole.map_or(Ok(()), not_loaded);
                if let Some(copy) = record.copy
                    && passed.is_ok()
                    && !history.has_truncation()
                    && search.source.is_equal(copy).await? == Some(false)
                {
                    let reused = copy.offset()..last.offset() + 1;
                    passed = match skips_gaps {
                        true => history.skip(reused, LossCause::OffsetsReused),
                        false => Err(Refusal::Differs { offset: copy.offset() }),
                    };
                }
                if passed.is_err() {
                    return Ok(passed);
                }
            }
            unread.start = chunk.offsets.end;
        }
        if let Some(latest) = unchecked.into_iter().max() {
            history.loads_checked_to = latest + 1;
        }
        Ok(Ok(()))
    }
}

/// Follows the headers of a target partition, and the source's records with them.
struct HoleSearch<'a, S> {
    source: S,
    is_source_compacted: bool,
    history: &'a History,
    /// See [`History::gaps_known_to`].
    gaps_known_to: i64,
    /// The source's offset after the last copy, unless the start is not known.
    next: Option<i64>,
    /// The target's offset after the last copy.
    target_next: i64,
    /// Whether it has taken a copy.
    has_begun: bool,
}

impl<'a, S: SourceRecords> HoleSearch<'a, S> {
    /// Starts at `from`, or else at the start of both partitions.
    fn new(
        source: S,
        is_source_compacted: bool,
        history: &'a History,
        from: Option<Anchor>,
    ) -> Self {
        let (next, target_next) = (from.map(|it| it.source), from.map_or(0, |it| it.target));
        Self {
            source,
            is_source_compacted,
            history,
            gaps_known_to: 0,
            next,
            target_next,
            has_begun: false,
        }
    }

    /// Whether the target's next record is a second copy. Before the first copy, only the history tells
    /// that from a record that was loaded below the mirror's first offset.
    fn is_repeat(&self, record: &TargetRecord) -> bool {
        (self.has_begun || self.history.repeated.is_some())
            && record.copy.is_some_and(|copy| Some(copy.offset()) < self.next)
    }

    /// Takes the target's next record, and returns the source's offsets before it that were neither
    /// copied nor stored as skipped.
    async fn hole_before(&mut self, record: TargetRecord) -> Result<Option<Range<i64>>, Error> {
        let Some(end) = record.copy.map(|copy| copy.offset()) else { return Ok(None) };
        let mut emptied = Emptied::default().and(self.target_next..record.offset);
        self.target_next = record.offset + 1;
        // A repeat leaves no hole.
        if self.is_repeat(&record) {
            return Ok(None);
        }
        self.has_begun = true;
        let first_held = self.source.first_held();
        let mut from = self.history.after_skips(self.next.replace(end + 1).unwrap_or(first_held));
        let mut first = None;
        // Unless it is compacted, the source had a record at each offset that it has deleted.
        let is_known = end <= self.gaps_known_to;
        if from < first_held.min(end) && !self.is_source_compacted && !is_known {
            let deleted = from..first_held.min(end);
            if !self.history.lists(from) {
                first = Some(from);
                if !emptied.explain(deleted.end.abs_diff(from)) {
                    return Ok(Some(from..end));
                }
            }
            from = deleted.end;
        }
        let mut uncopied = Uncopied { offsets: from..end, emptied, history: Some(self.history) };
        while let Some(absent) = uncopied.next(&mut self.source).await? {
            let first = *first.get_or_insert(absent.offset);
            if !absent.is_explained {
                return Ok(Some(first..end));
            }
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use kafka08_client::Fingerprint;

    use super::*;
    use crate::source_records::ListedRecords;

    /// `target` has the headers, and -1 for an emptied offset. The source's offset 7 is skipped.
    fn holes(source: &[i64], target: &[i64]) -> Vec<(i64, i64)> {
        let copy = |offset: &i64| Fingerprint::new(*offset, 0);
        let source = ListedRecords(source[0], source.iter().map(copy).collect());
        let mut history = History::new("g", 0);
        history.skip(7..8, LossCause::TooLarge).unwrap();
        let mut search = HoleSearch::new(source, false, &history, None);
        let records = (0..).zip(target).filter(|(_, header)| **header >= 0);
        let found = records.filter_map(|(offset, header)| {
            let record =
                TargetRecord { offset, copy: Some(copy(header)), key: 0, ..<_>::default() };
            search.hole_before(record).now_or_never().unwrap().unwrap()
        });
        found.map(|hole| (hole.start, hole.end)).collect()
    }

    #[test]
    fn a_record_that_was_never_copied_is_a_hole() {
        assert_eq!(holes(&[1, 2, 3, 4, 5], &[3, 5]), [(1, 3), (4, 5)]);
        assert_eq!(holes(&[1, 2, 3], &[-1, 3]), [(1, 3)]);
        // The source has deleted it since.
        assert_eq!(holes(&[5], &[1, 4, 5]), [(2, 4)]);
    }

    #[test]
    fn compaction_retention_and_stored_skips_leave_no_hole() {
        assert_eq!(holes(&[1, 4, 5], &[1, 4, 5]), []);
        assert_eq!(holes(&[1, 2, 3], &[-1, -1, 3]), []);
        assert_eq!(holes(&[6, 7, 8], &[5, 6, 8]), []);
    }
}
