//! Clusters to test against, and the JVM clients and kcat to compare with.
//!
//! Nothing here uses our client or consumer, so their mistakes cannot cancel out. Every function
//! panics on failure, with a message meant for whoever reads the test's output.

#![expect(missing_docs, reason = "only the tests use it, and what is not obvious is documented")]

pub mod jvm;
pub mod kafka4;
pub mod newer;
pub mod s3;
pub mod spark;
pub mod synthetic;

mod cluster;
mod java;
mod metadata;
mod process;
mod runner;
mod server;
mod servers;
mod version;
mod wait;
mod watchdog;
mod znodes;

pub use cluster::{Cluster, MESSAGE_MAX_BYTES};
pub use kafka4::Kafka4;
pub use process::{Process, Signal};
pub use runner::{run, run_within, seeds_or};
pub use servers::{Builder, Servers};
pub use version::Version;
pub use wait::{wait_for, wait_until};
pub use znodes::Znodes;

/// The codecs of Kafka 0.8.2, as every producer's settings spell them.
pub const CODECS: [&str; 4] = ["none", "gzip", "snappy", "lz4"];
