//! Each topic's partitions and their leaders, remembered until a request about the topic fails.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use kafka08_protocol::ErrorCode;
use kafka08_protocol::api::MetadataRequest;
use parking_lot::Mutex;
use tokio::sync::Mutex as AsyncMutex;
use tokio::time::Instant;

use super::Cluster;
use crate::{Address, Error, Metadata, Operation, Resource, TopicPartition};

/// One topic's metadata, as last learned from the brokers.
#[derive(Default)]
pub(crate) struct TopicLeaders {
    pub(crate) name: Arc<str>,
    latest: Mutex<Arc<Metadata>>,
    /// Read for every record, so it is kept outside the lock.
    partition_count: AtomicUsize,
    /// Held during a refresh, so that callers who need one at the same time share it. It holds the
    /// last outcome, with the time at which a success began or a failure ended.
    refreshed: AsyncMutex<Option<(Instant, Result<(), Error>)>>,
}

impl TopicLeaders {
    /// Requests the topic's metadata, unless that has been done after `since`. A broker may create
    /// the topic, unless the cluster is [a target](Cluster::for_target).
    pub(crate) async fn refresh(&self, cluster: &Cluster, since: Instant) -> Result<(), Error> {
        let mut refreshed = self.refreshed.lock().await;
        if let Some((_, outcome)) = refreshed.as_ref().filter(|(at, _)| *at > since) {
            return outcome.clone();
        }
        let (began, topics) = (Instant::now(), vec![self.name.to_string()]);
        let allow_auto_topic_creation = !cluster.0.is_target;
        let request = MetadataRequest { topics, allow_auto_topic_creation, ..<_>::default() };
        let outcome = cluster.ask_metadata_with(None, request).await;
        let outcome = outcome.and_then(|metadata| self.remember(Arc::new(metadata)));
        let at = if outcome.is_ok() { began } else { Instant::now() };
        refreshed.insert((at, outcome)).1.clone()
    }

    pub(crate) fn partition_count(&self) -> usize {
        self.partition_count.load(Relaxed)
    }

    pub(crate) fn leader(&self, partition: &TopicPartition) -> Result<Address, Error> {
        self.latest.lock().leader(partition)
    }

    pub(crate) fn may_be_replicated(&self, partition: &TopicPartition) -> bool {
        self.latest.lock().may_be_replicated(partition)
    }

    fn remember(&self, metadata: Arc<Metadata>) -> Result<(), Error> {
        let partition_count = metadata.partitions(&self.name)?.len();
        *self.latest.lock() = metadata;
        self.partition_count.store(partition_count, Relaxed);
        Ok(())
    }
}

/// These are for a [target](Self::for_target).
#[doc(hidden)]
impl Cluster {
    /// Fresh metadata for `topics`, with what this client may do to each. It creates none of them.
    pub async fn describe_topics(&self, topics: &[&str]) -> Result<Arc<Metadata>, Error> {
        let request = MetadataRequest {
            topics: topics.iter().map(|&topic| topic.to_owned()).collect(),
            empty_means_none: true,
            include_topic_operations: true,
            allow_auto_topic_creation: false,
        };
        self.retrying(|| async {
            for topic in topics {
                self.try_check_lookup(topic).await?;
            }
            let metadata = Arc::new(self.ask_metadata_with(None, request.clone()).await?);
            for &name in topics {
                let resource = Resource::Topic(name.to_owned());
                let code = metadata.listed(name).ok_or_else(|| resource.left_out())?.error;
                if code != ErrorCode::UNKNOWN_TOPIC_OR_PARTITION {
                    resource.check(Operation::Describe, code, None)?;
                    let _ = self.topic_leaders(name).remember(metadata.clone());
                }
            }
            Ok(metadata)
        })
        .await
    }

    /// Runs `request` against the partition's leader, with retries.
    pub async fn with_leader<T, F: Future<Output = Result<T, Error>>>(
        &self,
        partition: &TopicPartition,
        request: impl Fn(Address) -> F,
    ) -> Result<T, Error> {
        self.retrying(|| async {
            let outcome = request(self.try_leader(partition).await?).await;
            outcome.inspect_err(|_| self.forget_leaders(&partition.topic))
        })
        .await
    }

    /// The partition's leader, if it is remembered.
    pub fn remembered_leader(&self, partition: &TopicPartition) -> Option<Address> {
        self.topic_leaders(&partition.topic).leader(partition).ok()
    }

    /// Has the next request about `topic` look up its leaders again.
    pub fn forget_leaders(&self, topic: &str) {
        if let Some(leaders) = self.0.topics.lock().get(topic) {
            *leaders.latest.lock() = Arc::default();
        }
    }

    pub(super) async fn try_leader(&self, partition: &TopicPartition) -> Result<Address, Error> {
        let (leaders, asked) = (self.topic_leaders(&partition.topic), Instant::now());
        if let Ok(leader) = leaders.leader(partition) {
            return Ok(leader);
        }
        let refreshed = leaders.refresh(self, asked).await;
        refreshed.and_then(|()| leaders.leader(partition)).map_err(|error| match error {
            // A broker lists a new topic or partition only a moment later, so this is retriable.
            Error::UnknownTopic { .. } | Error::UnknownPartition { .. } => {
                Error::unanswered(partition)
            }
            Error::Refused { resource, code, .. } => {
                resource.refusal(Operation::Describe, code, None)
            }
            error => error,
        })
    }

    pub(crate) fn topic_leaders(&self, topic: &str) -> Arc<TopicLeaders> {
        let mut topics = self.0.topics.lock();
        topics.get(topic).cloned().unwrap_or_else(|| {
            let leaders = Arc::new(TopicLeaders { name: topic.into(), ..<_>::default() });
            topics.insert(leaders.name.clone(), leaders.clone());
            leaders
        })
    }
}
