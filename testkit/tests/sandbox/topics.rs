//! Metadata, the controller, and the sandbox's own life.

use kafka08_protocol::ErrorCode;
use kafka08_protocol::api::MetadataRequest;
use kafka08_testkit::{Error, Sandbox};

use crate::client::{Client, cluster};
use crate::support::{is_refused, write_frame, znode_json};

#[test]
fn brokers_advertise_one_host_in_zookeeper_and_in_metadata() {
    let sandbox = Sandbox::builder().brokers(2).advertised_host("kafka.invalid").start().unwrap();
    let brokers = Client::to(&sandbox, 0).call(MetadataRequest::default()).brokers;
    assert_eq!(brokers.len(), 2);
    for (broker, address) in brokers.iter().zip(sandbox.brokers().split(',')) {
        let registration = znode_json(&sandbox, &format!("/brokers/ids/{}", broker.id));
        assert_eq!([&*broker.host, registration["host"].as_str().unwrap()], ["kafka.invalid"; 2]);
        assert_eq!(registration["port"], broker.port);
        assert_eq!(address, format!("127.0.0.1:{}", broker.port));
    }
}

#[test]
fn naming_an_unknown_topic_creates_it_unless_that_is_off() {
    let (_sandbox, mut client) = cluster(1);
    assert_eq!(client.metadata("new").error, ErrorCode::LEADER_NOT_AVAILABLE);
    assert_eq!(client.metadata("new").partitions.len(), 1);

    let sandbox = Sandbox::builder().auto_create_topics(false).start().unwrap();
    let error = Client::to(&sandbox, 0).metadata("new").error;
    assert_eq!(error, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
    assert_eq!(sandbox.znode("/brokers/topics/new"), None);
}

#[test]
fn one_illegal_name_fails_the_whole_metadata_request() {
    let (_sandbox, mut client) = cluster(1);
    let reply =
        client.call(MetadataRequest { topics: vec!["t".into(), "a/b".into()], ..<_>::default() });
    let errors: Vec<_> = reply.topics.iter().map(|topic| topic.error).collect();
    assert_eq!((errors, reply.brokers), (vec![ErrorCode::INVALID_TOPIC; 2], vec![]));
}

#[test]
fn the_controller_follows_a_topics_znode() {
    let (sandbox, mut client) = cluster(2);
    let mut leaders_after = |partitions: &str| {
        let node = format!(r#"{{"version":1,"partitions":{partitions}}}"#);
        sandbox.set_znode("/brokers/topics/new", node).unwrap();
        client.metadata("new").partitions.iter().map(|state| state.leader).collect::<Vec<_>>()
    };
    assert_eq!(leaders_after(r#"{"0":[1,0]}"#), [1]);
    assert_eq!(leaders_after(r#"{"0":[1,0],"1":[0],"2":[7]}"#), [1, 0, -1]);
    assert_eq!(leaders_after("not JSON"), [1, 0, -1]);
    let state = znode_json(&sandbox, "/brokers/topics/new/partitions/0/state");
    assert_eq!((&state["leader"], &state["isr"]), (&1.into(), &[1, 0].into()));

    sandbox.set_znode("/admin/delete_topics/new", "").unwrap();
    assert_eq!(sandbox.znode_children("/brokers/topics"), ["t"]);
    assert_eq!(sandbox.znode("/admin/delete_topics/new"), None);
    assert!(matches!(sandbox.offsets("new", 0), Err(Error::UnknownTopic { .. })));
}

#[test]
fn added_partitions_show_in_the_znode_and_old_ones_keep_their_records() {
    let (sandbox, _) = cluster(2);
    sandbox.append("t", 0, ["hi"]).unwrap();
    sandbox.add_partitions("t", 2).unwrap();
    let partitions = serde_json::json!({ "0": [0, 1], "1": [1, 0], "2": [0, 1] });
    assert_eq!(znode_json(&sandbox, "/brokers/topics/t")["partitions"], partitions);
    assert_eq!([0, 2].map(|id| sandbox.offsets("t", id).unwrap()), [0..1, 0..0]);
}

#[test]
fn a_topic_that_is_deleted_and_created_again_is_a_new_one() {
    let (sandbox, mut client) = cluster(1);
    let czxid = || sandbox.znode("/brokers/topics/t").unwrap().stat.czxid;
    let first = czxid();
    sandbox.append("t", 0, ["hi"]).unwrap();
    sandbox.delete_topic("t").unwrap();
    assert_eq!(client.fetch(0, 100).error, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
    sandbox.create_topic("t", 1).unwrap();
    assert_eq!(sandbox.offsets("t", 0).unwrap(), 0..0);
    assert!(czxid() > first);
}

#[test]
fn a_mistake_in_setting_up_is_an_error() {
    let (sandbox, _) = cluster(1);
    assert!(matches!(Sandbox::builder().brokers(0).start(), Err(Error::NoBrokers)));
    assert!(matches!(Sandbox::builder().chroot("kafka").start(), Err(Error::Znode { .. })));
    assert!(matches!(sandbox.create_topic("t", 1), Err(Error::TopicExists { .. })));
    assert!(matches!(sandbox.create_topic("..", 1), Err(Error::InvalidTopicName { .. })));
    assert!(matches!(sandbox.create_topic("u", 0), Err(Error::PartitionCount { .. })));
    assert!(matches!(sandbox.append("t", 1, ["hi"]), Err(Error::UnknownPartition { .. })));
    assert!(matches!(sandbox.stop_broker(1), Err(Error::UnknownBroker { .. })));
}

#[test]
fn a_request_that_0_8_lacks_is_counted_and_closes_the_connection() {
    let (sandbox, mut client) = cluster(1);
    client.metadata("t");
    client.metadata("t");
    let api_versions = [0, 18, 0, 1, 0, 0, 0, 7, 0xff, 0xff];
    write_frame(&mut client.0, &api_versions);
    assert!(client.is_closed());
    assert_eq!(sandbox.requests(), [((3, 0), 2), ((18, 1), 1)].into());
}

#[tokio::test]
async fn it_serves_while_the_tests_runtime_is_blocked_and_stops_when_dropped() {
    let (sandbox, mut client) = cluster(1);
    assert_eq!(client.leader(), (ErrorCode::NONE, 0));
    let addresses = [sandbox.brokers(), sandbox.zookeeper()];
    drop(sandbox);
    assert!(client.is_closed());
    assert!(addresses.iter().all(|address| is_refused(address)));
}
