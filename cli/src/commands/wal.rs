//! `wal`: checks, dumps and repairs a receiver's write-ahead log.

use std::path::{Path, PathBuf};

use clap::Subcommand;
use kafka08::protocol::Limits;
use kafka08_receiver::log::{self, Repair, Summary};

use crate::failure::Outcome;
use crate::flags::FormatFlags;
use crate::output::{self, Output};

/// Inspect or repair a receiver's write-ahead log
#[derive(Debug, Subcommand)]
#[command(after_help = "\
Examples:
  kafka08 wal check clicks/.wal
  kafka08 wal dump clicks/.wal -J
  kafka08 wal repair clicks/.wal")]
pub(crate) enum Wal {
    /// Verify the whole log and summarise it; exit with 1 if it is damaged
    #[command(after_help = "Example:\n  kafka08 wal check clicks/.wal")]
    Check {
        /// The log's folder
        dir: PathBuf,
    },
    /// Print the records that are not acknowledged
    #[command(after_help = "Example:\n  kafka08 wal dump clicks/.wal -J")]
    Dump {
        /// The log's folder
        dir: PathBuf,
        #[command(flatten)]
        format: FormatFlags,
    },
    /// Repair a damaged log, keep the damaged files, and list the lost offsets
    #[command(after_help = "Example:\n  kafka08 wal repair clicks/.wal")]
    Repair {
        /// The log's folder
        dir: PathBuf,
    },
}

impl Wal {
    pub(crate) fn run(self) -> Outcome {
        match self {
            Self::Check { dir } => output::print(describe(&log::check(log_in(&dir))?)),
            Self::Repair { dir } => output::print(describe_repair(&log::repair(log_in(&dir))?)),
            Self::Dump { dir, format } => dump(&log_in(&dir), Output::new(format.format())),
        }
    }
}

/// Accepts the folder of `receive --out` as well as the log's own folder inside it.
fn log_in(dir: &Path) -> PathBuf {
    Some(dir.join(".wal")).filter(|inner| inner.is_dir()).unwrap_or_else(|| dir.to_owned())
}

fn dump(dir: &Path, mut output: Output) -> Outcome {
    // The receiver already accepted these messages, under a limit that may have been raised.
    let mut limits = Limits::default();
    limits.max_decompressed_bytes = i32::MAX as usize;
    for chunk in log::unacknowledged(dir, limits)? {
        chunk?.records().try_for_each(|record| output.record(&record))?;
        output.flush()?;
    }
    Ok(())
}

fn describe(summary: &Summary) -> String {
    let Summary { files, source, batches, records, uncommitted, skipped, .. } = summary;
    let closing = if files.sealed { "closed cleanly" } else { "in use, or left by a crash" };
    let mut text = format!("log {source}: intact, {closing}\n");
    text += &format!("{} bytes in {} segments\n", files.bytes, files.segments);
    text.extend(files.trimmed.iter().map(|trim| format!("the next start trims {trim}\n")));
    text += &format!("not acknowledged: {records} records, {batches} batches\n");
    for (partition, offsets) in uncommitted {
        text += &format!("{partition}: next offset {}, committed {}\n", offsets.end, offsets.start);
    }
    text.extend(skipped.iter().map(|skipped| format!("{skipped}\n")));
    text
}

fn describe_repair(Repair { files, lost, .. }: &Repair) -> String {
    if !files.repaired {
        return "the log is intact; nothing was changed\n".to_owned();
    }
    let mut text = String::from_iter(files.lost.iter().map(|loss| format!("damaged: {loss}\n")));
    text.extend(files.kept.iter().map(|path| format!("kept: {}\n", path.display())));
    text.extend(lost.iter().map(|lost| format!("{lost}\n")));
    text + match lost.is_empty() {
        true => "repaired; as far as the remaining log shows, no unacknowledged record was lost\n",
        false => "repaired; while Kafka has the lost offsets, `kafka08 consume -o` reads them\n",
    }
}
