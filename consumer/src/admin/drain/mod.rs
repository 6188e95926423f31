//! Knowing when all that some topics held has been read.
//!
//! `start` gives each partition a `goal`, which decides what counts as reached and as lost.
//! [`DrainTarget::wait_for`] asks the cluster on its behalf. Only the measure of progress differs among
//! drains: consumers and receivers go by the offsets of their `group`, and a mirror by its target.

mod goal;
mod group;
mod start;

use std::collections::BTreeMap;
use std::ops::Range;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::{Stream, StreamExt};
use kafka08_client::{Chunk, Fingerprint, FingerprintCheck, Gap, IsolationLevel, TopicPartition};
use parking_lot::{Mutex, MutexGuard};
use tokio::time::{Instant, sleep};

use self::goal::Goal;
pub use self::goal::KnownPartition;
use crate::member::{LeaseTable, is_unknown_to_brokers};
use crate::{Admin, Error, Result, ResumeToken, Subscription};

const POLL: Duration = Duration::from_millis(50);

/// The ends that some topics had at one moment, and a group that is to reach them.
#[derive(Clone, Debug)]
pub struct DrainTarget {
    admin: Admin,
    group: String,
    subscription: Subscription,
    goals: Arc<BTreeMap<TopicPartition, Mutex<Goal>>>,
    /// What retention had deleted ahead of the group at the start. Only a member that skips it can
    /// reach the end.
    deleted_unread: Vec<Gap>,
    /// The gaps that members have stored after this zxid were passed during the drain.
    gaps_after: i64,
    /// The leases of the member whose start positions and seeks are waited for.
    member: Option<Arc<LeaseTable>>,
}

/// How far one partition has been read.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DrainProgress {
    Reached,
    /// It has the next offset to read, if that is known.
    Behind(Option<i64>),
}

impl DrainTarget {
    /// The offset to be reached in each partition that has had a leader since the start.
    pub fn ends(&self) -> BTreeMap<TopicPartition, i64> {
        self.partitions().filter_map(|each| Some((each.clone(), self.goal(each).end()?))).collect()
    }

    /// Whether `chunk` has its partition's last record. Commit after such a chunk, or
    /// [`reached`](Self::reached) waits for `auto.commit.interval.ms`.
    pub fn ends_in(&self, chunk: &Chunk) -> bool {
        let end = self.goals.get(&chunk.partition).and_then(|goal| goal.lock().end());
        end.is_some_and(|end| chunk.offsets().contains(&(end - 1)))
    }
}

/// The steps from which the receiver and the mirror build their drains. Each `partition` must be one
/// of the [`partitions`](Self::partitions).
#[doc(hidden)]
impl DrainTarget {
    pub fn partitions(&self) -> impl Iterator<Item = &TopicPartition> {
        self.goals.keys()
    }

    /// The token that `partition` had when the drain began.
    pub fn token(&self, partition: &TopicPartition) -> ResumeToken {
        self.goal(partition).token.clone()
    }

    /// The offsets that are to be read, unless the partition has had no leader to say.
    pub fn offsets(&self, partition: &TopicPartition) -> Option<Range<i64>> {
        self.goal(partition).offsets.clone()
    }

    /// The offset to be reached. If there is none yet, that becomes the end of `held`.
    pub fn end_or(&self, partition: &TopicPartition, held: Range<i64>) -> i64 {
        self.goal(partition).offsets.get_or_insert(held).end
    }

    /// What the cluster has been found to have lost of `partition`, which may be any.
    pub fn losses(&self, partition: &TopicPartition) -> Vec<Gap> {
        self.goals.get(partition).map_or_else(Vec::new, |goal| goal.lock().losses.clone())
    }

    /// Polls `progress` until `partition` needs no more waiting, and returns false if it ends before.
    /// An error in it ends the wait unless the topic is gone, or `is_transient` says so.
    pub async fn wait_for<E: From<Error>>(
        &self,
        partition: &TopicPartition,
        progress: impl Stream<Item = Result<DrainProgress, E>>,
        is_transient: fn(&E) -> bool,
    ) -> Result<bool, E> {
        let mut progress = pin!(progress);
        while let Some(found) = progress.next().await {
            // This follows the finding, so that progress in a recreated topic is never mistaken for
            // progress in the original.
            let checked = match (self.check_deletion(partition, 0).await, found) {
                (Ok(true), _) | (Ok(false), Ok(DrainProgress::Reached)) => return Ok(true),
                (Ok(false), Ok(DrainProgress::Behind(at))) => {
                    self.check_truncation(partition, at).await
                }
                (Ok(false), Err(error)) if !is_transient(&error) => return Err(error),
                (Ok(false), Err(_)) => {
                    self.pause().await;
                    continue;
                }
                (Err(error), _) => Err(error),
            };
            match checked {
                Ok(()) => sleep(POLL).await,
                Err(error) => self.pause_after(error).await?,
            }
        }
        Ok(false)
    }

    /// Returns whether the partition's topic has been deleted. The records from `done` on are then
    /// lost, unless the group has committed them.
    pub async fn check_deletion(&self, partition: &TopicPartition, done: i64) -> Result<bool> {
        let Some(at_risk) = self.goal(partition).at_risk(done) else { return Ok(true) };
        let unread =
            self.admin.unread_at_deletion(partition, &self.token(partition), at_risk).await?;
        Ok(unread.map(|unread| self.goal(partition).note_deletion(unread)).is_some())
    }

    /// Lowers the goal of a partition that now ends before it, and fails if a transaction stays open
    /// before it.
    async fn check_truncation(
        &self,
        partition: &TopicPartition,
        position: Option<i64>,
    ) -> Result<()> {
        let cluster = &self.admin.cluster;
        let Some(goal) = self.goal(partition).take_truncation_check(Instant::now()) else {
            return Ok(());
        };
        let present_end = cluster.try_held_offsets(partition).await?.end;
        if present_end >= goal {
            return self.check_transactions(partition, position).await;
        }
        tracing::warn!(
            "the drain waits for {partition} to reach offset {goal}, but it now ends at \
             {present_end}; if that lasts, the cluster has lost those records"
        );
        // A new leader's high watermark lags until its followers have fetched, though its log is
        // whole. Any hash will do: all that matters is whether that log reaches the offset.
        match cluster.check_fingerprint(partition, Fingerprint::new(goal - 1, 0)).await? {
            FingerprintCheck::PastTheEnd { end } => {
                self.goal(partition).note_truncation(end, position)
            }
            _ => self.goal(partition).note_lagging_leader(Instant::now()),
        }
        Ok(())
    }

    async fn check_transactions(
        &self,
        partition: &TopicPartition,
        position: Option<i64>,
    ) -> Result<()> {
        let fetch = &self.admin.config.fetch;
        if fetch.isolation_level != IsolationLevel::ReadCommitted {
            return Ok(());
        }
        for stable_end in self.admin.cluster.try_stable_ends([partition]).await.into_values() {
            let open = self.goal(partition).note_stable_end(stable_end?, position, Instant::now());
            if let Some((offset, _)) = open.filter(|(_, time)| *time >= fetch.open_transaction_wait)
            {
                return Err(kafka08_client::Error::open_transaction(partition, offset).into());
            }
        }
        Ok(())
    }

    async fn pause_after(&self, error: Error) -> Result<()> {
        if !is_transient(&error) {
            return Err(error);
        }
        self.pause().await;
        Ok(())
    }

    async fn pause(&self) {
        // Each attempt may ask for the metadata of the whole cluster.
        sleep(POLL.max(self.admin.config.client.retry_backoff)).await;
    }

    fn goal(&self, partition: &TopicPartition) -> MutexGuard<'_, Goal> {
        self.goals[partition].lock()
    }
}

fn is_transient(error: &Error) -> bool {
    error.is_retriable() || is_about_one_topic(error)
}

/// Brokers learn of a topic later than ZooKeeper does, and answer -1 while retention runs.
fn is_about_one_topic(error: &Error) -> bool {
    use kafka08_client::Error::{Partition, ReadFailed};
    matches!(error, Error::Client(error) if is_unknown_to_brokers(error)
        || matches!(error, Partition { .. } | ReadFailed { .. }) && error.is_retriable())
}
