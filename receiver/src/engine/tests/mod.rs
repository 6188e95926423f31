//! The engine against a pretended group, a simulated disk and a clock that the test moves.

use std::ops::Range;
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI64};

use bytes::Bytes;
use kafka08_client::Chunk;
use kafka08_protocol::{Codec, Limits, MessageSetBuilder};
use kafka08_wal::{Options, SimulatedDisk};

use super::*;
use crate::block::BlockDecoder;
use crate::decode::BytesDecoder;
use crate::store::TieredStore;
use crate::{BatchId, StorageLevel};

mod crashes;
mod cutting;
mod damage;
mod sources;

const LOG: &str = "/log";

/// A record's partition and offset.
type RecordId = (i32, i64);

struct TestEngine {
    engine: Engine<Bytes, Bytes>,
    now: u64,
    lost: Vec<Gap>,
    is_trimmed: bool,
}

/// A batch as the application sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Seen {
    id: BatchId,
    time: u64,
    records: Vec<RecordId>,
    counts: Counts,
}

/// A lease whose commits are stored and confirmed at once, unless they are held up.
struct FakeClaim {
    partition: TopicPartition,
    start: i64,
    stored: AtomicI64,
    is_held_up: AtomicBool,
    is_revoked: AtomicBool,
    is_ended: AtomicBool,
    is_in_doubt: AtomicBool,
}

impl TestEngine {
    fn open(disk: &SimulatedDisk, config: &ReceiverConfig) -> Result<Self> {
        let options = Options::default().file_system(Arc::new(disk.clone()));
        Self::open_at(Path::new(LOG), options, config)
    }

    fn open_at(dir: &Path, options: Options, config: &ReceiverConfig) -> Result<Self> {
        // Small enough for a short run to roll and release several times.
        let (journal, opened) = Journal::open(dir, options.segment_size(2000))?;
        let test = Self::on(journal, config.clone().write_ahead_log(true));
        Ok(Self { lost: opened.lost, is_trimmed: opened.trimmed.is_some(), ..test })
    }

    fn plain(config: ReceiverConfig) -> Self {
        Self::on(Journal::without_log(), config)
    }

    fn on(journal: Journal, config: ReceiverConfig) -> Self {
        let decoder = Arc::new((BytesDecoder, BytesDecoder));
        let format = BlockDecoder { decoder, limits: Limits::default() };
        let loader =
            BlockLoader::new(Box::new(TieredStore::new(&config)), format, journal.reader());
        let engine = Engine::new(config, journal, Arc::new(loader), 0);
        Self { engine, now: 0, lost: Vec::new(), is_trimmed: false }
    }

    /// Hands over the records at `offsets`.
    fn receive(&mut self, claim: &Arc<FakeClaim>, offsets: Range<i64>) {
        incoming(claim, offsets).for_each(|chunk| self.engine.receive(chunk));
        self.engine.advance(self.now, false);
    }

    /// Lets time pass, and reads the batches that are ready by then.
    fn pass(&mut self, millis: u64) -> Result<Vec<Seen>> {
        self.now += millis;
        self.engine.advance(self.now, false);
        self.engine.take_ready().iter().map(|batch| self.read(batch)).collect()
    }

    fn read(&self, batch: &HeldBatch) -> Result<Seen> {
        let mut records = Vec::new();
        for held in &batch.blocks {
            let block =
                self.engine.loader.load(self.engine.block_id(held.sequence), held.position)?;
            for record in block.records().map(Result::unwrap) {
                let place = (record.partition, record.offset);
                assert_eq!((record.key, record.value), (None, Some(value_at(place).into())));
                records.push(place);
            }
        }
        Ok(Seen { id: batch.id(), time: batch.cut.time_ms, records, counts: batch.cut.counts() })
    }

    fn has_room(&self) -> bool {
        self.engine.arrived_bytes < self.engine.allowance()
    }

    /// Claims a partition by the consumer's rule, given the offset that the group has stored.
    fn claim(&self, partition: i32, stored: i64) -> Arc<FakeClaim> {
        let partition = TopicPartition::new("t", partition);
        let checkpoint = self.engine.checkpoint(&partition).unwrap().map(|(at, _)| at);
        let start = (checkpoint.filter(|at| (at.committed..=at.next).contains(&stored)))
            .map_or(stored, |at| at.next);
        Arc::new(FakeClaim {
            partition,
            start,
            stored: start.into(),
            is_held_up: false.into(),
            is_revoked: false.into(),
            is_ended: false.into(),
            is_in_doubt: false.into(),
        })
    }
}

impl FakeClaim {
    fn stored(&self) -> i64 {
        self.stored.load(SeqCst)
    }
}

impl Claim for FakeClaim {
    fn is_revoked(&self) -> bool {
        self.is_revoked.load(SeqCst)
    }

    fn is_ended(&self) -> bool {
        self.is_ended.load(SeqCst)
    }

    fn is_trusted(&self) -> bool {
        !self.is_ended() && !self.is_in_doubt.load(SeqCst)
    }

    fn known_end(&self) -> Option<i64> {
        None
    }

    fn progress(&self, next: i64) -> Progress {
        let (partition, token) = (self.partition.clone(), Arc::from(*b"token"));
        Progress { partition, token, claimed: self.start, committed: self.stored(), next }
    }

    fn commit(&self, next: i64) {
        if !self.is_held_up.load(SeqCst) && !self.is_ended() {
            self.stored.store(next, SeqCst);
        }
    }
}

/// The records at `offsets`, in a codec that depends on where they start.
fn incoming(claim: &Arc<FakeClaim>, offsets: Range<i64>) -> impl Iterator<Item = IncomingChunk> {
    let mut builder = MessageSetBuilder::new();
    for offset in offsets.clone() {
        let value = value_at((claim.partition.partition, offset));
        builder.push(offset, None, Some(value.as_bytes())).unwrap();
    }
    let codec = [Codec::None, Codec::Snappy, Codec::Gzip][offsets.start as usize % 3];
    builder.finish(codec).unwrap().unpack(Limits::default()).within(offsets).map(|run| {
        let chunk = StoredChunk::new(Chunk::new(claim.partition.clone(), run.unwrap()));
        IncomingChunk { chunk, skipped: None, claim: claim.clone(), ends_drain: false }
    })
}

fn value_at((partition, offset): RecordId) -> String {
    format!("record {offset} of partition {partition}")
}

fn places(partition: i32, offsets: Range<i64>) -> Vec<RecordId> {
    offsets.map(|offset| (partition, offset)).collect()
}

fn records_of(batches: &[Seen]) -> Vec<RecordId> {
    batches.iter().flat_map(|batch| batch.records.clone()).collect()
}
