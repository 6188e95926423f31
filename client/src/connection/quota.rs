//! The delays that a broker's quotas impose on this client.
//!
//! From Kafka 2.0, a broker answers a client that is over its quota at once, with the time for which it must wait,
//! and reads nothing more from that connection meanwhile. Quotas belong to the user or the client id.
//! So a request on another connection would be served, and would make the next delay longer.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

/// The most that one reply can hold up later requests.
const LONGEST_DELAY: Duration = Duration::from_secs(600);

/// One broker's delays, by API key, since reading and writing have separate quotas.
#[derive(Default)]
pub(crate) struct Throttles(Mutex<HashMap<i16, Instant>>);

impl Throttles {
    /// Notes the delay in a reply. Returns whether it is the first for that kind of request.
    pub(super) fn note(&self, key: i16, delay: Duration) -> bool {
        let (mut ends, end) = (self.0.lock(), Instant::now() + delay.min(LONGEST_DELAY));
        let earlier = ends.get(&key).copied();
        ends.insert(key, earlier.map_or(end, |earlier| earlier.max(end)));
        earlier.is_none()
    }

    /// For how long no such request may be sent.
    pub(crate) fn remaining(&self, key: i16) -> Option<Duration> {
        self.0.lock().get(&key)?.checked_duration_since(Instant::now()).filter(|it| !it.is_zero())
    }

    pub(crate) async fn wait(&self, key: i16) {
        while let Some(delay) = self.remaining(key) {
            sleep(delay).await;
        }
    }
}
