//! The node by which a group knows that a member's write-ahead log holds records that are committed
//! but not acknowledged. `docs/formats.md` describes it.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use kafka08_client::TopicPartition;
use serde::{Deserialize, Serialize};

use crate::layout::{self, GroupPaths};
use crate::zookeeper::{self, Kind, MAX_NODE_BYTES, Session, SessionEvents, Watch};
use crate::{ConsumerConfig, Error, Result, ResumeToken, ZooKeeperConfig};

const VERSION: u32 = 1;
/// How many of a log's partitions a message lists.
const MOST_SHOWN: usize = 10;

/// A write-ahead log that holds records which the group has committed, or is about to, and which
/// the application has not acknowledged.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UnfinishedLog {
    /// The first half of its batches' ids.
    pub name: String,
    /// The host on which it was last open.
    pub host: String,
    /// Its folder there.
    pub folder: String,
    /// Whether a running receiver has it open.
    pub is_open: bool,
    /// For each partition, a range that has all of those records.
    pub offsets: BTreeMap<TopicPartition, Range<i64>>,
    /// The czxid of each topic's node, which tells it from a later topic of the same name.
    pub(crate) topic_czxids: BTreeMap<Arc<str>, i64>,
}

#[derive(Deserialize, Serialize)]
struct Stored {
    version: u32,
    host: String,
    folder: String,
    topics: BTreeMap<Arc<str>, StoredTopic>,
}

#[derive(Deserialize, Serialize)]
struct StoredTopic {
    czxid: i64,
    partitions: BTreeMap<i32, [i64; 2]>,
}

/// Writes one log's node, for the receiver that has the log open.
///
/// It has a session of its own, because a receiver leaves its group before its last batches are
/// acknowledged, and the log must count as open until then.
#[doc(hidden)]
#[derive(derive_more::Debug)]
#[debug("LogNode({log:?})")]
pub struct LogNode {
    zookeeper: ZooKeeperConfig,
    group: String,
    log: UnfinishedLog,
    /// How far the log had got in each partition when it was opened. It is `None` once the node that
    /// an earlier run left has been compared with that.
    opened_at: Option<BTreeMap<TopicPartition, i64>>,
    connection: Option<Connection>,
}

struct Connection {
    session: Arc<dyn Session>,
    events: SessionEvents,
    /// As in a [`ResumeToken`].
    cluster: (i64, i64),
    /// Whether this session has created the ephemeral node that shows the log to be open.
    shows_open: bool,
}

impl UnfinishedLog {
    pub(crate) fn parse(name: &str, path: &str, data: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let bad = |problem| Error::bad_node(path, problem);
        let Versioned { version } = layout::parse_json(path, data)?;
        if version != VERSION {
            return Err(bad(format!("it has version {version}; use a newer kafka08")));
        }
        let Stored { host, folder, topics, .. } = layout::parse_json(path, data)?;
        let mut log = Self::empty(name, host, folder);
        for (topic, StoredTopic { czxid, partitions }) in topics {
            layout::check_name(&topic).map_err(bad)?;
            for (number, [start, end]) in partitions {
                if !(0..end).contains(&start) {
                    return Err(bad(format!("{start}..{end} is no range of offsets")));
                }
                log.offsets.insert(TopicPartition::new(topic.clone(), number), start..end);
            }
            log.topic_czxids.insert(topic, czxid);
        }
        Ok(log)
    }

    /// Makes the node show this. A log that holds nothing has no node.
    pub(crate) async fn store(&self, session: &dyn Session, paths: &GroupPaths) -> Result<()> {
        let path = paths.log(&self.name);
        if self.offsets.is_empty() {
            return session.remove(&path).await;
        }
        let data = self.to_bytes();
        if data.len() > MAX_NODE_BYTES {
            return Err(Error::Invalid(format!(
                "the log holds records of {} partitions, which are too many for one ZooKeeper node; \
                 share them among more members",
                self.offsets.len()
            )));
        }
        session.put(&path, &data).await
    }

    fn empty(name: &str, host: String, folder: String) -> Self {
        let (offsets, topic_czxids) = Default::default();
        Self { name: name.to_owned(), host, folder, is_open: false, offsets, topic_czxids }
    }

    fn to_bytes(&self) -> Vec<u8> {
        let mut topics = BTreeMap::new();
        for (TopicPartition { topic, partition }, offsets) in &self.offsets {
            let new =
                || StoredTopic { czxid: self.topic_czxids[topic], partitions: BTreeMap::new() };
            let stored = topics.entry(topic.clone()).or_insert_with(new);
            stored.partitions.insert(*partition, [offsets.start, offsets.end]);
        }
        let (host, folder) = (self.host.clone(), self.folder.clone());
        serde_json::to_vec(&Stored { version: VERSION, host, folder, topics })
            .expect("strings and numbers always serialize")
    }
}

impl fmt::Display for UnfinishedLog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the log in {:?} on the host {:?} holds", self.folder, self.host)?;
        for (index, (partition, offsets)) in self.offsets.iter().take(MOST_SHOWN).enumerate() {
            let comma = if index == 0 { "" } else { "," };
            write!(f, "{comma} offsets {} to {} of {partition}", offsets.start, offsets.end - 1)?;
        }
        match self.offsets.len().saturating_sub(MOST_SHOWN) {
            0 => Ok(()),
            more => write!(f, ", and records of {more} more partitions"),
        }
    }
}

impl LogNode {
    /// For the log `name` in `folder` on this host, which has received no record from the offsets
    /// `opened_at` on. It connects with the first write.
    pub fn new(
        config: &ConsumerConfig,
        name: &str,
        folder: &Path,
        opened_at: BTreeMap<TopicPartition, i64>,
    ) -> Self {
        let host = gethostname::gethostname().to_string_lossy().into_owned();
        let folder = std::path::absolute(folder).unwrap_or_else(|_| folder.to_owned());
        Self {
            zookeeper: config.zookeeper.clone(),
            group: config.group_id.clone(),
            log: UnfinishedLog::empty(name, host, folder.display().to_string()),
            opened_at: Some(opened_at),
            connection: None,
        }
    }

    /// Makes the node show `offsets`, except those that were read in another cluster or group. It
    /// does not retry, and is safe to cancel and to repeat.
    pub async fn write(
        &mut self,
        offsets: Vec<(TopicPartition, ResumeToken, Range<i64>)>,
    ) -> Result<()> {
        layout::check_name(&self.group).map_err(Error::Invalid)?;
        self.connection.take_if(|open| open.session.liveness().has_ended());
        let connection = match &mut self.connection {
            Some(connection) => connection,
            none => none.insert(Connection::open(&self.zookeeper).await?),
        };
        let (session, paths, log) =
            (&*connection.session, GroupPaths::new(&self.group), &mut self.log);
        if let Some(opened_at) = &self.opened_at {
            keep_what_the_log_lacks(session, &paths, &log.name, opened_at).await?;
            self.opened_at = None;
        }
        (log.offsets, log.topic_czxids) = Default::default();
        for (partition, token, offsets) in offsets {
            if (token.cluster, &token.group) == (connection.cluster, &self.group) {
                log.topic_czxids.insert(partition.topic.clone(), token.topic);
                log.offsets.insert(partition, offsets);
            }
        }
        if !connection.shows_open && !log.offsets.is_empty() {
            // The log is locked, so a node that is there already is of a session that has died.
            let path = paths.open_log(&log.name);
            while !session.create_all(&path, b"", Kind::Ephemeral).await? {
                session.remove(&path).await?;
            }
            connection.shows_open = true;
        }
        log.store(session, &paths).await
    }

    /// Waits until the session has ended, after which only another write shows the log to be open.
    /// It may be cancelled.
    pub async fn session_ended(&mut self) {
        if let Some(connection) = &mut self.connection {
            while connection.events.recv().await.is_some() {}
        }
        self.connection = None;
    }

    /// Shows that the log is no longer open.
    pub async fn close(self) {
        if let Some(connection) = self.connection {
            connection.session.close().await;
        }
    }
}

/// A log that was restored from an older copy, or has lost its end, lacks records that its node
/// names. Those get a node of their own, as a departed member's, before the log's is overwritten.
async fn keep_what_the_log_lacks(
    session: &dyn Session,
    paths: &GroupPaths,
    name: &str,
    opened_at: &BTreeMap<TopicPartition, i64>,
) -> Result<()> {
    let path = paths.log(name);
    let Some(node) = session.get(&path, Watch::No).await? else { return Ok(()) };
    let mut lacked =
        UnfinishedLog::parse(&format!("{name}-{}", node.stat.mzxid), &path, &node.data)?;
    lacked.offsets.retain(|partition, offsets| {
        offsets.start = offsets.start.max(opened_at.get(partition).copied().unwrap_or(0));
        !offsets.is_empty()
    });
    if lacked.offsets.is_empty() { Ok(()) } else { lacked.store(session, paths).await }
}

impl Connection {
    async fn open(config: &ZooKeeperConfig) -> Result<Self> {
        let (session, events) = zookeeper::open(config).await?;
        let brokers = session.exists(layout::BROKERS, Watch::No).await?.unwrap_or_default();
        Ok(Self { session, events, cluster: (brokers.czxid, brokers.ctime), shows_open: false })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STORED: &str = r#"{"version":1,"host":"worker-1","folder":"/data/out/.wal","topics":{"clicks":{"czxid":30,"partitions":{"0":[100,250],"3":[7,8]}}}}"#;

    #[test]
    fn the_node_keeps_its_stored_form() {
        let log = UnfinishedLog::parse("name", "/path", STORED.as_bytes()).unwrap();
        assert_eq!(
            log.to_string(),
            "the log in \"/data/out/.wal\" on the host \"worker-1\" holds offsets 100 to 249 of \
             clicks/0, offsets 7 to 7 of clicks/3"
        );
        assert_eq!(log.to_bytes(), STORED.as_bytes());
    }

    #[test]
    fn a_node_that_cannot_be_interpreted_is_an_error_that_names_it() {
        let changes = [
            (":1,", ":2,"),
            ("[7,8]", "[8,7]"),
            ("[7,8]", "[-1,8]"),
            ("clicks", "a/b"),
            ("}}}}", ""),
        ];
        for (from, to) in changes {
            let node = STORED.replace(from, to);
            let error = UnfinishedLog::parse("name", "/path", node.as_bytes()).unwrap_err();
            assert!(matches!(error, Error::BadNode { path, .. } if path == "/path"), "{node}");
        }
    }
}
