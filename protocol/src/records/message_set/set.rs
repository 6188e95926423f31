use std::fmt;

use bytes::Bytes;

use super::Unpacker;
use super::entry::{Head, codec_of, head};
use crate::{Codec, Limits};

/// A run of entries as a broker stores and sends them: unchecked, perhaps compressed, and perhaps
/// cut short. A broker's `.log` file is one.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct MessageSet(Bytes);

/// How far the whole entries of a [`MessageSet`] reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Extent {
    /// The bytes that the whole entries take.
    pub len: usize,
    /// The offset of the last whole entry.
    pub last_offset: Option<i64>,
    /// Whether the offset of each whole entry is above that of the one before it.
    pub is_rising: bool,
    /// If the set ends in a fragment, the least that its entry needs.
    pub fragment_needs: Option<usize>,
    /// Whether an entry with an impossible size follows the whole ones.
    pub is_damaged: bool,
}

/// A whole top-level entry of a [`MessageSet`], of which only the size has been checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RawEntry<'a> {
    /// The offset that it claims. A wrapper has that of its last message.
    pub offset: i64,
    /// All of it, from its offset to the end of its value.
    pub bytes: &'a [u8],
}

impl RawEntry<'_> {
    /// The codec that its attributes name, if Kafka 0.8 has it.
    pub fn codec(&self) -> Option<Codec> {
        codec_of(self.bytes)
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

    /// Finds where the next fetch starts, reading only offsets and sizes.
    pub fn extent(&self) -> Extent {
        let mut extent = Extent {
            len: 0,
            last_offset: None,
            is_rising: true,
            fragment_needs: None,
            is_damaged: false,
        };
        let mut rest = &self.0[..];
        while !rest.is_empty() {
            match head(rest) {
                Head::Whole(entry) => {
                    rest = &rest[entry.len()..];
                    extent.len += entry.len();
                    extent.is_rising &= extent.last_offset < Some(entry.offset);
                    extent.last_offset = Some(entry.offset);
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
            Some(RawEntry { offset: entry.offset, bytes: rest.split_off(..entry.len())? })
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
