//! ZooKeeper's sessions and watches, without I/O. It is given packets and the time, and puts
//! replies in each connection's outbox.

use std::collections::{BTreeMap, HashSet};
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::sync::mpsc::UnboundedSender;

use super::wire::{self, Handshake, Reply, Request};
use super::{Change, Event, Mode, Tree, ZnodeError};

/// A kind of ZooKeeper request, whose reply can be [lost](crate::Sandbox::lose_zookeeper_reply).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the names explain the others")]
pub enum ZnodeOp {
    /// `create`, in any mode.
    Create,
    Delete,
    Exists,
    GetData,
    SetData,
    /// `getChildren`, with or without the parent's `Stat`.
    GetChildren,
}

#[derive(Debug)]
pub(crate) struct Server {
    pub(crate) tree: Tree,
    sessions: BTreeMap<i64, Session>,
    session_timeouts: RangeInclusive<Duration>,
    stopped: bool,
    last_id: i64,
    /// Each with the prefix of the request's path.
    pub(crate) replies_to_lose: Vec<(ZnodeOp, String)>,
    /// Changes that the watches have seen and the controller has not.
    announced: Vec<Change>,
}

/// Identifies one connection of one session.
#[derive(Debug, Clone, Copy)]
pub(super) struct ConnectionId {
    session: i64,
    connection: i64,
}

#[derive(Debug)]
struct Session {
    password: [u8; 16],
    timeout: Duration,
    last_heard: Instant,
    connection: Option<Connection>,
}

/// Dropping this removes the connection's watches, and closes the socket once the outbox is
/// written.
#[derive(Debug)]
struct Connection {
    id: i64,
    outbox: UnboundedSender<Bytes>,
    data_watches: HashSet<String>,
    child_watches: HashSet<String>,
}

impl Server {
    pub(crate) fn new(epoch: i32, session_timeouts: RangeInclusive<Duration>) -> Self {
        Self {
            tree: Tree::new(epoch),
            sessions: BTreeMap::new(),
            session_timeouts,
            stopped: false,
            last_id: i64::from(epoch) << 24,
            replies_to_lose: Vec::new(),
            announced: Vec::new(),
        }
    }

    /// An id that no other session or connection has.
    pub(crate) fn next_id(&mut self) -> i64 {
        self.last_id += 1;
        self.last_id
    }

    pub(crate) fn sessions(&self) -> Vec<i64> {
        self.sessions.keys().copied().collect()
    }

    /// Ends a session, its connection and its ephemeral nodes. False if there is no such session.
    pub(crate) fn expire(&mut self, session: i64) -> bool {
        let existed = self.sessions.remove(&session).is_some();
        if existed {
            self.tree.delete_ephemerals(session);
        }
        existed
    }

    pub(crate) fn expire_silent_sessions(&mut self, now: Instant) {
        if self.stopped {
            return;
        }
        let silent = self.sessions.iter().filter(|(_, s)| s.last_heard + s.timeout <= now);
        for session in silent.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.expire(session);
        }
    }

    /// Stops the sessions' clocks.
    pub(crate) fn stop(&mut self) {
        self.stopped = true;
    }

    /// Gives every session its whole timeout again, as a server does when it starts.
    pub(crate) fn resume(&mut self, now: Instant) {
        self.stopped = false;
        self.sessions.values_mut().for_each(|session| session.last_heard = now);
    }

    /// Fires the watches on all that changed, and returns the changes since the last call.
    pub(crate) fn take_changes(&mut self) -> Vec<Change> {
        self.fire_watches();
        std::mem::take(&mut self.announced)
    }

    /// Opens or resumes a session. `None` means that the connection is to be closed.
    pub(super) fn connect(
        &mut self,
        packet: Bytes,
        outbox: UnboundedSender<Bytes>,
        now: Instant,
    ) -> Option<ConnectionId> {
        let handshake = Handshake::decode(packet).ok()?;
        if handshake.last_zxid_seen > self.tree.zxid {
            return None;
        }
        let connection = Connection::new(self.next_id(), outbox);
        let (id, password) = match self.sessions.get(&handshake.session) {
            Some(known) if known.password[..] == handshake.password => {
                (handshake.session, known.password)
            }
            None if handshake.session == 0 => (self.next_id(), fastrand::u128(..).to_be_bytes()),
            _ => {
                connection.send(handshake.expired());
                return None;
            }
        };
        let timeout = Duration::from_millis(handshake.timeout_ms.try_into().unwrap_or(0))
            .min(*self.session_timeouts.end())
            .max(*self.session_timeouts.start());
        let timeout_ms = timeout.as_millis().try_into().unwrap_or(i32::MAX);
        connection.send(handshake.accept(timeout_ms, id, &password));

        let connection_id = ConnectionId { session: id, connection: connection.id };
        let session = Session { password, timeout, last_heard: now, connection: Some(connection) };
        self.sessions.insert(id, session);
        Some(connection_id)
    }

    /// Closes a connection. Its session lives on until it times out.
    fn disconnect(&mut self, connection_id: ConnectionId) {
        if let Some(session) = session_of(&mut self.sessions, connection_id) {
            session.connection = None;
        }
    }

    /// Serves one request. One from a connection that was closed or replaced has no effect.
    pub(super) fn receive(&mut self, connection_id: ConnectionId, packet: Bytes, now: Instant) {
        let Some(session) = session_of(&mut self.sessions, connection_id) else { return };
        let Some(connection) = &mut session.connection else { return };
        let Ok((xid, request)) = Request::decode(packet) else {
            return self.disconnect(connection_id);
        };
        session.last_heard = now;

        let lose = self.replies_to_lose.iter().position(|(op, prefix)| {
            subject(&request).is_some_and(|(kind, path)| kind == *op && path.starts_with(prefix))
        });
        let closes = matches!(request, Request::Close);
        let outcome = apply(&mut self.tree, connection_id.session, connection, request);
        if let Some(index) = lose {
            self.replies_to_lose.remove(index);
            self.disconnect(connection_id);
        }

        // A watch event must reach a client before any reply that shows the change, even if that
        // client made the change.
        self.fire_watches();
        let session = session_of(&mut self.sessions, connection_id);
        if let Some(connection) = session.and_then(|session| session.connection.as_ref()) {
            connection.send(wire::reply(xid, self.tree.zxid, &outcome));
        }
        if closes {
            self.expire(connection_id.session);
        } else if matches!(outcome, Err(ZnodeError::Unimplemented)) {
            self.disconnect(connection_id);
        }
    }

    fn fire_watches(&mut self) {
        for change in self.tree.take_changes() {
            for connection in self.sessions.values_mut().filter_map(|s| s.connection.as_mut()) {
                connection.fire(&change);
            }
            self.announced.push(change);
        }
    }
}

impl Connection {
    fn new(id: i64, outbox: UnboundedSender<Bytes>) -> Self {
        Self { id, outbox, data_watches: HashSet::new(), child_watches: HashSet::new() }
    }

    fn send(&self, frame: Bytes) {
        // A failed send means that the client has disconnected, which needs no handling.
        let _ = self.outbox.send(frame);
    }

    fn fire(&mut self, change: &Change) {
        let path = &change.path;
        let watched = match change.event {
            Event::Created | Event::DataChanged => self.data_watches.remove(path),
            Event::ChildrenChanged => self.child_watches.remove(path),
            Event::Deleted => self.data_watches.remove(path) | self.child_watches.remove(path),
        };
        if watched {
            self.send(wire::notification(change));
        }
    }

    /// Restores the watches of an earlier connection, and fires those whose node has changed since.
    fn restore_watches(
        &mut self,
        tree: &Tree,
        since_zxid: i64,
        [data, exists, children]: [Vec<String>; 3],
    ) {
        let mut missed = Vec::new();
        let mut restore = |watches: &mut HashSet<String>, path, event| match event {
            Some(event) => missed.push(Change { event, path }),
            None => drop(watches.insert(path)),
        };
        for path in data {
            let event = match tree.get(&path) {
                Ok(znode) => (znode.stat.mzxid > since_zxid).then_some(Event::DataChanged),
                Err(_) => Some(Event::Deleted),
            };
            restore(&mut self.data_watches, path, event);
        }
        for path in exists {
            let event = tree.get(&path).is_ok().then_some(Event::Created);
            restore(&mut self.data_watches, path, event);
        }
        for path in children {
            let event = match tree.get(&path) {
                Ok(znode) => (znode.stat.pzxid > since_zxid).then_some(Event::ChildrenChanged),
                Err(_) => Some(Event::Deleted),
            };
            restore(&mut self.child_watches, path, event);
        }
        missed.iter().for_each(|change| self.send(wire::notification(change)));
    }
}

fn session_of(
    sessions: &mut BTreeMap<i64, Session>,
    connection_id: ConnectionId,
) -> Option<&mut Session> {
    let session = sessions.get_mut(&connection_id.session)?;
    (session.connection.as_ref()?.id == connection_id.connection).then_some(session)
}

fn subject(request: &Request) -> Option<(ZnodeOp, &str)> {
    match request {
        Request::Create { path, .. } => Some((ZnodeOp::Create, path)),
        Request::Delete { path, .. } => Some((ZnodeOp::Delete, path)),
        Request::Exists { path, .. } => Some((ZnodeOp::Exists, path)),
        Request::GetData { path, .. } => Some((ZnodeOp::GetData, path)),
        Request::SetData { path, .. } => Some((ZnodeOp::SetData, path)),
        Request::GetChildren { path, .. } => Some((ZnodeOp::GetChildren, path)),
        _ => None,
    }
}

/// Imitates `FinalRequestProcessor`. Only `exists` can set a watch on a node that is missing.
fn apply(
    tree: &mut Tree,
    session: i64,
    connection: &mut Connection,
    request: Request,
) -> Result<Reply, ZnodeError> {
    match request {
        Request::Create { has_acl: false, .. } => Err(ZnodeError::InvalidAcl),
        Request::Create { path, data, ephemeral, sequential, .. } => {
            let mode = Mode { owner: ephemeral.then_some(session), sequential };
            tree.create(&path, data, mode).map(Reply::Path)
        }
        Request::Delete { path, version } => tree.delete(&path, version).map(|()| Reply::Empty),
        Request::SetData { path, data, version } => tree.set(&path, data, version).map(Reply::Stat),
        Request::Exists { path, watch } => {
            let outcome = tree.get(&path).map(|znode| Reply::Stat(znode.stat));
            connection.data_watches.extend(watch.then_some(path));
            outcome
        }
        Request::GetData { path, watch } => {
            let znode = tree.get(&path)?.clone();
            connection.data_watches.extend(watch.then_some(path));
            Ok(Reply::Data(znode))
        }
        Request::GetChildren { path, watch, with_stat } => {
            let (names, stat) = (tree.children(&path)?, tree.get(&path)?.stat);
            connection.child_watches.extend(watch.then_some(path));
            Ok(Reply::Children(names, with_stat.then_some(stat)))
        }
        Request::SetWatches { since_zxid, data, exists, children } => {
            connection.restore_watches(tree, since_zxid, [data, exists, children]);
            Ok(Reply::Empty)
        }
        Request::GetAcl { path } => Ok(Reply::OpenAcl(tree.get(&path)?.stat)),
        Request::Sync { path } => Ok(Reply::Path(path)),
        Request::Ping | Request::Auth | Request::Close => Ok(Reply::Empty),
        Request::Unknown => Err(ZnodeError::Unimplemented),
    }
}
