//! Noting where a drain ends.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use futures::future::{join_all, try_join_all};
use kafka08_client::{Fingerprint, Gap, LossCause, TopicPartition};
use parking_lot::Mutex;

use super::goal::{Goal, KnownPartition};
use super::{DrainTarget, is_about_one_topic};
use crate::member::is_unknown_to_brokers;
use crate::{Admin, Consumer, Error, Result, ResumeToken, Subscription};

impl Admin {
    /// Notes the present ends of the topics in `subscription`, all of which must exist. A partition
    /// with no leader ends where it does once it has one. Dropping the future changes nothing.
    pub async fn drain_target(
        &self,
        group: &str,
        subscription: &Subscription,
    ) -> Result<DrainTarget> {
        self.drain_target_of(group, subscription, None, &[]).await
    }

    /// The same for a `member` of the group, which has stored what is `known`. The drain then also
    /// waits while a start position or a seek of that member may move the group back from an end.
    #[doc(hidden)]
    pub async fn drain_target_of(
        &self,
        group: &str,
        subscription: &Subscription,
        member: Option<&Consumer>,
        known: &[KnownPartition],
    ) -> Result<DrainTarget> {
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
        let earlier_gaps = self.retrying(|session| async move {
            self.store(session, group, &self.config).latest_gap_zxid().await
        });
        let gaps_after = earlier_gaps.await?;
        let fingerprints = self.stored_fingerprints(group, &tokens).await?;
        let held = self.held_where_led(tokens.keys()).await?;
        let stored = self.stored_offsets(group, &Vec::from_iter(held.keys().cloned())).await?;
        let deleted_unread = Vec::from_iter(stored.iter().filter_map(|(partition, &offset)| {
            let (offsets, cause) = (offset..held[partition].start, LossCause::Deleted);
            (!offsets.is_empty()).then(|| Gap::loss(partition, offsets, cause))
        }));
        let known = BTreeMap::from_iter(known.iter().map(|it| (&it.partition, it)));
        let goals = tokens.into_iter().map(|(partition, token)| {
            let mut goal = Goal::new(partition.clone(), token, held.get(&partition).cloned());
            goal.last_records.extend(fingerprints.get(&partition));
            known.get(&partition).inspect(|known| goal.note_known(known));
            (partition, Mutex::new(goal))
        });
        Ok(DrainTarget {
            admin: self.clone(),
            group: group.to_owned(),
            subscription: subscription.clone(),
            goals: Arc::new(goals.collect()),
            deleted_unread,
            gaps_after,
            member: member.map(|member| member.lease_table.clone()),
        })
    }

    async fn tokens_in(
        &self,
        group: &str,
        topic: &str,
    ) -> Result<Vec<(TopicPartition, ResumeToken)>> {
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
    ) -> Result<BTreeMap<TopicPartition, Fingerprint>> {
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
    ) -> Result<BTreeMap<TopicPartition, Range<i64>>> {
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
