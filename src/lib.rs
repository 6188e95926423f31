//! A pure-Rust client for Kafka 0.8, with the receivers of Spark Streaming 1.6.
//!
//! | To | Start at |
//! |---|---|
//! | Take records in batches, with an optional write-ahead log | [`create_stream`] |
//! | Take ranges of offsets in batches, and store the offsets with the results | [`create_direct_stream`], [`create_rdd`] |
//! | Be a member of a consumer group, beside JVM consumers if need be | [`Consumer`] |
//! | Read given partitions and offsets, with no group | [`PartitionReader`] |
//! | Read a set of partitions that changes while it is read | [`client::fetch`] |
//! | Write records | [`Producer`] |
//! | Create topics, and read or set a group's offsets | [`Admin`] |
//! | Plug in a permission system or another transport | [`Hook`] |
//! | See positions, lag and what holds a partition up | [`Monitor`] |
//! | Do without an async runtime | [`blocking`] |
//!
//! Every error converts into [`Error`]. The features `mirror`, `testkit` and `replay` add the modules of
//! those names, `tls` and `scram` add those kinds of security, and `serde` and `arbitrary`
//! implement those crates' traits for requests and responses. Items that the documentation hides are
//! internal, and may change in any release.

mod error;

pub use bytes;
pub use error::Error;
pub use kafka08_client::{
    ClientConfig, Cluster, FetchConfig, Hook, Monitor, NewRecord, PartitionReader, Producer,
    ProducerConfig, Properties, Settings, Stall, Status, TopicPartition,
};
pub use kafka08_consumer::{Admin, Consumer, ConsumerConfig, Subscription, TopicFilter};
#[cfg(feature = "mirror")]
pub use kafka08_mirror as mirror;
pub use kafka08_receiver::{
    DirectConfig, DirectStream, KafkaInputStream, OffsetRange, Receiver, ReceiverConfig,
    StorageLevel, create_direct_stream, create_direct_stream_from, create_rdd, create_stream,
    create_stream_with,
};
#[cfg(feature = "testkit")]
pub use kafka08_testkit as testkit;

/// Talking to brokers: connections, security, metadata, fetching and producing.
pub mod client {
    pub use kafka08_client::{
        Acks, Address, AddressError, AddressMap, Chunk, ClientConfig, Cluster, Delivered, Delivery,
        Divergence, Error, FailedRecord, FetchConfig, Fingerprint, FingerprintCheck, Gap, Header,
        Headers, Hook, IsolationLevel, Loss, LossCause, Metadata, Monitor, NewRecord, OAuthConfig,
        OnGap, Operation, OwnedHeaders, ParseError, PartitionReader, PartitionStatus, Partitioner,
        Producer, ProducerConfig, ProducerType, Properties, Record, Remedy, Resource, RetryPolicy,
        SaslMechanism, Secret, SecurityConfig, SecurityProtocol, Settings, Stall, Start, Status,
        Timestamp, TimestampKind, TlsConfig, TopicPartition, blocking, hook,
    };

    /// Reading a set of partitions that changes while it is read.
    pub mod fetch {
        pub use kafka08_client::fetch::{FetchConfig, FetchEvent, Fetcher, OnGap, PartitionStream};
    }

    /// Typed settings that can also be filled from Kafka's and Spark's own property names.
    pub mod settings {
        pub use kafka08_client::settings::{
            Description, Properties, Secret, SettingError, Settings,
        };
    }

    /// What every check of a copy reports, whether the copy is in files or on another cluster.
    pub mod verify {
        pub use kafka08_client::verify::{Finding, FindingKind, Report, Tally};
    }
}

/// The Kafka 0.8 wire protocol: API keys 0 to 10 in both directions, and message sets. It does no I/O.
pub mod protocol {
    #[cfg(feature = "serde")]
    pub use kafka08_protocol::Lossless;
    pub use kafka08_protocol::{
        ApiKey, BatchHeader, Call, Codec, Cursor, DecodeError, DecodeErrorKind, DecompressError,
        EncodeError, ErrorCode, Extent, Iter, Limits, Message, MessageError, MessageErrorKind,
        MessageSet, MessageSetBuilder, Messages, ProducerSequence, RawEntry, Request,
        RequestHeader, Response, UnknownCodec, Unpacker, api, frame_len, split_frame,
    };
}

/// A consumer that shares ZooKeeper groups with JVM consumers, and the administration of topics and
/// groups.
pub mod consumer {
    pub use kafka08_consumer::{
        Admin, Checkpoint, Claim, Consumer, ConsumerConfig, DrainTarget, Error, FoundOffsets,
        GroupDescription, GroupMember, GroupPartition, GroupProblem, Lease, LeasedChunk,
        MessageStream, NewTopic, NodeAcl, OffsetFile, OffsetFileError, OffsetPlan, OffsetReset,
        OffsetStorage, PartitionReplicas, RebalanceEvent, RebalanceEvents, ResumeToken, Rewind,
        Start, StartError, Strategy, Subscription, TopicDescription, TopicFilter, UnfinishedLog,
        ZooKeeperConfig,
    };
}

/// The files of a reliable receiver's log: their errors, and the file system under them.
pub mod wal {
    pub use kafka08_wal::{Access, Damage, Error, File, FileSystem, Lock, Position, Trim};
}

/// The receivers and the direct stream, with the sink that writes their batches to files.
pub mod receiver {
    pub use kafka08_archive::FileSink;
    pub use kafka08_receiver::{
        BackPressureConfig, BadRecord, Batch, BatchId, Block, BlockId, BlockStore, Chunks,
        DirectBatch, DirectBuilder, DirectConfig, DirectStream, Error, Field, KafkaInputStream,
        OffsetRange, Ranges, RateEstimator, Receiver, ReceiverConfig, ReceiverHandle, ReceiverKind,
        Record, RecordError, Records, Sink, Source, StorageLevel, Topics, blocking,
        create_direct_stream, create_direct_stream_from, create_rdd, create_stream,
        create_stream_with, decode, store,
    };

    /// Records in files: writing them, reading them in order, and checking them against a cluster.
    pub mod archive {
        #[cfg(feature = "manifest")]
        pub use kafka08_archive::Manifest;
        #[cfg(feature = "parquet")]
        pub use kafka08_archive::ParquetCodec;
        pub use kafka08_archive::{
            Compression, DivergedPartition, Error, FileSink, GzipLevel, InOrder, Reconciler,
            Reconciliation, Span, StoredRecord, Verifier, Written,
        };
    }
}

/// Kafka 0.8 exchanges and records out of packet captures and brokers' files.
#[cfg(feature = "replay")]
pub mod replay {
    pub use kafka08_replay::{
        Batch, Client, Clients, Damage, Error, Exchange, Log, Logs, MissingTraffic, Options,
        Replay, Reply, RequestKind, Salvage, Salvaged, Skip, Summary, TopicUse,
    };
}

/// The consumer, the receiver and the producer, for programs without an async runtime.
///
/// They start the threads that they need. Within an async runtime their methods panic.
pub mod blocking {
    pub use kafka08_client::blocking::{Producer, block_on};
    pub use kafka08_consumer::blocking::{Consumer, MessageStream};
    pub use kafka08_receiver::blocking::{Batch, DirectBatch, DirectStream, Receiver};
}

/// Compiles the examples of the manual. The program turns these features on for `cargo test`.
#[cfg(all(doctest, feature = "mirror", feature = "replay", feature = "testkit"))]
mod manual {
    macro_rules! pages {
        ($($page:ident),+) => {$(
            #[doc = include_str!(concat!("../docs/", stringify!($page), ".md"))]
            mod $page {}
        )+};
    }

    #[doc = include_str!("../README.md")]
    mod readme {}
    pages!(consumer, embedding, mirror, operating, producer, receivers, security, testing);
}
