//! Checks files against a cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use kafka08_client::{Cluster, FetchConfig, TopicPartition};
use kafka08_protocol::Limits;
use tokio_util::sync::CancellationToken;

use super::audit::Audit;
use super::index::Index;
use super::probe::Probe;
use super::sorter::{Entry, Merge};
use super::{Finding, Tally};
use crate::log::{self, Summary};
use crate::{Result, off_runtime};

/// How many entries of the index are read at a time.
const STEP_ENTRIES: usize = 16 << 10;

/// Proves that the files of one or more receivers hold every record of some topics.
///
/// Its memory does not grow with the number of files or records. The temporary index takes 9 bytes
/// a record if contents are compared, and otherwise next to nothing, but up to 25 bytes a record
/// for a compacted topic.
#[derive(Clone, Debug)]
#[must_use = "nothing is checked until it is run"]
pub struct Verifier {
    cluster: Cluster,
    topics: BTreeSet<String>,
    contents: bool,
    fetch: FetchConfig,
}

/// What a [`Verifier`] counted.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// Every partition of the topics.
    pub partitions: BTreeMap<TopicPartition, Tally>,
    /// How many files were read.
    pub files: u64,
    /// How many of their records are of other topics, and were not checked.
    pub other_records: u64,
    /// The write-ahead logs among the paths. Unacknowledged records may be in no file yet.
    pub logs: BTreeMap<PathBuf, Result<Summary>>,
}

/// Reads the index a step at a time, off the runtime's threads.
struct Entries {
    step: std::vec::IntoIter<Entry>,
    /// `None` once all is read.
    rest: Option<Merge>,
}

impl Verifier {
    /// Checks that every offset which `cluster` holds of `topics` is in the files. It fetches only
    /// where the files lack offsets, to tell compaction from a hole.
    pub fn new(cluster: Cluster, topics: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let topics = topics.into_iter().map(Into::into).collect();
        Self { cluster, topics, contents: false, fetch: FetchConfig::default() }
    }

    /// Whether to fetch every record, and compare its key and value too, by a hash of 64 bits.
    pub fn contents(self, contents: bool) -> Self {
        Self { contents, ..self }
    }

    /// How to fetch. What it says of gaps and corrupt messages is ignored: they are findings.
    pub fn fetch(self, fetch: FetchConfig) -> Self {
        Self { fetch, ..self }
    }

    /// Reads the files, and then goes through the partitions in order, up to the ends that they
    /// have by then. A file that is unreadable or has a line that is no record is an error.
    ///
    /// It changes nothing. If the future is dropped, its threads stop after the file in hand.
    pub async fn run(
        &self,
        paths: impl IntoIterator<Item = impl Into<PathBuf>>,
        mut on_finding: impl FnMut(Finding),
    ) -> Result<Report> {
        let paths = paths.into_iter().map(Into::into).collect();
        self.fetch.validate(self.cluster.config())?;
        let partitions = self.partitions().await?;
        let Index { entries, files, other_records, logs } = self.index(paths, &partitions).await?;
        let limits = self.cluster.config().limits;
        let (logs, owed) = off_runtime(move || read_logs(logs, limits)).await?;
        let mut report = Report { partitions: BTreeMap::new(), files, other_records, logs };

        let held = self.cluster.held_offsets(&partitions).await?;
        let mut entries = Entries { step: Vec::new().into_iter(), rest: Some(entries) };
        let mut next = entries.next().await?;
        for (index, (partition, held)) in (0..).zip(held) {
            let is_ours = |entry: &Entry| entry.partition == index;
            // What retention took before the drain began is no loss. All after that is expected.
            let first = next.filter(is_ours).map(|entry| entry.offset);
            let start = first.iter().chain(owed.get(&partition)).fold(held.start, |a, &b| a.min(b));

            let (cluster, fetch) = (self.cluster.clone(), self.fetch.clone());
            let probe = Probe::new(cluster, fetch, partition.clone(), held.end);
            let mut audit = Audit::new(partition.clone(), start, held, probe, &mut on_finding);
            while let Some(entry) = next.filter(is_ours) {
                audit.cover(entry.offsets()).await?;
                if self.contents {
                    audit.compare(entry.offset, entry.tag).await?;
                }
                next = entries.next().await?;
            }
            report.partitions.insert(partition, audit.finish().await?);
        }
        Ok(report)
    }

    async fn partitions(&self) -> Result<Arc<[TopicPartition]>> {
        let (metadata, mut all) = (self.cluster.metadata().await?, Vec::new());
        for topic in &self.topics {
            let numbers = metadata.partitions(topic)?.iter().map(|known| known.partition);
            all.extend(numbers.map(|number| TopicPartition::new(&**topic, number)));
        }
        Ok(all.into())
    }

    async fn index(&self, paths: Vec<PathBuf>, of: &Arc<[TopicPartition]>) -> Result<Index> {
        let (partitions, contents, stop) = (of.clone(), self.contents, CancellationToken::new());
        let _stop_if_dropped = stop.clone().drop_guard();
        off_runtime(move || Index::build(paths, &partitions, contents, &stop)).await?
    }
}

impl Report {
    /// Whether the files have every record, and none that is wrong. Repeats do not count.
    pub fn is_complete(&self) -> bool {
        self.partitions.values().all(Tally::is_complete)
    }
}

impl Entries {
    async fn next(&mut self) -> Result<Option<Entry>> {
        if self.step.len() == 0
            && let Some(mut rest) = self.rest.take()
        {
            let read = move || (rest.by_ref().take(STEP_ENTRIES).collect::<Result<Vec<_>>>(), rest);
            let (step, rest) = off_runtime(read).await?;
            self.step = step?.into_iter();
            self.rest = (self.step.len() > 0).then_some(rest);
        }
        Ok(self.step.next())
    }
}

/// Also gives, for each partition, the first offset that a log has lost or still holds.
fn read_logs(
    dirs: Vec<PathBuf>,
    limits: Limits,
) -> (BTreeMap<PathBuf, Result<Summary>>, BTreeMap<TopicPartition, i64>) {
    let mut owed = BTreeMap::new();
    let mut owe = |partition: &TopicPartition, offset: i64| {
        let first = owed.entry(partition.clone()).or_insert(offset);
        *first = offset.min(*first);
    };
    let mut read = |dir: &Path| {
        let summary = log::check(dir)?;
        for lost in summary.skipped.iter().filter(|skipped| skipped.is_loss()) {
            owe(&lost.partition, lost.offsets.start);
        }
        if summary.records > 0 {
            for chunk in log::unacknowledged(dir, limits)? {
                let chunk = chunk?;
                chunk.records().take(1).for_each(|first| owe(&chunk.partition, first.offset));
            }
        }
        Ok(summary)
    };
    (dirs.into_iter().map(|dir| (dir.clone(), read(&dir))).collect(), owed)
}
