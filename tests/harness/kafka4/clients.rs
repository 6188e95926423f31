//! Kafka 4's Java clients, driven through `tests/jvm/current/Current.java`.

use std::collections::BTreeMap;
use std::path::Path;

use tokio::sync::Mutex;

use crate::java::newer_peer;
use crate::jvm::{Record, decode, encode};
use crate::watchdog::Scratch;
use crate::{Process, wait_until};

/// One JVM that runs these calls one after another.
#[derive(Debug)]
pub struct Clients(Mutex<Process>);

/// A record as Kafka's consumer got it. These sort by partition and offset.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stored {
    pub partition: i32,
    pub offset: i64,
    pub timestamp: i64,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(String, Option<Vec<u8>>)>,
}

impl Clients {
    pub(super) fn start(scratch: &Scratch, brokers: &str) -> Self {
        let mut java = newer_peer(&super::version(), scratch.path(), "current/Current.java");
        Self(Mutex::new(Process::spawn_as("Kafka 4's clients".to_owned(), java.arg(brokers))))
    }

    pub(super) async fn count_brokers(&self) -> usize {
        self.ask("brokers").await[0].parse().expect("a count")
    }

    /// Connects an admin client with the properties in `file`. The error is Java's.
    pub async fn connect_with(&self, file: &Path) -> Result<(), String> {
        let failure = self.ask(&format!("connect {}", file.display())).await;
        if failure.is_empty() { Ok(()) } else { Err(failure.join("\n")) }
    }

    /// The names of all topics but Kafka's own.
    pub async fn topics(&self) -> Vec<String> {
        self.ask("topics").await
    }

    /// Returns once every partition has a leader.
    pub async fn create_topic(
        &self,
        topic: &str,
        partitions: usize,
        replicas: usize,
        config: &[(&str, &str)],
    ) {
        self.ask(&format!("create {topic} {partitions} {replicas}{}", pairs(config))).await;
        wait_until(&format!("{topic} has leaders"), async || {
            self.leaders(topic).await.into_iter().flatten().count() == partitions
        })
        .await;
    }

    pub async fn delete_topic(&self, topic: &str) {
        self.ask(&format!("delete {topic}")).await;
    }

    /// The leader of each partition, in order. A topic that does not exist has no partitions.
    pub async fn leaders(&self, topic: &str) -> Vec<Option<usize>> {
        self.ask(&format!("leaders {topic}")).await.iter().map(|id| id.parse().ok()).collect()
    }

    /// Every setting of the topic, defaults included.
    pub async fn config(&self, topic: &str) -> BTreeMap<String, String> {
        let lines = self.ask(&format!("config {topic}")).await;
        let pairs = lines.iter().map(|line| line.split_once('=').expect("KEY=VALUE"));
        pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
    }

    pub async fn set_config(&self, topic: &str, key: &str, value: &str) {
        self.ask(&format!("set-config {topic} {key} {value}")).await;
    }

    pub async fn delete_records(&self, topic: &str, partition: i32, before: i64) {
        self.ask(&format!("delete-records {topic} {partition} {before}")).await;
    }

    /// For how many producers the partition's leader has sequence numbers.
    pub async fn producers(&self, topic: &str, partition: i32) -> usize {
        self.ask(&format!("producers {topic} {partition}")).await[0].parse().expect("a count")
    }

    /// Adds an ACL, as in `allow("bob", "write", "topic", "clicks")`.
    pub async fn allow(&self, user: &str, operation: &str, resource_type: &str, name: &str) {
        self.ask(&format!("allow {user} {operation} {resource_type} {name}")).await;
    }

    /// The group's committed offsets, by topic and partition.
    pub async fn offsets(&self, group: &str) -> BTreeMap<(String, i32), i64> {
        let parse = |line: &String| {
            let fields: Vec<_> = line.split(' ').collect();
            ((fields[0].to_owned(), fields[1].parse().unwrap()), fields[2].parse().unwrap())
        };
        self.ask(&format!("offsets {group}")).await.iter().map(parse).collect()
    }

    /// The metadata of the group's commits, in any order.
    pub async fn commit_metadata(&self, group: &str) -> Vec<String> {
        self.ask(&format!("metadata {group}")).await
    }

    /// Sets `producer_byte_rate` or `consumer_byte_rate` for a `client.id`.
    pub async fn set_quota(&self, client_id: &str, key: &str, bytes_per_second: u64) {
        self.ask(&format!("quota {client_id} {key} {bytes_per_second}")).await;
    }

    /// Returns once the record is acknowledged.
    pub async fn send(&self, topic: &str, record: &Record, headers: &[(&str, &str)]) {
        let (partition, key, value) =
            (record.partition, encode(&record.key), encode(&record.value));
        self.ask(&format!("send {topic} {partition} {key} {value}{}", pairs(headers))).await;
    }

    /// All that the topic holds, by partition and then in the order of arrival.
    pub async fn read(&self, topic: &str) -> Vec<Stored> {
        parse_records(&self.ask(&format!("read {topic}")).await)
    }

    /// Joins `group` with `auto.offset.reset=earliest`, and stays in it without reading.
    pub async fn join(&self, group: &str, topic: &str) {
        self.join_with(group, topic, "classic").await;
    }

    /// As [`Self::join`], with the `group.protocol` `classic` or `consumer`.
    pub async fn join_with(&self, group: &str, topic: &str, protocol: &str) {
        self.ask(&format!("join {group} {topic} {protocol}")).await;
    }

    /// Lets the member that [joined](Self::join) read to the end, as in [`Self::read`], and commit.
    pub async fn read_as(&self, group: &str) -> Vec<Stored> {
        parse_records(&self.ask(&format!("read-as {group}")).await)
    }

    pub async fn leave(&self, group: &str) {
        self.ask(&format!("leave {group}")).await;
    }

    async fn ask(&self, command: &str) -> Vec<String> {
        let mut process = self.0.lock().await;
        assert_eq!(process.status(), None, "Kafka 4's clients ended: {}", process.stderr());
        process.write(format!("{command}\n").as_bytes());
        let mut lines = Vec::new();
        loop {
            match process.line().await {
                line if line == "done" => return lines,
                line => lines.push(line),
            }
        }
    }
}

fn pairs(pairs: &[(&str, &str)]) -> String {
    pairs.iter().map(|(key, value)| format!(" {key}={value}")).collect()
}

pub(crate) fn parse_records(lines: &[String]) -> Vec<Stored> {
    let parse = |line: &String| {
        let fields: Vec<_> = line.split(' ').collect();
        Stored {
            partition: fields[0].parse().expect("a partition"),
            offset: fields[1].parse().expect("an offset"),
            timestamp: fields[2].parse().expect("a timestamp"),
            key: decode(fields[3]),
            value: decode(fields[4]),
            headers: fields[5..].chunks(2).map(|pair| (pair[0].into(), decode(pair[1]))).collect(),
        }
    };
    let mut records: Vec<_> = lines.iter().map(parse).collect();
    records.sort_by_key(|record| record.partition);
    records
}
