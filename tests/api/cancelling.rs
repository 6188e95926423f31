//! Drops each kind of future half way, and finds what its documentation says.
//!
//! Cancelled reads of a stream and of a partition reader are tested beside those.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::FutureExt;
use kafka08::consumer::{NewTopic, OffsetReset};
use kafka08::receiver::archive::Verifier;
use kafka08::testkit::Proxy;
use kafka08::{Admin, Consumer, ConsumerConfig, Producer, ProducerConfig, TopicPartition};
use kafka08_receiver::log;

use crate::client::support::*;
use crate::harness::{Cluster, wait_for, wait_until};
use crate::on_both;

on_both!(
    a_cancelled_request_leaves_no_reply_for_the_next,
    a_cancelled_send_sends_nothing_and_a_cancelled_flush_stops_nothing,
    cancelled_commits_and_a_cancelled_close_go_on,
    a_cancelled_subscription_leaves_the_group,
    cancelled_administration_can_be_repeated,
    a_receiver_loses_nothing_to_cancelled_calls,
    a_cancelled_verification_can_be_repeated,
);

/// Lets `future` run for as long as `proxy` holds back what it waits for, and drops it.
async fn cancel(proxy: &Proxy, future: impl Future) {
    proxy.black_hole();
    assert!(tokio::time::timeout(Duration::from_millis(30), future).await.is_err());
    proxy.heal().unwrap();
}

/// A partition with ten records, and the settings of a new group behind a proxy.
async fn group(cluster: &Cluster) -> (TopicPartition, Proxy, ConsumerConfig) {
    let (partition, proxy) =
        (new_partition(cluster).await, Proxy::start(cluster.zookeeper()).unwrap());
    write(cluster, &partition, &numbers(0..10)).await;
    let config = ConsumerConfig::new(proxy.address(), cluster.unique("group"));
    (partition, proxy, config.offset_reset(Some(OffsetReset::Smallest)).auto_commit(false))
}

async fn wait_for_stored(cluster: &Cluster, group: &str, partition: &TopicPartition, offset: i64) {
    let path = format!("/consumers/{group}/offsets/{partition}");
    let is_stored = async || cluster.znodes().get(&path).await == Some(offset.to_string());
    wait_until(&format!("{offset} is stored"), is_stored).await;
}

async fn wait_for_members(cluster: &Cluster, group: &str, count: usize) {
    let path = format!("/consumers/{group}/ids");
    let has_them = async || cluster.znodes().children(&path).await.len() == count;
    wait_until(&format!("the group has {count} members"), has_them).await;
}

async fn a_cancelled_request_leaves_no_reply_for_the_next(cluster: &Cluster) {
    let (partitions, (proxy, config)) = ([new_partition(cluster).await], behind_proxy(cluster));
    let client = connect(cluster, config.retry_backoff(Duration::from_secs(600)));
    client.metadata().await.unwrap();
    cancel(&proxy, client.metadata()).await;
    cancel(&proxy, client.held_offsets(&partitions)).await;
    cancel(&proxy, client.partitions(&partitions[0].topic)).await;
    // With that back-off, a fault would not be retried in time.
    assert_eq!(client.held_offsets(&partitions).await.unwrap()[&partitions[0]], 0..0);
}

async fn a_cancelled_send_sends_nothing_and_a_cancelled_flush_stops_nothing(cluster: &Cluster) {
    let (partition, (proxy, config)) = (new_partition(cluster).await, behind_proxy(cluster));
    let lingering = ProducerConfig::default().linger(Duration::from_secs(600));
    let producer = Producer::new(connect(cluster, config), lingering).unwrap();
    cancel(&proxy, producer.send(record_for(&partition).value("cancelled"))).await;
    let mut delivery = producer.send(record_for(&partition).value("sent")).await.unwrap();
    cancel(&proxy, delivery.settled()).await;
    cancel(&proxy, producer.flush()).await;
    delivery.await.unwrap();
    assert_eq!(contents(cluster, &partition).await, ["sent"]);
}

async fn cancelled_commits_and_a_cancelled_close_go_on(cluster: &Cluster) {
    let (partition, proxy, config) = group(cluster).await;
    let group = config.group_id.clone();
    cancel(&proxy, Consumer::connect(config.clone())).await;
    let mut consumer = Consumer::connect(config).await.unwrap();
    let mut events = consumer.rebalance_events();
    cancel(&proxy, events.next()).await;
    let mut stream =
        consumer.create_message_streams([(&*partition.topic, 1)]).await.unwrap().remove(0);
    assert!(events.next().await.is_some());

    stream.next_record().await.unwrap();
    cancel(&proxy, stream.commit_all_lent()).await;
    wait_for_stored(cluster, &group, &partition, 1).await;
    let lease = stream.next_chunk().await.unwrap().unwrap().lease;
    lease.mark_range_done(1..2).unwrap();
    cancel(&proxy, consumer.commit_done()).await;
    wait_for_stored(cluster, &group, &partition, 2).await;
    lease.mark_range_done(2..3).unwrap();
    cancel(&proxy, lease.commit_done()).await;
    wait_for_stored(cluster, &group, &partition, 3).await;

    let target = consumer.drain_target().await.unwrap();
    cancel(&proxy, target.reached()).await;
    lease.mark_all_done_before(10);
    cancel(&proxy, consumer.close()).await;
    target.reached().await.unwrap();
    wait_for_members(cluster, &group, 0).await;
}

async fn a_cancelled_subscription_leaves_the_group(cluster: &Cluster) {
    let (partition, _proxy, config) = group(cluster).await;
    let (group, topics) = (config.group_id.clone(), [(&*partition.topic, 1)]);
    let mut consumer = Consumer::connect(config).await.unwrap();
    let mut subscribing = Box::pin(consumer.create_message_streams(topics));
    assert!((&mut subscribing).now_or_never().is_none());
    wait_for_members(cluster, &group, 1).await;
    drop(subscribing);
    wait_for_members(cluster, &group, 0).await;
    assert!(consumer.create_message_streams(topics).await.is_err());
}

async fn cancelled_administration_can_be_repeated(cluster: &Cluster) {
    let (partition, proxy, config) = group(cluster).await;
    let (group, offsets) = (config.group_id.clone(), BTreeMap::from([(partition, 7)]));
    cancel(&proxy, Admin::connect(config.clone())).await;
    let admin = Admin::connect(config).await.unwrap();
    let topic = NewTopic::new(cluster.unique("topic"), 1, 1);
    cancel(&proxy, admin.create_topic(&topic)).await;
    admin.create_topic(&topic).await.unwrap();
    cancel(&proxy, admin.set_offsets(&group, &offsets)).await;
    admin.set_offsets(&group, &offsets).await.unwrap();
    cancel(&proxy, admin.describe_group(&group)).await;
    assert_eq!(admin.group_offsets(&group).await.unwrap(), offsets);
    admin.close().await;
}

async fn a_receiver_loses_nothing_to_cancelled_calls(cluster: &Cluster) {
    let ((partition, proxy, config), log) = (group(cluster).await, tempfile::tempdir().unwrap());
    let start = || {
        kafka08::create_stream("", "", [(&*partition.topic, 1)])
            .configure(|receiver| receiver.consumer(config.clone()))
            .batch_interval(Duration::from_millis(50))
            .write_ahead_log(log.path())
            .start()
    };
    cancel(&proxy, start()).await;

    let (mut receiver, mut offsets, mut taken) = (start().await.unwrap(), Vec::new(), Vec::new());
    while offsets.len() < 10 {
        let polled = wait_for("there is a batch", async || receiver.next_batch().now_or_never());
        let batch = polled.await.unwrap().unwrap();
        offsets.extend(batch.records().map(|record| record.unwrap().offset));
        taken.push(batch);
    }
    assert_eq!(offsets, Vec::from_iter(0..10));
    drop(taken);
    cancel(&proxy, receiver.stop()).await;
    wait_for_members(cluster, &config.group_id, 0).await;

    let mut receiver = start().await.unwrap();
    receiver.wind_down();
    let mut batches = Vec::new();
    while let Some(batch) = receiver.next_batch().await.unwrap() {
        batches.push(batch);
    }
    assert_eq!(batches.iter().map(|batch| batch.len()).sum::<u64>(), 10);
    let _ = batches.pop().unwrap().ack().now_or_never();
    receiver.stop().await.unwrap();
    assert!(matches!(log::check(log.path()).unwrap().records, 0 | 10));
}

async fn a_cancelled_verification_can_be_repeated(cluster: &Cluster) {
    let (partition, (proxy, config)) = (new_partition(cluster).await, behind_proxy(cluster));
    write(cluster, &partition, &numbers(0..3)).await;
    let folder = tempfile::tempdir().unwrap();
    let verifier = Verifier::new(connect(cluster, config), [&*partition.topic]);
    cancel(&proxy, verifier.run([folder.path()], drop)).await;
    let report = verifier.run([folder.path()], drop).await.unwrap();
    assert_eq!(report.partitions[&partition].missing, 3);
}
