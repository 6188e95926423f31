//! `topic create`, and finding the brokers through ZooKeeper.

use super::support::*;
use crate::harness::{Cluster, run};
use crate::on_both;

on_both!(a_created_topic_is_usable_at_once_through_zookeeper, an_impossible_topic_is_refused);

async fn a_created_topic_is_usable_at_once_through_zookeeper(cluster: &Cluster) {
    let topic = cluster.unique("created");
    let call = |arguments: String| on_zookeeper(cluster, &arguments);
    ended(call(format!("topic create {topic} --partitions 3"))).await.text();
    assert_eq!(cluster.leader(&topic, 2).await, Some(0));
    ended_with_input(call(format!("produce -t {topic} -p 2")), b"a\n").await.text();
    assert_eq!(ended(call(format!("consume -t {topic} -e -f %p%s"))).await.text(), "2a");
    assert!(ended(call(format!("metadata -t {topic}"))).await.text().contains(cluster.brokers()));
    ended(call(format!("topic create {topic}"))).await.assert(1, "already exists");
}

async fn an_impossible_topic_is_refused(cluster: &Cluster) {
    let topic = cluster.unique("refused");
    for (rest, notice) in
        [(" --replicas 2", "live brokers"), (" --partitions 0", "from 1"), ("/a", "/a")]
    {
        ended(on_zookeeper(cluster, &format!("topic create {topic}{rest}")))
            .await
            .assert(2, notice);
    }
    assert_eq!(cluster.znodes().get(&format!("/brokers/topics/{topic}")).await, None);
}

#[test]
fn a_missing_chroot_and_an_unreachable_zookeeper_are_named() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let connect = cluster.zookeeper();
        ended(kafka08(&format!("metadata --zookeeper {connect}/nowhere")))
            .await
            .assert(1, "/nowhere");
        cluster.as_sandbox().stop_zookeeper();
        let call = on_zookeeper(&cluster, "metadata -X zookeeper.connection.timeout.ms=200");
        ended(call).await.assert(1, &format!("cannot reach ZooKeeper at {connect}"));
    });
}
