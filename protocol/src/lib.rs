//! The Kafka 0.8 wire protocol: bytes to values and back.
