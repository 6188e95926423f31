//! A running receiver.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::{FutureExt, Stream};
use kafka08_client::{Gap, Monitor, Stall, Start, Status, TopicPartition};
use kafka08_wal::Trim;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, Sleep, sleep};

use crate::decode::Decoded;
use crate::engine::EngineOutput;
use crate::handed_out::HandedOut;
use crate::handle::{StopGuard, Stopped};
use crate::rate::BackPressure;
use crate::source::{Controls, Seek, log_conflicts_with};
use crate::{Batch, Error, ReceiverHandle, Result};

/// At the end of a drain, how long the `Stream` waits for the next of its batches to be acknowledged.
/// It cannot tell slow work from an application that keeps its batches until the stream has ended.
const FINAL_WAIT: Duration = Duration::from_secs(10);

/// A member of a group that hands out its partitions' records in batches.
///
/// Dropping it stops it in the background. Call [`stop`](Self::stop) before the process ends.
///
/// # As a `Stream`
///
/// The stream gives what [`next_batch`](Self::next_batch) does, and ends after an error. Its batches
/// keep the receiver running, so they can be acknowledged after the stream has ended or was dropped.
/// Acknowledging the last of them then stops the receiver, and waits for that.
///
/// At the end of a drain the stream first waits for its batches, so that it can report one that is
/// dropped. It stops waiting once 10 s pass in which none is acknowledged.
///
/// ```no_run
/// # use futures::TryStreamExt;
/// # use kafka08_receiver::*;
/// # async fn write(_: &Batch) {}
/// # async fn example(receiver: Receiver) -> Result<()> {
/// let work = async |batch: Batch| {
///     write(&batch).await;
///     batch.ack().await
/// };
/// receiver.try_for_each_concurrent(4, work).await
/// # }
/// ```
#[doc(alias = "KafkaReceiver", alias = "ReliableKafkaReceiver")]
#[derive(derive_more::Debug)]
#[debug("Receiver({kind:?})")]
pub struct Receiver<K = String, V = String> {
    pub(crate) kind: ReceiverKind,
    pub(crate) trimmed: Option<Trim>,
    pub(crate) output: EngineOutput<K, V>,
    pub(crate) controls: Controls,
    pub(crate) seeks: mpsc::UnboundedSender<Seek>,
    /// `None` once the stream has ended, and has left the stopping to its last batch.
    pub(crate) stop_guard: Option<Arc<StopGuard>>,
    /// `None` once it has been awaited.
    pub(crate) stopped: Option<Stopped>,
    /// `None` with back-pressure off.
    pub(crate) back_pressure: Option<BackPressure>,
    pub(crate) handed_out: Arc<HandedOut>,
    /// The timer for [`FINAL_WAIT`], and how many batches were in hand when it was started.
    pub(crate) final_wait: Option<(usize, Pin<Box<Sleep>>)>,
    /// The batch that a sink has not finished. It is the next to be handed out.
    pub(crate) unwritten: Option<Batch<K, V>>,
    pub(crate) ending: Option<Result<()>>,
    pub(crate) has_stream_ended: bool,
}

/// Which of Spark's two receivers a [`Receiver`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ReceiverKind {
    /// Commits offsets once their batch is acknowledged. After a crash, the rest is fetched again.
    KafkaReceiver,
    /// Commits offsets once their block is synced to the log. After a crash, the batches that were
    /// not acknowledged come from there, with the same id, time and records.
    ReliableKafkaReceiver,
}

impl<K: Decoded, V: Decoded> Receiver<K, V> {
    /// The next batch, or `None` after [`drain`](Self::drain) or [`wind_down`](Self::wind_down).
    ///
    /// A fatal error is returned after the batches that were received before it, and then by every
    /// later call. [`Error::BatchDropped`] comes at once. When the batches end, with or without an error, the receiver stops by itself
    /// unless records are still to be acknowledged. It is safe to cancel.
    pub async fn next_batch(&mut self) -> Result<Option<Batch<K, V>>> {
        poll_fn(|cx| self.poll_batch(cx)).await
    }

    /// Moves a partition that this member is reading to an offset or a [`Start`], and commits that.
    ///
    /// The batches that are taken afterwards have none of the records that were fetched from the
    /// partition before. Those that were taken earlier keep them, and commit nothing for it. It fails
    /// as [`Consumer::seek`](kafka08_consumer::Consumer::seek) does, and with a write-ahead log.
    /// Cancelling does not stop it.
    pub async fn seek(&mut self, partition: &TopicPartition, to: impl Into<Start>) -> Result<()> {
        if self.kind == ReceiverKind::ReliableKafkaReceiver {
            return Err(log_conflicts_with("seek").into());
        }
        let (reply, outcome) = oneshot::channel();
        let _ = self.seeks.send(Seek { partition: partition.clone(), to: to.into(), reply });
        outcome.await.unwrap_or(Err(Error::Stopped))
    }

    /// A handle for [`drain`](Self::drain) and [`wind_down`](Self::wind_down), for use while the
    /// receiver itself is borrowed or has been moved.
    pub fn handle(&self) -> ReceiverHandle {
        ReceiverHandle(self.controls.clone())
    }

    /// Makes the batches end once the group's stored offsets reach the ends that the subscribed
    /// partitions have now, whichever members own them. It has no deadline.
    ///
    /// If any record was skipped, as the settings allow, or the cluster has lost records that the group
    /// was to read, the batches end with [`Error::RecordsMissing`]. With the log on, so do those of
    /// every later drain.
    ///
    /// It also waits until the logs of other members hold none of those records unacknowledged, and
    /// fails if the log of a member that has gone does.
    ///
    /// The plain receiver reaches the end only if every batch is acknowledged.
    pub fn drain(&self) {
        self.controls.drain.cancel();
    }

    /// Stops fetching, and makes the batches end once all that was received has been delivered.
    /// This is Spark's graceful stop.
    pub fn wind_down(&self) {
        self.controls.wind_down.cancel();
    }

    /// Commits what is safe, leaves the group and seals the log, within 5 s whatever is down.
    ///
    /// Batches that are not acknowledged come again in the next run. If one was dropped after the
    /// batches had ended, this returns [`Error::BatchDropped`], since no other call can. If the future
    /// is dropped, stopping goes on in the background.
    pub async fn stop(mut self) -> Result<()> {
        poll_fn(|cx| self.poll_stop(cx)).await?;
        match self.ending {
            Some(Ok(())) => self.handed_out.check_below(u64::MAX),
            _ => Ok(()),
        }
    }

    /// A handle for snapshots of each partition's position, lag and stall. A position says what
    /// the receiver has taken in, which may not be acknowledged yet.
    pub fn monitor(&self) -> Monitor {
        let (consumer, engine) = (self.controls.monitor.clone(), self.output.status.clone());
        Monitor::new(move || {
            let mut status = consumer.get().map_or_else(Status::default, Monitor::status);
            let engine = engine.borrow();
            if engine.has_ended {
                status.stall = Some(Stall::Stopped);
            } else if consumer.get().is_none() {
                status.stall = Some(Stall::Joining);
            }
            for each in status.partitions.iter_mut().filter(|_| engine.is_full) {
                if matches!(each.stall, Some(Stall::NotRead)) {
                    each.stall = Some(Stall::Full);
                }
            }
            status
        })
    }

    /// Which receiver this is.
    pub fn kind(&self) -> ReceiverKind {
        self.kind
    }

    /// The offsets that were skipped or lost, in this run or any other with the same log. Once
    /// there are a thousand ranges, new ones are merged with those of the same partition and cause.
    pub fn skipped(&self) -> Vec<Gap> {
        self.output.status.borrow().skipped.clone()
    }

    /// How many records it holds that are not acknowledged. With the log on, their offsets are
    /// committed, so the log may have their only copy outside the cluster.
    pub fn unacknowledged_records(&self) -> u64 {
        self.output.status.borrow().held_records
    }

    /// The torn tail that was cut off the log when it was opened.
    pub fn trimmed(&self) -> Option<&Trim> {
        self.trimmed.as_ref()
    }

    /// Back-pressure's latest estimate of the records a second that the application can take.
    pub fn estimated_rate(&self) -> Option<f64> {
        Some(*self.controls.rate.borrow()).filter(|&rate| rate > 0.0)
    }

    fn poll_batch(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Batch<K, V>>>> {
        if let Some(back_pressure) = &mut self.back_pressure
            && let Some(rate) = back_pressure.end_batch(Instant::now())
        {
            self.controls.rate.send_replace(rate);
        }
        if let Err(error) = self.handed_out.check_or_wake(cx.waker()) {
            // No later batch can be freed, so each would only be processed twice.
            self.wind_down();
            self.ending = Some(self.ending.take().unwrap_or(Ok(())).and(Err(error)));
        } else if let Some(batch) = self.unwritten.take() {
            return Poll::Ready(Ok(Some(batch.hand_out(&self.handed_out))));
        }
        if self.ending.is_none() {
            match ready!(self.output.poll_next(cx)) {
                Ok(Some(ready)) => {
                    let (cut, batch) = (ready.ready_at, Batch::new(ready));
                    if let Some(back_pressure) = &mut self.back_pressure {
                        back_pressure.begin_batch(batch.len(), cut, Instant::now());
                    }
                    return Poll::Ready(Ok(Some(batch.hand_out(&self.handed_out))));
                }
                ending => self.ending = Some(ending.map(drop)),
            }
        }
        if !self.is_kept_by_batches() && self.output.status.borrow().held_blocks == 0 {
            let stopped = ready!(self.poll_stop(cx));
            self.ending = self.ending.take().map(|ending| ending.and(stopped));
        }
        Poll::Ready(self.ending.clone().transpose().map(|_| None))
    }

    /// Waits until no batch is in hand, and fails if one was dropped. [`Self::poll_batch`] has just
    /// asked for this task to be woken when one is settled.
    fn poll_batches_settled(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        let in_hand = self.handed_out.in_hand();
        if in_hand > 0 {
            self.final_wait.take_if(|(before, _)| *before != in_hand);
            let (_, timer) =
                self.final_wait.get_or_insert_with(|| (in_hand, Box::pin(sleep(FINAL_WAIT))));
            ready!(timer.as_mut().poll(cx));
        }
        Poll::Ready(self.handed_out.check_below(u64::MAX))
    }

    /// Whether batches from the stream are, or were at its end, still to be acknowledged.
    fn is_kept_by_batches(&self) -> bool {
        self.stop_guard.as_ref().is_none_or(|guard| Arc::strong_count(guard) > 1)
    }

    fn poll_stop(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        self.controls.stop.cancel();
        let Some(stopped) = &mut self.stopped else { return Poll::Ready(Ok(())) };
        let outcome = ready!(stopped.poll_unpin(cx));
        self.stopped = None;
        Poll::Ready(outcome)
    }
}

impl<K: Decoded, V: Decoded> Stream for Receiver<K, V> {
    type Item = Result<Batch<K, V>>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if self.has_stream_ended {
            return Poll::Ready(None);
        }
        let ending = match ready!(self.poll_batch(cx)) {
            Ok(Some(mut batch)) => {
                batch.stop_guard = self.stop_guard.clone();
                return Poll::Ready(Some(Ok(batch)));
            }
            Ok(None) if self.controls.drain.is_cancelled() => ready!(self.poll_batches_settled(cx)),
            ending => ending.map(drop),
        };
        // This stops the receiver unless batches share the guard. The stream then must not end before
        // the last commit is made.
        self.stop_guard = None;
        let stopped =
            if self.controls.stop.is_cancelled() { ready!(self.poll_stop(cx)) } else { Ok(()) };
        self.has_stream_ended = true;
        Poll::Ready(ending.and(stopped).err().map(Err))
    }
}

impl<K, V> Drop for Receiver<K, V> {
    fn drop(&mut self) {
        // Dropping the guard stops it, unless batches share that.
        self.controls.wind_down.cancel();
    }
}
