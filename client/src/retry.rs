//! The retry policy that every part of the library shares.
//!
//! | Question | Answer |
//! |---|---|
//! | Which errors are retried? | Those for which [`Error::is_retriable`] is true. All others are fatal |
//! | How long is the pause? | It starts at `retry.backoff.ms` and doubles up to eight times that, with jitter |
//! | When do retries stop? | At the policy's [time limit](RetryPolicy::time_limit) or [number of retries](RetryPolicy::max_retries), if it has one |
//! | When does a retriable error become fatal? | When [`Cluster::is_fatal`](crate::Cluster::is_fatal) says so: a cluster has never answered, or a topic stays unknown |
//! | What is logged? | Every retry, at the level `debug`. Work with no limit also warns after [`QUIET_PERIOD`], and then every [`WARNING_INTERVAL`] |
//!
//! ```no_run
//! # use std::time::Duration;
//! # use kafka08_client::{Cluster, Error, TopicPartition};
//! # async fn example(cluster: Cluster, partition: TopicPartition) -> Result<(), Error> {
//! let policy = cluster.config().retry_policy().time_limit(Duration::from_secs(60));
//! let lookup = || cluster.try_held_offsets(&partition);
//! let held = policy.run("find the offsets", Error::is_retriable, lookup).await?;
//! # Ok(()) }
//! ```

use std::error::Error as StdError;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};

use crate::Error;

/// How long work must keep failing before the first warning. A leader election is usually over
/// sooner than this, and needs no operator.
pub const QUIET_PERIOD: Duration = Duration::from_secs(2);
/// How often a warning is repeated while the work keeps failing.
pub const WARNING_INTERVAL: Duration = Duration::from_secs(10);
/// The longest pause, as a multiple of the first.
const MAX_BACKOFF_FACTOR: u32 = 8;

/// How long to pause between attempts, and when to stop trying.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct RetryPolicy {
    first_pause: Duration,
    time_limit: Option<Duration>,
    max_retries: Option<usize>,
}

/// The failures that one piece of work has had under a [`RetryPolicy`]. Use it directly when the
/// attempts do not fit into one closure for [`RetryPolicy::run`].
#[derive(Clone, Debug)]
pub struct RetryState {
    policy: RetryPolicy,
    /// The next pause, as a multiple of the first.
    backoff_factor: u32,
    retries: usize,
    /// `None` between a success and the next failure.
    failing_since: Option<Instant>,
    /// Since when every error has said that the topic or the partition is unknown.
    unknown_since: Option<Instant>,
    warnings: WarningThrottle,
}

/// Allows one warning every [`WARNING_INTERVAL`]. Work that fails together, such as the partitions
/// of one broker, can share one so that the log is not flooded.
#[derive(Clone, Debug, Default)]
pub struct WarningThrottle {
    last_warning: Option<Instant>,
}

impl RetryPolicy {
    /// Retries for ever, starting with a pause of about `first_pause`.
    /// [`ClientConfig::retry_policy`](crate::ClientConfig::retry_policy) gives the configured one.
    pub const fn new(first_pause: Duration) -> Self {
        Self { first_pause, time_limit: None, max_retries: None }
    }

    /// Starts no retry later than `limit` after the first attempt began. An attempt that is in
    /// progress at that time is allowed to finish.
    pub const fn time_limit(self, limit: Duration) -> Self {
        Self { time_limit: Some(limit), ..self }
    }

    /// Makes at most `count` further attempts after the first.
    pub const fn max_retries(self, count: usize) -> Self {
        Self { max_retries: Some(count), ..self }
    }

    /// The state of work whose first attempt begins now.
    #[doc(hidden)]
    pub fn start(self) -> RetryState {
        RetryState {
            policy: self,
            backoff_factor: 1,
            retries: 0,
            failing_since: Some(Instant::now()),
            unknown_since: None,
            warnings: WarningThrottle::default(),
        }
    }

    /// Repeats `attempt` until it succeeds, fails with an error that is not retriable, or reaches
    /// the policy's limit. It returns the result of the last attempt.
    ///
    /// `work` is for the log, where it completes "still trying to", as in `commit clicks/0`.
    /// Cancelling this cancels the attempt that is in progress.
    pub async fn run<T, E: StdError + 'static, F: Future<Output = Result<T, E>>>(
        self,
        work: &str,
        mut is_retriable: impl FnMut(&E) -> bool,
        attempt: impl FnMut() -> F,
    ) -> Result<T, E> {
        self.run_with_state(work, |error, _| is_retriable(error), attempt).await
    }

    /// Like [`run`](Self::run), but `is_retriable` also gets the state, which
    /// [`Cluster::is_fatal`](crate::Cluster::is_fatal) needs.
    #[doc(hidden)]
    pub async fn run_with_state<T, E: StdError + 'static, F: Future<Output = Result<T, E>>>(
        self,
        work: &str,
        mut is_retriable: impl FnMut(&E, &mut RetryState) -> bool,
        mut attempt: impl FnMut() -> F,
    ) -> Result<T, E> {
        let mut state = self.start();
        loop {
            let error = match attempt().await {
                Err(error) if is_retriable(&error, &mut state) && !state.is_exhausted() => error,
                result => return result,
            };
            state.log_failure(work, &error);
            match state.deadline() {
                Some(deadline) => timeout_at(deadline, state.pause()).await.map_err(|_| error)?,
                None => state.pause().await,
            }
        }
    }

    /// Like [`run`](Self::run) for work that blocks. It sleeps on the calling thread, and needs no
    /// async runtime.
    pub fn run_blocking<T, E: StdError + 'static>(
        self,
        work: &str,
        mut is_retriable: impl FnMut(&E) -> bool,
        mut attempt: impl FnMut() -> Result<T, E>,
    ) -> Result<T, E> {
        let mut state = self.start();
        loop {
            let error = match attempt() {
                Err(error) if is_retriable(&error) && !state.is_exhausted() => error,
                result => return result,
            };
            state.log_failure(work, &error);
            let pause = state.next_pause();
            if state.deadline().is_some_and(|deadline| Instant::now() + pause > deadline) {
                return Err(error);
            }
            std::thread::sleep(pause);
        }
    }
}

impl RetryState {
    /// Whether the policy's time limit or its number of retries is used up.
    pub fn is_exhausted(&self) -> bool {
        self.policy.max_retries.is_some_and(|max| self.retries >= max)
            || self.deadline().is_some_and(|deadline| deadline <= Instant::now())
    }

    /// Logs that `error` will be retried. `work` completes "still trying to".
    ///
    /// Only work with no limit warns, because any other work soon returns its error to the caller.
    pub fn log_failure(&mut self, work: &str, error: &(dyn StdError + 'static)) {
        let is_unlimited = self.policy.time_limit.is_none() && self.policy.max_retries.is_none();
        let failing_for = self.failing_for();
        if is_unlimited && self.warnings.is_due(failing_for) {
            tracing::warn!(error, "still trying to {work}");
        } else {
            tracing::debug!(error, "trying again to {work}");
        }
    }

    /// Sleeps before the next attempt, and counts that attempt as a retry. It is safe to cancel.
    pub async fn pause(&mut self) {
        sleep(self.next_pause()).await;
    }

    /// Starts over after a success. The time limit then counts from the next failure.
    pub fn reset(&mut self) {
        self.clear_failures();
        self.reset_backoff();
    }

    /// Forgets the failures, but keeps the length of the pause.
    pub(crate) fn clear_failures(&mut self) {
        (self.retries, self.failing_since, self.unknown_since) = (0, None, None);
    }

    pub(crate) fn reset_backoff(&mut self) {
        self.backoff_factor = 1;
    }

    /// How long the work has been failing. Call it only after a failure.
    pub(crate) fn failing_for(&mut self) -> Duration {
        self.failing_since.get_or_insert_with(Instant::now).elapsed()
    }

    /// Records `error`, and returns how long errors of its kind have lasted. An earlier outage does
    /// not count against an unknown topic, because a broker that has just restarted knows no topic.
    pub(crate) fn record(&mut self, error: &Error) -> Duration {
        let is_unknown =
            matches!(error, Error::UnknownTopic { .. } | Error::UnknownPartition { .. });
        self.unknown_since = is_unknown.then(|| self.unknown_since.unwrap_or_else(Instant::now));
        let failing_for = self.failing_for();
        self.unknown_since.map_or(failing_for, |since| since.elapsed())
    }

    fn deadline(&self) -> Option<Instant> {
        self.failing_since?.checked_add(self.policy.time_limit?)
    }

    /// Pauses double up to eight times the first. Each is shortened by up to a quarter at random, so
    /// that clients which failed together do not retry together.
    fn next_pause(&mut self) -> Duration {
        self.failing_since.get_or_insert_with(Instant::now);
        self.retries = self.retries.saturating_add(1);
        // A pause of zero would never grow.
        let first = self.policy.first_pause.max(Duration::from_millis(1));
        let pause = first.saturating_mul(self.backoff_factor);
        self.backoff_factor = (self.backoff_factor * 2).min(MAX_BACKOFF_FACTOR);
        pause.mul_f64(0.75 + fastrand::f64() / 4.0)
    }
}

impl WarningThrottle {
    /// Whether to warn now about work that has been failing for `failing_for`. If so, the warning
    /// counts as given.
    pub fn is_due(&mut self, failing_for: Duration) -> bool {
        let is_due = failing_for >= QUIET_PERIOD
            && self.last_warning.is_none_or(|last| last.elapsed() >= WARNING_INTERVAL);
        if is_due {
            self.last_warning = Some(Instant::now());
        }
        is_due
    }
}

#[cfg(test)]
mod tests {
    use std::future::ready;

    use super::*;

    const POLICY: RetryPolicy = RetryPolicy::new(Duration::from_millis(100));

    #[test]
    fn pauses_double_up_to_a_ceiling() {
        let mut backoff = POLICY.start();
        for most in [100, 200, 400, 800, 800] {
            assert!((most * 3 / 4..=most).contains(&backoff.next_pause().as_millis()));
        }
        backoff.reset();
        assert!(backoff.next_pause().as_millis() <= 100);
    }

    #[derive(Debug, PartialEq, thiserror::Error)]
    #[error("attempt {0} failed")]
    struct Failed(u32);

    #[tokio::test(start_paused = true)]
    async fn retries_end_at_a_success_a_fatal_error_or_a_limit() {
        let run = async |policy: RetryPolicy, fatal: u32| {
            let mut attempts = (1..).map(|n: u32| if n == 50 { Ok(n) } else { Err(Failed(n)) });
            policy.run("test", |&Failed(n)| n != fatal, || ready(attempts.next().unwrap())).await
        };
        assert_eq!(run(POLICY, 0).await, Ok(50));
        assert_eq!(run(POLICY, 7).await, Err(Failed(7)));
        assert_eq!(run(POLICY.max_retries(3), 0).await, Err(Failed(4)));
        // Three pauses take at most 700 ms, and four at least 1,125 ms.
        assert_eq!(run(POLICY.time_limit(Duration::from_secs(1)), 0).await, Err(Failed(4)));
    }

    #[test]
    fn blocking_work_gets_the_same_number_of_retries() {
        let (policy, mut attempts) = (RetryPolicy::new(Duration::ZERO).max_retries(3), 1..);
        let result = policy.run_blocking(
            "test",
            |_| true,
            || Err::<(), _>(Failed(attempts.next().unwrap())),
        );
        assert_eq!(result, Err(Failed(4)));
    }

    #[tokio::test(start_paused = true)]
    async fn warnings_start_after_the_quiet_period_and_repeat_at_the_interval() {
        let (mut throttle, mut warned_at) = (WarningThrottle::default(), Vec::new());
        for second in 0..25 {
            if throttle.is_due(Duration::from_secs(second)) {
                warned_at.push(second);
            }
            tokio::time::advance(Duration::from_secs(1)).await;
        }
        assert_eq!(warned_at, [2, 12, 22]);
    }
}
