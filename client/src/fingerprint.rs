//! Recognising a record again, to notice a partition that was truncated and written again.

use std::hash::Hasher;

use kafka08_protocol::Message;
use twox_hash::XxHash64;

use crate::Record;

/// A record's offset, and a hash of its key and value.
///
/// After an unclean leader election or a broker's crash, a partition can lose its last records and
/// give their offsets to new ones. A stored fingerprint shows whether an offset still holds the
/// record that was read there: see [`Cluster::check_fingerprints`](crate::Cluster::check_fingerprints).
///
/// The hash is the same in every release and on every platform, so it can be stored. It is xxHash64
/// with seed 0 of the key and then the value, each written as in a message: its length as a
/// big-endian 32-bit integer, which is -1 for null, followed by its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fingerprint {
    offset: i64,
    hash: u64,
}

impl Fingerprint {
    /// Restores a fingerprint from its stored [`offset`](Self::offset) and [`hash`](Self::hash).
    pub fn new(offset: i64, hash: u64) -> Self {
        Self { offset, hash }
    }

    /// The fingerprint of `record`.
    pub fn of(record: &Record<'_>) -> Self {
        Self::of_parts(record.offset, record.key, record.value)
    }

    /// The record's offset.
    pub fn offset(&self) -> i64 {
        self.offset
    }

    /// The hash of the record's key and value.
    pub fn hash(&self) -> u64 {
        self.hash
    }

    /// A hash of a key alone.
    #[doc(hidden)]
    pub fn key_hash(key: Option<&[u8]>) -> u64 {
        Self::of_parts(0, key, None).hash
    }

    pub(crate) fn of_message(message: Message<'_>) -> Self {
        Self::of_parts(message.offset, message.key, message.value)
    }

    /// The fingerprint of a record that is not in a chunk, such as one read back from a file.
    pub fn of_parts(offset: i64, key: Option<&[u8]>, value: Option<&[u8]>) -> Self {
        let mut hasher = XxHash64::with_seed(0);
        for field in [key, value] {
            hasher.write(&field.map_or(-1, |bytes| bytes.len() as i32).to_be_bytes());
            hasher.write(field.unwrap_or_default());
        }
        Self { offset, hash: hasher.finish() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The expected values come from the reference implementation, libxxhash.
    #[test]
    fn the_hash_never_changes() {
        let hash = |key: Option<&str>, value: Option<&str>| {
            Fingerprint::of_parts(7, key.map(str::as_bytes), value.map(str::as_bytes)).hash()
        };
        assert_eq!(hash(None, None), 0x85d1_36ad_b773_c6c9);
        assert_eq!(hash(Some(""), None), 0x87d2_eded_b901_5c1d);
        assert_eq!(hash(None, Some("")), 0xfcf5_5a53_4242_931b);
        assert_eq!(hash(Some("ab"), Some("c")), 0x4dd9_795a_1b20_f867);
        assert_eq!(hash(Some("a"), Some("bc")), 0x28a7_b283_0bb7_ed10);
        assert_eq!(
            hash(Some("key"), Some("a value of more than thirty-two bytes")),
            0x8dee_2854_8156_b40a
        );
    }
}
