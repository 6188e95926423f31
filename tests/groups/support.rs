//! A group under test, and applications to run in it.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use kafka08::client::{
    self, NewRecord, Producer, ProducerConfig, Properties, Settings, TopicPartition,
};
use kafka08::consumer::{
    Admin, Consumer, ConsumerConfig, Error, Lease, MessageStream, NewTopic, RebalanceEvent,
    RebalanceEvents, Subscription,
};
use kafka08_testkit::Proxy;
use parking_lot::Mutex;
use tokio::task::JoinSet;

use crate::harness::{Cluster, Znodes, wait_for, wait_until};

pub(super) type Pairs<'a> = &'a [(&'a str, &'a str)];

pub(super) const MANUAL_COMMIT: (&str, &str) = ("auto.commit.enable", "false");
/// For tests that wait for a session to expire. The others have one that outlasts any stall.
pub(super) const SHORT_SESSION: (&str, &str) = ("zookeeper.session.timeout.ms", "3000");

pub(super) const KAFKA_ALONE: Pairs =
    &[("offsets.storage", "kafka"), ("dual.commit.enabled", "false")];

/// A group with a name of its own. Its members are named, so that their order is known.
pub(super) struct Group {
    pub(super) name: String,
    pub(super) journal: Journal,
    zookeeper: String,
}

/// A record as an [`App`] got it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Delivery {
    pub(super) member: String,
    pub(super) stream: usize,
    pub(super) partition: TopicPartition,
    pub(super) offset: i64,
    pub(super) value: Vec<u8>,
}

/// What all the [`App`]s of a group have got, in the order in which they got it.
pub(super) type Journal = Arc<Mutex<Vec<Delivery>>>;

/// A member whose application keeps up with all of its streams.
pub(super) struct App {
    pub(super) consumer: Consumer,
    events: RebalanceEvents,
    readers: JoinSet<Result<(), Error>>,
    journal: Journal,
}

impl Group {
    pub(super) fn new(cluster: &Cluster) -> Self {
        let zookeeper = cluster.zookeeper().to_owned();
        Self { name: cluster.unique("group"), zookeeper, journal: Journal::default() }
    }

    /// Starts at the smallest offset, unless `settings` say otherwise.
    pub(super) fn config(&self, member: &str, settings: Pairs<'_>) -> ConsumerConfig {
        let usual = [
            ("zookeeper.connect", &*self.zookeeper),
            ("zookeeper.session.timeout.ms", "40000"),
            ("group.id", &self.name),
            ("consumer.id", member),
            ("auto.offset.reset", "smallest"),
        ];
        let properties: Properties = usual.iter().chain(settings).copied().collect();
        ConsumerConfig::from_properties(&properties).unwrap()
    }

    /// A member with one stream, which the test reads itself.
    pub(super) async fn open(
        &self,
        member: &str,
        topic: &str,
        settings: Pairs<'_>,
    ) -> (Consumer, MessageStream) {
        open(self.config(member, settings), topic).await.unwrap()
    }

    pub(super) async fn join(&self, member: &str, topic: &str, settings: Pairs<'_>) -> App {
        self.start(self.config(member, settings), Subscription::topics([(topic, 1)])).await
    }

    pub(super) async fn start(&self, config: ConsumerConfig, subscription: Subscription) -> App {
        let mut consumer = Consumer::connect(config).await.unwrap();
        let events = consumer.rebalance_events();
        let mut readers = JoinSet::new();
        let streams = consumer.subscribe(subscription).await.unwrap();
        for (index, stream) in streams.into_iter().enumerate() {
            readers.spawn(read(consumer.id().to_owned(), index, stream, self.journal.clone()));
        }
        App { consumer, events, readers, journal: self.journal.clone() }
    }

    /// The offsets that any of its [`App`]s has got from one partition.
    pub(super) fn delivered(&self, topic: &str, partition: i32) -> Vec<i64> {
        offsets_in(&self.journal.lock(), topic, partition)
    }

    pub(super) async fn wait_for_deliveries(&self, count: usize) {
        let what = format!("the group has {count} records");
        wait_until(&what, async || self.journal.lock().len() >= count).await;
    }

    /// The path of one of the group's nodes.
    pub(super) fn path(&self, below: &str) -> String {
        format!("/consumers/{}/{below}", self.name)
    }

    /// The registered members, less the group's name.
    pub(super) async fn members(&self) -> Vec<String> {
        let ids = self.znodes().children(&self.path("ids")).await;
        ids.iter().map(|id| self.shorten(id)).collect()
    }

    /// The stream that owns a partition, less the group's name.
    pub(super) async fn owner(&self, topic: &str, partition: i32) -> Option<String> {
        let path = self.path(&format!("owners/{topic}/{partition}"));
        Some(self.shorten(&self.znodes().get(&path).await?))
    }

    /// Waits until the topic's partitions have these owners, in order.
    pub(super) async fn wait_for_owners(&self, topic: &str, owners: &[&str]) {
        for (partition, &owner) in (0..).zip(owners) {
            wait_until(&format!("{owner} owns {topic}/{partition}"), async || {
                self.owner(topic, partition).await.as_deref() == Some(owner)
            })
            .await;
        }
    }

    /// The text of a partition's offset node.
    pub(super) async fn stored(&self, topic: &str, partition: i32) -> Option<String> {
        self.znodes().get(&self.path(&format!("offsets/{topic}/{partition}"))).await
    }

    pub(super) async fn store(&self, topic: &str, partition: i32, text: &str) {
        self.znodes().set(&self.path(&format!("offsets/{topic}/{partition}")), text).await;
    }

    pub(super) async fn wait_for_stored(&self, topic: &str, partition: i32, text: &str) {
        wait_until(&format!("{text} is stored for {topic}/{partition}"), async || {
            self.stored(topic, partition).await.as_deref() == Some(text)
        })
        .await;
    }

    fn znodes(&self) -> Znodes<'_> {
        Znodes { servers: &self.zookeeper }
    }

    fn shorten(&self, id: &str) -> String {
        id.strip_prefix(&format!("{}_", self.name)).unwrap_or(id).to_owned()
    }
}

impl App {
    pub(super) fn deliveries(&self) -> Vec<Delivery> {
        let journal = self.journal.lock();
        journal.iter().filter(|each| each.member == self.consumer.id()).cloned().collect()
    }

    pub(super) fn delivered(&self, topic: &str, partition: i32) -> Vec<i64> {
        offsets_in(&self.deliveries(), topic, partition)
    }

    /// Waits until it has got this record.
    pub(super) async fn wait_for(&self, topic: &str, partition: i32, offset: i64) {
        let what = format!("{} gets offset {offset} of {topic}/{partition}", self.consumer.id());
        wait_until(&what, async || self.delivered(topic, partition).contains(&offset)).await;
    }

    /// Commits all that it has got.
    pub(super) async fn commit(&self) {
        // A record is done once the next is asked for, which is a moment after it is in the journal.
        wait_until("all that was delivered is committed", async || {
            self.consumer.commit_done().await.unwrap();
            let partitions = self.consumer.monitor().status().partitions;
            partitions.iter().all(|each| each.committed == each.position)
        })
        .await;
    }

    pub(super) async fn next_event(&mut self) -> RebalanceEvent {
        wait_for("there is a rebalance event", async || self.events.next().now_or_never()?).await
    }

    /// The events that have not been looked at yet.
    pub(super) fn events(&mut self) -> Vec<RebalanceEvent> {
        std::iter::from_fn(|| self.events.next().now_or_never()?).collect()
    }

    /// Waits for the error that ends one of its streams.
    pub(super) async fn failure(&mut self) -> Error {
        let ended = wait_for("a stream ends", async || self.readers.try_join_next()).await;
        ended.unwrap().unwrap_err()
    }

    /// Leaves the group. Nothing may have gone wrong.
    pub(super) async fn close(self) {
        self.consumer.close().await.unwrap();
        self.readers.join_all().await.into_iter().for_each(Result::unwrap);
    }
}

/// Joins with one stream.
pub(super) async fn open(
    config: ConsumerConfig,
    topic: &str,
) -> Result<(Consumer, MessageStream), Error> {
    let mut consumer = Consumer::connect(config).await?;
    let stream = consumer.create_message_streams([(topic, 1)]).await?.remove(0);
    Ok((consumer, stream))
}

/// The offsets of the next `count` records.
pub(super) async fn take(stream: &mut MessageStream, count: usize) -> Vec<i64> {
    let mut offsets = Vec::new();
    while offsets.len() < count {
        offsets.push(stream.next_record().await.unwrap().expect("another record").offset);
    }
    offsets
}

/// Marks everything before `next_offset` as done, and commits that.
pub(crate) async fn commit_up_to(lease: &Lease, next_offset: i64) -> Result<(), Error> {
    lease.mark_all_done_before(next_offset);
    lease.commit_done().await
}

/// Appends `count` records to each of `partitions`.
pub(super) async fn produce(cluster: &Cluster, topic: &str, partitions: Range<i32>, count: usize) {
    let producer = producer(cluster);
    for partition in partitions {
        for _ in 0..count {
            producer.send(NewRecord::to(topic).partition(partition).value("value")).await.unwrap();
        }
    }
    producer.flush().await.unwrap();
}

pub(super) fn producer(cluster: &Cluster) -> Producer {
    let brokers = client::Cluster::new(cluster.brokers(), Default::default()).unwrap();
    let patient = ProducerConfig::default().delivery_timeout(Duration::from_secs(120));
    Producer::new(brokers, patient).unwrap()
}

pub(super) async fn admin(cluster: &Cluster, settings: Pairs<'_>) -> Admin {
    Admin::connect(Group::new(cluster).config("admin", settings)).await.unwrap()
}

/// Creates a topic whose name matters.
pub(super) async fn create_topic(cluster: &Cluster, name: &str, partitions: usize) {
    let admin = admin(cluster, &[]).await;
    admin.create_topic(&NewTopic::new(name, partitions, 1)).await.unwrap();
    admin.close().await;
}

/// A proxy in front of ZooKeeper, and the `zookeeper.connect` that leads through it.
pub(super) fn zookeeper_proxy(cluster: &Cluster) -> (Proxy, String) {
    let proxy = Proxy::start(cluster.zookeeper()).unwrap();
    let address = proxy.address();
    (proxy, address)
}

#[track_caller]
pub(super) fn assert_mentions(error: &Error, words: &[&str]) {
    let message = error.to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message:?} lacks one of {words:?}");
}

async fn read(
    member: String,
    index: usize,
    mut stream: MessageStream,
    journal: Journal,
) -> Result<(), Error> {
    while let Some(record) = stream.next_record().await? {
        journal.lock().push(Delivery {
            member: member.clone(),
            stream: index,
            partition: TopicPartition::new(record.topic, record.partition),
            offset: record.offset,
            value: record.value.unwrap_or_default().to_vec(),
        });
    }
    Ok(())
}

fn offsets_in(deliveries: &[Delivery], topic: &str, partition: i32) -> Vec<i64> {
    let wanted = TopicPartition::new(topic, partition);
    deliveries.iter().filter(|each| each.partition == wanted).map(|each| each.offset).collect()
}
