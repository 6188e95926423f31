//! Comparing one partition's records, in a single pass over the target.

use std::collections::HashMap;
use std::ops::Range;

use kafka08_client::verify::{Extras, FindingKind, Tally};
use kafka08_client::{Error, Fingerprint, TopicPartition};

use crate::CopyError;
use crate::clusters::Clusters;
use crate::source_records::{Key, SourceRecords};
use crate::target_records::{FETCH_BYTES, TargetRecord};
use crate::uncopied::{Absent, Emptied, Uncopied};

/// The keys that are awaited at once. This many fit into a hash table of 17 MiB.
const MAX_AWAITED_KEYS: usize = 900_000;

/// What is known of a partition before its records are read.
#[derive(Clone, Debug)]
pub(crate) struct Bounds {
    /// The source's offset from which the target should have every record, if that is known.
    pub(crate) first_copied: Option<i64>,
    /// The target must have every record below this offset of the source.
    pub(crate) required_end: i64,
    /// The source's end, seen after the target's, so that no true copy is from past it.
    pub(crate) source_end: i64,
    pub(crate) on_target: Range<i64>,
    pub(crate) is_source_compacted: bool,
    pub(crate) is_target_compacted: bool,
    pub(crate) compares_contents: bool,
    /// Below this offset of the source, a copy may have another time and lack the headers.
    pub(crate) whole_from: i64,
    /// See [`History::gaps_known_to`](crate::History::gaps_known_to).
    pub(crate) gaps_known_to: i64,
    /// How many copies an earlier comparison has found below `on_target`.
    pub(crate) records_before: u64,
    /// Bounds the memory for keys whose later record is yet to be seen.
    pub(crate) max_awaited_keys: usize,
}

impl Bounds {
    /// For comparing contents, where the start of the copy is not known.
    pub(crate) fn new(
        on_target: Range<i64>,
        required_end: i64,
        source_end: i64,
        is_compacted: bool,
    ) -> Self {
        Self {
            first_copied: None,
            required_end,
            source_end,
            on_target,
            is_source_compacted: is_compacted,
            // Only compaction empties offsets, and it explains no more records than it has emptied.
            is_target_compacted: is_compacted,
            compares_contents: true,
            whole_from: i64::MAX,
            gaps_known_to: 0,
            records_before: 0,
            max_awaited_keys: MAX_AWAITED_KEYS,
        }
    }
}

pub(crate) struct Comparison<S, R> {
    bounds: Bounds,
    source: S,
    report: R,
    tally: Tally,
    /// The source's offset after the last copy. It is `None` while the start is not known.
    next: Option<i64>,
    /// The target's offset after the last record.
    target_next: i64,
    /// The target's offsets since the last copy that hold no record.
    emptied: Emptied,
    /// The keys of records that compaction may have removed from the target, each with its offset in
    /// the source. Only a later record of the same key shows that it did.
    awaited: HashMap<u64, i64>,
    /// Spans such records for which `awaited` had no room.
    unproven: Option<Range<i64>>,
    /// The last copy, if it has not been compared.
    last: Option<(Fingerprint, Extras)>,
    /// The latest finding, which the next record may widen.
    pending: Option<(FindingKind, Range<i64>)>,
}

impl<S: SourceRecords, R: FnMut(FindingKind, Range<i64>)> Comparison<S, R> {
    pub(crate) fn new(bounds: Bounds, source: S, report: R) -> Self {
        let offsets = source.first_held()..bounds.required_end.max(source.first_held());
        let mut tally = Tally::new(offsets);
        (tally.records, tally.remembered) = (bounds.records_before, bounds.records_before);
        Self {
            tally,
            next: bounds.first_copied,
            target_next: bounds.on_target.start,
            bounds,
            source,
            report,
            emptied: Emptied::default(),
            awaited: HashMap::new(),
            unproven: None,
            last: None,
            pending: None,
        }
    }

    /// Reads the target's offsets that the bounds name, and [finishes](Self::finish).
    pub(crate) async fn run(
        mut self,
        clusters: &impl Clusters,
        partition: &TopicPartition,
    ) -> Result<(Tally, S), CopyError> {
        let mut unread = self.bounds.on_target.clone();
        while !unread.is_empty() {
            match clusters.read_target(partition, unread.clone(), FETCH_BYTES).await {
                Ok(chunk) => {
                    for record in chunk.records {
                        self.add(record).await?;
                    }
                    unread.start = chunk.offsets.end;
                }
                Err(CopyError::Target(error)) if error.is_out_of_range() => {
                    let start = clusters.target_offsets(partition).await?.start;
                    if start <= unread.start {
                        return Err(error.into());
                    }
                    unread.start = start;
                    self.skip_deleted(start);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(self.finish().await?)
    }

    /// Takes the target's next record.
    async fn add(&mut self, record: TargetRecord) -> Result<(), Error> {
        self.emptied = self.emptied.and(self.target_next..record.offset);
        self.target_next = record.offset + 1;
        let surplus = match record.copy {
            None => FindingKind::Added,
            Some(copy) if copy.offset() >= self.bounds.source_end => FindingKind::PastTheEnd,
            Some(copy) if self.tally.records > 0 && Some(copy.offset()) < self.next => {
                FindingKind::Repeated
            }
            Some(copy) => return self.add_copy(copy, record).await,
        };
        self.tally.added += 1;
        self.note(surplus, record.offset..self.target_next);
        Ok(())
    }

    /// Goes on at the target's offset `first_held`, after its retention has overtaken the reading.
    fn skip_deleted(&mut self, first_held: i64) {
        (self.target_next, self.next) = (first_held, self.next.filter(|_| self.tally.records > 0));
    }

    /// Checks what follows the target's last record.
    pub(crate) async fn finish(mut self) -> Result<(Tally, S), Error> {
        if let Some((last, extras)) = self.last {
            self.compare(last, extras).await?;
        }
        self.emptied = self.emptied.and(self.target_next..self.bounds.on_target.end);
        self.pass_over(self.bounds.required_end).await?;
        self.settle_awaited().await?;
        self.pending.into_iter().for_each(|(kind, offsets)| (self.report)(kind, offsets));
        Ok((self.tally, self.source))
    }

    /// Reports the records without a copy whose keys have no later record on either side.
    async fn settle_awaited(&mut self) -> Result<(), Error> {
        let mut from = self.bounds.required_end.max(self.next.unwrap_or(0));
        while !self.awaited.is_empty()
            && let Some((record, key)) = self.source.keyed_from(from).await?
        {
            self.awaited.remove(&key.hash);
            from = record.offset() + 1;
        }
        let mut offsets = Vec::from_iter(std::mem::take(&mut self.awaited).into_values());
        offsets.sort_unstable();
        for offset in offsets {
            self.tally.compacted -= 1;
            self.tally.missing += 1;
            self.note(FindingKind::Missing, offset..offset + 1);
        }
        if let Some(offsets) = self.unproven.take() {
            self.note(FindingKind::Unproven, offsets);
        }
        Ok(())
    }

    /// Takes a record without a copy as compacted, provided that a later one of its key follows. A
    /// tombstone needs none.
    fn count_as_compacted(&mut self, offset: i64, key: Key) {
        if !key.is_tombstone {
            if self.awaited.len() >= self.bounds.max_awaited_keys {
                self.unproven.get_or_insert(offset..offset).end = offset + 1;
                self.tally.missing += 1;
                return;
            }
            self.awaited.insert(key.hash, offset);
        }
        self.tally.compacted += 1;
    }

    async fn add_copy(&mut self, copy: Fingerprint, record: TargetRecord) -> Result<(), Error> {
        let TargetRecord { key, extras, .. } = record;
        if self.tally.records == 0 || self.next != Some(copy.offset()) {
            self.pass_over(copy.offset()).await?;
        }
        if !self.awaited.is_empty() {
            self.awaited.remove(&key);
        }
        (self.next, self.emptied) = (Some(copy.offset() + 1), Emptied::default());
        self.tally.records += 1;
        self.tally.offsets.end = self.tally.offsets.end.max(copy.offset() + 1);
        if self.bounds.compares_contents {
            return self.compare(copy, extras).await;
        }
        self.last = Some((copy, extras));
        Ok(())
    }

    async fn compare(&mut self, copy: Fingerprint, extras: Extras) -> Result<(), Error> {
        let offset = copy.offset();
        let Some(is_equal) = self.source.is_equal(copy).await? else {
            if self.source.is_aborted(offset) {
                self.tally.different += 1;
                self.note(FindingKind::Aborted, offset..offset + 1);
            } else {
                self.tally.uncompared += 1;
            }
            return Ok(());
        };
        let kind = match self.source.extras().difference(extras) {
            _ if !is_equal => FindingKind::Different,
            None => return Ok(()),
            Some(FindingKind::OtherHeaders) if extras.headers != 0 => FindingKind::OtherHeaders,
            Some(kind) if offset >= self.bounds.whole_from => kind,
            Some(_) => {
                self.tally.whole_from = Some(offset + 1);
                return Ok(());
            }
        };
        self.tally.different += 1;
        self.note(kind, offset..offset + 1);
        Ok(())
    }

    /// Accounts for the source's offsets from the last copy to `end`, of which the target has none.
    async fn pass_over(&mut self, end: i64) -> Result<(), Error> {
        let from = self.next.filter(|_| self.tally.records > 0).unwrap_or(0);
        let Bounds { is_source_compacted, is_target_compacted, .. } = self.bounds;
        let is_compacted = is_source_compacted && is_target_compacted;
        let emptied = if is_compacted { self.emptied } else { Emptied::default() };
        let mut uncopied = Uncopied { offsets: from..end, emptied, history: None };
        let (mut span, mut missing) = (None, 0);
        while let Some(Absent { offset, key, is_explained }) =
            uncopied.next(&mut self.source).await?
        {
            span.get_or_insert(offset..offset).end = offset + 1;
            self.awaited.remove(&key.hash);
            match is_explained {
                true => self.count_as_compacted(offset, key),
                false => missing += 1,
            }
        }
        let gone = self.next.unwrap_or(end).max(self.bounds.gaps_known_to)
            ..end.min(self.source.first_held());
        if !gone.is_empty() && !is_source_compacted {
            self.tally.missing += gone.end.abs_diff(gone.start);
            self.note(FindingKind::Lost, gone);
        }
        if let Some(span) = span.filter(|_| missing > 0) {
            self.tally.missing += missing;
            self.note(FindingKind::Missing, span);
        }
        Ok(())
    }

    fn note(&mut self, kind: FindingKind, offsets: Range<i64>) {
        match &mut self.pending {
            Some((pending, earlier)) if *pending == kind && earlier.end == offsets.start => {
                earlier.end = offsets.end;
            }
            pending => {
                if let Some((kind, offsets)) = pending.replace((kind, offsets)) {
                    (self.report)(kind, offsets);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::FindingKind::*;
    use super::*;
    use crate::source_records::ListedRecords;

    const BOUNDS: Bounds = Bounds {
        first_copied: None,
        required_end: 10,
        source_end: 12,
        on_target: 0..0,
        is_source_compacted: false,
        is_target_compacted: false,
        compares_contents: true,
        whole_from: 0,
        gaps_known_to: 0,
        records_before: 0,
        max_awaited_keys: 2,
    };
    const COMPACTED: Bounds =
        Bounds { is_source_compacted: true, is_target_compacted: true, ..BOUNDS };

    /// `source` lists offsets, the first of which is its start. `target` has a word for each offset:
    /// a copy's header, with `!` if it was changed, `x` for another's record, or `-` for none.
    /// A letter after an offset is its key, and a capital one makes it a tombstone.
    fn compare(
        bounds: Bounds,
        source: &str,
        target: &str,
    ) -> (Vec<(FindingKind, Range<i64>)>, Tally) {
        let copy = |word: &str| {
            let letter = word.bytes().find(u8::is_ascii_alphabetic).unwrap_or(0);
            let hash = (u64::from(letter.to_ascii_lowercase()) << 2)
                | (u64::from(letter.is_ascii_uppercase()) << 1)
                | u64::from(word.ends_with('!'));
            let digits = word.trim_end_matches(|c: char| !c.is_ascii_digit());
            Some(Fingerprint::new(digits.parse().ok()?, hash))
        };
        let source = Vec::from_iter(source.split_whitespace().filter_map(copy));
        let source = ListedRecords(source[0].offset(), source);
        let (words, mut findings) = (Vec::from_iter(target.split_whitespace()), Vec::new());
        let bounds = Bounds { on_target: 0..words.len() as i64, ..bounds };
        let mut comparison =
            Comparison::new(bounds, source, |kind, offsets| findings.push((kind, offsets)));
        for (offset, word) in (0..).zip(words).filter(|(_, word)| *word != "-") {
            let key = copy(word).map_or(0, |copy| copy.hash() >> 2);
            let record = TargetRecord { offset, copy: copy(word), key, ..<_>::default() };
            comparison.add(record).now_or_never().unwrap().unwrap();
        }
        let tally = comparison.finish().now_or_never().unwrap().unwrap().0;
        assert_eq!(findings.is_empty(), tally.missing + tally.different + tally.added == 0);
        (findings, tally)
    }

    #[test]
    fn each_changed_added_or_removed_record_is_named() {
        let findings = |target| compare(BOUNDS, "5 6 7 8 9 10 11", target).0;
        assert_eq!(findings("5 6 7 8 9"), []);
        assert_eq!(findings("5 6 7 8 9 10"), []);
        assert_eq!(findings("5 6! 7! 8 9!"), [(Different, 6..8), (Different, 9..10)]);
        assert_eq!(findings("6 8"), [(Missing, 5..6), (Missing, 7..8), (Missing, 9..10)]);
        assert_eq!(findings(""), [(Missing, 5..10)]);
        assert_eq!(findings("5 6 7 8 9 11"), [(Missing, 10..11)]);
        assert_eq!(findings("5 x x 6 7 8 9 x"), [(Added, 1..3), (Added, 7..8)]);
        assert_eq!(findings("5 6 5 6 7 8 9 12"), [(Repeated, 2..4), (PastTheEnd, 7..8)]);
        assert_eq!(findings("5 7 6 8 9"), [(Missing, 6..7), (Repeated, 2..3)]);
    }

    #[test]
    fn without_contents_only_the_last_copy_is_compared() {
        let bounds = Bounds { compares_contents: false, ..BOUNDS };
        assert_eq!(compare(bounds.clone(), "7 8 9", "7! 8 9").0, []);
        assert_eq!(compare(bounds, "7 8 9", "7 9!").0, [(Missing, 8..9), (Different, 9..10)]);
    }

    #[test]
    fn compaction_explains_only_as_many_records_as_the_target_has_emptied_offsets() {
        let (findings, tally) = compare(COMPACTED, "0 4 6 7 9A", "- 2 - - 7 -");
        assert_eq!((findings, tally.compacted, tally.uncompared), (vec![], 4, 1));
        let (findings, tally) = compare(COMPACTED, "0 4 6 7 9", "- - 7 9");
        assert_eq!((findings, tally.missing), (vec![(Missing, 0..7)], 1));
        // A source that is not compacted is meant to keep every record.
        let only_target = Bounds { is_target_compacted: true, ..BOUNDS };
        assert_eq!(compare(only_target, "8 9", "- 9").0, [(Missing, 8..9)]);
    }

    #[test]
    fn compaction_explains_a_record_only_if_its_key_has_a_later_one() {
        let findings = |source, target| compare(COMPACTED, source, target).0;
        assert_eq!(findings("7a 8b 9a", "- 8b 9a"), []);
        assert_eq!(findings("7a 8b 9c", "- - 9c"), [(Missing, 7..9)]);
        assert_eq!(findings("7a 8a 9c", "- - 9c"), [(Missing, 8..9)]);
        assert_eq!(findings("8a 9a", "8a -"), [(Missing, 9..10)]);
        assert_eq!(findings("7a 8A 9c", "- - 9c"), []);
        assert_eq!(findings("8a 9c 11a", "- 9c"), []);
        assert_eq!(findings("4a 5b 6c 7a 8b 9c", "- - - 7a 8b 9c"), [(Unproven, 6..7)]);
    }

    #[test]
    fn what_the_source_has_deleted_must_still_be_without_holes() {
        let (findings, tally) = compare(BOUNDS, "8 9", "5 6 7 8 9");
        assert_eq!((findings, tally.uncompared), (vec![], 3));
        assert_eq!(compare(BOUNDS, "8 9", "3 5 8 9").0, [(Lost, 4..5), (Lost, 6..8)]);
        assert_eq!(compare(BOUNDS, "8 9", "5").0, [(Lost, 6..8), (Missing, 8..10)]);
        let from_two = Bounds { first_copied: Some(2), ..BOUNDS };
        assert_eq!(compare(from_two, "8 9", "8 9").0, [(Lost, 2..8)]);
        let from_nine = Bounds { first_copied: Some(9), ..BOUNDS };
        assert_eq!(compare(from_nine, "8 9", "9").0, [(Missing, 8..9)]);
    }
}
