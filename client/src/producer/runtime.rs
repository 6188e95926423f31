//! The producer's own thread and tokio runtime.
//!
//! Its tasks and sockets must outlive the application's runtime, and must go on while a drop blocks
//! that runtime's only thread.

use std::sync::{Arc, mpsc};
use std::thread::{self, ThreadId};

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::{Error, runtime};

pub(super) struct ProducerRuntime {
    handle: Handle,
    thread_id: ThreadId,
    thread: Mutex<Option<thread::JoinHandle<()>>>,
    /// Cancelling it drops all tasks, and ends the thread.
    pub(super) stop: CancellationToken,
}

impl ProducerRuntime {
    pub(super) fn start() -> Result<Self, Error> {
        let stop = CancellationToken::new();
        let stopped = stop.clone().cancelled_owned();
        let started = runtime::spawn("kafka08-producer", || stopped);
        let (handle, thread) = started.map_err(|cause| Error::Thread(Arc::new(cause)))?;
        Ok(Self { handle, thread_id: thread.thread().id(), thread: Some(thread).into(), stop })
    }

    /// The caller's own runtime, whose clock a fuzz target can pause.
    #[cfg(feature = "fuzzing")]
    pub(super) fn current() -> Self {
        let (handle, thread_id) = (Handle::current(), thread::current().id());
        Self { handle, thread_id, thread: Mutex::default(), stop: CancellationToken::new() }
    }

    /// The time on this runtime's clock. The caller's clock differs if a test has paused it.
    pub(super) fn now(&self) -> Instant {
        let _entered = self.handle.enter();
        Instant::now()
    }

    pub(super) fn spawn<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<T> {
        self.handle.spawn(task)
    }

    /// Runs `work` on this runtime, and cancels it if the caller is cancelled. The result is `None`
    /// if the runtime stops first.
    pub(super) async fn run<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Option<T> {
        let (mut reply, answer) = oneshot::channel();
        self.spawn(async move {
            tokio::select! {
                output = work => drop(reply.send(output)),
                () = reply.closed() => {}
            }
        });
        answer.await.ok()
    }

    /// Runs `work` on this runtime, and blocks until it ends or the runtime stops. On the runtime's
    /// own thread, where that would be a deadlock, it only starts the work.
    pub(super) fn run_blocking(&self, work: impl Future<Output = ()> + Send + 'static) {
        let (running, ended) = mpsc::channel::<()>();
        self.spawn(async move {
            let _running = running;
            work.await;
        });
        if thread::current().id() != self.thread_id {
            let _ = ended.recv();
        }
    }

    /// As [`run_blocking`](Self::run_blocking), and then stops the runtime and waits for its thread.
    pub(super) fn stop_after(&self, work: impl Future<Output = ()> + Send + 'static) {
        let stop = self.stop.clone().drop_guard();
        self.spawn(async move {
            let _stop = stop;
            work.await;
        });
        let thread = self.thread.lock().take_if(|_| thread::current().id() != self.thread_id);
        let _ = thread.map(thread::JoinHandle::join);
    }
}
