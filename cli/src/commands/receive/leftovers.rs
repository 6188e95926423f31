//! What a run leaves undone: records that only its log holds, and records that are lost.

use std::path::{Path, PathBuf};

use kafka08::client::Gap;
use kafka08_archive::LOSSES_FOLDER;
use kafka08_receiver::log;

use crate::failure::{Failure, Outcome};

/// The losses that this run and earlier ones into the same folder have seen.
pub(super) struct Losses {
    /// The log that keeps them for a receiver that has no log of its own.
    dir: PathBuf,
    has_own_log: bool,
    stored: Vec<Gap>,
    /// What the receiver's own log remembers.
    in_own_log: Vec<Gap>,
}

/// What is not in the files when a run ends.
#[derive(Default)]
pub(super) struct Left {
    /// The log's folder, and how many records it holds.
    pub(super) unwritten: Option<(PathBuf, u64)>,
    pub(super) skipped: Vec<Gap>,
}

impl Losses {
    pub(super) fn open(out: &Path, has_own_log: bool) -> Outcome<Self> {
        let dir = out.join(LOSSES_FOLDER);
        let is_there = dir.exists() && kafka08_wal::is_log(&dir)?;
        let stored = if is_there { log::check(&dir)?.skipped } else { Vec::new() };
        Ok(Self { dir, has_own_log, stored, in_own_log: Vec::new() })
    }

    /// Returns once `skipped` is durable. Losses are rare, so this may block.
    pub(super) fn add(&mut self, skipped: Vec<Gap>) -> Outcome {
        if self.has_own_log {
            self.in_own_log = skipped;
        } else if !skipped.is_empty() {
            log::amend(&self.dir, skipped.into_iter().map(log::Observation::Gap).collect())?;
            self.stored = log::check(&self.dir)?.skipped;
        }
        Ok(())
    }

    pub(super) fn into_all(self) -> Vec<Gap> {
        [self.stored, self.in_own_log].concat()
    }
}

impl Left {
    /// For a run whose receiver did not start. If the log cannot be read, starting has said so.
    pub(super) fn in_log(dir: Option<&Path>) -> Self {
        let read = dir.and_then(|dir| Some((dir.to_owned(), log::check(dir).ok()?)));
        read.map_or_else(Self::default, |(dir, log)| Self {
            unwritten: Some((dir, log.records)),
            skipped: log.skipped,
        })
    }

    pub(super) fn out_of_time() -> Failure {
        Failure::new("stopped before all that was received was written")
    }

    /// Adds what is left to a failure. Records that only the log holds turn a success into a failure,
    /// and for a drain so do losses.
    pub(super) fn explain(self, outcome: Outcome, is_drain: bool) -> Outcome {
        let unwritten = self.unwritten.filter(|(_, records)| *records > 0);
        let outcome = match outcome {
            Ok(()) if unwritten.is_some() => Err(Self::out_of_time()),
            outcome => outcome,
        };
        let mut message = match outcome {
            Err(Failure::Failed(message)) if self.skipped.is_empty() => message,
            Err(Failure::Failed(message)) => format!("{message}\nRecords are missing:"),
            Ok(()) if is_drain && !self.skipped.is_empty() => {
                "the end was reached, but records are missing:".into()
            }
            outcome => return outcome,
        };
        message.extend(self.skipped.iter().map(|skipped| format!("\n  {skipped}")));
        if self.skipped.iter().any(|skipped| !skipped.is_loss()) {
            message += "\nTo keep the records from before the truncation and receive the new ones, \
                        stop the group and run `kafka08 reconcile`";
        }
        if let Some((dir, records)) = unwritten {
            message += &format!(
                "\nThe log in {} holds {records} records that are committed but may be in no file. \
                 Run the same command again before you retire this machine",
                dir.display()
            );
        }
        Err(Failure::Failed(message))
    }
}
