//! Short ways to write and read records.

use std::ops::Range;
use std::time::Duration;

use bytes::BytesMut;
use kafka08::client::{
    self, Chunk, ClientConfig, Error, FetchConfig, NewRecord, PartitionReader, Producer,
    ProducerConfig, TopicPartition,
};
use kafka08::protocol::{ApiKey, Codec, MessageSetBuilder, Response};
use kafka08::testkit::{Fault, Proxy};

use crate::harness::{Cluster, wait_until};

/// The default settings, with pauses short enough for tests.
pub(crate) fn quick() -> ClientConfig {
    ClientConfig::default().retry_backoff(Duration::from_millis(10))
}

/// Gives up soon on a cluster that has never answered.
pub(crate) fn impatient() -> ClientConfig {
    quick().connect_timeout(Duration::from_millis(500))
}

pub(crate) fn connect(cluster: &Cluster, config: ClientConfig) -> client::Cluster {
    client::Cluster::new(cluster.brokers(), config).unwrap()
}

/// The only partition of a new topic.
pub(crate) async fn new_partition(cluster: &Cluster) -> TopicPartition {
    TopicPartition::new(cluster.create_topic(1).await, 0)
}

pub(crate) fn record_for(partition: &TopicPartition) -> NewRecord<'_> {
    NewRecord::to(&partition.topic).partition(partition.partition)
}

pub(crate) fn numbers(range: Range<i64>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}

pub(crate) async fn write(cluster: &Cluster, to: &TopicPartition, values: &[impl AsRef<[u8]>]) {
    write_with(cluster, ProducerConfig::default(), to, values).await;
}

pub(crate) async fn write_with(
    cluster: &Cluster,
    config: ProducerConfig,
    to: &TopicPartition,
    values: &[impl AsRef<[u8]>],
) {
    let config = config.linger(Duration::from_secs(60));
    let producer = Producer::new(connect(cluster, quick()), config).unwrap();
    for value in values {
        producer.send(record_for(to).value(value)).await.unwrap();
    }
    producer.flush().await.unwrap();
}

/// A partition that held the [`numbers`] 0 to 9, and has lost those below 6 to retention.
pub(crate) async fn partition_holding_6_to_9(cluster: &Cluster) -> TopicPartition {
    // A segment for each record of 27 bytes, and room for four.
    let config = [("segment.bytes", "30"), ("retention.bytes", "108")];
    let partition = TopicPartition::new(cluster.create_topic_with(1, 1, &config).await, 0);
    let singly = ProducerConfig::default().batch_records(Some(1));
    write_with(cluster, singly, &partition, &numbers(0..10)).await;
    if cluster.is_sandbox() {
        cluster.as_sandbox().drop_offsets_before(&partition.topic, 0, 6).unwrap();
    }
    wait_until("retention has run", async || held(cluster, &partition).await == (6..10)).await;
    partition
}

/// On real servers it also holds offset 10.
pub(crate) async fn partition_compacted_to_0_1_5_9(cluster: &Cluster) -> TopicPartition {
    let config = [
        ("cleanup.policy", "compact"),
        ("segment.bytes", "30"),
        ("min.cleanable.dirty.ratio", "0"),
    ];
    let partition = TopicPartition::new(cluster.create_topic_with(1, 1, &config).await, 0);
    if cluster.is_sandbox() {
        cluster.as_sandbox().append_raw(&partition.topic, 0, &plain_set([0, 1, 5, 9])).unwrap();
        return partition;
    }
    // The cleaner leaves the newest segment alone, so one more record follows offset 9.
    let producer = Producer::new(connect(cluster, quick()), ProducerConfig::default()).unwrap();
    for (key, value) in b"abccccdddde".chunks(1).zip(numbers(0..11)) {
        producer.send(record_for(&partition).key(key).value(&value)).await.unwrap().await.unwrap();
    }
    wait_until("the log is compacted", async || contents(cluster, &partition).await.len() == 5)
        .await;
    partition
}

pub(crate) async fn held(cluster: &Cluster, partition: &TopicPartition) -> Range<i64> {
    let held = connect(cluster, quick()).held_offsets(std::slice::from_ref(partition)).await;
    held.unwrap()[partition].clone()
}

pub(crate) fn reader(
    cluster: &Cluster,
    config: FetchConfig,
    partition: &TopicPartition,
    offsets: Range<i64>,
) -> PartitionReader {
    reader_on(connect(cluster, quick()), config, partition, offsets)
}

pub(crate) fn reader_on(
    client: client::Cluster,
    config: FetchConfig,
    partition: &TopicPartition,
    offsets: Range<i64>,
) -> PartitionReader {
    PartitionReader::new(client, config, [(partition.clone(), offsets)]).unwrap()
}

/// The chunks of a reader of one partition, and the error that ended it, if one did.
pub(crate) async fn drain(mut reader: PartitionReader) -> (Vec<Chunk>, Option<Error>) {
    let mut chunks = Vec::new();
    loop {
        match reader.next_chunk().await {
            Ok(Some(chunk)) => chunks.push(chunk),
            Ok(None) => return (chunks, None),
            Err(error) => {
                assert!(reader.next_chunk().await.unwrap().is_none(), "read on after {error}");
                return (chunks, Some(error));
            }
        }
    }
}

pub(crate) fn values(chunks: &[Chunk]) -> Vec<String> {
    let records = chunks.iter().flat_map(Chunk::records);
    records.map(|record| String::from_utf8_lossy(record.value.unwrap()).into_owned()).collect()
}

/// The values up to the reader's end, which it must reach.
pub(crate) async fn read_all(reader: PartitionReader) -> Vec<String> {
    let (chunks, error) = drain(reader).await;
    assert!(error.is_none(), "{error:?}");
    values(&chunks)
}

/// The next `count` values, or more if the last chunk has more.
pub(crate) async fn read(reader: &mut PartitionReader, count: usize) -> Vec<String> {
    let mut read = Vec::new();
    while read.len() < count {
        read.extend(values(&[reader.next_chunk().await.unwrap().unwrap()]));
    }
    read
}

/// The values that `partition` holds now.
pub(crate) async fn contents(cluster: &Cluster, partition: &TopicPartition) -> Vec<String> {
    let offsets = held(cluster, partition).await;
    read_all(reader(cluster, FetchConfig::default(), partition, offsets)).await
}

/// `values` without the repeats that retries cause.
pub(crate) fn first_deliveries(mut values: Vec<String>) -> Vec<String> {
    let mut seen = std::collections::HashSet::new();
    values.retain(|value| seen.insert(value.clone()));
    values
}

/// How many requests of a kind the sandbox has received.
pub(crate) fn requests(cluster: &Cluster, api: ApiKey) -> usize {
    cluster.as_sandbox().requests().get(&(api as i16, 0)).copied().unwrap_or(0)
}

/// Makes the sandbox send `reply`, whatever it holds.
pub(crate) fn answer_with(reply: Response) -> Fault {
    let mut frame = BytesMut::new();
    reply.encode(0, &mut frame).unwrap();
    Fault::Body(frame[8..].to_vec())
}

/// The bytes of a message set whose values are its offsets.
pub(crate) fn plain_set(offsets: impl IntoIterator<Item = i64>) -> Vec<u8> {
    let mut set = MessageSetBuilder::new();
    for offset in offsets {
        set.push(offset, None, Some(offset.to_string().as_bytes())).unwrap();
    }
    set.finish(Codec::None).unwrap().as_bytes().to_vec()
}

/// A proxy, and settings that send all of a one-broker cluster's traffic through it.
pub(crate) fn behind_proxy(cluster: &Cluster) -> (Proxy, ClientConfig) {
    let proxy = Proxy::start(cluster.brokers()).unwrap();
    let map = format!("{}={}", cluster.brokers(), proxy.address());
    (proxy, quick().address_map(map.parse().unwrap()))
}
