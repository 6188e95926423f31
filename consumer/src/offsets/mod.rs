//! A group's stored offsets, in ZooKeeper, in Kafka, or in both.

mod coordinator;
mod fingerprint;
mod gap;
mod writer;

use std::sync::Arc;

pub(crate) use coordinator::Coordinator;
use kafka08_client::TopicPartition;
pub(crate) use writer::{Commit, OffsetWriter};

use crate::layout::{self, GroupPaths};
use crate::zookeeper::{Session, Watch};
use crate::{ConsumerConfig, Result};

/// Where one group keeps its offsets.
#[derive(Clone)]
pub(crate) struct OffsetStore {
    pub(crate) session: Arc<dyn Session>,
    pub(crate) paths: GroupPaths,
    uses_zookeeper: bool,
    coordinator: Option<Coordinator>,
}

/// What the stores hold for one partition.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Stored {
    in_kafka: Option<i64>,
    in_zookeeper: Option<i64>,
    /// The version of the offset node, if there is one.
    version: Option<i32>,
    /// The zxid of that node's last change.
    written: i64,
}

impl Stored {
    /// As in the JVM, the larger of the two wins.
    pub(crate) fn offset(self) -> Option<i64> {
        self.in_kafka.max(self.in_zookeeper)
    }

    /// How far the group had got in a topic that has been deleted. If a topic of the same name was
    /// created since, by the change `recreated`, only an offset older than that counts.
    pub(crate) fn before_deletion(self, recreated: Option<i64>) -> Option<i64> {
        match recreated {
            Some(zxid) => self.in_zookeeper.filter(|_| self.written < zxid),
            None => self.offset(),
        }
    }

    /// Whether the offset would skip records, and was stored before the change `zxid`.
    pub(crate) fn predates(self, zxid: i64) -> bool {
        self.written < zxid && self.in_zookeeper == self.offset() && self.offset() > Some(0)
    }
}

impl OffsetStore {
    pub(crate) fn new(
        session: Arc<dyn Session>,
        group: &str,
        config: &ConsumerConfig,
        coordinator: Option<Coordinator>,
    ) -> Self {
        let (paths, uses_zookeeper) = (GroupPaths::new(group), config.stores_in_zookeeper());
        Self { session, paths, uses_zookeeper, coordinator }
    }

    pub(crate) async fn read(&self, partition: &TopicPartition) -> Result<Stored> {
        let mut stored = Stored::default();
        if let Some(coordinator) = &self.coordinator {
            stored.in_kafka = coordinator.fetch(partition).await?;
        }
        let path = self.paths.offset(partition);
        if self.uses_zookeeper
            && let Some(node) = self.session.get(&path, Watch::No).await?
        {
            stored.in_zookeeper = layout::parse_offset(&path, &node.data)?;
            (stored.version, stored.written) = (Some(node.stat.version), node.stat.mzxid);
        }
        Ok(stored)
    }

    /// The same store without Kafka, which answers for no partition of a deleted topic.
    pub(crate) fn zookeeper_only(self) -> Self {
        Self { coordinator: None, ..self }
    }

    /// Writes with no fence, for an operator and a group that has no members.
    pub(crate) async fn overwrite(&self, partition: &TopicPartition, offset: i64) -> Result<()> {
        self.write_fingerprint(partition, None).await?;
        if let Some(coordinator) = &self.coordinator {
            coordinator.commit(partition, offset, None).await?;
        }
        if self.uses_zookeeper {
            self.session.put(&self.paths.offset(partition), offset.to_string().as_bytes()).await?;
        }
        Ok(())
    }
}
