//! `verify DIR...`: compares files with a cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use kafka08::client::verify::{Report, Tally};
use kafka08::client::{Cluster, FetchConfig, TopicPartition};
use kafka08::consumer::{ConsumerConfig, TopicFilter};
use kafka08::receiver::archive::{self, Manifest, Verifier};
use kafka08_archive::is_s3_url;

use super::Verify;
use super::report::{Column, Printer, extent, failed_partitions, nothing_to_check};
use crate::failure::{Failure, Outcome, blocking};
use crate::source::{Source, chosen_partitions, with_admin};

const COLUMNS: [Column; 3] =
    [("REPEATS", |it| it.repeats), ("MISSING", |it| it.missing), ("DIFFERENT", |it| it.different)];

impl Verify {
    pub(super) async fn check_files(self, source: Source) -> Outcome {
        let (client, fetch): (_, FetchConfig) = source.settings()?;
        let filter = self.filter()?;
        let cluster = source.cluster(client).await?;
        let topics = match &filter {
            Some(filter) => matching_topics(filter, &cluster, &source).await?,
            None => self.topics.clone(),
        };
        let mut verifier = Verifier::new(cluster, &topics).contents(!self.no_contents).fetch(fetch);
        if let Some(filter) = filter {
            verifier = verifier.deleted_topics(filter);
        }
        if let Some(group) = &self.up_to_group {
            verifier = verifier.up_to(group_offsets(group, &topics, &source).await?);
        }

        let mut printer = Printer::default();
        let print = |finding| printer.line(finding);
        let (report, manifest) = match self.write_manifest {
            Some(_) => verifier.prove(&self.paths, print).await?,
            None => (verifier.run(&self.paths, print).await?, None),
        };
        if report.partitions.is_empty() {
            return Err(nothing_to_check());
        }
        printer.table(&report, COLUMNS);
        warn(&report);
        if self.paths.iter().any(|path| is_s3_url(path)) && report.logs.is_empty() {
            tracing::warn!(
                "no write-ahead log was given, so a loss before the first record in the bucket \
                 would go unnoticed; add the --wal folder of each `receive`"
            );
        }
        if let Some(path) = self.write_manifest.clone() {
            blocking(move || save(manifest, &path)).await??;
        }
        printer.finish(verdict(&report, self.up_to_group.as_deref(), self.success()))
    }
}

async fn matching_topics(
    filter: &TopicFilter,
    cluster: &Cluster,
    source: &Source,
) -> Outcome<Vec<String>> {
    let exclude_internal = source.settings::<ConsumerConfig>()?.exclude_internal_topics;
    let metadata = cluster.metadata().await?;
    let mut names = Vec::from_iter(metadata.topics().iter().map(|topic| topic.name.clone()));
    if source.zookeeper.is_some() {
        // The brokers leave out a topic whose only replica is down, which must not pass unchecked.
        let listed =
            with_admin(source.consumer_config()?, async |admin| Ok(admin.topics().await?));
        names.extend(listed.await?);
    }
    names.retain(|name| filter.allows(name, exclude_internal));
    Ok(names)
}

async fn group_offsets(
    group: &str,
    topics: &[String],
    source: &Source,
) -> Outcome<BTreeMap<TopicPartition, i64>> {
    let offsets = with_admin(source.consumer_config()?, async |admin| {
        let partitions = chosen_partitions(admin.cluster(), topics, &[]).await?;
        Ok(admin.stored_offsets(group, &partitions).await?)
    });
    match offsets.await? {
        none if none.is_empty() => Err(Failure::new(format!(
            "the group {group:?} has no offsets in these topics; check its name, and -X offsets.storage"
        ))),
        offsets => Ok(offsets),
    }
}

/// There is no manifest only if the verdict is a failure. It blocks.
fn save(manifest: Option<Manifest>, path: &Path) -> Outcome {
    let Some(manifest) = manifest else {
        tracing::warn!("{} was not written, because the proof has failed", path.display());
        return Ok(());
    };
    manifest.write(path)?;
    let losses = if manifest.losses().next().is_some() { ", which lists the losses" } else { "" };
    tracing::info!("wrote the manifest {}{losses}", path.display());
    Ok(())
}

fn warn(report: &Report<archive::Error>) {
    for (dir, log) in &report.logs {
        let (is_in_use, dir) = (|| kafka08_wal::is_in_use(dir), dir.display());
        match log {
            Ok(0) => {}
            Ok(count) if is_in_use() => tracing::warn!(
                "the log in {dir} still holds {count} unacknowledged records, and its `receive` is running"
            ),
            Ok(count) => tracing::warn!(
                "the log in {dir} still holds {count} unacknowledged records; run its `receive -e` again"
            ),
            Err(error) => tracing::warn!("the log in {dir} cannot be read: {error}"),
        }
    }
    let deleted = report.partitions.iter().filter(|(_, tally)| tally.is_deleted);
    for topic in BTreeSet::from_iter(deleted.map(|(partition, _)| &partition.topic)) {
        tracing::warn!(
            "the cluster no longer has the topic {topic:?}, so it was checked only as far as a log \
             had seen it"
        );
    }
    if let count @ 1.. = report.total(|tally| tally.superseded) {
        tracing::info!("the files also keep {count} records that the cluster lost in a truncation");
    }
    if report.other_records > 0 {
        tracing::warn!("{} records of other topics were not checked", report.other_records);
    }
    if let count @ 1.. = report.total(|tally| tally.uncompared) {
        tracing::warn!("{count} records were not compared, since the cluster no longer has them");
    }
}

fn verdict(report: &Report<archive::Error>, up_to_group: Option<&str>, success: &str) -> Outcome {
    let files = report.files;
    if report.is_complete() {
        let scope = up_to_group.map(|group| format!(" as far as the group {group:?} has written"));
        let scope = scope.unwrap_or_default();
        tracing::info!("{success}{scope}: {}, in {files} files", extent(report));
        return Ok(());
    }
    if report.partitions.values().all(Tally::is_complete) {
        return Err(Failure::new(
            "the files cannot be shown to be complete, because a log that may know of a loss \
             cannot be read",
        ));
    }
    let advice = match report.total(|tally| tally.different + tally.truncations) {
        0 if up_to_group.is_some() => {
            ". A member commits records before it writes them, so give every member's log too"
        }
        0 => "",
        _ => ". If a partition was truncated or a topic recreated, see `kafka08 reconcile --help`",
    };
    Err(Failure::new(format!(
        "the {files} files are not complete: {} offsets are missing and {} differ, in {}{advice}",
        report.total(|tally| tally.missing),
        report.total(|tally| tally.different),
        failed_partitions(report),
    )))
}
