//! Produce, Fetch and Offsets.

use std::time::{Duration, Instant};

use kafka08_protocol::api::*;
use kafka08_protocol::{Codec, ErrorCode, Limits, MessageSet, MessageSetBuilder};
use kafka08_testkit::{Error, Sandbox};

use crate::client::{Client, cluster, fetch_request, offsets_in, only, produce_request, set};
use crate::support::wait_until;

const PLENTY: i32 = 1 << 20;

fn join(sets: &[MessageSet]) -> MessageSet {
    sets.iter().flat_map(|set| set.as_bytes().to_vec()).collect::<Vec<_>>().into()
}

fn with_last_byte_flipped(set: &MessageSet) -> MessageSet {
    let mut bytes = set.as_bytes().to_vec();
    *bytes.last_mut().unwrap() ^= 1;
    bytes.into()
}

#[test]
fn a_produced_set_is_numbered_from_the_end_of_the_log() {
    for codec in Codec::ALL {
        let (sandbox, mut client) = cluster(1);
        sandbox.append("t", 0, ["a", "b"]).unwrap();
        assert_eq!(client.produce(set(codec, [0, 0, 0])), (ErrorCode::NONE, 2));
        let fetched = client.fetch(2, PLENTY);
        assert_eq!((fetched.messages, fetched.high_watermark), (set(codec, 2..5), 5));
    }
}

#[test]
fn a_mixed_set_becomes_one_wrapper_with_the_last_codec() {
    let (sandbox, mut client) = cluster(1);
    client.produce(join(&[Codec::Gzip, Codec::Snappy, Codec::None].map(|codec| set(codec, 0..2))));
    assert_eq!(sandbox.log("t", 0).unwrap(), set(Codec::Snappy, 0..6));
}

#[test]
fn a_corrupt_set_is_refused_whole_and_a_fragment_is_dropped() {
    let (sandbox, mut client) = cluster(1);
    let good = set(Codec::None, 0..3);
    assert_eq!(client.produce(with_last_byte_flipped(&good)), (ErrorCode::INVALID_MESSAGE, -1));
    assert_eq!(client.produce(MessageSet::default()), (ErrorCode::NONE, -1));
    assert_eq!(client.produce(good.as_bytes().slice(..60).into()), (ErrorCode::NONE, 0));
    assert_eq!(sandbox.offsets("t", 0).unwrap(), 0..2);
}

#[test]
fn the_size_limit_holds_for_each_entry_and_a_topic_can_have_its_own() {
    let sandbox = Sandbox::builder().message_max_bytes(27).topic("t", 1).start().unwrap();
    let mut client = Client::to(&sandbox, 0);
    assert_eq!(client.produce(set(Codec::None, 0..1)).0, ErrorCode::MESSAGE_SIZE_TOO_LARGE);

    let config = r#"{"version":1,"config":{"max.message.bytes":"28"}}"#;
    sandbox.set_znode("/config/topics/t", config).unwrap();
    assert_eq!(client.produce(set(Codec::None, 0..9)), (ErrorCode::NONE, 0));
    assert_eq!(client.produce(set(Codec::Gzip, 0..9)).0, ErrorCode::MESSAGE_SIZE_TOO_LARGE);
}

#[test]
fn with_acks_0_success_is_silent_and_failure_closes_the_connection() {
    let (sandbox, mut client) = cluster(1);
    let request = ProduceRequest { acks: 0, ..produce_request(set(Codec::None, 0..1)) };
    client.send(request.clone());
    assert_eq!(client.fetch(0, PLENTY).high_watermark, 1);

    sandbox.delete_topic("t").unwrap();
    client.send(request);
    assert!(client.is_closed());
}

#[test]
fn a_fetch_is_cut_at_max_bytes_wherever_that_falls() {
    let (sandbox, mut client) = cluster(1);
    sandbox.append("t", 0, ["hi"; 3]).unwrap();
    let whole = set(Codec::None, 0..3);
    for max_bytes in 0..=whole.len() {
        let fetched = client.fetch(0, max_bytes as i32);
        assert_eq!(fetched.error, ErrorCode::NONE);
        assert_eq!(fetched.messages.as_bytes(), &whole.as_bytes()[..max_bytes]);
    }
    assert_eq!(client.fetch(0, -1).error, ErrorCode::UNKNOWN);
}

#[test]
fn a_wrapper_is_fetched_whole_with_null_and_empty_kept_apart() {
    let (sandbox, mut client) = cluster(1);
    let records = [(None, Some(&b""[..])), (Some(&b""[..]), None)];
    assert_eq!(sandbox.append_records("t", 0, Codec::Gzip, records).unwrap(), 0..2);
    let run = client.fetch(1, PLENTY).messages.unpack(Limits::default()).next().unwrap().unwrap();
    assert_eq!(run.iter().map(|message| (message.key, message.value)).collect::<Vec<_>>(), records);
}

#[test]
fn a_raw_set_is_served_byte_for_byte_at_its_own_offsets() {
    let (sandbox, mut client) = cluster(1);
    let compacted = set(Codec::None, [0, 1, 5, 9]);
    assert_eq!(sandbox.append_raw("t", 0, compacted.as_bytes()).unwrap(), 0..10);
    assert_eq!(offsets_in(&client.fetch(2, PLENTY).messages), [5, 9]);

    let corrupt = with_last_byte_flipped(&set(Codec::None, [10]));
    sandbox.append_raw("t", 0, corrupt.as_bytes()).unwrap();
    assert_eq!(client.fetch(10, PLENTY).messages, corrupt);

    let again = sandbox.append_raw("t", 0, compacted.as_bytes());
    assert!(matches!(again, Err(Error::OffsetOrder { offset: 0, next_offset: 11, .. })));
}

#[test]
fn an_idle_fetch_waits_for_its_deadline() {
    let (_sandbox, mut client) = cluster(1);
    let start = Instant::now();
    assert!(only(client.call(fetch_request(0, PLENTY, 50)).topics).messages.is_empty());
    assert!(start.elapsed() >= Duration::from_millis(50));
}

#[test]
fn a_waiting_fetch_ends_at_an_append_a_produce_or_a_leader_change() {
    let (sandbox, mut client) = cluster(2);
    let mut fetch_during = |offset, event: &dyn Fn()| {
        let before = sandbox.requests();
        client.send(fetch_request(offset, PLENTY, i32::MAX));
        wait_until(|| sandbox.requests() != before);
        event();
        let fetched = only(client.receive::<FetchRequest>().topics);
        (fetched.error, offsets_in(&fetched.messages))
    };
    let append = || _ = sandbox.append("t", 0, ["hi"]).unwrap();
    assert_eq!(fetch_during(0, &append), (ErrorCode::NONE, vec![0]));
    let produce = || _ = Client::to(&sandbox, 0).produce(set(Codec::None, 0..1));
    assert_eq!(fetch_during(1, &produce), (ErrorCode::NONE, vec![1]));
    let move_leader = || sandbox.move_leader("t", 0, 1).unwrap();
    assert_eq!(fetch_during(2, &move_leader), (ErrorCode::NOT_LEADER_FOR_PARTITION, vec![]));
}

#[test]
fn dropped_offsets_are_out_of_range_and_the_earliest_moves() {
    let (sandbox, mut client) = cluster(1);
    sandbox.append("t", 0, ["hi"; 10]).unwrap();
    sandbox.drop_offsets_before("t", 0, 4).unwrap();
    for offset in [3, 11] {
        let fetched = client.fetch(offset, PLENTY);
        assert_eq!((fetched.error, fetched.high_watermark), (ErrorCode::OFFSET_OUT_OF_RANGE, -1));
    }
    assert_eq!(client.fetch(4, PLENTY).messages, set(Codec::None, 4..10));

    let mut offsets = |time, max_offsets| {
        let topics = Topic::group([(
            "t",
            OffsetsQuery { partition: 0, time, max_offsets, ..<_>::default() },
        )]);
        only(
            client
                .call(OffsetsRequest { replica_id: CLIENT_REPLICA_ID, topics, ..<_>::default() })
                .topics,
        )
        .offsets
    };
    assert_eq!(offsets(OffsetsQuery::EARLIEST, 9), [4]);
    assert_eq!(offsets(OffsetsQuery::LATEST, 1), [10]);
    assert_eq!(offsets(OffsetsQuery::LATEST, 9), [10, 4]);
    assert_eq!(offsets(1000, 9), [0; 0]);
}

#[test]
fn loading_makes_the_partitions_that_are_missing() {
    let (sandbox, mut set) = (Sandbox::start().unwrap(), MessageSetBuilder::new());
    (70..80).for_each(|offset| set.push(offset, None, None).unwrap());
    let set = set.finish(Codec::Gzip).unwrap();
    for partition in [1, 3, 0] {
        sandbox.load("t", partition, 75, &set).unwrap();
        assert_eq!(sandbox.offsets("t", partition).unwrap(), 75..80);
        assert_eq!(sandbox.log("t", partition).unwrap(), set);
    }
    assert_eq!(sandbox.offsets("t", 2).unwrap(), 0..0);
    assert!(sandbox.load("t", 1, 75, &set).unwrap_err().to_string().contains("the next one is 80"));
    assert!(sandbox.load("t", i32::MAX, 75, &set).unwrap_err().to_string().contains("range"));
}
