//! The store behind every storage level.

use std::collections::HashMap;
use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::spill::{Spill, Spilled};
use super::{BlockStore, StorageLevel, Stored};
use crate::decode::Decoded;
use crate::{Block, BlockId, ReceiverConfig};

/// Keeps each block in the readiest form that its level allows and its memory has room for.
///
/// Blocks are read oldest first, so a full memory turns new ones away and evicts nothing.
pub(crate) struct TieredStore<K, V> {
    level: StorageLevel,
    memory_bytes: u64,
    disk_bytes: u64,
    memory_used: AtomicU64,
    places: Mutex<HashMap<BlockId, Place<K, V>>>,
    /// `None` with the log on, which has every block on disk already.
    spill: Option<Mutex<Spill>>,
}

#[derive(Clone)]
enum Place<K, V> {
    Memory(Block<K, V>),
    Disk(Spilled),
}

impl<K: Decoded, V: Decoded> TieredStore<K, V> {
    pub(crate) fn new(config: &ReceiverConfig) -> Self {
        let spill = Spill::new(config.spill_folder(), config.segment_bytes());
        Self {
            level: config.storage_level,
            memory_bytes: config.memory_bytes,
            disk_bytes: config.disk_bytes,
            memory_used: AtomicU64::new(0),
            places: Mutex::default(),
            spill: (!config.write_ahead_log).then(|| Mutex::new(spill)),
        }
    }

    fn free_memory(&self) -> u64 {
        self.memory_bytes.saturating_sub(self.memory_used.load(Relaxed))
    }

    fn form_in_memory(&self, block: &Block<K, V>) -> Option<Block<K, V>> {
        let (free, serialized) = (self.free_memory(), block.serialized());
        if !self.level.uses_memory() {
            None
        } else if self.level.holds_decoded()
            && serialized.memory_bytes() + block.pair_bytes() <= free
        {
            Some(block.decoded())
        } else if block.memory_bytes() + self.memory_bytes / 4 <= free {
            // What the consumer inflated is kept while memory is plentiful.
            Some(block.clone())
        } else {
            (serialized.memory_bytes() <= free || !self.level.uses_disk()).then_some(serialized)
        }
    }
}

impl<K: Decoded, V: Decoded> BlockStore<K, V> for TieredStore<K, V> {
    fn put(&self, block: &Block<K, V>) -> io::Result<()> {
        let place = match (self.form_in_memory(block), &self.spill) {
            (Some(form), _) => {
                self.memory_used.fetch_add(form.memory_bytes(), Relaxed);
                Place::Memory(form)
            }
            (None, Some(spill)) => Place::Disk(spill.lock().write(&block.to_bytes())?),
            (None, None) => return Ok(()),
        };
        self.places.lock().insert(block.id(), place);
        Ok(())
    }

    fn get(&self, id: BlockId) -> io::Result<Option<Stored<K, V>>> {
        let place = self.places.lock().get(&id).cloned();
        Ok(match place {
            Some(Place::Memory(block)) => Some(Stored::Block(block)),
            Some(Place::Disk(spilled)) => Some(Stored::Bytes(spilled.read()?)),
            None => None,
        })
    }

    fn remove(&self, id: BlockId) {
        let place = self.places.lock().remove(&id);
        if let Some(Place::Memory(block)) = place {
            self.memory_used.fetch_sub(block.memory_bytes(), Relaxed);
        }
    }

    fn room(&self) -> u64 {
        match &self.spill {
            _ if !self.level.uses_disk() => self.free_memory(),
            Some(spill) => {
                // One chunk more is let in than there is room for.
                let usable = self.disk_bytes - self.disk_bytes / 8;
                usable.saturating_sub(spill.lock().size())
            }
            None => u64::MAX,
        }
    }
}
