//! The layout of one entry: `offset, size, crc, magic, attributes, [timestamp], key, value`. An
//! entry whose magic byte says so is a record batch instead.
//!
//! This runs twice for every record that is consumed, so it works on slices directly, where the
//! compiler reduces each field to a load and a byte swap.

use crc32fast::Hasher;

use super::MessageErrorKind;
use crate::records::batch::header as batch;
use crate::{Codec, Headers, Message, Timestamp, TimestampKind};

/// The offset and the size.
pub(super) const PREFIX_BYTES: usize = batch::PREFIX_BYTES;
/// A message of format 0 with a null key and a null value.
pub(super) const MIN_MESSAGE_BYTES: usize = 14;
/// Where a message of format 1 has its timestamp, from the start of its entry.
pub(super) const TIMESTAMP_AT: usize = ATTRIBUTES_AT + 1;

pub(super) const ATTRIBUTES_AT: usize = MAGIC_AT + 1;

const MAGIC_AT: usize = PREFIX_BYTES + 4;
const CODEC_MASK: u8 = 0b0111;

/// A whole entry, whose message has not been looked at.
#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    /// The offset that it starts with: a wrapper's last, but a batch's first.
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
    pub(super) is_format_1: bool,
    pub(super) attributes: u8,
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

pub(super) fn is_batch(entry: &[u8]) -> bool {
    entry.get(MAGIC_AT) == Some(&batch::MAGIC)
}

/// The codec of a message or a wrapper.
pub(super) fn codec_of(entry: &[u8]) -> Option<Codec> {
    Codec::ALL.get(usize::from(entry.get(ATTRIBUTES_AT)? & CODEC_MASK)).copied()
}

impl<'a> Entry<'a> {
    #[inline]
    pub(super) fn len(self) -> usize {
        PREFIX_BYTES + self.body.len()
    }

    #[inline]
    pub(super) fn is_batch(self) -> bool {
        self.body.get(MAGIC_AT - PREFIX_BYTES) == Some(&batch::MAGIC)
    }

    /// The last offset that it claims.
    #[inline]
    pub(super) fn last_offset(self) -> i64 {
        if !self.is_batch() {
            return self.offset;
        }
        let delta = self.body.get(batch::LAST_OFFSET_DELTA_AT - PREFIX_BYTES..);
        let delta = delta.and_then(|mut delta| take(&mut delta)).map_or(0, i32::from_be_bytes);
        self.offset.saturating_add(delta.max(0).into())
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
        let timestamp = match magic {
            0 => None,
            _ => {
                Timestamp::new(i64::from_be_bytes(take(&mut rest)?), TimestampKind::of(attributes))
            }
        };
        let (key, value) = (nullable(&mut rest)?, nullable(&mut rest)?);
        let headers = Headers::default();
        let message = Message { offset: self.offset, timestamp, key, value, headers };
        rest.is_empty().then_some(Fields { message, is_format_1: magic != 0, attributes })
    }
}

impl Fields<'_> {
    #[inline]
    pub(super) fn is_wrapper(&self) -> bool {
        self.attributes & CODEC_MASK != 0
    }

    pub(super) fn codec(&self) -> Result<Codec, MessageErrorKind> {
        let number = self.attributes & CODEC_MASK;
        Codec::ALL.get(usize::from(number)).copied().ok_or(MessageErrorKind::Codec(number))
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
