//! The log's state in memory, together with the log that makes it durable.

use std::path::Path;
use std::time::{Duration, Instant};

use kafka08_client::Gap;
use kafka08_wal::{Log, Options, Position, Reader, Trim};

use super::amender::{Amender, Observation};
use super::entry::{Amendment, Entry};
use super::replay::Replay;
use super::state::LogState;
use crate::{Error, Result, Source};

/// A receiver that was dropped a moment ago holds its log until it has left the group.
const LOCK_PATIENCE: Duration = Duration::from_millis(1500);
/// More batch numbers than the records lost in a repair can have given out. A log keeps at most one
/// segment of acknowledged batches (64 MiB, at over 64 bytes each) and 100,000 unacknowledged ones.
const BATCHES_SKIPPED_BY_REPAIR: u64 = 2_000_000;

/// Every change to the state goes through here, and is also appended to the log if there is one.
#[derive(Debug)]
pub(crate) struct Journal {
    state: LogState,
    log: Option<Log>,
}

/// What was found to be lost when a log was opened.
#[derive(Debug, Default)]
pub(crate) struct Opened {
    pub(crate) trimmed: Option<Trim>,
    pub(crate) lost: Vec<Gap>,
}

impl Journal {
    pub(crate) fn without_log() -> Self {
        Self { state: LogState::new(Source::new()), log: None }
    }

    pub(crate) fn open(dir: &Path, options: Options) -> Result<(Self, Opened)> {
        let (log, recovery) = Log::open(dir, options)?;
        let (state, lost) = Replay::run(dir, log.records())?;
        let mut journal = Self { state, log: Some(log) };
        if recovery.records == 0 || recovery.repaired || !lost.is_empty() {
            let mut snapshot = journal.state.snapshot();
            snapshot.made.batches += if recovery.repaired { BATCHES_SKIPPED_BY_REPAIR } else { 0 };
            journal.write(&Entry::Snapshot(snapshot))?;
            journal.sync()?;
        }
        if let Some(log) = journal.log.as_mut().filter(|_| recovery.repaired) {
            log.clear_repair_mark()?;
        }
        // A crash may have come between an acknowledgement and the release of its space.
        journal.release()?;
        Ok((journal, Opened { trimmed: recovery.trimmed, lost }))
    }

    /// As [`Self::open`], but waits a moment for another holder of the log to let go of it.
    pub(crate) fn open_when_free(dir: &Path, options: &Options) -> Result<(Self, Opened)> {
        let started = Instant::now();
        loop {
            match Self::open(dir, options.clone()) {
                Err(Error::Log(error))
                    if matches!(*error, kafka08_wal::Error::Locked { .. })
                        && started.elapsed() < LOCK_PATIENCE =>
                {
                    std::thread::sleep(LOCK_PATIENCE / 50);
                }
                outcome => return outcome,
            }
        }
    }

    pub(crate) fn state(&self) -> &LogState {
        &self.state
    }

    pub(crate) fn reader(&self) -> Option<Reader> {
        self.log.as_ref().map(Log::reader)
    }

    /// The size of the log, if there is one.
    pub(crate) fn size(&self) -> Option<u64> {
        self.log.as_ref().map(Log::size)
    }

    /// Appends `entry` and applies it to the state. It is durable, and may be acted on, only after
    /// the next [`Self::sync`].
    pub(crate) fn write(&mut self, entry: &Entry) -> Result<()> {
        let mut position = None;
        if let Some(log) = &mut self.log {
            if log.is_segment_full() {
                log.roll(&Entry::Snapshot(self.state.snapshot()).encode().concat())?;
            }
            let parts = entry.encode();
            position = Some(log.append(&parts.iter().map(|part| &**part).collect::<Vec<_>>())?);
        }
        self.state.apply(entry, position);
        Ok(())
    }

    /// Durably writes what `observations` change, if anything.
    pub(crate) fn observe(&mut self, observations: Vec<Observation>) -> Result<()> {
        let mut amender = Amender::new(&self.state);
        observations.into_iter().for_each(|each| amender.observe(each));
        let mut amendment = amender.finish();
        amendment.histories.retain(|new| self.state.histories.get(&new.partition) != Some(new));
        if amendment == Amendment::default() {
            return Ok(());
        }
        self.write(&Entry::Amendment(amendment))?;
        self.sync()
    }

    pub(crate) fn sync(&mut self) -> Result<()> {
        Ok(self.log.as_mut().map_or(Ok(()), Log::sync)?)
    }

    /// Deletes the segments that hold nothing unacknowledged.
    pub(crate) fn release(&mut self) -> Result<()> {
        let Some(log) = &mut self.log else { return Ok(()) };
        Ok(log.release_before(self.state.oldest_needed().unwrap_or(Position::from(u64::MAX)))?)
    }

    /// If everything is acknowledged and the log is larger than `bytes`, replaces it with one
    /// segment that has only a snapshot.
    pub(crate) fn shrink(&mut self, bytes: u64) -> Result<()> {
        let Some(log) = self.log.as_mut().filter(|_| self.state.oldest_needed().is_none()) else {
            return Ok(());
        };
        let snapshot = Entry::Snapshot(self.state.snapshot()).encode().concat();
        if log.size() > bytes + 2 * snapshot.len() as u64 {
            log.roll(&snapshot)?;
        }
        self.release()
    }

    pub(crate) fn close(self) -> Result<()> {
        Ok(self.log.map_or(Ok(()), Log::close)?)
    }
}
