//! How far each partition has been verified. It is kept in the source's ZooKeeper, in one node for
//! each topic, which `docs/formats.md` describes.

use std::collections::BTreeMap;
use std::ops::Range;

use kafka08_client::{Fingerprint, TopicPartition};
use serde::{Deserialize, Serialize};

use crate::CopyError;
use crate::clusters::{Clusters, RealClusters};
use crate::ends::Seen;
use crate::origin::TopicPair;
use crate::state::Creation;
use crate::target::TopicId;

const VERSION: u32 = 1;
const NODE: &str = "verified";
/// With this, the problems of a few thousand partitions fit into the node.
const MAX_PROBLEM_CHARS: usize = 300;
const MAX_PROBLEMS: usize = 100;

/// The target's records below one offset are a true copy of the source's below another.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) struct Verified {
    pub(crate) source: i64,
    /// The offsets that the target held.
    pub(crate) target: Range<i64>,
    pub(crate) records: u64,
    /// The last copy: its offset in the target, its offset in the source, and its hash.
    pub(crate) last: Option<(i64, i64, u64)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) whole_from: Option<i64>,
    /// When the source was first seen to reach that far, in milliseconds since the epoch.
    pub(crate) at: i64,
}

/// What is remembered of one topic, by partition.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) struct Remembered {
    pub(crate) partitions: BTreeMap<i32, Verified>,
    /// What has stopped a partition's mirror, or its verification.
    pub(crate) problems: BTreeMap<i32, String>,
}

#[derive(Deserialize, Serialize)]
struct Node {
    version: u32,
    topic_id: Option<TopicId>,
    incarnation: Creation,
    remembered: Remembered,
}

impl Verified {
    /// The partition as it was then.
    pub(crate) fn seen(&self) -> Seen {
        let last_copy = self.last.map(|(at, offset, hash)| (at, Fingerprint::new(offset, hash)));
        Seen { offsets: self.target.clone(), last_copy }
    }

    /// Whether it lies within what both sides hold, and neither has been truncated below it.
    pub(crate) async fn holds(
        &self,
        clusters: &impl Clusters,
        partition: &TopicPartition,
        (source_end, on_target): (i64, &Range<i64>),
    ) -> Result<bool, CopyError> {
        Ok(self.is_within(source_end, on_target)
            && self.seen().truncation(clusters, partition, on_target).await?.is_none())
    }

    /// The part of [`holds`](Self::holds) that reads no record.
    pub(crate) fn is_within(&self, source_end: i64, on_target: &Range<i64>) -> bool {
        (0..=source_end).contains(&self.source)
            && (0..=on_target.start).contains(&self.target.start)
            && (on_target.start..=on_target.end).contains(&self.target.end)
    }
}

impl Remembered {
    /// It is empty if either topic has been recreated since, or if the node cannot be interpreted.
    pub(crate) async fn read(clusters: &RealClusters, pair: &TopicPair) -> Result<Self, CopyError> {
        Ok(Self::read_with_version(clusters, pair).await?.0)
    }

    /// Applies `change` to what is stored. A failure is only logged, since the next verification then
    /// just reads more.
    pub(crate) async fn update(
        clusters: &RealClusters,
        pair: &TopicPair,
        change: impl Fn(&mut Self),
    ) {
        let path = clusters.history_path(&pair.source.topic, NODE);
        let update = async {
            loop {
                let (stored, version) = Self::read_with_version(clusters, pair).await?;
                let mut remembered = stored.clone();
                change(&mut remembered);
                if remembered == stored {
                    return Ok::<_, CopyError>(());
                }
                let (topic_id, incarnation) = (pair.target.id(), pair.source.incarnation);
                let node = Node { version: VERSION, topic_id, incarnation, remembered };
                let json = serde_json::to_vec(&node).expect("strings and numbers always serialize");
                if clusters.source.write_node(&path, &json, version).await?.is_some() {
                    return Ok(());
                }
            }
        };
        if let Err(error) = update.await {
            tracing::info!("{}: what was verified is not remembered: {error}", pair.source.topic);
        }
    }

    /// Notes a verification that found nothing.
    pub(crate) fn advance(&mut self, partition: i32, verified: Verified) {
        self.problems.remove(&partition);
        self.partitions.insert(partition, verified);
    }

    pub(crate) fn note_problem(&mut self, partition: i32, problem: &str) {
        if self.problems.len() < MAX_PROBLEMS {
            self.problems.insert(partition, format!("{problem:.MAX_PROBLEM_CHARS$}"));
        }
    }

    async fn read_with_version(
        clusters: &RealClusters,
        pair: &TopicPair,
    ) -> Result<(Self, Option<i32>), CopyError> {
        let path = clusters.history_path(&pair.source.topic, NODE);
        let (json, version) = clusters.source.read_node(&path).await?.unzip();
        let node = json.and_then(|json| serde_json::from_slice(&json).ok()).filter(|it: &Node| {
            (it.version, it.topic_id, it.incarnation)
                == (VERSION, pair.target.id(), pair.source.incarnation)
        });
        Ok((node.map(|it| it.remembered).unwrap_or_default(), version))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_stored_form_is_read_and_written() {
        let json = include_str!("../../fixtures/verified-v1.json").trim_end();
        let node: Node = serde_json::from_str(json).unwrap();
        let verified = &node.remembered.partitions[&0];
        assert_eq!((verified.source, &verified.target), (200, &(0..100)));
        assert_eq!(verified.seen().last_copy, Some((99, Fingerprint::new(199, 1234))));
        assert_eq!(serde_json::to_string(&node).unwrap(), json);
    }
}
