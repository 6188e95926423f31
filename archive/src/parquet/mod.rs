//! Records in Parquet files. `docs/formats.md` describes their layout.

mod binary_column;
mod by_topic;
mod codecs;
mod column;
mod deltas;
mod encode;
mod extras;
mod pages;
mod read;
mod schema;
mod write;

pub(crate) use read::ParquetRows;
pub use write::ParquetCodec;
pub(crate) use write::{has_any_file, write_batch};

/// The keys of a file's metadata.
const TOPIC_KEY: &str = "kafka08.topic";
const VERSION_KEY: &str = "kafka08.version";
/// The layouts. The second adds columns for times and headers, and is written if a record has any.
const VERSIONS: [&str; 2] = ["1", "2"];
/// How the footer's `created_by` begins in the files that this crate writes.
const CREATOR: &str = "kafka08 version ";
