//! Reading a set of partitions that changes while it is being read.
//!
//! A [`Fetcher`] owns the connections. Each of its [`PartitionStream`]s takes and drops partitions
//! as it runs. The group consumer and [`PartitionReader`](crate::PartitionReader) are built on them.
//!
//! ```no_run
//! use kafka08_client::fetch::{FetchEvent, Fetcher};
//! use kafka08_client::{Cluster, Error, FetchConfig, TopicPartition};
//!
//! # async fn example(cluster: Cluster) -> Result<(), Error> {
//! let fetcher = Fetcher::new(cluster, FetchConfig::default(), 1)?;
//! let mut stream = fetcher.stream();
//! let (orders, refunds) = (TopicPartition::new("orders", 0), TopicPartition::new("refunds", 0));
//! stream.add(orders.clone(), 0..1000);
//! while let Some(event) = stream.next_event().await {
//!     match event {
//!         FetchEvent::Chunk(chunk) => println!("{}: {:?}", chunk.partition, chunk.offsets()),
//!         FetchEvent::Finished(done) if done == orders => stream.add(refunds.clone(), 0..50),
//!         FetchEvent::Failed(_, error) => return Err(error),
//!         _ => {}
//!     }
//! }
//! # Ok(()) }
//! ```

// Each partition has a cursor, which holds its next offset and belongs to one task at a time.
// `route` finds the leader and passes the cursor to one of that broker's `workers`. A worker
// fetches all of its partitions in each request, and returns a cursor to `route` when it fails. Each
// partition's part of a reply goes to that partition's `unpack` task, and from there to its stream.
//
// Whenever a partition could have been truncated and rewritten unnoticed, its cursor first fetches
// the last record again, and `unpack` compares that with the record that it delivered.

mod budget;
mod buffer_pool;
mod config;
mod cursor;
mod fetched;
mod find_leader;
mod gauges;
mod plain_run;
mod plan;
mod shared;
mod stream;
mod tracker;
mod unpack;
mod worker;
mod workers;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use config::{FetchConfig, IsolationLevel, OnGap};
use parking_lot::Mutex;
pub use stream::PartitionStream;
use tokio::runtime::Handle;
use tokio_util::sync::{CancellationToken, DropGuard};
pub use tracker::Tracker;
pub use unpack::FetchEvent;

use self::buffer_pool::BufferPool;
use self::shared::Shared;
use crate::{Cluster, Error, Settings};

/// Owns the connections and tasks that fetch. Dropping it stops them, and the partitions
/// that its streams are still reading fail with [`Error::TaskEnded`].
pub struct Fetcher {
    shared: Arc<Shared>,
    stream_count: usize,
    _stop: DropGuard,
}

impl Fetcher {
    /// A fetcher for `stream_count` streams, each of which gets an equal share of
    /// `fetch.memory.bytes`. It must be called within a tokio runtime, on which its tasks then run.
    pub fn new(cluster: Cluster, config: FetchConfig, stream_count: usize) -> Result<Self, Error> {
        Self::start(cluster, config, stream_count, None, false)
    }

    /// A fetcher for reading one range after another. Its connections stay open while no partition
    /// is being read, and each of its streams gets all of `fetch.memory.bytes`.
    pub fn keeping_connections(cluster: Cluster, config: FetchConfig) -> Result<Self, Error> {
        Self::start(cluster, config, 1, None, true)
    }

    /// A fetcher for one stream, whose partitions fail once they have been retried for `limit`.
    pub(crate) fn with_retry_limit(
        cluster: Cluster,
        config: FetchConfig,
        limit: Duration,
    ) -> Result<Self, Error> {
        Self::start(cluster, config, 1, Some(limit), false)
    }

    fn start(
        cluster: Cluster,
        config: FetchConfig,
        stream_count: usize,
        retry_limit: Option<Duration>,
        keeps_connections: bool,
    ) -> Result<Self, Error> {
        let config = config.capped();
        config.validate(cluster.config())?;
        let unlimited = cluster.config().retry_policy();
        let retry_policy = retry_limit.map_or(unlimited, |limit| unlimited.time_limit(limit));
        let stop = CancellationToken::new();
        let shared = Shared {
            // Each partition's reading is checked as such.
            cluster: cluster.for_checked_action(),
            buffers: BufferPool::new(config.memory_bytes / 2),
            config,
            retry_policy,
            keeps_connections,
            workers: Mutex::default(),
            memory_freed: Arc::default(),
            warnings: Mutex::default(),
            runtime: Handle::current(),
            stop: stop.clone(),
        };
        Ok(Self { shared: Arc::new(shared), stream_count, _stop: stop.drop_guard() })
    }

    /// Opens a stream with no partitions. A stream that is not read delays only its own partitions.
    pub fn stream(&self) -> PartitionStream {
        let memory_bytes = self.shared.config.memory_bytes / self.stream_count.max(1);
        PartitionStream::new(self.shared.clone(), memory_bytes)
    }
}

impl fmt::Debug for Fetcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fetcher").field("cluster", &self.shared.cluster).finish_non_exhaustive()
    }
}
