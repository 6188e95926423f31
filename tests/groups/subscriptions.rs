//! Which topics and partitions a member reads, and in which streams.

use std::collections::BTreeSet;

use kafka08::consumer::{Consumer, Subscription, TopicFilter};

use super::support::{App, Group, admin, assert_mentions, create_topic, open, produce};
use crate::harness::{Cluster, run, wait_until};
use crate::on_both;

on_both!(
    each_topic_has_its_own_streams,
    a_white_list_takes_in_topics_that_appear_later,
    a_black_list_takes_in_topics_that_appear_later,
    a_peers_filter_counts_towards_the_assignment,
    a_missing_topic_is_not_created_and_is_read_once_it_exists,
    a_partition_added_while_running_is_read_from_its_start,
    a_peer_that_cannot_be_interpreted_keeps_a_member_from_joining,
    a_peer_that_cannot_be_interpreted_makes_a_member_commit_and_leave,
    a_bad_subscription_is_refused_and_can_be_corrected,
);

const LARGEST: (&str, &str) = ("auto.offset.reset", "largest");

async fn each_topic_has_its_own_streams(cluster: &Cluster) {
    let group = Group::new(cluster);
    let (first, second) = (cluster.create_topic(3).await, cluster.create_topic(1).await);
    let subscription = Subscription::topics([(&second, 1), (&first, 2)]);
    let a = group.start(group.config("a", &[]), subscription).await;
    produce(cluster, &first, 0..3, 1).await;
    produce(cluster, &second, 0..1, 1).await;
    group.wait_for_deliveries(4).await;

    let deliveries = a.deliveries();
    let seen = deliveries.iter().map(|d| (&*d.partition.topic, d.partition.partition, d.stream));
    let expected = [(&*second, 0, 0), (&first, 0, 1), (&first, 1, 1), (&first, 2, 2)];
    assert_eq!(BTreeSet::from_iter(seen), expected.into());
}

async fn a_white_list_takes_in_topics_that_appear_later(cluster: &Cluster) {
    let stem = cluster.unique("white");
    let filter = TopicFilter::include(&format!("{stem}-early, {stem}-l.*")).unwrap();
    reads_early_and_late_but_not_other(cluster, &stem, filter).await;
}

async fn a_black_list_takes_in_topics_that_appear_later(cluster: &Cluster) {
    // The topics of all other tests start with another letter.
    let stem = cluster.unique("Z");
    let filter = TopicFilter::exclude("[^Z].*,.*-other").unwrap();
    reads_early_and_late_but_not_other(cluster, &stem, filter).await;
}

async fn reads_early_and_late_but_not_other(cluster: &Cluster, stem: &str, filter: TopicFilter) {
    let group = Group::new(cluster);
    let [early, late, other] = ["early", "late", "other"].map(|name| format!("{stem}-{name}"));
    create_topic(cluster, &early, 1).await;
    produce(cluster, &early, 0..1, 1).await;
    let a = group.start(group.config("a", &[LARGEST]), Subscription::Filter(filter, 2)).await;
    wait_until("it has a partition", async || !a.consumer.assignment().is_empty()).await;

    create_topic(cluster, &other, 1).await;
    create_topic(cluster, &late, 2).await;
    produce(cluster, &late, 0..2, 1).await;
    produce(cluster, &early, 0..1, 1).await;
    group.wait_for_deliveries(3).await;
    assert_eq!(a.delivered(&early, 0), [1]);
    assert_eq!([a.delivered(&late, 0), a.delivered(&late, 1)], [[0], [0]]);
    assert_eq!(topics_of(&a), [early, late.clone()].into());
    group.wait_for_owners(&late, &["a-0", "a-1"]).await;
}

async fn a_peers_filter_counts_towards_the_assignment(cluster: &Cluster) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(3).await);
    let _a = group.join("a", &topic, &[]).await;
    let filter = TopicFilter::include(&topic.replace("topic", r"\w+")).unwrap();
    let _b = group.start(group.config("b", &[]), Subscription::Filter(filter, 2)).await;
    group.wait_for_owners(&topic, &["a-0", "b-0", "b-1"]).await;
}

async fn a_missing_topic_is_not_created_and_is_read_once_it_exists(cluster: &Cluster) {
    let (group, topic) = (Group::new(cluster), cluster.unique("later"));
    let a = group.join("a", &topic, &[LARGEST]).await;
    assert_eq!(a.consumer.assignment(), []);

    // This would fail if the topic existed.
    create_topic(cluster, &topic, 1).await;
    produce(cluster, &topic, 0..1, 1).await;
    a.wait_for(&topic, 0, 0).await;
}

async fn a_partition_added_while_running_is_read_from_its_start(cluster: &Cluster) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(1).await);
    let a = group.join("a", &topic, &[LARGEST]).await;
    // Keeps the member from claiming the new partition until that has records.
    let obstacle = group.path(&format!("owners/{topic}/1"));
    cluster.znodes().set(&obstacle, "slow-0").await;

    let grown = r#"{"version":1,"partitions":{"0":[0],"1":[0]}}"#;
    cluster.znodes().set(&format!("/brokers/topics/{topic}"), grown).await;
    wait_until("it has a leader", async || cluster.leader(&topic, 1).await.is_some()).await;
    produce(cluster, &topic, 1..2, 2).await;
    cluster.znodes().delete(&obstacle).await;
    a.wait_for(&topic, 1, 1).await;
    assert_eq!(a.delivered(&topic, 1), [0, 1]);
}

async fn a_peer_that_cannot_be_interpreted_keeps_a_member_from_joining(cluster: &Cluster) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(1).await);
    let peers = [
        (r#"{"pattern":"white_list","subscription":{"(?=a).*":1}}"#, "(?=a).*"),
        (r#"{"pattern":"white_list","subscription":{"a\.b":1}}"#, "escape"),
        (r#"{"pattern":"static"}"#, "subscription"),
    ];
    for (registration, reason) in peers {
        cluster.znodes().set(&group.path("ids/peer"), registration).await;
        let error = open(group.config("a", &[]), &topic).await.unwrap_err();
        assert_mentions(&error, &[&group.path("ids/peer"), reason]);
        assert_eq!(group.members().await, ["peer"]);
        assert_eq!(group.owner(&topic, 0).await, None);
    }
}

async fn a_peer_that_cannot_be_interpreted_makes_a_member_commit_and_leave(cluster: &Cluster) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(1).await);
    let mut a = group.join("a", &topic, &[]).await;
    produce(cluster, &topic, 0..1, 2).await;
    group.wait_for_deliveries(2).await;

    cluster.znodes().set(&group.path("ids/peer"), "not JSON").await;
    assert_mentions(&a.failure().await, &[&group.path("ids/peer")]);
    assert_eq!(group.members().await, ["peer"]);
    assert_eq!(group.stored(&topic, 0).await.unwrap(), "2");
    assert_mentions(&a.consumer.close().await.unwrap_err(), &[&group.path("ids/peer")]);
}

async fn a_bad_subscription_is_refused_and_can_be_corrected(cluster: &Cluster) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(1).await);
    let mut consumer = Consumer::connect(group.config("a", &[])).await.unwrap();
    for (name, streams, reason) in [("a/b", 1, "not a valid name"), (&topic, 0, "0 streams")] {
        let error = consumer.create_message_streams([(name, streams)]).await.unwrap_err();
        assert_mentions(&error, &[name, reason]);
    }
    assert!(group.members().await.is_empty());

    let streams = consumer.create_message_streams([(&topic, 1)]).await.unwrap();
    assert_eq!(streams[0].topic(), Some(&*topic));
    let again = consumer.create_message_streams([(&topic, 1)]).await.unwrap_err();
    assert_mentions(&again, &["only once"]);
    assert_eq!(group.members().await, ["a"]);
}

#[test]
fn a_filter_leaves_out_the_offsets_topic_unless_told_otherwise() {
    run(async || {
        let cluster = &Cluster::sandbox(1);
        create_topic(cluster, "__consumer_offsets", 1).await;
        create_topic(cluster, "plain", 1).await;
        for (exclude, count) in [("true", 1), ("false", 2)] {
            let group = Group::new(cluster);
            let config = group.config("a", &[("exclude.internal.topics", exclude)]);
            let everything = Subscription::Filter(TopicFilter::include(".*").unwrap(), 1);
            let a = group.start(config, everything).await;
            wait_until("it has its topics", async || topics_of(&a).contains("plain")).await;
            wait_until("it has no others", async || topics_of(&a).len() == count).await;
        }
    });
}

#[test]
fn a_filter_sees_the_first_topic_of_a_cluster_that_had_no_node_for_topics() {
    run(async || {
        let cluster = &Cluster::sandbox(1);
        let (group, sandbox) = (Group::new(cluster), cluster.as_sandbox());
        sandbox.delete_znode("/brokers/topics").unwrap();
        let everything = Subscription::Filter(TopicFilter::include(".*").unwrap(), 1);
        let a = group.start(group.config("a", &[]), everything).await;

        sandbox.create_topic("first", 1).unwrap();
        sandbox.append("first", 0, ["value"]).unwrap();
        a.wait_for("first", 0, 0).await;
    });
}

#[test]
fn a_deleted_topic_is_released_and_the_others_are_still_read() {
    run(async || {
        let cluster = &Cluster::sandbox(1);
        let group = Group::new(cluster);
        let (doomed, kept) = (cluster.create_topic(1).await, cluster.create_topic(1).await);
        let subscription = Subscription::topics([(&doomed, 1), (&kept, 1)]);
        let a = group.start(group.config("a", &[]), subscription).await;

        cluster.as_sandbox().delete_topic(&doomed).unwrap();
        wait_until("it is released", async || group.owner(&doomed, 0).await.is_none()).await;
        produce(cluster, &kept, 0..1, 1).await;
        a.wait_for(&kept, 0, 0).await;
        a.close().await;
        assert_eq!(admin(cluster, &[]).await.topics().await.unwrap(), [kept]);
    });
}

fn topics_of(app: &App) -> BTreeSet<String> {
    app.consumer.assignment().iter().map(|partition| partition.topic.to_string()).collect()
}
