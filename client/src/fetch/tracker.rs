//! Records the progress of fetching one partition, and derives its status from that.
//!
//! The tracker is updated once for each request and each chunk. Whether the application's position
//! moves is found by comparing snapshots, so delivering a record costs nothing here.

use std::time::Duration;

use metrics::{Counter, Label, counter};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{Error, PartitionStatus, Stall, TopicPartition};

/// How long the application or a broker may take before that counts as a stall.
const STALL_THRESHOLD: Duration = Duration::from_secs(2);

/// Keeps one partition's counters and status, across any number of fetches of it. Give it to
/// [`PartitionStream::add_tracked`](super::PartitionStream::add_tracked).
#[derive(Debug)]
pub struct Tracker {
    pub(super) partition: TopicPartition,
    pub(super) records: Counter,
    pub(super) bytes: Counter,
    pub(super) gaps: Counter,
    faults: Counter,
    progress: Mutex<FetchProgress>,
}

#[derive(Debug, Default)]
struct FetchProgress {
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
            progress: Mutex::default(),
            partition,
        }
    }

    /// The partition's status, given the next offset to hand out and where reading is to stop.
    pub fn status(&self, position: i64, limit: i64) -> PartitionStatus {
        let mut progress = self.progress.lock();
        let end = if limit == i64::MAX { progress.end } else { Some(limit) };
        PartitionStatus {
            partition: self.partition.clone(),
            position: Some(position),
            committed: None,
            end,
            stall: (position < limit).then(|| progress.stall(position, Instant::now())).flatten(),
        }
    }

    /// Notes that a leader lookup or a request has begun, whose answer may normally take `wait`.
    pub(super) fn note_asking(&self, wait: Duration) {
        self.progress.lock().answer_due.get_or_insert_with(|| Instant::now() + wait);
    }

    pub(super) fn note_not_asking(&self) {
        self.progress.lock().answer_due = None;
    }

    pub(super) fn note_answer(&self, fetched: i64, end: i64, stall: Option<Stall>) {
        let mut progress = self.progress.lock();
        (progress.fetched, progress.end) = (Some(fetched), Some(end));
        progress.answer_due = None;
        progress
            .fault
            .take_if(|fault| matches!(fault, Stall::Retrying(_) | Stall::OpenTransaction(_)));
        progress.fault = progress.fault.take().or(stall);
    }

    pub(super) fn note_end(&self, end: i64) {
        self.progress.lock().end = Some(end);
    }

    pub(super) fn note_fault(&self, stall: fn(String) -> Stall, error: &Error) {
        self.faults.increment(1);
        self.progress.lock().fault = Some(stall(error.to_string()));
    }

    pub(super) fn note_new_fetch(&self) {
        let mut progress = self.progress.lock();
        *progress = FetchProgress { end: progress.end, ..FetchProgress::default() };
    }
}

impl FetchProgress {
    fn stall(&mut self, position: i64, now: Instant) -> Option<Stall> {
        let is_held_back = self.answer_due.is_none() && self.end.is_none_or(|end| end > position);
        let is_behind = is_held_back || self.fetched > Some(position);
        self.behind = is_behind.then_some(match self.behind {
            Some((seen, since)) if seen == position => (seen, since),
            _ => (position, now),
        });
        if self.fault.is_some() {
            self.fault.clone()
        } else if self.behind.is_some_and(|(_, since)| now >= since + STALL_THRESHOLD) {
            Some(Stall::NotRead)
        } else {
            self.answer_due.filter(|due| now >= *due + STALL_THRESHOLD).map(|_| Stall::SlowBroker)
        }
    }
}

pub(super) fn labels(group: &str, partition: &TopicPartition) -> Vec<Label> {
    vec![
        Label::new("group", group.to_owned()),
        Label::new("topic", partition.topic.clone()),
        Label::new("partition", partition.partition.to_string()),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The stalls that snapshots find, taken `STALL_THRESHOLD` apart at each of `positions`.
    fn stalls<const N: usize>(
        mut progress: FetchProgress,
        positions: [i64; N],
    ) -> [Option<Stall>; N] {
        let mut now = Instant::now() - STALL_THRESHOLD;
        positions.map(|position| {
            now += STALL_THRESHOLD;
            progress.stall(position, now)
        })
    }

    #[test]
    fn an_application_is_stalled_only_while_it_is_behind_and_does_not_move() {
        let progress = FetchProgress { end: Some(9), fetched: Some(9), ..FetchProgress::default() };
        let found = stalls(progress, [1, 2, 2, 3, 9, 9]);
        assert_eq!(found, [None, None, Some(Stall::NotRead), None, None, None]);
    }

    #[test]
    fn an_overdue_answer_is_the_brokers_stall() {
        let progress = FetchProgress {
            end: Some(9),
            answer_due: Some(Instant::now()),
            ..FetchProgress::default()
        };
        assert_eq!(stalls(progress, [1, 1]), [None, Some(Stall::SlowBroker)]);
    }
}
