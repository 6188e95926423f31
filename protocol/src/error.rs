use thiserror::Error;

/// A request or a response that could not be decoded.
#[derive(Clone, Debug, Error, PartialEq, Eq)]
#[error("{field} at byte {position}: {kind}")]
#[non_exhaustive]
pub struct DecodeError {
    /// The path to the field, such as `FetchResponse.topics[0].name`.
    pub field: String,
    /// Where the field starts, counted from the first byte after the frame's size.
    pub position: usize,
    /// What is wrong with it.
    pub kind: DecodeErrorKind,
}

/// What is wrong with the field that a [`DecodeError`] names.
#[derive(Clone, Debug, Error, PartialEq, Eq)]
#[non_exhaustive]
pub enum DecodeErrorKind {
    /// The frame ends inside the field.
    #[error("the frame ends inside this field")]
    Truncated,
    /// A length or a count is more than the rest of the frame could hold.
    #[error("{claimed} is more than the {left} bytes left in the frame can hold")]
    Overrun {
        /// The length or count.
        claimed: usize,
        /// The bytes after it.
        left: usize,
    },
    /// A length or a count is negative where null has no meaning.
    #[error("{0} is not a valid length")]
    BadLength(i32),
    /// A string is not UTF-8.
    #[error("not UTF-8")]
    NotUtf8,
    /// A flag is neither 0 nor 1.
    #[error("{0} is neither 0 nor 1")]
    NotBoolean(i8),
    /// Bytes follow the last field.
    #[error("{0} bytes follow the last field")]
    Surplus(usize),
    /// The request belongs to a later Kafka, or to another protocol.
    #[error("Kafka 0.8 has no version {version} of API key {key}")]
    Unsupported {
        /// The API key as sent.
        key: i16,
        /// The version as sent.
        version: i16,
    },
    /// The frame is larger than [`Limits::max_frame_bytes`](crate::Limits::max_frame_bytes).
    #[error("{size} bytes is above the limit max_frame_bytes ({limit})")]
    FrameTooLarge {
        /// The size that the frame claims.
        size: usize,
        /// The limit in force.
        limit: usize,
    },
}

/// A value that is too long for its length field.
#[derive(Clone, Debug, Error, PartialEq, Eq)]
#[error("{what} of length {len} is longer than the protocol allows")]
pub struct EncodeError {
    what: &'static str,
    len: usize,
}

/// Narrows a length to the integer type that carries it on the wire.
pub(crate) fn wire_len<T: TryFrom<usize>>(
    what: &'static str,
    len: usize,
) -> Result<T, EncodeError> {
    T::try_from(len).map_err(|_| EncodeError { what, len })
}
