//! Chooses which of the connections to a broker fetches a partition.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::mpsc;

use super::Shared;
use super::cursor::Cursor;
use super::shared::{BrokerWorkers, WorkerHandle};
use super::worker::{self, Role};
use crate::Address;

impl WorkerHandle {
    /// How many cursors it has.
    fn load(&self) -> usize {
        Arc::strong_count(&self.share) - 1
    }
}

impl Shared {
    /// Gives the cursor to that regular worker of `leader` which has the fewest.
    ///
    /// A broker answers the requests of a connection one at a time. If that worker is in a long
    /// poll, a new cursor would wait for up to `fetch.wait.max.ms`, so it goes to the catch-up
    /// worker first. A cursor that has failed does not, since the broker may limit connections.
    pub(super) fn send_to_worker(self: &Arc<Self>, mut cursor: Cursor, leader: Address) {
        cursor.require_check();
        let mut workers = self.workers.lock();
        let BrokerWorkers { regular, catch_up } = workers.entry(leader.clone()).or_default();
        // The partitions of a worker that has died have failed, but later ones get a new worker.
        regular.retain(|worker| !worker.arrivals.is_closed());
        catch_up.take_if(|worker| worker.arrivals.is_closed());
        if regular.len() < self.config.connections && regular.iter().all(|it| it.load() > 0) {
            regular.push(self.start_worker(&leader, Role::Regular));
        }
        let mut worker = regular.iter().min_by_key(|it| it.load()).expect("there is a connection");
        if cursor.is_new && worker.is_long_polling.load(Relaxed) {
            worker = catch_up.get_or_insert_with(|| self.start_worker(&leader, Role::CatchUp));
        }
        cursor.worker_share = Some(worker.share.clone());
        // If this fails the cursor is dropped, which its `unpack` task reports.
        let _ = worker.arrivals.send(cursor);
    }

    fn start_worker(self: &Arc<Self>, broker: &Address, role: Role) -> WorkerHandle {
        let (sender, arrivals) = mpsc::unbounded_channel();
        let is_long_polling = Arc::new(AtomicBool::new(false));
        let (shared, broker) = (self.clone(), broker.clone());
        self.spawn(worker::run(shared, broker, role, is_long_polling.clone(), arrivals));
        WorkerHandle { arrivals: sender, share: Arc::default(), is_long_polling }
    }
}
