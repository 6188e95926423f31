//! Takes late records across and new ones back on virtual time, with a kill at every step.
//!
//! Each seed gives one history. It is run once whole, and then once for each of its requests with a
//! kill there, followed by more kills at random. The request that a kill cuts off may still land.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use futures::StreamExt;
use futures::stream::BoxStream;
use kafka08_client::{Resource, TopicPartition};
use kafka08_protocol::{
    Codec, ErrorCode, Limits, Message, MessageSet, Messages, OwnedHeaders, ProducerSequence,
    RecordBatch, RecordBatchBuilder, read_batches,
};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until};

use super::sides::{Row, Side, Sides};
use super::transfer::{Choices, Transfer};
use super::{CutOver, Seal};
use crate::copy::tail::sequence_at;
use crate::header::headers_of_copy;
use crate::{CopyError, Obstacle};

const SETTLING_TIME: Duration = Duration::from_secs(1);

/// A record, whose value is unique unless it is a copy. `None` stands for a transaction's marker.
type Stored = Option<(Vec<u8>, OwnedHeaders, Option<ProducerSequence>)>;

struct World {
    rng: Rng,
    /// The source's log and the target's.
    logs: [Vec<Stored>; 2],
    state: CutOver,
    /// Requests that were cut off, and when they land.
    delayed: Vec<(Instant, Side, Vec<Stored>)>,
    /// Whether such a request may take longer than is waited for.
    is_slow: bool,
    /// Whether new producers are writing to the target.
    is_busy: bool,
    /// The end that the source shows next, as a new leader does whose high watermark lags.
    stale_end: Option<i64>,
    steps_left: Option<u32>,
    written: u32,
}

struct Simulated {
    world: Mutex<World>,
    killed: Notify,
}

impl World {
    fn write(&mut self, side: Side, count: usize) {
        for _ in 0..count {
            self.written += 1;
            let record =
                (format!("{side:?} {}", self.written).into_bytes(), OwnedHeaders::new(), None);
            let is_marker = self.rng.u8(..8) == 0;
            self.logs[side as usize].push((!is_marker).then_some(record));
        }
    }

    /// The target checks sequence numbers, as long as it remembers the producer.
    fn append(&mut self, side: Side, records: Vec<Stored>) -> bool {
        let log = &mut self.logs[side as usize];
        let writer = records[0].as_ref().and_then(|it| it.2);
        let mut writers = log.iter().rev().flatten().filter_map(|it| it.2);
        let last = writers.find(|it| Some(it.producer_id) == writer.map(|it| it.producer_id));
        let is_next = last.is_none_or(|last| Some(last.advanced(1)) == writer) || self.is_slow;
        log.extend(records.into_iter().filter(|_| is_next));
        is_next
    }

    fn land(&mut self) {
        let due = Vec::from_iter(self.delayed.extract_if(.., |(at, ..)| *at <= Instant::now()));
        due.into_iter().for_each(|(_, side, records)| _ = self.append(side, records));
    }

    fn values(&self, side: Side, offsets: Range<i64>) -> Vec<Vec<u8>> {
        let log = &self.logs[side as usize];
        let within = log.iter().take(offsets.end as usize).skip(offsets.start as usize);
        within.flatten().map(|it| it.0.clone()).collect()
    }
}

impl Simulated {
    /// One request's time passes. It never ends if the process is killed here.
    async fn step(&self, if_killed: impl FnOnce(&mut World)) {
        sleep(Duration::from_millis(150)).await;
        let is_killed = {
            let world = &mut *self.world.lock();
            world.land();
            let count = if world.is_busy { world.rng.usize(..3) / 2 } else { 0 };
            world.write(Side::Target, count);
            let is_killed = world.steps_left == Some(0);
            world.steps_left = world.steps_left.and_then(|left| left.checked_sub(1));
            if is_killed {
                if_killed(world);
            }
            is_killed
        };
        if is_killed {
            self.killed.notify_one();
            std::future::pending().await
        }
    }

    async fn send(&self, side: Side, records: Vec<Stored>) -> Result<(), CopyError> {
        let cut_off = |world: &mut World, records| {
            let millis = world.rng.u64(..if world.is_slow { 3000 } else { 900 });
            let lands = world
                .rng
                .bool()
                .then(|| (Instant::now() + Duration::from_millis(millis), side, records));
            world.delayed.extend(lands);
        };
        self.step(|world| cut_off(world, records.clone())).await;
        let world = &mut *self.world.lock();
        let code = match world.rng.u8(..10) {
            0 => {
                cut_off(world, records);
                ErrorCode::REQUEST_TIMED_OUT
            }
            1 if matches!(side, Side::Source) => {
                world.stale_end = Some(world.logs[side as usize].len() as i64);
                world.append(side, records);
                return Ok(());
            }
            _ if world.append(side, records) => return Ok(()),
            _ => ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER,
        };
        Err(Resource::Partition(TopicPartition::new("t", 0)).error(code).into())
    }

    /// Runs `command` until it ends with no kill. Returns whether the first run was killed.
    async fn run(
        &self,
        mut kill_at: Option<u32>,
        command: impl AsyncFn(Transfer<'_, Self>),
    ) -> bool {
        for run in 0.. {
            let stored = {
                let mut world = self.world.lock();
                world.steps_left = kill_at;
                kill_at = Some(world.rng.u32(..40)).filter(|_| run < 3 && world.rng.bool());
                world.state.clone()
            };
            let mut transfer = Transfer::new(self, "t", Choices::default(), stored);
            transfer.batch_bytes = 400;
            tokio::select! {
                biased;
                () = self.killed.notified() => {}
                () = command(transfer) => {
                    self.world.lock().steps_left = None;
                    return run > 0;
                }
            }
        }
        unreachable!()
    }

    async fn cut_over(&self, kill_at: Option<u32>) -> bool {
        self.run(kill_at, async |mut transfer| {
            let end = self.held(Side::Source, 0).await.unwrap().end;
            transfer.take_late(0, end).await.unwrap();
            transfer.store().await.unwrap();
        })
        .await
    }

    async fn cut_back(&self, kill_at: Option<u32>) -> bool {
        self.run(kill_at, async |mut transfer| {
            let is_resumed = transfer.seal(0).returning_from.is_some();
            transfer.prepare_return(0).await.unwrap();
            transfer.store().await.unwrap();
            transfer.give_back(0, is_resumed).await.unwrap();
            transfer.store().await.unwrap();
        })
        .await
    }

    /// The records that one side has, after all requests have landed, and how many of them repeat.
    async fn all(&self, side: Side) -> (BTreeSet<Vec<u8>>, usize) {
        sleep(Duration::from_secs(5)).await;
        self.world.lock().land();
        let values = self.world.lock().values(side, 0..i64::MAX);
        let distinct = BTreeSet::from_iter(values.iter().cloned());
        let repeats = values.len() - distinct.len();
        (distinct, repeats)
    }

    /// From every offset of the target, a group gets just its unread records on the source, or is refused.
    async fn check_places(&self) {
        let state = self.world.lock().state.clone();
        let (seal, transfer) =
            (state.partitions[0].clone(), Transfer::new(self, "t", Choices::default(), state));
        let unread_from =
            |side, offset| BTreeSet::from_iter(self.world.lock().values(side, offset..i64::MAX));
        for offset in seal.target + 1..=seal.searched_to {
            let read = BTreeSet::from_iter(self.world.lock().values(Side::Target, 0..offset));
            let unread = &unread_from(Side::Source, 0) - &read;
            let end = self.world.lock().logs[0].len() as i64;
            match transfer.place_on_source(0, offset, None).await.unwrap() {
                Ok(place) => assert_eq!(unread_from(Side::Source, place), unread, "from {offset}"),
                Err(Obstacle::NoWayBack { between }) => {
                    assert!(
                        (0..=end).all(|place| unread_from(Side::Source, place) != unread),
                        "from {offset}"
                    );
                    assert!(unread_from(Side::Source, between.start).is_superset(&unread));
                    assert!(unread_from(Side::Source, between.end).is_disjoint(&read));
                }
                Err(other) => panic!("{other}"),
            }
        }
    }
}

impl Sides for Simulated {
    async fn held(&self, side: Side, _: i32) -> Result<Range<i64>, CopyError> {
        self.step(|_| {}).await;
        let world = &mut *self.world.lock();
        let stale = world.stale_end.take_if(|_| matches!(side, Side::Source));
        Ok(0..stale.unwrap_or(world.logs[side as usize].len() as i64))
    }

    fn read(
        &self,
        side: Side,
        _: i32,
        offsets: Range<i64>,
    ) -> BoxStream<'_, Result<Messages, CopyError>> {
        let read = async move {
            self.step(|_| {}).await;
            let (world, mut log) = (self.world.lock(), Vec::new());
            let all = (0..).zip(&world.logs[side as usize]);
            for (offset, stored) in all.filter(|(offset, _)| offsets.contains(offset)) {
                let Some((value, headers, writer)) = stored else { continue };
                let (mut record, mut batch) =
                    (Message::new(offset, None, Some(value)), RecordBatchBuilder::new());
                record.headers = headers.view();
                batch.push_stored(&record).unwrap();
                log.extend_from_slice(batch.finish(Codec::None, *writer).unwrap().as_bytes());
            }
            let runs = MessageSet::from(log).unpack(Limits::default()).within(offsets);
            futures::stream::iter(Vec::from_iter(runs.map(|run| Ok(run.unwrap()))))
        };
        futures::stream::once(read).flatten().boxed()
    }

    async fn append_to_target(&self, _: i32, batch: RecordBatch) -> Result<(), CopyError> {
        let batch = read_batches(&batch.to_set(), Limits::default()).next().unwrap().unwrap();
        let stored = |it: Message<'_>| {
            Some((it.value?.to_vec(), it.headers.into(), batch.header.sequence_at(it.offset)))
        };
        self.send(Side::Target, batch.messages.iter().map(stored).collect()).await
    }

    async fn append_to_source(&self, _: i32, rows: &[Row]) -> Result<(), CopyError> {
        let stored = |row: &Row| Some((row.value.as_ref()?.to_vec(), row.headers.clone(), None));
        self.send(Side::Source, rows.iter().map(stored).collect()).await
    }

    async fn settle(&self, _: Side, _: i32, since: Instant) -> Result<(), CopyError> {
        sleep_until(since + SETTLING_TIME).await;
        self.world.lock().stale_end = None;
        self.step(|_| {}).await;
        Ok(())
    }

    async fn store(&self, state: &CutOver) -> Result<(), CopyError> {
        assert!(state.is_valid(), "{state:?}");
        self.step(|world| {
            world.state = if world.rng.bool() { state.clone() } else { world.state.clone() }
        })
        .await;
        self.world.lock().state = state.clone();
        Ok(())
    }
}

/// Cuts over, back, over and back again. The first run of the command numbered `phase` is killed at
/// `step`. Returns whether that run had so many steps.
async fn simulate(seed: u64, phase: usize, step: u32) -> bool {
    let (rng, logs, delayed) = (Rng::with_seed(seed), <_>::default(), Vec::new());
    let state = CutOver { partitions: vec![Seal::at(0, 0)], ..<_>::default() };
    let is_slow = seed % 4 == 3;
    let mut world = World {
        rng,
        logs,
        state,
        delayed,
        is_slow,
        is_busy: false,
        stale_end: None,
        steps_left: None,
        written: 0,
    };
    world.write(Side::Source, 12);
    // A mirror that had not heard of the cut-over has copied the first late record.
    if let Some((value, ..)) = world.logs[0][0].clone().filter(|_| seed.is_multiple_of(2)) {
        let mut headers = OwnedHeaders::new();
        headers_of_copy(&Message::new(0, None, None), &mut headers);
        world.logs[1].push(Some((value, headers, Some(sequence_at(0, 0)))));
    }
    let (simulated, mut was_killed) =
        (Simulated { world: Mutex::new(world), killed: Notify::new() }, false);
    for number in 0..4 {
        let (kill_at, is_back) = ((number == phase).then_some(step), number % 2 == 1);
        {
            let world = &mut *simulated.world.lock();
            world.is_busy = !is_back;
            // Late records may be left when a topic is cut back.
            let count = world.rng.usize(..8) * usize::from(!is_back || seed.is_multiple_of(3));
            world.write(Side::Source, count);
            world.write(Side::Target, 3);
        }
        let is_killed = if is_back {
            simulated.cut_back(kill_at).await
        } else {
            simulated.cut_over(kill_at).await
        };
        was_killed |= is_killed && number == phase;
        simulated.world.lock().is_busy = false;
        let ((on_source, source_repeats), (on_target, target_repeats)) =
            (simulated.all(Side::Source).await, simulated.all(Side::Target).await);
        assert!(if is_back {
            on_source.is_superset(&on_target)
        } else {
            on_target.is_superset(&on_source)
        });
        if is_slow && source_repeats + target_repeats > 0 {
            // What was too slow to be waited for is reported, at the latest by the next run.
            let _ = if is_back {
                simulated.cut_back(None).await
            } else {
                simulated.cut_over(None).await
            };
            assert!(simulated.world.lock().state.partitions[0].repeats() > 0);
            break;
        }
        assert_eq!((source_repeats, target_repeats), (0, 0));
        if is_back {
            simulated.check_places().await;
        }
    }
    was_killed
}

#[tokio::test(start_paused = true)]
async fn every_record_crosses_once_with_a_kill_at_every_step() {
    let seeds = std::env::var("KAFKA08_SEEDS").unwrap_or_else(|_| "2..4".to_owned());
    let (from, to) = seeds.split_once("..").expect("KAFKA08_SEEDS is FROM..TO");
    for seed in from.parse().unwrap()..to.parse().unwrap() {
        for phase in 0..4 {
            let mut step = 0;
            while {
                let _case = scopeguard::guard_on_unwind((), |()| {
                    eprintln!("seed {seed}, phase {phase}, step {step}")
                });
                simulate(seed, phase, step).await
            } {
                step += 1;
            }
            assert!(step > 2, "seed {seed}: phase {phase} has only {step} steps");
        }
    }
}
