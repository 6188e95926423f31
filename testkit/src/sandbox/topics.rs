//! Direct access to the sandbox's topics and their logs.

use std::ops::Range;

use bytes::Bytes;
use kafka08_protocol::{Codec, MessageSet, MessageSetBuilder};

use super::Sandbox;
use crate::broker::{Log, OutOfOrder};
use crate::{Error, Result};

/// Topics and records. Appending needs no leader, and no size limit applies to it.
impl Sandbox {
    /// Creates a topic with a replica on every running broker. The brokers lead its partitions in
    /// turn: with all of `n` running, broker `p % n` leads partition `p`.
    pub fn create_topic(&self, name: &str, partitions: i32) -> Result<()> {
        self.state.with_cluster(|cluster, tree| cluster.create_topic(tree, name, partitions))
    }

    /// Gives a topic `more` partitions.
    pub fn add_partitions(&self, topic: &str, more: i32) -> Result<()> {
        self.state.with_cluster(|cluster, tree| cluster.add_partitions(tree, topic, more))
    }

    /// Deletes a topic's records and znodes. The offsets that groups stored for it stay.
    pub fn delete_topic(&self, topic: &str) -> Result<()> {
        self.state.with_cluster(|cluster, tree| {
            cluster.topic(topic)?;
            cluster.delete_topic(tree, topic);
            Ok(())
        })
    }

    /// Appends values, uncompressed and with null keys, and returns their offsets.
    pub fn append(
        &self,
        topic: &str,
        partition: i32,
        values: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> Result<Range<i64>> {
        let values: Vec<_> = values.into_iter().collect();
        let records = values.iter().map(|value| (None, Some(value.as_ref())));
        self.append_records(topic, partition, Codec::None, records)
    }

    /// Appends keys and values, and returns their offsets. A codec puts them all in one wrapper.
    pub fn append_records<'a>(
        &self,
        topic: &str,
        partition: i32,
        codec: Codec,
        records: impl IntoIterator<Item = (Option<&'a [u8]>, Option<&'a [u8]>)>,
    ) -> Result<Range<i64>> {
        // The caller's iterator must not run under the lock.
        let records: Vec<_> = records.into_iter().collect();
        self.append_set(topic, partition, |first| {
            let mut set = MessageSetBuilder::new();
            for (offset, (key, value)) in (first..=i64::MAX).zip(records) {
                set.push(offset, key, value)?;
            }
            Ok(set.finish(codec)?.as_bytes().clone())
        })
    }

    /// Appends a message set byte for byte, at the offsets that it carries, and returns the range
    /// by which the log grew.
    ///
    /// The offsets must rise and may leave gaps, as in a compacted log. Nothing else is checked, so
    /// the set may be corrupt.
    pub fn append_raw(&self, topic: &str, partition: i32, set: &[u8]) -> Result<Range<i64>> {
        self.append_set(topic, partition, |_| Ok(Bytes::copy_from_slice(set)))
    }

    /// A partition's offsets, from the earliest to the next one to be written.
    pub fn offsets(&self, topic: &str, partition: i32) -> Result<Range<i64>> {
        self.state.with(|state| Ok(state.cluster.partition(topic, partition)?.log.offsets()))
    }

    /// A partition's whole log, as it is stored.
    pub fn log(&self, topic: &str, partition: i32) -> Result<MessageSet> {
        self.state.with(|state| {
            let log = &state.cluster.partition(topic, partition)?.log;
            Ok(log.read(log.offsets().start, usize::MAX).unwrap_or_default().into())
        })
    }

    /// The broker that leads a partition, if one does.
    pub fn leader(&self, topic: &str, partition: i32) -> Result<Option<i32>> {
        self.state.with(|state| Ok(state.cluster.partition(topic, partition)?.leader))
    }

    /// The offset that a group stored with `offsets.storage=kafka`. For one stored in ZooKeeper,
    /// read its [znode](Self::znode).
    pub fn offset_in_kafka(&self, group: &str, topic: &str, partition: i32) -> Option<i64> {
        let key = (group.to_owned(), topic.to_owned(), partition);
        self.state.with(|state| state.cluster.committed.get(&key).map(|(offset, _)| *offset))
    }

    /// Applies `change` to a partition's log, passing it the current time.
    pub(super) fn with_log<T>(
        &self,
        topic: &str,
        partition: i32,
        change: impl FnOnce(&mut Log, i64) -> T,
    ) -> Result<T> {
        let outcome = self.state.with_cluster(|cluster, tree| {
            Ok(change(&mut cluster.partition(topic, partition)?.log, tree.now_ms))
        });
        self.state.wake_fetches();
        outcome
    }

    /// Appends the set that `build` makes for the log's next offset.
    fn append_set(
        &self,
        topic: &str,
        partition: i32,
        build: impl FnOnce(i64) -> Result<Bytes>,
    ) -> Result<Range<i64>> {
        self.with_log(topic, partition, |log, now_ms| {
            let first = log.offsets().end;
            log.append(build(first)?, now_ms).map_err(|OutOfOrder { offset, next_offset }| {
                Error::OffsetOrder { topic: topic.to_owned(), partition, offset, next_offset }
            })?;
            Ok(first..log.offsets().end)
        })?
    }
}
