//! The Kafka receivers of Spark Streaming 1.6, with block stores and a write-ahead log.

pub mod json_lines;
