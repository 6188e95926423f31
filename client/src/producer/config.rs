use std::time::Duration;

use kafka08_protocol::Codec;

use super::Partitioner;
use crate::{named_values, settings};

settings! {
    /// How to write records.
    pub struct ProducerConfig {
        /// Who must have a record before it counts as written: all in-sync replicas (-1), the
        /// leader (1), or nobody (0).
        "request.required.acks" | "acks" acks: Acks = Acks::All,
        /// How long a leader waits for its replicas.
        "request.timeout.ms" | "timeout.ms" request_timeout: Duration = Duration::from_secs(10),
        /// How long a record is retried before it fails. A retry can write it twice.
        "delivery.timeout.ms" delivery_timeout: Duration = Duration::from_secs(30),
        /// How often a record is retried within that time. Unset, there is no limit.
        "message.send.max.retries" | "retries" max_retries: Option<usize> = None,
        /// none, gzip, snappy, or from Kafka 0.8.2, lz4.
        "compression.codec" | "compression.type" codec: Codec = Codec::None,
        /// The size, before compression, at which a partition's batch is full.
        "batch.size" batch_bytes: usize = 256 << 10,
        /// The number of records at which it is full. Unset, only its size counts.
        "batch.num.messages" batch_records: Option<usize> = None,
        /// How long a batch that is not full waits for more records.
        "linger.ms" | "queue.buffering.max.ms" linger: Duration = Duration::ZERO,
        /// The memory for records that are not yet acknowledged. When it is full, sending waits.
        "buffer.memory" memory_bytes: usize = 32 << 20,
        /// Which JVM producer to agree with on a key's partition: murmur2, string, bytes,
        /// string-0.8.1 or bytes-0.8.1.
        "partitioner" | "partitioner.class" partitioner: Partitioner = Partitioner::Murmur2,
        /// How often to look for new partitions.
        "topic.metadata.refresh.interval.ms" | "metadata.max.age.ms" metadata_max_age: Duration = Duration::from_secs(300),
    }
}

/// Who must have a record before it counts as written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Acks {
    /// Nobody. Records can be lost with no error, and their offsets are unknown.
    None = 0,
    /// The leader. Records are lost if it dies before its replicas have them.
    Leader = 1,
    /// Every replica that is in sync.
    All = -1,
}

named_values!(Acks { All = "-1" | "all", Leader = "1", None = "0" });
