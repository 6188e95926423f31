//! `group`: inspects consumer groups and sets their offsets.

mod describe;
mod import;
mod lag_metrics;
pub(super) mod migrate;
mod report;
mod rewind;
mod set_offsets;
mod snapshot;
mod watch;

use clap::{Args, Subcommand};
use kafka08::client::hook::SharedHook;
use kafka08::consumer::{Admin, Error, OffsetFile};

use self::report::conflict_warning;
use self::set_offsets::ChangeFlags;
use self::snapshot::{list_groups, unknown_group};
use crate::failure::{Failure, Outcome};
use crate::flags::{ClusterFlags, Position, StoreFlag, parse_position};
use crate::output;
use crate::source::{chosen_partitions, with_admin};

/// Inspect consumer groups and set their offsets, without joining them
#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  kafka08 group list --zookeeper zk1
  kafka08 group describe billing --zookeeper zk1")]
pub(crate) struct Group {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    cluster: ClusterFlags,
}

#[derive(Debug, Subcommand)]
enum Action {
    /// Print the names of all groups, those with offsets only in Kafka too
    #[command(after_help = "Example:\n  kafka08 group list --zookeeper zk1")]
    List,
    Describe(describe::Describe),
    /// Set the committed offsets of a group that has no members
    #[command(after_help = "\
Examples:
  kafka08 group reset billing --zookeeper zk1 -t orders --to beginning --dry-run
  kafka08 group reset billing --zookeeper zk1 -t orders --to 2016-03-01T09:00:00Z")]
    Reset {
        /// The group
        group: String,
        /// The topic; may be repeated
        #[arg(short, long = "topic", value_name = "TOPIC", required = true)]
        topics: Vec<String>,
        /// Reset only this partition; may be repeated
        #[arg(short, long = "partition", value_name = "N")]
        partitions: Vec<i32>,
        /// The new offset in each partition; -N is N before the end. A TIME is s@MILLISECONDS or
        /// RFC 3339, and means the start of the segment that holds it
        #[arg(long, value_name = "beginning|end|N|-N|TIME", value_parser = parse_position)]
        #[arg(allow_negative_numbers = true)]
        to: Position,
        #[command(flatten)]
        flags: ChangeFlags,
    },
    Rewind(rewind::Rewind),
    /// Print a group's offsets as Kafka's ExportZkOffsets does
    #[command(
        after_help = "Example:\n  kafka08 group export billing --zookeeper zk1 > offsets.txt"
    )]
    Export {
        /// The group
        group: String,
        #[command(flatten)]
        store: StoreFlag,
    },
    Import(import::Import),
    /// Give groups their exact positions on a current cluster that a mirror writes
    ///
    /// A group that is active there, or is ahead of the mirror, is refused. No group is moved
    /// backwards, so it can be run again.
    Migrate(migrate::Migrate),
}

impl Group {
    pub(crate) async fn run(self, hook: SharedHook) -> Outcome {
        let config = self.cluster.resolve(hook.clone())?.consumer_config()?;
        match self.action {
            Action::List => with_admin(config, list).await,
            Action::Describe(describe) => describe.run(config).await,
            Action::Reset { group, topics, partitions, to, flags } => {
                with_admin(config, async |admin| {
                    let chosen = chosen_partitions(admin.cluster(), &topics, &partitions).await?;
                    let offsets = to.offsets(admin.cluster(), &chosen).await?;
                    set_offsets::apply(admin, &OffsetFile([(group, offsets)].into()), &flags).await
                })
                .await
            }
            Action::Rewind(rewind) => rewind.run(config).await,
            Action::Migrate(migrate) => migrate.run(config, hook).await,
            Action::Export { group, store } => {
                with_admin(config, async |admin| export(&store.apply_to(admin), group).await).await
            }
            Action::Import(import) => import.run(config).await,
        }
    }
}

async fn list(admin: &Admin) -> Outcome {
    let (groups, unlisted) = list_groups(admin).await?;
    unlisted.inspect(|failure| tracing::warn!("{failure}"));
    let line = |group: &String| format!("{}\n", group.escape_debug());
    output::print(groups.iter().map(line).collect::<String>())
}

async fn export(admin: &Admin, group: String) -> Outcome {
    let found = admin.find_offsets(&group).await.map_err(|error| match error {
        Error::OffsetStoreUnknown { .. } => Failure::new(format!(
            "{error}. If you know that its members use ZooKeeper, add --configured-store-only"
        )),
        other => other.into(),
    })?;
    conflict_warning(&group, &found).inspect(|warning| tracing::warn!("{warning}"));
    match found.merged() {
        offsets if offsets.is_empty() => Err(unknown_group(&group)),
        offsets => output::print(OffsetFile([(group, offsets)].into())),
    }
}
