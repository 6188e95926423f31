//! A hook that panics, or a task that dies, is an error to whoever waits.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use kafka08::client::hook::{Action, Dial, Grant, Hook, HookError, Link, async_trait};
use kafka08::client::{Error, FetchConfig, Producer};
use kafka08::consumer::{Consumer, ConsumerConfig};
use tokio::time::Instant;
use tokio_util::io::InspectReader;

use crate::client::support::*;
use crate::harness::{Cluster, run};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Place {
    Connect,
    Stream,
    Authorize,
}

/// Panics once, in one place, after it is armed. Its links and grants expire at once.
#[derive(Clone)]
struct Buggy {
    place: Place,
    is_armed: Arc<AtomicBool>,
}

impl Buggy {
    fn in_each(places: &[Place]) -> impl Iterator<Item = Self> {
        places.iter().map(|&place| Self { place, is_armed: Arc::default() })
    }

    fn arm(&self) {
        self.is_armed.store(true, SeqCst);
    }

    fn pass(&self, place: Place) {
        assert!(!(place == self.place && self.is_armed.swap(false, SeqCst)), "a bug in {place:?}");
    }

    #[track_caller]
    fn assert_blamed(&self, error: impl ToString) {
        let (error, message) = (error.to_string(), format!("a bug in {:?}", self.place));
        assert!(error.contains("the hook panicked while") && error.contains(&message), "{error}");
    }
}

#[async_trait]
impl Hook for Buggy {
    async fn connect(&self, broker: &Dial) -> Result<Link, HookError> {
        self.pass(Place::Connect);
        let ((read, write), hook) = (broker.tcp().await?.into_split(), self.clone());
        let read = InspectReader::new(read, move |_: &[u8]| hook.pass(Place::Stream));
        Ok(Link::new(tokio::io::join(read, write)).until(Instant::now()))
    }

    async fn authorize(&self, _: &Action) -> Result<Grant, HookError> {
        self.pass(Place::Authorize);
        Ok(Grant::Until(Instant::now()))
    }
}

const EVERYWHERE: &[Place] = &[Place::Connect, Place::Stream, Place::Authorize];

#[test]
fn a_panic_of_the_hook_fails_a_producer_from_then_on() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        for written_before in [0, 1] {
            for hook in Buggy::in_each(EVERYWHERE) {
                let (partition, config) =
                    (new_partition(&cluster).await, quick().hook(hook.clone()));
                let send = async |to: &Producer| to.send(record_for(&partition)).await?.await;
                let open = || Producer::new(connect(&cluster, config.clone()), <_>::default());
                let producer = open().unwrap();
                for _ in 0..written_before {
                    send(&producer).await.unwrap();
                }
                hook.arm();
                hook.assert_blamed(send(&producer).await.unwrap_err());
                assert!(matches!(send(&producer).await, Err(Error::HookPanicked { .. })));
                // A new cluster with the same settings starts clean.
                assert_eq!(send(&open().unwrap()).await.unwrap().offset, Some(written_before));
            }
        }
    });
}

#[test]
fn a_panic_of_the_hook_fails_a_reader() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        for hook in Buggy::in_each(&[Place::Connect, Place::Stream]) {
            let partition = new_partition(&cluster).await;
            write(&cluster, &partition, &numbers(0..100)).await;
            let client = connect(&cluster, quick().hook(hook.clone()));
            let mut reader = reader_on(client, FetchConfig::default(), &partition, 0..200);
            read(&mut reader, 100).await;
            hook.arm();
            hook.assert_blamed(reader.next_chunk().await.unwrap_err());
        }
    });
}

#[test]
fn a_panic_of_the_hook_fails_a_consumer() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        for hook in Buggy::in_each(EVERYWHERE) {
            let partition = new_partition(&cluster).await;
            let mut config = ConsumerConfig::default().group_id(cluster.unique("group"));
            config.zookeeper.connect = cluster.zookeeper().to_owned();
            config.client.hook = hook.clone().into();
            let mut consumer = Consumer::connect(config).await.unwrap();
            let streams = consumer.create_message_streams([(&*partition.topic, 1)]).await;
            let mut stream = streams.unwrap().remove(0);
            write(&cluster, &partition, &["a"]).await;
            stream.next_record().await.unwrap().unwrap();
            hook.arm();
            hook.assert_blamed(stream.next_record().await.unwrap_err());
        }
    });
}

#[test]
fn a_panic_of_the_hook_fails_a_receiver() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        for hook in Buggy::in_each(EVERYWHERE) {
            let (topic, group) = (cluster.create_topic(1).await, cluster.unique("group"));
            let stream = kafka08::create_stream(cluster.zookeeper(), &group, [(&topic, 1)]);
            let mut receiver = stream.hook(hook.clone()).start().await.unwrap();
            hook.arm();
            let error = loop {
                match receiver.next_batch().await {
                    Ok(batch) => {
                        batch.expect("it should not end cleanly").ack().await.unwrap_or(())
                    }
                    Err(error) => break error,
                }
            };
            hook.assert_blamed(error);
        }
    });
}
