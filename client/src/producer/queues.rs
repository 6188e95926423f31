//! The records of all topics that wait to be written, and finishing them when the producer ends.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use futures::future::{BoxFuture, join_all};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::delivery::BatchOutcome;
use super::runtime::ProducerRuntime;
use super::topic::TopicWriter;
use super::{Delivery, NewRecord, Shared};
use crate::Error;

pub(super) struct Queues {
    pub(super) shared: Arc<Shared>,
    topics: Mutex<BTreeMap<String, Arc<TopicWriter>>>,
    memory: Arc<Semaphore>,
    /// Whether a [`FinishWithRuntime`] exists.
    watches_runtime: AtomicBool,
}

/// Only the producer's clones hold this, so it is dropped with the last of them.
pub(super) struct FinishOnDrop(pub(super) Arc<Queues>);

/// A task on the application's runtime holds this, so it is dropped when that runtime ends. It
/// covers a producer that is never dropped, such as one in a `static`.
struct FinishWithRuntime(Weak<Queues>);

/// A thread that has used a blocking producer holds this until it ends, for the same purpose.
struct FinishWithThread {
    queues: Weak<Queues>,
    /// After any other thread, later calls can still return a failure.
    is_main: bool,
}

thread_local! {
    static USED_BY_THREAD: RefCell<Vec<FinishWithThread>> = const { RefCell::new(Vec::new()) };
}

impl Queues {
    pub(super) fn new(shared: Shared) -> Arc<Self> {
        let memory = Arc::new(Semaphore::new(shared.config.memory_bytes));
        let (shared, topics) = (Arc::new(shared), Mutex::default());
        Arc::new(Self { shared, topics, memory, watches_runtime: false.into() })
    }

    pub(super) async fn push(self: &Arc<Self>, record: &NewRecord<'_>) -> Result<Delivery, Error> {
        self.shared.failures.check_unseen()?;
        if !self.watches_runtime.load(Relaxed) && !self.watches_runtime.swap(true, Relaxed) {
            self.watch_callers_runtime();
        }
        let topic = self.topic(record.topic);
        topic.prepare().await?;
        // A record larger than all of the memory takes all of it, and so travels alone.
        let len = record.size();
        let charge = len.min(self.shared.config.memory_bytes) as u32;
        let memory = self.memory.clone().acquire_many_owned(charge).await;
        // The memory may have been freed by records that failed.
        self.shared.failures.check_unseen()?;
        topic.push(record, memory.map_err(|_| Error::ProducerDropped)?)
    }

    /// Waits until every record queued so far is written or has failed.
    pub(super) async fn settle(&self) -> Result<(), Error> {
        let topics = Vec::from_iter(self.topics.lock().values().cloned());
        let newest = Vec::from_iter(topics.iter().flat_map(|topic| topic.flush()));
        join_all(newest.into_iter().map(BatchOutcome::settled)).await;
        if self.shared.confirm_sends().await? {
            // With no replies, nothing else would tell the next records where to go.
            let cluster = self.shared.cluster.clone();
            let refresh = async move {
                let now = Instant::now();
                join_all(topics.iter().map(|topic| topic.leaders.refresh(&cluster, now))).await;
            };
            self.shared.runtime.run(refresh).await;
        }
        Ok(())
    }

    /// Has the end of this thread wait for the records that are queued then.
    pub(super) fn watch_callers_thread(self: &Arc<Self>) {
        // This fails only if the thread is ending already.
        let _ = USED_BY_THREAD.try_with(|used| {
            let mut used = used.borrow_mut();
            if !used.iter().any(|each| each.queues.as_ptr() == Arc::as_ptr(self)) {
                used.retain(|each| each.queues.strong_count() > 0);
                let is_main = std::thread::current().name() == Some("main");
                used.push(FinishWithThread { queues: Arc::downgrade(self), is_main });
            }
        });
    }

    fn topic(&self, name: &str) -> Arc<TopicWriter> {
        let mut topics = self.topics.lock();
        if let Some(topic) = topics.get(name) {
            return topic.clone();
        }
        let topic = TopicWriter::new(name, self.shared.clone());
        topics.insert(name.to_owned(), topic.clone());
        topic
    }

    fn watch_callers_runtime(self: &Arc<Self>) {
        let (finish, stop) = (FinishWithRuntime(Arc::downgrade(self)), &self.shared.runtime.stop);
        let stopped = stop.clone().cancelled_owned();
        tokio::spawn(async move {
            let _finish = finish;
            stopped.await;
        });
    }

    /// Has `wait` block until the queues are settled, and with `is_last` reports what failed unseen.
    fn finish(self: &Arc<Self>, wait: fn(&ProducerRuntime, BoxFuture<'static, ()>), is_last: bool) {
        let (queues, runtime) = (self.clone(), &self.shared.runtime);
        if !runtime.stop.is_cancelled() {
            // An error means that the producer was aborted meanwhile.
            wait(runtime, Box::pin(async move { queues.settle().await.unwrap_or(()) }));
            if is_last {
                self.shared.failures.print_unseen();
            }
        }
    }
}

impl Drop for FinishOnDrop {
    fn drop(&mut self) {
        self.0.finish(ProducerRuntime::stop_after, true);
    }
}

impl Drop for FinishWithRuntime {
    fn drop(&mut self) {
        if let Some(queues) = self.0.upgrade() {
            queues.watches_runtime.store(false, Relaxed);
            queues.finish(ProducerRuntime::run_blocking, true);
        }
    }
}

impl Drop for FinishWithThread {
    fn drop(&mut self) {
        if let Some(queues) = self.queues.upgrade() {
            queues.finish(ProducerRuntime::run_blocking, self.is_main);
        }
    }
}
