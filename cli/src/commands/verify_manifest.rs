//! `verify --manifest`: checks files with no cluster.

use std::path::{Path, PathBuf};

use kafka08::archive::{Manifest, ManifestReport};

use crate::failure::{Failure, Outcome};
use crate::output;
use crate::printable::printable;

/// It blocks.
pub(super) fn check(paths: &[PathBuf], manifest: &Path, accepts_known_losses: bool) -> Outcome {
    let manifest = Manifest::read(manifest)?;
    let mut printed = Ok(());
    let mut print = |finding: String| {
        if printed.is_ok() {
            printed = output::print(printable(finding) + "\n");
        }
    };
    manifest.losses().for_each(|loss| print(format!("{loss}; known to the manifest")));
    let report = manifest.check(paths, |mismatch| print(mismatch.to_string()))?;

    let ManifestReport { partitions, mismatched, records, other_records, repeats, files, .. } =
        report;
    if other_records > 0 {
        tracing::warn!("{other_records} records are outside the manifest, and were not checked");
    }
    if repeats > 0 {
        tracing::info!("{repeats} records are in the files more than once");
    }
    if !report.matches() {
        return Err(Failure::new(format!(
            "the {files} files do not match the manifest, in {mismatched} of {partitions} partitions"
        )));
    }
    if let count @ 1.. = manifest.losses().count() {
        let lost =
            format!("{count} ranges of records were already lost when the manifest was made");
        if !accepts_known_losses {
            return Err(Failure::new(format!(
                "the files match the manifest, but {lost}; --accept-known-losses makes that a warning"
            )));
        }
        tracing::warn!("{lost}");
    }
    tracing::info!(
        "the files match the manifest: {records} records of {partitions} partitions, in {files} files"
    );
    printed
}
