//! What all users of one cluster share: its addresses, its metadata and its connections.

mod access;
mod failover;
mod fingerprints;
mod offsets;
mod times;
mod versions;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{fmt, io};

use futures::StreamExt;
use futures::future::{Either, ready};
use futures::stream::FuturesUnordered;
use kafka08_protocol::api::MetadataRequest;
use kafka08_protocol::{Call, ErrorCode, Request};
use parking_lot::Mutex;
use tokio::sync::Mutex as AsyncMutex;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use self::access::Lookups;
pub use self::fingerprints::FingerprintCheck;
pub(crate) use self::versions::LogFormat;
use crate::connection::{Connection, io_error};
use crate::hook::{Action, Dial, Grant, HookError};
use crate::hook_panic::HookPanic;
use crate::retry::RetryState;
use crate::{Address, ClientConfig, Error, Metadata, Settings};

/// How long one broker has to answer Metadata before the next is asked as well.
const NEXT_BROKER_DELAY: Duration = Duration::from_millis(250);

/// A handle on a cluster. Clones share connections and metadata.
///
/// Every method that reaches a broker first asks the [hook](crate::Hook::authorize).
#[derive(Clone)]
pub struct Cluster(Arc<Shared>, Lookups);

struct Shared {
    config: ClientConfig,
    brokers: Arc<KnownBrokers>,
    connections: Mutex<HashMap<(Address, ConnectionKind), ConnectionSlot>>,
    latest: AsyncMutex<Option<CachedMetadata>>,
    /// For each unresponsive broker, the latest metadata from the other brokers.
    latest_from_others: Mutex<HashMap<Address, Arc<AsyncMutex<Option<CachedMetadata>>>>>,
    predates_0_8_2: Mutex<HashMap<Address, bool>>,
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

type ConnectionSlot = Arc<AsyncMutex<Option<Connection>>>;

/// Which of the connections to a broker a request uses. Requests on one connection take turns.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum ConnectionKind {
    Calls,
    /// Lookups of leaders and coordinators, while the `Calls` connection is busy. A Produce can
    /// occupy that one for `request.timeout.ms` even on a healthy broker, if a replica is frozen.
    Lookups,
    /// A second attempt at a lookup, when the first has had no answer for a long time.
    RepeatedLookups,
    /// Produce requests with `acks=0`. They have their own connection because cancelling a call
    /// closes its connection, which would discard any of them that the broker has not read yet.
    WithoutReply,
}

struct CachedMetadata {
    at: Instant,
    outcome: Result<Arc<Metadata>, Error>,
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
        Self::unconnected(config.capped(), Arc::new(brokers))
    }

    /// A handle for use on another runtime. A socket works only while the runtime that opened it
    /// runs, so the handle shares no connection with this one, and no lock that is held across a wait.
    pub(crate) fn with_own_connections(&self) -> Self {
        Self::unconnected(self.0.config.clone(), self.0.brokers.clone())
    }

    fn unconnected(config: ClientConfig, brokers: Arc<KnownBrokers>) -> Self {
        let shared = Shared {
            config,
            brokers,
            connections: Mutex::default(),
            latest: AsyncMutex::default(),
            latest_from_others: Mutex::default(),
            predates_0_8_2: Mutex::default(),
            access: access::Answers::default(),
        };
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
            self.ask_metadata(Vec::new()).await
        })
        .await
    }

    /// Sends one request to one broker, with no retry. Calls to one broker take turns.
    ///
    /// Cancelling it closes the connection. The request may still take effect.
    pub async fn call<C: Call>(&self, broker: &Address, request: C) -> Result<C::Reply, Error> {
        let (request, timeout) = (request.into(), self.config().socket_timeout);
        self.try_check_request(&request).await?;
        self.exchange::<C>(ConnectionKind::Calls, broker, request, timeout).await
    }

    /// As [`call`](Self::call), with another limit on the broker's silence. The hook is not asked.
    pub(crate) async fn call_with_timeout<C: Call>(
        &self,
        broker: &Address,
        request: C,
        socket_timeout: Duration,
    ) -> Result<C::Reply, Error> {
        self.exchange::<C>(ConnectionKind::Calls, broker, request.into(), socket_timeout).await
    }

    async fn call_on<C: Call>(
        &self,
        kind: ConnectionKind,
        broker: &Address,
        request: C,
    ) -> Result<C::Reply, Error> {
        self.exchange::<C>(kind, broker, request.into(), self.config().socket_timeout).await
    }

    async fn exchange<C: Call>(
        &self,
        kind: ConnectionKind,
        broker: &Address,
        request: Request,
        socket_timeout: Duration,
    ) -> Result<C::Reply, Error> {
        let slot = self.slot(broker, kind);
        let mut slot = slot.lock().await;
        let mut connection = self.reuse_or_open(broker, slot.take()).await?;
        connection.set_timeout(socket_timeout);
        let api = request.api_key();
        connection.send(request).await?;
        match connection.reply_to::<C>().await {
            Ok(reply) => {
                *slot = Some(connection);
                Ok(reply)
            }
            Err(error) => {
                // Other calls need not wait for the version probe, which has its own connection.
                drop(slot);
                Err(self.explain(broker, api, error).await)
            }
        }
    }

    /// Sends `request` to the known brokers until one answers. The next broker is tried after 250
    /// ms, so an unresponsive one does not cost a whole timeout.
    ///
    /// Cancelling it closes the connection. The request may still take effect.
    pub async fn call_any<C: Call + Clone>(&self, request: C) -> Result<C::Reply, Error> {
        self.try_check_request(&request.clone().into()).await?;
        self.call_any_of(self.known_brokers(), request).await
    }

    /// Asks `brokers`, the last first. If half of the time passes with no answer, it also asks them
    /// on other connections, so that one dead connection cannot use up the caller's whole deadline.
    async fn call_any_of<C: Call + Clone>(
        &self,
        brokers: Vec<Address>,
        request: C,
    ) -> Result<C::Reply, Error> {
        let first =
            self.first_answer(brokers.clone(), request.clone(), |to| self.lookup_connection(to));
        let second = async {
            sleep(self.config().connect_timeout / 2).await;
            self.first_answer(brokers, request, |_| ConnectionKind::RepeatedLookups).await
        };
        tokio::select! {
            biased;
            outcome = first => outcome,
            Ok(reply) = second => Ok(reply),
        }
    }

    async fn first_answer<C: Call + Clone>(
        &self,
        mut untried: Vec<Address>,
        request: C,
        kind_for: impl Fn(&Address) -> ConnectionKind,
    ) -> Result<C::Reply, Error> {
        let (after, kind_for) = (self.config().connect_timeout, &kind_for);
        let ask = |broker: Address, request: C| async move {
            let reply = timeout(after, self.call_on(kind_for(&broker), &broker, request)).await;
            reply.unwrap_or(Err(Error::Timeout { broker, after }))
        };
        let mut attempts = FuturesUnordered::new();
        let mut failure = Error::NoBrokers;
        loop {
            attempts.extend(untried.pop().map(|broker| ask(broker, request.clone())));
            tokio::select! {
                outcome = attempts.next() => match outcome {
                    Some(Ok(reply)) => return Ok(reply),
                    Some(Err(error)) if error.is_retriable() => failure = error,
                    Some(Err(error)) => return Err(error),
                    None => return Err(failure),
                },
                () = sleep(NEXT_BROKER_DELAY), if !untried.is_empty() => {}
            }
        }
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
    pub fn is_fatal(&self, error: &Error, retry: &mut RetryState) -> bool {
        let is_overdue = retry.record(error) >= self.config().connect_timeout;
        match error {
            Error::UnknownTopic { .. } | Error::UnknownPartition { .. } => is_overdue,
            Error::Topic { .. } | Error::Partition { .. } => !error.is_retriable(),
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

    async fn cached_metadata(&self) -> Result<Arc<Metadata>, Error> {
        let mut latest = self.0.latest.lock().await;
        if let Some(lookup) = &*latest
            && lookup.at.elapsed() <= self.config().retry_backoff / 2
        {
            return lookup.outcome.clone();
        }
        let outcome = self.ask_metadata(Vec::new()).await.map(Arc::new);
        *latest = Some(CachedMetadata { at: Instant::now(), outcome: outcome.clone() });
        outcome
    }

    /// Requests metadata for `topics`, or for all if it is empty. A broker may auto-create a topic
    /// that is named, so readers must name none.
    pub(crate) async fn ask_metadata(&self, topics: Vec<String>) -> Result<Metadata, Error> {
        self.ask_metadata_without(None, topics).await
    }

    /// Asks any broker but the `silent` one.
    async fn ask_metadata_without(
        &self,
        silent: Option<&Address>,
        topics: Vec<String>,
    ) -> Result<Metadata, Error> {
        let mut brokers = self.known_brokers();
        brokers.retain(|broker| Some(broker) != silent);
        let is_for_all = topics.is_empty();
        let mut reply = self.call_any_of(brokers, MetadataRequest { topics }).await?;
        self.correct_leaders(&mut reply, is_for_all).await;
        let alive: BTreeSet<_> = reply.brokers.iter().filter_map(Address::of).collect();
        let mut advertised = self.0.brokers.advertised.lock();
        // Before 0.8.2, a reply lists only the brokers that hold the topics asked for.
        if is_for_all && !alive.is_empty() && !advertised.is_subset(&alive) {
            self.0.brokers.has_lost_broker.store(true, Ordering::Relaxed);
            advertised.clear();
        }
        advertised.extend(alive);
        Ok(Metadata::new(reply))
    }

    /// Sends a request that has no reply. A broker can reject such a request only by closing the
    /// connection. The next call reports that as an error, so that its caller looks up the leader
    /// again.
    pub(crate) async fn send_without_reply(
        &self,
        broker: &Address,
        request: Request,
    ) -> Result<(), Error> {
        let slot = self.slot(broker, ConnectionKind::WithoutReply);
        let mut slot = slot.lock().await;
        if slot.take_if(Connection::is_stale).is_some() {
            self.config().hook.panic.check()?;
            let cause = io::Error::other("it closed the connection");
            return Err(io_error(&Dial::new(broker, self.config()), cause));
        }
        let mut connection = self.reuse_or_open(broker, slot.take()).await?;
        connection.send(request).await?;
        *slot = Some(connection);
        Ok(())
    }

    /// Repeats `attempt` after retriable errors, for at most `connect.timeout.ms`. The first attempt
    /// always finishes, and a later one is cancelled when the time is up.
    pub(crate) async fn retrying<T, F: Future<Output = Result<T, Error>>>(
        &self,
        mut attempt: impl FnMut() -> F,
    ) -> Result<T, Error> {
        let (config, mut started) = (self.config(), Instant::now());
        let mut last_error = match attempt().await {
            Err(error) if is_worth_asking_again(&error) => error,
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
            is_worth_asking_again(error)
        };
        let retries = policy.run("get an answer from the cluster", is_retriable, next_attempt);
        let result = timeout_at(started + config.connect_timeout, retries).await;
        result.unwrap_or(Err(last_error))
    }

    async fn reuse_or_open(
        &self,
        broker: &Address,
        mut idle: Option<Connection>,
    ) -> Result<Connection, Error> {
        match idle.take_if(|connection| !connection.has_expired() && !connection.is_stale()) {
            Some(connection) => Ok(connection),
            None => {
                self.0.predates_0_8_2.lock().remove(broker);
                Connection::open(broker, self.config()).await
            }
        }
    }

    fn lookup_connection(&self, broker: &Address) -> ConnectionKind {
        let is_idle = self.slot(broker, ConnectionKind::Calls).try_lock().is_ok();
        if is_idle { ConnectionKind::Calls } else { ConnectionKind::Lookups }
    }

    fn slot(&self, broker: &Address, kind: ConnectionKind) -> ConnectionSlot {
        self.0.connections.lock().entry((broker.clone(), kind)).or_default().clone()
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

/// A broker can answer Offsets with -1 while retention is deleting segments.
fn is_worth_asking_again(error: &Error) -> bool {
    error.is_retriable() || matches!(error, Error::Partition { code: ErrorCode::UNKNOWN, .. })
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cluster")
            .field("seeds", &*self.0.brokers.seeds.lock())
            .finish_non_exhaustive()
    }
}
