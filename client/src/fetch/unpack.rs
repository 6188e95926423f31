//! The task that checks and inflates one partition's replies, in order.

use std::ops::Range;
use std::sync::Arc;

use kafka08_protocol::{Limits, MessageError, MessageSet, Messages, Unpacker};
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use super::Tracker;
use super::budget::{Reservation, StreamMemory};
use crate::{Chunk, Error, Gap, GapCause, Stall};

/// Up to this size, a set is unpacked sooner than another thread could be woken for it.
const INLINE_BYTES: usize = 16 << 10;
/// Reserved for a run until its real size is known.
const LIKELY_RUN_BYTES: usize = 256 << 10;

/// What a cursor passes on.
pub(super) enum Fetched {
    Set { set: MessageSet, wanted: Range<i64>, hold: Hold },
    Gap { gap: Gap, queue_slot: Reservation },
    Failed(Error),
}

/// The room that a reply takes, until the application has taken its last chunk.
pub(super) struct Hold {
    pub(super) _bytes: Reservation,
    pub(super) _queue_slot: Reservation,
}

/// An item in a stream's queue.
pub(super) struct Queued<T> {
    pub(super) tag: T,
    pub(super) item: Result<Chunk, Error>,
    _room: Option<Room>,
}

/// What an item takes until the application has it: a share of its reply's room, and its own.
struct Room {
    _reply: Option<Arc<Hold>>,
    _own: Reservation,
}

pub(super) struct Unpack<T> {
    pub(super) tracker: Arc<Tracker>,
    pub(super) tag: T,
    pub(super) memory: Arc<StreamMemory>,
    pub(super) queue: mpsc::UnboundedSender<Queued<T>>,
    pub(super) limits: Limits,
    pub(super) skip_corrupt: bool,
}

type Run = Option<Result<Messages, MessageError>>;

impl<T: Clone> Unpack<T> {
    pub(super) async fn run(self, mut fetched: mpsc::UnboundedReceiver<Fetched>) {
        // A stream that is dropped frees its memory, and would otherwise be fetched for ever.
        while let Some(fetched) = fetched.recv().await.filter(|_| !self.queue.is_closed()) {
            let outcome = match fetched {
                Fetched::Set { set, wanted, hold } => self.unpack(set, wanted, hold).await,
                Fetched::Gap { gap, queue_slot } => {
                    self.report(gap, Room { _reply: None, _own: queue_slot });
                    Ok(())
                }
                Fetched::Failed(error) => Err(error),
            };
            if let Err(error) = outcome {
                self.tracker.note_fault(Stall::Failed, &error);
                return self.deliver(Err(error), None);
            }
        }
    }

    async fn unpack(&self, set: MessageSet, wanted: Range<i64>, hold: Hold) -> Result<(), Error> {
        let hold = Arc::new(hold);
        let room = |own| Room { _reply: Some(hold.clone()), _own: own };
        let mut expected = wanted.start;
        let mut unpacker = set.unpack(self.limits).within(wanted.clone());
        while !unpacker.is_finished() {
            let _core = self.memory.cores.acquire().await;
            let mut inflated = self.memory.inflated.reserve(LIKELY_RUN_BYTES).await;
            let run;
            (run, unpacker) = next_run(unpacker, set.len() <= INLINE_BYTES).await;
            match run {
                Some(Ok(messages)) => {
                    inflated.resize(messages.inflated_len());
                    expected = messages.offsets().end;
                    self.tracker.records.increment(messages.len() as u64);
                    let chunk = Chunk::new(self.tracker.partition.clone(), messages);
                    self.deliver(Ok(chunk), Some(room(inflated)));
                }
                Some(Err(cause)) if self.skip_corrupt && cause.kind.is_skippable() => {
                    inflated.resize(size_of::<Queued<T>>());
                    let resumed = cause.offset.saturating_add(1).min(wanted.end);
                    let gap = Gap { expected, resumed, cause: GapCause::Corrupt(cause) };
                    self.report(gap, room(inflated));
                    expected = resumed;
                }
                Some(Err(cause)) => {
                    return Err(Error::Corrupt {
                        partition: self.tracker.partition.clone(),
                        cause,
                    });
                }
                None => break,
            }
        }
        Ok(())
    }

    fn report(&self, gap: Gap, room: Room) {
        self.tracker.gaps.increment(1);
        tracing::warn!("{}: {gap}", self.tracker.partition);
        self.deliver(Ok(Chunk::of_gap(self.tracker.partition.clone(), gap)), Some(room));
    }

    fn deliver(&self, item: Result<Chunk, Error>, room: Option<Room>) {
        let _ = self.queue.send(Queued { tag: self.tag.clone(), item, _room: room });
    }
}

async fn next_run(mut unpacker: Unpacker, is_small: bool) -> (Run, Unpacker) {
    let step = move || (unpacker.next(), unpacker);
    if is_small {
        return step();
    }
    match spawn_blocking(step).await.map_err(|error| error.try_into_panic()) {
        Ok(stepped) => stepped,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop this task too.
        Err(Err(_)) => std::future::pending().await,
    }
}
