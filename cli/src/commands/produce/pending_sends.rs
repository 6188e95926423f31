//! Tracks which input lines the brokers have acknowledged, so that a failure can say how far the
//! input got.

use std::collections::VecDeque;

use kafka08::client::{Delivery, Error};

use crate::failure::{Failure, Outcome};
use crate::input::Input;
use crate::remedy::with_remedy;

/// Bounds memory when one partition is stuck while the others keep acknowledging.
const MAX_PENDING: usize = 1 << 18;

#[derive(Clone, Copy, derive_more::Display)]
#[display("{input}, line {line}")]
pub(super) struct InputLine<'a> {
    pub(super) input: &'a Input,
    pub(super) line: u64,
}

pub(super) struct PendingSends<'a> {
    /// The first line that has not been handed to the producer.
    pub(super) next: InputLine<'a>,
    /// Every record from the oldest unacknowledged one onwards, in input order.
    pending: VecDeque<(InputLine<'a>, Delivery)>,
    /// How many records precede `pending`. All of them were acknowledged.
    written: u64,
}

impl<'a> InputLine<'a> {
    pub(super) fn start_of(input: &'a Input) -> Self {
        Self { input, line: 1 }
    }
}

impl<'a> PendingSends<'a> {
    pub(super) fn new(first: &'a Input) -> Self {
        Self { next: InputLine::start_of(first), pending: VecDeque::new(), written: 0 }
    }

    pub(super) fn add(&mut self, delivery: Delivery) {
        self.pending.push_back((self.next, delivery));
    }

    /// Awaits `work`. Returns `None` if a pending record fails first.
    pub(super) async fn unless_failed<F: Future>(&mut self, work: F) -> Option<F::Output> {
        tokio::select! {
            biased;
            false = self.wait_until_at_most(0) => None,
            output = work => Some(output),
        }
    }

    pub(super) async fn wait_for_capacity(&mut self) {
        self.wait_until_at_most(MAX_PENDING).await;
    }

    /// The command's result. `reading` is the reason why reading the input stopped early, if it
    /// did.
    pub(super) fn close(mut self, reading: Result<(), String>) -> Outcome {
        self.drop_written();
        let (location, problem) = match (self.pending.front(), reading) {
            (None, Ok(())) => return Ok(()),
            (None, Err(problem)) => (self.next, problem),
            (Some((location, delivery)), _) => match delivery.outcome() {
                Some(Err(error)) => (*location, explain(&error)),
                _ => (*location, "interrupted before it was acknowledged".to_owned()),
            },
        };
        let later = self.pending.iter().skip(1).filter(|(_, later)| is_written(later)).count();
        Err(Failure::new(format!(
            "{location}: {problem}. Records written: all {} before this line, and {later} after it",
            self.written
        )))
    }

    /// Waits until at most `count` records are pending. Returns false if the oldest one has failed.
    async fn wait_until_at_most(&mut self, count: usize) -> bool {
        loop {
            self.drop_written();
            if self.pending.len() <= count {
                return true;
            }
            let (_, first) = &mut self.pending[0];
            first.settled().await;
            if !is_written(first) {
                return false;
            }
        }
    }

    fn drop_written(&mut self) {
        while self.pending.front().is_some_and(|(_, first)| is_written(first)) {
            self.pending.pop_front();
            self.written += 1;
        }
    }
}

pub(super) fn explain(error: &Error) -> String {
    with_remedy(error, error.remedy())
}

fn is_written(delivery: &Delivery) -> bool {
    matches!(delivery.outcome(), Some(Ok(_)))
}
