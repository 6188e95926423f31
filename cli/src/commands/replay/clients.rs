//! `replay --clients`: who talks to the brokers, as a table or as JSON lines.

use std::fmt::Write;
use std::net::IpAddr;

use kafka08::replay::{Client, Clients, Summary, TopicUse};
use serde::Serialize;

use super::report_skipped;
use crate::failure::{Failure, Outcome};
use crate::output::print;
use crate::printable::printable;
use crate::problems::Problems;

const WIDTH: usize = 80;

/// Prints the clients that may use one of `topics`, or all of them if that is empty.
pub(super) fn list(mut clients: Clients, topics: &[String], is_json: bool) -> Outcome {
    let (mut found, mut problems) = (Vec::new(), Problems::default());
    for client in &mut clients {
        client.map_or_else(|error| problems.report(error), |client| found.push(client));
    }
    let Summary { packets, connections, .. } = clients.summary();
    tracing::info!("packets: {packets}, Kafka connections: {connections}");
    report_skipped(clients.summary());
    let outcome = problems.finish();
    if found.is_empty() {
        return outcome.and(Err(Failure::new("the capture has no Kafka request")));
    }

    found.retain(|client| {
        let is_used = |topic| client.topics.contains_key(topic);
        topics.is_empty() || client.has_unnamed_topics || topics.iter().any(is_used)
    });
    let printed = match is_json {
        true => found.iter().try_for_each(|client| print(json_line(client)?)),
        false => print_table(&found, outcome.is_ok()),
    };
    // A closed pipe must not turn an incomplete list into exit code 0.
    outcome.and(printed)
}

fn print_table(clients: &[Client], is_complete: bool) -> Outcome {
    let addresses = clients.iter().map(|client| client.address.to_string().len());
    let width = addresses.fold("ADDRESS".len(), usize::max);
    print(format_args!("KAFKA 4  {:width$}  CLIENT ID\n", "ADDRESS"))?;
    clients.iter().try_for_each(|client| print(rows(client, width)))?;
    let refused = clients.iter().filter(|client| is_refused(client)).count();
    print(format_args!(
        "\nClients: {}, of which Kafka 4 would refuse {refused}.\n",
        clients.len()
    ))?;
    match is_complete {
        true => Ok(()),
        false => print("There may be other clients: not all of the traffic could be read.\n"),
    }
}

fn is_refused(client: &Client) -> bool {
    client.refused_by_kafka4().next().is_some()
}

fn rows(client: &Client, address_width: usize) -> String {
    let verdict = if is_refused(client) { "refuses" } else { "accepts" };
    let id = match client.client_id.as_deref() {
        None => "(null)",
        Some("") => "(empty)",
        Some(id) => id,
    };
    let head = format!("{verdict}  {:address_width$}  ", client.address);
    let mut text = wrapped(&head, [id.to_owned()]);
    let mut detail = |label: &str, items: &mut dyn Iterator<Item = String>| {
        text += &wrapped(&format!("{:11}{label:9} ", ""), items);
    };
    let topics = |is_wanted: fn(&TopicUse) -> bool| {
        client.topics.iter().filter(move |(_, used)| is_wanted(used)).map(|(name, _)| name.clone())
    };
    detail("refused", &mut client.refused_by_kafka4().map(|kind| kind.to_string()));
    detail(
        "requests",
        &mut client.requests.iter().map(|(kind, count)| format!("{kind} ({count})")),
    );
    detail("writes", &mut topics(|used| used.writes));
    detail("reads", &mut topics(|used| used.reads));
    detail("looks up", &mut topics(|used| !used.writes && !used.reads));
    let may_do_better = is_refused(client) && client.negotiates_versions();
    for (applies, note) in [
        (may_do_better, "negotiates, so it may send later versions to Kafka 4"),
        (client.has_unnamed_topics, "may use topics that the capture does not name"),
    ] {
        detail("note", &mut applies.then(|| note.to_owned()).into_iter());
    }
    text
}

/// `head` and then the items, escaped, in lines of at most [`WIDTH`] columns. An item is split only
/// if it is longer than a line. With no items, the result is empty.
fn wrapped(head: &str, items: impl IntoIterator<Item = String>) -> String {
    // No character is wider than two columns.
    let columns = |c: char| if c.is_ascii() { 1 } else { 2 };
    let new_line = format!("\n{:1$}", "", head.len());
    let (mut text, mut column, mut items) =
        (String::new(), head.len(), items.into_iter().peekable());
    while let Some(item) = items.next() {
        let item = printable(item) + if items.peek().is_some() { "," } else { "" };
        if text.is_empty() {
            text += head;
        } else if column + 1 + item.chars().map(columns).sum::<usize>() > WIDTH {
            text += &new_line;
            column = head.len();
        } else {
            text.push(' ');
            column += 1;
        }
        for c in item.chars() {
            if column + columns(c) > WIDTH {
                text += &new_line;
                column = head.len();
            }
            text.push(c);
            column += columns(c);
        }
    }
    if text.is_empty() { text } else { text + "\n" }
}

#[derive(Serialize)]
struct Line<'a> {
    address: IpAddr,
    client_id: Option<&'a str>,
    refused_by_kafka4: bool,
    negotiates_versions: bool,
    requests: Vec<RequestEntry>,
    topics: Vec<TopicEntry<'a>>,
    has_unnamed_topics: bool,
}

#[derive(Serialize)]
struct RequestEntry {
    api: Option<&'static str>,
    key: i16,
    version: i16,
    count: u64,
    refused_by_kafka4: bool,
}

#[derive(Serialize)]
struct TopicEntry<'a> {
    name: &'a str,
    writes: bool,
    reads: bool,
}

/// The line is ASCII, since JSON by itself lets some control characters through to a terminal.
fn json_line(client: &Client) -> Outcome<String> {
    let requests = client.requests.iter().map(|(kind, &count)| RequestEntry {
        api: kind.name(),
        key: kind.key,
        version: kind.version,
        count,
        refused_by_kafka4: kind.is_refused_by_kafka4(),
    });
    let topics = client.topics.iter();
    let line = Line {
        address: client.address,
        client_id: client.client_id.as_deref(),
        refused_by_kafka4: is_refused(client),
        negotiates_versions: client.negotiates_versions(),
        requests: requests.collect(),
        topics: topics
            .map(|(name, used)| TopicEntry { name, writes: used.writes, reads: used.reads })
            .collect(),
        has_unnamed_topics: client.has_unnamed_topics,
    };
    let mut text = String::new();
    for unit in serde_json::to_string(&line).map_err(Failure::new)?.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ b' '..=b'~') => text.push(byte.into()),
            _ => write!(text, "\\u{unit:04x}").map_err(Failure::new)?,
        }
    }
    Ok(text + "\n")
}
