//! The files of any number of [`FileSink`](crate::FileSink)s, together with the receivers' logs:
//! proving that they hold all that a cluster does, reading their records in order, and going on
//! after a truncation.
//!
//! The work on the files is done by the crate `kafka08-archive`. This module adds what the logs and
//! the group know. Each type takes paths, where a folder stands for the `.jsonl`, `.jsonl.gz` and
//! `.parquet` files in and below it, apart from hidden ones. With the feature `s3`, so does
//! `s3://BUCKET/PREFIX`.
//!
//! ```no_run
//! # use kafka08_receiver::{Error, archive::Verifier};
//! # async fn example(cluster: kafka08_client::Cluster) -> Result<(), Error> {
//! let verifier = Verifier::new(cluster, ["clicks"]);
//! let report = verifier.run(["from-a", "from-b"], |finding| println!("{finding}")).await?;
//! assert!(report.is_complete());
//! # Ok(()) }
//! ```

mod in_order;
mod logs;
mod reconcile;
mod verifier;

pub use in_order::InOrder;
pub use kafka08_archive::{Finding, FindingKind, StoredRecord, Tally};
#[cfg(feature = "manifest")]
pub use kafka08_archive::{Manifest, ManifestReport, Mismatch, MismatchKind};
pub use reconcile::{Divergence, ReconcileError, Reconciler, Reconciliation};
pub use verifier::{Report, Verifier};
