//! Knowing when a group has read all that its topics held.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{join_all, try_join_all};
use kafka08_client::retry::{QUIET_PERIOD, WARNING_INTERVAL, WarningThrottle};
use kafka08_client::{Chunk, Fingerprint, FingerprintCheck, Gap, LossCause, TopicPartition};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::Admin;
use crate::layout::GroupPaths;
use crate::member::{LeaseTable, is_unknown_to_brokers};
use crate::zookeeper::Watch;
use crate::{Checkpoint, Consumer, Error, ResumeToken, Subscription, UnfinishedLog};

const POLL: Duration = Duration::from_millis(50);
/// How often the partition that is being waited for is checked for a truncation.
const TRUNCATION_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// The ends that some topics had at one moment, and a group that is to reach them.
#[derive(Clone, Debug)]
pub struct DrainTarget {
    admin: Admin,
    group: String,
    subscription: Subscription,
    ends: BTreeMap<TopicPartition, i64>,
    goals: Arc<BTreeMap<TopicPartition, Goal>>,
    /// Records that the group had read before the drain, which the cluster should still have.
    fingerprints: Vec<(TopicPartition, Fingerprint)>,
    losses: Arc<Mutex<Vec<Gap>>>,
    /// What retention had deleted ahead of the group at the start. Only a member that skips it can
    /// reach the end.
    deleted_unread: Vec<Gap>,
    /// The leases of the member whose start positions and seeks are waited for.
    member: Option<Arc<LeaseTable>>,
}

/// What the group is to read of one partition.
#[derive(Debug)]
struct Goal {
    token: ResumeToken,
    /// `None` until a partition that had no leader gets one. A truncation lowers the end.
    offsets: Mutex<Option<Range<i64>>>,
}

impl Admin {
    /// Notes the present ends of the topics in `subscription`, all of which must exist. A partition
    /// with no leader ends where it does once it has one. Dropping the future changes nothing.
    pub async fn drain_target(
        &self,
        group: &str,
        subscription: &Subscription,
    ) -> Result<DrainTarget, Error> {
        self.check_group_access(group).await?;
        let topics =
            subscription.resolve(&self.topic_names().await?, self.config.exclude_internal_topics);
        if topics.is_empty() {
            return Err(Error::Invalid("the pattern leaves none of the topics to drain".into()));
        }
        let mut tokens = BTreeMap::new();
        for found in join_all(topics.keys().map(|topic| self.tokens_in(group, topic))).await {
            match found {
                // It was deleted a moment ago, and so is not among those that the filter allows.
                Err(Error::Client(error))
                    if subscription.is_filter() && is_unknown_to_brokers(&error) => {}
                found => tokens.extend(found?),
            }
        }
        let fingerprints = self.stored_fingerprints(group, &tokens).await?;
        let held = self.held_where_led(tokens.keys()).await?;
        let stored = self.stored_offsets(group, &Vec::from_iter(held.keys().cloned())).await?;
        let deleted_unread = Vec::from_iter(stored.iter().filter_map(|(partition, &offset)| {
            let (offsets, cause) = (offset..held[partition].start, LossCause::Deleted);
            (!offsets.is_empty()).then(|| Gap::loss(partition, offsets, cause))
        }));
        let goals = tokens.into_iter().map(|(partition, token)| {
            let offsets = Mutex::new(held.get(&partition).cloned());
            (partition, Goal { token, offsets })
        });
        Ok(DrainTarget {
            admin: self.clone(),
            group: group.to_owned(),
            subscription: subscription.clone(),
            goals: Arc::new(goals.collect()),
            ends: held.into_iter().map(|(partition, held)| (partition, held.end)).collect(),
            fingerprints,
            losses: Arc::default(),
            deleted_unread,
            member: None,
        })
    }

    async fn tokens_in(
        &self,
        group: &str,
        topic: &str,
    ) -> Result<Vec<(TopicPartition, ResumeToken)>, Error> {
        // The token first: if the topic is recreated in between, that then shows as a deletion.
        let token = self.resume_token(group, topic).await?;
        let partitions = self.partitions_of(topic).await?;
        let token =
            token.ok_or_else(|| kafka08_client::Error::unknown_topic(topic, [].into_iter()))?;
        Ok(partitions.into_iter().map(|partition| (partition, token.clone())).collect())
    }

    async fn stored_fingerprints(
        &self,
        group: &str,
        tokens: &BTreeMap<TopicPartition, ResumeToken>,
    ) -> Result<Vec<(TopicPartition, Fingerprint)>, Error> {
        let stored = self.retrying(|session| async move {
            let store = self.store(session, group, &self.config).zookeeper_only();
            let read = async |(partition, token): (&TopicPartition, &ResumeToken)| {
                let last = store.read_fingerprint(partition, token.topic).await?;
                let offset = store.read(partition).await?.offset();
                // A JVM tool that moved the group back has left the fingerprint behind.
                let last = last.filter(|last| offset.is_none_or(|offset| last.offset() < offset));
                Ok::<_, Error>(last.map(|last| (partition.clone(), last)))
            };
            let reads =
                Vec::from_iter(tokens.iter().map(|(partition, token)| read((partition, token))));
            try_join_all(reads).await
        });
        Ok(stored.await?.into_iter().flatten().collect())
    }

    /// The offsets held by those of `partitions` that have a leader.
    async fn held_where_led(
        &self,
        partitions: impl Iterator<Item = &TopicPartition> + Clone,
    ) -> Result<BTreeMap<TopicPartition, Range<i64>>, Error> {
        // Set after a failure, since the leader may have come back at another address.
        let mut refreshes_brokers = false;
        let attempt = || {
            let refreshes_brokers = std::mem::replace(&mut refreshes_brokers, true);
            let mut led = Vec::from_iter(partitions.clone().cloned());
            async move {
                if refreshes_brokers {
                    self.refresh_brokers().await?;
                }
                let metadata = self.cluster.metadata().await?;
                led.retain(|each| metadata.leader(each).is_ok());
                Ok(self.cluster.held_offsets(&led).await?)
            }
        };
        let policy = self.config.client.retry_policy();
        policy.run("learn where the drain ends", is_about_one_topic, attempt).await
    }
}

impl DrainTarget {
    /// The offset to be reached in each partition that had a leader at the start.
    pub fn ends(&self) -> &BTreeMap<TopicPartition, i64> {
        &self.ends
    }

    /// Each partition whose end is known, with its token and the offsets that it held. Whoever
    /// stores these can tell in a later run what a deleted topic has taken with it: see
    /// [`Admin::unread_at_deletion`].
    pub fn held(&self) -> impl Iterator<Item = (&TopicPartition, &ResumeToken, Range<i64>)> {
        let goals = self.goals.iter();
        goals.filter_map(|(partition, goal)| Some((partition, &goal.token, goal.offsets()?)))
    }

    /// Has [`reached`](Self::reached) also check that the cluster still has the last record of
    /// `checkpoint`, whichever member owns the partition.
    pub fn also_check(&mut self, partition: &TopicPartition, checkpoint: &Checkpoint) {
        let goal = self.goals.get(partition);
        let last = goal.and_then(|goal| checkpoint.fingerprint_under(&goal.token));
        let new = last.map(|last| (partition.clone(), last));
        self.fingerprints.extend(new);
    }

    /// Raises the goal of `partition` to `end`, which it was seen to have under `token`. If it no
    /// longer has those offsets, [`reached`](Self::reached) then reports them as lost.
    pub fn also_reach(&mut self, partition: &TopicPartition, token: &ResumeToken, end: i64) {
        if let Some(goal) = self.goals.get(partition)
            && goal.token.has_same_topic(token)
            && let Some(offsets) = &mut *goal.offsets.lock()
        {
            offsets.end = offsets.end.max(end);
        }
    }

    /// Has [`reached`](Self::reached) also wait while a [start position](Consumer::start_from) or a
    /// [seek](Consumer::seek) of `consumer` may still move the group back from an end, and fail if
    /// `consumer` has passed a gap.
    /// [`Consumer::drain_target`] does this itself.
    pub fn also_wait_for(&mut self, consumer: &Consumer) {
        self.member = Some(consumer.lease_table.clone());
    }

    /// The token that `partition` had when the drain began.
    pub fn token(&self, partition: &TopicPartition) -> &ResumeToken {
        &self.goals[partition].token
    }

    /// The losses that [`reached`](Self::reached) has found so far.
    pub fn losses(&self) -> Vec<Gap> {
        self.losses.lock().clone()
    }

    /// Whether `chunk` has its partition's last record. Commit after such a chunk, or
    /// [`reached`](Self::reached) waits for `auto.commit.interval.ms`.
    pub fn ends_in(&self, chunk: &Chunk) -> bool {
        self.ends.get(&chunk.partition).is_some_and(|end| chunk.offsets().contains(&(end - 1)))
    }

    /// Waits, through retriable errors, until the group has committed every end, whichever members
    /// did so. Meanwhile it warns of partitions that have no leader. It may be cancelled and called
    /// again.
    ///
    /// A topic that is deleted, or a partition that is truncated, does not hold up the others. Once
    /// those have reached their ends, the result is [`Error::DrainIncomplete`]. So it is if the group
    /// has passed a gap, as the settings allow: one that lay ahead of it at the start, or any that
    /// this member has met.
    ///
    /// It also waits until the write-ahead logs of the group's receivers hold none of those records
    /// unacknowledged, and fails with [`Error::UnfinishedLogs`] if a departed member's does.
    pub async fn reached(&self) -> Result<(), Error> {
        self.ends_committed().await?;
        let losses = [self.losses(), self.passed_gaps()].concat();
        if !losses.is_empty() {
            return Err(Error::DrainIncomplete { losses });
        }
        self.logs_finished(None).await
    }

    fn passed_gaps(&self) -> Vec<Gap> {
        let Some(member) = &self.member else { return self.deleted_unread.clone() };
        let met = member.gaps();
        // The group's offsets say nothing of an application that keeps its own.
        let is_news = |gap: &&Gap| {
            member.offset_moves() == Some(0)
                && met.iter().all(|it| it.partition() != gap.partition())
        };
        self.deleted_unread.iter().filter(is_news).chain(&met).cloned().collect()
    }

    /// The first part of [`reached`](Self::reached). What it finds lost is in [`losses`](Self::losses).
    #[doc(hidden)]
    pub async fn ends_committed(&self) -> Result<(), Error> {
        let moves = || self.member.as_ref().map_or(Some(0), |member| member.offset_moves());
        let checks = async {
            loop {
                let before = moves();
                for (partition, goal) in self.goals.iter() {
                    self.wait_for(partition, goal).await?;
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
    pub async fn logs_finished(&self, own_log: Option<&str>) -> Result<(), Error> {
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
            match self.goals.get(partition).filter(|goal| goal.token.topic == czxid) {
                Some(goal) => goal.offsets().is_none_or(|offsets| held.start < offsets.end),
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
    async fn check_is_read(&self, partition: &TopicPartition) -> Result<(), Error> {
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

    async fn wait_for(&self, partition: &TopicPartition, goal: &Goal) -> Result<(), Error> {
        let mut check_due = Instant::now() + TRUNCATION_CHECK_INTERVAL;
        loop {
            // Before the offset is read, so that the member's last commit is not missed.
            let is_read = self.check_is_read(partition).await;
            let mut reached = self.has_reached(partition, goal).await;
            if matches!(reached, Ok(false)) {
                reached = is_read.map(|()| false);
            }
            // Check for a deletion after reading the offset, so that an offset in a recreated topic
            // is never mistaken for progress in the original.
            match self.note_deletion(partition, goal).await {
                Ok(true) => return Ok(()),
                Ok(false) => {}
                Err(error) => reached = Err(error),
            }
            if matches!(reached, Ok(false)) && check_due <= Instant::now() {
                let noted = self.note_truncation(partition, goal).await;
                let is_suspected = matches!(noted, Ok(true));
                check_due = Instant::now()
                    + if is_suspected { WARNING_INTERVAL } else { TRUNCATION_CHECK_INTERVAL };
                reached = noted.map(|_| false);
            }
            match reached {
                Ok(true) => return Ok(()),
                Ok(false) => sleep(POLL).await,
                Err(error) => self.pause_after(error).await?,
            }
        }
    }

    async fn pause_after(&self, error: Error) -> Result<(), Error> {
        if !(error.is_retriable() || is_about_one_topic(&error)) {
            return Err(error);
        }
        // Each attempt may ask for the metadata of the whole cluster.
        sleep(POLL.max(self.admin.config.client.retry_backoff)).await;
        Ok(())
    }

    async fn has_reached(&self, partition: &TopicPartition, goal: &Goal) -> Result<bool, Error> {
        let held_now = async || self.admin.cluster.try_held_offsets(partition).await;
        let end = match goal.offsets() {
            Some(offsets) => offsets.end,
            None => {
                let held = held_now().await?;
                goal.offsets.lock().get_or_insert(held).end
            }
        };
        Ok(match self.stored_offset(partition).await? {
            // An offset beyond what the partition holds is a gap for its owner to report.
            Some(offset) if offset > end => offset <= held_now().await?.end,
            offset => offset == Some(end),
        })
    }

    async fn stored_offset(&self, partition: &TopicPartition) -> Result<Option<i64>, Error> {
        let stored = self.admin.stored_offsets(&self.group, std::slice::from_ref(partition));
        Ok(stored.await?.remove(partition))
    }

    /// Returns whether the partition's topic has been deleted.
    async fn note_deletion(&self, partition: &TopicPartition, goal: &Goal) -> Result<bool, Error> {
        let known = goal.offsets();
        let owed = known.clone().unwrap_or(0..i64::MAX);
        let Some(unread) = self.admin.unread_at_deletion(partition, &goal.token, owed).await?
        else {
            return Ok(false);
        };
        match known {
            Some(_) if unread.is_empty() => {}
            Some(_) => self.note(Gap::loss(partition, unread, LossCause::TopicDeleted)),
            None => {
                self.note(Gap::loss(partition, unread.start..unread.start, LossCause::TopicDeleted))
            }
        }
        Ok(true)
    }

    /// Lowers the goal of a partition that now ends before it. Returns whether it only seems to: a
    /// new leader's high watermark lags until its followers have fetched, though its log is whole.
    async fn note_truncation(
        &self,
        partition: &TopicPartition,
        goal: &Goal,
    ) -> Result<bool, Error> {
        let (cluster, Some(owed)) = (&self.admin.cluster, goal.offsets()) else { return Ok(false) };
        let present_end = cluster.try_ends([partition]).await.remove(partition).transpose()?;
        let Some(present_end) = present_end.filter(|&end| end < owed.end) else { return Ok(false) };
        tracing::warn!(
            "the drain waits for {partition} to reach offset {}, but it now ends at {present_end}; \
             if that lasts, the cluster has lost those records",
            owed.end
        );
        // Any hash will do: all that matters is whether the leader's log reaches that offset.
        let found = cluster.check_fingerprint(partition, Fingerprint::new(owed.end - 1, 0)).await?;
        let FingerprintCheck::PastTheEnd { end } = found else { return Ok(true) };
        let committed = self.stored_offset(partition).await?.unwrap_or(owed.start);
        *goal.offsets.lock() = Some(owed.start.min(end)..end);
        let unread = committed.max(end)..owed.end;
        if !unread.is_empty() {
            self.note(Gap::loss(partition, unread, LossCause::Truncated));
        }
        Ok(false)
    }

    /// The group can be at every end without having fetched anything, and so without any member
    /// noticing that a partition was truncated and has grown to the same length again.
    async fn check_fingerprints(&self) -> Result<(), Error> {
        let mut left = self.fingerprints.clone();
        while !left.is_empty() {
            // One for each partition at a time.
            let round = BTreeMap::from_iter(left.iter().cloned());
            match self.admin.cluster.check_fingerprints(round.clone()).await {
                Ok(found) => {
                    left.retain(|(partition, last)| round[partition] != *last);
                    for (partition, found) in found {
                        if !matches!(found, FingerprintCheck::Same | FingerprintCheck::Removed) {
                            let offset = round[&partition].offset();
                            self.note(Gap::divergence(&partition, offset + 1, offset + 1));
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

    fn note(&self, loss: Gap) {
        let mut losses = self.losses.lock();
        if !losses.contains(&loss) {
            tracing::warn!("{loss}");
            losses.push(loss);
        }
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

    async fn awaited_without_leader(&self) -> Result<Vec<String>, Error> {
        // A broker may come back at another address.
        self.admin.refresh_brokers().await?;
        let metadata = self.admin.cluster.metadata().await?;
        let mut checks = Vec::new();
        for (partition, goal) in
            self.goals.iter().filter(|(each, _)| metadata.leader(each).is_err())
        {
            checks.push(async move {
                let has_fingerprint = self.fingerprints.iter().any(|(each, _)| each == partition);
                let is_done = matches!(self.note_deletion(partition, goal).await, Ok(true))
                    || (!has_fingerprint
                        && matches!(self.has_reached(partition, goal).await, Ok(true)));
                (!is_done).then(|| partition.to_string())
            });
        }
        Ok(join_all(checks).await.into_iter().flatten().collect())
    }
}

impl Goal {
    fn offsets(&self) -> Option<Range<i64>> {
        self.offsets.lock().clone()
    }
}

/// Brokers learn of a topic later than ZooKeeper does, and answer -1 while retention runs.
fn is_about_one_topic(error: &Error) -> bool {
    use kafka08_client::Error::Partition;
    matches!(error, Error::Client(error) if is_unknown_to_brokers(error)
        || matches!(error, Partition { code, .. } if code.is_retriable() || *code == kafka08_protocol::ErrorCode::UNKNOWN))
}
