use super::Action::*;
use super::Event::*;
use super::*;

/// A machine, and the time at which it started.
struct Run(Membership, Instant);

impl Run {
    /// A member that reads the partitions with these numbers.
    fn owning(numbers: &[i32]) -> Self {
        let mut run = Self(Membership::new(shutdown::REVOKE_GRACE), Instant::now());
        run.at(0, GroupRead(assignment(numbers)));
        numbers.iter().for_each(|&number| drop(run.at(0, Claimed(p(number)))));
        run
    }

    fn at(&mut self, millis: u64, event: Event) -> Vec<Action> {
        self.0.handle(event, self.1 + Duration::from_millis(millis));
        std::iter::from_fn(|| self.0.next_action()).collect()
    }

    /// Jumps from deadline to deadline until one has an effect.
    fn idle(&mut self) -> (u64, Vec<Action>) {
        loop {
            let millis = (self.0.next_deadline().unwrap() - self.1).as_millis() as u64;
            let actions = self.at(millis, Tick);
            if !actions.is_empty() {
                return (millis, actions);
            }
        }
    }
}

fn p(number: i32) -> TopicPartition {
    TopicPartition::new("t", number)
}

fn share(number: usize) -> AssignedStream {
    AssignedStream {
        stream: number,
        number,
        token: ResumeToken { cluster: (1, 1), group: "g".into(), topic: 2, epoch: 0 },
    }
}

fn assignment(numbers: &[i32]) -> Assignment {
    numbers.iter().map(|&number| (p(number), share(0))).collect()
}

#[test]
fn a_rebalance_touches_only_the_partitions_that_move() {
    let mut run = Run::owning(&[0, 1]);
    assert_eq!(run.at(1, GroupChanged), [ReadGroup]);
    assert_eq!(run.at(2, GroupRead(assignment(&[1, 2]))), [Revoke(p(0)), Claim(p(2), share(0))]);
    assert_eq!(run.at(3, Settled(p(0))), [Commit(p(0))]);
    assert_eq!(run.at(4, Committed(p(0))), [Release(p(0))]);
    assert_eq!(run.at(5, Released(p(0))), []);
}

#[test]
fn a_release_waits_one_second_for_the_application_and_is_under_way_within_two() {
    let mut run = Run::owning(&[0]);
    run.at(0, GroupRead(assignment(&[])));
    assert_eq!(run.idle(), (1000, vec![Commit(p(0))]));
    assert_eq!(run.idle(), (1750, vec![Release(p(0))]));
}

#[test]
fn a_partition_that_moves_between_our_own_streams_is_released_first() {
    let mut run = Run::owning(&[0]);
    assert_eq!(run.at(0, GroupRead([(p(0), share(1))].into())), [Revoke(p(0))]);
    run.at(0, Settled(p(0)));
    run.at(0, Committed(p(0)));
    assert_eq!(run.at(0, Released(p(0))), [Claim(p(0), share(1))]);
}

#[test]
fn a_contested_partition_waits_for_its_watch_with_no_deadline() {
    let mut run = Run::owning(&[0]);
    run.at(0, GroupRead(assignment(&[0, 1])));
    assert_eq!(run.at(0, Contested(p(1))), []);
    assert_eq!(run.0.next_deadline(), None);
    assert_eq!(run.at(60_000, OwnerChanged(p(1))), [Claim(p(1), share(0))]);
}

#[test]
fn a_late_release_wakes_the_peers() {
    for (resumed, expected) in [(4000, vec![]), (5500, vec![WakePeers])] {
        let mut run = Run::owning(&[0]);
        assert_eq!(run.at(resumed, Resumed { silent_since: run.1 }), [ReadGroup, Verify(p(0))]);
        run.at(resumed, GroupRead(assignment(&[])));
        run.at(resumed, Settled(p(0)));
        run.at(resumed, Committed(p(0)));
        assert_eq!(run.at(resumed, Released(p(0))), expected);
    }
}

#[test]
fn what_is_lost_is_forfeited_without_a_commit() {
    let mut run = Run::owning(&[0, 1]);
    assert_eq!(run.at(0, OwnershipLost(p(0))), [EndLostLease(p(0)), Claim(p(0), share(0))]);
    assert_eq!(run.at(0, SessionEnded), [EndLostLease(p(0)), EndLostLease(p(1)), OpenSession]);
}

#[test]
fn a_member_exits_after_its_last_release_or_at_the_deadline() {
    let leaving = || {
        let mut run = Run::owning(&[0]);
        assert_eq!(run.at(0, Leave), [Revoke(p(0))]);
        assert_eq!(run.at(0, GroupChanged), []);
        run.at(0, Settled(p(0)));
        assert_eq!(run.at(0, Committed(p(0))), [Release(p(0))]);
        run
    };
    assert_eq!(leaving().at(0, Released(p(0))), [Exit]);
    assert_eq!(leaving().idle(), (2500, vec![Exit]));
}

#[test]
fn the_caller_goes_on_even_if_a_claim_hangs() {
    let mut run = Run(Membership::new(shutdown::REVOKE_GRACE), Instant::now());
    run.at(0, GroupRead(assignment(&[0])));
    assert_eq!(run.idle(), (2000, vec![Ready]));
}

fn revoked_with_a_grace_of(seconds: u64) -> Run {
    let mut run = Run::owning(&[0]);
    run.0.grace = Duration::from_secs(seconds);
    assert_eq!(run.at(0, GroupRead(assignment(&[]))), [Revoke(p(0))]);
    run
}

#[test]
fn a_long_grace_moves_the_commit_and_wakes_the_peers_only_if_they_have_given_up() {
    let mut run = revoked_with_a_grace_of(20);
    assert_eq!(run.idle(), (20_000, vec![Commit(p(0))]));
    assert_eq!(run.idle(), (20_750, vec![Release(p(0))]));
    assert_eq!(run.at(20_800, Released(p(0))), [WakePeersIfUnowned(vec![p(0)])]);
}

#[test]
fn leaving_cuts_a_long_grace_short_in_time_for_the_last_commit() {
    let mut run = revoked_with_a_grace_of(20);
    assert_eq!(run.at(3000, Leave), []);
    assert_eq!(run.idle(), (4000, vec![Commit(p(0))]));
    assert_eq!(run.idle(), (4750, vec![Release(p(0))]));
}

#[test]
fn a_seek_claims_again_without_giving_up_the_owner_node() {
    let mut run = Run::owning(&[0]);
    assert_eq!(run.at(0, Sought(p(0))), [EndSoughtLease(p(0)), Claim(p(0), share(0))]);
    assert_eq!(run.at(0, GroupRead(assignment(&[]))), [Release(p(0))]);
}
