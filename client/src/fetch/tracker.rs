//! What fetching notes about one partition, and what a snapshot makes of it.
//!
//! Fetching leaves a note for each request and each chunk. Whether the position moves is worked
//! out by comparing snapshots, so handing out a record costs nothing here.

use std::time::Duration;

use metrics::{Counter, counter};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::report::labels;
use crate::{Error, PartitionStatus, Stall, TopicPartition};

/// How long the application or a broker may take before that counts as a stall.
const PATIENCE: Duration = Duration::from_secs(2);

/// Follows one partition, through any number of fetches of it.
#[derive(Debug)]
pub struct Tracker {
    pub(super) partition: TopicPartition,
    pub(super) records: Counter,
    pub(super) bytes: Counter,
    pub(super) gaps: Counter,
    faults: Counter,
    notes: Mutex<Notes>,
}

#[derive(Debug, Default)]
struct Notes {
    end: Option<i64>,
    /// The offset after the last reply.
    fetched: Option<i64>,
    /// When an answer should have come by, while one is awaited.
    answer_due: Option<Instant>,
    fault: Option<Stall>,
    /// A position at which snapshots have found the application behind, and since when.
    behind: Option<(i64, Instant)>,
}

impl Tracker {
    /// Its metrics carry `group`, which is empty for a reader that has none.
    pub fn new(group: &str, partition: TopicPartition) -> Self {
        let labels = labels(group, &partition);
        Self {
            records: counter!("kafka08_fetched_records_total", labels.clone()),
            bytes: counter!("kafka08_fetched_bytes_total", labels.clone()),
            gaps: counter!("kafka08_gaps_total", labels.clone()),
            faults: counter!("kafka08_fetch_faults_total", labels),
            notes: Mutex::default(),
            partition,
        }
    }

    /// The partition's status, given the next offset to hand out and where reading is to stop.
    pub fn status(&self, position: i64, limit: i64) -> PartitionStatus {
        let mut notes = self.notes.lock();
        let end = if limit == i64::MAX { notes.end } else { Some(limit) };
        PartitionStatus {
            partition: self.partition.clone(),
            position: Some(position),
            committed: None,
            end,
            stall: (position < limit).then(|| notes.stall(position, Instant::now())).flatten(),
        }
    }

    /// The leader is being looked for or asked, and may rightly take `wait`.
    pub(super) fn note_asking(&self, wait: Duration) {
        self.notes.lock().answer_due.get_or_insert_with(|| Instant::now() + wait);
    }

    pub(super) fn note_not_asking(&self) {
        self.notes.lock().answer_due = None;
    }

    pub(super) fn note_answer(&self, fetched: i64, end: i64) {
        let mut notes = self.notes.lock();
        (notes.fetched, notes.end) = (Some(fetched), Some(end));
        notes.answer_due = None;
        notes.fault.take_if(|fault| matches!(fault, Stall::Retrying(_)));
    }

    pub(super) fn note_end(&self, end: i64) {
        self.notes.lock().end = Some(end);
    }

    pub(super) fn note_fault(&self, stall: fn(String) -> Stall, error: &Error) {
        self.faults.increment(1);
        self.notes.lock().fault = Some(stall(error.to_string()));
    }

    pub(super) fn note_new_fetch(&self) {
        let mut notes = self.notes.lock();
        *notes = Notes { end: notes.end, ..Notes::default() };
    }
}

impl Notes {
    fn stall(&mut self, position: i64, now: Instant) -> Option<Stall> {
        let is_held_back = self.answer_due.is_none() && self.end.is_none_or(|end| end > position);
        let is_behind = is_held_back || self.fetched > Some(position);
        self.behind = is_behind.then_some(match self.behind {
            Some((seen, since)) if seen == position => (seen, since),
            _ => (position, now),
        });
        if self.fault.is_some() {
            self.fault.clone()
        } else if self.behind.is_some_and(|(_, since)| now >= since + PATIENCE) {
            Some(Stall::NotRead)
        } else {
            self.answer_due.filter(|due| now >= *due + PATIENCE).map(|_| Stall::SlowBroker)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The stalls that snapshots find, taken `PATIENCE` apart at each of `positions`.
    fn stalls<const N: usize>(mut notes: Notes, positions: [i64; N]) -> [Option<Stall>; N] {
        let mut now = Instant::now() - PATIENCE;
        positions.map(|position| {
            now += PATIENCE;
            notes.stall(position, now)
        })
    }

    #[test]
    fn an_application_is_stalled_only_while_it_is_behind_and_does_not_move() {
        let notes = Notes { end: Some(9), fetched: Some(9), ..Notes::default() };
        let found = stalls(notes, [1, 2, 2, 3, 9, 9]);
        assert_eq!(found, [None, None, Some(Stall::NotRead), None, None, None]);
    }

    #[test]
    fn an_overdue_answer_is_the_brokers_stall() {
        let notes = Notes { end: Some(9), answer_due: Some(Instant::now()), ..Notes::default() };
        assert_eq!(stalls(notes, [1, 1]), [None, Some(Stall::SlowBroker)]);
    }
}
