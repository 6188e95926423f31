//! The last look that a drain takes at a partition, once every partition has reached its end.
//!
//! Copying the others can take hours. Meanwhile the target's topic may have been deleted, a failover
//! may have cut the partition's tail, and retention its start.

use std::ops::Range;

use kafka08_client::TopicPartition;

use super::resume::{Found, GroupPosition, Policy, Resume, find};
use super::tail::Tail;
use crate::clusters::Clusters;
use crate::ends::{expired_copies, first_record};
use crate::origin::TopicPair;
use crate::source_records::{SourceRecords, Unskipped};
use crate::state::SourceTopic;
use crate::{CopyError, Refusal};

/// What a partition held when a drain began.
#[derive(Clone, Debug)]
pub(crate) struct Owed {
    pub(crate) partition: TopicPartition,
    /// Its topic, unless that was deleted at once.
    pub(crate) topic: Option<SourceTopic>,
    pub(crate) offsets: Range<i64>,
}

impl Owed {
    /// Its topic on both sides, or `None` if the source has deleted it. The partitions of a topic can
    /// share this, provided that [`confirm_topic`](Self::confirm_topic) follows the last of them.
    pub(crate) async fn pair(
        &self,
        clusters: &impl Clusters,
    ) -> Result<Option<TopicPair>, CopyError> {
        let now = clusters.source_topic(&self.partition.topic).await?;
        match now.zip(self.topic.as_ref()).is_some_and(|(now, then)| now.is_same_as(then)) {
            true => TopicPair::read(clusters, &self.partition.topic).await.map(Some),
            false => Ok(None),
        }
    }

    /// Fails unless the target's topic is still that of `pair`.
    pub(crate) async fn confirm_topic(
        &self,
        clusters: &impl Clusters,
        pair: &TopicPair,
    ) -> Result<(), CopyError> {
        match clusters.topic_state(&self.partition.topic).await?.id() == pair.target.id() {
            true => Ok(()),
            false => Err(self.lost_from(self.offsets.start)),
        }
    }

    /// Fails unless the target has every record now, or the history lists it as skipped.
    pub(crate) async fn confirm(
        &self,
        clusters: &impl Clusters,
        pair: Option<&TopicPair>,
        policy: &Policy,
        group: GroupPosition,
    ) -> Result<(), CopyError> {
        let Self { partition, offsets, .. } = self;
        let Some(pair) = pair else { return self.confirm_without_source(clusters).await };
        if pair.target.origin.is_none() || !pair.target.has(partition) {
            return Err(self.lost_from(offsets.start));
        }
        let found = find(clusters, pair, partition, policy, group).await?;
        found.check(clusters, partition).await?;
        let Found { resume: Resume { next, pads, history, .. }, held, stored, .. } = found;
        // No member has seen a loss that is not stored, so it is new.
        let known = pair.target.history(&stored);
        if pads || known.is_none_or(|known| known.skipped != history.skipped) {
            return Err(self.lost_from(offsets.start));
        }
        if next < offsets.end {
            let source = clusters.source_records(partition, next..offsets.end.min(held.end));
            let mut source = Unskipped(source, Some(&history));
            let has_more = source.first_from(next).await?.is_some();
            if has_more || held.end < offsets.end || source.first_held() > next {
                return Err(self.lost_from(next));
            }
        }
        let mut begun_at = history.first_offset.min(held.start).min(offsets.end);
        if begun_at > offsets.start {
            // Behind a load, the history has only an upper bound.
            let on_target = clusters.target_offsets(partition).await?;
            let first = first_record(clusters, partition, on_target).await?;
            begun_at =
                first.and_then(|it| it.copy).map_or(begun_at, |it| begun_at.min(it.offset()));
        }
        if begun_at > offsets.start {
            return Err(self.refused(Refusal::BegunLate { offsets: offsets.start..begun_at }));
        }
        match expired_copies(clusters, partition, Some(&history), next).await? {
            Some(offsets) => Err(self.refused(Refusal::Expired { offsets })),
            None => Ok(()),
        }
    }

    /// The source has deleted the topic, so the target's end and the history must tell.
    async fn confirm_without_source(&self, clusters: &impl Clusters) -> Result<(), CopyError> {
        let Self { partition, topic, offsets } = self;
        if offsets.is_empty() {
            return Ok(());
        }
        let state = clusters.topic_state(&partition.topic).await?;
        let origins = state.origin.as_ref().zip(topic.as_ref());
        let history = state.history(&clusters.read_history(partition).await?);
        let is_its_copy = origins.is_some_and(|(origin, topic)| origin.is_same_as(topic));
        let Some(history) = history.filter(|it| is_its_copy && it.first_offset <= offsets.start)
        else {
            return Err(self.refused(Refusal::Lost { offsets: offsets.clone() }));
        };
        let tail = Tail::of(clusters.target_end(partition).await?);
        let Tail { end, last, .. } = tail.map_err(|refusal| self.refused(refusal))?;
        let after_last = last.copy().map_or(offsets.start, |record| record.offset() + 1);
        match history.after_skips(history.next_at(end).unwrap_or(0).max(after_last)) {
            next if next < offsets.end => {
                Err(self.refused(Refusal::Lost { offsets: next..offsets.end }))
            }
            _ => Ok(()),
        }
    }

    fn lost_from(&self, offset: i64) -> CopyError {
        self.refused(Refusal::LostSinceCopied { offset })
    }

    fn refused(&self, refusal: Refusal) -> CopyError {
        refusal.of(&self.partition)
    }
}

impl Found {
    /// Fails with the refusal, if there is one. It stores a truncation first, since an owner that has
    /// caught up may never look at its last record again.
    pub(crate) async fn check(
        &self,
        clusters: &impl Clusters,
        partition: &TopicPartition,
    ) -> Result<(), CopyError> {
        let Self { resume: Resume { history, .. }, refusal, stored, .. } = self;
        let Some(refusal) = refusal else { return Ok(()) };
        if stored.history.as_ref().is_some_and(|it| it.truncated != history.truncated) {
            clusters.write_history(partition, history, stored.version).await?;
        }
        Err(CopyError::Refused(partition.clone(), refusal.clone()))
    }
}
