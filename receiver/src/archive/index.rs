//! Reads the files that are to be verified, several at a time, into a sorted index.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::num::NonZero;
use std::panic::resume_unwind;
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use kafka08_client::TopicPartition;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::lines::{Lines, Placed};
use super::sorter::{Entry, Feed, Merge, Sorter};
use super::walk::{Found, Walk};
use crate::{Error, Result};

/// More would outrun most disks, and each takes memory.
const MOST_THREADS: usize = 8;

pub(super) struct Index {
    /// With contents, there is one for each line, and its tag is the [`digest`].
    pub(super) entries: Merge,
    pub(super) files: u64,
    pub(super) other_records: u64,
    pub(super) logs: Vec<PathBuf>,
}

struct Indexing<'a> {
    /// Sorted.
    partitions: &'a [TopicPartition],
    has_contents: bool,
    stop: &'a CancellationToken,
    walk: Mutex<Walk>,
    files: AtomicU64,
    other_records: AtomicU64,
    logs: Mutex<Vec<PathBuf>>,
}

/// Stands for a key and a value within one run of the program. Null differs from empty.
pub(super) fn digest(key: Option<&[u8]>, value: Option<&[u8]>) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one((key, value))
}

impl Index {
    /// Blocks. If `stop` is cancelled from outside, it returns early with a part of the index.
    pub(super) fn build(
        paths: Vec<PathBuf>,
        partitions: &[TopicPartition],
        has_contents: bool,
        stop: &CancellationToken,
    ) -> Result<Self> {
        let sorter = Sorter::default();
        let indexing = Indexing {
            partitions,
            has_contents,
            stop,
            walk: Mutex::new(Walk::new(paths)),
            files: AtomicU64::new(0),
            other_records: AtomicU64::new(0),
            logs: Mutex::default(),
        };
        let work = || indexing.read_files(sorter.feed()).inspect_err(|_| stop.cancel());
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        thread::scope(|scope| {
            let spawn = |_| thread::Builder::new().spawn_scoped(scope, work);
            let threads: Result<Vec<_>, _> = (0..cores.min(MOST_THREADS)).map(spawn).collect();
            let threads = threads.map_err(|error| Error::Thread(error.to_string()))?;
            threads
                .into_iter()
                .try_for_each(|each| each.join().unwrap_or_else(|p| resume_unwind(p)))
        })?;
        Ok(Self {
            entries: sorter.finish()?,
            files: indexing.files.into_inner(),
            other_records: indexing.other_records.into_inner(),
            logs: indexing.logs.into_inner(),
        })
    }
}

impl Indexing<'_> {
    fn read_files(&self, mut feed: Feed<'_>) -> Result<()> {
        while !self.stop.is_cancelled() {
            let found = self.walk.lock().next()?;
            match found {
                Some(Found::File(path)) => self.read_file(Lines::open(path)?, &mut feed)?,
                Some(Found::Log(dir)) => self.logs.lock().push(dir),
                None => break,
            }
        }
        feed.flush()
    }

    fn read_file(&self, mut lines: Lines, feed: &mut Feed<'_>) -> Result<()> {
        let (mut index, mut others) = (0, 0);
        while lines.advance()? {
            let Placed { topic, partition, offset, key, value } = lines.record()?;
            let compare = |known: &TopicPartition| {
                (&*known.topic, known.partition).cmp(&(&*topic, partition))
            };
            // Lines come in long runs of one partition.
            if !self.partitions.get(index).is_some_and(|last| compare(last).is_eq()) {
                match self.partitions.binary_search_by(compare) {
                    Ok(found) => index = found,
                    Err(after) if after > 0 && *self.partitions[after - 1].topic == *topic => {
                        let unknown = TopicPartition::new(topic, partition);
                        let problem = format!("there is no {unknown}; is this the right cluster?");
                        return Err(lines.error(problem));
                    }
                    Err(_) => {
                        others += 1;
                        continue;
                    }
                }
            }
            match self.has_contents {
                true => {
                    let digest = digest(key.as_deref(), value.as_deref());
                    feed.push(Entry::new(index as u32, offset, digest))?;
                }
                false => feed.join(Entry::new(index as u32, offset, 0))?,
            }
        }
        self.files.fetch_add(1, Relaxed);
        self.other_records.fetch_add(others, Relaxed);
        Ok(())
    }
}
