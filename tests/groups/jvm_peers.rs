//! Handing partitions and offsets to and from a JVM member.

use super::support::{Group, KAFKA_ALONE, Pairs, produce, take};
use crate::harness::jvm::{self, Subscription};
use crate::harness::{Cluster, Process, Signal, wait_until};
use crate::on_both;
use crate::program::support::on_zookeeper;

on_both!(
    ignore = "needs Java";
    each_resumes_at_the_others_commit_in_zookeeper,
    each_resumes_at_the_others_commit_in_kafka,
    a_member_that_was_suspended_wakes_a_peer_that_gave_up_on_it,
);

const LONG_SESSION: (&str, &str) = ("zookeeper.session.timeout.ms", "60000");

async fn each_resumes_at_the_others_commit_in_zookeeper(cluster: &Cluster) {
    each_resumes_at_the_others_commit(cluster, &[]).await;
}

async fn each_resumes_at_the_others_commit_in_kafka(cluster: &Cluster) {
    each_resumes_at_the_others_commit(cluster, KAFKA_ALONE).await;
}

async fn each_resumes_at_the_others_commit(cluster: &Cluster, storage: Pairs<'_>) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(1).await);
    produce(cluster, &topic, 0..1, 10).await;
    let (ours, mut stream) = group.open("a", &topic, storage).await;
    take(&mut stream, 4).await;
    stream.commit_all_lent().await.unwrap();
    ours.close().await.unwrap();

    let (topics, settings) = ([(&*topic, 1)], [storage, &[LONG_SESSION]].concat());
    let mut theirs =
        jvm::Consumer::join(cluster, &group.name, Subscription::Topics(&topics), &settings).await;
    theirs.wait_for(6).await;
    let offsets = Vec::from_iter(theirs.leave().await.iter().map(|record| record.offset));
    assert_eq!(offsets, [4, 5, 6, 7, 8, 9]);

    produce(cluster, &topic, 0..1, 2).await;
    let (_ours, mut stream) = group.open("a", &topic, storage).await;
    assert_eq!(take(&mut stream, 2).await, [10, 11]);
    assert_eq!(group.stored(&topic, 0).await.is_some(), storage.is_empty());
}

async fn a_member_that_was_suspended_wakes_a_peer_that_gave_up_on_it(cluster: &Cluster) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(3).await);
    let (key, value) = LONG_SESSION;
    let arguments =
        format!("consume -G {} -t {topic} -X consumer.id=b -X {key}={value}", group.name);
    let mut ours = Process::spawn(&mut on_zookeeper(cluster, &arguments));
    let (topics, settings) = ([(&*topic, 2)], [("consumer.id", "c"), LONG_SESSION]);
    let mut theirs =
        jvm::Consumer::join(cluster, &group.name, Subscription::Topics(&topics), &settings).await;
    let leaver = group.join("a", &topic, &[]).await;
    group.wait_for_owners(&topic, &["a-0", "b-0", "c-0"]).await;

    // The exit gives the JVM a partition that the suspended member holds.
    ours.signal(Signal::Stop);
    leaver.close().await;
    wait_until("the JVM gives up", async || theirs.gave_up()).await;
    ours.signal(Signal::Cont);

    group.wait_for_owners(&topic, &["b-0", "c-0", "c-1"]).await;
    produce(cluster, &topic, 1..3, 1).await;
    theirs.wait_for(2).await;
}
