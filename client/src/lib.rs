//! Talking to Kafka 0.8 brokers: connections, metadata, fetching and producing.
//!
//! A [`Cluster`] holds the brokers' addresses and the shared connections. The [`PartitionReader`]
//! uses it to read given partitions with no group, and the [`Producer`] to write. [`fetch`] reads a
//! set of partitions that changes. Every connection is opened through the [`Hook`], and failures
//! are retried as [`retry`] describes.

mod address;
pub mod blocking;
mod chunk;
mod cluster;
mod config;
mod connection;
mod error;
pub mod fetch;
mod fingerprint;
pub mod hook;
mod hook_panic;
mod loss;
mod metadata;
mod partition;
mod producer;
mod reader;
mod remedy;
mod resource;
pub mod retry;
#[doc(hidden)]
pub mod runtime;
mod security;
pub mod settings;
pub mod shutdown;
mod status;
pub mod verify;

pub use self::settings::{Properties, Secret, Settings};
pub use address::{Address, AddressError, AddressMap};
pub use chunk::{Chunk, Record};
pub use cluster::{Cluster, FingerprintCheck};
#[doc(hidden)]
pub use cluster::{Committed, CoordinatedGroup, CoordinatedMember, Preview, TopicRequest};
pub use config::ClientConfig;
pub use error::Error;
#[doc(inline)]
pub use fetch::{FetchConfig, IsolationLevel, OnGap};
pub use fingerprint::Fingerprint;
pub use hook::Hook;
pub use kafka08_protocol::{Header, Headers, OwnedHeaders, Timestamp, TimestampKind};
pub use kafka08_settings::{ParseError, named_values, settings};
pub use loss::{Divergence, Gap, Loss, LossCause};
pub use metadata::Metadata;
pub use partition::TopicPartition;
pub use producer::{
    Acks, Delivered, Delivery, FailedRecord, NewRecord, Partitioner, Producer, ProducerConfig,
    ProducerType, java_string_hash,
};
pub use reader::{PartitionReader, Start};
pub use remedy::Remedy;
pub use resource::{Operation, Resource};
pub use retry::RetryPolicy;
pub use security::{OAuthConfig, SaslMechanism, SecurityConfig, SecurityProtocol, TlsConfig};
pub use status::{Monitor, PartitionStatus, Stall, Status};
