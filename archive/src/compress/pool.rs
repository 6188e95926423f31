//! Compresses the parts of one file on several cores, and keeps their order.

use std::collections::VecDeque;
use std::io;
use std::sync::{LazyLock, mpsc};

use rayon::{ThreadPool, ThreadPoolBuildError, ThreadPoolBuilder};

/// Not rayon's global pool, on whose threads the application may be waiting for this very file.
static POOL: LazyLock<Result<ThreadPool, ThreadPoolBuildError>> = LazyLock::new(|| {
    // Without a handler a panic would abort the process. The writer sees it as a missing result.
    ThreadPoolBuilder::new().thread_name(|_| "kafka08-compress".into()).panic_handler(drop).build()
});

/// Jobs that run at the same time, and whose results are taken in the order of their start.
pub(crate) struct OrderedJobs<T> {
    pool: &'static ThreadPool,
    pending: VecDeque<mpsc::Receiver<T>>,
}

impl<T: Send + 'static> OrderedJobs<T> {
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self { pool: POOL.as_ref().map_err(io::Error::other)?, pending: VecDeque::new() })
    }

    pub(crate) fn threads(&self) -> usize {
        self.pool.current_num_threads()
    }

    pub(crate) fn start(&mut self, job: impl FnOnce() -> T + Send + 'static) {
        let (sender, result) = mpsc::sync_channel(1);
        self.pool.spawn(move || drop(sender.send(job())));
        self.pending.push_back(result);
    }

    /// Passes the oldest results to `take`, until at most `newest` jobs are left.
    pub(crate) fn finish_all_but(
        &mut self,
        newest: usize,
        mut take: impl FnMut(T) -> io::Result<()>,
    ) -> io::Result<()> {
        while self.pending.len() > newest
            && let Some(oldest) = self.pending.pop_front()
        {
            take(oldest.recv().map_err(|_| io::Error::other("the compressor panicked"))?)?;
        }
        Ok(())
    }
}
