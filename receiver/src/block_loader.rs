//! Reads blocks back from the block store or the log.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use kafka08_wal::{Position, Reader};

use crate::block::{BlockDecoder, entry_from_bytes};
use crate::decode::Decoded;
use crate::log::entry::Entry;
use crate::store::{BlockStore, Stored};
use crate::{BatchId, Block, BlockId, Error, Result};

/// The block store and the log behind it, shared by the engine and every batch.
pub(crate) struct BlockLoader<K, V> {
    pub(crate) store: Box<dyn BlockStore<K, V>>,
    pub(crate) format: BlockDecoder<K, V>,
    log: Option<Reader>,
    acknowledged_batches: AtomicU64,
    fault: OnceLock<Error>,
}

impl<K: Decoded, V: Decoded> BlockLoader<K, V> {
    pub(crate) fn new(
        store: Box<dyn BlockStore<K, V>>,
        format: BlockDecoder<K, V>,
        log: Option<Reader>,
    ) -> Self {
        Self { store, format, log, acknowledged_batches: AtomicU64::new(0), fault: OnceLock::new() }
    }

    pub(crate) fn load(&self, id: BlockId, position: Option<Position>) -> Result<Block<K, V>> {
        let stored = match self.store.get(id) {
            Ok(Some(Stored::Block(block))) if block.id() == id => Ok(block),
            Ok(Some(Stored::Block(_))) => Err(Error::block(id, "the store gave another block")),
            Ok(Some(Stored::Bytes(bytes))) => self.block_of(id, entry_from_bytes(&bytes)),
            Ok(None) => Err(Error::block(id, "the store has lost it")),
            Err(cause) => Err(Error::block(id, cause)),
        };
        stored.or_else(|error| self.load_from_log(id, position).unwrap_or(Err(error)))
    }

    /// `None` if there is no log.
    pub(crate) fn load_from_log(
        &self,
        id: BlockId,
        position: Option<Position>,
    ) -> Option<Result<Block<K, V>>> {
        let record = self.log.as_ref()?.read(position?).map_err(Error::from);
        Some(record.and_then(|record| self.block_of(id, Entry::decode(record.into()))))
    }

    fn block_of(&self, id: BlockId, entry: Option<Entry>) -> Result<Block<K, V>> {
        match entry {
            Some(Entry::Block(block)) if block.sequence == id.sequence => {
                Ok(Block::new(id, block.chunks, self.format.clone()))
            }
            _ => Err(Error::block(id, "its bytes are not those that were stored")),
        }
    }

    /// Notes that the first `batches` batches are acknowledged, before their blocks are freed.
    pub(crate) fn retire(&self, batches: u64) {
        self.acknowledged_batches.fetch_max(batches, SeqCst);
    }

    /// Notes that `batch` could not be read. Every later acknowledgement then fails, since the
    /// application may not have noticed.
    pub(crate) fn report(&self, batch: BatchId, error: Error) -> Error {
        if batch.sequence < self.acknowledged_batches.load(SeqCst) {
            return Error::Acknowledged(batch);
        }
        let _ = self.fault.set(error.clone());
        error
    }
}

impl<K, V> BlockLoader<K, V> {
    /// Fails if a batch could not be read.
    pub(crate) fn check(&self) -> Result<()> {
        self.fault.get().cloned().map_or(Ok(()), Err)
    }
}
