//! Marks a member's records as done once the reader of the output has taken them.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use kafka08::consumer::{Consumer, LeasedChunk};
use tokio_util::sync::CancellationToken;

use crate::failure::{Failure, Outcome};
use crate::format::Format;
use crate::output::{self, Meter};

/// How often the reader is checked while it has records to take.
const CHECK_INTERVAL: Duration = Duration::from_millis(10);
/// A chunk keeps its buffer in memory, and a pipe has room for thousands of small chunks.
const MAX_CHUNKS: usize = 256;

/// The chunks that are printed or being printed, and that the reader has not taken whole.
pub(super) struct Printed {
    meter: Arc<Meter>,
    format: Format,
    chunks: VecDeque<PrintedChunk>,
    /// How many bytes the reader had taken at the last check.
    taken: u64,
    is_commit_due: bool,
    /// The chunk in which `-c` ended. Dropping it before the member has left would be an error.
    partly_printed: Option<PrintedChunk>,
}

struct PrintedChunk {
    leased: LeasedChunk,
    /// How many of its records are printed. `-c` may leave out the last ones.
    count: usize,
    /// How many of them are marked as done.
    done: usize,
    /// Where in the output the first of the others starts.
    start: u64,
    /// Where in the output it ends, once it is written.
    end: Option<u64>,
    commits_at_once: bool,
    /// Whether it was the oldest chunk at a periodic check.
    is_slow: bool,
}

impl Printed {
    pub(super) fn new(meter: Arc<Meter>, format: Format) -> Self {
        let chunks = VecDeque::new();
        Self { meter, format, chunks, taken: 0, is_commit_due: false, partly_printed: None }
    }

    /// Call it before printing the first `count` records of `leased`. It waits while the reader is
    /// too many chunks behind.
    pub(super) async fn begin(
        &mut self,
        leased: LeasedChunk,
        count: usize,
        commits_at_once: bool,
    ) -> Outcome {
        let (start, end) = (self.meter.written(), None);
        let chunk =
            PrintedChunk { leased, count, done: 0, start, end, commits_at_once, is_slow: false };
        self.chunks.push_back(chunk);
        self.wait_until_at_most(MAX_CHUNKS, false).await
    }

    /// Call it once those records are written.
    pub(super) fn end(&mut self) {
        if let Some(chunk) = self.chunks.back_mut() {
            chunk.end = Some(self.meter.written());
        }
    }

    /// Awaits `work`, and meanwhile marks what the reader takes. It fails if the reader goes.
    pub(super) async fn during<T>(
        &mut self,
        consumer: &Consumer,
        stop: &CancellationToken,
        work: impl Future<Output = Outcome<T>>,
    ) -> Outcome<T> {
        let mut work = pin!(work);
        loop {
            self.commit_if_due(consumer, stop).await?;
            tokio::select! {
                biased;
                outcome = &mut work => return outcome,
                () = tokio::time::sleep(CHECK_INTERVAL), if !self.chunks.is_empty() => self.check(false)?,
                () = output::closed(), if self.chunks.is_empty() => return Err(Failure::ClosedPipe),
            }
        }
    }

    /// Waits until the reader has taken every chunk. It may be cancelled.
    ///
    /// With `reader_may_go`, a reader that takes the last byte and exits at once has taken them too.
    pub(super) async fn all_taken(&mut self, reader_may_go: bool) -> Outcome {
        // A chunk whose write has failed can never be taken whole.
        let unwritten = self.chunks.back().is_some_and(|last| last.end.is_none());
        self.wait_until_at_most(unwritten.into(), reader_may_go).await
    }

    async fn wait_until_at_most(&mut self, chunks: usize, reader_may_go: bool) -> Outcome {
        self.mark_taken(reader_may_go)?;
        while self.chunks.len() > chunks {
            tokio::time::sleep(CHECK_INTERVAL).await;
            self.check(reader_may_go)?;
        }
        Ok(())
    }

    /// The periodic check. A chunk that is the oldest at two of them is marked record by record.
    fn check(&mut self, reader_may_go: bool) -> Outcome {
        self.mark_taken(reader_may_go)?;
        self.chunks.iter_mut().take(1).for_each(|oldest| oldest.is_slow = true);
        Ok(())
    }

    /// Marks what the reader has taken, unless it has gone: a reader that has died has probably not
    /// processed what it took last.
    fn mark_taken(&mut self, reader_may_go: bool) -> Outcome {
        // In this order, a write between the two can only make the reader seem further behind.
        let written = self.meter.written();
        let backlog = self.meter.channel.backlog()?;
        if backlog.reader_has_gone && !(reader_may_go && backlog.unread == Some(0)) {
            return Err(Failure::ClosedPipe);
        }
        let taken = backlog.unread.map_or(0, |unread| written.saturating_sub(unread));
        self.taken = self.taken.max(taken);
        while let Some(chunk) = self.chunks.front_mut() {
            if chunk.end.is_none_or(|end| end > self.taken) {
                // Finding the records' lengths is worth its time only if the reader is slow.
                if chunk.is_slow {
                    chunk.mark_part(self.taken, &self.format)?;
                }
                break;
            }
            chunk.mark_first(chunk.count)?;
            self.is_commit_due |= chunk.commits_at_once;
            let is_partial = chunk.count < chunk.leased.chunk.messages.len();
            self.partly_printed = self.chunks.pop_front().filter(|_| is_partial);
        }
        Ok(())
    }

    async fn commit_if_due(&mut self, consumer: &Consumer, stop: &CancellationToken) -> Outcome {
        if !std::mem::take(&mut self.is_commit_due) {
            return Ok(());
        }
        match stop.run_until_cancelled(consumer.commit_done()).await {
            // After a retriable error, a later commit by this member or the next owner covers it.
            Some(Err(error)) if !error.is_retriable() => Err(error.into()),
            _ => Ok(()),
        }
    }
}

impl PrintedChunk {
    /// Marks the records that lie wholly within the first `taken` bytes of the output. It formats them
    /// again, so that printing need not note where each record ends.
    fn mark_part(&mut self, taken: u64, format: &Format) -> Outcome {
        if taken <= self.start {
            return Ok(());
        }
        let (mut done, mut text) = (self.done, Vec::new());
        for record in self.leased.chunk.records().take(self.count).skip(self.done) {
            text.clear();
            format.append(&record, &mut text);
            if self.start + text.len() as u64 > taken {
                break;
            }
            (self.start, done) = (self.start + text.len() as u64, done + 1);
        }
        if done > self.done { self.mark_first(done) } else { Ok(()) }
    }

    fn mark_first(&mut self, count: usize) -> Outcome {
        let LeasedChunk { chunk, lease, .. } = &self.leased;
        let done = std::mem::replace(&mut self.done, count);
        let start = if done == 0 { chunk.offsets().start } else { chunk.offset_after(done) };
        match done == 0 && count == chunk.messages.len() {
            true => self.leased.mark_done()?,
            false => lease.mark_range_done(start..chunk.offset_after(count))?,
        }
        Ok(())
    }
}
