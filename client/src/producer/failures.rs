//! Which failure the next `send` and the next `flush` report.

use std::fmt;
use std::io::{self, Write};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use crate::{Error, TopicPartition};

/// A record that failed with nobody looking at its [`Delivery`](crate::Delivery).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FailedRecord {
    /// The partition that it was for.
    pub partition: TopicPartition,
    /// Its place among the records that the producer queued for that partition, from 1.
    pub number: u64,
    /// The first 64 bytes of its key, unless that is null or no longer known.
    pub key: Option<Vec<u8>>,
    /// The size of its value, unless that is null or no longer known.
    pub value_bytes: Option<usize>,
    /// Why it failed.
    pub cause: Error,
    /// How many more records failed unseen, in any partition.
    pub others: u64,
}

/// Receives the first failure after the moment at which it was taken.
pub(super) type NextFailure = Arc<OnceLock<Error>>;

/// A failure is reported by the next flush of every clone, since any of them may have sent the
/// record. If nobody looks at its delivery, the next send of any one clone reports it too.
#[derive(Default)]
pub(super) struct Failures {
    state: Mutex<State>,
    /// Whether `State::unseen` is set. Every send reads it, so it is kept outside the lock.
    has_unseen: AtomicBool,
}

#[derive(Default)]
struct State {
    next: NextFailure,
    /// The first failure that no flush has reported. A clone that is made later reports it too.
    unreported: Option<Error>,
    /// The number of the latest failure, from 1.
    latest: u64,
    /// The application has been told of the failures up to this number.
    reported_up_to: u64,
    unseen: Option<Box<FailedRecord>>,
}

impl Failures {
    pub(super) fn next(&self) -> NextFailure {
        self.state.lock().next.clone()
    }

    /// Keeps `error` for the next flushes, and returns the failure's number.
    pub(super) fn note(&self, error: &Error) -> u64 {
        let mut state = self.state.lock();
        std::mem::take(&mut state.next).get_or_init(|| error.clone());
        state.unreported.get_or_insert_with(|| error.clone());
        state.latest += 1;
        state.latest
    }

    /// Notes that nobody will look at `count` records of the failure with that `number`.
    pub(super) fn note_unseen(&self, number: u64, count: u64, first: impl Fn() -> FailedRecord) {
        let mut state = self.state.lock();
        if number <= state.reported_up_to {
            return;
        }
        match &mut state.unseen {
            Some(earlier) => earlier.others += count,
            none => *none = Some(Box::new(FailedRecord { others: count - 1, ..first() })),
        }
        self.has_unseen.store(true, Relaxed);
    }

    /// Fails if a record has failed unseen since the last report.
    pub(super) fn check_unseen(&self) -> Result<(), Error> {
        if !self.has_unseen.load(Relaxed) {
            return Ok(());
        }
        let unseen = self.take_unseen(&mut self.state.lock());
        unseen.map_or(Ok(()), |record| Err(Error::EarlierRecord(record)))
    }

    /// The failure that a flush reports, and the first record that had failed unseen. `own` is that
    /// clone's, and starts afresh.
    pub(super) fn report(
        &self,
        own: &mut NextFailure,
    ) -> Option<(Error, Option<Box<FailedRecord>>)> {
        let mut state = self.state.lock();
        let unreported = state.unreported.take();
        let error = std::mem::replace(own, state.next.clone()).get().cloned().or(unreported)?;
        state.reported_up_to = state.reported_up_to.max(state.latest);
        Some((error, self.take_unseen(&mut state)))
    }

    /// Stops reporting unseen failures, because the application has given its records up.
    pub(super) fn ignore_unseen(&self) {
        let mut state = self.state.lock();
        state.reported_up_to = u64::MAX;
        self.take_unseen(&mut state);
    }

    /// Reports unseen failures when there may be no later call to return them from.
    pub(super) fn print_unseen(&self) {
        let Err(error) = self.check_unseen() else { return };
        if tracing::event_enabled!(tracing::Level::ERROR) {
            tracing::error!("{error}");
        } else {
            let _ = writeln!(io::stderr(), "kafka08: error: {error}");
        }
    }

    fn take_unseen(&self, state: &mut State) -> Option<Box<FailedRecord>> {
        self.has_unseen.store(false, Relaxed);
        state.unseen.take()
    }
}

/// Deliveries can be dropped after their producer.
impl Drop for Failures {
    fn drop(&mut self) {
        self.print_unseen();
    }
}

impl fmt::Display for FailedRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "record {} for {}", self.number, self.partition)?;
        let key = self.key.as_ref().map(|key| format!("the key \"{}\"", key.escape_ascii()));
        let value = self.value_bytes.map(|bytes| format!("a value of {bytes} bytes"));
        let known = Vec::from_iter(key.into_iter().chain(value));
        if !known.is_empty() {
            write!(f, ", with {}", known.join(" and "))?;
        }
        if self.others > 0 {
            write!(f, " (and {} more)", self.others)?;
        }
        write!(f, ": {}", self.cause)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_clones_flush_does_not_hide_a_failure_from_another() {
        let failures = Failures::default();
        let (mut a, mut b) = (failures.next(), failures.next());
        failures.note(&Error::NoBrokers);
        let mut made_before_any_flush = failures.next();
        for own in [&mut made_before_any_flush, &mut a, &mut b] {
            assert!(failures.report(own).is_some());
            assert!(failures.report(own).is_none());
        }
        assert!(failures.report(&mut failures.next()).is_none());
    }
}
