//! The cluster that is copied into, which is Kafka 2.8 or later.

mod error;
mod produce;
mod read;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use kafka08_client::hook::Action;
use kafka08_client::{
    Address, ClientConfig, Cluster, Committed, CoordinatedGroup, Metadata, Preview, TopicPartition,
    TopicRequest,
};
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
pub struct Target(Arc<Shared>);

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

/// Defines methods that call those of [`Cluster`] with the same names.
macro_rules! as_in_cluster {
    ($($name:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {$(
        #[doc(hidden)]
        pub async fn $name(&self, $($argument: $type),*) -> Result<$output, TargetError> {
            Ok(self.0.cluster.$name($($argument),*).await?)
        }
    )*};
}

impl Target {
    /// A cluster that has some of the brokers `HOST[:PORT],...`. Nothing is opened yet.
    pub fn new(brokers: &str, config: ClientConfig) -> Result<Self, TargetError> {
        let cluster = Cluster::new(brokers, config)?.for_target();
        let (refused_fetches, topics) = Default::default();
        Ok(Self(Arc::new(Shared { cluster, refused_fetches, topics })))
    }

    /// The settings in force.
    pub fn config(&self) -> &ClientConfig {
        self.0.cluster.config()
    }

    as_in_cluster! {
        check_access(action: &Action) -> ();
        end_offset(partition: &TopicPartition) -> i64;
        log_reaches(partition: &TopicPartition, offset: i64) -> bool;
        delete_records(partition: &TopicPartition, before: i64) -> i64;
        create_topic(topic: &TopicRequest, only_checks: bool) -> bool;
        preview_topic(topic: &TopicRequest) -> Preview;
        grow_topic(topic: &str, total: usize, only_checks: bool) -> bool;
        set_topic_config(topic: &str, config: &Config, only_checks: bool) -> ();
        topic_config(topic: &str) -> Config;
        broker_config() -> Config;
        coordinated_group(group: &str) -> CoordinatedGroup;
        group_offsets(group: &str, partitions: &[TopicPartition]) -> BTreeMap<TopicPartition, Committed>;
        commit_offsets(group: &str, offsets: &[(TopicPartition, Committed)]) -> ();
    }

    pub(crate) async fn held_offsets(
        &self,
        of: &TopicPartition,
    ) -> Result<Range<i64>, TargetError> {
        Ok(self.0.cluster.held_offsets(std::slice::from_ref(of)).await?[of].clone())
    }

    /// The partition's leader. It is remembered until a request about the topic fails.
    #[doc(hidden)]
    pub async fn leader(&self, partition: &TopicPartition) -> Result<Address, TargetError> {
        self.0.cluster.check_lookup(&partition.topic).await?;
        Ok(self.0.cluster.with_leader(partition, async |leader| Ok(leader)).await?)
    }

    /// Fresh metadata for `topics`. It creates none of them.
    pub async fn metadata(&self, topics: &[&str]) -> Result<Arc<Metadata>, TargetError> {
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
        let lookup = async {
            let metadata = self.metadata(&[name]).await?;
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
