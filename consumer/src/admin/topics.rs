//! Topics. Kafka 0.8 has no request for these: its controller watches ZooKeeper.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use kafka08_client::TopicPartition;
use kafka08_client::hook::Action;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::Admin;
use crate::zookeeper::{Kind, MAX_NODE_BYTES, Watch};
use crate::{Error, Result, layout};

/// Keeps a typo from building a node far above that.
const MAX_PARTITIONS: usize = 50_000;
const LEADER_POLL: Duration = Duration::from_millis(25);

/// A topic to be created.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NewTopic {
    /// Its name.
    pub name: String,
    /// How many partitions it has.
    pub partitions: usize,
    /// How many brokers hold each.
    pub replicas: usize,
    /// Topic-level settings, such as `retention.ms`.
    pub config: BTreeMap<String, String>,
}

impl NewTopic {
    /// A topic with the brokers' default settings.
    pub fn new(name: impl Into<String>, partitions: usize, replicas: usize) -> Self {
        Self { name: name.into(), partitions, replicas, config: BTreeMap::new() }
    }
}

impl Admin {
    /// The names of all topics, sorted.
    ///
    /// It only reads, so it is safe to cancel.
    pub async fn topics(&self) -> Result<Vec<String>> {
        self.cluster.check_access(&Action::ListTopics).await?;
        self.topic_names().await
    }

    /// As [`topics`](Self::topics), as a step of another call, about which the hook is asked.
    pub(super) async fn topic_names(&self) -> Result<Vec<String>> {
        self.children(layout::TOPICS).await
    }

    /// The partitions of `topic`, in order.
    ///
    /// It only reads, so it is safe to cancel.
    pub async fn partitions(&self, topic: &str) -> Result<Vec<TopicPartition>> {
        self.cluster().check_lookup(topic).await?;
        self.partitions_of(topic).await
    }

    /// As [`partitions`](Self::partitions), as a step of another call, about which the hook is asked.
    pub(super) async fn partitions_of(&self, topic: &str) -> Result<Vec<TopicPartition>> {
        layout::check_name(topic).map_err(Error::Invalid)?;
        let path = &layout::topic(topic);
        let Some(node) = self.node(path).await? else {
            return Err(self.unknown_topic(topic).await);
        };
        let numbers = layout::parse_partitions(path, &node.data)?;
        Ok(numbers.into_iter().map(|number| TopicPartition::new(topic, number)).collect())
    }

    /// The error for a topic that does not exist, which suggests similar names.
    pub(super) async fn unknown_topic(&self, topic: &str) -> Error {
        match self.topic_names().await {
            Ok(known) => {
                kafka08_client::Error::unknown_topic(topic, known.iter().map(|t| &**t)).into()
            }
            Err(error) => error,
        }
    }

    /// Creates a topic, and returns once each partition has a leader that serves it.
    ///
    /// If it fails or is cancelled, the topic may exist all the same.
    pub async fn create_topic(&self, topic: &NewTopic) -> Result<()> {
        let NewTopic { name, partitions, replicas, config } = topic;
        layout::check_name(name).map_err(Error::Invalid)?;
        self.cluster.check_access(&Action::CreateTopic { topic: name.clone() }).await?;
        if !(1..=MAX_PARTITIONS).contains(partitions) {
            return Err(Error::Invalid(format!(
                "a topic has from 1 to {MAX_PARTITIONS} partitions"
            )));
        }
        let ids = self.children(layout::BROKER_IDS);
        let mut brokers: Vec<i32> = ids.await?.iter().filter_map(|id| id.parse().ok()).collect();
        brokers.sort_unstable();
        if !(1..=brokers.len()).contains(replicas) {
            let live = brokers.len();
            return Err(Error::Invalid(format!(
                "{replicas} replicas cannot be placed: there must be from 1 to as many as there \
                 are live brokers, {live}"
            )));
        }
        let node = topic_node(&brokers, *partitions, *replicas)?;
        let config = json!({ "version": 1, "config": config }).to_string();
        self.write_topic(name, node.as_bytes(), config.as_bytes()).await?;
        self.wait_for_leaders(&self.partitions_of(name).await?).await
    }

    async fn write_topic(&self, name: &str, node: &[u8], config: &[u8]) -> Result<()> {
        let (path, config_path) =
            (&layout::topic(name), &format!("{}/{name}", layout::TOPIC_CONFIGS));
        let was_sent = &AtomicBool::new(false);
        self.retrying(|session| async move {
            match session.get(path, Watch::No).await? {
                // Our own, from an attempt whose reply was lost.
                Some(existing) if was_sent.load(Relaxed) && existing.data == node => return Ok(()),
                Some(_) => return Err(Error::TopicExists(name.to_owned())),
                None => session.put(config_path, config).await?,
            }
            was_sent.store(true, Relaxed);
            let created = session.create_all(path, node, Kind::Persistent).await?;
            if created { Ok(()) } else { Err(Error::TopicExists(name.to_owned())) }
        })
        .await
    }

    async fn wait_for_leaders(&self, partitions: &[TopicPartition]) -> Result<()> {
        use kafka08_client::Error::{Partition, Refused, UnknownPartition, UnknownTopic};
        // A controller takes its time over a topic with thousands of partitions.
        let deadline = Instant::now() + self.config.client.socket_timeout;
        loop {
            match self.cluster.held_offsets(partitions).await {
                Err(
                    UnknownTopic { .. }
                    | UnknownPartition { .. }
                    | Refused { .. }
                    | Partition { .. },
                ) if Instant::now() < deadline => sleep(LEADER_POLL).await,
                outcome => return Ok(outcome.map(drop)?),
            }
        }
    }
}

fn topic_node(brokers: &[i32], partitions: usize, replicas: usize) -> Result<String> {
    let [start, shift] = [(); 2].map(|()| fastrand::usize(..brokers.len()));
    let placement: BTreeMap<_, _> =
        (0..partitions).map(|p| (p, place(brokers, p, replicas, start, shift))).collect();
    let node = json!({ "version": 1, "partitions": placement }).to_string();
    if node.len() > MAX_NODE_BYTES {
        return Err(Error::Invalid(format!(
            "{partitions} partitions with {replicas} replicas do not fit in a ZooKeeper node; ask \
             for fewer"
        )));
    }
    Ok(node)
}

/// The JVM's placement: leaders go round the brokers, and each lap shifts the followers.
fn place(
    brokers: &[i32],
    partition: usize,
    replicas: usize,
    start: usize,
    shift: usize,
) -> Vec<i32> {
    let count = brokers.len();
    let (first, shift) = ((partition + start) % count, shift + partition / count);
    let followers = (0..replicas - 1).map(|j| (first + 1 + (shift + j) % (count - 1)) % count);
    std::iter::once(first).chain(followers).map(|index| brokers[index]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replicas_are_distinct_and_evenly_spread() {
        let brokers = [10, 11, 12, 13, 14];
        let placed: Vec<_> = (0..20).map(|partition| place(&brokers, partition, 3, 2, 4)).collect();
        assert!(placed.iter().all(|r| r[0] != r[1] && r[1] != r[2] && r[0] != r[2]), "{placed:?}");
        for broker in brokers {
            assert_eq!(placed.iter().filter(|replicas| replicas[0] == broker).count(), 4);
            assert_eq!(placed.iter().filter(|replicas| replicas.contains(&broker)).count(), 12);
        }
    }

    #[test]
    fn a_placement_that_zookeeper_would_not_take_is_refused() {
        let node = |replicas| topic_node(&[1001, 1002, 1003], MAX_PARTITIONS, replicas);
        assert!(node(1).is_ok() && matches!(node(3), Err(Error::Invalid(_))));
    }
}
