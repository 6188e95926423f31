use std::collections::HashMap;

use kafka08_protocol::ErrorCode;
use kafka08_protocol::api::{Broker, MetadataResponse, PartitionMetadata, TopicMetadata};

use crate::{Address, Error, Operation, Resource, TopicPartition};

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

    /// What tells this cluster from any other. Brokers have it from 0.10.1.
    pub fn cluster_id(&self) -> Option<&str> {
        self.0.cluster_id.as_deref()
    }

    /// The topic called `name`, if the cluster has it.
    pub fn topic(&self, name: &str) -> Option<&TopicMetadata> {
        self.listed(name).filter(|topic| topic.error != ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)
    }

    /// Whether the ACLs allow this client `operation` on `topic`, which need not exist. `None` if
    /// the broker does not say.
    #[doc(hidden)]
    pub fn allows(&self, topic: &str, operation: Operation) -> Option<bool> {
        let operations = self.listed(topic)?.operations;
        (operations > 0).then_some(operations & (1 << operation as i32) != 0)
    }

    /// The broker that takes requests to change topics, or else any.
    pub(crate) fn controller(&self) -> Option<&Broker> {
        let named = self.0.brokers.iter().find(|broker| Some(broker.id) == self.0.controller);
        named.or(self.0.brokers.first())
    }

    pub(crate) fn listed(&self, topic: &str) -> Option<&TopicMetadata> {
        let index = self.0.topics.binary_search_by(|known| known.name.as_str().cmp(topic));
        index.ok().map(|index| &self.0.topics[index])
    }

    /// The partitions of `topic`; never none.
    pub fn partitions(&self, topic: &str) -> Result<&[PartitionMetadata], Error> {
        let code = match self.listed(topic) {
            Some(known) if !known.partitions.is_empty() => return Ok(&known.partitions),
            Some(known) if known.error.is_ok() => ErrorCode::LEADER_NOT_AVAILABLE,
            Some(known) if known.error != ErrorCode::UNKNOWN_TOPIC_OR_PARTITION => known.error,
            _ => return Err(Error::unknown_topic(topic, self.0.topics.iter().map(|it| &*it.name))),
        };
        Err(Resource::Topic(topic.to_owned()).error(code))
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

    /// Groups `items` by the leaders of their partitions.
    pub(crate) fn by_leader<'a, T>(
        &self,
        items: &'a [T],
        partition: fn(&T) -> &TopicPartition,
    ) -> Result<HashMap<Address, Vec<&'a T>>, Error> {
        let mut by_leader = HashMap::<_, Vec<_>>::new();
        for item in items {
            by_leader.entry(self.leader(partition(item))?).or_default().push(item);
        }
        Ok(by_leader)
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
        let metadata = Metadata::new(MetadataResponse { topics: vec![topic], ..<_>::default() });
        assert_eq!(metadata.partitions("").unwrap().len(), 2);
    }
}
