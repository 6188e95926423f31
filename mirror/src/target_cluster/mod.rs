//! The cluster that is copied into, which is Kafka 2.8 or later.

mod error;
mod produce;
mod read;

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use kafka08_client::hook::Action;
use kafka08_client::{
    Address, ClientConfig, Cluster, Committed, CoordinatedGroup, Metadata, PartitionReader,
    Preview, TopicPartition, TopicRequest,
};
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

pub use self::error::TargetError;
#[doc(hidden)]
pub use self::produce::Appended;
#[doc(hidden)]
pub use self::read::{LastRecord, PartitionEnd};
use crate::shared_lookup::SharedLookup;

/// A handle on the cluster to copy into: a [`Cluster`] whose errors say that they are the target's.
/// Clones share connections, and what is known of leaders.
#[derive(Clone, Debug)]
pub struct Target(Arc<Shared>, Arc<Names>);

/// The topics that have other names on the target. Methods take the source's names, and replies and
/// errors have the target's.
type Names = RwLock<HashMap<String, Arc<str>>>;

#[derive(Debug)]
struct Shared {
    cluster: Cluster,
    refused_fetches: read::RefusedFetches,
    topics: SharedLookup<Result<Option<TargetTopic>, TargetError>>,
}

/// Tells a topic from every other that has had its name. It is stored as 32 hexadecimal digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct TopicId(pub(crate) u128);

/// Which topic has a name on the target now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TargetTopic {
    pub(crate) id: TopicId,
    pub(crate) partitions: usize,
}

type Config = BTreeMap<String, String>;

/// Defines methods that call those of [`Cluster`] with the same names. A method of `Target` in
/// brackets gives the first argument its name on the target.
macro_rules! as_in_cluster {
    ($($name:ident($($argument:ident: $type:ty $([$routed:ident])?),*) -> $output:ty;)*) => {$(
        #[doc(hidden)]
        pub async fn $name(&self, $($argument: $type),*) -> Result<$output, TargetError> {
            $($(let $argument = &self.$routed($argument);)?)*
            Ok(self.0.cluster.$name($($argument),*).await?)
        }
    )*};
}

impl Target {
    /// A cluster that has some of the brokers `HOST[:PORT],...`. Nothing is opened yet.
    pub fn new(brokers: &str, config: ClientConfig) -> Result<Self, TargetError> {
        let cluster = Cluster::new(brokers, config)?.for_target();
        let (refused_fetches, topics) = Default::default();
        Ok(Self(Arc::new(Shared { cluster, refused_fetches, topics }), Arc::default()))
    }

    /// The settings in force.
    pub fn config(&self) -> &ClientConfig {
        self.0.cluster.config()
    }

    as_in_cluster! {
        check_access(action: &Action [action_on]) -> ();
        end_offset(partition: &TopicPartition [partition_of]) -> i64;
        log_reaches(partition: &TopicPartition [partition_of], offset: i64) -> bool;
        delete_records(partition: &TopicPartition [partition_of], before: i64) -> i64;
        create_topic(topic: &TopicRequest [request_for], only_checks: bool) -> bool;
        preview_topic(topic: &TopicRequest [request_for]) -> Preview;
        grow_topic(topic: &str [name_of], total: usize, only_checks: bool) -> bool;
        set_topic_config(topic: &str [name_of], config: &Config, only_checks: bool) -> ();
        topic_config(topic: &str [name_of]) -> Config;
        broker_config() -> Config;
        list_groups() -> std::collections::BTreeSet<String>;
        coordinated_group(group: &str) -> CoordinatedGroup;
    }

    /// A handle on the same connections, in which no topic has another name yet.
    pub(crate) fn unrouted(&self) -> Self {
        Self(self.0.clone(), Arc::default())
    }

    /// From now on, `topic` stands for `name` in this handle and its clones.
    pub(crate) fn route(&self, topic: &str, name: &str) {
        self.1.write().insert(topic.to_owned(), name.into());
    }

    /// The name that the source's `topic` has here.
    pub(crate) fn name_of(&self, topic: &str) -> Arc<str> {
        self.1.read().get(topic).cloned().unwrap_or_else(|| topic.into())
    }

    fn partition_of(&self, partition: &TopicPartition) -> TopicPartition {
        TopicPartition::new(self.name_of(&partition.topic), partition.partition)
    }

    fn request_for(&self, topic: &TopicRequest) -> TopicRequest {
        let mut routed = topic.clone();
        routed.name = self.name_of(&topic.name).to_string();
        routed
    }

    fn action_on(&self, action: &Action) -> Action {
        let mut routed = action.clone();
        if let Action::Write { topic } | Action::ReadWithoutGroup { topic } = &mut routed {
            *topic = self.name_of(topic).to_string();
        }
        routed
    }

    pub(crate) async fn held_offsets(
        &self,
        of: &TopicPartition,
    ) -> Result<Range<i64>, TargetError> {
        Ok(self.all_held_offsets(std::slice::from_ref(of)).await?[of].clone())
    }

    /// With one request to each leader.
    pub(crate) async fn all_held_offsets(
        &self,
        partitions: &[TopicPartition],
    ) -> Result<BTreeMap<TopicPartition, Range<i64>>, TargetError> {
        let routed = Vec::from_iter(partitions.iter().map(|it| self.partition_of(it)));
        let held = self.0.cluster.held_offsets(&routed).await?;
        Ok(partitions.iter().cloned().zip(routed.iter().map(|it| held[it].clone())).collect())
    }

    #[doc(hidden)]
    pub async fn group_offsets(
        &self,
        group: &str,
        partitions: &[TopicPartition],
    ) -> Result<BTreeMap<TopicPartition, Committed>, TargetError> {
        let routed = Vec::from_iter(partitions.iter().map(|it| self.partition_of(it)));
        let mut found = self.0.cluster.group_offsets(group, &routed).await?;
        let pairs = partitions.iter().zip(&routed);
        Ok(pairs.filter_map(|(own, routed)| Some((own.clone(), found.remove(routed)?))).collect())
    }

    #[doc(hidden)]
    pub async fn commit_offsets(
        &self,
        group: &str,
        offsets: &[(TopicPartition, Committed)],
    ) -> Result<(), TargetError> {
        let routed = offsets.iter().map(|(to, offset)| (self.partition_of(to), offset.clone()));
        Ok(self.0.cluster.commit_offsets(group, &Vec::from_iter(routed)).await?)
    }

    /// A reader of the committed records at `offsets`.
    pub(crate) fn reader(
        &self,
        of: &TopicPartition,
        offsets: Range<i64>,
    ) -> Result<PartitionReader, TargetError> {
        let range = (self.partition_of(of), offsets);
        Ok(PartitionReader::new(self.0.cluster.clone(), <_>::default(), [range])?)
    }

    /// The partition's leader. It is remembered until a request about the topic fails.
    #[doc(hidden)]
    pub async fn leader(&self, partition: &TopicPartition) -> Result<Address, TargetError> {
        let partition = &self.partition_of(partition);
        self.0.cluster.check_lookup(&partition.topic).await?;
        Ok(self.0.cluster.with_leader(partition, async |leader| Ok(leader)).await?)
    }

    /// Fresh metadata for `topics`. It creates none of them.
    pub async fn metadata(&self, topics: &[&str]) -> Result<Arc<Metadata>, TargetError> {
        let names = Vec::from_iter(topics.iter().map(|topic| self.name_of(topic)));
        let topics = &Vec::from_iter(names.iter().map(|name| &**name));
        let metadata = self.0.cluster.describe_topics(topics).await?;
        match topics.iter().find(|name| metadata.topic(name).is_some_and(|topic| topic.id == 0)) {
            Some(&topic) => Err(TargetError::NoTopicId { topic: topic.to_owned() }),
            None => Ok(metadata),
        }
    }

    /// The topic called `name`, as a request that was made after `since` found it.
    pub(crate) async fn topic(
        &self,
        name: &str,
        since: Instant,
    ) -> Result<Option<TargetTopic>, TargetError> {
        let name = &*self.name_of(name);
        let lookup = async {
            let metadata = self.unrouted().metadata(&[name]).await?;
            let found = metadata.topic(name);
            Ok(found.map(|it| TargetTopic { id: TopicId(it.id), partitions: it.partitions.len() }))
        };
        self.0.topics.get(name, since, lookup).await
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
