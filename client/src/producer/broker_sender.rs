//! The task that sends batches to one broker. All waiting batches share one Produce request.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures::future::join_all;
use kafka08_protocol::api::{ProducePartition, ProduceRequest, Topic};
use kafka08_protocol::{Codec, ErrorCode};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout};

use super::records::{Encoded, Format};
use super::{Acks, Shared};
use crate::connection::ConnectionKind;
use crate::{Address, Error, TopicPartition};

/// A request takes no further batch once it has this much.
const REQUEST_BYTES: usize = 4 << 20;
/// However short the other timeouts are, a busy broker gets this long to answer.
const MIN_ATTEMPT_TIMEOUT: Duration = Duration::from_secs(5);

type FirstOffset = Result<Option<i64>, Error>;

/// One partition's batch.
pub(super) struct EncodedBatch {
    pub(super) partition: TopicPartition,
    pub(super) records: Encoded,
    pub(super) is_replicated: bool,
}

/// The handle of one broker's task.
pub(super) struct BrokerSender {
    sender: mpsc::UnboundedSender<QueuedBatch>,
    last_partition: TopicPartition,
}

/// Counts the requests with `acks=0`, and how many of them the brokers have had time to read.
#[derive(Default)]
pub(super) struct UnconfirmedSends {
    sent: AtomicU64,
    confirmed: AtomicU64,
}

/// A batch that waits for the broker's task. Each partition has at most one, which bounds the
/// channel.
struct QueuedBatch {
    batch: EncodedBatch,
    result_sender: oneshot::Sender<FirstOffset>,
}

impl Shared {
    /// Sends `batch` once, and returns the offset of its first record.
    pub(super) async fn dispatch(
        self: &Arc<Self>,
        leader: Address,
        batch: EncodedBatch,
    ) -> FirstOffset {
        let (result_sender, outcome) = oneshot::channel();
        let partition = batch.partition.clone();
        let start = |leader: &Address| {
            let (sender, batches) = mpsc::unbounded_channel();
            self.runtime.spawn(self.clone().send_queued(leader.clone(), batches));
            BrokerSender { sender, last_partition: partition.clone() }
        };
        {
            let mut broker_senders = self.broker_senders.lock();
            let broker_sender = broker_senders.entry(leader.clone()).or_insert_with_key(start);
            broker_sender.last_partition = partition;
            // If the task has ended, this drops the result's sender, which is reported below.
            let _ = broker_sender.sender.send(QueuedBatch { batch, result_sender });
        }
        outcome.await.map_err(|_| self.task_ended(format!("sends batches to broker {leader}")))?
    }

    /// With `acks=0`, waits until the brokers have read what was sent. Kafka 0.9 drops what it has
    /// not yet read of a connection that is closed. Returns whether a leader was replaced instead.
    pub(super) async fn confirm_sends(&self) -> Result<bool, Error> {
        let sent = self.unconfirmed_sends.sent.load(SeqCst);
        if self.unconfirmed_sends.confirmed.load(SeqCst) >= sent {
            return Ok(false);
        }
        let ping = |(broker, broker_sender): (&Address, &BrokerSender)| {
            let (cluster, broker) = (self.cluster.clone(), broker.clone());
            let led = [broker_sender.last_partition.clone()];
            // In a task, since a ping that is cancelled closes the connection.
            self.runtime.spawn(async move {
                let kind = ConnectionKind::WithoutReply;
                let ping = async { cluster.connection(kind, &broker).await?.ping().await };
                let ping = timeout(cluster.config().connect_timeout, ping);
                cluster.while_leader(&broker, &led, ping).await.map(drop)
            })
        };
        let pings: Vec<_> = self.broker_senders.lock().iter().map(ping).collect();
        let answers: Option<Vec<_>> = join_all(pings).await.into_iter().map(Result::ok).collect();
        let ended = || self.task_ended("waits for a broker to read what was sent".to_owned());
        let answers = answers.ok_or_else(ended)?;
        self.unconfirmed_sends.confirmed.fetch_max(sent, SeqCst);
        Ok(answers.contains(&None))
    }

    async fn send_queued(
        self: Arc<Self>,
        broker: Address,
        mut queue: mpsc::UnboundedReceiver<QueuedBatch>,
    ) {
        while let Some(first) = queue.recv().await {
            let mut bytes = first.batch.records.set.len();
            let mut batches = vec![first];
            while bytes < REQUEST_BYTES
                && let Ok(queued) = queue.try_recv()
            {
                bytes += queued.batch.records.set.len();
                batches.push(queued);
            }
            let mut outcomes = self.produce(&broker, &batches).await;
            for QueuedBatch { batch: EncodedBatch { partition, .. }, result_sender } in batches {
                let unanswered = || Err(Error::unanswered(&partition));
                let _ = result_sender.send(match &mut outcomes {
                    Ok(outcomes) => outcomes.remove(&partition).unwrap_or_else(unanswered),
                    Err(error) => Err(error.clone()),
                });
            }
        }
    }

    async fn produce(
        &self,
        broker: &Address,
        batches: &[QueuedBatch],
    ) -> Result<HashMap<TopicPartition, FirstOffset>, Error> {
        let encoded = || batches.iter().map(|queued| &queued.batch);
        let partitions: Vec<_> = encoded().map(|batch| batch.partition.clone()).collect();
        // Check the version first. An old broker rejects lz4 without giving a reason, and with
        // `acks=0` without any reply.
        if self.config.codec == Codec::Lz4 && self.predates_0_8_2(broker, &partitions[0]).await? {
            let feature = "compression.codec=lz4";
            return Err(Error::BrokerTooOld { broker: broker.clone(), feature, needs: "0.8.2" });
        }
        let mut outcomes = HashMap::new();
        let exchange = async {
            let mut connection = match self.config.acks {
                Acks::None => self.cluster.connection_without_reply(broker).await?,
                _ => {
                    self.cluster
                        .connection_for::<ProduceRequest>(ConnectionKind::Calls, broker)
                        .await?
                }
            };
            let (format, version) = Format::of_broker(&connection.versions);
            self.note_format(format);
            let mut sets = Vec::new();
            for EncodedBatch { partition, records, .. } in encoded() {
                let set = records.for_broker(broker, &connection.versions, self.config.codec);
                let (topic, number) = (&*partition.topic, partition.partition);
                let add =
                    |messages| sets.push((topic, ProducePartition { partition: number, messages }));
                let outcome = set.map(add).map(|()| None);
                if outcome.is_err() || self.config.acks == Acks::None {
                    outcomes.insert(partition.clone(), outcome);
                }
            }
            let request = ProduceRequest {
                transactional_id: None,
                acks: self.config.acks as i16,
                timeout_ms: self.config.request_timeout.as_millis().try_into().unwrap_or(i32::MAX),
                topics: Topic::group(sets),
            };
            if request.topics.is_empty() {
                return Ok(None);
            } else if self.config.acks == Acks::None {
                connection.send_only(version, &request).await?;
                self.unconfirmed_sends.sent.fetch_add(1, SeqCst);
                return Ok(None);
            }
            connection.set_timeout(self.attempt_timeout());
            connection.call_in(version, &request).await.map(Some)
        };
        let Some(reply) = self.while_leader(broker, &partitions, exchange).await? else {
            return Ok(outcomes);
        };
        self.cluster.note_leader_answered();
        let answers = || Topic::flatten(&reply.topics);
        outcomes.extend(answers().map(|(topic, answer)| {
            let partition = TopicPartition::new(topic, answer.partition);
            let outcome = match answer.error {
                ErrorCode::NONE => Ok(Some(answer.offset)),
                code => Err(Error::partition(&partition, code)),
            };
            (partition, outcome)
        }));
        // A broker waits for replicas unless it knows that every partition in the request has only
        // one.
        let has_waited = self.config.acks == Acks::All
            && (encoded().any(|batch| batch.is_replicated)
                || answers().any(|(_, it)| it.error == ErrorCode::UNKNOWN_TOPIC_OR_PARTITION));
        if has_waited {
            self.correct_offsets(broker, batches, &mut outcomes).await;
        }
        Ok(outcomes)
    }

    /// How long a leader may stay silent during one attempt. It is half of `delivery.timeout.ms`,
    /// which leaves time for another attempt, unless the leader may rightly take longer than that
    /// to wait for its replicas.
    fn attempt_timeout(&self) -> Duration {
        let for_replicas = self.config.request_timeout * 3 / 2;
        let wanted = (self.config.delivery_timeout / 2).max(for_replicas).max(MIN_ATTEMPT_TIMEOUT);
        wanted.min(self.cluster.config().socket_timeout)
    }

    /// Makes `request` to `broker`, and times out early if that loses one of `partitions`.
    async fn while_leader<T>(
        &self,
        broker: &Address,
        partitions: &[TopicPartition],
        request: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let started = Instant::now();
        self.cluster.while_leader(broker, partitions, request).await.unwrap_or_else(|| {
            let after = Duration::from_secs(started.elapsed().as_secs());
            Err(Error::Timeout { broker: broker.clone(), after })
        })
    }

    async fn predates_0_8_2(&self, broker: &Address, led: &TopicPartition) -> Result<bool, Error> {
        let probe = self.cluster.predates_0_8_2(broker, led);
        self.while_leader(broker, std::slice::from_ref(led), probe).await
    }

    /// Before 0.8.2, a broker that has waited for replicas names the offset after each batch.
    async fn correct_offsets(
        &self,
        broker: &Address,
        batches: &[QueuedBatch],
        outcomes: &mut HashMap<TopicPartition, FirstOffset>,
    ) {
        let mut is_old = None;
        for QueuedBatch { batch, .. } in batches {
            let Some(Ok(offset)) = outcomes.get_mut(&batch.partition) else { continue };
            if is_old.is_none() {
                is_old = Some(self.predates_0_8_2(broker, &batch.partition).await);
            }
            *offset = match is_old {
                Some(Ok(false)) => *offset,
                Some(Ok(true)) => offset.map(|end| end.saturating_sub(batch.records.count as i64)),
                // The records are written all the same, and must not be sent again.
                _ => None,
            };
        }
    }
}
