//! The real source: its topics, and each partition with its history.

use std::ops::Range;

use kafka08_client::{LossCause, PartitionReader, TopicPartition};
use kafka08_consumer::Subscription;

use super::Context;
use super::progress::Progress;
use crate::clusters::Clusters;
use crate::copy::resume::{Found, GroupPosition, find};
use crate::origin::TopicPair;
use crate::state::SourceTopic;
use crate::{CopyError, History, Refusal};

impl Context {
    /// The subscribed topics that the source has now, each with its partitions.
    pub(super) async fn source_topics(
        &self,
    ) -> Result<Vec<(String, Vec<TopicPartition>)>, CopyError> {
        let names = match &self.subscription {
            Subscription::Filter(filter, _) => {
                let mut names = self.admin.topics().await?;
                names.retain(|it| filter.allows(it, self.config.consumer.exclude_internal_topics));
                names
            }
            named => named.topic_names().map(str::to_owned).collect(),
        };
        let mut topics = Vec::new();
        for name in names {
            let partitions = self.admin.partitions(&name).await?;
            topics.push((name, partitions));
        }
        Ok(topics)
    }

    /// How far the group has mirrored `partition`, as this member knows or else as is committed.
    pub(super) async fn group_position(
        &self,
        partition: &TopicPartition,
    ) -> Result<GroupPosition, CopyError> {
        if let Some(Progress::Reached(next)) = self.progress.of(partition) {
            return Ok(GroupPosition { next, last: None });
        }
        let group = &self.shared.policy.group;
        let mut stored = self.admin.stored_offsets(group, std::slice::from_ref(partition)).await?;
        Ok(GroupPosition { next: stored.remove(partition).unwrap_or(0), last: None })
    }

    /// Sets to 0 those of the group's offsets in ZooKeeper that are older than `topic`.
    pub(super) async fn clear_earlier_offsets(&self, topic: &SourceTopic) -> Result<(), CopyError> {
        let folder = ["consumers", &self.shared.policy.group, "offsets", &topic.topic];
        for number in self.admin.node_children(&folder).await? {
            let path = [&folder[..], &[&number]].concat();
            // In this order, the write fails if the node has changed since it was found to be old.
            if let Some((_, version)) = self.admin.read_node(&path).await?
                && let Some(stat) = self.admin.node_stat(&path).await?
                && stat.mzxid < topic.incarnation.czxid
            {
                self.admin.write_node(&path, b"0", Some(version)).await?;
            }
        }
        Ok(())
    }

    /// Where a member that claimed `partition` of `pair` now would go on. It changes nothing.
    pub(super) async fn inspect(
        &self,
        pair: &TopicPair,
        partition: &TopicPartition,
    ) -> Result<Found, CopyError> {
        let group = self.group_position(partition).await?;
        find(&*self.clusters, pair, partition, &self.shared.policy, group).await
    }

    /// Reports that the source lost `offsets` before they were copied, and stores that for later
    /// runs. If it is cancelled, call it again.
    pub(super) async fn note_loss(&self, partition: TopicPartition, offsets: Range<i64>) {
        let lost = Refusal::Lost { offsets: offsets.clone() }.of(&partition);
        if self.progress.errors().iter().any(|known| known.to_string() == lost.to_string()) {
            return;
        }
        if let Err(error) = self.store_loss(&partition, offsets).await {
            tracing::error!("{partition}: later runs will not know of its loss: {error}");
        }
        self.progress.add_error(lost);
    }

    async fn store_loss(&self, of: &TopicPartition, offsets: Range<i64>) -> Result<(), CopyError> {
        loop {
            let stored = self.clusters.read_history(of).await?;
            let state = self.clusters.topic_state(&of.topic).await?;
            let new = || History::new(&self.shared.policy.group, offsets.start);
            let mut history = state.history(&stored).unwrap_or_else(new);
            history.topic_id = state.id();
            history
                .skip(offsets.clone(), LossCause::TruncatedOrTopicDeleted)
                .map_err(|it| it.of(of))?;
            if stored.history.as_ref() == Some(&history)
                || self.clusters.write_history(of, &history, stored.version).await?.is_some()
            {
                return Ok(());
            }
        }
    }

    pub(super) fn reader(
        &self,
        ranges: impl IntoIterator<Item = (TopicPartition, Range<i64>)>,
    ) -> Result<PartitionReader, CopyError> {
        let fetch = self.config.member_config().fetch;
        Ok(PartitionReader::new(self.admin.cluster().clone(), fetch, ranges)?)
    }
}
