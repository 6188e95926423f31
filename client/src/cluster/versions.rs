//! Telling what a broker is too old or too new for.
//!
//! Before 0.10 a broker cannot be asked its version, and it hangs up on a request that it does not
//! know, or with 0.9 stays silent. So these probes watch its behaviour. Each has a connection of
//! its own, changes nothing, and is made only when the answer matters.

use std::sync::atomic::Ordering::Relaxed;

use bytes::Buf;
use kafka08_protocol::api::{
    CLIENT_REPLICA_ID, ConsumerMetadataRequest, MetadataRequest, OffsetFetchRequestV1,
    OffsetsRequest, Topic,
};
use kafka08_protocol::{ApiKey, ErrorCode};
use tokio::time::timeout;

use super::{Cluster, Lane};
use crate::connection::Connection;
use crate::{Address, Error, Metadata, TopicPartition};

const API_VERSIONS_KEY: i16 = 18;
const PROBE_GROUP: &str = "kafka08-version-probe";
/// Every version answers this.
const NOTHING: OffsetsRequest =
    OffsetsRequest { replica_id: CLIENT_REPLICA_ID, topics: Vec::new() };

impl Cluster {
    /// Whether `broker`, which leads `partition`, is 0.8.0 or 0.8.1. The answer is kept until the
    /// next reconnection, since that may follow an upgrade.
    pub(crate) async fn predates_0_8_2(
        &self,
        broker: &Address,
        partition: &TopicPartition,
    ) -> Result<bool, Error> {
        if let Some(&is_old) = self.0.predates_0_8_2.lock().get(broker) {
            return Ok(is_old);
        }
        let mut connection = Connection::open(broker, self.config()).await?;
        // Any version gives error 3 below for a partition of which it has not heard yet.
        let topics = vec![partition.topic.to_string()];
        Metadata::new(connection.call(MetadataRequest { topics }).await?).leader(partition)?;

        // 0.8.0 lacks this request. 0.8.1 takes it for version 0, which gives error 3 when no
        // offset is stored. Later brokers give no error, or name another as the coordinator.
        let topics = Topic::group([(&*partition.topic, partition.partition)]);
        let request = OffsetFetchRequestV1 { group: PROBE_GROUP.to_owned(), topics };
        let is_old = match connection.call(request).await {
            Ok(reply) => Topic::flatten(&reply.topics)
                .any(|(_, stored)| stored.error == ErrorCode::UNKNOWN_TOPIC_OR_PARTITION),
            Err(error) if error.is_hang_up() => {
                // One that was dying just then would not answer now.
                self.answering(broker).await?;
                true
            }
            Err(error) => return Err(error),
        };
        self.0.predates_0_8_2.lock().insert(broker.clone(), is_old);
        Ok(is_old)
    }

    /// `error`, or if `broker` hung up because of its version, an error that says so.
    pub(crate) async fn explain(&self, broker: &Address, api: ApiKey, error: Error) -> Error {
        if !error.is_hang_up() {
            return error;
        }
        if !self.0.has_served.load(Relaxed) && self.has_dropped_version_0(broker).await {
            return Error::BrokerTooNew { broker: broker.clone() };
        }
        if api == ApiKey::ConsumerMetadata && self.lacks_coordinators(broker).await {
            return Error::BrokerTooOld {
                broker: broker.clone(),
                feature: "offsets.storage=kafka",
            };
        }
        error
    }

    /// Whether the leader of `partition` is 0.10 or later, and so may convert records for us.
    pub(crate) async fn converts(&self, partition: &TopicPartition) -> bool {
        let ask =
            async { self.api_versions(&self.recent_metadata().await?.leader(partition)?).await };
        ask.await.is_ok()
    }

    async fn has_dropped_version_0(&self, broker: &Address) -> bool {
        let reply = self.api_versions(broker).await;
        reply.is_ok_and(|reply| oldest_version(&reply, ApiKey::Fetch) > Some(0))
    }

    async fn api_versions(&self, broker: &Address) -> Result<Vec<u8>, Error> {
        Connection::open(broker, self.config()).await?.call_raw(API_VERSIONS_KEY, b"").await
    }

    async fn lacks_coordinators(&self, broker: &Address) -> bool {
        let Ok(mut connection) = self.answering(broker).await else { return false };
        let asked = connection.call(ConsumerMetadataRequest { group: PROBE_GROUP.to_owned() });
        asked.await.is_err_and(|error| error.is_hang_up()) && self.answering(broker).await.is_ok()
    }

    /// A new connection on which `broker` has just answered.
    async fn answering(&self, broker: &Address) -> Result<Connection, Error> {
        let mut connection = Connection::open(broker, self.config()).await?;
        connection.call(NOTHING).await?;
        Ok(connection)
    }

    /// Waits until `broker` has read all that it was [told](Self::tell), or that fails.
    pub(crate) async fn ping(&self, broker: &Address) {
        let answer = self.call_on(Lane::Unanswered, broker, NOTHING);
        let _ = timeout(self.config().connect_timeout, answer).await;
    }
}

/// Reads an ApiVersions reply: `error i16, [key i16, oldest i16, newest i16]`.
fn oldest_version(reply: &[u8], api: ApiKey) -> Option<i16> {
    let mut rows = reply.get(6..)?.chunks_exact(6);
    rows.find_map(|mut row| (row.get_i16() == api as i16).then(|| row.get_i16()))
}
