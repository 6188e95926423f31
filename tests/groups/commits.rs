//! Offsets that a lease refuses to commit.

use kafka08::consumer::Error;

use super::support::{Group, MANUAL_COMMIT, commit_up_to};
use crate::client::support::{new_partition, numbers, write};
use crate::harness::Cluster;
use crate::on_both;

on_both!(an_offset_outside_the_partition_is_never_stored);

async fn an_offset_outside_the_partition_is_never_stored(cluster: &Cluster) {
    let (partition, group) = (new_partition(cluster).await, Group::new(cluster));
    let node = format!("/consumers/{}/offsets/{}/0", group.name, partition.topic);
    let stored = async || cluster.znodes().get(&node).await.unwrap();
    write(cluster, &partition, &numbers(0..10)).await;
    let (consumer, mut stream) = group.open("a", &partition.topic, &[MANUAL_COMMIT]).await;
    let lease = stream.next_chunk().await.unwrap().unwrap().lease;
    commit_up_to(&lease, 1).await.unwrap();

    for offset in [-1, i64::MIN, 11, i64::MAX] {
        let refused = commit_up_to(&lease, offset).await;
        assert!(matches!(refused, Err(Error::InvalidCommit { .. })), "{offset}: {refused:?}");
        assert_eq!(stored().await, "1");
        lease.mark_all_done_before(1);
    }

    // Skipping records that exist is allowed, even if the member has not heard of them yet.
    consumer.pause(&partition);
    write(cluster, &partition, &numbers(10..20)).await;
    commit_up_to(&lease, 20).await.unwrap();
    lease.mark_all_done_before(-1);
    assert!(matches!(consumer.close().await, Err(Error::Uncommitted { .. })));
    assert_eq!(stored().await, "20");
}
