//! A topic's settings and replicas, as ZooKeeper has them. Brokers tell neither: their metadata has
//! no settings, and leaves out every replica that is down.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use kafka08_client::hook::Action;
use serde::Deserialize;

use super::Admin;
use crate::zookeeper::{Session, Watch};
use crate::{Error, Result, layout};

/// A topic at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicDescription {
    /// Its name.
    pub name: String,
    /// The topic-level settings that override the brokers' defaults, such as `cleanup.policy`. The
    /// defaults themselves are only in each broker's own file.
    pub config: BTreeMap<String, String>,
    /// Its partitions, in order.
    pub partitions: Vec<PartitionReplicas>,
}

/// Which brokers hold a partition, by their ids.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartitionReplicas {
    /// The partition's number.
    pub partition: i32,
    /// The leader, unless there is none or it is down.
    pub leader: Option<i32>,
    /// The assigned replicas, running or not. The first is the preferred leader.
    pub replicas: Vec<i32>,
    /// The in-sync replicas, as last recorded. With no leader, they may be down.
    pub in_sync: Vec<i32>,
    /// The assigned replicas that are down.
    pub offline: Vec<i32>,
}

impl TopicDescription {
    /// The largest number of replicas that a partition is assigned.
    pub fn replication_factor(&self) -> usize {
        self.partitions.iter().map(|each| each.replicas.len()).max().unwrap_or(0)
    }
}

impl PartitionReplicas {
    /// Whether an assigned replica is down or out of sync.
    pub fn is_under_replicated(&self) -> bool {
        !self.offline.is_empty() || self.replicas.iter().any(|id| !self.in_sync.contains(id))
    }
}

#[derive(Deserialize)]
struct AssignmentNode {
    partitions: BTreeMap<i32, Vec<i32>>,
}

#[derive(Default, Deserialize)]
struct ConfigNode {
    #[serde(default)]
    config: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
struct StateNode {
    leader: Option<i32>,
    isr: Vec<i32>,
}

impl Admin {
    /// The settings and replicas of `topic`. It needs no running broker.
    ///
    /// It only reads, so it is safe to cancel.
    pub async fn describe_topic(&self, topic: &str) -> Result<TopicDescription> {
        layout::check_name(topic).map_err(Error::Invalid)?;
        self.cluster.check_access(&Action::DescribeTopic { topic: topic.to_owned() }).await?;
        match self.retrying(|session| async move { read_topic(&*session, topic).await }).await? {
            Some(description) => Ok(description),
            None => Err(self.unknown_topic(topic).await),
        }
    }
}

pub(super) async fn read_topic(
    session: &dyn Session,
    name: &str,
) -> Result<Option<TopicDescription>> {
    let path = &layout::topic(name);
    let Some(node) = session.get(path, Watch::No).await? else { return Ok(None) };
    let AssignmentNode { partitions } = layout::parse_json(path, &node.data)?;
    let config_path = format!("{}/{name}", layout::TOPIC_CONFIGS);
    let ConfigNode { config } = read_or_default(session, &config_path).await?;
    let live = session.children(layout::BROKER_IDS, Watch::No).await?;
    let is_live = &|id: &i32| live.contains(&id.to_string());
    let partitions = partitions.into_iter().map(|(partition, replicas)| async move {
        let state_path = format!("{path}/partitions/{partition}/state");
        let StateNode { leader, isr } = read_or_default(session, &state_path).await?;
        let offline = replicas.iter().copied().filter(|id| !is_live(id)).collect();
        // When the last broker dies, no controller is left to record that it no longer leads.
        let leader = leader.filter(is_live);
        Ok::<_, Error>(PartitionReplicas { partition, leader, replicas, in_sync: isr, offline })
    });
    let partitions = try_join_all(partitions).await?;
    Ok(Some(TopicDescription { name: name.to_owned(), config, partitions }))
}

/// Kafka 0.8.0 has no node for settings, and a partition has none for its state until its first
/// election.
async fn read_or_default<T: Default + serde::de::DeserializeOwned>(
    session: &dyn Session,
    path: &str,
) -> Result<T> {
    match session.get(path, Watch::No).await? {
        Some(node) if !node.data.is_empty() => layout::parse_json(path, &node.data),
        _ => Ok(T::default()),
    }
}
