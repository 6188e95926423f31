//! What a member reads, and how it tells its peers.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::layout::{check_name, parse_json};
use crate::{Error, Result, TopicFilter};

/// Far above any real member's, and low enough that a peer's node cannot exhaust our memory.
const MAX_STREAMS: usize = 10_000;

/// The topics that a member reads, and in how many streams. A partition is read by one stream.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Subscription {
    /// Named topics, each with so many streams of its own, in the order of those streams.
    Topics(Vec<(String, usize)>),
    /// The topics that a filter allows, sharing so many streams.
    Filter(TopicFilter, usize),
}

/// A member's node under `ids`.
#[derive(Deserialize, Serialize)]
struct Registration {
    #[serde(skip_deserializing)]
    version: u8,
    subscription: BTreeMap<String, usize>,
    pattern: String,
    /// A string, because the JVM reads every JSON number as 32 bits.
    #[serde(skip_deserializing)]
    timestamp: String,
}

const WHITE_LIST: &str = "white_list";
const BLACK_LIST: &str = "black_list";

impl Subscription {
    /// Named topics, each with its number of streams. If a topic is named twice, its last number
    /// counts.
    pub fn topics<T: Into<String>>(topics: impl IntoIterator<Item = (T, usize)>) -> Self {
        let given = Vec::from_iter(topics.into_iter().map(|(topic, count)| (topic.into(), count)));
        let mut counts = BTreeMap::from_iter(given.iter().cloned());
        Self::Topics(given.iter().filter_map(|(topic, _)| counts.remove_entry(topic)).collect())
    }

    /// The topics that it names. A filter names none.
    pub fn topic_names(&self) -> impl Iterator<Item = &str> {
        let named = match self {
            Self::Topics(topics) => &topics[..],
            Self::Filter(..) => &[],
        };
        named.iter().map(|(topic, _)| topic.as_str())
    }

    /// Whether a member with this subscription reads `topic`.
    pub fn includes(&self, topic: &str, exclude_internal: bool) -> bool {
        match self {
            Self::Topics(_) => self.topic_names().any(|name| name == topic),
            Self::Filter(filter, _) => filter.allows(topic, exclude_internal),
        }
    }

    /// The same, with only those of its named topics that `keeps` accepts.
    pub(crate) fn only(&self, keeps: impl Fn(&str) -> bool) -> Self {
        let mut kept = self.clone();
        if let Self::Topics(topics) = &mut kept {
            topics.retain(|(topic, _)| keeps(topic));
        }
        kept
    }

    /// The topic of each stream, in order; `None` for the streams of a filter.
    pub(crate) fn stream_topics(&self) -> Vec<Option<&str>> {
        match self {
            Self::Topics(topics) => topics
                .iter()
                .flat_map(|(topic, count)| std::iter::repeat_n(Some(topic.as_str()), *count))
                .collect(),
            Self::Filter(_, count) => vec![None; *count],
        }
    }

    /// The topics, each with its number of streams, given those that exist.
    pub(crate) fn resolve(
        &self,
        existing: &[String],
        exclude_internal: bool,
    ) -> BTreeMap<String, usize> {
        match self {
            Self::Topics(topics) => topics.iter().cloned().collect(),
            Self::Filter(filter, count) => existing
                .iter()
                .filter(|topic| filter.allows(topic, exclude_internal))
                .map(|topic| (topic.clone(), *count))
                .collect(),
        }
    }

    pub(crate) fn is_filter(&self) -> bool {
        matches!(self, Self::Filter(..))
    }

    /// Checks our own subscription: one bad registration stops every JVM member of the group.
    pub(crate) fn validate(&self) -> Result<()> {
        if let Self::Topics(topics) = self {
            if topics.is_empty() {
                return Err(Error::Invalid("a subscription needs a topic".to_owned()));
            }
            self.topic_names().try_for_each(check_name).map_err(Error::Invalid)?;
        }
        check_counts(&self.parts(false).1).map_err(Error::Invalid)
    }

    pub(crate) fn to_registration(&self, timestamp_ms: u128, exclude_internal: bool) -> Vec<u8> {
        let (pattern, subscription) = self.parts(exclude_internal);
        let (pattern, timestamp) = (pattern.to_owned(), timestamp_ms.to_string());
        serde_json::to_vec(&Registration { version: 1, subscription, pattern, timestamp })
            .expect("strings and numbers always serialize")
    }

    pub(crate) fn from_registration(path: &str, data: &[u8]) -> Result<Self> {
        let Registration { subscription, pattern, .. } = parse_json(path, data)?;
        check_counts(&subscription).map_err(|reason| Error::bad_node(path, reason))?;
        let new_filter = match &*pattern {
            WHITE_LIST => TopicFilter::include,
            BLACK_LIST => TopicFilter::exclude,
            _ => return Ok(Self::topics(subscription)),
        };
        match Vec::from_iter(subscription).as_slice() {
            [] => Ok(Self::Topics(Vec::new())),
            [(regex, count)] => match new_filter(regex) {
                Ok(mut filter) => {
                    filter.is_registered = true;
                    Ok(Self::Filter(filter, *count))
                }
                Err(error) => Err(Error::bad_node(path, error)),
            },
            _ => Err(Error::bad_node(path, "it has more than one topic filter")),
        }
    }

    fn parts(&self, exclude_internal: bool) -> (&'static str, BTreeMap<String, usize>) {
        match self {
            Self::Topics(topics) => ("static", topics.iter().cloned().collect()),
            Self::Filter(filter, count) => {
                let kind = if filter.includes { WHITE_LIST } else { BLACK_LIST };
                (kind, BTreeMap::from([(filter.pattern_for_peers(exclude_internal), *count)]))
            }
        }
    }
}

fn check_counts(counts: &BTreeMap<String, usize>) -> Result<(), String> {
    match counts.iter().find(|(_, count)| !(1..=MAX_STREAMS).contains(count)) {
        Some((name, count)) => {
            Err(format!("{name:?} has {count} streams, and must have from 1 to {MAX_STREAMS}"))
        }
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_registration_has_the_bytes_that_the_jvm_writes() {
        let ours = Subscription::topics([("grouped", 2)]).to_registration(1798191311791, true);
        let jvm = r#"{"version":1,"subscription":{"grouped":2},"pattern":"static","timestamp":"1798191311791"}"#;
        assert_eq!(str::from_utf8(&ours).unwrap(), jvm);
    }

    #[test]
    fn a_peers_filter_is_evaluated_against_the_existing_topics() {
        let node = br#"{ "pattern": "black_list", "subscription": { "a.*,b": 3 }, "more": [1] }"#;
        let existing = ["a1", "b", "c"].map(String::from);
        let topics = Subscription::from_registration("/p", node).unwrap().resolve(&existing, true);
        assert_eq!(topics, BTreeMap::from([("c".to_owned(), 3)]));
    }

    #[test]
    fn peers_find_the_same_topics_as_a_member_that_leaves_out_kafkas_own() {
        let existing = ["__mine", "__remote_log_metadata", "__remote_log_metadata2", "a", "b"]
            .map(String::from);
        let filters = [
            TopicFilter::include(".*"),
            TopicFilter::include("(?i)_.*|A"),
            TopicFilter::exclude("b"),
            TopicFilter::include_except(".*", "b"),
        ];
        for filter in filters {
            let own = Subscription::Filter(filter.unwrap(), 1);
            let registered = |is_excluded| {
                Subscription::from_registration("", &own.to_registration(0, is_excluded)).unwrap()
            };
            let topics = own.resolve(&existing, true);
            assert_eq!(registered(true).resolve(&existing, true), topics);
            assert_eq!([0, 1, 2].map(|it| topics.contains_key(&existing[it])), [true, false, true]);
            // A JVM member does read it.
            assert!(registered(false).resolve(&existing, true).contains_key(&existing[1]));
        }
    }

    #[test]
    fn a_registration_that_cannot_be_interpreted_is_an_error_naming_its_node() {
        let nodes = [
            "",
            r#"{"subscription":{"t":1}}"#,
            r#"{"pattern":"static","subscription":{"t":0}}"#,
            r#"{"pattern":"static","subscription":{"t":2000000000}}"#,
            r#"{"pattern":"white_list","subscription":{"(?=a).*":1}}"#,
            r#"{"pattern":"white_list","subscription":{"a":1,"b":1}}"#,
        ];
        for node in nodes {
            let error = Subscription::from_registration("/ids/peer", node.as_bytes()).unwrap_err();
            assert!(error.to_string().contains("/ids/peer"), "{node}: {error}");
        }
    }
}
