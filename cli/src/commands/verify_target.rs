//! `verify --to`: compares two clusters.

use std::collections::BTreeMap;

use kafka08::consumer::{ConsumerConfig, TopicFilter};
use kafka08::mirror::target::Target;
use kafka08::mirror::{FindingKind, SourceDefaults, Tally, Verification, Verifier};

use super::mirror::report::settings_advice;
use super::verify::success;
use crate::failure::{Failure, Outcome};
use crate::output;
use crate::source::with_admin;
use crate::table::Table;

pub(super) struct Options {
    pub(super) compares_contents: bool,
    pub(super) topic_config: BTreeMap<String, String>,
    pub(super) source_defaults: Option<SourceDefaults>,
}

/// Checks the source's topics that `filter` allows, or else `topics`.
pub(super) async fn check(
    source: ConsumerConfig,
    target: Target,
    mut topics: Vec<String>,
    filter: Option<TopicFilter>,
    options: Options,
) -> Outcome {
    let Options { compares_contents, topic_config, source_defaults } = options;
    let (fetch, exclude_internal) = (source.fetch.clone(), source.exclude_internal_topics);
    let mut printed = Ok(());
    let found = with_admin(source, async |admin| {
        if let Some(filter) = &filter {
            topics = admin.topics().await?;
            topics.retain(|name| filter.allows(name, exclude_internal));
        }
        if topics.is_empty() {
            return Err(Failure::new("the pattern leaves none of the cluster's topics to check"));
        }
        let verifier = Verifier::new(admin.clone(), target, topics);
        let mut verifier =
            verifier.contents(compares_contents).fetch(fetch).topic_config(topic_config);
        if let Some(defaults) = source_defaults {
            verifier = verifier.source_defaults(defaults);
        }
        if let Some(filter) = filter {
            verifier = verifier.deleted_topics(filter);
        }
        let found = verifier.run(|finding| {
            let advice = match &finding.kind {
                FindingKind::KeepsLess(shortfall) => {
                    settings_advice(std::slice::from_ref(shortfall))
                }
                _ => String::new(),
            };
            if printed.is_ok() {
                printed = output::print(format_args!("{finding}{advice}\n"));
            }
        });
        Ok(found.await?)
    });
    let found = found.await?;
    if !found.partitions.is_empty() {
        printed = printed.and_then(|()| output::print(table(&found)));
    }
    if let count @ 1.. = total(&found, |tally| tally.uncompared) {
        tracing::warn!("{count} records were not compared, since the source no longer has them");
    }
    // A closed pipe must not pass for a proof.
    verdict(found, compares_contents).and(printed)
}

fn table(found: &Verification) -> Table<8> {
    let mut table = Table::new([
        "PARTITION",
        "FIRST",
        "NEXT",
        "RECORDS",
        "COMPACTED",
        "MISSING",
        "CHANGED",
        "ADDED",
    ]);
    for (partition, tally) in &found.partitions {
        let Tally { offsets, records, compacted, missing, changed, added, .. } = tally;
        let (first, next) = (&offsets.start, &offsets.end);
        table.push([partition, first, next, records, compacted, missing, changed, added]);
    }
    table
}

fn verdict(mut found: Verification, compares_contents: bool) -> Outcome {
    if found.is_complete() {
        let (records, partitions) = (total(&found, |tally| tally.records), found.partitions.len());
        tracing::info!(
            "{}: {records} records of {partitions} partitions",
            success(compares_contents)
        );
        return Ok(());
    }
    let summary = match (found.findings, found.errors.len()) {
        (0, 1) => return Err(found.errors.remove(0).into()),
        (0, _) => "not everything could be checked:".to_owned(),
        (1, _) => "the target is not a complete copy: see the finding above".to_owned(),
        (count, _) => format!("the target is not a complete copy: see the {count} findings above"),
    };
    let errors = String::from_iter(found.errors.iter().map(|error| format!("\n  {error}")));
    Err(Failure::new(summary + &errors))
}

fn total(found: &Verification, count: impl Fn(&Tally) -> u64) -> u64 {
    found.partitions.values().map(count).fold(0, u64::saturating_add)
}
