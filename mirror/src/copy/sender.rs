//! The real target: the batches of all partitions that a broker leads, joined into Produce requests.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use kafka08_client::hook::Action;
use kafka08_client::{Address, TopicPartition};
use kafka08_protocol::{ErrorCode, RecordBatch};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc, oneshot};

use super::{Interruption, Permit, Reply, TargetPartition};
use crate::CopyError;
use crate::shared_lookup::ago;
use crate::target::{Appended, PartitionEnd, Target, TargetError, TopicId};

/// A broker serves one request of a connection at a time, and answers a Produce only once its
/// followers have the records. So several connections are needed to keep it busy.
const REQUESTS_PER_BROKER: usize = 4;
/// A request takes no further batch once it has this size.
const REQUEST_BYTES: usize = 2 << 20;

/// Sends the batches of any number of partitions. Its tasks end when the last clone is dropped.
#[derive(Clone, Debug)]
pub(crate) struct Sender {
    pub(crate) target: Target,
    /// Each queue holds at most one live batch for each partition.
    brokers: Arc<Mutex<HashMap<Address, mpsc::UnboundedSender<Waiting>>>>,
}

/// One partition of a [`Sender`]'s cluster.
#[derive(Debug)]
pub(crate) struct RealTargetPartition {
    sender: Sender,
    partition: TopicPartition,
}

struct Waiting {
    partition: TopicPartition,
    batch: RecordBatch,
    permit: Permit,
    reply: oneshot::Sender<Result<Appended, TargetError>>,
}

impl Sender {
    pub(crate) fn new(target: Target) -> Self {
        Self { target, brokers: Arc::default() }
    }

    pub(crate) fn partition(&self, partition: TopicPartition) -> RealTargetPartition {
        RealTargetPartition { sender: self.clone(), partition }
    }

    fn enqueue(&self, leader: Address, waiting: Waiting) {
        let mut brokers = self.brokers.lock();
        let queue = brokers.entry(leader).or_insert_with_key(|leader| {
            let (queue, waiting) = mpsc::unbounded_channel();
            tokio::spawn(send_to_broker(self.target.clone(), leader.clone(), waiting));
            queue
        });
        // If the task is gone, so is the reply's sender, which the caller notices.
        let _ = queue.send(waiting);
    }
}

async fn send_to_broker(
    target: Target,
    broker: Address,
    mut queue: mpsc::UnboundedReceiver<Waiting>,
) {
    let requests = Arc::new(Semaphore::new(REQUESTS_PER_BROKER));
    while let Ok(slot) = requests.clone().acquire_owned().await
        && let Some(first) = queue.recv().await
    {
        let (mut joined, mut bytes, mut next) = (Vec::<Waiting>::new(), 0, Some(first));
        while let Some(waiting) = next {
            if !waiting.reply.is_closed() && waiting.permit.is_valid() {
                // An earlier batch of the partition is from a claim that has ended since.
                joined.retain(|earlier| earlier.partition != waiting.partition);
                bytes += waiting.batch.len();
                joined.push(waiting);
            }
            next = (bytes < REQUEST_BYTES).then(|| queue.try_recv().ok()).flatten();
        }
        if !joined.is_empty() {
            let (target, broker) = (target.clone(), broker.clone());
            tokio::spawn(async move {
                produce(&target, &broker, joined).await;
                drop(slot);
            });
        }
    }
}

async fn produce(target: &Target, broker: &Address, joined: Vec<Waiting>) {
    let batches = Vec::from_iter(joined.iter().map(|it| (it.partition.clone(), it.batch.clone())));
    let may_send = || joined.iter().all(|waiting| waiting.permit.is_valid());
    let replies = target.produce(broker, &batches, may_send).await;
    for (waiting, reply) in joined.into_iter().zip(replies) {
        let _ = waiting.reply.send(reply);
    }
}

#[async_trait]
impl TargetPartition for RealTargetPartition {
    fn partition(&self) -> &TopicPartition {
        &self.partition
    }

    async fn topic_id(&self, max_age: Duration) -> Result<Option<TopicId>, CopyError> {
        let topic = self.sender.target.topic(&self.partition.topic, ago(max_age)).await?;
        Ok(topic.map(|topic| topic.id))
    }

    fn write_delay(&self) -> Option<Duration> {
        self.sender.target.write_delay(&self.partition)
    }

    async fn end(&self) -> Result<i64, CopyError> {
        Ok(self.sender.target.end_offset(&self.partition).await?)
    }

    async fn log_reaches(&self, offset: i64) -> Result<bool, CopyError> {
        Ok(self.sender.target.log_reaches(&self.partition, offset).await?)
    }

    async fn last_record(&self) -> Result<PartitionEnd, CopyError> {
        Ok(self.sender.target.last_record(&self.partition).await?)
    }

    async fn append(&self, batch: RecordBatch, permit: Permit) -> Result<Reply, Interruption> {
        // A denial in the joined request would fail the other topics' batches too.
        let write = Action::Write { topic: self.partition.topic.to_string() };
        self.sender.target.check_access(&write).await?;
        let leader = self.sender.target.leader(&self.partition).await?;
        let (partition, (reply, replied)) = (self.partition.clone(), oneshot::channel());
        self.sender.enqueue(leader, Waiting { partition, batch, permit, reply });
        let not_sent = |_| Interruption::outdated("a batch could not be sent in time");
        match replied.await.map_err(not_sent)? {
            // A repeat is answered with the time of the batch that it repeats. A new batch is
            // answered with a time only on a topic with message.timestamp.type=LogAppendTime.
            Ok(Appended { log_append_time: Some(_), .. }) => Ok(Reply::PerhapsRepeated),
            Ok(Appended { base_offset, .. }) => Ok(Reply::Appended(base_offset)),
            Err(TargetError::Throttled) => Ok(Reply::Throttled),
            Err(error) => match error.code() {
                Some(ErrorCode::MESSAGE_SIZE_TOO_LARGE | ErrorCode::MESSAGE_SET_SIZE_TOO_LARGE) => {
                    Ok(Reply::TooLarge(error))
                }
                Some(
                    ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER | ErrorCode::DUPLICATE_SEQUENCE_NUMBER,
                ) => Ok(Reply::OutOfSequence),
                _ => Err(error.into()),
            },
        }
    }

    async fn delete_before(&self, offset: i64) -> Result<(), CopyError> {
        Ok(self.sender.target.delete_records(&self.partition, offset).await.map(drop)?)
    }
}
