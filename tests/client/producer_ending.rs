//! What becomes of queued records when the producer ends, and of failures that nobody awaited.

use std::process::Command;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use futures::future::try_join_all;
use futures::stream::FuturesOrdered;
use futures::{FutureExt, StreamExt};
use kafka08::blocking;
use kafka08::client::{
    self, Acks, Error, NewRecord, Producer, ProducerConfig, Properties, Settings, TopicPartition,
};
use kafka08::protocol::{ApiKey, Codec, ErrorCode};
use kafka08::testkit::Fault;
use tokio::runtime::{Builder, Runtime};
use tokio::task::spawn_blocking;

use super::support::*;
use crate::harness::{Cluster, run, wait_until};
use crate::on_both;
use crate::program::support::ended;

on_both!(
    dropping_the_producer_finishes_its_records_on_any_runtime,
    a_runtime_that_ends_finishes_the_records_of_a_producer_that_lives_on,
    a_thread_that_ends_finishes_the_records_of_a_blocking_producer_that_lives_on,
    the_next_send_names_a_failed_record_whose_delivery_was_dropped,
    a_failure_that_was_awaited_or_is_still_held_does_not_fail_a_send,
    a_sync_producers_send_returns_the_records_own_result,
    closing_returns_the_record_that_failed_unseen,
);

/// With it, nothing is written unless the end of the producer sends it.
fn lingering() -> ProducerConfig {
    ProducerConfig::default().linger(Duration::from_secs(3600))
}

fn runtimes() -> [fn() -> Runtime; 2] {
    [|| Builder::new_current_thread().enable_all().build().unwrap(), || Runtime::new().unwrap()]
}

async fn send_1000(producer: &Producer, to: &TopicPartition) {
    for value in numbers(0..1000) {
        producer.send(record_for(to).value(&value)).await.unwrap();
    }
}

async fn small_partition(cluster: &Cluster) -> TopicPartition {
    TopicPartition::new(cluster.create_topic_with(1, 1, &[("max.message.bytes", "200")]).await, 0)
}

fn too_large() -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..900).map(|_| random.u8(..)).collect()
}

async fn dropping_the_producer_finishes_its_records_on_any_runtime(cluster: &Cluster) {
    let configs = [lingering(), lingering().acks(Acks::None), lingering().codec(Codec::Gzip)];
    for config in configs {
        for runtime in runtimes() {
            let (partition, client) = (new_partition(cluster).await, connect(cluster, quick()));
            let (to, config) = (partition.clone(), config.clone());
            let main = async move {
                // This opens a connection on the runtime that the drop will block.
                client.metadata().await.unwrap();
                let producer = Producer::new(client, config).unwrap();
                send_1000(&producer.clone(), &to).await;
            };
            spawn_blocking(move || runtime().block_on(main)).await.unwrap();
            assert_eq!(contents(cluster, &partition).await, numbers(0..1000));
        }
    }

    let (partition, client) = (new_partition(cluster).await, connect(cluster, quick()));
    let to = partition.clone();
    let main = move || {
        let producer = blocking::Producer::new(client, lingering()).unwrap();
        for value in numbers(0..1000) {
            producer.send(record_for(&to).value(&value)).unwrap();
        }
    };
    std::thread::spawn(main).join().unwrap();
    assert_eq!(contents(cluster, &partition).await, numbers(0..1000));
}

async fn a_runtime_that_ends_finishes_the_records_of_a_producer_that_lives_on(cluster: &Cluster) {
    for runtime in runtimes() {
        for is_in_a_task in [false, true] {
            let (partition, client) = (new_partition(cluster).await, connect(cluster, quick()));
            let (to, producer) = (partition.clone(), Producer::new(client, lingering()).unwrap());
            // It stands for a `static`, which is never dropped.
            let _kept = (!is_in_a_task).then(|| producer.clone());
            let main = async move {
                send_1000(&producer, &to).await;
                tokio::spawn(async move {
                    let _producer = producer;
                    std::future::pending::<()>().await;
                });
            };
            spawn_blocking(move || runtime().block_on(main)).await.unwrap();
            assert_eq!(contents(cluster, &partition).await, numbers(0..1000));
        }
    }
}

async fn a_thread_that_ends_finishes_the_records_of_a_blocking_producer_that_lives_on(
    cluster: &Cluster,
) {
    let (partition, client) = (new_partition(cluster).await, connect(cluster, quick()));
    let to = partition.clone();
    let sending = std::thread::spawn(move || {
        let producer = blocking::Producer::new(client, lingering()).unwrap();
        for value in numbers(0..1000) {
            producer.send(record_for(&to).value(&value)).unwrap();
        }
        producer
    });
    // It stands for a `static`, which is never dropped.
    let _kept = spawn_blocking(|| sending.join().unwrap()).await.unwrap();
    assert_eq!(contents(cluster, &partition).await, numbers(0..1000));
}

async fn the_next_send_names_a_failed_record_whose_delivery_was_dropped(cluster: &Cluster) {
    for (codec, is_dropped_early) in [(Codec::None, true), (Codec::Gzip, false)] {
        let partition = small_partition(cluster).await;
        let config = lingering().codec(codec).batch_records(Some(3));
        let producer = Producer::new(connect(cluster, quick()), config).unwrap();
        let send = async |key, value: &[u8]| {
            producer.clone().send(record_for(&partition).key(key).value(value)).await
        };
        let _held = send("ann", b"first").await.unwrap();
        let failed = Some(send("bob\n", &too_large()).await.unwrap()).filter(|_| !is_dropped_early);
        send("cy", b"third").await.unwrap().await.unwrap();
        drop(failed);

        let error = send("di", b"refused").await.unwrap_err();
        for words in [&format!("record 2 for {partition}"), r#""bob\n""#, "900 bytes"] {
            assert!(error.to_string().contains(words), "{error}");
        }
        assert!(!error.is_retriable());
        send("ed", b"later").await.unwrap();
        // A flush succeeds only if every record since the last one is written.
        let flushed = producer.flush().await.unwrap_err();
        assert!(matches!(
            flushed,
            Error::Partition { code: ErrorCode::MESSAGE_SIZE_TOO_LARGE, .. }
        ));
        assert_eq!(contents(cluster, &partition).await, ["first", "third", "later"]);
    }
}

async fn a_failure_that_was_awaited_or_is_still_held_does_not_fail_a_send(cluster: &Cluster) {
    let partition = small_partition(cluster).await;
    let producer = Producer::new(connect(cluster, quick()), ProducerConfig::default()).unwrap();
    let send = async |value: &[u8]| producer.send(record_for(&partition).value(value)).await;
    send(&too_large()).await.unwrap().await.unwrap_err();
    let mut held = send(&too_large()).await.unwrap();
    held.settled().await;
    send(b"a").await.unwrap();
    // The flush reports the held one, so dropping that afterwards is no news.
    producer.flush().await.unwrap_err();
    drop(held);
    send(b"b").await.unwrap();
    producer.flush().await.unwrap();
    assert_eq!(contents(cluster, &partition).await, ["a", "b"]);
}

async fn a_sync_producers_send_returns_the_records_own_result(cluster: &Cluster) {
    let partition = small_partition(cluster).await;
    let mut config = lingering();
    config.apply(&Properties::from([("producer.type", "sync")])).unwrap();
    let producer = Producer::new(connect(cluster, quick()), config).unwrap();
    producer.send(record_for(&partition).value("a")).await.unwrap();
    assert_eq!(contents(cluster, &partition).await, ["a"]);
    let error = producer.send(record_for(&partition).value(&too_large())).await.unwrap_err();
    assert!(matches!(error, Error::Partition { code: ErrorCode::MESSAGE_SIZE_TOO_LARGE, .. }));
    producer.send(record_for(&partition).value("b")).await.unwrap();
}

async fn closing_returns_the_record_that_failed_unseen(cluster: &Cluster) {
    let partition = small_partition(cluster).await;
    let producer = Producer::new(connect(cluster, quick()), lingering()).unwrap();
    let mut deliveries = FuturesOrdered::new();
    for value in ["a", "b"] {
        deliveries.push_back(producer.send(record_for(&partition).value(value)).await.unwrap());
    }
    producer.clone().close().await.unwrap();
    let offsets: Vec<_> = deliveries.map(|written| written.unwrap().offset).collect().await;
    assert_eq!(offsets, [Some(0), Some(1)]);

    for _ in 0..3 {
        producer.send(record_for(&partition).value(&too_large())).await.unwrap();
    }
    let closed = producer.close().await;
    let Err(Error::EarlierRecord(failed)) = closed else { panic!("{closed:?}") };
    assert_eq!((&failed.partition, failed.number, failed.others), (&partition, 3, 2));
}

#[test]
fn every_failed_record_is_reported_exactly_once_whatever_becomes_of_its_delivery() {
    fn unseen(error: Error) -> u64 {
        let Error::EarlierRecord(first) = error else { panic!("{error}") };
        1 + first.others
    }

    run(async || {
        let cluster = Cluster::sandbox(1);
        let partition = small_partition(&cluster).await;
        let config = ProducerConfig::default().batch_records(Some(8)).memory_bytes(20_000);
        let producer = Producer::new(connect(&cluster, quick()), config).unwrap();
        let sender = |seed, producer: Producer, to: TopicPartition| async move {
            let (mut random, mut kept) = (fastrand::Rng::with_seed(seed), Vec::new());
            let (mut queued, mut reported) = (0, 0);
            while queued < 300 {
                let value = if random.u8(..10) == 0 { too_large() } else { b"a".to_vec() };
                match producer.send(record_for(&to).value(&value)).await {
                    Ok(delivery) => {
                        kept.push(delivery);
                        queued += 1;
                    }
                    Err(error) => reported += unseen(error),
                }
                while !kept.is_empty() && random.bool() {
                    let delivery = kept.swap_remove(random.usize(..kept.len()));
                    reported += u64::from(random.u8(..4) == 0 && delivery.await.is_err());
                }
            }
            reported
        };
        let tasks =
            (0..4).map(|seed| tokio::spawn(sender(seed, producer.clone(), partition.clone())));
        let mut reported: u64 = try_join_all(tasks).await.unwrap().into_iter().sum();
        if let Err(error @ Error::EarlierRecord(_)) = producer.close().await {
            reported += unseen(error);
        }
        assert!(reported > 50);
        assert_eq!(reported + held(&cluster, &partition).await.end as u64, 1200);
    });
}

#[test]
fn a_cancelled_close_does_not_block_and_loses_nothing() {
    let cluster = Cluster::sandbox(1);
    let sandbox = cluster.as_sandbox();
    sandbox.create_topic("t", 1).unwrap();
    sandbox.intercept(ApiKey::Produce, 1, Fault::Delay(Duration::from_secs(1)));
    let delivery = runtimes()[0]().block_on(async {
        let producer = Producer::new(connect(&cluster, quick()), lingering()).unwrap();
        let delivery = producer.send(NewRecord::to("t")).await.unwrap();
        assert!(producer.close().now_or_never().is_none() && delivery.outcome().is_none());
        Some(delivery)
    });
    assert_eq!(delivery.unwrap().outcome().unwrap().unwrap().offset, Some(0));
}

#[test]
fn a_producer_serves_one_runtime_after_another_and_each_waits_for_its_records() {
    let cluster = Cluster::sandbox(1);
    cluster.as_sandbox().create_topic("t", 1).unwrap();
    let producer = Producer::new(connect(&cluster, quick()), lingering()).unwrap();
    for (runtime, offset) in runtimes().into_iter().zip(0..) {
        let delivery = runtime().block_on(producer.send(NewRecord::to("t"))).unwrap();
        assert_eq!(delivery.outcome().unwrap().unwrap().offset, Some(offset));
    }
}

#[test]
fn dropping_a_clone_does_not_wait() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let partition = new_partition(&cluster).await;
        let producer = Producer::new(connect(&cluster, quick()), lingering()).unwrap();
        let delivery = producer.clone().send(record_for(&partition)).await.unwrap();
        assert!(delivery.outcome().is_none());
        drop(producer);
        assert_eq!(delivery.outcome().unwrap().unwrap().offset, Some(0));
    });
}

#[test]
fn a_paused_clock_of_the_caller_does_not_hold_records_back() {
    let cluster = Cluster::sandbox(1);
    cluster.as_sandbox().create_topic("t", 1).unwrap();
    runtimes()[0]().block_on(async {
        let producer = Producer::new(connect(&cluster, quick()), <_>::default()).unwrap();
        tokio::time::pause();
        tokio::time::advance(Duration::from_secs(3600)).await;
        tokio::time::resume();
        let delivery = producer.send(NewRecord::to("t")).await.unwrap();
        wait_until("it is written", async || delivery.outcome().is_some()).await;
    });
}

const CASE: &str = "KAFKA08_TEST_ENDING";

/// The test runs itself as a child process, whose `main` gives up records with no subscriber.
#[test]
fn records_that_fail_as_the_producer_ends_are_named_on_standard_error_in_bounded_time() {
    if let Ok(case) = std::env::var(CASE) {
        return runtimes()[0]().block_on(lose_records(case));
    }
    run(async || {
        for case in ["dropped", "static", "deliveries outlive it"] {
            let mut child = Command::new(std::env::current_exe().unwrap());
            child.args(["producer_ending::records_that_fail_as", "--nocapture"]).env(CASE, case);
            let started = Instant::now();
            let ended = ended(child).await;
            ended.assert(0, r#"record 1 for t/0, with the key "ann" and a value of 3 bytes"#);
            assert_eq!(ended.stderr.matches("999 more").count(), 1, "{}", ended.stderr);
            assert!(started.elapsed() < Duration::from_secs(20));
        }
    });
}

async fn lose_records(case: String) {
    static KEPT: OnceLock<(Cluster, Option<Producer>)> = OnceLock::new();
    let cluster = Cluster::sandbox(1);
    cluster.as_sandbox().create_topic("t", 1).unwrap();
    cluster.as_sandbox().intercept(ApiKey::Produce, usize::MAX, Fault::Raw(Vec::new()));
    let second = Duration::from_secs(1);
    let client = client::Cluster::new(cluster.brokers(), quick().socket_timeout(second)).unwrap();
    let config = lingering().request_timeout(second / 2).delivery_timeout(second);
    let producer = Producer::new(client, config).unwrap();
    let mut deliveries = Vec::new();
    for _ in 0..1000 {
        let delivery = producer.send(NewRecord::to("t").key("ann").value("tea")).await.unwrap();
        deliveries.extend((case == "deliveries outlive it").then_some(delivery));
    }
    KEPT.get_or_init(|| (cluster, (case == "static").then_some(producer)));
}
