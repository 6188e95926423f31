//! Feeds the state machine its events, and carries out its actions.

use std::collections::HashMap;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{OptionFuture, join_all};
use kafka08_client::{Start, TopicPartition, shutdown};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::JoinMap;

use super::authorization::TopicGrants;
use super::state_machine::{Action, Event, Membership};
use super::{LeaseTable, Member, MemberSession};
use crate::zookeeper::{Session, SessionEvent, SessionEvents};
use crate::{Error, Lease, RebalanceEvent, Result, Strategy};

/// How long a released partition may stay without an owner before the peers are woken. A JVM member
/// that is still trying claims it within its `rebalance.backoff.ms`, by default two seconds.
const CLAIM_TIME: Duration = Duration::from_millis(2500);

/// The application's request to move a partition. Dropping it tells the application that the
/// partition is not this member's.
pub(crate) struct Seek {
    pub(crate) partition: TopicPartition,
    pub(crate) to: Start,
    pub(crate) reply: oneshot::Sender<Result<()>>,
}

pub(crate) struct Driver {
    machine: Membership,
    member: Arc<Member>,
    lease_table: Arc<LeaseTable>,
    grants: Arc<TopicGrants>,
    denials: mpsc::UnboundedReceiver<Error>,
    /// The current session, or the last one while the next is being opened.
    member_session: Arc<MemberSession>,
    session_events: Option<SessionEvents>,
    /// The steps in progress, at most one for each key. Starting another with the same key cancels
    /// the first and discards its result.
    steps: JoinMap<StepKey, Result<Outcome>>,
    /// Leases between their claim and their delivery, each with the index of its stream.
    claimed: HashMap<TopicPartition, (Lease, usize)>,
    seeks: (mpsc::UnboundedSender<Seek>, mpsc::UnboundedReceiver<Seek>),
    /// The seek whose claim is under way, with its offset. Seeks take turns, so that of two in one
    /// partition the later one wins.
    seeking: Option<(Seek, i64)>,
    ready: Option<oneshot::Sender<()>>,
    /// Why the member is leaving, if it was not asked to.
    failure: Option<Error>,
    /// The first final commit that was not confirmed, once it has been asked to leave.
    unconfirmed: Option<Error>,
    is_leaving: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum StepKey {
    Session,
    ReadGroup,
    Wake,
    PeriodicCommit,
    Seek,
    Partition(TopicPartition),
}

enum Outcome {
    Nothing,
    Event(Event),
    Opened(Arc<dyn Session>, SessionEvents),
    Claimed(Lease, usize),
    /// A seek's offset has been found to be valid.
    Located(Seek, i64),
}

impl Driver {
    /// `ready` is told once the first claims have been tried.
    pub(crate) fn new(
        member: Member,
        (session, session_events): (Arc<dyn Session>, SessionEvents),
        ready: oneshot::Sender<()>,
    ) -> Self {
        let (lease_table, member) = (member.lease_table.clone(), Arc::new(member));
        let (grants, denials) = TopicGrants::new(member.clone());
        Self {
            machine: Membership::new(member.config.rebalance_grace),
            member_session: Arc::new(MemberSession::new(member.clone(), session)),
            member,
            lease_table,
            grants: Arc::new(grants),
            denials,
            session_events: Some(session_events),
            steps: JoinMap::new(),
            claimed: HashMap::new(),
            seeks: mpsc::unbounded_channel(),
            seeking: None,
            ready: Some(ready),
            failure: None,
            unconfirmed: None,
            is_leaving: false,
        }
    }

    pub(crate) fn seeks(&self) -> mpsc::UnboundedSender<Seek> {
        self.seeks.0.clone()
    }

    /// Takes part in the group until `leave` is cancelled or a fatal error occurs.
    pub(crate) async fn run(mut self, leave: CancellationToken) -> Result<()> {
        let period = self.member.config.commit_interval;
        let mut commit_timer = interval_at(Instant::now() + period, period);
        commit_timer.set_missed_tick_behavior(MissedTickBehavior::Delay);

        self.handle(Event::SessionOpened);
        loop {
            while let Some(action) = self.machine.next_action() {
                if action == Action::Exit {
                    return self.exit().await;
                }
                self.perform(action);
            }
            let deadline = OptionFuture::from(self.machine.next_deadline().map(sleep_until));
            let can_seek = self.seeking.is_none() && !self.steps.contains_key(&StepKey::Seek);
            tokio::select! {
                biased;
                () = leave.cancelled(), if !self.is_leaving => self.leave(None),
                () = self.lease_table.stream_dropped(), if !self.is_leaving => self.on_stream_dropped(),
                Some(denial) = self.denials.recv() => self.leave(Some(denial)),
                session_event = next_session_event(&mut self.session_events) => self.on_session_event(session_event),
                Some((_, outcome)) = self.steps.join_next() => match outcome {
                    Ok(Ok(outcome)) => self.on_outcome(outcome),
                    Ok(Err(error)) => self.leave(Some(error)),
                    Err(error) if error.is_cancelled() => {}
                    Err(error) => self.leave(Some(Error::Thread(error.to_string()))),
                },
                Some(()) = deadline => self.handle(Event::Tick),
                Some(seek) = self.seeks.1.recv(), if can_seek => self.locate(seek),
                _ = commit_timer.tick() => self.commit_periodically(),
            }
        }
    }

    fn handle(&mut self, event: Event) {
        match &event {
            Event::GroupRead(ours) => {
                self.lease_table.set_assigned(Some(ours.keys().cloned().collect()))
            }
            Event::IdTaken | Event::SessionEnded => self.lease_table.set_assigned(None),
            Event::Contested(partition) => drop(self.take_seek(partition)),
            _ => {}
        }
        self.machine.handle(event, Instant::now());
    }

    fn leave(&mut self, failure: Option<Error>) {
        self.failure = self.failure.take().or(failure);
        self.is_leaving = true;
        self.steps.abort(&StepKey::ReadGroup);
        self.handle(Event::Leave);
    }

    /// Moves the stream's partitions to another stream, or else to another member.
    fn on_stream_dropped(&mut self) {
        let Member { config, subscription, .. } = &*self.member;
        let is_unread = |topic: &&str| !self.lease_table.has_stream_for(topic);
        let unread = subscription.topic_names().find(is_unread);
        match unread {
            _ if !self.lease_table.has_any_stream() => self.leave(None),
            // A registration without that topic would stop every member of the group.
            Some(topic) if config.strategy == Strategy::RoundRobin => {
                self.lease_table.fail_streams(&Error::Invalid(format!(
                    "the last stream of the topic {topic:?} was dropped, so this member leaves its \
                     group: with round-robin, every member must read the same topics"
                )));
                self.leave(None);
            }
            _ => self.handle(Event::GroupChanged),
        }
    }

    fn on_session_event(&mut self, session_event: Option<SessionEvent>) {
        let event = match session_event {
            Some(SessionEvent::Changed(path)) => {
                let owned = self.member_session.store.paths.owned_at(&path);
                owned.map_or(Event::GroupChanged, Event::OwnerChanged)
            }
            Some(SessionEvent::Resumed { silent_since }) => {
                self.lease_table.notify_all();
                Event::Resumed { silent_since }
            }
            None => {
                tracing::warn!("{} lost its ZooKeeper session and its partitions", self.member.id);
                metrics::counter!("kafka08_sessions_lost_total").increment(1);
                (self.session_events, self.steps) = (None, JoinMap::new());
                Event::SessionEnded
            }
        };
        self.handle(event);
    }

    fn on_outcome(&mut self, outcome: Outcome) {
        match outcome {
            Outcome::Nothing => {}
            Outcome::Event(event) => self.handle(event),
            Outcome::Opened(session, session_events) => {
                self.member_session = Arc::new(MemberSession::new(self.member.clone(), session));
                self.session_events = Some(session_events);
                self.handle(Event::SessionOpened);
            }
            Outcome::Claimed(lease, stream) => {
                let partition = lease.partition().clone();
                self.claimed.insert(partition.clone(), (lease, stream));
                self.handle(Event::Claimed(partition));
            }
            Outcome::Located(seek, offset) if self.machine.is_reading(&seek.partition) => {
                let partition = seek.partition.clone();
                self.seeking = Some((seek, offset));
                self.handle(Event::Sought(partition));
            }
            Outcome::Located(..) => {}
        }
    }

    /// Checks a seek's offset before the lease is touched, so that a wrong one changes nothing.
    fn locate(&mut self, seek: Seek) {
        if !self.machine.is_reading(&seek.partition) {
            return;
        }
        let member = self.member.clone();
        self.steps.spawn(StepKey::Seek, async move {
            Ok(match member.locate_for_seek(&seek.partition, seek.to).await {
                Ok(offset) => Outcome::Located(seek, offset),
                Err(error) => {
                    let _ = seek.reply.send(Err(error));
                    Outcome::Nothing
                }
            })
        });
    }

    fn take_seek(&mut self, partition: &TopicPartition) -> Option<Seek> {
        self.seeking.take_if(|(seek, _)| seek.partition == *partition).map(|(seek, _)| seek)
    }

    fn perform(&mut self, action: Action) {
        let (member, member_session) = (self.member.clone(), self.member_session.clone());
        match action {
            Action::OpenSession => self.steps.spawn(StepKey::Session, async move {
                let (session, session_events) =
                    member.retry(|| member.environment.open_session()).await?;
                Ok(Outcome::Opened(session, session_events))
            }),
            Action::ReadGroup => {
                let grants = self.grants.clone();
                self.steps.spawn(StepKey::ReadGroup, async move {
                    member.retry(|| member_session.read_group(&grants)).await.map(Outcome::Event)
                });
            }
            Action::WakePeers => self.steps.spawn(StepKey::Wake, async move {
                member.retry(|| member_session.deregister()).await.map(|()| Outcome::Nothing)
            }),
            Action::WakePeersIfUnowned(partitions) => self.steps.spawn(StepKey::Wake, async move {
                sleep(CLAIM_TIME).await;
                if member.retry(|| member_session.is_any_unowned(&partitions)).await? {
                    member.retry(|| member_session.deregister()).await?;
                }
                Ok(Outcome::Nothing)
            }),
            Action::Claim(partition, share) => {
                let seeking = self.seeking.as_ref().filter(|(seek, _)| seek.partition == partition);
                let sought = seeking.map(|(_, offset)| *offset);
                self.start(partition, async move |partition| {
                    let claim = || member_session.claim(&partition, &share, sought);
                    Ok(match member.retry(claim).await? {
                        Some(lease) => Outcome::Claimed(lease, share.stream),
                        None => Outcome::Event(Event::Contested(partition)),
                    })
                });
            }
            Action::Deliver(partition) => {
                if let Some((lease, stream)) = self.claimed.remove(&partition) {
                    self.lease_table.deliver(lease, stream);
                }
                if let Some(seek) = self.take_seek(&partition) {
                    let _ = seek.reply.send(Ok(()));
                }
            }
            Action::Verify(partition) => self.start(partition, async move |partition| {
                Ok(match member.retry(|| member_session.owns(&partition)).await? {
                    true => Outcome::Nothing,
                    false => Outcome::Event(Event::OwnershipLost(partition)),
                })
            }),
            Action::Revoke(partition) => {
                let lease = self.lease_table.revoke(&partition);
                self.start(partition, async move |partition| {
                    OptionFuture::from(lease.as_ref().map(Lease::settled)).await;
                    Ok(Outcome::Event(Event::Settled(partition)))
                });
            }
            Action::Commit(partition) => {
                let lease = self.lease_table.get(&partition);
                self.start(partition, async move |partition| {
                    OptionFuture::from(lease.map(commit_or_warn)).await;
                    Ok(Outcome::Event(Event::Committed(partition)))
                });
            }
            Action::Release(partition) => {
                self.end_lease(&partition, RebalanceEvent::Released);
                self.start(partition, async move |partition| {
                    member.retry(|| member_session.release(&partition)).await?;
                    Ok(Outcome::Event(Event::Released(partition)))
                });
            }
            Action::EndLostLease(partition) => self.end_lease(&partition, RebalanceEvent::Lost),
            Action::EndSoughtLease(partition) => {
                self.lease_table.revoke(&partition);
                self.lease_table.end(&partition, RebalanceEvent::Released);
            }
            Action::Ready => drop(self.ready.take().map(|ready| ready.send(()))),
            Action::Exit => {}
        }
    }

    fn start<F: Future<Output = Result<Outcome>> + Send + 'static>(
        &mut self,
        partition: TopicPartition,
        step: impl FnOnce(TopicPartition) -> F,
    ) {
        self.steps.spawn(StepKey::Partition(partition.clone()), step(partition));
    }

    fn end_lease(
        &mut self,
        partition: &TopicPartition,
        event: fn(TopicPartition) -> RebalanceEvent,
    ) {
        if self.is_leaving
            && self.lease_table.get(partition).is_some_and(|lease| !lease.is_stored())
        {
            self.unconfirmed.get_or_insert(Error::Uncommitted { partition: partition.clone() });
        }
        self.lease_table.end(partition, event);
        drop(self.take_seek(partition));
    }

    fn commit_periodically(&mut self) {
        if !self.steps.contains_key(&StepKey::PeriodicCommit) {
            let commits = join_all(self.lease_table.leases().into_iter().map(commit_or_warn));
            self.steps.spawn(StepKey::PeriodicCommit, async {
                commits.await;
                Ok(Outcome::Nothing)
            });
        }
    }

    /// The owner nodes are gone by now, so peers that the `ids` node wakes meet no conflict.
    async fn exit(mut self) -> Result<()> {
        self.steps.abort_all();
        for lease in self.lease_table.leases() {
            self.end_lease(lease.partition(), RebalanceEvent::Lost);
        }
        let _ = timeout(shutdown::DEREGISTER, self.member_session.deregister()).await;
        self.member_session.session().close().await;
        self.failure.take().or(self.unconfirmed.take()).map_or(Ok(()), Err)
    }
}

async fn next_session_event(session_events: &mut Option<SessionEvents>) -> Option<SessionEvent> {
    match session_events {
        Some(session_events) => session_events.recv().await,
        None => pending().await,
    }
}

async fn commit_or_warn(lease: Lease) {
    if let Err(error) = lease.store().await {
        tracing::warn!("{} was not committed, so records may repeat: {error}", lease.partition());
    }
}
