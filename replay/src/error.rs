//! The crate's errors.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use kafka08_protocol::DecodeError;

use crate::Skip;

/// Something that could not be read. After an error about a file, the rest of that file is skipped.
/// No error stops the other files from being read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's message explains its fields")]
pub enum Error {
    /// A file could not be opened or read.
    #[error("cannot read {file}: {cause}")]
    Io { file: String, cause: io::Error },
    /// A file does not start as a capture does.
    #[error("{file} is neither pcap nor pcapng; record one with `tcpdump -w`")]
    NotACapture { file: String },
    /// The file is unreadable from this byte on. For a gzipped file, the position is in the
    /// decompressed data.
    #[error("{file} is damaged at byte {position}: {problem}")]
    Damaged { file: String, position: u64, problem: String },
    /// A frame on a Kafka connection is malformed or above the limit.
    #[error("the frame from {from} to {to} at {:.6} is unreadable: {cause}", .time.as_secs_f64())]
    Frame { time: Duration, from: SocketAddr, to: SocketAddr, cause: Box<DecodeError> },
    /// The capture lacks traffic of a Kafka connection, so exchanges are missing or unanswered. It is
    /// reported once for each connection, and what is left of the connection is still read.
    #[error(
        "the capture lacks traffic between {} and {} after {:.6}: {cause}",
        .ends[0], .ends[1], .time.as_secs_f64()
    )]
    Incomplete { time: Duration, ends: [SocketAddr; 2], cause: MissingTraffic },
    /// Packets could not be followed as far as their TCP header, and may have been Kafka's. It is
    /// reported at the end, once for each cause.
    #[error("the capture has {count} {cause}, which may have held Kafka traffic")]
    UnreadablePackets { count: u64, cause: Skip },
    /// In a list of clients: a host uses TLS, on any port, so it may be a client that is not listed.
    #[error(
        "{client} talks TLS to {server}, which hides its requests (connections: {connections}); if \
         that is no broker, read only the brokers' ports"
    )]
    Encrypted { client: IpAddr, server: SocketAddr, connections: u64 },
    /// In a list of clients: connections to a broker's port carried traffic, but no readable request.
    #[error(
        "{client} talks to {server}, but no request of it could be read (connections: \
         {connections}); capture for longer, or look at that host"
    )]
    UnknownClient { client: IpAddr, server: SocketAddr, connections: u64 },
    /// The list of clients is full, and the rest of the capture was not read.
    #[error(
        "the list of clients is above the limit max_client_bytes ({limit}), so reading has stopped; \
         read fewer ports, or split the capture by host"
    )]
    TooManyClients { limit: usize },
    /// A file or folder among a broker's has a name that no broker uses, and may hold records.
    #[error(
        "{path} may hold records, but no broker uses such a name there; read it by itself, under \
         the name of a segment or a partition, and move it away"
    )]
    UnknownName { path: String },
    /// A segment is of Kafka 0.11 or later, so a broker of 0.8 could not serve it.
    #[error("{file} has record batches, which Kafka 0.8 lacks; salvage its records instead")]
    RecordBatches { file: String },
    /// What was read has no marker for a transaction, so its records were left out.
    #[error(
        "{topic}/{partition}: the records of the transaction at offset {offset} are left out, since its \
         end was not found; give the partition's whole folder, or read uncommitted records too"
    )]
    OpenTransaction { topic: String, partition: i32, offset: i64 },
    /// A folder is neither a partition's nor a broker's log folder.
    #[error("{folder} holds no segment, and no partition's folder such as clicks-3")]
    NoSegments { folder: String },
    /// A folder holds segments, but its name does not say of which partition.
    #[error("{folder} holds segments, so it must be named TOPIC-PARTITION, such as clicks-3")]
    FolderName { folder: String },
}

/// Why a capture lacks traffic of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum MissingTraffic {
    /// Bytes were sent, but are in no packet of the capture.
    #[error("packets were dropped; capture again with a larger buffer, as with `tcpdump -B 65536`")]
    Dropped,
    /// Packets were captured without their ends.
    #[error("the snapshot length cut packets short; capture again with `tcpdump -s 0`")]
    Snapped,
    /// One side's bytes were acknowledged, but none of them is in the capture.
    #[error("only one side's data is there; capture both directions")]
    OneDirection,
    /// The connection was evicted with unfinished exchanges.
    #[error("it was given up for the limit max_connections")]
    TooManyConnections,
    /// The connection was evicted with unfinished exchanges.
    #[error("it was given up for the limit max_buffered_bytes")]
    TooMuchBuffered,
}
