//! The progress line that a long read shows on a terminal.

use std::collections::HashMap;
use std::io::{self, IsTerminal};
use std::time::Duration;

use indicatif::{HumanCount, HumanDuration, ProgressBar, ProgressStyle};
use kafka08::{Monitor, Status, TopicPartition};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;
use tracing::Level;

use crate::logging::{TERMINAL, is_json};
use crate::printable::printable;

/// A read that finishes within this time shows no progress line.
const SHORT_READ: Duration = Duration::from_secs(1);
const REDRAW_INTERVAL: Duration = Duration::from_millis(250);

/// The line is shown until this is dropped.
pub(crate) struct Progress {
    line: ProgressBar,
    _drawing: AbortOnDropHandle<()>,
}

/// Counts the offsets read so far, across rebalances that add and remove partitions.
#[derive(Default)]
struct RecordCounter {
    positions: HashMap<TopicPartition, i64>,
    read: u64,
}

impl Progress {
    /// Shows nothing unless standard error is a terminal, nor with `--quiet` or logs in JSON.
    pub(crate) fn show(monitor: Monitor) -> Option<Self> {
        if !io::stderr().is_terminal() || !tracing::enabled!(Level::INFO) || is_json() {
            return None;
        }
        let style = ProgressStyle::with_template("{wide_msg}").ok()?;
        let line = TERMINAL.add(ProgressBar::new(0).with_style(style));
        let _drawing = AbortOnDropHandle::new(tokio::spawn(draw(line.clone(), monitor)));
        Some(Self { line, _drawing })
    }

    /// Like [`show`](Self::show), but shows nothing if the records themselves go to a terminal.
    pub(crate) fn beside_output(monitor: Monitor) -> Option<Self> {
        if io::stdout().is_terminal() { None } else { Self::show(monitor) }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.line.finish_and_clear();
    }
}

async fn draw(line: ProgressBar, monitor: Monitor) {
    let mut counter = RecordCounter::default();
    counter.advance(&monitor.status());
    sleep(SHORT_READ).await;
    loop {
        let status = monitor.status();
        line.set_position(counter.advance(&status));
        line.set_message(describe(counter.read, line.per_sec(), &status));
        sleep(REDRAW_INTERVAL).await;
    }
}

fn describe(read: u64, rate: f64, status: &Status) -> String {
    let stalled = status.partitions.iter().find_map(|p| Some((&p.partition, p.stall.as_ref()?)));
    let so_far = format!("{} records", HumanCount(read));
    match (&status.stall, stalled, status.lag()) {
        (Some(stall), ..) => printable(format!("{so_far}; {stall}")),
        (_, Some((partition, stall)), _) => printable(format!("{so_far}; {partition}: {stall}")),
        (.., Some(0)) => format!("{so_far}, caught up"),
        (.., Some(lag)) if rate >= 1.0 => format!(
            "{so_far}, {}/s, {} to go, {} left",
            HumanCount(rate as u64),
            HumanCount(lag),
            HumanDuration(Duration::from_secs((lag as f64 / rate).min(1e9) as u64 + 1)),
        ),
        _ => so_far,
    }
}

impl RecordCounter {
    fn advance(&mut self, status: &Status) -> u64 {
        let known =
            status.partitions.iter().filter_map(|p| Some((p.partition.clone(), p.position?)));
        let before = std::mem::replace(&mut self.positions, known.collect());
        for (partition, &position) in &self.positions {
            let step = before.get(partition).map_or(0, |&before| position.saturating_sub(before));
            self.read = self.read.saturating_add(step.try_into().unwrap_or(0));
        }
        self.read
    }
}

#[cfg(test)]
mod tests {
    use kafka08::Stall;
    use kafka08::client::PartitionStatus;

    use super::*;

    fn status(positions: &[(i32, i64)]) -> Status {
        let mut status = Status::default();
        for &(number, position) in positions {
            let mut each = PartitionStatus::unclaimed(TopicPartition::new("t", number));
            (each.position, each.end, each.stall) = (Some(position), Some(100_000), None);
            status.partitions.push(each);
        }
        status
    }

    #[test]
    fn the_line_has_the_rate_and_the_time_left_or_else_the_obstacle() {
        let mut status = status(&[(0, 71_000)]);
        assert_eq!(
            describe(5, 1000.0, &status),
            "5 records, 1,000/s, 29,000 to go, 30 seconds left"
        );
        status.partitions[0].stall = Some(Stall::Retrying("\x1b[2J".into()));
        assert_eq!(describe(5, 1000.0, &status), r"5 records; t/0: retrying: \u{1b}[2J");
    }

    #[test]
    fn partitions_count_only_for_as_long_as_they_are_ours() {
        let mut counter = RecordCounter::default();
        let steps: [&[_]; 4] = [&[(0, 50)], &[(0, 60), (1, 900)], &[(1, 905)], &[(0, 99), (1, 0)]];
        assert_eq!(steps.map(|positions| counter.advance(&status(positions))), [0, 10, 15, 15]);
    }
}
