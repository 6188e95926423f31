//! A Kafka 0.8 consumer that shares ZooKeeper groups with JVM consumers.
