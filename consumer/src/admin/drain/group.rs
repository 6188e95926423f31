//! A drain that goes by the offsets that a group has committed.

use std::collections::BTreeMap;
use std::convert::Infallible;

use futures::future::join_all;
use futures::{StreamExt, stream};
use kafka08_client::retry::{QUIET_PERIOD, WARNING_INTERVAL, WarningThrottle};
use kafka08_client::{FingerprintCheck, Gap, TopicPartition};
use tokio::time::{Instant, sleep};

use super::{DrainProgress, DrainTarget, POLL};
use crate::layout::GroupPaths;
use crate::zookeeper::Watch;
use crate::{Error, Result, Subscription, UnfinishedLog};

impl DrainTarget {
    /// Waits, through retriable errors, until the group has committed every end, whichever members
    /// did so. Meanwhile it warns of partitions that have no leader. It may be cancelled and called
    /// again.
    ///
    /// A topic that is deleted, or a partition that is truncated, does not hold up the others. Once
    /// those have reached their ends, the result is [`Error::DrainIncomplete`]. So it is if the group
    /// has passed a gap, as the settings allow: one that lay ahead of it at the start, any that this
    /// member has met, or one that another kafka08 member has passed since the start.
    ///
    /// It also waits until the write-ahead logs of the group's receivers hold none of those records
    /// unacknowledged, and fails with [`Error::UnfinishedLogs`] if a departed member's does.
    pub async fn reached(&self) -> Result<()> {
        self.ends_committed().await?;
        let mut passed = self.member.as_ref().map_or_else(Vec::new, |member| member.gaps());
        passed.extend(self.gaps_of_members().await?);
        // The group's offsets say nothing of an application that keeps its own.
        let is_news = |gap: &&Gap| {
            self.member.as_ref().is_none_or(|member| {
                member.offset_moves() == Some(0)
                    && passed.iter().all(|it| it.partition() != gap.partition())
            })
        };
        let mut losses = Vec::from_iter(self.partitions().flat_map(|each| self.losses(each)));
        for gap in self.deleted_unread.iter().filter(is_news).chain(&passed) {
            losses.extend((!losses.contains(gap)).then(|| gap.clone()));
        }
        if !losses.is_empty() {
            return Err(Error::DrainIncomplete { losses });
        }
        self.logs_finished(None).await
    }

    /// For each partition, the latest gap that any member has passed since the drain began.
    #[doc(hidden)]
    pub async fn gaps_of_members(&self) -> Result<Vec<Gap>> {
        let Self { admin, group, gaps_after, .. } = self;
        let read = |session| async move {
            admin.store(session, group, &admin.config).read_gaps(*gaps_after).await
        };
        loop {
            match admin.retrying(read).await {
                Ok(mut gaps) => {
                    gaps.retain(|gap| self.goals.contains_key(gap.partition()));
                    return Ok(gaps);
                }
                Err(error) => self.pause_after(error).await?,
            }
        }
    }

    /// The first part of [`reached`](Self::reached). What it finds lost is in [`losses`](Self::losses).
    #[doc(hidden)]
    pub async fn ends_committed(&self) -> Result<()> {
        let moves = || self.member.as_ref().map_or(Some(0), |member| member.offset_moves());
        let checks = async {
            loop {
                let before = moves();
                for partition in self.goals.keys() {
                    let progress = stream::repeat(()).then(|()| self.progress(partition));
                    self.wait_for(partition, progress, super::is_transient).await?;
                }
                if before.is_some() {
                    self.check_fingerprints().await?;
                    if moves() == before {
                        return Ok::<_, Error>(());
                    }
                }
                sleep(POLL).await;
            }
        };
        tokio::select! {
            outcome = checks => outcome,
            never = self.keep_warning_of_missing_leaders() => match never {},
        }
    }

    /// The last part of [`reached`](Self::reached), for all logs but the one named `own_log`.
    #[doc(hidden)]
    pub async fn logs_finished(&self, own_log: Option<&str>) -> Result<()> {
        let (started, mut warnings) = (Instant::now(), WarningThrottle::default());
        loop {
            let mut logs = match self.admin.unfinished_logs(&self.group).await {
                Ok(logs) => logs,
                Err(error) => {
                    self.pause_after(error).await?;
                    continue;
                }
            };
            logs.retain(|log| Some(&*log.name) != own_log && self.has_records_in(log));
            match logs.iter().find(|log| log.is_open) {
                Some(log) if warnings.is_due(started.elapsed()) => {
                    tracing::warn!("the drain waits for another member: {log}");
                }
                Some(_) => {}
                None if logs.is_empty() => return Ok(()),
                // Its member may be starting just now, or replacing a session that has expired.
                None if started.elapsed() < QUIET_PERIOD => {}
                None => {
                    let zookeeper = self.admin.config.zookeeper.connect.clone();
                    return Err(Error::UnfinishedLogs {
                        logs,
                        group: self.group.clone(),
                        zookeeper,
                    });
                }
            }
            sleep(POLL).await;
        }
    }

    /// Whether `log` holds records from before the ends, or of a subscribed topic that was deleted.
    fn has_records_in(&self, log: &UnfinishedLog) -> bool {
        log.offsets.iter().any(|(partition, held)| {
            let czxid = log.topic_czxids[&partition.topic];
            match self
                .goals
                .get(partition)
                .map(|goal| goal.lock())
                .filter(|goal| goal.token.topic == czxid)
            {
                Some(goal) => goal.end().is_none_or(|end| held.start < end),
                // This is a deleted topic, or one that is newer than the drain, in which case a wait
                // for a running member might never end.
                None => {
                    let exclude_internal = self.admin.config.exclude_internal_topics;
                    !log.is_open && self.subscription.includes(&partition.topic, exclude_internal)
                }
            }
        })
    }

    /// Fails if this member has dropped a chunk, or if no member reads `partition` any more.
    async fn check_is_read(&self, partition: &TopicPartition) -> Result<()> {
        let Some(member) = &self.member else { return Ok(()) };
        member.check_no_chunk_dropped(false)?;
        if member.has_stream_for(&partition.topic) || member.get(partition).is_some() {
            return Ok(());
        }
        let paths = &GroupPaths::new(&self.group);
        let members =
            self.admin.retrying(|s| async move { s.child_nodes(&paths.ids(), Watch::No).await });
        for (id, node) in members.await? {
            let subscription = Subscription::from_registration(&paths.id(&id), &node.data)?;
            if subscription.includes(&partition.topic, self.admin.config.exclude_internal_topics) {
                return Ok(());
            }
        }
        Err(Error::NotRead { partition: partition.clone() })
    }

    async fn progress(&self, partition: &TopicPartition) -> Result<DrainProgress> {
        // Before the offset is read, so that the member's last commit is not missed.
        let is_read = self.check_is_read(partition).await;
        match self.committed(partition).await {
            Ok(DrainProgress::Reached) => Ok(DrainProgress::Reached),
            found => found.and_then(|found| is_read.map(|()| found)),
        }
    }

    async fn committed(&self, partition: &TopicPartition) -> Result<DrainProgress> {
        let held_now = async || self.admin.cluster.try_held_offsets(partition).await;
        let end = match self.offsets(partition) {
            Some(offsets) => offsets.end,
            None => self.end_or(partition, held_now().await?),
        };
        let stored = self.admin.stored_offsets(&self.group, std::slice::from_ref(partition));
        Ok(match stored.await?.remove(partition) {
            // An offset beyond what the partition holds is a gap for its owner to report.
            Some(offset) if offset == end || (offset > end && offset <= held_now().await?.end) => {
                DrainProgress::Reached
            }
            offset => DrainProgress::Behind(offset),
        })
    }

    /// The group can be at every end without having fetched anything, and so without any member
    /// noticing that a partition was truncated and has grown to the same length again.
    async fn check_fingerprints(&self) -> Result<()> {
        let mut left = Vec::new();
        for (partition, goal) in self.goals.iter() {
            left.extend(goal.lock().last_records.iter().map(|last| (partition.clone(), *last)));
        }
        while !left.is_empty() {
            // One for each partition at a time.
            let round = BTreeMap::from_iter(left.iter().cloned());
            match self.admin.cluster.check_fingerprints(round.clone()).await {
                Ok(found) => {
                    left.retain(|(partition, last)| round[partition] != *last);
                    for (partition, found) in found {
                        if !matches!(found, FingerprintCheck::Same | FingerprintCheck::Removed) {
                            self.goal(&partition).note_divergence(round[&partition]);
                        }
                    }
                }
                Err(error) => {
                    tracing::debug!("cannot check the group's last records yet: {error}");
                    self.pause_after(error.into()).await?;
                    let topics = self.admin.topic_names().await.ok();
                    let exists = |topic: &str| {
                        topics.as_ref().is_none_or(|all| all.iter().any(|t| t == topic))
                    };
                    left.retain(|(partition, _)| exists(&partition.topic));
                }
            }
        }
        Ok(())
    }

    async fn keep_warning_of_missing_leaders(&self) -> Infallible {
        sleep(QUIET_PERIOD).await;
        loop {
            match self.awaited_without_leader().await {
                Ok(names) if names.is_empty() => {}
                Ok(names) => tracing::warn!("the drain waits for a leader of {}", names.join(", ")),
                Err(error) => tracing::warn!("the drain waits for the cluster: {error}"),
            }
            sleep(WARNING_INTERVAL).await;
        }
    }

    async fn awaited_without_leader(&self) -> Result<Vec<String>> {
        // A broker may come back at another address.
        self.admin.refresh_brokers().await?;
        let metadata = self.admin.cluster.metadata().await?;
        let leaderless = self.partitions().filter(|each| metadata.leader(each).is_err());
        let checks = Vec::from_iter(leaderless.map(|partition| async move {
            let has_fingerprint = !self.goal(partition).last_records.is_empty();
            let is_done = matches!(self.check_deletion(partition, 0).await, Ok(true))
                || (!has_fingerprint
                    && matches!(self.committed(partition).await, Ok(DrainProgress::Reached)));
            (!is_done).then(|| partition.to_string())
        }));
        Ok(join_all(checks).await.into_iter().flatten().collect())
    }
}
