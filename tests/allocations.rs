//! Allocations grow with chunks, not with records. A program of its own, as it counts all of them.

use std::alloc::System;
use std::time::Duration;

use kafka08::consumer::{Consumer, ConsumerConfig, OffsetReset, Subscription};
use kafka08::mirror::target::Target;
use kafka08::mirror::{Mirror, MirrorConfig};
use kafka08::protocol::{Codec, MessageSetBuilder};
use kafka08::receiver::decode::BytesDecoder;
use kafka08::testkit::Sandbox;
use kafka08_harness::Kafka4;
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use tokio::sync::Mutex;

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// Each test would count the other's allocations.
static TURN: Mutex<()> = Mutex::const_new(());

const SET_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Debug)]
enum Reader<'a> {
    Consumer,
    ReliableReceiver,
    /// With the target's brokers.
    Mirror(&'a str),
}

#[tokio::test]
async fn allocations_grow_with_chunks_and_not_with_records() {
    let _turn = TURN.lock().await;
    compare(&[Reader::Consumer, Reader::ReliableReceiver]).await;
}

#[tokio::test]
#[ignore = "needs real servers"]
async fn so_do_those_of_a_mirror() {
    let _turn = TURN.lock().await;
    compare(&[Reader::Mirror(Kafka4::builder().start().await.brokers())]).await;
}

async fn compare(readers: &[Reader<'_>]) {
    for &reader in readers {
        for codec in [Codec::None, Codec::Snappy] {
            let count = async |sets, per_set| {
                let counting = allocations(reader, codec, sets, per_set);
                tokio::time::timeout(Duration::from_secs(60), counting).await.unwrap()
            };
            // The same bytes, in 80 records and in 64,000. The slack is for timers and heartbeats.
            let (few, many) = (count(8, 10).await, count(8, 8000).await);
            assert!(many < few + 3200, "{reader:?}, {codec}: {few} allocations became {many}");
        }
    }
}

/// Counts those of a whole run, from joining the group on. The sandbox's own are among them.
async fn allocations(reader: Reader<'_>, codec: Codec, sets: usize, per_set: usize) -> usize {
    let topic = match reader {
        Reader::Mirror(_) => format!("{codec}-{per_set}"),
        _ => "t".to_owned(),
    };
    let sandbox = Sandbox::builder().topic(&topic, 1).start().unwrap();
    let value = vec![7; SET_BYTES / per_set - MessageSetBuilder::entry_len(None, None)];
    for first in (0..sets).map(|set| set * per_set) {
        let mut set = MessageSetBuilder::new();
        for offset in first..first + per_set {
            set.push(offset as i64, None, Some(&value)).unwrap();
        }
        sandbox.append_raw(&topic, 0, set.finish(codec).unwrap().as_bytes()).unwrap();
    }
    let region = Region::new(ALLOCATOR);
    match reader {
        Reader::Consumer => consume(&sandbox, sets * per_set).await,
        Reader::ReliableReceiver => receive(&sandbox, sets * per_set).await,
        Reader::Mirror(to) => mirror(&sandbox, &topic, to, codec, sets * per_set).await,
    }
    region.change().allocations + region.change().reallocations
}

async fn consume(sandbox: &Sandbox, records: usize) {
    let config = ConsumerConfig::new(sandbox.zookeeper(), "g");
    let config = config.offset_reset(Some(OffsetReset::Smallest));
    let mut consumer = Consumer::connect(config).await.unwrap();
    let mut stream = consumer.create_message_streams([("t", 1)]).await.unwrap().remove(0);
    for offset in 0..records as i64 {
        assert_eq!(stream.next_record().await.unwrap().unwrap().offset, offset);
    }
    consumer.close().await.unwrap();
}

async fn mirror(sandbox: &Sandbox, topic: &str, to: &str, codec: Codec, records: usize) {
    let mut config = MirrorConfig::new(ConsumerConfig::new(sandbox.zookeeper(), "g"));
    config.codec = codec;
    let target = Target::new(to, Default::default()).unwrap();
    let mirror = Mirror::connect(config, Subscription::topics([(topic, 1)]), target).await.unwrap();
    let report = mirror.drain(std::future::pending()).await;
    assert!(report.is_complete(), "{report:?}");
    assert_eq!(report.copied.values().map(|it| it.records).sum::<u64>(), records as u64);
}

async fn receive(sandbox: &Sandbox, records: usize) {
    let folder = tempfile::tempdir().unwrap();
    let stream = kafka08::create_stream(sandbox.zookeeper(), "g", [("t", 1)])
        .properties([("auto.offset.reset", "smallest")])
        .decoders(BytesDecoder, BytesDecoder)
        .write_ahead_log(folder.path());
    let (mut receiver, mut count) = (stream.start().await.unwrap(), 0);
    receiver.drain();
    while let Some(batch) = receiver.next_batch().await.unwrap() {
        count += batch.records().filter(Result::is_ok).count();
        batch.ack().await.unwrap();
    }
    assert_eq!(count, records);
}
