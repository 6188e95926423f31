//! Administering topics through the brokers: creating and growing them, their settings, and deleting
//! records. Each call is retried for `connect.timeout.ms`.

use std::collections::BTreeMap;

use kafka08_protocol::ErrorCode;
use kafka08_protocol::api::MetadataRequest;
use kafka08_protocol::later_api::{
    BROKER_RESOURCE, ConfigChange, ConfigChanges, ConfigQuery, CreatableTopic,
    CreatePartitionsRequest, CreateTopicsRequest, CreatedTopic, DeleteRecordsPartition,
    DeleteRecordsRequest, DescribeConfigsRequest, DescribeConfigsResponse, GrownTopic,
    IncrementalAlterConfigsRequest, SET_OPERATION, TOPIC_RESOURCE, TopicSetting,
};

use super::Cluster;
use crate::hook::Action;
use crate::{Address, Error, Operation, Resource, TopicPartition};

/// A topic to create.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicRequest {
    /// Its name.
    pub name: String,
    /// How many partitions it has.
    pub partitions: usize,
    /// Unset, the cluster's default applies.
    pub replication_factor: Option<i16>,
    /// The settings that differ from the cluster's defaults.
    pub config: BTreeMap<String, String>,
}

/// What the cluster says of a topic that it has checked and not created.
#[derive(Debug, Default)]
pub struct Preview {
    /// Unset if the cluster does not say.
    pub replication_factor: Option<i16>,
    /// All its settings, with the defaults.
    pub config: BTreeMap<String, String>,
}

impl TopicRequest {
    /// A topic with the cluster's defaults.
    pub fn new(name: impl Into<String>, partitions: usize) -> Self {
        Self { name: name.into(), partitions, replication_factor: None, config: BTreeMap::new() }
    }
}

#[doc(hidden)]
impl Cluster {
    /// Creates a topic, or with `only_checks` asks whether that would succeed. Returns false if the
    /// topic exists. The brokers may list a new topic only a moment later.
    pub async fn create_topic(
        &self,
        topic: &TopicRequest,
        only_checks: bool,
    ) -> Result<bool, Error> {
        Ok(self.send_create(topic, only_checks).await?.is_some())
    }

    /// What a topic would get from the cluster's defaults if it were created now.
    pub async fn preview_topic(&self, topic: &TopicRequest) -> Result<Preview, Error> {
        let Some(created) = self.send_create(topic, true).await? else {
            return Ok(Preview::default());
        };
        let settings = created.config.into_iter().flatten();
        Ok(Preview {
            replication_factor: Some(created.replication_factor).filter(|count| *count > 0),
            config: settings.filter_map(|it| Some((it.name, it.value?))).collect(),
        })
    }

    /// `None` if the topic exists.
    async fn send_create(
        &self,
        topic: &TopicRequest,
        only_checks: bool,
    ) -> Result<Option<CreatedTopic>, Error> {
        self.check_access(&Action::CreateTopic { topic: topic.name.clone() }).await?;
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
            let reply = self.call_newest(&self.try_controller().await?.1, &request).await?;
            let resource = Resource::Topic(topic.name.clone());
            match reply.topics.into_iter().find(|it| it.name == topic.name) {
                None => Err(resource.left_out()),
                Some(it) if it.error == ErrorCode::TOPIC_ALREADY_EXISTS => Ok(None),
                Some(it) => resource
                    .check(Operation::Create, it.error, it.message.clone())
                    .map(|()| Some(it)),
            }
        })
        .await
    }

    /// Gives a topic `total` partitions, or with `only_checks` asks whether that would succeed.
    /// Returns false if it has that many or more.
    pub async fn grow_topic(
        &self,
        topic: &str,
        total: usize,
        only_checks: bool,
    ) -> Result<bool, Error> {
        self.check_access(&Action::CreateTopic { topic: topic.to_owned() }).await?;
        let partitions = total.try_into().unwrap_or(i32::MAX);
        let request = CreatePartitionsRequest {
            topics: vec![GrownTopic { name: topic.to_owned(), partitions, assignments: None }],
            timeout_ms: self.broker_timeout_ms(),
            validate_only: only_checks,
        };
        self.retrying(|| async {
            let reply = self.call_newest(&self.try_controller().await?.1, &request).await?;
            let resource = Resource::Topic(topic.to_owned());
            match reply.topics.into_iter().find(|it| it.name == topic) {
                None => Err(resource.left_out()),
                Some(it) if it.error == ErrorCode::INVALID_PARTITIONS => Ok(false),
                Some(it) => resource.check(Operation::Alter, it.error, it.message).map(|()| true),
            }
        })
        .await
    }

    /// Sets some settings of a topic, or with `only_checks` asks whether that would succeed. The
    /// brokers may describe the new values only a moment later.
    pub async fn set_topic_config(
        &self,
        topic: &str,
        config: &BTreeMap<String, String>,
        only_checks: bool,
    ) -> Result<(), Error> {
        self.check_access(&Action::CreateTopic { topic: topic.to_owned() }).await?;
        let change =
            |(name, value)| ConfigChange { name, operation: SET_OPERATION, value: Some(value) };
        let (name, changes) = (topic.to_owned(), config.clone().into_iter().map(change).collect());
        let resources = vec![ConfigChanges { resource_type: TOPIC_RESOURCE, name, changes }];
        let request = IncrementalAlterConfigsRequest { resources, validate_only: only_checks };
        self.retrying(|| async {
            let mut reply = self.call_any_of(self.known_brokers(), None, &request).await?;
            let resource = Resource::Topic(topic.to_owned());
            let outcome = reply.resources.pop().ok_or_else(|| resource.left_out())?;
            resource.check(Operation::AlterConfigs, outcome.error, outcome.message)
        })
        .await
    }

    /// All the settings in force for a topic, its own and the defaults.
    pub async fn topic_config(&self, topic: &str) -> Result<BTreeMap<String, String>, Error> {
        self.check_access(&Action::DescribeTopic { topic: topic.to_owned() }).await?;
        let request = describe(TOPIC_RESOURCE, topic.to_owned());
        self.retrying(|| async {
            settings_in(
                self.call_any_of(self.known_brokers(), None, &request).await?,
                Resource::Topic(topic.into()),
            )
        })
        .await
    }

    /// The settings in force for one of the brokers, without those that are secret.
    pub async fn broker_config(&self) -> Result<BTreeMap<String, String>, Error> {
        self.check_access(&Action::DescribeBrokers).await?;
        self.retrying(|| async {
            let (id, broker) = self.try_controller().await?;
            let request = describe(BROKER_RESOURCE, id.to_string());
            settings_in(self.call_newest(&broker, &request).await?, Resource::Cluster)
        })
        .await
    }

    /// Deletes the records below the offset `before`, and returns the partition's first offset.
    pub async fn delete_records(
        &self,
        partition: &TopicPartition,
        before: i64,
    ) -> Result<i64, Error> {
        self.check_access(&Action::Write { topic: partition.topic.to_string() }).await?;
        let item = |partition, offset| DeleteRecordsPartition { partition, offset };
        let topics = TopicPartition::request([(partition, before)], item);
        let request = &DeleteRecordsRequest { topics, timeout_ms: self.broker_timeout_ms() };
        self.with_leader(partition, |leader| async move {
            let reply = self.call_newest(&leader, request).await?;
            let deleted = partition.answer_in(&reply.topics, |it| it.partition)?;
            Resource::Partition(partition.clone()).check(Operation::Delete, deleted.error, None)?;
            Ok(deleted.low_watermark)
        })
        .await
    }

    /// How long a broker may wait for other brokers. It must answer before the socket times out.
    pub fn broker_timeout_ms(&self) -> i32 {
        i32::try_from((self.config().socket_timeout * 2 / 3).as_millis()).unwrap_or(i32::MAX)
    }

    /// The broker that takes requests to change topics, and its id.
    async fn try_controller(&self) -> Result<(i32, Address), Error> {
        let no_topic = MetadataRequest { empty_means_none: true, ..<_>::default() };
        let metadata = self.ask_metadata_with(None, no_topic).await?;
        let found = metadata.controller().and_then(|it| Some((it.id, Address::of(it)?)));
        found.ok_or_else(|| Resource::Cluster.error(ErrorCode::BROKER_NOT_AVAILABLE))
    }
}

fn describe(resource_type: i8, name: String) -> DescribeConfigsRequest {
    let resources = vec![ConfigQuery { resource_type, name, keys: None }];
    DescribeConfigsRequest { resources, include_synonyms: false }
}

fn settings_in(
    mut reply: DescribeConfigsResponse,
    resource: Resource,
) -> Result<BTreeMap<String, String>, Error> {
    let described = reply.resources.pop().ok_or_else(|| resource.left_out())?;
    resource.check(Operation::DescribeConfigs, described.error, described.message)?;
    Ok(described.entries.into_iter().filter_map(|it| Some((it.name, it.value?))).collect())
}
