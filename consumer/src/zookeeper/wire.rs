//! As much of ZooKeeper's protocol as the relay needs: the frames that keep a session alive, and a
//! check of every reply that `zookeeper-async` is about to parse.

use std::time::Duration;

use bytes::{Buf, BufMut};

use super::framed::{ConnectionError, corrupt};

/// Four times what ZooKeeper's Java client accepts by default.
pub(super) const MAX_FRAME_BYTES: usize = 16 << 20;

pub(super) const EVENT_XID: i32 = -1;
const PING_XID: i32 = -2;
const AUTH_XID: i32 = -4;

pub(super) const CONNECTION_LOSS: i32 = -4;
pub(super) const MARSHALLING_ERROR: i32 = -5;
pub(super) const SESSION_EXPIRED: i32 = -112;
pub(super) const SESSION_MOVED: i32 = -118;

const CREATE: i32 = 1;
const EXISTS: i32 = 3;
const GET_DATA: i32 = 4;
const SET_DATA: i32 = 5;
const GET_ACL: i32 = 6;
const GET_CHILDREN: i32 = 8;
const PING: i32 = 11;
const AUTH: i32 = 100;
const CLOSE: i32 = -11;

const STAT_BYTES: usize = 68;
const PASSWORD_BYTES: usize = 16;

/// What a handshake asks for, and what its reply grants. A new session is asked for with id 0.
#[derive(Clone)]
pub(super) struct SessionParams {
    pub(super) timeout: Duration,
    pub(super) id: i64,
    password: Vec<u8>,
}

impl SessionParams {
    pub(super) fn new(timeout: Duration) -> Self {
        Self { timeout, id: 0, password: vec![0; PASSWORD_BYTES] }
    }

    /// A server that has not yet seen the change `last_zxid` closes the connection.
    pub(super) fn to_request(&self, last_zxid: i64) -> Vec<u8> {
        let reply = self.to_reply();
        let (protocol_version, params) = reply.split_at(4);
        [protocol_version, &last_zxid.to_be_bytes(), params].concat()
    }

    pub(super) fn to_reply(&self) -> Vec<u8> {
        let (protocol_version, is_read_only) = (0, false);
        let mut frame = Vec::new();
        frame.put_i32(protocol_version);
        frame.put_i32(self.timeout.as_millis().try_into().unwrap_or(i32::MAX));
        frame.put_i64(self.id);
        put_buffer(&mut frame, &self.password);
        frame.put_u8(is_read_only.into());
        frame
    }

    pub(super) fn from_reply(frame: &[u8]) -> Result<Self, ConnectionError> {
        let mut fields = Fields(frame);
        let (_protocol_version, millis, id) = (fields.int()?, fields.int()?, fields.long()?);
        let password = fields.buffer()?.to_vec();
        match u64::try_from(millis) {
            Ok(0) => Err(ConnectionError::Expired),
            Ok(millis) if id != 0 => {
                Ok(Self { timeout: Duration::from_millis(millis), id, password })
            }
            _ => Err(corrupt(format!("it grants session {id} for {millis} ms"))),
        }
    }
}

/// The start of a request, which says what its reply must look like.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct RequestHeader {
    xid: i32,
    opcode: i32,
}

impl RequestHeader {
    pub(super) const PING: Self = Self { xid: PING_XID, opcode: PING };
    pub(super) const AUTH: Self = Self { xid: AUTH_XID, opcode: AUTH };

    /// Also returns the path on which the request sets a watch, if it does.
    pub(super) fn parse(frame: &[u8]) -> Result<(Self, Option<&str>), ConnectionError> {
        let mut fields = Fields(frame);
        let header = Self { xid: fields.int()?, opcode: fields.int()? };
        if !matches!(header.opcode, EXISTS | GET_DATA | GET_CHILDREN) {
            return Ok((header, None));
        }
        let path = fields.text()?;
        Ok((header, (fields.0 == [1]).then_some(path)))
    }

    pub(super) fn closes_the_session(self) -> bool {
        self.opcode == CLOSE
    }

    pub(super) fn to_bytes(self) -> Vec<u8> {
        [self.xid.to_be_bytes(), self.opcode.to_be_bytes()].concat()
    }

    /// A reply that holds only an error code, which is 0 for success.
    pub(super) fn reply(self, error: i32) -> Vec<u8> {
        [&self.xid.to_be_bytes()[..], &0_i64.to_be_bytes(), &error.to_be_bytes()].concat()
    }
}

pub(super) fn auth_request(scheme: &str, credentials: &[u8]) -> Vec<u8> {
    let (mut frame, unused_type) = (RequestHeader::AUTH.to_bytes(), 0);
    frame.put_i32(unused_type);
    put_buffer(&mut frame, scheme.as_bytes());
    put_buffer(&mut frame, credentials);
    frame
}

fn put_buffer(frame: &mut Vec<u8>, bytes: &[u8]) {
    frame.put_u32(bytes.len() as u32);
    frame.put_slice(bytes);
}

/// A frame from a server, after the handshake.
pub(super) struct Reply<'a> {
    pub(super) xid: i32,
    pub(super) zxid: i64,
    pub(super) error: i32,
    body: &'a [u8],
}

impl<'a> Reply<'a> {
    pub(super) fn parse(frame: &'a [u8]) -> Result<Self, ConnectionError> {
        let mut fields = Fields(frame);
        Ok(Self { xid: fields.int()?, zxid: fields.long()?, error: fields.int()?, body: fields.0 })
    }

    pub(super) fn answers(&self, request: RequestHeader) -> bool {
        self.xid == request.xid
    }

    /// Checks that this is the reply to `request`, with all of its fields and nothing else.
    pub(super) fn check(&self, request: RequestHeader) -> Result<(), ConnectionError> {
        if !self.answers(request) {
            let (found, due) = (self.xid, request.xid);
            return Err(corrupt(format!("it answers request {found} when {due} is due")));
        }
        if self.error != 0 {
            return Ok(());
        }
        let mut fields = Fields(self.body);
        match request.opcode {
            CREATE => drop(fields.text()?),
            EXISTS | SET_DATA => drop(fields.take(STAT_BYTES)?),
            GET_DATA => drop((fields.buffer()?, fields.take(STAT_BYTES)?)),
            GET_ACL => {
                for _ in 0..length(fields.int()?)? {
                    let _permissions_scheme_and_id =
                        (fields.int()?, fields.text()?, fields.text()?);
                }
                fields.take(STAT_BYTES)?;
            }
            GET_CHILDREN => {
                for _ in 0..length(fields.int()?)? {
                    let name = fields.text()?;
                    if name.is_empty() || name.contains('/') {
                        return Err(corrupt("the name of a child is empty or holds a slash"));
                    }
                }
            }
            _ => {}
        }
        fields.finish()
    }

    /// Checks a watch event, and returns its path.
    pub(super) fn event_path(&self) -> Result<&'a str, ConnectionError> {
        const CREATED_TO_CHILDREN_CHANGED: std::ops::RangeInclusive<i32> = 1..=4;
        const CONNECTED: i32 = 3;
        let mut fields = Fields(self.body);
        let (kind, state, path) = (fields.int()?, fields.int()?, fields.text()?);
        // `zookeeper-async` would drop such an event, and a change would go unnoticed.
        if self.error != 0 || state != CONNECTED || !CREATED_TO_CHILDREN_CHANGED.contains(&kind) {
            return Err(corrupt("a watch event is of no known kind"));
        }
        fields.finish().map(|()| path)
    }
}

/// What is left to read of a frame.
struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn take(&mut self, count: usize) -> Result<&'a [u8], ConnectionError> {
        self.0.split_off(..count).ok_or_else(|| corrupt("it is shorter than its fields announce"))
    }

    fn int(&mut self) -> Result<i32, ConnectionError> {
        Ok(self.take(4)?.get_i32())
    }

    fn long(&mut self) -> Result<i64, ConnectionError> {
        Ok(self.take(8)?.get_i64())
    }

    /// A length of -1 stands for null, which is read as empty.
    fn buffer(&mut self) -> Result<&'a [u8], ConnectionError> {
        match self.int()? {
            -1 => Ok(&[]),
            count => self.take(length(count)?),
        }
    }

    fn text(&mut self) -> Result<&'a str, ConnectionError> {
        str::from_utf8(self.buffer()?).map_err(|_| corrupt("a name is not UTF-8"))
    }

    fn finish(self) -> Result<(), ConnectionError> {
        if self.0.is_empty() {
            Ok(())
        } else {
            Err(corrupt("it is longer than its fields announce"))
        }
    }
}

fn length(count: i32) -> Result<usize, ConnectionError> {
    count.try_into().map_err(|_| corrupt(format!("it has the negative count {count}")))
}
