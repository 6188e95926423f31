use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use clap::Args;
use kafka08::archive::{Manifest, Report, Tally, Verifier, is_s3_url};
use kafka08::client::hook::SharedHook;
use kafka08::client::{Cluster, FetchConfig, TopicPartition};
use kafka08::consumer::{ConsumerConfig, TopicFilter};
use tokio::task::spawn_blocking;

use super::{verify_manifest, verify_target};
use crate::failure::{Failure, Outcome};
use crate::flags::{ClusterFlags, ToFlags, parse_topic_setting, read_source_defaults};
use crate::output;
use crate::source::{Source, chosen_partitions, with_admin};
use crate::table::Table;

/// Check that the files of `receive`, or a mirror's target, hold all that a cluster does
///
/// It names each hole and repeat, and exits with 0 only if no record is missing or wrong. Offsets
/// that compaction removed are no hole.
#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  kafka08 verify clicks -b kafka1 -t clicks
  kafka08 verify from-a from-b from-c --zookeeper zk1/kafka --include '.*'
  kafka08 verify s3://lake/kafka state --zookeeper zk1/kafka -t clicks --up-to-group lake
  kafka08 verify clicks -b kafka1 -t clicks --write-manifest clicks.json
  kafka08 verify clicks --manifest clicks.json
  kafka08 verify --zookeeper zk1/kafka -t clicks --to new1")]
pub(crate) struct Verify {
    /// Folders or s3://BUCKET/PREFIX with files of records in or below them,
    /// single files, and logs' folders
    #[arg(value_name = "DIR", required_unless_present = "target", conflicts_with = "target")]
    paths: Vec<PathBuf>,
    /// A topic to check; may be repeated
    #[arg(short, long = "topic", value_name = "TOPIC")]
    #[arg(required_unless_present_any = ["include", "exclude", "manifest"])]
    topics: Vec<String>,
    /// Check the cluster's topics that match
    #[arg(long, value_name = "REGEX", conflicts_with = "topics")]
    include: Option<String>,
    /// Leave out the topics that match, from all or from those of --include
    #[arg(long, value_name = "REGEX", conflicts_with = "topics")]
    exclude: Option<String>,
    /// Compare every key and value, which is the default
    #[arg(long, overrides_with = "no_contents")]
    contents: bool,
    /// Check only that no offset is missing, which is quicker
    #[arg(long, conflicts_with_all = ["write_manifest", "manifest"])]
    no_contents: bool,
    /// With --to, accept this setting on the target's topics although it keeps less than the source;
    /// may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_topic_setting, conflicts_with = "paths")]
    topic_config: Vec<(String, String)>,
    /// With --to, a server.properties of the source [default: the one that `mirror` was last given]
    #[arg(long, value_name = "FILE", conflicts_with = "paths")]
    source_defaults: Option<PathBuf>,
    /// Check only up to this group's offsets, while producers still write
    #[arg(long, value_name = "GROUP", conflicts_with = "target")]
    up_to_group: Option<String>,
    /// Save what was proved, for --manifest
    #[arg(long, value_name = "FILE", conflicts_with = "target")]
    write_manifest: Option<PathBuf>,
    /// Check the files against a saved manifest, with no cluster
    #[arg(long, value_name = "FILE", conflicts_with_all = [
        "topics", "include", "exclude", "up_to_group", "write_manifest", "brokers", "zookeeper",
        "target",
    ])]
    manifest: Option<PathBuf>,
    /// With --manifest, exit with 0 although the manifest lists losses
    #[arg(long, requires = "manifest")]
    accept_known_losses: bool,
    #[command(flatten)]
    cluster: ClusterFlags,
    #[command(flatten)]
    to: ToFlags,
}

impl Verify {
    pub(crate) async fn run(self, hook: SharedHook) -> Outcome {
        if let Some(manifest) = self.manifest {
            let check =
                move || verify_manifest::check(&self.paths, &manifest, self.accept_known_losses);
            return spawn_blocking(check).await.map_err(Failure::new)?;
        }
        let source = self.cluster.resolve(hook)?;
        if self.to.is_given() {
            let (config, filter) = (source.consumer_config()?, self.filter()?);
            let to = self.to.connect(source.hook)?;
            let options = verify_target::Options {
                compares_contents: !self.no_contents,
                topic_config: self.topic_config.into_iter().collect(),
                source_defaults: read_source_defaults(self.source_defaults.as_ref())?,
            };
            return verify_target::check(config, to, self.topics, filter, options).await;
        }
        let (client, fetch): (_, FetchConfig) = source.settings()?;
        let filter = self.filter()?;
        let cluster = source.cluster(client).await?;
        let topics = match &filter {
            Some(filter) => matching_topics(filter, &cluster, &source).await?,
            None => self.topics,
        };
        let mut verifier = Verifier::new(cluster, &topics).contents(!self.no_contents).fetch(fetch);
        if let Some(filter) = filter {
            verifier = verifier.deleted_topics(filter);
        }
        if let Some(group) = &self.up_to_group {
            verifier = verifier.up_to(group_offsets(group, &topics, &source).await?);
        }

        let has_bucket = self.paths.iter().any(|path| is_s3_url(path));
        let mut printed = Ok(());
        let print = |finding| {
            if printed.is_ok() {
                printed = output::print(format_args!("{finding}\n"));
            }
        };
        let (report, manifest) = match self.write_manifest {
            Some(_) => verifier.prove(self.paths, print).await?,
            None => (verifier.run(self.paths, print).await?, None),
        };
        if report.partitions.is_empty() {
            return Err(Failure::new("the pattern leaves none of the cluster's topics to check"));
        }
        let printed = printed.and_then(|()| output::print(table(&report)));
        warn(&report);
        if has_bucket && report.logs.is_empty() {
            tracing::warn!(
                "no write-ahead log was given, so a loss before the first record in the bucket \
                 would go unnoticed; add the --wal folder of each `receive`"
            );
        }
        if let Some(path) = self.write_manifest {
            spawn_blocking(move || save(manifest, &path)).await.map_err(Failure::new)??;
        }
        // A closed pipe must not pass for a proof.
        verdict(&report, self.up_to_group.as_deref(), !self.no_contents).and(printed)
    }

    fn filter(&self) -> Outcome<Option<TopicFilter>> {
        crate::flags::topic_filter(self.include.as_deref(), self.exclude.as_deref())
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

fn table(report: &Report) -> Table<8> {
    let mut table = Table::new([
        "PARTITION",
        "FIRST",
        "NEXT",
        "RECORDS",
        "COMPACTED",
        "REPEATS",
        "MISSING",
        "DIFFERENT",
    ]);
    for (partition, tally) in &report.partitions {
        let Tally { offsets, records, compacted, repeats, missing, different, .. } = tally;
        let (first, next) = (&offsets.start, &offsets.end);
        table.push([partition, first, next, records, compacted, repeats, missing, different]);
    }
    table
}

fn warn(report: &Report) {
    for (dir, log) in &report.logs {
        let (is_in_use, dir) = (|| kafka08::wal::is_in_use(dir), dir.display());
        match log {
            Ok(log) if log.records == 0 => {}
            Ok(log) if is_in_use() => tracing::warn!(
                "the log in {dir} still holds {} unacknowledged records, and its `receive` is running",
                log.records
            ),
            Ok(log) => tracing::warn!(
                "the log in {dir} still holds {} unacknowledged records; run its `receive -e` again",
                log.records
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
    if let count @ 1.. = total(report, |tally| tally.superseded) {
        tracing::info!("the files also keep {count} records that the cluster lost in a truncation");
    }
    if report.other_records > 0 {
        tracing::warn!("{} records of other topics were not checked", report.other_records);
    }
    if let count @ 1.. = total(report, |tally| tally.uncompared) {
        tracing::warn!("{count} records were not compared, since the cluster no longer has them");
    }
}

fn verdict(report: &Report, up_to_group: Option<&str>, compares_contents: bool) -> Outcome {
    let (partitions, files) = (report.partitions.len(), report.files);
    if report.is_complete() {
        let records = total(report, |tally| tally.records);
        let scope = up_to_group.map(|group| format!(" as far as the group {group:?} has written"));
        let scope = scope.unwrap_or_default();
        let success = success(compares_contents);
        tracing::info!(
            "{success}{scope}: {records} records of {partitions} partitions, in {files} files"
        );
        return Ok(());
    }
    if report.partitions.values().all(Tally::is_complete) {
        return Err(Failure::new(
            "the files cannot be shown to be complete, because a log that may know of a loss \
             cannot be read",
        ));
    }
    let advice = match total(report, |tally| tally.different + tally.truncations) {
        0 if up_to_group.is_some() => {
            ". A member commits records before it writes them, so give every member's log too"
        }
        0 => "",
        _ => ". If a partition was truncated or a topic recreated, see `kafka08 reconcile --help`",
    };
    Err(Failure::new(format!(
        "the {files} files are not complete: {} offsets are missing and {} differ, in {} of \
         {partitions} partitions{advice}",
        total(report, |tally| tally.missing),
        total(report, |tally| tally.different),
        total(report, |tally| u64::from(!tally.is_complete())),
    )))
}

/// What a check that has found nothing may claim.
pub(super) fn success(compares_contents: bool) -> &'static str {
    match compares_contents {
        true => "complete",
        false => "keys and values were not compared, but no offset is missing",
    }
}

fn total(report: &Report, count: impl Fn(&Tally) -> u64) -> u64 {
    report.partitions.values().map(count).fold(0, u64::saturating_add)
}
