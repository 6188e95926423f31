//! Lets a drain go on after a partition was truncated, with the records from before and after kept.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::PathBuf;

use kafka08_client::verify::SourceCursor;
use kafka08_client::{FetchConfig, Fingerprint, FingerprintCheck, TopicPartition};
use kafka08_consumer::{Admin, ResumeToken};
use kafka08_receiver::log::{self, Observation, ReadHistory, Summary};

use super::comparison::{Comparison, OnCluster};
use super::expected::{Archive, add_once};
use super::index::{Entries, Index};
use crate::names::{LOSSES_FOLDER, is_s3_url};
use crate::read::superseded::{Branch, MAX_RECORDS, sort_into_branches, write_list};
use crate::{Error, Result, run_blocking};

/// The token that a claim would get now in each topic.
type Tokens = BTreeMap<String, ResumeToken>;
/// Each log, with what has become of the unread records of its deleted topics.
type Deletions = BTreeMap<PathBuf, Vec<Observation>>;

/// Finds where the files of a group's receivers and the cluster diverge, and moves the group there.
///
/// After a truncation, or after a topic was recreated, the cluster has other records at offsets that
/// are already in the files. The files are left as they are. A list beside them names the records
/// that the cluster has lost, so that [`Verifier`](crate::Verifier) and [`InOrder`](crate::InOrder)
/// can tell them from those that the group then receives.
#[derive(Clone, Debug)]
#[must_use = "nothing is compared until it is asked for a plan"]
pub struct Reconciler {
    admin: Admin,
    group: String,
    topics: BTreeSet<String>,
    fetch: FetchConfig,
}

/// What a [`Reconciler`] has found, and is about to change.
#[derive(Debug)]
#[must_use = "nothing is changed until it is applied"]
pub struct Reconciliation {
    /// The partitions in which the files and the cluster have diverged.
    pub partitions: BTreeMap<TopicPartition, DivergedPartition>,
    admin: Admin,
    group: String,
    tokens: Tokens,
    branches: Vec<Branch>,
    /// Where the list of superseded records goes.
    folder: PathBuf,
    logs: Deletions,
}

/// How the files and the cluster differ in one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DivergedPartition {
    /// The offset from which the files may lack the cluster's records.
    pub diverged_at: i64,
    /// The group's new offset, unless the topic no longer has this partition.
    pub new_offset: Option<i64>,
    /// How many records of the files the cluster has lost.
    pub superseded: u64,
    /// The offsets whose records are neither in the files nor known to be on the cluster. Applying
    /// the plan records them as permanently lost, so first look for files that were not given.
    pub missing: Vec<Range<i64>>,
    /// The last record that the files and the cluster share, before any that they do not.
    last_common: Option<Fingerprint>,
}

impl Reconciler {
    /// For the receivers of `group`, all of which must be stopped, and for `topics`.
    pub fn new(
        admin: Admin,
        group: impl Into<String>,
        topics: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        let topics = topics.into_iter().map(Into::into).collect();
        Self { admin, group: group.into(), topics, fetch: FetchConfig::default() }
    }

    /// How to fetch. Its settings for gaps and corrupt messages are ignored.
    pub fn fetch(self, fetch: FetchConfig) -> Self {
        Self { fetch, ..self }
    }

    /// Compares every record in the files with the cluster's. `paths` should have the folders and
    /// logs of all the group's members. It changes nothing.
    pub async fn plan(
        &self,
        paths: impl IntoIterator<Item = impl Into<PathBuf>>,
    ) -> Result<Reconciliation> {
        let paths: Vec<PathBuf> = paths.into_iter().map(Into::into).collect();
        let (admin, group) = (&self.admin, &self.group);
        admin.plan_offsets(group, &BTreeMap::new()).await?;
        let (mut tokens, mut existing) = (Tokens::new(), Vec::new());
        for topic in &self.topics {
            tokens.extend(
                admin.resume_token(group, topic).await?.map(|token| (topic.clone(), token)),
            );
            existing.extend(admin.partitions(topic).await?);
        }

        // The unread records of a deleted topic are recorded as a loss of their own kind.
        let (given, now, limits) = (paths.clone(), tokens.clone(), admin.cluster().config().limits);
        let open = move || Archive::open(given, limits, |history| !is_recreated(&now, history));
        let mut archive = run_blocking(open).await??;
        let summaries = std::mem::take(&mut archive.logs);
        let is_folder = |path: &PathBuf| is_s3_url(path) || path.is_dir();
        let folder =
            paths.into_iter().find(|path| is_folder(path) && !summaries.contains_key(path));
        let folder = folder.ok_or(Error::NoFolder)?;
        if is_s3_url(&folder) && summaries.is_empty() {
            return Err(Error::NoLog);
        }
        for summary in summaries.values().flatten() {
            let current = summary.histories.iter().filter(|history| {
                existing.contains(&history.partition) && !is_recreated(&tokens, history)
            });
            self.expect_truncations(&mut archive, current.collect()).await?;
        }
        let (logs, recreated) = self.check_logs(summaries, &tokens).await?;

        let (partitions, branches) = self.find_divergences(archive, &existing, &recreated).await?;
        let (admin, group) = (admin.clone(), group.clone());
        Ok(Reconciliation { partitions, admin, group, tokens, branches, folder, logs })
    }

    /// Compares every record that the files have of the topics with the cluster's. `existing` has
    /// all the partitions of those topics. It also returns the records that the cluster has lost.
    async fn find_divergences(
        &self,
        archive: Archive,
        existing: &[TopicPartition],
        recreated: &BTreeSet<String>,
    ) -> Result<(BTreeMap<TopicPartition, DivergedPartition>, Vec<Branch>)> {
        let (cluster, fetch) = (self.admin.cluster(), &self.fetch);
        fetch.validate(cluster.config())?;
        // A topic may have been recreated with fewer partitions.
        let earlier = archive.expected.keys().filter(|each| self.topics.contains(&*each.topic));
        let all = Vec::from_iter(BTreeSet::from_iter(existing.iter().chain(earlier).cloned()));
        let index =
            Index::build(archive.paths.clone(), all.clone(), archive.superseded.clone(), true);
        let mut entries = index.await?.entries;
        let all_held = cluster.held_offsets(existing).await?;

        let (mut compared, mut allowed) = (Vec::new(), MAX_RECORDS);
        for (number, partition) in (0..).zip(all) {
            let held = all_held.get(&partition).cloned().unwrap_or(0..0);
            let cursor = SourceCursor::new(cluster, fetch, &partition, held.clone()).tolerant();
            let comparison = compare(cursor, &mut entries, number, allowed).await?;
            // The end may be only the high watermark of a new leader, which lags behind its log.
            let past_the_end = comparison.superseded.iter().find(|(offset, _)| *offset >= held.end);
            if let Some(&(offset, hash)) =
                past_the_end.filter(|_| all_held.contains_key(&partition))
            {
                let check = cluster.check_fingerprint(&partition, Fingerprint::new(offset, hash));
                if let FingerprintCheck::Same = check.await? {
                    return Err(Error::EndIsMoving(partition));
                }
            }
            allowed -= comparison.superseded.len();
            compared.push((partition, held, comparison));
        }

        let stored = self.admin.stored_offsets(&self.group, existing).await?;
        let (mut found, mut superseded) = (BTreeMap::new(), BTreeMap::new());
        for (partition, held, comparison) in compared {
            let (expected, diverged_at) =
                (archive.expected(&partition), comparison.resume_at(&held));
            let (stored, exists) =
                (stored.get(&partition).copied(), all_held.contains_key(&partition));
            let is_recreated = recreated.contains(&*partition.topic);
            let is_truncated =
                !(comparison.superseded.is_empty() && expected.truncations.is_empty());
            if is_truncated || is_recreated || stored > exists.then_some(held.end) {
                let stored = stored.filter(|_| !is_recreated).unwrap_or(diverged_at);
                let divergence = DivergedPartition {
                    diverged_at,
                    new_offset: exists.then_some(stored.min(diverged_at)),
                    superseded: comparison.superseded.len() as u64,
                    missing: comparison.missing(&held, &expected),
                    last_common: comparison.last_common,
                };
                found.insert(partition.clone(), divergence);
            }
            if !comparison.superseded.is_empty() {
                superseded.insert(partition, (diverged_at, comparison.superseded));
            }
        }
        Ok((found, run_blocking(move || sort_into_branches(archive.paths, superseded)).await??))
    }

    /// Compares the last record of each history with the cluster's. This finds a truncation that no
    /// receiver has met yet, even if the files that would show it are gone.
    async fn expect_truncations(
        &self,
        archive: &mut Archive,
        histories: Vec<&ReadHistory>,
    ) -> Result<()> {
        let last_records: BTreeMap<_, _> = histories
            .into_iter()
            .filter_map(|history| Some((history.partition.clone(), history.last_record?)))
            .filter(|(partition, last)| !archive.superseded.contains(partition, *last))
            .collect();
        let checks = self.admin.cluster().check_fingerprints(last_records.clone()).await?;
        for (partition, check) in checks {
            let reached = last_records[&partition].offset() + 1;
            let end = match check {
                FingerprintCheck::Different => reached,
                FingerprintCheck::PastTheEnd { end } => end,
                _ => continue,
            };
            add_once(&mut archive.expected_mut(&partition).truncations, &(reached..end));
        }
        Ok(())
    }

    /// Refuses logs that cannot be amended. For the others it returns what has become of the unread
    /// records of deleted topics, and the topics that were recreated since a log read them.
    async fn check_logs(
        &self,
        summaries: BTreeMap<PathBuf, Result<Summary>>,
        tokens: &Tokens,
    ) -> Result<(Deletions, BTreeSet<String>)> {
        let (mut deletions, mut recreated) = (Deletions::new(), BTreeSet::new());
        for (dir, summary) in summaries {
            let summary = summary?;
            if summary.records > 0 {
                return Err(Error::UnfinishedLog(dir));
            }
            for history in &summary.histories {
                let both = tokens.get(&*history.partition.topic).zip(history.resume_token());
                if both.is_some_and(|(now, then)| !now.has_same_group(&then)) {
                    return Err(Error::ForeignLog(dir));
                }
                recreated.extend(
                    is_recreated(tokens, history).then(|| history.partition.topic.to_string()),
                );
            }
            deletions.insert(dir, log::find_deletions(&self.admin, &summary.histories).await?);
        }
        Ok((deletions, recreated))
    }
}

fn is_recreated(tokens: &Tokens, history: &ReadHistory) -> bool {
    let both = tokens.get(&*history.partition.topic).zip(history.resume_token());
    both.is_some_and(|(now, then)| now.is_recreated_since(&then))
}

impl Reconciliation {
    /// Moves the group, tells the logs that their truncations are dealt with, and writes the list of
    /// superseded records, whose path it returns if there are any.
    ///
    /// If it fails or is cancelled, make a new plan and apply that.
    pub async fn apply(self) -> Result<Option<PathBuf>> {
        if self.partitions.is_empty() {
            return Ok(None);
        }
        let moved = self
            .partitions
            .iter()
            .filter_map(|(each, found)| Some((each.clone(), found.new_offset?)));
        self.admin.set_reached_offsets(&self.group, &moved.collect()).await?;
        // The list comes last: while it is missing, a new plan finds the same divergences again.
        run_blocking(move || {
            self.amend_logs()?;
            (!self.branches.is_empty())
                .then(|| write_list(&self.folder, &self.branches))
                .transpose()
        })
        .await?
    }

    fn amend_logs(&self) -> Result<()> {
        let mut logs = self.logs.clone();
        if logs.is_empty() && self.partitions.values().any(|found| !found.missing.is_empty()) {
            logs.insert(self.folder.join(LOSSES_FOLDER), Vec::new());
        }
        let reconciled = Vec::from_iter(self.partitions.iter().filter_map(|(partition, found)| {
            Some(Observation::Reconciled {
                partition: partition.clone(),
                token: self.tokens.get(&*partition.topic)?.clone(),
                resumed: found.diverged_at,
                last_common: found.last_common,
                missing: found.missing.clone(),
            })
        }));
        for (dir, deletions) in logs {
            log::amend(&dir, [deletions, reconciled.clone()].concat())?;
        }
        Ok(())
    }
}

/// Compares the entries of the partition `number`, of which at most `allowed` may differ.
async fn compare(
    mut cursor: SourceCursor,
    entries: &mut Entries,
    number: u32,
    allowed: usize,
) -> Result<Comparison> {
    let (mut comparison, mut digests) = (Comparison::default(), Vec::new());
    let mut next = entries.next_of(number).await?;
    while let Some(offset) = next.map(|entry| entry.offset) {
        digests.clear();
        while let Some(entry) = next.filter(|entry| entry.offset == offset) {
            if digests.last() != Some(&entry.tag) {
                digests.push(entry.tag);
            }
            next = entries.next_of(number).await?;
        }
        let on_cluster = match cursor.record_at(offset).await? {
            Some(record) => OnCluster::Record(record.hash()),
            None if offset >= cursor.held().end => OnCluster::PastTheEnd,
            None => OnCluster::Unknown,
        };
        comparison.add(offset, &digests, on_cluster);
        if comparison.superseded.len() > allowed {
            return Err(Error::TooManyDiffer(MAX_RECORDS));
        }
    }
    Ok(comparison)
}
