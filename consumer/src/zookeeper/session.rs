//! `zookeeper-async`, fenced in.
//!
//! Bare, that crate loses watches and credentials on a reconnect, opens a new session in silence
//! when the old one expires and replays abandoned writes into it, is slow to notice a dead link,
//! and cannot be stopped while it is disconnected. So each session has a thread and a runtime of
//! its own, and ending the session drops that runtime, with whatever the crate was doing.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::Duration;

use async_trait::async_trait;
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::{Notify, Semaphore, mpsc, oneshot};
use tokio::time::{Instant, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};
use zookeeper_async::{Acl, CreateMode, WatchedEvent, ZkError, ZkResult, ZkState, ZooKeeper};

use super::{Conflict, Hint, Hints, Kind, Liveness, Node, Session, Stat, Watch, Written};
use crate::{Error, NodeAcl, ZooKeeperConfig, layout};

/// The crate deadlocks when its queue of 64 requests is full as a ping falls due.
const MAX_IN_FLIGHT: usize = 32;
/// The crate's pause after a refused connection.
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// The crate has no pause for a server that accepts and hangs up, as one does during an election.
/// So while it is disconnected, its whole thread pauses this long whenever it would wait.
const BRAKE: Duration = Duration::from_millis(10);
const CLOSE_TIMEOUT: Duration = Duration::from_millis(500);

pub(super) struct GuardedSession {
    calls: mpsc::UnboundedSender<Call>,
    link: Arc<Link>,
    chroot: String,
    call_timeout: Duration,
    group_acl: NodeAcl,
    _stop: DropGuard,
}

type Call = Box<dyn FnOnce(Arc<ZooKeeper>) -> BoxFuture<'static, ()> + Send>;

/// What the session's thread shares with the crate's listener and with callers.
struct Link {
    liveness: Arc<Liveness>,
    is_down: AtomicBool,
    /// Counts the connections lost, so that each new one can be told from the last.
    generation: AtomicU64,
    /// The generation that is authenticated and may carry calls.
    ready_generation: AtomicU64,
    changed: Notify,
    stop: CancellationToken,
}

impl GuardedSession {
    /// Starts connecting, to the first of `addresses` and then to the others in turn.
    pub(super) fn start(
        addresses: &[SocketAddr],
        chroot: &str,
        config: &ZooKeeperConfig,
    ) -> Result<(Self, Hints), Error> {
        let link = Arc::new(Link {
            liveness: Arc::new(Liveness::new(config.session_timeout)),
            is_down: false.into(),
            generation: 1.into(),
            ready_generation: 0.into(),
            changed: Notify::new(),
            stop: CancellationToken::new(),
        });
        let (calls, queue) = mpsc::unbounded_channel();
        let (hint_sender, hints) = mpsc::unbounded_channel();
        let driver = Driver {
            link: link.clone(),
            servers: addresses.iter().map(SocketAddr::to_string).collect::<Vec<_>>().join(","),
            chroot: chroot.to_owned(),
            session_timeout: config.session_timeout,
            digest: config.credentials()?,
            hints: hint_sender,
        };
        let thread = thread::Builder::new().name("kafka08-zookeeper".to_owned());
        thread.spawn(|| driver.run(queue)).map_err(|error| Error::Thread(error.to_string()))?;
        let _stop = link.stop.clone().drop_guard();
        let (chroot, call_timeout) = (chroot.to_owned(), config.session_timeout);
        Ok((Self { calls, link, chroot, call_timeout, group_acl: config.acl, _stop }, hints))
    }

    /// Runs `call` on the session's thread, where a panic on a malformed reply harms nobody.
    async fn call<T: Send + 'static, F: Future<Output = ZkResult<T>> + Send>(
        &self,
        path: &str,
        call: impl FnOnce(Arc<ZooKeeper>, String) -> F + Send + 'static,
    ) -> Result<Written<T>, Error> {
        let (full_path, link) = (format!("{}{path}", self.chroot), self.link.clone());
        let (reply, answer) = oneshot::channel();
        let _ = self.calls.send(Box::new(move |client| {
            Box::pin(async move {
                // A write that its caller has given up on must not land at some later time.
                if !reply.is_closed() && !link.liveness.has_ended() {
                    let began_on = link.ready_generation.load(SeqCst);
                    let outcome = call(client, full_path).await;
                    let _ = reply.send((outcome, link.generation.load(SeqCst) != began_on));
                }
            })
        }));
        let path = path.to_owned();
        let Ok(Ok((outcome, was_cut))) = timeout(self.call_timeout, answer).await else {
            return Err(Error::ZooKeeperLost { path });
        };
        match outcome {
            Ok(value) => Ok(Ok(value)),
            Err(ZkError::NoNode) => Ok(Err(Conflict::NoNode)),
            Err(ZkError::NodeExists) => Ok(Err(Conflict::NodeExists)),
            Err(ZkError::BadVersion) => Ok(Err(Conflict::BadVersion)),
            // The crate may have sent it on the next connection, ahead of the credentials.
            Err(_) if was_cut => Err(Error::ZooKeeperLost { path }),
            Err(ZkError::NoAuth) => {
                let reason = "its ACL does not allow it; check zookeeper.digest".to_owned();
                Err(Error::ZooKeeperRefused { path, reason })
            }
            Err(
                ZkError::ConnectionLoss
                | ZkError::OperationTimeout
                | ZkError::SessionExpired
                | ZkError::SessionMoved,
            ) => Err(Error::ZooKeeperLost { path }),
            Err(other) => Err(Error::ZooKeeperRefused { path, reason: other.to_string() }),
        }
    }
}

#[async_trait]
impl Session for GuardedSession {
    async fn get(&self, path: &str, watch: Watch) -> Result<Option<Node>, Error> {
        let watch = watch == Watch::Yes;
        let read = self.call(path, move |zk, path| async move { zk.get_data(&path, watch).await });
        Ok(read.await?.ok().map(|(data, stat)| Node { data, stat: stat.into() }))
    }

    async fn exists(&self, path: &str, watch: Watch) -> Result<Option<Stat>, Error> {
        let watch = watch == Watch::Yes;
        let read = self.call(path, move |zk, path| async move { zk.exists(&path, watch).await });
        Ok(read.await?.ok().flatten().map(Stat::from))
    }

    async fn children(&self, path: &str, watch: Watch) -> Result<Vec<String>, Error> {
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

    async fn create(&self, path: &str, data: &[u8], kind: Kind) -> Result<Written<()>, Error> {
        let data = data.to_vec();
        let acl = match if layout::is_in_a_group(path) { self.group_acl } else { NodeAcl::Open } {
            NodeAcl::Open => Acl::open_unsafe().clone(),
            NodeAcl::Readable => [&Acl::creator_all()[..], Acl::read_unsafe()].concat(),
            NodeAcl::Private => Acl::creator_all().clone(),
        };
        let mode = match kind {
            Kind::Persistent => CreateMode::Persistent,
            Kind::Ephemeral => CreateMode::Ephemeral,
        };
        self.call(
            path,
            move |zk, path| async move { zk.create(&path, data, acl, mode).await.map(drop) },
        )
        .await
    }

    async fn set(
        &self,
        path: &str,
        data: &[u8],
        version: Option<i32>,
    ) -> Result<Written<i32>, Error> {
        let data = data.to_vec();
        self.call(path, move |zk, path| async move {
            Ok(zk.set_data(&path, data, version).await?.version)
        })
        .await
    }

    async fn delete(&self, path: &str, version: i32) -> Result<Written<()>, Error> {
        self.call(path, move |zk, path| async move { zk.delete(&path, Some(version)).await }).await
    }

    async fn close(&self) {
        let close = self.call("", |zk, _| async move { zk.close().await });
        let _ = timeout(CLOSE_TIMEOUT, close).await;
        self.link.end();
    }

    fn liveness(&self) -> &Arc<Liveness> {
        &self.link.liveness
    }
}

impl Link {
    fn is_ready(&self) -> bool {
        self.ready_generation.load(SeqCst) == self.generation.load(SeqCst)
    }

    fn end(&self) {
        self.liveness.end();
        self.stop.cancel();
    }

    /// Called by the crate before it acts on the change, so an expired session ends here before
    /// the crate can open another.
    fn on_state(&self, state: ZkState) {
        match state {
            ZkState::Connected => self.is_down.store(false, SeqCst),
            ZkState::Connecting => {
                self.is_down.store(true, SeqCst);
                self.generation.fetch_add(1, SeqCst);
            }
            _ => self.end(),
        }
        self.changed.notify_waiters();
    }

    async fn wait_until(&self, condition: impl Fn() -> bool) {
        loop {
            let changed = self.changed.notified();
            if condition() {
                return;
            }
            changed.await;
        }
    }
}

/// The session's thread.
struct Driver {
    link: Arc<Link>,
    servers: String,
    chroot: String,
    session_timeout: Duration,
    digest: Option<String>,
    hints: mpsc::UnboundedSender<Hint>,
}

impl Driver {
    fn run(self, calls: mpsc::UnboundedReceiver<Call>) {
        let link = self.link.clone();
        let brake = move || {
            if link.is_down.load(SeqCst) {
                thread::sleep(BRAKE);
            }
        };
        let mut builder = tokio::runtime::Builder::new_current_thread();
        if let Ok(runtime) = builder.enable_all().on_thread_park(brake).build() {
            runtime.block_on(async {
                tokio::select! {
                    biased;
                    () = self.link.stop.cancelled() => {}
                    () = self.link.liveness.watch() => {}
                    _ = self.serve(calls) => {}
                }
                self.link.end();
            });
        }
    }

    async fn serve(&self, calls: mpsc::UnboundedReceiver<Call>) -> ZkResult<()> {
        let (hints, chroot) = (self.hints.clone(), self.chroot.clone());
        // One watcher for all: the crate keeps per-call watchers for ever once a reconnect has
        // lost their watches. The chroot is ours too, as the crate mishandles watches on it.
        let watcher = move |event: WatchedEvent| {
            if let Some(path) = event.path.as_ref().and_then(|path| path.strip_prefix(&chroot)) {
                let _ = hints.send(Hint::Changed(path.to_owned()));
            }
        };
        let client = ZooKeeper::connect_with_retry_time(
            &self.servers,
            self.session_timeout,
            watcher,
            RETRY_PAUSE,
        )
        .await?;
        let link = self.link.clone();
        client.add_listener(move |state| link.on_state(state));
        let client = Arc::new(client);
        tokio::select! {
            biased;
            ended = self.keep_alive(&client) => ended,
            () = self.dispatch(&client, calls) => Ok(()),
        }
    }

    /// Sends heartbeats, and readies each new connection for calls.
    async fn keep_alive(&self, client: &ZooKeeper) -> ZkResult<()> {
        let link = &*self.link;
        loop {
            link.wait_until(|| !link.is_down.load(SeqCst)).await;
            let (generation, sent) = (link.generation.load(SeqCst), Instant::now());
            let was_ready = link.ready_generation.load(SeqCst);
            let beat = async {
                if let Some(digest) = self.digest.as_ref().filter(|_| was_ready != generation) {
                    client.add_auth("digest", digest.clone().into_bytes()).await?;
                }
                client.exists("/", false).await
            };
            match beat.await {
                Ok(_) => {
                    link.ready_generation.store(generation, SeqCst);
                    link.changed.notify_waiters();
                    let has_reconnected = was_ready != 0 && was_ready != generation;
                    if let Some(hint) = link.liveness.hear(sent, has_reconnected) {
                        let _ = self.hints.send(hint);
                    }
                }
                // There is no session worth saving yet, and the caller has other servers to try.
                Err(error) if was_ready == 0 => return Err(error),
                Err(_) => {}
            }
            let is_cut = link.wait_until(|| link.generation.load(SeqCst) != generation);
            let _ =
                tokio::time::timeout_at(sent + link.liveness.heartbeat_interval(), is_cut).await;
        }
    }

    /// Starts the calls in order, each once there is a connection and room for it.
    async fn dispatch(&self, client: &Arc<ZooKeeper>, mut calls: mpsc::UnboundedReceiver<Call>) {
        let in_flight = Arc::new(Semaphore::new(MAX_IN_FLIGHT));
        while let Some(call) = calls.recv().await {
            let permit = in_flight.clone().acquire_owned().await;
            self.link.wait_until(|| self.link.is_ready()).await;
            tokio::spawn(call(client.clone()).map(move |()| drop(permit)));
        }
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
    use kafka08_testkit::{Proxy, Sandbox};

    use super::*;

    /// The race is inside the crate, so the call stages it: a reconnect, and then a refusal.
    #[tokio::test]
    async fn a_refusal_counts_only_on_the_connection_that_the_call_began_on() {
        let sandbox = Sandbox::start().unwrap();
        let proxy = Arc::new(Proxy::start(sandbox.zookeeper()).unwrap());
        let config = ZooKeeperConfig::default().session_timeout(Duration::from_secs(30));
        let addresses = [proxy.address().parse().unwrap()];
        let (session, _hints) = GuardedSession::start(&addresses, "", &config).unwrap();
        let refusal = || ZkResult::<()>::Err(ZkError::NoAuth);

        let (link, cutter) = (session.link.clone(), proxy.clone());
        let overtaken = session.call("/node", move |_, _| async move {
            let generation = link.generation.load(SeqCst);
            cutter.cut();
            link.wait_until(|| link.generation.load(SeqCst) != generation).await;
            refusal()
        });
        assert!(matches!(overtaken.await, Err(Error::ZooKeeperLost { .. })));

        let undisturbed = session.call("/node", move |_, _| async move { refusal() });
        assert!(matches!(undisturbed.await, Err(Error::ZooKeeperRefused { .. })));
    }
}
