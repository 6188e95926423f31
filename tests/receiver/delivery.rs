//! What the two receivers deliver and commit when nothing is wrong with the cluster.

use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime};

use kafka08::client::NewRecord;
use kafka08::receiver::decode::{BytesDecoder, JsonDecoder, StrictStringDecoder};
use kafka08::receiver::{Batch, Error, Field, ReceiverKind, RecordError, StorageLevel};

use super::support::*;
use crate::harness::Cluster;
use crate::on_both;
use crate::program::support::{ended, kafka08};

on_both!(
    the_plain_receiver_counts_sparks_words_and_commits_only_what_is_acknowledged,
    the_reliable_receiver_commits_the_next_offset_of_each_topic_before_any_acknowledgement,
    unacknowledged_batches_come_again_with_their_id_time_and_records,
    the_plain_receiver_fetches_again_what_was_not_acknowledged,
    idle_ticks_give_empty_batches_on_multiples_of_the_interval,
    a_record_that_cannot_be_decoded_is_named_and_stops_nothing,
    null_and_empty_stay_apart_through_the_log,
    winding_down_delivers_all_that_was_committed,
    a_rebalance_between_reliable_receivers_repeats_nothing,
    after_a_reset_the_same_log_delivers_the_records_again,
    the_maximum_rate_is_never_exceeded,
    a_rate_limited_drain_delivers_every_record_once,
    back_pressure_slows_fetching_to_the_applications_pace,
);

fn count_values(batches: &[Batch]) -> Vec<(String, usize)> {
    let mut counts = BTreeMap::new();
    for record in batches.iter().flat_map(Batch::records) {
        *counts.entry(record.unwrap().value.unwrap()).or_default() += 1;
    }
    counts.into_iter().collect()
}

async fn the_plain_receiver_counts_sparks_words_and_commits_only_what_is_acknowledged(
    cluster: &Cluster,
) {
    let scene = Scene::new(cluster, 1).await;
    scene.write_values(0, [&["a"; 5][..], &["b"; 3], &["c"; 10]].concat()).await;
    let stream = scene.plain().storage_level(StorageLevel::MEMORY_ONLY);
    let mut receiver = stream.properties([("auto.commit.interval.ms", "1")]).start().await.unwrap();
    assert_eq!(receiver.kind(), ReceiverKind::KafkaReceiver);

    let batches = take(&mut receiver, 18).await;
    assert_eq!(count_values(&batches), [("a".into(), 5), ("b".into(), 3), ("c".into(), 10)]);
    receiver.next_batch().await.unwrap();
    assert_eq!(scene.stored(0).await, Some(0));
    ack(batches).await;
    scene.wait_for_commit(0, 18).await;
}

async fn the_reliable_receiver_commits_the_next_offset_of_each_topic_before_any_acknowledgement(
    cluster: &Cluster,
) {
    let (mut scenes, group) = (Vec::new(), cluster.unique("group"));
    for _ in 0..3 {
        let mut scene = Scene::new(cluster, 1).await;
        scene.group.clone_from(&group);
        scene.write_values(0, [["a"; 10], ["b"; 10], ["c"; 10]].concat()).await;
        assert_eq!(scene.stored(0).await, None);
        scenes.push(scene);
    }
    let log = scenes[0].path("log");
    let properties = [
        ("zookeeper.connect", cluster.zookeeper()),
        ("group.id", &group),
        ("auto.offset.reset", "smallest"),
        ("spark.streaming.receiver.writeAheadLog.enable", "true"),
        ("spark.streaming.checkpoint.directory", log.to_str().unwrap()),
    ];
    let topics = scenes.iter().map(|scene| (&scene.topic, 1));
    let stream =
        kafka08::create_stream_with(properties, topics, StrictStringDecoder, StrictStringDecoder);
    let mut receiver = stream.start().await.unwrap();
    assert_eq!(receiver.kind(), ReceiverKind::ReliableKafkaReceiver);
    for scene in &scenes {
        scene.wait_for_commit(0, 30).await;
    }
    let counts = count_values(&take(&mut receiver, 90).await);
    assert_eq!(counts, ["a", "b", "c"].map(|word| (word.into(), 30)));
}

async fn unacknowledged_batches_come_again_with_their_id_time_and_records(cluster: &Cluster) {
    let scene = Scene::new(cluster, 1).await;
    let mut receiver = scene.reliable().start().await.unwrap();
    scene.write(0, 0..10).await;
    ack(take(&mut receiver, 10).await).await;
    scene.write(0, 10..20).await;
    let mut before = take(&mut receiver, 10).await;
    scene.write(0, 20..30).await;
    before.extend(take(&mut receiver, 10).await);
    receiver.stop().await.unwrap();
    assert!(scene.members().await.is_empty());

    let mut receiver = scene.reliable().start().await.unwrap();
    let after = take(&mut receiver, 20).await;
    let summary =
        |batch: &Batch| (batch.id(), batch.time(), offsets_of(std::slice::from_ref(batch)));
    assert!(after.iter().map(summary).eq(before.iter().map(summary)));
    assert!(after.iter().all(Batch::is_replayed) && !before.iter().any(Batch::is_replayed));
    assert_eq!(offsets_of(&after), exactly(1, 10..30));
    assert!(matches!(before.pop().unwrap().ack().await, Err(Error::Stopped)));

    ack(after).await;
    receiver.stop().await.unwrap();
    scene.write(0, 30..35).await;
    assert_eq!(drain(scene.reliable()).await, exactly(1, 30..35));
}

async fn the_plain_receiver_fetches_again_what_was_not_acknowledged(cluster: &Cluster) {
    let scene = Scene::new(cluster, 1).await;
    let mut receiver = scene.plain().start().await.unwrap();
    scene.write(0, 0..10).await;
    let done = take(&mut receiver, 10).await;
    let source = done[0].id().source;
    scene.write(0, 10..20).await;
    drop(take(&mut receiver, 10).await);
    ack(done).await;
    receiver.stop().await.unwrap();
    assert_eq!(scene.stored(0).await, Some(10));

    let again = take(&mut scene.plain().start().await.unwrap(), 10).await;
    assert_eq!(offsets_of(&again), exactly(1, 10..20));
    assert!(again[0].id().source.to_string() > source.to_string());
}

async fn idle_ticks_give_empty_batches_on_multiples_of_the_interval(cluster: &Cluster) {
    let scene = Scene::new(cluster, 1).await;
    let mut receiver = scene.reliable().start().await.unwrap();
    let mut last = 0;
    for sequence in 0..3 {
        let batch = receiver.next_batch().await.unwrap().unwrap();
        let time = batch.time().duration_since(SystemTime::UNIX_EPOCH).unwrap().as_millis();
        assert!(batch.is_empty() && time > last && time.is_multiple_of(50), "{batch:?} at {time}");
        assert_eq!(batch.id().sequence, sequence);
        last = time;
    }
}

async fn a_record_that_cannot_be_decoded_is_named_and_stops_nothing(cluster: &Cluster) {
    for level in [StorageLevel::MEMORY_ONLY, StorageLevel::DISK_ONLY] {
        let scene = Scene::new(cluster, 1).await;
        scene.write_values(0, ["1", "two", "3"]).await;
        let refuse = |_: &[u8]| Err::<(), _>("a null key is never decoded");
        let stream =
            scene.reliable().storage_level(level).decoders(refuse, JsonDecoder::<u8>::new());
        let mut receiver = stream.start().await.unwrap();
        let batches = take(&mut receiver, 3).await;
        let records: Vec<_> = batches.iter().flat_map(Batch::records).collect();
        let [Ok(first), Err(RecordError::Undecodable(bad)), Ok(last)] = &records[..] else {
            panic!("{records:?}");
        };
        assert_eq!((first.value, last.value), (Some(1), Some(3)));
        assert_eq!((bad.field, bad.raw.value.as_deref()), (Field::Value, Some(&b"two"[..])));
        let name = format!("{}/0: cannot decode the value at offset 1: ", scene.topic);
        assert!(bad.to_string().starts_with(&name), "{bad}");
        ack(batches).await;
    }
}

async fn null_and_empty_stay_apart_through_the_log(cluster: &Cluster) {
    let scene = Scene::new(cluster, 1).await;
    let kinds = [None, Some(&b""[..]), Some(b"\xff")];
    let pairs: Vec<_> = kinds.iter().flat_map(|&key| kinds.map(|value| (key, value))).collect();
    let producer = scene.producer();
    for &(key, value) in &pairs {
        let mut record = NewRecord::to(&scene.topic);
        (record.key, record.value) = (key, value);
        producer.send(record).await.unwrap();
    }
    producer.flush().await.unwrap();
    let stream = scene.reliable().storage_level(StorageLevel::DISK_ONLY);
    let mut receiver = stream.decoders(BytesDecoder, BytesDecoder).start().await.unwrap();
    let batches = take(&mut receiver, 9).await;
    let records: Vec<_> = batches.iter().flat_map(Batch::records).map(Result::unwrap).collect();
    assert!(
        records.iter().map(|record| (record.key.as_deref(), record.value.as_deref())).eq(pairs)
    );
}

async fn winding_down_delivers_all_that_was_committed(cluster: &Cluster) {
    let scene = Scene::new(cluster, 1).await;
    scene.write(0, 0..1000).await;
    let stream = scene.reliable().batch_interval(Duration::from_secs(3600));
    let mut receiver = stream.start().await.unwrap();
    scene.wait_for_commit(0, 1000).await;
    receiver.wind_down();
    let (offsets, error) = until_the_end(&mut receiver).await;
    assert!(offsets == exactly(1, 0..1000) && error.is_none(), "{error:?}");
    assert!(scene.members().await.is_empty());
    assert!(receiver.next_batch().await.unwrap().is_none());
    receiver.stop().await.unwrap();
}

async fn a_rebalance_between_reliable_receivers_repeats_nothing(cluster: &Cluster) {
    let scene = Scene::new(cluster, 2).await;
    for partition in 0..2 {
        scene.write(partition, 0..3000).await;
    }
    // The rate keeps records in flight, and the long interval keeps them unlogged.
    let slow = [("spark.streaming.receiver.maxRate", "2000"), ("fetch.message.max.bytes", "4096")];
    let stream = |log| {
        let long = [("spark.streaming.blockInterval", "1h"), ("batch.interval.ms", "400")];
        scene.plain().write_ahead_log(scene.path(log)).properties(slow).properties(long)
    };
    let mut first = stream("first").start().await.unwrap();
    let early = take(&mut first, 1).await;
    let mut all = offsets_of(&early);
    ack(early).await;
    first.drain();
    let (second, (rest, _)) = tokio::join!(drain(stream("second")), until_the_end(&mut first));
    assert!(!second.is_empty());
    for (partition, offsets) in rest.into_iter().chain(second) {
        all.entry(partition).or_default().extend(offsets);
    }
    all.values_mut().for_each(|offsets| offsets.sort_unstable());
    assert!(all == exactly(2, 0..3000));
}

async fn after_a_reset_the_same_log_delivers_the_records_again(cluster: &Cluster) {
    let scene = Scene::new(cluster, 1).await;
    scene.write(0, 0..10).await;
    for _ in 0..2 {
        assert_eq!(drain(scene.reliable()).await, exactly(1, 0..10));
        let Scene { group, topic, .. } = &scene;
        let reset = format!("group reset {group} -t {topic} --to beginning");
        ended(kafka08(&format!("{reset} --zookeeper {}", cluster.zookeeper()))).await.text();
    }
}

/// The backlog fits in one fetch, so without the limiter the first batch would hold all of it. At
/// this rate that is 400 s' worth, longer than a test may run, so a slow machine cannot hide it.
async fn the_maximum_rate_is_never_exceeded(cluster: &Cluster) {
    const RECORDS_PER_SECOND: f64 = 2.0;
    let scene = Scene::new(cluster, 1).await;
    scene.write(0, 0..800).await;
    let rate = RECORDS_PER_SECOND.to_string();
    let stream = scene.reliable().properties([("spark.streaming.receiver.maxRate", &*rate)]);
    let started = Instant::now();
    let mut receiver = stream.start().await.unwrap();
    let received: u64 = take(&mut receiver, 2).await.iter().map(Batch::len).sum();
    let allowed = started.elapsed().as_secs_f64() * RECORDS_PER_SECOND;
    assert!(received as f64 <= allowed, "{received} records, where the rate allows {allowed:.1}");
}

async fn a_rate_limited_drain_delivers_every_record_once(cluster: &Cluster) {
    let scene = Scene::new(cluster, 1).await;
    scene.write(0, 0..400).await;
    let stream = scene.reliable().storage_level(StorageLevel::DISK_ONLY);
    let stream = stream.properties([("spark.streaming.receiver.maxRate", "500")]);
    assert_eq!(drain(stream).await, exactly(1, 0..400));
}

async fn back_pressure_slows_fetching_to_the_applications_pace(cluster: &Cluster) {
    let scene = Scene::new(cluster, 1).await;
    let stream = scene.plain().properties([("spark.streaming.backpressure.enabled", "true")]);
    let mut receiver = stream.start().await.unwrap();
    let mut next = 0;
    while receiver.estimated_rate().is_none() {
        scene.write(0, next..next + 1).await;
        ack(take(&mut receiver, 1).await).await;
        // Simulates slow work on one record, so that the estimated rate falls below the minimum
        // rate.
        tokio::time::sleep(Duration::from_millis(20)).await;
        receiver.next_batch().await.unwrap();
        next += 1;
    }
    assert_eq!(receiver.estimated_rate(), Some(100.0));
    scene.write(0, next..next + 5000).await;
    let first = take(&mut receiver, 1).await;
    assert!(first.last().unwrap().len() < 2500, "{first:?}");
}
