use kafka08_protocol::ErrorCode;
use kafka08_protocol::api::{Broker, MetadataResponse, PartitionMetadata, TopicMetadata};

use crate::{Address, Error, TopicPartition};

/// The brokers, topics and leaders of a cluster at one moment, each sorted by id or name.
#[derive(Clone, Debug, Default)]
pub struct Metadata(MetadataResponse);

impl Metadata {
    pub(crate) fn new(mut response: MetadataResponse) -> Self {
        response.brokers.sort_by_key(|broker| broker.id);
        response.topics.sort_by(|a, b| a.name.cmp(&b.name));
        for topic in &mut response.topics {
            topic.partitions.sort_by_key(|partition| partition.partition);
            topic.partitions.dedup_by_key(|partition| partition.partition);
        }
        Self(response)
    }

    /// The live brokers.
    pub fn brokers(&self) -> &[Broker] {
        &self.0.brokers
    }

    /// The topics.
    pub fn topics(&self) -> &[TopicMetadata] {
        &self.0.topics
    }

    /// The partitions of `topic`; never none.
    pub fn partitions(&self, topic: &str) -> Result<&[PartitionMetadata], Error> {
        let index = self.0.topics.binary_search_by(|known| known.name.as_str().cmp(topic));
        let unknown =
            || Error::unknown_topic(topic, self.0.topics.iter().map(|known| &*known.name));
        let Some(known) = index.ok().map(|index| &self.0.topics[index]) else {
            return Err(unknown());
        };
        if !known.partitions.is_empty() {
            return Ok(&known.partitions);
        }
        let topic = topic.to_owned();
        Err(match known.error {
            ErrorCode::UNKNOWN_TOPIC_OR_PARTITION => unknown(),
            ErrorCode::NONE => Error::Topic { topic, code: ErrorCode::LEADER_NOT_AVAILABLE },
            code => Error::Topic { topic, code },
        })
    }

    /// Whether `partition` may have several replicas. Dead ones are not listed, but give an error.
    pub(crate) fn may_be_replicated(&self, partition: &TopicPartition) -> bool {
        !self
            .partition(partition)
            .is_ok_and(|known| known.replicas.len() == 1 && known.error.is_ok())
    }

    /// The address of the broker that leads `partition`.
    pub fn leader(&self, partition: &TopicPartition) -> Result<Address, Error> {
        // The partition's own error code says nothing more: with code 9 the leader is sound.
        let id = self.partition(partition)?.leader;
        let leader = self.0.brokers.iter().find(|broker| broker.id == id);
        leader
            .and_then(Address::of)
            .ok_or_else(|| Error::partition(partition, ErrorCode::LEADER_NOT_AVAILABLE))
    }

    fn partition(&self, partition: &TopicPartition) -> Result<&PartitionMetadata, Error> {
        let all = self.partitions(&partition.topic)?;
        let index = all.binary_search_by_key(&partition.partition, |known| known.partition);
        let unknown =
            |_| Error::UnknownPartition { partition: partition.clone(), count: all.len() };
        index.map(|index| &all[index]).map_err(unknown)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_partition_that_is_listed_twice_counts_once() {
        let partitions =
            [1, 0, 1].map(|partition| PartitionMetadata { partition, ..<_>::default() });
        let topic = TopicMetadata { partitions: partitions.into(), ..<_>::default() };
        let metadata = Metadata::new(MetadataResponse { brokers: Vec::new(), topics: vec![topic] });
        assert_eq!(metadata.partitions("").unwrap().len(), 2);
    }
}
