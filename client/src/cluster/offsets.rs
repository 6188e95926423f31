//! Finding where partitions start and end.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use futures::future::join_all;
use kafka08_protocol::ErrorCode;
use kafka08_protocol::api::{CLIENT_REPLICA_ID, OffsetsQuery, OffsetsRequest};

use super::{Cluster, MetadataOutcome};
use crate::connection::{Connection, ConnectionKind};
use crate::resource::by_partition;
use crate::{Address, Error, TopicPartition};

/// How often a partition is asked about again at once, if the broker answers with error -1.
const UNKNOWN_ERROR_RETRIES: usize = 2;

/// What an Offsets request asks of each partition.
#[derive(Clone, Copy)]
pub(super) struct Query {
    time: i64,
    max_offsets: i32,
    kind: QueryKind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum QueryKind {
    /// In the newest version, in which the start includes tiered storage and times are those of records.
    Newest,
    /// The same, with the end at the first open transaction. Before 0.11 the answer is empty.
    Committed,
    /// The time of the record that is found, in place of its offset. Before 0.10.1 the answer is empty.
    RecordTime,
    /// In version 0, which goes by the local segment files.
    Segments,
}

impl Query {
    /// The end, and then the start. Version 0 has the first offset of every segment between them.
    pub(super) const BOUNDARIES: Self =
        Self { max_offsets: i32::MAX, ..Self::at(OffsetsQuery::LATEST) };

    pub(super) const fn at(time: i64) -> Self {
        Self { time, max_offsets: 1, kind: QueryKind::Newest }
    }

    /// The same query about segment files, which brokers before Kafka 4 answer.
    pub(super) const fn of_segments(self) -> Self {
        Self { kind: QueryKind::Segments, ..self }
    }
}

/// One partition's offsets in the replies to some queries, one after another.
type Answer = Result<Vec<i64>, Error>;

/// The start is requested first, so that it cannot be above the end.
const START_THEN_END: &[Query] =
    &[Query::at(OffsetsQuery::EARLIEST), Query::at(OffsetsQuery::LATEST)];

impl Cluster {
    /// The partitions of `topic`, in order. It is not created if it is missing.
    ///
    /// Cancelling it closes the connection that it was using.
    pub async fn partitions(&self, topic: &str) -> Result<Vec<TopicPartition>, Error> {
        self.retrying(|| async {
            self.try_check_lookup(topic).await?;
            let metadata = self.ask_metadata().await?;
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
            let fresh = async { self.ask_metadata().await.map(Arc::new) };
            let answers = self.ask_leaders(partitions, START_THEN_END, fresh).await.into_iter();
            answers.map(|(each, answer)| Ok((each.clone(), held(each, answer)?))).collect()
        })
        .await
    }

    /// Up to where `read_committed` can read each partition: to its first open transaction, or else
    /// to its high watermark. It is `None` at a broker that has no transactions. It makes no retry.
    #[doc(hidden)]
    pub async fn try_stable_ends<'a>(
        &self,
        partitions: impl IntoIterator<Item = &'a TopicPartition>,
    ) -> BTreeMap<&'a TopicPartition, Result<Option<i64>, Error>> {
        let query = [Query { kind: QueryKind::Committed, ..Query::at(OffsetsQuery::LATEST) }];
        let answers = self.ask_leaders(partitions, &query, self.cached_metadata()).await;
        answers.into_iter().map(|(of, answer)| (of, answer.map(|mut it| it.pop()))).collect()
    }

    /// The earliest time among the first records of `partitions` that have one. It is retried as
    /// `held_offsets` is.
    #[doc(hidden)]
    pub async fn first_time(&self, partitions: &[TopicPartition]) -> Result<Option<i64>, Error> {
        let query = [Query { kind: QueryKind::RecordTime, ..Query::at(0) }];
        self.retrying(|| async {
            let answers = self.ask_leaders(partitions, &query, self.cached_metadata()).await;
            Ok(answers.into_values().collect::<Result<Vec<_>, _>>()?.into_iter().flatten().min())
        })
        .await
    }

    /// As [`held_offsets`](Self::held_offsets) for one partition, with no retry. Many such calls
    /// at once share their metadata.
    #[doc(hidden)]
    pub async fn try_held_offsets(&self, partition: &TopicPartition) -> Result<Range<i64>, Error> {
        let mut answers =
            self.ask_leaders([partition], START_THEN_END, self.cached_metadata()).await;
        held(partition, answers.remove(partition).unwrap_or(Ok(Vec::new())))
    }

    /// The partition's high watermark, from one request. It is retried as `held_offsets` is.
    #[doc(hidden)]
    pub async fn end_offset(&self, partition: &TopicPartition) -> Result<i64, Error> {
        self.retrying(|| async {
            let end = [Query::at(OffsetsQuery::LATEST)];
            let mut answers = self.ask_leaders([partition], &end, self.cached_metadata()).await;
            Ok(held(partition, answers.remove(partition).unwrap_or(Ok(Vec::new())))?.end)
        })
        .await
    }

    /// What each partition holds, or why that is not known, with no retry. Each comes with an offset
    /// that it is expected to have reached, which may be 0.
    ///
    /// A range ends below that offset only if the leader's log does. A new leader whose high
    /// watermark has yet to catch up with its log gives a retriable error instead.
    #[doc(hidden)]
    pub async fn try_held_up_to(
        &self,
        expected: &BTreeMap<TopicPartition, i64>,
    ) -> BTreeMap<TopicPartition, Result<Range<i64>, Error>> {
        let mut all = BTreeMap::new();
        let answers =
            self.ask_leaders(expected.keys(), &[Query::BOUNDARIES], self.cached_metadata());
        for (partition, answer) in answers.await {
            let mut held = held(partition, answer.map(|it| it.into_iter().rev().collect()));
            if held.as_ref().is_ok_and(|held| held.end < expected[partition]) {
                let last = [(partition.clone(), expected[partition] - 1)];
                held = self.confirm_not_in_log(&last).await.and(held);
            }
            all.insert(partition.clone(), held);
        }
        all
    }

    /// Where a silent leader turns out to have been replaced, its successor is asked.
    async fn ask_leaders<'a>(
        &self,
        partitions: impl IntoIterator<Item = &'a TopicPartition>,
        queries: &[Query],
        metadata: impl Future<Output = MetadataOutcome>,
    ) -> BTreeMap<&'a TopicPartition, Answer> {
        let (mut answers, mut allowed) = (BTreeMap::new(), Vec::new());
        for partition in Vec::from_iter(partitions) {
            match self.try_check_lookup(&partition.topic).await {
                Ok(()) => allowed.push(partition),
                Err(error) => _ = answers.insert(partition, Err(error)),
            }
        }
        let moved = self.ask_listed_leaders(allowed, queries, metadata, &mut answers).await;
        let fresh = async { self.ask_metadata().await.map(Arc::new) };
        self.ask_listed_leaders(moved, queries, fresh, &mut answers).await;
        answers
    }

    /// Returns the partitions whose leader was silent, and was replaced.
    async fn ask_listed_leaders<'a>(
        &self,
        partitions: Vec<&'a TopicPartition>,
        queries: &[Query],
        metadata: impl Future<Output = MetadataOutcome>,
        answers: &mut BTreeMap<&'a TopicPartition, Answer>,
    ) -> Vec<&'a TopicPartition> {
        let metadata = match partitions.is_empty() || self.0.is_target {
            true => None,
            false => Some(metadata.await),
        };
        let (mut by_leader, mut moved) = (HashMap::<_, Vec<_>>::new(), Vec::new());
        for partition in partitions {
            let leader = match metadata.clone() {
                Some(metadata) => metadata.and_then(|metadata| metadata.leader(partition)),
                None => self.try_leader(partition).await,
            };
            match leader {
                Ok(leader) => by_leader.entry(leader).or_default().push(partition),
                Err(error) => _ = answers.insert(partition, Err(error)),
            }
        }
        let lookups = by_leader.iter().map(|(leader, led)| self.ask_offsets(leader, led, queries));
        for (led, outcome) in by_leader.values().zip(join_all(lookups).await) {
            moved.extend(led.iter().filter(|_| outcome.is_none()));
            let outcome =
                outcome.unwrap_or_else(|| Ok(led.iter().map(|it| Err(not_leader(it))).collect()));
            let found = outcome.unwrap_or_else(|error| vec![Err(error); led.len()]);
            for (&partition, answer) in led.iter().zip(found) {
                let answer = answer.inspect_err(|_| self.forget_leaders(&partition.topic));
                answers.insert(partition, answer);
            }
        }
        moved
    }

    /// The leader's answer for each of `partitions`, in their order, or `None` if it was silent
    /// and has been replaced.
    pub(super) async fn ask_offsets(
        &self,
        leader: &Address,
        partitions: &[&TopicPartition],
        queries: &[Query],
    ) -> Option<Result<Vec<Answer>, Error>> {
        let led: Vec<_> = partitions.iter().copied().cloned().collect();
        let calls = async {
            let mut answers = vec![Ok(Vec::new()); partitions.len()];
            for &query in queries {
                let further = self.call_offsets(leader, partitions, query).await?;
                for (answer, further) in answers.iter_mut().zip(further) {
                    *answer = answer.clone().and_then(|offsets| Ok([offsets, further?].concat()));
                }
            }
            Ok(answers)
        };
        self.while_leader(leader, &led, calls).await
    }

    /// A partition that gets [`Error::ReadFailed`] is asked about again at once, since before 0.10 that
    /// is common in a new partition and after every roll.
    async fn call_offsets(
        &self,
        leader: &Address,
        partitions: &[&TopicPartition],
        query: Query,
    ) -> Result<Vec<Answer>, Error> {
        let kind = ConnectionKind::Calls;
        let mut answers = self.call_offsets_once(kind, leader, partitions, query).await?;
        self.note_leader_answered();
        for _ in 0..UNKNOWN_ERROR_RETRIES {
            let asked = partitions.iter().zip(&mut answers);
            let failed =
                asked.filter(|(_, answer)| matches!(answer, Err(Error::ReadFailed { .. })));
            let (failed, old_answers): (Vec<&TopicPartition>, Vec<_>) = failed.unzip();
            if failed.is_empty() {
                break;
            }
            let new_answers = self.call_offsets_once(kind, leader, &failed, query).await?;
            for (old, new) in old_answers.into_iter().zip(new_answers) {
                *old = new;
            }
        }
        Ok(answers)
    }

    pub(super) async fn call_offsets_once(
        &self,
        kind: ConnectionKind,
        leader: &Address,
        partitions: &[&TopicPartition],
        query: Query,
    ) -> Result<Vec<Answer>, Error> {
        let mut connection = self.connection_for::<OffsetsRequest>(kind, leader).await?;
        let version = match query.kind {
            QueryKind::Segments => 0,
            _ => connection.version_of::<OffsetsRequest>()?,
        };
        if matches!((query.kind, version), (QueryKind::Committed, ..2) | (QueryKind::RecordTime, 0))
        {
            return Ok(vec![Ok(Vec::new()); partitions.len()]);
        } else if version == 0 || query.max_offsets == 1 {
            return call_offsets_in(version, &mut connection, partitions, query).await;
        }
        let starts =
            call_offsets_in(version, &mut connection, partitions, START_THEN_END[0]).await?;
        let ends = call_offsets_in(version, &mut connection, partitions, START_THEN_END[1]).await?;
        Ok(ends.into_iter().zip(starts).map(|(end, start)| Ok([end?, start?].concat())).collect())
    }
}

async fn call_offsets_in(
    version: i16,
    connection: &mut Connection,
    partitions: &[&TopicPartition],
    Query { time, max_offsets, kind }: Query,
) -> Result<Vec<Answer>, Error> {
    let topics = TopicPartition::request(partitions.iter().map(|&it| (it, ())), |partition, ()| {
        OffsetsQuery { partition, time, max_offsets, current_leader_epoch: None }
    });
    let read_committed = kind == QueryKind::Committed;
    let request = OffsetsRequest { replica_id: CLIENT_REPLICA_ID, topics, read_committed };
    let reply = connection.call_in(version, &request).await?;
    let answers = by_partition(reply.topics, |answer| answer.partition);
    let offsets_of = |&partition: &&TopicPartition| {
        let answer = answers.get(partition).ok_or_else(|| Error::unanswered(partition))?;
        let found = if kind == QueryKind::RecordTime { answer.timestamp } else { answer.offset };
        let offsets = Vec::from_iter(answer.offsets.iter().copied().chain(found));
        // Only a time can have no offset.
        let is_sound = offsets.iter().all(|&it| it >= 0) && (time >= 0 || !offsets.is_empty());
        match answer.error {
            ErrorCode::NONE if is_sound => Ok(offsets),
            ErrorCode::NONE => Err(Error::unanswered(partition)),
            // The topic's message format has no times.
            ErrorCode::UNSUPPORTED_FOR_MESSAGE_FORMAT if time >= 0 => Ok(Vec::new()),
            code => Err(Error::of_read(partition, code)),
        }
    };
    Ok(partitions.iter().map(offsets_of).collect())
}

/// From the first to the last of a partition's ascending offsets.
fn held(partition: &TopicPartition, offsets: Answer) -> Result<Range<i64>, Error> {
    match offsets?[..] {
        [start, .., end] if start <= end => Ok(start..end),
        [end] => Ok(end..end),
        _ => Err(Error::unanswered(partition)),
    }
}

pub(super) fn not_leader(partition: &TopicPartition) -> Error {
    Error::partition(partition, ErrorCode::NOT_LEADER_FOR_PARTITION)
}
