//! Reading and appending to the state topic.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use kafka08_client::hook::Action;
use kafka08_client::{Operation, TopicPartition, TopicRequest};
use kafka08_protocol::{Codec, Message, RecordBatchBuilder, Timestamp};
use tokio::sync::{Mutex, MutexGuard};
use tokio::time::{Instant, sleep};

use super::{Creation, Entry, Fact, TopicState};
use crate::CopyError;
use crate::target::{Target, TargetError, TopicId};

/// The topic on the target in which mirrors and loads record whose copy each other topic is.
pub const STATE_TOPIC: &str = "__kafka08_mirror";
const REPLICAS: usize = 3;

/// A handle on the state topic. Clones share what has been read of it.
#[derive(Clone, Debug)]
pub(crate) struct StateTopic {
    /// Knows the names that the source's topics have on the target.
    pub(super) routed: Target,
    target: Target,
    /// Only the first partition is used, so that all entries have one order.
    partition: TopicPartition,
    log: Arc<Mutex<Log>>,
}

/// The records that have been read, as compaction would leave them.
#[derive(Debug, Default)]
pub(super) struct Log {
    id: Option<TopicId>,
    next: i64,
    /// When the latest attempt to read to the end began, and how it went.
    updated: Option<(Instant, Result<(), TargetError>)>,
    /// For each topic, its records in the order of the log.
    pub(super) topics: HashMap<String, Vec<Record>>,
    /// For each name of a source's topic, the topics that have had an origin or a route with it.
    pub(super) routes: HashMap<String, BTreeSet<String>>,
    /// The latest name that each group of each source was given.
    group_names: HashMap<(Creation, String), String>,
}

/// A key, an offset, and the entry there or what is wrong with it.
type Record = (String, i64, Result<Entry, String>);

impl StateTopic {
    pub(crate) fn new(target: Target) -> Self {
        let (partition, log) = (TopicPartition::new(STATE_TOPIC, 0), Arc::default());
        Self { target: target.unrouted(), routed: target, partition, log }
    }

    /// The copy of the source's `topic` as it is now.
    pub(crate) async fn read(&self, topic: &str) -> Result<TopicState, CopyError> {
        self.read_named(&self.routed.name_of(topic)).await
    }

    /// The name under which a group of the source `cluster` was last moved.
    pub(crate) async fn group_name(
        &self,
        cluster: Creation,
        group: &str,
    ) -> Result<Option<String>, CopyError> {
        let log = self.log_since(Instant::now()).await?;
        Ok(log.group_names.get(&(cluster, group.to_owned())).cloned())
    }

    /// The target's topic called `name` as it is now.
    pub(super) async fn read_named(&self, name: &str) -> Result<TopicState, CopyError> {
        let asked = Instant::now();
        let Some(topic) = self.target.topic(name, asked).await? else {
            return Ok(TopicState::default());
        };
        let log = self.log_since(asked).await?;
        let entries = log.topics.get(name).into_iter().flatten().map(|(key, _, entry)| {
            entry.clone().map_err(|problem| CopyError::BadState { key: key.clone(), problem })
        });
        Ok(TopicState::new(topic, entries.collect::<Result<_, _>>()?))
    }

    /// The log, with all that it had at the time `asked`.
    pub(super) async fn log_since(
        &self,
        asked: Instant,
    ) -> Result<MutexGuard<'_, Log>, TargetError> {
        let mut log = self.log.lock().await;
        if log.updated.as_ref().is_none_or(|(began, _)| *began <= asked) {
            let began = Instant::now();
            log.updated = Some((began, self.read_to_end(&mut log, began).await));
        }
        log.updated.clone().map_or(Ok(()), |(_, outcome)| outcome)?;
        Ok(log)
    }

    /// Appends an entry about `topic`, and first creates the state topic if there is none. After an
    /// error the entry may have been appended or not.
    pub(crate) async fn append(&self, topic: &str, entry: &Entry) -> Result<(), CopyError> {
        let config = self.target.config();
        let policy = config.retry_policy().time_limit(config.connect_timeout);
        let attempt = || self.try_append(topic, entry);
        policy.run("write to the target's state topic", CopyError::is_retriable, attempt).await
    }

    /// Fails if the target would not let this client append. It changes nothing.
    pub(crate) async fn check_writable(&self) -> Result<(), CopyError> {
        let metadata = self.target.metadata(&[STATE_TOPIC]).await?;
        if metadata.topic(STATE_TOPIC).is_none() {
            self.create(true).await?;
        }
        let mut needed = [Operation::Read, Operation::Write].into_iter();
        match needed.find(|operation| metadata.allows(STATE_TOPIC, *operation) == Some(false)) {
            Some(denied) => Err(TargetError::denied_on_topic(denied, STATE_TOPIC).into()),
            None => Ok(()),
        }
    }

    async fn try_append(&self, topic: &str, entry: &Entry) -> Result<(), CopyError> {
        if self.target.topic(STATE_TOPIC, Instant::now()).await?.is_none() {
            self.create(false).await?;
        }
        self.target.check_access(&Action::Write { topic: STATE_TOPIC.to_owned() }).await?;
        let (key, mut records) =
            (entry.key(&self.routed.name_of(topic), fastrand::u64(..)), RecordBatchBuilder::new());
        let json = entry.to_json();
        let mut record = Message::new(0, Some(key.as_bytes()), Some(&json));
        record.timestamp = Some(Timestamp::now());
        records.push(&record)?;
        let batches = [(self.partition.clone(), records.finish(Codec::None, None)?)];
        loop {
            let leader = self.target.leader(&self.partition).await?;
            match self.target.produce(&leader, &batches, || true).await.remove(0) {
                Err(TargetError::Throttled) => {
                    sleep(self.target.write_delay(&self.partition).unwrap_or_default()).await;
                }
                outcome => return Ok(outcome.map(drop)?),
            }
        }
    }

    async fn create(&self, only_checks: bool) -> Result<(), TargetError> {
        let mut new = TopicRequest::new(STATE_TOPIC, 1);
        let brokers = self.target.metadata(&[]).await?.brokers().len();
        new.replication_factor = (brokers >= REPLICAS).then_some(REPLICAS as i16);
        new.config.insert("cleanup.policy".to_owned(), "compact".to_owned());
        self.target.create_topic(&new, only_checks).await.map(drop)
    }

    async fn read_to_end(&self, log: &mut Log, since: Instant) -> Result<(), TargetError> {
        let id = self.target.topic(STATE_TOPIC, since).await?.map(|topic| topic.id);
        let held = match id {
            Some(_) => self.target.held_offsets(&self.partition).await?,
            None => 0..0,
        };
        if log.id != id || held.end < log.next {
            *log = Log { id, ..Log::default() };
        }
        log.next = log.next.max(held.start);
        let read =
            self.target.for_each_batch(&self.partition, log.next..held.end, |batch, unread| {
                let records = batch.messages.iter().filter(|it| it.offset >= unread.start);
                records.for_each(|record| log.apply(&record));
                log.next = log.next.max(batch.header.offsets.end);
            });
        read.await
    }
}

impl Log {
    fn apply(&mut self, record: &Message<'_>) {
        let Some(key) = record.key.and_then(|key| str::from_utf8(key).ok()) else { return };
        let Some(topic) = Entry::topic_in(key) else { return };
        let entry = record.value.map(Entry::from_json);
        match entry.iter().flatten().next().map(|it| &it.fact) {
            Some(
                Fact::Origin(super::SourceTopic { topic: source, .. })
                | Fact::Route { topic: source },
            ) => {
                self.routes.entry(source.clone()).or_default().insert(topic.to_owned());
            }
            Some(Fact::Group(it)) => {
                self.group_names.insert((it.cluster, it.group.clone()), it.target_group.clone());
            }
            _ => {}
        }
        let entries = self.topics.entry(topic.to_owned()).or_default();
        entries.retain(|(earlier, ..)| earlier != key);
        entries.extend(entry.map(|entry| (key.to_owned(), record.offset, entry)));
    }
}
