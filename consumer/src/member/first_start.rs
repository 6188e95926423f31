//! Where a partition starts if the group has no offset for it.

use futures::future::try_join_all;
use kafka08_client::TopicPartition;

use super::{Member, MemberSession};
use crate::zookeeper::Watch;
use crate::{Error, OffsetReset, Result, ResumeToken, layout};

impl MemberSession {
    /// The partition's beginning, or with `auto.offset.reset=largest` its end if the group is new to
    /// the topic. It fails if the group has an offset in the store that this member does not read.
    pub(super) async fn first_start(
        &self,
        partition: &TopicPartition,
        token: &ResumeToken,
    ) -> Result<i64> {
        let Member { config, environment, first_seen, .. } = &*self.member;
        let held = environment.held_offsets(partition).await?;
        // All records of a partition that appeared after we joined were produced after we joined.
        if first_seen.get().is_some_and(|seen| !seen.contains(partition)) {
            return Ok(held.start);
        }
        self.check_other_store(partition).await?;
        let skips_backlog = config.offset_reset == Some(OffsetReset::Largest)
            && !self.is_established(&partition.topic, token).await?;
        Ok(if skips_backlog { held.end } else { held.start })
    }

    async fn check_other_store(&self, partition: &TopicPartition) -> Result<()> {
        let Member { config, environment, .. } = &*self.member;
        let found = if !config.stores_in_kafka() {
            match self.session().has_offsets_topic().await? {
                true => environment.offset_in_kafka(partition).await?,
                false => None,
            }
        } else if !config.stores_in_zookeeper() {
            let path = self.store.paths.offset(partition);
            let node = self.session().get(&path, Watch::No).await?;
            node.map(|node| layout::parse_offset(&path, &node.data)).transpose()?.flatten()
        } else {
            None
        };
        found.map_or(Ok(()), |offset| {
            let (partition, is_in_kafka) = (partition.clone(), !config.stores_in_kafka());
            Err(Error::OffsetInOtherStore { partition, offset, is_in_kafka })
        })
    }

    /// Whether the group read `topic` before the topic last changed or before any of its present
    /// members joined, or with a filter, ran before the topic was created. A partition with no offset
    /// was then added later.
    ///
    /// Comparing ages, not just looking for offsets, keeps the offsets that a new group is storing at
    /// this moment from counting.
    async fn is_established(&self, topic: &str, token: &ResumeToken) -> Result<bool> {
        let (Member { config, subscription, .. }, paths) = (&*self.member, &self.store.paths);
        let members = self.session().child_nodes(&paths.ids(), Watch::No).await?;
        let joined = members.iter().map(|(_, node)| node.stat.czxid).min().unwrap_or_default();
        let changed = self.session().exists(&layout::topic(topic), Watch::No).await?;
        let since = joined.max(changed.unwrap_or_default().mzxid);
        // Offsets in Kafka have no age, but the parents of owner nodes outlast their members.
        let folder = if config.stores_in_kafka() { paths.owners() } else { paths.offsets() };
        let mut signs = vec![(format!("{folder}/{topic}"), since), (paths.epoch(topic), since)];
        if subscription.is_filter() {
            signs.push((folder, token.topic));
        }
        let is_older = async |(path, zxid): (String, i64)| {
            let node = self.session().exists(&path, Watch::No).await?;
            Ok::<_, Error>(node.is_some_and(|node| node.czxid < zxid))
        };
        Ok(try_join_all(Vec::from_iter(signs.into_iter().map(is_older))).await?.contains(&true))
    }
}
