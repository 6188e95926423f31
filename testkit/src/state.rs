//! All of a sandbox's state, under one lock, so that every request and every call is atomic.

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::sync::futures::Notified;

use crate::broker::{Cluster, Interceptor};
use crate::zookeeper::{Server, Tree};

#[derive(Debug)]
pub(crate) struct SandboxState {
    pub(crate) zookeeper: Server,
    pub(crate) cluster: Cluster,
    pub(crate) interceptor: Interceptor,
}

#[derive(Debug, Clone)]
pub(crate) struct SharedState(Arc<(Mutex<SandboxState>, Notify)>);

impl SharedState {
    pub(crate) fn new(state: SandboxState) -> Self {
        Self(Arc::new((Mutex::new(state), Notify::new())))
    }

    /// Runs `act`, and lets the watches and the controller react to what it did in ZooKeeper.
    pub(crate) fn with<T>(&self, act: impl FnOnce(&mut SandboxState) -> T) -> T {
        let state = &mut *self.0.0.lock();
        state.zookeeper.tree.now_ms = now_ms();
        let outcome = act(state);
        loop {
            let changes = state.zookeeper.take_changes();
            if changes.is_empty() {
                return outcome;
            }
            for change in &changes {
                state.cluster.observe(&mut state.zookeeper.tree, change);
            }
            // Every change of a leader or a topic shows in ZooKeeper.
            self.wake_fetches();
        }
    }

    /// As [`with`](Self::with), for a change to the cluster, which writes its znodes.
    pub(crate) fn with_cluster<T>(&self, act: impl FnOnce(&mut Cluster, &mut Tree) -> T) -> T {
        self.with(|state| act(&mut state.cluster, &mut state.zookeeper.tree))
    }

    /// Wakes the waiting Fetch requests, so that they check their partitions again.
    pub(crate) fn wake_fetches(&self) {
        self.0.1.notify_waiters();
    }

    /// Completes at the first `wake_fetches` after this call.
    pub(crate) fn woken(&self) -> Notified<'_> {
        self.0.1.notified()
    }
}

pub(crate) fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_millis() as i64)
}
