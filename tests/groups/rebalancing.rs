//! How members divide partitions and hand them over.

use std::collections::BTreeMap;

use kafka08::client::TopicPartition;
use kafka08::consumer::RebalanceEvent::{Assigned, Lost, Released, Revoked};
use kafka08::consumer::{Error, Subscription};

use super::support::{Group, MANUAL_COMMIT, assert_mentions, commit_up_to, open, produce, take};
use crate::harness::{Cluster, wait_until};
use crate::on_both;

on_both!(
    two_members_split_a_topic_and_one_takes_over_from_the_other,
    the_znodes_are_those_that_the_jvm_writes,
    range_gives_each_stream_a_run_in_the_order_of_their_names,
    round_robin_deals_out_the_partitions_in_turn,
    round_robin_refuses_a_member_with_other_topics,
    events_tell_of_each_partition_that_moves_and_of_no_other,
    a_partition_that_stays_keeps_its_lease,
    a_contested_partition_holds_up_no_other_and_is_read_once_it_is_free,
    a_record_that_is_never_finished_does_not_hold_up_a_release,
    a_commit_just_after_the_revocation_still_counts,
    an_owner_node_that_a_peer_deleted_is_claimed_again,
    a_dropped_consumer_commits_and_leaves,
    a_second_member_with_the_same_id_waits_for_the_first,
);

async fn two_members_split_a_topic_and_one_takes_over_from_the_other(cluster: &Cluster) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(4).await);
    let (a, b) = (group.join("a", &topic, &[]).await, group.join("b", &topic, &[]).await);
    group.wait_for_owners(&topic, &["a-0", "a-0", "b-0", "b-0"]).await;
    produce(cluster, &topic, 0..4, 2).await;
    group.wait_for_deliveries(8).await;
    assert_eq!((a.deliveries().len(), b.deliveries().len()), (4, 4));

    a.close().await;
    produce(cluster, &topic, 0..4, 1).await;
    for partition in 0..4 {
        b.wait_for(&topic, partition, 2).await;
        assert_eq!(group.delivered(&topic, partition), [0, 1, 2]);
    }
}

async fn the_znodes_are_those_that_the_jvm_writes(cluster: &Cluster) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(4).await);
    produce(cluster, &topic, 0..4, 25).await;
    let mut apps = Vec::new();
    for (member, streams) in [("alpha", 2), ("beta", 1)] {
        let subscription = Subscription::topics([(&topic, streams)]);
        apps.push(group.start(group.config(member, &[]), subscription).await);
    }
    group.wait_for_owners(&topic, &["alpha-0", "alpha-0", "alpha-1", "beta-0"]).await;
    group.wait_for_deliveries(100).await;
    for app in &apps {
        app.commit().await;
    }

    let recorded = include_str!("../fixtures/groups/znodes.txt");
    let recorded = recorded.replace("demo", &group.name).replace("grouped", &topic);
    let theirs: BTreeMap<_, _> = recorded
        .lines()
        .filter(|line| line.starts_with(&group.path("")))
        .map(|line| line.split('\t').collect::<Vec<_>>())
        .map(|fields| (fields[0].to_owned(), mask_time(&fields[2].replace("(null)", ""))))
        .collect();
    let mut ours = BTreeMap::new();
    let mut unvisited = vec![format!("/consumers/{}", group.name)];
    while let Some(parent) = unvisited.pop() {
        for child in cluster.znodes().children(&parent).await {
            let path = format!("{parent}/{child}");
            ours.insert(path.clone(), mask_time(&cluster.znodes().get(&path).await.unwrap()));
            unvisited.push(path);
        }
    }
    // The one kind of node that members add to Kafka's layout.
    ours.retain(|path, _| !path.starts_with(&group.path("fingerprints")));
    assert_eq!(ours, theirs);
}

fn mask_time(data: &str) -> String {
    match data.split_once("timestamp") {
        Some((rest, time)) => format!("{rest}timestamp{}", time.replace(char::is_numeric, "#")),
        None => data.to_owned(),
    }
}

async fn range_gives_each_stream_a_run_in_the_order_of_their_names(cluster: &Cluster) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(5).await);
    let _a = group.start(group.config("a", &[]), Subscription::topics([(&topic, 11)])).await;
    group.wait_for_owners(&topic, &["a-0", "a-1", "a-10", "a-2", "a-3"]).await;
}

const ROUND_ROBIN: (&str, &str) = ("partition.assignment.strategy", "roundrobin");

async fn round_robin_deals_out_the_partitions_in_turn(cluster: &Cluster) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(5).await);
    let _a = group.join("a", &topic, &[ROUND_ROBIN]).await;
    let b = group.join("b", &topic, &[ROUND_ROBIN]).await;
    group.wait_for_owners(&topic, &["a-0", "b-0", "a-0", "b-0", "a-0"]).await;
    produce(cluster, &topic, 3..4, 1).await;
    b.wait_for(&topic, 3, 0).await;
}

async fn round_robin_refuses_a_member_with_other_topics(cluster: &Cluster) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(2).await);
    let peer = r#"{"pattern":"static","subscription":{"other":1}}"#;
    cluster.znodes().set(&group.path("ids/peer"), peer).await;

    let error = open(group.config("a", &[ROUND_ROBIN]), &topic).await.unwrap_err();
    assert_mentions(&error, &["round-robin", "other", &topic]);
    assert_eq!(group.members().await, ["peer"]);
}

async fn events_tell_of_each_partition_that_moves_and_of_no_other(cluster: &Cluster) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(2).await);
    let [stays, moves] = [0, 1].map(|partition| TopicPartition::new(&*topic, partition));
    let mut a = group.join("a", &topic, &[]).await;
    let first = [a.next_event().await, a.next_event().await];
    assert!(first.contains(&Assigned(stays, 0)) && first.contains(&Assigned(moves.clone(), 0)));
    produce(cluster, &topic, 1..2, 3).await;
    a.wait_for(&topic, 1, 2).await;

    let mut b = group.join("b", &topic, &[]).await;
    assert_eq!(b.next_event().await, Assigned(moves.clone(), 3));
    assert_eq!(a.events(), [Revoked(moves.clone()), Released(moves.clone())]);
    assert_eq!(b.consumer.assignment(), std::slice::from_ref(&moves));

    b.close().await;
    assert_eq!(a.next_event().await, Assigned(moves, 3));
    assert_eq!(a.events(), []);
}

async fn a_partition_that_stays_keeps_its_lease(cluster: &Cluster) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(2).await);
    let (_a, mut stream) = group.open("a", &topic, &[MANUAL_COMMIT]).await;
    produce(cluster, &topic, 0..1, 1).await;
    let before = stream.next_chunk().await.unwrap().unwrap();

    let _b = group.join("b", &topic, &[]).await;
    group.wait_for_owners(&topic, &["a-0", "b-0"]).await;
    produce(cluster, &topic, 0..1, 1).await;
    let after = stream.next_chunk().await.unwrap().unwrap();
    assert_eq!((after.lease, after.chunk.offsets()), (before.lease.clone(), 1..2));
    commit_up_to(&before.lease, 2).await.unwrap();
    assert_eq!(group.stored(&topic, 0).await.unwrap(), "2");
}

async fn a_contested_partition_holds_up_no_other_and_is_read_once_it_is_free(cluster: &Cluster) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(2).await);
    let contested = group.path(&format!("owners/{topic}/1"));
    cluster.znodes().set(&contested, "slow-0").await;
    produce(cluster, &topic, 0..2, 3).await;
    let a = group.join("a", &topic, &[]).await;
    a.wait_for(&topic, 0, 2).await;
    assert_eq!(a.consumer.assignment(), [TopicPartition::new(&*topic, 0)]);

    group.store(&topic, 1, "2").await;
    cluster.znodes().delete(&contested).await;
    a.wait_for(&topic, 1, 2).await;
    assert_eq!(a.delivered(&topic, 1), [2], "the offset is read after the claim");
    group.wait_for_owners(&topic, &["a-0", "a-0"]).await;
}

async fn a_record_that_is_never_finished_does_not_hold_up_a_release(cluster: &Cluster) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(1).await);
    produce(cluster, &topic, 0..1, 5).await;
    let (_b, mut stuck) = group.open("b", &topic, &[]).await;
    assert_eq!(take(&mut stuck, 3).await, [0, 1, 2]);

    let a = group.join("a", &topic, &[]).await;
    a.wait_for(&topic, 0, 4).await;
    assert_eq!(a.delivered(&topic, 0), [2, 3, 4]);
}

async fn a_commit_just_after_the_revocation_still_counts(cluster: &Cluster) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(1).await);
    produce(cluster, &topic, 0..1, 1).await;
    let (b, mut stream) = group.open("b", &topic, &[MANUAL_COMMIT]).await;
    let lease = stream.next_chunk().await.unwrap().unwrap().lease;

    let mut events = b.rebalance_events();
    let finish = async {
        assert_eq!(events.next().await, Some(Revoked(lease.partition().clone())));
        commit_up_to(&lease, 1).await.unwrap();
    };
    let (mut a, ()) = tokio::join!(group.join("a", &topic, &[]), finish);
    assert_eq!(a.next_event().await, Assigned(lease.partition().clone(), 1));
    assert!(matches!(commit_up_to(&lease, 0).await, Err(Error::LeaseEnded { .. })));
}

async fn an_owner_node_that_a_peer_deleted_is_claimed_again(cluster: &Cluster) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(1).await);
    let partition = TopicPartition::new(&*topic, 0);
    let mut a = group.join("a", &topic, &[]).await;
    assert_eq!(a.next_event().await, Assigned(partition.clone(), 0));

    // Twice, since a watch fires only once.
    for _ in 0..2 {
        cluster.znodes().delete(&group.path(&format!("owners/{topic}/0"))).await;
        assert_eq!(a.next_event().await, Lost(partition.clone()));
        assert_eq!(a.next_event().await, Assigned(partition.clone(), 0));
    }
    assert_eq!(group.owner(&topic, 0).await.unwrap(), "a-0");
    produce(cluster, &topic, 0..1, 1).await;
    a.wait_for(&topic, 0, 0).await;
}

async fn a_dropped_consumer_commits_and_leaves(cluster: &Cluster) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(1).await);
    produce(cluster, &topic, 0..1, 3).await;
    let (consumer, mut stream) = group.open("a", &topic, &[]).await;
    take(&mut stream, 3).await;

    drop((consumer, stream));
    wait_until("it has left", async || group.members().await.is_empty()).await;
    assert_eq!(group.stored(&topic, 0).await.unwrap(), "2");
    assert_eq!(group.owner(&topic, 0).await, None);
}

async fn a_second_member_with_the_same_id_waits_for_the_first(cluster: &Cluster) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(1).await);
    let partition = TopicPartition::new(&*topic, 0);
    let mut first = group.join("same", &topic, &[]).await;
    let mut second = group.join("same", &topic, &[]).await;
    produce(cluster, &topic, 0..1, 2).await;
    group.wait_for_deliveries(2).await;
    assert_eq!((first.events(), second.events()), (vec![Assigned(partition.clone(), 0)], vec![]));

    first.close().await;
    assert_eq!(second.next_event().await, Assigned(partition, 2));
}
