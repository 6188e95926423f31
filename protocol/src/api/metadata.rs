use super::Broker;
use crate::ErrorCode;
use crate::wire::structures;

structures! {
    /// Asks for brokers, partitions and leaders.
    pub struct MetadataRequest {
        /// Empty means all topics. By default a broker creates any unknown topic named here.
        topics: Vec<String>,
    }

    /// Answers a [`MetadataRequest`].
    pub struct MetadataResponse {
        /// Live brokers. Before 0.8.2, only those that hold the topics below.
        brokers: Vec<Broker>,
        /// The topics.
        topics: Vec<TopicMetadata>,
    }

    /// One topic's partitions.
    pub struct TopicMetadata {
        /// The outcome for the topic.
        error: ErrorCode,
        /// The topic.
        name: String,
        /// Its partitions, in any order.
        partitions: Vec<PartitionMetadata>,
    }

    /// Where one partition lives.
    pub struct PartitionMetadata {
        /// [`ErrorCode::REPLICA_NOT_AVAILABLE`] leaves the leader valid.
        error: ErrorCode,
        /// The partition.
        partition: i32,
        /// The leader's broker id, or -1.
        leader: i32,
        /// The live replicas.
        replicas: Vec<i32>,
        /// The live replicas that are in sync. Can be stale.
        isr: Vec<i32>,
    }
}
