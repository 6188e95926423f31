//! `verify --manifest`: checks files with no cluster.

use std::path::{Path, PathBuf};

use kafka08::client::verify::Report;
use kafka08::receiver::archive::{self, Manifest};

use super::report::{Printer, extent, failed_partitions};
use crate::failure::{Failure, Outcome};
use crate::printable::printable;

/// It blocks.
pub(super) fn check(paths: &[PathBuf], manifest: &Path, accepts_known_losses: bool) -> Outcome {
    let (manifest, mut printer) = (Manifest::read(manifest)?, Printer::default());
    for loss in manifest.losses() {
        printer.line(printable(format_args!("{loss}; known to the manifest")));
    }
    let report = manifest.check(paths, |finding| printer.line(printable(finding)))?;
    if let count @ 1.. = report.other_records {
        tracing::warn!("{count} records are outside the manifest, and were not checked");
    }
    printer.finish(verdict(&report, manifest.losses().count(), accepts_known_losses))
}

fn verdict(report: &Report<archive::Error>, losses: usize, accepts_losses: bool) -> Outcome {
    let files = report.files;
    if !report.is_complete() {
        let failed = failed_partitions(report);
        let problem = format!("the {files} files do not match the manifest, in {failed}");
        return Err(Failure::new(problem));
    }
    if losses > 0 {
        let lost =
            format!("{losses} ranges of records were already lost when the manifest was made");
        if !accepts_losses {
            return Err(Failure::new(format!(
                "the files match the manifest, but {lost}; --accept-known-losses makes that a warning"
            )));
        }
        tracing::warn!("{lost}");
    }
    tracing::info!("the files match the manifest: {}, in {files} files", extent(report));
    Ok(())
}
