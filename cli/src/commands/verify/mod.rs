//! `verify`: checks a copy, which is in files or on a mirror's target.

mod files;
mod manifest;
mod report;
mod target;

use std::path::PathBuf;

use clap::Args;
use kafka08::client::hook::SharedHook;
use kafka08::consumer::TopicFilter;

use crate::failure::{Outcome, blocking};
use crate::flags::{ClusterFlags, ToFlags, parse_topic_setting};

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
    /// With --to, also read again the records that were verified earlier
    #[arg(long, conflicts_with = "paths")]
    full: bool,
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
            let check = move || manifest::check(&self.paths, &manifest, self.accept_known_losses);
            return blocking(check).await?;
        }
        let source = self.cluster.resolve(hook)?;
        match self.to.is_given() {
            true => self.check_target(source).await,
            false => self.check_files(source).await,
        }
    }

    /// What a check that has found nothing may claim.
    fn success(&self) -> &'static str {
        match self.no_contents {
            false => "complete",
            true => "keys and values were not compared, but no offset is missing",
        }
    }

    fn filter(&self) -> Outcome<Option<TopicFilter>> {
        crate::flags::topic_filter(self.include.as_deref(), self.exclude.as_deref())
    }
}
