//! Compares the sorted index of one partition with what its broker holds.

use std::ops::Range;

use kafka08_client::verify::{Check, Extras, Finding, FindingKind, Next, SourceCursor, Tally};
use kafka08_client::{Error, TopicPartition};

use crate::read::sorter::count;

pub(super) struct PartitionCheck<F> {
    cursor: SourceCursor,
    held: Range<i64>,
    /// The files must have every record below this offset.
    end: i64,
    /// All below this offset is accounted for.
    next: i64,
    tally: Tally,
    /// Whether the files have had a time or a header above `tally.whole_from`. They may lack those only
    /// at the start, which release 0.1.0 may have written.
    has_extras: bool,
    findings: Findings<F>,
}

/// Joins adjacent findings of one kind, and emits each once it can grow no further.
struct Findings<F> {
    partition: TopicPartition,
    /// The latest of each kind, with the furthest offset at which another would join it.
    open: Vec<(Finding, i64)>,
    emit: F,
}

impl<F: FnMut(Finding)> PartitionCheck<F> {
    /// The files must have every record of `required`. Those that the cursor does not hold can only
    /// be found lost.
    pub(super) fn new(
        partition: TopicPartition,
        required: Range<i64>,
        cursor: SourceCursor,
        emit: F,
    ) -> Self {
        let (tally, held) = (Tally::new(required.clone()), cursor.held());
        let findings = Findings { partition, open: Vec::new(), emit };
        Self {
            cursor,
            held,
            end: required.end,
            next: required.start,
            tally,
            has_extras: false,
            findings,
        }
    }

    /// Takes in offsets that the files have. Their starts must not go back from call to call.
    pub(super) async fn cover(&mut self, offsets: Range<i64>) -> Result<(), Error> {
        self.explain_absence_until(offsets.start).await?;
        let repeated = offsets.start..offsets.end.min(self.next);
        self.tally.repeats += self.findings.note(FindingKind::Repeated, repeated);
        let beyond = offsets.start.max(self.held.end)..offsets.end;
        self.tally.different += self.findings.note(FindingKind::PastTheEnd, beyond);
        self.tally.records += count(&(offsets.start.max(self.next)..offsets.end));
        self.next = self.next.max(offsets.end);
        Ok(())
    }

    /// Notes offsets that a log or a list shows to be missing, whatever the files have there.
    pub(super) fn note_replaced(&mut self, offsets: Range<i64>) {
        // A topic that was deleted with its end unknown has lost at least what it may have had.
        let offsets = offsets.start..offsets.end.max(offsets.start.saturating_add(1));
        self.tally.missing += self.findings.note(FindingKind::Replaced, offsets);
    }

    /// Notes a truncation that a log has recorded, given as in `Expected::truncations`.
    pub(super) fn note_truncation(&mut self, Range { start: reached, end }: Range<i64>) {
        self.tally.truncations += 1;
        self.findings.note(FindingKind::Diverged, end.min(reached.saturating_sub(1))..reached);
    }

    /// Checks the contents of an offset, which must not be below one that was covered or compared
    /// before.
    pub(super) async fn compare(
        &mut self,
        offset: i64,
        hash: u64,
        extras: Extras,
    ) -> Result<(), Error> {
        if offset >= self.held.end {
            return Ok(());
        }
        self.has_extras |= !extras.is_empty() && self.tally.whole_from <= Some(offset);
        let Some(record) = self.cursor.record_at(offset).await? else {
            let at = offset..offset + 1;
            match self.cursor.transactional(&at) {
                0 => self.tally.uncompared += 1,
                _ => self.tally.different += self.findings.note(FindingKind::Aborted, at),
            }
            return Ok(());
        };
        let kind = match self.cursor.extras().difference(extras) {
            _ if record.hash() != hash => FindingKind::Different,
            None => return Ok(()),
            Some(_) if extras.is_empty() && !self.has_extras => {
                self.tally.whole_from = Some(offset + 1);
                return Ok(());
            }
            Some(kind) => kind,
        };
        self.tally.different += self.findings.note(kind, offset..offset + 1);
        Ok(())
    }

    pub(super) async fn finish(mut self) -> Result<Tally, Error> {
        self.explain_absence_until(self.end).await?;
        self.findings.close();
        Ok(self.tally)
    }

    /// Finds out why the files lack the offsets from `next` to `end`. If the broker has one of those
    /// records, the whole range is a hole, so the rest of it is never fetched.
    async fn explain_absence_until(&mut self, end: i64) -> Result<(), Error> {
        let (required_end, end) = (end.min(self.end), end.min(self.held.end));
        self.miss_until(end.min(self.held.start), FindingKind::Lost);
        while self.next < end {
            let (absent, kind) = match self.cursor.seek(self.next).await? {
                Next::Record { record, .. } => (record.offset()..end, FindingKind::Missing),
                Next::Unreadable { offsets, is_corrupt: true } => (offsets, FindingKind::Corrupt),
                Next::Unreadable { offsets, .. } => (offsets, FindingKind::Lost),
                Next::End => (end..end, FindingKind::Missing),
            };
            let compacted = self.next..absent.start.clamp(self.next, end);
            let transactional = self.cursor.transactional(&compacted);
            self.tally.transactional += transactional;
            self.tally.compacted += count(&compacted) - transactional;
            self.findings.bridge(&compacted);
            self.next = compacted.end;
            self.miss_until(absent.end.min(end), kind);
        }
        self.miss_until(required_end, FindingKind::Lost);
        Ok(())
    }

    fn miss_until(&mut self, end: i64, kind: FindingKind) {
        self.tally.missing += self.findings.note(kind, self.next..end);
        self.next = self.next.max(end);
    }
}

impl<F: FnMut(Finding)> Findings<F> {
    /// Returns the number of `offsets`, which may be none.
    fn note(&mut self, kind: FindingKind, offsets: Range<i64>) -> u64 {
        if offsets.is_empty() {
            return 0;
        }
        let fresh =
            || (Check::Files.finding(&self.partition, kind.clone(), offsets.clone()), offsets.end);
        match self.open.iter_mut().find(|(open, _)| open.kind == kind) {
            Some((open, reach)) if offsets.start <= *reach => {
                open.offsets.end = open.offsets.end.max(offsets.end);
                *reach = open.offsets.end.max(*reach);
            }
            Some(open) => (self.emit)(std::mem::replace(open, fresh()).0),
            None => self.open.push(fresh()),
        }
        count(&offsets)
    }

    /// Lets findings on both sides of offsets that compaction removed be one.
    fn bridge(&mut self, compacted: &Range<i64>) {
        let touching = self.open.iter_mut().filter(|(_, reach)| *reach == compacted.start);
        touching.for_each(|(_, reach)| *reach = compacted.end);
    }

    fn close(mut self) {
        self.open.sort_by_key(|(open, _)| open.offsets.start);
        self.open.into_iter().for_each(|(open, _)| (self.emit)(open));
    }
}
