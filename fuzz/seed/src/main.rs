//! Writes each target's first inputs into `corpus/`, from the project's fixtures.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use bytes::BytesMut;
use kafka08_client::{ClientConfig, FetchConfig, ProducerConfig, Settings};
use kafka08_consumer::ConsumerConfig;
use kafka08_protocol::api::Topic;
use kafka08_protocol::{
    Codec, Limits, Message, MessageSet, OwnedHeaders, RecordBatchBuilder, Response,
};
use kafka08_replay::{CaptureReader, CaptureWriter, Exchange, Options, Replay};

/// As `-max_len` in `fuzz/run`.
const MAX_BYTES: usize = 4096;
/// In a set that `message_sets` is given: the attribute that leaves a wrapper's value as it is.
const ALREADY_COMPRESSED: u8 = 1 << 6;
/// The attribute with which a wrapper's time replaces those inside.
const LOG_APPEND_TIME: u8 = 1 << 3;

fn main() {
    seed_marker();
    seed_current();
    for capture in files("tests/fixtures/captures") {
        if capture.to_string_lossy().contains(".pcap") {
            seed_captures(&capture);
            // One of each shape is enough: most exchanges differ only in their ids.
            let mut shapes = HashSet::new();
            // Some of these captures are incomplete on purpose.
            for exchange in Replay::new(Options::default()).file(&capture).flatten() {
                let reply_len = exchange.reply.as_ref().map(|reply| reply.frame.len());
                if shapes.insert((exchange.frame.len(), reply_len)) {
                    seed_from(&exchange);
                }
            }
        }
    }
    for line in String::from_utf8(read("tests/fixtures/groups/znodes.txt")).unwrap().lines() {
        add("zookeeper_data", &[line.rsplit('\t').next().unwrap().as_bytes()]);
    }
    add("zookeeper_data", &[&read("tests/fixtures/groups/exported-offsets.txt")]);
    for segment in files("tests/fixtures/segments") {
        // One part that stays as it is.
        add("segments", &[&[0, 0xff, 0xff], &read(&segment)[..MAX_BYTES - 3]]);
    }
    seed_rare_sets();
    seed_properties();
    seed_logs();
}

fn seed_captures(path: &Path) {
    let bytes = read(path);
    add("captures", &[&bytes[..bytes.len().min(MAX_BYTES)]]);

    // A stretch from the middle too, which starts in mid-stream.
    let mut reader = CaptureReader::new("", fs::File::open(path).unwrap()).unwrap();
    let (mut writer, mut number) = (CaptureWriter::new(Vec::new()).unwrap(), 0);
    while let Some(packet) = reader.next_packet().unwrap() {
        number += 1;
        if number > 20 {
            writer.write(&packet).unwrap();
        }
    }
    let bytes = writer.finish().unwrap();
    add("captures", &[&bytes[..bytes.len().min(MAX_BYTES)]]);
}

/// A reply to version 4 of Fetch that holds a transaction's marker.
fn seed_marker() {
    let mut marker = [0; 78];
    (marker[11], marker[16], marker[22], marker[60]) = (66, 2, 0x30, 1);
    let one_topic = [0, 0, 0, 1, 0, 1, b't', 0, 0, 0, 1];
    add(
        "versioned_replies",
        &[&[1, 4], &[0; 8], &one_topic, &[0; 22], &[0xff; 4], &[0, 0, 0, 78], &marker],
    );
    add("record_batches", &[&marker]);
}

/// Record batches in every codec, and replies with one item in each list.
fn seed_current() {
    let mut records = RecordBatchBuilder::new();
    let (mut first, mut headers) = (Message::new(0, Some(b"key"), None), OwnedHeaders::new());
    headers.push("name", Some(b"7"));
    first.headers = headers.view();
    for record in [first, Message::new(1, None, Some(&[b'v'; 70]))] {
        records.push(&record).unwrap();
    }
    for codec in Codec::ALL.into_iter().chain([Codec::Zstd]) {
        add("record_batches", &[records.clone().finish(codec, None).unwrap().as_bytes()]);
    }
    add(
        "json_lines",
        &[br#"{"topic":"t","tstype":"create","ts":5,"headers":["a",null],"payload":"p"}"#],
    );
    add(
        "json_lines",
        &[br#"{"headers_base64":["YQ==","/w=="],"key_base64":"/w==","payload":null}"#],
    );

    for request in 0..17 {
        add("versioned_replies", &[&[request, 0], &[0; 8], &[0, 0, 0, 1], &[0; 24]]);
        add(
            "versioned_replies",
            &[&[request, 0], &[0; 4], &[0, 0, 0, 1, 0, 0, 0, 0, 0, 1], &[0; 24]],
        );
    }
}

fn seed_from(exchange: &Exchange) {
    add("requests", &[&exchange.frame]);
    if let Some(reply) = &exchange.reply {
        add("responses", &[&[exchange.request.api_key() as u8], &reply.frame]);
    }
    if let Some(response) = exchange.response() {
        seed_connection(response.clone());
    }
    for batch in exchange.fetched().into_iter().chain(exchange.produced()) {
        seed_set(&batch.messages);
    }
}

/// The `connection` target reads and writes the topic `t`.
fn seed_connection(mut response: Response) {
    fn rename<P>(topics: &mut [Topic<P>]) {
        topics.iter_mut().for_each(|topic| topic.name = "t".to_owned());
    }
    let (choice, tag) = match &mut response {
        Response::Fetch(reply) => {
            rename(&mut reply.topics);
            (0, 0)
        }
        Response::Produce(reply) => {
            rename(&mut reply.topics);
            (1, 0)
        }
        Response::Offsets(reply) => {
            rename(&mut reply.topics);
            (2, 0)
        }
        Response::Metadata(reply) => {
            reply.topics.iter_mut().for_each(|topic| topic.name = "t".to_owned());
            (2, 4)
        }
        _ => return,
    };
    let mut out = BytesMut::new();
    response.encode(0, &mut out).unwrap();
    add("connection", &[&[choice], &part(tag, &out[8..])]);
    add("connection", &[&[choice], &part(tag, &out[8..]).repeat(3)]);
}

fn seed_set(set: &MessageSet) {
    for entry in set.entries().take(2) {
        let (codec, mut bytes) = (entry.codec().unwrap(), entry.bytes.to_vec());
        bytes[17] |= ALREADY_COMPRESSED;
        add("message_sets", &[&[0, 0], &bytes]);
        if codec == Codec::None {
            continue;
        }
        let value = &entry.bytes[26..];
        add("decompressors", &[&[codec as u8], value]);

        // The first two messages inside, as a wrapper that the target compresses.
        let inner = MessageSet::from(codec.decompress(value, Limits::default()).unwrap());
        let inner: Vec<_> =
            inner.entries().take(2).flat_map(|inner| inner.bytes).copied().collect();
        add("decompressors", &[&[codec as u8], &codec.compress(&inner)]);
        add("message_sets", &[&[0, 0], &unmended(entry.offset, codec as u8, None, &inner)]);
    }
}

/// Format 1 and deep nesting: no 0.8 broker sends these, and mutation does not find them.
fn seed_rare_sets() {
    let inner = [0, 1, 4].map(|offset| unmended(offset, 0, Some(10 + offset), b"v")).concat();
    for codec in [Codec::Gzip, Codec::Snappy, Codec::Lz4].map(|codec| codec as u8) {
        for attributes in [codec, codec | LOG_APPEND_TIME] {
            add("message_sets", &[&[0, 0], &unmended(104, attributes, Some(99), &inner)]);
        }
        let mut nested = inner.clone();
        for _ in 0..=Limits::default().max_nesting {
            nested = unmended(4, codec, None, &nested);
            add("message_sets", &[&[0, 0], &nested]);
        }
    }
}

/// An entry with no key, for `message_sets` to compress and give a CRC. A time makes it format 1.
fn unmended(offset: i64, attributes: u8, time: Option<i64>, value: &[u8]) -> Vec<u8> {
    let head = [0, 0, 0, 0, time.is_some().into(), attributes];
    let time = Vec::from_iter(time.into_iter().flat_map(i64::to_be_bytes));
    let message = [&head, &*time, &[0xff; 4], &(value.len() as u32).to_be_bytes(), value].concat();
    [&offset.to_be_bytes()[..], &(message.len() as u32).to_be_bytes(), &message].concat()
}

fn seed_properties() {
    for setting in <((ClientConfig, FetchConfig), (ProducerConfig, ConsumerConfig))>::describe() {
        let line =
            format!("# \\u00e9\n{} = {}\\\n", setting.keys[0], setting.default.unwrap_or_default());
        add("property_files", &[line.as_bytes()]);
    }
}

fn seed_logs() {
    for log in files("wal/tests/fixtures").into_iter().filter(|path| path.is_dir()) {
        let parts = files(log).into_iter().filter_map(|file| match file.extension() {
            Some(extension) => (extension == "wal").then(|| part(0, &read(&file))),
            None => Some(part(1, &read(&file))),
        });
        add("log_recovery", &[&parts.flatten().collect::<Vec<_>>()]);
    }
    let every_step = [0, 0, 0, 45, 0, 85, 17, 45, 10, 3, 45, 4, 45];
    add("log_operations", &[&[0], &part(1, &every_step), &part(2, &every_step)]);
}

/// As `kafka08_fuzz::parts` reads it.
fn part(tag: u8, bytes: &[u8]) -> Vec<u8> {
    [&[tag][..], &(bytes.len() as u16).to_be_bytes(), bytes].concat()
}

fn add(target: &str, pieces: &[&[u8]]) {
    let (folder, input) = (in_project("fuzz/corpus").join(target), pieces.concat());
    fs::create_dir_all(&folder).unwrap();
    if input.len() <= MAX_BYTES {
        fs::write(folder.join(format!("seed-{:08x}", crc32fast::hash(&input))), input).unwrap();
    }
}

fn files(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let entries = fs::read_dir(in_project(folder)).unwrap();
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

fn read(path: impl AsRef<Path>) -> Vec<u8> {
    fs::read(in_project(path)).unwrap()
}

fn in_project(path: impl AsRef<Path>) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}
