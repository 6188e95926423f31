//! Two members finish their work in a random order, drop some of it, and are killed or stopped.
//! At no moment may a committed record be unfinished, unless the group knows that a log holds it.
//!
//! `KAFKA08_SEEDS=FROM..TO` chooses the seeds. A seed fixes each member's choices, but not their
//! timing.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures::future::{BoxFuture, join_all};
use futures::stream::{BoxStream, select_all};
use futures::{FutureExt, StreamExt};
use kafka08::consumer::{self, Consumer, ConsumerConfig};
use kafka08::receiver::{self, KafkaInputStream, ReceiverConfig};
use kafka08::testkit::{Proxy, Sandbox, SimulatedDisk};
use kafka08::{Admin, Properties, Settings, Subscription};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::harness::{run, seeds_or};

const TOPIC: &str = "topic";
const GROUP: &str = "group";
const PARTITIONS: i32 = 3;
const RUNS_OF_EACH_MEMBER: usize = 5;
const LEAST_FINISHED: usize = 100;

/// A record's partition and offset.
type Place = (i32, i64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Api {
    Chunks,
    LentRecords,
    PlainReceiver,
    ReliableReceiver,
}

/// A chunk or a batch. Polling `finish` marks or acknowledges it, and dropping that drops it.
struct Work {
    places: Vec<Place>,
    finish: BoxFuture<'static, ()>,
}

struct Episode {
    api: Api,
    sandbox: Sandbox,
    finished: Arc<Mutex<BTreeSet<Place>>>,
}

#[test]
fn chunks() {
    play(Api::Chunks);
}

#[test]
fn lent_records() {
    play(Api::LentRecords);
}

#[test]
fn plain_receiver() {
    play(Api::PlainReceiver);
}

#[test]
fn reliable_receiver() {
    play(Api::ReliableReceiver);
}

fn play(api: Api) {
    for seed in seeds_or(0..3) {
        eprintln!("seed {seed}");
        run(async move || {
            let sandbox = Sandbox::builder().topic(TOPIC, PARTITIONS).start().unwrap();
            let (episode, mut random) =
                (Episode { api, sandbox, finished: Arc::default() }, Rng::with_seed(seed));
            let members = ["a", "b"].map(|id| episode.member(id, random.fork()));
            tokio::select! {
                _ = join_all(members) => {}
                never = episode.keep_checking() => match never {},
            }
            episode.check();
            episode.finish_the_rest().await;
        });
    }
}

impl Episode {
    fn config(&self, zookeeper: &str, id: &str) -> ReceiverConfig {
        let properties = [
            ("zookeeper.connect", zookeeper),
            ("group.id", GROUP),
            ("consumer.id", id),
            ("auto.commit.interval.ms", "2"),
            ("rebalance.grace.ms", "10"),
            ("fetch.message.max.bytes", "200"),
            ("fetch.wait.max.ms", "10"),
            ("retry.backoff.ms", "5"),
            ("batch.interval.ms", "5"),
            ("batch.bytes", "300"),
            ("spark.streaming.blockInterval", "1"),
        ];
        ReceiverConfig::from_properties(&Properties::from(properties)).unwrap()
    }

    fn receiver(&self, config: ReceiverConfig, disk: &SimulatedDisk) -> KafkaInputStream {
        let stream = KafkaInputStream::new(config, Subscription::topics([(TOPIC, 2)]));
        match self.api {
            Api::ReliableReceiver => {
                stream.write_ahead_log("/log").log_file_system(Arc::new(disk.clone()))
            }
            _ => stream,
        }
    }

    async fn member(&self, id: &str, mut random: Rng) {
        let mut disk = SimulatedDisk::new(random.u64(..));
        // On a busy machine a run can end before it has had any work.
        let mut runs = 0;
        while runs < RUNS_OF_EACH_MEMBER || self.finished.lock().len() < LEAST_FINISHED {
            runs += 1;
            for partition in 0..PARTITIONS {
                self.sandbox.append(TOPIC, partition, vec!["value"; random.usize(10..40)]).unwrap();
            }
            let proxy = Proxy::start(self.sandbox.zookeeper()).unwrap();
            let config = self.config(&proxy.address(), id);
            let stop = match self.api {
                Api::Chunks | Api::LentRecords => self.consume(config.consumer, &mut random).await,
                _ => self.receive(self.receiver(config, &disk), &mut random).await,
            };
            if random.u8(..3) == 0 {
                stop.await;
                continue;
            }
            // A kill: nothing more reaches ZooKeeper or the disk.
            proxy.refuse();
            disk.crash_at(disk.operations());
            drop(stop);
            disk.lose_power();
            let files = disk.files();
            disk = SimulatedDisk::new(random.u64(..));
            // Sometimes the machine is lost too.
            if random.u8(..4) > 0 {
                files.iter().for_each(|(path, contents)| disk.put(path, contents));
            }
            // This also ends sessions of the other member, which must recover from that.
            self.sandbox
                .sessions()
                .into_iter()
                .for_each(|id| drop(self.sandbox.expire_session(id)));
        }
    }

    /// Works for a while, and returns the future that stops the member cleanly.
    async fn consume(&self, config: ConsumerConfig, random: &mut Rng) -> BoxFuture<'static, ()> {
        let Ok(mut consumer) = Consumer::connect(config.auto_commit(random.bool())).await else {
            return async {}.boxed();
        };
        let mut streams = consumer.create_message_streams([(TOPIC, 2)]).await.unwrap();
        streams.truncate(random.usize(1..=2));
        if self.api == Api::Chunks {
            let work = select_all(streams).map(|leased| {
                let leased = leased
                    .map_err(|error| {
                        assert!(matches!(error, consumer::Error::ChunkDropped { .. }), "{error}")
                    })
                    .ok()?;
                let places = leased.chunk.records().map(|it| (it.partition, it.offset)).collect();
                Some(Work { places, finish: async move { leased.mark_done().unwrap() }.boxed() })
            });
            let mut work = work.boxed();
            let tasks = self.work_on(&mut work, random).await;
            return async move {
                tasks.join_all().await;
                drop((consumer.close().await, work));
            }
            .boxed();
        }
        let mut tasks = JoinSet::new();
        for mut stream in streams {
            let (finished, mut random) = (self.finished.clone(), random.fork());
            tasks.spawn(async move {
                while let Some(record) = stream.next_record().await.unwrap() {
                    sleep(Duration::from_millis(random.u64(..4))).await;
                    // The stream is dropped with this record unfinished.
                    if random.u8(..50) == 0 {
                        return;
                    }
                    finished.lock().insert((record.partition, record.offset));
                    if random.u8(..8) == 0 {
                        let _ = stream.commit_all_lent().await;
                    }
                }
            });
        }
        sleep(Duration::from_millis(random.u64(20..150))).await;
        async move { drop((consumer.close().await, tasks)) }.boxed()
    }

    async fn receive(&self, stream: KafkaInputStream, random: &mut Rng) -> BoxFuture<'static, ()> {
        let Ok(mut receiver) = stream.start().await else { return async {}.boxed() };
        let work = receiver.by_ref().map(|batch| {
            let batch = batch
                .map_err(|error| {
                    assert!(matches!(error, receiver::Error::BatchDropped { .. }), "{error}")
                })
                .ok()?;
            let places = batch.records().map(Result::unwrap).map(|it| (it.partition, it.offset));
            Some(Work { places: places.collect(), finish: batch.ack().map(drop).boxed() })
        });
        let tasks = self.work_on(&mut work.boxed(), random).await;
        async move {
            tasks.join_all().await;
            let _ = receiver.stop().await;
        }
        .boxed()
    }

    /// Gives each piece of work a task, for a while. An error among the work is passed over.
    async fn work_on(
        &self,
        work: &mut BoxStream<'_, Option<Work>>,
        random: &mut Rng,
    ) -> JoinSet<()> {
        let (mut tasks, concurrency) = (JoinSet::new(), random.usize(1..8));
        let time = Duration::from_millis(random.u64(20..150));
        let working = async {
            while let Some(next) = work.next().await {
                let Some(Work { places, finish }) = next else { continue };
                let (delay, is_dropped) =
                    (Duration::from_millis(random.u64(..15)), random.u8(..15) == 0);
                let finished = self.finished.clone();
                tasks.spawn(async move {
                    sleep(delay).await;
                    if !is_dropped {
                        finished.lock().extend(places);
                        finish.await;
                    }
                });
                while tasks.len() >= concurrency {
                    tasks.join_next().await.unwrap().unwrap();
                }
            }
        };
        let _ = timeout(time, working).await;
        tasks
    }

    async fn keep_checking(&self) -> Infallible {
        loop {
            self.check();
            sleep(Duration::from_millis(1)).await;
        }
    }

    /// A record is first in a log's node, and then committed. It is finished before it leaves the
    /// node. So these are read in the opposite order.
    fn check(&self) {
        let node = |path: String| self.sandbox.znode(&format!("/consumers/{GROUP}/{path}"));
        for partition in 0..PARTITIONS {
            let Some(stored) = node(format!("offsets/{TOPIC}/{partition}")) else { continue };
            let names = self.sandbox.znode_children(&format!("/consumers/{GROUP}/logs"));
            let logged = Vec::from_iter(names.into_iter().filter_map(|name| {
                let log: Value =
                    serde_json::from_str(&node(format!("logs/{name}"))?.text()).unwrap();
                let offsets = &log["topics"][TOPIC]["partitions"][partition.to_string()];
                Some(offsets[0].as_i64()?..offsets[1].as_i64()?)
            }));
            let finished = self.finished.lock();
            for offset in 0..stored.text().parse().unwrap() {
                assert!(
                    finished.contains(&(partition, offset))
                        || logged.iter().any(|held| held.contains(&offset)),
                    "offset {offset} of partition {partition} is committed but not finished"
                );
            }
        }
    }

    /// A drain on a new machine must finish every record, or fail until the group is rewound.
    async fn finish_the_rest(&self) {
        let config = self.config(&self.sandbox.zookeeper(), "last");
        let drain = async || {
            let mut receiver =
                self.receiver(config.clone(), &SimulatedDisk::new(0)).start().await?;
            receiver.drain();
            while let Some(batch) = receiver.next_batch().await? {
                for record in batch.records().map(Result::unwrap) {
                    self.finished.lock().insert((record.partition, record.offset));
                }
                batch.ack().await?;
            }
            Ok(())
        };
        if let Err(error) = drain().await {
            let is_about_logs =
                matches!(error, receiver::Error::Consumer(consumer::Error::UnfinishedLogs { .. }));
            assert!(is_about_logs && self.api == Api::ReliableReceiver, "{error}");
            Admin::connect(config.consumer.clone()).await.unwrap().rewind(GROUP).await.unwrap();
            drain().await.unwrap();
        }
        let all = (0..PARTITIONS).flat_map(|partition| {
            self.sandbox.offsets(TOPIC, partition).unwrap().map(move |offset| (partition, offset))
        });
        assert!(*self.finished.lock() == all.collect(), "the drain has left records unfinished");
    }
}
