//! A member whose way to ZooKeeper fails.

use std::time::Duration;

use kafka08::client::TopicPartition;
use kafka08::consumer::Error;
use kafka08::consumer::RebalanceEvent::{Assigned, Lost, Released, Revoked};
use tokio::time::{sleep, timeout};

use super::support::{
    Group, MANUAL_COMMIT, SHORT_SESSION, commit_up_to, open, produce, take, zookeeper_proxy,
};
use crate::harness::{Cluster, run, wait_until};
use crate::on_both;

on_both!(
    a_short_cut_costs_no_rebalance_and_misses_no_change,
    an_expired_member_stops_and_then_starts_over_from_the_stored_offset,
    a_node_whose_creation_went_unanswered_is_recognised,
    a_commit_whose_reply_was_lost_is_confirmed,
    a_stale_commit_cannot_overwrite_a_successors,
    a_blocked_application_keeps_its_session_and_still_rebalances,
    closing_while_zookeeper_is_silent_reports_the_missing_commit,
);

const SHORT_TIMEOUT: Duration = Duration::from_secs(3);

async fn a_short_cut_costs_no_rebalance_and_misses_no_change(cluster: &Cluster) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(2).await);
    let (proxy, address) = zookeeper_proxy(cluster);
    let mut a = group.join("a", &topic, &[("zookeeper.connect", &address)]).await;
    let _assigned = [a.next_event().await, a.next_event().await];
    let registration = cluster.znodes().get(&group.path(&format!("ids/{}", a.consumer.id()))).await;

    proxy.refuse();
    produce(cluster, &topic, 1..2, 2).await;
    a.wait_for(&topic, 1, 1).await;
    let mut b = group.join("b", &topic, &[]).await;
    proxy.heal().unwrap();

    let moved = TopicPartition::new(&*topic, 1);
    assert_eq!(b.next_event().await, Assigned(moved.clone(), 2));
    assert_eq!(a.events(), [Revoked(moved.clone()), Released(moved.clone())]);
    // Its watches work again, too.
    b.close().await;
    assert_eq!(a.next_event().await, Assigned(moved, 2));
    let now = cluster.znodes().get(&group.path(&format!("ids/{}", a.consumer.id()))).await;
    assert_eq!(now, registration);
}

async fn an_expired_member_stops_and_then_starts_over_from_the_stored_offset(cluster: &Cluster) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(1).await);
    let partition = TopicPartition::new(&*topic, 0);
    let (proxy, address) = zookeeper_proxy(cluster);
    let mut a = group.join("a", &topic, &[SHORT_SESSION, ("zookeeper.connect", &address)]).await;
    produce(cluster, &topic, 0..1, 2).await;
    a.wait_for(&topic, 0, 1).await;
    a.events();

    proxy.black_hole();
    wait_until("its session expires", async || group.members().await.is_empty()).await;
    produce(cluster, &topic, 0..1, 3).await;
    let b = group.join("b", &topic, &[]).await;
    b.wait_for(&topic, 0, 4).await;
    b.close().await;
    assert_eq!(a.delivered(&topic, 0), [0, 1]);

    proxy.heal().unwrap();
    assert_eq!(a.next_event().await, Lost(partition.clone()));
    assert_eq!(a.next_event().await, Assigned(partition, 5));
    produce(cluster, &topic, 0..1, 1).await;
    a.wait_for(&topic, 0, 5).await;
    assert_eq!(a.delivered(&topic, 0), [0, 1, 5]);
    assert_eq!(group.members().await, ["a"]);
}

async fn a_node_whose_creation_went_unanswered_is_recognised(cluster: &Cluster) {
    let topic = cluster.create_topic(1).await;
    produce(cluster, &topic, 0..1, 1).await;
    // These occur first in the data of the registration, and in that of the owner node.
    for marker in ["subscription", "_a-0"] {
        let group = Group::new(cluster);
        for parent in ["ids", &format!("owners/{topic}")] {
            cluster.znodes().set(&group.path(parent), "").await;
        }
        let (proxy, address) = zookeeper_proxy(cluster);
        proxy.lose_reply_to(marker);
        let mut a = group.join("a", &topic, &[("zookeeper.connect", &address)]).await;
        a.wait_for(&topic, 0, 0).await;
        assert_eq!(a.events(), [Assigned(TopicPartition::new(&*topic, 0), 0)]);
        assert!(proxy.connections() > 1, "no reply was lost");
    }
}

async fn a_commit_whose_reply_was_lost_is_confirmed(cluster: &Cluster) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(1).await);
    produce(cluster, &topic, 0..1, 4).await;
    let (proxy, address) = zookeeper_proxy(cluster);
    let (_a, mut stream) = group.open("a", &topic, &[("zookeeper.connect", &address)]).await;
    for stored in ["2", "4"] {
        take(&mut stream, 2).await;
        proxy.lose_reply_to("/offsets/");
        stream.commit_all_lent().await.unwrap();
        assert_eq!(group.stored(&topic, 0).await.unwrap(), stored);
    }
    assert!(proxy.connections() > 2, "no reply was lost");
}

async fn a_stale_commit_cannot_overwrite_a_successors(cluster: &Cluster) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(1).await);
    produce(cluster, &topic, 0..1, 10).await;
    let (proxy, address) = zookeeper_proxy(cluster);
    let settings = [MANUAL_COMMIT, ("zookeeper.connect", &address)];
    let (_b, mut stream) = group.open("b", &topic, &settings).await;
    let lease = stream.next_chunk().await.unwrap().unwrap().lease;

    // The write is on its way, under a session that lives, while the partition changes hands.
    proxy.black_hole();
    let take_over = async {
        cluster.znodes().delete(&group.path(&format!("owners/{topic}/0"))).await;
        let a = group.join("a", &topic, &[]).await;
        a.wait_for(&topic, 0, 9).await;
        a.commit().await;
        proxy.heal().unwrap();
        a
    };
    let (stale, _a) = tokio::join!(biased; commit_up_to(&lease, 3), take_over);
    assert!(matches!(stale, Err(Error::LeaseEnded { .. })), "{stale:?}");
    assert_eq!(group.stored(&topic, 0).await.unwrap(), "10");
}

async fn a_blocked_application_keeps_its_session_and_still_rebalances(cluster: &Cluster) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(2).await);
    produce(cluster, &topic, 1..2, 3).await;
    let (config, read) = (group.config("a", &[SHORT_SESSION]), topic.clone());
    let (blocking, is_blocking) = tokio::sync::oneshot::channel();
    let (_unblock, blocked) = std::sync::mpsc::channel::<()>();
    // On a runtime with one thread, which it then blocks.
    std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        runtime.unwrap().block_on(async {
            let (consumer, mut stream) = open(config, &read).await.unwrap();
            take(&mut stream, 2).await;
            blocking.send(consumer.rebalance_events()).unwrap();
            blocked.recv().unwrap_err();
        });
    });
    let mut events = is_blocking.await.unwrap();
    sleep(SHORT_TIMEOUT + Duration::from_millis(600)).await;

    let b = group.join("b", &topic, &[]).await;
    b.wait_for(&topic, 1, 2).await;
    assert_eq!(b.delivered(&topic, 1), [1, 2]);
    assert_eq!(group.owner(&topic, 0).await.unwrap(), "a-0");
    while let Some(event) = events.next().await.filter(|event| !matches!(event, Released(_))) {
        assert!(!matches!(event, Lost(_)), "{event:?}");
    }
}

async fn closing_while_zookeeper_is_silent_reports_the_missing_commit(cluster: &Cluster) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(1).await);
    produce(cluster, &topic, 0..1, 2).await;
    let (proxy, address) = zookeeper_proxy(cluster);
    let a = group.join("a", &topic, &[("zookeeper.connect", &address)]).await;
    a.wait_for(&topic, 0, 1).await;

    proxy.black_hole();
    let closed = a.consumer.close().await;
    assert!(matches!(closed, Err(Error::Uncommitted { .. })), "{closed:?}");
}

/// A stopped sandbox expires no session, which leaves time to look before the member gives up.
#[test]
fn delivery_stops_while_zookeeper_is_silent_and_goes_on_under_the_same_lease() {
    run(async || {
        let cluster = &Cluster::sandbox(1);
        let (group, topic) = (Group::new(cluster), cluster.create_topic(1).await);
        produce(cluster, &topic, 0..1, 4).await;
        let (_a, mut stream) = group.open("a", &topic, &[SHORT_SESSION, MANUAL_COMMIT]).await;
        assert_eq!(take(&mut stream, 2).await, [0, 1]);

        cluster.as_sandbox().stop_zookeeper();
        sleep(SHORT_TIMEOUT * 2 / 3).await;
        let silent = timeout(Duration::from_millis(200), stream.next_chunk()).await;
        assert!(silent.is_err(), "{silent:?}");

        cluster.as_sandbox().restart_zookeeper().unwrap();
        assert_eq!(take(&mut stream, 2).await, [2, 3]);
    });
}
