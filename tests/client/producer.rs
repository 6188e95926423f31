//! Writing.

use std::time::{Duration, Instant};

use futures::FutureExt;
use kafka08::client::{
    Acks, ClientConfig, Delivery, Error, NewRecord, Partitioner, Producer, ProducerConfig,
    TopicPartition,
};
use kafka08::protocol::{ApiKey, Codec, ErrorCode};
use kafka08::testkit::Fault;

use super::support::*;
use crate::harness::{Cluster, Servers, run, wait_until};
use crate::on_both;

const FOR_EVER: Duration = Duration::from_secs(3600);

on_both!(
    each_record_learns_its_offset_unless_acks_is_0,
    a_batch_leaves_when_it_is_full_or_has_lingered,
    a_key_decides_its_partition,
    records_with_no_key_reach_every_partition,
    a_batch_that_is_too_large_is_split_and_only_a_record_that_is_fails,
    order_holds_through_lost_replies,
    sending_waits_while_the_memory_is_full,
    a_missing_topic_is_created_and_an_impossible_one_refused,
    a_missing_partition_is_refused_at_once,
    aborting_the_producer_fails_what_was_not_written,
);

fn producer(cluster: &Cluster, client: ClientConfig, config: ProducerConfig) -> Producer {
    Producer::new(connect(cluster, client), config).unwrap()
}

async fn send_all(producer: &Producer, to: &TopicPartition, values: &[String]) -> Vec<Delivery> {
    let mut deliveries = Vec::new();
    for value in values {
        deliveries.push(producer.send(record_for(to).value(value)).await.unwrap());
    }
    deliveries
}

async fn each_record_learns_its_offset_unless_acks_is_0(cluster: &Cluster) {
    for (acks, codec) in
        [(Acks::All, Codec::None), (Acks::Leader, Codec::Snappy), (Acks::None, Codec::Lz4)]
    {
        let partition = new_partition(cluster).await;
        let config = ProducerConfig::default().acks(acks).codec(codec).batch_records(Some(7));
        let producer = producer(cluster, quick(), config);
        for (delivery, at) in
            send_all(&producer, &partition, &numbers(0..50)).await.into_iter().zip(0..)
        {
            assert_eq!(delivery.await.unwrap().offset, (acks != Acks::None).then_some(at));
        }
        drop(producer);
        wait_until("all have arrived", async || held(cluster, &partition).await.end == 50).await;
        assert_eq!(contents(cluster, &partition).await, numbers(0..50));
    }
}

async fn a_batch_leaves_when_it_is_full_or_has_lingered(cluster: &Cluster) {
    let partition = new_partition(cluster).await;
    // Room for two records of 27 bytes.
    let by_size = ProducerConfig::default().linger(FOR_EVER).batch_bytes(60);
    let by_size = producer(cluster, quick(), by_size);
    let mut deliveries = send_all(&by_size, &partition, &numbers(0..3)).await;
    let third = deliveries.pop().unwrap();
    assert_eq!(deliveries.pop().unwrap().await.unwrap().offset, Some(1));

    let (linger, start) = (Duration::from_millis(100), Instant::now());
    let by_time = producer(cluster, quick(), ProducerConfig::default().linger(linger));
    let sent = by_time.send(record_for(&partition)).await.unwrap();
    assert_eq!(sent.await.unwrap().offset, Some(2));
    assert!(start.elapsed() >= linger && third.outcome().is_none());
}

async fn a_key_decides_its_partition(cluster: &Cluster) {
    let topic = cluster.create_topic(3).await;
    let config = ProducerConfig::default().partitioner(Partitioner::String);
    let producer = producer(cluster, quick(), config);
    // The hash of a one-letter string is that letter's code.
    for (key, expected) in [("a", 1), ("b", 2), ("c", 0)] {
        let sent = producer.send(NewRecord::to(&topic).key(key).value(key)).await.unwrap();
        assert_eq!(sent.await.unwrap().partition, expected);
        assert_eq!(contents(cluster, &TopicPartition::new(&*topic, expected)).await, [key]);
    }
}

async fn records_with_no_key_reach_every_partition(cluster: &Cluster) {
    let topic = cluster.create_topic(3).await;
    let producer = producer(cluster, quick(), ProducerConfig::default().batch_bytes(270));
    for _ in 0..60 {
        producer.send(NewRecord::to(&topic).value("x")).await.unwrap();
    }
    producer.flush().await.unwrap();
    for number in 0..3 {
        assert_eq!(held(cluster, &TopicPartition::new(&*topic, number)).await, 0..20);
    }
}

async fn a_batch_that_is_too_large_is_split_and_only_a_record_that_is_fails(cluster: &Cluster) {
    let mut random = fastrand::Rng::with_seed(3);
    let mut noise = |len| (0..len).map(|_| random.alphanumeric()).collect::<String>();
    for codec in Codec::ALL {
        let topic = cluster.create_topic_with(1, 1, &[("max.message.bytes", "1000")]).await;
        let partition = TopicPartition::new(topic, 0);
        let mut sent: Vec<_> = (0..20).map(|n| noise(if n == 13 { 3000 } else { 200 })).collect();
        let config = ProducerConfig::default().codec(codec).linger(FOR_EVER);
        let producer = producer(cluster, quick(), config);
        let mut deliveries = send_all(&producer, &partition, &sent).await;

        let flushed = producer.flush().await;
        for error in [flushed.unwrap_err(), deliveries.remove(13).await.unwrap_err()] {
            assert!(matches!(
                error,
                Error::Partition { code: ErrorCode::MESSAGE_SIZE_TOO_LARGE, .. }
            ));
        }
        for (delivery, offset) in deliveries.into_iter().zip(0..) {
            assert_eq!(delivery.await.unwrap().offset, Some(offset), "{codec}");
        }
        sent.remove(13);
        assert_eq!(contents(cluster, &partition).await, sent);
        producer.flush().await.unwrap();
    }
}

async fn order_holds_through_lost_replies(cluster: &Cluster) {
    let (partition, (proxy, client)) = (new_partition(cluster).await, behind_proxy(cluster));
    let producer = producer(cluster, client, ProducerConfig::default().batch_records(Some(5)));
    let sent: Vec<_> = (0..90).map(|number| format!("value {number:02}")).collect();
    for third in sent.chunks(30) {
        proxy.lose_reply_to(third[12].as_str());
        send_all(&producer, &partition, third).await;
        producer.flush().await.unwrap();
    }
    let log = contents(cluster, &partition).await;
    assert!(log.len() > sent.len());
    assert_eq!(first_deliveries(log), sent);
}

async fn sending_waits_while_the_memory_is_full(cluster: &Cluster) {
    let (partition, (proxy, client)) = (new_partition(cluster).await, behind_proxy(cluster));
    // Ten records of 28 bytes.
    let producer = producer(cluster, client, ProducerConfig::default().memory_bytes(280));
    send_all(&producer, &partition, &numbers(10..11)).await;
    producer.flush().await.unwrap();

    proxy.black_hole();
    send_all(&producer, &partition, &numbers(11..21)).await;
    let one_too_many = producer.send(record_for(&partition).value("no"));
    assert!(tokio::task::unconstrained(one_too_many).now_or_never().is_none());
    proxy.heal().unwrap();

    let rest = ["21".to_owned(), "larger than all of the memory ".repeat(20)];
    send_all(&producer, &partition, &rest).await;
    producer.flush().await.unwrap();
    assert_eq!(contents(cluster, &partition).await, [&numbers(10..21)[..], &rest].concat());
}

async fn a_missing_topic_is_created_and_an_impossible_one_refused(cluster: &Cluster) {
    let partition = TopicPartition::new(cluster.unique("new"), 0);
    write(cluster, &partition, &["a"]).await;
    assert_eq!(contents(cluster, &partition).await, ["a"]);

    let producer = producer(cluster, quick(), ProducerConfig::default());
    let error = producer.send(NewRecord::to("no/name")).await.unwrap_err();
    assert!(error.to_string().contains("no/name") && !error.is_retriable(), "{error}");
}

async fn a_missing_partition_is_refused_at_once(cluster: &Cluster) {
    let topic = cluster.create_topic(2).await;
    let producer = producer(cluster, quick(), ProducerConfig::default());
    for number in [-1, 2] {
        let error = producer.send(NewRecord::to(&topic).partition(number)).await.unwrap_err();
        assert!(matches!(error, Error::UnknownPartition { count: 2, .. }), "{error}");
    }
}

async fn aborting_the_producer_fails_what_was_not_written(cluster: &Cluster) {
    let partition = new_partition(cluster).await;
    let producer = producer(cluster, quick(), ProducerConfig::default().linger(FOR_EVER));
    let delivery = producer.send(record_for(&partition)).await.unwrap();
    assert!(delivery.outcome().is_none());
    producer.clone().abort();
    assert!(matches!(delivery.await, Err(Error::ProducerDropped)));
    assert!(matches!(producer.flush().await, Err(Error::ProducerDropped)));
    assert!(matches!(producer.send(record_for(&partition)).await, Err(Error::ProducerDropped)));
    assert_eq!(held(cluster, &partition).await, 0..0);
}

#[test]
fn retriable_errors_are_retried_in_order_and_as_often_as_allowed() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let (sandbox, partition) = (cluster.as_sandbox(), new_partition(&cluster).await);
        let config = ProducerConfig::default().batch_records(Some(1)).max_retries(Some(3));
        let producer = producer(&cluster, quick(), config);
        sandbox.intercept(ApiKey::Produce, 3, Fault::Error(ErrorCode::NOT_LEADER_FOR_PARTITION));
        send_all(&producer, &partition, &numbers(0..5)).await;
        producer.flush().await.unwrap();

        sandbox.intercept(ApiKey::Produce, 4, Fault::Error(ErrorCode::REQUEST_TIMED_OUT));
        let _held = send_all(&producer, &partition, &["lost".into(), "5".into()]).await;
        let error = producer.flush().await.unwrap_err();
        assert!(matches!(error, Error::Partition { code: ErrorCode::REQUEST_TIMED_OUT, .. }));
        assert_eq!(contents(&cluster, &partition).await, numbers(0..6));
    });
}

#[test]
fn overdue_batches_fail_together_when_a_broker_is_silent() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let partition = new_partition(&cluster).await;
        let config = ProducerConfig::default().batch_records(Some(1));
        let config = config.request_timeout(Duration::ZERO).delivery_timeout(Duration::ZERO);
        let producer =
            producer(&cluster, quick().socket_timeout(Duration::from_millis(500)), config);
        cluster.as_sandbox().intercept(ApiKey::Produce, 10, Fault::Raw(Vec::new()));
        for delivery in send_all(&producer, &partition, &numbers(0..10)).await {
            assert!(matches!(delivery.await, Err(Error::Timeout { .. })));
        }
        assert_eq!(requests(&cluster, ApiKey::Produce), 1);

        cluster.as_sandbox().clear_faults();
        producer.send(record_for(&partition)).await.unwrap().await.unwrap();
    });
}

#[test]
fn with_acks_0_a_closed_connection_leads_to_the_new_leader() {
    run(async || {
        let cluster = Cluster::sandbox(2);
        let (sandbox, partition) = (cluster.as_sandbox(), new_partition(&cluster).await);
        let producer = producer(&cluster, quick(), ProducerConfig::default().acks(Acks::None));
        let send_until_the_log_has = async |count| {
            wait_until("a record arrives", async || {
                producer.send(record_for(&partition)).await.unwrap().await.unwrap();
                sandbox.offsets(&partition.topic, 0).unwrap().end >= count
            })
            .await;
        };
        send_until_the_log_has(1).await;
        sandbox.move_leader(&partition.topic, 0, 1).unwrap();
        send_until_the_log_has(sandbox.offsets(&partition.topic, 0).unwrap().end + 2).await;
    });
}

#[test]
fn with_acks_0_a_cancelled_call_or_flush_lets_no_record_overtake_another() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let (sandbox, partition) = (cluster.as_sandbox(), new_partition(&cluster).await);
        let client = connect(&cluster, quick());
        let producer = Producer::new(client.clone(), ProducerConfig::default().acks(Acks::None));
        let producer = producer.unwrap();
        sandbox.intercept(ApiKey::Produce, 1, Fault::Delay(Duration::from_millis(300)));
        producer.send(record_for(&partition).value("0")).await.unwrap().await.unwrap();
        let _ = (client.metadata().now_or_never(), producer.flush().now_or_never());
        producer.send(record_for(&partition).value("1")).await.unwrap();
        producer.flush().await.unwrap();
        assert_eq!(contents(&cluster, &partition).await, numbers(0..2));
    });
}

#[test]
fn times_may_be_as_long_as_a_duration_holds() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let (partition, ever) = (new_partition(&cluster).await, Duration::MAX);
        let config = ProducerConfig::default().delivery_timeout(ever).metadata_max_age(ever);
        let client = quick().connect_timeout(ever).socket_timeout(ever);
        let producer = producer(&cluster, client, config.linger(ever));
        producer.send(record_for(&partition).value("0")).await.unwrap();
        producer.flush().await.unwrap();
        assert_eq!(contents(&cluster, &partition).await, ["0"]);
    });
}

#[test]
#[ignore = "needs real servers"]
fn killing_the_leader_loses_no_acknowledged_record() {
    run(async || {
        let mut servers = Servers::builder().brokers(3).start().await;
        let config = [("min.insync.replicas", "2")];
        let topic = servers.cluster().create_topic_with(1, 3, &config).await;
        let partition = TopicPartition::new(topic, 0);
        let config = ProducerConfig::default().acks(Acks::All).batch_records(Some(20));
        let producer = producer(servers.cluster(), quick(), config.delivery_timeout(FOR_EVER));
        let leader = servers.cluster().leader(&partition.topic, 0).await.unwrap();

        let sent = numbers(0..10_000);
        let deliveries = send_all(&producer, &partition, &sent).await;
        let mut offsets = Vec::new();
        for delivery in deliveries {
            if offsets.len() == sent.len() / 5 {
                servers.kill_broker(leader);
                assert!(producer.flush().now_or_never().is_none(), "the kill came too late");
            }
            offsets.push(delivery.await.unwrap().offset.unwrap());
        }

        let log = contents(servers.cluster(), &partition).await;
        for (value, offset) in sent.iter().zip(offsets) {
            assert_eq!(log.get(offset as usize), Some(value));
        }
        assert_eq!(first_deliveries(log), sent);
    });
}
