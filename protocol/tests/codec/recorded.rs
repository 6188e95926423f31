//! Bytes that real brokers wrote.

use std::path::Path;
use std::{env, fs};

use base64::prelude::*;
use kafka08_protocol::api::{FetchRequest, FetchedPartition};
use kafka08_protocol::{Call, Codec, Limits, MessageErrorKind, Response};
use serde_json::Value;

use crate::support::*;

#[test]
fn a_brokers_segments_hold_the_records_that_kafka_read_from_them() {
    for codec in Codec::ALL {
        let lines = fixture(&format!("captures/{codec}.jsonl"));
        let lines = serde_json::Deserializer::from_slice(&lines).into_iter::<Value>();
        let lines: Vec<_> = lines.map(Result::unwrap).collect();
        for partition in 0..2 {
            let in_partition = lines.iter().filter(|line| line["partition"] == partition);
            let expected: Vec<_> = in_partition.map(record).collect();
            assert_eq!(expected.len(), 40);
            let segment = fixture(&format!("segments/{codec}-{partition}.log"));
            assert!(read(&segment, ALL_OFFSETS).unwrap() == expected, "{codec}-{partition}");
            assert!(set(segment).entries().all(|entry| entry.codec() == Some(codec)));
        }
    }
}

#[test]
#[ignore = "needs KAFKA08_PUBLIC_DATA"]
fn fetch_replies_in_public_data_hold_their_lines() {
    let cases = [
        ("fetch1.mytopic.1p.nocompression.kafka.0821", "fetch1.txt", 42),
        ("fetch1.mytopic.1p.gzip.kafka.0821", "fetch1.txt", 42),
        ("fetch1.mytopic.1p.snappy.kafka.0821", "fetch1.txt", 42),
        ("fetch1.mytopic.1p.snappy.kafka.0822", "fetch1.txt", 42),
        ("fetch2.mytopic.nocompression.kafka.0900", "fetch2.txt", 1),
    ];
    for (reply, text, count) in cases {
        let text = String::from_utf8(kafka_rust(text)).unwrap();
        let expected: Vec<_> = (0..)
            .zip(text.lines())
            .map(|(offset, line)| Record { offset, key: None, value: Some(line.into()) })
            .collect();
        let fetched = fetched(reply);
        assert_eq!((fetched.high_watermark, expected.len() as i64), (count, count), "{reply}");
        assert_eq!(read(fetched.messages.as_bytes(), ALL_OFFSETS), Ok(expected), "{reply}");
    }
}

#[test]
#[ignore = "needs KAFKA08_PUBLIC_DATA"]
fn the_snappy_java_stream_in_public_data_inflates_to_its_text() {
    let plain =
        Codec::Snappy.decompress(&kafka_rust("fetch1.snappy.chunked.4k"), Limits::default());
    assert_eq!(plain, Ok(kafka_rust("fetch1.txt")));
}

#[test]
#[ignore = "needs KAFKA08_PUBLIC_DATA"]
fn the_bad_crc_in_public_data_is_refused() {
    let fetched = fetched("fetch2.mytopic.nocompression.invalid_crc.kafka.0900");
    assert!(matches!(refusal(fetched.messages.as_bytes()), MessageErrorKind::Checksum { .. }));
}

/// The only partition of a reply, which must encode back to the same bytes.
fn fetched(name: &str) -> FetchedPartition {
    let frame = kafka_rust(name).into();
    let (id, reply) = FetchRequest::decode_reply(0, &frame).unwrap();
    assert_eq!(response_frame(id, &Response::Fetch(reply.clone())), frame);
    let [topic] = &reply.topics[..] else { panic!("{reply:?}") };
    assert_eq!((&*topic.name, topic.partitions.len()), ("my-topic", 1));
    topic.partitions[0].clone()
}

fn record(line: &Value) -> Record {
    let field = |name: &str| match line[format!("{name}_base64")].as_str() {
        Some(encoded) => Some(BASE64_STANDARD.decode(encoded).unwrap()),
        None => line[name].as_str().map(Vec::from),
    };
    Record { offset: line["offset"].as_i64().unwrap(), key: field("key"), value: field("payload") }
}

fn fixture(name: &str) -> Vec<u8> {
    fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures").join(name)).unwrap()
}

fn kafka_rust(name: &str) -> Vec<u8> {
    let folder = env::var_os("KAFKA08_PUBLIC_DATA").expect("KAFKA08_PUBLIC_DATA is not set");
    fs::read(Path::new(&folder).join("kafka-rust").join(name)).unwrap()
}
