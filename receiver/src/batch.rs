//! Batches: what the application gets and acknowledges.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use either::Either;
use kafka08_client::{Chunk, Gap, TopicPartition};

use crate::decode::Decoded;
use crate::engine::{Command, ReadyBatch};
use crate::handed_out::HandedOut;
use crate::handle::StopGuard;
use crate::{BatchId, Block, BlockId, Error, Record, RecordError, Result};

/// The records of one tick, or as many as fill a batch.
///
/// It holds no records itself, so an application may keep any number of batches. Reading one takes
/// its blocks from the store or the log, one at a time, and may block on the disk.
///
/// A batch with records must be [acknowledged](Self::ack). If it is dropped instead, the receiver's
/// batches end with [`Error::BatchDropped`], and it comes again in the next run. That is no error if
/// the plain receiver has lost all of the batch's partitions to a rebalance or a seek.
#[derive(derive_more::Debug)]
#[debug("Batch({}, {} records)", self.id(), self.len())]
pub struct Batch<K = String, V = String> {
    ready: ReadyBatch<K, V>,
    /// Set if it comes from the receiver's `Stream`.
    pub(crate) stop_guard: Option<Arc<StopGuard>>,
    /// Set while the application has to acknowledge it.
    handed_out: Option<Arc<HandedOut>>,
}

impl<K, V> Batch<K, V> {
    /// The batch's id. With the log on, an id stands for the same records through every restart.
    pub fn id(&self) -> BatchId {
        self.ready.held.id()
    }

    /// The time of its tick, a multiple of the batch interval. A batch that filled early has the
    /// time of the coming tick. Times never go back.
    pub fn time(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_millis(self.ready.held.cut.time_ms)
    }

    /// How many records it has.
    pub fn len(&self) -> u64 {
        let discarded: u64 = self.ready.discarded.iter().map(|each| each.records).sum();
        self.ready.held.blocks.iter().map(|block| block.records).sum::<u64>() - discarded
    }

    /// Whether it has none, as after an idle tick.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether it may have been handed out before: by an earlier run, or to a sink that failed.
    pub fn is_replayed(&self) -> bool {
        self.ready.is_replayed
    }

    /// The offsets among its records that were skipped, as `on.gap` or `skip.corrupt.messages`
    /// allows.
    pub fn skipped(&self) -> impl Iterator<Item = &Gap> {
        self.ready.held.blocks.iter().flat_map(|block| &block.skipped)
    }

    pub(crate) fn new(ready: ReadyBatch<K, V>) -> Self {
        Self { ready, stop_guard: None, handed_out: None }
    }

    /// Makes it the application's to acknowledge.
    pub(crate) fn hand_out(mut self, handed_out: &Arc<HandedOut>) -> Self {
        if !self.is_empty() {
            handed_out.note_new();
        }
        self.handed_out = Some(handed_out.clone());
        self
    }

    /// Undoes [`Self::hand_out`]. `error` is for a batch that was dropped.
    pub(crate) fn settle(&mut self, error: Option<Error>) -> Option<Arc<HandedOut>> {
        let handed_out = self.handed_out.take()?;
        if !self.is_empty() {
            handed_out.note_settled(self.ready.held.cut.sequence, error);
        }
        Some(handed_out)
    }
}

impl<K: Decoded, V: Decoded> Batch<K, V> {
    /// Its records, decoded, and in order within each partition.
    pub fn records(&self) -> impl Iterator<Item = Result<Record<K, V>, RecordError>> {
        self.each_block(Block::records).map(|record| match record {
            Err(RecordError::Unreadable(error)) => {
                Err(self.ready.loader.report(self.id(), Arc::unwrap_or_clone(error)).into())
            }
            record => record,
        })
    }

    /// Its records undecoded, a chunk at a time, which is the fastest way to read them. After an
    /// error the batch can no longer be acknowledged.
    pub fn chunks(&self) -> impl Iterator<Item = Result<Chunk>> {
        let chunks = self.each_block(Block::chunks);
        chunks.map(|chunk| chunk.map_err(|error| self.ready.loader.report(self.id(), error)))
    }

    /// Says that this batch is done, and no other. Batches may be acknowledged in any order, from
    /// any task.
    ///
    /// A batch is freed once it and all earlier batches with records are acknowledged. With the log
    /// on it is then never delivered again; without it, its offsets are then committed in the
    /// background. Until then it comes again in the next run. If an earlier batch was dropped, this
    /// fails with [`Error::BatchDropped`].
    ///
    /// If the future is dropped, it may or may not take effect.
    pub async fn ack(mut self) -> Result<()> {
        let (sequence, handed_out) = (self.ready.held.cut.sequence, self.settle(None));
        let marked = self.ready.engine.ask(|reply| Command::MarkDone(sequence, reply));
        let mut outcome = match marked.await {
            // A receiver whose batches have ended does not wait for an empty one before it stops.
            Err(Error::Stopped) if self.ready.held.blocks.is_empty() => Ok(()),
            outcome => outcome,
        };
        let mut checked_below = sequence;
        if let Some(stopped) =
            self.stop_guard.take().and_then(Arc::into_inner).map(|it| it.stopped())
        {
            // No later call is left to report a dropped batch.
            (outcome, checked_below) = (outcome.and(stopped.await), u64::MAX);
        }
        outcome.and(handed_out.map_or(Ok(()), |handed_out| handed_out.check_below(checked_below)))
    }

    /// The same as [`ack`](Self::ack), by the name that a consumer's chunks have for it.
    pub async fn mark_done(self) -> Result<()> {
        self.ack().await
    }

    /// The same batch, to be handed out again. Dropping the copy has no effect.
    pub(crate) fn replayed(&self) -> Self {
        Self::new(ReadyBatch { is_replayed: true, ..self.ready.clone() })
    }

    fn each_block<T, E: From<crate::Error>, I: Iterator<Item = Result<T, E>>>(
        &self,
        read: impl Fn(&Block<K, V>) -> I,
    ) -> impl Iterator<Item = Result<T, E>> {
        self.ready.held.blocks.iter().flat_map(move |held| {
            let id = BlockId { source: self.ready.held.cut.source, sequence: held.sequence };
            match self.ready.loader.load(id, held.position) {
                Ok(block) if self.ready.discarded.is_empty() => Either::Left(read(&block)),
                Ok(block) => {
                    let is_discarded = |partition: &TopicPartition| {
                        let mut all = self.ready.discarded.iter();
                        all.any(|each| each.block == held.sequence && each.partition == *partition)
                    };
                    Either::Left(read(&block.only(|partition| !is_discarded(partition))))
                }
                Err(error) => Either::Right(std::iter::once(Err(error.into()))),
            }
        })
    }
}

impl<K, V> Drop for Batch<K, V> {
    fn drop(&mut self) {
        // The batch of an idle tick holds back nothing.
        if self.handed_out.is_none() || self.ready.held.blocks.is_empty() {
            return;
        }
        let (sequence, mut error) = (self.ready.held.cut.sequence, None);
        let claims = std::mem::take(&mut self.ready.claims);
        if self.is_empty() {
            self.ready.engine.send(Command::MarkDoneAfter(sequence, Vec::new()));
        } else if !claims.is_empty() && claims.iter().all(|claim| claim.is_revoked()) {
            self.ready.engine.send(Command::MarkDoneAfter(sequence, claims));
        } else {
            // If the batch could not be read, that is the cause.
            let dropped = Error::BatchDropped { batch: self.id(), records: self.len() };
            error = Some(self.ready.loader.check().err().unwrap_or(dropped));
        }
        self.settle(error);
    }
}
