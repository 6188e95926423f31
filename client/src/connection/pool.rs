//! The connections to one broker.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use scopeguard::ScopeGuard;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::quota::Throttles;
use super::{Connection, Versions};
use crate::{Address, ClientConfig, Error};

/// Which of the connections to a broker a request uses. Requests of one kind wait for each other.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ConnectionKind {
    Calls,
    /// Lookups of leaders and coordinators, while the `Calls` connections are busy. A Produce can
    /// occupy one for `request.timeout.ms` even on a healthy broker, if a replica is frozen.
    Lookups,
    /// A second attempt at a lookup, when the first has had no answer for a long time.
    RepeatedLookups,
    /// Produce requests with `acks=0`. They have their own connection because cancelling a call
    /// closes its connection, which would discard any of them that the broker has not read yet.
    WithoutReply,
    /// Requests that must not wait. Their caller limits their number.
    Immediate,
}

pub(crate) struct Pool {
    broker: Address,
    /// By [`ConnectionKind`].
    kinds: [Connections; 5],
    /// They are known only while a connection is open, since otherwise a restart would go unnoticed.
    versions: tokio::sync::Mutex<Weak<Versions>>,
    pub(crate) throttles: Arc<Throttles>,
}

struct Connections {
    free: Arc<Semaphore>,
    idle: Mutex<Vec<Connection>>,
}

/// A connection that goes back to its pool when dropped, unless a request on it has not finished.
pub(crate) type Pooled = ScopeGuard<Connection, Box<dyn FnOnce(Connection) + Send>>;

impl Pool {
    /// `calls` is how many calls, and how many lookups, the broker is sent at once.
    pub(crate) fn new(broker: Address, calls: usize) -> Self {
        let kinds = [calls, calls, 1, 1, Semaphore::MAX_PERMITS].map(|limit| Connections {
            free: Arc::new(Semaphore::new(limit)),
            idle: Mutex::default(),
        });
        Self { broker, kinds, versions: <_>::default(), throttles: Arc::default() }
    }

    /// Waits until a connection of this kind is free, and opens it if need be.
    pub(crate) async fn take(
        self: Arc<Self>,
        kind: ConnectionKind,
        config: &ClientConfig,
    ) -> Result<Pooled, Error> {
        let Connections { free, idle } = &self.kinds[kind as usize];
        let permit = free.clone().acquire_owned().await.expect("it is never closed");
        self.drop_stale(kind);
        let found = {
            let mut idle = idle.lock();
            idle.iter().rposition(|it| !it.is_muted()).map(|index| idle.remove(index))
        };
        let connection = match found {
            Some(connection) if !connection.has_expired() => connection,
            // An expired one stays open until then, which shows that the broker has not restarted.
            _ => self.open(config).await?,
        };
        let put_back = move |it: Connection| {
            self.kinds[kind as usize].idle.lock().extend((!it.is_mid_request).then_some(it));
            drop(permit);
        };
        Ok(scopeguard::guard(connection, Box::new(put_back)))
    }

    /// A new connection that knows the broker's versions. It does not go back to the pool.
    pub(crate) async fn open(&self, config: &ClientConfig) -> Result<Connection, Error> {
        let mut connection = Connection::open(&self.broker, config).await?;
        let (broker, after) = (self.broker.clone(), config.socket_timeout);
        let versions = timeout(after, self.versions_for(&mut connection, config));
        connection.versions = versions.await.map_err(|_| Error::Timeout { broker, after })??;
        connection.throttles = self.throttles.clone();
        Ok(connection)
    }

    /// The broker's versions, while a connection knows them.
    pub(crate) fn known_versions(&self) -> Option<Arc<Versions>> {
        self.versions.try_lock().ok()?.upgrade()
    }

    /// Whether a request of this kind would not have to wait.
    pub(crate) fn is_free(&self, kind: ConnectionKind) -> bool {
        self.kinds[kind as usize].free.available_permits() > 0
    }

    /// Drops the idle connections of this kind that the broker has closed. Returns whether there were any.
    pub(crate) fn drop_stale(&self, kind: ConnectionKind) -> bool {
        self.kinds[kind as usize].idle.lock().extract_if(.., Connection::is_stale).count() > 0
    }

    /// Probes on the `new` connection, unless another that is still open knows the versions.
    async fn versions_for(
        &self,
        new: &mut Connection,
        config: &ClientConfig,
    ) -> Result<Arc<Versions>, Error> {
        let mut known = self.versions.lock().await;
        for Connections { idle, .. } in &self.kinds {
            idle.lock().iter_mut().for_each(|connection| _ = connection.is_stale());
        }
        if let Some(versions) = known.upgrade().filter(|it| !it.is_outdated.load(Relaxed)) {
            return Ok(versions);
        }
        let versions = Arc::new(new.probe_versions(config).await?);
        *known = Arc::downgrade(&versions);
        Ok(versions)
    }
}
