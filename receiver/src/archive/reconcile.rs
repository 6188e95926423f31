//! Lets a drain go on after a partition was truncated, with the records from before and after kept.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::PathBuf;

use kafka08_archive::{Archive, Divergences, Expectation, LOSSES_FOLDER, is_s3_url};
use kafka08_client::{FetchConfig, FingerprintCheck, TopicPartition};
use kafka08_consumer::{Admin, ResumeToken};
use kafka08_wal::Options;

use super::logs::{Summaries, open_with_logs};
use crate::log::Journal;
use crate::log::history::{History, Observation};
use crate::member::find_deletions;
use crate::{Result, run_blocking};

/// The token that a claim would get now in each topic.
type Tokens = BTreeMap<String, ResumeToken>;
/// Each log, with what has become of the unread records of its deleted topics.
type Deletions = BTreeMap<PathBuf, Vec<Observation>>;

/// Finds where the files of a group's receivers and the cluster diverge, and moves the group there.
///
/// After a truncation, or after a topic was recreated, the cluster has other records at offsets that
/// are already in the files. The files are left as they are. A list beside them names the records
/// that the cluster has lost, so that [`Verifier`](super::Verifier) and [`InOrder`](super::InOrder)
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
    pub partitions: BTreeMap<TopicPartition, Divergence>,
    admin: Admin,
    group: String,
    tokens: Tokens,
    found: Divergences,
    /// Where the list of superseded records goes.
    folder: PathBuf,
    logs: Deletions,
}

/// How the files and the cluster differ in one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Divergence {
    /// The offset from which the files may lack the cluster's records.
    pub diverged_at: i64,
    /// The group's new offset, unless the topic no longer has this partition.
    pub new_offset: Option<i64>,
    /// How many records of the files the cluster has lost.
    pub superseded: u64,
    /// The offsets whose records are neither in the files nor known to be on the cluster. Applying
    /// the plan records them as permanently lost, so first look for files that were not given.
    pub missing: Vec<Range<i64>>,
}

/// Why files cannot be reconciled.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReconcileError {
    /// No path is a folder in which the list of superseded records could be kept.
    #[error("give the folder that the receiver writes to, and not only single files or logs")]
    NoFolder,
    /// The files are in a bucket, and no path is a log in which losses could be recorded.
    #[error("beside a bucket, give the folder of the receiver's log")]
    NoLog,
    /// A log holds records that may be in no file yet.
    #[error("the log in {} holds records that may be in no file; run its receiver again first", .0.display())]
    Unacknowledged(PathBuf),
    /// A log was written by a member of another group, or on another cluster.
    #[error("the log in {} belongs to another group or cluster", .0.display())]
    ForeignLog(PathBuf),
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
        admin.check_offsets(group, &BTreeMap::new()).await?;
        let (mut tokens, mut existing) = (Tokens::new(), Vec::new());
        for topic in &self.topics {
            tokens.extend(
                admin.resume_token(group, topic).await?.map(|token| (topic.clone(), token)),
            );
            existing.extend(admin.partitions(topic).await?);
        }

        // The unread records of a deleted topic are recorded as a loss of their own kind.
        let (given, now, limits) = (paths.clone(), tokens.clone(), admin.cluster().config().limits);
        let open = move || open_with_logs(given, limits, |history| !is_recreated(&now, history));
        let (mut archive, summaries) = run_blocking(open).await??;
        let is_folder = |path: &PathBuf| is_s3_url(path) || path.is_dir();
        let folder =
            paths.into_iter().find(|path| is_folder(path) && !summaries.contains_key(path));
        let folder = folder.ok_or(ReconcileError::NoFolder)?;
        if is_s3_url(&folder) && summaries.is_empty() {
            return Err(ReconcileError::NoLog.into());
        }
        for summary in summaries.values().flatten() {
            let current = summary.histories.iter().filter(|history| {
                existing.contains(&history.partition) && !is_recreated(&tokens, history)
            });
            self.expect_truncations(&mut archive, current.collect()).await?;
        }
        let (logs, recreated) = self.check_logs(summaries, &tokens).await?;

        let found = archive.find_divergences(admin.cluster(), &self.fetch, &existing).await?;
        let stored = admin.stored_offsets(group, &existing).await?;
        let mut partitions = BTreeMap::new();
        for (partition, each) in &found.partitions {
            let (stored, is_recreated) =
                (stored.get(partition).copied(), recreated.contains(&*partition.topic));
            let is_past_the_end = stored > each.held.as_ref().map(|held| held.end);
            if each.is_truncated || is_recreated || is_past_the_end {
                let stored = stored.filter(|_| !is_recreated).unwrap_or(each.diverged_at);
                let divergence = Divergence {
                    diverged_at: each.diverged_at,
                    new_offset: each.held.is_some().then_some(stored.min(each.diverged_at)),
                    superseded: each.superseded,
                    missing: each.missing.clone(),
                };
                partitions.insert(partition.clone(), divergence);
            }
        }
        let (admin, group) = (admin.clone(), group.clone());
        Ok(Reconciliation { partitions, admin, group, tokens, found, folder, logs })
    }

    /// Compares the last record of each history with the cluster's. This finds a truncation that no
    /// receiver has met yet, even if the files that would show it are gone.
    async fn expect_truncations(
        &self,
        archive: &mut Archive,
        histories: Vec<&History>,
    ) -> Result<()> {
        let last_records: BTreeMap<_, _> = histories
            .into_iter()
            .filter_map(|history| Some((history.partition.clone(), history.last_record?)))
            .filter(|(partition, last)| !archive.is_superseded(partition, *last))
            .collect();
        let checks = self.admin.cluster().check_fingerprints(last_records.clone()).await?;
        for (partition, check) in checks {
            let reached = last_records[&partition].offset() + 1;
            let end = match check {
                FingerprintCheck::Different => reached,
                FingerprintCheck::PastTheEnd { end } => end,
                _ => continue,
            };
            archive.expect(&partition, Expectation::Truncated(reached..end));
        }
        Ok(())
    }

    /// Refuses logs that cannot be amended. For the others it returns what has become of the unread
    /// records of deleted topics, and the topics that were recreated since a log read them.
    async fn check_logs(
        &self,
        summaries: Summaries,
        tokens: &Tokens,
    ) -> Result<(Deletions, BTreeSet<String>)> {
        let (mut deletions, mut recreated) = (Deletions::new(), BTreeSet::new());
        for (dir, summary) in summaries {
            let summary = summary?;
            if summary.records > 0 {
                return Err(ReconcileError::Unacknowledged(dir).into());
            }
            for history in &summary.histories {
                let both = tokens.get(&*history.partition.topic).zip(history.resume_token());
                if both.is_some_and(|(now, then)| !now.has_same_group(&then)) {
                    return Err(ReconcileError::ForeignLog(dir).into());
                }
                recreated.extend(
                    is_recreated(tokens, history).then(|| history.partition.topic.to_string()),
                );
            }
            deletions.insert(dir, find_deletions(&self.admin, &summary.histories).await?);
        }
        Ok((deletions, recreated))
    }
}

fn is_recreated(tokens: &Tokens, history: &History) -> bool {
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
            Ok(self.found.write_list(&self.folder)?)
        })
        .await?
    }

    fn amend_logs(&self) -> Result<()> {
        let mut logs = self.logs.clone();
        if logs.is_empty() && self.partitions.values().any(|found| !found.missing.is_empty()) {
            logs.insert(self.folder.join(LOSSES_FOLDER), Vec::new());
        }
        for (dir, deletions) in logs {
            let (mut journal, _) = Journal::open_when_free(&dir, &Options::default())?;
            journal.amend(|amender| {
                deletions.into_iter().for_each(|each| amender.observe(each));
                for partition in self.partitions.keys() {
                    let found = self
                        .tokens
                        .get(&*partition.topic)
                        .zip(self.found.partitions.get(partition));
                    found.inspect(|(token, found)| amender.reconcile(token, partition, found));
                }
            })?;
            journal.close()?;
        }
        Ok(())
    }
}
