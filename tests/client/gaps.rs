//! Offsets that are gone, and messages that cannot be read.

use kafka08::client::{Chunk, Error, FetchConfig, LossCause, OnGap, Stall, TopicPartition};
use kafka08::protocol::api::{ProducePartition, ProduceRequest, Topic};
use kafka08::protocol::{ApiKey, Codec, MessageSetBuilder};

use super::support::*;
use crate::harness::{Cluster, run, wait_until};
use crate::on_both;

on_both!(
    deleted_offsets_are_handled_as_on_gap_says,
    an_offset_past_the_end_is_handled_as_on_gap_says,
    a_corrupt_wrapper_stops_its_partition_unless_skipping_is_on,
);

async fn deleted_offsets_are_handled_as_on_gap_says(cluster: &Cluster) {
    let partition = partition_holding_6_to_9(cluster).await;
    let from_2 = |policy| reader(cluster, FetchConfig::default().on_gap(policy), &partition, 2..10);
    for policy in [None, Some(OnGap::Stop)] {
        let (chunks, error) = drain(from_2(policy)).await;
        let error = error.unwrap().to_string();
        assert!(chunks.is_empty() && error.contains("offsets 2 to 5 were deleted"), "{error}");
    }
    for (policy, resumed) in [(OnGap::Skip, 6), (OnGap::Smallest, 6), (OnGap::Largest, 10)] {
        let (chunks, error) = drain(from_2(Some(policy))).await;
        assert!(error.is_none(), "{error:?}");
        assert_eq!(gaps(&chunks), [(2, resumed, Some(LossCause::Deleted))]);
        assert_eq!(values(&chunks), numbers(resumed..10));
    }
}

async fn an_offset_past_the_end_is_handled_as_on_gap_says(cluster: &Cluster) {
    let partition = new_partition(cluster).await;
    write(cluster, &partition, &numbers(0..3)).await;
    let from_7 = |policy| {
        reader(cluster, FetchConfig::default().on_gap(Some(policy)), &partition, 7..i64::MAX)
    };
    let error = drain(from_7(OnGap::Stop)).await.1.unwrap();
    assert!(matches!(error, Error::OffsetOutOfRange { offset: 7, held, .. } if held == (0..3)));

    let mut readers = Vec::new();
    for (policy, resumed) in [(OnGap::Skip, 3), (OnGap::Smallest, 0), (OnGap::Largest, 3)] {
        let mut reader = from_7(policy);
        let first = reader.next_chunk().await.unwrap().unwrap();
        assert_eq!(gaps(&[first]), [(7, resumed, None)]);
        readers.push((reader, numbers(resumed..4)));
    }
    write(cluster, &partition, &["3"]).await;
    for (mut reader, expected) in readers {
        assert_eq!(read(&mut reader, expected.len()).await, expected);
    }
}

async fn a_corrupt_wrapper_stops_its_partition_unless_skipping_is_on(cluster: &Cluster) {
    let partition = new_partition(cluster).await;
    write(cluster, &partition, &numbers(0..2)).await;
    let wrapper = gzip_wrapper(3, &with_bad_checksum(plain_set(2..4)));
    if cluster.is_sandbox() {
        cluster.as_sandbox().append_raw(&partition.topic, 0, &wrapper).unwrap();
    } else {
        // A real broker does not check the messages inside a wrapper.
        let set = ProducePartition { partition: 0, messages: wrapper.into() };
        let topics = Topic::group([(&*partition.topic, set)]);
        let (client, broker) = (connect(cluster, quick()), cluster.brokers().parse().unwrap());
        client
            .call(&broker, ProduceRequest { acks: 1, timeout_ms: 1000, topics, ..<_>::default() })
            .await
            .unwrap();
    }
    write(cluster, &partition, &numbers(4..6)).await;
    check_corruption_of_2_and_3(cluster, &partition).await;
}

#[test]
fn a_corrupt_plain_message_stops_its_partition_unless_skipping_is_on() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let partition = new_partition(&cluster).await;
        let [two, three] = [2..3, 3..4].map(plain_set).map(with_bad_checksum);
        let log = [plain_set(0..2), two, three, plain_set(4..6)].concat();
        cluster.as_sandbox().append_raw(&partition.topic, 0, &log).unwrap();
        check_corruption_of_2_and_3(&cluster, &partition).await;
    });
}

#[test]
fn gaps_that_nobody_takes_fill_the_queue_as_replies_do() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let (sandbox, partition) = (cluster.as_sandbox(), new_partition(&cluster).await);
        sandbox.drop_offsets_before(&partition.topic, 0, 5).unwrap();
        let config = FetchConfig::default().on_gap(Some(OnGap::Skip)).queued_chunks(1);
        let reader = reader(&cluster, config, &partition, 0..i64::MAX);
        wait_until("it waits for the application", async || {
            reader.monitor().status().partitions[0].stall == Some(Stall::NotRead)
        })
        .await;
        assert_eq!(requests(&cluster, ApiKey::Fetch), 1);
    });
}

async fn check_corruption_of_2_and_3(cluster: &Cluster, partition: &TopicPartition) {
    let (chunks, error) = drain(reader(cluster, FetchConfig::default(), partition, 0..6)).await;
    assert_eq!(values(&chunks), ["0", "1"]);
    let error = error.unwrap().to_string();
    assert!(error.starts_with(&format!("{partition}: the message at offset ")), "{error}");
    assert!(error.contains("CRC") && error.contains("skip.corrupt.messages"), "{error}");

    let skipping = FetchConfig::default().skip_corrupt(true);
    let (chunks, error) = drain(reader(cluster, skipping, partition, 0..6)).await;
    assert!(error.is_none(), "{error:?}");
    assert_eq!(values(&chunks), ["0", "1", "4", "5"]);
    let skipped = gaps(&chunks).into_iter().flat_map(|(expected, resumed, cause)| {
        assert_eq!(cause, Some(LossCause::Corrupt));
        expected..resumed
    });
    assert_eq!(skipped.collect::<Vec<_>>(), [2, 3]);
}

fn gaps(chunks: &[Chunk]) -> Vec<(i64, i64, Option<LossCause>)> {
    let gaps = chunks.iter().filter_map(|chunk| chunk.gap.clone());
    gaps.map(|gap| (gap.offsets().start, gap.offsets().end, gap.cause())).collect()
}

fn with_bad_checksum(mut set: Vec<u8>) -> Vec<u8> {
    *set.last_mut().unwrap() ^= 1;
    set
}

/// The builder wraps only what it has written itself, and so never a corrupt message.
fn gzip_wrapper(last_offset: i64, inner: &[u8]) -> Vec<u8> {
    let mut set = MessageSetBuilder::new();
    set.push(last_offset, None, Some(&Codec::Gzip.compress(inner))).unwrap();
    let mut entry = set.finish(Codec::None).unwrap().as_bytes().to_vec();
    let (checksum, covered) = entry[12..].split_at_mut(4);
    covered[1] = Codec::Gzip as u8;
    checksum.copy_from_slice(&crc32fast::hash(covered).to_be_bytes());
    entry
}
