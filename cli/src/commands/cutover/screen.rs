//! The text of `status`, in 80 columns. What needs attention comes last, where a terminal still shows it.

use std::collections::BTreeMap;
use std::fmt::Write;

use kafka08::mirror::{GroupState, TopicState, TopicStatus};
use serde::Serialize;

use super::Selection;
use crate::printable::printable;
use crate::table::{Table, or_dash};

const WIDTH: usize = 80;
/// What the other columns leave for a topic's name. A longer one gets a line of its own.
const NAME_WIDTH: usize = 28;
/// How many groups a step names.
const GROUPS_NAMED: usize = 8;

/// Something that is left to do.
#[derive(Debug, Serialize)]
pub(super) struct Step {
    what: String,
    /// The command's words, quoted for a shell.
    #[serde(serialize_with = "as_one_line")]
    command: Vec<String>,
}

/// Makes commands for the same clusters.
pub(super) struct Commands {
    clusters: Vec<String>,
    /// The flags that choose all the topics that are shown.
    all_topics: Vec<String>,
    groups: Vec<String>,
}

impl Commands {
    pub(super) fn of(selection: &Selection) -> Self {
        let Selection { topics, include, exclude, exclude_groups, cluster, to } = selection;
        let include =
            include.as_deref().or((topics.is_empty() && exclude.is_none()).then_some(".*"));
        let patterns = [("--include", include), ("--exclude", exclude.as_deref())];
        let patterns = patterns.into_iter().filter_map(|(name, value)| Some(flag(name, value?)));
        let clusters = cluster.as_given().into_iter().chain(to.as_given());
        Self {
            clusters: clusters.map(|(name, value)| flag(name, &value)).collect(),
            all_topics: patterns.chain(topics.iter().map(|it| flag("-t", it))).collect(),
            groups: exclude_groups.iter().map(|it| flag("--exclude-groups", it)).collect(),
        }
    }

    fn command(
        &self,
        name: &str,
        chosen: &[&TopicStatus],
        all: &[TopicStatus],
        more: &[String],
    ) -> Vec<String> {
        let named = || chosen.iter().map(|it| flag("-t", &it.topic)).collect();
        let topics = if chosen.len() == all.len() { self.all_topics.clone() } else { named() };
        [&[format!("kafka08 {name}")], &self.clusters[..], more, &topics].concat()
    }
}

/// A value that begins with a dash would be taken for a flag by itself.
fn flag(name: &str, value: &str) -> String {
    let quoted = shlex::try_quote(value).unwrap_or_default();
    format!("{name}{}{quoted}", if value.starts_with('-') { '=' } else { ' ' })
}

fn as_one_line<S: serde::Serializer>(words: &[String], to: S) -> Result<S::Ok, S::Error> {
    (!words.is_empty()).then(|| words.join(" ")).serialize(to)
}

pub(super) fn steps_left(topics: &[TopicStatus], commands: &Commands) -> Vec<Step> {
    use TopicState::*;
    let (mut steps, those) = (Vec::new(), |test: &dyn Fn(&TopicStatus) -> bool| {
        Vec::from_iter(topics.iter().filter(|it| test(it)))
    });
    let mut add = |what: String, name: &str, chosen: &[&TopicStatus], more: &[String]| {
        let command =
            if name.is_empty() { Vec::new() } else { commands.command(name, chosen, topics, more) };
        steps.extend((!chosen.is_empty()).then_some(Step { what, command }));
    };
    for topic in those(&|it| it.state == Stopped) {
        add(
            format!("{} is stopped: {}", topic.topic, topic.problem.as_deref().unwrap_or_default()),
            "",
            &[topic],
            &[],
        );
    }
    let mut unmirrored = BTreeMap::<_, Vec<_>>::new();
    let usual_group = topics.iter().find_map(|it| it.mirror_group.as_deref()).unwrap_or("to-new");
    for topic in
        those(&|it| it.state == NotMirrored || (it.state == Copying && !it.is_mirror_running))
    {
        unmirrored
            .entry(topic.mirror_group.as_deref().unwrap_or(usual_group))
            .or_default()
            .push(topic);
    }
    for (group, chosen) in unmirrored {
        add(
            format!("Start a mirror for {}:", count(chosen.len(), "topic")),
            "mirror",
            &chosen,
            &[flag("-G", group)],
        );
    }
    let copying = those(&|it| it.state == Copying && it.is_mirror_running);
    add(
        format!("Wait for the mirror to catch up in {}.", count(copying.len(), "topic")),
        "",
        &copying,
        &[],
    );
    let late = those(&|it| it.state == LateRecords);
    let what = "Find and stop the producer that has written since the cut-over. `kafka08 replay --clients` shows it in a capture.";
    add(what.to_owned(), "", &late, &[]);

    let left = those(&|it| !it.is_finished() && it.state != Stopped);
    let active = left.iter().flat_map(|it| &it.groups).filter(|it| it.state == GroupState::Active);
    let active = Vec::from_iter(std::collections::BTreeSet::from_iter(active.map(|it| &*it.group)));
    let mut to_stop = Vec::new();
    if let written @ 1.. =
        left.iter().filter(|it| !matches!(it.state, CutOver | LateRecords)).count()
    {
        to_stop.push(format!("the producers of {}", count(written, "topic")));
    }
    if !active.is_empty() {
        let others =
            active.len().checked_sub(GROUPS_NAMED + 1).map(|it| format!(" and {} more", it + 1));
        let names = active[..active.len().min(GROUPS_NAMED)].join(", ");
        to_stop.push(format!("the members of {names}{}", others.unwrap_or_default()));
    }
    let what = match to_stop.is_empty() {
        true => "Take the remaining records and groups across:".to_owned(),
        false => format!("Stop {}. Then cut over:", to_stop.join(", and ")),
    };
    // For a topic that is finished it changes nothing, so the pattern will do.
    let chosen = if left.is_empty() { left } else { those(&|it| it.state != Stopped) };
    add(what, "cutover", &chosen, &commands.groups);
    steps
}

pub(super) fn screen(topics: &[TopicStatus], steps: &[Step]) -> String {
    let mut sorted = Vec::from_iter(topics);
    sorted.sort_by_key(|it| (!it.is_finished(), std::cmp::Reverse(it.state)));
    let mut table = Table::new(["TOPIC", "STATE", "LAG", "BEHIND", "SOURCE", "VERIFIED"]);
    for topic in &sorted {
        let name = if topic.topic.len() > NAME_WIDTH { "" } else { &topic.topic };
        let source = match (topic.is_written, topic.idle_ms) {
            (true, _) => "written".to_owned(),
            (false, Some(millis @ 1000..)) => format!("idle {}", duration(millis)),
            (false, _) => "idle".to_owned(),
        };
        let all = u128::from(topic.verified) + u128::from(topic.unverified);
        let verified =
            format!("{}%", (u128::from(topic.verified) * 100).checked_div(all).unwrap_or(100));
        table.push([
            &name,
            &state_name(topic.state),
            &number(topic.lag),
            &or_dash(topic.lag_ms.map(duration)),
            &source,
            &verified,
        ]);
    }
    let (table, mut text) = (table.to_string(), String::new());
    let mut rows = table.lines();
    text.extend(rows.next().into_iter().chain(["\n"]));
    for (topic, row) in sorted.iter().zip(rows) {
        if topic.topic.len() > NAME_WIDTH {
            wrap(&mut text, "", "", [printable(&topic.topic)]);
        }
        let _ = writeln!(text, "{row}");
        let mut notes = Vec::from_iter(
            (topic.target_topic != topic.topic).then(|| format!("as {};", topic.target_topic)),
        );
        notes.extend(topic.groups.iter().map(|it| {
            match (it.state, it.target_group.as_ref().filter(|name| **name != it.group)) {
                (GroupState::Moved, Some(name)) => format!("{}: moved as {name};", it.group),
                (GroupState::Moved, None) => format!("{}: moved;", it.group),
                (GroupState::Active, _) => format!("{}: active, lag {};", it.group, number(it.lag)),
                _ => format!("{}: stopped, lag {};", it.group, number(it.lag)),
            }
        }));
        notes.last_mut().map(String::pop);
        wrap(&mut text, "  ", "  ", notes.iter().map(printable));
        let accepted = topic.problem.iter().filter(|_| topic.state != TopicState::Stopped);
        wrap(&mut text, "  ", "  ", accepted.flat_map(|it| it.split(' ')).map(printable));
    }

    let mut counts = BTreeMap::<_, usize>::new();
    topics.iter().for_each(|it| *counts.entry(it.state).or_default() += 1);
    let counts = Vec::from_iter(
        counts.iter().rev().map(|(state, count)| format!("{count} {}", state_name(*state))),
    );
    text.push('\n');
    wrap(
        &mut text,
        "",
        "",
        format!("{}: {}.", count(topics.len(), "topic"), counts.join(", ")).split(' '),
    );
    if steps.is_empty() {
        text += "Nothing is left: the source is no longer needed for them.\n";
    }
    for (Step { what, command }, number) in steps.iter().zip(1..) {
        wrap(&mut text, &format!("{number}. "), "   ", what.split(' ').map(printable));
        let mut lines = String::new();
        wrap_within(&mut lines, WIDTH - 2, ("     ", "       "), command.iter().map(printable));
        text.extend([
            &*Vec::from_iter(lines.lines()).join(" \\\n"),
            if lines.is_empty() { "" } else { "\n" },
        ]);
    }
    text
}

fn wrap(
    text: &mut String,
    first: &str,
    others: &str,
    words: impl IntoIterator<Item = impl AsRef<str>>,
) {
    wrap_within(text, WIDTH, (first, others), words);
}

/// Appends `words` in lines that begin with the two indents. No word is split.
fn wrap_within(
    text: &mut String,
    width: usize,
    (first, others): (&str, &str),
    words: impl IntoIterator<Item = impl AsRef<str>>,
) {
    let mut column = None;
    for word in words {
        let (word, len) = (word.as_ref(), word.as_ref().chars().count());
        let (before, start) = match column {
            None => (first.to_owned(), first.len()),
            Some(column) if column + 1 + len <= width => (" ".to_owned(), column + 1),
            Some(_) => (format!("\n{others}"), others.len()),
        };
        text.extend([&*before, word]);
        column = Some(start + len);
    }
    text.extend(column.map(|_| '\n'));
}

fn state_name(state: TopicState) -> &'static str {
    match state {
        TopicState::NotMirrored => "not mirrored",
        TopicState::Copying => "copying",
        TopicState::InStep => "in step",
        TopicState::CutOver => "cut over",
        TopicState::LateRecords => "late records",
        TopicState::CutBack => "cut back",
        _ => "stopped",
    }
}

fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// At most six characters, rounded down.
fn number(number: u64) -> String {
    let units = [(1, ""), (1000, "k"), (1_000_000, "M"), (1_000_000_000, "G")];
    let (size, unit) =
        units.into_iter().find(|(size, _)| number / size < 100_000).unwrap_or(units[3]);
    format!("{}{unit}", number / size)
}

fn duration(millis: u64) -> String {
    let units = [(86_400_000, "d"), (3_600_000, "h"), (60_000, "m")];
    let (size, unit) =
        units.into_iter().find(|(size, _)| millis >= 2 * size).unwrap_or((1000, "s"));
    format!("{}{unit}", millis / size)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn three_hundred_topics_fit_into_80_columns_and_end_with_commands_that_a_shell_reads() {
        use TopicState::*;
        let topic = |index: usize| {
            let mut it = TopicStatus::default();
            it.topic = format!("-{}{index}", "x".repeat(index % 60));
            it.target_topic = format!("a.{}", it.topic);
            it.state = [NotMirrored, Copying, InStep, CutOver, LateRecords, Stopped][index % 6];
            (it.lag, it.lag_ms, it.idle_ms) =
                (7_u64.pow(index as u32 % 17), Some(9 << (index % 33)), Some(86_400_000 * 400));
            it.problem = (it.state == Stopped).then(|| "a \x1b[2J problem ".repeat(9));
            it
        };
        let topics = Vec::from_iter((0..300).map(topic));
        let commands = Commands {
            clusters: vec![flag("--zookeeper", "zk 1")],
            all_topics: Vec::new(),
            groups: Vec::new(),
        };
        let text = screen(&topics, &steps_left(&topics, &commands));
        assert!(
            text.lines().all(|line| line.chars().count() <= WIDTH) && !text.contains('\x1b'),
            "{text}"
        );
        // A shell joins continued lines first. `shlex` would make an empty word of each.
        let command = text[text.rfind("kafka08 cutover").unwrap()..].replace("\\\n", "");
        let words = shlex::split(&command).unwrap();
        assert_eq!(words[..6], ["kafka08", "cutover", "--zookeeper", "zk 1", "-t=-0", "-t=-x1"]);
        assert_eq!(words.len(), 4 + 250);
    }
}
