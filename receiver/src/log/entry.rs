//! The receiver's records in the log. `docs/dev/log-format.md` describes their bytes.

use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};
use kafka08_client::{Fingerprint, Gap, LossCause, TopicPartition};

use super::history::ReadHistory;
use crate::Source;
use crate::stored_chunk::StoredChunk;

const SNAPSHOT: u8 = 1;
const BLOCK: u8 = 2;
const CUT: u8 = 3;
const ACK: u8 = 4;
const COMMITS: u8 = 5;
const SNAPSHOT_WITH_HISTORIES: u8 = 6;
const BLOCK_WITH_HISTORIES: u8 = 7;
const AMENDMENT: u8 = 8;

/// One record of the log.
#[derive(Clone, Debug)]
pub(crate) enum Entry {
    Snapshot(Snapshot),
    Block(BlockEntry),
    Cut(Cut),
    Ack(Counts),
    Commits(Commits),
    Amendment(Amendment),
}

/// The first entry of each segment. It has all that is needed to go on without the earlier
/// segments.
#[derive(Clone, Debug)]
pub(crate) struct Snapshot {
    pub(crate) source: Source,
    pub(crate) made: Counts,
    pub(crate) acknowledged: Counts,
    pub(crate) progress: Vec<Progress>,
    pub(crate) skipped: Vec<Gap>,
    pub(crate) histories: Vec<ReadHistory>,
}

/// A block, and its partitions' positions after it. One entry makes both durable together.
#[derive(Clone, Debug)]
pub(crate) struct BlockEntry {
    pub(crate) sequence: u64,
    pub(crate) progress: Vec<Progress>,
    pub(crate) skipped: Vec<Gap>,
    pub(crate) histories: Vec<ReadHistory>,
    pub(crate) chunks: Vec<StoredChunk>,
}

/// Changes what is known of partitions, without a block.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Amendment {
    /// The partitions whose earlier skips are dropped, before `skipped` is added.
    pub(crate) cleared: Vec<TopicPartition>,
    pub(crate) skipped: Vec<Gap>,
    pub(crate) histories: Vec<ReadHistory>,
}

/// Makes a batch of consecutive blocks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Cut {
    /// Repeated here so that a batch keeps its id even if the snapshot is lost to damage.
    pub(crate) source: Source,
    pub(crate) sequence: u64,
    pub(crate) time_ms: u64,
    pub(crate) blocks: Range<u64>,
}

/// Notes commits that the group's offset store has confirmed.
#[derive(Clone, Debug)]
pub(crate) struct Commits {
    /// How many blocks have been made so far, which reveals one that was lost to damage.
    pub(crate) blocks: u64,
    pub(crate) progress: Vec<Progress>,
}

/// A number of blocks and of batches, which is also the sequence number of the next of each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Counts {
    pub(crate) blocks: u64,
    pub(crate) batches: u64,
}

/// The position that the log has for a partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Progress {
    pub(crate) partition: TopicPartition,
    /// The consumer's resume token.
    pub(crate) token: Arc<[u8]>,
    /// Where the latest claim began.
    pub(crate) claimed: i64,
    /// The last commit that is known to be confirmed.
    pub(crate) committed: i64,
    pub(crate) next: i64,
}

impl BlockEntry {
    pub(crate) fn new(sequence: u64, chunks: Vec<StoredChunk>) -> Self {
        Self { sequence, progress: Vec::new(), skipped: Vec::new(), histories: Vec::new(), chunks }
    }
}

impl Entry {
    /// The record, in parts. Message sets are shared, not copied.
    pub(crate) fn encode(&self) -> Vec<Bytes> {
        let (mut head, mut sets) = (vec![self.kind()], Vec::new());
        match self {
            Self::Snapshot(it) => {
                it.source.put(&mut head);
                it.made.put(&mut head);
                it.acknowledged.put(&mut head);
                put_lists(&it.progress, &it.skipped, &it.histories, &mut head);
            }
            Self::Amendment(amendment) => amendment.put(&mut head),
            Self::Cut(cut) => cut.put(&mut head),
            Self::Ack(counts) => counts.put(&mut head),
            Self::Commits(commits) => commits.put(&mut head),
            Self::Block(BlockEntry { sequence, progress, skipped, histories, chunks }) => {
                sequence.put(&mut head);
                put_lists(progress, skipped, histories, &mut head);
                (chunks.len() as u32).put(&mut head);
                chunks.iter().for_each(|chunk| put_header(chunk, &mut head));
                sets.extend(chunks.iter().map(|chunk| chunk.packed.as_bytes().clone()));
            }
        }
        sets.insert(0, head.into());
        sets
    }

    fn kind(&self) -> u8 {
        match self {
            Self::Snapshot(snapshot) if snapshot.histories.is_empty() => SNAPSHOT,
            Self::Snapshot(_) => SNAPSHOT_WITH_HISTORIES,
            Self::Block(block) if block.histories.is_empty() => BLOCK,
            Self::Block(_) => BLOCK_WITH_HISTORIES,
            Self::Cut(_) => CUT,
            Self::Ack(_) => ACK,
            Self::Commits(_) => COMMITS,
            Self::Amendment(_) => AMENDMENT,
        }
    }

    /// `None` unless `record` is exactly one entry.
    pub(crate) fn decode(mut record: Bytes) -> Option<Self> {
        let input = &mut record;
        let entry = match input.try_get_u8().ok()? {
            kind @ (SNAPSHOT | SNAPSHOT_WITH_HISTORIES) => Self::Snapshot(Snapshot {
                source: Field::get(input)?,
                made: Field::get(input)?,
                acknowledged: Field::get(input)?,
                progress: Field::get(input)?,
                skipped: Field::get(input)?,
                histories: if kind == SNAPSHOT { Vec::new() } else { Field::get(input)? },
            }),
            AMENDMENT => Self::Amendment(Field::get(input)?),
            CUT => Self::Cut(Field::get(input)?),
            ACK => Self::Ack(Field::get(input)?),
            COMMITS => Self::Commits(Field::get(input)?),
            kind @ (BLOCK | BLOCK_WITH_HISTORIES) => Self::Block(BlockEntry {
                sequence: Field::get(input)?,
                progress: Field::get(input)?,
                skipped: Field::get(input)?,
                histories: if kind == BLOCK { Vec::new() } else { Field::get(input)? },
                chunks: get_chunks(input)?,
            }),
            _ => return None,
        };
        input.is_empty().then_some(entry)
    }
}

/// The lists of a snapshot or a block. The kinds without histories have no list for them.
fn put_lists(progress: &[Progress], skipped: &[Gap], histories: &[ReadHistory], out: &mut Vec<u8>) {
    put_list(progress, out);
    put_list(skipped, out);
    if !histories.is_empty() {
        put_list(histories, out);
    }
}

fn put_list(items: &[impl Field], out: &mut Vec<u8>) {
    (items.len() as u32).put(out);
    items.iter().for_each(|item| item.put(out));
}

/// Writes a chunk's fields without its message set. A block's sets follow all its headers, so that
/// they can be written without being copied.
fn put_header(chunk: &StoredChunk, out: &mut Vec<u8>) {
    chunk.partition.put(out);
    chunk.offsets.put(out);
    // A message set's size is an `i32` on the wire. The other two are used only for memory budgets.
    for size in [chunk.count, chunk.plain_bytes, chunk.packed.len() as u64] {
        u32::try_from(size).unwrap_or(u32::MAX).put(out);
    }
}

/// Reads a block's headers, and the sets that follow them.
fn get_chunks(input: &mut Bytes) -> Option<Vec<StoredChunk>> {
    let count = u32::get(input)?;
    let get_header = |_| {
        let (partition, offsets) = (Field::get(input)?, Field::get(input)?);
        Some((partition, offsets, [u32::get(input)?, u32::get(input)?, u32::get(input)?]))
    };
    let headers = (0..count).map(get_header).collect::<Option<Vec<_>>>()?;
    let chunks = headers.into_iter().map(|(partition, offsets, [count, plain_bytes, len])| {
        let (count, plain_bytes, packed) =
            (count.into(), plain_bytes.into(), take(input, len)?.into());
        Some(StoredChunk { partition, offsets, count, plain_bytes, packed, unpacked: None })
    });
    chunks.collect()
}

/// A part of an entry, with its form in the log.
trait Field: Sized {
    fn put(&self, out: &mut Vec<u8>);
    fn get(input: &mut Bytes) -> Option<Self>;
}

/// Lays out each structure as its fields, in the order given.
macro_rules! fields {
    ($($type:ty { $($field:ident),+ })*) => {$(
        impl Field for $type {
            fn put(&self, out: &mut Vec<u8>) {
                $(self.$field.put(out);)+
            }

            fn get(input: &mut Bytes) -> Option<Self> {
                Some(Self { $($field: Field::get(input)?),+ })
            }
        }
    )*};
}

fields! {
    Amendment { cleared, skipped, histories }
    ReadHistory { partition, token, received, last_record, unread }
    Cut { source, sequence, time_ms, blocks }
    Commits { blocks, progress }
    Counts { blocks, batches }
    Progress { partition, token, claimed, committed, next }
    Source { created_ms, nonce }
    TopicPartition { topic, partition }
    Range<i64> { start, end }
    Range<u64> { start, end }
}

macro_rules! integers {
    ($($type:ty: $get:ident $(if $is_valid:expr)?),*) => {$(
        impl Field for $type {
            fn put(&self, out: &mut Vec<u8>) {
                out.put_slice(&self.to_be_bytes());
            }

            fn get(input: &mut Bytes) -> Option<Self> {
                input.$get().ok()$(.filter($is_valid))?
            }
        }
    )*};
}

// Each `u64` is a counter or a time. One so large that adding to it could overflow is refused.
integers!(i32: try_get_i32, u32: try_get_u32, i64: try_get_i64, u64: try_get_u64 if |n| n >> 62 == 0);

impl<T: Field> Field for Vec<T> {
    fn put(&self, out: &mut Vec<u8>) {
        put_list(self, out);
    }

    fn get(input: &mut Bytes) -> Option<Self> {
        // Collecting into an `Option` reserves nothing, so a false count costs no memory.
        (0..u32::get(input)?).map(|_| T::get(input)).collect()
    }
}

impl Field for Arc<[u8]> {
    fn put(&self, out: &mut Vec<u8>) {
        (self.len() as u32).put(out);
        out.put_slice(self);
    }

    fn get(input: &mut Bytes) -> Option<Self> {
        // A copy, since a slice would keep a whole block in memory.
        let len = u32::get(input)?;
        Some(take(input, len)?[..].into())
    }
}

impl Field for Arc<str> {
    fn put(&self, out: &mut Vec<u8>) {
        Arc::<[u8]>::from(self.clone()).put(out);
    }

    fn get(input: &mut Bytes) -> Option<Self> {
        let len = u32::get(input)?;
        Some(str::from_utf8(&take(input, len)?).ok()?.into())
    }
}

/// An offset of -1 stands for none.
impl Field for Option<Fingerprint> {
    fn put(&self, out: &mut Vec<u8>) {
        out.put_i64(self.map_or(-1, |last| last.offset()));
        out.put_u64(self.map_or(0, |last| last.hash()));
    }

    fn get(input: &mut Bytes) -> Option<Self> {
        let (offset, hash) = (input.try_get_i64().ok()?, input.try_get_u64().ok()?);
        Some((0..i64::MAX).contains(&offset).then(|| Fingerprint::new(offset, hash)))
    }
}

impl Field for Gap {
    fn put(&self, out: &mut Vec<u8>) {
        self.partition().put(out);
        self.offsets().put(out);
        out.put_u8(match self.cause() {
            Some(LossCause::Deleted) => 1,
            None => 2,
            Some(LossCause::Corrupt) => 3,
            Some(LossCause::LogDamaged) => 4,
            Some(LossCause::TopicDeleted) => 5,
            Some(LossCause::Truncated) => 6,
            Some(
                cause @ (LossCause::TruncatedOrTopicDeleted
                | LossCause::OffsetsReused
                | LossCause::TooLarge
                | LossCause::NullKey
                | LossCause::NotLoaded),
            ) => unreachable!("a receiver never finds that records were {cause}"),
        });
    }

    fn get(input: &mut Bytes) -> Option<Self> {
        let (partition, offsets): (_, Range<i64>) = (Field::get(input)?, Field::get(input)?);
        let cause = match input.try_get_u8().ok()? {
            1 => LossCause::Deleted,
            2 => return Some(Self::divergence(&partition, offsets.start, offsets.end)),
            3 => LossCause::Corrupt,
            4 => LossCause::LogDamaged,
            5 => LossCause::TopicDeleted,
            6 => LossCause::Truncated,
            _ => return None,
        };
        Some(Self::loss(&partition, offsets, cause))
    }
}

fn take(input: &mut Bytes, len: u32) -> Option<Bytes> {
    (len as usize <= input.len()).then(|| input.split_to(len as usize))
}
