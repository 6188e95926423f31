//! Batches that fail, or are dropped, between others that are acknowledged.

use std::future::pending;
use std::sync::Arc;

use futures::{FutureExt, TryStreamExt};
use kafka08::receiver::{Batch, Error, Receiver, Sink};

use super::support::*;
use crate::harness::{Cluster, wait_until};
use crate::on_both;

on_both!(
    an_acknowledgement_covers_no_earlier_batch,
    a_dropped_batch_is_an_error_that_names_it_and_comes_again,
    a_drain_fails_if_its_last_batch_is_dropped_by_concurrent_work,
    a_batch_that_is_dropped_after_the_end_fails_the_last_acknowledgement_or_the_stop,
    batches_without_records_may_be_dropped,
    a_batch_of_a_partition_that_has_moved_may_be_dropped,
    writing_to_a_sink_again_repeats_the_batch_that_it_did_not_finish,
);

async fn start(scene: &Scene<'_>, has_log: bool) -> Receiver {
    if has_log { scene.reliable() } else { scene.plain() }.start().await.unwrap()
}

async fn drain_again(scene: &Scene<'_>, has_log: bool) -> Offsets {
    drain(if has_log { scene.reliable() } else { scene.plain() }).await
}

/// Writes one record, and so gets a batch of its own for it.
async fn batch_of(scene: &Scene<'_>, receiver: &mut Receiver, offset: i64) -> Batch {
    scene.write(0, offset..offset + 1).await;
    take(receiver, 1).await.pop().unwrap()
}

async fn an_acknowledgement_covers_no_earlier_batch(cluster: &Cluster) {
    for has_log in [false, true] {
        let scene = Scene::new(cluster, 1).await;
        let mut receiver = start(&scene, has_log).await;
        let in_hand = batch_of(&scene, &mut receiver, 0).await;
        let idle = receiver.next_batch().await.unwrap().unwrap();
        idle.ack().await.unwrap();
        batch_of(&scene, &mut receiver, 1).await.ack().await.unwrap();
        assert_eq!(offsets_of(&[in_hand]), exactly(1, 0..1));
        receiver.stop().await.unwrap();
        assert_eq!(drain_again(&scene, has_log).await, exactly(1, 0..2));
    }
}

async fn a_dropped_batch_is_an_error_that_names_it_and_comes_again(cluster: &Cluster) {
    for has_log in [false, true] {
        let scene = Scene::new(cluster, 1).await;
        let mut receiver = start(&scene, has_log).await;
        let earlier = batch_of(&scene, &mut receiver, 0).await;
        let failed = batch_of(&scene, &mut receiver, 1).await;
        let later = batch_of(&scene, &mut receiver, 2).await;
        let id = failed.id();
        drop(failed);

        let errors = [receiver.next_batch().await.unwrap_err(), later.ack().await.unwrap_err()];
        for error in errors {
            assert!(error.to_string().contains(&format!("batch {id}, with 1 records")), "{error}");
        }
        earlier.ack().await.unwrap();
        receiver.stop().await.unwrap();
        assert_eq!(drain_again(&scene, has_log).await, exactly(1, 1..3));
    }
}

async fn a_drain_fails_if_its_last_batch_is_dropped_by_concurrent_work(cluster: &Cluster) {
    for has_log in [false, true] {
        let scene = Scene::new(cluster, 1).await;
        scene.write(0, 0..10).await;
        let receiver = start(&scene, has_log).await;
        receiver.drain();
        let monitor = receiver.monitor();
        let work = async |_: Batch| {
            let has_ended =
                async || !has_log || monitor.status().stall == Some(kafka08::Stall::Stopped);
            wait_until("no batch will follow", has_ended).await;
            tokio::task::yield_now().await;
            Ok(())
        };
        let outcome = receiver.try_for_each_concurrent(None, work).await;
        assert!(matches!(outcome, Err(Error::BatchDropped { records: 10, .. })), "{outcome:?}");
    }
}

#[test]
fn a_drains_batches_can_be_collected_first_and_acknowledged_afterwards() {
    crate::harness::run(async || {
        let cluster = &Cluster::sandbox(1);
        let scene = Scene::new(cluster, 1).await;
        scene.write(0, 0..10).await;
        let receiver = start(&scene, true).await;
        receiver.drain();
        let batches: Vec<_> = receiver.try_collect().await.unwrap();
        assert_eq!(offsets_of(&batches), exactly(1, 0..10));
        ack(batches).await;
        assert_eq!(drain_again(&scene, true).await, Offsets::new());
    });
}

async fn a_batch_that_is_dropped_after_the_end_fails_the_last_acknowledgement_or_the_stop(
    cluster: &Cluster,
) {
    let scene = Scene::new(cluster, 1).await;
    let mut receiver = start(&scene, true).await;
    let mut batches = Vec::new();
    for offset in 0..2 {
        scene.write(0, offset..offset + 1).await;
        while offsets_of(&batches) != exactly(1, 0..offset + 1) {
            batches.extend(receiver.try_next().await.unwrap().filter(|batch| !batch.is_empty()));
        }
    }
    receiver.wind_down();
    receiver.try_for_each(async |idle| idle.ack().await).await.unwrap();
    batches.pop();
    assert!(matches!(batches.remove(0).ack().await, Err(Error::BatchDropped { .. })));

    let mut receiver = start(&scene, true).await;
    receiver.drain();
    let in_hand = take(&mut receiver, 1).await;
    assert_eq!(offsets_of(&in_hand), exactly(1, 1..2));
    while receiver.next_batch().await.unwrap().is_some() {}
    drop(in_hand);
    assert!(matches!(receiver.stop().await, Err(Error::BatchDropped { .. })));
}

async fn batches_without_records_may_be_dropped(cluster: &Cluster) {
    let partition = crate::client::support::partition_holding_6_to_9(cluster).await;
    let scene = Scene::of(cluster, partition.topic.to_string());
    cluster.znodes().set(&format!("/consumers/{}/offsets/{partition}", scene.group), "2").await;
    let stream = scene.plain().properties([("auto.offset.reset", "largest")]);
    let mut receiver = stream.start().await.unwrap();
    // The only batch that is not an idle tick's reports the gap.
    wait_until("the gap is committed", async || {
        assert!(receiver.next_batch().await.unwrap().unwrap().is_empty());
        scene.stored(0).await == Some(10)
    })
    .await;
    batch_of(&scene, &mut receiver, 10).await.ack().await.unwrap();
    scene.wait_for_commit(0, 11).await;
}

async fn a_batch_of_a_partition_that_has_moved_may_be_dropped(cluster: &Cluster) {
    let scene = Scene::new(cluster, 2).await;
    let member =
        |id| scene.plain().properties([("consumer.id", id), ("rebalance.grace.ms", "300")]);
    let mut receiver = member("b").start().await.unwrap();
    let moved = batch_of(&scene, &mut receiver, 0).await;
    let next = batch_of(&scene, &mut receiver, 1).await;
    let monitor = receiver.monitor();
    let dropping = async {
        let is_releasing =
            || monitor.status().partitions[0].stall == Some(kafka08::Stall::Releasing);
        wait_until("it is revoked", async || {
            monitor.status().partitions.len() == 1 || is_releasing()
        })
        .await;
        drop(moved);
        next.ack().await.unwrap();
    };
    let (other, ()) = tokio::join!(member("a").start(), dropping);

    // The later batch has committed nothing for the dropped one, which holds back no other partition.
    assert_eq!(offsets_of(&take(&mut other.unwrap(), 2).await), exactly(1, 0..2));
    scene.write(1, 0..1).await;
    ack(take(&mut receiver, 1).await).await;
    scene.wait_for_commit(1, 1).await;
}

/// Fails on its first batch with records, and never returns from its second.
#[derive(Default)]
struct Unreliable {
    attempts: usize,
    written: Vec<i64>,
}

impl Sink for Unreliable {
    type Output = ();
    type Error = Box<dyn std::error::Error + Send + Sync>;

    async fn write_batch(&mut self, batch: Arc<Batch>) -> Result<(), Self::Error> {
        self.attempts += usize::from(!batch.is_empty());
        match self.attempts {
            1 if !batch.is_empty() => return Err("the database is down".into()),
            2 if !batch.is_empty() => pending().await,
            _ => self.written.extend(batch.records().map(|record| record.unwrap().offset)),
        }
        Ok(())
    }
}

async fn writing_to_a_sink_again_repeats_the_batch_that_it_did_not_finish(cluster: &Cluster) {
    for has_log in [false, true] {
        let (scene, mut sink) = (Scene::new(cluster, 1).await, Unreliable::default());
        scene.write(0, 0..10).await;
        let mut receiver = start(&scene, has_log).await;
        receiver.drain();
        receiver.write_to(&mut sink, pending()).await.unwrap_err();
        assert!(receiver.write_to(&mut sink, pending()).now_or_never().is_none());
        assert_eq!(sink.attempts, 2);
        receiver.write_to(&mut sink, pending()).await.unwrap();
        assert_eq!(sink.written, Vec::from_iter(0..10));
    }
}
