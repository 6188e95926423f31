//! Finding the groups that keep offsets in Kafka. Kafka 0.8 has no request that lists them, so the
//! keys of the offsets topic are read.

use std::collections::{BTreeMap, BTreeSet};

use kafka08_client::fetch::{FetchEvent, Fetcher};
use kafka08_client::{Cluster, FetchConfig, IsolationLevel, OnGap, Record, TopicPartition};
use tokio::time::timeout;

use crate::filter::OFFSETS_TOPIC;
use crate::{Error, Result};

/// A few hundred megabytes at most, and far above what a coordinator holds in its own memory.
const MAX_KEYS: usize = 2_000_000;

/// What has been read of the offsets topic. A later update reads only the new records.
#[derive(Default)]
pub(super) struct OffsetsTopicIndex {
    positions: BTreeMap<TopicPartition, i64>,
    /// The time of each partition's last commit, if that states one, by group and topic.
    commits: BTreeMap<String, BTreeMap<String, BTreeMap<i32, Option<i64>>>>,
    key_count: usize,
}

impl OffsetsTopicIndex {
    /// The groups that have a commit.
    pub(super) fn groups(&self) -> impl Iterator<Item = &String> {
        self.commits.keys()
    }

    /// When `group` last committed in `partition`, in milliseconds since 1970.
    pub(super) fn commit_time(&self, group: &str, partition: &TopicPartition) -> Option<i64> {
        *self.commits.get(group)?.get(&*partition.topic)?.get(&partition.partition)?
    }

    /// Reads up to the topic's present end. If it fails or is cancelled, what was read is kept.
    pub(super) async fn update(&mut self, cluster: &Cluster) -> Result<()> {
        let held = cluster.held_offsets(&cluster.partitions(OFFSETS_TOPIC).await?).await?;
        let config = FetchConfig::default()
            .on_gap(Some(OnGap::Smallest))
            .isolation_level(IsolationLevel::ReadUncommitted);
        let fetcher = Fetcher::new(cluster.clone(), config, 1)?;
        let (mut stream, mut unfinished) = (fetcher.stream(), BTreeSet::new());
        for (partition, held) in held {
            let position = self.positions.get(&partition).copied();
            let start = position.filter(|at| (held.start..=held.end).contains(at));
            let offsets = start.unwrap_or(held.start)..held.end;
            if !offsets.is_empty() {
                stream.add(partition.clone(), offsets);
                unfinished.insert(partition);
            }
        }
        while let Some(waited_for) = unfinished.first() {
            let next = futures::StreamExt::next(&mut stream);
            match timeout(cluster.config().socket_timeout, next).await {
                Ok(Some(FetchEvent::Chunk(chunk))) => {
                    chunk.records().try_for_each(|record| self.apply(&record))?;
                    self.positions.insert(chunk.partition.clone(), chunk.offsets().end);
                }
                Ok(Some(FetchEvent::Finished(partition))) => _ = unfinished.remove(&partition),
                Ok(Some(FetchEvent::Failed(_, error))) => return Err(error.into()),
                Ok(Some(_)) => {}
                Ok(None) | Err(_) => {
                    let problem = format!("{waited_for} cannot be read within socket.timeout.ms");
                    return Err(Error::GroupsUnknown { problem });
                }
            }
        }
        Ok(())
    }

    fn apply(&mut self, record: &Record<'_>) -> Result<()> {
        // Newer brokers keep other kinds of record here too.
        let Some((group, topic, partition)) = record.key.and_then(parse_key) else { return Ok(()) };
        let topics = self.commits.get_mut(group);
        let known = topics.and_then(|topics| topics.get_mut(topic));
        match (known, record.value.map(parse_time)) {
            (Some(known), Some(time)) => {
                self.key_count += usize::from(known.insert(partition, time).is_none());
            }
            (None, Some(time)) => {
                let topics = self.commits.entry(group.to_owned()).or_default();
                topics.insert(topic.to_owned(), [(partition, time)].into());
                self.key_count += 1;
            }
            // A null value means that the offset has expired.
            (Some(known), None) => {
                self.key_count -= usize::from(known.remove(&partition).is_some());
                if self.commits[group].values().all(BTreeMap::is_empty) {
                    self.commits.remove(group);
                }
            }
            (None, None) => {}
        }
        if self.key_count > MAX_KEYS {
            *self = Self::default();
            let problem = format!("{OFFSETS_TOPIC} holds more than {MAX_KEYS} offsets");
            return Err(Error::GroupsUnknown { problem });
        }
        Ok(())
    }
}

/// The group, topic and partition of a commit. Versions 0 and 1 of its key have the same layout.
fn parse_key(key: &[u8]) -> Option<(&str, &str, i32)> {
    let ([0, 0 | 1], rest) = key.split_first_chunk()? else { return None };
    let (group, rest) = parse_string(rest)?;
    let (topic, rest) = parse_string(rest)?;
    Some((group, topic, i32::from_be_bytes(rest.try_into().ok()?)))
}

/// The time in a commit's value. It follows the version, the offset, from version 3 on the leader's
/// epoch, and the metadata.
fn parse_time(value: &[u8]) -> Option<i64> {
    let before_metadata = match value.first_chunk()? {
        [0, 0..=2] => 10,
        [0, 3] => 14,
        _ => return None,
    };
    let (_, rest) = parse_string(value.get(before_metadata..)?)?;
    Some(i64::from_be_bytes(*rest.first_chunk()?)).filter(|time| *time > 0)
}

fn parse_string(bytes: &[u8]) -> Option<(&str, &[u8])> {
    let (length, rest) = bytes.split_first_chunk()?;
    let (text, rest) = rest.split_at_checked(u16::from_be_bytes(*length).into())?;
    Some((str::from_utf8(text).ok()?, rest))
}

#[cfg(test)]
mod tests {
    use kafka08_protocol::{Codec, MessageSetBuilder};

    use super::*;

    #[test]
    fn a_group_is_listed_until_its_last_offset_has_expired() {
        let mut index = OffsetsTopicIndex::default();
        let mut groups_after = |key: &[u8], value: Option<&[u8]>| {
            let mut set = MessageSetBuilder::new();
            set.push(0, Some(key), value).unwrap();
            let set = set.finish(Codec::None).unwrap();
            let messages = set.unpack(Default::default()).next().unwrap().unwrap();
            let chunk = kafka08_client::Chunk::new(TopicPartition::new(OFFSETS_TOPIC, 0), messages);
            chunk.records().try_for_each(|record| index.apply(&record)).unwrap();
            index.groups().cloned().collect::<String>()
        };
        assert_eq!(groups_after(b"\0\x02\0\x01m", Some(b"a newer broker's members")), "");
        assert_eq!(groups_after(b"\0\0\0\x01g\0\x01t\0\0\0\0", Some(b"")), "g");
        assert_eq!(groups_after(b"\0\x01\0\x01g\0\x01t\0\0\0\x01", Some(b"")), "g");
        assert_eq!(groups_after(b"\0\0\0\x01g\0\x01t\0\0\0\0", None), "g");
        assert_eq!(groups_after(b"\0\0\0\x01g\0\x01t\0\0\0\x01", None), "");
    }
}
