//! The limits that keep memory bounded however many partitions are copied.

use std::pin::pin;
use std::time::Duration;

use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;

const LOOKUPS_AT_ONCE: usize = 8;
/// A lookup that takes longer is waiting for a broker, and must not hold up other partitions.
const SLOW_LOOKUP: Duration = Duration::from_secs(1);

/// Counts the bytes that are read and not yet acknowledged by the target. Whoever reads the source
/// waits until they are below the limit. Reserving never waits, so it cannot block a partition
/// that could free memory by writing.
#[derive(Clone, Debug)]
pub(crate) struct Memory {
    used: watch::Sender<usize>,
    limit: usize,
}

/// Bytes that count until this is dropped.
#[derive(Debug)]
pub(crate) struct Reservation {
    bytes: usize,
    memory: Memory,
}

/// Lets a few partitions at a time look up where they go on, which reads a batch from each side.
#[derive(Debug)]
pub(crate) struct LookupLimit(Semaphore);

impl LookupLimit {
    pub(crate) fn new() -> Self {
        Self(Semaphore::new(LOOKUPS_AT_ONCE))
    }

    pub(crate) async fn run<F: Future>(&self, lookup: F) -> F::Output {
        let (permit, mut lookup) = (self.0.acquire().await, pin!(lookup));
        if let Ok(found) = timeout(SLOW_LOOKUP, &mut lookup).await {
            return found;
        }
        drop(permit);
        lookup.await
    }
}

impl Memory {
    pub(crate) fn new(limit: usize) -> Self {
        Self { used: watch::Sender::new(0), limit }
    }

    pub(crate) fn reserve(&self, bytes: usize) -> Reservation {
        self.used.send_modify(|used| *used += bytes);
        Reservation { bytes, memory: self.clone() }
    }

    /// Waits until less than the limit is reserved. It is safe to cancel.
    pub(crate) async fn wait_until_below_limit(&self) {
        // This holds the sender, so the wait cannot fail.
        let _ = self.used.subscribe().wait_for(|used| *used < self.limit).await;
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.memory.used.send_modify(|used| *used -= self.bytes);
    }
}
