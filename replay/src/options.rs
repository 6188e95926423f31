//! A replay's filters and memory limits.

use kafka08_protocol::Limits;

/// What a [`Replay`](crate::Replay) looks at, and how much it may hold.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Options {
    /// Only connections with one of these ports at either end. Empty, the default, means all.
    pub ports: Vec<u16>,
    /// The codec's limits.
    pub limits: Limits,
    /// How many TCP connections are tracked at once. Above this, the longest-idle ones are dropped,
    /// and are picked up again in mid-stream if they continue. Default 32,768.
    pub max_connections: usize,
    /// The limit on buffered bytes over all connections: unfinished frames, out-of-order packets,
    /// and requests that await a reply. Above it, the connections that buffer the most are dropped.
    /// Default 256 MiB.
    pub max_buffered_bytes: usize,
    /// The limit on the memory for the list of [`Clients`](crate::Clients). Above it, reading stops
    /// with an error. Default 64 MiB, which holds about 40,000 clients or 350,000 of their topics.
    pub max_client_bytes: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            ports: Vec::new(),
            limits: Limits::default(),
            max_connections: 32_768,
            max_buffered_bytes: 256 << 20,
            max_client_bytes: 64 << 20,
        }
    }
}
