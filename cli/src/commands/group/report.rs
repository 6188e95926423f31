//! The output of `group describe`, as tables or as JSON.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use kafka08::consumer::{FoundOffsets, GroupDescription, GroupPartition, GroupProblem};
use serde_json::{Value, json};

use super::snapshot::Groups;
use crate::printable::printable;
use crate::table::{Table, or_dash};

/// The width to which sentences are wrapped.
const LINE_WIDTH: usize = 80;

pub(super) fn tables(group: &GroupDescription) -> String {
    let mut partitions = Table::new(["TOPIC", "PARTITION", "OFFSET", "END", "LAG", "OWNER"]);
    for each in &group.partitions {
        partitions.push([
            &each.partition.topic,
            &each.partition.partition,
            &or_dash(each.offset),
            &or_dash(each.end),
            &or_dash(each.lag()),
            &or_dash(each.owner.as_ref()),
        ]);
    }
    let problems = problems(group);
    if group.members.is_empty() {
        return format!("{partitions}{problems}");
    }
    let mut members = Table::new(["MEMBER", "TOPIC:STREAMS"]);
    for member in &group.members {
        let topics = member.topics.as_ref().map_or_else(ToString::to_string, |topics| {
            let topics = topics.iter().map(|(topic, streams)| format!("{topic}:{streams}"));
            topics.collect::<Vec<_>>().join(" ")
        });
        members.push([&member.id, &topics]);
    }
    format!("{members}\n{partitions}{problems}")
}

/// An empty line and then a sentence for each problem, or nothing. Partitions of one topic that have
/// the same problem share a sentence.
pub(super) fn problems(group: &GroupDescription) -> String {
    let mut found = BTreeMap::<_, Vec<_>>::new();
    for GroupPartition { partition, problems, .. } in &group.partitions {
        for problem in problems {
            let numbers = found.entry((&partition.topic, problem)).or_default();
            numbers.push(partition.partition.to_string());
        }
    }
    let sentences = found.iter().map(|((topic, problem), numbers)| {
        wrapped(&format!("{topic}/{}: {problem}", numbers.join(", ")))
    });
    format!("{}{}", if found.is_empty() { "" } else { "\n" }, String::from_iter(sentences))
}

/// A row for each topic of each group that could be read.
pub(super) fn summary(groups: &Groups) -> Table<5> {
    let mut table = Table::new(["GROUP", "TOPIC", "MEMBERS", "LAG", "PROBLEMS"]);
    for (name, group) in groups {
        let Ok(group) = group else { continue };
        if group.partitions.is_empty() {
            table.push([name, &"-", &group.members.len(), &"-", &""]);
        }
        for partitions in by_topic(group) {
            let topic = &partitions[0].partition.topic;
            let (lag, problems) = (total_lag(partitions), problem_names(partitions));
            table.push([name, topic, &group.members.len(), &lag, &problems]);
        }
    }
    table.without_empty_columns()
}

pub(super) fn by_topic(group: &GroupDescription) -> impl Iterator<Item = &[GroupPartition]> {
    group.partitions.chunk_by(|a, b| a.partition.topic == b.partition.topic)
}

/// The sum of the lags, followed by `+` if some are unknown. An offset past its partition's end does
/// not cancel the lag of another partition.
pub(super) fn total_lag(partitions: &[GroupPartition]) -> String {
    let lags = partitions.iter().filter_map(|each| Some(each.lag()?.max(0)));
    let is_whole = partitions.iter().all(|each| each.lag().is_some());
    or_dash(
        lags.reduce(i64::saturating_add)
            .map(|sum| format!("{sum}{}", if is_whole { "" } else { "+" })),
    )
}

pub(super) fn problem_names(partitions: &[GroupPartition]) -> String {
    let problems = partitions.iter().flat_map(|each| &each.problems);
    Vec::from_iter(BTreeSet::from_iter(problems.map(GroupProblem::name))).join(",")
}

/// A line for each partition. `name` is added to each, and so are problems where there are any.
pub(super) fn json(name: Option<&str>, group: &GroupDescription) -> String {
    let name = name.map_or(String::new(), |name| format!(r#""group":{},"#, Value::from(name)));
    let line = |each: &GroupPartition| {
        let (topic, partition) = (Value::from(&*each.partition.topic), each.partition.partition);
        let [offset, end, lag] = [each.offset, each.end, each.lag()].map(Value::from);
        let owner = Value::from(each.owner.as_deref());
        let mut line = format!(
            r#"{{{name}"topic":{topic},"partition":{partition},"offset":{offset},"end":{end},"lag":{lag},"owner":{owner}"#
        );
        if !each.problems.is_empty() {
            let problems = each.problems.iter().map(|problem| match problem {
                GroupProblem::DeletedUnread { count } | GroupProblem::PastEnd { count } => {
                    json!({"problem": problem.name(), "count": count})
                }
                _ => json!({"problem": problem.name()}),
            });
            let _ = write!(line, r#","problems":{}"#, problems.collect::<Value>());
        }
        line + "}\n"
    };
    group.partitions.iter().map(line).collect()
}

/// Why the offsets that are shown may not be those that the members go by.
pub(super) fn store_warnings(name: &str, group: &GroupDescription) -> impl Iterator<Item = String> {
    let unknown =
        group.kafka_error.iter().map(|error| format!("{error}; these are ZooKeeper's offsets"));
    unknown.chain(conflict_warning(name, &group.stored))
}

pub(super) fn conflict_warning(group: &str, found: &FoundOffsets) -> Option<String> {
    let first = found.conflicts().next()?;
    Some(format!(
        "group {group:?} has offset {} in ZooKeeper and {} in Kafka for {first}. Partitions in which \
         the stores differ: {}; the larger offset is shown. For one store alone, add \
         --configured-store-only, and for Kafka's also -X offsets.storage=kafka -X \
         dual.commit.enabled=false",
        found.in_zookeeper[first],
        found.in_kafka[first],
        found.conflicts().count()
    ))
}

/// `sentence` as lines that fit a terminal, the later ones indented.
pub(super) fn wrapped(sentence: &str) -> String {
    let (mut text, mut width) = (String::new(), 0);
    for word in printable(sentence).split(' ') {
        let length = word.chars().count();
        let gap = match width {
            0 => "",
            _ if width + 1 + length > LINE_WIDTH => "\n  ",
            _ => " ",
        };
        width = length + if gap.len() > 1 { 2 } else { width + gap.len() };
        text.extend([gap, word]);
    }
    text + "\n"
}
