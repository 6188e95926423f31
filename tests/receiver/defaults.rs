//! Receivers and direct streams with no settings, as a newcomer starts them.

use kafka08::client::{Gap, LossCause, OnGap, TopicPartition};
use kafka08::receiver::{Error, RecordError};
use kafka08::{Consumer, ConsumerConfig, consumer};
use kafka08_receiver::log;

use super::support::*;
use crate::client::support::partition_holding_6_to_9;
use crate::harness::{Cluster, run, wait_until};
use crate::on_both;

on_both!(
    a_first_run_reads_the_backlog_and_refuses_bytes_that_are_not_text,
    a_drain_that_passed_a_gap_ends_in_an_error,
);

async fn a_first_run_reads_the_backlog_and_refuses_bytes_that_are_not_text(cluster: &Cluster) {
    let scene = Scene::new(cluster, 1).await;
    scene.write_values(0, [&b"text"[..], &200_u32.to_be_bytes()]).await;
    let mut values = Vec::new();
    let receiving = async {
        let stream = kafka08::create_stream(cluster.zookeeper(), &scene.group, [(&scene.topic, 1)]);
        let mut receiver = stream.write_ahead_log(scene.path("log")).start().await?;
        receiver.drain();
        while let Some(batch) = receiver.next_batch().await? {
            for record in batch.records() {
                values.extend(record?.value);
            }
            batch.ack().await?;
        }
        Ok::<_, Error>(())
    };
    let error = receiving.await.unwrap_err();
    assert!(matches!(&error, Error::Undecodable(bad) if bad.raw.offset == 1), "{error}");
    assert_eq!(values, ["text"]);

    let stream = kafka08::create_direct_stream(cluster.brokers(), [&scene.topic]);
    let mut records = stream.start().await.unwrap().next_batch().await.unwrap().unwrap().records();
    assert_eq!(records.next_record().await.unwrap().unwrap().value.unwrap(), "text");
    assert!(matches!(records.next_record().await, Err(RecordError::Undecodable(_))));
}

async fn a_drain_that_passed_a_gap_ends_in_an_error(cluster: &Cluster) {
    let partition = partition_holding_6_to_9(cluster).await;
    let assert_names_the_gap = |error: Option<Error>| {
        let Some(Error::RecordsMissing { skipped, .. }) = error else { panic!("{error:?}") };
        let found = Vec::from_iter(skipped.into_iter().map(|each| (each.offsets(), each.cause())));
        assert_eq!(found, [(2..6, Some(LossCause::Deleted))]);
    };
    for setting in [("auto.offset.reset", "smallest"), ("on.gap", "skip")] {
        for has_log in [false, true] {
            let scene = Scene::of(cluster, partition.topic.to_string());
            cluster
                .znodes()
                .set(&format!("/consumers/{}/offsets/{partition}", scene.group), "2")
                .await;
            let stream = if has_log { scene.reliable() } else { scene.plain() };
            let mut receiver = stream.properties([setting]).start().await.unwrap();
            receiver.drain();
            let mut records = 0;
            let error = loop {
                match receiver.next_batch().await {
                    Ok(Some(batch)) => {
                        records += batch.len();
                        batch.ack().await.unwrap();
                    }
                    ending => break ending.err(),
                }
            };
            assert_eq!(records, 4);
            assert_names_the_gap(error);
        }
    }

    let stream = kafka08::create_direct_stream_from(cluster.brokers(), [(partition, 2)]);
    let mut stream = stream.properties([("on.gap", "skip")]).start().await.unwrap();
    stream.drain();
    assert_eq!(stream.next_batch().await.unwrap().unwrap().count(), 4);
    assert_names_the_gap(stream.next_batch().await.err());
}

#[test]
fn a_gap_that_another_member_passes_fails_the_drains_that_had_begun() {
    run(async || {
        let cluster = &Cluster::sandbox(1);
        let scene = Scene::new(cluster, 1).await;
        scene.write(0, 0..10).await;
        let join = async |id: &str| {
            let mut config = ConsumerConfig::new(cluster.zookeeper(), &scene.group);
            (config.consumer_id, config.fetch.on_gap) = (Some(id.into()), Some(OnGap::Skip));
            let mut consumer = Consumer::connect(config).await.unwrap();
            let stream = consumer.create_message_stream([&scene.topic]).await.unwrap();
            (consumer, stream)
        };
        // The first member by name owns the partition, and fetches nothing until it is read.
        let ((owner, mut stream), (other, _idle)) = (join("a").await, join("b").await);
        let mut receiver =
            scene.reliable().properties([("consumer.id", "c")]).start().await.unwrap();
        let target = other.drain_target().await.unwrap();
        receiver.drain();
        let has_begun =
            async || log::check(scene.path("log")).is_ok_and(|log| !log.histories.is_empty());
        wait_until("the receiver has logged its ends", has_begun).await;

        cluster.as_sandbox().drop_offsets_before(&scene.topic, 0, 6).unwrap();
        while stream.next_record().await.unwrap().unwrap().offset < 9 {}
        stream.commit_all_lent().await.unwrap();
        owner.close().await.unwrap();

        let lost = [Gap::loss(&TopicPartition::new(&*scene.topic, 0), 0..6, LossCause::Deleted)];
        let outcome = target.reached().await;
        assert!(
            matches!(&outcome, Err(consumer::Error::DrainIncomplete { losses, .. }) if *losses == lost),
            "{outcome:?}"
        );
        let (_, error) = until_the_end(&mut receiver).await;
        assert!(
            matches!(&error, Some(Error::RecordsMissing { skipped, .. }) if *skipped == lost),
            "{error:?}"
        );
        other.drain_target().await.unwrap().reached().await.unwrap();
    });
}
