//! Requests between brokers. A client never sends them, but they appear in captures.

use super::Broker;
use crate::ErrorCode;
use crate::call::calls;
use crate::wire::structures;

calls! {
    4 LeaderAndIsr [0..=0] LeaderAndIsrRequest -> LeaderAndIsrResponse;
    5 StopReplica [0..=0] StopReplicaRequest -> StopReplicaResponse;
    6 UpdateMetadata [0..=0] UpdateMetadataRequest -> UpdateMetadataResponse;
    7 ControlledShutdown [0..=0] ControlledShutdownRequest -> ControlledShutdownResponse;
}

structures! {
    /// Tells a broker which partitions it leads and which it follows.
    pub struct LeaderAndIsrRequest {
        /// The sender's broker id.
        controller_id: i32,
        /// Rises with each new controller.
        controller_epoch: i32,
        /// The partitions that changed.
        partitions: Vec<PartitionState>,
        /// Their leaders.
        leaders: Vec<Broker>,
    }

    /// The controller's view of one partition.
    pub struct PartitionState {
        topic: String,
        partition: i32,
        /// The epoch of the controller that made this state.
        controller_epoch: i32,
        /// The leader's broker id; -1 for none, -2 while the topic is being deleted.
        leader: i32,
        /// Rises with each new leader.
        leader_epoch: i32,
        /// The replicas that are in sync.
        isr: Vec<i32>,
        /// The version of the partition's `state` node.
        zk_version: i32,
        /// All replicas.
        replicas: Vec<i32>,
    }

    /// Answers a [`LeaderAndIsrRequest`].
    pub struct LeaderAndIsrResponse {
        /// The outcome for the whole request.
        error: ErrorCode,
        /// The outcome for each partition.
        partitions: Vec<ReplicaOutcome>,
    }

    /// A broker's result for one of the replicas in a request from the controller.
    pub struct ReplicaOutcome {
        topic: String,
        partition: i32,
        error: ErrorCode,
    }

    /// Tells a broker to stop following partitions.
    pub struct StopReplicaRequest {
        /// The sender's broker id.
        controller_id: i32,
        /// Rises with each new controller.
        controller_epoch: i32,
        /// Whether to delete their logs too.
        delete: bool,
        partitions: Vec<Replica>,
    }

    /// A partition that a broker holds.
    pub struct Replica {
        topic: String,
        partition: i32,
    }

    /// Answers a [`StopReplicaRequest`].
    pub struct StopReplicaResponse {
        /// The outcome for the whole request.
        error: ErrorCode,
        /// The outcome for each partition.
        partitions: Vec<ReplicaOutcome>,
    }

    /// Fills the cache from which a broker answers Metadata.
    pub struct UpdateMetadataRequest {
        /// The sender's broker id.
        controller_id: i32,
        /// Rises with each new controller.
        controller_epoch: i32,
        /// The partitions that changed.
        partitions: Vec<PartitionState>,
        /// All live brokers.
        brokers: Vec<Broker>,
    }

    /// Answers an [`UpdateMetadataRequest`].
    pub struct UpdateMetadataResponse {
        error: ErrorCode,
    }

    /// Asks the controller to move leadership away from a broker that is stopping.
    pub struct ControlledShutdownRequest {
        /// The broker that is stopping.
        broker_id: i32,
    }

    /// Answers a [`ControlledShutdownRequest`].
    pub struct ControlledShutdownResponse {
        error: ErrorCode,
        /// The partitions that the broker still leads.
        remaining: Vec<Replica>,
    }
}
