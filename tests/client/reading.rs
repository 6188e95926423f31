//! Reading from a sound cluster.

use std::time::Duration;

use futures::FutureExt;
use kafka08::client::fetch::{FetchEvent, Fetcher, PartitionStream};
use kafka08::client::{
    Chunk, ClientConfig, Error, FetchConfig, PartitionReader, ProducerConfig, TopicPartition,
};
use kafka08::protocol::{ApiKey, Codec};

use super::support::*;
use crate::harness::{Cluster, run};
use crate::on_both;
use crate::program::support::{ended, on_zookeeper};

const MIB: usize = 1 << 20;

on_both!(
    a_message_above_the_fetch_size_is_delivered,
    a_message_above_the_limit_is_an_error_after_the_records_before_it,
    a_compacted_log_gives_the_records_that_are_left,
    a_range_that_starts_and_ends_inside_a_wrapper_is_exact,
    a_fetch_size_that_cuts_messages_loses_and_repeats_nothing,
    many_partitions_are_read_in_less_memory_than_one_fetch_each,
    a_follower_gets_new_records_though_its_calls_are_cancelled,
    a_slow_stream_pauses_only_its_own_partitions,
    reading_never_creates_a_topic,
    an_error_ends_only_its_own_partition,
);

async fn a_message_above_the_fetch_size_is_delivered(cluster: &Cluster) {
    let partition = new_partition(cluster).await;
    let written = ["a".into(), "b".repeat(2 * MIB), "c".repeat(3 * MIB), "d".into()];
    write(cluster, &partition, &written).await;
    let config = FetchConfig::default().partition_bytes(MIB).memory_bytes(MIB);
    assert!(read_all(reader(cluster, config, &partition, 0..4)).await == written);
}

async fn a_message_above_the_limit_is_an_error_after_the_records_before_it(cluster: &Cluster) {
    let partition = new_partition(cluster).await;
    write(cluster, &partition, &["a".into(), "b".repeat(2 * MIB), "c".into()]).await;
    let config = FetchConfig::default().message_limit_bytes(MIB);
    let (chunks, error) = drain(reader(cluster, config, &partition, 0..i64::MAX)).await;
    assert_eq!(values(&chunks), ["a"]);
    let error = error.unwrap().to_string();
    assert!(error.starts_with(&format!("{partition}: the message at offset 1 ")), "{error}");
    assert!(error.contains("fetch.message.limit.bytes"), "{error}");
    if cluster.is_sandbox() {
        assert_eq!(requests(cluster, ApiKey::Fetch), 2);
    }
}

async fn a_compacted_log_gives_the_records_that_are_left(cluster: &Cluster) {
    let partition = partition_compacted_to_0_1_5_9(cluster).await;
    let (chunks, error) = drain(reader(cluster, FetchConfig::default(), &partition, 0..10)).await;
    assert!(error.is_none() && chunks.iter().all(|chunk| chunk.gap.is_none()));
    let offsets = chunks.iter().flat_map(Chunk::records).map(|record| record.offset);
    assert_eq!(offsets.collect::<Vec<_>>(), [0, 1, 5, 9]);
    assert_eq!(chunks.last().unwrap().offsets().end, 10);

    assert_eq!(read_all(reader(cluster, FetchConfig::default(), &partition, 3..8)).await, ["5"]);
}

async fn a_range_that_starts_and_ends_inside_a_wrapper_is_exact(cluster: &Cluster) {
    for codec in Codec::ALL {
        let partition = new_partition(cluster).await;
        let config = ProducerConfig::default().codec(codec).batch_records(Some(10));
        write_with(cluster, config, &partition, &numbers(0..30)).await;
        let read = read_all(reader(cluster, FetchConfig::default(), &partition, 5..23)).await;
        assert_eq!(read, numbers(5..23), "{codec}");
    }
}

async fn a_fetch_size_that_cuts_messages_loses_and_repeats_nothing(cluster: &Cluster) {
    let partition = new_partition(cluster).await;
    for (codec, first) in Codec::ALL.into_iter().zip((0..).step_by(10)) {
        let config = ProducerConfig::default().codec(codec).batch_records(Some(4));
        write_with(cluster, config, &partition, &numbers(first..first + 10)).await;
    }
    for size in [1, 11, 12, 26, 27, 28, 100, 333] {
        let config = FetchConfig::default().partition_bytes(size);
        assert_eq!(read_all(reader(cluster, config, &partition, 0..40)).await, numbers(0..40));
    }
}

async fn many_partitions_are_read_in_less_memory_than_one_fetch_each(cluster: &Cluster) {
    let client = connect(cluster, quick());
    let partitions = client.partitions(&cluster.create_topic(20).await).await.unwrap();
    for (partition, codec) in partitions.iter().zip(Codec::ALL.into_iter().cycle()) {
        let config = ProducerConfig::default().codec(codec).batch_records(Some(100));
        write_with(cluster, config, partition, &numbers(0..500)).await;
    }
    let held = client.held_offsets(&partitions).await.unwrap();
    let config = FetchConfig::default().memory_bytes(4 << 10);
    let mut reader = PartitionReader::new(client, config, held).unwrap();
    let mut read = vec![Vec::new(); 20];
    while let Some(chunk) = reader.next_chunk().await.unwrap() {
        read[chunk.partition.partition as usize].extend(values(&[chunk]));
    }
    assert_eq!(read, vec![numbers(0..500); 20]);
}

async fn a_follower_gets_new_records_though_its_calls_are_cancelled(cluster: &Cluster) {
    let partition = new_partition(cluster).await;
    let mut reader = reader(cluster, FetchConfig::default(), &partition, 0..i64::MAX);
    for value in numbers(0..5) {
        assert!(reader.next_chunk().now_or_never().is_none());
        write(cluster, &partition, &[&value]).await;
        assert_eq!(read(&mut reader, 1).await, [value]);
    }
}

async fn a_slow_stream_pauses_only_its_own_partitions(cluster: &Cluster) {
    async fn read_stream(mut stream: PartitionStream) -> Vec<String> {
        let mut read = Vec::new();
        while let Some(FetchEvent::Chunk(chunk)) = stream.next_event().await {
            read.extend(values(&[chunk]));
        }
        read
    }
    let (slow, fast) = (new_partition(cluster).await, new_partition(cluster).await);
    write(cluster, &slow, &numbers(0..2000)).await;
    write(cluster, &fast, &numbers(0..2000)).await;

    let config = FetchConfig::default().partition_bytes(1 << 10).memory_bytes(16 << 10);
    let fetcher = Fetcher::new(connect(cluster, quick()), config, 2).unwrap();
    let [slow, fast] = [slow, fast].map(|partition| {
        let mut stream = fetcher.stream();
        stream.add(partition, 0..2000);
        stream
    });
    assert_eq!(read_stream(fast).await, numbers(0..2000));
    assert_eq!(format!("{slow:?}"), "PartitionStream { queued: 2, .. }");
    assert_eq!(read_stream(slow).await, numbers(0..2000));
}

async fn reading_never_creates_a_topic(cluster: &Cluster) {
    let missing = TopicPartition::new(cluster.unique("missing"), 0);
    let client = connect(cluster, quick().connect_timeout(Duration::from_secs(1)));
    let reader = reader_on(client.clone(), FetchConfig::default(), &missing, 0..1);
    for error in [
        client.partitions(&missing.topic).await.unwrap_err(),
        client.held_offsets(std::slice::from_ref(&missing)).await.unwrap_err(),
        drain(reader).await.1.unwrap(),
    ] {
        assert!(matches!(&error, Error::UnknownTopic { topic, .. } if **topic == *missing.topic));
    }
    assert_eq!(cluster.znodes().get(&format!("/brokers/topics/{}", missing.topic)).await, None);
}

async fn an_error_ends_only_its_own_partition(cluster: &Cluster) {
    let (sound, failing) = (new_partition(cluster).await, new_partition(cluster).await);
    let ranges = [(sound.clone(), 0..1), (failing.clone(), 7..8)];
    let mut reader =
        PartitionReader::new(connect(cluster, quick()), FetchConfig::default(), ranges).unwrap();
    let error = reader.next_chunk().await.unwrap_err();
    assert!(matches!(error, Error::OffsetOutOfRange { partition, .. } if partition == failing));
    write(cluster, &sound, &["a"]).await;
    assert_eq!(read_all(reader).await, ["a"]);
}

#[test]
fn a_wait_above_the_socket_timeout_is_refused() {
    run(async || {
        let client = connect(&Cluster::sandbox(1), ClientConfig::default());
        let config = FetchConfig::default().max_wait(Duration::from_secs(31));
        let error = PartitionReader::new(client, config, []).unwrap_err().to_string();
        assert!(error.starts_with("fetch.wait.max.ms") && error.contains("socket.timeout.ms"));
    });
}

#[test]
fn default_settings_send_no_request_that_kafka_0_8_0_lacks() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let partition = new_partition(&cluster).await;
        write(&cluster, &partition, &["a"]).await;
        assert_eq!(contents(&cluster, &partition).await, ["a"]);
        let member = format!("consume -e -G g -t {}", partition.topic);
        assert_eq!(ended(on_zookeeper(&cluster, &member)).await.text(), "a\n");
        let sent: Vec<_> = cluster.as_sandbox().requests().into_keys().collect();
        assert_eq!(
            sent,
            [(0, 0), (1, 0), (2, 0), (3, 0), (3, 1)],
            "the last is the probe, which 0.8 answers"
        );
    });
}

#[test]
fn a_run_of_large_messages_takes_one_fetch_each() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let partition = new_partition(&cluster).await;
        write(&cluster, &partition, &vec!["a".repeat(5000); 10]).await;
        let config = FetchConfig::default().partition_bytes(4000);
        assert_eq!(read_all(reader(&cluster, config, &partition, 0..10)).await.len(), 10);
        assert_eq!(requests(&cluster, ApiKey::Fetch), 11);
    });
}

#[test]
fn a_backlog_takes_fewer_fetches_unless_their_size_was_chosen() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let partition = new_partition(&cluster).await;
        // Eight of these entries make exactly one MiB.
        let values = vec![vec![b'x'; MIB / 8 - 26]; 72];
        cluster.as_sandbox().append(&partition.topic, 0, &values).unwrap();
        let chosen = FetchConfig::default().backlog_bytes(Some(MIB));
        for (config, fetches) in [(FetchConfig::default(), 3), (chosen, 9)] {
            let before = requests(&cluster, ApiKey::Fetch);
            assert_eq!(read_all(reader(&cluster, config, &partition, 0..72)).await.len(), 72);
            assert_eq!(requests(&cluster, ApiKey::Fetch) - before, fetches);
        }
    });
}

/// With two brokers, each leads only the even or only the odd partitions.
#[test]
fn a_broker_that_leads_only_even_partitions_gets_both_of_its_connections() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let topic = cluster.create_topic(11).await;
        let (proxy, config) = behind_proxy(&cluster);
        let even = [0, 2, 4, 6, 8, 10].map(|it| (TopicPartition::new(&*topic, it), 0..i64::MAX));
        for (partition, _) in &even {
            write(&cluster, partition, &["a"]).await;
        }
        let client = connect(&cluster, config);
        client.partitions(&topic).await.unwrap();
        let for_metadata = proxy.connections();
        let mut reader = PartitionReader::new(client, FetchConfig::default(), even).unwrap();
        assert_eq!(read(&mut reader, 6).await, ["a"; 6]);
        // A partition that arrives during a long poll gets the catch-up connection, which is a third.
        let connections = proxy.connections() - for_metadata;
        assert!((2..=3).contains(&connections), "{connections}");
    });
}
