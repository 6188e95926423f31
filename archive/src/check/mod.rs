//! Comparing the files with a cluster.
//!
//! The files are read into a sorted `index`, which is then compared with each partition through a
//! `broker_cursor`: by the `verifier` to prove that nothing is missing, or by `reconcile` to find
//! where a truncation began.

mod broker_cursor;
mod checked;
mod comparison;
mod expected;
mod finding;
mod index;
mod partition;
mod reconcile;
mod verifier;

#[cfg(feature = "manifest")]
pub(crate) use checked::Checked;
pub use finding::{Finding, FindingKind, Tally};
pub use reconcile::{Divergence, Reconciler, Reconciliation};
pub use verifier::{Report, Verifier};
