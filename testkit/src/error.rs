//! What can go wrong when a test sets the sandbox up.

use std::io;

/// A result whose error is this crate's [`Error`].
pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// A call that the sandbox or a proxy could not carry out.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's message explains its fields")]
pub enum Error {
    /// A thread could not be started, a port not opened, or an address not resolved.
    #[error("cannot start serving on loopback: {0}")]
    Io(#[from] io::Error),
    /// A port that the builder was given cannot be used.
    #[error("cannot listen on 127.0.0.1:{port}: {cause}")]
    Port { port: usize, cause: io::Error },
    /// The builder was given no brokers, or all of them are stopped.
    #[error("no broker is running; the sandbox needs at least one for this")]
    NoBrokers,
    #[error("there is no broker {broker}; the sandbox has {brokers}, numbered from 0")]
    UnknownBroker { broker: i32, brokers: usize },
    #[error("broker {broker} is stopped; restart it first")]
    BrokerStopped { broker: i32 },
    #[error("{topic:?} is not a topic name; use 1 to 255 ASCII letters, digits, '.', '_' or '-'")]
    InvalidTopicName { topic: String },
    /// A topic was to be given fewer than one partition.
    #[error("cannot give topic {topic} {count} partitions; ask for 1 or more")]
    PartitionCount { topic: String, count: i32 },
    #[error("topic {topic} already exists")]
    TopicExists { topic: String },
    #[error("there is no topic {topic}; create it first")]
    UnknownTopic { topic: String },
    #[error("topic {topic} has no partition {partition}")]
    UnknownPartition { topic: String, partition: i32 },
    /// A recording names a partition that no real topic has.
    #[error("cannot load partition {partition} of topic {topic}: that number is out of range")]
    UnloadablePartition { topic: String, partition: i32 },
    /// A raw message set has an offset below the log's next one. None of it was appended.
    #[error("cannot append offset {offset} to {topic}/{partition}: the next one is {next_offset}")]
    OffsetOrder { topic: String, partition: i32, offset: i64, next_offset: i64 },
    /// A record is too large for a message.
    #[error(transparent)]
    Encode(#[from] kafka08_protocol::EncodeError),
    /// ZooKeeper refuses the operation.
    #[error("znode {path}: {reason}")]
    Znode { path: String, reason: String },
    #[error("no client has ZooKeeper session {session:#x}; to end a broker's, stop the broker")]
    UnknownSession { session: i64 },
}

impl Error {
    pub(crate) fn znode(path: &str, reason: impl ToString) -> Self {
        Self::Znode { path: path.to_owned(), reason: reason.to_string() }
    }
}
