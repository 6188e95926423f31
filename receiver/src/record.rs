//! Decoded records.

use std::sync::Arc;

use bytes::Bytes;
use kafka08_client::{Chunk, TopicPartition};
use kafka08_protocol::Message;

use crate::Error;
use crate::decode::{DecodeError, Decoded, Decoder};

/// A decoded key and value, and where they come from.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Record<K = String, V = String> {
    /// The topic.
    pub topic: Arc<str>,
    /// The partition.
    pub partition: i32,
    /// The record's place in the partition.
    pub offset: i64,
    /// `None` for a null key.
    pub key: Option<K>,
    /// `None` for a null value.
    pub value: Option<V>,
}

/// Why a batch gives no [`Record`].
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RecordError {
    /// A decoder refused one record. The records after it follow.
    #[error(transparent)]
    Undecodable(Arc<BadRecord>),
    /// The rest of the batch cannot be read, and it can no longer be acknowledged.
    #[error(transparent)]
    Unreadable(Arc<Error>),
}

/// A record that a decoder refused.
#[derive(Debug, thiserror::Error)]
#[error(
    "{}/{}: cannot decode the {field} at offset {}: {cause}",
    raw.topic, raw.partition, raw.offset
)]
#[non_exhaustive]
pub struct BadRecord {
    /// The record, with its key and value as they were fetched.
    pub raw: Record<Bytes, Bytes>,
    /// Which of the two was refused.
    pub field: Field,
    /// The decoder's words.
    pub cause: DecodeError,
}

/// A part of a record that has a decoder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
#[display(rename_all = "lowercase")]
pub enum Field {
    /// Its key.
    Key,
    /// Its value.
    Value,
}

impl<K, V> Record<K, V> {
    /// A record with these contents, for testing code that takes records.
    pub fn new(partition: &TopicPartition, offset: i64, key: Option<K>, value: Option<V>) -> Self {
        let TopicPartition { topic, partition } = partition.clone();
        Self { topic, partition, offset, key, value }
    }
}

impl From<Error> for RecordError {
    fn from(error: Error) -> Self {
        Self::Unreadable(Arc::new(error))
    }
}

/// A decoder for keys and one for values.
pub(crate) trait PairDecoder<K, V>: Send + Sync {
    fn decode(
        &self,
        partition: &TopicPartition,
        buffer: &Bytes,
        message: Message<'_>,
    ) -> Result<Record<K, V>, RecordError>;
}

impl<K: Decoder, V: Decoder> PairDecoder<K::Output, V::Output> for (K, V) {
    fn decode(
        &self,
        partition: &TopicPartition,
        buffer: &Bytes,
        Message { offset, key, value, .. }: Message<'_>,
    ) -> Result<Record<K::Output, V::Output>, RecordError> {
        let TopicPartition { topic, partition } = partition.clone();
        let own = |field: Option<&[u8]>| field.map(|bytes| buffer.slice_ref(bytes));
        let refuse = |field, cause| {
            let topic = topic.clone();
            let raw = Record { topic, partition, offset, key: own(key), value: own(value) };
            RecordError::Undecodable(Arc::new(BadRecord { raw, field, cause }))
        };
        let key = own(key).map(|key| self.0.decode(key)).transpose();
        let key = key.map_err(|cause| refuse(Field::Key, cause))?;
        let value = own(value).map(|value| self.1.decode(value)).transpose();
        let value = value.map_err(|cause| refuse(Field::Value, cause))?;
        Ok(Record { topic, partition, offset, key, value })
    }
}

/// Decodes a chunk's records as they are asked for.
pub(crate) fn decode_chunk<K: Decoded, V: Decoded>(
    decoder: Arc<dyn PairDecoder<K, V>>,
    Chunk { partition, messages, .. }: Chunk,
) -> impl Iterator<Item = Result<Record<K, V>, RecordError>> {
    let buffer = messages.buffer().clone();
    let mut cursor = messages.into_cursor();
    std::iter::from_fn(move || Some(decoder.decode(&partition, &buffer, cursor.advance()?)))
}
