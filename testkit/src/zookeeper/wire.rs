//! ZooKeeper's packets, in its Jute encoding.

use bytes::{Buf, BufMut, Bytes, TryGetError};

use super::{Change, Stat, Znode, ZnodeError};

/// The default of `jute.maxbuffer`.
pub(super) const MAX_FRAME_BYTES: usize = 0xf_ffff;

const NOTIFICATION_XID: i32 = -1;
const SYNC_CONNECTED: i32 = 3;
const ANY_VERSION: i32 = -1;

/// A packet that ends early or holds a string that is not UTF-8.
#[derive(Debug)]
pub(super) struct Malformed;

impl From<TryGetError> for Malformed {
    fn from(_: TryGetError) -> Self {
        Self
    }
}

/// The first packet of a connection.
#[derive(Debug)]
pub(super) struct Handshake {
    pub(super) last_zxid_seen: i64,
    pub(super) timeout_ms: i32,
    /// 0 asks for a new session.
    pub(super) session: i64,
    pub(super) password: Bytes,
    /// Clients before 3.4 neither send nor expect the read-only flag.
    has_read_only_flag: bool,
}

impl Handshake {
    pub(super) fn decode(mut packet: Bytes) -> Result<Self, Malformed> {
        let _protocol_version = packet.try_get_i32()?;
        Ok(Self {
            last_zxid_seen: packet.try_get_i64()?,
            timeout_ms: packet.try_get_i32()?,
            session: packet.try_get_i64()?,
            password: buffer(&mut packet)?.unwrap_or_default(),
            has_read_only_flag: packet.has_remaining(),
        })
    }

    pub(super) fn accept(&self, timeout_ms: i32, session: i64, password: &[u8; 16]) -> Bytes {
        frame(|out| {
            out.put_i32(0);
            out.put_i32(timeout_ms);
            out.put_i64(session);
            put_buffer(out, Some(password));
            if self.has_read_only_flag {
                out.put_u8(0);
            }
        })
    }

    pub(super) fn expired(&self) -> Bytes {
        self.accept(0, 0, &[0; 16])
    }
}

#[derive(Debug)]
pub(super) enum Request {
    Create { path: String, data: Option<Bytes>, has_acl: bool, ephemeral: bool, sequential: bool },
    Delete { path: String, version: Option<i32> },
    Exists { path: String, watch: bool },
    GetData { path: String, watch: bool },
    SetData { path: String, data: Option<Bytes>, version: Option<i32> },
    GetChildren { path: String, watch: bool, with_stat: bool },
    GetAcl { path: String },
    Sync { path: String },
    SetWatches { since_zxid: i64, data: Vec<String>, exists: Vec<String>, children: Vec<String> },
    Ping,
    Auth,
    Close,
    Unknown,
}

impl Request {
    /// Returns the request with its xid, which the reply repeats.
    pub(super) fn decode(mut packet: Bytes) -> Result<(i32, Self), Malformed> {
        let input = &mut packet;
        let xid = input.try_get_i32()?;
        let request = match input.try_get_i32()? {
            1 => {
                let (path, data) = (string(input)?, buffer(input)?);
                let acl = list(input, |input| {
                    Ok((input.try_get_i32()?, string(input)?, string(input)?))
                })?;
                let flags = input.try_get_i32()?;
                let (ephemeral, sequential) = (flags & 1 != 0, flags & 2 != 0);
                Self::Create { path, data, has_acl: !acl.is_empty(), ephemeral, sequential }
            }
            2 => Self::Delete { path: string(input)?, version: version(input)? },
            3 => Self::Exists { path: string(input)?, watch: flag(input)? },
            4 => Self::GetData { path: string(input)?, watch: flag(input)? },
            5 => Self::SetData {
                path: string(input)?,
                data: buffer(input)?,
                version: version(input)?,
            },
            6 => Self::GetAcl { path: string(input)? },
            opcode @ (8 | 12) => Self::GetChildren {
                path: string(input)?,
                watch: flag(input)?,
                with_stat: opcode == 12,
            },
            9 => Self::Sync { path: string(input)? },
            11 => Self::Ping,
            100 => Self::Auth,
            101 => Self::SetWatches {
                since_zxid: input.try_get_i64()?,
                data: list(input, string)?,
                exists: list(input, string)?,
                children: list(input, string)?,
            },
            -11 => Self::Close,
            _ => Self::Unknown,
        };
        Ok((xid, request))
    }
}

#[derive(Debug)]
pub(super) enum Reply {
    Empty,
    Path(String),
    Stat(Stat),
    Data(Znode),
    /// No ACL is kept or enforced, so every node is shown as open to anyone.
    OpenAcl(Stat),
    Children(Vec<String>, Option<Stat>),
}

pub(super) fn reply(xid: i32, zxid: i64, outcome: &Result<Reply, ZnodeError>) -> Bytes {
    frame(|out| {
        out.put_i32(xid);
        out.put_i64(zxid);
        out.put_i32(outcome.as_ref().err().map_or(0, |refusal| *refusal as i32));
        match outcome {
            Err(_) | Ok(Reply::Empty) => {}
            Ok(Reply::Path(path)) => put_string(out, path),
            Ok(Reply::Stat(stat)) => put_stat(out, stat),
            Ok(Reply::Data(znode)) => {
                put_buffer(out, znode.data.as_deref());
                put_stat(out, &znode.stat);
            }
            Ok(Reply::OpenAcl(stat)) => {
                let (entries, all_permissions) = (1, 0b11111);
                out.put_i32(entries);
                out.put_i32(all_permissions);
                put_string(out, "world");
                put_string(out, "anyone");
                put_stat(out, stat);
            }
            Ok(Reply::Children(names, stat)) => {
                out.put_i32(names.len() as i32);
                names.iter().for_each(|name| put_string(out, name));
                if let Some(stat) = stat {
                    put_stat(out, stat);
                }
            }
        }
    })
}

pub(super) fn notification(change: &Change) -> Bytes {
    frame(|out| {
        out.put_i32(NOTIFICATION_XID);
        out.put_i64(-1);
        out.put_i32(0);
        out.put_i32(change.event as i32);
        out.put_i32(SYNC_CONNECTED);
        put_string(out, &change.path);
    })
}

fn flag(input: &mut Bytes) -> Result<bool, Malformed> {
    Ok(input.try_get_u8()? != 0)
}

fn version(input: &mut Bytes) -> Result<Option<i32>, Malformed> {
    Ok(Some(input.try_get_i32()?).filter(|version| *version != ANY_VERSION))
}

fn buffer(input: &mut Bytes) -> Result<Option<Bytes>, Malformed> {
    match usize::try_from(input.try_get_i32()?) {
        Err(_) => Ok(None),
        Ok(length) if length > input.len() => Err(Malformed),
        Ok(length) => Ok(Some(input.split_to(length))),
    }
}

fn string(input: &mut Bytes) -> Result<String, Malformed> {
    String::from_utf8(buffer(input)?.unwrap_or_default().into()).map_err(|_| Malformed)
}

/// The list grows as items are read, so a false count allocates nothing.
fn list<T>(
    input: &mut Bytes,
    item: impl Fn(&mut Bytes) -> Result<T, Malformed>,
) -> Result<Vec<T>, Malformed> {
    (0..input.try_get_i32()?).map(|_| item(input)).collect()
}

fn frame(write: impl FnOnce(&mut Vec<u8>)) -> Bytes {
    let mut out = vec![0; 4];
    write(&mut out);
    let size = (out.len() - 4) as i32;
    out[..4].copy_from_slice(&size.to_be_bytes());
    out.into()
}

fn put_buffer(out: &mut Vec<u8>, data: Option<&[u8]>) {
    out.put_i32(data.map_or(-1, |data| data.len() as i32));
    out.put_slice(data.unwrap_or_default());
}

fn put_string(out: &mut Vec<u8>, text: &str) {
    put_buffer(out, Some(text.as_bytes()));
}

fn put_stat(out: &mut Vec<u8>, stat: &Stat) {
    let acl_version = 0;
    out.put_i64(stat.czxid);
    out.put_i64(stat.mzxid);
    out.put_i64(stat.ctime);
    out.put_i64(stat.mtime);
    out.put_i32(stat.version);
    out.put_i32(stat.cversion);
    out.put_i32(acl_version);
    out.put_i64(stat.ephemeral_owner);
    out.put_i32(stat.data_length);
    out.put_i32(stat.num_children);
    out.put_i64(stat.pzxid);
}
