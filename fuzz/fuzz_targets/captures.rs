//! Whatever a capture yields decodes from its own bytes and is counted. Its packets, written out
//! again as pcapng, yield the same. Its list of clients keeps to its limit, and hides no Kafka
//! connection. The input also serves as the body of a request, to reach the parser of topics.

#![no_main]

use std::io::Cursor;
use std::time::Duration;

use kafka08_fuzz::limits;
use kafka08_protocol::{Request, Response};
use kafka08_replay::{
    CaptureReader, CaptureWriter, Error, Exchange, Options, Packet, Replay, Skip, Summary,
};

/// A gzipped input can hold far more than its size suggests.
const MAX_COPY_BYTES: usize = 256 << 10;
const MAX_CLIENT_BYTES: usize = 8 << 10;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    list_as_request(data);
    let Some(copy) = rewritten(data) else { return };
    let (exchanges, mut summary) = replay(data.to_vec());
    for exchange in &exchanges {
        check(exchange);
    }
    check_clients(data.to_vec(), summary.connections);
    summary.cut_files.clear();
    summary.skipped.remove(&Skip::UnknownBlock);
    assert_eq!(replay(copy), (exchanges, summary));
});

fn open(capture: Vec<u8>) -> Replay {
    let mut options = Options::default();
    (options.limits, options.max_connections, options.max_buffered_bytes) = (limits(), 4, 4096);
    options.max_client_bytes = MAX_CLIENT_BYTES;
    Replay::new(options).reader("input", Cursor::new(capture))
}

/// Returns how many requests are listed.
fn check_clients(capture: Vec<u8>, connections: u64) -> u64 {
    let items: Vec<_> = open(capture).clients().collect();
    assert!(connections == 0 || !items.is_empty());
    assert!(items.is_sorted_by_key(Result::is_ok));
    let clients = || items.iter().flatten();
    assert!(clients().is_sorted_by(|a, b| (a.address, &a.client_id) < (b.address, &b.client_id)));
    let texts = clients().flat_map(|client| client.topics.keys().chain(&client.client_id));
    assert!(texts.map(|text| size_of::<String>() + text.len()).sum::<usize>() <= MAX_CLIENT_BYTES);
    for client in clients() {
        let sends = |key| client.requests.keys().any(|kind| kind.key == key);
        for used in client.topics.values() {
            assert!((sends(0) || !used.writes) && (sends(1) || !used.reads));
        }
    }
    clients().flat_map(|client| client.requests.values()).sum()
}

/// The first two bytes choose the key and the version. Whatever the body, the request is listed.
fn list_as_request(data: &[u8]) {
    let [key, version, body @ ..] = &data[..data.len().min(4000)] else { return };
    let header = [0, key % 4, 0, version % 20, 0, 0, 0, 0, 0, 4, b'f', b'u', b'z', b'z'];
    let size = ((header.len() + body.len()) as u32).to_be_bytes();
    let mut writer = CaptureWriter::new(Vec::new()).unwrap();
    for (sequence, flags, payload) in
        [(0, 0x02, vec![]), (1, 0, [&size, &header[..], body].concat())]
    {
        let [high, low] = (40 + payload.len() as u16).to_be_bytes();
        let ip = [0x45, 0, high, low, 0, 0, 0, 0, 64, 6, 0, 0, 192, 0, 2, 1, 192, 0, 2, 2];
        let tcp = [0, 1, 0, 2, 0, 0, 0, sequence, 0, 0, 0, 0, 0x50, flags, 0xff, 0xff, 0, 0, 0, 0];
        let data = &[&ip[..], &tcp, &payload].concat();
        let original_len = data.len() as u32;
        writer.write(&Packet { time: Duration::ZERO, link_type: 101, data, original_len }).unwrap();
    }
    assert_eq!(check_clients(writer.finish().unwrap(), 1), 1);
}

fn replay(capture: Vec<u8>) -> (Vec<Exchange>, Summary) {
    let mut replay = open(capture);
    let (mut exchanges, mut unreadable) = (Vec::new(), 0);
    for item in &mut replay {
        match item {
            Ok(exchange) => exchanges.push(exchange),
            Err(error) => unreadable += u64::from(matches!(error, Error::Frame { .. })),
        }
    }
    let summary = replay.summary().clone();
    assert_eq!(summary.exchanges, exchanges.len() as u64);
    assert_eq!(summary.skipped.get(&Skip::Unreadable).copied().unwrap_or(0), unreadable);
    assert!(summary.connections > 0 || exchanges.is_empty());
    (exchanges, summary)
}

fn check(exchange: &Exchange) {
    let Exchange { header, request, frame, reply, .. } = exchange;
    assert_eq!(Request::decode(frame), Ok((header.clone(), request.clone())));
    if let Some(reply) = reply {
        assert!(request.expects_response());
        let decoded = Response::decode(request.api_key(), &reply.frame).ok();
        assert!(decoded.iter().all(|(id, _)| [header.correlation_id, 0].contains(id)));
        assert_eq!(decoded.map(|(_, response)| response), reply.response);
    }
    assert!(exchange.errors().iter().all(|code| !code.is_ok()));
    for batch in exchange.produced() {
        assert!(exchange.subjects().contains(&(&batch.topic, Some(batch.partition))));
    }
    for batch in exchange.fetched() {
        let mut last = None;
        let rises = batch.read(limits(), |message| match message {
            Ok(message) if last.replace(message.offset) >= Some(message.offset) => Err(()),
            _ => Ok(()),
        });
        assert!(rises.is_ok());
    }
}

fn rewritten(data: &[u8]) -> Option<Vec<u8>> {
    let mut reader = CaptureReader::new("input", Cursor::new(data.to_vec())).unwrap();
    let (mut writer, mut len) = (CaptureWriter::new(Vec::new()).unwrap(), 0);
    while let Ok(Some(packet)) = reader.next_packet() {
        len = Some(len + packet.data.len() + 32).filter(|len| *len <= MAX_COPY_BYTES)?;
        writer.write(&packet).unwrap();
    }
    writer.finish().ok()
}
