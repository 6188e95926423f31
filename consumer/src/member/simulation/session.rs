//! A client's side: calls that take time, stay in order, and sometimes lose their reply.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::ensemble::Ensemble;
use super::{SESSION_TIMEOUT, Shared, millis};
use crate::Error;
use crate::zookeeper::{
    Kind, Liveness, Node, Session, SessionEvent, SessionEvents, Stat, Watch, Written,
};

pub(super) const ANY_VERSION: i32 = -1;

struct SimulatedSession {
    id: i64,
    calls: mpsc::UnboundedSender<Call>,
    liveness: Arc<Liveness>,
}

/// Takes effect, and replies if it is told that the reply gets through.
type Call = Box<dyn FnOnce(&mut Ensemble, i64, bool) + Send>;

/// The connection: one task for each session.
struct Link {
    ensemble: Shared,
    id: i64,
    is_ours: bool,
    liveness: Arc<Liveness>,
    /// Keeps the client from learning of its expiry before it has reconnected.
    _hints: mpsc::UnboundedSender<SessionEvent>,
}

pub(super) fn open(
    ensemble: &Shared,
    member: &str,
    is_ours: bool,
) -> (Arc<dyn Session>, SessionEvents) {
    let (event_sender, session_events) = mpsc::unbounded_channel();
    let (calls, queue) = mpsc::unbounded_channel();
    let id = ensemble.lock().open(member, is_ours, event_sender.clone());
    let liveness = Arc::new(Liveness::new(SESSION_TIMEOUT));
    let link = Link {
        ensemble: ensemble.clone(),
        id,
        is_ours,
        liveness: liveness.clone(),
        _hints: event_sender,
    };
    tokio::spawn(async move {
        tokio::select! {
            biased;
            () = link.liveness.watch() => {}
            _ = link.serve(queue) => {}
        }
        link.liveness.end();
    });
    (Arc::new(SimulatedSession { id, calls, liveness }), session_events)
}

impl Link {
    /// Returns when the client learns that its session has expired.
    async fn serve(&self, mut calls: mpsc::UnboundedReceiver<Call>) -> Option<()> {
        let mut last_heartbeat = Instant::now();
        loop {
            let next_heartbeat = last_heartbeat + self.liveness.heartbeat_interval();
            let call = tokio::select! {
                biased;
                () = sleep_until(next_heartbeat) => None,
                Some(call) = calls.recv() => Some(call),
            };
            sleep(millis(0..4)).await;
            self.wait_out_cut(last_heartbeat + SESSION_TIMEOUT).await?;

            let mut ensemble = self.ensemble.lock();
            let loses_reply = self.is_ours && ensemble.has_faults && fastrand::u8(..50) == 0;
            if let Some(call) = call {
                call(&mut ensemble, self.id, !loses_reply);
            }
            let client = ensemble.sessions.get_mut(&self.id)?;
            if loses_reply {
                client.cut(Duration::ZERO);
            }
            if client.has_reconnected || next_heartbeat <= Instant::now() {
                last_heartbeat = Instant::now();
                let session_event = self
                    .liveness
                    .note_heartbeat(last_heartbeat, std::mem::take(&mut client.has_reconnected));
                session_event
                    .into_iter()
                    .for_each(|session_event| client.session_event(session_event));
            }
        }
    }

    async fn wait_out_cut(&self, expiry: Instant) -> Option<()> {
        loop {
            let until = self.ensemble.lock().sessions.get(&self.id)?.cut_until;
            if until <= Instant::now() {
                return Some(());
            }
            sleep_until(until.min(expiry)).await;
            if until >= expiry {
                self.ensemble.lock().close(self.id);
                sleep_until(until).await;
            }
        }
    }
}

impl SimulatedSession {
    async fn call<T: Send + 'static>(
        &self,
        path: &str,
        act: impl FnOnce(&mut Ensemble, i64, &str) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let ((reply, answer), owned) = (oneshot::channel(), path.to_owned());
        let _ = self.calls.send(Box::new(move |ensemble, session, is_answered| {
            let outcome = act(ensemble, session, &owned);
            if is_answered {
                let _ = reply.send(outcome);
            }
        }));
        let answer = timeout(SESSION_TIMEOUT, answer).await.ok().and_then(Result::ok);
        answer.ok_or_else(|| Error::ZooKeeperLost { path: path.to_owned() })
    }
}

#[async_trait]
impl Session for SimulatedSession {
    async fn get(&self, path: &str, watch: Watch) -> Result<Option<Node>, Error> {
        self.call(path, move |zk, id, path| zk.get(id, path, watch, false)).await
    }

    async fn exists(&self, path: &str, watch: Watch) -> Result<Option<Stat>, Error> {
        self.call(path, move |zk, id, path| Some(zk.get(id, path, watch, true)?.stat)).await
    }

    async fn children(&self, path: &str, watch: Watch) -> Result<Vec<String>, Error> {
        self.call(path, move |zk, id, path| zk.children(id, path, watch)).await
    }

    async fn create(&self, path: &str, data: &[u8], kind: Kind) -> Result<Written<()>, Error> {
        let data = data.to_vec();
        self.call(path, move |zk, id, path| zk.create(id, path, &data, kind)).await
    }

    async fn set(
        &self,
        path: &str,
        data: &[u8],
        version: Option<i32>,
    ) -> Result<Written<i32>, Error> {
        let data = data.to_vec();
        self.call(path, move |zk, id, path| zk.set(id, path, &data, version)).await
    }

    async fn delete(&self, path: &str, version: i32) -> Result<Written<()>, Error> {
        let version = Some(version).filter(|&version| version != ANY_VERSION);
        self.call(path, move |zk, _, path| zk.delete(path, version)).await
    }

    async fn close(&self) {
        let _ = self.call("/", |zk, id, _| zk.close(id)).await;
    }

    fn id(&self) -> i64 {
        self.id
    }

    fn liveness(&self) -> &Arc<Liveness> {
        &self.liveness
    }
}
