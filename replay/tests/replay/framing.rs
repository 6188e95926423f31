//! Finding frames in a stream, and pairing them.

use std::time::Duration;

use bytes::BytesMut;
use kafka08_protocol::api::*;
use kafka08_protocol::{Request, RequestHeader, Response};
use kafka08_replay::{Exchange, Skip};

use crate::support::*;
use crate::synthetic::*;

/// A connection, from its handshake, on which the two sides say these things.
fn said(turns: &[(Side, &[u8])]) -> Packets {
    let mut connection = Connection::new(1000);
    let mut packets = connection.open();
    packets.extend(turns.iter().flat_map(|(side, bytes)| connection.send(*side, bytes)));
    packets
}

fn anonymous(correlation_id: i32, request: impl Into<Request>) -> BytesMut {
    let (client_id, mut out) = (Some(String::new()), BytesMut::new());
    request.into().encode(&RequestHeader { correlation_id, client_id }, &mut out).unwrap();
    out
}

/// Bytes that a search takes for the start of a request of this size.
fn false_start(size: u32) -> Vec<u8> {
    [&size.to_be_bytes(), &fetch_request(1, 0)[4..30]].concat()
}

fn ids(outcome: &Outcome) -> Vec<(i32, bool)> {
    outcome.exchanges.iter().map(|e| (e.header.correlation_id, e.response().is_some())).collect()
}

#[test]
fn an_exchange_has_its_ends_and_its_latency() {
    let outcome = Outcome::of_packets(session(&mut Connection::new(1000), 1));
    let [exchange] = &outcome.exchanges[..] else { panic!() };
    assert_eq!(format!("{} {}", exchange.client, exchange.broker), "192.0.2.1:1000 192.0.2.2:9092");
    assert_eq!(exchange.time, Duration::from_millis(2));
    assert_eq!(exchange.latency(), Some(Duration::from_millis(4)));
    assert_eq!(exchange.subjects(), [("events", Some(0))]);
}

#[test]
fn pipelined_requests_are_paired_by_id_and_one_may_go_unanswered() {
    let requests = [1, 2, 3].map(|id| fetch_request(id, 0)).concat();
    let replies = [1, 3].map(|id| fetch_reply(id, messages(0..1))).concat();
    let outcome = Outcome::of_packets(said(&[(Side::Client, &requests), (Side::Broker, &replies)]));
    assert_eq!(ids(&outcome), [(1, true), (2, false), (3, true)]);
}

#[test]
fn after_a_gap_the_next_reply_is_found_inside_a_segment() {
    let requests = [1, 2, 3].map(|id| fetch_request(id, 0)).concat();
    let replies = [1, 2, 3].map(|id| fetch_reply(id, messages(0..40))).concat();
    let mut packets = said(&[(Side::Client, &requests), (Side::Broker, &replies)]);
    packets.remove(3);
    assert_eq!(ids(&Outcome::of_packets(packets)), [(1, false), (2, true), (3, true)]);
}

#[test]
fn an_anonymous_produce_is_found_inside_a_segment() {
    let topics =
        Topic::group([("t", ProducePartition { partition: 0, messages: messages(0..40) })]);
    let produce = ProduceRequest { acks: 0, timeout_ms: 1000, topics, ..<_>::default() };
    let requests = [1, 2, 3].map(|id| anonymous(id, produce.clone())).concat();
    let outcome = Outcome::of_packets(said(&[(Side::Client, &requests)]).split_off(3));
    assert_eq!(ids(&outcome), [(2, false), (3, false)]);
    assert_eq!(records(outcome.exchanges.iter().flat_map(Exchange::produced)).len(), 80);
}

#[test]
fn a_failed_consumer_metadata_is_paired_though_its_id_is_lost() {
    let mut reply = BytesMut::new();
    Response::ConsumerMetadata(<_>::default()).encode(0, &mut reply).unwrap();
    let request = anonymous(7, ConsumerMetadataRequest::default());
    let outcome = Outcome::of_packets(said(&[(Side::Client, &request), (Side::Broker, &reply)]));
    assert_eq!(ids(&outcome), [(7, true)]);
}

#[test]
fn kafka_is_found_behind_a_greeting_of_another_protocol() {
    let outcome = Outcome::of_packets(said(&[
        (Side::Client, b"TOKEN secret\n"),
        (Side::Broker, b"OK\n"),
        (Side::Client, &fetch_request(1, 0)),
        (Side::Broker, &fetch_reply(1, messages(0..1))),
    ]));
    assert_eq!((ids(&outcome), outcome.skipped()), (vec![(1, true)], vec![(Skip::Unframed, 16)]));
}

#[test]
fn a_newer_request_is_passed_over_with_its_reply() {
    let mut newer = fetch_request(1, 0);
    newer[7] = 3;
    let outcome = Outcome::of_packets(said(&[
        (Side::Client, &[newer, fetch_request(2, 0)].concat()),
        (Side::Broker, &[1, 2].map(|id| fetch_reply(id, messages(0..40))).concat()),
    ]));
    assert_eq!(ids(&outcome), [(2, true)]);
    assert_eq!(outcome.skipped(), [(Skip::Newer { key: 1, version: 3 }, 1)]);
}

#[test]
fn a_newer_follower_is_counted_though_its_requests_start_as_replies_do() {
    let mut newer = fetch_request(500, 0);
    newer[7] = 3;
    newer[23..27].copy_from_slice(&2_i32.to_be_bytes());
    let outcome = Outcome::of_packets(said(&[(Side::Client, &newer)]).split_off(2));
    assert_eq!(outcome.skipped(), [(Skip::Newer { key: 1, version: 3 }, 1)]);
}

#[test]
fn noise_is_not_taken_for_kafka() {
    let mut random = fastrand::Rng::with_seed(8);
    // Small numbers and many zeros, as binary protocols have them.
    let mut byte = || if random.u8(..3) > 0 { 0 } else { random.u8(..40) };
    let noise: Vec<_> = (0..1 << 20).map(|_| byte()).collect();
    let outcome = Outcome::of_packets(said(&[(Side::Client, &noise)]).split_off(2));
    assert_eq!((outcome.exchanges.len(), outcome.errors.len()), (0, 0));
    assert_eq!(outcome.skipped(), [(Skip::OtherProtocol, 1)]);
}

#[test]
fn a_false_start_hides_no_request() {
    // One ends among the real requests, and the other past the end of the capture.
    for size in [200_u32, 50_000] {
        let real = [2, 3, 4].map(|id| fetch_request(id, 0)).concat();
        let packets = said(&[(Side::Client, &[false_start(size), real].concat())]).split_off(2);
        assert_eq!(ids(&Outcome::of_packets(packets)), [(2, false), (3, false), (4, false)]);
    }
}

#[test]
fn requests_of_one_id_that_a_false_start_hid_do_not_take_later_replies() {
    let mut connection = Connection::new(1000);
    let mut packets = [connection.open(), round(&mut connection, 0)].concat();
    connection.send(Side::Client, b"lost");
    packets.extend(connection.send(Side::Client, &false_start(50_000)));
    packets.extend((1..100).flat_map(|number| round(&mut connection, number)));
    connection.send(Side::Client, b"lost, which ends the false start");
    packets.extend((100..200).flat_map(|number| round(&mut connection, number)));

    let outcome = Outcome::of_packets(packets);
    assert_eq!(outcome.exchanges.len(), 200);
    for (number, exchange) in (0..).zip(&outcome.exchanges) {
        let fetched = records(exchange.fetched());
        assert!(fetched.first().is_none_or(|first| first.offset == number * 40), "{number}");
    }
    assert!(outcome.offsets().ends_with(&offsets_of(100..200)));
}

#[test]
fn a_very_large_request_keeps_its_reply_when_another_follows_it() {
    let messages = vec![0; 17 << 20].into();
    let topics = Topic::group([("t", ProducePartition { partition: 0, messages })]);
    let large =
        anonymous(1, ProduceRequest { acks: 1, timeout_ms: 1000, topics, ..<_>::default() });
    let mut replies = BytesMut::new();
    Response::Produce(<_>::default()).encode(1, &mut replies).unwrap();
    replies.extend(fetch_reply(2, <_>::default()));
    let outcome = Outcome::of_packets(said(&[
        (Side::Client, &[large, fetch_request(2, 0)].concat()),
        (Side::Broker, &replies),
    ]));
    assert_eq!(ids(&outcome), [(1, true), (2, true)]);
}

#[test]
fn a_malformed_reply_is_reported_and_kept_raw_and_the_next_is_read() {
    let mut bad = fetch_reply(1, messages(0..1));
    bad[8..12].copy_from_slice(&2_000_000_000_i32.to_be_bytes());
    let outcome = Outcome::of_packets(said(&[
        (Side::Client, &[1, 2].map(|id| fetch_request(id, 0)).concat()),
        (Side::Broker, &[bad.clone(), fetch_reply(2, messages(0..1))].concat()),
    ]));
    assert!(outcome.only_error().contains("FetchResponse.topics at byte 4: 2000000000 is more"));
    assert_eq!(ids(&outcome), [(1, false), (2, true)]);
    assert_eq!(outcome.exchanges[0].reply.as_ref().unwrap().body(), &bad[8..]);
}

#[test]
fn a_frame_above_the_limit_is_reported_and_the_next_is_found() {
    let mut connection = Connection::new(1000);
    let packets = [connection.open(), connection.fetch(0, 0, messages(0..400))].concat();
    let packets = [packets, round(&mut connection, 10)].concat();
    let outcome = Outcome::with_options(packets, |options| options.limits.max_frame_bytes = 9000);
    assert!(outcome.only_error().ends_with("above the limit max_frame_bytes (9000)"));
    assert_eq!(outcome.offsets(), offsets_of([10]));
}

#[test]
fn a_reply_that_asks_for_too_much_is_refused_by_the_name_of_the_limit() {
    for (name, limit, reply) in hostile_replies() {
        let outcome = Outcome::of_packets(answered_with(&reply));
        let error = match outcome.exchanges.iter().flat_map(Exchange::fetched).next() {
            Some(batch) => batch.read(<_>::default(), |m| m.map(drop)).unwrap_err().to_string(),
            None => outcome.only_error(),
        };
        assert!(error.contains(limit), "{name}: {error}");
    }
}

#[test]
fn a_frame_that_is_not_written_as_kafka_would_does_not_encode_back() {
    let mut request = anonymous(1, MetadataRequest::default());
    request[12..14].copy_from_slice(&(-2_i16).to_be_bytes());
    let outcome = Outcome::of_packets(said(&[(Side::Client, &request)]));
    assert!(!outcome.exchanges[0].encodes_back());
}
