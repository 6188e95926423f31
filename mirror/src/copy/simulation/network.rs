//! A process's view of one source and the target, through a faulty network.

use std::ops::Range;
use std::time::Duration;

use async_trait::async_trait;
use kafka08_client::{Error, Fingerprint, FingerprintCheck, Resource, TopicPartition};
use kafka08_protocol::{ErrorCode, RecordBatch};
use tokio::time::{Instant, sleep, timeout};

use super::broker::{Answer, Broker};
use super::source::Source;
use super::{SharedWorld, World};
use crate::clusters::Clusters;
use crate::copy::batch::TopicRules;
use crate::copy::resume::GroupPosition;
use crate::copy::{Interruption, Permit, Reply, TargetPartition, TargetTopics};
use crate::history::StoredHistory;
use crate::source_records::{Key, SourceRecords};
use crate::state::{Entry, SourceTopic, TopicState};
use crate::target::{PartitionEnd, TargetError, TargetTopic, TopicId};
use crate::target_records::TargetChunk;
use crate::topics::TimeRules;
use crate::{CopyError, History};

pub(super) const SOCKET_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(super) struct Network {
    pub(super) world: SharedWorld,
    pub(super) source: usize,
    pub(super) partition: TopicPartition,
    /// Whether its requests can fail. They always take some time.
    is_faulty: bool,
}

/// Reads the source as it is at each call.
pub(super) struct Records {
    network: Network,
    offsets: Range<i64>,
}

impl Network {
    pub(super) fn new(world: &SharedWorld, source: usize, is_faulty: bool) -> Self {
        Self { world: world.clone(), source, partition: TopicPartition::new("t", 0), is_faulty }
    }

    pub(super) fn group_position(&self) -> GroupPosition {
        GroupPosition { next: self.world.lock().sources[self.source].group_offset, last: None }
    }

    /// Sends a request at once. It arrives even if the process is killed, and its reply may be lost.
    async fn call<T: Send + 'static, F: Future<Output = Option<T>> + Send>(
        &self,
        is_faulty: bool,
        serve: impl FnOnce(SharedWorld) -> F + Send + 'static,
    ) -> Result<T, TargetError> {
        let world = self.world.clone();
        let (there, back, is_lost) = {
            let mut world = world.lock();
            (world.delay(is_faulty), world.delay(is_faulty), is_faulty && world.is_fault(12))
        };
        let exchange = tokio::spawn(async move {
            sleep(there).await;
            let reply = serve(world).await;
            sleep(back).await;
            reply.filter(|_| !is_lost)
        });
        let reply = timeout(SOCKET_TIMEOUT, exchange).await.ok().and_then(Result::unwrap);
        reply.ok_or(Error::NoBrokers.into())
    }

    /// A request that changes something.
    async fn change<T: Send + 'static>(
        &self,
        serve: impl FnOnce(&mut World) -> T + Send + 'static,
    ) -> Result<T, CopyError> {
        Ok(self.call(self.is_faulty, |world| async move { Some(serve(&mut world.lock())) }).await?)
    }

    /// A request that only reads. A member makes so many that it would never get to write if they
    /// failed as often as the others.
    async fn ask<T: Send + 'static>(
        &self,
        serve: impl FnOnce(&mut World) -> T + Send + 'static,
    ) -> Result<T, CopyError> {
        let is_faulty = self.is_faulty && self.world.lock().rng.u8(..3) == 0;
        Ok(self.call(is_faulty, |world| async move { Some(serve(&mut world.lock())) }).await?)
    }

    async fn ask_source<T: Send + 'static>(
        &self,
        serve: impl FnOnce(&Source) -> T + Send + 'static,
    ) -> Result<T, CopyError> {
        let source = self.source;
        self.ask(move |world| serve(&world.sources[source])).await
    }

    async fn ask_broker<T: Send + 'static>(
        &self,
        serve: impl FnOnce(&Broker) -> T + Send + 'static,
    ) -> Result<T, CopyError> {
        let answer = self.ask(|world| world.broker.as_ref().map(serve)).await?;
        answer.ok_or_else(|| self.error(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION))
    }

    fn error(&self, code: ErrorCode) -> CopyError {
        let resource = Resource::Partition(self.partition.clone());
        TargetError::from(resource.error(code)).into()
    }
}

#[async_trait]
impl TargetPartition for Network {
    fn partition(&self) -> &TopicPartition {
        &self.partition
    }

    async fn topic_id(&self, _: Duration) -> Result<Option<TopicId>, CopyError> {
        self.ask(|world| world.broker.as_ref().map(|broker| broker.id)).await
    }

    fn write_delay(&self) -> Option<Duration> {
        let until = self.world.lock().throttled_until;
        until.checked_duration_since(Instant::now()).filter(|delay| !delay.is_zero())
    }

    async fn end(&self) -> Result<i64, CopyError> {
        self.ask_broker(|broker| broker.held().end).await
    }

    async fn log_reaches(&self, offset: i64) -> Result<bool, CopyError> {
        self.ask_broker(move |broker| broker.log_end() > offset).await
    }

    async fn last_record(&self) -> Result<PartitionEnd, CopyError> {
        self.ask_broker(Broker::end).await
    }

    async fn append(&self, batch: RecordBatch, permit: Permit) -> Result<Reply, Interruption> {
        let connecting = self.world.lock().delay(self.is_faulty);
        sleep(connecting).await;
        if self.write_delay().is_some() {
            return Ok(Reply::Throttled);
        } else if !permit.is_valid() {
            return Err(Interruption::outdated("not sent"));
        }
        let answer = self.call(self.is_faulty, |world| async move {
            let (answer, leader, replication) = {
                let mut world = world.lock();
                let replication = world.delay(true);
                let broker = world.broker.as_mut()?;
                (broker.append(&batch), (broker.id, broker.leader_epoch), replication)
            };
            if let Answer::Written { end, .. } = answer {
                sleep(replication).await;
                let mut world = world.lock();
                let broker = world.broker.as_mut()?;
                ((broker.id, broker.leader_epoch) == leader).then(|| broker.replicate(end))?;
            }
            Some(answer)
        });
        Ok(match answer.await? {
            Answer::Written { has_time: true, .. } => Reply::PerhapsRepeated,
            Answer::Written { offset, .. } => Reply::Appended(offset as i64),
            Answer::TooLarge => Reply::TooLarge(Error::ProducerDropped.into()),
            Answer::OutOfOrder => Reply::OutOfSequence,
        })
    }

    async fn delete_before(&self, offset: i64) -> Result<(), CopyError> {
        let delete =
            move |it: &mut World| it.broker.as_mut().is_some_and(|it| it.delete_before(offset));
        let is_deleted = self.change(delete).await?;
        is_deleted.then_some(()).ok_or_else(|| self.error(ErrorCode::OFFSET_OUT_OF_RANGE))
    }
}

impl TargetTopics for Network {
    async fn prepare(&self, _: &TopicPartition) -> Result<TopicRules, CopyError> {
        let rules = self.ask(|world| world.create_topic().then_some(world.rules)).await?;
        rules.ok_or_else(|| self.error(ErrorCode::LEADER_NOT_AVAILABLE))
    }

    async fn keep_since(&self, _: &str, _: i64) -> Result<TimeRules, CopyError> {
        unreachable!("the simulated topic has no retention.ms")
    }
}

impl Clusters for Network {
    type Records = Records;

    async fn source_topic(&self, _: &str) -> Result<Option<SourceTopic>, CopyError> {
        self.ask_source(|source| Some(source.topic.clone())).await
    }

    async fn is_source_compacted(&self, _: &str) -> Result<bool, CopyError> {
        Ok(self.world.lock().is_compacted)
    }

    async fn source_offsets(&self, _: &TopicPartition) -> Result<Range<i64>, CopyError> {
        self.ask_source(|source| source.held.clone()).await
    }

    fn source_records(&self, _: &TopicPartition, offsets: Range<i64>) -> Records {
        Records { network: self.clone(), offsets }
    }

    async fn check_record(
        &self,
        _: &TopicPartition,
        record: Fingerprint,
    ) -> Result<FingerprintCheck, CopyError> {
        self.ask_source(move |source| source.check(record)).await
    }

    async fn read_history(&self, _: &TopicPartition) -> Result<StoredHistory, CopyError> {
        self.ask_source(|source| source.stored.clone()).await
    }

    async fn history_written_at(&self, _: &TopicPartition) -> Result<Option<i64>, CopyError> {
        self.ask_source(|source| source.history_zxid).await
    }

    async fn write_history(
        &self,
        _: &TopicPartition,
        history: &History,
        version: Option<i32>,
    ) -> Result<Option<i32>, CopyError> {
        let (source, history) = (self.source, History::from_json(&history.to_json()).unwrap());
        self.change(move |world| world.sources[source].write_history(history, version)).await
    }

    async fn topic_state(&self, _: &str) -> Result<TopicState, CopyError> {
        let Some(id) = self.topic_id(Duration::ZERO).await? else {
            return Ok(TopicState::default());
        };
        let entries = self.ask(|world| world.state.clone()).await?;
        Ok(TopicState::new(TargetTopic { id, partitions: 1 }, entries))
    }

    async fn add_to_state(&self, _: &str, entry: &Entry) -> Result<(), CopyError> {
        let entry = Entry::from_json(&entry.to_json()).unwrap();
        self.change(|world| world.state.push(entry)).await
    }

    async fn target_offsets(&self, _: &TopicPartition) -> Result<Range<i64>, CopyError> {
        self.ask_broker(Broker::held).await
    }

    async fn target_end(&self, _: &TopicPartition) -> Result<PartitionEnd, CopyError> {
        self.ask_broker(Broker::end).await
    }

    async fn read_target(
        &self,
        _: &TopicPartition,
        offsets: Range<i64>,
        _: usize,
    ) -> Result<TargetChunk, CopyError> {
        let end = offsets.end.min(offsets.start + self.world.lock().rng.i64(1..100));
        let chunk = self.ask_broker(move |broker| broker.read(offsets.start..end)).await?;
        chunk.ok_or_else(|| self.error(ErrorCode::OFFSET_OUT_OF_RANGE))
    }
}

impl SourceRecords for Records {
    async fn keyed_from(&mut self, offset: i64) -> Result<Option<(Fingerprint, Key)>, Error> {
        let Self { network, offsets } = self;
        let source = &network.world.lock().sources[network.source];
        if offset.max(offsets.start) < source.held.start.min(offsets.end) {
            offsets.start = source.held.start;
        }
        let unread = offset.max(offsets.start)..offsets.end;
        match source.records(unread.clone()).next() {
            Some((offset, (key, value))) => {
                let record = Fingerprint::of_parts(offset, key.as_deref(), Some(value));
                Ok(Some((
                    record,
                    Key { hash: Fingerprint::key_hash(key.as_deref()), is_tombstone: false },
                )))
            }
            None if unread.is_empty() || source.held.end >= unread.end => Ok(None),
            None => Err(Error::Withheld { partition: network.partition.clone(), offsets: unread }),
        }
    }

    fn first_held(&self) -> i64 {
        self.offsets.start
    }
}
