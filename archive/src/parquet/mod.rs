//! Records in Parquet files. `docs/formats.md` describes their layout.

mod binary_column;
mod by_topic;
mod encode;
mod pages;
mod read;
mod write;

pub(crate) use read::ParquetRows;
pub use write::ParquetCodec;
pub(crate) use write::{has_any_file, write_batch};

/// The keys of a file's metadata.
const TOPIC_KEY: &str = "kafka08.topic";
const VERSION_KEY: &str = "kafka08.version";
const VERSION: &str = "1";
/// How the footer's `created_by` begins in the files that this crate writes.
const CREATOR: &str = "kafka08 version ";
