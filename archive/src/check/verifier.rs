//! Proves that the files hold all that a cluster does.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::PathBuf;

use kafka08_client::hook::Action;
use kafka08_client::verify::{Finding, FindingKind, Report, SourceCursor, Tally};
use kafka08_client::{Cluster, FetchConfig, Fingerprint, TopicPartition};
use kafka08_consumer::TopicFilter;
use kafka08_receiver::log;

use super::checked::Checked;
use super::expected::{Archive, Expected};
use super::index::{Entries, Index};
use super::partition::PartitionCheck;
use crate::{Error, Result, run_blocking};

/// The offsets that stand for a partition of a deleted topic, as if retention had deleted them all.
const ALL_DELETED: Range<i64> = i64::MAX..i64::MAX;

/// Proves that the files of one or more receivers hold every record of some topics.
///
/// Its memory does not grow with the number of files or records. It sorts an index in the system's
/// folder for temporary files. That takes 9 bytes a record if contents are compared, or 17 with times, and otherwise
/// next to nothing, but up to 25 bytes a record for a compacted topic.
#[derive(Clone, Debug)]
#[must_use = "nothing is checked until it is run"]
pub struct Verifier {
    cluster: Cluster,
    topics: BTreeSet<String>,
    deleted_topics: Option<TopicFilter>,
    contents: bool,
    ends: BTreeMap<TopicPartition, i64>,
    fetch: FetchConfig,
}

impl Verifier {
    /// Checks that every offset which `cluster` holds of `topics` is in the files. It compares each
    /// file's last record of each partition with the cluster's, which shows a truncation, and fetches
    /// where the files lack offsets, to tell compaction from a hole.
    pub fn new(cluster: Cluster, topics: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let (topics, fetch) =
            (topics.into_iter().map(Into::into).collect(), FetchConfig::default());
        Self {
            cluster: cluster.for_checked_action(),
            topics,
            deleted_topics: None,
            contents: true,
            ends: BTreeMap::new(),
            fetch,
        }
    }

    /// Also checks the topics that `filter` allows, that a log among the paths has read from, and
    /// that the cluster no longer has. The files must hold all that the log saw of them.
    pub fn deleted_topics(self, filter: TopicFilter) -> Self {
        Self { deleted_topics: Some(filter), ..self }
    }

    /// Whether to fetch every record, and compare its key, value, time and headers by their hashes, which is the
    /// default. With `false` the check is quicker, and proves only that no offset is missing.
    pub fn contents(self, contents: bool) -> Self {
        Self { contents, ..self }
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
        Self { fetch, ..self }
    }

    /// Reads the files, and then goes through the partitions in order, up to the ends that they
    /// have by then. A file that is unreadable, or has a line that is not a record, is an error.
    ///
    /// It changes nothing. If the future is dropped, each thread stops after its current file.
    pub async fn run(
        &self,
        paths: impl IntoIterator<Item = impl Into<PathBuf>>,
        on_finding: impl FnMut(Finding),
    ) -> Result<Report<Error>> {
        Ok(self.check_all(paths.into_iter().map(Into::into).collect(), on_finding).await?.0)
    }

    /// Also returns a summary of the records that were compared in each partition.
    pub(crate) async fn check_all(
        &self,
        paths: Vec<PathBuf>,
        mut on_finding: impl FnMut(Finding),
    ) -> Result<(Report<Error>, BTreeMap<TopicPartition, Checked>)> {
        let (archive, ends) = self.open(paths).await?;
        self.fetch.validate(self.cluster.config())?;
        for topic in self.topics.iter().cloned() {
            self.cluster.check_access(&Action::ReadWithoutGroup { topic }).await?;
        }
        let (existing, mut held) = self.partitions(&archive).await?;
        let all = Vec::from_iter(BTreeSet::from_iter(existing.iter().chain(held.keys()).cloned()));
        let index =
            Index::build(archive.paths.clone(), all, archive.superseded.clone(), self.contents);
        let Index { mut entries, files, other_records } = index.await?;

        held.extend(self.cluster.held_offsets(&existing).await?);
        let (mut report, mut all_checked) = (Report::default(), BTreeMap::new());
        (report.files, report.other_records) = (files, other_records);
        let mut on_finding = |finding: Finding| {
            report.findings += u64::from(finding.kind != FindingKind::Repeated);
            on_finding(finding);
        };
        for (number, (partition, held)) in (0..).zip(held) {
            let limit = ends.get(&partition).copied();
            let (tally, checked) = self
                .check((number, &partition), held, limit, &archive, &mut entries, &mut on_finding)
                .await?;
            all_checked.insert(partition.clone(), checked);
            report.partitions.insert(partition, tally);
        }
        let logs = archive.logs.into_iter();
        report.logs = logs.map(|(dir, log)| (dir, log.map(|summary| summary.records))).collect();
        Ok((report, all_checked))
    }

    /// Reads the logs. It also returns the ends of [`up_to`](Self::up_to), each raised to the first
    /// offset that its partition holds, and then lowered to the first record that a running
    /// receiver has yet to write. The log of a receiver that has died lowers nothing.
    async fn open(&self, paths: Vec<PathBuf>) -> Result<(Archive, BTreeMap<TopicPartition, i64>)> {
        let (mut ends, limits) = (self.ends.clone(), self.cluster.config().limits);
        if !ends.is_empty() {
            let metadata = self.cluster.metadata().await?;
            let mut existing = Vec::from_iter(ends.keys().cloned());
            existing.retain(|partition| metadata.partitions(&partition.topic).is_ok());
            for (partition, held) in self.cluster.held_offsets(&existing).await? {
                ends.entry(partition).and_modify(|end| *end = held.start.max(*end));
            }
        }
        run_blocking(move || {
            let archive = Archive::open(paths, limits, |_| true)?;
            for dir in archive.logs.keys() {
                if ends.is_empty() || !kafka08_wal::is_in_use(dir) {
                    continue;
                }
                for chunk in log::unacknowledged(dir, limits)? {
                    let chunk = chunk?;
                    if let Some(end) = ends.get_mut(&chunk.partition) {
                        *end = chunk.offsets().start.min(*end);
                    }
                }
            }
            Ok((archive, ends))
        })
        .await?
    }

    /// The partitions that the cluster has, and those that only the archive knows. Each of the
    /// second kind comes with the offsets that stand for what it holds.
    async fn partitions(
        &self,
        archive: &Archive,
    ) -> Result<(Vec<TopicPartition>, BTreeMap<TopicPartition, Range<i64>>)> {
        let (metadata, mut existing) = (self.cluster.metadata().await?, BTreeSet::new());
        let mut deleted =
            BTreeSet::from_iter(archive.expected.keys().map(|each| each.topic.to_string()));
        deleted.retain(|topic| {
            self.deleted_topics.as_ref().is_some_and(|filter| filter.allows(topic, false))
        });
        for topic in metadata.topics() {
            deleted.remove(&topic.name);
        }
        for topic in &self.topics {
            let has_losses = |(partition, expected): (&TopicPartition, &Expected)| {
                *partition.topic == **topic
                    && !(expected.lost.is_empty() && expected.truncations.is_empty())
            };
            match metadata.partitions(topic) {
                Ok(all) => existing
                    .extend(all.iter().map(|each| TopicPartition::new(&**topic, each.partition))),
                // Naming the losses says more than that the topic is unknown, and fails as well.
                Err(_) if archive.expected.iter().any(has_losses) => {
                    deleted.insert(topic.clone());
                }
                Err(error) => return Err(error.into()),
            }
        }
        let mut gone = BTreeMap::new();
        for partition in archive.expected.keys().filter(|each| !existing.contains(each)) {
            if deleted.contains(&*partition.topic) {
                gone.insert(partition.clone(), ALL_DELETED);
            } else if self.topics.contains(&*partition.topic) {
                // The topic was recreated with fewer partitions.
                gone.insert(partition.clone(), 0..0);
            }
        }
        Ok((Vec::from_iter(existing), gone))
    }

    async fn check(
        &self,
        (number, partition): (u32, &TopicPartition),
        held: Range<i64>,
        limit: Option<i64>,
        archive: &Archive,
        entries: &mut Entries,
        on_finding: impl FnMut(Finding),
    ) -> Result<(Tally, Checked)> {
        let (expected, is_deleted) = (archive.expected(partition), held == ALL_DELETED);
        let mut next = entries.next_of(number).await?;
        let mut required = required_offsets(&held, next.map(|first| first.offset), &expected);
        let limit = limit.filter(|_| !is_deleted);
        if let Some(limit) = limit {
            required = required.start.min(limit)..limit;
        }
        let (limit, mut checked) = (limit.unwrap_or(i64::MAX), Checked::new(required.clone()));
        let cursor = SourceCursor::new(&self.cluster, &self.fetch, partition, held).tolerant();
        let mut check = PartitionCheck::new(partition.clone(), required, cursor, on_finding);
        while let Some(entry) = next {
            let Range { start, end } = entry.offsets();
            if !entry.is_sample() || start >= limit {
                check.cover(start.min(limit)..end.min(limit)).await?;
            }
            if entry.is_sample() {
                check.compare(start, entry.tag, entry.extras).await?;
            } else if self.contents && start < limit {
                check.compare(start, entry.tag, entry.extras).await?;
                checked.add(Fingerprint::new(start, entry.tag));
            }
            next = entries.next_of(number).await?;
        }

        let (Expected { mut lost, mut truncations, .. }, mut superseded) = (expected, 0);
        for (offset, is_in_files) in archive.superseded.offsets(partition) {
            superseded += u64::from(is_in_files);
            lost.extend((!is_in_files).then_some(offset..offset.saturating_add(1)));
        }
        lost.sort_by_key(|offsets| offsets.start);
        lost.into_iter().for_each(|offsets| check.note_replaced(offsets));
        truncations.sort_by_key(|offsets| offsets.end);
        truncations.into_iter().for_each(|offsets| check.note_truncation(offsets));

        let mut tally = check.finish().await?;
        tally.uncompared = if self.contents { tally.uncompared } else { 0 };
        (tally.superseded, tally.is_deleted) = (superseded, is_deleted);
        Ok((tally, checked))
    }
}

/// The offsets that the files must have. What retention deleted before the drain began is no loss.
fn required_offsets(
    held: &Range<i64>,
    first_in_files: Option<i64>,
    expected: &Expected,
) -> Range<i64> {
    let first = first_in_files.into_iter().chain(expected.first());
    if *held == ALL_DELETED {
        let start =
            first.min().or(expected.unread.as_ref().map(|unread| unread.start)).unwrap_or(0);
        return start..expected.end().unwrap_or(start).max(start);
    }
    first.fold(held.start, i64::min)..expected.end().unwrap_or(0).max(held.end)
}
