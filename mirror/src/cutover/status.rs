//! How far each topic has got. It goes by offsets and by what is stored, and reads next to no records.

use std::collections::BTreeMap;
use std::time::Duration;

use kafka08_client::{PartitionReader, Timestamp};
use serde::Serialize;
use tokio::time::{Instant, sleep_until, timeout};

use super::quiet::Held;
use super::sides::Side;
use super::{Cutover, GroupState, GroupStatus, Hindrance, Topic};
use crate::CopyError;
use crate::verify::partition::losses;
use crate::verify::remembered::Remembered;

/// The source's ends are looked at twice, at least this far apart.
const WATCHED_FOR: Duration = Duration::from_secs(1);

/// One topic of the source at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct TopicStatus {
    /// Its name on the source.
    pub topic: String,
    /// Its name on the target.
    pub target_topic: String,
    /// How far it has got.
    pub state: TopicState,
    /// How many of the source's offsets the target lacks. After the cut-over these are late records.
    pub lag: u64,
    /// For how many milliseconds the oldest of them has waited, as far as that is known.
    pub lag_ms: Option<u64>,
    /// Whether the source got a record while this was being found out, which takes a second.
    pub is_written: bool,
    /// About how many milliseconds ago the source got its last record, as far as that is known.
    pub idle_ms: Option<u64>,
    /// How many of the source's offsets are verified, and how many are not.
    pub verified: u64,
    /// See `verified`.
    pub unverified: u64,
    /// The group that has mirrored it, and whether that has members.
    pub mirror_group: Option<String>,
    /// See `mirror_group`.
    pub is_mirror_running: bool,
    /// The groups that read it on the source.
    pub groups: Vec<GroupStatus>,
    /// What has stopped it, or what was accepted at its cut-over.
    pub problem: Option<String>,
}

/// How far a topic has got in moving to the target.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum TopicState {
    /// A refusal or a loss.
    Stopped,
    /// The source has grown since the cut-over.
    LateRecords,
    /// The source has it, and no mirror has begun it.
    #[default]
    NotMirrored,
    /// The target is behind, or is not verified to its end.
    Copying,
    /// It is copied and verified, apart from the last few seconds if producers still write.
    InStep,
    /// It was cut over and taken back, so the source takes new writes again.
    CutBack,
    /// The target takes new writes. Groups may be left to move.
    CutOver,
}

/// While producers write, a copy that was verified this recently is in step.
const IN_STEP_WITHIN_MS: u64 = 10_000;

impl TopicStatus {
    /// Whether the source is no longer needed for it.
    pub fn is_finished(&self) -> bool {
        self.state == TopicState::CutOver
            && self.groups.iter().all(|it| it.state == GroupState::Moved)
    }
}

impl Cutover {
    /// The status of each topic, in the order of their names. It only reads.
    pub async fn status(&self) -> Result<Vec<TopicStatus>, CopyError> {
        let names = self.topic_names().await?;
        let (mut all, mut topics) = (BTreeMap::new(), Vec::new());
        let found = futures::future::join_all(names.iter().map(|name| self.read_topic(name))).await;
        for (name, topic) in names.iter().zip(found) {
            let target_topic = self.clusters.target.name_of(name).to_string();
            let mut status = TopicStatus { topic: name.clone(), target_topic, ..<_>::default() };
            match topic {
                Ok(topic) => topics.push(topic),
                Err(error) if error.is_retriable() => return Err(error),
                Err(error) => status.stop(error),
            }
            all.insert(&**name, status);
        }
        let (earlier, began) = (self.held(Side::Source, &topics).await, Instant::now());
        for reader in self.readers(&topics).await? {
            for (topic, status) in reader.topics {
                all.get_mut(&*topic).into_iter().for_each(|it| it.groups.push(status.clone()));
            }
        }
        sleep_until(began + WATCHED_FOR).await;
        // The source last, since the target must have all that it has.
        let on_target = self.held(Side::Target, &topics).await;
        let on_source = self.held(Side::Source, &topics).await;
        let held = earlier.into_iter().zip(on_source).zip(on_target);
        let looks = topics.iter().zip(held).map(|(topic, ((earlier, on_source), on_target))| {
            let mut status = all.remove(topic.name()).unwrap_or_default();
            async move {
                let look = async {
                    let on_source = on_source?;
                    status.is_written =
                        !earlier?.iter().map(|it| it.end).eq(on_source.iter().map(|it| it.end));
                    self.fill_in(&mut status, topic, &on_source, &on_target?).await
                };
                if let Err(error) = look.await {
                    status.stop(error);
                }
                status
            }
        });
        let mut statuses = futures::future::join_all(Vec::from_iter(looks)).await;
        statuses.extend(all.into_values());
        statuses.sort_by(|a, b| a.topic.cmp(&b.topic));
        Ok(statuses)
    }

    async fn fill_in(
        &self,
        status: &mut TopicStatus,
        topic: &Topic,
        on_source: &Held,
        on_target: &Held,
    ) -> Result<(), CopyError> {
        let (histories, remembered) =
            tokio::try_join!(self.histories(topic), Remembered::read(&self.clusters, &topic.pair))?;
        status.mirror_group = histories.iter().flatten().next().map(|it| it.group.clone());
        if let Some(group) = &status.mirror_group {
            status.is_mirror_running =
                !self.clusters.source.node_children(&["consumers", group, "ids"]).await?.is_empty();
        }
        let (now, state) = (Timestamp::now().millis, &topic.pair.target);
        // The partition that lags most, with its first uncopied offset; and when any was last verified.
        let (mut worst, mut newest, mut is_recent) = (None::<(u64, _, _, _)>, None::<u64>, true);
        for (number, (partition, held)) in topic.partitions.iter().zip(on_source).enumerate() {
            let (history, in_target) = (histories[number].as_ref(), on_target.get(number));
            let verified = remembered.partitions.get(&partition.partition);
            let verified =
                verified.filter(|it| in_target.is_some_and(|there| it.is_within(held.end, there)));
            let (next, lag, verified_to) = match state.seal(partition) {
                Some(seal) => (
                    seal.late_to,
                    seal.late_offsets(held.end),
                    held.end - seal.late_offsets(held.end) as i64,
                ),
                None => {
                    let next = history.zip(in_target).and_then(|(it, there)| it.next_at(there.end));
                    let next = next.unwrap_or(held.start).clamp(held.start, held.end);
                    (next, held.end.abs_diff(next), verified.map_or(0, |it| it.source))
                }
            };
            let verified_to = verified_to.clamp(held.start, held.end);
            status.lag += lag;
            status.verified += verified_to.abs_diff(held.start);
            status.unverified += held.end.abs_diff(verified_to);
            let age = verified.map(|it| now.saturating_sub(it.at).max(0) as u64);
            is_recent &= verified_to == held.end || age.is_some_and(|age| age < IN_STEP_WITHIN_MS);
            newest = newest.into_iter().chain(age).min();
            if lag > worst.as_ref().map_or(0, |(most, ..)| *most) {
                worst = Some((lag, partition, next.max(held.start)..held.end, age));
            }
            status.problem = status
                .problem
                .take()
                .or(losses(partition, history.cloned()).next().map(|it| it.to_string()));
            if let Some(offsets) =
                history.and_then(|it| it.repeated.clone()).filter(|_| status.problem.is_none())
            {
                status.problem =
                    Some(crate::Refusal::Repeated { offsets }.of(partition).to_string());
            }
        }
        status.idle_ms = newest.filter(|_| status.unverified == 0 && !status.is_written);
        status.lag_ms = match worst {
            None => Some(0),
            Some((_, partition, offsets, age)) => {
                let time = self.first_time(partition.clone(), offsets).await;
                time.map(|time| now.saturating_sub(time).max(0) as u64).or(age)
            }
        };
        status.state = match &state.cut_over {
            Some(it) => {
                it.check_ends(on_source, on_target).map_err(|it| it.of(topic.name()))?;
                if it.partitions.iter().any(|seal| seal.returning_from.is_some()) {
                    return Err(Hindrance::PartlyBack.of(topic.name()));
                }
                if let count @ 1.. = it.partitions.iter().map(super::Seal::repeats).sum() {
                    status.problem = Some(Hindrance::Repeats { count }.to_string());
                }
                match (it.is_back, status.lag) {
                    (true, _) => TopicState::CutBack,
                    (false, 0) => TopicState::CutOver,
                    (false, _) => TopicState::LateRecords,
                }
            }
            None => {
                status.problem = status.problem.take().or(remembered.problems.into_values().next());
                match status.mirror_group {
                    _ if status.problem.is_some() => TopicState::Stopped,
                    None => TopicState::NotMirrored,
                    Some(_)
                        if status.unverified == 0 || (is_recent && status.is_mirror_running) =>
                    {
                        TopicState::InStep
                    }
                    Some(_) => TopicState::Copying,
                }
            }
        };
        Ok(())
    }

    /// The time of the source's first record at `offsets`, if records have times there.
    async fn first_time(
        &self,
        partition: kafka08_client::TopicPartition,
        offsets: std::ops::Range<i64>,
    ) -> Option<i64> {
        let cluster = self.clusters.source.cluster();
        cluster
            .keeps_times_and_headers(&partition)
            .await
            .ok()
            .filter(|(keeps_times, _)| *keeps_times)?;
        let _turn = self.lookups.acquire().await;
        let fetch = self.clusters.fetch.clone().with_fetches_of_at_most(1 << 10);
        let mut reader =
            PartitionReader::new(cluster.clone(), fetch, [(partition, offsets)]).ok()?;
        let chunk = timeout(WATCHED_FOR, reader.next_chunk()).await.ok()?.ok()??;
        Some(chunk.records().next()?.timestamp?.millis)
    }
}

impl TopicStatus {
    fn stop(&mut self, error: CopyError) {
        (self.state, self.problem) = (TopicState::Stopped, Some(error.to_string()));
    }
}
