//! A topic to mirror, and short ways to write it, copy it and read the copy.

use std::ops::Range;
use std::process::Command;

use kafka08::client::{self, ClientConfig, NewRecord, Producer, ProducerConfig, TopicPartition};
use kafka08::mirror::target::Target;
use kafka08::protocol::Codec;
use kafka08::testkit::Proxy;
use kafka08_protocol::{Message, OwnedHeaders, ProducerSequence, RecordBatchBuilder, Timestamp};

use crate::harness::kafka4::{Clients, Stored};
use crate::harness::{Cluster, Kafka4, Process, Signal, run, wait_until};
use crate::program::support::{Ended, ended, on_zookeeper};

/// The settings of a real source topic that keeps its last four records of one letter.
pub(super) const KEEPS_FOUR: &[(&str, &str)] =
    &[("segment.bytes", "30"), ("retention.bytes", "112")];

/// A new topic of the source, and a new group to mirror it with.
pub(super) struct Scene<'a> {
    pub(super) source: &'a Cluster,
    pub(super) target: &'a Kafka4,
    pub(super) topic: String,
    pub(super) group: String,
}

/// A proxy in front of each of the target's brokers.
pub(super) struct Proxies {
    pub(super) each: Vec<Proxy>,
    /// The flag that sends the program's connections through them.
    pub(super) flag: String,
}

/// Runs `test` with a topic on a sandbox of its own, and the shared Kafka 4 broker.
pub(super) fn from_sandbox(
    partitions: usize,
    config: &'static [(&str, &str)],
    test: impl AsyncFnOnce(Scene<'_>) + Send + 'static,
) {
    run(async move || {
        let source = Cluster::sandbox(1);
        let topic = source.create_topic_with(partitions, 1, config).await;
        test(Scene::of(&source, Kafka4::shared().await, topic)).await;
    });
}

/// Runs `test` with a topic on the shared Kafka 0.8 broker, and the shared Kafka 4 broker.
pub(super) fn from_real(
    partitions: usize,
    config: &'static [(&str, &str)],
    test: impl AsyncFnOnce(Scene<'_>) + Send + 'static,
) {
    run(async move || {
        let (source, target) = tokio::join!(Cluster::real(), Kafka4::shared());
        let topic = source.create_topic_with(partitions, 1, config).await;
        test(Scene::of(source, target, topic)).await;
    });
}

/// A drain must be refused, and a dry run must foresee that. Neither may advise deleting the copy.
pub(super) async fn assert_refused(scene: &Scene<'_>, notice: &str) {
    for ended in [ended(scene.mirror("--dry-run")).await, scene.drain("").await] {
        ended.assert(1, notice);
        assert!(!ended.stderr.contains("delete "), "{}", ended.stderr);
    }
}

impl<'a> Scene<'a> {
    pub(super) fn of(source: &'a Cluster, target: &'a Kafka4, topic: String) -> Self {
        Self { source, target, topic, group: source.unique("group") }
    }

    pub(super) fn java(&self) -> &Clients {
        self.target.java()
    }

    pub(super) fn producer(&self, config: ProducerConfig) -> Producer {
        let client = client::Cluster::new(self.source.brokers(), ClientConfig::default());
        Producer::new(client.unwrap(), config).unwrap()
    }

    /// Writes records whose keys and values are `offsets`.
    pub(super) async fn write(&self, partition: i32, offsets: Range<i64>) {
        let producer = self.producer(ProducerConfig::default());
        for text in offsets.map(|offset| offset.to_string()) {
            let record = NewRecord::to(&self.topic).partition(partition).key(&text).value(&text);
            producer.send(record).await.unwrap();
        }
        producer.flush().await.unwrap();
    }

    /// Appends copies to partition 0 of the target as a mirror would, and records nothing else. Each
    /// has its offset in the source, and the text of its key and value.
    pub(super) async fn append_copies(&self, copies: impl IntoIterator<Item = (i64, String)>) {
        self.append_sent_for(None, copies).await;
    }

    /// The same for a batch that was sent for an `earlier_end`, and reaches a broker that has forgotten
    /// its producer. The id of the next generation stands in for that.
    pub(super) async fn append_sent_for(
        &self,
        earlier_end: Option<i32>,
        copies: impl IntoIterator<Item = (i64, String)>,
    ) {
        let target = Target::new(self.target.brokers(), Default::default()).unwrap();
        let (partition, mut records) =
            (TopicPartition::new(&*self.topic, 0), RecordBatchBuilder::new());
        for (offset, text) in copies {
            let (digits, text) = (offset.to_string(), Some(text.as_bytes()));
            let (mut copy, mut headers) = (Message::new(0, text, text), OwnedHeaders::new());
            headers.push("kafka08.offset", Some(digits.as_bytes()));
            (copy.timestamp, copy.headers) = (Some(Timestamp::now()), headers.view());
            records.push(&copy).unwrap();
        }
        let base_sequence =
            earlier_end.unwrap_or(target.end_offset(&partition).await.unwrap() as i32);
        let producer_id = 0x6b61666b613038 + i64::from(earlier_end.is_some());
        let producer = ProducerSequence { producer_id, epoch: 0, base_sequence };
        let batch = records.finish(Codec::None, Some(producer)).unwrap();
        let leader = target.leader(&partition).await.unwrap();
        target.produce(&leader, &[(partition, batch)], || true).await.remove(0).unwrap();
    }

    /// Creates the topic on the target, with one partition that keeps everything.
    pub(super) async fn create_on_target(&self, config: &[(&str, &str)]) {
        let config = [&[("retention.ms", "-1")], config].concat();
        self.java().create_topic(&self.topic, 1, 1, &config).await;
    }

    pub(super) fn mirror(&self, flags: &str) -> Command {
        let (Self { group, topic, .. }, to) = (self, self.target.brokers());
        on_zookeeper(self.source, &format!("mirror -G {group} -t {topic} --to {to} {flags}"))
    }

    /// Runs `mirror -e` to its end.
    pub(super) async fn drain(&self, flags: &str) -> Ended {
        ended(self.mirror(&format!("-e {flags}"))).await
    }

    /// The source's offsets of what Kafka's consumer finds in the partition. The records must be
    /// those of [`Self::write`].
    pub(super) async fn copied(&self, partition: i32) -> Vec<i64> {
        let records = self.java().read(&self.topic).await.into_iter();
        let checked = |record: Stored| {
            let offset = source_offset(&record);
            let text = Some(offset.to_string().into_bytes());
            assert_eq!((&record.key, &record.value), (&text, &text));
            offset
        };
        records.filter(|record| record.partition == partition).map(checked).collect()
    }

    pub(super) async fn assert_copied(&self, partition: i32, offsets: impl Iterator<Item = i64>) {
        assert_eq!(self.copied(partition).await, Vec::from_iter(offsets));
    }

    /// Waits until the target's partition ends at `end` or later.
    pub(super) async fn wait_for_end(&self, partition: i32, end: i64) {
        let target = Target::new(self.target.brokers(), Default::default()).unwrap();
        let partition = TopicPartition::new(&*self.topic, partition);
        let has_reached = async || target.end_offset(&partition).await.is_ok_and(|it| it >= end);
        wait_until(&format!("{partition} has {end} records on the target"), has_reached).await;
    }

    pub(super) fn group_node(&self, kind: &str, partition: i32) -> String {
        format!("/consumers/{}/{kind}/{}/{partition}", self.group, self.topic)
    }

    pub(super) async fn is_owned_by(&self, partition: i32, member: &str) -> bool {
        let owner = self.source.znodes().get(&self.group_node("owners", partition)).await;
        owner.is_some_and(|owner| owner.ends_with(&format!("_{member}-0")))
    }

    /// Deletes the topic on the target, and waits until its brokers have forgotten it.
    pub(super) async fn delete_copy(&self) {
        self.java().delete_topic(&self.topic).await;
        let is_gone = async || !self.java().topics().await.contains(&self.topic);
        wait_until("the topic is deleted", is_gone).await;
    }

    pub(super) async fn set_on_target(&self, key: &str, value: &str) {
        self.java().set_config(&self.topic, key, value).await;
        let is_set = async || self.java().config(&self.topic).await[key] == value;
        wait_until("the setting is in force", is_set).await;
    }
}

impl Proxies {
    pub(super) fn before(target: &Kafka4) -> Self {
        let brokers = target.brokers().split(',');
        let each = Vec::from_iter(brokers.clone().map(|broker| Proxy::start(broker).unwrap()));
        let routes = brokers.zip(&each).map(|(broker, to)| format!("{broker}={}", to.address()));
        let flag = format!("--to-set address.map={}", Vec::from_iter(routes).join(","));
        Self { each, flag }
    }
}

/// The number in the record's only header, which must be `kafka08.offset`.
pub(super) fn source_offset(record: &Stored) -> i64 {
    match &record.headers[..] {
        [(name, Some(digits))] if name == "kafka08.offset" => {
            str::from_utf8(digits).unwrap().parse().unwrap()
        }
        _ => panic!("{record:?} is no mirrored record"),
    }
}

pub(super) async fn stop(process: &mut Process, signal: Signal) -> Ended {
    process.signal(signal);
    Ended::of(process).await
}
