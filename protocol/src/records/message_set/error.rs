use thiserror::Error;

use crate::{Codec, DecompressError};

/// An entry of a message set that cannot be read.
#[derive(Clone, Debug, Error, PartialEq, Eq)]
#[error("the message at offset {offset} (byte {position} of its set) is unreadable: {kind}")]
#[non_exhaustive]
pub struct MessageError {
    /// The offset that the top-level entry claims. A wrapper or a batch has its last one.
    pub offset: i64,
    /// Where that entry starts in the set.
    pub position: usize,
    /// What is wrong with it, or with a message inside it.
    pub kind: MessageErrorKind,
}

/// What is wrong with the entry that a [`MessageError`] names.
#[derive(Clone, Debug, Error, PartialEq, Eq)]
#[non_exhaustive]
pub enum MessageErrorKind {
    /// The size is below that of the smallest message, so nothing after it can be found.
    #[error("its size, {0}, is too small for a message")]
    Size(i32),
    /// The CRC does not match.
    #[error("its CRC is {stored:#010x}, but its bytes give {computed:#010x}")]
    Checksum {
        /// The CRC in the message.
        stored: u32,
        /// The CRC of its bytes.
        computed: u32,
    },
    /// The magic byte is above 2, or is 2 inside a wrapper.
    #[error("it claims message format {0}")]
    Format(u8),
    /// A message of format 0 or 1 stands where only record batches are expected.
    #[error("it has the message format of Kafka 0.10 or earlier")]
    NotABatch,
    /// A batch's header is impossible, or its records' lengths, offsets or number are.
    #[error("its records do not match its header")]
    Records,
    /// The lengths of key and value do not add up to the size.
    #[error("its key and value lengths do not match its size")]
    Lengths,
    /// The attributes name a codec that its message format lacks.
    #[error("its attributes name codec {0}, which its message format lacks")]
    Codec(u8),
    /// The value of a wrapper does not inflate.
    #[error("its {0} value is unusable: {1}")]
    Decompress(Codec, DecompressError),
    /// The value of a wrapper ends inside a message.
    #[error("its compressed value ends inside a message")]
    CutInside,
    /// The value of a wrapper holds an entry whose size is below that of the smallest message.
    #[error("its compressed value holds an entry whose size, {0}, is too small for a message")]
    SizeInside(i32),
    /// Wrappers nest deeper than [`Limits::max_nesting`](crate::Limits::max_nesting).
    #[error("its wrappers nest deeper than the limit max_nesting ({0})")]
    TooDeep(usize),
    /// Offsets do not rise. No CRC covers an offset, so this is the only sign that one is damaged.
    #[error("offset {0} is out of order")]
    OutOfOrder(i64),
}

impl MessageErrorKind {
    /// Whether the entry's offset and size are valid, so that reading can continue after it.
    pub fn is_skippable(&self) -> bool {
        !matches!(self, Self::Size(_) | Self::OutOfOrder(_))
    }
}
