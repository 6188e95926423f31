use std::path::PathBuf;

use clap::Args;
use kafka08::client::OnGap;
use kafka08::client::hook::SharedHook;
use kafka08::consumer::{Admin, ConsumerConfig, Subscription};
use kafka08::receiver::archive::{DivergedPartition, Reconciler, Reconciliation};

use crate::failure::{Failure, Outcome};
use crate::flags::{ClusterFlags, SubscriptionFlags};
use crate::output;
use crate::source::with_admin;
use crate::table::{Table, or_dash};

/// Go on after a partition was truncated or a topic recreated, and keep both histories
///
/// It compares the files of `receive` with the cluster, moves the group back to where they diverge,
/// and lists the records that the cluster has lost in DIR/superseded-ID.json. No file of records is
/// changed. Stop the group's members first, and run `receive` again afterwards.
#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  kafka08 reconcile clicks --zookeeper zk1/kafka -G archive -t clicks --dry-run
  kafka08 reconcile from-a from-b --zookeeper zk1/kafka -G drain -t clicks")]
pub(crate) struct Reconcile {
    /// The folders of all the group's members, and their logs if those lie elsewhere
    #[arg(value_name = "DIR", required = true)]
    paths: Vec<PathBuf>,
    /// Show where the files and the cluster diverge, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    subscription: SubscriptionFlags,
    #[command(flatten)]
    cluster: ClusterFlags,
}

impl Reconcile {
    pub(crate) async fn run(self, hook: SharedHook) -> Outcome {
        let source = self.subscription.resolve(&self.cluster, hook)?;
        if source.group.is_none() {
            return Err(Failure::usage("name the group with -G"));
        }
        let config = source.consumer_config()?;
        with_admin(config.clone(), async |admin| self.reconcile(admin, &config).await).await
    }

    async fn reconcile(&self, admin: &Admin, config: &ConsumerConfig) -> Outcome {
        let mut topics =
            Vec::from_iter(self.subscription.topics.iter().map(|(name, _)| name.clone()));
        if let Subscription::Filter(filter, _) = self.subscription.subscription()? {
            topics = admin.topics().await?;
            topics.retain(|topic| filter.allows(topic, config.exclude_internal_topics));
            if topics.is_empty() {
                return Err(Failure::new("the pattern leaves none of the cluster's topics"));
            }
        }
        let reconciler = Reconciler::new(admin.clone(), &config.group_id, topics);
        let plan = reconciler.fetch(config.fetch.clone()).plan(&self.paths).await?;
        if plan.partitions.is_empty() {
            tracing::info!("the files and the cluster have not diverged; nothing was changed");
            return Ok(());
        }
        let mut table = Table::new(["PARTITION", "DIVERGED", "SUPERSEDED", "NEW OFFSET"]);
        for (partition, it) in &plan.partitions {
            table.push([partition, &it.diverged_at, &it.superseded, &or_dash(it.new_offset)]);
        }
        let missing = describe_missing(&plan);
        if !missing.is_empty() && config.fetch.on_gap != Some(OnGap::Skip) {
            return Err(Failure::new(format!(
                "nothing was changed, because these records are in none of the files given, and \
                 the cluster may have lost them:{missing}\nGive every folder that has files of this \
                 group. If there are no more, --on-gap skip goes on and records them as lost"
            )));
        }
        if !missing.is_empty() {
            tracing::warn!("recording as lost: {}", missing.trim().replace("\n  ", "; "));
        }
        if self.dry_run {
            tracing::info!("this is a dry run: nothing is changed");
            return output::print(table);
        }
        if let Some(list) = plan.apply().await? {
            tracing::info!(
                "keep {} with the files: it lists the superseded records",
                list.display()
            );
        }
        tracing::info!("run `kafka08 receive` again to get the cluster's new records");
        output::print(table)
    }
}

/// A line for each of a partition's first few ranges, each line with a newline before it.
fn describe_missing(plan: &Reconciliation) -> String {
    const MOST_SHOWN: usize = 10;
    let mut text = String::new();
    for (partition, DivergedPartition { missing, .. }) in &plan.partitions {
        for offsets in missing.iter().take(MOST_SHOWN) {
            text += &format!("\n  {partition}: offsets {} to {}", offsets.start, offsets.end - 1);
        }
        if let more @ 1.. = missing.len().saturating_sub(MOST_SHOWN) {
            text += &format!("\n  {partition}: {more} more ranges");
        }
    }
    text
}
