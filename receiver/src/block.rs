//! Blocks: what the receiver stores at a time.

use std::sync::Arc;

use bytes::Bytes;
use either::Either;
use kafka08_client::{Chunk, TopicPartition};
use kafka08_protocol::Limits;

use crate::decode::Decoded;
use crate::log::entry::{BlockEntry, Entry};
use crate::record::PairDecoder;
use crate::stored_chunk::StoredChunk;
use crate::{BlockId, Error, Record, RecordError, Result};

/// An estimate of what the allocator adds to a decoded key and value.
const PAIR_OVERHEAD_BYTES: usize = 48;

pub(crate) type Pair<K, V> = Result<Record<K, V>, RecordError>;

/// The records that arrived within one block interval. Cloning shares the memory.
#[derive(Clone, derive_more::Debug)]
#[debug("Block({id}, {} chunks)", chunks.len())]
pub struct Block<K, V> {
    id: BlockId,
    chunks: Arc<[StoredChunk]>,
    pairs: Option<Arc<Vec<Pair<K, V>>>>,
    format: BlockDecoder<K, V>,
}

/// How the chunks of a block become records.
#[derive(Clone)]
pub(crate) struct BlockDecoder<K, V> {
    pub(crate) decoder: Arc<dyn PairDecoder<K, V>>,
    pub(crate) limits: Limits,
}

impl<K: Decoded, V: Decoded> Block<K, V> {
    /// The block's id. With the log on, an id stands for the same records through every restart.
    pub fn id(&self) -> BlockId {
        self.id
    }

    /// How many records it has.
    pub fn len(&self) -> u64 {
        self.chunks.iter().map(|chunk| chunk.count).sum()
    }

    /// Whether it has no records, and only notes offsets that were skipped.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Its records. Each is decoded when it is asked for, unless the block is [already
    /// decoded](Self::decoded).
    pub fn records(&self) -> impl Iterator<Item = Result<Record<K, V>, RecordError>> + use<K, V> {
        if let Some(pairs) = self.pairs.clone() {
            return Either::Left((0..pairs.len()).map(move |index| pairs[index].clone()));
        }
        let decoder = self.format.decoder.clone();
        Either::Right(self.chunks().flat_map(move |chunk| decode_chunk(decoder.clone(), chunk)))
    }

    /// Its records undecoded, a chunk at a time.
    pub fn chunks(&self) -> impl Iterator<Item = Result<Chunk>> + use<K, V> {
        let (id, chunks, limits) = (self.id, self.chunks.clone(), self.format.limits);
        (0..chunks.len())
            .flat_map(move |index| chunks[index].clone().chunks(limits))
            .map(move |chunk| chunk.map_err(|cause| Error::block(id, cause)))
    }

    /// The block with all its records decoded in advance, as storage levels without `_SER` keep it.
    #[must_use]
    pub fn decoded(&self) -> Self {
        let mut pairs = Vec::with_capacity(self.len() as usize);
        pairs.extend(self.records());
        Self { pairs: Some(Arc::new(pairs)), ..self.serialized() }
    }

    /// The block in its smallest form: message sets as fetched, still compressed.
    #[must_use]
    pub fn serialized(&self) -> Self {
        let chunks = self.chunks.iter().map(StoredChunk::deflated).collect();
        Self { id: self.id, chunks, pairs: None, format: self.format.clone() }
    }

    /// The memory that it takes. Decoded pairs are taken to be as large as their bytes.
    pub fn memory_bytes(&self) -> u64 {
        let pairs = if self.pairs.is_some() { self.pair_bytes() } else { 0 };
        pairs + self.chunks.iter().map(StoredChunk::weight).sum::<u64>()
    }

    /// Its serialized form with a checksum, for [`Stored::Bytes`](crate::store::Stored::Bytes).
    pub fn to_bytes(&self) -> Bytes {
        let entry = BlockEntry::new(self.id.sequence, self.chunks.to_vec());
        let mut bytes = Entry::Block(entry).encode().concat();
        bytes.extend(crc32fast::hash(&bytes).to_be_bytes());
        bytes.into()
    }

    pub(crate) fn new(id: BlockId, chunks: Vec<StoredChunk>, format: BlockDecoder<K, V>) -> Self {
        Self { id, chunks: chunks.into(), pairs: None, format }
    }

    /// The same block with only the records of the partitions that `keeps` accepts.
    pub(crate) fn only(&self, keeps: impl Fn(&TopicPartition) -> bool) -> Self {
        let chunks = self.chunks.iter().filter(|chunk| keeps(&chunk.partition));
        Self::new(self.id, chunks.cloned().collect(), self.format.clone())
    }

    pub(crate) fn pair_bytes(&self) -> u64 {
        let per_pair = (size_of::<Pair<K, V>>() + PAIR_OVERHEAD_BYTES) as u64;
        self.chunks.iter().map(|chunk| chunk.plain_bytes + chunk.count * per_pair).sum()
    }
}

/// Reads what [`Block::to_bytes`] gave, unless that has been changed.
pub(crate) fn entry_from_bytes(bytes: &Bytes) -> Option<Entry> {
    let (body, checksum) = bytes.split_last_chunk()?;
    let is_intact = crc32fast::hash(body).to_be_bytes() == *checksum;
    is_intact.then(|| Entry::decode(bytes.slice_ref(body)))?
}

/// Decodes a chunk's records as they are asked for, or gives the error that came in its place.
pub(crate) fn decode_chunk<K: Decoded, V: Decoded>(
    decoder: Arc<dyn PairDecoder<K, V>>,
    chunk: Result<Chunk>,
) -> impl Iterator<Item = Pair<K, V>> {
    let Chunk { partition, messages, .. } = match chunk {
        Ok(chunk) => chunk,
        Err(error) => return Either::Right(std::iter::once(Err(error.into()))),
    };
    let (buffer, mut cursor) = (messages.buffer().clone(), messages.into_cursor());
    Either::Left(std::iter::from_fn(move || {
        let record = decoder.decode(&partition, &buffer, cursor.advance()?);
        Some(record.map_err(RecordError::Undecodable))
    }))
}
