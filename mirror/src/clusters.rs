//! What the mirror's decisions and checks ask of the two clusters. They ask only through
//! [`Clusters`], so the simulation runs the same code.

use std::ops::Range;
use std::time::Duration;

use kafka08_client::verify::SourceCursor;
use kafka08_client::{FetchConfig, Fingerprint, FingerprintCheck, TopicPartition};
use kafka08_consumer::{Admin, NodeStat};
use serde::Deserialize;
use tokio::time::Instant;

use crate::history::{HistoryStore, StoredHistory};
use crate::shared_lookup::{SharedLookup, ago};
use crate::source_records::SourceRecords;
use crate::state::{Creation, Entry, SourceTopic, StateTopic, TopicState};
use crate::target::{PartitionEnd, Target};
use crate::target_records::{TargetChunk, read_chunk};
use crate::topics::{SourceSettings, is_compacted};
use crate::{CopyError, History, SourceDefaults};

/// Brokers register with this version from 0.10.0.
const REGISTRATION_OF_0_10: i64 = 3;
/// For this long, the partitions of a topic share one look at its settings.
const MAX_SETTINGS_AGE: Duration = Duration::from_secs(2);

/// A source and a target. Each answer describes a moment after its question was asked, unless it
/// is about settings.
pub(crate) trait Clusters {
    type Records: SourceRecords;

    /// The source's topic called `topic`, if there is one.
    async fn source_topic(&self, topic: &str) -> Result<Option<SourceTopic>, CopyError>;

    async fn is_source_compacted(&self, topic: &str) -> Result<bool, CopyError>;

    async fn source_offsets(&self, of: &TopicPartition) -> Result<Range<i64>, CopyError>;

    fn source_records(&self, of: &TopicPartition, offsets: Range<i64>) -> Self::Records;

    async fn check_record(
        &self,
        of: &TopicPartition,
        record: Fingerprint,
    ) -> Result<FingerprintCheck, CopyError>;

    /// The stored history may be that of a deleted topic: see [`TopicState::history`].
    async fn read_history(&self, of: &TopicPartition) -> Result<StoredHistory, CopyError>;

    /// The ZooKeeper transaction that last wrote the history.
    async fn history_written_at(&self, of: &TopicPartition) -> Result<Option<i64>, CopyError>;

    /// Returns the new version, or `None` if the stored history no longer had `version`.
    async fn write_history(
        &self,
        of: &TopicPartition,
        history: &History,
        version: Option<i32>,
    ) -> Result<Option<i32>, CopyError>;

    async fn topic_state(&self, topic: &str) -> Result<TopicState, CopyError>;

    async fn add_to_state(&self, topic: &str, entry: &Entry) -> Result<(), CopyError>;

    async fn target_offsets(&self, of: &TopicPartition) -> Result<Range<i64>, CopyError>;

    async fn target_end(&self, of: &TopicPartition) -> Result<PartitionEnd, CopyError>;

    /// As [`read_chunk`].
    async fn read_target(
        &self,
        of: &TopicPartition,
        offsets: Range<i64>,
        max_bytes: usize,
    ) -> Result<TargetChunk, CopyError>;
}

#[derive(Debug)]
pub(crate) struct RealClusters {
    pub(crate) source: Admin,
    pub(crate) fetch: FetchConfig,
    pub(crate) histories: HistoryStore,
    pub(crate) target: Target,
    pub(crate) state: StateTopic,
    pub(crate) source_defaults: Option<SourceDefaults>,
    source_topics: SharedLookup<Result<Option<SourceTopic>, CopyError>>,
    compacted: SharedLookup<Result<bool, CopyError>>,
}

impl RealClusters {
    /// Checks that the target answers. It changes nothing.
    pub(crate) async fn open(
        source: Admin,
        target: Target,
        fetch: FetchConfig,
    ) -> Result<Self, CopyError> {
        let histories = HistoryStore::open(&source, &target).await?;
        let (state, (source_topics, compacted)) = (StateTopic::new(target.clone()), <_>::default());
        Ok(Self {
            source,
            fetch,
            histories,
            target,
            state,
            source_defaults: None,
            source_topics,
            compacted,
        })
    }

    pub(crate) async fn source_settings(&self, topic: &str) -> Result<SourceSettings, CopyError> {
        SourceSettings::read(&self.source, &self.histories, topic, self.source_defaults.as_ref())
            .await
    }

    /// Whether a broker of the source is Kafka 0.10 or later. It reads that from ZooKeeper, since
    /// asking an older broker for its versions makes it log an error.
    pub(crate) async fn is_source_from_0_10(&self) -> Result<bool, CopyError> {
        #[derive(Deserialize)]
        struct Registration {
            version: i64,
        }
        for broker in self.source.cluster().metadata().await?.brokers() {
            let node = self.source.read_node(&["brokers", "ids", &broker.id.to_string()]).await?;
            let found = node.and_then(|(json, _)| serde_json::from_slice(&json).ok());
            if found.is_some_and(|Registration { version }| version >= REGISTRATION_OF_0_10) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

// The largest futures are boxed, so that each partition's task stays small.
impl Clusters for RealClusters {
    type Records = SourceCursor;

    async fn source_topic(&self, topic: &str) -> Result<Option<SourceTopic>, CopyError> {
        let lookup = async {
            let creation = |stat: NodeStat| Creation { czxid: stat.czxid, ctime: stat.ctime };
            let path = ["brokers", "topics", topic];
            let (cluster, incarnation) =
                tokio::try_join!(self.source.node_stat(&path[..1]), self.source.node_stat(&path))?;
            Ok(cluster.zip(incarnation).map(|(cluster, incarnation)| SourceTopic {
                zookeeper: self.source.zookeeper_connect().to_owned(),
                cluster: creation(cluster),
                topic: topic.to_owned(),
                incarnation: creation(incarnation),
            }))
        };
        Box::pin(self.source_topics.get(topic, Instant::now(), lookup)).await
    }

    async fn is_source_compacted(&self, topic: &str) -> Result<bool, CopyError> {
        let lookup = async { Ok(is_compacted(&self.source_settings(topic).await?.config)) };
        Box::pin(self.compacted.get(topic, ago(MAX_SETTINGS_AGE), lookup)).await
    }

    async fn source_offsets(&self, of: &TopicPartition) -> Result<Range<i64>, CopyError> {
        let (cluster, is_retriable) = (self.source.cluster(), kafka08_client::Error::is_retriable);
        let policy = cluster.config().retry_policy().time_limit(cluster.config().connect_timeout);
        Ok(policy.run("find the offsets", is_retriable, || cluster.try_held_offsets(of)).await?)
    }

    fn source_records(&self, of: &TopicPartition, offsets: Range<i64>) -> SourceCursor {
        SourceCursor::new(self.source.cluster(), &self.fetch, of, offsets)
    }

    async fn check_record(
        &self,
        of: &TopicPartition,
        record: Fingerprint,
    ) -> Result<FingerprintCheck, CopyError> {
        Ok(self.source.cluster().check_fingerprint(of, record).await?)
    }

    async fn read_history(&self, of: &TopicPartition) -> Result<StoredHistory, CopyError> {
        self.histories.read(of).await
    }

    async fn history_written_at(&self, of: &TopicPartition) -> Result<Option<i64>, CopyError> {
        self.histories.written_at(of).await
    }

    async fn write_history(
        &self,
        of: &TopicPartition,
        history: &History,
        version: Option<i32>,
    ) -> Result<Option<i32>, CopyError> {
        self.histories.write(of, history, version).await
    }

    async fn topic_state(&self, topic: &str) -> Result<TopicState, CopyError> {
        Box::pin(self.state.read(topic)).await
    }

    async fn add_to_state(&self, topic: &str, entry: &Entry) -> Result<(), CopyError> {
        Box::pin(self.state.append(topic, entry)).await
    }

    async fn target_offsets(&self, of: &TopicPartition) -> Result<Range<i64>, CopyError> {
        Ok(self.target.held_offsets(of).await?)
    }

    async fn target_end(&self, of: &TopicPartition) -> Result<PartitionEnd, CopyError> {
        Ok(Box::pin(self.target.last_record(of)).await?)
    }

    async fn read_target(
        &self,
        of: &TopicPartition,
        offsets: Range<i64>,
        max_bytes: usize,
    ) -> Result<TargetChunk, CopyError> {
        Ok(Box::pin(read_chunk(&self.target, of, offsets, max_bytes)).await?)
    }
}
