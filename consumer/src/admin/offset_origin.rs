//! Whether a group's offset is a position in the log that the cluster has now.

use kafka08_client::{Fingerprint, TopicPartition};

use super::Admin;
use super::find_offsets::can_be_in_zookeeper;
use crate::{ConsumerConfig, Error};

/// What ZooKeeper shows about the log in which a group has committed an offset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct OffsetOrigin {
    /// Whether the offset was committed in an earlier topic of the same name.
    pub is_earlier_topic: bool,
    /// A record that the group has read before the offset. If the partition has another there, it
    /// has been truncated since.
    pub last_record: Option<Fingerprint>,
}

impl Admin {
    /// Where `offset`, which `group` has stored for `partition`, comes from. Nothing is known of an
    /// offset that is only in Kafka, unless a member of this library has stored a fingerprint with it.
    ///
    /// It only reads, so it is safe to cancel.
    pub async fn offset_origin(
        &self,
        group: &str,
        partition: &TopicPartition,
        offset: i64,
    ) -> Result<OffsetOrigin, Error> {
        self.check_group_access(group).await?;
        if !can_be_in_zookeeper(group) {
            return Ok(OffsetOrigin::default());
        }
        let unknown = || kafka08_client::Error::unknown_topic(&partition.topic, [].into_iter());
        let topic = self.resume_token(group, &partition.topic).await?.ok_or_else(unknown)?.topic;
        let reads = self.retrying(|session| async move {
            let store = self.store(session, group, &ConsumerConfig::default());
            Ok((store.read(partition).await?, store.read_any_fingerprint(partition).await?))
        });
        let (in_zookeeper, last) = reads.await?;
        // A JVM tool that moved the group back has left the fingerprint behind.
        let last = last.filter(|(_, record)| record.offset() < offset);
        let is_earlier_topic = match in_zookeeper.offset() == Some(offset) {
            true => in_zookeeper.predates(topic),
            false => last.is_some_and(|(of_topic, _)| of_topic != topic),
        };
        let last_record = last.and_then(|(of_topic, record)| (of_topic == topic).then_some(record));
        Ok(OffsetOrigin { is_earlier_topic, last_record })
    }
}
