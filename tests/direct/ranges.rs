//! `create_rdd`, and the logs on which Spark's fails.

use kafka08::TopicPartition;
use kafka08::client::{LossCause, ProducerConfig};
use kafka08::protocol::{ApiKey, Codec};

use super::support::*;
use crate::client::support::*;
use crate::harness::{Cluster, run, wait_until};
use crate::on_both;

on_both!(
    a_range_may_start_and_end_within_a_compressed_batch,
    a_range_outside_the_log_names_what_the_partition_holds,
    a_range_may_start_and_end_in_a_hole_that_compaction_left,
    a_message_above_the_fetch_size_is_delivered,
);

async fn offsets(cluster: &Cluster, partition: &TopicPartition, ranges: &[(i64, i64)]) -> Vec<i64> {
    let batch = rdd(cluster, partition, ranges.iter().map(|&(from, until)| from..until));
    let batch = batch.open().await.unwrap();
    let offsets = super::support::read(&batch).await.remove(&0).unwrap_or_default();
    assert_eq!(batch.skipped(), []);
    offsets
}

async fn a_range_may_start_and_end_within_a_compressed_batch(cluster: &Cluster) {
    let partition = new_partition(cluster).await;
    let compressed = ProducerConfig::default().codec(Codec::Gzip);
    write_with(cluster, compressed, &partition, &numbers(0..10)).await;
    let ranges = [(7, 9), (2, 4), (4, 4), (4, 5), (3, 5), (10, 10)];
    assert_eq!(offsets(cluster, &partition, &ranges).await, [7, 8, 2, 3, 4, 3, 4]);
    assert!(offsets(cluster, &partition, &[]).await.is_empty());
}

async fn a_range_outside_the_log_names_what_the_partition_holds(cluster: &Cluster) {
    let partition = partition_holding_6_to_9(cluster).await;
    for range in [5..8, 8..11, 0..0, 11..11, -1..8, 6..i64::MAX] {
        assert_outside(rdd(cluster, &partition, [6..7, range]).open().await.unwrap_err(), 6..10);
    }
    let inverted = rdd(cluster, &partition, [std::ops::Range { start: 8, end: 7 }]).open().await;
    assert!(inverted.unwrap_err().to_string().contains("ends before it starts"));

    let batch = rdd(cluster, &partition, Some(4..8)).properties(SKIP).open().await.unwrap();
    for _ in 0..2 {
        assert_eq!(super::support::read(&batch).await[&0], [6, 7]);
    }
    let skipped = Vec::from_iter(batch.skipped().into_iter().map(|it| (it.offsets(), it.cause())));
    assert_eq!(skipped, [(4..6, Some(LossCause::Deleted))]);
}

async fn a_range_may_start_and_end_in_a_hole_that_compaction_left(cluster: &Cluster) {
    let partition = partition_compacted_to_0_1_5_9(cluster).await;
    assert_eq!(
        offsets(cluster, &partition, &[(0, 3), (3, 4), (4, 8), (8, 10)]).await,
        [0, 1, 5, 9]
    );
    assert!(offsets(cluster, &partition, &[(2, 5)]).await.is_empty());
}

async fn a_message_above_the_fetch_size_is_delivered(cluster: &Cluster) {
    let partition = new_partition(cluster).await;
    let written = ["a".to_owned(), "b".repeat(3 << 20), "c".to_owned()];
    write(cluster, &partition, &written).await;
    let batch = rdd(cluster, &partition, [0..1, 1..2, 2..3]).open().await.unwrap();
    let chunks: Vec<_> = futures::TryStreamExt::try_collect(batch.chunks()).await.unwrap();
    assert!(values(&chunks) == written);
}

#[test]
fn a_large_range_is_fetched_only_as_it_is_read() {
    run(async || {
        let cluster = &Cluster::sandbox(1);
        let partition = new_partition(cluster).await;
        cluster.as_sandbox().append(&partition.topic, 0, vec![[0; 1000]; 1000]).unwrap();
        let small = [("fetch.message.max.bytes", "10300"), ("fetch.memory.bytes", "65536")];
        let batch = rdd(cluster, &partition, Some(0..1000)).properties(small).open().await.unwrap();
        let (mut chunks, mut records) = (batch.chunks(), 0);
        wait_until("it has fetched ahead", async || requests(cluster, ApiKey::Fetch) >= 2).await;
        while let Some(chunk) = chunks.next_chunk().await.unwrap() {
            records += chunk.records().len();
            // A reply has ten records, and two replies may wait.
            assert!(requests(cluster, ApiKey::Fetch) <= records / 10 + 2);
        }
        assert_eq!(records, 1000);
    });
}
