//! The Kafka 0.8 wire protocol: bytes to values and back.
//!
//! This crate does no I/O. It covers API keys 0 to 10 in both directions, and message sets with
//! their three codecs. For a client, it also has later versions and requests up to Kafka 4, and the
//! later message formats. Nothing in it panics on bad input, and [`Limits`] bounds what input can make it
//! allocate.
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
mod call;
mod compression;
mod error;
mod error_code;
mod exchange;
mod fetch_parser;
mod frame;
#[cfg(feature = "arbitrary")]
mod generate;
pub mod later_api;
mod limits;
#[cfg(feature = "serde")]
mod lossless;
mod records;
#[cfg(feature = "settings")]
mod settings;
mod varint;
mod wire;

pub use call::{Call, RequestHeader};
pub use compression::{Codec, DecompressError, UnknownCodec};
pub use error::{DecodeError, DecodeErrorKind, EncodeError};
pub use error_code::ErrorCode;
pub use exchange::{ApiKey, Request, Response};
pub use fetch_parser::{FetchParser, FetchPart};
pub use frame::{frame_len, split_frame};
pub use limits::Limits;
#[cfg(feature = "serde")]
pub use lossless::Lossless;
pub use records::*;
