//! Groups whose members join through the brokers, as they can from Kafka 0.9.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use kafka08_client::CoordinatedGroup;
use serde::Deserialize;

use super::Admin;
use super::describe_topic::read_topic;
use crate::filter::OFFSETS_TOPIC;
use crate::zookeeper::Watch;
use crate::{Error, Result, layout};

/// What a broker can do, as the version of its registration in ZooKeeper shows. A broker before 0.10
/// cannot be asked that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum BrokerGeneration {
    /// Kafka 0.8.
    First,
    /// From 0.9 it coordinates the members of groups.
    Coordinators,
    /// From 0.10 its records can have times.
    Timestamps,
    /// From 0.10.2 it also lists the groups that have offsets and no members.
    ListsAllGroups,
}

impl BrokerGeneration {
    fn of(registration: &[u8]) -> Self {
        #[derive(Deserialize)]
        struct Registration {
            version: u32,
        }
        match serde_json::from_slice(registration).map_or(1, |it: Registration| it.version) {
            0 | 1 => Self::First,
            2 => Self::Coordinators,
            3 => Self::Timestamps,
            _ => Self::ListsAllGroups,
        }
    }
}

impl Admin {
    /// The generations of the oldest and the newest running broker.
    #[doc(hidden)]
    pub async fn broker_generations(&self) -> Result<RangeInclusive<BrokerGeneration>> {
        let nodes = self
            .retrying(
                |session| async move { session.child_nodes(layout::BROKER_IDS, Watch::No).await },
            )
            .await?;
        let all = BTreeSet::from_iter(nodes.iter().map(|(_, it)| BrokerGeneration::of(&it.data)));
        let or_first = |found: Option<&_>| found.copied().unwrap_or(BrokerGeneration::First);
        Ok(or_first(all.first())..=or_first(all.last()))
    }

    /// Whether the brokers may coordinate any group. The first member to join makes the offsets topic.
    pub(super) async fn has_coordinators(&self) -> Result<bool> {
        Ok(self.looks_in_kafka()
            && self.has_offsets_topic().await?
            && *self.broker_generations().await?.end() > BrokerGeneration::First)
    }

    /// What the coordinator knows of `group`, given the outcome of
    /// [`has_coordinators`](Self::has_coordinators).
    pub(super) async fn coordinated(&self, group: &str, exists: bool) -> Result<CoordinatedGroup> {
        if !exists {
            return Ok(CoordinatedGroup::default());
        }
        self.cluster.coordinated_group(group).await.map_err(|cause| Error::OffsetStoreUnknown {
            group: group.into(),
            cause: Error::from(cause).into(),
        })
    }

    /// Brokers that coordinate groups take any id. Otherwise the JVM consumer's rule holds.
    pub(super) async fn check_group_id(&self, group: &str) -> Result<()> {
        let Err(problem) = layout::check_name(group) else { return Ok(()) };
        match !group.is_empty() && self.has_coordinators().await? {
            true => Ok(()),
            false => Err(Error::Invalid(problem)),
        }
    }

    /// The groups that have members or offsets in Kafka. The offsets topic must exist.
    pub(super) async fn groups_in_kafka(&self) -> Result<BTreeSet<String>> {
        let (oldest, mut groups) = (*self.broker_generations().await?.start(), BTreeSet::new());
        if oldest < BrokerGeneration::ListsAllGroups {
            groups.extend(self.read_offsets_topic().await?.groups().cloned());
        }
        if oldest > BrokerGeneration::First {
            let unknown = |problem: String| Error::GroupsUnknown { problem };
            self.refresh_brokers().await?;
            groups.extend(self.cluster.list_groups().await.map_err(|it| unknown(it.to_string()))?);
            // No broker lists the groups of such a partition.
            let topic = self.retrying(|it| async move { read_topic(&*it, OFFSETS_TOPIC).await });
            let mut partitions = topic.await?.into_iter().flat_map(|it| it.partitions);
            if let Some(offline) = partitions.find(|it| it.leader.is_none()) {
                return Err(unknown(format!(
                    "{OFFSETS_TOPIC}/{} has no leader",
                    offline.partition
                )));
            }
        }
        Ok(groups)
    }
}
