//! The layout of one entry: `offset, size, crc, magic, attributes, [timestamp], key, value`.
//!
//! This runs twice for every record that is consumed, so it works on slices directly, where the
//! compiler reduces each field to a load and a byte swap.

use crc32fast::Hasher;

use super::{Message, MessageErrorKind};
use crate::Codec;

/// The offset and the size.
pub(super) const PREFIX_BYTES: usize = 12;
/// A message of format 0 with a null key and a null value.
pub(super) const MIN_MESSAGE_BYTES: usize = 14;
/// Where a message of format 1 has its timestamp, from the start of its entry.
pub(super) const TIMESTAMP_AT: usize = ATTRIBUTES_AT + 1;

const ATTRIBUTES_AT: usize = PREFIX_BYTES + 5;
const CODEC_MASK: u8 = 0b0111;
const LOG_APPEND_TIME: u8 = 0b1000;

/// A whole entry, whose message has not been looked at.
#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    pub(super) offset: i64,
    body: &'a [u8],
}

/// What a message set starts with.
pub(super) enum Head<'a> {
    Whole(Entry<'a>),
    /// Nothing, or a fragment of an entry that needs at least so many bytes.
    Cut(usize),
    BadSize {
        offset: i64,
        size: i32,
    },
}

/// The fields of an entry.
pub(super) struct Fields<'a> {
    pub(super) message: Message<'a>,
    attributes: u8,
}

#[inline]
pub(super) fn head(mut set: &[u8]) -> Head<'_> {
    let (Some(offset), Some(size)) = (take(&mut set), take(&mut set)) else {
        return Head::Cut(PREFIX_BYTES + MIN_MESSAGE_BYTES);
    };
    let (offset, size) = (i64::from_be_bytes(offset), i32::from_be_bytes(size));
    match usize::try_from(size) {
        Ok(len @ MIN_MESSAGE_BYTES..) => match set.get(..len) {
            Some(body) => Head::Whole(Entry { offset, body }),
            None => Head::Cut(PREFIX_BYTES + len),
        },
        _ => Head::BadSize { offset, size },
    }
}

pub(super) fn codec_of(entry: &[u8]) -> Option<Codec> {
    Codec::from_number(entry.get(ATTRIBUTES_AT)? & CODEC_MASK)
}

impl<'a> Entry<'a> {
    #[inline]
    pub(super) fn len(self) -> usize {
        PREFIX_BYTES + self.body.len()
    }

    /// Checks the CRC and the layout. `fresh` is an unused hasher, which has already chosen the
    /// instructions for this processor.
    #[inline]
    pub(super) fn verify(self, fresh: &Hasher) -> Result<Fields<'a>, MessageErrorKind> {
        let Some((stored, covered)) = self.body.split_first_chunk() else {
            return Err(MessageErrorKind::Lengths);
        };
        // Later formats keep the magic byte in place, but not the CRC.
        if let Some(&magic @ 2..) = covered.first() {
            return Err(MessageErrorKind::Format(magic));
        }
        let mut hasher = fresh.clone();
        hasher.update(covered);
        let (stored, computed) = (u32::from_be_bytes(*stored), hasher.finalize());
        if stored != computed {
            return Err(MessageErrorKind::Checksum { stored, computed });
        }
        match self.fields() {
            Some(fields) => Ok(fields),
            None => Err(MessageErrorKind::Lengths),
        }
    }

    #[inline]
    pub(super) fn fields(self) -> Option<Fields<'a>> {
        let mut rest = self.body;
        let [_, _, _, _, magic, attributes] = take(&mut rest)?;
        let timestamp = if magic == 0 { None } else { Some(i64::from_be_bytes(take(&mut rest)?)) };
        let (key, value) = (nullable(&mut rest)?, nullable(&mut rest)?);
        let message = Message { offset: self.offset, timestamp, key, value };
        rest.is_empty().then_some(Fields { message, attributes })
    }
}

impl Fields<'_> {
    #[inline]
    pub(super) fn is_wrapper(&self) -> bool {
        self.attributes & CODEC_MASK != 0
    }

    pub(super) fn codec(&self) -> Result<Codec, MessageErrorKind> {
        let number = self.attributes & CODEC_MASK;
        Codec::from_number(number).ok_or(MessageErrorKind::Codec(number))
    }

    /// The timestamp that the broker put on a wrapper, if it replaces those of the messages inside.
    pub(super) fn log_append_time(&self) -> Option<i64> {
        self.message.timestamp.filter(|_| self.attributes & LOG_APPEND_TIME != 0)
    }
}

#[inline]
fn take<const N: usize>(input: &mut &[u8]) -> Option<[u8; N]> {
    let (taken, rest) = input.split_first_chunk()?;
    *input = rest;
    Some(*taken)
}

#[inline]
fn nullable<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match usize::try_from(i32::from_be_bytes(take(input)?)) {
        Ok(len) => input.split_off(..len).map(Some),
        Err(_) => Some(None),
    }
}
