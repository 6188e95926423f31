//! `dump-log`: prints the records of a broker's segment files.

use std::io;
use std::path::PathBuf;

use clap::Args;
use kafka08::client::{Record, TopicPartition};
use kafka08::replay::{Salvage, Salvaged};

use crate::failure::Outcome;
use crate::flags::{FormatFlags, LimitFlags};
use crate::input::is_stdin;
use crate::output::Output;
use crate::problems::{Problems, warn_if_truncated};

/// Print the records on a broker's disk, without contacting a broker
///
/// Topic and partition come from the name of a segment's folder, such as clicks-3. After damage it
/// goes on at the next intact record, names the lost offsets and bytes, and exits with 1.
#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  kafka08 dump-log /var/kafka-logs/clicks-3
  kafka08 dump-log /var/kafka-logs -t clicks -J > clicks.jsonl")]
pub(crate) struct DumpLog {
    /// Segment files, partitions' folders, or whole log folders; - is standard input
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    /// Read only this topic; may be repeated
    #[arg(short, long = "topic", value_name = "TOPIC")]
    topics: Vec<String>,
    /// Read only this partition; may be repeated
    #[arg(short, long = "partition", value_name = "N")]
    partitions: Vec<i32>,
    /// Print the records of aborted and open transactions too
    #[arg(long)]
    read_uncommitted: bool,
    #[command(flatten)]
    format: FormatFlags,
    #[command(flatten)]
    limits: LimitFlags,
}

impl DumpLog {
    pub(crate) fn run(self) -> Outcome {
        let mut salvage = Salvage::default();
        salvage.limits = self.limits.options()?.limits;
        (salvage.topics, salvage.partitions) = (self.topics, self.partitions);
        salvage.read_uncommitted = self.read_uncommitted;
        let mut output = Output::new(self.format.format());
        let (mut problems, mut read) = (Problems::default(), Vec::new());
        for path in &self.paths {
            let visit = |finding: Salvaged<'_>| show(finding, &mut output, &mut problems);
            if is_stdin(path) {
                salvage.read_from("standard input", ("stdin", 0), io::stdin(), visit)?;
                read.push(("stdin".to_owned(), 0));
            } else {
                read.extend(salvage.read(path, visit)?);
            }
        }
        output.flush()?;
        for topic in salvage.topics.iter().filter(|topic| read.iter().all(|it| it.0 != **topic)) {
            problems.report(format_args!("no segment of topic {topic:?} was found"));
        }
        for number in salvage.partitions.iter().filter(|n| read.iter().all(|it| it.1 != **n)) {
            problems.report(format_args!("no segment of partition {number} was found"));
        }
        problems.finish()
    }
}

fn show(finding: Salvaged<'_>, output: &mut Output, problems: &mut Problems) -> Outcome {
    if let Salvaged::Records { topic, partition, messages } = finding {
        let partition = TopicPartition::new(topic.clone(), partition);
        return messages.iter().try_for_each(|it| output.record(&Record::new(&partition, it)));
    }
    // On a terminal, a notice then stands between the records that it lies between.
    output.flush()?;
    match finding {
        Salvaged::Lost(loss) => problems.report(loss),
        Salvaged::Failed(error) => problems.report(error),
        Salvaged::Cut { file, bytes } => warn_if_truncated(file, bytes as usize),
        Salvaged::Preallocated { file, bytes } => {
            tracing::info!("{file} ends in {bytes} zero bytes, as a preallocated segment does");
        }
        Salvaged::LeftOut { path, reason } => {
            tracing::info!("leaving out {}: {reason}", path.display());
        }
        Salvaged::Unknown { path } => {
            tracing::warn!("leaving out {}: no broker uses such a name there", path.display());
        }
        other => problems.report(format_args!("{other:?}")),
    }
    Ok(())
}
