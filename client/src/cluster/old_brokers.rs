//! Telling the releases before 0.10 apart.
//!
//! Such a broker cannot be asked its version, and before 0.9 it hangs up on a request that it does
//! not know. So these probes watch its behaviour. Each has a connection of its own, changes nothing,
//! and is made only when the answer matters.

use kafka08_protocol::ErrorCode;
use kafka08_protocol::api::{ConsumerMetadataRequest, MetadataRequest, OffsetFetchRequest, Topic};

use super::Cluster;
use crate::connection::{Connection, ConnectionKind};
use crate::{Address, Error, Metadata, TopicPartition};

const PROBE_GROUP: &str = "kafka08-version-probe";

impl Cluster {
    /// Whether `broker`, which leads `partition`, is 0.8.0 or 0.8.1.
    pub(crate) async fn predates_0_8_2(
        &self,
        broker: &Address,
        partition: &TopicPartition,
    ) -> Result<bool, Error> {
        let versions = self.connection(ConnectionKind::Calls, broker).await?.versions.clone();
        if !versions.predates_0_10() {
            return Ok(false);
        } else if let Some(&is_old) = versions.predates_0_8_2.get() {
            return Ok(is_old);
        }
        let mut connection = Connection::open(broker, self.config()).await?;
        // Any version gives error 3 below for a partition of which it has not heard yet.
        let request =
            MetadataRequest { topics: vec![partition.topic.to_string()], ..<_>::default() };
        Metadata::new(connection.call(&request).await?).leader(partition)?;

        // 0.8.0 lacks this request. 0.8.1 takes it for version 0, which gives error 3 when no
        // offset is stored. Later brokers give no error, or name another as the coordinator.
        let topics = Topic::group([(&*partition.topic, partition.partition)]);
        let request = OffsetFetchRequest { group: PROBE_GROUP.to_owned(), topics };
        let is_old = match connection.call(&request).await {
            Ok(reply) => Topic::flatten(&reply.topics)
                .any(|(_, stored)| stored.error == ErrorCode::UNKNOWN_TOPIC_OR_PARTITION),
            Err(error) if error.is_hang_up() => {
                // Rule out a crash: a broker that hung up because it died would not answer now.
                self.connect_and_ping(broker).await?;
                true
            }
            Err(error) => return Err(error),
        };
        Ok(*versions.predates_0_8_2.get_or_init(|| is_old))
    }

    /// `error`, or if a broker hung up because it has no coordinators, an error that says so.
    pub(super) async fn explain_missing_coordinator(&self, error: Error) -> Error {
        let broker = match &error {
            Error::Connection { broker, .. } if error.is_hang_up() => broker.clone(),
            _ => return error,
        };
        let lacks_coordinators = async {
            let mut connection = self.connect_and_ping(&broker).await.ok()?;
            let request = ConsumerMetadataRequest { group: PROBE_GROUP.to_owned(), key_type: 0 };
            connection.call(&request).await.err().filter(Error::is_hang_up)?;
            self.connect_and_ping(&broker).await.ok()
        };
        match lacks_coordinators.await {
            Some(_) => {
                Error::BrokerTooOld { broker, feature: "offsets.storage=kafka", needs: "0.8.2" }
            }
            None => error,
        }
    }

    /// A new connection on which `broker` has just answered.
    async fn connect_and_ping(&self, broker: &Address) -> Result<Connection, Error> {
        let mut connection = Connection::open(broker, self.config()).await?;
        connection.ping().await?;
        Ok(connection)
    }
}
