//! Reading files that may be damaged: each problem is reported, and the rest is still read.

use std::fmt::Display;

use kafka08::client::{Record, TopicPartition};
use kafka08::protocol::Limits;
use kafka08::replay::Batch;

use crate::failure::{Failure, Outcome};

#[derive(Debug)]
pub(crate) struct Salvage {
    limits: Limits,
    pub(crate) records: u64,
    problems: u64,
}

impl Salvage {
    pub(crate) fn new(limits: Limits) -> Self {
        Self { limits, records: 0, problems: 0 }
    }

    pub(crate) fn report(&mut self, problem: impl Display) {
        tracing::error!("{problem}");
        self.problems += 1;
    }

    /// Shows `visit` each sound record of a batch that comes from `origin`.
    pub(crate) fn read(
        &mut self,
        batch: &Batch,
        origin: impl Display,
        mut visit: impl FnMut(&Record<'_>) -> Outcome,
    ) -> Outcome {
        let partition = TopicPartition::new(batch.topic.clone(), batch.partition);
        batch.read(self.limits, |message| match message {
            Ok(message) => {
                self.records += 1;
                visit(&Record::new(&partition, message))
            }
            Err(error) => {
                self.report(format_args!("{origin}: {partition}: {error}"));
                Ok(())
            }
        })
    }

    /// A failure if there was any problem.
    pub(crate) fn finish(self) -> Outcome {
        match self.problems {
            0 => Ok(()),
            1 => Err(Failure::new("the input has 1 problem, named above")),
            count => Err(Failure::new(format!("the input has {count} problems, named above"))),
        }
    }
}

/// Tells of the bytes after a log file's last whole message, if there are any.
pub(crate) fn warn_of_cut(file: impl Display, cut_bytes: usize) {
    if cut_bytes > 0 {
        tracing::warn!("{file} is cut short: its last {cut_bytes} bytes are not a whole message");
    }
}
