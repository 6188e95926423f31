//! Waiting until topics have had no new record for some time.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use kafka08_client::TopicPartition;
use tokio::time::{Instant, sleep_until};

use super::sides::Side;
use super::{Cutover, Hindrance, Topic};
use crate::CopyError;

const POLL: Duration = Duration::from_millis(500);

/// The offsets that each partition of a topic holds, in the order of their numbers.
pub(super) type Held = Vec<Range<i64>>;

/// For each topic, what it held at the last look, and since when it has ended there.
pub(super) struct Quiet {
    side: Side,
    deadline: Instant,
    topics: BTreeMap<String, (Held, Instant)>,
}

impl Quiet {
    pub(super) fn new(side: Side, cutover: &Cutover) -> Self {
        let deadline = Instant::now() + cutover.config.quiet_for + cutover.config.patience;
        Self { side, deadline, topics: BTreeMap::new() }
    }

    pub(super) fn held(&self, topic: &Topic) -> &Held {
        &self.topics[topic.name()].0
    }

    pub(super) fn has_time_left(&self) -> bool {
        Instant::now() < self.deadline
    }

    /// Looks at the ends of `topics`, and drops those whose ends cannot be learnt.
    pub(super) async fn look(
        &mut self,
        cutover: &Cutover,
        topics: &mut Vec<Topic>,
        errors: &mut Vec<CopyError>,
    ) {
        let mut all = cutover.held(self.side, topics).await.into_iter();
        let now = Instant::now();
        topics.retain(|topic| {
            let Ok(held) =
                all.next().expect("one for each topic").map_err(|error| error.add_to(errors))
            else {
                return false;
            };
            let is_same = |(before, _): &&(Held, _)| {
                before.iter().map(|it| it.end).eq(held.iter().map(|it| it.end))
            };
            let since =
                self.topics.get(topic.name()).filter(is_same).map_or(now, |(_, since)| *since);
            self.topics.insert(topic.name().to_owned(), (held, since));
            true
        });
    }

    /// Waits until all of `topics` have been quiet, and drops those that are not by the deadline.
    pub(super) async fn wait(
        &mut self,
        cutover: &Cutover,
        topics: &mut Vec<Topic>,
        errors: &mut Vec<CopyError>,
    ) {
        let mut has_logged = false;
        loop {
            let asked = Instant::now();
            self.look(cutover, topics, errors).await;
            let quiet_at = |topic: &Topic| self.topics[topic.name()].1 + cutover.config.quiet_for;
            let is_quiet =
                |topic: &Topic| cutover.config.quiet_for.is_zero() || quiet_at(topic) <= asked;
            let Some(last) = topics.iter().filter(|it| !is_quiet(it)).max_by_key(|it| quiet_at(it))
            else {
                return;
            };
            if asked >= self.deadline {
                let written = topics.extract_if(.., |topic| !is_quiet(topic));
                let side = self.side.name();
                return errors
                    .extend(written.map(|it| Hindrance::StillWritten { side }.of(it.name())));
            }
            if !std::mem::replace(&mut has_logged, true) {
                let seconds = cutover.config.quiet_for.as_secs_f64();
                tracing::info!(
                    "waiting until the {} has had no new record for {seconds} s",
                    self.side.name()
                );
            }
            sleep_until(quiet_at(last).min(asked + POLL)).await;
        }
    }
}

impl Cutover {
    /// What each topic holds on one side. A topic that the target lacks has no partitions there.
    pub(super) async fn held(&self, side: Side, topics: &[Topic]) -> Vec<Result<Held, CopyError>> {
        let partitions = |topic: &Topic| match side {
            Side::Source => topic.partitions.clone(),
            Side::Target => {
                let count = topic.pair.target.topic.map_or(0, |it| it.partitions as i32);
                (0..count).map(|number| TopicPartition::new(topic.name(), number)).collect()
            }
        };
        let ask = |partitions: Vec<TopicPartition>| async move {
            Ok::<_, CopyError>(match side {
                _ if partitions.is_empty() => BTreeMap::new(),
                Side::Source => self.clusters.source.cluster().held_offsets(&partitions).await?,
                Side::Target => self.clusters.target.all_held_offsets(&partitions).await?,
            })
        };
        match ask(topics.iter().flat_map(partitions).collect()).await {
            Ok(all) => topics
                .iter()
                .map(|it| Ok(partitions(it).iter().map(|of| all[of].clone()).collect()))
                .collect(),
            Err(error) if topics.len() == 1 => vec![Err(error)],
            // One topic's trouble must not stop the others.
            Err(_) => {
                let one = |topic| async move {
                    Ok(ask(partitions(topic)).await?.into_values().collect())
                };
                futures::future::join_all(topics.iter().map(one)).await
            }
        }
    }
}
