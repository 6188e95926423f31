//! Reading files that may be damaged: each problem is reported, and the rest is still read.

use std::fmt::Display;

use crate::failure::{Failure, Outcome};

/// Counts the problems that have been reported.
#[derive(Debug, Default)]
pub(crate) struct Problems(u64);

impl Problems {
    pub(crate) fn report(&mut self, problem: impl Display) {
        tracing::error!("{problem}");
        self.0 += 1;
    }

    /// Fails if any problem was reported.
    pub(crate) fn finish(self) -> Outcome {
        match self.0 {
            0 => Ok(()),
            1 => Err(Failure::new("the input has 1 problem, named above")),
            count => Err(Failure::new(format!("the input has {count} problems, named above"))),
        }
    }
}

/// Warns if a log file has bytes after its last complete message.
pub(crate) fn warn_if_truncated(file: impl Display, cut_bytes: usize) {
    if cut_bytes > 0 {
        tracing::warn!("{file} is cut short: its last {cut_bytes} bytes are not a whole message");
    }
}
