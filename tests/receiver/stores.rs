//! Block stores, a user's own among them, and the limits on what a receiver holds.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka08::receiver::store::Stored;
use kafka08::receiver::{Block, BlockId, BlockStore, Error, RecordError, StorageLevel};
use kafka08_receiver::log;
use parking_lot::Mutex;

use super::support::*;
use crate::harness::{Cluster, run, wait_until};
use crate::on_both;

on_both!(
    when_storing_the_second_block_fails_nothing_past_the_first_is_committed,
    a_store_that_fails_for_a_moment_is_asked_again,
    an_own_store_is_fed_decoded_pairs_and_may_forget_them_with_the_log_on,
    a_block_that_the_store_lost_cannot_be_acknowledged,
    a_store_with_no_room_pauses_fetching,
    a_panic_in_the_store_reaches_the_application,
    only_levels_without_ser_hold_decoded_pairs,
    a_log_at_its_cap_pauses_fetching_until_batches_are_acknowledged,
);

/// Keeps blocks as bytes, and goes wrong on demand.
#[derive(Clone, Default)]
struct TestStore(Arc<Shelves>);

#[derive(Default)]
struct Shelves {
    blocks: Mutex<HashMap<BlockId, Bytes>>,
    fed: Mutex<Vec<String>>,
    /// How many more puts fail.
    failures: AtomicUsize,
    panics: AtomicBool,
    /// A put waits for this.
    turnstile: tokio::sync::Mutex<()>,
    puts: AtomicUsize,
    used: AtomicU64,
}

impl BlockStore<String, String> for TestStore {
    fn put(&self, block: &Block<String, String>) -> io::Result<()> {
        self.0.puts.fetch_add(1, SeqCst);
        drop(self.0.turnstile.blocking_lock());
        assert!(!self.0.panics.load(SeqCst), "the test asked for this panic");
        if self.0.failures.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_ok() {
            return Err(io::Error::other("the shelf broke"));
        }
        self.0.fed.lock().extend(block.records().filter_map(|record| record.unwrap().value));
        self.0.blocks.lock().insert(block.id(), block.to_bytes());
        Ok(())
    }

    fn get(&self, id: BlockId) -> io::Result<Option<Stored<String, String>>> {
        Ok(self.0.blocks.lock().get(&id).cloned().map(Stored::Bytes))
    }

    fn remove(&self, id: BlockId) {
        self.0.blocks.lock().remove(&id);
    }

    fn room(&self) -> u64 {
        u64::MAX - self.0.used.load(SeqCst)
    }
}

async fn when_storing_the_second_block_fails_nothing_past_the_first_is_committed(
    cluster: &Cluster,
) {
    for stream in [Scene::plain, Scene::reliable] {
        let (scene, store) = (Scene::new(cluster, 1).await, TestStore::default());
        let mut receiver = stream(&scene).block_store(store.clone()).start().await.unwrap();
        scene.write(0, 0..10).await;
        ack(take(&mut receiver, 10).await).await;
        store.0.failures.store(100, SeqCst);
        scene.write(0, 10..20).await;

        let (mut rest, error) = until_the_end(&mut receiver).await;
        assert!(matches!(&error, Some(Error::Store { .. })), "{error:?}");
        assert!(error.unwrap().to_string().contains("the shelf broke"));
        assert_eq!(store.0.failures.load(SeqCst), 96);
        assert_eq!((scene.stored(0).await, scene.members().await), (Some(10), vec![]));
        assert!(receiver.next_batch().await.is_err());

        // What the log had was delivered all the same, and is not fetched a second time.
        rest.entry(0).or_default().extend(drain(stream(&scene)).await.into_values().flatten());
        assert_eq!(rest, exactly(1, 10..20));
    }
}

async fn a_store_that_fails_for_a_moment_is_asked_again(cluster: &Cluster) {
    let (scene, store) = (Scene::new(cluster, 1).await, TestStore::default());
    scene.write(0, 0..10).await;
    store.0.failures.store(3, SeqCst);
    assert_eq!(drain(scene.reliable().block_store(store.clone())).await, exactly(1, 0..10));
    assert!(store.0.blocks.lock().is_empty());
}

async fn an_own_store_is_fed_decoded_pairs_and_may_forget_them_with_the_log_on(cluster: &Cluster) {
    let scene = Scene::new(cluster, 1).await;
    scene.write(0, 0..3).await;
    // The second run is fed from the log.
    for _ in 0..2 {
        let store = TestStore::default();
        let mut receiver = scene.reliable().block_store(store.clone()).start().await.unwrap();
        let batches = take(&mut receiver, 3).await;
        assert_eq!(*store.0.fed.lock(), ["0", "1", "2"]);
        assert_eq!(offsets_of(&batches), exactly(1, 0..3));
        store.0.blocks.lock().values_mut().for_each(|bytes| *bytes = bytes.slice(1..));
        assert_eq!(offsets_of(&batches), exactly(1, 0..3));
        store.0.blocks.lock().clear();
        assert_eq!(offsets_of(&batches), exactly(1, 0..3));
        receiver.stop().await.unwrap();
    }
}

async fn a_block_that_the_store_lost_cannot_be_acknowledged(cluster: &Cluster) {
    let (scene, store) = (Scene::new(cluster, 1).await, TestStore::default());
    let mut receiver = scene.plain().block_store(store.clone()).start().await.unwrap();
    scene.write(0, 0..1).await;
    ack(take(&mut receiver, 1).await).await;

    scene.write(0, 1..2).await;
    let second = take(&mut receiver, 1).await.pop().unwrap();
    store.0.blocks.lock().clear();
    assert!(matches!(second.records().next(), Some(Err(RecordError::Unreadable(_)))));
    assert!(matches!(second.ack().await, Err(Error::Block { .. })));
    assert!(matches!(until_the_end(&mut receiver).await.1, Some(Error::Block { .. })));
    receiver.stop().await.unwrap();
    assert_eq!(scene.stored(0).await, Some(1));
}

async fn a_store_with_no_room_pauses_fetching(cluster: &Cluster) {
    let (scene, store) = (Scene::new(cluster, 1).await, TestStore::default());
    scene.write(0, 0..10).await;
    store.0.used.store(u64::MAX, SeqCst);
    let mut receiver = scene.reliable().block_store(store.clone()).start().await.unwrap();
    for _ in 0..5 {
        assert!(receiver.next_batch().await.unwrap().unwrap().is_empty());
    }
    store.0.used.store(0, SeqCst);
    assert_eq!(offsets_of(&take(&mut receiver, 10).await), exactly(1, 0..10));
}

async fn a_panic_in_the_store_reaches_the_application(cluster: &Cluster) {
    let (scene, store) = (Scene::new(cluster, 1).await, TestStore::default());
    store.0.panics.store(true, SeqCst);
    let mut receiver = scene.reliable().block_store(store).start().await.unwrap();
    scene.write(0, 0..1).await;
    let error = loop {
        if let Err(error) = receiver.next_batch().await {
            break error;
        }
    };
    assert!(matches!(error, Error::Thread(_)), "{error}");
    receiver.stop().await.unwrap();
    assert_eq!(scene.stored(0).await, Some(0));
    assert_eq!(drain(scene.reliable()).await, exactly(1, 0..1));
}

#[test]
#[ignore = "takes five seconds"]
fn a_store_that_hangs_does_not_keep_the_receiver_from_stopping() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let (scene, store) = (Scene::new(&cluster, 1).await, TestStore::default());
        let _shut = store.0.turnstile.lock().await;
        let receiver = scene.reliable().block_store(store.clone()).start().await.unwrap();
        scene.write(0, 0..1).await;
        wait_until("the store has hung", async || store.0.puts.load(SeqCst) > 0).await;
        let started = Instant::now();
        assert!(matches!(receiver.stop().await, Err(Error::StopTimedOut)));
        assert!(started.elapsed() < Duration::from_secs(5));
        assert_eq!((scene.stored(0).await, scene.members().await), (Some(0), vec![]));
    });
}

async fn only_levels_without_ser_hold_decoded_pairs(cluster: &Cluster) {
    for (level, decodings) in [("MEMORY_AND_DISK_2", 5), ("MEMORY_AND_DISK_SER_2", 10)] {
        let (scene, calls) = (Scene::new(cluster, 1).await, Arc::new(AtomicUsize::new(0)));
        scene.write(0, 0..5).await;
        let decoder = || {
            let calls = calls.clone();
            move |bytes: &[u8]| {
                calls.fetch_add(1, SeqCst);
                String::from_utf8(bytes.to_vec())
            }
        };
        let stream = scene.reliable().storage_level(level.parse::<StorageLevel>().unwrap());
        let mut receiver = stream.decoders(decoder(), decoder()).start().await.unwrap();
        let batches = take(&mut receiver, 5).await;
        assert_eq!([offsets_of(&batches), offsets_of(&batches)], [0, 1].map(|_| exactly(1, 0..5)));
        assert_eq!(calls.load(SeqCst), decodings, "{level}");
    }
}

async fn a_log_at_its_cap_pauses_fetching_until_batches_are_acknowledged(cluster: &Cluster) {
    const CAP: u64 = 128 << 10;
    let scene = Scene::new(cluster, 1).await;
    scene.write(0, 0..20_000).await;
    let stream = || scene.reliable().configure(|config| config.disk_bytes(CAP));
    let size = || log::check(scene.path("log")).unwrap().files.bytes;

    let receiver = stream().start().await.unwrap();
    wait_until("the log is nearly full", async || size() > CAP * 3 / 4).await;
    receiver.stop().await.unwrap();
    // A restart finds it full too.
    let mut receiver = stream().start().await.unwrap();
    let mut idle_ticks = 0;
    let mut held = Vec::new();
    while idle_ticks < 3 {
        let batch = receiver.next_batch().await.unwrap().unwrap();
        idle_ticks += usize::from(batch.is_empty() && !batch.is_replayed());
        held.push(batch);
    }
    let count = offsets_of(&held)[&0].len() as i64;
    assert!(size() <= CAP && count < 5000, "{count} records in {} bytes", size());

    ack(held).await;
    receiver.drain();
    assert!(until_the_end(&mut receiver).await.0 == exactly(1, count..20_000));
    assert!(size() < CAP / 4);
}
