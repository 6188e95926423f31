//! The names of batches and blocks.

use std::str::FromStr;
use std::time::{Duration, SystemTime};

use kafka08_client::ParseError;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// Names one log, or one run of the plain receiver. Sources sort by their time of creation, and so
/// do the 20 hex digits that they print as.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display,
)]
#[display("{created_ms:012x}{nonce:08x}")]
pub struct Source {
    pub(crate) created_ms: u64,
    pub(crate) nonce: u32,
}

/// Names a batch. It prints as the source, a dash and 12 digits, and parses from that. To serde it is
/// that string.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display)]
#[display("{source}-{sequence:012}")]
#[non_exhaustive]
pub struct BatchId {
    /// The log or run that it comes from.
    pub source: Source,
    /// Its number there, from 0.
    pub sequence: u64,
}

/// Names a block. It prints as the source, a dash and 12 digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display)]
#[display("{source}-{sequence:012}")]
#[non_exhaustive]
pub struct BlockId {
    /// The log or run that it comes from.
    pub source: Source,
    /// Its number there, from 0.
    pub sequence: u64,
}

impl Source {
    pub(crate) fn new() -> Self {
        // Not the thread's generator, which an application may have seeded.
        let nonce = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ()) as u32;
        Self { created_ms: now_ms(), nonce }
    }
}

impl FromStr for BatchId {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (source, sequence) = text.split_once('-')?;
            let source = u128::from_str_radix(source, 16).ok()?;
            let source = Source { created_ms: (source >> 32) as u64, nonce: source as u32 };
            Some(Self { source, sequence: sequence.parse().ok()? })
        };
        // Only the printed form, so that an id that was cut short is not taken for another.
        let id = parse().filter(|id| id.to_string() == text);
        id.ok_or_else(|| {
            ParseError::new(text, "a batch id, which is 20 hex digits, a dash and 12 digits")
        })
    }
}

impl Serialize for BatchId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for BatchId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

/// Milliseconds since the epoch.
pub(crate) fn now_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or(Duration::ZERO).as_millis() as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_id_is_read_back_from_its_printed_form_and_from_no_other() {
        let id = BatchId { source: Source { created_ms: 0x19a, nonce: 7 }, sequence: 42 };
        let text = "00000000019a00000007-000000000042";
        assert_eq!(text.parse(), Ok(id));
        assert_eq!(serde_json::to_value(id).unwrap(), text);
        assert_eq!(serde_json::from_value::<BatchId>(text.into()).unwrap(), id);
        for bad in ["", "-", &text[1..], &text[..32], &format!("{text}.jsonl"), &format!("+{text}")]
        {
            assert!(bad.parse::<BatchId>().is_err(), "{bad}");
        }
    }
}
