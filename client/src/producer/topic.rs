//! One topic's permission, partitions and leaders, and the choice of a record's partition.

use std::collections::BTreeMap;
use std::sync::Arc;

use kafka08_protocol::MessageSetBuilder;
use parking_lot::Mutex;
use tokio::sync::{Mutex as AsyncMutex, OwnedSemaphorePermit};
use tokio::time::Instant;

use super::sender::PartitionSender;
use super::{Delivery, NewRecord, Shared};
use crate::hook::Action;
use crate::{Address, Error, Metadata, TopicPartition};

pub(super) struct TopicWriter {
    name: Arc<str>,
    pub(super) shared: Arc<Shared>,
    state: Mutex<State>,
    /// Held during a lookup, so that those who need one at the same time share it.
    lookup_turn: AsyncMutex<()>,
}

#[derive(Default)]
struct State {
    metadata: Metadata,
    looked_up: Option<Instant>,
    partition_count: usize,
    /// Until when records may be queued with no question to the hook or the brokers.
    prepared_until: Option<Instant>,
    senders: BTreeMap<i32, Arc<PartitionSender>>,
    /// Where records with no key go, and how many bytes have gone there.
    sticky: Option<(i32, usize)>,
}

impl TopicWriter {
    pub(super) fn new(name: &str, shared: Arc<Shared>) -> Arc<Self> {
        let (state, lookup_turn) = Default::default();
        Arc::new(Self { name: name.into(), shared, state, lookup_turn })
    }

    /// Makes sure that writing is allowed, and that the partitions are known.
    pub(super) async fn prepare(&self) -> Result<(), Error> {
        let (prepared_until, now) = (self.state.lock().prepared_until, Instant::now());
        if prepared_until > Some(now) {
            return Ok(());
        }
        // Boxed, or every record would pay for moving this large future about.
        Box::pin(self.renew(prepared_until.is_none(), now)).await
    }

    async fn renew(&self, is_first: bool, now: Instant) -> Result<(), Error> {
        let Shared { cluster, config, .. } = &*self.shared;
        let action = Action::Write { topic: self.name.to_string() };
        let grant = cluster.retrying(|| cluster.authorize(&action)).await?;
        match is_first {
            true => cluster.retrying(|| self.look_up(Instant::now())).await?,
            // The partitions already known will do until a lookup works.
            false => self.look_up(now).await.unwrap_or(()),
        }
        let next_lookup = Instant::now() + config.metadata_max_age;
        let until = grant.expiry().map_or(next_lookup, |expiry| expiry.min(next_lookup));
        self.state.lock().prepared_until = Some(until);
        Ok(())
    }

    /// Asks the brokers, unless they have been asked after `since`.
    pub(super) async fn look_up(&self, since: Instant) -> Result<(), Error> {
        let _turn = self.lookup_turn.lock().await;
        if self.state.lock().looked_up > Some(since) {
            return Ok(());
        }
        let asked = Instant::now();
        let metadata = self.shared.cluster.ask_metadata(vec![self.name.to_string()]).await?;
        let partition_count = metadata.partitions(&self.name)?.len();
        let mut state = self.state.lock();
        (state.metadata, state.partition_count) = (metadata, partition_count);
        state.looked_up = Some(asked);
        Ok(())
    }

    pub(super) fn leader(&self, partition: &TopicPartition) -> Result<Address, Error> {
        self.state.lock().metadata.leader(partition)
    }

    pub(super) fn may_be_replicated(&self, partition: &TopicPartition) -> bool {
        self.state.lock().metadata.may_be_replicated(partition)
    }

    pub(super) fn push(
        self: &Arc<Self>,
        record: &NewRecord<'_>,
        memory: OwnedSemaphorePermit,
    ) -> Result<Delivery, Error> {
        let mut state = self.state.lock();
        let count = state.partition_count;
        let number = match (record.partition, record.key) {
            (Some(number), _) => number,
            (None, Some(key)) => self.shared.config.partitioner.partition(key, count),
            (None, None) => self.next_sticky(&mut state, record),
        };
        let partition = || TopicPartition::new(self.name.clone(), number);
        if !usize::try_from(number).is_ok_and(|number| number < count) {
            return Err(Error::UnknownPartition { partition: partition(), count });
        }
        let start = || PartitionSender::start(partition(), self.clone());
        state.senders.entry(number).or_insert_with(start).push(record, memory, &self.shared.config)
    }

    pub(super) fn flush(&self) -> Vec<impl Future<Output = ()> + use<>> {
        self.state.lock().senders.values().map(|sender| sender.flush()).collect()
    }

    /// Stays with one partition for a batch's worth, then moves to the next that has a leader.
    fn next_sticky(&self, state: &mut State, record: &NewRecord<'_>) -> i32 {
        let len = MessageSetBuilder::entry_len(record.key, record.value);
        let (number, bytes) = match state.sticky {
            Some((number, bytes)) if bytes + len <= self.shared.config.batch_bytes => {
                (number, bytes)
            }
            previous => {
                let count = state.partition_count.max(1) as i32;
                let first = previous.map_or_else(|| fastrand::i32(0..count), |(last, _)| last + 1);
                let is_led = |number: &i32| {
                    state.metadata.leader(&TopicPartition::new(self.name.clone(), *number)).is_ok()
                };
                let mut in_turn = (first..first + count).map(|number| number % count);
                (in_turn.find(is_led).unwrap_or(first % count), 0)
            }
        };
        state.sticky = Some((number, bytes + len));
        number
    }
}
