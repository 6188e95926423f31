//! Comparing the files with a cluster.
//!
//! The files are read into a sorted `index`, which is then compared with each partition: by the
//! `verifier` to prove that nothing is missing, or by `reconcile` to find where a truncation began.

mod checked;
mod comparison;
mod expected;
mod index;
mod partition;
mod reconcile;
mod verifier;

#[cfg(feature = "manifest")]
pub(crate) use checked::Checked;
pub use reconcile::{DivergedPartition, Reconciler, Reconciliation};
pub use verifier::Verifier;
