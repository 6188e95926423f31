//! Stands between `zookeeper-async` and the servers, and keeps the session.
//!
//! Left to itself, that crate stays with a silent server until the session has expired, then opens
//! a new session in silence and replays abandoned writes into it. It also forgets credentials on a
//! reconnect, hides the granted timeout, and trusts the counts in a reply. Here it sees one
//! connection that never breaks, and only replies that have been checked.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use kafka08_client::retry::{RetryPolicy, RetryState};
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::connection::{Connection, Received};
use super::framed::{ConnectionError, Framed};
use super::wire::{self, RequestHeader, SessionParams};
use super::{Liveness, SessionEvent};

/// The pauses are short, because the session expires while no server is connected.
const RECONNECT_RETRIES: RetryPolicy = RetryPolicy::new(Duration::from_millis(25));

pub(super) struct Relay {
    /// The first is the one in use.
    pub(super) servers: Vec<SocketAddr>,
    pub(super) digest: Option<String>,
    pub(super) status: Arc<Status>,
    pub(super) session_events: mpsc::UnboundedSender<SessionEvent>,
}

/// What the relay tells the session's callers.
pub(super) struct Status {
    pub(super) liveness: Arc<Liveness>,
    pub(super) is_connected: watch::Sender<bool>,
    /// The server and the reason behind the last `MarshallingError` that the client was given.
    pub(super) corruption: Mutex<Option<(SocketAddr, String)>>,
    /// Ends the session's thread, and shows that it has ended.
    pub(super) stop: CancellationToken,
}

/// Why the relay stopped using a connection.
enum Interruption {
    Server(ConnectionError),
    Close(RequestHeader),
    /// The client has gone, or the session has been silent for too long.
    SessionOver,
}

impl Relay {
    /// Opens the session on the first server.
    pub(super) async fn connect(&self) -> Result<Connection, ConnectionError> {
        let (liveness, digest) = (&self.status.liveness, self.digest.as_deref());
        let params = SessionParams::new(liveness.timeout());
        let connection = Connection::open(self.servers[0], &params, 0, digest).await?;
        liveness.shorten_timeout(connection.granted.timeout);
        liveness.note_heartbeat(connection.last_heartbeat, false);
        Ok(connection)
    }

    /// Returns when the session is over. It never opens another. `client` is the socket to
    /// `zookeeper-async`.
    pub(super) async fn run(&mut self, mut client: Framed, mut connection: Connection) {
        let mut retry = RECONNECT_RETRIES.start();
        let liveness = self.status.liveness.clone();
        loop {
            let connected = Instant::now();
            self.status.is_connected.send_replace(true);
            let interruption = self.forward(&mut client, &mut connection).await;
            self.status.is_connected.send_replace(false);
            let fault = match interruption {
                Interruption::SessionOver | Interruption::Server(ConnectionError::Expired) => {
                    return;
                }
                Interruption::Server(fault) => fault,
                Interruption::Close(request) => {
                    liveness.end();
                    return drop(connection.close(request).await);
                }
            };
            let (params, last_zxid) = (connection.granted.clone(), connection.last_zxid);
            self.fail_calls(&mut client, connection, fault);
            if connected.elapsed() > liveness.heartbeat_interval() {
                retry.reset();
            }
            let resumed = self.reconnect(&mut client, &params, last_zxid, &mut retry).await;
            let Some(resumed) = resumed else { return };
            connection = resumed;
            liveness.shorten_timeout(connection.granted.timeout);
            self.note_heartbeat(connection.last_heartbeat, true);
        }
    }

    async fn forward(&self, client: &mut Framed, connection: &mut Connection) -> Interruption {
        let liveness = self.status.liveness.clone();
        // With a heartbeat every sixth of the timeout, a frozen server is left after half of it at
        // the latest, while the session is still trusted.
        let (interval, time_limit) = (liveness.heartbeat_interval(), liveness.timeout() / 3);
        let mut session_over = std::pin::pin!(liveness.watch());
        loop {
            tokio::select! {
                biased;
                () = &mut session_over => return Interruption::SessionOver,
                () = sleep_until(connection.last_heartbeat + interval) => connection.send_heartbeat(),
                request = client.next() => {
                    let Ok(frame) = request else { return Interruption::SessionOver };
                    client.acknowledge_now();
                    match RequestHeader::parse(&frame) {
                        Ok((header, _)) if header.closes_the_session() => {
                            return Interruption::Close(header);
                        }
                        Ok((header, watched)) => connection.send_call(header, watched, &frame),
                        Err(_) => return Interruption::SessionOver,
                    }
                }
                received = connection.receive(time_limit) => match received {
                    Ok(Received::ForClient(frame)) => client.send(&frame),
                    Ok(Received::Heartbeat(sent)) => self.note_heartbeat(sent, false),
                    Err(fault) => return Interruption::Server(fault),
                },
            }
        }
    }

    /// Answers, with an error, the calls that were under way on a connection that has failed.
    fn fail_calls(&self, client: &mut Framed, connection: Connection, fault: ConnectionError) {
        let server = connection.server;
        if matches!(fault, ConnectionError::Corrupt(_) | ConnectionError::Silent) {
            tracing::warn!("reconnecting, after leaving ZooKeeper at {server}: {fault}");
        }
        let error = match fault {
            ConnectionError::Corrupt(problem) => {
                *self.status.corruption.lock() = Some((server, problem));
                wire::MARSHALLING_ERROR
            }
            _ => wire::CONNECTION_LOSS,
        };
        connection.abandon().for_each(|call| client.send(&call.reply(error)));
    }

    /// Tries the servers in turn, beginning with the next. `None` means that the session is over.
    async fn reconnect(
        &mut self,
        client: &mut Framed,
        params: &SessionParams,
        last_zxid: i64,
        retry: &mut RetryState,
    ) -> Option<Connection> {
        let Self { servers, digest, status, .. } = self;
        let time_limit = status.liveness.timeout() / servers.len().clamp(3, 6) as u32;
        let attempts = async {
            loop {
                retry.pause().await;
                servers.rotate_left(1);
                let attempt = Connection::open(servers[0], params, last_zxid, digest.as_deref());
                match timeout(time_limit, attempt).await.unwrap_or(Err(ConnectionError::Silent)) {
                    Ok(connection) => return Some(connection),
                    Err(ConnectionError::Expired) => return None,
                    Err(fault) => tracing::debug!("ZooKeeper at {}: {fault}", servers[0]),
                }
            }
        };
        // A request that was already on its way here is refused, and not kept for a later server.
        let refusals = async {
            loop {
                let (header, _) = RequestHeader::parse(&client.next().await.ok()?).ok()?;
                client.send(&header.reply(wire::CONNECTION_LOSS));
            }
        };
        tokio::select! {
            biased;
            () = status.liveness.watch() => None,
            client_gone = refusals => client_gone,
            connection = attempts => connection,
        }
    }

    fn note_heartbeat(&self, sent: Instant, has_reconnected: bool) {
        if let Some(session_event) = self.status.liveness.note_heartbeat(sent, has_reconnected) {
            let _ = self.session_events.send(session_event);
        }
    }
}

/// However the session's thread ends, even by a panic, the session is no longer trusted.
impl Drop for Relay {
    fn drop(&mut self) {
        self.status.liveness.end();
        self.status.stop.cancel();
    }
}
