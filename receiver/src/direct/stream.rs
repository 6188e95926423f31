//! A running direct stream.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures::Stream;
use kafka08_client::Monitor;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::DirectBatch;
use super::read::{BatchRanges, ReadContext};
use super::scheduler::{Scheduler, Shared};
use crate::decode::Decoded;
use crate::record::PairDecoder;
use crate::{Error, Result};

/// Gives a batch of offset ranges at every tick, each starting where the one before it ended.
///
/// It is also a [`Stream`] of those batches, which ends after its first error. There is nothing to
/// stop or close, and batches can still be read after it is dropped.
#[doc(alias = "DirectKafkaInputDStream")]
#[derive(derive_more::Debug)]
#[debug("DirectStream({:?})", context.cluster)]
pub struct DirectStream<K = String, V = String> {
    context: Arc<ReadContext>,
    decoder: Arc<dyn PairDecoder<K, V>>,
    shared: Arc<Shared>,
    requests: mpsc::UnboundedSender<()>,
    batches: mpsc::UnboundedReceiver<Result<Option<BatchRanges>>>,
    /// Whether a batch was requested and has not been taken yet.
    is_waiting: bool,
    ending: Option<Result<()>>,
    /// The scheduler has a task of its own. Polled by the application, it could be left in the middle
    /// of a lookup, for which the reading of an earlier batch would then wait.
    _scheduler: AbortOnDropHandle<()>,
}

impl<K: Decoded, V: Decoded> DirectStream<K, V> {
    pub(super) fn new(
        mut scheduler: Scheduler,
        context: Arc<ReadContext>,
        decoder: Arc<dyn PairDecoder<K, V>>,
    ) -> Self {
        let ((requests, mut requested), (cut, batches)) =
            (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let shared = scheduler.shared.clone();
        let task = tokio::spawn(async move {
            while requested.recv().await.is_some() {
                let _ = cut.send(scheduler.next_batch().await);
            }
        });
        Self {
            context,
            decoder,
            shared,
            requests,
            batches,
            is_waiting: false,
            ending: None,
            _scheduler: AbortOnDropHandle::new(task),
        }
    }

    /// The next batch, which may be empty, or `None` at the end of a [`drain`](Self::drain). The
    /// first comes at once, and each later one at the next tick.
    ///
    /// An error is fatal, and every later call returns it too. So is the error of a batch that could
    /// not be read, because going on would leave its records out. It is safe to cancel.
    pub async fn next_batch(&mut self) -> Result<Option<DirectBatch<K, V>>> {
        poll_fn(|cx| self.poll_batch(cx)).await
    }

    /// Makes the batches end once they reach the ends that the partitions have at the next tick. It
    /// has no deadline: a partition with no leader is waited for. If `on.gap` or
    /// `skip.corrupt.messages` has let the stream skip records, they end with
    /// [`Error::RecordsMissing`].
    pub fn drain(&self) {
        self.shared.drain.cancel();
    }

    /// A handle for snapshots of each partition's position, end and stall, as they were when the
    /// last batch was cut. The position is where that batch ends.
    pub fn monitor(&self) -> Monitor {
        let shared = self.shared.clone();
        Monitor::new(move || shared.status.lock().clone())
    }

    /// Back-pressure's latest estimate of the records a second that the application can take.
    pub fn estimated_rate(&self) -> Option<f64> {
        *self.shared.estimated_rate.lock()
    }

    fn poll_batch(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<DirectBatch<K, V>>>> {
        if let Some(ending) = self.ending.clone() {
            return Poll::Ready(ending.and_then(|()| self.context.check_complete()).map(|()| None));
        }
        if !std::mem::replace(&mut self.is_waiting, true) {
            // If the task has died, receiving from it says so.
            let _ = self.requests.send(());
        }
        let died = || Err(Error::Thread("it panicked, or its runtime was shut down".into()));
        let next = ready!(self.batches.poll_recv(cx)).unwrap_or_else(died);
        self.is_waiting = false;
        // Batches may be read concurrently, so one can fail at any time, even after the last was cut.
        let no_failure = self.context.check_no_failure_up_to(u64::MAX);
        Poll::Ready(match next.and_then(|next| no_failure.map(|()| next)) {
            Ok(Some(ranges)) => {
                Ok(Some(DirectBatch::new(ranges, self.context.clone(), self.decoder.clone())))
            }
            ending => {
                let ending = ending.and_then(|_| self.context.check_complete());
                self.ending.insert(ending).clone().map(|()| None)
            }
        })
    }
}

impl<K: Decoded, V: Decoded> Stream for DirectStream<K, V> {
    type Item = Result<DirectBatch<K, V>>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if self.ending.is_some() {
            return Poll::Ready(None);
        }
        self.poll_batch(cx).map(Result::transpose)
    }
}
