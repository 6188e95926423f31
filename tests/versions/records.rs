//! Topics, writing and reading.

use std::time::Duration;

use kafka08::client::{
    self, Acks, Error, FetchConfig, Producer, ProducerConfig, Properties, Settings, TopicPartition,
};
use kafka08::consumer::{Admin, ConsumerConfig, NewTopic};
use kafka08::protocol::Codec;

use super::{is_before, on_real};
use crate::client::support::*;
use crate::harness::{Cluster, Servers, run, wait_until};

on_real!(
    topics_are_created_and_listed,
    each_codec_is_written_with_each_acks_and_read_back,
    a_message_above_the_fetch_size_is_read_up_to_the_limit,
    an_offset_out_of_range_is_an_error_with_the_offsets_held,
);

async fn topics_are_created_and_listed(cluster: &Cluster) {
    let (by_admin, by_producer) = (cluster.unique("topic"), cluster.unique("topic"));
    let admin = Admin::connect(ConsumerConfig::new(cluster.zookeeper(), "")).await.unwrap();
    admin.create_topic(&NewTopic::new(&by_admin, 3, 1)).await.unwrap();
    write(cluster, &TopicPartition::new(&*by_producer, 0), &["a"]).await;

    let metadata = admin.cluster().metadata().await.unwrap();
    for (topic, count) in [(by_admin, 3), (by_producer, 1)] {
        assert_eq!(metadata.partitions(&topic).unwrap().len(), count);
        let leader = metadata.leader(&TopicPartition::new(topic, 0)).unwrap();
        assert_eq!(leader.to_string(), cluster.brokers());
    }
    admin.close().await;
}

async fn each_codec_is_written_with_each_acks_and_read_back(cluster: &Cluster) {
    let (partition, mut end) = (new_partition(cluster).await, 0);
    for codec in Codec::ALL {
        for acks in [Acks::None, Acks::Leader, Acks::All] {
            let config = ProducerConfig::default().codec(codec).acks(acks);
            let written = offsets_given(cluster, config, &partition, end..end + 10).await;
            if codec == Codec::Lz4 && is_before("0.8.2") {
                let error = written.unwrap_err().to_string();
                assert!(error.contains("lz4 needs Kafka 0.8.2"), "{error}");
                continue;
            }
            let expected = (end..end + 10).map(|offset| (acks != Acks::None).then_some(offset));
            assert_eq!(written.unwrap(), Vec::from_iter(expected), "{codec} {acks:?}");
            end += 10;
            wait_until("all arrive", async || held(cluster, &partition).await.end == end).await;
        }
    }
    // From inside a compressed batch, and with fetches that cut batches short.
    for (start, bytes) in [(0, 1 << 20), (35, 1 << 20), (0, 300)] {
        let config = FetchConfig::default().partition_bytes(bytes);
        let read = read_all(reader(cluster, config, &partition, start..end)).await;
        assert_eq!(read, numbers(start..end));
    }
}

async fn a_message_above_the_fetch_size_is_read_up_to_the_limit(cluster: &Cluster) {
    let partition = new_partition(cluster).await;
    let values = ["a".to_owned(), "b".repeat(3 << 20), "c".to_owned()];
    write(cluster, &partition, &values).await;
    assert!(contents(cluster, &partition).await == values);

    let config = FetchConfig::from_properties(&Properties::from([
        ("fetch.message.max.bytes", "10000"),
        ("fetch.message.limit.bytes", "2000000"),
    ]));
    let (chunks, error) = drain(reader(cluster, config.unwrap(), &partition, 0..3)).await;
    assert_eq!(crate::client::support::values(&chunks), ["a"]);
    let error = error.unwrap().to_string();
    assert!(error.contains("offset 1 ") && error.contains("limit.bytes (2000000)"), "{error}");
}

async fn an_offset_out_of_range_is_an_error_with_the_offsets_held(cluster: &Cluster) {
    let partition = new_partition(cluster).await;
    write(cluster, &partition, &numbers(0..3)).await;
    let (_, error) = drain(reader(cluster, FetchConfig::default(), &partition, 9..10)).await;
    assert!(matches!(error, Some(Error::OffsetOutOfRange { held, .. }) if held == (0..3)));
}

#[test]
#[ignore = "needs real servers"]
fn offsets_are_right_after_waiting_for_replicas_and_through_a_failover() {
    run(async || {
        let builder = Servers::builder().brokers(2).set("zookeeper.session.timeout.ms", "6000");
        let mut servers = builder.start().await;
        let topic = servers.cluster().create_topic_with(1, 2, &[]).await;
        let partition = TopicPartition::new(topic, 0);
        let only_the_leader = servers.cluster().brokers().split(',').next().unwrap();
        let client = client::Cluster::new(only_the_leader, quick()).unwrap();
        let config = ProducerConfig::default().codec(Codec::Gzip);
        let producer = Producer::new(client, config.linger(Duration::from_secs(10))).unwrap();

        for offsets in [0..10, 10..20] {
            if offsets.start > 0 {
                servers.kill_broker(0);
            }
            let given = send(&producer, &partition, offsets.clone()).await.unwrap();
            assert_eq!(given, Vec::from_iter(offsets.map(Some)));
        }
        assert_eq!(contents(servers.cluster(), &partition).await, numbers(0..20));
    });
}

async fn offsets_given(
    cluster: &Cluster,
    config: ProducerConfig,
    to: &TopicPartition,
    values: std::ops::Range<i64>,
) -> Result<Vec<Option<i64>>, Error> {
    let config = config.linger(Duration::from_secs(10));
    send(&Producer::new(connect(cluster, quick()), config)?, to, values).await
}

async fn send(
    producer: &Producer,
    to: &TopicPartition,
    values: std::ops::Range<i64>,
) -> Result<Vec<Option<i64>>, Error> {
    let mut deliveries = Vec::new();
    for value in numbers(values) {
        deliveries.push(producer.send(record_for(to).value(&value)).await?);
    }
    producer.flush().await?;
    deliveries
        .iter()
        .map(|delivery| Ok(delivery.outcome().expect("it is flushed")?.offset))
        .collect()
}
