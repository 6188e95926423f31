//! Looking records up in one partition of the source, in the order of their offsets.

use std::collections::VecDeque;
use std::ops::Range;

use kafka08_client::{
    Cluster, Error, FetchConfig, Fingerprint, OnGap, PartitionReader, TopicPartition,
};
use tokio::time::timeout;

use crate::History;

/// To get further ahead than this many offsets, reading starts anew rather than going on.
const FAR_AHEAD: i64 = 100_000;

/// What compaction goes by.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Key {
    pub(crate) hash: u64,
    pub(crate) is_tombstone: bool,
}

pub(crate) fn key_hash(key: Option<&[u8]>) -> u64 {
    Fingerprint::of_parts(0, key, None).hash()
}

/// The records of a source partition, up to a fixed end.
pub(crate) trait SourceRecords {
    /// The first record at or after `offset`, which must not be below that of an earlier call.
    async fn keyed_from(&mut self, offset: i64) -> Result<Option<(Fingerprint, Key)>, Error>;

    /// The same, without its key.
    async fn first_from(&mut self, offset: i64) -> Result<Option<Fingerprint>, Error> {
        Ok(self.keyed_from(offset).await?.map(|(record, _)| record))
    }

    /// The partition's first offset. It rises if retention overtakes the reading.
    fn first_held(&self) -> i64;

    /// The first offsets that `skip.corrupt.messages` made it pass over.
    fn unreadable(&self) -> Option<Range<i64>> {
        None
    }
}

/// A partition's records without those in the ranges that its history lists as skipped.
pub(crate) struct Unskipped<'a, S>(pub(crate) S, pub(crate) Option<&'a History>);

impl<S: SourceRecords> SourceRecords for Unskipped<'_, S> {
    async fn keyed_from(&mut self, mut offset: i64) -> Result<Option<(Fingerprint, Key)>, Error> {
        let Self(source, history) = self;
        loop {
            // A corrupt message is not even read.
            offset = history.map_or(offset, |it| it.after_skips(offset.max(source.first_held())));
            match source.keyed_from(offset).await? {
                Some((record, _)) if history.is_some_and(|it| it.lists(record.offset())) => {
                    offset = record.offset() + 1;
                }
                found => return Ok(found),
            }
        }
    }

    fn first_held(&self) -> i64 {
        self.0.first_held()
    }
}

/// Fetches nothing until a record is asked for, and then holds a few chunks.
pub(crate) struct FetchedRecords {
    cluster: Cluster,
    config: FetchConfig,
    partition: TopicPartition,
    held: Range<i64>,
    reader: Option<PartitionReader>,
    ahead: VecDeque<(Fingerprint, Key)>,
    /// The offset after the last chunk.
    read_to: i64,
    unreadable: Option<Range<i64>>,
}

impl FetchedRecords {
    pub(crate) fn new(
        cluster: &Cluster,
        config: &FetchConfig,
        partition: &TopicPartition,
        held: Range<i64>,
    ) -> Self {
        Self {
            cluster: cluster.clone(),
            config: config.clone().on_gap(Some(OnGap::Stop)),
            partition: partition.clone(),
            read_to: held.start,
            held,
            reader: None,
            ahead: VecDeque::new(),
            unreadable: None,
        }
    }

    /// Reads the next chunk that may have records at or after `offset`.
    async fn read_on(&mut self, offset: i64) -> Result<(), Error> {
        let mut reader = match self.reader.take().filter(|_| offset - self.read_to < FAR_AHEAD) {
            Some(reader) => reader,
            None => {
                self.read_to = self.read_to.max(offset);
                let range = (self.partition.clone(), self.read_to..self.held.end);
                PartitionReader::new(self.cluster.clone(), self.config.clone(), [range])?
            }
        };
        // A reader waits for ever for a partition's leader, or for records that were truncated.
        let silence_limit = self.cluster.config().socket_timeout * 2;
        let withheld = || Error::Withheld {
            partition: self.partition.clone(),
            offsets: self.read_to..self.held.end,
        };
        let Ok(next) = timeout(silence_limit, reader.next_chunk()).await else {
            // If the leader is gone, this says so.
            self.cluster.try_held_offsets(&self.partition).await?;
            return Err(withheld());
        };
        match next {
            Ok(Some(chunk)) => {
                if chunk.gap.is_some() {
                    self.unreadable.get_or_insert(chunk.offsets());
                }
                self.ahead.extend(chunk.records().map(|record| {
                    let key =
                        Key { hash: key_hash(record.key), is_tombstone: record.value.is_none() };
                    (Fingerprint::of(&record), key)
                }));
                (self.read_to, self.reader) = (chunk.offsets().end, Some(reader));
            }
            Ok(None) => self.read_to = self.held.end,
            Err(Error::OffsetOutOfRange { offset, held, .. }) if offset < held.start => {
                (self.read_to, self.held.start) = (held.start, held.start);
            }
            // It is not among the records that are wanted, so a new reader starts behind it.
            Err(Error::Corrupt { cause, .. }) if cause.offset < offset && self.read_to < offset => {
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

impl SourceRecords for FetchedRecords {
    async fn keyed_from(&mut self, offset: i64) -> Result<Option<(Fingerprint, Key)>, Error> {
        loop {
            match self.ahead.front() {
                Some(found) if found.0.offset() >= offset => return Ok(Some(*found)),
                Some(_) => drop(self.ahead.pop_front()),
                None if self.read_to.max(offset) >= self.held.end => return Ok(None),
                None => self.read_on(offset).await?,
            }
        }
    }

    fn first_held(&self) -> i64 {
        self.held.start
    }

    fn unreadable(&self) -> Option<Range<i64>> {
        self.unreadable.clone()
    }
}

/// A partition's first offset and its records, for tests. Bit 1 of a record's hash marks a
/// tombstone, and the bits above it are its key.
#[cfg(test)]
pub(crate) struct ListedRecords(pub(crate) i64, pub(crate) Vec<Fingerprint>);

#[cfg(test)]
impl SourceRecords for ListedRecords {
    async fn keyed_from(&mut self, offset: i64) -> Result<Option<(Fingerprint, Key)>, Error> {
        // As in the real one, what has been passed is gone.
        self.1.retain(|record| record.offset() >= offset);
        let key = |hash: u64| Key { hash: hash >> 2, is_tombstone: hash & 2 != 0 };
        Ok(self.1.first().map(|record| (*record, key(record.hash()))))
    }

    fn first_held(&self) -> i64 {
        self.0
    }
}
