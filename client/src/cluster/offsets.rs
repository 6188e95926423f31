//! Finding where partitions start and end.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use futures::future::{join_all, try_join_all};
use kafka08_protocol::ErrorCode;
use kafka08_protocol::api::{CLIENT_REPLICA_ID, OffsetsQuery, OffsetsRequest, Topic};

use super::{Cluster, ConnectionKind};
use crate::{Address, Error, Metadata, TopicPartition};

/// How often a partition is asked about again at once, if the broker answers with error -1.
const UNKNOWN_ERROR_RETRIES: usize = 2;

/// What an Offsets request asks of each partition.
#[derive(Clone, Copy)]
pub(super) struct Query {
    time: i64,
    max_offsets: i32,
}

impl Query {
    /// The end, and then the first offset of every segment, descending.
    pub(super) const BOUNDARIES: Self = Self { time: OffsetsQuery::LATEST, max_offsets: i32::MAX };

    pub(super) fn at(time: i64) -> Self {
        Self { time, max_offsets: 1 }
    }
}

/// One partition's offsets in the reply to a [`Query`].
type Answer = Result<Vec<i64>, Error>;

impl Cluster {
    /// The partitions of `topic`, in order. It is not created if it is missing.
    ///
    /// Cancelling it closes the connection that it was using.
    pub async fn partitions(&self, topic: &str) -> Result<Vec<TopicPartition>, Error> {
        self.retrying(|| async {
            self.try_check_lookup(topic).await?;
            let metadata = self.ask_metadata(Vec::new()).await?;
            let topic = Arc::<str>::from(topic);
            let known = metadata.partitions(&topic)?.iter();
            Ok(known.map(|known| TopicPartition::new(topic.clone(), known.partition)).collect())
        })
        .await
    }

    /// The range of offsets that each partition holds, from its earliest offset to its high
    /// watermark. Retriable errors are retried for `connect.timeout.ms`.
    ///
    /// Cancelling it closes the connection that it was using.
    pub async fn held_offsets(
        &self,
        partitions: &[TopicPartition],
    ) -> Result<BTreeMap<TopicPartition, Range<i64>>, Error> {
        self.retrying(|| async {
            self.try_check_lookups(partitions).await?;
            self.ask_held_offsets(&self.ask_metadata(Vec::new()).await?, partitions).await
        })
        .await
    }

    /// As [`held_offsets`](Self::held_offsets) for one partition, with no retry. Many such calls
    /// at once share their metadata.
    ///
    /// Cancelling it closes the connections that it was using.
    pub async fn try_held_offsets(&self, partition: &TopicPartition) -> Result<Range<i64>, Error> {
        self.try_check_lookup(&partition.topic).await?;
        let metadata = self.cached_metadata().await?;
        let mut held = self.ask_held_offsets(&metadata, std::slice::from_ref(partition)).await?;
        held.remove(partition).ok_or_else(|| unanswered(partition))
    }

    /// The end of each of `partitions`, or why it is not known, from one request to each leader.
    /// Where that broker turns out to have been replaced, its successor is asked.
    ///
    /// Cancelling it closes the connections that it was using.
    pub async fn try_ends<'a>(
        &self,
        partitions: impl IntoIterator<Item = &'a TopicPartition>,
    ) -> BTreeMap<&'a TopicPartition, Result<i64, Error>> {
        let answers = self.ask_leaders(partitions, Query::at(OffsetsQuery::LATEST)).await;
        answers.into_iter().map(|(each, answer)| (each, first_offset(each, answer))).collect()
    }

    /// As [`try_ends`](Self::try_ends), and the same request also finds where each partition starts.
    ///
    /// Cancelling it closes the connections that it was using.
    pub async fn try_held<'a>(
        &self,
        partitions: impl IntoIterator<Item = &'a TopicPartition>,
    ) -> BTreeMap<&'a TopicPartition, Result<Range<i64>, Error>> {
        let held = |partition, answer: Answer| match answer?[..] {
            [end, .., start] if start <= end => Ok(start..end),
            [end] => Ok(end..end),
            _ => Err(unanswered(partition)),
        };
        let answers = self.ask_leaders(partitions, Query::BOUNDARIES).await;
        answers.into_iter().map(|(each, answer)| (each, held(each, answer))).collect()
    }

    /// As [`try_held`](Self::try_held), given an offset that each partition is expected to have
    /// reached.
    ///
    /// A range ends below that offset only if the leader's log does. A new leader whose high
    /// watermark has yet to catch up with its log gives a retriable error instead.
    ///
    /// Cancelling it closes the connections that it was using.
    pub async fn try_held_up_to(
        &self,
        expected: &BTreeMap<TopicPartition, i64>,
    ) -> BTreeMap<TopicPartition, Result<Range<i64>, Error>> {
        let mut all = BTreeMap::new();
        for (partition, mut held) in self.try_held(expected.keys()).await {
            if held.as_ref().is_ok_and(|held| held.end < expected[partition]) {
                let last = [(partition.clone(), expected[partition] - 1)];
                held = self.confirm_not_in_log(&last).await.and(held);
            }
            all.insert(partition.clone(), held);
        }
        all
    }

    async fn ask_leaders<'a>(
        &self,
        partitions: impl IntoIterator<Item = &'a TopicPartition>,
        query: Query,
    ) -> BTreeMap<&'a TopicPartition, Answer> {
        let (mut answers, mut allowed) = (BTreeMap::new(), Vec::new());
        for partition in Vec::from_iter(partitions) {
            match self.try_check_lookup(&partition.topic).await {
                Ok(()) => allowed.push(partition),
                Err(error) => _ = answers.insert(partition, Err(error)),
            }
        }
        if allowed.is_empty() {
            return answers;
        }
        let metadata = self.cached_metadata().await;
        let (listed, moved) = self.ask_listed_leaders(metadata, allowed, query).await;
        answers.extend(listed);
        if !moved.is_empty() {
            let metadata = self.ask_metadata(Vec::new()).await.map(Arc::new);
            answers.extend(self.ask_listed_leaders(metadata, moved, query).await.0);
        }
        answers
    }

    /// Also returns the partitions whose leader was silent, and was replaced.
    async fn ask_listed_leaders<'a>(
        &self,
        metadata: Result<Arc<Metadata>, Error>,
        partitions: impl IntoIterator<Item = &'a TopicPartition>,
        query: Query,
    ) -> (BTreeMap<&'a TopicPartition, Answer>, Vec<&'a TopicPartition>) {
        let (mut ends, mut by_leader) = (BTreeMap::new(), HashMap::<_, Vec<_>>::new());
        for partition in partitions {
            match metadata.clone().and_then(|metadata| metadata.leader(partition)) {
                Ok(leader) => by_leader.entry(leader).or_default().push(partition),
                Err(error) => _ = ends.insert(partition, Err(error)),
            }
        }
        let lookups = by_leader.into_iter().map(|(leader, led)| async move {
            let answers = self.ask_offsets(&leader, &led, query).await;
            (led, answers)
        });
        let mut moved = Vec::new();
        for (led, answers) in join_all(lookups).await {
            let answers = match answers {
                Some(answers) => answers.unwrap_or_else(|error| vec![Err(error); led.len()]),
                None => {
                    moved.extend(&led);
                    led.iter().map(|partition| Err(not_leader(partition))).collect()
                }
            };
            ends.extend(led.into_iter().zip(answers));
        }
        (ends, moved)
    }

    async fn ask_held_offsets(
        &self,
        metadata: &Metadata,
        partitions: &[TopicPartition],
    ) -> Result<BTreeMap<TopicPartition, Range<i64>>, Error> {
        let by_leader = by_leader(metadata, partitions)?;
        let lookups = by_leader.iter().map(|(leader, partitions)| async move {
            let ask = |time| async move {
                let answers = self.ask_offsets(leader, partitions, Query::at(time)).await;
                answers.unwrap_or_else(|| Err(not_leader(partitions[0])))
            };
            // The start is requested first, so that it cannot be above the end.
            let starts = ask(OffsetsQuery::EARLIEST).await?;
            let ends = ask(OffsetsQuery::LATEST).await?;
            let held = partitions.iter().zip(starts).zip(ends);
            held.map(|((&partition, start), end)| {
                Ok((
                    partition.clone(),
                    first_offset(partition, start)?..first_offset(partition, end)?,
                ))
            })
            .collect::<Result<Vec<_>, Error>>()
        });
        Ok(try_join_all(lookups).await?.into_iter().flatten().collect())
    }

    /// The leader's answer for each of `partitions`, in their order, or `None` if it was silent
    /// and has been replaced.
    pub(super) async fn ask_offsets(
        &self,
        leader: &Address,
        partitions: &[&TopicPartition],
        query: Query,
    ) -> Option<Result<Vec<Answer>, Error>> {
        let led: Vec<_> = partitions.iter().copied().cloned().collect();
        self.while_leader(leader, &led, self.call_offsets(leader, partitions, query)).await
    }

    /// Before 0.10, a sound broker answers with error -1 if an empty segment gets its first record
    /// during the request (KAFKA-2236). That happens in a new partition and after every roll.
    async fn call_offsets(
        &self,
        leader: &Address,
        partitions: &[&TopicPartition],
        query: Query,
    ) -> Result<Vec<Answer>, Error> {
        let mut answers = self.call_offsets_once(leader, partitions, query).await?;
        for _ in 0..UNKNOWN_ERROR_RETRIES {
            let failed = partitions.iter().zip(&mut answers).filter(|(_, answer)| {
                matches!(answer, Err(Error::Partition { code: ErrorCode::UNKNOWN, .. }))
            });
            let (failed, old_answers): (Vec<&TopicPartition>, Vec<_>) = failed.unzip();
            if failed.is_empty() {
                break;
            }
            let new_answers = self.call_offsets_once(leader, &failed, query).await?;
            for (old, new) in old_answers.into_iter().zip(new_answers) {
                *old = new;
            }
        }
        Ok(answers)
    }

    async fn call_offsets_once(
        &self,
        leader: &Address,
        partitions: &[&TopicPartition],
        Query { time, max_offsets }: Query,
    ) -> Result<Vec<Answer>, Error> {
        let topics = Topic::group(partitions.iter().map(|each| {
            (&*each.topic, OffsetsQuery { partition: each.partition, time, max_offsets })
        }));
        let request = OffsetsRequest { replica_id: CLIENT_REPLICA_ID, topics };
        let reply = self.call_on(ConnectionKind::Calls, leader, request).await?;
        self.note_leader_answered();
        let answers: HashMap<_, _> = Topic::flatten(&reply.topics)
            .map(|(topic, answer)| ((topic, answer.partition), answer))
            .collect();
        let offset_of = |partition: &TopicPartition| match answers
            .get(&(&*partition.topic, partition.partition))
        {
            Some(answer) if !answer.error.is_ok() => Err(Error::partition(partition, answer.error)),
            Some(answer) if answer.offsets.iter().all(|&offset| offset >= 0) => {
                Ok(answer.offsets.clone())
            }
            _ => Err(unanswered(partition)),
        };
        Ok(partitions.iter().copied().map(offset_of).collect())
    }
}

pub(super) fn by_leader<'a>(
    metadata: &Metadata,
    partitions: &'a [TopicPartition],
) -> Result<HashMap<Address, Vec<&'a TopicPartition>>, Error> {
    let mut by_leader = HashMap::<_, Vec<_>>::new();
    for partition in partitions {
        by_leader.entry(metadata.leader(partition)?).or_default().push(partition);
    }
    Ok(by_leader)
}

fn first_offset(partition: &TopicPartition, answer: Answer) -> Result<i64, Error> {
    answer?.first().copied().ok_or_else(|| unanswered(partition))
}

pub(super) fn not_leader(partition: &TopicPartition) -> Error {
    Error::partition(partition, ErrorCode::NOT_LEADER_FOR_PARTITION)
}

pub(super) fn unanswered(partition: &TopicPartition) -> Error {
    Error::partition(partition, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)
}
