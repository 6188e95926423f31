//! Reads the files that are to be verified, several at a time, into a sorted index.

use std::collections::HashMap;
use std::num::NonZero;
use std::panic::resume_unwind;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;

use kafka08_client::TopicPartition;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::read::record_file::RecordFile;
use crate::read::sorter::{Entry, Merge, Sorter, SorterInput};
use crate::read::superseded::Superseded;
use crate::read::walk::record_files;
use crate::record::LocatedRecord;
use crate::{Error, Result, run_blocking};

/// More threads would outrun most disks, and each takes memory.
const MAX_THREADS: usize = 8;
/// How many entries of the index are read at a time.
const STEP_ENTRIES: usize = 16 << 10;

pub(super) struct Index {
    /// With contents, there is one for each line, and its tag is the record's hash. Without, there is
    /// one for each run of offsets, and a sample with the hash of each file's last record of each
    /// partition. Superseded records have none.
    pub(super) entries: Entries,
    pub(super) files: u64,
    pub(super) other_records: u64,
}

/// Reads the index a step at a time, off the runtime's threads.
pub(super) struct Entries {
    step: std::vec::IntoIter<Entry>,
    /// `None` once all is read.
    rest: Option<Merge>,
}

struct Indexing {
    /// Sorted.
    partitions: Vec<TopicPartition>,
    superseded: Arc<Superseded>,
    has_contents: bool,
    stop: CancellationToken,
    /// How many files have been read, and how many of their records are of other topics.
    counts: Mutex<(u64, u64)>,
}

impl Index {
    /// If the future is dropped, each thread stops after its current file.
    pub(super) async fn build(
        paths: Vec<PathBuf>,
        partitions: Vec<TopicPartition>,
        superseded: Arc<Superseded>,
        has_contents: bool,
    ) -> Result<Self> {
        let stop = CancellationToken::new();
        let _stop_if_dropped = stop.clone().drop_guard();
        let counts = Mutex::default();
        let indexing = Indexing { partitions, superseded, has_contents, stop, counts };
        run_blocking(|| Self::read(paths, indexing)).await?
    }

    fn read(paths: Vec<PathBuf>, indexing: Indexing) -> Result<Self> {
        let (sorter, files) = (Sorter::default(), Mutex::new(record_files(paths)));
        let read_files = || {
            let mut input = sorter.input();
            while !indexing.stop.is_cancelled() {
                let Some(path) = files.lock().next() else { break };
                indexing.read_file(RecordFile::open(path?)?, &mut input)?;
            }
            input.flush()
        };
        let work = || read_files().inspect_err(|_| indexing.stop.cancel());
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        thread::scope(|scope| {
            let spawn = |_| thread::Builder::new().spawn_scoped(scope, work);
            let threads: Result<Vec<_>, _> = (0..cores.min(MAX_THREADS)).map(spawn).collect();
            let threads = threads.map_err(|error| Error::Thread(error.to_string()))?;
            threads
                .into_iter()
                .try_for_each(|each| each.join().unwrap_or_else(|p| resume_unwind(p)))
        })?;
        let entries = Entries { step: Vec::new().into_iter(), rest: Some(sorter.finish()?) };
        let (files, other_records) = indexing.counts.into_inner();
        Ok(Self { entries, files, other_records })
    }
}

impl Entries {
    /// The next entry, unless it belongs to a later partition than the one numbered `partition`.
    pub(super) async fn next_of(&mut self, partition: u32) -> Result<Option<Entry>> {
        if self.step.len() == 0
            && let Some(mut rest) = self.rest.take()
        {
            let read = move || (rest.by_ref().take(STEP_ENTRIES).collect::<Result<Vec<_>>>(), rest);
            let (step, rest) = run_blocking(read).await?;
            self.step = step?.into_iter();
            self.rest = (self.step.len() > 0).then_some(rest);
        }
        let is_ours = self.step.as_slice().first().is_some_and(|next| next.partition == partition);
        Ok(if is_ours { self.step.next() } else { None })
    }
}

impl Indexing {
    fn read_file(&self, mut records: RecordFile, input: &mut SorterInput<'_>) -> Result<()> {
        let (mut index, mut others) = (0, 0);
        // A truncation replaces a partition's last records, so of the records that one file has in
        // a row, the last differs from the cluster's if any does.
        let (mut latest, mut samples) = (None::<Entry>, HashMap::new());
        while records.advance()? {
            let record = records.record()?;
            if self.superseded.branch_of(&record).is_some() {
                continue;
            }
            let (hash, extras) = (record.hash(), record.extras());
            let LocatedRecord { topic, partition, offset, .. } = record;
            let compare = |known: &TopicPartition| {
                (&*known.topic, known.partition).cmp(&(&*topic, partition))
            };
            // Records come in long runs of one partition.
            if !self.partitions.get(index).is_some_and(|last| compare(last).is_eq()) {
                match self.partitions.binary_search_by(compare) {
                    Ok(found) => index = found,
                    Err(after) if after > 0 && *self.partitions[after - 1].topic == *topic => {
                        let unknown = TopicPartition::new(topic, partition);
                        let problem = format!("there is no {unknown}; is this the right cluster?");
                        return Err(records.error(problem));
                    }
                    Err(_) => {
                        others += 1;
                        continue;
                    }
                }
            }
            if self.has_contents {
                input.push(Entry::new(index as u32, offset, hash).with(extras))?;
                continue;
            }
            let sample = Entry::sample(index as u32, offset, hash).with(extras);
            let previous = match latest.replace(sample) {
                Some(other) if other.partition != sample.partition => {
                    samples.insert(other.partition, other);
                    samples.remove(&sample.partition)
                }
                same_partition => same_partition,
            };
            if let Some(before_going_back) = previous.filter(|previous| previous.offset >= offset) {
                input.push(before_going_back)?;
            }
            input.join(Entry::new(index as u32, offset, 0))?;
        }
        samples.into_values().chain(latest).try_for_each(|last| input.push(last))?;
        let mut counts = self.counts.lock();
        *counts = (counts.0 + 1, counts.1 + others);
        Ok(())
    }
}
