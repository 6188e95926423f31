//! Ranges of offsets, and their forms as text.

use std::ops::Range;
use std::str::FromStr;
use std::sync::Arc;

use kafka08_client::{ParseError, TopicPartition};
use serde::{Deserialize, Serialize};

/// The offsets of one partition from `from_offset` up to, and not including, `until_offset`.
///
/// It prints as `clicks/0:5..10`. It is parsed from that, or from what Spark prints:
/// `OffsetRange(topic: 'clicks', partition: 0, range: [5 -> 10])`. To serde it is a struct of its
/// four fields.
#[derive(
    Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, derive_more::Display,
)]
#[display("{topic}/{partition}:{from_offset}..{until_offset}")]
#[serde(try_from = "Fields")]
pub struct OffsetRange {
    /// The topic.
    pub topic: Arc<str>,
    /// The partition's number, from 0.
    pub partition: i32,
    /// The first offset.
    pub from_offset: i64,
    /// The offset after the last. This is the one to store, and to start from in the next run.
    pub until_offset: i64,
}

#[derive(Deserialize)]
#[serde(rename = "OffsetRange")]
struct Fields {
    topic: String,
    partition: i32,
    from_offset: i64,
    until_offset: i64,
}

impl OffsetRange {
    /// Names a range. It is checked against the partition when it is used.
    pub fn new(topic: impl Into<Arc<str>>, partition: i32, offsets: Range<i64>) -> Self {
        let Range { start: from_offset, end: until_offset } = offsets;
        Self { topic: topic.into(), partition, from_offset, until_offset }
    }

    /// Its topic and partition together.
    pub fn topic_partition(&self) -> TopicPartition {
        TopicPartition::new(self.topic.clone(), self.partition)
    }

    /// `from_offset..until_offset`.
    pub fn offsets(&self) -> Range<i64> {
        self.from_offset..self.until_offset
    }

    /// How many offsets it has. After compaction it has fewer records than that.
    pub fn count(&self) -> u64 {
        self.until_offset.saturating_sub(self.from_offset).try_into().unwrap_or(0)
    }

    /// Whether it has no offsets.
    pub fn is_empty(&self) -> bool {
        self.count() == 0
    }

    pub(super) fn of(partition: &TopicPartition, offsets: Range<i64>) -> Self {
        Self::new(partition.topic.clone(), partition.partition, offsets)
    }

    fn checked(self) -> Result<Self, ParseError> {
        let problem = if self.topic.is_empty() {
            "it has no topic"
        } else if self.partition < 0 || self.from_offset < 0 {
            "partitions and offsets count from 0"
        } else if self.from_offset > self.until_offset {
            "it ends before it starts"
        } else {
            return Ok(self);
        };
        Err(ParseError::new(&self.to_string(), format_args!("a range of offsets: {problem}")))
    }
}

impl FromStr for OffsetRange {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = |text| {
            let [topic, partition, from, until] = split_sparks(text).or_else(|| split_own(text))?;
            Some(Self::new(topic, partition.parse().ok()?, from.parse().ok()?..until.parse().ok()?))
        };
        let expected =
            "a range of offsets: expected TOPIC/PARTITION:FROM..UNTIL, as in clicks/0:5..10";
        let refuse = || ParseError::new(text, expected);
        parse(text.trim_start_matches('\u{feff}').trim()).ok_or_else(refuse)?.checked()
    }
}

fn split_own(text: &str) -> Option<[&str; 4]> {
    let (topic, rest) = text.split_once('/')?;
    let (partition, offsets) = rest.split_once(':')?;
    let (from, until) = offsets.split_once("..")?;
    Some([topic, partition, from, until].map(str::trim))
}

fn split_sparks(text: &str) -> Option<[&str; 4]> {
    let fields = text.strip_prefix("OffsetRange(topic: '")?.strip_suffix("])")?;
    let (topic, rest) = fields.split_once("', partition: ")?;
    let (partition, offsets) = rest.split_once(", range: [")?;
    let (from, until) = offsets.split_once(" -> ")?;
    Some([topic, partition, from, until])
}

impl TryFrom<Fields> for OffsetRange {
    type Error = ParseError;

    fn try_from(fields: Fields) -> Result<Self, Self::Error> {
        Self::new(fields.topic, fields.partition, fields.from_offset..fields.until_offset).checked()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_is_read_back_from_text_from_sparks_text_and_from_json() {
        let range = OffsetRange::new("a.b-c", 3, 5..i64::MAX);
        assert_eq!(range.to_string(), "a.b-c/3:5..9223372036854775807");
        for text in [
            "a.b-c/3:5..9223372036854775807",
            "\u{feff} a.b-c/3: 5..9223372036854775807\r\n",
            "OffsetRange(topic: 'a.b-c', partition: 3, range: [5 -> 9223372036854775807])",
        ] {
            assert_eq!(text.parse(), Ok(range.clone()));
        }
        let json =
            r#"{"topic":"a.b-c","partition":3,"from_offset":5,"until_offset":9223372036854775807}"#;
        assert_eq!(serde_json::to_string(&range).unwrap(), json);
        assert_eq!(serde_json::from_str::<OffsetRange>(json).unwrap(), range);
    }

    #[test]
    fn what_is_no_range_is_refused_with_the_cause() {
        for (text, cause) in [
            ("", "expected TOPIC"),
            ("t/0", "expected TOPIC"),
            ("t/0:1..=2", "expected TOPIC"),
            ("t/0:1..2,t/1:1..2", "expected TOPIC"),
            ("t/0:0..9223372036854775808", "expected TOPIC"),
            ("/0:1..2", "no topic"),
            ("t/-1:1..2", "count from 0"),
            ("t/0:-2..2", "count from 0"),
            ("t/0:2..1", "ends before it starts"),
        ] {
            let error = text.parse::<OffsetRange>().unwrap_err().to_string();
            assert!(error.contains(cause), "{text}: {error}");
        }
        let inverted = r#"{"topic":"t","partition":0,"from_offset":2,"until_offset":1}"#;
        assert!(serde_json::from_str::<OffsetRange>(inverted).is_err());
    }
}
