//! Kafka 0.8.2.2 brokers and their controller. Only `connection` touches a socket or waits.

mod cluster;
pub(crate) mod connection;
mod handler;
mod intercept;
mod log;

pub(crate) use cluster::{Cluster, Settings};
pub(crate) use intercept::Interceptor;
pub use intercept::{Fault, Matcher};
pub(crate) use log::{Log, OutOfOrder};
