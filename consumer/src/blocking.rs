//! The consumer, for programs without an async runtime. Within one, these methods panic.

use std::future::poll_fn;

use derive_more::{Deref, From};
use kafka08_client::blocking::block_on;
use kafka08_client::{Record, Start, TopicPartition};

use crate::{ConsumerConfig, LeasedChunk, Result};

/// A blocking [`Consumer`](crate::Consumer). Give each of its streams a thread.
///
/// It dereferences to that type for the methods that do not wait. One that needs start positions or
/// checkpoints is given those first, and then converted with `From`.
#[derive(Debug, Deref, From)]
pub struct Consumer(crate::Consumer);

/// A blocking [`MessageStream`](crate::MessageStream).
///
/// A wait for records ends when the consumer is closed, or after `consumer.timeout.ms`.
#[derive(Debug, Deref)]
pub struct MessageStream(crate::MessageStream);

impl Consumer {
    /// Checks the settings and opens a ZooKeeper session, without yet joining the group.
    pub fn connect(config: ConsumerConfig) -> Result<Self> {
        block_on(crate::Consumer::connect(config)).map(Self)
    }

    /// Subscribes to named topics, each with its number of streams.
    pub fn create_message_streams<T: Into<String>>(
        &mut self,
        topics: impl IntoIterator<Item = (T, usize)>,
    ) -> Result<Vec<MessageStream>> {
        let streams = block_on(self.0.create_message_streams(topics))?;
        Ok(streams.into_iter().map(MessageStream).collect())
    }

    /// Subscribes to named topics, with one stream for all of them.
    pub fn create_message_stream<T: Into<String>>(
        &mut self,
        topics: impl IntoIterator<Item = T>,
    ) -> Result<MessageStream> {
        block_on(self.0.create_message_stream(topics)).map(MessageStream)
    }

    /// Moves a partition that this member is reading: see [`Consumer::seek`](crate::Consumer::seek).
    pub fn seek(&self, partition: &TopicPartition, to: impl Into<Start>) -> Result<()> {
        block_on(self.0.seek(partition, to))
    }

    /// Stores what is done, at once. It finishes nothing itself.
    pub fn commit_done(&self) -> Result<()> {
        block_on(self.0.commit_done())
    }

    /// Ends the streams, commits what is done and leaves the group, within four seconds.
    pub fn close(self) -> Result<()> {
        block_on(self.0.close())
    }
}

impl MessageStream {
    /// Lends the next record, or gives `None` once the consumer has closed.
    #[inline]
    #[expect(clippy::should_implement_trait, reason = "an iterator cannot lend")]
    pub fn next(&mut self) -> Result<Option<Record<'_>>> {
        let is_open = self.0.can_lend() || block_on(poll_fn(|cx| self.0.poll_lendable(cx)))?;
        Ok(if is_open { self.0.lend() } else { None })
    }

    /// The next chunk, or `None` once the consumer has closed.
    pub fn next_chunk(&mut self) -> Result<Option<LeasedChunk>> {
        block_on(self.0.next_chunk())
    }

    /// Marks every record that this stream has lent as done, the last one included, and commits.
    pub fn commit_all_lent(&self) -> Result<()> {
        block_on(self.0.commit_all_lent())
    }
}
