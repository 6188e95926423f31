//! The decisions of one group member: events and the time go in, actions come out.
//!
//! The driver retries an action that involves I/O until it succeeds, and reports its result as an
//! event. A new action for a partition cancels the one in progress for it, and a new `ReadGroup`
//! cancels the previous one.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use kafka08_client::TopicPartition;
use kafka08_client::shutdown;
use tokio::time::Instant;

use crate::ResumeToken;

/// JVM members make their last attempt at a claim six seconds after a change.
const LATE_RELEASE: Duration = Duration::from_secs(5);
/// How long the last commit of a revoked partition may take after its grace.
const COMMIT_TIME: Duration = shutdown::FINAL_COMMIT.saturating_sub(shutdown::REVOKE_GRACE);
/// How long the caller is kept waiting for the first claims.
const READY_LIMIT: Duration = Duration::from_secs(2);

/// A partition that the assignment gives to this member.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct AssignedStream {
    /// The number by which the group knows the stream, among those for its topic.
    pub(super) number: usize,
    /// The index, among all of the member's streams, of the one that reads it.
    pub(super) stream: usize,
    pub(super) token: ResumeToken,
}

pub(super) type Assignment = BTreeMap<TopicPartition, AssignedStream>;

#[derive(Debug)]
pub(super) enum Event {
    SessionOpened,
    SessionEnded,
    /// Members, topics or brokers have changed.
    GroupChanged,
    /// The session is responsive again. Changes since `silent_since` may have been missed.
    Resumed {
        silent_since: Instant,
    },
    GroupRead(Assignment),
    /// Another session holds our registration. A watch is set on it.
    IdTaken,
    OwnerChanged(TopicPartition),
    Claimed(TopicPartition),
    /// Another session holds the owner node. A watch is set on it.
    Contested(TopicPartition),
    /// The owner node of a partition that we were reading is not ours.
    OwnershipLost(TopicPartition),
    Settled(TopicPartition),
    /// The last commit has ended, well or not.
    Committed(TopicPartition),
    Released(TopicPartition),
    /// The application has moved a partition that [is being read](Membership::is_reading).
    Sought(TopicPartition),
    Leave,
    Tick,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Action {
    OpenSession,
    /// Register if need be, read the group with watches, and compute the assignment.
    ReadGroup,
    /// Delete our registration. That triggers a `ReadGroup`, which registers again. JVM members
    /// that had stopped trying to claim a partition of ours then rebalance once more.
    WakePeers,
    /// The same, but only if one of these partitions finds no new owner. It follows a release that
    /// was late because of a long grace. Waking the peers after every such release would make them
    /// revoke partitions, be late in turn, and wake us, without end.
    WakePeersIfUnowned(Vec<TopicPartition>),
    /// Take the owner node, then read and fence the offset.
    Claim(TopicPartition, AssignedStream),
    Deliver(TopicPartition),
    /// Check the owner node, and watch it again.
    Verify(TopicPartition),
    /// Stop delivery, and wait for the application to finish what it has.
    Revoke(TopicPartition),
    Commit(TopicPartition),
    /// End the lease, and delete the owner node if it is ours.
    Release(TopicPartition),
    /// End the lease, touching nothing in ZooKeeper.
    EndLostLease(TopicPartition),
    /// End the lease with no commit and keep the owner node, for the claim that follows a seek.
    EndSoughtLease(TopicPartition),
    /// The first claims have been tried, so whoever started the member may go on.
    Ready,
    Exit,
}

#[derive(Debug, Default)]
pub(super) struct Membership {
    /// How long a revoked partition waits for the application.
    grace: Duration,
    wanted: Assignment,
    held: BTreeMap<TopicPartition, PartitionState>,
    /// May hold deadlines that no longer apply; each is checked when it falls due.
    deadlines: BTreeSet<(Instant, TopicPartition)>,
    /// How many of `held` are being released.
    departing: usize,
    /// The earliest time at which the group change that is being read can have happened.
    changed_since: Option<Instant>,
    /// The same for the change that caused the releases, until all of them are complete.
    peers_waiting_since: Option<Instant>,
    /// The partitions that have been released since then.
    released: Vec<TopicPartition>,
    readiness: Readiness,
    leave_by: Option<Instant>,
    actions: VecDeque<Action>,
}

#[derive(Debug)]
struct PartitionState {
    share: AssignedStream,
    stage: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Claiming,
    Contested,
    Owned,
    Settling { grace_ends: Instant },
    Committing { grace_ends: Instant },
    Releasing,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Readiness {
    #[default]
    ReadingGroup,
    Claiming {
        until: Instant,
    },
    Announced,
}

impl Membership {
    pub(super) fn new(grace: Duration) -> Self {
        Self { grace, ..Self::default() }
    }

    pub(super) fn is_reading(&self, partition: &TopicPartition) -> bool {
        self.stage(partition) == Some(Stage::Owned)
    }

    pub(super) fn next_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// When [`Event::Tick`] is next due.
    pub(super) fn next_deadline(&self) -> Option<Instant> {
        let ready_by = match self.readiness {
            Readiness::Claiming { until } => Some(until),
            _ => None,
        };
        let release_by = self.deadlines.first().map(|(deadline, _)| *deadline);
        [ready_by, release_by, self.leave_by].into_iter().flatten().min()
    }

    pub(super) fn handle(&mut self, event: Event, now: Instant) {
        match event {
            Event::SessionOpened | Event::GroupChanged => self.read_group(now),
            Event::SessionEnded => self.lose_everything(),
            Event::Resumed { silent_since } => {
                self.read_group(silent_since);
                self.peers_waiting_since = self.peers_waiting_since.map(|t| t.min(silent_since));
                self.partitions().into_iter().for_each(|partition| self.recheck(partition));
            }
            Event::GroupRead(assignment) => self.adopt(assignment, now),
            Event::IdTaken => self.adopt(Assignment::new(), now),
            Event::OwnerChanged(partition) => self.recheck(partition),
            Event::Claimed(partition) => {
                self.enter(&partition, Stage::Owned);
                self.actions.push_back(Action::Deliver(partition));
            }
            Event::Contested(partition) => self.enter(&partition, Stage::Contested),
            Event::OwnershipLost(partition) => {
                self.actions.push_back(Action::EndLostLease(partition.clone()));
                self.held.remove(&partition);
                self.reconcile(partition, now);
            }
            Event::Settled(partition) => self.commit(partition, now),
            Event::Committed(partition) => self.release(partition),
            Event::Released(partition) => self.finish_release(partition, now),
            Event::Sought(partition) => {
                self.actions.push_back(Action::EndSoughtLease(partition.clone()));
                self.enter(&partition, Stage::Claiming);
                self.recheck(partition);
            }
            Event::Leave if self.leave_by.is_none() => {
                self.shorten_grace(now);
                self.leave_by = Some(now + shutdown::RELEASE_PARTITIONS);
                self.adopt(Assignment::new(), now);
            }
            Event::Leave => {}
            Event::Tick => self.enforce_deadlines(now),
        }
        self.announce(now);
    }

    fn read_group(&mut self, since: Instant) {
        if self.leave_by.is_none() {
            self.changed_since = Some(self.changed_since.map_or(since, |t| t.min(since)));
            self.actions.push_back(Action::ReadGroup);
        }
    }

    fn adopt(&mut self, assignment: Assignment, now: Instant) {
        self.wanted = if self.leave_by.is_some() { Assignment::new() } else { assignment };
        let all: BTreeSet<_> = self.held.keys().chain(self.wanted.keys()).cloned().collect();
        all.into_iter().for_each(|partition| self.reconcile(partition, now));

        let changed_since = self.changed_since.take().unwrap_or(now);
        if self.departing > 0 {
            self.peers_waiting_since.get_or_insert(changed_since);
        }
        if self.readiness == Readiness::ReadingGroup {
            self.readiness = Readiness::Claiming { until: now + READY_LIMIT };
        }
    }

    /// Takes one partition a step towards what is wanted. One that stays is left alone.
    fn reconcile(&mut self, partition: TopicPartition, now: Instant) {
        match (self.held.get(&partition), self.wanted.get(&partition)) {
            (None, None) => {}
            (None, Some(share)) => {
                let state = PartitionState { share: share.clone(), stage: Stage::Claiming };
                self.actions.push_back(Action::Claim(partition.clone(), share.clone()));
                self.held.insert(partition, state);
            }
            (Some(held), Some(share)) if held.share == *share => {}
            (Some(held), _) => match held.stage {
                Stage::Owned => {
                    self.departing += 1;
                    self.settle_until(&partition, now + self.grace);
                    self.actions.push_back(Action::Revoke(partition));
                }
                // A claim that is cancelled may still have taken the node.
                Stage::Claiming => {
                    self.departing += 1;
                    self.release(partition);
                }
                Stage::Contested => {
                    self.held.remove(&partition);
                    self.reconcile(partition, now);
                }
                Stage::Settling { .. } | Stage::Committing { .. } | Stage::Releasing => {}
            },
        }
    }

    fn settle_until(&mut self, partition: &TopicPartition, grace_ends: Instant) {
        self.enter(partition, Stage::Settling { grace_ends });
        self.deadlines.insert((grace_ends, partition.clone()));
    }

    /// Closing has a deadline of its own, into which every last commit must fit.
    fn shorten_grace(&mut self, now: Instant) {
        self.grace = self.grace.min(shutdown::REVOKE_GRACE);
        for partition in self.partitions() {
            if let Some(Stage::Settling { grace_ends }) = self.stage(&partition) {
                self.settle_until(&partition, grace_ends.min(now + self.grace));
            }
        }
    }

    fn recheck(&mut self, partition: TopicPartition) {
        let Some(held) = self.held.get_mut(&partition) else { return };
        match held.stage {
            Stage::Claiming | Stage::Contested => {
                held.stage = Stage::Claiming;
                self.actions.push_back(Action::Claim(partition, held.share.clone()));
            }
            Stage::Owned => self.actions.push_back(Action::Verify(partition)),
            // The commit is fenced and the release checks the owner, so both are safe as they are.
            Stage::Settling { .. } | Stage::Committing { .. } | Stage::Releasing => {}
        }
    }

    fn commit(&mut self, partition: TopicPartition, now: Instant) {
        if let Some(Stage::Settling { grace_ends }) = self.stage(&partition) {
            // A commit that hangs does not get all of a long grace that the application left unused.
            let grace_ends = grace_ends.min(now + shutdown::REVOKE_GRACE);
            self.enter(&partition, Stage::Committing { grace_ends });
            self.deadlines.insert((grace_ends + COMMIT_TIME, partition.clone()));
            self.actions.push_back(Action::Commit(partition));
        }
    }

    fn release(&mut self, partition: TopicPartition) {
        self.enter(&partition, Stage::Releasing);
        self.actions.push_back(Action::Release(partition));
    }

    fn finish_release(&mut self, partition: TopicPartition, now: Instant) {
        self.held.remove(&partition);
        self.departing -= 1;
        self.released.push(partition.clone());
        self.reconcile(partition, now);
        if self.departing > 0 {
            return;
        }
        let released = std::mem::take(&mut self.released);
        let waited = self.peers_waiting_since.take().map_or(Duration::ZERO, |since| now - since);
        // The end of our session wakes them anyway.
        if waited >= LATE_RELEASE && self.leave_by.is_none() {
            let extra_grace = self.grace.saturating_sub(shutdown::REVOKE_GRACE);
            self.actions.push_back(match waited >= LATE_RELEASE + extra_grace {
                true => Action::WakePeers,
                false => Action::WakePeersIfUnowned(released),
            });
        }
    }

    fn enforce_deadlines(&mut self, now: Instant) {
        while self.deadlines.first().is_some_and(|(deadline, _)| *deadline <= now)
            && let Some((_, partition)) = self.deadlines.pop_first()
        {
            match self.stage(&partition) {
                Some(Stage::Settling { grace_ends }) if grace_ends <= now => {
                    self.commit(partition, now);
                }
                Some(Stage::Committing { grace_ends }) if grace_ends + COMMIT_TIME <= now => {
                    self.release(partition);
                }
                _ => {}
            }
        }
    }

    fn lose_everything(&mut self) {
        self.actions.extend(self.partitions().into_iter().map(Action::EndLostLease));
        let (readiness, leave_by) = (self.readiness, self.leave_by);
        let actions = std::mem::take(&mut self.actions);
        *self = Self { readiness, leave_by, actions, ..Self::new(self.grace) };
        if leave_by.is_none() {
            self.actions.push_back(Action::OpenSession);
        }
    }

    fn announce(&mut self, now: Instant) {
        if let Some(leave_by) = self.leave_by {
            self.readiness = Readiness::Announced;
            if self.held.is_empty() || leave_by <= now {
                self.actions.push_back(Action::Exit);
            }
        } else if let Readiness::Claiming { until } = self.readiness
            && (until <= now || self.held.values().rev().all(|held| held.stage != Stage::Claiming))
        {
            self.readiness = Readiness::Announced;
            self.actions.push_back(Action::Ready);
        }
    }

    fn partitions(&self) -> Vec<TopicPartition> {
        self.held.keys().cloned().collect()
    }

    fn stage(&self, partition: &TopicPartition) -> Option<Stage> {
        self.held.get(partition).map(|held| held.stage)
    }

    fn enter(&mut self, partition: &TopicPartition, stage: Stage) {
        if let Some(held) = self.held.get_mut(partition) {
            held.stage = stage;
        }
    }
}

#[cfg(test)]
mod tests;
