//! ZooKeeper's sessions and watches, without I/O. It is given packets and the time, and puts
//! replies in each connection's outbox.

use std::collections::{BTreeMap, HashSet};
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use bytes::{Buf, BufMut, Bytes};
use tokio::sync::mpsc::UnboundedSender;

use super::wire::{self, Handshake, buffer, flag, list, put_stat, put_string, string, version};
use super::{Change, Event, Mode, Tree, ZnodeError};

// The opcodes of the requests.
const CREATE: i32 = 1;
const DELETE: i32 = 2;
const EXISTS: i32 = 3;
const GET_DATA: i32 = 4;
const SET_DATA: i32 = 5;
const GET_ACL: i32 = 6;
const GET_CHILDREN: i32 = 8;
const SYNC: i32 = 9;
const PING: i32 = 11;
const GET_CHILDREN_AND_STAT: i32 = 12;
const AUTH: i32 = 100;
const SET_WATCHES: i32 = 101;
const CLOSE: i32 = -11;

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
    pub(crate) sessions: BTreeMap<i64, Session>,
    session_timeouts: RangeInclusive<Duration>,
    /// While it is stopped, so are the sessions' clocks.
    pub(crate) stopped: bool,
    last_id: i64,
    /// Each with the prefix of the request's path.
    pub(crate) replies_to_lose: Vec<(ZnodeOp, String)>,
}

#[derive(Debug)]
pub(crate) struct Session {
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
        }
    }

    /// An id that no other session or connection has.
    pub(crate) fn next_id(&mut self) -> i64 {
        self.last_id += 1;
        self.last_id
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

    /// Gives every session its whole timeout again, as a server does when it starts.
    pub(crate) fn resume(&mut self, now: Instant) {
        self.stopped = false;
        self.sessions.values_mut().for_each(|session| session.last_heard = now);
    }

    /// Fires the watches on all that changed, and returns the changes since the last call.
    pub(crate) fn take_changes(&mut self) -> Vec<Change> {
        let changes = self.tree.take_changes();
        for connection in self.sessions.values_mut().filter_map(|s| s.connection.as_mut()) {
            changes.iter().for_each(|change| connection.fire(change));
        }
        changes
    }

    /// Opens or resumes a session, and returns the connection's id. `None` means that the connection
    /// is to be closed.
    pub(super) fn connect(
        &mut self,
        packet: Bytes,
        outbox: UnboundedSender<Bytes>,
        now: Instant,
    ) -> Option<i64> {
        let handshake = Handshake::decode(packet).ok()?;
        if handshake.last_zxid_seen > self.tree.zxid {
            return None;
        }
        let (data_watches, child_watches) = Default::default();
        let connection = Connection { id: self.next_id(), outbox, data_watches, child_watches };
        let (id, password) = match self.sessions.get(&handshake.session) {
            Some(known) if known.password[..] == handshake.password => {
                (handshake.session, known.password)
            }
            None if handshake.session == 0 => (self.next_id(), fastrand::u128(..).to_be_bytes()),
            _ => {
                // This tells the client that its session has expired.
                connection.send(handshake.accept(0, 0, &[0; 16]));
                return None;
            }
        };
        let timeout = Duration::from_millis(handshake.timeout_ms.try_into().unwrap_or(0))
            .min(*self.session_timeouts.end())
            .max(*self.session_timeouts.start());
        let timeout_ms = timeout.as_millis().try_into().unwrap_or(i32::MAX);
        connection.send(handshake.accept(timeout_ms, id, &password));

        let connection_id = connection.id;
        let session = Session { password, timeout, last_heard: now, connection: Some(connection) };
        self.sessions.insert(id, session);
        Some(connection_id)
    }

    /// Serves one request. One from a connection that was closed or replaced has no effect.
    pub(super) fn receive(&mut self, connection_id: i64, mut packet: Bytes, now: Instant) {
        let found = self.sessions.iter_mut().find_map(|(id, session)| {
            Some((*id, session.connection.take_if(|it| it.id == connection_id)?, session))
        });
        // Unless the connection is put back, it is closed. Its session lives on until it times out.
        let Some((id, mut connection, session)) = found else { return };
        let (Ok(xid), Ok(opcode)) = (packet.try_get_i32(), packet.try_get_i32()) else { return };
        let outcome = connection.apply(&mut self.tree, id, opcode, &mut packet.clone());
        if outcome == Err(ZnodeError::Malformed) {
            return;
        }
        session.last_heard = now;

        let subject = znode_op(opcode).zip(string(&mut packet).ok());
        let lose = self.replies_to_lose.iter().position(|(op, prefix)| {
            subject.as_ref().is_some_and(|(kind, path)| kind == op && path.starts_with(prefix))
        });
        if let Some(index) = lose {
            self.replies_to_lose.remove(index);
            return;
        }

        // A watch event must reach a client before any reply that shows the change, even if that
        // client made the change.
        self.tree.changes.iter().for_each(|change| connection.fire(change));
        connection.send(wire::reply(xid, self.tree.zxid, outcome.as_deref()));
        if opcode == CLOSE {
            self.expire(id);
        } else if outcome != Err(ZnodeError::Unimplemented) {
            session.connection = Some(connection);
        }
    }
}

impl Connection {
    fn send(&self, frame: Bytes) {
        // A failed send means that the client has disconnected, which needs no handling.
        let _ = self.outbox.send(frame);
    }

    /// A watch fires once, so a change may be passed again.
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

    /// Carries out the request in `input`, and returns the body of its reply. All of the request is
    /// read before anything is changed.
    ///
    /// Imitates `FinalRequestProcessor`. Only `exists` can set a watch on a node that is missing.
    fn apply(
        &mut self,
        tree: &mut Tree,
        session: i64,
        opcode: i32,
        input: &mut Bytes,
    ) -> Result<Vec<u8>, ZnodeError> {
        let mut out = Vec::new();
        match opcode {
            CREATE => {
                let (path, data) = (string(input)?, buffer(input)?);
                let acl = list(input, |it| Ok((it.try_get_i32()?, string(it)?, string(it)?)))?;
                let flags = input.try_get_i32()?;
                if acl.is_empty() {
                    return Err(ZnodeError::InvalidAcl);
                }
                let (ephemeral, sequential) = (flags & 1 != 0, flags & 2 != 0);
                let mode = Mode { owner: ephemeral.then_some(session), sequential };
                put_string(&mut out, &tree.create(&path, data, mode)?);
            }
            DELETE => tree.delete(&string(input)?, version(input)?)?,
            SET_DATA => {
                put_stat(&mut out, &tree.set(&string(input)?, buffer(input)?, version(input)?)?);
            }
            EXISTS => {
                let path = string(input)?;
                self.data_watches.extend(flag(input)?.then(|| path.clone()));
                put_stat(&mut out, &tree.get(&path)?.stat);
            }
            GET_DATA => {
                let (path, watch) = (string(input)?, flag(input)?);
                let znode = tree.get(&path)?;
                wire::put_buffer(&mut out, znode.data.as_deref());
                put_stat(&mut out, &znode.stat);
                self.data_watches.extend(watch.then_some(path));
            }
            GET_CHILDREN | GET_CHILDREN_AND_STAT => {
                let (path, watch) = (string(input)?, flag(input)?);
                let names = tree.children(&path)?;
                out.put_i32(names.len() as i32);
                names.iter().for_each(|name| put_string(&mut out, name));
                if opcode == GET_CHILDREN_AND_STAT {
                    put_stat(&mut out, &tree.get(&path)?.stat);
                }
                self.child_watches.extend(watch.then_some(path));
            }
            // No ACL is kept or enforced, so every node is shown as open to anyone.
            GET_ACL => {
                let (entries, all_permissions) = (1, 0b11111);
                out.put_i32(entries);
                out.put_i32(all_permissions);
                put_string(&mut out, "world");
                put_string(&mut out, "anyone");
                put_stat(&mut out, &tree.get(&string(input)?)?.stat);
            }
            SET_WATCHES => self.restore_watches(tree, input)?,
            SYNC => put_string(&mut out, &string(input)?),
            PING | AUTH | CLOSE => {}
            _ => return Err(ZnodeError::Unimplemented),
        }
        Ok(out)
    }

    /// Restores the watches of an earlier connection, and fires those whose node has changed since.
    fn restore_watches(&mut self, tree: &Tree, input: &mut Bytes) -> Result<(), ZnodeError> {
        let since_zxid = input.try_get_i64()?;
        let watches = [
            (Event::DataChanged, list(input, string)?),
            (Event::Created, list(input, string)?),
            (Event::ChildrenChanged, list(input, string)?),
        ];
        for (awaited, paths) in watches {
            for path in paths {
                let missed = match (awaited, tree.get(&path).map(|znode| znode.stat)) {
                    (Event::Created, found) => found.is_ok().then_some(awaited),
                    (_, Err(_)) => Some(Event::Deleted),
                    (Event::DataChanged, Ok(stat)) => (stat.mzxid > since_zxid).then_some(awaited),
                    (_, Ok(stat)) => (stat.pzxid > since_zxid).then_some(awaited),
                };
                match (missed, awaited) {
                    (Some(event), _) => self.send(wire::notification(&Change { event, path })),
                    (None, Event::ChildrenChanged) => drop(self.child_watches.insert(path)),
                    (None, _) => drop(self.data_watches.insert(path)),
                }
            }
        }
        Ok(())
    }
}

/// The request's kind, if its reply can be lost. Each of these starts with its path.
fn znode_op(opcode: i32) -> Option<ZnodeOp> {
    match opcode {
        CREATE => Some(ZnodeOp::Create),
        DELETE => Some(ZnodeOp::Delete),
        EXISTS => Some(ZnodeOp::Exists),
        GET_DATA => Some(ZnodeOp::GetData),
        SET_DATA => Some(ZnodeOp::SetData),
        GET_CHILDREN | GET_CHILDREN_AND_STAT => Some(ZnodeOp::GetChildren),
        _ => None,
    }
}
