//! Asks Linux for the receive queue of a Unix socket's peer, as `ss -x` does. See sock_diag(7).

use std::io::{self, ErrorKind, Read};

use bytes::{Buf, BufMut};
use socket2::{Domain, Protocol, Socket, Type};

/// Linux queues a write of this length as one buffer, so it is written whole or not at all.
pub(super) const WHOLE_WRITE_BYTES: usize = 32 << 10;

const AF_UNIX: u8 = 1;
const AF_NETLINK: i32 = 16;
const SOCK_STREAM: u8 = 1;
const NETLINK_SOCK_DIAG: i32 = 4;
const NLM_F_REQUEST: u16 = 1;
const NLMSG_ERROR: u16 = 2;
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const REQUEST_BYTES: u32 = 40;
/// `UNIX_DIAG_PEER`: the inode of the socket's peer.
const PEER: u16 = 2;
/// `UNIX_DIAG_RQLEN`: starts with the number of bytes in the socket's receive queue.
const QUEUE_LENGTHS: u16 = 4;

#[derive(Debug)]
pub(crate) struct UnixSocket {
    netlink: Socket,
    inode: u32,
}

impl UnixSocket {
    /// Fails unless `inode` is that of a Unix stream socket.
    pub(super) fn open(inode: u32) -> io::Result<Self> {
        let protocol = Some(Protocol::from(NETLINK_SOCK_DIAG));
        let socket =
            Self { netlink: Socket::new(Domain::from(AF_NETLINK), Type::DGRAM, protocol)?, inode };
        match socket.attribute(inode, PEER) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                Err(io::Error::other("the system does not list it among its Unix sockets"))
            }
            found => found.map(|_| socket),
        }
    }

    /// `None` while the peer has not accepted the connection, and once it has closed it.
    pub(super) fn unread(&self) -> io::Result<Option<u64>> {
        let Some(peer @ 1..) = self.attribute(self.inode, PEER)? else { return Ok(None) };
        match self.attribute(peer, QUEUE_LENGTHS) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            bytes => Ok(bytes?.map(u64::from)),
        }
    }

    /// The first four bytes of one attribute of the socket with this `inode`.
    fn attribute(&self, inode: u32, wanted: u16) -> io::Result<Option<u32>> {
        // A `nlmsghdr`, and a `unix_diag_req` for a socket in any state and with any cookie.
        let mut request = Vec::new();
        request.put_u32_ne(REQUEST_BYTES);
        request.put_u16_ne(SOCK_DIAG_BY_FAMILY);
        request.put_u16_ne(NLM_F_REQUEST);
        request.put_bytes(0, 8);
        request.put_slice(&[AF_UNIX, 0, 0, 0]);
        for word in [u32::MAX, inode, 1 << wanted, u32::MAX, u32::MAX] {
            request.put_u32_ne(word);
        }
        self.netlink.send(&request)?;

        // A `nlmsghdr`, and then an error, or a `unix_diag_msg` and attributes.
        let mut reply = [0; 256];
        let len = (&self.netlink).read(&mut reply)?;
        if (&reply[4..]).get_u16_ne() == NLMSG_ERROR {
            return Err(io::Error::from_raw_os_error(-(&reply[16..]).get_i32_ne()));
        }
        if reply[17] != SOCK_STREAM {
            return Err(io::Error::other("it is not a stream"));
        }
        let mut attributes = reply.get(32..len).unwrap_or_default();
        while let Some(mut head) = attributes.get(..8) {
            let (len, kind) = (usize::from(head.get_u16_ne()), head.get_u16_ne());
            if kind == wanted {
                return Ok(Some(head.get_u32_ne()));
            }
            attributes = attributes.get(len.max(4).next_multiple_of(4)..).unwrap_or_default();
        }
        Ok(None)
    }
}
