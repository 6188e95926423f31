//! Decides each batch's ranges from what the leaders hold. It does no I/O.

use std::collections::BTreeMap;
use std::ops::Range;

use kafka08_client::{Gap, LossCause, OnGap, PartitionStatus, Stall, TopicPartition};

use super::OffsetRange;
use crate::{Error, Result};

/// Where a direct stream stands in each of its partitions.
#[derive(Debug)]
pub(super) struct Plan {
    partitions: BTreeMap<TopicPartition, Progress>,
    on_gap: OnGap,
    /// What was skipped since the last batch.
    skipped: Vec<Gap>,
}

#[derive(Debug, Default)]
struct Progress {
    /// Where the next range starts. `None` stands for the beginning, until that is known.
    next: Option<i64>,
    /// The end as last heard.
    end: Option<i64>,
    /// Whether the leader has answered since the last batch. If not, the next range is empty, since
    /// a batch that waited for this partition would hold up the others.
    has_answered: bool,
    /// Where a drain stops.
    drain_end: Option<i64>,
    stall: Option<Stall>,
}

/// The most offsets that one batch takes.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct BatchLimits {
    pub(super) per_partition: Option<u64>,
    /// It is divided in proportion to the partitions' lags. Each that lags gets at least one.
    pub(super) total: Option<u64>,
}

impl Plan {
    pub(super) fn new(on_gap: OnGap) -> Self {
        Self { partitions: BTreeMap::new(), on_gap, skipped: Vec::new() }
    }

    /// Adds a partition that starts at `offset`, or else at its beginning. A known one is left alone.
    pub(super) fn add(&mut self, partition: TopicPartition, offset: Option<i64>) {
        self.partitions.entry(partition).or_insert(Progress { next: offset, ..<_>::default() });
    }

    /// The partitions whose leaders have not answered since the last batch, each with the offset
    /// that it is known to have reached.
    pub(super) fn unanswered(&self) -> impl Iterator<Item = (&TopicPartition, i64)> {
        let unanswered = self.partitions.iter().filter(|(_, at)| !at.has_answered);
        unanswered.map(|(partition, at)| (partition, at.next.max(at.end).unwrap_or(0)))
    }

    /// Takes in a leader's answer. The first one to a question that was asked `during_drain` sets
    /// where the drain stops.
    pub(super) fn note_held(
        &mut self,
        partition: &TopicPartition,
        held: Range<i64>,
        during_drain: bool,
    ) -> Result<()> {
        let Some(at) = self.partitions.get_mut(partition) else { return Ok(()) };
        let mut next = at.next.unwrap_or(held.start);
        if let Some(drain_end) = at.drain_end.filter(|&end| end > held.end.max(next)) {
            if self.on_gap == OnGap::Stop {
                return Err(Error::outside_log(partition, next..drain_end, held));
            }
            let lost = held.end.max(next)..drain_end;
            self.skipped.push(Gap::loss(partition, lost, LossCause::Truncated));
        }
        if !(held.start..=held.end).contains(&next) {
            let Some(resumed) = self.on_gap.resume_at(next, &held) else {
                return Err(Error::outside_log(partition, next..next, held));
            };
            self.skipped.push(Gap::out_of_range(partition, next, &held, resumed));
            next = resumed;
        }
        at.drain_end = match at.drain_end {
            Some(end) => Some(end.min(held.end).max(next)),
            None => during_drain.then_some(held.end),
        };
        (at.next, at.end, at.has_answered, at.stall) = (Some(next), Some(held.end), true, None);
        Ok(())
    }

    pub(super) fn note_stall(&mut self, partition: &TopicPartition, stall: Stall) {
        if let Some(at) = self.partitions.get_mut(partition) {
            at.stall = Some(stall);
        }
    }

    /// Makes the next batch wait for new answers.
    pub(super) fn forget_answers(&mut self) {
        self.partitions.values_mut().for_each(|at| at.has_answered = false);
    }

    /// The next batch's ranges, and the offsets that were skipped on the way to them.
    pub(super) fn cut(&mut self, limits: BatchLimits) -> (Vec<OffsetRange>, Vec<Gap>) {
        let total_lag: u128 = self.partitions.values().map(|at| u128::from(at.available())).sum();
        let mut ranges = Vec::new();
        for (partition, at) in &mut self.partitions {
            let Some(from) = at.next else { continue };
            let lag = at.available();
            let share = limits.total.map(|total| {
                let share = u128::from(total) * u128::from(lag) / total_lag.max(1);
                (share as u64).max(1)
            });
            let count = share.into_iter().chain(limits.per_partition).fold(lag, u64::min);
            let until = from.saturating_add_unsigned(count);
            ranges.push(OffsetRange::of(partition, from..until));
            at.next = Some(until);
        }
        self.forget_answers();
        (ranges, std::mem::take(&mut self.skipped))
    }

    /// Whether the batches so far reach the drain's end in every partition.
    pub(super) fn is_drained(&self) -> bool {
        self.partitions.values().all(|at| at.drain_end.is_some() && at.next >= at.drain_end)
    }

    pub(super) fn statuses(&self) -> Vec<PartitionStatus> {
        let status = |(partition, at): (&TopicPartition, &Progress)| {
            let mut status = PartitionStatus::unclaimed(partition.clone());
            (status.position, status.end, status.stall) = (at.next, at.end, at.stall.clone());
            status
        };
        self.partitions.iter().map(status).collect()
    }
}

impl Progress {
    /// How many offsets the next batch could take.
    fn available(&self) -> u64 {
        match (self.next, self.drain_end.or(self.end)) {
            (Some(next), Some(end)) if self.has_answered && next < end => end.abs_diff(next),
            _ => 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn partition(number: i32) -> TopicPartition {
        TopicPartition::new("t", number)
    }

    fn plan(on_gap: OnGap, starts: &[Option<i64>]) -> Plan {
        let mut plan = Plan::new(on_gap);
        (0..).zip(starts).for_each(|(number, start)| plan.add(partition(number), *start));
        plan
    }

    /// The ranges of a tick at which the first partitions answer with `ends`.
    fn tick(plan: &mut Plan, ends: &[i64], limits: BatchLimits, during_drain: bool) -> String {
        for (number, &end) in (0..).zip(ends) {
            plan.note_held(&partition(number), 0..end, during_drain).unwrap();
        }
        let offsets = plan.cut(limits).0.into_iter().map(|range| format!("{:?}", range.offsets()));
        Vec::from_iter(offsets).join(" ")
    }

    #[test]
    fn a_partition_that_has_not_answered_gets_an_empty_range_or_none_before_its_start_is_known() {
        let mut plan = plan(OnGap::Stop, &[Some(1), Some(2), None]);
        let four = BatchLimits { per_partition: Some(4), total: None };
        assert_eq!(tick(&mut plan, &[10, 10], four, false), "1..5 2..6");
        assert_eq!(tick(&mut plan, &[10], four, false), "5..9 6..6");
        assert_eq!(tick(&mut plan, &[10, 10, 3], four, false), "9..10 6..10 0..3");
    }

    #[test]
    fn back_pressure_is_divided_by_lag_and_never_lifts_the_limit() {
        let cut = |ends: &[i64], per_partition, total| {
            let limits = BatchLimits { per_partition, total: Some(total) };
            tick(&mut plan(OnGap::Stop, &[Some(0); 3]), ends, limits, false)
        };
        assert_eq!(cut(&[900, 100, 0], None, 100), "0..90 0..10 0..0");
        assert_eq!(cut(&[900, 100, 0], Some(50), 100), "0..50 0..10 0..0");
        assert_eq!(cut(&[900, 100, 0], None, 0), "0..1 0..1 0..0");
        assert_eq!(cut(&[9, 1, 0], None, 100), "0..9 0..1 0..0");
        assert_eq!(cut(&[i64::MAX; 3], None, 6), "0..2 0..2 0..2");
    }

    #[test]
    fn a_drain_stops_at_the_first_ends_and_waits_for_a_silent_partition() {
        let mut plan = plan(OnGap::Stop, &[Some(0), Some(0)]);
        let four = BatchLimits { per_partition: Some(4), total: None };
        assert_eq!(tick(&mut plan, &[6], four, true), "0..4 0..0");
        assert_eq!(tick(&mut plan, &[99], four, true), "4..6 0..0");
        assert!(!plan.is_drained());
        assert_eq!(tick(&mut plan, &[99, 2], four, true), "6..6 0..2");
        assert!(plan.is_drained());
    }

    #[test]
    fn a_position_outside_the_log_is_an_error_or_a_reported_skip() {
        let cross = |on_gap, start| {
            let mut plan = plan(on_gap, &[Some(start)]);
            plan.note_held(&partition(0), 10..20, false)?;
            let (ranges, skipped) = plan.cut(BatchLimits::default());
            Ok::<_, Error>((ranges[0].offsets(), skipped[0].offsets(), skipped[0].cause()))
        };
        for start in [i64::MIN, 9, 21, i64::MAX] {
            assert!(matches!(cross(OnGap::Stop, start), Err(Error::RangeOutsideLog { .. })));
        }
        assert_eq!(cross(OnGap::Skip, 5).unwrap(), (10..20, 5..10, Some(LossCause::Deleted)));
        assert_eq!(cross(OnGap::Largest, 5).unwrap(), (20..20, 5..20, Some(LossCause::Deleted)));
        let back_to = |end| Range { start: 25, end };
        assert_eq!(cross(OnGap::Skip, 25).unwrap(), (20..20, back_to(20), None));
        assert_eq!(cross(OnGap::Smallest, 25).unwrap(), (10..20, back_to(10), None));
    }
}
