//! The latest gap that a group has passed in each partition, kept in ZooKeeper.
//!
//! A member stores it before it commits past the gap, so that another member's drain does not take
//! that offset for records that were read. A group works without it, so ZooKeeper refusing the node,
//! as an ACL may, is a warning and not an error.

use kafka08_client::{Gap, LossCause, TopicPartition};
use serde::{Deserialize, Serialize};

use super::OffsetStore;
use super::fingerprint::warn_if_refused;
use crate::zookeeper::{Node, Watch};
use crate::{Error, Result, layout};

const VERSION: u32 = 1;

#[derive(Deserialize, Serialize)]
struct StoredGap {
    version: u32,
    topic: String,
    partition: i32,
    from: i64,
    to: i64,
    kind: Option<String>,
}

impl OffsetStore {
    /// The zxid at which a gap was last stored, or 0.
    pub(crate) async fn latest_gap_zxid(&self) -> Result<i64> {
        Ok(self.gap_nodes().await?.iter().map(|(_, node)| node.stat.mzxid).max().unwrap_or(0))
    }

    /// The gaps that were stored after `zxid`.
    pub(crate) async fn read_gaps(&self, zxid: i64) -> Result<Vec<Gap>> {
        let later = self.gap_nodes().await?.into_iter().filter(|(_, node)| node.stat.mzxid > zxid);
        later
            .map(|(name, node)| decode(&format!("{}/{name}", self.paths.gaps()), &node.data))
            .collect()
    }

    pub(super) async fn write_gap(&self, gap: &Gap) -> Result<()> {
        let TopicPartition { topic, partition } = gap.partition();
        let path = format!("{}/{topic}-{partition}", self.paths.gaps());
        warn_if_refused(self.session.put(&path, &encode(gap)).await)
    }

    async fn gap_nodes(&self) -> Result<Vec<(String, Node)>> {
        warn_if_refused(self.session.child_nodes(&self.paths.gaps(), Watch::No).await)
    }
}

fn encode(gap: &Gap) -> Vec<u8> {
    let (TopicPartition { topic, partition }, offsets) = (gap.partition(), gap.offsets());
    let kind = match gap.cause() {
        Some(LossCause::Deleted) => Some("deleted"),
        Some(LossCause::Corrupt) => Some("corrupt"),
        None => Some("diverged"),
        // No fetch meets these.
        Some(
            LossCause::Truncated
            | LossCause::TopicDeleted
            | LossCause::TruncatedOrTopicDeleted
            | LossCause::OffsetsReused
            | LossCause::LogDamaged
            | LossCause::TooLarge
            | LossCause::NullKey
            | LossCause::NotLoaded,
        ) => None,
    };
    let stored = StoredGap {
        version: VERSION,
        topic: topic.to_string(),
        partition: *partition,
        from: offsets.start,
        to: offsets.end,
        kind: kind.map(String::from),
    };
    serde_json::to_vec(&stored).expect("strings and numbers always serialize")
}

fn decode(path: &str, data: &[u8]) -> Result<Gap> {
    let StoredGap { version, topic, partition, from, to, kind } = layout::parse_json(path, data)?;
    let partition = TopicPartition::new(topic, partition);
    match (version, kind.as_deref()) {
        (VERSION, Some("deleted")) => Ok(Gap::loss(&partition, from..to, LossCause::Deleted)),
        (VERSION, Some("corrupt")) => Ok(Gap::loss(&partition, from..to, LossCause::Corrupt)),
        (VERSION, Some("diverged")) => Ok(Gap::divergence(&partition, from, to)),
        _ => Err(Error::bad_node(path, "a member has passed a gap of a kind that is not known")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_node_keeps_its_stored_form() {
        let stored = r#"{"version":1,"topic":"t","partition":3,"from":2,"to":6,"kind":"deleted"}"#;
        let gap = Gap::loss(&TopicPartition::new("t", 3), 2..6, LossCause::Deleted);
        assert_eq!(encode(&gap), stored.as_bytes());
        assert_eq!(decode("/path", stored.as_bytes()).unwrap(), gap);
        for (from, to) in [(":1,", ":2,"), ("deleted", "other"), ("}", "")] {
            assert!(decode("/path", stored.replace(from, to).as_bytes()).is_err(), "{to}");
        }
    }
}
