use std::time::Duration;

use kafka08_protocol::Codec;

use super::Partitioner;
use crate::settings::{SettingError, Value, refuse_misspelt};
use crate::{Properties, named_values, settings};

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
        /// none, gzip, snappy, lz4 (from Kafka 0.8.2) or zstd (from 2.1).
        "compression.codec" | "compression.type" codec: Codec = Codec::None,
        /// The size, before compression, at which a partition's batch is full.
        "batch.size" batch_bytes: usize = 256 << 10,
        /// The number of records at which it is full. Unset, only its size counts.
        "batch.num.messages" batch_records: Option<usize> = None,
        /// How long a batch that is not full waits for more records.
        "linger.ms" | "queue.buffering.max.ms" linger: Duration = Duration::ZERO,
        /// The memory for records that are not yet acknowledged. When it is full, sending waits.
        "buffer.memory" memory_bytes: usize = 32 << 20,
        /// Which producer to agree with on a key's partition. Java's: murmur2. Scala's: string,
        /// bytes, string-0.8.1 or bytes-0.8.1. librdkafka's: consistent_random, consistent,
        /// murmur2_random, fnv1a_random, fnv1a or random. With none, a record that has a key must
        /// name its partition. A Scala producer's properties imply string or none.
        "partitioner" | "partitioner.class" partitioner: Partitioner = Partitioner::Murmur2,
        /// With sync, sending a record waits for its result, and returns its failure. The program
        /// checks every result anyway, and does not wait between records.
        "producer.type" producer_type: ProducerType = ProducerType::Async,
        /// How often to look for new partitions.
        "topic.metadata.refresh.interval.ms" | "metadata.max.age.ms" metadata_max_age: Duration = Duration::from_secs(300),
    }
    without_effect {
        /// Keys and values are given as bytes. A Scala producer's serializer implies a partitioner.
        "serializer.class" | "key.serializer.class" | "serializer.encoding",
        /// Keys and values are sent as the bytes that they are given as.
        "key.serializer" | "value.serializer",
        /// Kafka 0.8's requests cannot keep these promises, so asking for one is an error.
        "enable.idempotence" | "enable.gapless.guarantee" | "transactional.id",
        /// The codec applies to every topic.
        "compressed.topics",
        /// The queue is limited by buffer.memory. When it is full, sending waits and drops nothing.
        "queue.buffering.max.messages" | "queue.enqueue.timeout.ms" | "block.on.buffer.full",
        /// A batch that the broker finds too large is halved until it fits.
        "max.request.size",
        /// Each partition has one batch under way, which keeps its order through retries.
        "max.in.flight.requests.per.connection",
        /// Connections and lookups are retried as retry.backoff.ms and connect.timeout.ms say.
        "reconnect.backoff.ms" | "metadata.fetch.timeout.ms",
        /// There are no JMX metrics.
        "metric.reporters" | "metrics.num.samples" | "metrics.sample.window.ms",
    }
    adjusted_by { adjust }
    checked_by { check }
    unknown_checked_by { check_unknown }
}

fn check(_: &ProducerConfig, properties: &Properties) -> Result<(), SettingError> {
    let refuse = |key, lack| {
        let problem =
            format!("this producer sends Kafka 0.8's requests, {lack}; remove the setting");
        Err(properties.error(key, problem))
    };
    for key in ["enable.idempotence", "enable.gapless.guarantee"] {
        if properties.flag(key)? == Some(true) {
            return refuse(key, "so a retry can write a record twice, and a failure leaves a gap");
        }
    }
    match properties.get("transactional.id") {
        None | Some("") => Ok(()),
        Some(_) => refuse("transactional.id", "which have no transactions"),
    }
}

fn check_unknown(unknown: &Properties, all: &Properties) -> Result<(), SettingError> {
    let safeguards = ["enable.idempotence", "transactional.id", "partitioner", "partitioner.class"];
    refuse_misspelt(unknown, all, &safeguards)
}

const SCALA_DEFAULT_PARTITIONER: &str = "kafka.producer.DefaultPartitioner";
/// The keys that only the Scala producer has.
const SCALA_KEYS: [&str; 5] = [
    "producer.type",
    "serializer.class",
    "key.serializer.class",
    "compressed.topics",
    "queue.enqueue.timeout.ms",
];

fn adjust(properties: &mut Properties) {
    let (longest, reason) = (i32::MAX.into(), "so that only a failure leads to a lookup");
    let keys = ["topic.metadata.refresh.interval.ms", "metadata.max.age.ms"];
    properties.adjust_number(&keys, reason, |millis| (millis < 0).then_some(longest));
    // Before 0.8.2, any other number was a count of replicas.
    let (keys, reason) =
        (["request.required.acks", "acks"], "which waits for all in-sync replicas");
    properties.adjust(&keys, reason, |text| {
        text.parse::<i32>().ok().filter(|acks| !(-1..=1).contains(acks)).map(|_| "-1".to_owned())
    });
    let unlimited = |millis| (millis == 0).then_some(longest);
    properties.adjust_number(&["delivery.timeout.ms"], "as librdkafka's 0 is no limit", unlimited);
    properties.adjust(&["compression.codec"], "as there is none to inherit", |name| {
        name.eq_ignore_ascii_case("inherit").then(|| Codec::None.show())
    });
    properties.raise_to(&["linger.ms", "queue.buffering.max.ms"], 0);
    properties.raise_to(&["request.timeout.ms", "timeout.ms"], 0);
    properties.raise_to(&["batch.size"], 0);
    properties.raise_to(&["buffer.memory"], 1);
    let lowered = |bytes| (bytes > longest).then_some(longest);
    properties.adjust_number(&["buffer.memory"], "the most that works here", lowered);
    imply_partitioner(properties);
}

/// Sets the partitioner that the producer for which these properties were written would use.
fn imply_partitioner(properties: &mut Properties) {
    let class = properties.get("partitioner.class").map(|class| {
        let mut known = Partitioner::None;
        (known.read(class).is_ok().then_some(known), class == SCALA_DEFAULT_PARTITIONER)
    });
    let has_scala_keys = SCALA_KEYS.iter().any(|key| properties.get(key).is_some());
    let implied = match class {
        Some((None, _)) => {
            properties.take(&["partitioner.class"]);
            Partitioner::None
        }
        None | Some((_, true)) if has_scala_keys => scala_default_partitioner(properties),
        _ => return,
    };
    if properties.get("partitioner").is_none() {
        properties.set("partitioner", implied.show());
    }
}

/// The Scala producer's default takes the `hashCode` of the key before it is serialized. Only a
/// string's can be computed from the bytes. A byte array's is its identity.
fn scala_default_partitioner(properties: &Properties) -> Partitioner {
    let serializer = properties.get("key.serializer.class").or(properties.get("serializer.class"));
    let encoding = properties.get("serializer.encoding").unwrap_or("UTF8");
    let is_utf8 = encoding.replace('-', "").eq_ignore_ascii_case("UTF8");
    match serializer {
        Some("kafka.serializer.StringEncoder") if is_utf8 => Partitioner::String,
        _ => Partitioner::None,
    }
}

/// Whether sending a record waits for its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ProducerType {
    /// It returns once the record is queued.
    Async,
    /// It returns once the record is written or has failed.
    Sync,
}

named_values!(ProducerType { Async = "async", Sync = "sync" });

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
