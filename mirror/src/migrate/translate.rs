//! Whether a place in the target is one where a group misses and repeats nothing.

use std::ops::Range;

use kafka08_client::Error;

use super::Obstacle;
use crate::History;
use crate::search::Neighbours;
use crate::source_records::SourceRecords;
use crate::uncopied::{Absent, Emptied, Uncopied};

/// What is known of one partition, for one group.
#[derive(Debug)]
pub(super) struct Facts {
    /// The group's offset in the source.
    pub(super) offset: i64,
    pub(super) source_end: i64,
    pub(super) is_source_compacted: bool,
    pub(super) on_target: Range<i64>,
    pub(super) neighbours: Neighbours,
    pub(super) history: Option<History>,
}

impl Facts {
    /// The group's offset in the target.
    pub(super) async fn translate(
        &self,
        source: &mut impl SourceRecords,
    ) -> Result<Result<i64, Obstacle>, Error> {
        let Self { offset, source_end: end, neighbours: Neighbours { before, after }, .. } = *self;
        let history = self.history.as_ref();
        if history.is_some_and(|it| it.padded_to > Some(0) && !it.is_written) {
            return Ok(Err(Obstacle::Padding));
        }
        if offset > end {
            return Ok(Err(Obstacle::PastEnd { offset, end }));
        }
        if let Some(offsets) = history.and_then(|history| history.truncated.as_ref()) {
            return Ok(Err(Obstacle::Differs { offset: offsets.end - 1 }));
        }
        let next_copy = self.next_copy();
        if before.is_none() && self.on_target.start > 0 {
            if let Some(first) = self.first_record(source, offset..next_copy).await? {
                return Ok(Err(Obstacle::DeletedOnTarget { offsets: first..next_copy }));
            }
        } else if let Some(offset) = self.first_uncopied(source, next_copy).await? {
            return Ok(Err(Obstacle::NotCopied { offset }));
        }
        // No copy can follow another producer's record.
        let other = after.filter(|record| record.copy.is_none()).map(|record| record.offset);
        let needed = next_copy..if other.is_some() { end } else { offset };
        Ok(match (self.first_record(source, needed).await?, other) {
            (Some(uncopied), Some(target_offset)) => {
                Err(Obstacle::OtherWriter { target_offset, uncopied })
            }
            (Some(uncopied), None) => Err(Obstacle::AheadOfMirror { offset, uncopied }),
            (None, _) => Ok(after.map_or(self.on_target.end, |record| record.offset)),
        })
    }

    /// The source's offset of the copy at the place, or else the one up to which all was copied.
    fn next_copy(&self) -> i64 {
        let Neighbours { before, after } = self.neighbours;
        if let Some(copy) = after.and_then(|record| record.copy) {
            return copy.offset();
        }
        let end = after.map_or(self.on_target.end, |record| record.offset);
        let after_last = before.and_then(|record| record.copy).map_or(0, |copy| copy.offset() + 1);
        let has_lost_last_copy = before.map_or(0, |record| record.offset + 1) < end;
        let history = self.history.as_ref().filter(|it| it.is_written && has_lost_last_copy);
        history.and_then(|history| history.next_at(end)).unwrap_or(0).max(after_last)
    }

    /// The group's first unread record below `next_copy`, if the source has more records at the place
    /// than the target's compaction can have removed there.
    async fn first_uncopied(
        &self,
        source: &mut impl SourceRecords,
        next_copy: i64,
    ) -> Result<Option<i64>, Error> {
        let Neighbours { before, after } = self.neighbours;
        let mut emptied = Emptied::default();
        if self.is_source_compacted {
            let start = before.map_or(self.on_target.start, |record| record.offset + 1);
            emptied = emptied.and(start..after.map_or(self.on_target.end, |record| record.offset));
        }
        // Records that the group has read use up emptied offsets too.
        let from = match !emptied.is_used_up() && self.offset < next_copy {
            true => before.and_then(|record| record.copy).map_or(0, |copy| copy.offset() + 1),
            false => self.offset,
        };
        let (history, mut first_unread) = (self.history.as_ref(), None);
        let mut uncopied = Uncopied { offsets: from..next_copy, emptied, history };
        while let Some(Absent { offset, is_explained, .. }) = uncopied.next(source).await? {
            first_unread = first_unread.or((offset >= self.offset).then_some(offset));
            if !is_explained && first_unread.is_some() {
                return Ok(first_unread);
            }
        }
        Ok(None)
    }

    /// The first record among `offsets` that the mirror has not been told to skip.
    async fn first_record(
        &self,
        source: &mut impl SourceRecords,
        mut offsets: Range<i64>,
    ) -> Result<Option<i64>, Error> {
        while !offsets.is_empty()
            && let Some(record) = source.first_from(offsets.start).await?
        {
            let found = record.offset();
            offsets.start = self.history.as_ref().map_or(found, |it| it.after_skips(found));
            if offsets.start == found {
                return Ok(offsets.contains(&found).then_some(found));
            }
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use kafka08_client::LossCause;

    use futures::FutureExt;
    use kafka08_client::Fingerprint;

    use super::*;
    use crate::source_records::ListedRecords;
    use crate::target_records::TargetRecord;

    /// The source ends at 20. `target` has the headers of the records from `first` on, and -1 is
    /// another producer's record.
    fn facts(offset: i64, first: i64, target: &[i64]) -> Facts {
        let record = |(offset, &source): (i64, &i64)| TargetRecord {
            offset,
            copy: (source >= 0).then(|| Fingerprint::new(source, 0)),
            key: 0,
            ..<_>::default()
        };
        let log = Vec::from_iter((first..).zip(target).map(record));
        let at = target.partition_point(|source| (0..offset).contains(source));
        let neighbours =
            Neighbours { before: log[..at].last().copied(), after: log.get(at).copied() };
        let on_target = first..first + log.len() as i64;
        Facts {
            offset,
            source_end: 20,
            is_source_compacted: true,
            on_target,
            neighbours,
            history: None,
        }
    }

    fn translate(facts: &Facts, source: &[i64]) -> Result<i64, Obstacle> {
        let records = source.iter().map(|&offset| Fingerprint::new(offset, 0)).collect();
        facts.translate(&mut ListedRecords(0, records)).now_or_never().unwrap().unwrap()
    }

    fn history(change: impl FnOnce(&mut History)) -> Option<History> {
        let mut history = History { is_written: true, ..History::new("mirror", 0) };
        change(&mut history);
        Some(history)
    }

    #[test]
    fn a_group_gets_the_first_copy_that_it_has_not_read() {
        let held = [10, 14, 15, 19];
        for (offset, expected) in [(3, 0), (10, 0), (11, 1), (14, 1), (16, 3), (20, 4)] {
            assert_eq!(translate(&facts(offset, 0, &held), &held), Ok(expected), "{offset}");
        }
        // Compaction has left nothing between the last copy and the group.
        assert_eq!(translate(&facts(18, 0, &held[..3]), &held), Ok(3));
    }

    #[test]
    fn a_group_that_would_repeat_records_is_refused() {
        let ahead = |offset, uncopied| Err(Obstacle::AheadOfMirror { offset, uncopied });
        assert_eq!(translate(&facts(19, 0, &[17]), &[17, 18, 19]), ahead(19, 18));
        assert_eq!(translate(&facts(18, 0, &[]), &[17, 18, 19]), ahead(18, 17));
        let past_end = Err(Obstacle::PastEnd { offset: 21, end: 20 });
        assert_eq!(translate(&facts(21, 0, &[19]), &[19]), past_end);
        // A history that is left from a deleted topic does not count.
        let stale = Facts { history: history(|it| it.note_position(20, 0)), ..facts(18, 0, &[]) };
        assert_eq!(translate(&stale, &[17, 18, 19]), ahead(18, 17));

        let history = history(|it| it.skip(18..19, LossCause::TooLarge).unwrap());
        assert_eq!(translate(&Facts { history, ..facts(19, 0, &[17]) }, &[17, 18, 19]), Ok(1));
    }

    #[test]
    fn a_group_that_would_miss_records_is_refused() {
        let deleted = |offsets| Err(Obstacle::DeletedOnTarget { offsets });
        assert_eq!(translate(&facts(17, 2, &[19]), &[17, 18, 19]), deleted(17..19));
        assert_eq!(translate(&facts(17, 2, &[19]), &[19]), Ok(2));

        // As after loading files that lack a record.
        let mut holed = facts(18, 0, &[17, 19]);
        assert_eq!(translate(&holed, &[17, 18, 19]), Err(Obstacle::NotCopied { offset: 18 }));
        // With an empty offset in its place, it was copied and then compacted.
        (holed.neighbours.after.as_mut().unwrap().offset, holed.on_target.end) = (2, 3);
        assert_eq!(translate(&holed, &[17, 18, 19]), Ok(2));

        let truncated = Facts { history: history(|it| it.note_truncation(18..20)), ..holed };
        assert_eq!(translate(&truncated, &[17, 18, 19]), Err(Obstacle::Differs { offset: 19 }));

        let other = Err(Obstacle::OtherWriter { target_offset: 1, uncopied: 19 });
        assert_eq!(translate(&facts(19, 0, &[18, -1]), &[18, 19]), other);
        assert_eq!(translate(&facts(20, 0, &[18, 19, -1]), &[18, 19]), Ok(2));

        let history = history(|it| (it.padded_to, it.is_written) = (Some(20), false));
        assert_eq!(translate(&Facts { history, ..facts(20, 0, &[]) }, &[]), Err(Obstacle::Padding));
    }

    #[test]
    fn an_emptied_offset_explains_one_record_of_a_compacted_source() {
        let emptied = |offset| {
            let mut facts = facts(offset, 0, &[15, 19]);
            (facts.neighbours.after.as_mut().unwrap().offset, facts.on_target.end) = (2, 3);
            facts
        };
        let not_copied = |offset| Err(Obstacle::NotCopied { offset });
        assert_eq!(translate(&emptied(16), &[15, 17, 19]), Ok(2));
        assert_eq!(translate(&emptied(16), &[15, 17, 18, 19]), not_copied(17));
        assert_eq!(translate(&emptied(18), &[15, 17, 18, 19]), not_copied(18));
        assert_eq!(translate(&emptied(19), &[15, 17, 18, 19]), Ok(2));
        let plain = Facts { is_source_compacted: false, ..emptied(16) };
        assert_eq!(translate(&plain, &[15, 17, 19]), not_copied(17));
    }

    #[test]
    fn the_history_stands_in_for_an_emptied_target() {
        let emptied = |offset| Facts {
            history: history(|it| it.note_position(17, 0)),
            ..facts(offset, 2, &[])
        };
        let held = [17, 18, 19];
        assert_eq!(translate(&emptied(19), &held), Ok(2));
        assert_eq!(
            translate(&emptied(18), &held),
            Err(Obstacle::DeletedOnTarget { offsets: 18..19 })
        );
        let ahead = Err(Obstacle::AheadOfMirror { offset: 20, uncopied: 19 });
        assert_eq!(translate(&emptied(20), &held), ahead);
    }
}
