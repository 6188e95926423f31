//! Which streams a member has, and what becomes of the partitions of one that is dropped.

use std::collections::BTreeSet;

use kafka08::consumer::{Consumer, Error, MessageStream};

use super::support::{Group, assert_mentions, produce, take};
use crate::harness::jvm::{self, Subscription};
use crate::harness::{Cluster, run, wait_until};
use crate::on_both;

on_both!(
    streams_come_in_the_order_in_which_they_were_asked_for,
    one_stream_reads_several_topics,
    another_stream_of_the_topic_takes_over_with_the_record_that_was_not_done,
    a_topic_with_no_stream_left_goes_to_other_members_and_fails_a_drain_without_them,
    a_member_with_no_stream_left_leaves_its_group,
    with_round_robin_a_topic_with_no_stream_left_is_an_error,
);

/// The topic, partition and offset of the next `count` records.
async fn places(stream: &mut MessageStream, count: usize) -> BTreeSet<(String, i32, i64)> {
    let mut places = BTreeSet::new();
    for _ in 0..count {
        let record = stream.next_record().await.unwrap().unwrap();
        assert!(places.insert((record.topic.to_owned(), record.partition, record.offset)));
    }
    places
}

/// Two topics of one partition, in the order of their names, and a member that has not subscribed.
async fn member_of_two(
    cluster: &Cluster,
    group: &Group,
    strategy: &str,
) -> ([String; 2], Consumer) {
    let topics = [cluster.create_topic(1).await, cluster.create_topic(1).await];
    let config = group.config("a", &[("partition.assignment.strategy", strategy)]);
    (topics, Consumer::connect(config).await.unwrap())
}

async fn streams_come_in_the_order_in_which_they_were_asked_for(cluster: &Cluster) {
    let ([first, second], mut consumer) =
        member_of_two(cluster, &Group::new(cluster), "range").await;
    let mut streams = consumer.create_message_streams([(&second, 2), (&first, 1)]).await.unwrap();
    let topics = Vec::from_iter(streams.iter().map(|stream| stream.topic().unwrap()));
    assert_eq!(topics, [&second, &second, &first]);
    for (index, topic) in [(0, second), (2, first)] {
        produce(cluster, &topic, 0..1, 1).await;
        assert_eq!(places(&mut streams[index], 1).await, [(topic, 0, 0)].into());
    }
}

async fn one_stream_reads_several_topics(cluster: &Cluster) {
    let (topics, mut consumer) = member_of_two(cluster, &Group::new(cluster), "range").await;
    let mut stream = consumer.create_message_stream(&topics).await.unwrap();
    for topic in &topics {
        produce(cluster, topic, 0..1, 1).await;
    }
    assert_eq!(places(&mut stream, 2).await, topics.map(|topic| (topic, 0, 0)).into());
}

async fn another_stream_of_the_topic_takes_over_with_the_record_that_was_not_done(
    cluster: &Cluster,
) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(3).await);
    produce(cluster, &topic, 0..3, 3).await;
    let mut consumer = Consumer::connect(group.config("a", &[])).await.unwrap();
    let mut streams = consumer.create_message_streams([(&topic, 3)]).await.unwrap();
    assert_eq!(take(&mut streams[1], 2).await, [0, 1]);
    let mut stream = streams.remove(0);
    drop(streams);

    let all = (0..3).flat_map(|partition| (0..3).map(move |offset| (partition, offset)));
    let expected =
        all.filter(|place| *place != (1, 0)).map(|(p, offset)| (topic.clone(), p, offset));
    assert_eq!(places(&mut stream, 8).await, expected.collect());
}

async fn a_topic_with_no_stream_left_goes_to_other_members_and_fails_a_drain_without_them(
    cluster: &Cluster,
) {
    let group = Group::new(cluster);
    let ([kept, dropped], mut consumer) = member_of_two(cluster, &group, "range").await;
    produce(cluster, &dropped, 0..1, 1).await;
    let mut stream =
        consumer.create_message_streams([(&kept, 1), (&dropped, 1)]).await.unwrap().remove(0);
    let _of_another_topic = group.join("c", &kept, &[]).await;
    let target = consumer.drain_target().await.unwrap();
    assert_mentions(&target.reached().await.unwrap_err(), &[&format!("{dropped}/0"), "dropped"]);

    // By its name, the first member would have precedence.
    let other = group.join("b", &dropped, &[]).await;
    other.wait_for(&dropped, 0, 0).await;
    other.commit().await;
    target.reached().await.unwrap();
    produce(cluster, &kept, 0..1, 1).await;
    assert_eq!(take(&mut stream, 1).await, [0]);
}

async fn a_member_with_no_stream_left_leaves_its_group(cluster: &Cluster) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(1).await);
    produce(cluster, &topic, 0..1, 3).await;
    let (consumer, mut stream) = group.open("a", &topic, &[]).await;
    let other = group.join("b", &topic, &[]).await;
    assert_eq!(take(&mut stream, 2).await, [0, 1]);
    drop(stream);

    other.wait_for(&topic, 0, 2).await;
    assert_eq!(other.delivered(&topic, 0), [1, 2]);
    assert_eq!(group.members().await, ["b"]);
    consumer.close().await.unwrap();
}

async fn with_round_robin_a_topic_with_no_stream_left_is_an_error(cluster: &Cluster) {
    let group = Group::new(cluster);
    let ([kept, dropped], mut consumer) = member_of_two(cluster, &group, "roundrobin").await;
    let mut stream =
        consumer.create_message_streams([(&kept, 1), (&dropped, 1)]).await.unwrap().remove(0);
    let error = stream.next_record().await.unwrap_err();
    assert!(matches!(error, Error::Invalid(_)));
    assert_mentions(&error, &[&dropped, "round-robin"]);
    wait_until("it has left", async || group.members().await.is_empty()).await;
}

#[test]
#[ignore = "needs real servers"]
fn a_jvm_member_takes_a_topic_whose_last_stream_was_dropped() {
    run(async || {
        let cluster = Cluster::real().await;
        let group = Group::new(cluster);
        let ([kept, dropped], mut consumer) = member_of_two(cluster, &group, "range").await;
        let mut streams =
            consumer.create_message_streams([(&kept, 1), (&dropped, 1)]).await.unwrap();
        let topics = Subscription::Topics(&[(&dropped, 1)]);
        let mut theirs =
            jvm::Consumer::join(cluster, &group.name, topics, &[("consumer.id", "b")]).await;
        produce(cluster, &dropped, 0..1, 1).await;
        streams.pop();
        assert_eq!(theirs.wait_for(1).await[0].offset, 0);
    });
}
