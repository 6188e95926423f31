//! What `group reset` and `group import` are to store, and storing it.

use std::collections::BTreeMap;
use std::path::Path;

use kafka08::client::{Start, TopicPartition};
use kafka08::consumer::{Admin, OffsetFile};

use crate::failure::{Failure, Outcome};
use crate::output;
use crate::table::{Table, or_dash};
use crate::target::chosen_partitions;

/// What `start` means in the given partitions of `topics`, or with none given, in all.
pub(super) async fn offsets_at(
    admin: &Admin,
    topics: &[String],
    numbers: &[i32],
    start: Start,
) -> Outcome<BTreeMap<TopicPartition, i64>> {
    let partitions = chosen_partitions(admin.cluster(), topics, numbers).await?;
    let held = admin.cluster().held_offsets(&partitions).await?;
    let offsets = held.into_iter().map(|(partition, held)| match start.resolve(&held) {
        offset if (held.start..=held.end).contains(&offset) => Ok((partition, offset)),
        offset => Err(Failure::new(format!(
            "{partition} can be reset to an offset from {} to {}, but not to {offset}",
            held.start, held.end
        ))),
    });
    offsets.collect()
}

pub(super) fn read(file: &Path) -> Outcome<OffsetFile> {
    let name = file.display();
    let contents = std::fs::read(file)
        .map_err(|error| Failure::new(format!("cannot read {name}: {error}")))?;
    match OffsetFile::parse(&contents) {
        Ok(offsets) if offsets.0.is_empty() => {
            Err(Failure::new(format!("{name} holds no offsets")))
        }
        Ok(offsets) => Ok(offsets),
        Err(error) => Err(Failure::new(format!("{name}, {error}. Nothing was changed"))),
    }
}

/// Checks every group before it changes any, and then shows what it did.
pub(super) async fn apply(admin: &Admin, new: &OffsetFile, dry_run: bool) -> Outcome {
    let mut table = Table::new(["GROUP", "TOPIC", "PARTITION", "FROM", "TO"]);
    for (group, offsets) in &new.0 {
        admin.check_offsets(group, offsets).await?;
        let old = admin.stored_offsets(group, &Vec::from_iter(offsets.keys().cloned())).await?;
        for (each, offset) in offsets {
            table.push([group, &each.topic, &each.partition, &or_dash(old.get(each)), offset]);
        }
    }
    if dry_run {
        tracing::info!("this is a dry run: nothing is changed");
        return output::print(table);
    }
    for (done, (group, offsets)) in new.0.iter().enumerate() {
        admin.set_offsets(group, offsets).await.map_err(|error| {
            Failure::new(format!(
                "{error}. Groups changed: {done} of {}, and {group:?} perhaps in part; run the \
                 command again",
                new.0.len()
            ))
        })?;
    }
    output::print(table)
}
