//! The batches that the application has in hand, and those that it dropped without acknowledging them.

use std::task::Waker;

use futures::task::AtomicWaker;
use parking_lot::Mutex;

use crate::{Error, Result};

/// Shared by a receiver and the batches that it has handed out.
#[derive(Debug, Default)]
pub(crate) struct HandedOut {
    state: Mutex<State>,
    /// The task that waits for the next batch.
    waiting: AtomicWaker,
}

#[derive(Debug, Default)]
struct State {
    /// How many batches with records are neither acknowledged nor dropped.
    in_hand: usize,
    /// The number of the earliest batch that was dropped, and the error for it.
    dropped: Option<(u64, Error)>,
}

impl HandedOut {
    /// Notes a batch with records. [`Self::note_settled`] follows, once.
    pub(crate) fn note_new(&self) {
        self.state.lock().in_hand += 1;
    }

    /// Notes that the batch `sequence` is no longer in hand, and the error if it was dropped.
    pub(crate) fn note_settled(&self, sequence: u64, error: Option<Error>) {
        let mut state = self.state.lock();
        state.in_hand -= 1;
        if let Some(error) = error
            && state.dropped.as_ref().is_none_or(|(known, _)| sequence < *known)
        {
            state.dropped = Some((sequence, error));
        }
        drop(state);
        self.waiting.wake();
    }

    pub(crate) fn in_hand(&self) -> usize {
        self.state.lock().in_hand
    }

    /// Fails if a batch with a number below `sequence` was dropped.
    pub(crate) fn check_below(&self, sequence: u64) -> Result<()> {
        match &self.state.lock().dropped {
            Some((dropped, error)) if *dropped < sequence => Err(error.clone()),
            _ => Ok(()),
        }
    }

    /// Fails if any batch was dropped. Otherwise `waker` is woken when the next one is settled.
    pub(crate) fn check_or_wake(&self, waker: &Waker) -> Result<()> {
        self.waiting.register(waker);
        self.check_below(u64::MAX)
    }
}
