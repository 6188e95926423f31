use bytes::BufMut;
use crc32fast::Hasher;

use super::MessageSet;
use super::entry::{MIN_MESSAGE_BYTES, PREFIX_BYTES};
use crate::error::wire_len;
use crate::{Codec, EncodeError};

/// Writes a [`MessageSet`] in message format 0, or with [`push_timed`](Self::push_timed) in format 1.
#[derive(Clone, Debug, Default)]
pub struct MessageSetBuilder {
    entries: Vec<u8>,
    last_offset: i64,
    /// Set in format 1.
    max_timestamp: Option<i64>,
    fresh_hasher: Hasher,
}

impl MessageSetBuilder {
    /// An empty set.
    pub fn new() -> Self {
        Self::default()
    }

    /// The bytes that a message with this key and value adds to a set, before compression.
    pub fn entry_len(key: Option<&[u8]>, value: Option<&[u8]>) -> usize {
        PREFIX_BYTES + MIN_MESSAGE_BYTES + key.map_or(0, <[u8]>::len) + value.map_or(0, <[u8]>::len)
    }

    /// The size so far, before compression.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether nothing has been pushed.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Appends a message. A producer numbers its messages from 0; the broker replaces the offsets.
    pub fn push(
        &mut self,
        offset: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
    ) -> Result<(), EncodeError> {
        self.push_entry(offset, Codec::None, None, key, value)
    }

    /// Appends a message of format 1, with the producer's time. The formats must not be mixed.
    pub fn push_timed(
        &mut self,
        offset: i64,
        millis: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
    ) -> Result<(), EncodeError> {
        self.max_timestamp = self.max_timestamp.max(Some(millis));
        self.push_entry(offset, Codec::None, Some(millis), key, value)
    }

    /// The set: the messages as they are, or one wrapper that holds them compressed.
    pub fn finish(self, codec: Codec) -> Result<MessageSet, EncodeError> {
        if codec == Codec::None || self.is_empty() {
            return Ok(self.entries.into());
        }
        let mut outer = Self::new();
        let packed = match self.max_timestamp {
            None => codec.compress(&self.entries),
            Some(_) => codec.compress_standard(&self.entries),
        };
        outer.push_entry(self.last_offset, codec, self.max_timestamp, None, Some(&packed))?;
        Ok(outer.entries.into())
    }

    fn push_entry(
        &mut self,
        offset: i64,
        codec: Codec,
        millis: Option<i64>,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
    ) -> Result<(), EncodeError> {
        let len = Self::entry_len(key, value) + millis.map_or(0, |it| size_of_val(&it));
        let size = wire_len("a message", len - PREFIX_BYTES)?;
        let out = &mut self.entries;
        out.reserve(len);
        out.put_i64(offset);
        out.put_i32(size);
        let crc_at = out.len();
        out.put_slice(&[0, 0, 0, 0, millis.is_some().into(), codec as u8]);
        if let Some(millis) = millis {
            out.put_i64(millis);
        }
        for field in [key, value] {
            // Each field is shorter than the message, whose size fits.
            out.put_i32(field.map_or(-1, |bytes| bytes.len() as i32));
            out.put_slice(field.unwrap_or_default());
        }
        let (crc, covered) = out[crc_at..].split_at_mut(4);
        let mut hasher = self.fresh_hasher.clone();
        hasher.update(covered);
        crc.copy_from_slice(&hasher.finalize().to_be_bytes());
        self.last_offset = offset;
        Ok(())
    }
}
