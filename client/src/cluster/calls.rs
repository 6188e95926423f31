//! Sending a request to a given broker, or to whichever answers first.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use kafka08_protocol::api::{MetadataRequest, ProduceRequest};
use kafka08_protocol::{Call, Request};
use tokio::time::{sleep, timeout};

use super::Cluster;
use crate::connection::{Connection, ConnectionKind, Pool, Pooled, Versions, io_error};
use crate::hook::Dial;
use crate::{Address, Error};

/// How long one broker has to answer a lookup before the next is asked as well.
const NEXT_BROKER_DELAY: Duration = Duration::from_millis(250);
/// How many calls each broker of a target is sent at once.
const CALLS_TO_A_TARGET: usize = 4;
/// The version of Metadata, from Kafka 2.8, that gives topics their ids.
const WITH_TOPIC_IDS: i16 = 10;

impl Cluster {
    /// Sends one request of Kafka 0.8 to one broker, with no retry. Calls to one broker take turns.
    ///
    /// Cancelling it closes the connection. The request may still take effect.
    pub async fn call<C>(&self, broker: &Address, request: C) -> Result<C::Reply, Error>
    where
        C: Call + Clone + Into<Request>,
    {
        let version = self.try_check_request(request.clone().into()).await?;
        self.call_on(ConnectionKind::Calls, broker, Some(version), &request).await
    }

    /// Sends a request of Kafka 0.8 to the known brokers until one answers. The next broker is tried
    /// after 250 ms, so an unresponsive one does not cost a whole timeout.
    ///
    /// Cancelling it closes the connection. The request may still take effect.
    pub async fn call_any<C>(&self, request: C) -> Result<C::Reply, Error>
    where
        C: Call + Clone + Into<Request>,
    {
        let version = self.try_check_request(request.clone().into()).await?;
        self.call_any_of(self.known_brokers(), Some(version), &request).await
    }

    /// As [`call`](Self::call) for any request, in the newest version that both sides have. It waits
    /// for as long as a quota demands, and does not ask the hook.
    #[doc(hidden)]
    pub async fn call_newest<C: Call>(
        &self,
        broker: &Address,
        request: &C,
    ) -> Result<C::Reply, Error> {
        self.call_on(ConnectionKind::Calls, broker, None, request).await
    }

    /// As [`call_newest`](Self::call_newest), but it waits for no other call and for no quota. It sends
    /// nothing, and returns `None`, unless `may_send` says so when a connection is ready.
    #[doc(hidden)]
    pub async fn call_now_if<C: Call>(
        &self,
        broker: &Address,
        request: &C,
        may_send: impl Fn() -> bool,
    ) -> Result<Option<C::Reply>, Error> {
        let mut connection = self.connection(ConnectionKind::Immediate, broker).await?;
        if may_send() { connection.call(request).await.map(Some) } else { Ok(None) }
    }

    /// For how long a quota of `broker` forbids requests of this kind.
    #[doc(hidden)]
    pub fn quota_delay<C: Call>(&self, broker: &Address) -> Option<Duration> {
        self.pool(broker).throttles.remaining(C::KEY)
    }

    /// Waits until no quota of `broker` forbids requests of this kind.
    pub(crate) async fn wait_for_quota<C: Call>(&self, broker: &Address) {
        self.pool(broker).throttles.wait(C::KEY).await;
    }

    /// Sends `request` in the newest version, or else in the given version of Kafka 0.8.
    pub(super) async fn call_on<C: Call>(
        &self,
        kind: ConnectionKind,
        broker: &Address,
        version: Option<i16>,
        request: &C,
    ) -> Result<C::Reply, Error> {
        let mut connection = self.connection_for::<C>(kind, broker).await?;
        let Some(version) = version else { return connection.call(request).await };
        // Kafka 4 still lists the first versions of Produce, which it refuses.
        if !connection.versions.serves::<C>(version) || C::KEY == ProduceRequest::KEY {
            connection.check_serves_0_8()?;
        }
        connection.call_in(version, request).await
    }

    /// A connection on which no quota forbids a request of this kind.
    pub(crate) async fn connection_for<C: Call>(
        &self,
        kind: ConnectionKind,
        broker: &Address,
    ) -> Result<Pooled, Error> {
        loop {
            self.wait_for_quota::<C>(broker).await;
            let connection = self.connection(kind, broker).await?;
            if self.quota_delay::<C>(broker).is_none() {
                return Ok(connection);
            }
        }
    }

    pub(crate) async fn connection(
        &self,
        kind: ConnectionKind,
        broker: &Address,
    ) -> Result<Pooled, Error> {
        let mut connection = self.pool(broker).take(kind, self.config()).await?;
        if self.0.is_target && !connection.versions.serves::<MetadataRequest>(WITH_TOPIC_IDS) {
            let (broker, feature) = (broker.clone(), "mirroring");
            return Err(Error::BrokerTooOld { broker, feature, needs: "2.8" });
        }
        connection.set_timeout(self.config().socket_timeout);
        Ok(connection)
    }

    /// What one of the brokers serves, if any has been asked.
    pub(crate) fn known_versions(&self) -> Option<Arc<Versions>> {
        self.0.pools.lock().values().find_map(|pool| pool.known_versions())
    }

    /// A new connection, for the caller alone.
    pub(crate) async fn own_connection(&self, broker: &Address) -> Result<Connection, Error> {
        self.pool(broker).open(self.config()).await
    }

    /// The connection for Produce requests that have no reply. A broker can reject such a request
    /// only by hanging up. The next call reports that, so that its caller looks up the leader again.
    pub(crate) async fn connection_without_reply(&self, broker: &Address) -> Result<Pooled, Error> {
        if self.pool(broker).drop_stale(ConnectionKind::WithoutReply) {
            self.config().hook.panic.check()?;
            let cause = io::Error::other("it closed the connection");
            return Err(io_error(&Dial::new(broker, self.config()), cause));
        }
        self.connection_for::<ProduceRequest>(ConnectionKind::WithoutReply, broker).await
    }

    /// Asks `brokers`, the last first. If half of the time passes with no answer, it also asks them
    /// on other connections, so that one dead connection cannot use up the caller's whole deadline.
    pub(super) async fn call_any_of<C: Call>(
        &self,
        brokers: Vec<Address>,
        version: Option<i16>,
        request: &C,
    ) -> Result<C::Reply, Error> {
        let first =
            self.first_answer(brokers.clone(), version, request, |to| self.lookup_connection(to));
        let second = async {
            sleep(self.config().connect_timeout / 2).await;
            self.first_answer(brokers, version, request, |_| ConnectionKind::RepeatedLookups).await
        };
        tokio::select! {
            biased;
            outcome = first => outcome,
            Ok(reply) = second => Ok(reply),
        }
    }

    async fn first_answer<C: Call>(
        &self,
        mut untried: Vec<Address>,
        version: Option<i16>,
        request: &C,
        kind_for: impl Fn(&Address) -> ConnectionKind,
    ) -> Result<C::Reply, Error> {
        let (after, kind_for) = (self.config().connect_timeout, &kind_for);
        let ask = |broker: Address| async move {
            self.wait_for_quota::<C>(&broker).await;
            let reply =
                timeout(after, self.call_on(kind_for(&broker), &broker, version, request)).await;
            reply.unwrap_or(Err(Error::Timeout { broker, after }))
        };
        let mut attempts = FuturesUnordered::new();
        let mut failure = Error::NoBrokers;
        loop {
            attempts.extend(untried.pop().map(ask));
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

    pub(super) fn lookup_connection(&self, broker: &Address) -> ConnectionKind {
        let is_free = self.pool(broker).is_free(ConnectionKind::Calls);
        if is_free { ConnectionKind::Calls } else { ConnectionKind::Lookups }
    }

    fn pool(&self, broker: &Address) -> Arc<Pool> {
        let calls = if self.0.is_target { CALLS_TO_A_TARGET } else { 1 };
        let mut pools = self.0.pools.lock();
        pools
            .entry(broker.clone())
            .or_insert_with(|| Arc::new(Pool::new(broker.clone(), calls)))
            .clone()
    }
}
