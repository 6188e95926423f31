//! ZooKeeper as the rest of this crate sees it. A session that has ended is never silently
//! replaced.

mod connect;
mod connection;
mod framed;
mod liveness;
mod loopback;
mod relay;
mod session;
#[cfg(test)]
mod tests;
mod wire;

use std::sync::Arc;

use async_trait::async_trait;
pub(crate) use connect::open;
use futures::future::try_join_all;
use kafka08_client::settings::{SettingError, Value};
use kafka08_client::{Address, ClientConfig};
pub(crate) use liveness::Liveness;
use tokio::sync::mpsc;
use tokio::time::Instant;

use crate::filter::OFFSETS_TOPIC;
use crate::{Error, Result, layout};

/// ZooKeeper hangs up on a request of 1 MiB.
pub(crate) const MAX_NODE_BYTES: usize = 1_000_000;

/// One session. Its calls take effect in the order they were made, and none does after it ends.
#[async_trait]
pub(crate) trait Session: Send + Sync {
    /// A missing node gets no watch.
    async fn get(&self, path: &str, watch: Watch) -> Result<Option<Node>>;

    /// A missing node gets a watch too.
    async fn exists(&self, path: &str, watch: Watch) -> Result<Option<Stat>>;

    /// Sorted. A missing node has none, and its watch fires when it is created.
    async fn children(&self, path: &str, watch: Watch) -> Result<Vec<String>>;

    async fn create(&self, path: &str, data: &[u8], kind: Kind) -> Result<Written<()>>;

    /// Returns the new version.
    async fn set(&self, path: &str, data: &[u8], version: Option<i32>) -> Result<Written<i32>>;

    async fn delete(&self, path: &str, version: i32) -> Result<Written<()>>;

    /// Ends the session, and with it its ephemeral nodes, without waiting for a silent server.
    async fn close(&self);

    /// The [`Stat::owner`] of its ephemeral nodes.
    fn id(&self) -> i64;

    fn liveness(&self) -> &Arc<Liveness>;
}

/// The outcome of a write that ZooKeeper answered.
pub(crate) type Written<T> = Result<T, Conflict>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Conflict {
    NoNode,
    NodeExists,
    BadVersion,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Watch {
    Yes,
    No,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Persistent,
    Ephemeral,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Node {
    pub(crate) data: Vec<u8>,
    pub(crate) stat: Stat,
}

/// When a node was created and last written. ZooKeeper numbers its transactions in order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stat {
    /// The transaction that created it.
    pub czxid: i64,
    /// The transaction that wrote it last.
    pub mzxid: i64,
    /// The time of its creation, in milliseconds since the epoch.
    pub ctime: i64,
    pub(crate) version: i32,
    /// The session that made an ephemeral node, or 0.
    pub(crate) owner: i64,
}

/// A notice that nodes may have changed. The channel that carries these closes when the session
/// ends.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum SessionEvent {
    /// A watch on this node fired.
    Changed(String),
    /// The session is heard from again. Any watch may have been lost, and any change missed.
    Resumed { silent_since: Instant },
}

pub(crate) type SessionEvents = mpsc::UnboundedReceiver<SessionEvent>;

impl dyn Session + '_ {
    /// Creates a node, and its missing parents as persistent nodes. Returns false if it exists.
    pub(crate) async fn create_all(&self, path: &str, data: &[u8], kind: Kind) -> Result<bool> {
        loop {
            match self.create(path, data, kind).await? {
                Err(Conflict::NoNode) => match path.rsplit_once('/') {
                    Some((parent, _)) if !parent.is_empty() => {
                        Box::pin(self.create_all(parent, b"", Kind::Persistent)).await?;
                    }
                    _ => return Err(Error::bad_node(path, "the chroot has been deleted")),
                },
                created => return Ok(created.is_ok()),
            }
        }
    }

    /// Writes a persistent node, whatever it held.
    pub(crate) async fn put(&self, path: &str, data: &[u8]) -> Result<()> {
        while self.set(path, data, None).await?.is_err()
            && !self.create_all(path, data, Kind::Persistent).await?
        {}
        Ok(())
    }

    /// Writes a persistent node if it has `version`, or with `None` if it is missing. Returns the new
    /// version, or `None` if it wrote nothing.
    pub(crate) async fn replace(
        &self,
        path: &str,
        data: &[u8],
        version: Option<i32>,
    ) -> Result<Option<i32>> {
        Ok(match version {
            Some(_) => self.set(path, data, version).await?.ok(),
            None => self.create_all(path, data, Kind::Persistent).await?.then_some(0),
        })
    }

    /// Deletes a node that has no children, if it exists.
    pub(crate) async fn remove(&self, path: &str) -> Result<()> {
        const ANY_VERSION: i32 = -1;
        self.delete(path, ANY_VERSION).await.map(drop)
    }

    /// Without this topic the brokers must not be asked for offsets. The question would make them
    /// create it, and before 0.8.2 they would hang up.
    pub(crate) async fn has_offsets_topic(&self) -> Result<bool> {
        Ok(self.exists(&layout::topic(OFFSETS_TOPIC), Watch::No).await?.is_some())
    }

    /// The children of `path` with their nodes, less any that vanish while they are read.
    pub(crate) async fn child_nodes(
        &self,
        path: &str,
        watch: Watch,
    ) -> Result<Vec<(String, Node)>> {
        let reads = self.children(path, watch).await?.into_iter().map(|name| async move {
            let node = self.get(&format!("{path}/{name}"), Watch::No).await?;
            Ok::<_, Error>(node.map(|node| (name, node)))
        });
        Ok(try_join_all(reads).await?.into_iter().flatten().collect())
    }

    /// The addresses at which `client` can reach the live brokers.
    pub(crate) async fn brokers(
        &self,
        client: &ClientConfig,
        watch: Watch,
    ) -> Result<Vec<Address>> {
        client.security.validate()?;
        let protocol = client.security.protocol_in_force();
        let nodes = self.child_nodes(layout::BROKER_IDS, watch).await?;
        let parse = |(id, node): &(String, Node)| {
            let path = format!("{}/{id}", layout::BROKER_IDS);
            layout::parse_broker(&path, &node.data, protocol).transpose()
        };
        let brokers: Vec<_> = nodes.iter().filter_map(parse).collect::<Result<_, _>>()?;
        if brokers.is_empty() && !nodes.is_empty() {
            let problem =
                format!("no broker has a {} listener; name one that they have", protocol.show());
            return Err(SettingError::new("security.protocol", problem).into());
        }
        Ok(brokers)
    }
}
