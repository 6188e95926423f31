//! Whose copy a topic of the target is.
//!
//! Offsets and records do not say that: two clusters can have equal records at one offset. So a
//! mirror records its source on the target before it writes, and every command checks that entry.

mod evidence;

use std::collections::BTreeSet;

use kafka08_client::TopicPartition;
use tokio::time::Instant;

use crate::CopyError;
use crate::clusters::Clusters;
use crate::copy::TargetTopics;
use crate::copy::batch::TopicRules;
use crate::shared_lookup::PerTopic;
use crate::state::{Entry, Fact, STATE_TOPIC, SourceTopic, TopicState};
use crate::target::TopicId;

/// Checks and records the origins of topics.
#[derive(Debug, Default)]
pub(crate) struct Origins {
    /// Whether the user accepts that the source has lost records.
    skips_gaps: bool,
    /// The topics that the user says are this source's copies, unless something shows otherwise.
    pub(crate) adopted: BTreeSet<String>,
    /// The two topics whose records were compared last, and the outcome.
    compared: PerTopic<Option<Compared>>,
    claims: PerTopic<Claims>,
}

type Compared = ((SourceTopic, TopicId), Result<(), CopyError>);

#[derive(Debug, Default)]
struct Claims {
    /// Whether the target has been seen without the topic.
    was_absent: bool,
    /// When the latest attempt to record the origin ended, and its outcome.
    latest: Option<(Instant, Result<(), CopyError>)>,
}

/// A source's topic and the target's topic that it is routed to, which is not another source's copy.
#[derive(Clone, Debug)]
pub(crate) struct TopicPair {
    pub(crate) source: SourceTopic,
    pub(crate) target: TopicState,
}

impl TopicPair {
    /// Fails if the target's topic is recorded as the copy of another. It reads no records.
    pub(crate) async fn read(clusters: &impl Clusters, topic: &str) -> Result<Self, CopyError> {
        if topic == STATE_TOPIC {
            return Err(CopyError::StateTopic);
        }
        let target = clusters.topic_state(topic).await?;
        let unknown = || kafka08_client::Error::unknown_topic(topic, std::iter::empty());
        let source = clusters.source_topic(topic).await?.ok_or_else(unknown)?;
        match &target.origin {
            Some(origin) if origin.is_same_as(&source) => {}
            Some(origin) if (origin.cluster, &origin.topic) == (source.cluster, &source.topic) => {
                return Err(CopyError::Recreated { topic: topic.to_owned() });
            }
            Some(origin) if origin.cluster == source.cluster => {
                return Err(CopyError::NameTaken {
                    topic: source.topic,
                    other: origin.topic.clone(),
                });
            }
            Some(origin) => {
                let (topic, zookeeper) = (topic.to_owned(), origin.zookeeper.clone());
                return Err(CopyError::OtherSource { topic, zookeeper });
            }
            None => {}
        }
        Ok(Self { source, target })
    }

    /// As [`read`](Self::read), but if no origin is recorded, it also fails if the histories show that
    /// the source's topic is newer than its copy, or if nothing shows that the copy is this source's.
    /// Records that differ are left for the caller to report.
    pub(crate) async fn read_for_comparing(
        clusters: &impl Clusters,
        topic: &str,
    ) -> Result<Self, CopyError> {
        let pair = Self::read(clusters, topic).await?;
        if pair.target.origin.is_none() {
            Box::pin(evidence::check_before_comparing(clusters, &pair)).await?;
        }
        Ok(pair)
    }

    pub(crate) fn check_not_cut_over(&self) -> Result<(), CopyError> {
        match self.target.cut_over {
            Some(_) => Err(CopyError::CutOver { topic: self.source.topic.clone() }),
            None => Ok(()),
        }
    }

    /// The offsets that the source holds, as far as they were copied before any cut-over.
    pub(crate) async fn source_offsets(
        &self,
        clusters: &impl Clusters,
        partition: &TopicPartition,
    ) -> Result<std::ops::Range<i64>, CopyError> {
        let held = clusters.source_offsets(partition).await?;
        let end = self.target.seal(partition).map_or(i64::MAX, |seal| seal.source);
        Ok(held.start.min(end)..held.end.min(end))
    }

    /// Reads both again, and fails unless they are still the same two topics. Whatever was read of
    /// them since this pair was read is then known to be about them.
    pub(crate) async fn confirm(&self, clusters: &impl Clusters) -> Result<Self, CopyError> {
        let now = Self::read(clusters, &self.source.topic).await?;
        match now.source.is_same_as(&self.source) && now.target.id() == self.target.id() {
            true => Ok(now),
            false => Err(CopyError::Replaced { topic: now.source.topic }),
        }
    }
}

impl Origins {
    pub(crate) fn new(skips_gaps: bool) -> Self {
        Self { skips_gaps, ..Self::default() }
    }

    /// Fails if the target's topic is the copy of another. If no origin is recorded, its records are
    /// compared with the source's. It changes nothing.
    pub(crate) async fn check(
        &self,
        clusters: &impl Clusters,
        topic: &str,
    ) -> Result<TopicPair, CopyError> {
        let pair = TopicPair::read(clusters, topic).await?;
        let (None, Some(id)) = (&pair.target.origin, pair.target.id()) else { return Ok(pair) };
        let (mut compared, both) = (self.compared.lock(topic).await, (pair.source.clone(), id));
        if let Some((_, outcome)) = compared.as_ref().filter(|(earlier, _)| *earlier == both) {
            return outcome.clone().map(|()| pair);
        }
        let is_adopting = self.adopted.contains(topic);
        let outcome =
            Box::pin(evidence::check(clusters, &pair, self.skips_gaps, is_adopting)).await;
        // Another member may have recorded the origin and begun to write meanwhile.
        let pair = pair.confirm(clusters).await?;
        if pair.target.origin.is_some() {
            return Ok(pair);
        }
        if !outcome.as_ref().is_err_and(CopyError::is_retriable) {
            *compared = Some((both, outcome.clone()));
        }
        outcome.map(|()| pair)
    }

    /// Makes sure that the target has `partition`, in a topic that is recorded as this source's copy.
    /// Another source's topic is refused before anything about it is changed.
    pub(crate) async fn claim(
        &self,
        clusters: &impl Clusters,
        topics: &impl TargetTopics,
        partition: &TopicPartition,
    ) -> Result<(TopicPair, TopicRules), CopyError> {
        let topic = &*partition.topic;
        // A round each to create the topic, record its origin, add partitions, and see all that done.
        for _ in 0..4 {
            let asked = Instant::now();
            let pair = self.check(clusters, topic).await?;
            pair.check_not_cut_over()?;
            if pair.target.topic.is_none() {
                self.claims.lock(topic).await.was_absent = true;
            }
            let rules = topics.prepare(partition).await?;
            match pair.target.id() {
                Some(id) if pair.target.origin.is_none() => {
                    self.record(clusters, pair, id, asked).await?;
                }
                _ if pair.target.has(partition) => return Ok((pair, rules)),
                _ => {}
            }
        }
        Err(CopyError::Unlisted { topic: topic.to_owned() })
    }

    /// Appends the origin, unless another partition has tried that since `asked`. If two sources
    /// append theirs, both then read that the first one counts.
    async fn record(
        &self,
        clusters: &impl Clusters,
        TopicPair { source, target }: TopicPair,
        id: TopicId,
        asked: Instant,
    ) -> Result<(), CopyError> {
        let topic = source.topic.clone();
        let mut claims = self.claims.lock(&topic).await;
        if let Some((_, outcome)) = claims.latest.as_ref().filter(|(at, _)| *at > asked) {
            return outcome.clone();
        }
        let append = async {
            if claims.was_absent && !target.is_created {
                clusters.add_to_state(&topic, &Entry::new(id, Fact::Created)).await?;
            }
            clusters.add_to_state(&topic, &Entry::new(id, Fact::Origin(source))).await
        };
        let outcome = append.await;
        claims.latest = Some((Instant::now(), outcome.clone()));
        outcome
    }
}
