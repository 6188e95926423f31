//! The records of the state topic. `docs/formats.md` describes them.
//!
//! A key is `KIND/TOPIC`, or that with `/` and more. A reader passes over the kinds that it does not
//! know, so a later release can add some.

use serde::{Deserialize, Serialize};

use crate::cutover::CutOver;
use crate::target::TopicId;

const VERSION: u32 = 1;
const KINDS: [&str; 6] = ["origin", "created", "load", "route", "cutover", "group"];

/// One fact about a topic of the target.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) struct Entry {
    version: u32,
    /// The entry says nothing about a later topic of the same name.
    pub(crate) topic_id: TopicId,
    #[serde(flatten)]
    pub(crate) fact: Fact,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(crate) enum Fact {
    /// It is a copy of this topic. Of several such entries, the first in the log counts.
    Origin(SourceTopic),
    /// It was created after topics' ids came to be stored, so no history without one is about it.
    Created,
    /// A load began to append to one of its partitions.
    Load(LoadStart),
    /// A load has written the records of a topic of another name to it.
    Route { topic: String },
    /// It takes new writes, and the source's topic does not.
    #[serde(rename = "cutover")]
    CutOver(CutOver),
    /// A group of the source is given its positions in it.
    Group(GroupMove),
}

/// It is stored before the commit, so the group has moved only if the target has those offsets.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) struct GroupMove {
    /// The source cluster.
    pub(crate) cluster: Creation,
    pub(crate) group: String,
    pub(crate) target_group: String,
    /// A partition's number, the group's offset in the source if it has one, and that in the target.
    pub(crate) positions: Vec<(i32, Option<i64>, i64)>,
}

/// One incarnation of a topic, in one source cluster.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) struct SourceTopic {
    /// Names the cluster in messages. It does not identify it, since servers can move.
    pub(crate) zookeeper: String,
    /// The creation of `/brokers`.
    pub(crate) cluster: Creation,
    pub(crate) topic: String,
    /// The creation of the topic's node.
    pub(crate) incarnation: Creation,
}

/// The transaction that created a node in ZooKeeper, and its time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub(crate) struct Creation {
    pub(crate) czxid: i64,
    pub(crate) ctime: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) struct LoadStart {
    pub(crate) partition: i32,
    /// The source's offset of the load's first record.
    pub(crate) source_offset: i64,
    /// The partition's end before that record.
    pub(crate) target_offset: i64,
    /// The source's offset from which it writes the records' own times, if it has met one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) whole_from: Option<i64>,
}

impl Entry {
    pub(crate) fn new(topic_id: TopicId, fact: Fact) -> Self {
        Self { version: VERSION, topic_id, fact }
    }

    /// The topic that `key` is about, if it is of a known kind.
    pub(super) fn topic_in(key: &str) -> Option<&str> {
        let mut parts = key.split('/');
        parts.next().filter(|kind| KINDS.contains(kind)).and(parts.next())
    }

    /// `nonce` must differ between any two writes. Compaction keeps only the last record of a key, so
    /// a second write under the key of the first origin would put that behind another source's.
    pub(super) fn key(&self, topic: &str, nonce: u64) -> String {
        match &self.fact {
            Fact::Route { .. } => format!("route/{topic}"),
            Fact::CutOver(_) => format!("cutover/{topic}"),
            Fact::Group(GroupMove { group, .. }) => format!("group/{topic}/{group}"),
            Fact::Origin(_) => format!("origin/{topic}/{nonce:016x}"),
            Fact::Created => format!("created/{topic}"),
            Fact::Load(LoadStart { partition, target_offset, .. }) => {
                format!("load/{topic}/{partition}/{target_offset}")
            }
        }
    }

    pub(crate) fn to_json(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("strings and numbers always serialize")
    }

    pub(crate) fn from_json(json: &[u8]) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let Versioned { version } = serde_json::from_slice(json).map_err(|it| it.to_string())?;
        if version != VERSION {
            return Err(format!("it has version {version}, which a later release wrote"));
        }
        let entry: Self = serde_json::from_slice(json).map_err(|error| error.to_string())?;
        match &entry.fact {
            Fact::CutOver(it) if !it.is_valid() => Err("its offsets are out of order".to_owned()),
            Fact::Load(start) if start.source_offset.min(start.target_offset) < 0 => {
                Err("it has a negative offset".to_owned())
            }
            _ => Ok(entry),
        }
    }
}

impl SourceTopic {
    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        (self.cluster, &self.topic, self.incarnation)
            == (other.cluster, &other.topic, other.incarnation)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cutover::seal::{Returned, Seal};

    const FIXTURE: &str = include_str!("../../fixtures/state-v1.txt");

    #[test]
    fn the_first_stored_form_is_read_and_written() {
        let source = SourceTopic {
            zookeeper: "zk1:2181/kafka".to_owned(),
            cluster: Creation { czxid: 4, ctime: 1_400_000_000_000 },
            topic: "clicks".to_owned(),
            incarnation: Creation { czxid: 90, ctime: 1_450_000_000_000 },
        };
        let load =
            LoadStart { partition: 2, source_offset: 100, target_offset: 0, whole_from: None };
        let group = GroupMove {
            cluster: source.cluster,
            group: "billing".to_owned(),
            target_group: "b.billing".to_owned(),
            positions: vec![(0, Some(150), 50), (1, None, 0)],
        };
        let crossed = Seal {
            late_to: 203,
            searched_to: 110,
            late_end: 109,
            sequence: 3,
            first_new: Some(105),
            late_repeats: 1,
            returned: vec![Returned { target: 100..105, source: 203..208 }],
            has_unknown_requests: true,
            returning_from: Some(208),
            ..Seal::at(200, 100)
        };
        let facts = [
            Fact::Created,
            Fact::Load(load),
            Fact::Origin(source),
            Fact::Route { topic: "old.clicks".to_owned() },
            Fact::Group(group),
            Fact::CutOver(CutOver {
                is_back: true,
                at: 1_700_000_000_000,
                partitions: vec![Seal::at(200, 100), crossed],
            }),
        ];
        assert_eq!(FIXTURE.lines().count(), facts.len());
        for (line, fact) in FIXTURE.lines().zip(facts) {
            let (key, json) = line.split_once(' ').unwrap();
            let entry = Entry::new(TopicId(0x0123_4567_89ab_cdef_0123_4567_89ab_cdef), fact);
            assert_eq!(Entry::topic_in(key), Some("clicks"));
            assert_eq!(Entry::from_json(json.as_bytes()), Ok(entry.clone()));
            assert_eq!((&*entry.key("clicks", 0xfeed), &*entry.to_json()), (key, json.as_bytes()));
        }
    }

    #[test]
    fn a_later_kind_is_passed_over_and_a_later_version_or_damage_is_refused() {
        assert_eq!(Entry::topic_in("verified/clicks/0"), None);
        let (_, json) = FIXTURE.lines().nth(1).unwrap().split_once(' ').unwrap();
        let later = Entry::from_json(br#"{"version":2}"#).unwrap_err();
        assert!(later.contains("a later release"), "{later}");
        for bad in [&json[..40], &json.replace("100", "-1"), &json.replace("abc", "xyz")] {
            assert!(Entry::from_json(bad.as_bytes()).is_err(), "{bad}");
        }
    }
}
