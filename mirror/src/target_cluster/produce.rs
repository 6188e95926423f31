//! Appending and deleting records.

use std::time::Duration;

use kafka08_client::hook::Action;
use kafka08_client::{Address, TopicPartition};
use kafka08_protocol::RecordBatch;
use kafka08_protocol::newer::api::{
    DeleteRecordsPartition, DeleteRecordsRequest, ProducePartition, ProduceRequest, ProduceResponse,
};

use super::by_topic::{by_topic, item_for};
use super::{Operation, Resource, Target, TargetError};

const ALL_IN_SYNC_REPLICAS: i16 = -1;

/// A batch that all in-sync replicas have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Appended {
    /// The offset of its first record.
    pub base_offset: i64,
    /// The time in the reply, in milliseconds since the epoch, if it has one.
    pub log_append_time: Option<i64>,
}

impl Target {
    /// Sends one request with `batches` to `leader`, and returns an outcome for each, in order.
    /// A partition may have only one batch. If the hook denies one, none is sent.
    ///
    /// It is never retried, and after an error a batch may have been appended or not. `may_send` is
    /// asked when a connection is ready; if it says no, the outcome is [`TargetError::NotSent`].
    /// While [a quota delays the client](Self::write_delay), it is [`TargetError::Throttled`].
    /// Each call in progress has a connection of its own, so the caller must limit their number.
    pub async fn produce(
        &self,
        leader: &Address,
        batches: &[(TopicPartition, RecordBatch)],
        may_send: impl Fn() -> bool,
    ) -> Vec<Result<Appended, TargetError>> {
        for (to, _) in batches {
            if let Err(error) = self.check_access(write(to)).await {
                return vec![Err(error); batches.len()];
            }
        }
        let topics = by_topic(batches.iter().map(|(to, batch)| {
            (to, ProducePartition { partition: to.partition, batch: batch.as_bytes().clone() })
        }));
        let (acks, timeout_ms) = (ALL_IN_SYNC_REPLICAS, self.broker_timeout_ms());
        let request = ProduceRequest { transactional_id: None, acks, timeout_ms, topics };
        let reply = self.0.connections.call_if(leader, &request, may_send).await;
        let outcome = |(partition, _): &(TopicPartition, _)| {
            let outcome =
                reply.as_ref().map_err(Clone::clone).and_then(|it| appended(it, partition));
            if outcome.as_ref().is_err_and(|error| !matches!(error, TargetError::Throttled)) {
                self.0.leaders.forget(&partition.topic);
            }
            outcome
        };
        batches.iter().map(outcome).collect()
    }

    /// For how long a quota of the partition's leader forbids the next [`produce`](Self::produce).
    pub fn write_delay(&self, partition: &TopicPartition) -> Option<Duration> {
        self.0.connections.throttled_for::<ProduceRequest>(&self.0.leaders.get(partition)?)
    }

    /// Deletes the records below the offset `before`, and returns the partition's first offset.
    pub async fn delete_records(
        &self,
        partition: &TopicPartition,
        before: i64,
    ) -> Result<i64, TargetError> {
        self.check_access(write(partition)).await?;
        let item = DeleteRecordsPartition { partition: partition.partition, offset: before };
        let (topics, timeout_ms) = (by_topic([(partition, item)]), self.broker_timeout_ms());
        let request = &DeleteRecordsRequest { topics, timeout_ms };
        self.with_leader(partition, |leader| async move {
            let reply = self.0.connections.call(&leader, request).await?;
            let deleted = item_for(partition, &reply.topics, |it| it.partition)?;
            Resource::Partition(partition.clone()).check(Operation::Delete, deleted.error, None)?;
            Ok(deleted.low_watermark)
        })
        .await
    }
}

fn write(to: &TopicPartition) -> Action {
    Action::Write { topic: to.topic.to_string() }
}

fn appended(reply: &ProduceResponse, partition: &TopicPartition) -> Result<Appended, TargetError> {
    let produced = item_for(partition, &reply.topics, |it| it.partition)?;
    let of_record = produced.record_errors.iter().find_map(|error| error.message.clone());
    let message = of_record.or_else(|| produced.message.clone());
    Resource::Partition(partition.clone()).check(Operation::Write, produced.error, message)?;
    let log_append_time = Some(produced.log_append_time_ms).filter(|time| *time >= 0);
    Ok(Appended { base_offset: produced.base_offset, log_append_time })
}
