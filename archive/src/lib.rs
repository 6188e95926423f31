//! Kafka records in files: writing them, reading them back in order, and checking them against a
//! cluster.
//!
//! | To | Start at |
//! |---|---|
//! | Write each of a receiver's batches to a file that is whole or absent | [`FileSink`] |
//! | Read the files of several writers, each record once and in order | [`InOrder`] |
//! | Prove that the files hold all that a cluster does | [`Verifier`] |
//! | Go on after a partition was truncated, and keep both histories | [`Reconciler`] |
//! | Check the files again after the cluster is gone | `Manifest` |
//!
//! The features `parquet`, `s3` and `manifest` add Parquet files, buckets and manifests. With `s3`,
//! every path that is read may be `s3://BUCKET/PREFIX`.
//!
//! Among the paths that are read, a folder stands for the files of JSON lines and the Parquet files
//! in and below it, and for the receivers' logs there. Any other file that may hold records is an
//! error.
//!
//! ```no_run
//! # use kafka08_archive::{Error, Verifier};
//! # async fn example(cluster: kafka08_client::Cluster) -> Result<(), Error> {
//! let verifier = Verifier::new(cluster, ["clicks"]);
//! let report = verifier.run(["from-a", "from-b"], |finding| println!("{finding}")).await?;
//! assert!(report.is_complete());
//! # Ok(()) }
//! ```

mod check;
mod compress;
mod error;
#[doc(hidden)]
pub mod json_lines;
mod line_limit;
mod location;
#[cfg(feature = "manifest")]
mod manifest;
mod names;
#[cfg(feature = "parquet")]
mod parquet;
mod read;
mod record;
#[cfg(feature = "s3")]
mod s3;
mod write;
mod written;

#[cfg(feature = "parquet")]
pub use self::parquet::ParquetCodec;
pub use check::{DivergedPartition, Reconciler, Reconciliation, Verifier};
pub use compress::Compression;
pub use compress::gzip::GzipLevel;
pub use error::{Error, Result};
#[doc(hidden)]
pub use line_limit::LineLimit;
#[cfg(feature = "manifest")]
pub use manifest::Manifest;
#[doc(hidden)]
pub use names::{LOSSES_FOLDER, is_s3_url};
#[doc(hidden)]
pub use read::contents::is_parquet;
pub use read::{InOrder, StoredRecord};
pub use write::FileSink;
pub use written::{Span, Written};

/// Runs blocking `work` on one of tokio's threads for blocking calls.
async fn run_blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Error::Thread(error.to_string()))
}
