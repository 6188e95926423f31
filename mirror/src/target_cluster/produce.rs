//! Appending record batches.

use std::time::Duration;

use kafka08_client::hook::Action;
use kafka08_client::{Address, Operation, Resource, TopicPartition};
use kafka08_protocol::api::{ProducePartition, ProduceRequest, ProduceResponse};
use kafka08_protocol::{ErrorCode, RecordBatch};

use super::{Target, TargetError};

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
    /// While a quota delays the client, it is [`TargetError::Throttled`].
    /// Each call in progress has a connection of its own, so the caller must limit their number.
    #[doc(hidden)]
    pub async fn produce(
        &self,
        leader: &Address,
        batches: &[(TopicPartition, RecordBatch)],
        may_send: impl Fn() -> bool,
    ) -> Vec<Result<Appended, TargetError>> {
        let batches =
            &Vec::from_iter(batches.iter().map(|(to, it)| (self.partition_of(to), it.clone())));
        let reply = self.send(leader, batches, may_send).await;
        let outcome = |(partition, _): &(TopicPartition, _)| {
            let outcome =
                reply.as_ref().map_err(Clone::clone).and_then(|it| appended(it, partition));
            if outcome.as_ref().is_err_and(|error| !matches!(error, TargetError::Throttled)) {
                self.0.cluster.forget_leaders(&partition.topic);
            }
            outcome
        };
        batches.iter().map(outcome).collect()
    }

    /// For how long a quota of the partition's leader forbids the next [`produce`](Self::produce).
    pub(crate) fn write_delay(&self, partition: &TopicPartition) -> Option<Duration> {
        let leader = self.0.cluster.remembered_leader(&self.partition_of(partition))?;
        self.0.cluster.quota_delay::<ProduceRequest>(&leader)
    }

    async fn send(
        &self,
        leader: &Address,
        batches: &[(TopicPartition, RecordBatch)],
        may_send: impl Fn() -> bool,
    ) -> Result<ProduceResponse, TargetError> {
        let cluster = &self.0.cluster;
        for (to, _) in batches {
            cluster.check_access(&Action::Write { topic: to.topic.to_string() }).await?;
        }
        if cluster.quota_delay::<ProduceRequest>(leader).is_some() {
            return Err(TargetError::Throttled);
        }
        let batches = batches.iter().map(|(to, batch)| (to, batch.to_set()));
        let topics = TopicPartition::request(batches, |partition, messages| ProducePartition {
            partition,
            messages,
        });
        let (acks, timeout_ms) = (ALL_IN_SYNC_REPLICAS, cluster.broker_timeout_ms());
        let request = ProduceRequest { transactional_id: None, acks, timeout_ms, topics };
        cluster.call_now_if(leader, &request, may_send).await?.ok_or(TargetError::NotSent)
    }
}

fn appended(reply: &ProduceResponse, partition: &TopicPartition) -> Result<Appended, TargetError> {
    let produced = partition.answer_in(&reply.topics, |it| it.partition)?;
    if produced.error == ErrorCode::UNKNOWN_PRODUCER_ID {
        return Err(TargetError::ProducerForgotten { partition: partition.clone() });
    }
    let of_record = produced.record_errors.iter().find_map(|error| error.message.clone());
    let message = of_record.or_else(|| produced.message.clone());
    Resource::Partition(partition.clone()).check(Operation::Write, produced.error, message)?;
    Ok(Appended { base_offset: produced.offset, log_append_time: produced.log_append_time_ms })
}
