//! A source partition, with its history and its group's offset in ZooKeeper.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use fastrand::Rng;
use kafka08_client::{Chunk, Error, Fingerprint, FingerprintCheck, TopicPartition};
use kafka08_protocol::{Codec, Limits, MessageSetBuilder};

use crate::History;
use crate::copy::partition::ReadFailure;
use crate::history::StoredHistory;
use crate::state::{Creation, SourceTopic};

pub(super) type Record = (Option<Bytes>, Bytes);

pub(super) struct Source {
    pub(super) topic: SourceTopic,
    /// With the records that retention has deleted, but not those that were compacted or truncated.
    log: BTreeMap<i64, Record>,
    ever: Vec<(i64, Record)>,
    /// Where the records of the recreated topic start in `ever`, or 0.
    first_of_incarnation: usize,
    first_offset: i64,
    /// Whether half of its records are the same as every other source's.
    has_heartbeats: bool,
    pub(super) held: Range<i64>,
    pub(super) stored: StoredHistory,
    /// ZooKeeper's latest transaction, and the one that wrote the history.
    zxid: i64,
    pub(super) history_zxid: Option<i64>,
    pub(super) group_offset: i64,
}

impl Source {
    pub(super) fn new(cluster: i64, first_offset: i64, has_heartbeats: bool) -> Self {
        // Two clusters that were set up alike differ only in their times.
        let created = |czxid| Creation { czxid, ctime: cluster };
        let topic = SourceTopic {
            zookeeper: format!("zk{cluster}"),
            cluster: created(1),
            topic: "t".to_owned(),
            incarnation: created(2),
        };
        Self {
            topic,
            log: BTreeMap::new(),
            ever: Vec::new(),
            first_of_incarnation: 0,
            first_offset,
            has_heartbeats,
            held: first_offset..first_offset,
            stored: StoredHistory::default(),
            zxid: 2,
            history_zxid: None,
            group_offset: first_offset,
        }
    }

    pub(super) fn produce(&mut self, rng: &mut Rng, may_be_rejected: bool) {
        let key = (!may_be_rejected || rng.u8(..10) > 0).then(|| Bytes::from(vec![rng.u8(..6)]));
        let width = if may_be_rejected && rng.u8(..10) == 0 { rng.usize(100..500) } else { 4 };
        let record = match self.has_heartbeats && rng.bool() {
            true => (Some(Bytes::from_static(b"heartbeat")), Bytes::new()),
            false => {
                let (name, number) = (self.topic.cluster.ctime, self.ever.len());
                (key, Bytes::from(format!("{name}{number:width$}")))
            }
        };
        self.log.insert(self.held.end, record.clone());
        self.ever.push((self.held.end, record));
        self.held.end += 1;
    }

    /// Removes some of the latest records whose keys have later ones.
    pub(super) fn compact(&mut self, rng: &mut Rng) {
        for _ in 0..8 {
            let offset = self.held.end - rng.i64(2..25);
            if self.is_superseded(offset) {
                self.log.remove(&offset);
            }
        }
    }

    pub(super) fn is_superseded(&self, offset: i64) -> bool {
        let Some((key, _)) = self.log.get(&offset) else { return false };
        self.log.range(offset + 1..).any(|(_, (later, _))| later == key)
    }

    /// Deletes the topic, creates it again, and writes about as much to it as it had.
    pub(super) fn recreate(&mut self, rng: &mut Rng) {
        let count = self.held.end - self.first_offset + rng.i64(-3..10);
        self.zxid += 1;
        self.topic.incarnation.czxid = self.zxid;
        (self.log, self.held) = (BTreeMap::new(), self.first_offset..self.first_offset);
        (0..count).for_each(|_| self.produce(rng, false));
        self.first_of_incarnation = self.ever.len() - count.max(0) as usize;
    }

    /// Returns the new version, or `None` if the history no longer had `version`.
    pub(super) fn write_history(&mut self, history: History, version: Option<i32>) -> Option<i32> {
        (self.stored.version == version).then_some(())?;
        let version = Some(version.map_or(0, |it| it + 1));
        self.zxid += 1;
        self.stored = StoredHistory { history: Some(history), version };
        self.history_zxid = Some(self.zxid);
        version
    }

    pub(super) fn expire(&mut self, rng: &mut Rng) {
        self.held.start = self.held.start.max(self.held.end - rng.i64(0..20));
    }

    pub(super) fn truncate(&mut self, rng: &mut Rng) {
        self.held.end = self.held.start.max(self.held.end - rng.i64(1..30));
        self.log.split_off(&self.held.end);
        (0..rng.usize(..40)).for_each(|_| self.produce(rng, false));
    }

    pub(super) fn check(&self, record: Fingerprint) -> FingerprintCheck {
        let offset = record.offset();
        match self.log.get(&offset).filter(|_| offset >= self.held.start) {
            _ if offset >= self.held.end => FingerprintCheck::PastTheEnd { end: self.held.end },
            None => FingerprintCheck::Removed,
            Some((key, value))
                if Fingerprint::of_parts(offset, key.as_deref(), Some(value)) == record =>
            {
                FingerprintCheck::Same
            }
            Some(_) => FingerprintCheck::Different,
        }
    }

    /// Up to `count` records from `offset`, after the check that a fetch makes.
    pub(super) fn fetch(
        &self,
        partition: &TopicPartition,
        offset: i64,
        last: Option<Fingerprint>,
        count: usize,
    ) -> Result<Option<Chunk>, ReadFailure> {
        let (partition, held) = (partition.clone(), self.held.clone());
        let has_diverged = last.is_some_and(|last| self.check(last) == FingerprintCheck::Different);
        if !(held.start..=held.end).contains(&offset) {
            return Err(Error::OffsetOutOfRange { partition, offset, held }.into());
        } else if let Some(last) = last.filter(|_| has_diverged) {
            return Err(ReadFailure::Diverged(last.offset()));
        }
        let mut set = MessageSetBuilder::new();
        for (&offset, (key, value)) in self.log.range(offset..).take(count) {
            set.push(offset, key.as_deref(), Some(value)).unwrap();
        }
        let mut runs =
            set.finish(Codec::None).unwrap().unpack(Limits::default()).within(offset..i64::MAX);
        Ok(runs.next().map(|run| Chunk::new(partition, run.unwrap())))
    }

    pub(super) fn first_offset(&self) -> i64 {
        self.first_offset
    }

    pub(super) fn history(&self) -> Option<&History> {
        self.stored.history.as_ref()
    }

    pub(super) fn has_ever_had(
        &self,
        topic: &SourceTopic,
        offset: i64,
        key: &Option<Bytes>,
        value: &Option<Bytes>,
    ) -> bool {
        let is_it = |(at, record): &(i64, Record)| {
            *at == offset && record.0 == *key && Some(&record.1) == value.as_ref()
        };
        let (earlier, present) = self.ever.split_at(self.first_of_incarnation);
        (if *topic == self.topic { present } else { earlier }).iter().any(is_it)
    }

    /// The records at `offsets`, also those that retention has deleted.
    pub(super) fn records(&self, offsets: Range<i64>) -> impl Iterator<Item = (i64, &Record)> {
        let offsets = offsets.start..offsets.end.max(offsets.start);
        self.log.range(offsets).map(|(offset, record)| (*offset, record))
    }
}
