//! The permission to write one topic, and the choice of a partition for each of its records.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;

use super::delivery::BatchOutcome;
use super::partition_sender::PartitionSender;
use super::records::Format;
use super::{Delivery, NewRecord, Shared};
use crate::cluster::TopicLeaders;
use crate::hook::Action;
use crate::settings::SettingError;
use crate::{Error, TopicPartition};

const NO_PARTITIONER: &str = "none is set that could place a record with a key. That is so when \
    partitioner.class is a class of your own, or when a Scala producer's key.serializer.class is not \
    StringEncoder. Set partitioner to one that agrees with the topic's other producers, such as \
    murmur2, string or bytes, or name each record's partition";

pub(super) struct TopicWriter {
    pub(super) leaders: Arc<TopicLeaders>,
    shared: Arc<Shared>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Until when records may be queued without asking the hook again or refreshing the metadata.
    prepared_until: Option<Instant>,
    senders: BTreeMap<i32, Arc<PartitionSender>>,
    /// Where records with no key go, and how many bytes have gone there.
    sticky: Option<(i32, usize)>,
}

impl TopicWriter {
    pub(super) fn new(name: &str, shared: Arc<Shared>) -> Arc<Self> {
        Arc::new(Self {
            leaders: shared.cluster.topic_leaders(name),
            shared,
            state: Mutex::default(),
        })
    }

    /// Makes sure that writing is allowed, and that the partitions are known.
    pub(super) async fn prepare(&self) -> Result<(), Error> {
        let (prepared_until, now) = (self.state.lock().prepared_until, Instant::now());
        if prepared_until > Some(now) {
            return Ok(());
        }
        // Boxed, or every record would pay for moving this large future about.
        Box::pin(self.renew(prepared_until.is_none())).await
    }

    async fn renew(&self, is_first: bool) -> Result<(), Error> {
        let Shared { cluster, config, runtime, .. } = &*self.shared;
        let started = runtime.now();
        let action = Action::Write { topic: self.leaders.name.to_string() };
        let grant = cluster.retrying(|| cluster.authorize(&action)).await?;
        let (leaders, cluster) = (self.leaders.clone(), cluster.clone());
        let lookup = runtime.run(async move {
            match is_first {
                true => cluster.retrying(|| leaders.refresh(&cluster, Instant::now())).await,
                // The partitions already known will do until a lookup works.
                false => leaders.refresh(&cluster, started).await.or(Ok(())),
            }
        });
        let ended = || self.shared.task_ended(format!("looks up {}", self.leaders.name));
        lookup.await.ok_or_else(ended)??;
        if let Some(versions) = self.shared.cluster.known_versions().filter(|_| is_first) {
            self.shared.note_format(Format::of_broker(&versions).0);
        }
        let next_lookup = Instant::now() + config.metadata_max_age;
        let until = grant.expiry().map_or(next_lookup, |expiry| expiry.min(next_lookup));
        self.state.lock().prepared_until = Some(until);
        Ok(())
    }

    pub(super) fn push(
        &self,
        record: &NewRecord<'_>,
        memory: OwnedSemaphorePermit,
    ) -> Result<Delivery, Error> {
        let mut state = self.state.lock();
        let count = self.leaders.partition_count();
        let partitioner = self.shared.config.partitioner;
        let number = match (record.partition, partitioner.deciding_key(record.key)) {
            (Some(number), _) => number,
            (None, Some(key)) => match partitioner.partition(key, count) {
                -1 => return Err(SettingError::new("partitioner", NO_PARTITIONER).into()),
                number => number,
            },
            (None, None) => self.next_sticky(&mut state, record),
        };
        let partition = || TopicPartition::new(self.leaders.name.clone(), number);
        if !usize::try_from(number).is_ok_and(|number| number < count) {
            return Err(Error::UnknownPartition { partition: partition(), count });
        }
        let start =
            || PartitionSender::start(partition(), self.leaders.clone(), self.shared.clone());
        state.senders.entry(number).or_insert_with(start).push(record, memory, &self.shared)
    }

    pub(super) fn flush(&self) -> Vec<Arc<BatchOutcome>> {
        self.state.lock().senders.values().filter_map(|sender| sender.flush()).collect()
    }

    /// Stays with one partition for a batch's worth, then moves to the next that has a leader.
    fn next_sticky(&self, state: &mut State, record: &NewRecord<'_>) -> i32 {
        let len = record.size();
        let (number, bytes) = match state.sticky {
            Some((number, bytes)) if bytes + len <= self.shared.config.batch_bytes => {
                (number, bytes)
            }
            previous => {
                let count = self.leaders.partition_count().max(1) as i32;
                let first = previous.map_or_else(|| fastrand::i32(0..count), |(last, _)| last + 1);
                let is_led = |number: &i32| {
                    self.leaders
                        .leader(&TopicPartition::new(self.leaders.name.clone(), *number))
                        .is_ok()
                };
                let mut in_turn = (first..first + count).map(|number| number % count);
                (in_turn.find(is_led).unwrap_or(first % count), 0)
            }
        };
        state.sticky = Some((number, bytes + len));
        number
    }
}
