//! Inspecting and repairing a reliable receiver's log. Every call blocks.

mod amender;
pub(crate) mod entry;
mod history;
mod journal;
mod replay;
pub(crate) mod state;
pub(crate) mod unacknowledged;

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use either::Either;
use kafka08_client::{Chunk, Gap, TopicPartition};
use kafka08_protocol::Limits;
use kafka08_wal::{FileSystem, Options, OsFileSystem, Recovery};

pub(crate) use self::amender::Amender;
#[doc(hidden)]
pub use self::amender::{Observation, find_deletions};
use self::entry::Entry;
#[doc(hidden)]
pub use self::history::ReadHistory;
pub(crate) use self::journal::{Journal, Opened};
use self::replay::{Replay, entries, is_released};
use crate::{BlockId, Error, Result, Source};

/// What [`check`] found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Summary {
    /// The state of the files.
    pub files: Recovery,
    /// The first half of every batch id.
    pub source: Source,
    /// The batches that were cut and are not acknowledged.
    pub batches: usize,
    /// The records that are not acknowledged, in a batch or not.
    pub records: u64,
    /// For each partition, from the last commit known to be confirmed to the next offset to read.
    pub uncommitted: Vec<(TopicPartition, Range<i64>)>,
    /// The offsets that were skipped or lost since the log was created.
    pub skipped: Vec<Gap>,
    #[doc(hidden)]
    pub histories: Vec<ReadHistory>,
}

/// What [`repair`] did.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Repair {
    /// What was done to the files.
    pub files: kafka08_wal::Repair,
    /// The offsets of the unacknowledged records that are gone.
    pub lost: Vec<Gap>,
}

/// Verifies every byte of the log in `dir`. It changes nothing, and works while the log is in use.
pub fn check(dir: impl AsRef<Path>) -> Result<Summary> {
    let dir = dir.as_ref();
    let files = kafka08_wal::check(dir)?;
    let state = Replay::run_unlocked(dir)?;
    let progress = state.progress.values();
    Ok(Summary {
        files,
        source: state.source,
        batches: state.batches.len(),
        records: state.held_records,
        uncommitted: progress.map(|at| (at.partition.clone(), at.committed..at.next)).collect(),
        skipped: state.skipped,
        histories: state.histories.into_values().collect(),
    })
}

/// The records in the log in `dir` that are not acknowledged, in the order of their delivery.
pub fn unacknowledged(
    dir: &Path,
    limits: Limits,
) -> Result<impl Iterator<Item = Result<Chunk>> + use<>> {
    let state = Replay::run_unlocked(dir)?;
    let (source, acknowledged) = (state.source, state.acknowledged.blocks);
    Ok(entries(dir, kafka08_wal::records(dir)?).flat_map(move |entry| match entry {
        Ok((_, Entry::Block(block))) if block.sequence >= acknowledged => {
            let id = BlockId { source, sequence: block.sequence };
            let chunks = block.chunks.into_iter().flat_map(move |chunk| chunk.chunks(limits));
            Either::Left(chunks.map(move |chunk| chunk.map_err(|cause| Error::block(id, cause))))
        }
        other => Either::Right(other.err().filter(|e| !is_released(e)).map(Err).into_iter()),
    }))
}

/// Adds `observations` to what the log in `dir` remembers, and creates the log if there is none.
#[doc(hidden)]
pub fn amend(dir: &Path, observations: Vec<Observation>) -> Result<()> {
    let (mut journal, _) = Journal::open_when_free(dir, &Options::default())?;
    journal.observe(observations)?;
    journal.close()
}

/// Makes a damaged log open again with all that is intact, and keeps the damaged files.
///
/// The numbers of later batches jump ahead, past any that the lost bytes may have given out.
/// If it is interrupted, run it again.
pub fn repair(dir: impl AsRef<Path>) -> Result<Repair> {
    repair_on(Arc::new(OsFileSystem), dir.as_ref())
}

pub(crate) fn repair_on(file_system: Arc<dyn FileSystem>, dir: &Path) -> Result<Repair> {
    let mut files = kafka08_wal::repair_on(file_system.clone(), dir)?;
    // An interrupted repair can leave a log that is sound, but whose batch numbers have not jumped.
    files.repaired = files.repaired || kafka08_wal::check_on(file_system.clone(), dir)?.repaired;
    if !files.repaired {
        return Ok(Repair { files, lost: Vec::new() });
    }
    let (journal, opened) = Journal::open(dir, Options::default().file_system(file_system))?;
    journal.close()?;
    Ok(Repair { files, lost: opened.lost })
}
