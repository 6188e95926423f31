//! Creating and growing topics, and reading settings.

use std::collections::BTreeMap;

use kafka08_client::hook::Action;
use kafka08_protocol::ErrorCode;
use kafka08_protocol::newer::api::{
    BROKER_RESOURCE, ConfigQuery, CreatableTopic, CreatePartitionsRequest, CreateTopicsRequest,
    DescribeConfigsRequest, DescribeConfigsResponse, GrownTopic, TOPIC_RESOURCE, TopicOutcome,
    TopicSetting,
};
use kafka08_protocol::newer::codes;

use super::{Operation, Resource, Target, TargetError};

/// A topic to create.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NewTopic {
    /// Its name.
    pub name: String,
    /// How many partitions it has.
    pub partitions: usize,
    /// Unset, the cluster's default applies, which needs Kafka 2.4.
    pub replication_factor: Option<i16>,
    /// The settings that differ from the cluster's defaults.
    pub config: BTreeMap<String, String>,
}

impl NewTopic {
    /// A topic with the cluster's defaults.
    pub fn new(name: impl Into<String>, partitions: usize) -> Self {
        Self { name: name.into(), partitions, replication_factor: None, config: BTreeMap::new() }
    }
}

impl Target {
    /// Creates a topic, or with `only_checks` asks whether that would succeed. Returns false if the
    /// topic exists. The brokers may list a new topic only a moment later.
    pub async fn create_topic(
        &self,
        topic: &NewTopic,
        only_checks: bool,
    ) -> Result<bool, TargetError> {
        self.check_access(Action::CreateTopic { topic: topic.name.clone() }).await?;
        let settings = topic.config.clone().into_iter();
        let creatable = CreatableTopic {
            name: topic.name.clone(),
            partitions: topic.partitions.try_into().unwrap_or(i32::MAX),
            replication_factor: topic.replication_factor.unwrap_or(-1),
            assignments: Vec::new(),
            config: settings.map(|(name, it)| TopicSetting { name, value: Some(it) }).collect(),
        };
        let (topics, timeout_ms) = (vec![creatable], self.broker_timeout_ms());
        let request = CreateTopicsRequest { topics, timeout_ms, validate_only: only_checks };
        self.retrying(|| async {
            let reply = self.0.connections.call(&self.try_controller().await?.1, &request).await?;
            has_changed(reply.topics, &topic.name, Operation::Create, codes::TOPIC_ALREADY_EXISTS)
        })
        .await
    }

    /// Gives a topic `total` partitions. Returns false if it has that many or more.
    pub async fn add_partitions(&self, topic: &str, total: usize) -> Result<bool, TargetError> {
        self.check_access(Action::CreateTopic { topic: topic.to_owned() }).await?;
        let partitions = total.try_into().unwrap_or(i32::MAX);
        let request = CreatePartitionsRequest {
            topics: vec![GrownTopic { name: topic.to_owned(), partitions, assignments: None }],
            timeout_ms: self.broker_timeout_ms(),
            validate_only: false,
        };
        self.retrying(|| async {
            let reply = self.0.connections.call(&self.try_controller().await?.1, &request).await?;
            has_changed(reply.topics, topic, Operation::Alter, codes::INVALID_PARTITIONS)
        })
        .await
    }

    /// All the settings in force for a topic, its own and the defaults.
    pub async fn topic_config(&self, topic: &str) -> Result<BTreeMap<String, String>, TargetError> {
        self.check_access(Action::DescribeTopic { topic: topic.to_owned() }).await?;
        let request = describe(TOPIC_RESOURCE, topic.to_owned());
        self.retrying(|| async {
            settings_in(self.0.connections.call_any(&request).await?, Resource::Topic(topic.into()))
        })
        .await
    }

    /// The settings in force for one of the brokers, without those that are secret.
    pub async fn broker_config(&self) -> Result<BTreeMap<String, String>, TargetError> {
        self.check_access(Action::DescribeBrokers).await?;
        self.retrying(|| async {
            let (id, broker) = self.try_controller().await?;
            let request = describe(BROKER_RESOURCE, id.to_string());
            settings_in(self.0.connections.call(&broker, &request).await?, Resource::Cluster)
        })
        .await
    }
}

/// `is_so_already` is the code with which the broker says that there is nothing to change.
fn has_changed(
    outcomes: Vec<TopicOutcome>,
    topic: &str,
    operation: Operation,
    is_so_already: ErrorCode,
) -> Result<bool, TargetError> {
    let resource = Resource::Topic(topic.to_owned());
    match outcomes.into_iter().find(|outcome| outcome.name == topic) {
        None => Err(resource.left_out()),
        Some(outcome) if outcome.error == is_so_already => Ok(false),
        Some(outcome) => resource.check(operation, outcome.error, outcome.message).map(|()| true),
    }
}

fn describe(resource_type: i8, name: String) -> DescribeConfigsRequest {
    let resources = vec![ConfigQuery { resource_type, name, keys: None }];
    DescribeConfigsRequest { resources, include_synonyms: false }
}

fn settings_in(
    mut reply: DescribeConfigsResponse,
    resource: Resource,
) -> Result<BTreeMap<String, String>, TargetError> {
    let described = reply.resources.pop().ok_or_else(|| resource.left_out())?;
    resource.check(Operation::DescribeConfigs, described.error, described.message)?;
    Ok(described.entries.into_iter().filter_map(|it| Some((it.name, it.value?))).collect())
}
