//! Batches that the application dropped without acknowledging them.

use std::task::Waker;

use futures::task::AtomicWaker;
use parking_lot::Mutex;

use crate::{Error, Result};

/// Shared by a receiver and the batches that it has handed out.
#[derive(Debug, Default)]
pub(crate) struct DroppedBatches {
    /// The number of the earliest batch that was dropped, and the error for it.
    earliest: Mutex<Option<(u64, Error)>>,
    /// The task that waits for the next batch.
    waiting: AtomicWaker,
}

impl DroppedBatches {
    pub(crate) fn note(&self, sequence: u64, error: Error) {
        let mut earliest = self.earliest.lock();
        if earliest.as_ref().is_none_or(|(known, _)| sequence < *known) {
            *earliest = Some((sequence, error));
        }
        drop(earliest);
        self.waiting.wake();
    }

    /// Fails if a batch with a number below `sequence` was dropped.
    pub(crate) fn check_below(&self, sequence: u64) -> Result<()> {
        match &*self.earliest.lock() {
            Some((dropped, error)) if *dropped < sequence => Err(error.clone()),
            _ => Ok(()),
        }
    }

    /// Fails if any batch was dropped, and otherwise wakes `waker` when one is.
    pub(crate) fn check_or_wake(&self, waker: &Waker) -> Result<()> {
        self.waiting.register(waker);
        self.check_below(u64::MAX)
    }
}
