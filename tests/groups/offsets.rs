//! What is committed, when and where, and where reading starts.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use kafka08::client::{self, LossCause, TopicPartition};
use kafka08::consumer::Error;
use kafka08_protocol::{ApiKey, Codec, ErrorCode, MessageSetBuilder};
use kafka08_testkit::Fault;

use super::support::{
    Group, KAFKA_ALONE, MANUAL_COMMIT, admin, assert_mentions, open, produce, take, zookeeper_proxy,
};
use crate::harness::{Cluster, run, wait_until};
use crate::on_both;

on_both!(
    the_next_offset_is_stored_and_the_next_run_starts_there,
    with_auto_commit_a_record_is_done_when_the_next_is_asked_for,
    without_auto_commit_only_a_commit_counts,
    the_start_is_committed_before_the_first_fetch,
    offsets_in_kafka_alone_leave_zookeeper_untouched,
    dual_commit_writes_both_stores_and_reads_the_larger,
    an_offset_past_the_end_stops_the_partition_by_default,
    an_offset_past_the_end_is_reset_and_reported_when_told,
    an_offset_node_that_holds_no_number_is_an_error_and_is_left_alone,
);

const KAFKA: (&str, &str) = ("offsets.storage", "kafka");

async fn the_next_offset_is_stored_and_the_next_run_starts_there(cluster: &Cluster) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(1).await);
    produce(cluster, &topic, 0..1, 10).await;
    let first = group.join("a", &topic, &[]).await;
    first.wait_for(&topic, 0, 9).await;
    first.close().await;
    assert_eq!(group.stored(&topic, 0).await.unwrap(), "10");

    produce(cluster, &topic, 0..1, 1).await;
    let (_second, mut stream) = group.open("a", &topic, &[]).await;
    assert_eq!(take(&mut stream, 1).await, [10]);
}

async fn with_auto_commit_a_record_is_done_when_the_next_is_asked_for(cluster: &Cluster) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(1).await);
    produce(cluster, &topic, 0..1, 10).await;
    let (consumer, mut stream) =
        group.open("a", &topic, &[("auto.commit.interval.ms", "10")]).await;
    assert_eq!(take(&mut stream, 4).await, [0, 1, 2, 3]);
    group.wait_for_stored(&topic, 0, "3").await;

    assert_eq!(take(&mut stream, 1).await, [4]);
    drop(stream);
    consumer.close().await.unwrap();
    assert_eq!(group.stored(&topic, 0).await.unwrap(), "4");
}

async fn without_auto_commit_only_a_commit_counts(cluster: &Cluster) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(1).await);
    produce(cluster, &topic, 0..1, 10).await;
    let settings = [MANUAL_COMMIT, ("auto.commit.interval.ms", "10")];
    let (consumer, mut stream) = group.open("a", &topic, &settings).await;
    take(&mut stream, 3).await;
    stream.commit_all_lent().await.unwrap();
    assert_eq!(group.stored(&topic, 0).await.unwrap(), "3");
    take(&mut stream, 2).await;
    consumer.commit_done().await.unwrap();
    assert_eq!(group.stored(&topic, 0).await.unwrap(), "3");
    stream.commit_all_lent().await.unwrap();
    assert_eq!(group.stored(&topic, 0).await.unwrap(), "5");

    take(&mut stream, 4).await;
    consumer.close().await.unwrap();
    assert_eq!(group.stored(&topic, 0).await.unwrap(), "5");
    assert_eq!(stream.next_record().await.unwrap(), None);
}

async fn the_start_is_committed_before_the_first_fetch(cluster: &Cluster) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(1).await);
    produce(cluster, &topic, 0..1, 3).await;
    let config = |member| group.config(member, &[MANUAL_COMMIT, ("auto.offset.reset", "largest")]);
    let (first, _unread) = open(config("a"), &topic).await.unwrap();
    group.wait_for_stored(&topic, 0, "3").await;

    produce(cluster, &topic, 0..1, 2).await;
    first.close().await.unwrap();
    let (_second, mut stream) = open(config("b"), &topic).await.unwrap();
    assert_eq!(take(&mut stream, 2).await, [3, 4]);
}

async fn offsets_in_kafka_alone_leave_zookeeper_untouched(cluster: &Cluster) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(1).await);
    produce(cluster, &topic, 0..1, 10).await;
    let (first, mut stream) = group.open("a", &topic, KAFKA_ALONE).await;
    assert_eq!(take(&mut stream, 3).await, [0, 1, 2]);
    stream.commit_all_lent().await.unwrap();
    first.close().await.unwrap();
    assert_eq!(group.stored(&topic, 0).await, None);

    group.store(&topic, 0, "8").await;
    let (_second, mut stream) = group.open("b", &topic, KAFKA_ALONE).await;
    assert_eq!(take(&mut stream, 1).await, [3]);
    assert_eq!(group.stored(&topic, 0).await.unwrap(), "8");
}

async fn dual_commit_writes_both_stores_and_reads_the_larger(cluster: &Cluster) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(1).await);
    produce(cluster, &topic, 0..1, 10).await;
    for (in_zookeeper, start) in [("2", 2), ("1", 3), ("7", 7)] {
        group.store(&topic, 0, in_zookeeper).await;
        let (consumer, mut stream) = group.open("a", &topic, &[KAFKA]).await;
        assert_eq!(take(&mut stream, 1).await, [start]);
        stream.commit_all_lent().await.unwrap();
        consumer.close().await.unwrap();
        assert_eq!(group.stored(&topic, 0).await, Some((start + 1).to_string()));
        assert_eq!(in_kafka(cluster, &group.name, &topic).await, Some(start + 1));
    }
}

async fn an_offset_past_the_end_stops_the_partition_by_default(cluster: &Cluster) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(2).await);
    produce(cluster, &topic, 0..1, 3).await;
    group.store(&topic, 0, "50").await;
    group.store(&topic, 1, "0").await;
    let config = group.config("a", &[]).offset_reset(None);
    let (consumer, mut stream) = open(config, &topic).await.unwrap();
    assert_mentions(
        &stream.next_record().await.unwrap_err(),
        &[&format!("{topic}/0"), "50", "on.gap"],
    );

    produce(cluster, &topic, 1..2, 1).await;
    assert_eq!(stream.next_record().await.unwrap().unwrap().partition, 1);
    drop(stream);
    consumer.close().await.unwrap();
    assert_eq!(group.stored(&topic, 0).await.unwrap(), "50");
}

async fn an_offset_past_the_end_is_reset_and_reported_when_told(cluster: &Cluster) {
    let topic = cluster.create_topic(1).await;
    produce(cluster, &topic, 0..1, 3).await;
    for (reset, resumed) in [("smallest", 0), ("largest", 3)] {
        let group = Group::new(cluster);
        group.store(&topic, 0, "50").await;
        let (_a, mut stream) = group.open("a", &topic, &[("auto.offset.reset", reset)]).await;
        let gap = stream.next_chunk().await.unwrap().unwrap().chunk.gap.unwrap();
        assert_eq!((gap.offsets().start, gap.offsets().end, gap.cause()), (50, resumed, None));
        group.wait_for_stored(&topic, 0, &resumed.to_string()).await;
    }
}

async fn an_offset_node_that_holds_no_number_is_an_error_and_is_left_alone(cluster: &Cluster) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(1).await);
    group.store(&topic, 0, "ten").await;
    let error = match open(group.config("a", &[]), &topic).await {
        Ok((_consumer, mut stream)) => stream.next_record().await.unwrap_err(),
        Err(error) => error,
    };
    assert_mentions(&error, &[&group.path("offsets"), "ten", "resetting"]);
    assert_eq!(group.stored(&topic, 0).await.unwrap(), "ten");
    assert!(group.members().await.is_empty());
}

#[test]
fn deleted_records_stop_the_partition_unless_a_reset_is_allowed() {
    run(async || {
        let cluster = &Cluster::sandbox(1);
        let (group, topic) = (Group::new(cluster), cluster.create_topic(1).await);
        produce(cluster, &topic, 0..1, 10).await;
        group.store(&topic, 0, "2").await;
        cluster.as_sandbox().drop_offsets_before(&topic, 0, 6).unwrap();

        let unset = group.config("a", &[]).offset_reset(None);
        for config in [unset, group.config("a", &[("on.gap", "stop")])] {
            let (consumer, mut stream) = open(config, &topic).await.unwrap();
            let error = stream.next_record().await.unwrap_err();
            assert!(matches!(error, Error::Client(client::Error::OffsetOutOfRange { .. })));
            assert_mentions(&error, &["2 to 5"]);
            consumer.close().await.unwrap();
        }

        let (_a, mut stream) = group.open("a", &topic, &[]).await;
        let gap = stream.next_chunk().await.unwrap().unwrap().chunk.gap.unwrap();
        assert_eq!(
            (gap.offsets().start, gap.offsets().end, gap.cause()),
            (2, 6, Some(LossCause::Deleted))
        );
        assert_eq!(take(&mut stream, 4).await, [6, 7, 8, 9]);
    });
}

#[test]
fn an_offset_of_an_earlier_topic_is_refused_with_dual_commit() {
    run(async || {
        let cluster = &Cluster::sandbox(1);
        let (group, topic) = (Group::new(cluster), cluster.create_topic(1).await);
        produce(cluster, &topic, 0..1, 5).await;
        let a = group.join("a", &topic, &[KAFKA]).await;
        a.wait_for(&topic, 0, 4).await;
        a.close().await;

        recreate(cluster, &topic);
        let error = open(group.config("a", &[KAFKA]), &topic).await.unwrap_err();
        assert_mentions(&error, &["earlier topic", "resetting", "offsets.storage=kafka"]);

        let beginning = [(TopicPartition::new(&*topic, 0), 0)].into();
        admin(cluster, &[KAFKA]).await.set_offsets(&group.name, &beginning).await.unwrap();
        let (_a, mut stream) = group.open("a", &topic, &[KAFKA]).await;
        assert_eq!(take(&mut stream, 1).await, [0]);
    });
}

#[test]
fn a_topic_recreated_during_a_cut_gets_no_commit_of_the_earlier_ones_offsets() {
    run(async || {
        let cluster = &Cluster::sandbox(1);
        let (group, topic) = (Group::new(cluster), cluster.create_topic(1).await);
        let (proxy, address) = zookeeper_proxy(cluster);
        produce(cluster, &topic, 0..1, 5).await;
        let settings = [("zookeeper.connect", &*address), ("auto.commit.interval.ms", "600000")];
        let (consumer, mut stream) = group.open("a", &topic, &settings).await;
        take(&mut stream, 2).await;
        stream.commit_all_lent().await.unwrap();
        take(&mut stream, 2).await;

        proxy.refuse();
        recreate(cluster, &topic);
        proxy.heal().unwrap();
        wait_until("it has left", async || group.members().await.is_empty()).await;
        assert_mentions(&consumer.close().await.unwrap_err(), &["earlier topic"]);
        assert_eq!(group.stored(&topic, 0).await.unwrap(), "2");
        let error = open(group.config("a", &[]), &topic).await.unwrap_err();
        assert_mentions(&error, &["earlier topic"]);
    });
}

/// The new topic is the longer, so that an offset of the earlier one is in range.
fn recreate(cluster: &Cluster, topic: &str) {
    let sandbox = cluster.as_sandbox();
    sandbox.delete_topic(topic).unwrap();
    sandbox.create_topic(topic, 1).unwrap();
    sandbox.append(topic, 0, ["new"; 20]).unwrap();
}

#[test]
fn a_compacted_log_is_committed_after_its_last_offset() {
    run(async || {
        let cluster = &Cluster::sandbox(1);
        let (group, topic) = (Group::new(cluster), cluster.create_topic(1).await);
        let mut set = MessageSetBuilder::new();
        for offset in [0, 1, 5, 9] {
            set.push(offset, Some(b"key"), Some(b"value")).unwrap();
        }
        let set = set.finish(Codec::None).unwrap();
        cluster.as_sandbox().append_raw(&topic, 0, set.as_bytes()).unwrap();

        let a = group.join("a", &topic, &[]).await;
        a.wait_for(&topic, 0, 9).await;
        a.close().await;
        assert_eq!(group.delivered(&topic, 0), [0, 1, 5, 9]);
        assert_eq!(group.stored(&topic, 0).await.unwrap(), "10");
    });
}

/// Kafka 0.8 answers so when an empty segment gets its first record during the request.
#[test]
fn a_member_finds_its_first_position_through_an_unknown_error() {
    run(async || {
        let cluster = &Cluster::sandbox(1);
        let (group, topic) = (Group::new(cluster), cluster.create_topic(1).await);
        produce(cluster, &topic, 0..1, 3).await;
        cluster.as_sandbox().intercept(ApiKey::Offsets, 2, Fault::Error(ErrorCode::UNKNOWN));
        let (_a, mut stream) = group.open("a", &topic, &[]).await;
        assert_eq!(take(&mut stream, 3).await, [0, 1, 2]);
        assert_eq!(cluster.as_sandbox().pending_faults(), 0);
    });
}

#[test]
fn a_commit_to_kafka_outlasts_a_coordinator_that_moves_or_loses_its_reply() {
    run(async || {
        let cluster = &Cluster::sandbox(1);
        let (group, topic) = (Group::new(cluster), cluster.create_topic(1).await);
        let sandbox = cluster.as_sandbox();
        produce(cluster, &topic, 0..1, 3).await;
        sandbox.intercept(
            ApiKey::OffsetFetch,
            1,
            Fault::Error(ErrorCode::OFFSETS_LOAD_IN_PROGRESS),
        );
        let settings = [KAFKA_ALONE, &[("retry.backoff.ms", "5")]].concat();
        let (_a, mut stream) = group.open("a", &topic, &settings).await;
        take(&mut stream, 3).await;

        let moved = Fault::Error(ErrorCode::NOT_COORDINATOR_FOR_CONSUMER);
        for fault in [moved, Fault::Cut, Fault::LoseReply] {
            sandbox.intercept(ApiKey::OffsetCommit, 1, fault);
        }
        stream.commit_all_lent().await.unwrap();
        assert_eq!(sandbox.pending_faults(), 0);
        assert_eq!(sandbox.offset_in_kafka(&group.name, &topic, 0), Some(3));
    });
}

/// A broker expires an offset a day after the time in its record, so at once if that is 0.
#[test]
#[ignore = "needs real servers"]
fn an_offset_in_kafka_gets_the_brokers_time() {
    run(async || {
        let cluster = Cluster::real().await;
        let (group, topic) = (Group::new(cluster), cluster.create_topic(1).await);
        let before = SystemTime::now() - Duration::from_secs(1);
        let _a = group.join("a", &topic, KAFKA_ALONE).await;

        let (_reader, mut log) = Group::new(cluster).open("a", "__consumer_offsets", &[]).await;
        let millis = loop {
            let record = log.next_record().await.unwrap().unwrap();
            if String::from_utf8_lossy(record.key.unwrap()).contains(&group.name) {
                break u64::from_be_bytes(*record.value.unwrap().last_chunk().unwrap());
            }
        };
        let stamped = UNIX_EPOCH + Duration::from_millis(millis);
        assert!((before..=SystemTime::now()).contains(&stamped), "{millis}");
    });
}

async fn in_kafka(cluster: &Cluster, group: &str, topic: &str) -> Option<i64> {
    let (admin, partitions) = (admin(cluster, KAFKA_ALONE).await, [TopicPartition::new(topic, 0)]);
    let stored = admin.stored_offsets(group, &partitions).await.unwrap();
    admin.close().await;
    stored.into_values().next()
}
