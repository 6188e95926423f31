//! Everything outside a member: ZooKeeper, the brokers and the hook.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use kafka08_client::Error::{BrokerTooOld, NotAuthorized, Refused};
use kafka08_client::hook::{Action, Grant};
use kafka08_client::retry::RetryState;
use kafka08_client::{Address, Cluster, TopicPartition};
use kafka08_protocol::ErrorCode;

use crate::offsets::Coordinator;
use crate::zookeeper::{self, Session, SessionEvents};
use crate::{ConsumerConfig, Error, Result};

#[async_trait]
pub(crate) trait Environment: Send + Sync {
    async fn open_session(&self) -> Result<(Arc<dyn Session>, SessionEvents)>;

    async fn held_offsets(&self, partition: &TopicPartition) -> Result<Range<i64>>;

    /// The partition's end. Unlike `held_offsets`, it retries by itself.
    async fn end_offset(&self, partition: &TopicPartition) -> Result<i64> {
        Ok(self.held_offsets(partition).await?.end)
    }

    /// The group's offset in Kafka, for a member that stores its own in ZooKeeper. It retries by
    /// itself, for `connect.timeout.ms`.
    async fn offset_in_kafka(&self, _: &TopicPartition) -> Result<Option<i64>> {
        Ok(None)
    }

    async fn authorize(&self, action: &Action) -> Result<Grant>;

    /// Whether `error` ends the member. `retry` holds the earlier failures of the same step.
    fn is_fatal(&self, error: &Error, retry: &mut RetryState) -> bool;

    fn set_brokers(&self, brokers: Vec<Address>);

    /// Present if offsets are stored in Kafka.
    fn coordinator(&self) -> Option<Coordinator>;
}

pub(crate) struct RealEnvironment {
    config: ConsumerConfig,
    cluster: Cluster,
    coordinator: Coordinator,
}

impl RealEnvironment {
    pub(crate) fn new(config: &ConsumerConfig, cluster: Cluster) -> Self {
        let coordinator = Coordinator::start(cluster.clone(), &config.group_id);
        Self { config: config.clone(), cluster, coordinator }
    }
}

#[async_trait]
impl Environment for RealEnvironment {
    async fn open_session(&self) -> Result<(Arc<dyn Session>, SessionEvents)> {
        zookeeper::open(&self.config.zookeeper).await
    }

    async fn held_offsets(&self, partition: &TopicPartition) -> Result<Range<i64>> {
        Ok(self.cluster.try_held_offsets(partition).await?)
    }

    async fn end_offset(&self, partition: &TopicPartition) -> Result<i64> {
        let held = self.cluster.held_offsets(std::slice::from_ref(partition)).await?;
        Ok(held.get(partition).map_or(0, |held| held.end))
    }

    async fn offset_in_kafka(&self, partition: &TopicPartition) -> Result<Option<i64>> {
        let client = self.cluster.config();
        let policy = client.retry_policy().time_limit(client.connect_timeout);
        let work = "look for the group's offsets in Kafka";
        match policy.run(work, Error::is_retriable, || self.coordinator.fetch(partition)).await {
            // This client could not have stored an offset there either.
            Err(Error::Client(BrokerTooOld { .. } | NotAuthorized { .. })) => Ok(None),
            Err(Error::Client(Refused { code: ErrorCode::UNSUPPORTED_VERSION, .. })) => Ok(None),
            Err(cause) => Err(Error::StartUnknown {
                group: self.config.group_id.clone(),
                cause: cause.into(),
            }),
            found => found,
        }
    }

    async fn authorize(&self, action: &Action) -> Result<Grant> {
        Ok(self.cluster.authorize(action).await?)
    }

    fn is_fatal(&self, error: &Error, retry: &mut RetryState) -> bool {
        match error {
            Error::Client(error) if is_unknown_to_brokers(error) => false,
            Error::Client(error) => self.cluster.is_fatal(error, retry),
            error => !error.is_retriable(),
        }
    }

    fn set_brokers(&self, brokers: Vec<Address>) {
        self.cluster.set_seeds(brokers);
    }

    fn coordinator(&self) -> Option<Coordinator> {
        self.config.stores_in_kafka().then(|| self.coordinator.clone())
    }
}

/// Whether the brokers' metadata lacks a topic or a partition.
///
/// For a member that is always retriable, since it reads only what ZooKeeper lists. The topic's only
/// replica may be down, or its deletion pending; once it is deleted, the member is told.
pub(crate) fn is_unknown_to_brokers(error: &kafka08_client::Error) -> bool {
    use kafka08_client::Error::{UnknownPartition, UnknownTopic};
    matches!(error, UnknownTopic { .. } | UnknownPartition { .. })
}
