//! The Metadata request.

use kafka08_protocol::ErrorCode;
use kafka08_protocol::api::{MetadataRequest, MetadataResponse, PartitionMetadata, TopicMetadata};

use super::{Handler, OFFSETS_TOPIC, OFFSETS_TOPIC_PARTITIONS, code_and_value};
use crate::Error;
use crate::broker::cluster::MetadataView;

impl Handler<'_> {
    /// Imitates `KafkaApis.getTopicMetadata`: no topics means all. An unknown one is created and
    /// answered with error 5, or with 3 if auto-creation is off. An illegal name fails every topic
    /// of the request and empties the list of brokers.
    pub(super) fn metadata(&mut self, request: &MetadataRequest) -> MetadataResponse {
        let view = self.interceptor.frozen_view().unwrap_or_else(|| self.cluster.view());
        let names = match request.topics.is_empty() {
            true => view.leaders.keys().collect::<Vec<_>>(),
            false => request.topics.iter().collect(),
        };
        let describe = |name: &String| {
            let (error, partitions) = code_and_value(self.partitions(&view, name), Vec::new());
            TopicMetadata { error, name: name.clone(), partitions, ..<_>::default() }
        };
        let mut topics: Vec<_> = names.into_iter().map(describe).collect();
        if topics.iter().any(|topic| topic.error == ErrorCode::INVALID_TOPIC) {
            for topic in &mut topics {
                (topic.error, topic.partitions) = (ErrorCode::INVALID_TOPIC, Vec::new());
            }
            return MetadataResponse { brokers: Vec::new(), topics, ..<_>::default() };
        }
        let brokers = view.brokers.into_iter().map(|broker| self.advertise(broker)).collect();
        MetadataResponse { brokers, topics, ..<_>::default() }
    }

    fn partitions(
        &mut self,
        view: &MetadataView,
        topic: &str,
    ) -> Result<Vec<PartitionMetadata>, ErrorCode> {
        if let Some((code, matcher)) = self.forced
            && code != ErrorCode::REPLICA_NOT_AVAILABLE
            && matcher.covers_topic(topic)
        {
            return Err(code);
        }
        let leaders = view.leaders.get(topic).ok_or_else(|| self.auto_create(topic))?;
        Ok(leaders.iter().map(|(id, leader)| self.partition(view, topic, *id, *leader)).collect())
    }

    /// Imitates `MetadataCache`: stopped replicas are left out, and cause the harmless error 9.
    fn partition(
        &mut self,
        view: &MetadataView,
        topic: &str,
        partition: i32,
        leader: Option<i32>,
    ) -> PartitionMetadata {
        let state = self.cluster.partition(topic, partition);
        let (replicas, stopped): (Vec<_>, Vec<_>) = (state.iter().flat_map(|p| &p.replicas))
            .partition(|replica| view.brokers.contains_key(replica));
        let (error, isr) = match leader {
            None => (ErrorCode::LEADER_NOT_AVAILABLE, Vec::new()),
            Some(_) if stopped.is_empty() && self.check_forced(topic, partition).is_ok() => {
                (ErrorCode::NONE, replicas.clone())
            }
            Some(_) => (ErrorCode::REPLICA_NOT_AVAILABLE, replicas.clone()),
        };
        let leader = leader.unwrap_or(-1);
        PartitionMetadata { error, partition, leader, replicas, isr, ..<_>::default() }
    }

    /// Creates an unknown topic if that is allowed, and returns the code to answer with.
    pub(super) fn auto_create(&mut self, topic: &str) -> ErrorCode {
        let partitions = match topic {
            OFFSETS_TOPIC => OFFSETS_TOPIC_PARTITIONS,
            _ if self.cluster.settings.auto_create_topics => 1,
            _ => return ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
        };
        match self.cluster.create_topic(self.tree, topic, partitions) {
            Err(Error::InvalidTopicName { .. }) => ErrorCode::INVALID_TOPIC,
            _ => ErrorCode::LEADER_NOT_AVAILABLE,
        }
    }
}
