use std::io::Cursor;
use std::ops::Range;
use std::path::{Path, PathBuf};

use base64::prelude::*;
use kafka08_protocol::{Codec, Limits, MessageSet, MessageSetBuilder};
use kafka08_replay::{Batch, Error, Exchange, Options, Replay, Skip, Summary};
use serde_json::Value;

use crate::synthetic::{Connection, write_capture};

pub(crate) type Packets = Vec<Vec<u8>>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Record {
    pub(crate) topic: String,
    pub(crate) partition: i32,
    pub(crate) offset: i64,
    pub(crate) key: Option<Vec<u8>>,
    pub(crate) value: Option<Vec<u8>>,
}

/// All that a replay gave.
pub(crate) struct Outcome {
    pub(crate) exchanges: Vec<Exchange>,
    pub(crate) errors: Vec<Error>,
    pub(crate) summary: Summary,
}

impl Outcome {
    pub(crate) fn of(mut replay: Replay) -> Self {
        let (mut exchanges, mut errors) = (Vec::new(), Vec::new());
        for item in &mut replay {
            item.map_or_else(|error| errors.push(error), |exchange| exchanges.push(exchange));
        }
        Self { exchanges, errors, summary: replay.summary().clone() }
    }

    pub(crate) fn of_file(path: PathBuf) -> Self {
        let outcome = Self::of(Replay::new(Options::default()).file(path));
        assert!(outcome.errors.is_empty(), "{:?}", outcome.errors);
        outcome
    }

    pub(crate) fn of_bytes(capture: Vec<u8>) -> Self {
        Self::of(Replay::new(Options::default()).reader("capture", Cursor::new(capture)))
    }

    pub(crate) fn of_packets(packets: Packets) -> Self {
        Self::with_options(packets, |_| {})
    }

    pub(crate) fn with_options(packets: Packets, change: impl FnOnce(&mut Options)) -> Self {
        let mut options = Options::default();
        change(&mut options);
        let capture = Cursor::new(write_capture(Vec::new(), packets));
        Self::of(Replay::new(options).reader("capture", capture))
    }

    pub(crate) fn fetched(&self) -> Vec<Record> {
        records(self.exchanges.iter().flat_map(Exchange::fetched))
    }

    pub(crate) fn offsets(&self) -> Vec<i64> {
        self.fetched().iter().map(|record| record.offset).collect()
    }

    pub(crate) fn skipped(&self) -> Vec<(Skip, u64)> {
        self.summary.skipped.clone().into_iter().collect()
    }

    pub(crate) fn error_names(&self) -> Vec<&'static str> {
        self.exchanges.iter().flat_map(Exchange::errors).filter_map(|code| code.name()).collect()
    }

    pub(crate) fn only_error(&self) -> String {
        let [error] = &self.errors[..] else { panic!("{:?}", self.errors) };
        error.to_string()
    }
}

pub(crate) fn records(batches: impl IntoIterator<Item = Batch>) -> Vec<Record> {
    let mut records = Vec::new();
    for batch in batches {
        let read = batch.read(Limits::default(), |message| {
            message.map(|message| {
                let (topic, partition) = (batch.topic.to_string(), batch.partition);
                let (key, value) = (message.key.map(Vec::from), message.value.map(Vec::from));
                records.push(Record { topic, partition, offset: message.offset, key, value });
            })
        });
        read.unwrap();
    }
    records
}

pub(crate) fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures").join(name)
}

/// The records that Kafka's own classes read from the capture of this name.
pub(crate) fn expected(name: &str) -> Vec<Record> {
    let lines = std::fs::read_to_string(fixture(&format!("captures/{name}.jsonl"))).unwrap();
    let record = |line: Value| {
        let field = |name: &str| match line[format!("{name}_base64")].as_str() {
            Some(encoded) => Some(BASE64_STANDARD.decode(encoded).unwrap()),
            None => line[name].as_str().map(Vec::from),
        };
        Record {
            topic: line["topic"].as_str().unwrap().to_owned(),
            partition: line["partition"].as_i64().unwrap() as i32,
            offset: line["offset"].as_i64().unwrap(),
            key: field("key"),
            value: field("payload"),
        }
    };
    lines.lines().map(|line| record(line.parse().unwrap())).collect()
}

/// A message of 126 bytes for each offset.
pub(crate) fn messages(offsets: Range<i64>) -> MessageSet {
    let mut builder = MessageSetBuilder::new();
    offsets.for_each(|offset| builder.push(offset, None, Some(&[offset as u8; 100])).unwrap());
    builder.finish(Codec::None).unwrap()
}

/// The `number`th Fetch of a consumer that gets 40 messages each time: one packet of request and
/// four of reply. Like the JVM's, it leaves the correlation id at 0.
pub(crate) fn round(connection: &mut Connection, number: i64) -> Packets {
    connection.fetch(0, number * 40, messages(number * 40..number * 40 + 40))
}

/// A whole connection with so many rounds.
pub(crate) fn session(connection: &mut Connection, rounds: i64) -> Packets {
    let mut packets = connection.open();
    packets.extend((0..rounds).flat_map(|number| round(connection, number)));
    packets.extend(connection.close());
    packets
}

/// The offsets that these rounds fetch.
pub(crate) fn offsets_of(rounds: impl IntoIterator<Item = i64>) -> Vec<i64> {
    rounds.into_iter().flat_map(|number| number * 40..number * 40 + 40).collect()
}
