//! What all the tasks of one fetcher share.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Notify, mpsc};
use tokio_util::sync::CancellationToken;

use super::buffer_pool::BufferPool;
use super::config::FetchConfig;
use super::cursor::Cursor;
use crate::retry::WarningThrottle;
use crate::{Address, Cluster, RetryPolicy};

pub(super) struct Shared {
    pub(super) cluster: Cluster,
    pub(super) config: FetchConfig,
    pub(super) retry_policy: RetryPolicy,
    /// Whether a worker's connection stays open while it has no partition.
    pub(super) keeps_connections: bool,
    pub(super) buffers: BufferPool,
    pub(super) workers: Mutex<HashMap<Address, BrokerWorkers>>,
    /// Tells the workers that a stream has taken a chunk.
    pub(super) memory_freed: Arc<Notify>,
    pub(super) warnings: Mutex<WarningThrottle>,
    pub(super) runtime: Handle,
    pub(super) stop: CancellationToken,
}

/// The workers of one broker. Each has a connection of its own.
#[derive(Default)]
pub(super) struct BrokerWorkers {
    /// At most `num.consumer.fetchers`.
    pub(super) regular: Vec<WorkerHandle>,
    pub(super) catch_up: Option<WorkerHandle>,
}

/// The way to the task of one connection.
pub(super) struct WorkerHandle {
    pub(super) arrivals: mpsc::UnboundedSender<Cursor>,
    /// Each of its cursors holds a clone.
    pub(super) share: Arc<()>,
    /// Whether the broker is holding its request until a record is produced.
    pub(super) is_long_polling: Arc<AtomicBool>,
}

impl Shared {
    pub(super) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.runtime.spawn(self.stop.clone().run_until_cancelled_owned(task));
    }
}
