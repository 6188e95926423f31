//! Finding groups, and their offsets in whichever store they use.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::future::try_join_all;
use kafka08_client::TopicPartition;
use kafka08_client::hook::Action;
use kafka08_protocol::ErrorCode;
use tokio::sync::MutexGuard;

use super::Admin;
use super::offsets_topic::OffsetsTopicIndex;
use crate::filter::OFFSETS_TOPIC;
use crate::layout::{self, GroupPaths};
use crate::offsets::{Coordinator, OffsetStore};
use crate::zookeeper::{Session, Watch};
use crate::{ConsumerConfig, Error, OffsetStorage, Result};

pub(super) type Offsets = BTreeMap<TopicPartition, i64>;

/// What each store holds for a group, in the topics that exist.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct FoundOffsets {
    /// The offsets in ZooKeeper.
    pub in_zookeeper: BTreeMap<TopicPartition, i64>,
    /// The offsets in Kafka.
    pub in_kafka: BTreeMap<TopicPartition, i64>,
}

impl FoundOffsets {
    /// One offset for each partition. Where both stores have one it is the larger, which is the
    /// one that a JVM member with `dual.commit.enabled` goes by.
    pub fn merged(&self) -> BTreeMap<TopicPartition, i64> {
        larger_of(self.in_zookeeper.clone(), self.in_kafka.clone())
    }

    /// The partitions for which the stores hold different offsets.
    pub fn conflicts(&self) -> impl Iterator<Item = &TopicPartition> {
        self.in_kafka.iter().filter_map(|(partition, offset)| {
            (self.in_zookeeper.get(partition)? != offset).then_some(partition)
        })
    }
}

impl Admin {
    /// The names of the groups that have nodes in ZooKeeper, sorted. For those that use only
    /// Kafka too, see [`all_groups`](Self::all_groups).
    ///
    /// It only reads, so it is safe to cancel.
    pub async fn groups(&self) -> Result<Vec<String>> {
        self.cluster.check_access(&Action::ListGroups).await?;
        self.children(layout::CONSUMERS).await
    }

    /// The names of the groups that have nodes in ZooKeeper or members or offsets in Kafka, sorted.
    ///
    /// Before Kafka 0.10.2, the first call reads the whole topic `__consumer_offsets`, and later calls
    /// read what is new. It fails if a part of that topic is offline. It is safe to cancel.
    pub async fn all_groups(&self) -> Result<Vec<String>> {
        let mut groups = BTreeSet::from_iter(self.groups().await?);
        if self.looks_in_kafka() && self.has_offsets_topic().await? {
            groups.extend(self.groups_in_kafka().await?);
        }
        Ok(Vec::from_iter(groups))
    }

    /// Reads what is new in the offsets topic, which must exist.
    pub(super) async fn read_offsets_topic(&self) -> Result<MutexGuard<'_, OffsetsTopicIndex>> {
        self.refresh_brokers().await?;
        let mut index = self.offsets_topic.lock().await;
        index.update(&self.cluster).await.map_err(|error| match error {
            Error::Client(cause) => Error::GroupsUnknown { problem: cause.to_string() },
            other => other,
        })?;
        Ok(index)
    }

    /// Every offset that `group` has stored for a topic that exists, in ZooKeeper or in Kafka:
    /// those of [`find_offsets`](Self::find_offsets), [merged](FoundOffsets::merged).
    ///
    /// It only reads, so it is safe to cancel.
    pub async fn group_offsets(&self, group: &str) -> Result<BTreeMap<TopicPartition, i64>> {
        Ok(self.find_offsets(group).await?.merged())
    }

    /// Looks for the offsets of `group` in both stores. It fails with
    /// [`Error::OffsetStoreUnknown`] if Kafka may hold some and cannot be asked.
    ///
    /// ZooKeeper is left out if the settings name Kafka with `dual.commit.enabled=false`. See also
    /// [`configured_store_only`](Self::configured_store_only).
    ///
    /// It only reads, so it is safe to cancel.
    pub async fn find_offsets(&self, group: &str) -> Result<FoundOffsets> {
        self.check_group_access(group).await?;
        let in_zookeeper = self.offsets_in_zookeeper(group, &self.topic_names().await?).await?;
        let known = self.partitions_to_ask_kafka_for().await;
        let in_kafka = self.offsets_in_kafka(group, &known).await?;
        if in_kafka.is_empty() {
            self.check_group_id(group).await?;
        }
        Ok(FoundOffsets { in_zookeeper, in_kafka })
    }

    /// The offsets that `group` has stored for those of `partitions` that have one, in the stores
    /// that the settings name.
    ///
    /// It only reads, so it is safe to cancel.
    pub async fn stored_offsets(
        &self,
        group: &str,
        partitions: &[TopicPartition],
    ) -> Result<BTreeMap<TopicPartition, i64>> {
        layout::check_name(group).map_err(Error::Invalid)?;
        self.check_group_access(group).await?;
        self.read_offsets(group, partitions, &self.config).await
    }

    /// Fails unless the hook allows describing `group`.
    pub(super) async fn check_group_access(&self, group: &str) -> Result<()> {
        Ok(self.cluster.check_access(&Action::DescribeGroup { group: group.to_owned() }).await?)
    }

    /// The group's offsets in ZooKeeper, for the sorted `existing` topics.
    pub(super) async fn offsets_in_zookeeper(
        &self,
        group: &str,
        existing: &[String],
    ) -> Result<Offsets> {
        if !self.config.stores_in_zookeeper() || !can_be_in_zookeeper(group) {
            return Ok(Offsets::new());
        }
        let paths = GroupPaths::new(group);
        let mut offsets = Offsets::new();
        for (partition, data) in self.partition_nodes(&paths.offsets(), existing).await? {
            let offset = layout::parse_offset(&paths.offset(&partition), &data)?;
            offsets.extend(offset.map(|offset| (partition, offset)));
        }
        Ok(offsets)
    }

    /// The data of each node `FOLDER/TOPIC/PARTITION`, for the sorted `existing` topics.
    pub(super) async fn partition_nodes(
        &self,
        folder: &str,
        existing: &[String],
    ) -> Result<Vec<(TopicPartition, Vec<u8>)>> {
        self.retrying(|session| async move {
            let mut topics = session.children(folder, Watch::No).await?;
            topics.retain(|topic| existing.binary_search(topic).is_ok());
            let session = &session;
            let reads = topics.into_iter().map(|topic| async move {
                let nodes = session.child_nodes(&format!("{folder}/{topic}"), Watch::No).await?;
                let topic = Arc::<str>::from(topic);
                let numbered = nodes.into_iter().filter_map(move |(name, node)| {
                    Some((TopicPartition::new(topic.clone(), name.parse().ok()?), node.data))
                });
                Ok::<_, Error>(numbered)
            });
            Ok(try_join_all(reads).await?.into_iter().flatten().collect())
        })
        .await
    }

    /// Every partition that the brokers know, or none if Kafka's store is not to be asked. A
    /// coordinator answers only for the partitions that a request names.
    pub(super) async fn partitions_to_ask_kafka_for(&self) -> Result<Vec<TopicPartition>> {
        if !self.looks_in_kafka() || !self.has_offsets_topic().await? {
            return Ok(Vec::new());
        }
        self.refresh_brokers().await?;
        let metadata = self.retrying(|_| async {
            let metadata = self.cluster.metadata().await?;
            // A broker that has just started knows no topic, which must not pass for no offsets.
            let (topic, code) = (OFFSETS_TOPIC.to_owned(), ErrorCode::LEADER_NOT_AVAILABLE);
            match metadata.topics() {
                [] => Err(kafka08_client::Resource::Topic(topic).error(code).into()),
                _ => Ok(metadata),
            }
        });
        let mut partitions = Vec::new();
        for topic in metadata.await?.topics() {
            let name = Arc::<str>::from(&*topic.name);
            let numbers = topic.partitions.iter().map(|each| each.partition);
            partitions.extend(numbers.map(|number| TopicPartition::new(name.clone(), number)));
        }
        Ok(partitions)
    }

    /// `known` is the outcome of [`partitions_to_ask_kafka_for`](Self::partitions_to_ask_kafka_for).
    pub(super) async fn offsets_in_kafka(
        &self,
        group: &str,
        known: &Result<Vec<TopicPartition>>,
    ) -> Result<Offsets> {
        let read = match known {
            Ok(partitions) => self.read_offsets(group, partitions, &kafka_alone()).await,
            Err(error) => Err(error.clone()),
        };
        if self.config.stores_in_kafka() {
            return read;
        }
        Ok(found_in_kafka(group, read)?.unwrap_or_default())
    }

    pub(super) fn looks_in_kafka(&self) -> bool {
        self.looks_in_both_stores || self.config.stores_in_kafka()
    }

    pub(super) async fn has_offsets_topic(&self) -> Result<bool> {
        self.retrying(|session| async move { session.has_offsets_topic().await }).await
    }

    /// The offsets in the stores that `config` names.
    pub(super) async fn read_offsets(
        &self,
        group: &str,
        partitions: &[TopicPartition],
        config: &ConsumerConfig,
    ) -> Result<BTreeMap<TopicPartition, i64>> {
        let stored = self.retrying(|session| async move {
            let store = self.store(session, group, config);
            try_join_all(partitions.iter().map(|partition| store.read(partition))).await
        });
        let pairs = partitions.iter().zip(stored.await?);
        Ok(pairs.filter_map(|(each, stored)| Some((each.clone(), stored.offset()?))).collect())
    }

    /// The stores that `config` names.
    pub(super) fn store(
        &self,
        session: Arc<dyn Session>,
        group: &str,
        config: &ConsumerConfig,
    ) -> OffsetStore {
        let start = || Coordinator::start(self.cluster.clone(), group);
        OffsetStore::new(session, group, config, config.stores_in_kafka().then(start))
    }
}

pub(super) fn larger_of(mut merged: Offsets, other: Offsets) -> Offsets {
    for (partition, offset) in other {
        let larger = merged.entry(partition).or_insert(offset);
        *larger = offset.max(*larger);
    }
    merged
}

/// What was `read` of a group's offsets in Kafka. `None` means that the brokers can store none.
pub(super) fn found_in_kafka(group: &str, read: Result<Offsets>) -> Result<Option<Offsets>> {
    match read {
        Ok(offsets) => Ok(Some(offsets)),
        // Someone made a topic of that name, as a mirror of a newer cluster does.
        Err(Error::Client(kafka08_client::Error::BrokerTooOld { .. })) => Ok(None),
        Err(cause) => Err(Error::OffsetStoreUnknown { group: group.into(), cause: cause.into() }),
    }
}

/// Only JVM clients check a group's name, so others may have used any that a store can hold.
pub(super) fn can_be_in_zookeeper(group: &str) -> bool {
    !matches!(group, "" | "." | "..") && !group.contains(|c: char| c == '/' || c.is_control())
}

pub(super) fn kafka_alone() -> ConsumerConfig {
    ConsumerConfig::default().offset_storage(OffsetStorage::Kafka).dual_commit(false)
}
