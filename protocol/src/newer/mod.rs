//! The few requests and formats of releases after Kafka 0.8 that this project needs.
//!
//! A client can encode these requests and decode their responses. [`Request::decode`] and
//! [`Request::exists`] know only those of Kafka 0.8.
//!
//! The feature `record-batches` adds what a mirror needs: the module `api`, `RecordBatchBuilder`
//! and `read_batches`.
//!
//! [`Request::decode`]: crate::Request::decode
//! [`Request::exists`]: crate::Request::exists

#[cfg(feature = "record-batches")]
pub mod api;
mod api_versions;
mod fetch;
mod negotiation;
mod sasl;

pub use api_versions::*;
pub use fetch::*;
pub use negotiation::*;
pub use sasl::*;
