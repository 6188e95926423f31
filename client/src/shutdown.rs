//! Every deadline behind the promise to stop within five seconds, whatever is down.
//!
//! Each layer waits for the layer below it, so its deadline must cover the sum of that layer's.
//! The sums are checked at compile time, at the end of this file. The values may change in any
//! release, except for [`STOP_PROMISE`] and [`CONSUMER_CLOSE`].

use std::time::Duration;

/// The promise: a receiver stops, and the program exits after a signal, within this time.
pub const STOP_PROMISE: Duration = Duration::from_secs(5);

/// How long a consumer waits for the application to finish the records of a revoked partition: by
/// default, and at most while it closes.
pub const REVOKE_GRACE: Duration = Duration::from_secs(1);
/// When a consumer stops waiting for a revoked partition's last commit, counted from the revocation.
/// A longer `rebalance.grace.ms` moves it by as much.
pub const FINAL_COMMIT: Duration = Duration::from_millis(1750);
/// When a closing consumer stops waiting for its partitions to be released in ZooKeeper.
pub const RELEASE_PARTITIONS: Duration = Duration::from_millis(2500);
/// How long it then waits for its registration to be deleted.
pub const DEREGISTER: Duration = Duration::from_millis(500);
/// How long it then waits for ZooKeeper to confirm that the session is closed.
pub const ZOOKEEPER_CLOSE: Duration = Duration::from_millis(500);
/// The longest that closing a consumer takes, as its documentation promises.
pub const CONSUMER_CLOSE: Duration = Duration::from_secs(4);

/// How long a receiver that has failed checks whether a deleted topic was the cause.
pub const RECEIVER_FIND_DELETIONS: Duration = Duration::from_millis(800);
/// How long a receiver waits for its last block and that block's commits, before it closes its
/// consumer.
pub const RECEIVER_LAST_BLOCK: Duration = Duration::from_millis(300);
/// How long a stopping receiver tries to tell its group what its log holds. It leaves the group
/// during the same time.
pub const RECEIVER_REPORT_LOG: Duration = Duration::from_millis(1500);
/// When stopping a receiver returns an error instead of waiting any longer.
pub const RECEIVER_STOP: Duration = Duration::from_millis(4700);

/// How long after a signal the program may spend on the output that it is writing, when it can
/// commit and leave its group only afterwards.
pub const PROGRAM_FINISH_OUTPUT: Duration = Duration::from_secs(2);
/// How long after a signal the program keeps writing the records of its write-ahead log to files.
/// It leaves its group during the same time.
pub const PROGRAM_EMPTY_LOG: Duration = Duration::from_millis(3500);
/// How long after a signal the program exits with code 1, whatever it is waiting for.
pub const PROGRAM_EXIT: Duration = Duration::from_millis(4500);
/// How long standard error then gets to accept the last message.
pub const PROGRAM_LAST_MESSAGE: Duration = Duration::from_millis(100);

/// Whether `steps`, one after another, end before `deadline`.
const fn fits(steps: &[Duration], deadline: Duration) -> bool {
    match steps {
        [] => !deadline.is_zero(),
        [first, rest @ ..] => fits(rest, deadline.saturating_sub(*first)),
    }
}

const _: () = {
    let leave_group = RELEASE_PARTITIONS.saturating_add(DEREGISTER).saturating_add(ZOOKEEPER_CLOSE);

    assert!(fits(&[REVOKE_GRACE], FINAL_COMMIT));
    assert!(fits(&[FINAL_COMMIT], RELEASE_PARTITIONS));
    assert!(fits(&[leave_group], CONSUMER_CLOSE));

    assert!(fits(&[RECEIVER_FIND_DELETIONS, RECEIVER_LAST_BLOCK, leave_group], RECEIVER_STOP));
    assert!(fits(&[RECEIVER_REPORT_LOG, ZOOKEEPER_CLOSE], leave_group));
    assert!(fits(&[RECEIVER_STOP], STOP_PROMISE));

    // With a log, the program leaves its group and empties the log at the same time.
    assert!(fits(&[RECEIVER_LAST_BLOCK, leave_group], PROGRAM_EXIT));
    assert!(fits(&[PROGRAM_EMPTY_LOG], PROGRAM_EXIT));
    // Without one, the last commit always gets its full time. If the output is blocked and
    // ZooKeeper is silent as well, the exit cuts the rest of leaving short.
    assert!(fits(&[PROGRAM_FINISH_OUTPUT, RECEIVER_LAST_BLOCK, FINAL_COMMIT], PROGRAM_EXIT));
    assert!(fits(&[PROGRAM_EXIT, PROGRAM_LAST_MESSAGE], STOP_PROMISE));
};
