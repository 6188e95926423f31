use std::fmt;

use bytes::Bytes;

use super::Unpacker;
use super::entry::{Head, codec_of, head, is_batch};
use crate::{BatchHeader, Codec, Limits};

/// A run of entries as a broker stores and sends them: unchecked, perhaps compressed, and perhaps
/// cut short. Each entry is a message, a wrapper of messages or a record batch. A broker's `.log` file is one.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct MessageSet(Bytes);

/// How far the whole entries of a [`MessageSet`] reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Extent {
    /// The bytes that the whole entries take.
    pub len: usize,
    /// The last offset of the last whole entry.
    pub last_offset: Option<i64>,
    /// The same for the last whole entry that holds an application's records.
    pub last_record: Option<i64>,
    /// If the set ends in a fragment, the least that its entry needs.
    pub fragment_needs: Option<usize>,
    /// Whether an entry with an impossible size follows the whole ones.
    pub is_damaged: bool,
}

/// A whole top-level entry of a [`MessageSet`], of which only the size has been checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RawEntry<'a> {
    /// The last offset that it claims.
    pub offset: i64,
    /// All of it, from its offset to the end of its value.
    pub bytes: &'a [u8],
}

impl RawEntry<'_> {
    /// Whether it claims to be a record batch.
    pub fn is_batch(&self) -> bool {
        is_batch(self.bytes)
    }

    /// Its header, if it is a record batch and that is possible.
    pub fn batch(&self) -> Option<BatchHeader> {
        self.is_batch().then(|| BatchHeader::read(self.bytes))?
    }

    /// The codec that its attributes name, if its message format has it.
    pub fn codec(&self) -> Option<Codec> {
        if self.is_batch() { self.batch()?.codec().ok() } else { codec_of(self.bytes) }
    }
}

impl MessageSet {
    /// The bytes of the set.
    pub fn as_bytes(&self) -> &Bytes {
        &self.0
    }

    /// Its size in bytes.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Finds where the next fetch starts, reading only offsets, sizes and the headers of batches.
    pub fn extent(&self) -> Extent {
        let mut extent = Extent {
            len: 0,
            last_offset: None,
            last_record: None,
            fragment_needs: None,
            is_damaged: false,
        };
        let mut rest = &self.0[..];
        while !rest.is_empty() {
            match head(rest) {
                Head::Whole(entry) => {
                    extent.len += entry.len();
                    extent.last_offset = Some(entry.last_offset());
                    let has_records = |it: BatchHeader| !it.is_control && it.record_count > 0;
                    if !entry.is_batch() || BatchHeader::read(rest).is_none_or(has_records) {
                        extent.last_record = extent.last_offset;
                    }
                    rest = &rest[entry.len()..];
                }
                Head::Cut(needs) => return Extent { fragment_needs: Some(needs), ..extent },
                Head::BadSize { .. } => return Extent { is_damaged: true, ..extent },
            }
        }
        extent
    }

    /// The whole top-level entries, as stored. They end where [`extent`](Self::extent) says.
    pub fn entries(&self) -> impl Iterator<Item = RawEntry<'_>> {
        let mut rest = &self.0[..];
        std::iter::from_fn(move || {
            let Head::Whole(entry) = head(rest) else { return None };
            Some(RawEntry { offset: entry.last_offset(), bytes: rest.split_off(..entry.len())? })
        })
    }

    /// Checks and inflates the whole entries, a run at a time. A fragment at the end is ignored.
    pub fn unpack(&self, limits: Limits) -> Unpacker {
        Unpacker::new(self.0.clone(), limits)
    }
}

impl From<Bytes> for MessageSet {
    fn from(bytes: Bytes) -> Self {
        Self(bytes)
    }
}

impl From<Vec<u8>> for MessageSet {
    fn from(bytes: Vec<u8>) -> Self {
        Self(bytes.into())
    }
}

/// Gives the set's outline, not its bytes.
#[cfg(feature = "serde")]
impl serde::Serialize for MessageSet {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use serde::ser::SerializeStruct;

        let extent = self.extent();
        let mut outline = serializer.serialize_struct("MessageSet", 3)?;
        outline.serialize_field("bytes", &self.len())?;
        outline.serialize_field("cut_bytes", &(self.len() - extent.len))?;
        outline.serialize_field("last_offset", &extent.last_offset)?;
        outline.end()
    }
}

impl fmt::Debug for MessageSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "MessageSet({} bytes)", self.len())
    }
}
