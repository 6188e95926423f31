//! The codecs, framed as Kafka frames them.

mod gzip;
mod lz4;
mod output;
mod snappy;
mod zstd;

use std::fmt;
use std::str::FromStr;

pub(crate) use output::Output;
use thiserror::Error;

use crate::Limits;

/// How a message's value is compressed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Codec {
    /// Not at all.
    #[default]
    None = 0,
    /// A gzip stream.
    Gzip = 1,
    /// Written as snappy-java's chunks; also read as one raw block.
    Snappy = 2,
    /// An LZ4 frame with Kafka's header checksum; also read with the standard one. From 0.8.2.
    Lz4 = 3,
    /// A zstd frame, which only a record batch can hold. From 2.1.
    Zstd = 4,
}

/// A name that is not a [`Codec`]'s.
#[derive(Clone, Debug, Error, PartialEq, Eq)]
#[error("{0:?} is not a codec; use none, gzip, snappy, lz4 or zstd")]
pub struct UnknownCodec(String);

/// Compressed bytes that could not be inflated.
#[derive(Clone, Debug, Error, PartialEq, Eq)]
#[non_exhaustive]
pub enum DecompressError {
    /// The bytes are not what the codec writes.
    #[error("{0}")]
    Malformed(String),
    /// They inflate to more than [`Limits::max_decompressed_bytes`], which is given.
    #[error("it inflates past the limit max_decompressed_bytes ({0})")]
    TooLarge(usize),
}

impl Codec {
    /// The codecs of Kafka 0.8, in the order of their numbers.
    pub const ALL: [Self; 4] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4];

    /// Kafka's name for the codec.
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Gzip => "gzip",
            Self::Snappy => "snappy",
            Self::Lz4 => "lz4",
            Self::Zstd => "zstd",
        }
    }

    /// Compresses `plain` into the value of a wrapper message.
    pub fn compress(self, plain: &[u8]) -> Vec<u8> {
        match self {
            Self::None => plain.to_vec(),
            Self::Gzip => gzip::compress(plain),
            Self::Snappy => snappy::compress(plain),
            Self::Lz4 => lz4::compress(plain),
            Self::Zstd => zstd::compress(plain),
        }
    }

    /// As [`compress`](Self::compress), for message formats 1 and 2.
    pub(crate) fn compress_standard(self, plain: &[u8]) -> Vec<u8> {
        match self {
            Self::Lz4 => lz4::compress_standard(plain),
            _ => self.compress(plain),
        }
    }

    /// Inflates the value of a wrapper message.
    pub fn decompress(self, packed: &[u8], limits: Limits) -> Result<Vec<u8>, DecompressError> {
        let mut output = Output::with_capacity(0);
        output.allow(limits.max_decompressed_bytes);
        self.inflate(packed, &mut output)?;
        Ok(output.into_vec())
    }

    pub(crate) fn from_number(number: u8) -> Option<Self> {
        Self::ALL.into_iter().chain([Self::Zstd]).nth(number.into())
    }

    pub(crate) fn inflate(self, packed: &[u8], out: &mut Output) -> Result<(), DecompressError> {
        match self {
            Self::None => out.write(packed),
            Self::Gzip => gzip::inflate(packed, out),
            Self::Snappy => snappy::inflate(packed, out),
            Self::Lz4 => lz4::inflate(packed, out),
            Self::Zstd => zstd::inflate(packed, out),
        }
    }
}

impl fmt::Display for Codec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Reads a name in any letter case, or a number, as `compression.codec` does.
impl FromStr for Codec {
    type Err = UnknownCodec;

    fn from_str(text: &str) -> Result<Self, UnknownCodec> {
        (0..)
            .map_while(Self::from_number)
            .find(|codec| text.eq_ignore_ascii_case(codec.name()))
            .or_else(|| Self::from_number(text.parse().ok()?))
            .ok_or_else(|| UnknownCodec(text.to_owned()))
    }
}

fn malformed(reason: impl ToString) -> DecompressError {
    DecompressError::Malformed(reason.to_string())
}

fn take<'a>(input: &mut &'a [u8], len: usize) -> Result<&'a [u8], DecompressError> {
    input.split_off(..len).ok_or_else(ends_early)
}

fn take_array<const N: usize>(input: &mut &[u8]) -> Result<[u8; N], DecompressError> {
    take(input, N)?.try_into().map_err(|_| ends_early())
}

fn ends_early() -> DecompressError {
    malformed("the stream ends early")
}
