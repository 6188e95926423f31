//! Which of the records that were handed out under one lease are done.

use std::ops::Range;

use super::unfinished::Unfinished;

/// Every method that takes `delivered` is given the offset after the last record that was handed
/// out. The lease keeps that number outside the lock, since it changes with every lent record.
#[derive(Debug, Default)]
pub(super) struct Progress {
    /// The offset to commit.
    done: i64,
    unfinished: Unfinished,
    /// Whether a lent record is done once the next one is asked for.
    auto_commit: bool,
    /// While a chunk is lent record by record: where its part that is not yet done begins.
    lending_from: Option<i64>,
    /// Without auto commit, what was lent from earlier chunks and is not yet done.
    lent: Vec<Range<i64>>,
    /// The chunks that the application dropped before they were done.
    dropped: Vec<Range<i64>>,
}

impl Progress {
    pub(super) fn starting_at(offset: i64, auto_commit: bool) -> Self {
        let unfinished = Unfinished::starting_at(offset);
        Self { done: offset, unfinished, auto_commit, ..Self::default() }
    }

    /// The offset to commit: everything that was handed out below it is done.
    pub(super) fn done(&mut self, delivered: i64) -> i64 {
        // The last record that was lent may still be in use.
        if self.auto_commit
            && let Some(from) = self.lending_from.filter(|from| *from < delivered - 1)
        {
            self.finish(from..delivered - 1, delivered);
            self.lending_from = Some(delivered - 1);
        }
        self.done
    }

    /// Notes that delivery moves from `delivered` to `next`, which is backwards after a truncation.
    pub(super) fn hand_out(&mut self, delivered: i64, next: i64, is_lent: bool) {
        self.unfinished.deliver_up_to(delivered);
        self.unfinished.deliver_up_to(next);
        self.lending_from = is_lent.then_some(delivered);
    }

    /// Notes that the application has asked for more, and so has given back what was lent.
    pub(super) fn take_back(&mut self, delivered: i64) {
        let Some(from) = self.lending_from.take() else { return };
        match self.lent.last_mut() {
            _ if self.auto_commit => self.finish(from..delivered, delivered),
            Some(last) if last.end == from && from <= delivered => last.end = delivered,
            _ => self.lent.push(from..delivered),
        }
    }

    pub(super) fn finish(&mut self, offsets: Range<i64>, delivered: i64) {
        self.unfinished.deliver_up_to(delivered);
        self.unfinished.finish(offsets);
        self.done = self.unfinished.first();
    }

    /// Finishes every record that was lent, and no chunk.
    pub(super) fn finish_lent(&mut self, delivered: i64) {
        let current = self.lending_from.as_mut().map(|from| std::mem::replace(from, delivered));
        let earlier = std::mem::take(&mut self.lent);
        for offsets in earlier.into_iter().chain(current.map(|from| from..delivered)) {
            self.finish(offsets, delivered);
        }
    }

    /// Makes `next` the offset to commit. One that is not known to lie in the partition finishes
    /// nothing, because its commit may yet be refused.
    pub(super) fn finish_before(&mut self, next: i64, is_in_partition: bool, delivered: i64) {
        self.done = next;
        if is_in_partition {
            self.unfinished.deliver_up_to(delivered);
            self.unfinished.finish_before(next);
        }
    }

    pub(super) fn is_finished(&self, offsets: &Range<i64>) -> bool {
        !self.unfinished.overlaps(offsets)
    }

    pub(super) fn note_dropped(&mut self, offsets: Range<i64>) {
        self.dropped.push(offsets);
    }

    /// The oldest chunk that was dropped, and that has not been marked through another chunk's lease.
    pub(super) fn first_dropped(&mut self) -> Option<Range<i64>> {
        self.dropped.retain(|offsets| self.unfinished.overlaps(offsets));
        self.dropped.first().cloned()
    }

    /// Whether the offset to commit can move no further, because it has reached a dropped chunk.
    pub(super) fn is_stuck(&self) -> bool {
        self.dropped.iter().any(|offsets| offsets.contains(&self.done))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lent_records_never_finish_a_chunk_that_came_before_or_between_them() {
        for auto_commit in [true, false] {
            let mut progress = Progress::starting_at(0, auto_commit);
            progress.hand_out(0, 1, true);
            progress.take_back(3);
            progress.hand_out(3, 10, false);
            progress.hand_out(10, 11, true);
            assert_eq!(progress.done(15), if auto_commit { 3 } else { 0 });
            progress.finish_lent(15);
            assert_eq!(progress.done(15), 3);
            progress.finish(3..10, 15);
            assert_eq!(progress.done(15), 15);
            assert_eq!(progress.done(18), if auto_commit { 17 } else { 15 });
        }
    }

    #[test]
    fn a_truncation_that_is_met_while_lending_moves_the_commit_back() {
        for auto_commit in [true, false] {
            let mut progress = Progress::starting_at(50, auto_commit);
            progress.hand_out(50, 3, true);
            progress.take_back(3);
            progress.finish_lent(3);
            assert_eq!(progress.done(3), 3);
        }
    }
}
