//! `group describe --watch`: rates, and the time that a group needs to catch up.

use std::collections::{HashMap, VecDeque};
use std::io::{self, IsTerminal};
use std::time::Duration;

use kafka08::consumer::GroupPartition;
use tokio::time::Instant;

use super::report;
use super::snapshot::Groups;
use crate::table::{Table, or_dash};

/// Rates are averaged over up to this long, since JVM members commit only once a minute by default.
const WINDOW: Duration = Duration::from_secs(300);
/// Moves the cursor home and clears the screen.
const CLEAR: &str = "\x1b[H\x1b[J";

pub(super) struct LiveView {
    /// Whether a row is one group's topic. If not, it is one partition.
    has_all_groups: bool,
    /// By the first two cells of each row.
    samples: HashMap<[String; 2], Samples>,
}

/// One row's samples within the window, oldest first.
#[derive(Default)]
struct Samples(VecDeque<(Instant, Totals)>);

/// Sums over those of a row's partitions whose offset and end are both known.
#[derive(Clone, Copy, Default)]
struct Totals {
    partitions: usize,
    end: i128,
    offset: i128,
    lag: i128,
}

/// In offsets a second.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Rates {
    written: f64,
    committed: f64,
}

impl LiveView {
    pub(super) fn new(has_all_groups: bool) -> Self {
        Self { has_all_groups, samples: HashMap::new() }
    }

    /// The text that replaces the last frame on a terminal, and follows it elsewhere.
    pub(super) fn frame(&mut self, groups: &Groups, troubles: &[String], now: Instant) -> String {
        let [first, second] =
            if self.has_all_groups { ["GROUP", "TOPIC"] } else { ["TOPIC", "PARTITION"] };
        let mut table = Table::new([first, second, "LAG", "IN/S", "OUT/S", "CATCH-UP"]);
        let (mut earlier, mut notes) = (std::mem::take(&mut self.samples), String::new());
        let mut add_row = |cells: [String; 2], partitions: &[GroupPartition]| {
            let (mut samples, totals) =
                (earlier.remove(&cells).unwrap_or_default(), Totals::of(partitions));
            let rates = samples.add(now, totals);
            let is_whole = totals.partitions == partitions.len();
            let shown = |rate: f64| format!("{rate:.*}", usize::from(rate > 0.0 && rate < 10.0));
            table.push([
                &cells[0],
                &cells[1],
                &report::total_lag(partitions),
                &or_dash(rates.map(|rates| shown(rates.written))),
                &or_dash(rates.map(|rates| shown(rates.committed))),
                &match partitions.iter().any(|each| !each.problems.is_empty()) {
                    true => "see below".to_owned(),
                    false => or_dash(catch_up(totals.lag, rates).filter(|_| is_whole)),
                },
            ]);
            self.samples.insert(cells, samples);
        };
        for (name, group) in groups {
            let Ok(group) = group else { continue };
            for partitions in report::by_topic(group) {
                let (topic, problems) =
                    (&partitions[0].partition.topic, report::problem_names(partitions));
                if self.has_all_groups {
                    add_row([name.clone(), topic.to_string()], partitions);
                    if !problems.is_empty() {
                        notes += &report::wrapped(&format!(
                            "{name} in {topic}: {}",
                            problems.replace(',', ", ")
                        ));
                    }
                    continue;
                }
                for each in partitions.chunks(1) {
                    add_row([topic.to_string(), each[0].partition.partition.to_string()], each);
                }
                if partitions.len() > 1 {
                    add_row([topic.to_string(), "all".to_owned()], partitions);
                }
            }
            if !self.has_all_groups {
                notes += report::problems(group).trim_start();
            }
        }
        notes.extend(troubles.iter().map(|trouble| report::wrapped(trouble)));
        let gap = if notes.is_empty() { "" } else { "\n" };
        match io::stdout().is_terminal() {
            true => format!("{CLEAR}{table}{gap}{notes}"),
            false => format!("{table}{gap}{notes}\n"),
        }
    }
}

impl Totals {
    fn of(partitions: &[GroupPartition]) -> Self {
        let known =
            partitions.iter().filter_map(|each| Some((each.offset?.into(), each.end?.into())));
        known.fold(Self::default(), |sum, (offset, end): (i128, i128)| Self {
            partitions: sum.partitions + 1,
            end: sum.end + end,
            offset: sum.offset + offset,
            lag: sum.lag + (end - offset).max(0),
        })
    }
}

impl Samples {
    /// The rates since the oldest sample. A reset, a truncation or a partition that comes or goes
    /// starts the samples afresh.
    fn add(&mut self, now: Instant, new: Totals) -> Option<Rates> {
        let continues = |(_, last): &(Instant, Totals)| {
            last.partitions == new.partitions && last.end <= new.end && last.offset <= new.offset
        };
        if !self.0.back().is_some_and(continues) {
            self.0.clear();
        }
        self.0.push_back((now, new));
        while self.0.len() > 2 && now - self.0[0].0 > WINDOW {
            self.0.pop_front();
        }
        let (then, old) = self.0[0];
        let seconds = (now - then).as_secs_f64();
        (seconds > 0.0 && new.partitions > 0).then(|| Rates {
            written: (new.end - old.end) as f64 / seconds,
            committed: (new.offset - old.offset) as f64 / seconds,
        })
    }
}

fn catch_up(lag: i128, rates: Option<Rates>) -> Option<String> {
    if lag == 0 {
        return Some("caught up".to_owned());
    }
    let Rates { written, committed } = rates?;
    if committed <= written {
        return Some(if committed == 0.0 { "no commits" } else { "not gaining" }.to_owned());
    }
    let seconds = (lag as f64 / (committed - written)).ceil() as u64;
    Some(match seconds {
        ..60 => format!("{seconds}s"),
        60..3600 => format!("{}m {}s", seconds / 60, seconds % 60),
        3600..86_400 => format!("{}h {}m", seconds / 3600, seconds / 60 % 60),
        _ => format!("{}d {}h", seconds / 86_400, seconds / 3600 % 24),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_to_catch_up_follows_from_the_rates_since_the_last_reset() {
        let (mut samples, start) = (Samples::default(), Instant::now());
        let mut at = |seconds, offset, end| {
            let totals = Totals { partitions: 1, end, offset, lag: end - offset };
            catch_up(totals.lag, samples.add(start + Duration::from_secs(seconds), totals))
        };
        assert_eq!(at(0, 0, 10_000), None);
        assert_eq!(at(30, 0, 10_300).unwrap(), "no commits");
        // 50 out and 10 in each second, and 7,600 to go.
        assert_eq!(at(60, 3000, 10_600).unwrap(), "3m 10s");
        assert_eq!(at(70, 100, 10_700), None);
        assert_eq!(at(80, 150, 10_800).unwrap(), "not gaining");
        assert_eq!(at(90, 10_900, 10_900).unwrap(), "caught up");
    }
}
