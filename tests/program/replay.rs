//! `replay`, `dump-log` and `sandbox --load`. `replay/tests` covers every capture in depth.

use std::fs;
use std::path::Path;
use std::process::Command;

use kafka08_testkit::{ApiKey, Fault, Sandbox};
use serde_json::{Value, json};

use super::support::{Ended, ended, ended_with_input, in_shell, kafka08};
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
