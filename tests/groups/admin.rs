//! Creating topics, and looking at and changing groups from outside.

use std::collections::BTreeMap;
use std::time::Duration;

use kafka08::client::{NewRecord, TopicPartition};
use kafka08::consumer::{Error, NewTopic};
use kafka08::protocol::{ApiKey, ErrorCode};
use kafka08::testkit::{Fault, Matcher};
use tokio::time::timeout;

use super::support::{Group, admin, assert_mentions, produce, producer, take, zookeeper_proxy};
use crate::harness::{Cluster, run};
use crate::on_both;

on_both!(
    a_created_topic_has_leaders_and_its_settings,
    a_topic_that_cannot_be_created_changes_nothing,
    a_topic_whose_creation_went_unanswered_is_not_reported_as_existing,
    a_group_is_described_without_joining_it,
    offsets_are_set_only_while_the_group_has_no_members,
    offsets_that_cannot_be_right_are_refused_whole,
    a_drain_is_reached_once_the_group_has_committed_the_ends,
);

async fn a_created_topic_has_leaders_and_its_settings(cluster: &Cluster) {
    let (admin, name) = (admin(cluster, &[]).await, cluster.unique("created"));
    let mut topic = NewTopic::new(&name, 3, 1);
    topic.config.insert("max.message.bytes".to_owned(), "100".to_owned());
    admin.create_topic(&topic).await.unwrap();

    assert_eq!(cluster.leader(&name, 2).await, Some(0));
    assert_eq!(admin.partitions(&name).await.unwrap().len(), 3);
    assert!(admin.topics().await.unwrap().contains(&name));
    let producer = producer(cluster);
    producer.send(NewRecord::to(&name).value(&[0; 200])).await.unwrap();
    assert_mentions(&producer.flush().await.unwrap_err().into(), &["MessageSizeTooLarge"]);
}

async fn a_topic_that_cannot_be_created_changes_nothing(cluster: &Cluster) {
    let (admin, existing) = (admin(cluster, &[]).await, cluster.create_topic(1).await);
    let new = cluster.unique("refused");
    let refused = [
        (NewTopic::new(&existing, 2, 1), "already exists"),
        (NewTopic::new(&new, 0, 1), "partitions"),
        (NewTopic::new(&new, 1, 2), "live brokers"),
        (NewTopic::new("a/b", 1, 1), "not a valid name"),
    ];
    for (topic, reason) in refused {
        assert_mentions(&admin.create_topic(&topic).await.unwrap_err(), &[reason]);
    }
    assert_eq!(admin.partitions(&existing).await.unwrap().len(), 1);
    assert_mentions(&admin.partitions(&new).await.unwrap_err(), &["no topic", &new]);
}

async fn a_topic_whose_creation_went_unanswered_is_not_reported_as_existing(cluster: &Cluster) {
    let (proxy, address) = zookeeper_proxy(cluster);
    let admin = admin(cluster, &[("zookeeper.connect", &address)]).await;
    proxy.lose_reply_to(r#""partitions""#);
    admin.create_topic(&NewTopic::new(cluster.unique("created"), 1, 1)).await.unwrap();
    assert!(proxy.connections() > 1, "no reply was lost");
}

async fn a_group_is_described_without_joining_it(cluster: &Cluster) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(2).await);
    produce(cluster, &topic, 0..1, 5).await;
    let (consumer, mut stream) = group.open("a", &topic, &[]).await;
    take(&mut stream, 2).await;
    stream.commit_all_lent().await.unwrap();
    group.wait_for_stored(&topic, 1, "0").await;

    let admin = admin(cluster, &[]).await;
    assert!(admin.groups().await.unwrap().contains(&group.name));
    let described = admin.describe_group(&group.name).await.unwrap();
    let [member] = &described.members[..] else { panic!("{described:?}") };
    assert_eq!(member.id, consumer.id());
    assert_eq!(member.topics.clone().unwrap(), [(topic, 1)].into());
    let rows = described.partitions.iter().map(|p| (p.offset, p.end, p.lag(), p.owner.clone()));
    let owner = Some(format!("{}-0", consumer.id()));
    let expected = [(Some(2), Some(5), Some(3), owner.clone()), (Some(0), Some(0), Some(0), owner)];
    assert_eq!(Vec::from_iter(rows), expected);
}

async fn offsets_are_set_only_while_the_group_has_no_members(cluster: &Cluster) {
    let topic = cluster.create_topic(1).await;
    produce(cluster, &topic, 0..1, 5).await;
    let offsets = BTreeMap::from([(TopicPartition::new(&*topic, 0), 2)]);
    for storage in ["zookeeper", "kafka"] {
        let (group, settings) = (Group::new(cluster), [("offsets.storage", storage)]);
        let admin = admin(cluster, &settings).await;
        let a = group.join("a", &topic, &settings).await;
        a.wait_for(&topic, 0, 4).await;
        let refusal = admin.set_offsets(&group.name, &offsets).await.unwrap_err();
        assert!(matches!(refusal, Error::GroupActive { .. }), "{refusal}");
        assert_mentions(&refusal, &[a.consumer.id()]);
        assert_eq!(group.stored(&topic, 0).await.unwrap(), "0");

        a.close().await;
        admin.set_offsets(&group.name, &offsets).await.unwrap();
        assert_eq!(admin.group_offsets(&group.name).await.unwrap(), offsets);
        let (_a, mut stream) = group.open("a", &topic, &settings).await;
        assert_eq!(take(&mut stream, 1).await, [2]);
    }
}

async fn offsets_that_cannot_be_right_are_refused_whole(cluster: &Cluster) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(2).await);
    let admin = admin(cluster, &[]).await;
    let wrong =
        [(&*topic, 1, -5, "negative"), (&topic, 2, 0, "no partition"), ("x", 0, 0, "no topic")];
    for (name, partition, offset, reason) in wrong {
        let sound = (TopicPartition::new(&*topic, 0), 0);
        let offsets = BTreeMap::from([sound, (TopicPartition::new(name, partition), offset)]);
        assert_mentions(&admin.set_offsets(&group.name, &offsets).await.unwrap_err(), &[reason]);
    }
    assert_eq!(group.stored(&topic, 0).await, None);
}

async fn a_drain_is_reached_once_the_group_has_committed_the_ends(cluster: &Cluster) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(2).await);
    produce(cluster, &topic, 0..2, 3).await;
    let a = group.join("a", &topic, &[("auto.commit.interval.ms", "600000")]).await;
    let target = a.consumer.drain_target().await.unwrap();
    assert_eq!(Vec::from_iter(target.ends().values()), [&3, &3]);

    group.wait_for_deliveries(6).await;
    let early = timeout(Duration::from_millis(100), target.reached()).await;
    assert!(early.is_err(), "{early:?}");
    a.commit().await;
    target.reached().await.unwrap();
}

#[test]
fn the_ends_take_one_request_to_each_leader_and_a_fault_hides_only_its_own() {
    run(async || {
        let cluster = &Cluster::sandbox(2);
        let (group, sandbox) = (Group::new(cluster), cluster.as_sandbox());
        sandbox.create_topic("t", 6).unwrap();
        produce(cluster, "t", 0..6, 3).await;
        group.store("t", 0, "0").await;
        sandbox.remove_leader("t", 1).unwrap();
        let refusal = Fault::Error(ErrorCode::REQUEST_TIMED_OUT);
        sandbox.intercept(Matcher::api(ApiKey::Offsets).partition(2), 1, refusal);

        let described = admin(cluster, &[]).await.describe_group(&group.name).await.unwrap();
        let ends = Vec::from_iter(described.partitions.iter().map(|each| each.end));
        assert_eq!(ends, [Some(3), None, None, Some(3), Some(3), Some(3)]);
        assert_eq!(sandbox.requests()[&(ApiKey::Offsets as i16, 0)], 2);
    });
}
