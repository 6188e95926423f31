//! The faults of brokers.

use std::time::{Duration, Instant};

use kafka08_protocol::Codec;
use kafka08_protocol::api::*;
use kafka08_testkit::{ApiKey, Error, ErrorCode, Fault, Matcher};

use crate::client::{Client, address, cluster, offsets_in, produce_request, set};
use crate::support::{is_refused, read_frame, znode_json};

const STATE: &str = "/brokers/topics/t/partitions/0/state";

#[test]
fn a_stopped_broker_hands_over_and_comes_back_on_its_port_as_a_follower() {
    let (sandbox, mut client) = cluster(2);
    sandbox.append("t", 0, ["hi"]).unwrap();
    sandbox.stop_broker(0).unwrap();
    assert!(client.is_closed() && is_refused(&address(&sandbox, 0)));
    assert_eq!(sandbox.znode_children("/brokers/ids"), ["1"]);
    assert_eq!(znode_json(&sandbox, "/controller")["brokerid"], 1);
    assert_eq!(znode_json(&sandbox, STATE)["leader"], 1);
    assert!(matches!(sandbox.move_leader("t", 0, 0), Err(Error::BrokerStopped { broker: 0 })));

    let mut successor = Client::to(&sandbox, 1);
    assert_eq!(successor.leader(), (ErrorCode::REPLICA_NOT_AVAILABLE, 1));
    assert_eq!(offsets_in(&successor.fetch(0, 100).messages), [0]);

    sandbox.restart_broker(0).unwrap();
    let mut follower = Client::to(&sandbox, 0);
    assert_eq!(follower.leader(), (ErrorCode::NONE, 1));
    assert_eq!(follower.fetch(0, 100).error, ErrorCode::NOT_LEADER_FOR_PARTITION);
}

#[test]
fn the_only_broker_restarts_with_its_records() {
    let (sandbox, mut client) = cluster(1);
    client.produce(set(Codec::None, 0..2));
    sandbox.restart_broker(0).unwrap();
    assert!(client.is_closed());
    assert_eq!(offsets_in(&Client::to(&sandbox, 0).fetch(0, 100).messages), [0, 1]);
}

#[test]
fn a_partition_stays_leaderless_until_a_leader_is_named() {
    let (sandbox, mut client) = cluster(2);
    sandbox.remove_leader("t", 0).unwrap();
    sandbox.restart_broker(1).unwrap();
    assert_eq!(client.leader(), (ErrorCode::LEADER_NOT_AVAILABLE, -1));
    assert_eq!(znode_json(&sandbox, STATE)["leader"], -1);
    assert_eq!(client.produce(set(Codec::None, 0..1)).0, ErrorCode::NOT_LEADER_FOR_PARTITION);

    sandbox.move_leader("t", 0, 1).unwrap();
    assert_eq!(client.leader(), (ErrorCode::NONE, 1));
}

#[test]
fn a_broker_without_a_replica_can_be_made_the_leader() {
    let (sandbox, mut client) = cluster(2);
    sandbox.delete_topic("t").unwrap();
    sandbox.set_znode("/brokers/topics/t", r#"{"version":1,"partitions":{"0":[1]}}"#).unwrap();
    assert_eq!(client.fetch(0, 100).error, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
    sandbox.move_leader("t", 0, 0).unwrap();
    assert_eq!(client.fetch(0, 100).error, ErrorCode::NONE);
    assert_eq!(znode_json(&sandbox, "/brokers/topics/t")["partitions"]["0"].to_string(), "[1,0]");
}

#[test]
fn frozen_metadata_names_a_dead_leader_so_many_times() {
    let (sandbox, _) = cluster(2);
    sandbox.freeze_metadata(3);
    sandbox.stop_broker(0).unwrap();
    let mut client = Client::to(&sandbox, 1);
    let seen = [(); 4].map(|()| {
        let reply = client.call(MetadataRequest::default());
        (reply.topics[0].partitions[0].leader, reply.brokers.len())
    });
    assert_eq!(seen, [(0, 2), (0, 2), (0, 2), (1, 1)]);
}

#[test]
fn error_9_in_metadata_keeps_the_leader_and_any_other_fails_the_topic() {
    let (sandbox, mut client) = cluster(1);
    sandbox.intercept(ApiKey::Metadata, 1, Fault::Error(ErrorCode::REPLICA_NOT_AVAILABLE));
    sandbox.intercept(ApiKey::Metadata, 1, Fault::Error(ErrorCode::UNKNOWN));
    assert_eq!(client.leader(), (ErrorCode::REPLICA_NOT_AVAILABLE, 0));
    assert_eq!(client.metadata("t").error, ErrorCode::UNKNOWN);
    assert_eq!(client.leader(), (ErrorCode::NONE, 0));
}

#[test]
fn an_error_is_answered_so_many_times_and_nothing_is_written() {
    let (sandbox, mut client) = cluster(1);
    let timed_out = ErrorCode::REQUEST_TIMED_OUT;
    sandbox.intercept(ApiKey::Produce, 2, Fault::Error(timed_out));
    let outcomes = [(); 3].map(|()| client.produce(set(Codec::None, 0..1)));
    assert_eq!(outcomes, [(timed_out, -1), (timed_out, -1), (ErrorCode::NONE, 0)]);
}

#[test]
fn a_matcher_spares_other_brokers_topics_and_partitions() {
    let (sandbox, mut client) = cluster(1);
    sandbox.add_partitions("t", 1).unwrap();
    let fetches = || Matcher::api(ApiKey::Fetch);
    sandbox.intercept(fetches().broker(1), 1, Fault::Cut);
    sandbox.intercept(fetches().topic("other"), 1, Fault::Cut);
    sandbox.intercept(fetches().topic("t").partition(1), 1, Fault::Error(ErrorCode::UNKNOWN));
    assert_eq!((client.fetch(0, 100).error, sandbox.pending_faults()), (ErrorCode::NONE, 3));

    let both = [0, 1].map(|partition| ("t", FetchPartition { partition, ..Default::default() }));
    let reply = client.call(FetchRequest { topics: Topic::group(both), ..Default::default() });
    let errors: Vec<_> = Topic::flatten(&reply.topics).map(|(_, part)| part.error).collect();
    assert_eq!((errors, sandbox.pending_faults()), (vec![ErrorCode::NONE, ErrorCode::UNKNOWN], 2));

    sandbox.clear_faults();
    assert_eq!(sandbox.pending_faults(), 0);
}

#[test]
fn a_cut_request_has_no_effect_and_one_whose_reply_is_lost_does() {
    for (fault, offsets) in [(Fault::Cut, 0..0), (Fault::LoseReply, 0..1)] {
        let (sandbox, mut client) = cluster(1);
        sandbox.intercept(ApiKey::Produce, 1, fault);
        client.send(produce_request(set(Codec::None, 0..1)));
        assert!(client.is_closed());
        assert_eq!(sandbox.offsets("t", 0).unwrap(), offsets);
    }
}

#[test]
fn given_bytes_are_the_reply() {
    let (sandbox, mut client) = cluster(1);
    sandbox.intercept(ApiKey::Metadata, 1, Fault::Body(vec![0; 8]));
    assert_eq!(client.call(MetadataRequest::default()), MetadataResponse::default());

    sandbox.intercept(ApiKey::Metadata, 1, Fault::Raw(b"\0\0\0\x04junk".to_vec()));
    client.send(MetadataRequest::default());
    assert_eq!(read_frame(&mut client.0).unwrap(), "junk");
}

#[test]
fn a_delayed_request_is_served_late() {
    let (sandbox, mut client) = cluster(1);
    let delay = Duration::from_millis(50);
    sandbox.intercept(ApiKey::Metadata, 1, Fault::Delay(delay));
    let start = Instant::now();
    assert_eq!(client.leader(), (ErrorCode::NONE, 0));
    assert!(start.elapsed() >= delay);
}
