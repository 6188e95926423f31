//! The offsets that were handed out under one lease and are not done yet, for applications that
//! finish them in any order.

use std::collections::BTreeMap;
use std::ops::Range;

/// Disjoint ranges, as a map from each start to its end.
type Ranges = BTreeMap<i64, i64>;

/// Its size grows with the number of separate unfinished ranges, not with the number of chunks.
#[derive(Debug, Default)]
pub(crate) struct Unfinished {
    /// One set for each run of rising offsets, the oldest first. After a truncation an offset is
    /// handed out a second time, for another record, and must then be marked done twice.
    runs: Vec<Ranges>,
    /// The offset that is handed out next.
    next: i64,
}

impl Unfinished {
    pub(crate) fn starting_at(next: i64) -> Self {
        Self { runs: Vec::new(), next }
    }

    /// Notes that delivery has moved to `next`, which is backwards after a truncation.
    pub(crate) fn deliver_up_to(&mut self, next: i64) {
        let from = std::mem::replace(&mut self.next, next);
        if next <= from {
            return;
        }
        let continues = |ranges: &&mut Ranges| ranges.values().next_back() <= Some(&from);
        match self.runs.last_mut().filter(continues) {
            Some(ranges) => match ranges.values_mut().next_back().filter(|end| **end == from) {
                Some(end) => *end = next,
                None => _ = ranges.insert(from, next),
            },
            None => self.runs.push([(from, next)].into()),
        }
    }

    /// Takes each offset of `done` out of the oldest run that has it.
    pub(crate) fn finish(&mut self, done: Range<i64>) {
        let mut left = vec![done];
        for ranges in &mut self.runs {
            left = left.into_iter().flat_map(|done| remove(ranges, done)).collect();
        }
        self.runs.retain(|ranges| !ranges.is_empty());
    }

    /// Finishes every offset below `next`. If delivery stands there, that includes higher offsets
    /// from before a truncation.
    pub(crate) fn finish_before(&mut self, next: i64) {
        if next == self.next {
            self.runs.clear();
        }
        self.runs.retain_mut(|ranges| {
            remove(ranges, i64::MIN..next);
            !ranges.is_empty()
        });
    }

    /// Whether any of `offsets` is not done.
    pub(crate) fn overlaps(&self, offsets: &Range<i64>) -> bool {
        let mut last_ends =
            self.runs.iter().filter_map(|ranges| ranges.range(..offsets.end).next_back());
        !offsets.is_empty() && last_ends.any(|(_, end)| *end > offsets.start)
    }

    /// The offset that is safe to commit: everything that was handed out below it is done.
    pub(crate) fn first(&self) -> i64 {
        let firsts = self.runs.iter().filter_map(|ranges| ranges.keys().next());
        firsts.copied().fold(self.next, i64::min)
    }
}

/// Removes `done` from `ranges`, and returns the parts of it that were not there.
fn remove(ranges: &mut Ranges, mut done: Range<i64>) -> Vec<Range<i64>> {
    let mut absent = Vec::new();
    while !done.is_empty()
        && let Some((&start, &end)) = ranges.range(..done.end).next_back()
        && end > done.start
    {
        ranges.remove(&start);
        let kept = [start..done.start, done.end..end].into_iter().filter(|part| !part.is_empty());
        ranges.extend(kept.map(|part| (part.start, part.end)));
        absent.push(end..done.end);
        done.end = start;
    }
    absent.push(done);
    absent.retain(|part| !part.is_empty());
    absent
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_commit_follows_the_first_offset_that_is_not_done() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut unfinished, mut is_done) = (Unfinished::starting_at(0), Vec::new());
            for _ in 0..60 {
                is_done.resize(is_done.len() + random.usize(..4), false);
                unfinished.deliver_up_to(is_done.len() as i64);
                let start = random.usize(..=is_done.len());
                let end = random.usize(start..=is_done.len().min(start + 12));
                is_done[start..end].fill(true);
                unfinished.finish(start as i64..end as i64);
                let expected = is_done.iter().take_while(|is_done| **is_done).count();
                assert_eq!(unfinished.first(), expected as i64, "seed {seed}");
            }
        }
    }

    #[test]
    fn a_range_from_before_a_truncation_does_not_finish_the_records_that_replaced_it() {
        let mut unfinished = Unfinished::starting_at(50);
        [100, 60, 120].into_iter().for_each(|next| unfinished.deliver_up_to(next));
        unfinished.finish(50..100);
        assert_eq!(unfinished.first(), 60);
        unfinished.finish(60..120);
        assert_eq!(unfinished.first(), 120);
    }

    #[test]
    fn chunks_that_are_never_marked_take_no_memory() {
        let mut unfinished = Unfinished::starting_at(0);
        (1..1000).for_each(|next| unfinished.deliver_up_to(next));
        assert_eq!(unfinished.runs, [[(0, 999)].into()]);
    }
}
