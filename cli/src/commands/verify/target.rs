//! `verify --to`: compares two clusters.

use kafka08::client::Remedy;
use kafka08::client::verify::{Finding, FindingKind, Report};
use kafka08::mirror::{CopyError, Verifier};

use super::Verify;
use super::report::{Column, Printer, extent, nothing_to_check};
use crate::failure::{Failure, Outcome};
use crate::flags::read_source_defaults;
use crate::remedy::with_remedy;
use crate::source::{Source, with_admin};

const COLUMNS: [Column; 3] =
    [("MISSING", |it| it.missing), ("CHANGED", |it| it.different), ("ADDED", |it| it.added)];

impl Verify {
    pub(super) async fn check_target(&self, source: Source) -> Outcome {
        let (config, filter) = (source.consumer_config()?, self.filter()?);
        let target = self.to.connect(source.hook)?;
        let source_defaults = read_source_defaults(self.source_defaults.as_ref())?;
        let mut printer = Printer::default();
        let report = with_admin(config.clone(), async |admin| {
            let mut topics = self.topics.clone();
            if let Some(filter) = &filter {
                topics = admin.topics().await?;
                topics.retain(|name| filter.allows(name, config.exclude_internal_topics));
            }
            if topics.is_empty() {
                return Err(nothing_to_check());
            }
            let mut verifier = Verifier::new(admin.clone(), target, topics)
                .contents(!self.no_contents)
                .full(self.full)
                .fetch(config.fetch)
                .topic_config(self.topic_config.iter().cloned().collect());
            if let Some(defaults) = source_defaults {
                verifier = verifier.source_defaults(defaults);
            }
            if let Some(filter) = filter {
                verifier = verifier.deleted_topics(filter);
            }
            Ok(verifier.run(|finding| printer.line(with_advice(&finding))).await?)
        });
        let report = report.await?;
        if !report.partitions.is_empty() {
            printer.table(&report, COLUMNS);
        }
        if let count @ 1.. = report.total(|tally| tally.uncompared) {
            tracing::warn!(
                "{count} records were not compared, since the source no longer has them"
            );
        }
        if let count @ 1.. = report.total(|tally| tally.remembered) {
            tracing::info!("{count} records were verified earlier; --full reads those again");
        }
        printer.finish(verdict(report, self.success()))
    }
}

fn with_advice(finding: &Finding) -> String {
    match &finding.kind {
        FindingKind::KeepsLess { key, found } => {
            with_remedy(finding, Some(Remedy::AcceptSettings(vec![(key, found.clone())])))
        }
        _ => finding.to_string(),
    }
}

fn verdict(mut report: Report<CopyError>, success: &str) -> Outcome {
    if report.is_complete() {
        tracing::info!("{success}: {}", extent(&report));
        return Ok(());
    }
    let summary = match (report.findings, report.errors.len()) {
        (0, 1) => return Err(report.errors.remove(0).into()),
        (0, _) => "not everything could be checked:".to_owned(),
        (1, _) => "the target is not a complete copy: see the finding above".to_owned(),
        (count, _) => format!("the target is not a complete copy: see the {count} findings above"),
    };
    let errors = String::from_iter(report.errors.iter().map(|error| format!("\n  {error}")));
    Err(Failure::new(summary + &errors))
}
