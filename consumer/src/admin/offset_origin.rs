//! Whether a group's offset is a position in the log that the cluster has now.

use kafka08_client::{Fingerprint, TopicPartition};

use super::Admin;
use super::find_offsets::can_be_in_zookeeper;
use crate::filter::OFFSETS_TOPIC;
use crate::zookeeper::Stat;
use crate::{ConsumerConfig, Error, Result, layout};

/// What the cluster shows about the log in which a group has committed an offset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct OffsetOrigin {
    /// Whether the offset was committed in an earlier topic of the same name.
    pub is_earlier_topic: bool,
    /// A record that the group has read before the offset. If the partition has another there, it
    /// has been truncated since.
    pub last_record: Option<Fingerprint>,
}

#[doc(hidden)]
impl Admin {
    /// Where `offset`, which `group` has stored for `partition`, comes from.
    ///
    /// For an offset that is only in Kafka, and a topic that is newer than `__consumer_offsets`, it
    /// reads that as [`all_groups`](Self::all_groups) does, to find the time of the commit.
    ///
    /// It only reads, so it is safe to cancel.
    pub async fn offset_origin(
        &self,
        group: &str,
        partition: &TopicPartition,
        offset: i64,
    ) -> Result<OffsetOrigin> {
        self.check_group_access(group).await?;
        let unknown = || kafka08_client::Error::unknown_topic(&partition.topic, [].into_iter());
        let topic = self.topic_node(&partition.topic).await?.ok_or_else(unknown)?;
        let reads = self.retrying(|session| async move {
            if !can_be_in_zookeeper(group) {
                return Ok(Default::default());
            }
            let store = self.store(session, group, &ConsumerConfig::default());
            Ok((store.read(partition).await?, store.read_any_fingerprint(partition).await?))
        });
        let (in_zookeeper, last) = reads.await?;
        // A JVM tool that moved the group back has left the fingerprint behind.
        let last = last.filter(|(_, record)| record.offset() < offset);
        let is_earlier_topic = match in_zookeeper.offset() == Some(offset) {
            true => in_zookeeper.predates(topic.czxid),
            false => {
                last.is_some_and(|(of_topic, _)| of_topic != topic.czxid)
                    || (offset > 0 && self.is_kafka_commit_older(group, partition, topic).await?)
            }
        };
        let last_record =
            last.and_then(|(of_topic, record)| (of_topic == topic.czxid).then_some(record));
        Ok(OffsetOrigin { is_earlier_topic, last_record })
    }

    /// Whether the last commit of `group` to Kafka was made before the node `topic` was created.
    async fn is_kafka_commit_older(
        &self,
        group: &str,
        partition: &TopicPartition,
        topic: Stat,
    ) -> Result<bool> {
        if self.topic_node(OFFSETS_TOPIC).await?.is_none_or(|it| it.czxid > topic.czxid) {
            return Ok(false);
        }
        let time = self.read_offsets_topic().await?.commit_time(group, partition);
        Ok(time.is_some_and(|time| time < topic.ctime))
    }

    async fn topic_node(&self, topic: &str) -> Result<Option<Stat>> {
        layout::check_name(topic).map_err(Error::Invalid)?;
        self.stat(&layout::topic(topic)).await
    }
}
