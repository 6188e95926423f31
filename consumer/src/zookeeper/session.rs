//! A session whose calls go through `zookeeper-async`, and from there through the [`Relay`].
//!
//! Nothing stops that crate's tasks but the end of their runtime. So each session has a thread and
//! a runtime of its own, which also keep the heartbeats going while the application blocks.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::FutureExt;
use futures::future::BoxFuture;
use kafka08_client::{runtime, shutdown};
use tokio::sync::{Semaphore, mpsc, oneshot, watch};
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};
use zookeeper_async::{Acl, CreateMode, WatchedEvent, ZkError, ZkResult, ZooKeeper};

use super::framed::ConnectionError;
use super::relay::{Relay, Status};
use super::{
    Conflict, Kind, Liveness, Node, Session, SessionEvent, SessionEvents, Stat, Watch, Written,
    loopback,
};
use crate::{Error, NodeAcl, Result, ZooKeeperConfig, layout};

/// Limits the replies that are held, and the calls that one broken connection fails. It must stay
/// below 64: the crate deadlocks when its queue of that size is full as a ping falls due.
const MAX_IN_FLIGHT: usize = 32;

pub(super) struct GuardedSession {
    id: i64,
    calls: mpsc::UnboundedSender<Call>,
    status: Arc<Status>,
    chroot: String,
    call_timeout: Duration,
    group_acl: NodeAcl,
    _stop_on_drop: DropGuard,
}

type Call = Box<dyn FnOnce(Arc<ZooKeeper>) -> BoxFuture<'static, ()> + Send>;

impl GuardedSession {
    /// Opens a session on the first of `servers`. The others are for when that one fails.
    pub(super) async fn open(
        servers: &[SocketAddr],
        chroot: &str,
        digest: Option<&str>,
        config: &ZooKeeperConfig,
    ) -> Result<(Self, SessionEvents), ConnectionError> {
        let status = Arc::new(Status {
            liveness: Arc::new(Liveness::new(config.session_timeout)),
            is_connected: watch::Sender::new(false),
            corruption: None.into(),
            stop: CancellationToken::new(),
        });
        let (calls, queue) = mpsc::unbounded_channel();
        let (event_sender, session_events) = mpsc::unbounded_channel();
        let (report, opened) = oneshot::channel();
        let _stop_on_drop = status.stop.clone().drop_guard();
        let relay = Relay {
            status: status.clone(),
            servers: servers.to_vec(),
            digest: digest.map(str::to_owned),
            session_events: event_sender,
        };
        let serving = serve(relay, chroot.to_owned(), report, queue);
        let running = status.stop.clone().run_until_cancelled_owned(serving);
        runtime::spawn("kafka08-zookeeper", || running)?;
        let id = opened.await.map_err(|_| io::Error::other("the session's thread has died"))??;

        let (chroot, call_timeout) = (chroot.to_owned(), config.session_timeout);
        let group_acl = match config.acl {
            NodeAcl::Auto if digest.is_none() => NodeAcl::Open,
            chosen => chosen,
        };
        let session = Self { id, calls, status, chroot, call_timeout, group_acl, _stop_on_drop };
        Ok((session, session_events))
    }

    /// The ACL of a new node at `path`.
    async fn acl_for(&self, path: &str) -> Result<Written<Vec<Acl>>> {
        let parent = path.rsplit_once('/').map_or("", |(parent, _)| parent);
        Ok(Ok(match if layout::is_in_a_group(path) { self.group_acl } else { NodeAcl::Open } {
            NodeAcl::Open => Acl::open_unsafe().clone(),
            NodeAcl::Private => Acl::creator_all().clone(),
            // Whoever created the group has decided who else may join it.
            NodeAcl::Auto if layout::is_in_a_group(parent) => {
                let read = self.call(parent, |zk, path| async move { zk.get_acl(&path).await });
                return Ok(read.await?.map(|(acl, _)| inherited(acl)));
            }
            NodeAcl::Auto | NodeAcl::Readable => {
                [&Acl::creator_all()[..], Acl::read_unsafe()].concat()
            }
        }))
    }

    /// Runs `call` on the session's thread.
    async fn call<T: Send + 'static, F: Future<Output = ZkResult<T>> + Send>(
        &self,
        path: &str,
        call: impl FnOnce(Arc<ZooKeeper>, String) -> F + Send + 'static,
    ) -> Result<Written<T>> {
        let (full_path, liveness) = (format!("{}{path}", self.chroot), self.liveness().clone());
        let (reply, answer) = oneshot::channel();
        let _ = self.calls.send(Box::new(move |client| {
            Box::pin(async move {
                // A write that its caller has given up on must not land at some later time.
                if !reply.is_closed() && !liveness.has_ended() {
                    let _ = reply.send(call(client, full_path).await);
                }
            })
        }));
        let path = path.to_owned();
        let Ok(Ok(outcome)) = timeout(self.call_timeout, answer).await else {
            return Err(Error::ZooKeeperLost { path });
        };
        match outcome {
            Ok(value) => Ok(Ok(value)),
            Err(ZkError::NoNode) => Ok(Err(Conflict::NoNode)),
            Err(ZkError::NodeExists) => Ok(Err(Conflict::NodeExists)),
            Err(ZkError::BadVersion) => Ok(Err(Conflict::BadVersion)),
            Err(ZkError::NoAuth) => {
                let reason = crate::error::REFUSED_BY_ACL.to_owned();
                Err(Error::ZooKeeperRefused { path, reason })
            }
            Err(ZkError::ConnectionLoss | ZkError::OperationTimeout) => {
                Err(Error::ZooKeeperLost { path })
            }
            Err(other) => Err(match self.status.corruption.lock().clone() {
                Some((server, problem)) if other == ZkError::MarshallingError => {
                    Error::ZooKeeperCorrupt { server: server.to_string(), path, problem }
                }
                _ => Error::ZooKeeperRefused { path, reason: other.to_string() },
            }),
        }
    }
}

#[async_trait]
impl Session for GuardedSession {
    async fn get(&self, path: &str, watch: Watch) -> Result<Option<Node>> {
        let watch = watch == Watch::Yes;
        let read = self.call(path, move |zk, path| async move { zk.get_data(&path, watch).await });
        Ok(read.await?.ok().map(|(data, stat)| Node { data, stat: stat.into() }))
    }

    async fn exists(&self, path: &str, watch: Watch) -> Result<Option<Stat>> {
        let watch = watch == Watch::Yes;
        let read = self.call(path, move |zk, path| async move { zk.exists(&path, watch).await });
        Ok(read.await?.ok().flatten().map(Stat::from))
    }

    async fn children(&self, path: &str, watch: Watch) -> Result<Vec<String>> {
        let is_watched = watch == Watch::Yes;
        let read = move |zk: Arc<ZooKeeper>, path: String| async move {
            zk.get_children(&path, is_watched).await
        };
        loop {
            if let Ok(mut names) = self.call(path, read).await? {
                names.sort();
                return Ok(names);
            }
            // Only `exists` watches a node that is missing.
            if !is_watched || self.exists(path, watch).await?.is_none() {
                return Ok(Vec::new());
            }
        }
    }

    async fn create(&self, path: &str, data: &[u8], kind: Kind) -> Result<Written<()>> {
        let data = data.to_vec();
        let acl = match self.acl_for(path).await? {
            Ok(acl) => acl,
            Err(no_parent) => return Ok(Err(no_parent)),
        };
        let mode = match kind {
            Kind::Persistent => CreateMode::Persistent,
            Kind::Ephemeral => CreateMode::Ephemeral,
        };
        let created =
            self.call(path, move |zk, path| async move { zk.create(&path, data, acl, mode).await });
        Ok(created.await?.map(drop))
    }

    async fn set(&self, path: &str, data: &[u8], version: Option<i32>) -> Result<Written<i32>> {
        let data = data.to_vec();
        let written =
            self.call(path, move |zk, path| async move { zk.set_data(&path, data, version).await });
        Ok(written.await?.map(|stat| stat.version))
    }

    async fn delete(&self, path: &str, version: i32) -> Result<Written<()>> {
        self.call(path, move |zk, path| async move { zk.delete(&path, Some(version)).await }).await
    }

    async fn close(&self) {
        // The crate returns once it has sent the request, and the thread once that is answered.
        let close = async {
            let _ = self.call("", |zk, _| async move { zk.close().await }).await;
            self.status.stop.cancelled().await;
        };
        let _ = timeout(shutdown::ZOOKEEPER_CLOSE, close).await;
        self.liveness().end();
        self.status.stop.cancel();
    }

    fn id(&self) -> i64 {
        self.id
    }

    fn liveness(&self) -> &Arc<Liveness> {
        &self.status.liveness
    }
}

/// The ACL of a child of a node with `acl`. From ZooKeeper 3.4.14, a user without the permission to
/// administer a node sees its digests as `USER:x`, which would lock everyone out if they were copied.
fn inherited(mut acl: Vec<Acl>) -> Vec<Acl> {
    if acl.extract_if(.., |entry| entry.scheme == "digest" && entry.id.ends_with(":x")).count() > 0
    {
        acl.extend_from_slice(Acl::creator_all());
    }
    acl
}

/// Runs on the session's thread. `report` gets the session's id once that is open.
async fn serve(
    mut relay: Relay,
    chroot: String,
    report: oneshot::Sender<Result<i64, ConnectionError>>,
    mut calls: mpsc::UnboundedReceiver<Call>,
) {
    let session_events = relay.session_events.clone();
    // One watcher for all: the crate keeps per-call watchers for ever once a reconnect has
    // lost their watches. The chroot is ours too, as the crate mishandles watches on it.
    let watcher = move |event: WatchedEvent| {
        if let Some(path) = event.path.as_ref().and_then(|path| path.strip_prefix(&chroot)) {
            let _ = session_events.send(SessionEvent::Changed(path.to_owned()));
        }
    };
    let opening = async { Ok((relay.connect().await?, loopback::connect(watcher).await?)) };
    let (connection, (client, socket)) = match opening.await {
        Ok(opened) => opened,
        Err(fault) => return drop(report.send(Err(fault))),
    };
    let _ = report.send(Ok(connection.granted.id));

    let (client, in_flight) = (Arc::new(client), Arc::new(Semaphore::new(MAX_IN_FLIGHT)));
    let mut is_connected = relay.status.is_connected.subscribe();
    // Starts the calls in order, each once there is a connection and room for it.
    let dispatch = async move {
        while let Some(call) = calls.recv().await {
            let permit = in_flight.clone().acquire_owned().await;
            let _ = is_connected.wait_for(|&is_connected| is_connected).await;
            tokio::spawn(call(client.clone()).map(move |()| drop(permit)));
        }
    };
    tokio::select! {
        biased;
        () = relay.run(socket, connection) => {}
        () = dispatch => {}
    }
}

impl From<zookeeper_async::Stat> for Stat {
    fn from(stat: zookeeper_async::Stat) -> Self {
        let zookeeper_async::Stat { czxid, mzxid, ctime, version, ephemeral_owner, .. } = stat;
        Self { czxid, mzxid, ctime, version, owner: ephemeral_owner }
    }
}

#[cfg(test)]
mod tests {
    use kafka08_testkit::Sandbox;

    use super::*;

    async fn open(sandbox: &Sandbox) -> (GuardedSession, SessionEvents) {
        let config = ZooKeeperConfig::default().session_timeout(Duration::from_secs(30));
        let servers = [sandbox.zookeeper().parse().unwrap()];
        GuardedSession::open(&servers, "", None, &config).await.unwrap()
    }

    #[tokio::test]
    async fn a_panic_of_the_thread_ends_the_session_and_fails_its_calls() {
        let sandbox = Sandbox::start().unwrap();
        let (session, mut session_events) = open(&sandbox).await;
        session.calls.send(Box::new(|_| panic!("on purpose"))).unwrap();
        let waiting = session.get("/brokers", Watch::No).await;
        assert!(matches!(waiting, Err(Error::ZooKeeperLost { .. })), "{waiting:?}");
        assert_eq!(session_events.recv().await, None);
        assert!(session.liveness().has_ended() && !session.liveness().is_trusted());
    }

    /// Blocking the thread is what SIGSTOP does to it: no timer of its runtime can fire.
    #[tokio::test]
    async fn trust_ends_by_the_granted_timeout_even_while_the_thread_stands_still() {
        let granted = Duration::from_secs(2);
        let sandbox = Sandbox::builder().session_timeouts(granted..=granted).start().unwrap();
        let (session, _hints) = open(&sandbox).await;
        assert!(session.create("/mine", b"", Kind::Ephemeral).await.unwrap().is_ok());
        let (_resume, resumed) = std::sync::mpsc::channel::<()>();
        let stand_still = move |_| {
            resumed.recv().unwrap_err();
            std::future::ready(()).boxed()
        };
        session.calls.send(Box::new(stand_still)).unwrap();
        super::super::tests::until(|| sandbox.znode("/mine").is_none()).await;
        assert!(!session.liveness().is_trusted());
    }
}
