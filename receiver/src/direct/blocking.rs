//! The direct stream, for programs without an async runtime. Within one, these methods panic.

use derive_more::Deref;
use futures::StreamExt;
use kafka08_client::Chunk;
use kafka08_client::blocking::block_on;
use kafka08_consumer::Admin;

use super::{DirectBuilder, Ranges, Topics};
use crate::block::decode_chunk;
use crate::decode::Decoded;
use crate::{Record, RecordError, Result};

/// A blocking [`DirectStream`](crate::DirectStream). It dereferences to that type for the methods
/// that do not wait. It is also an [`Iterator`] of batches, which ends after its first error.
#[derive(derive_more::Debug, Deref)]
#[debug("{:?}", self.0)]
pub struct DirectStream<K = String, V = String>(super::DirectStream<K, V>);

/// A blocking [`DirectBatch`](crate::DirectBatch). It dereferences to that type for the methods that
/// do not wait.
#[derive(Clone, derive_more::Debug, Deref)]
#[debug("{:?}", self.0)]
pub struct DirectBatch<K = String, V = String>(super::DirectBatch<K, V>);

impl<K: Decoded, V: Decoded> DirectStream<K, V> {
    /// Finds the partitions, and checks the starting offsets: see [`DirectBuilder::start`].
    pub fn start(stream: DirectBuilder<Topics, K, V>) -> Result<Self> {
        block_on(stream.start()).map(Self)
    }

    /// The next batch, which may be empty, or `None` at the end of a drain.
    pub fn next_batch(&mut self) -> Result<Option<DirectBatch<K, V>>> {
        Ok(block_on(self.0.next_batch())?.map(DirectBatch))
    }
}

impl<K: Decoded, V: Decoded> Iterator for DirectStream<K, V> {
    type Item = Result<DirectBatch<K, V>>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(block_on(self.0.next())?.map(DirectBatch))
    }
}

impl<K: Decoded, V: Decoded> DirectBatch<K, V> {
    /// Checks the ranges of [`create_rdd`](crate::create_rdd): see [`DirectBuilder::open`].
    pub fn open(ranges: DirectBuilder<Ranges, K, V>) -> Result<Self> {
        block_on(ranges.open()).map(Self)
    }

    /// Its records, decoded, and in order within each partition. They go on after a record that a
    /// decoder refuses, and end after [`RecordError::Unreadable`].
    pub fn records(&self) -> impl Iterator<Item = Result<Record<K, V>, RecordError>> + use<K, V> {
        let decoder = self.0.decoder.clone();
        self.chunks().flat_map(move |chunk| decode_chunk(decoder.clone(), chunk))
    }

    /// Its records undecoded, a chunk at a time. They end after the first error.
    pub fn chunks(&self) -> impl Iterator<Item = Result<Chunk>> + use<K, V> {
        let mut chunks = self.0.chunks();
        std::iter::from_fn(move || block_on(chunks.next()))
    }

    /// Stores the ends of its ranges as the offsets of `group`: see
    /// [`DirectBatch::commit`](crate::DirectBatch::commit).
    pub fn commit(&self, admin: &Admin, group: &str) -> Result<()> {
        block_on(self.0.commit(admin, group))
    }
}
