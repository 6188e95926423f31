//! What the mirror's decisions and checks ask of the two clusters. They ask only through
//! [`Clusters`], so the simulation runs the same code.

use std::collections::HashSet;
use std::ops::Range;
use std::time::Duration;

use kafka08_client::verify::SourceCursor;
use kafka08_client::{FetchConfig, Fingerprint, FingerprintCheck, TopicPartition};
use kafka08_consumer::{Admin, NodeStat};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::history::StoredHistory;
use crate::shared_lookup::{SharedLookup, ago};
use crate::source_records::SourceRecords;
use crate::state::{Creation, Entry, SourceTopic, StateTopic, TopicState};
use crate::target::{PartitionEnd, Target};
use crate::target_records::{TargetChunk, read_chunk};
use crate::topics::{SourceSettings, is_compacted};
use crate::{CopyError, History, Routes, SourceDefaults};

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

    /// The history of the topic that the target has now.
    async fn history(&self, of: &TopicPartition) -> Result<Option<History>, CopyError> {
        let stored = self.read_history(of).await?;
        Ok(self.topic_state(&of.topic).await?.history(&stored))
    }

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
    pub(crate) target: Target,
    pub(crate) state: StateTopic,
    pub(crate) source_defaults: Option<SourceDefaults>,
    /// The names that are asked for on the target.
    pub(crate) routes: Routes,
    /// The topics whose names on the target an origin has settled.
    routed: Mutex<HashSet<String>>,
    /// The name of the node under which the source keeps the histories for this target.
    target_node: String,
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
        let target = target.unrouted();
        let id = target.metadata(&[]).await?.cluster_id().unwrap_or_default().to_owned();
        let is_odd = |c: char| !c.is_ascii_alphanumeric() && c != '-';
        Ok(Self {
            source,
            fetch,
            state: StateTopic::new(target.clone()),
            target,
            source_defaults: None,
            routes: Routes::default(),
            routed: Mutex::default(),
            target_node: if id.is_empty() { "_".to_owned() } else { id.replace(is_odd, "_") },
            source_topics: <_>::default(),
            compacted: <_>::default(),
        })
    }

    /// The same clusters, whose source is read with `fetch`.
    pub(crate) fn fetching(&self, fetch: FetchConfig) -> Self {
        let (routed, source_topics, compacted) = Default::default();
        Self {
            source: self.source.clone(),
            target: self.target.clone(),
            state: self.state.clone(),
            source_defaults: self.source_defaults.clone(),
            routes: self.routes.clone(),
            target_node: self.target_node.clone(),
            fetch,
            routed,
            source_topics,
            compacted,
        }
    }

    /// The name that `group` has on the target, given the source's `topic` that it reads.
    pub(crate) async fn group_name(
        &self,
        routes: &Routes,
        topic: &SourceTopic,
        group: &str,
    ) -> Result<String, CopyError> {
        Ok(match routes.of(group) {
            Some(asked) => asked,
            None => self
                .state
                .group_name(topic.cluster, group)
                .await?
                .unwrap_or_else(|| group.to_owned()),
        })
    }

    /// Makes `target` know the name that `topic` has there. Reading the topic's state does that too.
    pub(crate) async fn find_route(&self, topic: &str) -> Result<(), CopyError> {
        if self.routed.lock().contains(topic) {
            return Ok(());
        }
        let source = match self.source_topic(topic).await? {
            Some(it) => Some((it.cluster, Some(it.incarnation))),
            None => self.source.node_stat(&["brokers"]).await?.map(|it| (creation(it), None)),
        };
        if self.state.find_route(topic, source, self.routes.of(topic)).await? {
            self.routed.lock().insert(topic.to_owned());
        }
        Ok(())
    }

    /// The path of a partition's history in ZooKeeper. Its parent holds the topic's note.
    pub(crate) fn history_path<'a>(&'a self, topic: &'a str, number: &'a str) -> [&'a str; 5] {
        ["kafka08", "mirror", &self.target_node, topic, number]
    }

    /// The partitions of `topic` that have a history.
    pub(crate) async fn histories_of(&self, topic: &str) -> Result<Vec<TopicPartition>, CopyError> {
        let names = self.source.node_children(&self.history_path(topic, "")[..4]).await?;
        let numbers = names.iter().filter_map(|name| name.parse().ok());
        Ok(numbers.map(|number| TopicPartition::new(topic, number)).collect())
    }

    /// The partitions that have a history, also those that the source no longer has.
    pub(crate) async fn all_histories(
        &self,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<Vec<TopicPartition>, CopyError> {
        let mut partitions = Vec::new();
        for topic in self.source.node_children(&self.history_path("", "")[..3]).await? {
            if is_wanted(&topic) {
                partitions.extend(self.histories_of(&topic).await?);
            }
        }
        partitions.sort();
        Ok(partitions)
    }
}

fn creation(stat: NodeStat) -> Creation {
    Creation { czxid: stat.czxid, ctime: stat.ctime }
}

// The largest futures are boxed, so that each partition's task stays small.
impl Clusters for RealClusters {
    type Records = SourceCursor;

    async fn source_topic(&self, topic: &str) -> Result<Option<SourceTopic>, CopyError> {
        let lookup = async {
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
        let lookup = async { Ok(is_compacted(&SourceSettings::read(self, topic).await?.config)) };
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
        let number = of.partition.to_string();
        let node = self.source.read_node(&self.history_path(&of.topic, &number)).await?;
        let (json, version) = node.unzip();
        let history = json.map(|json| History::from_json(&json)).transpose();
        Ok(StoredHistory { history: history.map_err(|bad| bad.of(of))?, version })
    }

    async fn history_written_at(&self, of: &TopicPartition) -> Result<Option<i64>, CopyError> {
        let number = of.partition.to_string();
        Ok(self.source.node_stat(&self.history_path(&of.topic, &number)).await?.map(|it| it.mzxid))
    }

    async fn write_history(
        &self,
        of: &TopicPartition,
        history: &History,
        version: Option<i32>,
    ) -> Result<Option<i32>, CopyError> {
        let (number, json) = (of.partition.to_string(), history.to_json());
        Ok(self.source.write_node(&self.history_path(&of.topic, &number), &json, version).await?)
    }

    async fn topic_state(&self, topic: &str) -> Result<TopicState, CopyError> {
        Box::pin(self.find_route(topic)).await?;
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
