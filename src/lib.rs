//! A pure-Rust client for Kafka 0.8, with the receivers of Spark Streaming 1.6.
