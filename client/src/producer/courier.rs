//! The task that carries batches to one broker, all that are waiting in one request.

use std::collections::HashMap;
use std::sync::Arc;

use kafka08_protocol::api::{ProducePartition, ProduceRequest, Topic};
use kafka08_protocol::{ErrorCode, MessageSet};
use tokio::sync::{mpsc, oneshot};

use super::{Acks, Shared};
use crate::{Address, Error, TopicPartition};

/// A request takes no further batch once it has this much.
const REQUEST_BYTES: usize = 4 << 20;

type FirstOffset = Result<Option<i64>, Error>;

/// One partition's batch. A partition has at most one under way, which bounds the channel.
pub(super) struct Parcel {
    partition: TopicPartition,
    set: MessageSet,
    receipt: oneshot::Sender<FirstOffset>,
}

impl Shared {
    /// Sends `set` once, and returns the offset of its first record.
    pub(super) async fn dispatch(
        self: &Arc<Self>,
        leader: Address,
        partition: TopicPartition,
        set: MessageSet,
    ) -> FirstOffset {
        let (receipt, outcome) = oneshot::channel();
        let start = |leader: &Address| {
            let (sender, parcels) = mpsc::unbounded_channel();
            self.spawn(self.clone().carry(leader.clone(), parcels));
            sender
        };
        let parcel = Parcel { partition, set, receipt };
        let _ = self.couriers.lock().entry(leader).or_insert_with_key(start).send(parcel);
        outcome.await.map_err(|_| Error::ProducerDropped)?
    }

    async fn carry(self: Arc<Self>, broker: Address, mut queue: mpsc::UnboundedReceiver<Parcel>) {
        while let Some(first) = queue.recv().await {
            let mut bytes = first.set.len();
            let mut parcels = vec![first];
            while bytes < REQUEST_BYTES
                && let Ok(parcel) = queue.try_recv()
            {
                bytes += parcel.set.len();
                parcels.push(parcel);
            }
            let mut outcomes = self.produce(&broker, &parcels).await;
            for Parcel { partition, receipt, .. } in parcels {
                let unanswered =
                    || Err(Error::partition(&partition, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION));
                let _ = receipt.send(match &mut outcomes {
                    Ok(outcomes) => outcomes.remove(&partition).unwrap_or_else(unanswered),
                    Err(error) => Err(error.clone()),
                });
            }
        }
    }

    async fn produce(
        &self,
        broker: &Address,
        parcels: &[Parcel],
    ) -> Result<HashMap<TopicPartition, FirstOffset>, Error> {
        let request = ProduceRequest {
            acks: self.config.acks as i16,
            timeout_ms: self.config.request_timeout.as_millis().try_into().unwrap_or(i32::MAX),
            topics: Topic::group(parcels.iter().map(|Parcel { partition, set, .. }| {
                let messages = set.clone();
                (&*partition.topic, ProducePartition { partition: partition.partition, messages })
            })),
        };
        if self.config.acks == Acks::None {
            self.cluster.tell(broker, request.into()).await?;
            return Ok(parcels.iter().map(|parcel| (parcel.partition.clone(), Ok(None))).collect());
        }
        let reply = self.cluster.call(broker, request).await?;
        self.cluster.note_served();
        let outcomes = Topic::flatten(&reply.topics).map(|(topic, answer)| {
            let partition = TopicPartition::new(topic, answer.partition);
            let outcome = match answer.error {
                ErrorCode::NONE => Ok(Some(answer.offset)),
                code => Err(Error::partition(&partition, code)),
            };
            (partition, outcome)
        });
        Ok(outcomes.collect())
    }
}
