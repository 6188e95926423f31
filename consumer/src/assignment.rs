//! Who reads which partition. Every member computes this alone, so it must equal the JVM's.

use std::collections::{BTreeMap, BTreeSet};

use kafka08_client::{TopicPartition, java_string_hash, named_values};

use crate::{Error, Result};

/// How a group divides its partitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Strategy {
    /// Each topic is cut into consecutive runs, one for each stream.
    Range,
    /// The partitions of all topics are dealt out in turn, as JVM members of 0.8.2 to 0.11 do it.
    /// Those of 1.0 and 1.1 use another order, so a group that has any needs [`Self::Range`].
    RoundRobin,
}

named_values!(Strategy { Range = "range", RoundRobin = "roundrobin" });

/// For each member, its topics with their numbers of streams.
pub(crate) type Members = BTreeMap<String, BTreeMap<String, usize>>;

/// One stream of one member, which the JVM calls a thread. Its owner nodes hold what it prints.
#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
#[display("{member}-{number}")]
pub(crate) struct StreamId<'a> {
    pub(crate) member: &'a str,
    pub(crate) number: usize,
}

/// The owner of each of `partitions`, whose numbers must be in order.
pub(crate) fn assign<'a>(
    strategy: Strategy,
    members: &'a Members,
    partitions: &BTreeMap<String, Vec<i32>>,
) -> Result<BTreeMap<TopicPartition, StreamId<'a>>> {
    match strategy {
        Strategy::Range => Ok(range(members, partitions)),
        Strategy::RoundRobin => round_robin(members, partitions),
    }
}

fn range<'a>(
    members: &'a Members,
    partitions: &BTreeMap<String, Vec<i32>>,
) -> BTreeMap<TopicPartition, StreamId<'a>> {
    let mut owners = BTreeMap::new();
    for (topic, numbers) in partitions {
        let threads = threads_of(members, topic);
        let mut unassigned = numbers.iter().map(|&number| TopicPartition::new(&**topic, number));
        for (index, &thread) in threads.iter().enumerate() {
            let (each, surplus) = (numbers.len() / threads.len(), numbers.len() % threads.len());
            let run = unassigned.by_ref().take(each + usize::from(index < surplus));
            owners.extend(run.map(|partition| (partition, thread)));
        }
    }
    owners
}

fn round_robin<'a>(
    members: &'a Members,
    partitions: &BTreeMap<String, Vec<i32>>,
) -> Result<BTreeMap<TopicPartition, StreamId<'a>>> {
    let topics: BTreeSet<_> = members.values().flat_map(BTreeMap::keys).collect();
    let Some(&first) = topics.first() else { return Ok(BTreeMap::new()) };
    let differs = |topic: &&&String| members.values().any(|of| of.get(**topic) != of.get(first));
    if let Some(&second) = topics.iter().find(differs) {
        return Err(Error::UnevenSubscriptions { first: first.clone(), second: second.clone() });
    }

    let mut by_hash = Vec::new();
    for (topic, numbers) in partitions.iter().filter(|(topic, _)| topics.contains(topic)) {
        for &number in numbers {
            let hash = java_string_hash(&format!("[{topic},{number}]"));
            by_hash.push((hash, TopicPartition::new(&**topic, number)));
        }
    }
    by_hash.sort();
    if let Some([(_, a), (_, b)]) = by_hash.windows(2).find(|pair| pair[0].0 == pair[1].0) {
        tracing::warn!(
            "{a} and {b} have the same hash, so JVM members may disagree with this one about \
             their owners; in a mixed group, use the range strategy"
        );
    }
    let threads = threads_of(members, first).into_iter().cycle();
    Ok(by_hash.into_iter().map(|(_, partition)| partition).zip(threads).collect())
}

/// In the order of their ids as Java strings, so `c-10` comes before `c-2`.
fn threads_of<'a>(members: &'a Members, topic: &str) -> Vec<StreamId<'a>> {
    let mut threads = Vec::new();
    for (member, topics) in members {
        let count = topics.get(topic).copied().unwrap_or(0);
        threads.extend((0..count).map(|number| StreamId { member, number }));
    }
    threads.sort_by_cached_key(|thread| thread.to_string().encode_utf16().collect::<Vec<_>>());
    threads
}

#[cfg(test)]
mod tests {
    use kafka08_client::settings::Value;
    use serde::Deserialize;

    use super::*;

    #[derive(Deserialize)]
    struct Case {
        strategy: String,
        partitions: BTreeMap<String, i32>,
        members: Members,
        owners: BTreeMap<String, String>,
    }

    #[test]
    fn every_partition_gets_the_owner_that_kafkas_assignors_gave_it() {
        let path =
            concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/groups/assignments.jsonl");
        let cases = std::fs::read_to_string(path).unwrap();
        assert_eq!(cases.lines().count(), 120);
        for line in cases.lines() {
            let case: Case = serde_json::from_str(line).unwrap();
            let mut strategy = Strategy::Range;
            strategy.read(&case.strategy).unwrap();
            let partitions =
                case.partitions.into_iter().map(|(topic, count)| (topic, (0..count).collect()));
            let owners = assign(strategy, &case.members, &partitions.collect()).unwrap();
            let owners =
                owners.iter().map(|(partition, owner)| (partition.to_string(), owner.to_string()));
            assert_eq!(owners.collect::<BTreeMap<_, _>>(), case.owners, "{line}");
        }
    }

    #[test]
    fn round_robin_refuses_members_with_different_topics() {
        let members = serde_json::from_str(r#"{"a": {"t": 1, "u": 1}, "b": {"t": 1}}"#).unwrap();
        let outcome = assign(Strategy::RoundRobin, &members, &BTreeMap::new());
        assert!(matches!(outcome, Err(Error::UnevenSubscriptions { .. })), "{outcome:?}");
    }
}
