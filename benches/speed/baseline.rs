//! The simplest possible reader, as a baseline: a loop that fetches from every partition over one
//! connection and discards the reply.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Instant;

use bytes::{Buf, BytesMut};
use kafka08::protocol::api::{CLIENT_REPLICA_ID, FetchPartition, FetchRequest, Topic};
use kafka08::protocol::{Request, RequestHeader};

use crate::jobs::Tally;

/// Reads `records` uncompressed records. It touches them only if it checks their CRCs.
pub(crate) fn read(
    broker: &str,
    topic: &str,
    partitions: usize,
    records: u64,
    fetch_bytes: usize,
    checks_crcs: bool,
) -> Tally {
    let mut socket = TcpStream::connect(broker).unwrap();
    let (mut offsets, mut buffer) = (vec![0; partitions], vec![0; (partitions + 1) * fetch_bytes]);
    let mut tally = Tally { start: Some(Instant::now()), ..Tally::default() };
    while tally.records < records {
        socket.write_all(&request(topic, &offsets, fetch_bytes as i32)).unwrap();
        let mut size = [0; 4];
        socket.read_exact(&mut size).unwrap();
        let reply = &mut buffer[..u32::from_be_bytes(size) as usize];
        socket.read_exact(reply).unwrap();

        // Past the correlation id, the count of topics, the name and the count of partitions.
        let mut reply = &reply[14 + topic.len()..];
        while !reply.is_empty() {
            let (partition, error, _end) = (reply.get_u32(), reply.get_i16(), reply.get_i64());
            assert_eq!(error, 0);
            let len = reply.get_u32() as usize;
            let mut set = reply.split_off(..len).unwrap();
            while let (Ok(offset), Ok(len)) = (set.try_get_i64(), set.try_get_u32())
                && let Some(mut message) = set.split_off(..len as usize)
            {
                offsets[partition as usize] = offset + 1;
                if checks_crcs {
                    assert_eq!(message.get_u32(), crc32fast::hash(message));
                    tally.add(&message[10..]);
                } else {
                    tally.records += 1;
                }
            }
        }
    }
    tally
}

fn request(topic: &str, offsets: &[i64], max_bytes: i32) -> BytesMut {
    let wanted = (0..).zip(offsets).map(|(partition, &offset)| {
        (topic, FetchPartition { partition, offset, max_bytes, ..<_>::default() })
    });
    let topics = Topic::group(wanted);
    let request = FetchRequest {
        replica_id: CLIENT_REPLICA_ID,
        max_wait_ms: 0,
        min_bytes: 0,
        topics,
        ..<_>::default()
    };
    let (header, mut frame) =
        (RequestHeader { correlation_id: 1, client_id: None }, BytesMut::new());
    Request::from(request).encode(&header, &mut frame).unwrap();
    frame
}
