//! The producer, for programs without an async runtime.

use std::sync::LazyLock;

use tokio::runtime::Handle;

use crate::{Cluster, Delivery, Error, NewRecord, ProducerConfig, runtime};

/// Drives the sockets, timers and tasks of all blocking callers, for the life of the process.
static RUNTIME: LazyLock<Handle> = LazyLock::new(|| {
    let started = runtime::spawn("kafka08-blocking", std::future::pending::<()>);
    started.expect("the operating system should grant a thread and a runtime").0
});

/// Waits on this thread for any of the library's futures, such as a [`Delivery`].
///
/// # Panics
///
/// Within an async runtime, as do all blocking methods.
pub fn block_on<F: IntoFuture>(future: F) -> F::Output {
    RUNTIME.block_on(future.into_future())
}

/// A blocking [`Producer`](crate::Producer). Records are written in the background, between calls
/// too. Clones share their batches and connections. Dropping the last one waits for the queued
/// records, and so does the end of each thread that has made or used it, but only [`close`](Self::close) can return a failure.
#[derive(Clone, Debug)]
pub struct Producer(crate::Producer);

impl Producer {
    /// A producer for `cluster`. Nothing is opened until the first record is sent.
    pub fn new(cluster: Cluster, config: ProducerConfig) -> Result<Self, Error> {
        let producer = block_on(async { crate::Producer::new(cluster, config) })?;
        producer.finish_with_this_thread();
        Ok(Self(producer))
    }

    /// Queues `record`, waiting while the memory is full. [`block_on`] waits for its delivery.
    /// If an earlier record has failed unseen, it returns [`Error::EarlierRecord`] and queues nothing.
    pub fn send(&self, record: NewRecord<'_>) -> Result<Delivery, Error> {
        self.0.finish_with_this_thread();
        block_on(self.0.send(record))
    }

    /// Waits until every record queued so far is written or has failed, and returns the first
    /// failure since the last flush.
    pub fn flush(&self) -> Result<(), Error> {
        block_on(self.0.flush())
    }

    /// Flushes and drops this clone, as [`Producer::close`](crate::Producer::close) does.
    pub fn close(self) -> Result<(), Error> {
        block_on(self.0.close())
    }

    /// Stops the producer and all of its clones, and gives up what is not yet acknowledged.
    pub fn abort(self) {
        self.0.abort();
    }
}
