//! Kafka 0.8 brokers and a ZooKeeper in the process, for tests.
