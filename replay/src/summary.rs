//! Counts of what a replay read and skipped.

use std::collections::BTreeMap;

/// What a [`Replay`](crate::Replay) has read so far. It is complete once the replay has ended.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// All packets.
    pub packets: u64,
    /// The connections that spoke Kafka, in any version.
    pub connections: u64,
    /// The exchanges that were yielded.
    pub exchanges: u64,
    /// The exchanges that expected a reply, but whose complete reply is not in the capture.
    pub unanswered: u64,
    /// How much was skipped, by cause.
    pub skipped: BTreeMap<Skip, u64>,
    /// If packets were truncated, the captured length of the last such packet.
    pub snapshot_len: Option<usize>,
    /// The files that end inside a packet.
    pub cut_files: Vec<String>,
}

/// Why something was skipped. Its `Display` gives the unit of the count, and the cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the names and messages explain the other fields")]
pub enum Skip {
    #[error("packets of the unknown link type {0}")]
    UnknownLink(u16),
    /// Packets that hold no readable TCP header.
    #[error("packets that are not TCP")]
    NotTcp,
    #[error("packets that are IP fragments")]
    Fragment,
    /// Packets outside [`Options::ports`](crate::Options::ports).
    #[error("packets on other ports")]
    OtherPort,
    /// Packets whose end the capture's snapshot length cut off.
    #[error("packet ends cut off by the snapshot length")]
    Snapped,
    #[error("connections with no Kafka request")]
    OtherProtocol,
    /// Requests that Kafka 0.8 lacks, each with its reply. A list of clients skips none of these.
    #[error("requests that are not Kafka 0.8 (key {key}, version {version})")]
    Newer { key: i16, version: i16 },
    /// Bytes that were sent on Kafka connections, but not captured.
    #[error("bytes that were sent but not captured")]
    Missing,
    /// Bytes skipped on Kafka connections while searching for the start of a frame.
    #[error("bytes before the start of the next frame")]
    Unframed,
    #[error("frames with a part missing")]
    Incomplete,
    #[error("replies whose request is missing")]
    Unpaired,
    /// Frames that were reported as [`Error::Frame`](crate::Error::Frame).
    #[error("unreadable frames")]
    Unreadable,
    /// Connections dropped for [`Options::max_connections`](crate::Options::max_connections).
    #[error("connections above the limit max_connections")]
    TooManyConnections,
    /// Connections dropped for [`Options::max_buffered_bytes`](crate::Options::max_buffered_bytes).
    #[error("connections above the limit max_buffered_bytes")]
    TooMuchBuffered,
    /// Blocks of a pcapng file whose type is unknown, and that might hold packets.
    #[error("pcapng blocks of an unknown type")]
    UnknownBlock,
}

impl Summary {
    pub(crate) fn skip(&mut self, cause: Skip, count: u64) {
        if count > 0 {
            *self.skipped.entry(cause).or_default() += count;
        }
    }
}
