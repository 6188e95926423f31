//! The Kafka 0.8 wire protocol: bytes to values and back.
//!
//! This crate does no I/O. It covers API keys 0 to 10 in both directions, and message sets with
//! their three codecs. [`newer`] has the little that is needed of later releases.
//! Nothing in it panics on bad input, and [`Limits`] bounds what input can
//! make it allocate.
//!
//! ```
//! use kafka08_protocol::{Codec, Limits, MessageSetBuilder};
//!
//! let mut builder = MessageSetBuilder::new();
//! builder.push(0, None, Some(b"hi"))?;
//! let set = builder.finish(Codec::Snappy)?;
//!
//! for run in set.unpack(Limits::default()) {
//!     assert_eq!(run?.iter().next().unwrap().value, Some(&b"hi"[..]));
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub mod api;
mod compression;
mod error;
mod error_code;
mod exchange;
mod fetch_parser;
mod frame;
#[cfg(feature = "arbitrary")]
mod generate;
mod limits;
#[cfg(feature = "serde")]
mod lossless;
pub mod newer;
mod records;
#[cfg(feature = "settings")]
mod settings;
#[cfg(feature = "record-batches")]
mod varint;
mod wire;

pub use compression::{Codec, DecompressError, UnknownCodec};
pub use error::{DecodeError, DecodeErrorKind, EncodeError};
pub use error_code::ErrorCode;
pub use exchange::{ApiKey, Call, Request, RequestHeader, Response};
pub use fetch_parser::{FetchParser, FetchPart};
pub use frame::{frame_len, split_frame};
pub use limits::Limits;
#[cfg(feature = "serde")]
pub use lossless::Lossless;
pub use records::*;
