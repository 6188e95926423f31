//! The blocking wrappers, each on a plain thread.

use std::thread;
use std::time::Duration;

use kafka08::blocking::{Consumer, Producer, Receiver, block_on};
use kafka08::consumer::{Error, OffsetReset};
use kafka08::{ConsumerConfig, NewRecord, ProducerConfig};

use crate::client::support::{connect, numbers, quick};
use crate::harness::Cluster;
use crate::on_both;

on_both!(
    a_consumer_reads_commits_and_is_closed_from_another_thread,
    a_receiver_drains,
    a_receiver_is_iterated_and_its_batches_are_marked_on_other_threads
);

/// Writes the numbers 0 to 9 to a new topic, and runs `test` with it and a new group.
async fn without_runtime(cluster: &Cluster, test: impl FnOnce(&str, &str) + Send) {
    let (topic, group) = (cluster.create_topic(1).await, cluster.unique("group"));
    thread::scope(|scope| {
        scope.spawn(|| {
            let producer = Producer::new(connect(cluster, quick()), ProducerConfig::default());
            let producer = producer.unwrap();
            let send = |value: &String| producer.send(NewRecord::to(&topic).value(value)).unwrap();
            assert_eq!(block_on(send(&"0".to_owned())).unwrap().offset, Some(0));
            numbers(1..10).iter().map(send).for_each(drop);
            producer.flush().unwrap();
            test(&topic, &group);
        });
    });
    let stored = cluster.znodes().get(&format!("/consumers/{group}/offsets/{topic}/0")).await;
    assert_eq!(stored.as_deref(), Some("10"));
}

async fn a_consumer_reads_commits_and_is_closed_from_another_thread(cluster: &Cluster) {
    without_runtime(cluster, |topic, group| {
        let config = ConsumerConfig::new(cluster.zookeeper(), group)
            .offset_reset(Some(OffsetReset::Smallest))
            .timeout(Some(Duration::from_millis(50)))
            .auto_commit(false);
        let mut consumer = Consumer::connect(config).unwrap();
        let mut stream = consumer.create_message_stream([topic]).unwrap();
        let next = |stream: &mut kafka08::blocking::MessageStream| loop {
            match stream.next() {
                Err(Error::Timeout(_)) => {}
                next => return Some(String::from_utf8(next.unwrap()?.value?.to_vec()).unwrap()),
            }
        };
        assert_eq!(
            Vec::from_iter(std::iter::from_fn(|| next(&mut stream)).take(10)),
            numbers(0..10)
        );
        stream.commit_all_lent().unwrap();
        thread::scope(|scope| {
            scope.spawn(|| assert_eq!(next(&mut stream), None));
            consumer.close().unwrap();
        });
    })
    .await;
}

async fn a_receiver_drains(cluster: &Cluster) {
    without_runtime(cluster, |topic, group| {
        let stream = kafka08::create_stream(cluster.zookeeper(), group, [(topic, 1)])
            .properties([("auto.offset.reset", "smallest"), ("batch.interval.ms", "50")]);
        let (mut receiver, mut values) = (Receiver::start(stream).unwrap(), Vec::new());
        receiver.drain();
        while let Some(batch) = receiver.next_batch().unwrap() {
            values.extend(batch.records().map(|record| record.unwrap().value.unwrap()));
            batch.ack().unwrap();
        }
        assert_eq!(values, numbers(0..10));
        receiver.stop().unwrap();
    })
    .await;
}

async fn a_receiver_is_iterated_and_its_batches_are_marked_on_other_threads(cluster: &Cluster) {
    without_runtime(cluster, |topic, group| {
        let stream = kafka08::create_stream(cluster.zookeeper(), group, [(topic, 1)])
            .properties([("auto.offset.reset", "smallest"), ("batch.interval.ms", "50")]);
        let receiver = Receiver::start(stream).unwrap();
        let (handle, mut records) = (receiver.handle(), 0);
        let batches = Vec::from_iter(receiver.map(Result::unwrap).inspect(|batch| {
            records += batch.len();
            if records == 10 {
                handle.wind_down();
            }
        }));
        thread::scope(|scope| {
            for batch in batches {
                scope.spawn(|| batch.ack().unwrap());
            }
        });
    })
    .await;
}
