//! The output of `mirror --dry-run`.

use std::collections::HashSet;
use std::fmt::Write;
use std::ops::Range;

use indicatif::HumanBytes;
use kafka08::mirror::{PartitionPlan, Plan};

use crate::failure::{Failure, Outcome};
use crate::output;
use crate::printable::printable;
use crate::table::Table;

/// How many of the topics that share a warning are named before it.
const TOPICS_NAMED: usize = 5;

/// Fails if anything stands in the mirror's way, whether or not the plan could be printed.
pub(super) fn print(plan: &Plan) -> Outcome {
    let printed = output::print(describe(plan));
    let obstacles = plan.topics.iter().flat_map(|topic| &topic.obstacles);
    let (lines, mut seen) =
        (obstacles.map(|error| format!("\n  {}", Failure::from(error.clone()))), HashSet::new());
    match String::from_iter(lines.filter(|line| seen.insert(line.clone()))) {
        _ if plan.topics.is_empty() => Err(Failure::new("the pattern matches none of the topics")),
        lines if lines.is_empty() => printed,
        lines => Err(Failure::new(format!("the mirror would not copy everything:{lines}"))),
    }
}

fn describe(plan: &Plan) -> String {
    let mut text = String::new();
    let mut table =
        Table::new(["PARTITION", "FROM", "END", "RECORDS", "BYTES", "REJECTED", "PADDING"]);
    let (mut all_records, mut all_bytes) = (0, 0);
    for topic in &plan.topics {
        let mut notes = Vec::new();
        for each in &topic.partitions {
            let PartitionPlan { partition, offsets, records, bytes, rejected, padding, .. } = each;
            let Range { start, end } = offsets;
            table.push([partition, start, end, records, bytes, rejected, padding]);
            (all_records, all_bytes) = (all_records + records, all_bytes + bytes);
            notes.extend(each.skipped.iter().map(|skip| format!("{partition}: {skip}")));
        }
        let change = if topic.obstacles.is_empty() { "" } else { "; see the errors" };
        text += &printable(format!("{}: {}{change}", topic.name, topic.describe_change()));
        text.push('\n');
        text.extend(notes.iter().map(|note| format!("  {}\n", printable(note))));
    }
    for (warning, topics) in plan.warnings() {
        let named = topics[..topics.len().min(TOPICS_NAMED)].join(", ");
        let others = match topics.len().saturating_sub(TOPICS_NAMED) {
            0 => String::new(),
            count => format!(" and {count} more"),
        };
        let _ = writeln!(text, "{}", printable(format!("warning: {named}{others}: {warning}")));
    }
    let size = HumanBytes(all_bytes);
    let _ =
        writeln!(text, "\n{table}\nTo copy: {all_records} records, with {size} of keys and values");
    text.extend(plan.padding().map(|cost| format!("To keep offsets: {cost}\n")));
    text
}
