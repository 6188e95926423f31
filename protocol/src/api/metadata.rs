use bytes::{Bytes, BytesMut};

use super::Broker;
use crate::call::calls;
use crate::wire::{Parsed, Version, Wire, structures, within};
use crate::{EncodeError, ErrorCode};

calls! {
    3 Metadata [0..=11, flexible 9] MetadataRequest -> MetadataResponse.throttle_time_ms;
}

/// Asks for brokers, partitions and leaders.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct MetadataRequest {
    /// Empty means all topics. Before version 4, a broker by default creates any unknown one.
    pub topics: Vec<String>,
    /// Whether an empty list means no topic instead. From version 1.
    #[cfg_attr(feature = "serde", serde(skip))]
    pub empty_means_none: bool,
    /// Whether the broker may create a topic that is named and unknown. From version 4.
    #[cfg_attr(feature = "serde", serde(skip))]
    pub allow_auto_topic_creation: bool,
    /// Whether to list what this client may do to each topic. From version 8.
    #[cfg_attr(feature = "serde", serde(skip))]
    pub include_topic_operations: bool,
}

structures! {
    /// Answers a [`MetadataRequest`].
    pub struct MetadataResponse {
        throttle_time_ms: i32 [from 3],
        /// Live brokers. Before 0.8.2, only those that hold the topics below.
        brokers: Vec<Broker>,
        /// Tells this cluster from any other.
        cluster_id: Option<String> [from 2],
        /// The broker that takes requests to change topics.
        controller: Option<i32> [from 1],
        topics: Vec<TopicMetadata>,
        /// A bit for each ACL operation that is allowed, or `i32::MIN` if not asked for.
        cluster_operations: i32 [from 8 to 10],
    }

    /// One topic's partitions.
    pub struct TopicMetadata {
        /// The outcome for the topic.
        error: ErrorCode,
        name: String,
        /// Tells it from a deleted topic of the same name. It is 0 if the cluster gives no ids.
        id: u128 [from 10],
        /// Whether it is one of Kafka's own.
        is_internal: bool [from 1],
        /// Its partitions, in any order.
        partitions: Vec<PartitionMetadata>,
        /// A bit for each ACL operation that is allowed, or `i32::MIN` if not asked for.
        operations: i32 [from 8],
    }

    /// Where one partition lives.
    pub struct PartitionMetadata {
        /// [`ErrorCode::REPLICA_NOT_AVAILABLE`] leaves the leader valid.
        error: ErrorCode,
        partition: i32,
        /// The leader's broker id, or -1.
        leader: i32,
        /// Rises with every election.
        leader_epoch: Option<i32> [from 7],
        /// The replicas. Version 0 leaves out those that are down.
        replicas: Vec<i32>,
        /// The live replicas that are in sync. Can be stale.
        isr: Vec<i32>,
        /// The replicas that are down.
        offline_replicas: Vec<i32> [from 5],
    }
}

/// The request as it lies on the wire, where the way to ask for all topics depends on the version.
mod layout {
    #![allow(unreachable_pub, reason = "the macro defines only public structures")]

    crate::wire::structures! {
        pub struct Request {
            topics: Option<Vec<WantedTopic>>,
            allow_auto_topic_creation: bool [from 4],
            include_cluster_operations: bool [from 8 to 10],
            include_topic_operations: bool [from 8],
        }

        pub struct WantedTopic {
            id: u128 [from 10],
            name: String,
        }
    }
}

/// Only version 0 is ever parsed.
impl Wire for MetadataRequest {
    fn min_size(version: Version) -> usize {
        layout::Request::min_size(version)
    }

    fn parse<'a>(version: Version, frame: &Bytes, input: &'a [u8]) -> Parsed<'a, Self> {
        let (rest, topics) = within(Vec::parse(version, frame, input), ".topics")?;
        Ok((rest, Self { topics, ..Self::default() }))
    }

    fn put(&self, version: Version, out: &mut BytesMut) -> Result<(), EncodeError> {
        let is_null = self.topics.is_empty() && !self.empty_means_none && version.number > 0;
        let topics = self.topics.iter().cloned().map(|name| layout::WantedTopic { id: 0, name });
        let request = layout::Request {
            topics: (!is_null).then(|| topics.collect()),
            allow_auto_topic_creation: self.allow_auto_topic_creation,
            include_cluster_operations: false,
            include_topic_operations: self.include_topic_operations,
        };
        request.put(version, out)
    }
}

#[cfg(feature = "arbitrary")]
impl<'a> arbitrary::Arbitrary<'a> for MetadataRequest {
    fn arbitrary(input: &mut arbitrary::Unstructured<'a>) -> arbitrary::Result<Self> {
        Ok(Self { topics: input.arbitrary()?, ..Self::default() })
    }
}
