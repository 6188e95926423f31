//! `metadata`: shows the cluster's brokers, topics and offsets.

use std::collections::BTreeMap;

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

/// All that is known of one partition.
struct Row<'a> {
    metadata: &'a PartitionMetadata,
    /// All its replicas, if they are known.
    assigned: Option<&'a [i32]>,
    first: Option<i64>,
    next: Option<i64>,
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
        let rows = Vec::from_iter(topics.iter().map(|topic| {
            let rows = topic.partitions.iter().map(|metadata| {
                let partition = TopicPartition::new(&*topic.name, metadata.partition);
                let named = (!may_lack_replicas(metadata)).then_some(&*metadata.replicas);
                let assigned = recorded.get(&partition).map(|it| &*it.replicas).or(named);
                let (first, next) = held.get(&partition).map(|it| (it.start, it.end)).unzip();
                Row { metadata, assigned, first, next }
            });
            (&*topic.name, rows.collect())
        }));
        output::print(match self.json {
            true => format!("{}\n", json(metadata.brokers(), &rows)),
            false => tables(metadata.brokers(), &rows),
        })?;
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

fn tables(brokers: &[Broker], topics: &[(&str, Vec<Row<'_>>)]) -> String {
    let mut addresses = Table::new(["BROKER", "ADDRESS"]);
    for broker in brokers {
        addresses.push([&broker.id, &or_dash(client::Address::of(broker))]);
    }
    let headings =
        ["TOPIC", "PARTITION", "LEADER", "REPLICAS", "IN-SYNC", "FIRST", "NEXT", "PROBLEM"];
    let mut partitions = Table::new(headings);
    for (topic, rows) in topics {
        for &Row { metadata, assigned, first, next } in rows {
            let replicas = match assigned {
                Some(assigned) => id_list(assigned),
                None if metadata.replicas.is_empty() => "?".to_owned(),
                None => format!("{},?", id_list(&metadata.replicas)),
            };
            partitions.push([
                topic,
                &metadata.partition,
                &or_dash(leader(metadata)),
                &replicas,
                &id_list(&metadata.isr),
                &or_dash(first),
                &or_dash(next),
                &problem(metadata).unwrap_or_default(),
            ]);
        }
    }
    format!("{addresses}\n{}", partitions.without_empty_columns())
}

fn json(brokers: &[Broker], topics: &[(&str, Vec<Row<'_>>)]) -> Value {
    let partition = |&Row { metadata, assigned, first, next }: &Row<'_>| {
        let mut shown = json!({
            "partition": metadata.partition,
            "leader": leader(metadata),
            "replicas": metadata.replicas,
            "in_sync": metadata.isr,
            "first": first,
            "next": next,
        });
        if let Some(problem) = problem(metadata) {
            shown["problem"] = problem.into();
            shown["assigned"] = assigned.into();
        }
        shown
    };
    let brokers = brokers.iter().map(|it| json!({"id": it.id, "host": it.host, "port": it.port}));
    let topics = topics.iter().map(|(topic, rows)| {
        json!({"topic": topic, "partitions": Value::from_iter(rows.iter().map(partition))})
    });
    json!({"brokers": Value::from_iter(brokers), "topics": Value::from_iter(topics)})
}

fn leader(partition: &PartitionMetadata) -> Option<i32> {
    Some(partition.leader).filter(|&id| id >= 0)
}
