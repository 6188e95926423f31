//! Appending records with a single request, for a caller that reads back what became of it.

use kafka08_protocol::api::{ProducePartition, ProduceRequest};
use kafka08_protocol::{Codec, ErrorCode};

use super::NewRecord;
use super::records::{Format, Records};
use crate::connection::ConnectionKind;
use crate::hook::Action;
use crate::{Acks, Cluster, Error, TopicPartition};

#[doc(hidden)]
impl Cluster {
    /// Whether the partition's leader stores records' times, and whether it stores their headers.
    pub async fn keeps_times_and_headers(
        &self,
        partition: &TopicPartition,
    ) -> Result<(bool, bool), Error> {
        self.with_leader(partition, |leader| async move {
            let connection = self.connection(ConnectionKind::Calls, &leader).await?;
            let (format, _) = Format::of_broker(&connection.versions);
            Ok((format >= Format::Timestamps, format >= Format::Headers))
        })
        .await
    }

    /// Sends `records` to `partition`, whatever their own topic is, and waits for all in-sync replicas.
    /// The broker takes all or none. It is never retried, and after an error either may be the case.
    pub async fn append_once(
        &self,
        partition: &TopicPartition,
        records: &[NewRecord<'_>],
    ) -> Result<(), Error> {
        self.check_access(&Action::Write { topic: partition.topic.to_string() }).await?;
        let mut encoded =
            Records::new(records.iter().map(Format::needed_by).max().unwrap_or_default());
        records.iter().try_for_each(|record| encoded.push(record))?;
        let (encoded, leader) =
            (encoded.finish(Codec::None)?, self.with_leader(partition, async |it| Ok(it)).await?);
        let append = async {
            let mut connection =
                self.connection_for::<ProduceRequest>(ConnectionKind::Calls, &leader).await?;
            let set = encoded.for_broker(&leader, &connection.versions, Codec::None)?;
            let item = |partition, messages| ProducePartition { partition, messages };
            let request = ProduceRequest {
                transactional_id: None,
                acks: Acks::All as i16,
                timeout_ms: self.broker_timeout_ms(),
                topics: TopicPartition::request([(partition, set)], item),
            };
            let (_, version) = Format::of_broker(&connection.versions);
            let reply = connection.call_in(version, &request).await?;
            match partition.answer_in(&reply.topics, |it| it.partition)?.error {
                ErrorCode::NONE => Ok(()),
                code => Err(Error::partition(partition, code)),
            }
        };
        append.await.inspect_err(|_| self.forget_leaders(&partition.topic))
    }
}
