//! Groups and their offsets.

use kafka08::client::TopicPartition;

use super::{is_before, join, next_value, on_real};
use crate::client::support::{new_partition, write};
use crate::harness::{Cluster, wait_until};

on_real!(
    members_share_partitions_and_hand_them_over,
    a_successor_goes_on_from_an_offset_in_zookeeper,
    a_successor_goes_on_from_an_offset_in_kafka,
);

const IN_KAFKA: [(&str, &str); 2] =
    [("offsets.storage", "kafka"), ("dual.commit.enabled", "false")];

async fn members_share_partitions_and_hand_them_over(cluster: &Cluster) {
    let (group, topic) = (cluster.unique("group"), cluster.create_topic(2).await);
    let (a, mut stream) = join(cluster, (&group, &topic), &[("consumer.id", "a")]).await.unwrap();
    let (b, _idle) = join(cluster, (&group, &topic), &[("consumer.id", "b")]).await.unwrap();
    let [first, second] = [0, 1].map(|number| TopicPartition::new(&*topic, number));
    let has_shared =
        async || a.assignment() == [first.clone()] && b.assignment() == [second.clone()];
    wait_until("each has one partition", has_shared).await;

    write(cluster, &second, &["b's"]).await;
    write(cluster, &first, &["a's"]).await;
    assert_eq!(next_value(&mut stream).await, "a's");
    b.close().await.unwrap();
    assert_eq!(next_value(&mut stream).await, "b's");
}

async fn a_successor_goes_on_from_an_offset_in_zookeeper(cluster: &Cluster) {
    assert_eq!(hand_over(cluster, &[]).await.as_deref(), Some("2"));
}

async fn a_successor_goes_on_from_an_offset_in_kafka(cluster: &Cluster) {
    if is_before("0.8.2") {
        let (group, topic) = (cluster.unique("group"), cluster.create_topic(1).await);
        let error = join(cluster, (&group, &topic), &IN_KAFKA).await.unwrap_err().to_string();
        assert!(error.contains("offsets.storage=kafka needs Kafka 0.8.2"), "{error}");
    } else {
        assert_eq!(hand_over(cluster, &IN_KAFKA).await, None);
    }
}

/// Has two members read a record each, and returns the offset that is then in ZooKeeper.
async fn hand_over(cluster: &Cluster, settings: &[(&str, &str)]) -> Option<String> {
    let (group, partition) = (cluster.unique("group"), new_partition(cluster).await);
    write(cluster, &partition, &["a", "b"]).await;
    for value in ["a", "b"] {
        let (member, mut stream) =
            join(cluster, (&group, &partition.topic), settings).await.unwrap();
        assert_eq!(next_value(&mut stream).await, value);
        stream.commit_all_lent().await.unwrap();
        member.close().await.unwrap();
    }
    cluster.znodes().get(&format!("/consumers/{group}/offsets/{}/0", partition.topic)).await
}
