//! `group rewind`: takes the records of lost logs from Kafka again.

use clap::Args;
use kafka08::client::OnGap;
use kafka08::consumer::ConsumerConfig;

use crate::failure::Outcome;
use crate::output;
use crate::source::with_admin;
use crate::table::Table;

/// Move a group back to the records that only the logs of departed members hold
///
/// Use it when such a log will not be run again, as when its machine is lost. Stop the group's
/// members first. The next run of the group then fetches those records, and all after them, again.
#[derive(Debug, Args)]
#[command(after_help = "Example:\n  kafka08 group rewind archive --zookeeper zk1")]
pub(super) struct Rewind {
    /// The group
    group: String,
    /// If the cluster no longer has some of those records: fail, or give them up [default: stop]
    #[arg(long, value_name = "stop|skip", value_parser = ["stop", "skip"], hide_possible_values = true)]
    on_gap: Option<String>,
    /// Check and show the change, but do not make it
    #[arg(long)]
    dry_run: bool,
}

impl Rewind {
    pub(super) async fn run(self, mut config: ConsumerConfig) -> Outcome {
        let flag = self.on_gap.map(|flag| if flag == "skip" { OnGap::Skip } else { OnGap::Stop });
        config.fetch.on_gap = flag.or(config.fetch.on_gap);
        let (group, is_dry_run) = (&self.group, self.dry_run);
        with_admin(config, async |admin| {
            let rewind = match is_dry_run {
                true => admin.plan_rewind(group).await?,
                false => admin.rewind(group).await?,
            };
            if rewind.logs.is_empty() {
                tracing::info!("no log of the group {group:?} holds records: nothing is changed");
                return Ok(());
            }
            rewind.logs.iter().for_each(|log| tracing::info!("{log}"));
            rewind.lost.iter().for_each(|log| tracing::warn!("no longer in the cluster: {log}"));
            if is_dry_run {
                tracing::info!("this is a dry run: nothing is changed");
            }
            let mut table = Table::new(["TOPIC", "PARTITION", "TO"]);
            for (each, offset) in &rewind.offsets {
                table.push([&each.topic, &each.partition, offset]);
            }
            output::print(table)
        })
        .await
    }
}
