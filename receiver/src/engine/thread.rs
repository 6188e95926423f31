//! Runs the engine on a thread of its own, since the log and the stores block.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use kafka08_client::{Fingerprint, Gap, TopicPartition};
use metrics::{Gauge, gauge};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::{oneshot, watch};
use tokio::time::Instant;

use super::out_of_order::RecordsBeforeSeek;
use super::{Claim, Engine, IncomingChunk, StopReason};
use crate::block_loader::BlockLoader;
use crate::decode::Decoded;
use crate::id::now_ms;
use crate::log::entry::Progress;
use crate::log::state::HeldBatch;
use crate::log::{Observation, ReadHistory};
use crate::{Error, Result};

/// Sends commands to the engine's thread, which carries them out in order.
#[derive(Clone, Debug)]
pub(crate) struct EngineHandle(mpsc::Sender<Command>);

/// What comes out of the engine.
pub(crate) struct EngineOutput<K, V> {
    /// The batches, and then an error or the end. It is bounded by the capacity of the log and
    /// store.
    batches: UnboundedReceiver<Next<K, V>>,
    queued: Arc<AtomicUsize>,
    pub(crate) status: watch::Receiver<Status>,
}

/// A batch that is durable, with the means to read and to acknowledge it.
#[derive(Clone)]
pub(crate) struct ReadyBatch<K, V> {
    pub(crate) held: HeldBatch,
    pub(crate) ready_at: Instant,
    pub(crate) is_replayed: bool,
    pub(crate) loader: Arc<BlockLoader<K, V>>,
    pub(crate) engine: EngineHandle,
    /// The records in its blocks that a seek has taken out of it.
    pub(crate) discarded: Vec<RecordsBeforeSeek>,
    /// Without a log: the claims under which its records were fetched.
    pub(crate) claims: Vec<Arc<dyn Claim>>,
}

/// A batch, the end of the batches, or the failure that ended them.
type Next<K, V> = Result<Option<ReadyBatch<K, V>>>;

#[derive(Debug, Default)]
pub(crate) struct Status {
    /// See [`Engine::allowance`].
    pub(crate) allowance: u64,
    /// Set once every received chunk is in a batch or dropped, and no more are taken.
    pub(crate) has_ended: bool,
    pub(crate) held_blocks: usize,
    pub(crate) held_records: u64,
    pub(crate) is_full: bool,
    pub(crate) skipped: Vec<Gap>,
    /// What is to be left out of the batches that the application has not taken yet.
    discarded: Vec<RecordsBeforeSeek>,
}

type Reply<T> = oneshot::Sender<Result<T>>;

pub(crate) enum Command {
    Receive(IncomingChunk),
    StopReceiving(StopReason),
    Histories(Reply<Vec<ReadHistory>>),
    /// The reply comes after any block that is being written, and so includes it.
    Checkpoint(TopicPartition, Reply<Option<(Progress, Option<Fingerprint>)>>),
    Observe(Vec<Observation>, Reply<()>),
    MarkDone(u64, Reply<()>),
    /// Has a batch count as done once these claims have all ended, so that it commits nothing
    /// under them.
    MarkDoneAfter(u64, Vec<Arc<dyn Claim>>),
    /// Makes batches of all blocks, without waiting for the tick.
    Cut,
    /// Takes the records that have come from the partition so far out of the batches still to be taken.
    DiscardBeforeSeek(TopicPartition, Reply<()>),
    Close(Reply<()>),
}

struct Runner<K, V> {
    handle: EngineHandle,
    commands: mpsc::Receiver<Command>,
    batches: Option<UnboundedSender<Next<K, V>>>,
    queued: Arc<AtomicUsize>,
    status: watch::Sender<Status>,
    held_batches: Gauge,
    log_bytes: Gauge,
    full: Gauge,
}

/// The thread runs until it is told to close.
pub(crate) fn spawn<K: Decoded, V: Decoded>(
    mut engine: Engine<K, V>,
) -> Result<(EngineHandle, EngineOutput<K, V>)> {
    let (handle, commands) = mpsc::channel();
    let (sender, batches) = unbounded_channel();
    let (status, handle) = (watch::Sender::default(), EngineHandle(handle));
    let output = EngineOutput { batches, queued: Arc::default(), status: status.subscribe() };

    let gauge =
        |name: &'static str| gauge!(name, "group" => engine.config.consumer.group_id.clone());
    let mut runner = Runner {
        handle: handle.clone(),
        commands,
        batches: Some(sender),
        queued: output.queued.clone(),
        status,
        held_batches: gauge("kafka08_receiver_unacknowledged_batches"),
        log_bytes: gauge("kafka08_receiver_log_bytes"),
        full: gauge("kafka08_receiver_full"),
    };
    runner.publish(&mut engine, true);

    let thread = std::thread::Builder::new().name("kafka08-receiver".into());
    let running = thread.spawn(move || {
        if catch_unwind(AssertUnwindSafe(|| runner.run(engine))).is_err() {
            runner.end(Err(Error::Thread("a decoder or the block store panicked".into())));
        }
    });
    running.map_err(|error| Error::Thread(error.to_string()))?;
    Ok((handle, output))
}

impl EngineHandle {
    pub(crate) fn receive(&self, incoming: IncomingChunk) {
        self.send(Command::Receive(incoming));
    }

    pub(crate) fn stop_receiving(&self, reason: impl Into<StopReason>) {
        self.send(Command::StopReceiving(reason.into()));
    }

    pub(crate) async fn histories(&self) -> Result<Vec<ReadHistory>> {
        self.ask(Command::Histories).await
    }

    /// Returns once the observations are durable.
    pub(crate) async fn observe(&self, observations: Vec<Observation>) -> Result<()> {
        self.ask(|reply| Command::Observe(observations, reply)).await
    }

    /// The command is sent at once, whether or not the reply is awaited.
    pub(crate) fn close(&self) -> oneshot::Receiver<Result<()>> {
        let (reply, answer) = oneshot::channel();
        self.send(Command::Close(reply));
        answer
    }

    pub(crate) async fn ask<T>(&self, command: impl FnOnce(Reply<T>) -> Command) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        self.send(command(reply));
        answer.await.unwrap_or(Err(Error::Stopped))
    }

    pub(crate) fn send(&self, command: Command) {
        // If the engine is gone, callers find out from its status or from the missing reply.
        let _ = self.0.send(command);
    }
}

impl<K, V> EngineOutput<K, V> {
    pub(crate) fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Next<K, V>> {
        let died = || Err(Error::Thread("it ended without saying why".into()));
        let mut next = ready!(self.batches.poll_recv(cx)).unwrap_or_else(died)?;
        if let Some(batch) = &mut next {
            self.queued.fetch_sub(1, Relaxed);
            let (status, blocks) = (self.status.borrow(), &batch.held.cut.blocks);
            let discarded = status.discarded.iter().filter(|each| blocks.contains(&each.block));
            batch.discarded = discarded.cloned().collect();
        }
        Poll::Ready(Ok(next))
    }
}

impl<K: Decoded, V: Decoded> Runner<K, V> {
    fn run(&mut self, mut engine: Engine<K, V>) {
        loop {
            let now = now_ms();
            let wait = Duration::from_millis(engine.next_deadline(now).saturating_sub(now));
            let first = self.commands.recv_timeout(wait).ok();
            // Only the commands that are queued now, or a busy application could keep the engine
            // from advancing.
            let commands: Vec<_> = first.into_iter().chain(self.commands.try_iter()).collect();
            for command in commands {
                match command {
                    Command::Receive(incoming) => engine.receive(incoming),
                    Command::StopReceiving(reason) => engine.stop_receiving(reason),
                    Command::Histories(reply) => {
                        let _ =
                            reply.send(Ok(engine.state().histories.values().cloned().collect()));
                    }
                    Command::Observe(found, reply) => drop(reply.send(engine.observe(found))),
                    Command::Checkpoint(of, reply) => drop(reply.send(engine.checkpoint(&of))),
                    Command::MarkDoneAfter(batch, claims) => engine.given_up.push((batch, claims)),
                    Command::Cut => engine.is_cut_wanted = true,
                    Command::MarkDone(batch, reply) => {
                        let outcome = engine.mark_done(batch);
                        self.show_status(&engine);
                        let _ = reply.send(outcome);
                    }
                    Command::DiscardBeforeSeek(partition, reply) => {
                        let _ = reply.send(self.discard_before_seek(&mut engine, &partition));
                    }
                    Command::Close(reply) => return drop(reply.send(engine.close())),
                }
            }
            engine.advance(now_ms(), self.queued.load(Relaxed) > 0);
            self.publish(&mut engine, false);
        }
    }

    fn discard_before_seek(
        &self,
        engine: &mut Engine<K, V>,
        partition: &TopicPartition,
    ) -> Result<()> {
        let found = engine.records_before_seek(partition);
        let found = found.inspect_err(|error| engine.stop_on_error(Err(error.clone())))?;
        let freed = engine.state().acknowledged.blocks;
        self.status.send_modify(|Status { discarded, .. }| {
            discarded.retain(|each| each.block >= freed && each.partition != *partition);
            discarded.extend(found);
        });
        Ok(())
    }

    fn publish(&mut self, engine: &mut Engine<K, V>, is_replayed: bool) {
        self.show_status(engine);
        if let Some(batches) = &self.batches {
            for held in engine.take_ready() {
                let batch = ReadyBatch {
                    claims: engine.claims_of(&held),
                    held,
                    is_replayed,
                    loader: engine.loader.clone(),
                    engine: self.handle.clone(),
                    discarded: Vec::new(),
                    ready_at: Instant::now(),
                };
                self.queued.fetch_add(1, Relaxed);
                let _ = batches.send(Ok(Some(batch)));
            }
        }
        if let Some(ending) = engine.ending() {
            self.end(ending);
        }
    }

    fn show_status(&self, engine: &Engine<K, V>) {
        let (allowance, state) = (engine.allowance(), engine.state());
        let is_full = engine.free_bytes() == 0;
        self.held_batches.set(state.batches.len() as f64);
        self.log_bytes.set(engine.journal.size().unwrap_or(0) as f64);
        self.full.set(u8::from(is_full));
        self.status.send_if_modified(|status| {
            status.is_full = is_full;
            status.held_blocks = state.held_blocks;
            status.held_records = state.held_records;
            if status.skipped != state.skipped {
                status.skipped.clone_from(&state.skipped);
            }
            std::mem::replace(&mut status.allowance, allowance) != allowance
        });
    }

    fn end(&mut self, ending: Result<()>) {
        let Some(batches) = self.batches.take() else { return };
        self.status.send_modify(|status| status.has_ended = true);
        let _ = batches.send(ending.map(|()| None));
    }
}
