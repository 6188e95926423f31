//! `topic create` and `topic describe`.

use std::fmt::Write;

use clap::{Args, Subcommand};
use futures::future::try_join_all;
use kafka08::client::ProducerConfig;
use kafka08::client::hook::SharedHook;
use kafka08::consumer::{Admin, NewTopic, PartitionReplicas, TopicDescription};
use serde_json::{Value, json};

use crate::catalog::keys;
use crate::failure::{Failure, Outcome};
use crate::flags::{ClusterFlags, parse_topic_setting};
use crate::output;
use crate::printable::printable;
use crate::source::with_admin;
use crate::table::{Table, id_list, or_dash};

/// Create and describe topics
#[derive(Debug, Subcommand)]
#[command(after_help = "\
Examples:
  kafka08 topic create clicks --zookeeper zk1 --partitions 8 --replicas 3
  kafka08 topic describe --zookeeper zk1,zk2/kafka")]
pub(crate) enum Topic {
    Create(Create),
    Describe(Describe),
}

/// Create a topic, and wait until every partition has a leader
#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  kafka08 topic create clicks --zookeeper zk1 --partitions 8 --replicas 3
  kafka08 topic create users --zookeeper zk1/kafka --config cleanup.policy=compact")]
pub(crate) struct Create {
    /// The topic's name
    name: String,
    /// The number of partitions
    #[arg(long, value_name = "N", default_value_t = 1)]
    partitions: usize,
    /// The replication factor
    #[arg(long, value_name = "N", default_value_t = 1)]
    replicas: usize,
    /// A setting of the topic, such as retention.ms; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_topic_setting)]
    config: Vec<(String, String)>,
    #[command(flatten)]
    cluster: ClusterFlags,
}

/// Show topics' settings, and their assigned and in-sync replicas
///
/// It reads only ZooKeeper, and so works with every broker down.
#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  kafka08 topic describe --zookeeper zk1
  kafka08 topic describe clicks --zookeeper zk1 -J")]
pub(crate) struct Describe {
    /// The topics [default: all]
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Print a JSON object for each topic
    #[arg(short = 'J')]
    json: bool,
    #[command(flatten)]
    cluster: ClusterFlags,
}

impl Create {
    pub(super) async fn run(self, hook: SharedHook) -> Outcome {
        let mut topic = NewTopic::new(self.name, self.partitions, self.replicas);
        topic.config.extend(self.config);
        topic.check_config()?;
        let source = self.cluster.resolve(hook)?;
        let producers = keys::<ProducerConfig>();
        for key in NewTopic::config_keys().filter(|key| !producers.contains(key)) {
            if let Some(value) = source.properties.get(key) {
                return Err(Failure::usage(format!(
                    "{key} is a setting of the topic, not of this program; give it as --config \
                     {key}={value}. No topic was created"
                )));
            }
        }
        let config = source.consumer_config()?;
        with_admin(config, async |admin| Ok(admin.create_topic(&topic).await?)).await
    }
}

impl Describe {
    pub(super) async fn run(self, hook: SharedHook) -> Outcome {
        let config = self.cluster.resolve(hook)?.consumer_config()?;
        let topics = with_admin(config, async |admin| self.read(admin).await).await?;
        output::print(match self.json {
            true => String::from_iter(topics.iter().map(|topic| format!("{}\n", json(topic)))),
            false => Vec::from_iter(topics.iter().map(text)).join("\n"),
        })
    }

    async fn read(&self, admin: &Admin) -> Outcome<Vec<TopicDescription>> {
        let names = if self.names.is_empty() { admin.topics().await? } else { self.names.clone() };
        Ok(try_join_all(names.iter().map(|name| admin.describe_topic(name))).await?)
    }
}

fn text(topic: &TopicDescription) -> String {
    let (name, count, factor) = (&topic.name, topic.partitions.len(), topic.replication_factor());
    let mut text =
        format!("{}: partitions {count}, replication factor {factor}\n", printable(name));
    for (key, value) in &topic.config {
        let _ = writeln!(text, "  {}={}", printable(key), printable(value));
    }
    let mut table = Table::new(["PARTITION", "LEADER", "REPLICAS", "IN-SYNC", "DOWN", "PROBLEM"]);
    for each in &topic.partitions {
        table.push([
            &each.partition,
            &or_dash(each.leader),
            &id_list(&each.replicas),
            &id_list(&each.in_sync),
            &id_list(&each.offline),
            &problem(each).unwrap_or_default(),
        ]);
    }
    format!("{text}{}", table.without_empty_columns())
}

fn json(topic: &TopicDescription) -> Value {
    let partitions = topic.partitions.iter().map(|each| {
        json!({
            "partition": each.partition,
            "leader": each.leader,
            "replicas": each.replicas,
            "in_sync": each.in_sync,
            "down": each.offline,
            "problem": problem(each),
        })
    });
    json!({"topic": topic.name, "config": topic.config, "partitions": partitions.collect::<Value>()})
}

fn problem(partition: &PartitionReplicas) -> Option<&'static str> {
    replica_problem(partition.leader, partition.is_under_replicated())
}

/// The mark of a partition that is not healthy.
pub(super) fn replica_problem(
    leader: Option<i32>,
    is_under_replicated: bool,
) -> Option<&'static str> {
    match leader {
        None => Some("no-leader"),
        Some(_) => is_under_replicated.then_some("under-replicated"),
    }
}
