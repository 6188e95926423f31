//! Telling what a broker is too old or too new for.
//!
//! Before 0.10 a broker cannot be asked its version, and it hangs up on a request that it does not
//! know, or with 0.9 stays silent. So these probes watch its behaviour. Each has a connection of
//! its own, changes nothing, and is made only when the answer matters.

use std::ops::RangeInclusive;
use std::sync::atomic::Ordering::Relaxed;

use kafka08_protocol::api::{
    CLIENT_REPLICA_ID, ConsumerMetadataRequest, FetchPartition, MetadataRequest,
    OffsetFetchRequestV1, OffsetsRequest, Topic,
};
use kafka08_protocol::newer::{ApiVersionsRequest, FetchRequestV4};
use kafka08_protocol::{ApiKey, BatchHeader, ErrorCode, batch_headers};
use tokio::time::timeout;

use super::{Cluster, ConnectionKind};
use crate::connection::Connection;
use crate::{Address, Error, Metadata, TopicPartition};

/// Enough for a few hundred transaction markers. The broker always sends the first batch whole.
const STORED_BATCHES_BYTES: i32 = 16 << 10;
const PROBE_GROUP: &str = "kafka08-version-probe";
/// Every version answers this.
const NOTHING: OffsetsRequest =
    OffsetsRequest { replica_id: CLIENT_REPLICA_ID, topics: Vec::new() };

/// The newest format in which a broker can store records, and so may have to convert from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LogFormat {
    /// Before 0.10: format 0, which it sends as stored.
    Unconverted,
    /// Kafka 0.10: format 1.
    Timestamps,
    /// From 0.11: format 2.
    RecordBatches,
}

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
                // Rule out a crash: a broker that hung up because it died would not answer now.
                self.connect_and_ping(broker).await?;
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
        if !self.0.brokers.has_leader_answered.load(Relaxed)
            && self.has_dropped_version_0(broker).await
        {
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

    /// The newest format in which `broker` can store records.
    pub(crate) async fn log_format(&self, broker: &Address) -> Result<LogFormat, Error> {
        let connection = Connection::open(broker, self.config()).await?;
        match fetch_versions(connection).await {
            Ok(Some(versions)) if versions.contains(&4) => Ok(LogFormat::RecordBatches),
            Ok(_) => Ok(LogFormat::Timestamps),
            Err(error) if error.is_hang_up() || matches!(error, Error::Timeout { .. }) => {
                // Rule out a crash or a freeze: such a broker would not answer now either.
                self.connect_and_ping(broker).await?;
                Ok(LogFormat::Unconverted)
            }
            Err(error) => Err(error),
        }
    }

    /// The first few record batches that `broker` stores from `offset`, markers among them.
    pub(crate) async fn stored_batches(
        &self,
        broker: &Address,
        of: &TopicPartition,
        offset: i64,
    ) -> Result<Vec<BatchHeader>, Error> {
        let (partition, max_bytes) = (of.partition, STORED_BATCHES_BYTES);
        let topics = Topic::group([(&*of.topic, FetchPartition { partition, offset, max_bytes })]);
        let request =
            FetchRequestV4 { replica_id: CLIENT_REPLICA_ID, max_bytes, topics, ..<_>::default() };
        let reply = self.call_on(ConnectionKind::Calls, broker, request).await?;
        let mut answers = Topic::flatten(&reply.topics);
        match answers.find(|(topic, answer)| (*topic, answer.partition) == (&*of.topic, partition))
        {
            Some((_, answer)) if answer.error.is_ok() => {
                Ok(batch_headers(answer.batches.as_bytes()).collect())
            }
            Some((_, answer)) => Err(Error::partition(of, answer.error)),
            None => Err(Error::partition(of, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)),
        }
    }

    async fn has_dropped_version_0(&self, broker: &Address) -> bool {
        let Ok(connection) = Connection::open(broker, self.config()).await else { return false };
        matches!(fetch_versions(connection).await, Ok(Some(versions)) if *versions.start() > 0)
    }

    async fn lacks_coordinators(&self, broker: &Address) -> bool {
        let Ok(mut connection) = self.connect_and_ping(broker).await else { return false };
        let asked = connection.call(ConsumerMetadataRequest { group: PROBE_GROUP.to_owned() });
        asked.await.is_err_and(|error| error.is_hang_up())
            && self.connect_and_ping(broker).await.is_ok()
    }

    /// A new connection on which `broker` has just answered.
    async fn connect_and_ping(&self, broker: &Address) -> Result<Connection, Error> {
        let mut connection = Connection::open(broker, self.config()).await?;
        connection.call(NOTHING).await?;
        Ok(connection)
    }

    /// Waits until `broker` has read all that it was [sent](Self::send_without_reply), or that fails.
    pub(crate) async fn ping(&self, broker: &Address) {
        let answer = self.call_on(ConnectionKind::WithoutReply, broker, NOTHING);
        let _ = timeout(self.config().connect_timeout, answer).await;
    }
}

/// The versions of Fetch that the broker serves.
async fn fetch_versions(mut connection: Connection) -> Result<Option<RangeInclusive<i16>>, Error> {
    Ok(connection.negotiate(ApiVersionsRequest).await?.versions_of(ApiKey::Fetch))
}
