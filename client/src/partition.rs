use std::str::FromStr;
use std::sync::Arc;

use kafka08_settings::ParseError;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// One partition of one topic. Cheap to clone.
///
/// It prints as `TOPIC/NUMBER`, and parses from that. To serde it is that string, so it can be the key
/// of a JSON object.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, derive_more::Display)]
#[display("{}/{partition}", topic.escape_debug())]
pub struct TopicPartition {
    /// The topic.
    pub topic: Arc<str>,
    /// The partition's number, from 0.
    pub partition: i32,
}

impl TopicPartition {
    /// Names a partition.
    pub fn new(topic: impl Into<Arc<str>>, partition: i32) -> Self {
        Self { topic: topic.into(), partition }
    }
}

impl FromStr for TopicPartition {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (topic, number) = text.rsplit_once('/').filter(|(topic, _)| !topic.is_empty())?;
            Some(Self::new(topic, number.parse().ok().filter(|&number| number >= 0)?))
        };
        let problem = "a partition; write the topic, a slash and its number, such as clicks/0";
        parse().ok_or_else(|| ParseError::new(text, problem))
    }
}

impl Serialize for TopicPartition {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{}/{}", self.topic, self.partition))
    }
}

impl<'de> Deserialize<'de> for TopicPartition {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn a_partition_is_read_back_from_text_and_from_the_key_of_a_json_object() {
        let partition = TopicPartition::new("web-1.clicks", 12);
        assert_eq!(partition.to_string().parse(), Ok(partition.clone()));
        let (offsets, json) = (BTreeMap::from([(partition, 5)]), r#"{"web-1.clicks/12":5}"#);
        assert_eq!(serde_json::to_string(&offsets).unwrap(), json);
        assert_eq!(serde_json::from_str::<BTreeMap<_, _>>(json).unwrap(), offsets);
        for bad in ["clicks", "clicks/", "/0", "clicks/-1", "clicks/2147483648"] {
            assert!(bad.parse::<TopicPartition>().is_err(), "{bad}");
        }
    }
}
