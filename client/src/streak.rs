use std::time::Duration;

use tokio::time::Instant;

use crate::Error;

/// The failures that some work has met since it last succeeded.
#[derive(Clone, Copy, Debug)]
pub struct Streak {
    since: Instant,
    /// Since when each of them has said that the topic or the partition is unknown.
    unknown_since: Option<Instant>,
}

impl Streak {
    /// One that starts now.
    pub fn start() -> Self {
        Self { since: Instant::now(), unknown_since: None }
    }

    pub(crate) fn elapsed(&self) -> Duration {
        self.since.elapsed()
    }

    /// Adds `error`, and says for how long it has held. An outage before it does not count against
    /// a topic, since a broker that has just come back knows of none.
    pub(crate) fn add(&mut self, error: &Error) -> Duration {
        let is_unknown =
            matches!(error, Error::UnknownTopic { .. } | Error::UnknownPartition { .. });
        self.unknown_since = is_unknown.then(|| self.unknown_since.unwrap_or_else(Instant::now));
        self.unknown_since.unwrap_or(self.since).elapsed()
    }
}
