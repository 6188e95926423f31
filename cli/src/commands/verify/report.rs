//! The output that all kinds of `verify` share.

use std::fmt::Display;

use kafka08::client::verify::{Report, Tally};

use crate::failure::{Failure, Outcome};
use crate::output;
use crate::table::Table;

/// A column's heading, and the count in it.
pub(super) type Column = (&'static str, fn(&Tally) -> u64);

/// Prints until that fails, so that a check goes on to its verdict whatever becomes of the output.
#[derive(Default)]
pub(super) struct Printer {
    failure: Option<Failure>,
}

impl Printer {
    pub(super) fn line(&mut self, line: impl Display) {
        self.print(format_args!("{line}\n"));
    }

    /// Prints a row for each partition, which ends with `columns`.
    pub(super) fn table<E>(&mut self, report: &Report<E>, columns: [Column; 3]) {
        let [a, b, c] = columns.map(|(heading, _)| heading);
        let mut table = Table::new(["PARTITION", "FIRST", "NEXT", "RECORDS", "COMPACTED", a, b, c]);
        for (partition, tally) in &report.partitions {
            let Tally { offsets, records, compacted, .. } = tally;
            let [a, b, c] = &columns.map(|(_, count)| count(tally));
            table.push([partition, &offsets.start, &offsets.end, records, compacted, a, b, c]);
        }
        self.print(table);
        for (partition, Tally { whole_from, transactional, .. }) in &report.partitions {
            if let Some(offset) = whole_from {
                self.line(format_args!(
                    "{partition}: timestamps and headers were kept from offset {offset} on"
                ));
            }
            if *transactional > 0 {
                self.line(format_args!("{partition}: {transactional} offsets hold transactions' markers or aborted records"));
            }
        }
    }

    /// A failed `verdict` comes first: a closed pipe, which exits with 0, must not pass for a proof.
    pub(super) fn finish(self, verdict: Outcome) -> Outcome {
        verdict.and(self.failure.map_or(Ok(()), Err))
    }

    fn print(&mut self, text: impl Display) {
        if self.failure.is_none() {
            self.failure = output::print(text).err();
        }
    }
}

/// How much was checked.
pub(super) fn extent<E>(report: &Report<E>) -> String {
    let (records, partitions) = (report.total(|tally| tally.records), report.partitions.len());
    format!("{records} records of {partitions} partitions")
}

/// How many partitions have failed, and of how many.
pub(super) fn failed_partitions<E>(report: &Report<E>) -> String {
    let failed = report.total(|tally| u64::from(!tally.is_complete()));
    format!("{failed} of {} partitions", report.partitions.len())
}

pub(super) fn nothing_to_check() -> Failure {
    Failure::new("the pattern leaves none of the cluster's topics to check")
}
