//! `group import`: reads a file of offsets, and names the lines that cannot be imported.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use clap::Args;
use kafka08::client::{self, TopicPartition};
use kafka08::consumer::{Admin, ConsumerConfig, Error, OffsetFile, OffsetFileError};
use kafka08_client::settings::read_at_most;

use super::set_offsets::{ChangeFlags, apply};

use crate::failure::{Failure, Outcome};
use crate::source::with_admin;

/// Enough for about 300,000 lines.
const MAX_IMPORT_BYTES: u64 = 16 << 20;
/// How many unusable lines an error names.
const MAX_NAMED_LINES: usize = 20;

/// Check and commit exported offsets, for groups that have no members
#[derive(Debug, Args)]
#[command(after_help = "Example:\n  kafka08 group import offsets.txt --zookeeper zk1")]
pub(super) struct Import {
    /// A file written by `group export` or by ExportZkOffsets
    file: PathBuf,
    /// Leave out each line that has no offset, or whose topic, partition or offset the cluster lacks
    #[arg(long)]
    skip_unusable: bool,
    #[command(flatten)]
    flags: ChangeFlags,
}

impl Import {
    pub(super) async fn run(self, config: ConsumerConfig) -> Outcome {
        let name = self.file.display();
        let contents = read_at_most(&self.file, MAX_IMPORT_BYTES)
            .map_err(|error| Failure::new(format!("cannot read {name}: {error}")))?;
        let malformed = |error| Failure::new(format!("{name}, {error}. Nothing was changed"));
        let (all, unusable) =
            OffsetFile::parse_usable(&contents, |_, _| Ok(())).map_err(malformed)?;
        if all.0.is_empty() && unusable.is_empty() {
            return Err(Failure::new(format!("{name} holds no offsets")));
        }
        with_admin(config, async |admin| {
            let check = checker(admin, &all).await?;
            let (usable, unusable) =
                OffsetFile::parse_usable(&contents, check).map_err(malformed)?;
            if usable.0.is_empty() || !(unusable.is_empty() || self.skip_unusable) {
                return Err(self.refusal(&unusable, !usable.0.is_empty()));
            }
            for line in unusable {
                tracing::warn!("leaving out {name}, {line}");
            }
            apply(admin, &usable, &self.flags).await
        })
        .await
    }

    fn refusal(&self, unusable: &[OffsetFileError], has_others: bool) -> Failure {
        let named = unusable.iter().take(MAX_NAMED_LINES);
        let mut lines = String::from_iter(named.map(|line| format!("  {line}\n")));
        if let more @ 1.. = unusable.len().saturating_sub(MAX_NAMED_LINES) {
            lines += &format!("  and {more} more\n");
        }
        let advice = match has_others {
            true => {
                "To import the other lines, add --skip-unusable; with --dry-run, that lists all"
            }
            false => "No line is usable; is this the right cluster?",
        };
        Failure::new(format!(
            "{} has lines that cannot be imported:\n{lines}Nothing was changed. {advice}",
            self.file.display()
        ))
    }
}

/// Looks up the partitions of `offsets`, and returns a function that says why an offset does not fit.
async fn checker(
    admin: &Admin,
    offsets: &OffsetFile,
) -> Outcome<impl Fn(&TopicPartition, i64) -> Result<(), String>> {
    let wanted = BTreeSet::from_iter(offsets.0.values().flat_map(BTreeMap::keys));
    let (mut existing, mut counts) = (Vec::new(), BTreeMap::new());
    for topic in BTreeSet::from_iter(wanted.iter().map(|each| each.topic.to_string())) {
        // ZooKeeper is asked, because brokers do not list a topic whose only replica is down.
        match admin.partitions(&topic).await {
            Ok(partitions) => {
                counts.insert(topic, partitions.len());
                existing.extend(partitions.into_iter().filter(|each| wanted.contains(each)));
            }
            Err(Error::Client(client::Error::UnknownTopic { .. })) => {}
            Err(error) => return Err(error.into()),
        }
    }
    let held = match existing.is_empty() {
        true => BTreeMap::new(),
        false => admin.cluster().held_offsets(&existing).await?,
    };
    Ok(move |partition: &TopicPartition, offset| {
        Err(match (held.get(partition), counts.get(&*partition.topic)) {
            (Some(held), _) if (held.start..=held.end).contains(&offset) => return Ok(()),
            (Some(held), _) => format!(
                "{partition} can be set to an offset from {} to {}, but not to {offset}",
                held.start, held.end
            ),
            (None, Some(count)) => {
                format!("there is no partition {partition}: the topic has {count}")
            }
            (None, None) => format!("the cluster has no topic {:?}", partition.topic),
        })
    })
}
