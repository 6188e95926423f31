//! Waiting for a drain's end, and logging what the cluster loses before the group has read it.

use std::sync::OnceLock;

use kafka08_client::{Chunk, Gap};
use kafka08_consumer::{
    Admin, Consumer, ConsumerConfig, DrainTarget, KnownPartition, Subscription,
};

use crate::engine::{Command, EngineHandle, StopReason};
use crate::log::{Observation, ReadHistory, find_deletions};
use crate::source::SourceContext;
use crate::{Error, Result};

pub(super) struct Drain {
    config: ConsumerConfig,
    subscription: Subscription,
    engine: EngineHandle,
    target: OnceLock<DrainTarget>,
}

impl Drain {
    pub(super) fn new(context: &SourceContext, subscription: Subscription) -> Self {
        let (mut config, engine) = (context.config.consumer.clone(), context.engine.clone());
        config.client.hook = config.client.hook.for_group_member();
        Self { config, subscription, engine, target: OnceLock::new() }
    }

    /// Returns once the group has read all that can still be read. What it could not is in the log,
    /// or among the [`observations`](Self::observations). It does not wait for the log `own_log`,
    /// whose batches come before the end.
    pub(super) async fn run(&self, consumer: &Consumer, own_log: Option<String>) -> Result<()> {
        let retries = self.config.client.retry_policy();
        let find_target = || self.find_target(consumer);
        let (admin, target) =
            retries.run("learn where the drain ends", Error::is_retriable, find_target).await?;
        let target = self.target.get_or_init(|| target);
        target.ends_committed().await?;
        let passed = target.gaps_of_members().await?;
        self.engine.observe(passed.into_iter().map(Observation::PassedByGroup).collect()).await?;
        // Other members' drains may be waiting for this log as well.
        self.engine.send(Command::Cut);
        target.logs_finished(own_log.as_deref()).await?;
        // A topic that was deleted while the target was being found is not part of it.
        let look = || self.log_deleted_topics(&admin);
        retries.run("look for deleted topics", Error::is_retriable, look).await
    }

    /// Whether a drain is under way, and `chunk` has the last record that it needs of a partition.
    pub(super) fn ends_in(&self, chunk: &Chunk) -> bool {
        self.target.get().is_some_and(|target| target.ends_in(chunk))
    }

    /// What is to be logged once the drain has ended, or has been interrupted.
    pub(super) fn observations(&self, has_ended: bool) -> Vec<Observation> {
        let Some(target) = self.target.get() else { return Vec::new() };
        let mut found = Vec::new();
        for partition in target.partitions() {
            let token = target.token(partition);
            // The losses first: a goal that a deletion ended was not reached.
            found.extend(target.losses(partition).into_iter().map(|gap| match gap {
                Gap::Loss(loss) => Observation::LostUnread(token.clone(), loss),
                Gap::Divergence(_) => Observation::Gap(gap),
            }));
            if let Some(held) = target.offsets(partition).filter(|_| has_ended) {
                found.push(Observation::ReadUpTo(partition.clone(), token, held.end));
            }
        }
        found
    }

    /// If the failure may come from a topic having been recreated, logs what was unread of the old
    /// one. The new topic ending before the old position is then no truncation.
    pub(super) async fn look_for_recreation(&self, reason: &mut StopReason) -> Result<()> {
        use kafka08_consumer::Error::ForeignCheckpoint;
        let gap = match (&reason.observations[..], &reason.failure) {
            ([Observation::Gap(gap)], _) => Some(gap.partition().clone()),
            (_, Some(Error::Consumer(ForeignCheckpoint { .. }))) => None,
            _ => return Ok(()),
        };
        let admin = Admin::connect(self.config.clone()).await?;
        self.log_deleted_topics(&admin).await?;
        for history in self.engine.histories().await? {
            if gap.as_ref() == Some(&history.partition)
                && let Some(token) = history.resume_token()
                && admin.unread_at_deletion(&history.partition, &token, 0..0).await?.is_some()
            {
                reason.observations.clear();
            }
        }
        Ok(())
    }

    /// Logs the unread records of topics that have been deleted since the log last saw them.
    async fn log_deleted_topics(&self, admin: &Admin) -> Result<()> {
        let mut histories = self.engine.histories().await?;
        // The target's own losses are logged after the last block, and so with exact offsets.
        if let Some(target) = self.target.get() {
            histories.retain(|history| target.losses(&history.partition).is_empty());
        }
        self.engine.observe(find_deletions(admin, &histories).await?).await
    }

    async fn find_target(&self, consumer: &Consumer) -> Result<(Admin, DrainTarget)> {
        let admin = Admin::connect(self.config.clone()).await?;
        self.log_deleted_topics(&admin).await?;
        let known =
            Vec::from_iter(self.engine.histories().await?.into_iter().filter_map(|history| {
                let token = history.resume_token()?;
                let ReadHistory { partition, unread, last_record, .. } = history;
                let end = (!unread.is_empty()).then_some(unread.end);
                Some(KnownPartition { partition, token, end, last_record })
            }));
        let group = &self.config.group_id;
        let target =
            admin.drain_target_of(group, &self.subscription, Some(consumer), &known).await?;
        // Logged before the wait, so that a later run knows what was left even after a kill.
        let held = Vec::from_iter(target.partitions().filter_map(|each| {
            Some(Observation::Holds(each.clone(), target.token(each), target.offsets(each)?))
        }));
        self.engine.observe(held).await?;
        Ok((admin, target))
    }
}
