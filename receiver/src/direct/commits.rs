//! Which of a direct stream's batches are committed, so that one commit never covers another batch.

use std::collections::BTreeMap;

use super::OffsetRange;
use crate::{Error, Result};

#[derive(Debug, Default)]
pub(super) struct Commits {
    /// By number, the batches that are not stored yet: with their ranges once they are committed.
    /// Empty batches are here only from then on.
    batches: BTreeMap<u64, Option<Vec<OffsetRange>>>,
    /// The earliest batch that was dropped without a commit. Nothing is kept of later ones, so a
    /// stream that never commits takes no memory here.
    dropped: Option<(u64, Vec<OffsetRange>)>,
}

impl Commits {
    pub(super) fn note_new(&mut self, number: u64, ranges: &[OffsetRange]) {
        if self.dropped.is_none() && ranges.iter().any(|range| !range.is_empty()) {
            self.batches.insert(number, None);
        }
    }

    pub(super) fn note_dropped(&mut self, number: u64, ranges: &[OffsetRange]) {
        if let Some(None) = self.batches.get(&number) {
            self.batches.split_off(&number);
            let ranges = ranges.iter().filter(|range| !range.is_empty());
            self.dropped = Some((number, ranges.cloned().collect()));
        }
    }

    pub(super) fn commit(&mut self, number: u64, ranges: &[OffsetRange]) -> Result<()> {
        if let Some((_, ranges)) = self.dropped.as_ref().filter(|(dropped, _)| *dropped < number) {
            return Err(Error::RangesDropped { ranges: ranges.clone() });
        }
        self.batches.insert(number, Some(ranges.to_vec()));
        Ok(())
    }

    /// The ranges of the latest batch that is committed with all before it. It stays in the list, so
    /// that storing it can be repeated.
    pub(super) fn ranges_to_store(&mut self) -> Option<Vec<OffsetRange>> {
        let committed = self.batches.iter().take_while(|(_, ranges)| ranges.is_some());
        let (&number, ranges) = committed.last()?;
        let ranges = ranges.clone();
        self.batches = self.batches.split_off(&number);
        ranges
    }
}
