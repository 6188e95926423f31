//! Looks up the records of one partition of the source, at rising offsets.

use std::collections::VecDeque;
use std::ops::Range;

use kafka08_protocol::Cursor;
use tokio::time::timeout;

use super::Extras;
use crate::{
    Chunk, Cluster, Error, FetchConfig, Fingerprint, Gap, LossCause, OnGap, PartitionReader,
    TopicPartition,
};

/// To reach an offset that is more than this many chunks away, a new fetch is started there.
const MAX_CHUNKS_PASSED: usize = 16;

/// What the source has first at or after a wanted offset. Any offsets in between were emptied by
/// compaction, or belong to transactions.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "each variant's description explains its fields")]
pub enum Next {
    /// A record, and what compaction goes by.
    Record { record: Fingerprint, key_hash: u64, is_tombstone: bool },
    /// The broker cannot give these offsets. Unless they are corrupt, it has lost them.
    Unreadable { offsets: Range<i64>, is_corrupt: bool },
    /// There is nothing more below the cursor's end.
    End,
}

/// It fetches nothing until it is asked, and then holds a few chunks.
#[derive(Debug)]
pub struct SourceCursor {
    cluster: Cluster,
    config: FetchConfig,
    partition: TopicPartition,
    held: Range<i64>,
    reader: Option<PartitionReader>,
    chunk: Cursor,
    /// The offset after that chunk.
    read_to: i64,
    next: Option<Next>,
    first_unreadable: Option<Range<i64>>,
    /// Those of the record in `next`.
    extras: Extras,
    /// The offsets of markers and aborted records, from the last offset that was wanted.
    transactions: VecDeque<Range<i64>>,
}

impl SourceCursor {
    /// A cursor over the offsets `held`. It fails if the partition is truncated or its leader stays
    /// silent, and at a corrupt message unless `config` skips those.
    pub fn new(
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
            chunk: Cursor::default(),
            next: None,
            first_unreadable: None,
            extras: Extras::default(),
            transactions: VecDeque::new(),
        }
    }

    /// Makes it wait for the leader, and give all that it cannot read as [`Next::Unreadable`].
    #[must_use]
    pub fn tolerant(self) -> Self {
        Self { config: self.config.on_gap(Some(OnGap::Skip)).skip_corrupt(true), ..self }
    }

    /// The partition's offsets. Unless the cursor is tolerant, their start rises if retention
    /// overtakes the reading.
    pub fn held(&self) -> Range<i64> {
        self.held.clone()
    }

    /// The first offsets that it could not read.
    pub fn first_unreadable(&self) -> Option<Range<i64>> {
        self.first_unreadable.clone()
    }

    /// The time and the headers of the record that was found last.
    pub fn extras(&self) -> Extras {
        self.extras
    }

    /// How many of the `offsets` that the last [`seek`](Self::seek) passed over hold the markers of
    /// transactions or aborted records.
    pub fn transactional(&self, offsets: &Range<i64>) -> u64 {
        let begun = self.transactions.iter().take_while(|it| it.start < offsets.end);
        begun.map(|it| (it.end.min(offsets.end) - it.start.max(offsets.start)).max(0) as u64).sum()
    }

    /// `offset` must be no less than in the call before.
    pub async fn seek(&mut self, offset: i64) -> Result<Next, Error> {
        let mut passed = 0;
        loop {
            while self.transactions.front().is_some_and(|it| it.end <= offset) {
                self.transactions.pop_front();
            }
            if let Some(next) = self.next.as_ref().filter(|next| !next.is_before(offset)) {
                return Ok(next.clone());
            }
            if let Some(message) = self.chunk.advance() {
                self.extras = Extras::of(message.timestamp, message.headers);
                self.next = (message.offset >= offset).then(|| Next::Record {
                    record: Fingerprint::of_message(message),
                    key_hash: Fingerprint::key_hash(message.key),
                    is_tombstone: message.value.is_none(),
                });
            } else if self.read_to.max(offset) >= self.held.end {
                return Ok(Next::End);
            } else {
                if passed == MAX_CHUNKS_PASSED {
                    self.reader = None;
                }
                passed += 1;
                self.read_on(offset).await?;
            }
        }
    }

    /// The record at exactly `offset`, if the source can give it. The rule of [`seek`](Self::seek)
    /// applies.
    pub async fn record_at(&mut self, offset: i64) -> Result<Option<Fingerprint>, Error> {
        if !self.held.contains(&offset) {
            return Ok(None);
        }
        Ok(match self.seek(offset).await? {
            Next::Record { record, .. } if record.offset() == offset => Some(record),
            _ => None,
        })
    }

    /// Reads the next chunk that may have records at or after `offset`.
    async fn read_on(&mut self, offset: i64) -> Result<(), Error> {
        let mut reader = match self.reader.take() {
            Some(reader) => reader,
            None => {
                self.read_to = self.read_to.max(offset);
                let rest = (self.partition.clone(), self.read_to..self.held.end);
                PartitionReader::new(self.cluster.clone(), self.config.clone(), [rest])?
            }
        };
        match self.next_chunk(&mut reader).await {
            Ok(Some(chunk)) => {
                (self.read_to, self.reader) = (chunk.offsets().end, Some(reader));
                self.next = chunk.gap.map(|gap| self.unreadable(gap));
                for offsets in chunk.messages.transaction_offsets() {
                    match self.transactions.back_mut() {
                        Some(last) if last.end == offsets.start => last.end = offsets.end,
                        _ => self.transactions.push_back(offsets),
                    }
                }
                self.chunk = chunk.messages.into_cursor();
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

    async fn next_chunk(&mut self, reader: &mut PartitionReader) -> Result<Option<Chunk>, Error> {
        if self.config.on_gap == Some(OnGap::Skip) {
            return reader.next_chunk().await;
        }
        // A reader waits for ever for a partition's leader, or for records that were truncated.
        let silence_limit = self.cluster.config().socket_timeout * 2;
        if let Ok(next) = timeout(silence_limit, reader.next_chunk()).await {
            return next;
        }
        // If the leader is gone, this says so.
        self.cluster.try_held_offsets(&self.partition).await?;
        let (partition, offsets) = (self.partition.clone(), self.read_to..self.held.end);
        Err(Error::Withheld { partition, offsets })
    }

    fn unreadable(&mut self, gap: Gap) -> Next {
        use LossCause::*;
        let (offsets, is_corrupt) = match gap {
            Gap::Loss(loss) => match loss.cause {
                Corrupt => (loss.offsets, true),
                Deleted
                | Truncated
                | TopicDeleted
                | TruncatedOrTopicDeleted
                | OffsetsReused
                | LogDamaged
                | TooLarge
                | NullKey
                | NotLoaded => (loss.offsets, false),
            },
            Gap::Divergence(divergence) => (divergence.read_to..self.held.end, false),
        };
        self.first_unreadable.get_or_insert(offsets.clone());
        Next::Unreadable { offsets, is_corrupt }
    }
}

impl Next {
    fn is_before(&self, wanted: i64) -> bool {
        match self {
            Self::Record { record, .. } => record.offset() < wanted,
            Self::Unreadable { offsets, .. } => offsets.end <= wanted,
            Self::End => false,
        }
    }
}
