//! ZooKeeper's packets, in its Jute encoding.

use bytes::{Buf, BufMut, Bytes, TryGetError};

use super::{Change, Stat, ZnodeError};

/// The default of `jute.maxbuffer`.
pub(super) const MAX_FRAME_BYTES: usize = 0xf_ffff;

const NOTIFICATION_XID: i32 = -1;
const SYNC_CONNECTED: i32 = 3;
const ANY_VERSION: i32 = -1;

impl From<TryGetError> for ZnodeError {
    fn from(_: TryGetError) -> Self {
        Self::Malformed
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
    pub(super) fn decode(mut packet: Bytes) -> Result<Self, ZnodeError> {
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
}

pub(super) fn reply(xid: i32, zxid: i64, body: Result<&[u8], &ZnodeError>) -> Bytes {
    frame(|out| {
        out.put_i32(xid);
        out.put_i64(zxid);
        out.put_i32(body.err().map_or(0, |refusal| *refusal as i32));
        out.put_slice(body.unwrap_or_default());
    })
}

pub(super) fn notification(change: &Change) -> Bytes {
    let mut body = Vec::new();
    body.put_i32(change.event as i32);
    body.put_i32(SYNC_CONNECTED);
    put_string(&mut body, &change.path);
    reply(NOTIFICATION_XID, -1, Ok(&body))
}

pub(super) fn flag(input: &mut Bytes) -> Result<bool, ZnodeError> {
    Ok(input.try_get_u8()? != 0)
}

pub(super) fn version(input: &mut Bytes) -> Result<Option<i32>, ZnodeError> {
    Ok(Some(input.try_get_i32()?).filter(|version| *version != ANY_VERSION))
}

pub(super) fn buffer(input: &mut Bytes) -> Result<Option<Bytes>, ZnodeError> {
    match usize::try_from(input.try_get_i32()?) {
        Err(_) => Ok(None),
        Ok(length) if length > input.len() => Err(ZnodeError::Malformed),
        Ok(length) => Ok(Some(input.split_to(length))),
    }
}

pub(super) fn string(input: &mut Bytes) -> Result<String, ZnodeError> {
    String::from_utf8(buffer(input)?.unwrap_or_default().into()).map_err(|_| ZnodeError::Malformed)
}

/// The list grows as items are read, so a false count allocates nothing.
pub(super) fn list<T>(
    input: &mut Bytes,
    item: impl Fn(&mut Bytes) -> Result<T, ZnodeError>,
) -> Result<Vec<T>, ZnodeError> {
    (0..input.try_get_i32()?).map(|_| item(input)).collect()
}

fn frame(write: impl FnOnce(&mut Vec<u8>)) -> Bytes {
    let mut out = vec![0; 4];
    write(&mut out);
    let size = (out.len() - 4) as i32;
    out[..4].copy_from_slice(&size.to_be_bytes());
    out.into()
}

pub(super) fn put_buffer(out: &mut Vec<u8>, data: Option<&[u8]>) {
    out.put_i32(data.map_or(-1, |data| data.len() as i32));
    out.put_slice(data.unwrap_or_default());
}

pub(super) fn put_string(out: &mut Vec<u8>, text: &str) {
    put_buffer(out, Some(text.as_bytes()));
}

pub(super) fn put_stat(out: &mut Vec<u8>, stat: &Stat) {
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
