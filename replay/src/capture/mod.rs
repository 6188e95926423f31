//! Capture files, and the packets in them.

mod reader;
mod segment;
mod writer;

use std::net::SocketAddr;
use std::time::Duration;

pub use reader::CaptureReader;
pub(crate) use segment::Segment;
pub use writer::CaptureWriter;

/// One captured packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packet<'a> {
    /// When it was captured, since the Unix epoch.
    pub time: Duration,
    /// What `data` starts with, as a `LINKTYPE_` number of tcpdump: 1 is Ethernet.
    pub link_type: u16,
    /// What was captured of it.
    pub data: &'a [u8],
    /// Its length on the wire.
    pub original_len: u32,
}

impl Packet<'_> {
    /// Its sender and its receiver, if it is TCP.
    pub fn ends(&self) -> Option<(SocketAddr, SocketAddr)> {
        Segment::parse(self).ok().map(|segment| (segment.from, segment.to))
    }
}
