//! Knowing when a group has read all that its topics held.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::future::{join_all, try_join_all};
use kafka08_client::{Backoff, Chunk, TopicPartition};
use tokio::time::sleep;

use super::Admin;
use crate::{Error, Subscription};

const POLL: Duration = Duration::from_millis(50);
/// A leader that is back sooner than this, as after an election, is not worth a warning.
const QUIET_PERIOD: Duration = Duration::from_secs(2);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

/// The ends that some topics had at one moment, and a group that is to reach them.
#[derive(Clone, Debug)]
pub struct DrainTarget {
    admin: Admin,
    group: String,
    ends: BTreeMap<TopicPartition, i64>,
    /// The partitions that had no leader to ask, each with the first end that is learnt later.
    late_ends: Arc<BTreeMap<TopicPartition, OnceLock<i64>>>,
}

impl Admin {
    /// Notes the present ends of the topics in `subscription`, all of which must exist. A partition
    /// with no leader ends where it does once it has one. Dropping the future changes nothing.
    pub async fn drain_target(
        &self,
        group: &str,
        subscription: &Subscription,
    ) -> Result<DrainTarget, Error> {
        let topics =
            subscription.resolve(&self.topics().await?, self.config.exclude_internal_topics);
        if topics.is_empty() {
            return Err(Error::Invalid("the pattern leaves none of the topics to drain".into()));
        }
        let partitions =
            try_join_all(topics.keys().map(|topic| self.partitions(topic))).await?.concat();
        let mut backoff = Backoff::new(self.config.client.retry_backoff);
        loop {
            let metadata = self.cluster.metadata().await?;
            let (led, leaderless): (Vec<_>, Vec<_>) =
                partitions.iter().cloned().partition(|each| metadata.leader(each).is_ok());
            match self.cluster.held_offsets(&led).await {
                Err(error @ kafka08_client::Error::Partition { .. }) if error.is_retriable() => {
                    tracing::warn!("waiting to learn where the drain ends: {error}");
                    self.refresh_brokers().await?;
                    backoff.pause().await;
                }
                held => {
                    let ends = held?.into_iter().map(|(partition, held)| (partition, held.end));
                    let late_ends = leaderless.into_iter().map(|each| (each, OnceLock::new()));
                    return Ok(DrainTarget {
                        admin: self.clone(),
                        group: group.to_owned(),
                        ends: ends.collect(),
                        late_ends: Arc::new(late_ends.collect()),
                    });
                }
            }
        }
    }
}

impl DrainTarget {
    /// The offset to be reached in each partition that had a leader at the start.
    pub fn ends(&self) -> &BTreeMap<TopicPartition, i64> {
        &self.ends
    }

    /// Whether `chunk` has its partition's last record. Commit after such a chunk, or
    /// [`reached`](Self::reached) waits for `auto.commit.interval.ms`.
    pub fn ends_in(&self, chunk: &Chunk) -> bool {
        self.ends.get(&chunk.partition).is_some_and(|end| chunk.offsets().contains(&(end - 1)))
    }

    /// Waits, through passing faults, until the group has committed every end, whichever members
    /// did so. Meanwhile it warns of partitions that have no leader or were cut back. It may be
    /// cancelled and called again.
    pub async fn reached(&self) -> Result<(), Error> {
        tokio::select! {
            outcome = self.wait_for_each() => outcome,
            never = self.keep_naming_obstacles() => match never {},
        }
    }

    fn partitions(&self) -> impl Iterator<Item = &TopicPartition> {
        self.late_ends.keys().chain(self.ends.keys())
    }

    async fn wait_for_each(&self) -> Result<(), Error> {
        for partition in self.partitions() {
            loop {
                match self.has_reached(partition).await {
                    Ok(true) => break,
                    Err(error) if !is_passing(&error) => return Err(error),
                    Ok(false) => sleep(POLL).await,
                    // Each attempt may ask for the metadata of the whole cluster.
                    Err(_) => sleep(POLL.max(self.admin.config.client.retry_backoff)).await,
                }
            }
        }
        Ok(())
    }

    async fn has_reached(&self, partition: &TopicPartition) -> Result<bool, Error> {
        let present_end =
            async || self.admin.cluster.try_held_offsets(partition).await.map(|held| held.end);
        let end = match self.late_ends.get(partition).map(|late| (late, late.get())) {
            None => self.ends[partition],
            Some((_, Some(&end))) => end,
            Some((late, None)) => {
                let end = present_end().await?;
                *late.get_or_init(|| end)
            }
        };
        let stored =
            self.admin.stored_offsets(&self.group, std::slice::from_ref(partition)).await?;
        Ok(match stored.get(partition) {
            // An offset beyond what the partition holds is a gap for its owner to report.
            Some(&offset) if offset > end => offset <= present_end().await?,
            offset => offset == Some(&end),
        })
    }

    async fn keep_naming_obstacles(&self) -> Infallible {
        sleep(QUIET_PERIOD).await;
        loop {
            match self.awaited_without_leader().await {
                Ok(names) if names.is_empty() => {}
                Ok(names) => tracing::warn!("the drain waits for a leader of {}", names.join(", ")),
                Err(error) => tracing::warn!("the drain waits for the cluster: {error}"),
            }
            self.warn_of_truncations().await;
            sleep(WARNING_INTERVAL).await;
        }
    }

    /// Only a warning, since a new leader also ends too early until its followers have fetched.
    async fn warn_of_truncations(&self) {
        for (partition, present_end) in self.admin.cluster.try_ends(self.ends.keys()).await {
            let end = self.ends[partition];
            if let Ok(present_end) = present_end
                && present_end < end
            {
                tracing::warn!(
                    "the drain waits for {partition} to reach offset {end}, but it was cut back to \
                     {present_end}; if that lasts, the cluster has lost those records"
                );
            }
        }
    }

    async fn awaited_without_leader(&self) -> Result<Vec<String>, Error> {
        // A broker may come back at another address.
        self.admin.refresh_brokers().await?;
        let metadata = self.admin.cluster.metadata().await?;
        let leaderless: Vec<_> =
            self.partitions().filter(|each| metadata.leader(each).is_err()).collect();
        let reached = join_all(leaderless.iter().map(|each| self.has_reached(each))).await;
        let awaited = leaderless.iter().zip(reached).filter(|(_, is)| !matches!(is, Ok(true)));
        Ok(awaited.map(|(partition, _)| partition.to_string()).collect())
    }
}

/// Brokers learn of a topic later than ZooKeeper does, and answer -1 while retention runs.
fn is_passing(error: &Error) -> bool {
    use kafka08_client::Error::{Partition, UnknownPartition, UnknownTopic};
    error.is_retriable()
        || matches!(
            error,
            Error::Client(Partition { .. } | UnknownPartition { .. } | UnknownTopic { .. })
        )
}
