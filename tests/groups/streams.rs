//! Reading a stream: timeouts, pauses, cancellation, and streams that are not read.

use std::time::Duration;

use futures::FutureExt;
use kafka08::client::TopicPartition;
use kafka08::consumer::{Consumer, Error};

use super::support::{Group, produce, take};
use crate::harness::{Cluster, wait_for};
use crate::on_both;

on_both!(
    a_stream_that_timed_out_can_be_read_again,
    a_paused_partition_goes_on_where_it_stopped,
    a_pause_outlasts_a_rebalance,
    cancelling_a_read_loses_nothing,
    records_and_chunks_can_be_read_in_turn,
    a_stream_that_is_not_read_holds_up_no_other,
);

async fn a_stream_that_timed_out_can_be_read_again(cluster: &Cluster) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(1).await);
    let (_a, mut stream) = group.open("a", &topic, &[("consumer.timeout.ms", "50")]).await;
    for _ in 0..2 {
        let error = stream.next_record().await.unwrap_err();
        assert!(matches!(error, Error::Timeout(after) if after == Duration::from_millis(50)));
    }
    produce(cluster, &topic, 0..1, 1).await;
    let read = async || stream.next_record().await.ok().map(|record| record.unwrap().offset);
    assert_eq!(wait_for("the record comes", read).await, 0);
}

async fn a_paused_partition_goes_on_where_it_stopped(cluster: &Cluster) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(2).await);
    let paused = TopicPartition::new(&*topic, 0);
    produce(cluster, &topic, 0..1, 5).await;
    let (consumer, mut stream) = group.open("a", &topic, &[]).await;
    assert_eq!(take(&mut stream, 2).await, [0, 1]);

    consumer.pause(&paused);
    for _ in 0..2 {
        produce(cluster, &topic, 0..2, 1).await;
        assert_eq!(stream.next_record().await.unwrap().unwrap().partition, 1);
    }
    consumer.resume(&paused);
    assert_eq!(take(&mut stream, 5).await, [2, 3, 4, 5, 6]);
}

async fn a_pause_outlasts_a_rebalance(cluster: &Cluster) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(2).await);
    let paused = TopicPartition::new(&*topic, 1);
    let a = group.join("a", &topic, &[]).await;
    a.consumer.pause(&paused);
    let b = group.join("b", &topic, &[]).await;
    produce(cluster, &topic, 1..2, 1).await;
    b.wait_for(&topic, 1, 0).await;
    b.close().await;
    group.wait_for_owners(&topic, &["a-0", "a-0"]).await;

    for offset in 0..2 {
        produce(cluster, &topic, 0..2, 1).await;
        a.wait_for(&topic, 0, offset).await;
    }
    assert!(a.delivered(&topic, 1).is_empty());
    a.consumer.resume(&paused);
    a.wait_for(&topic, 1, 2).await;
    assert_eq!(group.delivered(&topic, 1), [0, 1, 2]);
}

async fn cancelling_a_read_loses_nothing(cluster: &Cluster) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(1).await);
    produce(cluster, &topic, 0..1, 100).await;
    let (_a, mut stream) = group.open("a", &topic, &[("fetch.message.max.bytes", "200")]).await;
    let mut offsets = Vec::new();
    while offsets.last() != Some(&99) {
        match stream.next_record().now_or_never() {
            Some(record) => offsets.push(record.unwrap().unwrap().offset),
            None => tokio::task::yield_now().await,
        }
    }
    assert_eq!(offsets, Vec::from_iter(0..100));
}

async fn records_and_chunks_can_be_read_in_turn(cluster: &Cluster) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(1).await);
    produce(cluster, &topic, 0..1, 5).await;
    let (_a, mut stream) = group.open("a", &topic, &[]).await;
    assert_eq!(take(&mut stream, 2).await, [0, 1]);
    let rest = stream.next_chunk().await.unwrap().unwrap();
    assert_eq!(Vec::from_iter(rest.chunk.records().map(|record| record.offset)), [2, 3, 4]);

    produce(cluster, &topic, 0..1, 1).await;
    assert_eq!(take(&mut stream, 1).await, [5]);
}

async fn a_stream_that_is_not_read_holds_up_no_other(cluster: &Cluster) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(2).await);
    produce(cluster, &topic, 0..2, 200).await;
    let settings = [("fetch.message.max.bytes", "500"), ("queued.max.message.chunks", "1")];
    let mut consumer = Consumer::connect(group.config("a", &settings)).await.unwrap();
    let mut streams = consumer.create_message_streams([(&topic, 2)]).await.unwrap();

    assert_eq!(take(&mut streams[0], 1).await, [0]);
    assert_eq!(take(&mut streams[1], 200).await, Vec::from_iter(0..200));
    assert_eq!(take(&mut streams[0], 199).await, Vec::from_iter(1..200));
}
