//! Chunks that are finished out of order, or slowly.

use std::time::Duration;

use futures::{FutureExt, StreamExt, TryStreamExt};
use kafka08::consumer::{Consumer, Error, LeasedChunk, MessageStream};
use kafka08::{Stall, TopicPartition};

use super::support::{Group, MANUAL_COMMIT, assert_mentions, produce, take, zookeeper_proxy};
use crate::client::support::partition_compacted_to_0_1_5_9;
use crate::harness::jvm::{self, Subscription};
use crate::harness::{Cluster, run, wait_until};
use crate::on_both;

on_both!(
    commits_cover_only_the_finished_prefix,
    the_parts_of_a_compacted_chunk_finish_it,
    auto_commit_covers_no_chunk_that_is_still_in_hand,
    no_commit_covers_the_work_of_another_stream_or_a_chunk_among_lent_records,
    a_dropped_chunk_is_an_error_that_names_it_and_can_be_read_again,
    a_chunk_is_in_hand_for_as_long_as_its_lease_is,
    a_chunk_that_is_dropped_after_its_revocation_is_no_error,
    work_that_outlasts_its_stream_is_committed,
    a_dropped_chunk_is_reported_also_if_its_stream_is_not_read_again,
    a_commit_that_fails_after_the_stream_was_dropped_is_an_error,
    a_join_waits_for_work_in_hand_for_as_long_as_the_grace,
);

/// Produces one record, and so gets a chunk of its own for it.
async fn next_record(cluster: &Cluster, topic: &str, stream: &mut MessageStream) -> LeasedChunk {
    produce(cluster, topic, 0..1, 1).await;
    stream.next_chunk().await.unwrap().unwrap()
}

async fn commits_cover_only_the_finished_prefix(cluster: &Cluster) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(1).await);
    let (consumer, mut stream) = group.open("a", &topic, &[MANUAL_COMMIT]).await;
    let mut chunks = Vec::new();
    for _ in 0..5 {
        chunks.push(next_record(cluster, &topic, &mut stream).await);
    }
    for (finished, expected) in [(2, "0"), (0, "1"), (0, "1"), (4, "1"), (1, "3")] {
        chunks[finished].mark_done().unwrap();
        consumer.commit_done().await.unwrap();
        assert_eq!(group.stored(&topic, 0).await.unwrap(), expected);
    }
    assert_mentions(&chunks[0].lease.mark_range_done(3..6).unwrap_err(), &["3..6", "below 5"]);
    consumer.close().await.unwrap();
    assert_eq!(group.stored(&topic, 0).await.unwrap(), "3");
}

async fn the_parts_of_a_compacted_chunk_finish_it(cluster: &Cluster) {
    let (group, partition) = (Group::new(cluster), partition_compacted_to_0_1_5_9(cluster).await);
    let (consumer, mut stream) = group.open("a", &partition.topic, &[MANUAL_COMMIT]).await;
    let mut end = 0;
    while end < 10 {
        let LeasedChunk { chunk, lease, .. } = stream.next_chunk().await.unwrap().unwrap();
        for n in (0..chunk.messages.len()).rev() {
            let start = if n == 0 { chunk.offsets().start } else { chunk.offset_after(n) };
            lease.mark_range_done(start..chunk.offset_after(n + 1)).unwrap();
        }
        end = chunk.offsets().end;
    }
    consumer.close().await.unwrap();
    assert_eq!(group.stored(&partition.topic, 0).await.unwrap(), end.to_string());
}

async fn auto_commit_covers_no_chunk_that_is_still_in_hand(cluster: &Cluster) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(1).await);
    let (consumer, mut stream) = group.open("a", &topic, &[("auto.commit.interval.ms", "1")]).await;
    let mut chunks = Vec::new();
    for _ in 0..4 {
        chunks.push(next_record(cluster, &topic, &mut stream).await);
    }
    assert!(stream.next_chunk().now_or_never().is_none());
    [0, 2].into_iter().for_each(|finished| chunks[finished].mark_done().unwrap());
    group.wait_for_stored(&topic, 0, "1").await;
    consumer.close().await.unwrap();
    assert_eq!(group.stored(&topic, 0).await.unwrap(), "1");
}

async fn no_commit_covers_the_work_of_another_stream_or_a_chunk_among_lent_records(
    cluster: &Cluster,
) {
    for settings in [&[][..], &[MANUAL_COMMIT]] {
        let (group, topic) = (Group::new(cluster), cluster.create_topic(2).await);
        let mut consumer = Consumer::connect(group.config("a", settings)).await.unwrap();
        let mut streams = consumer.create_message_streams([(&topic, 2)]).await.unwrap();
        let in_hand = next_record(cluster, &topic, &mut streams[0]).await;
        produce(cluster, &topic, 0..2, 1).await;
        assert_eq!([take(&mut streams[0], 1).await, take(&mut streams[1], 1).await], [[1], [0]]);
        let stored = async || {
            [group.stored(&topic, 0).await.unwrap(), group.stored(&topic, 1).await.unwrap()]
        };

        streams[0].commit_all_lent().await.unwrap();
        consumer.commit_done().await.unwrap();
        assert_eq!(stored().await, ["0", "0"]);
        in_hand.mark_done().unwrap();
        consumer.commit_done().await.unwrap();
        assert_eq!(stored().await, ["2", "0"]);
    }
}

async fn a_dropped_chunk_is_an_error_that_names_it_and_can_be_read_again(cluster: &Cluster) {
    for settings in [&[][..], &[MANUAL_COMMIT]] {
        let (group, topic) = (Group::new(cluster), cluster.create_topic(1).await);
        let (consumer, mut stream) = group.open("a", &topic, settings).await;
        next_record(cluster, &topic, &mut stream).await.mark_done().unwrap();
        let unfinished = next_record(cluster, &topic, &mut stream).await;

        // The error comes to a stream that is already waiting.
        let (next, ()) = tokio::join!(biased; stream.next_chunk(), async { drop(unfinished) });
        let error = next.unwrap_err();
        assert_mentions(&error, &[&format!("{topic}/0"), "offsets 1 to 1", "mark_done"]);
        assert!(matches!(consumer.commit_done().await, Err(Error::ChunkDropped { .. })));
        assert_eq!(group.stored(&topic, 0).await.unwrap(), "1");
        let stall = consumer.monitor().status().partitions.remove(0).stall;
        assert_eq!(stall, Some(Stall::Failed(error.to_string())));

        consumer.seek(&TopicPartition::new(&*topic, 0), 1).await.unwrap();
        stream.next_chunk().await.unwrap().unwrap().mark_done().unwrap();
        consumer.close().await.unwrap();
        assert_eq!(group.stored(&topic, 0).await.unwrap(), "2");
    }
}

async fn a_chunk_is_in_hand_for_as_long_as_its_lease_is(cluster: &Cluster) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(1).await);
    let (consumer, mut stream) = group.open("a", &topic, &[]).await;
    let lease = next_record(cluster, &topic, &mut stream).await.lease.clone();
    next_record(cluster, &topic, &mut stream).await.mark_done().unwrap();
    lease.mark_range_done(0..1).unwrap();
    drop(lease);
    consumer.commit_done().await.unwrap();
    assert_eq!(group.stored(&topic, 0).await.unwrap(), "2");
    assert!(stream.next_chunk().now_or_never().is_none());
}

async fn a_chunk_that_is_dropped_after_its_revocation_is_no_error(cluster: &Cluster) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(1).await);
    // The handover must not wait for the dropped chunk, or the test runs out of time.
    let (consumer, mut stream) = group.open("b", &topic, &[("rebalance.grace.ms", "600000")]).await;
    let in_hand = next_record(cluster, &topic, &mut stream).await;
    let joined = group.join("a", &topic, &[]).await;
    wait_until("the lease is revoked", async || in_hand.lease.is_revoked()).await;
    drop(in_hand);

    joined.wait_for(&topic, 0, 0).await;
    assert!(stream.next_chunk().now_or_never().is_none());
    consumer.close().await.unwrap();
}

async fn a_dropped_chunk_is_reported_also_if_its_stream_is_not_read_again(cluster: &Cluster) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(1).await);
    let (consumer, mut stream) = group.open("a", &topic, &[]).await;
    drop(next_record(cluster, &topic, &mut stream).await);
    let drained = consumer.drain_target().await.unwrap().reached().await;
    drop(stream);
    wait_until("it has left", async || group.members().await.is_empty()).await;
    for outcome in [drained, consumer.commit_done().await, consumer.close().await] {
        assert!(matches!(outcome, Err(Error::ChunkDropped { .. })), "{outcome:?}");
    }
}

async fn a_commit_that_fails_after_the_stream_was_dropped_is_an_error(cluster: &Cluster) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(1).await);
    let (proxy, address) = zookeeper_proxy(cluster);
    let (consumer, mut stream) = group.open("a", &topic, &[("zookeeper.connect", &address)]).await;
    let chunk = next_record(cluster, &topic, &mut stream).await;
    proxy.black_hole();
    chunk.mark_done().unwrap();
    drop(stream);
    assert!(matches!(consumer.commit_done().await, Err(Error::Uncommitted { .. })));
}

async fn work_that_outlasts_its_stream_is_committed(cluster: &Cluster) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(1).await);
    let (consumer, stream) = group.open("a", &topic, &[("rebalance.grace.ms", "0")]).await;
    produce(cluster, &topic, 0..1, 1).await;
    let in_hand: Vec<_> = stream.take(1).try_collect().await.unwrap();
    let outcome = tokio::time::timeout(Duration::from_millis(200), in_hand[0].lease.ended()).await;
    assert!(outcome.is_err(), "the partition was given up with work in hand");
    in_hand[0].mark_done().unwrap();
    consumer.close().await.unwrap();
    assert_eq!(group.stored(&topic, 0).await.unwrap(), "1");
}

async fn a_join_waits_for_work_in_hand_for_as_long_as_the_grace(cluster: &Cluster) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(1).await);
    let settings = [MANUAL_COMMIT, ("rebalance.grace.ms", "60000")];
    let (_consumer, mut stream) = group.open("b", &topic, &settings).await;
    let in_hand = next_record(cluster, &topic, &mut stream).await;

    let joined = group.join("a", &topic, &[]).await;
    wait_until("the lease is revoked", async || in_hand.lease.is_revoked()).await;
    // The work outlasts the default grace and the time for the last commit.
    let outcome = tokio::time::timeout(Duration::from_millis(2500), in_hand.lease.ended()).await;
    assert!(outcome.is_err(), "the partition was handed over with work in hand");
    in_hand.mark_done().unwrap();

    group.wait_for_owners(&topic, &["a-0"]).await;
    produce(cluster, &topic, 0..1, 1).await;
    joined.wait_for(&topic, 0, 1).await;
    assert_eq!(joined.delivered(&topic, 0), [1]);
}

#[test]
#[ignore = "needs real servers"]
fn a_jvm_member_with_default_settings_outwaits_a_grace_of_four_seconds() {
    run(async || {
        let cluster = Cluster::real().await;
        let (group, topic) = (Group::new(cluster), cluster.create_topic(1).await);
        let settings = [MANUAL_COMMIT, ("rebalance.grace.ms", "4000")];
        let (_consumer, mut stream) = group.open("b", &topic, &settings).await;
        let _never_done = next_record(cluster, &topic, &mut stream).await;

        let topics = Subscription::Topics(&[(&topic, 1)]);
        let mut theirs =
            jvm::Consumer::join(cluster, &group.name, topics, &[("consumer.id", "a")]).await;
        assert!(!theirs.gave_up());
        assert_eq!(theirs.wait_for(1).await[0].offset, 0);
    });
}
