//! Finding groups and their offsets in either store, and describing topics.

use std::collections::BTreeMap;

use kafka08::client::TopicPartition;
use kafka08::consumer::{Error, NewTopic};
use kafka08::protocol::{ApiKey, ErrorCode};
use kafka08::testkit::{Fault, Matcher};

use super::support::{Group, admin, assert_mentions, produce};
use crate::harness::{Cluster, run};
use crate::on_both;

on_both!(a_group_with_no_nodes_is_found_in_kafka, a_topic_is_described_with_its_settings);

/// Commits as kafka-python does: to the coordinator, with nothing in ZooKeeper.
pub(crate) async fn commit_to_kafka(cluster: &Cluster, group: &str, topic: &str, offset: i64) {
    use kafka08::protocol::api::*;
    let brokers = kafka08::Cluster::new(cluster.brokers(), Default::default()).unwrap();
    crate::harness::wait_until("the coordinator takes the commit", async || {
        let found = brokers
            .call_any(ConsumerMetadataRequest { group: group.into(), ..<_>::default() })
            .await;
        let Some(address) = kafka08::client::Address::of(&found.unwrap().coordinator) else {
            return false;
        };
        let (timestamp, metadata) = (-1, Some(String::new()));
        let commit =
            CommitPartition { partition: 0, offset, timestamp, metadata, ..<_>::default() };
        let request = OffsetCommitRequest {
            group: group.into(),
            generation: -1,
            consumer_id: Some(String::new()),
            topics: Topic::group([(topic, commit)]),
            ..<_>::default()
        };
        let reply = brokers.call(&address, request).await.unwrap();
        Topic::flatten(&reply.topics).all(|(_, answer)| answer.error.is_ok())
    })
    .await;
}

async fn a_group_with_no_nodes_is_found_in_kafka(cluster: &Cluster) {
    let (topic, admin) = (cluster.create_topic(2).await, admin(cluster, &[]).await);
    produce(cluster, &topic, 0..1, 5).await;
    let expected = BTreeMap::from([(TopicPartition::new(&*topic, 0), 3)]);
    // The second group appears after the offsets topic has been read once.
    for group in [cluster.unique("python"), cluster.unique("any name/at all")] {
        commit_to_kafka(cluster, &group, &topic, 3).await;
        assert!(!admin.groups().await.unwrap().contains(&group));
        assert!(admin.all_groups().await.unwrap().contains(&group));
        assert_eq!(admin.group_offsets(&group).await.unwrap(), expected);
        let described = admin.describe_group(&group).await.unwrap();
        assert_eq!(Vec::from_iter(described.partitions.iter().map(|p| p.lag())), [Some(2), None]);
    }
}

#[test]
fn the_larger_of_two_offsets_counts_and_a_store_that_cannot_be_asked_is_an_error() {
    run(async || {
        let cluster = &Cluster::sandbox(1);
        let (group, topic) = (Group::new(cluster), cluster.create_topic(1).await);
        let admin = admin(cluster, &[("connect.timeout.ms", "500")]).await;
        commit_to_kafka(cluster, &group.name, &topic, 3).await;
        for (in_zookeeper, larger, conflicts) in [("2", 3, 1), ("3", 3, 0), ("4", 4, 1)] {
            group.store(&topic, 0, in_zookeeper).await;
            let found = admin.find_offsets(&group.name).await.unwrap();
            assert_eq!(Vec::from_iter(found.merged().into_values()), [larger]);
            assert_eq!(found.conflicts().count(), conflicts);
        }

        let fault = Fault::Error(ErrorCode::CONSUMER_COORDINATOR_NOT_AVAILABLE);
        cluster.as_sandbox().intercept(Matcher::api(ApiKey::ConsumerMetadata), usize::MAX, fault);
        cluster.as_sandbox().remove_leader("__consumer_offsets", 0).unwrap();
        let (offsets, groups, described) = tokio::join!(
            admin.group_offsets(&group.name),
            admin.all_groups(),
            admin.describe_group(&group.name)
        );
        assert!(matches!(offsets, Err(Error::OffsetStoreUnknown { .. })), "{offsets:?}");
        assert!(matches!(groups, Err(Error::GroupsUnknown { .. })), "{groups:?}");
        assert!(described.unwrap().kafka_error.is_some());
        let in_zookeeper = admin.configured_store_only(true).group_offsets(&group.name).await;
        assert_eq!(in_zookeeper.unwrap().len(), 1);
    });
}

async fn a_topic_is_described_with_its_settings(cluster: &Cluster) {
    let (admin, name) = (admin(cluster, &[]).await, cluster.unique("described"));
    let mut topic = NewTopic::new(&name, 2, 1);
    topic.config.insert("cleanup.policy".to_owned(), "compact".to_owned());
    admin.create_topic(&topic).await.unwrap();
    let described = admin.describe_topic(&name).await.unwrap();
    assert_eq!((&described.config, described.replication_factor()), (&topic.config, 1));
    let states = described.partitions.iter().map(|p| (p.leader, p.is_under_replicated()));
    assert_eq!(Vec::from_iter(states), [(Some(0), false); 2]);
    assert_mentions(&admin.describe_topic(&format!("{name}x")).await.unwrap_err(), &["no topic"]);
}
