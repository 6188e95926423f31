//! Which lines were acknowledged, so that a failure can say how far the input got.

use std::collections::VecDeque;
use std::fmt;

use kafka08::client::Delivery;

use crate::failure::{Failure, Outcome};
use crate::input::Source;

/// Bounds the ledger while one partition is stuck and the others flow.
const MOST_PENDING: usize = 1 << 18;

#[derive(Clone, Copy)]
pub(super) struct Place<'a> {
    pub(super) source: &'a Source,
    pub(super) line: u64,
}

pub(super) struct Ledger<'a> {
    /// The first line that has not been handed to the producer.
    pub(super) next: Place<'a>,
    /// From the first record that is not known to be written, in the order of the input.
    pending: VecDeque<(Place<'a>, Delivery)>,
    /// How many records came before those.
    written: u64,
}

impl<'a> Place<'a> {
    pub(super) fn start_of(source: &'a Source) -> Self {
        Self { source, line: 1 }
    }
}

impl fmt::Display for Place<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, line {}", self.source, self.line)
    }
}

impl<'a> Ledger<'a> {
    pub(super) fn new(first: &'a Source) -> Self {
        Self { next: Place::start_of(first), pending: VecDeque::new(), written: 0 }
    }

    pub(super) fn add(&mut self, delivery: Delivery) {
        self.pending.push_back((self.next, delivery));
    }

    /// The result of `work`, unless a record fails first.
    pub(super) async fn unless_failed<F: Future>(&mut self, work: F) -> Option<F::Output> {
        tokio::select! {
            biased;
            false = self.settle_down_to(0) => None,
            output = work => Some(output),
        }
    }

    pub(super) async fn make_room(&mut self) {
        self.settle_down_to(MOST_PENDING).await;
    }

    /// The command's result, given why the input was not read to its end, if it was not.
    pub(super) fn close(mut self, reading: Result<(), String>) -> Outcome {
        self.drop_written();
        let (place, problem) = match (self.pending.front(), reading) {
            (None, Ok(())) => return Ok(()),
            (None, Err(problem)) => (self.next, problem),
            (Some((place, delivery)), _) => match delivery.outcome() {
                Some(Err(error)) => (*place, error.to_string()),
                _ => (*place, "interrupted before it was acknowledged".to_owned()),
            },
        };
        let later = self.pending.iter().skip(1).filter(|(_, later)| is_written(later)).count();
        Err(Failure::new(format!(
            "{place}: {problem}. Records written: all {} before this line, and {later} after it",
            self.written
        )))
    }

    /// Waits until at most `count` records are pending. Returns false if the first has failed.
    async fn settle_down_to(&mut self, count: usize) -> bool {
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

fn is_written(delivery: &Delivery) -> bool {
    matches!(delivery.outcome(), Some(Ok(_)))
}
