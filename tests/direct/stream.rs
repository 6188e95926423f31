//! How a stream cuts its batches, and where it starts.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use futures::{FutureExt, TryStreamExt};
use kafka08::client::LossCause;
use kafka08::client::hook::{Action, Dial, Grant, HookError, Link, async_trait};
use kafka08::receiver::decode::BytesDecoder;
use kafka08::receiver::{Error, RecordError};
use kafka08::{Admin, ConsumerConfig, Hook, OffsetRange, TopicPartition, blocking};
use serde_json::json;

use super::support::*;
use crate::client::support::partition_holding_6_to_9;
use crate::harness::{Cluster, run, wait_until};
use crate::on_both;

on_both!(
    ranges_follow_one_another_under_the_rate_limit_and_can_be_read_again,
    a_stream_starts_at_the_end_or_at_stored_offsets,
    a_starting_offset_outside_the_log_fails_the_start_unless_it_may_be_skipped,
    a_new_partition_is_read_from_its_beginning,
    connections_stay_open_between_batches,
    a_commit_sets_the_groups_offsets_and_spares_a_group_with_members,
    a_commit_covers_no_earlier_batch,
);

async fn ranges_follow_one_another_under_the_rate_limit_and_can_be_read_again(cluster: &Cluster) {
    let topic = topic_with(cluster, &[10, 3, 0]).await;
    let stream = from_start(cluster, &topic).properties([(MAX_RATE, "200")]).start().await.unwrap();
    let monitor = stream.monitor();
    assert_eq!(monitor.status().lag(), Some(13));
    stream.drain();
    let batches: Vec<_> = stream.try_collect().await.unwrap();
    let expected = ["0..4 0..3 0..0", "4..8 3..3 0..0", "8..10 3..3 0..0"];
    assert_eq!(Vec::from_iter(batches.iter().map(ranges)), expected);
    assert!(batches.is_sorted_by(|earlier, later| earlier.time() < later.time()));
    assert_eq!(monitor.status().lag(), Some(0));

    append(cluster, &topic, 0, 10..20).await;
    for batch in batches.iter().rev().chain(&batches) {
        let expected = exactly(batch.offset_ranges().iter().map(OffsetRange::offsets));
        assert_eq!(read(batch).await, expected);
    }
}

async fn a_stream_starts_at_the_end_or_at_stored_offsets(cluster: &Cluster) {
    let topic = topic_with(cluster, &[5, 2]).await;
    let stream = kafka08::create_direct_stream(cluster.brokers(), [&topic]);
    let stream = stream.properties([("auto.offset.reset", "largest")]);
    let mut stream = stream.batch_interval(Duration::from_millis(20)).start().await.unwrap();
    append(cluster, &topic, 0, 5..7).await;
    let first = next(&mut stream).await;
    assert_eq!(read(&first).await, exactly([5..7, 2..2]));

    append(cluster, &topic, 1, 2..4).await;
    let resumed = kafka08::create_direct_stream_from(cluster.brokers(), ends(&first));
    assert_eq!(ranges(&next(&mut resumed.start().await.unwrap()).await), "7..7 2..4");

    let from_one = || {
        kafka08::create_direct_stream_from(
            cluster.brokers(),
            [(TopicPartition::new(&*topic, 0), 6)],
        )
    };
    assert_eq!(ranges(&next(&mut from_one().start().await.unwrap()).await), "6..7 0..4");
    let as_spark = from_one().properties([("direct.new.partitions", "false")]);
    assert_eq!(ranges(&next(&mut as_spark.start().await.unwrap()).await), "6..7");
}

async fn a_starting_offset_outside_the_log_fails_the_start_unless_it_may_be_skipped(
    cluster: &Cluster,
) {
    let partition = partition_holding_6_to_9(cluster).await;
    let from =
        |at| from_start(cluster, &partition.topic).starting_offsets([(partition.clone(), at)]);
    for offset in [i64::MIN, -1, 5, 11, i64::MAX] {
        assert_outside(from(offset).start().await.unwrap_err(), 6..10);
    }
    let batch = next(&mut from(2).properties(SKIP).start().await.unwrap()).await;
    assert_eq!(read(&batch).await[&0], [6, 7, 8, 9]);
    let skipped = Vec::from_iter(batch.skipped().into_iter().map(|it| (it.offsets(), it.cause())));
    assert_eq!(skipped, [(2..6, Some(LossCause::Deleted))]);
}

async fn a_new_partition_is_read_from_its_beginning(cluster: &Cluster) {
    let topic = topic_with(cluster, &[1]).await;
    let at_the_end = from_start(cluster, &topic).properties([("auto.offset.reset", "largest")]);
    let mut stream = at_the_end.start().await.unwrap();
    assert_eq!(ranges(&next(&mut stream).await), "1..1");
    let placement = json!({"version": 1, "partitions": {"0": [0], "1": [0]}});
    cluster.znodes().set(&format!("/brokers/topics/{topic}"), &placement.to_string()).await;
    wait_until("it has a leader", async || cluster.leader(&topic, 1).await.is_some()).await;
    append(cluster, &topic, 1, 0..3).await;
    assert_eq!(read(&next_with_records(&mut stream).await).await, exactly([1..1, 0..3]));
}

async fn connections_stay_open_between_batches(cluster: &Cluster) {
    struct Counting(Arc<AtomicUsize>);

    #[async_trait]
    impl Hook for Counting {
        async fn connect(&self, broker: &Dial) -> Result<Link, HookError> {
            self.0.fetch_add(1, SeqCst);
            Ok(Link::new(broker.tcp().await?))
        }
    }

    let (topic, opened) = (topic_with(cluster, &[20]).await, Arc::new(AtomicUsize::new(0)));
    let stream = from_start(cluster, &topic).properties([(MAX_RATE, "50")]);
    let mut stream = stream.hook(Counting(opened.clone())).start().await.unwrap();
    for offset in 0..20 {
        assert_eq!(read(&next_with_records(&mut stream).await).await[&0], [offset]);
    }
    assert!((2..=4).contains(&opened.load(SeqCst)), "{opened:?} connections");
}

async fn a_commit_covers_no_earlier_batch(cluster: &Cluster) {
    let (topic, group) = (topic_with(cluster, &[0]).await, cluster.unique("group"));
    let admin = Admin::connect(ConsumerConfig::new(cluster.zookeeper(), "")).await.unwrap();
    let (mut stream, mut batches) =
        (from_start(cluster, &topic).start().await.unwrap(), Vec::new());
    for offset in 0..5 {
        append(cluster, &topic, 0, offset..offset + 1).await;
        batches.push(next_with_records(&mut stream).await);
    }
    let stored =
        async || cluster.znodes().get(&format!("/consumers/{group}/offsets/{topic}/0")).await;
    for (done, expected) in
        [(1, None), (0, Some("2")), (4, Some("2")), (0, Some("2")), (2, Some("3"))]
    {
        batches[done].commit(&admin, &group).await.unwrap();
        assert_eq!(stored().await.as_deref(), expected);
    }
    batches.remove(3);
    let error = batches[3].commit(&admin, &group).await.unwrap_err();
    assert!(error.to_string().contains(&format!("{topic}/0:3..4 was dropped")), "{error}");
    assert_eq!(stored().await.unwrap(), "3");
}

async fn a_commit_sets_the_groups_offsets_and_spares_a_group_with_members(cluster: &Cluster) {
    let (topic, group) = (topic_with(cluster, &[3, 0]).await, cluster.unique("group"));
    let admin = Admin::connect(ConsumerConfig::new(cluster.zookeeper(), "")).await.unwrap();
    let mut stream = from_start(cluster, &topic).start().await.unwrap();
    let stored = async |partition: i32| {
        cluster.znodes().get(&format!("/consumers/{group}/offsets/{topic}/{partition}")).await
    };
    next(&mut stream).await.commit(&admin, &group).await.unwrap();
    assert_eq!([stored(0).await.unwrap(), stored(1).await.unwrap()], ["3", "0"]);

    append(cluster, &topic, 0, 3..5).await;
    cluster.znodes().set(&format!("/consumers/{group}/ids/someone"), "{}").await;
    let refusal = next(&mut stream).await.commit(&admin, &group).await.unwrap_err();
    assert!(refusal.to_string().contains("someone"), "{refusal}");
    assert_eq!(stored(0).await.unwrap(), "3");
}

#[test]
fn a_wrong_call_is_refused_with_its_cause() {
    run(async || {
        let cluster = &Cluster::sandbox(1);
        let topic = topic_with(cluster, &[3]).await;
        let at = |partition, offset| (TopicPartition::new(&*topic, partition), offset);
        let usual = || from_start(cluster, &topic);
        let misspelt = from_start(cluster, &topic[1..]).properties([("connect.timeout.ms", "200")]);
        for (stream, cause) in [
            (kafka08::create_direct_stream_from(cluster.brokers(), []), "at least one topic"),
            (kafka08::create_direct_stream("zk1:2181/kafka", ["t"]), "zookeeper.connect"),
            (misspelt, "did you mean"),
            (usual().starting_offsets([at(1, 0)]), "the topic has 1"),
            (usual().starting_offsets([at(0, 1), at(0, 2)]), "two starting offsets"),
            (usual().properties([(MAX_RATE, "1")]), "less than one record"),
            (usual().properties([(MAX_RATE, "fast")]), MAX_RATE),
        ] {
            let error = stream.start().await.unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    });
}

#[test]
fn a_hook_that_has_opted_in_can_deny_a_topic_at_the_start_or_later() {
    struct Gate(AtomicBool);

    #[async_trait]
    impl Hook for Gate {
        async fn authorize(&self, action: &Action) -> Result<Grant, HookError> {
            assert!(matches!(action, Action::ReadWithoutGroup { .. }), "{action}");
            match self.0.load(SeqCst) {
                true => Ok(Grant::Until(tokio::time::Instant::now())),
                false => Err(HookError::Denied("closed".into())),
            }
        }
    }

    run(async || {
        let cluster = &Cluster::sandbox(1);
        let (topic, gate) = (topic_with(cluster, &[3]).await, Arc::new(Gate(false.into())));
        let start = || from_start(cluster, &topic).hook(gate.clone()).start();
        assert!(start().await.unwrap_err().is_denied());
        let given = rdd(cluster, &TopicPartition::new(&*topic, 0), Some(0..3));
        assert!(given.hook(gate.clone()).open().await.unwrap_err().is_denied());

        gate.0.store(true, SeqCst);
        let mut stream = start().await.unwrap();
        let batch = next(&mut stream).await;
        assert_eq!(read(&batch).await[&0], [0, 1, 2]);
        gate.0.store(false, SeqCst);
        wait_until("the grant expires", async || try_read(&batch).await.is_err()).await;
        assert!(stream.next_batch().await.unwrap_err().is_denied());
    });
}

#[test]
fn cancelled_calls_lose_no_batch_and_no_record() {
    run(async || {
        let cluster = &Cluster::sandbox(1);
        let topic = topic_with(cluster, &[12]).await;
        let stream = from_start(cluster, &topic).properties([(MAX_RATE, "200")]);
        let (mut stream, mut offsets) = (stream.start().await.unwrap(), Vec::new());
        while offsets.len() < 12 {
            tokio::task::yield_now().await;
            let Some(batch) = stream.next_batch().now_or_never() else { continue };
            let mut records = batch.unwrap().unwrap().records();
            loop {
                match records.next_record().now_or_never().map(Result::unwrap) {
                    Some(Some(record)) => offsets.push(record.offset),
                    Some(None) => break,
                    None => tokio::task::yield_now().await,
                }
            }
        }
        assert_eq!(offsets, Vec::from_iter(0..12));
    });
}

#[test]
fn back_pressure_shrinks_the_batches_of_a_slow_application() {
    run(async || {
        let cluster = &Cluster::sandbox(1);
        let topic = topic_with(cluster, &[2000]).await;
        let settings = [(MAX_RATE, "5000"), ("spark.streaming.backpressure.enabled", "true")];
        let mut stream = from_start(cluster, &topic).properties(settings).start().await.unwrap();
        let mut counts = Vec::new();
        for _ in 0..4 {
            let count = next(&mut stream).await.count();
            counts.push(count);
            // The work: at most 1,000 records a second, which is 20 a batch.
            tokio::time::sleep(Duration::from_millis(count)).await;
        }
        assert_eq!(counts[..2], [100, 100]);
        assert!(counts[2..].iter().all(|count| (1..=20).contains(count)), "{counts:?}");
        assert!(stream.estimated_rate().unwrap() <= 1000.0);
    });
}

#[test]
fn it_works_with_no_runtime_and_goes_on_after_a_record_that_is_refused() {
    let sandbox = kafka08::testkit::Sandbox::builder().topic("t", 1).start().unwrap();
    sandbox.append("t", 0, ["1", "two", "3"]).unwrap();
    let number = |bytes: &[u8]| String::from_utf8_lossy(bytes).parse::<u8>();
    let stream = kafka08::create_direct_stream(sandbox.brokers(), ["t"]);
    let stream = stream.properties([("auto.offset.reset", "smallest")]);
    let stream = blocking::DirectStream::start(stream.decoders(BytesDecoder, number)).unwrap();
    stream.drain();
    let batches = stream.collect::<Result<Vec<_>, Error>>().unwrap();
    let values = batches.iter().flat_map(|batch| batch.records()).map(|record| match record {
        Ok(record) => Ok(record.value.unwrap()),
        Err(RecordError::Undecodable(bad)) => Err(bad.raw.offset),
        Err(other) => panic!("{other}"),
    });
    assert_eq!(Vec::from_iter(values), [Ok(1), Err(1), Ok(3)]);

    let again = kafka08::create_rdd(sandbox.brokers(), ["t/0:1..3".parse().unwrap()]);
    let again = blocking::DirectBatch::open(again).unwrap();
    assert_eq!(Vec::from_iter(again.records().map(|it| it.unwrap().value.unwrap())), ["two", "3"]);
}
