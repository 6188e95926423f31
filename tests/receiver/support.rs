//! A topic with a group and a folder, and short ways to receive from it.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use kafka08::client::{self, ClientConfig, NewRecord, Producer, ProducerConfig};
use kafka08::receiver::decode::Decoded;
use kafka08::receiver::{Batch, Error, KafkaInputStream, Receiver};
use kafka08_archive::json_lines;
use tempfile::TempDir;
use tokio::time::timeout;

use crate::harness::{Cluster, wait_until};
use crate::program::support::{kafka08, on_brokers};

const PATIENCE: Duration = Duration::from_secs(60);
const QUICK: [(&str, &str); 3] = [
    ("batch.interval.ms", "50"),
    ("spark.streaming.blockInterval", "10"),
    ("retry.backoff.ms", "10"),
];

/// The offsets of each partition, in the order in which they came.
pub(super) type Offsets = BTreeMap<i32, Vec<i64>>;

/// A new topic whose values are their offsets, a new group, and an empty folder.
pub(super) struct Scene<'a> {
    pub(super) cluster: &'a Cluster,
    pub(super) topic: String,
    pub(super) group: String,
    dir: TempDir,
}

impl<'a> Scene<'a> {
    pub(super) async fn new(cluster: &'a Cluster, partitions: usize) -> Self {
        Self::of(cluster, cluster.create_topic(partitions).await)
    }

    pub(super) fn of(cluster: &'a Cluster, topic: String) -> Self {
        Self { cluster, topic, group: cluster.unique("group"), dir: tempfile::tempdir().unwrap() }
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub(super) fn producer(&self) -> Producer {
        let client = client::Cluster::new(self.cluster.brokers(), ClientConfig::default());
        Producer::new(client.unwrap(), ProducerConfig::default()).unwrap()
    }

    pub(super) async fn write(&self, partition: i32, offsets: Range<i64>) {
        self.write_values(partition, offsets.map(|offset| offset.to_string())).await;
    }

    pub(super) async fn write_values(
        &self,
        partition: i32,
        values: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) {
        let producer = self.producer();
        for value in values {
            let record = NewRecord::to(&self.topic).partition(partition).value(&value);
            producer.send(record).await.unwrap();
        }
        producer.flush().await.unwrap();
    }

    /// The plain receiver, with short intervals.
    pub(super) fn plain(&self) -> KafkaInputStream {
        kafka08::create_stream(self.cluster.zookeeper(), &self.group, [(&self.topic, 1)])
            .properties(QUICK)
    }

    pub(super) fn reliable(&self) -> KafkaInputStream {
        self.plain().write_ahead_log(self.path("log"))
    }

    /// `receive` into the folder `out`, with short intervals.
    pub(super) fn receive(&self, out: &str, flags: &str) -> Command {
        self.receive_from(self.cluster.zookeeper(), out, flags)
    }

    pub(super) fn receive_from(&self, zookeeper: &str, out: &str, flags: &str) -> Command {
        let Self { group, topic, .. } = self;
        let quick = QUICK.map(|(key, value)| format!("-X {key}={value}")).join(" ");
        let mut command = kafka08(&format!(
            "receive --zookeeper {zookeeper} -G {group} -t {topic} {quick} {flags}"
        ));
        command.arg("--out").arg(self.path(out));
        command
    }

    /// `verify` of the topic. Paths among the `arguments` are relative to the scene's folder.
    pub(super) fn verify(&self, arguments: &str) -> Command {
        let mut command =
            on_brokers(self.cluster, &format!("verify -t {} {arguments}", self.topic));
        command.current_dir(&self.dir);
        command
    }

    pub(super) async fn stored(&self, partition: i32) -> Option<i64> {
        let path = format!("/consumers/{}/offsets/{}/{partition}", self.group, self.topic);
        Some(self.cluster.znodes().get(&path).await?.parse().unwrap())
    }

    pub(super) async fn wait_for_commit(&self, partition: i32, offset: i64) {
        let what = format!("offset {offset} of partition {partition} is committed");
        wait_until(&what, async || self.stored(partition).await == Some(offset)).await;
    }

    pub(super) async fn members(&self) -> Vec<String> {
        self.cluster.znodes().children(&format!("/consumers/{}/ids", self.group)).await
    }

    /// Does at once what the expiry of dead members' sessions would do in a while.
    pub(super) async fn clear_dead_members(&self) {
        let (group, znodes) = (format!("/consumers/{}", self.group), self.cluster.znodes());
        for parent in [format!("{group}/owners/{}", self.topic), format!("{group}/ids")] {
            for child in znodes.children(&parent).await {
                znodes.delete(&format!("{parent}/{child}")).await;
            }
        }
    }

    /// The batch files in the folder `out`, in order.
    pub(super) fn files(&self, out: &str) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.path(out)).into_iter().flatten();
        let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "jsonl"));
        paths.sort();
        paths
    }

    pub(super) fn output(&self, out: &str) -> Offsets {
        offsets_in(&self.files(out))
    }
}

pub(super) fn offsets_in(files: &[impl AsRef<Path>]) -> Offsets {
    let mut offsets = Offsets::new();
    for file in files {
        for line in fs::read_to_string(file).unwrap().lines() {
            let line = json_lines::read(line.as_bytes()).unwrap();
            let offset = line.offset.unwrap();
            assert_eq!(line.value.as_deref(), Some(offset.to_string().as_bytes()));
            offsets.entry(line.partition.unwrap()).or_default().push(offset);
        }
    }
    offsets
}

/// Each of `offsets` once and in order, in each of the first `partitions`.
pub(super) fn exactly(partitions: i32, offsets: Range<i64>) -> Offsets {
    (0..partitions).map(|partition| (partition, offsets.clone().collect())).collect()
}

pub(super) fn offsets_of(batches: &[Batch]) -> Offsets {
    let mut offsets = Offsets::new();
    for record in batches.iter().flat_map(Batch::records).map(Result::unwrap) {
        assert_eq!(record.value, Some(record.offset.to_string()));
        offsets.entry(record.partition).or_default().push(record.offset);
    }
    offsets
}

/// The next batches, until they hold at least `count` records.
pub(super) async fn take<K: Decoded, V: Decoded>(
    receiver: &mut Receiver<K, V>,
    count: u64,
) -> Vec<Batch<K, V>> {
    let (mut batches, mut records) = (Vec::new(), 0);
    let taking = async {
        while records < count {
            let batch = receiver.next_batch().await.unwrap().expect("more batches");
            records += batch.len();
            batches.push(batch);
        }
    };
    timeout(PATIENCE, taking).await.expect("the records should come");
    batches
}

pub(super) async fn ack<K: Decoded, V: Decoded>(batches: Vec<Batch<K, V>>) {
    for batch in batches {
        batch.ack().await.unwrap();
    }
}

/// Reads and acknowledges every batch, and returns the error that came behind them, if one did.
pub(super) async fn until_the_end(receiver: &mut Receiver) -> (Offsets, Option<Error>) {
    let mut all = Offsets::new();
    let reading = async {
        while let Some(batch) = receiver.next_batch().await? {
            for (partition, offsets) in offsets_of(std::slice::from_ref(&batch)) {
                all.entry(partition).or_default().extend(offsets);
            }
            batch.ack().await?;
        }
        Ok(())
    };
    let outcome = timeout(PATIENCE, reading).await.expect("the batches should end");
    (all, outcome.err())
}

/// Starts a receiver, and returns all that it delivers until the group has reached the end.
pub(super) async fn drain(stream: KafkaInputStream) -> Offsets {
    let mut receiver = stream.start().await.unwrap();
    receiver.drain();
    let (offsets, error) = until_the_end(&mut receiver).await;
    assert!(error.is_none(), "{error:?}");
    offsets
}
