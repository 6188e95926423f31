//! Destinations for batches, and the loop that drives any of them.

use std::pin::pin;
use std::sync::Arc;

use futures::FutureExt;

use crate::decode::Decoded;
use crate::{Batch, Error, Receiver, ReceiverKind};

/// A destination for a receiver's batches. [`Receiver::write_to`] drives it.
///
/// `examples/own_sink.rs` has one, and the `FileSink` of `kafka08-archive` is another.
pub trait Sink<K = String, V = String> {
    /// What a write reports, for a sink that wraps this one. The loop ignores it.
    type Output;
    /// Why a write failed. The receiver's own errors are returned as this type too.
    type Error: From<Error>;

    /// Returns once the batch is durable at the destination. It is acknowledged after that.
    ///
    /// Batches come one at a time and in order, and those of idle ticks are empty. After a crash the
    /// reliable receiver gives a batch again with the same [`id`](Batch::id) and records, so a sink
    /// that skips the ids it has stored gets each record exactly once.
    ///
    /// Reading a batch may block on the disk. It is shared so that it can be moved to another thread.
    fn write_batch(
        &mut self,
        batch: Arc<Batch<K, V>>,
    ) -> impl Future<Output = Result<Self::Output, Self::Error>> + Send;
}

impl<K: Decoded, V: Decoded> Receiver<K, V> {
    /// Writes each batch to `sink` and then acknowledges it, until the batches end or `stop`
    /// completes. The first error, of the sink or of the receiver, ends it too.
    ///
    /// Once `stop` has completed, the reliable receiver stops fetching and writes out all that its
    /// log holds, since those offsets are already committed. The plain one only finishes the current
    /// batch. Call [`stop`](Self::stop) afterwards in either case.
    ///
    /// If a write fails, or the future is dropped during one, that batch is the next to be handed out
    /// again, so calling this again retries it.
    pub async fn write_to<S: Sink<K, V>>(
        &mut self,
        sink: &mut S,
        stop: impl Future<Output = ()>,
    ) -> Result<(), S::Error> {
        let mut stop = pin!(stop.fuse());
        loop {
            tokio::select! {
                biased;
                () = &mut stop => match self.kind() {
                    ReceiverKind::ReliableKafkaReceiver => self.wind_down(),
                    ReceiverKind::KafkaReceiver => return Ok(()),
                },
                next = self.next_batch() => match next? {
                    Some(batch) => self.write_batch(sink, batch).await?,
                    None => return Ok(()),
                },
            }
        }
    }

    async fn write_batch<S: Sink<K, V>>(
        &mut self,
        sink: &mut S,
        mut batch: Batch<K, V>,
    ) -> Result<(), S::Error> {
        batch.settle(None);
        self.unwritten = Some(batch.replayed());
        sink.write_batch(Arc::new(batch)).await?;
        if let Some(written) = self.unwritten.take() {
            written.ack().await?;
        }
        Ok(())
    }
}
