use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::try_join_all;
use kafka08_client::TopicPartition;
use tokio::time::sleep;

use super::Admin;
use crate::{Error, Subscription};

const POLL: Duration = Duration::from_millis(50);

/// The ends that some topics had at one moment, and a group that is to reach them.
#[derive(Clone, Debug)]
pub struct DrainTarget {
    admin: Admin,
    group: String,
    ends: BTreeMap<TopicPartition, i64>,
}

impl Admin {
    /// Notes the present ends of the topics in `subscription`, all of which must exist.
    pub async fn drain_target(
        &self,
        group: &str,
        subscription: &Subscription,
    ) -> Result<DrainTarget, Error> {
        let topics =
            subscription.resolve(&self.topics().await?, self.config.exclude_internal_topics);
        let partitions =
            try_join_all(topics.keys().map(|topic| self.partitions(topic))).await?.concat();
        let held = loop {
            match self.cluster.held_offsets(&partitions).await {
                Err(error @ kafka08_client::Error::Partition { .. }) if error.is_retriable() => {
                    tracing::warn!("waiting to learn where the drain ends: {error}");
                    self.refresh_brokers().await?;
                }
                outcome => break outcome?,
            }
        };
        let ends = held.into_iter().map(|(partition, held)| (partition, held.end)).collect();
        Ok(DrainTarget { admin: self.clone(), group: group.to_owned(), ends })
    }
}

impl DrainTarget {
    /// The offset to be reached in each partition.
    pub fn ends(&self) -> &BTreeMap<TopicPartition, i64> {
        &self.ends
    }

    /// Waits, through passing faults, until the group has committed every end, whichever members
    /// did so. It may be cancelled and called again.
    pub async fn reached(&self) -> Result<(), Error> {
        for (partition, &end) in &self.ends {
            loop {
                match self.has_reached(partition, end).await {
                    Ok(true) => break,
                    Err(error) if !error.is_retriable() => return Err(error),
                    Ok(false) | Err(_) => sleep(POLL).await,
                }
            }
        }
        Ok(())
    }

    async fn has_reached(&self, partition: &TopicPartition, end: i64) -> Result<bool, Error> {
        let stored =
            self.admin.stored_offsets(&self.group, std::slice::from_ref(partition)).await?;
        Ok(match stored.get(partition) {
            // An offset beyond what the partition holds is a gap for its owner to report.
            Some(&offset) if offset > end => {
                offset <= self.admin.cluster.try_held_offsets(partition).await?.end
            }
            offset => offset == Some(&end),
        })
    }
}
