//! The leases that a member holds, as the application and the streams see them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Arc, Weak};

use kafka08_client::{Gap, Loss, PartitionStatus, Stall, Status, TopicPartition};
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc};

use crate::{Error, Lease, RebalanceEvent, Result, ResumeToken};

/// The gaps that are kept for a drain's error. One is enough to fail it.
const MOST_GAPS: usize = 1000;

/// What a member tells one of its streams. The channel closes when the member has left.
#[derive(Debug)]
pub(crate) enum Notice {
    /// The lease is new, or may have started or stopped flowing.
    Changed(Lease),
    /// The application has dropped one of the lease's chunks before it was done.
    ChunkDropped(Lease),
    Failed(Error),
}

/// Shared by a stream and its unfinished chunks. Dropping it tells the member that nothing more will
/// be read or finished through that stream.
#[derive(Debug)]
pub(crate) struct StreamGuard {
    lease_table: Weak<LeaseTable>,
    stream: usize,
}

/// One of the member's streams, as the member sees it.
#[derive(Debug, Default)]
struct StreamEntry {
    /// `None` if it takes every topic.
    topic: Option<String>,
    /// `None` once the member has left.
    notices: Option<mpsc::UnboundedSender<Notice>>,
    is_dropped: bool,
    /// The chunks that were dropped unfinished since the stream was last read.
    dropped_chunks: Vec<(Lease, Range<i64>)>,
}

#[derive(Debug, Default)]
pub(crate) struct LeaseTable {
    state: Mutex<State>,
    stream_dropped: Notify,
}

#[derive(Debug, Default)]
struct State {
    /// Each with the index of its stream.
    leases: BTreeMap<TopicPartition, (Lease, usize)>,
    /// What the group assigns to the member, while that is registered.
    assigned: Option<BTreeSet<TopicPartition>>,
    /// The latest error of a step that is being retried. The step owns the string, so it disappears
    /// when the retries end.
    fault: Weak<String>,
    /// What holds up the claim of each partition. The claim owns it, as a step owns `fault`.
    claim_stalls: BTreeMap<TopicPartition, Weak<Stall>>,
    has_left: bool,
    /// Whether the application supplies start positions, or has asked for a seek.
    application_moves_offsets: bool,
    delivered_leases: u64,
    paused: BTreeSet<TopicPartition>,
    /// The topics whose grant has expired, and could not be renewed yet.
    suspended: BTreeSet<String>,
    streams: Vec<StreamEntry>,
    listeners: Vec<mpsc::UnboundedSender<RebalanceEvent>>,
    /// What was not done of each partition whose topic was deleted, as of its latest deletion.
    deletions: BTreeMap<TopicPartition, (ResumeToken, Loss)>,
    /// The gaps that the streams have passed, as the settings allowed.
    gaps: Vec<Gap>,
    /// A partition that was given up with its stream, and whose last commit was not confirmed.
    uncommitted: Option<TopicPartition>,
}

impl LeaseTable {
    /// Adds a stream for `topic`, or with `None` for every topic.
    pub(crate) fn add_stream(
        self: &Arc<Self>,
        topic: Option<&str>,
    ) -> (mpsc::UnboundedReceiver<Notice>, StreamGuard) {
        let (sender, notices) = mpsc::unbounded_channel();
        let streams = &mut self.state.lock().streams;
        let topic = topic.map(str::to_owned);
        streams.push(StreamEntry { topic, notices: Some(sender), ..<_>::default() });
        (notices, StreamGuard { lease_table: Arc::downgrade(self), stream: streams.len() - 1 })
    }

    /// The index of the stream that reads what the group assigns to the member's stream `number` of
    /// `topic`. Another stream of the topic stands in for one that was dropped, if any is left.
    pub(super) fn stream_for(&self, topic: &str, number: usize) -> Option<usize> {
        let state = self.state.lock();
        let is_open = |index: &usize| !state.streams[*index].is_dropped;
        let all = (0..state.streams.len()).filter(|index| state.streams[*index].takes(topic));
        all.clone().nth(number).filter(is_open).or_else(|| {
            let open = Vec::from_iter(all.filter(is_open));
            open.get(number.checked_rem(open.len())?).copied()
        })
    }

    /// Whether the application still has a stream for `topic`.
    pub(crate) fn has_stream_for(&self, topic: &str) -> bool {
        self.stream_for(topic, 0).is_some()
    }

    pub(super) fn has_any_stream(&self) -> bool {
        self.state.lock().streams.iter().any(|stream| !stream.is_dropped)
    }

    /// Waits until a stream has been dropped since the last call.
    pub(super) async fn stream_dropped(&self) {
        self.stream_dropped.notified().await;
    }

    /// Fails if a chunk was dropped unfinished, and its stream has not reported that. With
    /// `is_stream_dropped` it looks only at the streams that no longer can.
    pub(crate) fn check_no_chunk_dropped(&self, is_stream_dropped: bool) -> Result<()> {
        let state = self.state.lock();
        let streams = state.streams.iter().filter(|stream| stream.is_dropped || !is_stream_dropped);
        let mut chunks = streams.flat_map(|stream| &stream.dropped_chunks);
        match chunks.find(|(lease, offsets)| !lease.is_finished(offsets)) {
            Some((lease, offsets)) => Err(lease.dropped_error(offsets.clone())),
            None => Ok(()),
        }
    }

    /// Fails, once, if the last commit for a dropped stream's partition was not confirmed.
    pub(crate) fn check_committed(&self) -> Result<()> {
        let uncommitted = self.state.lock().uncommitted.take();
        uncommitted.map_or(Ok(()), |partition| Err(Error::Uncommitted { partition }))
    }

    pub(crate) fn gaps(&self) -> Vec<Gap> {
        self.state.lock().gaps.clone()
    }

    pub(crate) fn add_listener(&self) -> mpsc::UnboundedReceiver<RebalanceEvent> {
        let (sender, events) = mpsc::unbounded_channel();
        self.state.lock().listeners.push(sender);
        events
    }

    pub(crate) fn leases(&self) -> Vec<Lease> {
        self.state.lock().leases.values().map(|(lease, _)| lease.clone()).collect()
    }

    pub(crate) fn note_application_moves_offsets(&self) {
        self.state.lock().application_moves_offsets = true;
    }

    /// A number that changes whenever the application may have moved one of the group's offsets, or
    /// `None` while a claim or a seek may be about to.
    pub(crate) fn offset_moves(&self) -> Option<u64> {
        let state = self.state.lock();
        if !state.application_moves_offsets {
            return Some(0);
        }
        let is_settled =
            state.assigned.as_ref()?.iter().all(|each| state.leases.contains_key(each));
        is_settled.then_some(state.delivered_leases + 1)
    }

    pub(super) fn note_deletion(&self, token: ResumeToken, loss: Loss) {
        self.state.lock().deletions.insert(loss.partition.clone(), (token, loss));
    }

    pub(crate) fn deletions(&self) -> Vec<(ResumeToken, Loss)> {
        self.state.lock().deletions.values().cloned().collect()
    }

    pub(crate) fn status(&self) -> Status {
        let (state, mut status) = (self.state.lock(), Status::default());
        let unclaimed = state.assigned.iter().flatten().filter(|p| !state.leases.contains_key(p));
        status.partitions.extend(unclaimed.map(|partition| state.status_of_claim(partition)));
        status.partitions.extend(state.leases.values().map(|(lease, _)| state.status_of(lease)));
        status.partitions.sort_by(|a, b| a.partition.cmp(&b.partition));
        status.stall = match state.fault.upgrade() {
            _ if state.has_left => Some(Stall::Stopped),
            Some(fault) => Some(Stall::Retrying(fault.to_string())),
            None => state.assigned.is_none().then_some(Stall::Joining),
        };
        status
    }

    pub(super) fn set_assigned(&self, assigned: Option<BTreeSet<TopicPartition>>) {
        self.state.lock().assigned = assigned;
    }

    /// Shows `error` in snapshots until what this returns is dropped.
    pub(super) fn show_error(&self, error: &Error) -> Arc<String> {
        let fault = Arc::new(error.to_string());
        self.state.lock().fault = Arc::downgrade(&fault);
        fault
    }

    /// Shows `stall` for a partition that is being claimed, until what this returns is dropped.
    pub(super) fn show_claim_stall(&self, partition: &TopicPartition, stall: Stall) -> Arc<Stall> {
        let stall = Arc::new(stall);
        self.state.lock().claim_stalls.insert(partition.clone(), Arc::downgrade(&stall));
        stall
    }

    /// Gives a stream an error that stops only one of its partitions.
    pub(super) fn fail_partition(&self, stream: usize, error: Error) {
        self.state.lock().streams[stream].send(Notice::Failed(error));
    }

    pub(super) fn fail_streams(&self, error: &Error) {
        for stream in &self.state.lock().streams {
            stream.send(Notice::Failed(error.clone()));
        }
    }

    pub(crate) fn set_paused(&self, partition: &TopicPartition, is_paused: bool) {
        let mut state = self.state.lock();
        match is_paused {
            true => state.paused.insert(partition.clone()),
            false => state.paused.remove(partition),
        };
        if let Some((lease, stream)) = state.leases.get(partition) {
            lease.set_paused(state.is_paused(partition));
            state.notify(lease, *stream);
        }
    }

    pub(super) fn set_suspended(&self, topic: &str, is_suspended: bool) {
        let mut state = self.state.lock();
        let has_changed = match is_suspended {
            true => state.suspended.insert(topic.to_owned()),
            false => state.suspended.remove(topic),
        };
        if has_changed {
            for (partition, (lease, stream)) in &state.leases {
                lease.set_paused(state.is_paused(partition));
                state.notify(lease, *stream);
            }
        }
    }

    pub(crate) fn get(&self, partition: &TopicPartition) -> Option<Lease> {
        self.state.lock().leases.get(partition).map(|(lease, _)| lease.clone())
    }

    pub(super) fn deliver(&self, lease: Lease, stream: usize) {
        let (mut state, partition) = (self.state.lock(), lease.partition().clone());
        lease.set_paused(state.is_paused(&partition));
        state.notify(&lease, stream);
        state.publish(RebalanceEvent::Assigned(partition.clone(), lease.start_offset()));
        state.leases.insert(partition, (lease, stream));
        state.delivered_leases += 1;
    }

    pub(super) fn revoke(&self, partition: &TopicPartition) -> Option<Lease> {
        let mut state = self.state.lock();
        let (lease, stream) = state.leases.get(partition)?.clone();
        lease.revoke();
        state.notify(&lease, stream);
        state.publish(RebalanceEvent::Revoked(partition.clone()));
        Some(lease)
    }

    pub(super) fn end(
        &self,
        partition: &TopicPartition,
        event: fn(TopicPartition) -> RebalanceEvent,
    ) {
        let mut state = self.state.lock();
        if let Some((lease, stream)) = state.leases.remove(partition) {
            if state.streams[stream].is_dropped && !lease.is_stored() {
                state.uncommitted = Some(partition.clone());
            }
            lease.end();
            state.notify(&lease, stream);
            state.publish(event(partition.clone()));
        }
    }

    /// Makes the streams look at every lease again, after the session has been silent.
    pub(super) fn notify_all(&self) {
        let state = self.state.lock();
        state.leases.values().for_each(|(lease, stream)| state.notify(lease, *stream));
    }

    /// Ends all leases and streams, the streams with `failure` if there is one.
    pub(crate) fn close(&self, failure: Option<&Error>) {
        for lease in self.leases() {
            self.end(lease.partition(), RebalanceEvent::Lost);
        }
        failure.inspect(|failure| self.fail_streams(failure));
        let mut state = self.state.lock();
        let State { mut streams, deletions, gaps, uncommitted, .. } = std::mem::take(&mut *state);
        streams.iter_mut().for_each(|stream| stream.notices = None);
        *state =
            State { has_left: true, streams, deletions, gaps, uncommitted, ..State::default() };
    }
}

impl StreamGuard {
    /// Has the stream report that the chunk with `offsets` was dropped unfinished.
    pub(crate) fn note_dropped_chunk(&self, lease: &Lease, offsets: Range<i64>) {
        if let Some(lease_table) = self.lease_table.upgrade() {
            let stream = &mut lease_table.state.lock().streams[self.stream];
            stream.dropped_chunks.push((lease.clone(), offsets));
            stream.send(Notice::ChunkDropped(lease.clone()));
        }
    }

    /// Notes that the stream has dealt with the dropped chunks of `lease`.
    pub(crate) fn forget_dropped_chunks(&self, lease: &Lease) {
        if let Some(lease_table) = self.lease_table.upgrade() {
            let stream = &mut lease_table.state.lock().streams[self.stream];
            stream.dropped_chunks.retain(|(each, _)| each != lease);
        }
    }

    pub(crate) fn note_gap(&self, gap: Gap) {
        if let Some(lease_table) = self.lease_table.upgrade() {
            let gaps = &mut lease_table.state.lock().gaps;
            gaps.extend((gaps.len() < MOST_GAPS && !gaps.contains(&gap)).then_some(gap));
        }
    }

    /// Drops the guard without telling the member.
    pub(crate) fn disarm(mut self) {
        self.lease_table = Weak::new();
    }
}

impl Drop for StreamGuard {
    fn drop(&mut self) {
        let Some(lease_table) = self.lease_table.upgrade() else { return };
        let mut state = lease_table.state.lock();
        state.streams[self.stream].is_dropped = true;
        let leases = state.leases.values().filter(|(_, stream)| *stream == self.stream);
        leases.for_each(|(lease, _)| lease.abandon());
        lease_table.stream_dropped.notify_one();
    }
}

impl StreamEntry {
    fn takes(&self, topic: &str) -> bool {
        self.topic.as_ref().is_none_or(|own| own == topic)
    }

    fn send(&self, notice: Notice) {
        // Sending fails only if the stream has been dropped, and then nobody needs the notice.
        let _ = self.notices.as_ref().map(|notices| notices.send(notice));
    }
}

impl State {
    fn status_of_claim(&self, partition: &TopicPartition) -> PartitionStatus {
        let mut status = PartitionStatus::unclaimed(partition.clone());
        if let Some(stall) = self.claim_stalls.get(partition).and_then(Weak::upgrade) {
            status.stall = Some(Stall::clone(&stall));
        }
        status
    }

    fn status_of(&self, lease: &Lease) -> PartitionStatus {
        let mut status = lease.status();
        if self.suspended.contains(&*lease.partition().topic) {
            status.stall = Some(Stall::Unauthorized);
        } else if self.paused.contains(lease.partition()) {
            status.stall = Some(Stall::Paused);
        }
        status
    }

    fn is_paused(&self, partition: &TopicPartition) -> bool {
        self.paused.contains(partition) || self.suspended.contains(&*partition.topic)
    }

    fn notify(&self, lease: &Lease, stream: usize) {
        self.streams[stream].send(Notice::Changed(lease.clone()));
    }

    fn publish(&mut self, event: RebalanceEvent) {
        let (change, partition) = match &event {
            RebalanceEvent::Assigned(partition, _) => ("assigned", partition),
            RebalanceEvent::Revoked(partition) => ("revoked", partition),
            RebalanceEvent::Released(partition) => ("released", partition),
            RebalanceEvent::Lost(partition) => ("lost", partition),
        };
        tracing::debug!("{partition} is {change}");
        metrics::counter!("kafka08_rebalance_events_total", "event" => change).increment(1);
        self.listeners.retain(|listener| listener.send(event.clone()).is_ok());
    }
}
