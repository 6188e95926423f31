//! What a drain must reach in one partition, and how each finding changes that. It does no I/O.

use std::ops::Range;
use std::time::Duration;

use kafka08_client::retry::WARNING_INTERVAL;
use kafka08_client::{Fingerprint, Gap, LossCause, TopicPartition};
use tokio::time::Instant;

use crate::ResumeToken;

/// How often the partition that is being waited for is checked for a truncation.
const TRUNCATION_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// What an earlier run has stored about a partition.
#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct KnownPartition {
    pub partition: TopicPartition,
    /// The rest counts only if this token is for the topic that the cluster has now.
    pub token: ResumeToken,
    /// An end that the partition was seen to have. If it no longer has it, records are lost.
    pub end: Option<i64>,
    /// A record that was read, which the cluster should still have.
    pub last_record: Option<Fingerprint>,
}

#[derive(Debug)]
pub(super) struct Goal {
    partition: TopicPartition,
    pub(super) token: ResumeToken,
    /// `None` until a partition that had no leader gets one. A truncation lowers the end.
    pub(super) offsets: Option<Range<i64>>,
    /// Records that were read before the drain, which the cluster should still have.
    pub(super) last_records: Vec<Fingerprint>,
    /// What the cluster has been found to have lost.
    pub(super) losses: Vec<Gap>,
    is_deleted: bool,
    next_truncation_check: Option<Instant>,
    /// Where a transaction below the end is open, and since when that is known.
    open_transaction: Option<(i64, Instant)>,
}

impl Goal {
    pub(super) fn new(
        partition: TopicPartition,
        token: ResumeToken,
        offsets: Option<Range<i64>>,
    ) -> Self {
        let (last_records, losses) = Default::default();
        Self {
            partition,
            token,
            offsets,
            last_records,
            losses,
            is_deleted: false,
            next_truncation_check: None,
            open_transaction: None,
        }
    }

    pub(super) fn end(&self) -> Option<i64> {
        self.offsets.as_ref().map(|offsets| offsets.end)
    }

    pub(super) fn note_known(&mut self, known: &KnownPartition) {
        if self.token.has_same_topic(&known.token) {
            self.last_records.extend(known.last_record);
            if let Some((offsets, end)) = self.offsets.as_mut().zip(known.end) {
                offsets.end = offsets.end.max(end);
            }
        }
    }

    /// The offsets from `done` on that a deletion would lose, or `None` once one has been noted.
    pub(super) fn at_risk(&self, done: i64) -> Option<Range<i64>> {
        let Range { start, end } = self.offsets.clone().unwrap_or(0..i64::MAX);
        (!self.is_deleted).then_some(start.max(done)..end)
    }

    pub(super) fn note_deletion(&mut self, mut unread: Range<i64>) {
        self.is_deleted = true;
        match self.offsets {
            Some(_) if unread.is_empty() => return,
            Some(_) => {}
            None => unread.end = unread.start,
        }
        self.note(Gap::loss(&self.partition, unread, LossCause::TopicDeleted));
    }

    /// The end, if it is time to check that the partition still reaches it.
    pub(super) fn take_truncation_check(&mut self, now: Instant) -> Option<i64> {
        let due = self.next_truncation_check.get_or_insert(now + TRUNCATION_CHECK_INTERVAL);
        if now < *due {
            return None;
        }
        *due = now + TRUNCATION_CHECK_INTERVAL;
        self.end()
    }

    /// Notes how far `read_committed` can read. If reading, which has got to `position`, is held up
    /// there by an open transaction, this returns its offset and for how long it has been open.
    pub(super) fn note_stable_end(
        &mut self,
        stable_end: Option<i64>,
        position: Option<i64>,
        now: Instant,
    ) -> Option<(i64, Duration)> {
        let owed = self.offsets.as_ref()?;
        let open = stable_end.filter(|it| *it < owed.end);
        self.open_transaction.take_if(|(offset, _)| Some(*offset) != open);
        let (offset, since) = *self.open_transaction.get_or_insert((open?, now));
        (position.unwrap_or(owed.start) >= offset).then(|| (offset, now - since))
    }

    /// Notes that the partition only seemed to end early. The next check waits longer, as each warns.
    pub(super) fn note_lagging_leader(&mut self, now: Instant) {
        self.next_truncation_check = Some(now + WARNING_INTERVAL);
    }

    /// Lowers the goal to the partition's present `end`. Reading had got to `position`.
    pub(super) fn note_truncation(&mut self, end: i64, position: Option<i64>) {
        let Some(owed) = self.offsets.clone() else { return };
        self.offsets = Some(owed.start.min(end)..end);
        let unread = position.unwrap_or(owed.start).max(end)..owed.end;
        if !unread.is_empty() {
            self.note(Gap::loss(&self.partition, unread, LossCause::Truncated));
        }
    }

    /// Notes that the cluster has lost `record`, which was read.
    pub(super) fn note_divergence(&mut self, record: Fingerprint) {
        self.note(Gap::divergence(&self.partition, record.offset() + 1, record.offset() + 1));
    }

    fn note(&mut self, loss: Gap) {
        if !self.losses.contains(&loss) {
            tracing::warn!("{loss}");
            self.losses.push(loss);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn token(topic: i64) -> ResumeToken {
        ResumeToken { cluster: (1, 2), group: "g".into(), topic, epoch: 0 }
    }

    fn goal(offsets: Option<Range<i64>>) -> Goal {
        Goal::new(TopicPartition::new("t", 0), token(30), offsets)
    }

    fn lost(goal: &Goal) -> Vec<(i64, i64)> {
        goal.losses.iter().map(|loss| (loss.offsets().start, loss.offsets().end)).collect()
    }

    #[test]
    fn a_truncation_lowers_the_end_and_loses_only_what_was_unread() {
        for (position, expected) in
            [(None, vec![(6, 10)]), (Some(8), vec![(8, 10)]), (Some(10), vec![])]
        {
            let mut goal = goal(Some(2..10));
            goal.note_truncation(6, position);
            assert_eq!((goal.end(), lost(&goal)), (Some(6), expected));
        }
    }

    #[test]
    fn a_deletion_is_a_loss_unless_everything_is_known_to_be_read() {
        for (held, unread, expected) in [
            (Some(2..10), 4..10, vec![(4, 10)]),
            (Some(2..10), 10..10, vec![]),
            (None, 4..i64::MAX, vec![(4, 4)]),
        ] {
            let mut goal = goal(held);
            goal.note_deletion(unread);
            assert_eq!((lost(&goal), goal.at_risk(0)), (expected, None));
        }
    }

    #[test]
    fn an_end_that_was_seen_earlier_counts_only_in_the_same_topic() {
        for (topic, expected) in [(30, 15), (20, 10)] {
            let mut goal = goal(Some(2..10));
            let (partition, token) = (goal.partition.clone(), token(topic));
            goal.note_known(&KnownPartition { partition, token, end: Some(15), last_record: None });
            assert_eq!(goal.end(), Some(expected));
        }
    }
}
