//! The fingerprint of a group's last record in a partition, kept in ZooKeeper beside its offset.
//!
//! It lets the partition's next owner notice that the partition was truncated and written again
//! while nobody was reading. `docs/formats.md` describes the node. A group works without it, so
//! ZooKeeper refusing the node, as an ACL may, is a warning and not an error.

use kafka08_client::{Fingerprint, TopicPartition};
use serde::{Deserialize, Serialize};

use super::OffsetStore;
use crate::zookeeper::Watch;
use crate::{Error, Result};

const VERSION: u32 = 1;

#[derive(Deserialize, Serialize)]
struct Node {
    version: u32,
    /// A fingerprint says nothing about a later topic of the same name.
    topic_czxid: i64,
    offset: i64,
    /// In 16 hexadecimal digits, since many JSON readers round large numbers.
    hash: String,
}

impl OffsetStore {
    /// The stored fingerprint, if it belongs to the topic whose node has `topic_czxid`.
    pub(crate) async fn read_fingerprint(
        &self,
        partition: &TopicPartition,
        topic_czxid: i64,
    ) -> Result<Option<Fingerprint>> {
        let stored = self.read_any_fingerprint(partition).await?;
        Ok(stored.and_then(|(czxid, fingerprint)| (czxid == topic_czxid).then_some(fingerprint)))
    }

    /// The stored fingerprint, after the czxid of the topic that it belongs to.
    pub(crate) async fn read_any_fingerprint(
        &self,
        partition: &TopicPartition,
    ) -> Result<Option<(i64, Fingerprint)>> {
        let path = self.paths.fingerprint(partition);
        let node = warn_if_refused(self.session.get(&path, Watch::No).await)?;
        let Some(node) = node.filter(|node| !node.data.is_empty()) else { return Ok(None) };
        let stored = decode(&node.data);
        if stored.is_none() {
            tracing::warn!("ignoring the ZooKeeper node {path}, which holds no fingerprint");
        }
        Ok(stored)
    }

    /// Stores a fingerprint after the czxid of its topic, or with `None` clears the one that is stored.
    pub(super) async fn write_fingerprint(
        &self,
        partition: &TopicPartition,
        fingerprint: Option<(i64, Fingerprint)>,
    ) -> Result<()> {
        let path = self.paths.fingerprint(partition);
        warn_if_refused(match fingerprint {
            Some((topic_czxid, last)) => self.session.put(&path, &encode(topic_czxid, last)).await,
            None => self.session.set(&path, b"", None).await.map(drop),
        })
    }
}

pub(super) fn warn_if_refused<T: Default>(outcome: Result<T>) -> Result<T> {
    match outcome {
        Err(error @ Error::ZooKeeperRefused { .. }) => {
            static WARNED: std::sync::Once = std::sync::Once::new();
            WARNED.call_once(|| {
                tracing::warn!("a truncation between two runs may go unnoticed, as may a gap that another member \
                     passes: {error}");
            });
            Ok(T::default())
        }
        outcome => outcome,
    }
}

fn encode(topic_czxid: i64, fingerprint: Fingerprint) -> Vec<u8> {
    let (offset, hash) = (fingerprint.offset(), format!("{:016x}", fingerprint.hash()));
    let node = Node { version: VERSION, topic_czxid, offset, hash };
    serde_json::to_vec(&node).expect("numbers and a string are always valid JSON")
}

fn decode(data: &[u8]) -> Option<(i64, Fingerprint)> {
    let node = serde_json::from_slice::<Node>(data).ok();
    let node = node.filter(|node| node.version == VERSION && node.offset >= 0)?;
    let hash = u64::from_str_radix(&node.hash, 16).ok()?;
    Some((node.topic_czxid, Fingerprint::new(node.offset, hash)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_node_keeps_its_stored_form() {
        let stored = br#"{"version":1,"topic_czxid":30,"offset":19,"hash":"00000000000000ff"}"#;
        assert_eq!(encode(30, Fingerprint::new(19, 255)), stored);
        assert_eq!(decode(stored), Some((30, Fingerprint::new(19, 255))));
        assert_eq!(decode(&stored[..40]), None);
    }
}
