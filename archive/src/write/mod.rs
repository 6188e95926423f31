//! Writing a batch of records to files.
//!
//! `format` or `parquet` turns records into bytes, `names` says what a file is called, and a
//! `Location` is where it is published. [`FileSink`] joins the three.

pub(crate) mod folder;
mod format;
pub(crate) mod gzip;
pub(crate) mod pool;
mod sink;
mod written;

pub use format::Compression;
pub use gzip::GzipLevel;
pub use sink::FileSink;
pub use written::{Span, Written};
