//! The target's brokers, topics and leaders.

use std::collections::{BTreeMap, HashMap};

use kafka08_client::{Address, TopicPartition};
use kafka08_protocol::ErrorCode;
use kafka08_protocol::newer::api::{MetadataRequest, MetadataResponse, WantedTopic};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{Operation, Resource, Target, TargetError};

/// The target's brokers, and some of its topics.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TargetMetadata {
    /// Tells this cluster from any other.
    pub cluster_id: Option<String>,
    /// The live brokers, by id.
    pub brokers: BTreeMap<i32, Address>,
    /// Those of the topics that were asked for which exist.
    pub topics: BTreeMap<String, TopicInfo>,
    controller: i32,
    /// What this client may do to each topic that was asked for, also one that does not exist.
    operations: HashMap<String, i32>,
}

/// One topic of the target.
#[derive(Clone, Debug)]
pub struct TopicInfo {
    id: TopicId,
    /// By partition. `None` if it has no leader now.
    leaders: BTreeMap<i32, Option<Address>>,
    /// A bit for each operation that is allowed. It is not positive if the broker does not say.
    operations: i32,
}

/// Tells a topic from every other that has had its name. It is stored as 32 hexadecimal digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(into = "String", try_from = "String")]
pub struct TopicId(pub(crate) u128);

/// Which topic has a name on the target now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TargetTopic {
    pub(crate) id: TopicId,
    pub(crate) partitions: usize,
}

/// The leaders that are known, for as long as no request to one of them fails.
#[derive(Default)]
pub(super) struct Leaders {
    topics: Mutex<HashMap<String, TopicInfo>>,
    /// Lets one lookup run at a time. It holds the last failure to reach any broker, and its time.
    lookup: tokio::sync::Mutex<Option<(Instant, TargetError)>>,
}

impl Target {
    /// Fresh metadata for `topics`. It creates none of them.
    pub async fn metadata(&self, topics: &[&str]) -> Result<TargetMetadata, TargetError> {
        for topic in topics {
            self.check_lookup(topic).await?;
        }
        self.retrying(|| self.try_metadata(topics)).await
    }

    /// The topic called `name`, as a request that was made after `since` found it.
    pub(crate) async fn topic(
        &self,
        name: &str,
        since: Instant,
    ) -> Result<Option<TargetTopic>, TargetError> {
        let lookup = async {
            let found = self.metadata(&[name]).await?.topics.remove(name);
            Ok(found.map(|it| TargetTopic { id: it.id, partitions: it.partition_count() }))
        };
        self.0.topics.get(name, since, lookup).await
    }

    /// The partition's leader. It is remembered until a request about the topic fails.
    pub async fn leader(&self, partition: &TopicPartition) -> Result<Address, TargetError> {
        self.check_lookup(&partition.topic).await?;
        self.retrying(|| self.try_leader(partition)).await
    }

    pub(super) async fn try_metadata(
        &self,
        topics: &[&str],
    ) -> Result<TargetMetadata, TargetError> {
        let request = MetadataRequest {
            topics: Some(
                topics.iter().map(|&name| WantedTopic { id: 0, name: name.to_owned() }).collect(),
            ),
            allow_auto_topic_creation: false,
            include_cluster_operations: false,
            include_topic_operations: true,
        };
        let metadata = TargetMetadata::of(self.0.connections.call_any(&request).await?, topics)?;
        self.0.connections.set_advertised(metadata.brokers.values().cloned().collect());
        self.0.leaders.topics.lock().extend(metadata.topics.clone());
        Ok(metadata)
    }

    /// The broker that takes requests to change topics, and its id.
    pub(super) async fn try_controller(&self) -> Result<(i32, Address), TargetError> {
        let TargetMetadata { mut brokers, controller, .. } = self.try_metadata(&[]).await?;
        let found = brokers.remove_entry(&controller).or_else(|| brokers.pop_first());
        found.ok_or_else(|| Resource::Cluster.error(ErrorCode::BROKER_NOT_AVAILABLE))
    }

    /// Runs `request` against the partition's leader, with retries.
    pub(super) async fn with_leader<T, F: Future<Output = Result<T, TargetError>>>(
        &self,
        partition: &TopicPartition,
        request: impl Fn(Address) -> F,
    ) -> Result<T, TargetError> {
        self.retrying(|| async {
            let outcome = request(self.try_leader(partition).await?).await;
            outcome.inspect_err(|_| self.0.leaders.forget(&partition.topic))
        })
        .await
    }

    async fn try_leader(&self, partition: &TopicPartition) -> Result<Address, TargetError> {
        let (leaders, asked) = (&self.0.leaders, Instant::now());
        if let Some(leader) = leaders.get(partition) {
            return Ok(leader);
        }
        // The partitions of a broker that fails all come here together, and share one lookup.
        let mut last_failure = leaders.lookup.lock().await;
        if let Some(leader) = leaders.get(partition) {
            return Ok(leader);
        }
        if let Some((_, error)) = last_failure.as_ref().filter(|(at, _)| *at > asked) {
            return Err(error.clone());
        }
        let metadata = self.try_metadata(&[&partition.topic]).await.inspect_err(|error| {
            if matches!(error, TargetError::Client(_)) {
                *last_failure = Some((Instant::now(), error.clone()));
            }
        })?;
        let topic = metadata.topics.get(&*partition.topic);
        let code = match topic.and_then(|topic| topic.leaders.get(&partition.partition)) {
            Some(Some(leader)) => return Ok(leader.clone()),
            Some(None) => ErrorCode::LEADER_NOT_AVAILABLE,
            None => ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
        };
        Err(Resource::Partition(partition.clone()).error(code))
    }
}

impl TargetMetadata {
    fn of(reply: MetadataResponse, wanted: &[&str]) -> Result<Self, TargetError> {
        let brokers = reply.brokers.into_iter().filter_map(|broker| {
            Some((broker.id, Address { host: broker.host, port: broker.port.try_into().ok()? }))
        });
        let (brokers, mut topics) = (BTreeMap::from_iter(brokers), BTreeMap::new());
        let listed: HashMap<_, _> = reply.topics.iter().map(|it| (&*it.name, it)).collect();
        for &name in wanted {
            let resource = Resource::Topic(name.to_owned());
            let topic = listed.get(name).ok_or_else(|| resource.left_out())?;
            if topic.error != ErrorCode::UNKNOWN_TOPIC_OR_PARTITION {
                resource.check(Operation::Describe, topic.error, None)?;
                if topic.id == 0 {
                    return Err(TargetError::NoTopicId { topic: name.to_owned() });
                }
                let (id, leaders) = (TopicId(topic.id), topic.partitions.iter());
                let leaders = leaders.map(|it| (it.partition, brokers.get(&it.leader).cloned()));
                let info =
                    TopicInfo { id, leaders: leaders.collect(), operations: topic.operations };
                topics.insert(name.to_owned(), info);
            }
        }
        let operations = reply.topics.into_iter().map(|it| (it.name, it.operations)).collect();
        Ok(Self {
            cluster_id: reply.cluster_id,
            brokers,
            topics,
            controller: reply.controller,
            operations,
        })
    }

    /// As [`TopicInfo::allows`], also for a topic that does not exist yet.
    pub(crate) fn allows(&self, topic: &str, operation: Operation) -> Option<bool> {
        allows(*self.operations.get(topic)?, operation)
    }
}

impl From<TopicId> for String {
    fn from(id: TopicId) -> Self {
        format!("{:032x}", id.0)
    }
}

impl TryFrom<String> for TopicId {
    type Error = std::num::ParseIntError;

    fn try_from(digits: String) -> Result<Self, Self::Error> {
        u128::from_str_radix(&digits, 16).map(Self)
    }
}

impl TopicInfo {
    /// Its id.
    pub fn id(&self) -> TopicId {
        self.id
    }

    /// How many partitions it has.
    pub fn partition_count(&self) -> usize {
        self.leaders.len()
    }

    /// Whether the ACLs allow this client `operation` on the topic. `None` if the broker does not say.
    pub fn allows(&self, operation: Operation) -> Option<bool> {
        allows(self.operations, operation)
    }
}

fn allows(operations: i32, operation: Operation) -> Option<bool> {
    (operations > 0).then_some(operations & (1 << operation as i32) != 0)
}

impl Leaders {
    pub(super) fn forget(&self, topic: &str) {
        self.topics.lock().remove(topic);
    }

    pub(super) fn get(&self, partition: &TopicPartition) -> Option<Address> {
        self.topics.lock().get(&*partition.topic)?.leaders.get(&partition.partition)?.clone()
    }
}
