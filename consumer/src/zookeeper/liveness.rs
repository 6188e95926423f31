use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::SessionEvent;

/// Whether a session can be trusted to still hold its nodes.
///
/// It can for two thirds of its timeout after a request that was answered. That leaves a third
/// for the record being processed before ZooKeeper may give the partition to someone else.
#[derive(Debug)]
pub(crate) struct Liveness {
    /// The session timeout that was asked for, or the one that a server granted if that is shorter.
    timeout: Mutex<Duration>,
    /// When the last answered heartbeat was sent; `None` once the session has ended.
    last_heartbeat: Mutex<Option<Instant>>,
    /// Follows the clock with a little delay, for callers who cannot afford to read it.
    is_doubted: AtomicBool,
}

impl Liveness {
    pub(crate) fn new(timeout: Duration) -> Self {
        let (timeout, last_heartbeat) = (Mutex::new(timeout), Mutex::new(Some(Instant::now())));
        Self { timeout, last_heartbeat, is_doubted: false.into() }
    }

    pub(super) fn timeout(&self) -> Duration {
        *self.timeout.lock()
    }

    /// Notes the timeout that a server granted. The servers of one ensemble may differ in it.
    pub(super) fn shorten_timeout(&self, granted: Duration) {
        let mut timeout = self.timeout.lock();
        *timeout = granted.min(*timeout);
    }

    /// Reads the clock, so it is right even just after the whole process was suspended.
    pub(crate) fn is_trusted(&self) -> bool {
        self.last_heartbeat.lock().is_some_and(|sent| Instant::now() < sent + self.trust_span())
    }

    #[inline]
    pub(crate) fn is_doubted(&self) -> bool {
        self.is_doubted.load(Relaxed)
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.last_heartbeat.lock().is_none()
    }

    pub(crate) fn heartbeat_interval(&self) -> Duration {
        (self.timeout() / 6).min(Duration::from_secs(1))
    }

    /// Notes the answer to a heartbeat, and returns an event if the session had been silent or has
    /// reconnected.
    pub(crate) fn note_heartbeat(
        &self,
        sent: Instant,
        has_reconnected: bool,
    ) -> Option<SessionEvent> {
        let mut last_heartbeat = self.last_heartbeat.lock();
        let silent_since = std::mem::replace(last_heartbeat.as_mut()?, sent);
        self.is_doubted.store(sent + self.trust_span() <= Instant::now(), Relaxed);
        let was_silent = silent_since.elapsed() > self.heartbeat_interval() * 2;
        (was_silent || has_reconnected).then_some(SessionEvent::Resumed { silent_since })
    }

    /// Keeps [`is_doubted`](Self::is_doubted) up to date, and returns once the session has been
    /// silent for twice its timeout and should be replaced. It waits that long because servers that
    /// were down themselves restart the session's timer.
    pub(crate) async fn watch(&self) {
        loop {
            let Some(last_heartbeat) = *self.last_heartbeat.lock() else { return };
            tokio::time::sleep_until(last_heartbeat + self.trust_span()).await;
            while !self.is_trusted() {
                self.is_doubted.store(true, Relaxed);
                let last_heartbeat = *self.last_heartbeat.lock();
                if last_heartbeat.is_none_or(|sent| sent.elapsed() >= self.timeout() * 2) {
                    return;
                }
                tokio::time::sleep(self.heartbeat_interval()).await;
            }
        }
    }

    pub(crate) fn end(&self) {
        *self.last_heartbeat.lock() = None;
        self.is_doubted.store(true, Relaxed);
    }

    fn trust_span(&self) -> Duration {
        self.timeout() * 2 / 3
    }
}
