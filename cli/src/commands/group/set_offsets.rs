//! Checks the new offsets of `group reset` and `group import`, and commits them.

use clap::Args;
use kafka08::consumer::{Admin, Error, OffsetFile, OffsetPlan};

use crate::failure::{Failure, Outcome};
use crate::output;
use crate::table::{Table, or_dash};

#[derive(Debug, Args)]
pub(super) struct ChangeFlags {
    /// Check and show the change, but do not make it
    #[arg(long)]
    dry_run: bool,
    /// Write only to the store that offsets.storage names, without checking which store the group
    /// uses
    #[arg(long)]
    configured_store_only: bool,
}

/// Commits the offsets and prints the old and new values. Every group is checked before any is
/// changed.
pub(super) async fn apply(admin: &Admin, new: &OffsetFile, flags: &ChangeFlags) -> Outcome {
    let admin = &admin.clone().configured_store_only(flags.configured_store_only);
    let mut table = Table::new(["GROUP", "TOPIC", "PARTITION", "FROM", "TO"]);
    for (group, offsets) in &new.0 {
        let plan =
            admin.plan_offsets(group, offsets).await.map_err(|error| advise(group, error))?;
        tracing::info!("the offsets of {group} will be stored in {}", stores(&plan));
        for (each, offset) in offsets {
            let old = or_dash(plan.current.get(each));
            table.push([group, &each.topic, &each.partition, &old, offset]);
        }
    }
    if flags.dry_run {
        tracing::info!("this is a dry run: nothing is changed");
        return output::print(table);
    }
    for (done, (group, offsets)) in new.0.iter().enumerate() {
        admin.set_offsets(group, offsets).await.map_err(|error| {
            Failure::new(format!(
                "{error}. Groups changed: {done} of {}, and {group:?} may be partly changed; run \
                 the command again",
                new.0.len()
            ))
        })?;
    }
    output::print(table)
}

fn stores(plan: &OffsetPlan) -> &'static str {
    match (plan.writes_zookeeper, plan.writes_kafka) {
        (true, true) => "ZooKeeper and Kafka",
        (true, false) => "ZooKeeper",
        (false, _) => "Kafka",
    }
}

fn advise(group: &str, error: Error) -> Failure {
    match error {
        Error::InvalidStart { partition, offset, held, .. } => Failure::new(format!(
            "{partition} can be reset to an offset from {} to {}, but not to {offset}, which was \
             asked for the group {group:?}. Nothing was changed",
            held.start, held.end
        )),
        Error::OffsetStoreUnknown { .. } => Failure::new(format!(
            "{error}. Nothing was changed. If you know that its members read ZooKeeper, add \
             --configured-store-only"
        )),
        other => other.into(),
    }
}
