//! `metadata`: shows the cluster's brokers, topics and offsets.

use std::collections::BTreeMap;
use std::ops::Range;

use clap::Args;
use futures::future::try_join_all;
use kafka08::client::hook::{Action, SharedHook};
use kafka08::client::{self, TopicPartition};
use kafka08::consumer::PartitionReplicas;
use kafka08::protocol::ErrorCode;
use kafka08::protocol::api::{Broker, PartitionMetadata, TopicMetadata};
use serde_json::{Value, json};

use super::topic::replica_problem;
use crate::failure::Outcome;
use crate::flags::ClusterFlags;
use crate::output;
use crate::source::{Source, with_admin};
use crate::table::{Table, id_list, or_dash};

/// Show brokers, topics, leaders, replicas, and each partition's first and next offset
///
/// Partitions that are under-replicated or have no leader are marked. Brokers do not name replicas
/// that are down; with --zookeeper those are shown too.
#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  kafka08 metadata -b kafka1
  kafka08 metadata -b kafka1 -t clicks -J")]
pub(crate) struct Metadata {
    /// Show only this topic; may be repeated
    #[arg(short, long = "topic", value_name = "TOPIC")]
    topics: Vec<String>,
    /// Print one JSON object
    #[arg(short = 'J')]
    json: bool,
    #[command(flatten)]
    cluster: ClusterFlags,
}

struct Report<'a> {
    brokers: &'a [Broker],
    topics: Vec<&'a TopicMetadata>,
    held: BTreeMap<TopicPartition, Range<i64>>,
    /// What ZooKeeper has for the topics that are not healthy, if it could be asked.
    recorded: BTreeMap<TopicPartition, PartitionReplicas>,
}

impl Metadata {
    pub(crate) async fn run(self, hook: SharedHook) -> Outcome {
        let source = self.cluster.resolve(hook)?;
        let cluster = source.cluster(source.settings()?).await?;
        if self.topics.is_empty() {
            cluster.check_access(&Action::ListTopics).await?;
        }
        for topic in self.topics.iter().cloned() {
            cluster.check_access(&Action::DescribeTopic { topic }).await?;
        }
        let cluster = cluster.for_checked_action();
        let metadata = cluster.metadata().await?;
        for topic in &self.topics {
            metadata.partitions(topic)?;
        }
        if metadata.brokers().is_empty() {
            tracing::info!("the cluster answers, but names no brokers until it has a topic");
        }
        let is_wanted =
            |topic: &&TopicMetadata| self.topics.is_empty() || self.topics.contains(&topic.name);
        let topics: Vec<_> = metadata.topics().iter().filter(is_wanted).collect();

        // If a leader cannot be reached, still print the metadata, which is most useful then, and
        // fail afterwards.
        let (held, outcome) = match cluster.held_offsets(&with_leader(&metadata, &topics)).await {
            Ok(held) => (held, Ok(())),
            Err(error) => (BTreeMap::new(), Err(error.into())),
        };
        let recorded = recorded_replicas(&source, &topics).await.unwrap_or_else(|failure| {
            tracing::warn!("the replicas that are down are unknown: {failure}");
            BTreeMap::new()
        });
        let report = Report { brokers: metadata.brokers(), topics, held, recorded };
        output::print(if self.json { format!("{}\n", report.json()) } else { report.tables() })?;
        outcome
    }
}

async fn recorded_replicas(
    source: &Source,
    topics: &[&TopicMetadata],
) -> Outcome<BTreeMap<TopicPartition, PartitionReplicas>> {
    let unhealthy = topics.iter().filter(|topic| topic.partitions.iter().any(may_lack_replicas));
    let names = Vec::from_iter(unhealthy.map(|topic| &*topic.name));
    if names.is_empty() {
        return Ok(BTreeMap::new());
    }
    if source.zookeeper.is_none() {
        tracing::info!(
            "brokers do not name the replicas that are down (?); --zookeeper shows them"
        );
        return Ok(BTreeMap::new());
    }
    let described = with_admin(source.consumer_config()?, async |admin| {
        Ok(try_join_all(names.iter().map(|name| admin.describe_topic(name))).await?)
    });
    let mut recorded = BTreeMap::new();
    for topic in described.await? {
        let keyed =
            |each: PartitionReplicas| (TopicPartition::new(&*topic.name, each.partition), each);
        recorded.extend(topic.partitions.into_iter().map(keyed));
    }
    Ok(recorded)
}

/// A broker leaves the replicas that are down out of its answer, and says so only by an error code.
fn may_lack_replicas(partition: &PartitionMetadata) -> bool {
    partition.error == ErrorCode::REPLICA_NOT_AVAILABLE || leader(partition).is_none()
}

fn problem(partition: &PartitionMetadata) -> Option<&'static str> {
    let is_out_of_sync = partition.isr.len() < partition.replicas.len();
    replica_problem(leader(partition), is_out_of_sync || may_lack_replicas(partition))
}

fn with_leader(metadata: &client::Metadata, topics: &[&TopicMetadata]) -> Vec<TopicPartition> {
    let all = topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|each| TopicPartition::new(&*topic.name, each.partition))
    });
    all.filter(|partition| metadata.leader(partition).is_ok()).collect()
}

impl Report<'_> {
    fn tables(&self) -> String {
        let mut brokers = Table::new(["BROKER", "ADDRESS"]);
        for broker in self.brokers {
            brokers.push([&broker.id, &or_dash(client::Address::of(broker))]);
        }
        let mut partitions = Table::new([
            "TOPIC",
            "PARTITION",
            "LEADER",
            "REPLICAS",
            "IN-SYNC",
            "FIRST",
            "NEXT",
            "PROBLEM",
        ]);
        for topic in &self.topics {
            for each in &topic.partitions {
                let (first, next) = self.offsets(topic, each);
                let replicas = match self.assigned(topic, each) {
                    Some(assigned) => id_list(assigned),
                    None if each.replicas.is_empty() => "?".to_owned(),
                    None => format!("{},?", id_list(&each.replicas)),
                };
                partitions.push([
                    &topic.name,
                    &each.partition,
                    &or_dash(leader(each)),
                    &replicas,
                    &id_list(&each.isr),
                    &or_dash(first),
                    &or_dash(next),
                    &problem(each).unwrap_or_default(),
                ]);
            }
        }
        format!("{brokers}\n{}", partitions.without_empty_columns())
    }

    fn json(&self) -> Value {
        let broker = |each: &Broker| json!({"id": each.id, "host": each.host, "port": each.port});
        let topic = |topic: &&TopicMetadata| {
            let partitions = topic.partitions.iter().map(|each| {
                let (first, next) = self.offsets(topic, each);
                let mut shown = json!({
                    "partition": each.partition,
                    "leader": leader(each),
                    "replicas": each.replicas,
                    "in_sync": each.isr,
                    "first": first,
                    "next": next,
                });
                if let Some(problem) = problem(each) {
                    shown["problem"] = problem.into();
                    shown["assigned"] = self.assigned(topic, each).into();
                }
                shown
            });
            json!({"topic": topic.name, "partitions": partitions.collect::<Value>()})
        };
        json!({
            "brokers": self.brokers.iter().map(broker).collect::<Value>(),
            "topics": self.topics.iter().map(topic).collect::<Value>(),
        })
    }

    fn assigned<'a>(
        &'a self,
        topic: &TopicMetadata,
        of: &'a PartitionMetadata,
    ) -> Option<&'a [i32]> {
        match self.recorded.get(&TopicPartition::new(&*topic.name, of.partition)) {
            Some(recorded) => Some(&recorded.replicas),
            None => (!may_lack_replicas(of)).then_some(&of.replicas),
        }
    }

    fn offsets(&self, topic: &TopicMetadata, of: &PartitionMetadata) -> (Option<i64>, Option<i64>) {
        let held = self.held.get(&TopicPartition::new(&*topic.name, of.partition));
        held.map(|held| (held.start, held.end)).unzip()
    }
}

fn leader(partition: &PartitionMetadata) -> Option<i32> {
    Some(partition.leader).filter(|&id| id >= 0)
}
