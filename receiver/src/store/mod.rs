//! Where blocks wait until their batch is acknowledged.
//!
//! A [`StorageLevel`] picks one of the built-in stores, and a [`BlockStore`] of your own can take
//! its place. `examples/own_store.rs` has one.

mod level;
mod spill;
mod tiered;

use std::io;

use bytes::Bytes;
pub use level::{StorageLevel, UnknownLevel};
pub(crate) use tiered::TieredStore;

use crate::{Block, BlockId};

/// Keeps blocks from their arrival until their batch is acknowledged.
///
/// With the log on it is only a cache, and may drop any block. Its methods may block:
/// [`get`](Self::get) runs on the thread that reads a batch, and the others on the receiver's own.
pub trait BlockStore<K, V>: Send + Sync + 'static {
    /// Takes a block, before its offsets are committed and after it is synced to the log, if any.
    ///
    /// It gets four attempts, with pauses, and then the receiver stops. After a restart the log's
    /// unacknowledged blocks are put again, under the same ids, for as long as there is room.
    fn put(&self, block: &Block<K, V>) -> io::Result<()>;

    /// Gives a block back. On `None` or an error it is read from the log; with no log, that stops
    /// the receiver.
    fn get(&self, id: BlockId) -> io::Result<Option<Stored<K, V>>>;

    /// Frees a block that was acknowledged.
    fn remove(&self, id: BlockId);

    /// How many more bytes it can take. Fetching pauses at 0, having overshot by a chunk at most.
    fn room(&self) -> u64 {
        u64::MAX
    }
}

/// A block as a [`BlockStore`] gives it back.
#[non_exhaustive]
#[derive(Debug)]
pub enum Stored<K, V> {
    /// The block that was put, in any of its forms.
    Block(Block<K, V>),
    /// What [`Block::to_bytes`] gave.
    Bytes(Bytes),
}
