mod plan;
pub(super) mod report;

use std::path::PathBuf;

use clap::{Args, value_parser};
use kafka08::client::hook::SharedHook;
use kafka08::mirror::{self, MirrorConfig};
use kafka08::protocol::Codec;

use self::report::conclude;
use crate::failure::{Failure, Outcome};
use crate::flags::{
    ClusterFlags, CopyFlags, GroupRouteFlags, MetricsFlags, SubscriptionFlags, ToFlags,
    read_source_defaults,
};
use crate::progress::Progress;
use crate::prometheus::health;
use crate::signals::stop_on_signal;

/// Copy topics into a current cluster, each record once and in order
///
/// Each record goes to the same partition, with its offset in the header kafka08.offset.
/// Missing topics are created. Run it on several machines with one group to share the work. It
/// keeps nothing on disk: after a crash, run the same command again anywhere.
#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  kafka08 mirror --zookeeper zk1/kafka -G to-new --include '.*' --to new1 --dry-run
  kafka08 mirror --zookeeper zk1/kafka -G to-new --include '.*' --to new1 --source-defaults server.properties
  kafka08 mirror --zookeeper zk1/kafka -G to-new -t clicks --to new1 --keep-offsets -e")]
pub(crate) struct Mirror {
    /// Print what would be created and copied, and what stands in the way; change nothing
    #[arg(long)]
    dry_run: bool,
    /// Give each record the offset that it has in the source, by first padding each partition
    #[arg(long)]
    keep_offsets: bool,
    /// A server.properties of the source, which says what its topics keep by default. Without it, a
    /// copy keeps everything unless its topic has limits of its own
    #[arg(long, value_name = "FILE")]
    source_defaults: Option<PathBuf>,
    /// Go on in a loaded topic that you know to be this source's copy, though the source has none of
    /// its records left to compare; may be repeated
    #[arg(long, value_name = "TOPIC")]
    adopt: Vec<String>,
    /// Fetch at most this many bytes a second, counted as the brokers store them
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    max_byte_rate: Option<u64>,
    /// Exit once the target has all that the source had at the start
    #[arg(short, long)]
    exit_at_end: bool,
    /// Keep the target's offsets of the source's groups current, unless a group is active there
    #[arg(long)]
    sync_groups: bool,
    #[command(flatten)]
    copy: CopyFlags,
    #[command(flatten)]
    group_routes: GroupRouteFlags,
    #[command(flatten)]
    subscription: SubscriptionFlags,
    #[command(flatten)]
    cluster: ClusterFlags,
    #[command(flatten)]
    to: ToFlags,
    #[command(flatten)]
    metrics: MetricsFlags,
}

impl Mirror {
    pub(crate) async fn run(self, hook: SharedHook) -> Outcome {
        let source = self.subscription.resolve(&self.cluster, hook.clone())?;
        if source.group.is_none() {
            return Err(Failure::usage("name the mirror's group with -G"));
        }
        let mut config = MirrorConfig::new(source.consumer_config()?);
        (config.replication_factor, config.topic_config) =
            (self.copy.replication_factor, self.copy.topic_config());
        config.source_defaults = read_source_defaults(self.source_defaults.as_ref())?;
        (config.keep_offsets, config.skip_rejected) =
            (self.keep_offsets, self.copy.skips_rejected());
        (config.keep_timestamps, config.accept_repeats) =
            (self.copy.keeps_timestamps(), self.copy.accepts_repeats());
        (config.routes, config.group_routes) =
            (self.copy.routes.routes()?, self.group_routes.routes()?);
        config.sync_groups = self.sync_groups;
        config.max_byte_rate = self.max_byte_rate;
        config.adopt = self.adopt.into_iter().collect();
        let subscription = self.subscription.subscription()?;
        let (target, compression_type) = self.to.connect_to_write(hook)?;
        let codec = self.copy.codec(compression_type)?;
        (config.codec, config.decompress) = (codec.unwrap_or_default(), codec == Some(Codec::None));
        self.metrics.serve().await?;

        let stop = stop_on_signal()?;
        let connect = mirror::Mirror::connect(config, subscription, target);
        let Some(mirror) = stop.run_until_cancelled(connect).await.transpose()? else {
            return conclude(Default::default(), self.exit_at_end || self.dry_run);
        };
        health::watch([mirror.monitor()]);
        let progress = Progress::show(mirror.monitor());
        if self.dry_run {
            let plan = stop.run_until_cancelled(mirror.plan()).await;
            drop(progress);
            mirror.close().await;
            return plan::print(&plan.ok_or_else(|| Failure::new("interrupted before the end"))??);
        }
        let report = match self.exit_at_end {
            true => mirror.drain(stop.cancelled()).await,
            false => mirror.run(stop.cancelled()).await,
        };
        drop(progress);
        conclude(report, self.exit_at_end)
    }
}
