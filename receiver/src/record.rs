//! Decoded records.

use std::sync::Arc;

use bytes::Bytes;
use kafka08_client::{OwnedHeaders, Timestamp, TopicPartition};
use kafka08_protocol::Message;

use crate::decode::{DecodeError, Decoder};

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
    /// `None` for a record of Kafka 0.8 or 0.9, and if its producer gave no time.
    pub timestamp: Option<Timestamp>,
    /// A record has them from Kafka 0.11.
    pub headers: OwnedHeaders,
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
        Self { topic, partition, offset, key, value, timestamp: None, headers: OwnedHeaders::new() }
    }
}

/// A decoder for keys and one for values.
pub(crate) trait PairDecoder<K, V>: Send + Sync {
    fn decode(
        &self,
        partition: &TopicPartition,
        buffer: &Bytes,
        message: Message<'_>,
    ) -> Result<Record<K, V>, Arc<BadRecord>>;
}

impl<K: Decoder, V: Decoder> PairDecoder<K::Output, V::Output> for (K, V) {
    fn decode(
        &self,
        partition: &TopicPartition,
        buffer: &Bytes,
        Message { offset, key, value, timestamp, headers, .. }: Message<'_>,
    ) -> Result<Record<K::Output, V::Output>, Arc<BadRecord>> {
        let TopicPartition { topic, partition } = partition.clone();
        let own = |field: Option<&[u8]>| field.map(|bytes| buffer.slice_ref(bytes));
        let refuse = |field, cause| {
            let topic = topic.clone();
            let raw = Record {
                topic,
                partition,
                offset,
                key: own(key),
                value: own(value),
                timestamp,
                headers: headers.into(),
            };
            Arc::new(BadRecord { raw, field, cause })
        };
        let key = own(key).map(|key| self.0.decode(key)).transpose();
        let key = key.map_err(|cause| refuse(Field::Key, cause))?;
        let value = own(value).map(|value| self.1.decode(value)).transpose();
        let value = value.map_err(|cause| refuse(Field::Value, cause))?;
        Ok(Record { topic, partition, offset, key, value, timestamp, headers: headers.into() })
    }
}
