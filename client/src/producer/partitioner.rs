use crate::named_values;

/// How a key picks its partition. Each variant agrees with one of the JVM's producers, or with
/// one of librdkafka's partitioners. Unless it says otherwise, it spreads the records with no key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Partitioner {
    /// The Java producer of 0.8.2 and later, and librdkafka's `murmur2_random`.
    Murmur2,
    /// The Scala producer of 0.8.2, with `DefaultPartitioner` and string keys.
    String,
    /// The Scala producer of 0.8.2, with `ByteArrayPartitioner`.
    Bytes,
    /// As [`String`](Self::String) in 0.8.0 and 0.8.1, which differ for negative hashes.
    String081,
    /// As [`Bytes`](Self::Bytes) in 0.8.0 and 0.8.1.
    Bytes081,
    /// librdkafka's and kcat's default: the key's CRC-32. An empty key counts as none.
    ConsistentRandom,
    /// librdkafka's `consistent`: the key's CRC-32. No key counts as an empty one.
    Consistent,
    /// librdkafka's `fnv1a_random`: the key's FNV-1a hash.
    Fnv1aRandom,
    /// librdkafka's `fnv1a`: the same, but no key counts as an empty one.
    Fnv1a,
    /// librdkafka's `random`: the key is ignored.
    Random,
    /// No partitioner. In a topic with several partitions, a record that has a key is refused unless
    /// it names its partition. Properties give this if they imply one that cannot be reproduced.
    None,
}

named_values!(Partitioner {
    Murmur2 = "murmur2" | "murmur2_random" | "org.apache.kafka.clients.producer.internals.defaultpartitioner",
    String = "string" | "kafka.producer.defaultpartitioner",
    Bytes = "bytes" | "kafka.producer.bytearraypartitioner",
    String081 = "string-0.8.1",
    Bytes081 = "bytes-0.8.1",
    ConsistentRandom = "consistent_random",
    Consistent = "consistent",
    Fnv1aRandom = "fnv1a_random",
    Fnv1a = "fnv1a",
    Random = "random",
    None = "none",
});

impl Partitioner {
    /// The partition of `key` in a topic that has `count` partitions, or -1 if there is no
    /// partitioner to choose one.
    pub fn partition(self, key: &[u8], count: usize) -> i32 {
        let masked = |hash: i32| hash & i32::MAX;
        let magnitude = |hash: i32| hash.checked_abs().unwrap_or(0);
        let string_hash = || java_string_hash(&String::from_utf8_lossy(key));
        let bytes_hash = || java_hash(1, key.iter().map(|&byte| i32::from(byte as i8)));
        let hash = match self {
            Self::Murmur2 => masked(murmur2(key)),
            Self::String => magnitude(string_hash()),
            Self::Bytes => magnitude(bytes_hash()),
            Self::String081 => masked(string_hash()),
            Self::Bytes081 => masked(bytes_hash()),
            Self::ConsistentRandom | Self::Consistent => crc32fast::hash(key) as i32,
            Self::Fnv1aRandom | Self::Fnv1a => fnv1a(key).wrapping_abs(),
            Self::Random => fastrand::i32(..),
            Self::None if count > 1 => return -1,
            Self::None => 0,
        };
        (hash as u32 as usize % count.max(1)) as i32
    }

    /// The bytes that decide the partition of a record with `key`, or `None` if any will do.
    pub(super) fn deciding_key(self, key: Option<&[u8]>) -> Option<&[u8]> {
        match self {
            Self::Consistent | Self::Fnv1a => Some(key.unwrap_or_default()),
            Self::ConsistentRandom => key.filter(|key| !key.is_empty()),
            Self::Random => None,
            _ => key,
        }
    }
}

/// Java's `String.hashCode`, on which the JVM's choices of partitions and coordinators rest.
pub fn java_string_hash(text: &str) -> i32 {
    java_hash(0, text.encode_utf16().map(i32::from))
}

fn java_hash(seed: i32, units: impl Iterator<Item = i32>) -> i32 {
    units.fold(seed, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit))
}

fn fnv1a(key: &[u8]) -> i32 {
    let step = |hash: u32, &byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    key.iter().fold(0x811c_9dc5, step) as i32
}

fn murmur2(key: &[u8]) -> i32 {
    const SEED: u32 = 0x9747_b28c;
    const M: u32 = 0x5bd1_e995;
    let (words, tail) = key.as_chunks();
    let mut hash = words.iter().fold(SEED ^ key.len() as u32, |hash, &word| {
        let word = u32::from_le_bytes(word).wrapping_mul(M);
        hash.wrapping_mul(M) ^ (word ^ (word >> 24)).wrapping_mul(M)
    });
    if !tail.is_empty() {
        let tail = tail.iter().rfold(0, |word, &byte| word << 8 | u32::from(byte));
        hash = (hash ^ tail).wrapping_mul(M);
    }
    hash = (hash ^ (hash >> 13)).wrapping_mul(M);
    (hash ^ (hash >> 15)) as i32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_go_where_kafkas_own_partitioners_put_them() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/partitioners.jsonl");
        let table = std::fs::read_to_string(path).unwrap();
        assert!(table.lines().count() > 100);
        for line in table.lines() {
            let row: serde_json::Value = serde_json::from_str(line).unwrap();
            let key = row["key"].as_str().unwrap().as_bytes();
            let count = row["partitions"].as_u64().unwrap() as usize;
            assert_eq!(row["string_hash"], Partitioner::String.partition(key, count), "{line}");
            assert_eq!(row["bytes_hash"], Partitioner::Bytes.partition(key, count), "{line}");
            assert_eq!(row["murmur2"], Partitioner::Murmur2.partition(key, count), "{line}");
        }
    }

    #[test]
    fn kafka_0_8_1_masks_a_negative_hash() {
        assert_eq!(Partitioner::String081.partition(b"foobar", 10), 5);
        assert_eq!(Partitioner::Bytes081.partition(b"foobar", 10), 6);
    }
}
