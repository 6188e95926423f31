//! Lets the many partitions that need the same fresh fact share one request for it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// A value for each topic, behind a lock that may be held across requests.
#[derive(Debug, Default)]
pub(crate) struct PerTopic<T>(Mutex<HashMap<String, Arc<tokio::sync::Mutex<T>>>>);

/// For each topic, the outcome of the latest lookup and the time at which that began.
#[derive(Debug)]
pub(crate) struct SharedLookup<T>(PerTopic<Option<(Instant, T)>>);

/// The moment that is `age` in the past.
pub(crate) fn ago(age: Duration) -> Instant {
    Instant::now().checked_sub(age).unwrap_or_else(Instant::now)
}

impl<T: Default> PerTopic<T> {
    pub(crate) async fn lock(&self, topic: &str) -> tokio::sync::OwnedMutexGuard<T> {
        let value = self.0.lock().entry(topic.to_owned()).or_default().clone();
        value.lock_owned().await
    }

    /// The topics whose values are not locked, and pass `test`.
    pub(crate) fn unlocked_where(&self, test: impl Fn(&T) -> bool) -> Vec<String> {
        let mut all = self.0.lock().clone();
        all.retain(|_, value| value.try_lock().is_ok_and(|value| test(&value)));
        all.into_keys().collect()
    }
}

impl<T: Clone> SharedLookup<T> {
    /// The outcome of a lookup that began after `since`. If there is none, it runs `lookup`.
    pub(crate) async fn get(
        &self,
        topic: &str,
        since: Instant,
        lookup: impl Future<Output = T>,
    ) -> T {
        let mut latest = self.0.lock(topic).await;
        match &*latest {
            Some((began, outcome)) if *began > since => outcome.clone(),
            _ => latest.insert((Instant::now(), lookup.await)).1.clone(),
        }
    }
}

impl<T> Default for SharedLookup<T> {
    fn default() -> Self {
        Self(PerTopic::default())
    }
}
