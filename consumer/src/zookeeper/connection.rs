//! One connection to one ZooKeeper server.

use std::collections::{HashMap, VecDeque};
use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout_at};

use super::framed::{ConnectionError, Framed, corrupt};
use super::wire::{self, Reply, RequestHeader, SessionParams};

pub(super) struct Connection {
    pub(super) server: SocketAddr,
    pub(super) granted: SessionParams,
    /// The latest change that a reply has shown.
    pub(super) last_zxid: i64,
    /// When the latest heartbeat was sent.
    pub(super) last_heartbeat: Instant,
    socket: Framed,
    /// A server answers in the order of the requests.
    unanswered: VecDeque<Unanswered>,
    /// How many events each path may still get. Others are dropped, so that they cannot pile up.
    watches: HashMap<String, u8>,
}

struct Unanswered {
    header: RequestHeader,
    sent: Instant,
    is_heartbeat: bool,
}

/// A frame that has been checked.
pub(super) enum Received {
    /// The reply to a call, or a watch event.
    ForClient(Bytes),
    /// The answer to the heartbeat that was sent at this time.
    Heartbeat(Instant),
}

impl Connection {
    /// Opens or resumes a session, authenticates, and waits for the answer to a first heartbeat.
    pub(super) async fn open(
        server: SocketAddr,
        params: &SessionParams,
        last_zxid: i64,
        digest: Option<&str>,
    ) -> Result<Self, ConnectionError> {
        let mut socket = Framed::new(TcpStream::connect(server).await?, wire::MAX_FRAME_BYTES)?;
        socket.send(&params.to_request(last_zxid));
        let granted = SessionParams::from_reply(&socket.next().await?)?;
        if params.id != 0 && granted.id != params.id {
            return Err(corrupt("it resumes another session than ours"));
        }
        if let Some(digest) = digest {
            socket.send(&wire::auth_request("digest", digest.as_bytes()));
            if exchange(&mut socket, RequestHeader::AUTH).await? != 0 {
                return Err(ConnectionError::CredentialsRefused);
            }
        }
        let last_heartbeat = Instant::now();
        socket.send(&RequestHeader::PING.to_bytes());
        check_heartbeat(exchange(&mut socket, RequestHeader::PING).await?)?;
        let (unanswered, watches) = Default::default();
        Ok(Self { server, granted, last_zxid, last_heartbeat, socket, unanswered, watches })
    }

    /// Sends a ping, which names no node and so needs no permission.
    pub(super) fn send_heartbeat(&mut self) {
        let (header, sent) = (RequestHeader::PING, Instant::now());
        self.last_heartbeat = sent;
        self.unanswered.push_back(Unanswered { header, sent, is_heartbeat: true });
        self.socket.send(&header.to_bytes());
    }

    pub(super) fn send_call(&mut self, header: RequestHeader, watched: Option<&str>, frame: &[u8]) {
        if let Some(path) = watched {
            let events = self.watches.entry(path.to_owned()).or_default();
            *events = events.saturating_add(1);
        }
        self.unanswered.push_back(Unanswered { header, sent: Instant::now(), is_heartbeat: false });
        self.socket.send(frame);
    }

    /// Fails if a reply is outstanding and the server has sent nothing for `time_limit`. It is safe
    /// to cancel.
    pub(super) async fn receive(
        &mut self,
        time_limit: Duration,
    ) -> Result<Received, ConnectionError> {
        loop {
            let last_read = self.socket.last_read;
            let frame = match self.unanswered.front() {
                None => self.socket.next().await?,
                Some(oldest) => {
                    let deadline = oldest.sent.max(last_read) + time_limit;
                    match timeout_at(deadline, self.socket.next()).await {
                        Ok(frame) => frame?,
                        Err(_) if self.socket.last_read > last_read => continue,
                        Err(_) => return Err(ConnectionError::Silent),
                    }
                }
            };
            if let Some(received) = self.accept(frame)? {
                return Ok(received);
            }
        }
    }

    /// Sends the client's request to close the session, and waits until the server has done it.
    pub(super) async fn close(mut self, header: RequestHeader) -> Result<(), ConnectionError> {
        self.socket.send(&header.to_bytes());
        while !Reply::parse(&self.socket.next().await?)?.answers(header) {}
        Ok(())
    }

    /// Closes the socket, and returns the calls that will now never be answered.
    pub(super) fn abandon(self) -> impl Iterator<Item = RequestHeader> {
        self.unanswered.into_iter().filter(|each| !each.is_heartbeat).map(|each| each.header)
    }

    fn accept(&mut self, frame: Bytes) -> Result<Option<Received>, ConnectionError> {
        let reply = Reply::parse(&frame)?;
        if reply.xid == wire::EVENT_XID {
            let is_expected = self.take_watch(reply.event_path()?);
            return Ok(is_expected.then_some(Received::ForClient(frame)));
        }
        let Some(&Unanswered { header, sent, is_heartbeat }) = self.unanswered.front() else {
            return Err(corrupt("it answers a request that was never sent"));
        };
        reply.check(header)?;
        check_session(reply.error)?;
        self.unanswered.pop_front();
        if is_heartbeat {
            return check_heartbeat(reply.error).map(|()| Some(Received::Heartbeat(sent)));
        }
        self.last_zxid = self.last_zxid.max(reply.zxid);
        Ok(Some(Received::ForClient(frame)))
    }

    fn take_watch(&mut self, path: &str) -> bool {
        let Some((path, events)) = self.watches.remove_entry(path) else { return false };
        if events > 1 {
            self.watches.insert(path, events - 1);
        }
        true
    }
}

/// Waits for the reply to the only request that is under way, and returns its error code.
async fn exchange(socket: &mut Framed, request: RequestHeader) -> Result<i32, ConnectionError> {
    let frame = socket.next().await?;
    let reply = Reply::parse(&frame)?;
    reply.check(request).map(|()| reply.error)
}

fn check_session(error: i32) -> Result<(), ConnectionError> {
    match error {
        wire::SESSION_EXPIRED => Err(ConnectionError::Expired),
        wire::SESSION_MOVED => Err(ConnectionError::Moved),
        _ => Ok(()),
    }
}

fn check_heartbeat(error: i32) -> Result<(), ConnectionError> {
    match check_session(error) {
        Ok(()) if error != 0 => Err(corrupt(format!("it answers a ping with error {error}"))),
        checked => checked,
    }
}
