//! The ownership of one partition, and how far the application has got in it.

mod chunk_guard;
mod delivered_fingerprints;
mod progress;
mod unfinished;

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::sync::{Arc, Weak};

use kafka08_client::fetch::Tracker;
use kafka08_client::{Chunk, Fingerprint, Gap, PartitionStatus, Stall, TopicPartition};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Notify;

use self::chunk_guard::ChunkGuard;
use self::delivered_fingerprints::DeliveredFingerprints;
use self::progress::Progress;
use crate::member::Environment;
use crate::offsets::{Commit, OffsetWriter};
use crate::zookeeper::Liveness;
use crate::{Error, Result, ResumeToken};

/// The right to read and commit one partition. It lasts for one claim of the owner node, within one
/// ZooKeeper session. Cheap to clone.
///
/// A rebalance first revokes the lease, which stops delivery. The lease ends once every delivered
/// record is marked done, or after `rebalance.grace.ms`, and what is done by then is committed. A
/// seek, or losing the session or the owner node, ends it at once. Nothing is committed under a lease
/// that has ended.
#[derive(Clone, derive_more::Debug)]
#[debug("Lease({}, {:?})", self.partition(), shared.state.lock().phase)]
pub struct Lease {
    shared: Arc<Shared>,
    /// Set on the lease that comes with a chunk which the application owns.
    chunk: Option<Arc<ChunkGuard>>,
}

struct Shared {
    params: LeaseParams,
    /// The offset after the last delivered record. It is the only field that is updated for every
    /// record.
    delivered_offset: AtomicI64,
    /// Whether it is active and not paused, for a check on each record that takes no lock.
    is_delivering: AtomicBool,
    state: Mutex<State>,
    changed: Notify,
    liveness: Arc<Liveness>,
    writer: OffsetWriter,
    tracker: Arc<Tracker>,
    /// The member's runtime. Commits run there, so an application that blocks cannot stall one half
    /// way.
    runtime: Handle,
}

pub(crate) struct LeaseParams {
    pub(crate) partition: TopicPartition,
    pub(crate) token: ResumeToken,
    pub(crate) start_offset: i64,
    /// The fingerprint of a record below `start_offset`, if an earlier owner or run left one.
    pub(crate) last_record: Option<Fingerprint>,
    pub(crate) auto_commit: bool,
    /// Whether every commit stores the fingerprint. If not, only the lease's last commit does.
    pub(crate) stores_every_fingerprint: bool,
    /// Used to look up the partition's end. It is weak so that a lease keeps no connection open.
    pub(crate) environment: Weak<dyn Environment>,
}

#[derive(Default)]
struct State {
    phase: Phase,
    progress: Progress,
    /// The furthest offset that is known not to be past the partition's end, besides `delivered_offset`.
    checked_end: i64,
    /// The furthest end of any chunk. After a truncation it is above `delivered_offset`.
    highest_handed_out: i64,
    fingerprints: DeliveredFingerprints,
    latest_gap: Option<Gap>,
    /// Whether its stream and all its chunks were dropped, so that nothing more will be done.
    is_abandoned: bool,
    reported_stall: Option<Stall>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    #[default]
    Active,
    Revoked,
    Ended,
}

impl Lease {
    /// The partition.
    #[inline]
    pub fn partition(&self) -> &TopicPartition {
        &self.shared.params.partition
    }

    /// The offset at which reading began. It was committed before the first fetch.
    pub fn start_offset(&self) -> i64 {
        self.shared.params.start_offset
    }

    /// To be saved with a position, for a [`Checkpoint`](crate::Checkpoint).
    pub fn token(&self) -> &ResumeToken {
        &self.shared.params.token
    }

    /// Whether delivery has stopped permanently.
    pub fn is_revoked(&self) -> bool {
        self.has_reached(Phase::Revoked)
    }

    /// Whether commits are no longer possible.
    pub fn is_ended(&self) -> bool {
        self.has_reached(Phase::Ended)
    }

    /// Whether the partition is certainly still this member's: the lease has not ended, and
    /// ZooKeeper answered too recently for the session to have expired. It reads the clock, so it
    /// is right even just after the process was suspended.
    pub fn is_trusted(&self) -> bool {
        !self.is_ended() && self.shared.liveness.is_trusted()
    }

    /// The partition's end, as of the broker's latest answer.
    pub fn known_end(&self) -> Option<i64> {
        self.shared.tracker.status(self.delivered_offset(), i64::MAX).end
    }

    /// Waits until it [has ended](Self::is_ended). It may be cancelled.
    pub async fn ended(&self) {
        self.wait_until(Self::is_ended).await;
    }

    /// Declares `offsets` done, and no others. Ranges may be marked in any order and from any thread.
    /// Commits then store the first offset that was handed out and is not done.
    ///
    /// A chunk's [offsets](Chunk::offsets) include those that compaction removed. The parts of a chunk
    /// must leave none out: let each start where the one before it ended, and the first where the
    /// chunk does.
    ///
    /// It fails if the range goes beyond what was handed out. After the lease has ended it has no
    /// effect.
    pub fn mark_range_done(&self, offsets: Range<i64>) -> Result<()> {
        let handed_out = self.shared.state.lock().highest_handed_out;
        if offsets.end > handed_out {
            return Err(Error::Invalid(format!(
                "cannot mark offsets {offsets:?} of {} as done: only those below {handed_out} were \
                 handed out under this lease",
                self.partition()
            )));
        }
        if !self.chunk.as_ref().is_some_and(|chunk| chunk.has_finished(&offsets)) {
            self.finish(offsets.clone());
            self.chunk.iter().for_each(|chunk| chunk.note_marked(&offsets));
        }
        Ok(())
    }

    /// Declares everything before `next_offset` done, whichever chunks it came in and whoever has
    /// them. An offset that is negative or past the partition's end is never stored, and makes the
    /// next commit fail with [`Error::InvalidCommit`].
    pub fn mark_all_done_before(&self, next_offset: i64) {
        self.update(|state| {
            let is_in_partition = (0..=state.checked_end).contains(&next_offset);
            state.progress.finish_before(next_offset, is_in_partition, self.delivered_offset());
        });
        self.chunk.iter().for_each(|chunk| chunk.note_marked(&(i64::MIN..next_offset)));
    }

    /// Stores what is done in this partition, retrying after retriable errors. It fails with
    /// [`Error::LeaseEnded`] if the lease ends first. Cancelling does not stop it.
    pub async fn commit_done(&self) -> Result<()> {
        self.start_commit().await
    }

    pub(crate) fn new(params: LeaseParams, liveness: Arc<Liveness>, writer: OffsetWriter) -> Self {
        let done = params.start_offset;
        let state = State {
            progress: Progress::starting_at(done, params.auto_commit),
            checked_end: done,
            highest_handed_out: done,
            fingerprints: DeliveredFingerprints::starting_with(params.last_record),
            ..State::default()
        };
        let shared = Arc::new(Shared {
            tracker: Arc::new(Tracker::new(&params.token.group, params.partition.clone())),
            params,
            delivered_offset: done.into(),
            is_delivering: true.into(),
            state: Mutex::new(state),
            changed: Notify::new(),
            liveness,
            writer,
            runtime: Handle::current(),
        });
        Self { shared, chunk: None }
    }

    /// Starts storing what is done. The future only waits for the outcome, which is also an error if
    /// a dropped chunk holds the commit back.
    fn start_commit(&self) -> impl Future<Output = Result<()>> + use<> {
        let (lease, ended) = (self.unguarded(), self.ended_error());
        let task = self.shared.runtime.spawn(async move {
            lease.store().await?;
            lease.check_no_chunk_dropped()
        });
        async {
            match task.await {
                Ok(outcome) => outcome,
                // The member has left, and its runtime with it.
                Err(error) if error.is_cancelled() => Err(ended),
                Err(panic) => Err(Error::Thread(panic.to_string())),
            }
        }
    }

    /// With auto commit, stores at once that a gap was passed. Otherwise the next owner would repeat
    /// the reset, and could arrive at a later offset.
    pub(crate) fn commit_past_gap(&self) {
        if self.shared.params.auto_commit {
            drop(self.start_commit());
        }
    }

    /// Fails if the application has dropped a chunk that is not done. After a revocation that is
    /// expected, since the next owner reads the chunk again.
    pub(crate) fn check_no_chunk_dropped(&self) -> Result<()> {
        let dropped = self.shared.state.lock().progress.first_dropped();
        dropped
            .filter(|_| !self.is_revoked())
            .map_or(Ok(()), |offsets| Err(self.dropped_error(offsets)))
    }

    pub(crate) fn dropped_error(&self, offsets: Range<i64>) -> Error {
        Error::ChunkDropped { partition: self.partition().clone(), offsets }
    }

    /// Starts storing what is done. A lease that has ended is no failure here.
    pub(crate) fn commit_unless_ended(&self) -> impl Future<Output = Result<()>> + use<> {
        let commit = self.start_commit();
        async {
            match commit.await {
                Err(Error::LeaseEnded { .. }) => Ok(()),
                outcome => outcome,
            }
        }
    }

    /// Stores what is done, on the calling task.
    pub(crate) async fn store(&self) -> Result<()> {
        let outcome = tokio::select! {
            biased;
            () = self.wait_until(Self::is_ended) => Err(self.ended_error()),
            outcome = self.validate_and_write() => outcome,
        };
        match outcome {
            // The commit that ended the lease may have covered this one.
            Err(Error::LeaseEnded { .. }) if self.is_stored() => Ok(()),
            outcome => outcome,
        }
    }

    async fn validate_and_write(&self) -> Result<()> {
        loop {
            self.validate(self.done()).await?;
            match self.shared.writer.write(|| self.next_commit()).await {
                // Another offset was marked meanwhile, and has yet to be validated.
                Err(Error::InvalidCommit { .. }) => {}
                outcome => return outcome,
            }
        }
    }

    fn next_commit(&self) -> Result<Commit> {
        let offset = self.done();
        if !self.is_known_valid(offset) {
            return Err(self.invalid_commit(offset, self.delivered_offset()));
        }
        let LeaseParams { token, stores_every_fingerprint, .. } = &self.shared.params;
        let fingerprint = (*stores_every_fingerprint || self.is_revoked())
            .then(|| (token.topic, self.fingerprint_before(offset)));
        Ok(Commit { offset, fingerprint, gap: self.shared.state.lock().latest_gap.clone() })
    }

    fn is_known_valid(&self, offset: i64) -> bool {
        (0..=self.delivered_offset().max(self.shared.state.lock().checked_end)).contains(&offset)
    }

    /// Only an offset beyond what was handed out, which skips records, costs a request.
    async fn validate(&self, offset: i64) -> Result<()> {
        if self.is_known_valid(offset) {
            return Ok(());
        }
        let end = match self.known_end() {
            Some(end) if offset <= end => end,
            _ if offset < 0 => self.delivered_offset(),
            _ => {
                let environment =
                    self.shared.params.environment.upgrade().ok_or_else(|| self.ended_error())?;
                environment.end_offset(self.partition()).await?
            }
        };
        self.update(|state| state.checked_end = state.checked_end.max(end));
        if self.is_known_valid(offset) { Ok(()) } else { Err(self.invalid_commit(offset, end)) }
    }

    fn invalid_commit(&self, offset: i64, end: i64) -> Error {
        Error::InvalidCommit { partition: self.partition().clone(), offset, end }
    }

    /// Notes a chunk that has just been handed out.
    pub(crate) fn note_chunk(&self, chunk: &Chunk) {
        let mut state = self.shared.state.lock();
        let done = state.progress.done(self.delivered_offset());
        state.fingerprints.add(chunk, done);
        // A truncation moves `delivered_offset` back, below offsets that the application may yet commit.
        state.checked_end = state.checked_end.max(chunk.offsets().end);
        state.highest_handed_out = state.highest_handed_out.max(chunk.offsets().end);
    }

    /// The fingerprint of a record below `offset` that this member or an earlier owner has read, if
    /// one is still known.
    pub fn fingerprint_before(&self, offset: i64) -> Option<Fingerprint> {
        self.shared.state.lock().fingerprints.before(offset)
    }

    /// Says why the application makes no progress in the partition, or with `None` that it does
    /// again. Snapshots and metrics show this in place of the fetch's own state.
    pub fn report_stall(&self, stall: Option<Stall>) {
        self.shared.state.lock().reported_stall = stall;
    }

    /// Makes `offset` the next to be delivered, and everything before it done.
    pub(crate) fn move_to(&self, offset: i64, last_record: Option<Fingerprint>) {
        self.update(|state| {
            state.progress = Progress::starting_at(offset, self.shared.params.auto_commit);
            state.fingerprints = DeliveredFingerprints::starting_with(last_record);
            self.lend(offset);
        });
    }

    /// Whether everything that is done is known to be committed.
    pub(crate) fn is_stored(&self) -> bool {
        self.shared.writer.has_stored(self.done())
    }

    pub(crate) fn tracker(&self) -> Arc<Tracker> {
        self.shared.tracker.clone()
    }

    pub(crate) fn status(&self) -> PartitionStatus {
        let mut status = self.shared.tracker.status(self.delivered_offset(), i64::MAX);
        status.committed = Some(self.shared.writer.last_confirmed());
        status.stall = self.shared.state.lock().reported_stall.clone().or(status.stall);
        if self.shared.liveness.is_doubted() {
            status.stall = Some(Stall::SilentZooKeeper);
        } else if self.is_revoked() {
            status.stall = Some(Stall::Releasing);
        }
        status
    }

    pub(crate) fn delivered_offset(&self) -> i64 {
        self.shared.delivered_offset.load(Relaxed)
    }

    /// Whether records may be handed out. It is a moment behind, but cheap enough for each record.
    #[inline]
    pub(crate) fn is_delivering(&self) -> bool {
        self.shared.is_delivering.load(Relaxed) && !self.shared.liveness.is_doubted()
    }

    /// Hands out what precedes `next_offset`, unless delivery has stopped. With `is_lent` that is at
    /// most one record, and [`lend`](Self::lend) follows for the rest of its chunk.
    pub(crate) fn hand_out(&self, next_offset: i64, is_lent: bool, gap: Option<&Gap>) -> bool {
        let mut state = self.shared.state.lock();
        let may = self.is_delivering() && self.shared.liveness.is_trusted();
        if may {
            // Under the same lock, so that no commit passes the gap without knowing of it.
            state.latest_gap = gap.cloned().or(state.latest_gap.take());
            state.progress.hand_out(self.delivered_offset(), next_offset, is_lent);
            self.lend(next_offset);
        }
        may
    }

    #[inline]
    pub(crate) fn lend(&self, next_offset: i64) {
        self.shared.delivered_offset.store(next_offset, Relaxed);
    }

    /// Notes that the application has asked for more. With auto commit, what was lent is then done.
    pub(crate) fn take_back(&self) {
        self.update(|state| state.progress.take_back(self.delivered_offset()));
    }

    pub(crate) fn mark_all_lent_done(&self) {
        self.update(|state| state.progress.finish_lent(self.delivered_offset()));
    }

    fn finish(&self, offsets: Range<i64>) {
        self.update(|state| state.progress.finish(offsets, self.delivered_offset()));
    }

    pub(crate) fn is_finished(&self, offsets: &Range<i64>) -> bool {
        self.shared.state.lock().progress.is_finished(offsets)
    }

    pub(crate) fn abandon(&self) {
        self.update(|state| state.is_abandoned = true);
    }

    pub(crate) fn set_paused(&self, is_paused: bool) {
        let state = self.shared.state.lock();
        self.shared.is_delivering.store(!is_paused && state.phase == Phase::Active, Relaxed);
    }

    /// Stops the heartbeats of the session under which this lease was claimed.
    pub(crate) fn end_session(&self) {
        self.shared.liveness.end();
    }

    pub(crate) fn revoke(&self) {
        self.advance_to(Phase::Revoked);
    }

    pub(crate) fn end(&self) {
        self.advance_to(Phase::Ended);
    }

    /// Waits until every delivered record is done, or no more can be.
    pub(crate) async fn settled(&self) {
        self.wait_until(|lease| {
            let (mut state, delivered) = (lease.shared.state.lock(), lease.delivered_offset());
            state.progress.done(delivered) == delivered
                || state.progress.is_stuck()
                || state.is_abandoned
        })
        .await;
    }

    pub(crate) fn done(&self) -> i64 {
        self.shared.state.lock().progress.done(self.delivered_offset())
    }

    fn has_reached(&self, phase: Phase) -> bool {
        self.shared.state.lock().phase >= phase || self.shared.liveness.has_ended()
    }

    fn advance_to(&self, phase: Phase) {
        self.update(|state| {
            state.phase = state.phase.max(phase);
            self.shared.is_delivering.store(false, Relaxed);
        });
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.shared.state.lock());
        self.shared.changed.notify_waiters();
    }

    async fn wait_until(&self, condition: impl Fn(&Self) -> bool) {
        loop {
            let changed = self.shared.changed.notified();
            if condition(self) {
                return;
            }
            changed.await;
        }
    }

    fn ended_error(&self) -> Error {
        Error::LeaseEnded { partition: self.partition().clone() }
    }
}

/// Two leases are equal if they come from the same claim.
impl PartialEq for Lease {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.shared, &other.shared)
    }
}

impl Eq for Lease {}
