//! Connections, metadata, fetching and producing for Kafka 0.8 brokers.
