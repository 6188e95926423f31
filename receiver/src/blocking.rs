//! The receiver and the direct stream, for programs without an async runtime. Within one, these
//! methods panic.

use derive_more::Deref;
use futures::StreamExt;
use kafka08_client::blocking::block_on;
use kafka08_client::{Start, TopicPartition};

use crate::decode::Decoded;
pub use crate::direct::blocking::{DirectBatch, DirectStream};
use crate::{KafkaInputStream, Result};

/// A blocking [`Receiver`](crate::Receiver). It dereferences to that type for the methods that do
/// not wait. As an [`Iterator`] it is like that type's `Stream`: it ends after an error, and its
/// batches can be acknowledged after it has ended.
#[derive(derive_more::Debug, Deref)]
#[debug("{:?}", self.0)]
pub struct Receiver<K = String, V = String>(crate::Receiver<K, V>);

/// A blocking [`Batch`](crate::Batch). It dereferences to that type for the methods that read it.
#[derive(derive_more::Debug, Deref)]
#[debug("{:?}", self.0)]
pub struct Batch<K = String, V = String>(crate::Batch<K, V>);

impl<K: Decoded, V: Decoded> Receiver<K, V> {
    /// Opens the log, if any, and joins the group: see [`KafkaInputStream::start`].
    pub fn start(stream: KafkaInputStream<K, V>) -> Result<Self> {
        block_on(stream.start()).map(Self)
    }

    /// The next batch, which may be empty, or `None` after a drain or a wind-down.
    pub fn next_batch(&mut self) -> Result<Option<Batch<K, V>>> {
        Ok(block_on(self.0.next_batch())?.map(Batch))
    }

    /// Moves a partition that this member is reading: see [`Receiver::seek`](crate::Receiver::seek).
    pub fn seek(&mut self, partition: &TopicPartition, to: impl Into<Start>) -> Result<()> {
        block_on(self.0.seek(partition, to))
    }

    /// Commits what is safe, leaves the group and seals the log, within 5 s whatever is down.
    pub fn stop(self) -> Result<()> {
        block_on(self.0.stop())
    }
}

impl<K: Decoded, V: Decoded> Batch<K, V> {
    /// Says that this batch is done, and no other: see [`Batch::ack`](crate::Batch::ack).
    pub fn ack(self) -> Result<()> {
        block_on(self.0.ack())
    }
}

impl<K: Decoded, V: Decoded> Iterator for Receiver<K, V> {
    type Item = Result<Batch<K, V>>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(block_on(self.0.next())?.map(Batch))
    }
}
