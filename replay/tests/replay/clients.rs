//! The list of clients.

use std::io::Cursor;

use base64::prelude::*;
use kafka08_replay::{Client, Error, Options, Replay};

use crate::support::{Packets, fixture, session};
use crate::synthetic::{Connection, Side, write_capture};

/// Each client in a line, and each error's message.
pub(crate) fn listed(replay: Replay) -> (Vec<String>, Vec<String>) {
    let (mut clients, mut errors) = (Vec::new(), Vec::new());
    for item in replay.clients() {
        item.map_or_else(|error| errors.push(error.to_string()), |it| clients.push(line(&it)));
    }
    (clients, errors)
}

/// A topic has `>` if it is written and `<` if it is read. `?` stands for unnamed topics.
fn line(client: &Client) -> String {
    let mut words = vec![client.client_id.clone().unwrap_or("null".into())];
    words.extend(client.requests.iter().map(|(kind, count)| format!("{kind} x{count}")));
    words.extend(client.topics.iter().map(|(name, used)| {
        format!("{}{}{name}", ">".repeat(used.writes.into()), "<".repeat(used.reads.into()))
    }));
    words.extend(client.has_unnamed_topics.then(|| "?".into()));
    words.join(" ")
}

fn replay_with(options: Options, packets: Packets) -> Replay {
    Replay::new(options).reader("capture", Cursor::new(write_capture(Vec::new(), packets)))
}

fn list(packets: Packets) -> (Vec<String>, Vec<String>) {
    listed(replay_with(Options::default(), packets))
}

#[track_caller]
fn assert_lists(packets: Packets, clients: &[&str]) {
    let (found, errors) = list(packets);
    assert_eq!(found, clients, "{errors:?}");
    assert!(errors.is_empty(), "{errors:?}");
}

/// Requests that Kafka's own classes encoded, by kind and without their sizes.
fn java_requests() -> Vec<(String, Vec<u8>)> {
    let lines = std::fs::read_to_string(fixture("requests/requests.txt")).unwrap();
    let pairs = lines.lines().map(|line| line.rsplit_once(' ').unwrap());
    pairs.map(|(kind, frame)| (kind.to_owned(), BASE64_STANDARD.decode(frame).unwrap())).collect()
}

/// One of those, with its size and another client id.
fn request(kind: &str, client_id: Option<&str>) -> Vec<u8> {
    let (_, frame) = java_requests().into_iter().find(|(found, _)| found == kind).unwrap();
    let len = client_id.map_or(-1, |id| id.len() as i16).to_be_bytes();
    sized(&[&frame[..8], &len, client_id.unwrap_or("").as_bytes(), &frame[14..]].concat())
}

fn sized(frame: &[u8]) -> Vec<u8> {
    [&(frame.len() as u32).to_be_bytes(), frame].concat()
}

fn sending(port: u16, bytes: &[u8]) -> Packets {
    let mut connection = Connection::new(port);
    [connection.open(), connection.send(Side::Client, bytes)].concat()
}

#[test]
fn every_version_of_produce_fetch_and_metadata_gives_its_topics() {
    let requests = java_requests();
    assert_eq!(requests.len(), 14 + 19 + 14);
    for (kind, frame) in requests {
        let topics = match (frame[1], frame[3]) {
            (0 | 1, 13..) => "?",
            (0, _) => ">first >second",
            (1, _) => "<first <second",
            _ => "first second",
        };
        for segment_bytes in [1, 1448] {
            let mut connection = Connection { segment_bytes, ..Connection::new(1000) };
            let mut packets = connection.open();
            packets.extend(connection.send(Side::Client, &sized(&frame).repeat(2)));
            assert_lists(packets, &[&format!("java {kind} x2 {topics}")]);
        }
    }
}

#[test]
fn a_hosts_connections_add_up_by_client_id() {
    let sent = [(1, "Produce v7", "one"), (2, "Fetch v11", "one"), (3, "Produce v7", "two")];
    let packets = sent.map(|(port, kind, id)| sending(port, &request(kind, Some(id)))).concat();
    let both = "one Produce v7 x1 Fetch v11 x1 ><first ><second";
    assert_lists(packets, &[both, "two Produce v7 x1 >first >second"]);
}

#[test]
fn a_newer_producer_is_found_in_mid_stream_whatever_its_client_id() {
    for id in [None, Some(""), Some("p"), Some("größe"), Some("plain")] {
        for kind in ["Produce v2", "Produce v7", "Produce v9"] {
            let (mut connection, request) = (Connection::new(1000), request(kind, id));
            let parts = [&request[100..], &request].map(|part| connection.send(Side::Client, part));
            let line = format!("{} {kind} x1 >first >second", id.unwrap_or("null"));
            assert_lists(parts.concat(), &[&line]);
        }
    }
}

#[test]
fn a_request_that_the_capture_ends_in_is_listed_or_reported() {
    let request = request("Produce v9", Some("late"));
    assert_lists(sending(1000, &request[..60]), &["late Produce v9 x1 >first ?"]);
    for len in 1..request.len() {
        let (clients, errors) = list(sending(1000, &request[..len]));
        assert_eq!((clients.len(), errors.len()), if len < 18 { (0, 1) } else { (1, 0) }, "{len}");
    }
}

#[test]
fn a_fetch_session_from_before_the_capture_may_have_other_topics() {
    let full = request("Fetch v11", Some("java"));
    let mut incremental = full.clone();
    incremental[39..43].copy_from_slice(&5_i32.to_be_bytes());
    assert_lists(sending(1000, &incremental), &["java Fetch v11 x1 <first <second ?"]);
    let both = [full, incremental].concat();
    assert_lists(sending(1000, &both), &["java Fetch v11 x2 <first <second"]);
}

#[test]
fn traffic_that_may_hide_a_client_is_an_error_beside_the_other_clients() {
    let on_port = |port: u16, mut packets: Packets| {
        for packet in &mut packets {
            let at = if packet[20..22] == 9092_u16.to_be_bytes() { 20 } else { 22 };
            packet[at..at + 2].copy_from_slice(&port.to_be_bytes());
        }
        packets
    };
    let hello = [22, 3, 1, 0, 4, 1, 0, 0, 0];
    let record = Connection::new(50_000).send(Side::Broker, &[23, 3, 3, 0, 2, 9, 9]);
    let mut dropped = Connection::new(2000);
    let mut without_data = dropped.open();
    dropped.send(Side::Client, &request("Produce v7", None));
    without_data.extend(dropped.close());
    let mut fragment = Connection::new(2000).send(Side::Client, &request("Produce v7", None));
    fragment[0][6] = 0x20;

    let unread = "192.0.2.1 talks to 192.0.2.2:9092, but no request of it could be read";
    let tls = "192.0.2.1 talks TLS to 192.0.2.2:9093, which hides its requests (connections: ";
    let cases = [
        (on_port(9093, [sending(1, &hello), sending(2, &hello)].concat()), Some(format!("{tls}2"))),
        (on_port(9093, record), Some(format!("{tls}1"))),
        (sending(2000, b"something else entirely"), Some(unread.into())),
        (without_data, Some(unread.into())),
        (fragment, Some("IP fragments".into())),
        (on_port(22, sending(2000, b"something else entirely")), None),
        (sending(2000, b""), None),
    ];
    for (packets, expected) in cases {
        let (clients, errors) = list([session(&mut Connection::new(1000), 1), packets].concat());
        assert_eq!(clients, ["synthetic Fetch v0 x1 <events"]);
        assert_eq!(errors.len(), expected.iter().len(), "{expected:?}: {errors:?}");
        assert!(expected.is_none_or(|text| errors[0].contains(&text)), "{errors:?}");
    }
}

#[test]
fn reading_stops_at_the_limit_on_the_list() {
    let mut options = Options::default();
    options.max_client_bytes = 20_000;
    let by_id = |n| sending(n, &sized(format!("\0\x12\0\0\0\0\0\0\0\x04{n:04}").as_bytes()));
    let topics = (0..1000).map(|n| format!("\0\x04{n:04}")).collect::<String>();
    let by_topic =
        sized(&[b"\0\x03\0\x01\0\0\0\0\0\x03one\0\0\x03\xe8", topics.as_bytes()].concat());
    for first in [(1..100).flat_map(by_id).collect(), sending(1, &by_topic)] {
        let packets = [first, session(&mut Connection::new(1000), 1)].concat();
        let total = packets.len() as u64;
        let mut clients = replay_with(options.clone(), packets).clients();
        assert!(matches!(clients.next(), Some(Err(Error::TooManyClients { limit: 20_000 }))));
        assert!(clients.summary().packets < total);
        let entries: usize = clients.map(|client| 1 + client.unwrap().topics.len()).sum();
        assert!((10..200).contains(&entries), "{entries}");
    }
}

#[test]
fn the_recorded_captures_list_every_request_that_a_replay_decodes() {
    for name in ["none", "acks-0", "group", "inter-broker", "mid-stream", "ipv6", "offset-apis"] {
        let replay = || Replay::new(<_>::default()).file(fixture(&format!("captures/{name}.pcap")));
        let mut expected = Vec::from_iter(replay().map(Result::unwrap).map(|it| {
            (it.client.ip(), it.header.client_id, it.request.api_key() as i16, it.request.version())
        }));
        expected.sort();
        let mut found = Vec::new();
        for client in replay().clients().map(Result::unwrap) {
            for (kind, count) in client.requests {
                let request = (client.address, client.client_id.clone(), kind.key, kind.version);
                found.extend(vec![request; count as usize]);
            }
        }
        assert_eq!(found, expected, "{name}");
    }
}
