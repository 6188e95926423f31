//! One member's process.

use std::future::poll_fn;
use std::ops::Range;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, ready};
use std::time::Duration;

use kafka08_client::{Fingerprint, RetryPolicy, Stall};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::SharedWorld;
use super::network::{Network, SOCKET_TIMEOUT};
use crate::copy::IsOwner;
use crate::copy::memory::{LookupLimit, Memory};
use crate::copy::partition::{Claim, Inbox, PartitionCopy, Shared};
use crate::copy::resume::{GroupPosition, Policy};
use crate::origin::Origins;

/// Dropping it kills the process.
pub(super) struct Member {
    process: Arc<Process>,
    _task: AbortOnDropHandle<()>,
}

struct Process {
    network: Network,
    shared: Shared,
    has_session: Arc<AtomicBool>,
    frozen_until: Mutex<Instant>,
    fetch: Mutex<Option<AbortOnDropHandle<()>>>,
}

impl Member {
    pub(super) fn claim(world: &SharedWorld, source: usize, policy: &Policy) -> Self {
        let shared = Shared {
            policy: policy.clone(),
            codec: None,
            // Its jitter is not seeded, so the pauses are too short to matter.
            retries: RetryPolicy::new(Duration::ZERO),
            // As by default, it is longer than followers take.
            socket_timeout: Duration::from_secs(30),
            origins: Origins::new(policy.skips_gaps),
            memory: Memory::new(1 << 20),
            lookups: LookupLimit::new(),
        };
        let process = Arc::new(Process {
            network: Network::new(world, source, true),
            shared,
            has_session: Arc::new(true.into()),
            frozen_until: Mutex::new(Instant::now()),
            fetch: Mutex::default(),
        });
        Self { _task: AbortOnDropHandle::new(tokio::spawn(process.clone().run())), process }
    }

    pub(super) fn freeze_for(&self, time: Duration) {
        *self.process.frozen_until.lock() = Instant::now() + time;
    }

    /// The process is not told, and goes on trying for as long as it is kept.
    pub(super) fn lose_session(self) -> Self {
        self.process.has_session.store(false, Relaxed);
        self
    }
}

impl Process {
    async fn run(self: Arc<Self>) {
        let network = &self.network;
        let mut copy =
            pin!(PartitionCopy::new(network, network, network, &*self, &self.shared).run());
        let mut thaw = pin!(sleep(Duration::ZERO));
        let unless_frozen = poll_fn(|cx| {
            let until = *self.frozen_until.lock();
            if until > Instant::now() {
                thaw.as_mut().reset(until);
                ready!(thaw.as_mut().poll(cx));
            }
            // A real member notices that it has lost its session, though not at once.
            if !self.has_session.load(Relaxed) && until.elapsed() > SOCKET_TIMEOUT {
                return Poll::Ready(None);
            }
            copy.as_mut().poll(cx).map(Some)
        });
        let error = unless_frozen.await;
        network.world.lock().refusals.extend(error.map(|error| (network.source, error)));
    }
}

impl Claim for Process {
    fn is_owner(&self) -> IsOwner {
        let has_session = self.has_session.clone();
        Arc::new(move || has_session.load(Relaxed))
    }

    fn group_position(&self) -> GroupPosition {
        self.network.group_position()
    }

    fn seek(&self, mut offset: i64, mut last: Option<Fingerprint>) -> Inbox {
        let (outbox, inbox) = mpsc::unbounded_channel();
        let Network { world, source, partition, .. } = self.network.clone();
        let memory = self.shared.memory.clone();
        let fetch = async move {
            while !outbox.is_closed() {
                let (fetched, pause) = {
                    let mut world = world.lock();
                    let count = world.rng.usize(1..8);
                    let fetched = world.sources[source].fetch(&partition, offset, last, count);
                    (fetched, world.rng.u64(1..2000))
                };
                match fetched {
                    Ok(None) => sleep(Duration::from_millis(pause)).await,
                    Ok(Some(chunk)) => {
                        (offset, last) = (chunk.offsets().end, chunk.fingerprint());
                        drop(outbox.send(Ok((chunk, memory.reserve(1)))));
                        sleep(Duration::from_millis(pause / 50)).await;
                    }
                    Err(error) => return drop(outbox.send(Err(error))),
                }
            }
        };
        *self.fetch.lock() = Some(AbortOnDropHandle::new(tokio::spawn(fetch)));
        inbox
    }

    fn suspend(&self) {
        self.fetch.lock().take();
    }

    fn advance(&self, next: i64) {
        if self.has_session.load(Relaxed) {
            self.network.world.lock().sources[self.network.source].group_offset = next;
        }
    }

    fn count(&self, _: Range<i64>, _: usize, _: usize) {}

    fn report_stall(&self, _: Option<Stall>) {}
}
