//! Setting a group's offsets in the stores that its members read.
//!
//! Members do not register where they store offsets, so that is inferred from what the stores hold.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::try_join_all;
use kafka08_client::TopicPartition;
use kafka08_client::hook::Action;

use super::Admin;
use super::find_offsets::{Offsets, can_be_in_zookeeper, found_in_kafka, kafka_alone, larger_of};
use crate::layout::{self, GroupPaths};
use crate::{ConsumerConfig, Error, Result};

/// What [`Admin::set_offsets`] would do.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OffsetPlan {
    /// Whether it writes the offsets to ZooKeeper.
    pub writes_zookeeper: bool,
    /// Whether it commits them to Kafka.
    pub writes_kafka: bool,
    /// The offsets that it replaces. Where both stores have one, this is the larger.
    pub current: BTreeMap<TopicPartition, i64>,
}

impl Admin {
    /// With `true`, offsets are read and set only where `offsets.storage` and `dual.commit.enabled` say,
    /// with no look at the other store. This is for when the group's coordinator cannot be asked.
    #[must_use]
    pub fn configured_store_only(self, is_only: bool) -> Self {
        Self { looks_in_both_stores: !is_only, ..self }
    }

    /// Says what [`set_offsets`](Self::set_offsets) would do, and refuses what that would refuse.
    ///
    /// It only reads, so it is safe to cancel.
    pub async fn plan_offsets(
        &self,
        group: &str,
        offsets: &BTreeMap<TopicPartition, i64>,
    ) -> Result<OffsetPlan> {
        let is_coordinated = self.check_request(group, offsets).await?;
        self.check_held(offsets).await?;
        self.choose_stores(group, offsets, is_coordinated).await
    }

    async fn choose_stores(
        &self,
        group: &str,
        offsets: &Offsets,
        is_coordinated: bool,
    ) -> Result<OffsetPlan> {
        let mut writes_zookeeper = self.config.stores_in_zookeeper() && !is_coordinated;
        let mut writes_kafka = self.config.stores_in_kafka() || is_coordinated;
        let partitions = Vec::from_iter(offsets.keys().cloned());
        let mut current = Offsets::new();
        if writes_kafka {
            current = self.read_offsets(group, &partitions, &kafka_alone()).await?;
        }
        if self.looks_in_both_stores && can_be_in_zookeeper(group) {
            let is_in_zookeeper =
                !self.children(&GroupPaths::new(group).offsets()).await?.is_empty();
            writes_zookeeper |= is_in_zookeeper;
            if !writes_kafka && let Some(in_kafka) = self.look_in_kafka(group, &partitions).await? {
                // A group with no offsets at all may be new, or Kafka may have let them expire.
                writes_kafka = !in_kafka.is_empty() || !is_in_zookeeper;
                current.extend(in_kafka.into_iter().filter(|(each, _)| offsets.contains_key(each)));
            }
        }
        if writes_zookeeper {
            current =
                larger_of(current, self.valid_offsets_in_zookeeper(group, &partitions).await?);
        }
        Ok(OffsetPlan { writes_zookeeper, writes_kafka, current })
    }

    /// Stores `offsets` for a group that has no members. A receiver's log then yields to them.
    ///
    /// Each must lie from its partition's first offset to its end, or the error is
    /// [`Error::InvalidStart`] and nothing is stored. The partitions' leaders are asked for those.
    ///
    /// They go to the configured store, and to the other one if the group has offsets there. A
    /// group that has none anywhere also gets them in Kafka, if the cluster has an offsets topic.
    /// For a group that the brokers coordinate, Kafka takes the place of the configured store.
    ///
    /// If it fails or is cancelled, some may be stored; calling it again completes the change.
    pub async fn set_offsets(
        &self,
        group: &str,
        offsets: &BTreeMap<TopicPartition, i64>,
    ) -> Result<()> {
        let plan = self.plan_offsets(group, offsets).await?;
        self.store_offsets(group, offsets, &plan).await
    }

    /// As [`set_offsets`](Self::set_offsets), for offsets that reading has reached. The partition need
    /// no longer hold them: the group's next member then reports the gap.
    #[doc(hidden)]
    pub async fn set_reached_offsets(
        &self,
        group: &str,
        offsets: &BTreeMap<TopicPartition, i64>,
    ) -> Result<()> {
        let is_coordinated = self.check_request(group, offsets).await?;
        let plan = self.choose_stores(group, offsets, is_coordinated).await?;
        self.store_offsets(group, offsets, &plan).await
    }

    async fn store_offsets(&self, group: &str, offsets: &Offsets, plan: &OffsetPlan) -> Result<()> {
        // Only a group that a consumer of Kafka 0.8 can join may have a receiver's log.
        let may_have_logs = layout::check_name(group).is_ok();
        self.retrying(|session| async move {
            // The epoch first: if we stop half way, that can cause repeats but never a skip.
            for topic in topics_of(offsets).into_iter().filter(|_| may_have_logs) {
                session.put(&GroupPaths::new(group).epoch(topic), b"").await?;
            }
            // Kafka before ZooKeeper: a second try must not find a new group in ZooKeeper alone.
            let stores = [
                plan.writes_kafka.then(kafka_alone),
                plan.writes_zookeeper.then(ConsumerConfig::default),
            ];
            for config in stores.into_iter().flatten() {
                let store = self.store(session.clone(), group, &config);
                try_join_all(offsets.iter().map(|(each, at)| store.overwrite(each, *at))).await?;
            }
            Ok(())
        })
        .await?;
        if may_have_logs { self.forget_logged_from(group, offsets).await } else { Ok(()) }
    }

    /// Returns whether the group's members join through the brokers, and so read only Kafka's offsets.
    async fn check_request(&self, group: &str, offsets: &Offsets) -> Result<bool> {
        self.check_group_id(group).await?;
        for topic in topics_of(offsets) {
            let action = Action::SetOffsets { group: group.to_owned(), topic: topic.to_owned() };
            self.cluster.check_access(&action).await?;
        }
        let coordinated = self.coordinated(group, self.has_coordinators().await?).await?;
        let mut members = Vec::from_iter(coordinated.members.into_iter().map(|it| it.id));
        if can_be_in_zookeeper(group) {
            members.extend(self.children(&GroupPaths::new(group).ids()).await?);
        }
        if !members.is_empty() {
            return Err(Error::GroupActive { group: group.to_owned(), members });
        }
        if let Some((partition, offset)) = offsets.iter().find(|(_, offset)| **offset < 0) {
            return Err(Error::Invalid(format!("{partition}: the offset {offset} is negative")));
        }
        for topic in topics_of(offsets) {
            let known = self.partitions_of(topic).await?;
            let mut given = offsets.keys().filter(|partition| *partition.topic == *topic);
            if let Some(unknown) = given.find(|partition| known.binary_search(partition).is_err()) {
                let (partition, count) = (unknown.clone(), known.len());
                return Err(kafka08_client::Error::UnknownPartition { partition, count }.into());
            }
        }
        Ok(coordinated.is_coordinated || layout::check_name(group).is_err())
    }

    async fn check_held(&self, offsets: &Offsets) -> Result<()> {
        if offsets.is_empty() {
            return Ok(());
        }
        self.refresh_brokers().await?;
        let partitions = Vec::from_iter(offsets.keys().cloned());
        for (partition, held) in self.cluster.held_offsets(&partitions).await? {
            let offset = offsets[&partition];
            if !(held.start..=held.end).contains(&offset) {
                return Err(Error::InvalidStart { partition, offset, held });
            }
        }
        Ok(())
    }

    /// The group's offsets in Kafka, for `wanted` and for every topic that it has read. `None`
    /// means that no group of this cluster has any.
    pub(super) async fn look_in_kafka(
        &self,
        group: &str,
        wanted: &[TopicPartition],
    ) -> Result<Option<Offsets>> {
        if !self.has_offsets_topic().await? {
            return Ok(None);
        }
        let known = self.partitions_in_zookeeper(group).await?;
        let partitions = BTreeSet::from_iter(known.into_iter().chain(wanted.iter().cloned()));
        let read = self.read_offsets(group, &Vec::from_iter(partitions), &kafka_alone()).await;
        found_in_kafka(group, read)
    }

    /// Leaves out a node that holds no number, since setting the offset is how that is repaired.
    async fn valid_offsets_in_zookeeper(
        &self,
        group: &str,
        partitions: &[TopicPartition],
    ) -> Result<Offsets> {
        let paths = &GroupPaths::new(group);
        let reads = try_join_all(partitions.iter().map(|partition| async move {
            let path = paths.offset(partition);
            let node = self.node(&path).await?;
            let offset = node.and_then(|node| layout::parse_offset(&path, &node.data).ok()?);
            Ok::<_, Error>(offset.map(|offset| (partition.clone(), offset)))
        }));
        Ok(reads.await?.into_iter().flatten().collect())
    }
}

fn topics_of(offsets: &Offsets) -> BTreeSet<&str> {
    offsets.keys().map(|partition| &*partition.topic).collect()
}
