//! Noticing a cluster that no longer takes the requests of Kafka 0.8.

use kafka08::client::{Cluster, Error};
use kafka08::protocol::api::{CLIENT_REPLICA_ID, OffsetsRequest};
use tokio::time::timeout;

use crate::failure::Outcome;

/// Kafka 4 still answers a producer's request for metadata, and may create the topic with a number
/// of partitions that a mirror then refuses. So this first sends an empty request of a kind that
/// Kafka 4 has dropped. Any other failure is left for the producer to meet and report.
pub(super) async fn refuse_current_cluster(cluster: &Cluster) -> Outcome {
    let nothing = OffsetsRequest { replica_id: CLIENT_REPLICA_ID, ..<_>::default() };
    match timeout(cluster.config().connect_timeout / 4, cluster.call_any(nothing)).await {
        Ok(Err(error @ Error::BrokerTooNew { .. })) => Err(error.into()),
        _ => Ok(()),
    }
}
