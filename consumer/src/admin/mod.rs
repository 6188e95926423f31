//! Looking at and changing a cluster through ZooKeeper, without joining any group.

mod coordinated;
mod deleted_topics;
mod describe_topic;
mod drain;
mod find_offsets;
mod group_problem;
mod groups;
mod nodes;
mod offset_file;
mod offset_origin;
mod offsets_topic;
mod set_offsets;
mod topic_config;
mod topics;
mod unfinished_logs;
mod write_check;

use std::sync::Arc;

pub use coordinated::BrokerGeneration;
pub use describe_topic::{PartitionReplicas, TopicDescription};
pub use drain::{DrainProgress, DrainTarget, KnownPartition};
pub use find_offsets::FoundOffsets;
pub use group_problem::GroupProblem;
pub use groups::{GroupDescription, GroupMember, GroupPartition};
use kafka08_client::{Cluster, Settings};
pub use offset_file::{OffsetFile, OffsetFileError};
pub use offset_origin::OffsetOrigin;
pub use set_offsets::OffsetPlan;
use tokio::sync::Mutex;
pub use topics::NewTopic;
pub use unfinished_logs::Rewind;

use self::offsets_topic::OffsetsTopicIndex;
use crate::zookeeper::{self, Node, Session, Stat, Watch};
use crate::{ConsumerConfig, Error, Result};

/// Administers topics and groups. Clones share a session.
///
/// Retriable errors are retried for `connect.timeout.ms`.
#[derive(Clone, derive_more::Debug)]
#[debug("Admin({})", config.zookeeper.connect)]
pub struct Admin {
    config: Arc<ConsumerConfig>,
    /// For the steps of this type's calls, each of which asks the hook about its own action.
    cluster: Cluster,
    /// The same cluster for the application, whose lookups ask the hook.
    asking_cluster: Cluster,
    session: Arc<Mutex<Arc<dyn Session>>>,
    offsets_topic: Arc<Mutex<OffsetsTopicIndex>>,
    /// Whether offsets are also read and set in a store that `config` does not name.
    looks_in_both_stores: bool,
}

impl Admin {
    /// Connects to ZooKeeper. Of `config`, only the ZooKeeper, client and offset storage settings
    /// matter; it needs no group.
    ///
    /// Cancelling it leaves at most a session with no nodes, which expires.
    pub async fn connect(config: ConsumerConfig) -> Result<Self> {
        let config = config.capped();
        let (session, _) = zookeeper::open(&config.zookeeper).await?;
        let asking_cluster = Cluster::with_seeds(Vec::new(), config.client.clone());
        let cluster = asking_cluster.for_checked_action();
        let (config, session) = (Arc::new(config), Arc::new(Mutex::new(session)));
        let (offsets_topic, looks_in_both_stores) = (Arc::default(), true);
        let admin =
            Self { config, cluster, asking_cluster, session, offsets_topic, looks_in_both_stores };
        admin.refresh_brokers().await?;
        Ok(admin)
    }

    /// The cluster whose brokers are registered in this ZooKeeper.
    #[expect(clippy::misnamed_getters, reason = "the field `cluster` skips the hook")]
    pub fn cluster(&self) -> &Cluster {
        &self.asking_cluster
    }

    /// Ends the session at once, for all clones, rather than leaving it to time out.
    ///
    /// If it is cancelled, the session may be left to time out after all.
    pub async fn close(self) {
        self.session.lock().await.close().await;
    }

    async fn refresh_brokers(&self) -> Result<()> {
        let client = &self.config.client;
        let brokers =
            self.retrying(|session| async move { session.brokers(client, Watch::No).await });
        self.cluster.set_seeds(brokers.await?);
        Ok(())
    }

    async fn node(&self, path: &str) -> Result<Option<Node>> {
        self.retrying(|session| async move { session.get(path, Watch::No).await }).await
    }

    async fn stat(&self, path: &str) -> Result<Option<Stat>> {
        self.retrying(|session| async move { session.exists(path, Watch::No).await }).await
    }

    async fn children(&self, path: &str) -> Result<Vec<String>> {
        self.retrying(|session| async move { session.children(path, Watch::No).await }).await
    }

    /// Repeats `attempt` after retriable errors, with a new session if the old one has ended.
    async fn retrying<T, F: Future<Output = Result<T>>>(
        &self,
        attempt: impl Fn(Arc<dyn Session>) -> F,
    ) -> Result<T> {
        let client = &self.config.client;
        let policy = client.retry_policy().time_limit(client.connect_timeout);
        let attempt = &attempt;
        let in_session = || async move { attempt(self.session().await?).await };
        policy.run("complete an administrative call", Error::is_retriable, in_session).await
    }

    async fn session(&self) -> Result<Arc<dyn Session>> {
        let mut session = self.session.lock().await;
        if session.liveness().has_ended() {
            (*session, _) = zookeeper::open(&self.config.zookeeper).await?;
        }
        Ok(session.clone())
    }
}
