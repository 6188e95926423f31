//! The archive's verifier, with what the receivers' logs know.

use std::collections::BTreeMap;
use std::path::PathBuf;

use kafka08_archive::Archive;
use kafka08_client::{Cluster, FetchConfig, TopicPartition};
use kafka08_consumer::TopicFilter;

use super::logs::{Summaries, lower_to_unwritten, open_with_logs};
use super::{Finding, Tally};
use crate::log::Summary;
use crate::{Result, run_blocking};

/// Proves that the files of one or more receivers hold every record of some topics.
///
/// Its memory does not grow with the number of files or records. It sorts an index in the system's
/// folder for temporary files. That takes 9 bytes a record if contents are compared, and otherwise
/// next to nothing, but up to 25 bytes a record for a compacted topic.
#[derive(Clone, Debug)]
#[must_use = "nothing is checked until it is run"]
pub struct Verifier {
    files: kafka08_archive::Verifier,
    deleted_topics: Option<TopicFilter>,
    ends: BTreeMap<TopicPartition, i64>,
    cluster: Cluster,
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

impl Verifier {
    /// Checks that every offset which `cluster` holds of `topics` is in the files. It compares each
    /// file's last record of each partition with the cluster's, which shows a truncation, and fetches
    /// where the files lack offsets, to tell compaction from a hole.
    pub fn new(cluster: Cluster, topics: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            files: kafka08_archive::Verifier::new(cluster.clone(), topics),
            deleted_topics: None,
            ends: BTreeMap::new(),
            cluster,
        }
    }

    /// Also checks the topics that `filter` allows, that a log among the paths has read from, and
    /// that the cluster no longer has. The files must hold all that the log saw of them.
    pub fn deleted_topics(self, filter: TopicFilter) -> Self {
        Self { deleted_topics: Some(filter), ..self }
    }

    /// Whether to fetch every record, and compare its key and value by a hash of 64 bits, which is the
    /// default. With `false` the check is quicker, and proves only that no offset is missing.
    pub fn contents(self, contents: bool) -> Self {
        Self { files: self.files.contents(contents), ..self }
    }

    /// Checks each of these partitions only below its offset, such as a group's while producers
    /// still write. Any other partition is checked to its end. Records that retention has deleted are
    /// always checked, since they can no longer be on their way.
    ///
    /// A reliable receiver commits a record before it is in a file. So if the log of a running
    /// receiver is among the paths, a partition is checked only below the records that wait there.
    pub fn up_to(self, ends: BTreeMap<TopicPartition, i64>) -> Self {
        Self { ends, ..self }
    }

    /// How to fetch. Its settings for gaps and corrupt messages are ignored: those are findings.
    pub fn fetch(self, fetch: FetchConfig) -> Self {
        Self { files: self.files.fetch(fetch), ..self }
    }

    /// Reads the files, and then goes through the partitions in order, up to the ends that they
    /// have by then. A file that is unreadable, or has a line that is not a record, is an error.
    ///
    /// It changes nothing. If the future is dropped, each thread stops after its current file.
    pub async fn run(
        &self,
        paths: impl IntoIterator<Item = impl Into<PathBuf>>,
        on_finding: impl FnMut(Finding),
    ) -> Result<Report> {
        let (verifier, archive, logs) =
            self.open(paths.into_iter().map(Into::into).collect()).await?;
        Ok(Report::new(verifier.run(archive, on_finding).await?, logs))
    }

    /// As [`run`](Self::run), with contents always compared, and then reads the files again to make
    /// a manifest of them.
    ///
    /// Records that neither the files nor the cluster have are listed in it as losses. After any
    /// other finding but a repeat there is no manifest, nor is there if a log cannot be read.
    #[cfg(feature = "manifest")]
    pub async fn prove(
        &self,
        paths: impl IntoIterator<Item = impl Into<PathBuf>>,
        on_finding: impl FnMut(Finding),
    ) -> Result<(Report, Option<super::Manifest>)> {
        let (verifier, archive, logs) =
            self.open(paths.into_iter().map(Into::into).collect()).await?;
        let (report, manifest) = verifier.prove(archive, on_finding).await?;
        let manifest = manifest.filter(|_| logs.values().all(Result::is_ok));
        Ok((Report::new(report, logs), manifest))
    }

    /// The ends of [`up_to`](Self::up_to), each raised to the first offset that its partition holds.
    async fn ends_past_deleted(&self) -> Result<BTreeMap<TopicPartition, i64>> {
        let mut ends = self.ends.clone();
        if !ends.is_empty() {
            let metadata = self.cluster.for_checked_action().metadata().await?;
            let mut existing = Vec::from_iter(ends.keys().cloned());
            existing.retain(|partition| metadata.partitions(&partition.topic).is_ok());
            for (partition, held) in self.cluster.held_offsets(&existing).await? {
                ends.entry(partition).and_modify(|end| *end = held.start.max(*end));
            }
        }
        Ok(ends)
    }

    /// Reads the logs, and returns a verifier that expects what they know.
    async fn open(
        &self,
        paths: Vec<PathBuf>,
    ) -> Result<(kafka08_archive::Verifier, Archive, Summaries)> {
        let (mut ends, limits) = (self.ends_past_deleted().await?, self.cluster.config().limits);
        let open = move || -> Result<_> {
            let (archive, logs) = open_with_logs(paths, limits, |_| true)?;
            if !ends.is_empty() {
                lower_to_unwritten(&mut ends, archive.logs(), limits)?;
            }
            Ok((archive, logs, ends))
        };
        let (archive, logs, ends) = run_blocking(open).await??;
        let mut topics =
            Vec::from_iter(archive.expected_partitions().map(|each| each.topic.to_string()));
        topics.retain(|topic| {
            self.deleted_topics.as_ref().is_some_and(|filter| filter.allows(topic, false))
        });
        Ok((self.files.clone().topics_if_deleted(topics).up_to(ends), archive, logs))
    }
}

impl Report {
    fn new(of_files: kafka08_archive::Report, logs: Summaries) -> Self {
        let kafka08_archive::Report { partitions, files, other_records, .. } = of_files;
        Self { partitions, files, other_records, logs }
    }

    /// Whether the files have every record, and none that is wrong. Repeats do not count. A log that
    /// cannot be read does, since it may know of a loss.
    pub fn is_complete(&self) -> bool {
        self.partitions.values().all(Tally::is_complete) && self.logs.values().all(Result::is_ok)
    }
}
