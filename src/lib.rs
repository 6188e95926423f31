//! A pure-Rust client for Kafka 0.8, with the receivers of Spark Streaming 1.6.

pub use kafka08_client as client;
pub use kafka08_consumer as consumer;
pub use kafka08_protocol as protocol;
pub use kafka08_receiver as receiver;
pub use kafka08_receiver::{create_stream, create_stream_with};
#[cfg(feature = "replay")]
pub use kafka08_replay as replay;
#[cfg(feature = "testkit")]
pub use kafka08_testkit as testkit;
pub use kafka08_wal as wal;
