//! Builds synthetic packet captures, for the replay tests and benchmark.

use std::io::Write;
use std::time::Duration;

use bytes::BytesMut;
use kafka08_protocol::api::{FetchPartition, FetchRequest, FetchResponse, FetchedPartition, Topic};
use kafka08_protocol::{Codec, MessageSet, Request, RequestHeader, Response};
use kafka08_replay::{CaptureWriter, Packet};

pub const SYN: u8 = 0x02;
pub const FIN: u8 = 0x01;
pub const ACK: u8 = 0x10;

/// The link type of a bare IP packet.
const RAW_IP: u16 = 101;

#[derive(Clone, Copy, Debug)]
pub enum Side {
    Client,
    Broker,
}

/// Makes the IPv4 packets of one connection to port 9092.
#[derive(Clone, Debug)]
pub struct Connection {
    pub client_port: u16,
    /// The next sequence number of each side.
    pub next: [u32; 2],
    pub segment_bytes: usize,
}

impl Connection {
    /// The client's sequence numbers wrap around soon after the start.
    pub fn new(client_port: u16) -> Self {
        Self { client_port, next: [u32::MAX - 100, 7_000_000], segment_bytes: 1448 }
    }

    pub fn open(&mut self) -> Vec<Vec<u8>> {
        vec![self.packet(Side::Client, SYN, &[]), self.packet(Side::Broker, SYN | ACK, &[])]
    }

    pub fn send(&mut self, side: Side, bytes: &[u8]) -> Vec<Vec<u8>> {
        bytes.chunks(self.segment_bytes).map(|chunk| self.packet(side, ACK, chunk)).collect()
    }

    /// A Fetch at `offset`, answered with `messages`.
    pub fn fetch(&mut self, id: i32, offset: i64, messages: MessageSet) -> Vec<Vec<u8>> {
        let mut packets = self.send(Side::Client, &fetch_request(id, offset));
        packets.extend(self.send(Side::Broker, &fetch_reply(id, messages)));
        packets
    }

    pub fn close(&mut self) -> Vec<Vec<u8>> {
        [Side::Client, Side::Broker].map(|side| self.packet(side, FIN | ACK, &[])).into()
    }

    pub fn packet(&mut self, side: Side, flags: u8, payload: &[u8]) -> Vec<u8> {
        let (from, to) = (side as usize, 1 - side as usize);
        let ports = [self.client_port, 9092].map(u16::to_be_bytes);
        let len = (40 + payload.len() as u16).to_be_bytes();
        let ip = [0x45, 0, len[0], len[1], 0, 0, 0, 0, 64, 6, 0, 0];
        let hosts = [192, 0, 2, 1 + from as u8, 192, 0, 2, 1 + to as u8];
        let (sequence, ack) = (self.next[from].to_be_bytes(), self.next[to].to_be_bytes());
        let rest = [0x50, flags, 0xff, 0xff, 0, 0, 0, 0];
        let taken = payload.len() as u32 + u32::from(flags & (SYN | FIN) != 0);
        self.next[from] = self.next[from].wrapping_add(taken);
        [&ip[..], &hosts, &ports[from], &ports[to], &sequence, &ack, &rest, payload].concat()
    }
}

/// Writes packets a millisecond apart.
pub fn write_capture<W: Write>(output: W, packets: impl IntoIterator<Item = Vec<u8>>) -> W {
    let mut writer = CaptureWriter::new(output).unwrap();
    for (millis, data) in (0..).zip(packets) {
        let (time, original_len) = (Duration::from_millis(millis), data.len() as u32);
        writer.write(&Packet { time, link_type: RAW_IP, data: &data, original_len }).unwrap();
    }
    writer.finish().unwrap()
}

/// A Fetch of partition 0 of the topic `events`, with its size.
pub fn fetch_request(correlation_id: i32, offset: i64) -> BytesMut {
    let partition = FetchPartition { partition: 0, offset, max_bytes: 1 << 20, ..<_>::default() };
    let topics = Topic::group([("events", partition)]);
    let request = Request::from(FetchRequest { replica_id: -1, topics, ..<_>::default() });
    let (client_id, mut out) = (Some("synthetic".to_owned()), BytesMut::new());
    request.encode(&RequestHeader { correlation_id, client_id }, &mut out).unwrap();
    out
}

pub fn fetch_reply(correlation_id: i32, messages: MessageSet) -> BytesMut {
    let topics = Topic::group([("events", FetchedPartition { messages, ..<_>::default() })]);
    let mut out = BytesMut::new();
    Response::Fetch(FetchResponse { topics, ..<_>::default() })
        .encode(correlation_id, &mut out)
        .unwrap();
    out
}

/// Malformed Fetch replies, with correlation id 0, that would need huge allocations. Each comes as
/// a description, the text that its error must contain, and its bytes.
pub fn hostile_replies() -> [(&'static str, &'static str, BytesMut); 4] {
    let with_number = |at: usize, number: i32| {
        let mut reply = fetch_reply(0, MessageSet::default());
        reply[at..at + 4].copy_from_slice(&number.to_be_bytes());
        reply
    };
    let bomb = wrapper(Codec::Gzip, &Codec::Gzip.compress(&vec![0; 1_000_000]).repeat(1000));
    let nested = (0..1000).fold(wrapper(Codec::None, b"innermost"), |inner, _| {
        wrapper(Codec::Snappy, &Codec::Snappy.compress(&inner))
    });
    [
        ("A 2 GiB length prefix", "limit max_frame_bytes", with_number(0, i32::MAX)),
        ("A count of two billion", "bytes left in the frame", with_number(8, 2_000_000_000)),
        ("1 MB that inflates to 1 GB", "limit max_decompressed_bytes", fetch_reply(0, bomb.into())),
        ("Wrappers nested 1,000 deep", "limit max_nesting", fetch_reply(0, nested.into())),
    ]
}

/// A connection on which a Fetch gets `reply`.
pub fn answered_with(reply: &[u8]) -> Vec<Vec<u8>> {
    let mut connection = Connection::new(1000);
    let mut packets = connection.open();
    packets.extend(connection.send(Side::Client, &fetch_request(0, 0)));
    packets.extend(connection.send(Side::Broker, reply));
    packets
}

/// An entry at offset 0 whose value is already compressed.
fn wrapper(codec: Codec, value: &[u8]) -> Vec<u8> {
    let len = value.len() as u32;
    let covered = [&[0, codec as u8][..], &[0xff; 4], &len.to_be_bytes(), value].concat();
    let crc = crc32fast::hash(&covered);
    [&[0; 8][..], &(len + 14).to_be_bytes(), &crc.to_be_bytes(), &covered].concat()
}
