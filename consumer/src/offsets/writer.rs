//! Commits for one lease, fenced so that a former owner cannot overwrite its successor's.
//!
//! Every write to ZooKeeper names the version that it expects. A new owner writes once when it
//! claims, so from then on the former owner's version is wrong.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use kafka08_client::{Fingerprint, Gap, RetryPolicy, TopicPartition};
use parking_lot::Mutex;
use tokio::sync::Mutex as AsyncMutex;
use tokio::time::timeout;

use super::{OffsetStore, Stored};
use crate::zookeeper::Watch;
use crate::{ConsumerConfig, Error, Result};

/// What one commit stores.
pub(crate) struct Commit {
    pub(crate) offset: i64,
    /// The czxid of the topic's node and the last record before `offset`, if that is to be stored too.
    pub(crate) fingerprint: Option<(i64, Option<Fingerprint>)>,
    /// The latest gap that was handed out under the lease.
    pub(crate) gap: Option<Gap>,
}

pub(crate) struct OffsetWriter {
    store: OffsetStore,
    partition: TopicPartition,
    /// The version of the offset node, if there is one.
    version: Mutex<Option<i32>>,
    /// Held for the length of a commit, including its retries.
    committing: AsyncMutex<()>,
    /// What the stores are known to hold. Unknown while a write is under way, or after it failed.
    confirmed: Mutex<Option<i64>>,
    /// For snapshots, which would rather be a commit behind than unknown.
    last_confirmed: AtomicI64,
    /// The fingerprint that this writer last stored, if it has stored any.
    fingerprint: Mutex<Option<(i64, Option<Fingerprint>)>>,
    /// The gap that it last stored.
    gap: Mutex<Option<Gap>>,
    retry_policy: RetryPolicy,
    commit_timeout: Duration,
}

impl OffsetWriter {
    /// Stores `start` over `stored`, which was read after the claim. Returns `None` if someone has
    /// written since, so that `start` has to be worked out again.
    pub(crate) async fn fence(
        store: &OffsetStore,
        partition: &TopicPartition,
        stored: Stored,
        start: i64,
        config: &ConsumerConfig,
    ) -> Result<Option<Self>> {
        let mut writer = Self {
            store: store.clone(),
            partition: partition.clone(),
            version: Mutex::default(),
            committing: AsyncMutex::default(),
            confirmed: Mutex::new(Some(start)),
            last_confirmed: start.into(),
            fingerprint: Mutex::default(),
            gap: Mutex::default(),
            retry_policy: config.client.retry_policy().time_limit(config.commit_timeout),
            commit_timeout: config.commit_timeout,
        };
        if writer.store.uses_zookeeper {
            let Some(version) = writer.write_node(start, stored.version).await? else {
                return Ok(None);
            };
            *writer.version.get_mut() = Some(version);
        }
        if stored.in_kafka != Some(start) {
            writer.write_to_kafka(start).await?;
        }
        Ok(Some(writer))
    }

    pub(crate) fn has_stored(&self, offset: i64) -> bool {
        *self.confirmed.lock() == Some(offset)
    }

    pub(crate) fn last_confirmed(&self) -> i64 {
        self.last_confirmed.load(Relaxed)
    }

    /// Commits the offset that `done` returns. It is called only when earlier commits have
    /// finished, so commits that queue up all store the latest offset.
    pub(crate) async fn write(&self, done: impl Fn() -> Result<Commit>) -> Result<()> {
        let mut last_error =
            Error::CommitTimeout { partition: self.partition.clone(), after: self.commit_timeout };
        let is_retriable = |error: &Error| {
            last_error = error.clone();
            error.is_retriable()
        };
        let attempts = async {
            let _committing = self.committing.lock().await;
            let (work, done) = (format!("commit {}", self.partition), &done);
            let attempt = || async move { self.write_once(done()?).await };
            self.retry_policy.run(&work, is_retriable, attempt).await
        };
        let result = timeout(self.commit_timeout, attempts).await;
        result.unwrap_or(Err(last_error))
    }

    async fn write_once(&self, commit: Commit) -> Result<()> {
        let Commit { offset, fingerprint, gap } = commit;
        if let Some(gap) = gap.filter(|gap| self.gap.lock().as_ref() != Some(gap)) {
            self.store.write_gap(&gap).await?;
            *self.gap.lock() = Some(gap);
        }
        if !self.has_stored(offset) {
            *self.confirmed.lock() = None;
            // ZooKeeper first: its fence then shields Kafka too, which has none.
            if self.store.uses_zookeeper {
                self.write_to_zookeeper(offset).await?;
            }
        }
        // Even when unchanged, since Kafka forgets an offset a day after its last commit.
        self.write_to_kafka(offset).await?;
        *self.confirmed.lock() = Some(offset);
        self.last_confirmed.store(offset, Relaxed);
        if let Some((topic_czxid, last)) = fingerprint
            && *self.fingerprint.lock() != fingerprint
        {
            self.store.write_fingerprint(&self.partition, Some(topic_czxid).zip(last)).await?;
            *self.fingerprint.lock() = fingerprint;
        }
        Ok(())
    }

    async fn write_to_zookeeper(&self, offset: i64) -> Result<()> {
        let OffsetStore { session, paths, .. } = &self.store;
        loop {
            let version = *self.version.lock();
            if let Some(written) = self.write_node(offset, version).await? {
                *self.version.lock() = Some(written);
                return Ok(());
            }
            // Read the version before the owner. If the partition is still ours afterwards, that
            // version cannot have been written by a later owner.
            let current = session.exists(&paths.offset(&self.partition), Watch::No).await?;
            let owner = session.exists(&paths.owner(&self.partition), Watch::No).await?;
            if owner.is_none_or(|node| node.owner != session.id()) {
                return Err(Error::LeaseEnded { partition: self.partition.clone() });
            }
            *self.version.lock() = current.map(|node| node.version);
        }
    }

    /// Returns the node's new version, or `None` if it did not have the `expected` one.
    async fn write_node(&self, offset: i64, expected: Option<i32>) -> Result<Option<i32>> {
        let path = self.store.paths.offset(&self.partition);
        self.store.session.replace(&path, offset.to_string().as_bytes(), expected).await
    }

    async fn write_to_kafka(&self, offset: i64) -> Result<()> {
        let OffsetStore { session, coordinator: Some(coordinator), .. } = &self.store else {
            return Ok(());
        };
        coordinator.commit(&self.partition, offset, Some(session.liveness().clone())).await
    }
}
