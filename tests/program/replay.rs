//! `replay`, `dump-log` and `sandbox --load`. `replay/tests` covers every capture in depth.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use kafka08::replay::RequestKind;
use kafka08_testkit::{ApiKey, Fault, Sandbox};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::support::{Ended, ended, ended_with_input, in_shell, kafka08};
use crate::harness::kafka4::Kafka4;
use crate::harness::{Process, run, wait_until};
use crate::synthetic::*;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures");

/// The program, in the folder of captures.
fn program(arguments: &str) -> Command {
    let mut command = kafka08(arguments);
    command.current_dir(format!("{FIXTURES}/captures"));
    command
}

fn program_in(folder: impl AsRef<Path>, arguments: &str) -> Command {
    let mut command = kafka08(arguments);
    command.current_dir(folder);
    command
}

fn fixture(name: &str) -> Vec<u8> {
    fs::read(format!("{FIXTURES}/{name}")).unwrap()
}

fn objects(lines: &[u8]) -> Vec<Value> {
    serde_json::Deserializer::from_slice(lines).into_iter().map(Result::unwrap).collect()
}

fn expected(name: &str, partition: Option<i32>) -> Vec<Value> {
    let mut records = objects(&fixture(&format!("captures/{name}.jsonl")));
    records.retain(|record| partition.is_none_or(|partition| record["partition"] == partition));
    records
}

async fn printed(command: Command) -> Vec<Value> {
    objects(&ended(command).await.bytes())
}

#[test]
fn replay_prints_the_fetched_or_the_produced_records_that_match() {
    run(async || {
        assert!(printed(program("replay lz4.pcap -J")).await == expected("lz4", None));
        for mode in ["", "--produced"] {
            let narrowed = program(&format!("replay lz4.pcap -J -t lz4 -p 1 {mode}"));
            assert!(printed(narrowed).await == expected("lz4", Some(1)));
        }
        assert_eq!(ended(program("replay lz4.pcap -t other")).await.text(), "");
    });
}

#[test]
fn replay_prints_from_a_pipe_before_it_closes() {
    run(async || {
        let mut process = Process::spawn(&mut program(r"replay - -f %o\n"));
        process.write(&fixture("captures/mid-wrapper.pcap"));
        assert_eq!(process.line().await, "14");
        Ended::of(&mut process).await.assert(0, "records: 26");
    });
}

#[test]
fn replay_frames_prints_each_exchange_with_its_errors_by_name() {
    run(async || {
        let lines = printed(program("replay errors.pcap.gz --frames -t none -p 0")).await;
        let asked = json!({ "partition": 0, "offset": 9999, "max_bytes": 1000 });
        let messages = json!({ "bytes": 0, "cut_bytes": 0, "last_offset": null });
        let got = json!({ "partition": 0, "error": 1, "high_watermark": -1, "messages": messages });
        let first = json!({
            "time": 1_798_191_298.781_888, "client": "127.0.0.1:52868", "broker": "127.0.0.1:9092",
            "client_id": "simple-consumer", "api": "Fetch", "version": 0, "correlation_id": 0,
            "latency_ms": 1.778, "errors": ["OffsetOutOfRange"],
            "request": {
                "replica_id": -1, "max_wait_ms": 0, "min_bytes": 0,
                "topics": [{ "name": "none", "partitions": [asked] }],
            },
            "response": { "topics": [{ "name": "none", "partitions": [got] }] },
        });
        assert_eq!(lines[0], first);
        assert_eq!(lines.last().unwrap()["errors"], json!(["MessageSizeTooLarge"]));
    });
}

#[test]
fn replay_check_finds_that_every_recorded_frame_encodes_back() {
    run(async || {
        let files = fs::read_dir(format!("{FIXTURES}/captures")).unwrap();
        let names = files.map(|file| file.unwrap().file_name().into_string().unwrap());
        let captures: Vec<_> = names.filter(|name| name.contains(".pcap")).collect();
        assert_eq!(captures.len(), 20);
        for name in captures
            .iter()
            .filter(|name| !["newer-client.pcap", "short-snaplen.pcap"].contains(&name.as_str()))
        {
            let ended = ended(program(&format!("replay --check {name}"))).await;
            ended.assert(0, "frames encode back to the same bytes");
        }
    });
}

#[test]
fn replay_check_fails_on_a_frame_that_does_not_encode_back() {
    run(async || {
        let (mut connection, mut request) = (Connection::new(1000), fetch_request(0, 0));
        // A null client id, written as -2.
        request =
            [&[0, 0, 0, 54], &request[4..12], &[0xff, 0xfe], &request[23..]].concat()[..].into();
        let mut packets = [connection.open(), connection.fetch(0, 0, <_>::default())].concat();
        packets.extend([connection.send(Side::Client, &request), connection.close()].concat());
        let ended =
            ended_with_input(program("replay --check -"), &write_capture(vec![], packets)).await;
        ended.assert(1, "the Fetch from 192.0.2.1:1000 to 192.0.2.2:9092 at 0.004000 does not");
    });
}

#[test]
fn replay_says_what_it_skipped_and_fails_if_the_capture_lacks_records() {
    run(async || {
        let cases = [
            ("mid-stream.pcap", 0, "skipped bytes before the start of the next frame: 552"),
            ("cut-short.pcap", 0, "cut-short.pcap is cut short"),
            ("short-snaplen.pcap", 1, "the snapshot length cut packets to 200 bytes"),
            ("errors.pcap.gz", 0, "replies with error 10 MessageSizeTooLarge"),
            ("newer-client.pcap", 1, "requests that are not Kafka 0.8 (key 18, version 3): 3"),
            ("group.pcap --port 2181", 1, "no Kafka 0.8 request could be decoded"),
            ("none.pcap -X limit.buffered.bytes=9000", 1, "raise -X limit.buffered.bytes"),
            ("group.pcap -X limit.connections=2", 1, "raise -X limit.connections"),
            ("gzip.pcap -X limit.nesting=0", 1, "the limit max_nesting (0)"),
            ("gzip.jsonl", 1, "gzip.jsonl is neither pcap nor pcapng"),
        ];
        for (arguments, code, notice) in cases {
            ended(program(&format!("replay {arguments}"))).await.assert(code, notice);
        }
    });
}

#[test]
fn replay_names_a_dropped_packet_prints_the_rest_and_fails() {
    run(async || {
        let mut connection = Connection::new(1000);
        let mut packets = connection.open();
        packets.extend((0..3).flat_map(|id| connection.fetch(id, 0, <_>::default())));
        packets.remove(5);
        let capture = write_capture(Vec::new(), packets);
        let ended = ended_with_input(program("replay - --frames"), &capture).await;
        ended.assert(1, "between 192.0.2.1:1000 and 192.0.2.2:9092");
        assert_eq!(objects(&ended.stdout).len(), 3);
    });
}

#[test]
fn replay_names_a_corrupt_message_prints_the_rest_and_fails() {
    run(async || {
        let mut capture = fixture("captures/small-fetches.pcap");
        let at = capture.windows(6).position(|bytes| bytes == b"no key").unwrap();
        capture[at] ^= 1;
        let ended = ended_with_input(program("replay - -J"), &capture).await;
        ended.assert(1, "none/0: the message at offset 2");
        assert_eq!(objects(&ended.stdout).len(), 39);
    });
}

#[test]
fn replay_write_saves_the_matching_connections() {
    run(async || {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("all"), fixture("captures/none.pcap")).unwrap();
        let replay = |arguments| program_in(&folder, &format!("replay {arguments}"));
        ended(replay("all -p 1 --write some")).await.assert(0, "packets to some");
        assert!(printed(replay("some -J -p 1")).await == expected("none", Some(1)));
        let size = |name| folder.path().join(name).metadata().unwrap().len();
        assert!(size("some") < size("all"));

        ended(replay("all --write ./all")).await.assert(2, "would overwrite all");
        fs::hard_link(folder.path().join("all"), folder.path().join("link")).unwrap();
        ended(replay("all --write link")).await.assert(2, "would overwrite all");
        ended(replay("- --write some")).await.assert(2, "reads its input twice");
        ended(replay("all -t other --write none")).await.assert(1, "no connection matches");
    });
}

/// A request with its size.
fn request(key: i16, version: i16, client_id: &str, body: &[u8]) -> Vec<u8> {
    let header = [key, version, 0, 0, client_id.len() as i16].map(i16::to_be_bytes).concat();
    let size = (header.len() + client_id.len() + body.len()) as u32;
    [&size.to_be_bytes(), &header[..], client_id.as_bytes(), body].concat()
}

/// A capture with a connection for each item, on which the client sends those bytes.
fn capture_of(streams: &[&[u8]]) -> Vec<u8> {
    let packets = (1000..).zip(streams).flat_map(|(port, bytes)| {
        let mut connection = Connection::new(port);
        [connection.open(), connection.send(Side::Client, bytes)].concat()
    });
    write_capture(Vec::new(), packets)
}

#[test]
fn replay_clients_prints_a_table_or_json_lines() {
    run(async || {
        let produce = b"\0\x01\0\0\0\0\0\0\0\x01\0\x06clicks\0\0\0\0";
        let old = [request(18, 0, "billing", b""), request(0, 2, "billing", produce).repeat(2)];
        let new = request(1, 13, "search", b"");
        let capture = capture_of(&[&old.concat(), &new]);
        let list = async |flags| {
            ended_with_input(program(&format!("replay - --clients {flags}")), &capture).await
        };
        let table = "\
KAFKA 4  ADDRESS    CLIENT ID
refuses  192.0.2.1  billing
           refused   Produce v2
           requests  Produce v2 (2), ApiVersions v0 (1)
           writes    clicks
           note      negotiates, so it may send later versions to Kafka 4
accepts  192.0.2.1  search
           requests  Fetch v13 (1)
           note      may use topics that the capture does not name

Clients: 2, of which Kafka 4 would refuse 1.
";
        assert_eq!(list("").await.text(), table);
        let first = json!({
            "address": "192.0.2.1", "client_id": "billing", "refused_by_kafka4": true,
            "negotiates_versions": true, "has_unnamed_topics": false,
            "requests": [
                { "api": "Produce", "key": 0, "version": 2, "count": 2, "refused_by_kafka4": true },
                { "api": "ApiVersions", "key": 18, "version": 0, "count": 1, "refused_by_kafka4": false },
            ],
            "topics": [{ "name": "clicks", "writes": true, "reads": false }],
        });
        assert_eq!(objects(&list("-J -t clicks").await.bytes())[0], first);
        let others = objects(&list("-J -t other").await.bytes());
        assert_eq!(Vec::from_iter(others.iter().map(|line| &line["client_id"])), ["search"]);
        for flags in ["-p 0", "-f %s", "--frames"] {
            ended(program(&format!("replay none.pcap --clients {flags}")))
                .await
                .assert(2, "cannot be used with");
        }
    });
}

#[test]
fn replay_clients_keeps_any_text_harmless_and_within_80_columns() {
    run(async || {
        let id = format!("\x1b[2J\n\x7f\u{9b}\u{202e}\u{1f600}{}", "x".repeat(300));
        let topics: String = (0..40).map(|n| format!("\0\x09\x1b\rtopic{n:02}")).collect();
        let metadata = request(3, 1, &id, format!("\0\0\0\x28{topics}").as_bytes());
        let capture = capture_of(&[&[request(18, 0, &id, b""), metadata].concat()]);
        let table = ended_with_input(program("replay - --clients"), &capture).await.text();
        assert!(table.contains(r"\u{1b}[2J\n") && table.contains(r"\u{1b}\rtopic39"), "{table}");
        assert!(table.lines().all(|line| line.chars().count() <= 80), "{table}");
        assert!(!table.contains(['\x1b', '\r', '\x7f', '\u{9b}', '\u{202e}']), "{table}");
        let line = ended_with_input(program("replay - --clients -J"), &capture).await.bytes();
        assert!(line.trim_ascii_end().iter().all(|byte| (b' '..=b'~').contains(byte)));
        assert_eq!(objects(&line)[0]["client_id"], id);
    });
}

#[test]
fn replay_clients_fails_unless_all_traffic_could_be_read() {
    run(async || {
        for (arguments, code, notice) in [
            ("newer-client.pcap", 0, "Kafka connections: 3"),
            ("short-snaplen.pcap", 1, "the snapshot length cut packets short"),
            ("group.pcap --port 1", 1, "the capture has no Kafka request"),
            ("none.pcap absent.pcap", 1, "cannot read absent.pcap"),
        ] {
            ended(program(&format!("replay --clients {arguments}"))).await.assert(code, notice);
        }
        let capture = capture_of(&[&fetch_request(0, 0), &[22, 3, 1, 0, 4, 1, 0, 0, 0]]);
        let ended = ended_with_input(program("replay - --clients"), &capture).await;
        ended.assert(1, "192.0.2.1 talks TLS to 192.0.2.2:9092");
        let table = String::from_utf8(ended.stdout).unwrap();
        assert!(table.contains("synthetic") && table.contains("There may be other clients"));
    });
}

#[test]
fn replay_clients_stops_at_its_limit_under_a_512_mib_cap() {
    run(async || {
        let requests = (0..60_000).flat_map(|n| request(18, 0, &format!("{n:05}"), b""));
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, capture_of(&[&Vec::from_iter(requests)])).unwrap();
        let mut list = kafka08("replay --clients");
        let capped = in_shell(r#"ulimit -v 524288 && "$@" | tail -1"#, list.arg(file.path()));
        let ended = ended(capped).await;
        ended.assert(1, "above the limit max_client_bytes (67108864)");
        assert!(ended.stdout.starts_with(b"There may be other clients"));
    });
}

#[test]
#[ignore = "needs real servers"]
fn the_requests_that_count_as_refused_are_those_that_kafka_4_refuses() {
    run(async || {
        let kafka = Kafka4::shared().await;
        // `None` if the broker hangs up.
        let ask = async |key, version, body: &[u8]| {
            let mut stream = TcpStream::connect(kafka.brokers()).await.unwrap();
            stream.write_all(&request(key, version, "versions", body)).await.unwrap();
            let mut reply = vec![0; stream.read_u32().await.ok()? as usize];
            stream.read_exact(&mut reply).await.unwrap();
            Some(reply)
        };
        let reply = ask(18, 0, b"").await.unwrap();
        let number = |bytes: &[u8]| i16::from_be_bytes([bytes[0], bytes[1]]);
        let mut oldest: BTreeMap<_, _> =
            reply[10..].chunks(6).map(|api| (number(api), number(&api[2..]))).collect();

        assert_eq!(oldest.insert(0, 3), Some(0));
        let produce = b"\xff\xff\0\x01\0\0\0\0\0\0\0\x01\0\x06absent\0\0\0\x01\0\0\0\0\0\0\0\0";
        for version in 0..3 {
            assert_eq!(ask(0, version, &produce[2..]).await, None);
        }
        assert!(ask(0, 3, produce).await.is_some());
        // The two telemetry requests are served, but listed only by a broker with a plugin for them.
        for (key, rest) in [(71, &[0][..]), (72, &[0, 0, 0, 0, 0, 0, 1, 0])] {
            assert!(ask(key, 0, &[&[0; 17], rest].concat()).await.is_some(), "{key}");
            oldest.insert(key, 0);
        }

        for key in 0..128 {
            let is_served = |&version: &i16| !RequestKind { key, version }.is_refused_by_kafka4();
            assert_eq!((0..32).find(is_served), oldest.get(&key).copied(), "key {key}");
        }
    });
}

#[test]
fn dump_log_takes_the_partition_from_the_folder_and_tells_of_damage() {
    run(async || {
        let parent = tempfile::tempdir().unwrap();
        let (folder, mut segment) = (parent.path().join("gzip-1"), fixture("segments/gzip-1.log"));
        fs::create_dir(&folder).unwrap();
        fs::write(folder.join("0.log"), &segment).unwrap();
        assert!(
            printed(program_in(&folder, "dump-log 0.log -J")).await == expected("gzip", Some(1))
        );

        let cut = [&segment[..], &[0; 5]].concat();
        ended_with_input(program("dump-log -"), &cut).await.assert(0, "its last 5 bytes");
        segment[40] ^= 1;
        ended_with_input(program("dump-log -"), &segment).await.assert(1, "its CRC is");
        ended(program("dump-log absent.log")).await.assert(1, "cannot read absent.log");
    });
}

#[test]
fn the_sandbox_serves_captures_and_log_files_at_their_offsets() {
    run(async || {
        let arguments = "sandbox --load mid-wrapper.pcap --load ../segments/lz4-1.log";
        let mut sandbox = Process::spawn(&mut program(arguments));
        let addresses: Value = sandbox.line().await.parse().unwrap();
        let brokers = addresses["brokers"].as_str().unwrap();
        let consume = |topic| kafka08(&format!("consume -b {brokers} -e -J -t {topic}"));
        assert!(printed(consume("snappy")).await == expected("mid-wrapper", None));
        assert!(printed(consume("lz4")).await == expected("lz4", Some(1)));

        ended(program("sandbox --load no-topics.pcap")).await.assert(1, "nothing to load");
    });
}

#[test]
fn a_reply_that_asks_for_too_much_is_refused_under_a_512_mib_cap() {
    let capped =
        |arguments: &str| in_shell(r#"ulimit -v 524288 && exec "$@""#, &kafka08(arguments));
    run(async move || {
        for (index, (_, limit, reply)) in hostile_replies().into_iter().enumerate() {
            let capture = write_capture(Vec::new(), answered_with(&reply));
            ended_with_input(capped("replay -"), &capture).await.assert(1, limit);

            let sandbox = Sandbox::builder().topic("events", 1).start().unwrap();
            let fault =
                if index == 0 { Fault::Raw(reply.into()) } else { Fault::Body(reply[8..].into()) };
            sandbox.intercept(ApiKey::Fetch, usize::MAX, fault);
            let consume = format!("consume -b {} -t events", sandbox.brokers());
            // A client stops at a bad message, but asks again after a bad frame.
            let client = Process::spawn(&mut capped(&consume));
            wait_until("the limit is named", async || client.stderr().contains(limit)).await;
        }
    });
}
