//! What all users of one cluster share: its addresses, its metadata and its connections.

mod access;
mod calls;
mod failover;
mod fingerprints;
mod groups;
mod leaders;
mod offsets;
mod old_brokers;
mod times;
mod topics;

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::future::{Either, ready};
use kafka08_protocol::ErrorCode;
use kafka08_protocol::api::MetadataRequest;
use parking_lot::Mutex;
use tokio::sync::Mutex as AsyncMutex;
use tokio::time::{Instant, timeout, timeout_at};

use self::access::Lookups;
pub use self::fingerprints::FingerprintCheck;
pub use self::groups::{Committed, CoordinatedGroup, CoordinatedMember};
pub(crate) use self::leaders::TopicLeaders;
pub use self::topics::{Preview, TopicRequest};
use crate::connection::Pool;
use crate::hook::{Action, Grant, HookError};
use crate::hook_panic::HookPanic;
use crate::retry::RetryState;
use crate::{Address, ClientConfig, Error, Metadata, Settings};

/// A handle on a cluster. Clones share connections, metadata and what is known of each broker's
/// versions.
///
/// Every method that reaches a broker first asks the [hook](crate::Hook::authorize).
#[derive(Clone, derive_more::Debug)]
#[debug("Cluster {{ seeds: {:?}, .. }}", *_0.brokers.seeds.lock())]
pub struct Cluster(Arc<Shared>, Lookups);

#[derive(Default)]
struct Shared {
    config: ClientConfig,
    brokers: Arc<KnownBrokers>,
    /// See [`Cluster::for_target`].
    is_target: bool,
    pools: Mutex<HashMap<Address, Arc<Pool>>>,
    latest: CachedMetadata,
    /// For each unresponsive broker, the latest metadata from the other brokers.
    latest_from_others: Mutex<HashMap<Address, Arc<CachedMetadata>>>,
    topics: Mutex<HashMap<Arc<str>, Arc<TopicLeaders>>>,
    access: access::Answers,
}

/// What handles share even if they have [their own connections](Cluster::with_own_connections).
#[derive(Default)]
struct KnownBrokers {
    seeds: Mutex<Vec<Address>>,
    advertised: Mutex<BTreeSet<Address>>,
    /// Brokers that have been silent for so long that another may lead in their place.
    suspects: Mutex<BTreeSet<Address>>,
    /// Since when metadata has listed some partition with no leader.
    leaderless_since: Mutex<Option<Instant>>,
    has_leader_answered: AtomicBool,
    /// Whether a broker that was once listed as alive has been missing from a later list.
    has_lost_broker: AtomicBool,
}

/// The outcome of the last lookup of all topics, with the time at which it ended.
#[derive(Default)]
struct CachedMetadata(AsyncMutex<Option<(Instant, MetadataOutcome)>>);

type MetadataOutcome = Result<Arc<Metadata>, Error>;

impl CachedMetadata {
    async fn get(
        &self,
        max_age: Duration,
        lookup: impl Future<Output = Result<Metadata, Error>>,
    ) -> MetadataOutcome {
        let mut latest = self.0.lock().await;
        if let Some((_, outcome)) = latest.as_ref().filter(|(at, _)| at.elapsed() <= max_age) {
            return outcome.clone();
        }
        let outcome = lookup.await.map(Arc::new);
        latest.insert((Instant::now(), outcome)).1.clone()
    }
}

impl Cluster {
    /// A cluster that has some of the brokers `HOST[:PORT],...`. Nothing is opened yet.
    pub fn new(brokers: &str, config: ClientConfig) -> Result<Self, Error> {
        config.security.validate_for(brokers)?;
        Ok(Self::with_seeds(Address::parse_brokers(brokers)?, config))
    }

    /// As [`new`](Self::new), from parsed addresses.
    pub fn with_seeds(seeds: Vec<Address>, mut config: ClientConfig) -> Self {
        // A panic of the hook ends the cluster that met it, and no other with the same settings.
        config.hook.panic = HookPanic::default();
        let brokers = KnownBrokers { seeds: Mutex::new(seeds), ..KnownBrokers::default() };
        Self::unconnected(config.capped(), Arc::new(brokers), false)
    }

    /// The same cluster, as one to copy into. It refuses brokers before Kafka 2.8, sends each broker
    /// several calls at once, and looks up only the topics that it uses, creating none.
    #[doc(hidden)]
    #[must_use]
    pub fn for_target(&self) -> Self {
        Self::unconnected(self.0.config.clone(), self.0.brokers.clone(), true)
    }

    /// A handle for use on another runtime. A socket works only while the runtime that opened it
    /// runs, so the handle shares no connection with this one, and no lock that is held across a wait.
    pub(crate) fn with_own_connections(&self) -> Self {
        Self::unconnected(self.0.config.clone(), self.0.brokers.clone(), self.0.is_target)
    }

    fn unconnected(config: ClientConfig, brokers: Arc<KnownBrokers>, is_target: bool) -> Self {
        let shared = Shared { config, brokers, is_target, ..Shared::default() };
        Self(Arc::new(shared), Lookups::NeedPermission)
    }

    /// Replaces the bootstrap addresses, for a caller that discovers brokers by itself. The brokers
    /// in the latest metadata are still asked too.
    pub fn set_seeds(&self, seeds: Vec<Address>) {
        *self.0.brokers.seeds.lock() = seeds;
    }

    /// The settings in force.
    pub fn config(&self) -> &ClientConfig {
        &self.0.config
    }

    /// Fresh metadata for all topics, retried for `connect.timeout.ms`. It creates no topic.
    ///
    /// Cancelling it closes the connection that it was using.
    pub async fn metadata(&self) -> Result<Metadata, Error> {
        self.retrying(|| async {
            self.try_check_listing().await?;
            self.ask_metadata().await
        })
        .await
    }

    /// Asks the hook whether `action` is allowed, with no retry. A hook that takes longer than
    /// `connect.timeout.ms` gives the retriable [`Error::PermissionUnknown`].
    ///
    /// Cancelling it cancels the call to the hook.
    pub async fn authorize(&self, action: &Action) -> Result<Grant, Error> {
        let config = self.config();
        let answer = timeout(config.connect_timeout, config.hook.authorize(action)).await;
        let timed_out = |_| Ok(Err(HookError::Unavailable(io::ErrorKind::TimedOut.into())));
        answer.unwrap_or_else(timed_out)?.map_err(|error| {
            let action = action.clone();
            match error {
                HookError::Denied(reason) => Error::Denied { action, reason },
                HookError::Unavailable(cause) => {
                    Error::PermissionUnknown { action, cause: Arc::new(cause) }
                }
            }
        })
    }

    /// Whether work that has just failed with `error` should stop retrying. `retry` holds its
    /// earlier failures, and records this one.
    ///
    /// | Error | Fatal |
    /// |---|---|
    /// | An unknown topic or partition | After `connect.timeout.ms`, since brokers learn of new topics late |
    /// | A retriable error code from a broker | Never |
    /// | Any other retriable error | After `connect.timeout.ms` if no partition's leader has ever answered, since the address is then probably wrong. Otherwise never |
    /// | An error that is not retriable | At once |
    #[doc(hidden)]
    pub fn is_fatal(&self, error: &Error, retry: &mut RetryState) -> bool {
        let is_overdue = retry.record(error) >= self.config().connect_timeout;
        match error {
            Error::UnknownTopic { .. } | Error::UnknownPartition { .. } => is_overdue,
            Error::Refused { .. } | Error::Partition { .. } | Error::ReadFailed { .. } => {
                !error.is_retriable()
            }
            _ if error.is_retriable() => {
                is_overdue && !self.0.brokers.has_leader_answered.load(Ordering::Relaxed)
            }
            _ => true,
        }
    }

    /// Notes that a partition's leader has answered.
    pub(crate) fn note_leader_answered(&self) {
        self.0.brokers.has_leader_answered.store(true, Ordering::Relaxed);
    }

    /// Metadata for all topics, cached for half of `retry.backoff.ms`. Partitions tend to fail
    /// together, and the cache lets their retries share one request. It makes no retry.
    ///
    /// Cancelling it closes the connection that it was using.
    pub async fn recent_metadata(&self) -> Result<Arc<Metadata>, Error> {
        self.try_check_listing().await?;
        self.cached_metadata().await
    }

    async fn cached_metadata(&self) -> MetadataOutcome {
        self.0.latest.get(self.config().retry_backoff / 2, self.ask_metadata()).await
    }

    /// Requests metadata for all topics. Before 0.11 a broker may create a topic that is named, so
    /// readers name none.
    async fn ask_metadata(&self) -> Result<Metadata, Error> {
        self.ask_metadata_with(None, MetadataRequest::default()).await
    }

    /// Asks any broker but the `silent` one.
    async fn ask_metadata_with(
        &self,
        silent: Option<&Address>,
        request: MetadataRequest,
    ) -> Result<Metadata, Error> {
        let mut brokers = self.known_brokers();
        brokers.retain(|broker| Some(broker) != silent);
        let is_for_all = request.topics.is_empty() && !request.empty_means_none;
        let mut reply = self.call_any_of(brokers, None, &request).await?;
        self.correct_leaders(&mut reply, is_for_all).await;
        let alive: BTreeSet<_> = reply.brokers.iter().filter_map(Address::of).collect();
        let mut advertised = self.0.brokers.advertised.lock();
        // Before 0.8.2, a reply lists only the brokers that hold the topics asked for.
        if (is_for_all || self.0.is_target) && !alive.is_empty() && !advertised.is_subset(&alive) {
            self.0.brokers.has_lost_broker.store(true, Ordering::Relaxed);
            advertised.clear();
        }
        advertised.extend(alive);
        Ok(Metadata::new(reply))
    }

    /// Repeats `attempt` after retriable errors, for at most `connect.timeout.ms`. The first attempt
    /// always finishes, and a later one is cancelled when the time is up.
    pub(crate) async fn retrying<T, F: Future<Output = Result<T, Error>>>(
        &self,
        mut attempt: impl FnMut() -> F,
    ) -> Result<T, Error> {
        let (config, mut started) = (self.config(), Instant::now());
        let mut last_error = match attempt().await {
            Err(error) if error.is_retriable() => error,
            result => return result,
        };
        // The first attempt may have spent all of the time waiting for a frozen leader's successor.
        if is_not_leader(&last_error) {
            started = Instant::now();
        }
        let policy = config.retry_policy().time_limit(config.connect_timeout);
        // The policy starts from the failure above, so that it pauses before it tries again.
        let mut first_error = Some(last_error.clone());
        let next_attempt = || match first_error.take() {
            Some(error) => Either::Left(ready(Err(error))),
            None => Either::Right(attempt()),
        };
        let is_retriable = |error: &Error| {
            last_error = error.clone();
            error.is_retriable()
        };
        let retries = policy.run("get an answer from the cluster", is_retriable, next_attempt);
        let result = timeout_at(started + config.connect_timeout, retries).await;
        result.unwrap_or(Err(last_error))
    }

    /// The brokers to ask for metadata, with the most preferred last. The seeds are preferred,
    /// since the user knows them to be reachable.
    ///
    /// Once a broker has dropped out of the cluster, the brokers last listed as alive are preferred
    /// instead. The lost broker may be a seed, and if it was frozen and resumes, it still names
    /// itself as the leader.
    fn known_brokers(&self) -> Vec<Address> {
        let seeds = self.0.brokers.seeds.lock().clone();
        let alive = Vec::from_iter(self.0.brokers.advertised.lock().clone());
        let (mut preferred, mut all) = match self.0.brokers.has_lost_broker.load(Ordering::Relaxed)
        {
            true => (alive, seeds),
            false => (seeds, alive),
        };
        all.retain(|broker| !preferred.contains(broker));
        fastrand::shuffle(&mut preferred);
        fastrand::shuffle(&mut all);
        all.extend(preferred);
        all
    }
}

fn is_not_leader(error: &Error) -> bool {
    matches!(error, Error::Partition { code: ErrorCode::NOT_LEADER_FOR_PARTITION, .. })
}
