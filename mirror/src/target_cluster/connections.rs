//! The connections to the target's brokers, and the choice of a broker when any will do.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use kafka08_client::{Address, ClientConfig, Error, NegotiatedConnection};
use kafka08_protocol::newer::api::VersionedCall;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};

use super::TargetError;
use super::quota::Throttles;

/// How many requests other than Produce a broker is sent at once, each on its own connection.
const CALLS_PER_BROKER: usize = 4;
/// How long one broker has to answer before the next is asked as well.
const NEXT_BROKER_DELAY: Duration = Duration::from_millis(500);

pub(super) struct Connections {
    config: ClientConfig,
    seeds: Vec<Address>,
    /// The brokers in the latest metadata.
    advertised: Mutex<Vec<Address>>,
    /// The broker that was the first to answer, the last time that any would do.
    quickest: Mutex<Option<Address>>,
    pools: Mutex<HashMap<Address, Arc<Pool>>>,
}

struct Pool {
    /// Each with the time from which the broker reads it again.
    idle: Mutex<Vec<(NegotiatedConnection, Instant)>>,
    turns: Semaphore,
    throttles: Throttles,
}

impl Connections {
    pub(super) fn new(seeds: Vec<Address>, config: ClientConfig) -> Self {
        let (advertised, quickest, pools) = Default::default();
        Self { config, seeds, advertised, quickest, pools }
    }

    pub(super) fn set_advertised(&self, brokers: Vec<Address>) {
        *self.advertised.lock() = brokers;
    }

    /// Waits for a turn and for any quota, and sends one request with no retry.
    pub(super) async fn call<C: VersionedCall + Sync>(
        &self,
        broker: &Address,
        request: &C,
    ) -> Result<C::Reply, TargetError> {
        let (pool, after) = (self.pool(broker), self.config.socket_timeout);
        loop {
            pool.throttles.wait(C::KEY).await;
            let turn = timeout(after, pool.turns.acquire()).await;
            let _turn = turn.map_err(|_| Error::Timeout { broker: broker.clone(), after })?;
            match self.call_if(broker, request, || true).await {
                Err(TargetError::Throttled) => {}
                outcome => return outcome,
            }
        }
    }

    /// For how long a quota of `broker` forbids such requests.
    pub(super) fn throttled_for<C: VersionedCall>(&self, broker: &Address) -> Option<Duration> {
        self.pool(broker).throttles.remaining(C::KEY)
    }

    /// Sends one request at once, if no quota forbids that, and `may_send` still says so when a
    /// connection is ready.
    pub(super) async fn call_if<C: VersionedCall + Sync>(
        &self,
        broker: &Address,
        request: &C,
        may_send: impl Fn() -> bool,
    ) -> Result<C::Reply, TargetError> {
        let pool = self.pool(broker);
        if pool.throttles.remaining(C::KEY).is_some() {
            return Err(TargetError::Throttled);
        }
        let mut connection = match pool.take() {
            Some(connection) => connection,
            None => NegotiatedConnection::open(broker, &self.config).await?,
        };
        let unsupported = || TargetError::Unsupported { broker: broker.clone(), request: C::NAME };
        let reply = match may_send() {
            true => connection.call(request).await?.ok_or_else(unsupported),
            false => Err(TargetError::NotSent),
        };
        let millis = reply.as_ref().map_or(0, C::throttle_time_ms);
        let delay = Duration::from_millis(millis.try_into().unwrap_or(0));
        if !delay.is_zero() && pool.throttles.note(C::KEY, delay) {
            tracing::warn!(
                "a quota on the target throttles this client's {} requests to broker {broker}, so \
                 this takes longer",
                C::NAME
            );
        }
        pool.idle.lock().push((connection, Instant::now() + delay));
        reply
    }

    /// Sends a request that changes nothing to one known broker after another, until one answers.
    /// A broker that is slow to answer does not hold up the next.
    pub(super) async fn call_any<C: VersionedCall + Sync>(
        &self,
        request: &C,
    ) -> Result<C::Reply, TargetError> {
        let mut untried = self.known_brokers().into_iter();
        let ask = |broker: Address| async move { (self.call(&broker, request).await, broker) };
        let (mut attempts, mut failure) = (FuturesUnordered::new(), Error::NoBrokers.into());
        loop {
            attempts.extend(untried.next().map(ask));
            tokio::select! {
                outcome = attempts.next() => match outcome {
                    Some((Ok(reply), broker)) => {
                        *self.quickest.lock() = Some(broker);
                        return Ok(reply);
                    }
                    Some((Err(error), _)) if error.is_retriable() => failure = error,
                    Some((Err(error), _)) => return Err(error),
                    None => return Err(failure),
                },
                () = sleep(NEXT_BROKER_DELAY), if untried.len() > 0 => {}
            }
        }
    }

    fn known_brokers(&self) -> Vec<Address> {
        let mut known = Vec::from_iter(self.quickest.lock().clone());
        for broker in self.advertised.lock().iter().chain(&self.seeds) {
            if !known.contains(broker) {
                known.push(broker.clone());
            }
        }
        known
    }

    fn pool(&self, broker: &Address) -> Arc<Pool> {
        let new = || Pool {
            idle: Mutex::default(),
            turns: Semaphore::new(CALLS_PER_BROKER),
            throttles: Throttles::default(),
        };
        self.pools.lock().entry(broker.clone()).or_insert_with(|| Arc::new(new())).clone()
    }
}

impl Pool {
    fn take(&self) -> Option<NegotiatedConnection> {
        let (mut idle, now) = (self.idle.lock(), Instant::now());
        loop {
            let index = idle.iter().rposition(|(_, read_from)| *read_from <= now)?;
            let (mut connection, _) = idle.remove(index);
            if connection.is_reusable() {
                return Some(connection);
            }
        }
    }
}
