//! Finishing a topic's move: the cut-over, the way back, and the status that says what is left.

mod back;
mod backward;
mod forward;
mod groups;
mod hindrance;
mod late;
mod quiet;
pub(crate) mod seal;
mod sides;
#[cfg(test)]
mod simulation;
mod status;
mod transfer;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use futures::{StreamExt, stream};
use kafka08_client::{OnGap, TopicPartition};
use kafka08_consumer::{Admin, Subscription, TopicFilter};

pub use self::groups::{GroupState, GroupStatus};
pub use self::hindrance::Hindrance;
pub(crate) use self::seal::{CutOver, Seal};
use self::sides::LOCK;
pub use self::status::{TopicState, TopicStatus};
use crate::clusters::{Clusters, RealClusters};
use crate::origin::TopicPair;
use crate::target::Target;
use crate::{CopyError, MigrateError, MirrorConfig};

/// How many topics or groups are worked on at once.
const AT_ONCE: usize = 8;

/// How to cut over, and back.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CutoverConfig {
    /// The source, the names on the target, and which losses are accepted. What is left to copy is
    /// copied with these settings, in the group that has mirrored it or else in this one.
    pub mirror: MirrorConfig,
    /// For how long the side that is left must have had no new record. The default is 10 s.
    pub quiet_for: Duration,
    /// How much longer to wait for that before a topic is given up. The default is a minute.
    pub patience: Duration,
    /// Whether late records are appended to a compacted topic, where they may replace newer values.
    pub overwrite_compacted: bool,
    /// Whether records go back without their headers to a source that cannot store those.
    pub drop_headers: bool,
    /// The groups that count. Unset, all do.
    pub groups: Option<TopicFilter>,
    /// Whether only to check, and to change nothing but what is remembered of verification.
    pub dry_run: bool,
}

/// Moves the writing of topics from the source to the target, or back, together with their groups.
/// Any of its calls can be cancelled or killed at any point, and made again.
///
/// ```no_run
/// use kafka08_consumer::{ConsumerConfig, Subscription};
/// use kafka08_mirror::target::Target;
/// use kafka08_mirror::{CopyError, Cutover, CutoverConfig, MirrorConfig};
///
/// # async fn example() -> Result<(), CopyError> {
/// let config = CutoverConfig::new(MirrorConfig::new(ConsumerConfig::new("zk1:2181/kafka", "to-new")));
/// let target = Target::new("new1:9092", Default::default())?;
/// let cutover = Cutover::connect(config, Subscription::topics([("clicks", 1)]), target).await?;
/// assert!(cutover.run().await?.is_complete());
/// assert!(cutover.status().await?.iter().all(|topic| topic.is_finished()));
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Cutover {
    config: CutoverConfig,
    subscription: Subscription,
    clusters: Arc<RealClusters>,
    /// Limits how many records the status reads at once.
    lookups: tokio::sync::Semaphore,
}

/// What a cut-over or a cut-back did, or in a dry run would do.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
#[must_use]
pub struct CutoverReport {
    /// The topics whose producers may start on the other side. Each has the number of late or
    /// returned records that this run took across; in a dry run, the number of their offsets.
    pub topics: BTreeMap<String, u64>,
    /// The groups that this run moved, each with its name on the other side.
    pub moved: BTreeMap<String, String>,
    /// The groups that still have members on the side that is left.
    pub active: Vec<String>,
    /// The groups that are stopped, and could not be moved.
    pub refused: Vec<(String, MigrateError)>,
    /// The topics that keep everything on the target only because the source's retention is not known.
    pub keeping_everything: Vec<String>,
    /// Whether records went back without their times, which the source cannot store.
    pub has_dropped_times: bool,
    /// Why topics were left as they were.
    pub errors: Vec<CopyError>,
}

/// A topic of the source that is being worked on.
#[derive(Clone, Debug)]
struct Topic {
    pair: TopicPair,
    partitions: Vec<TopicPartition>,
}

impl CutoverConfig {
    /// The defaults, for the source of `mirror`.
    pub fn new(mirror: MirrorConfig) -> Self {
        let (quiet_for, patience) = (Duration::from_secs(10), Duration::from_secs(60));
        Self {
            mirror,
            quiet_for,
            patience,
            overwrite_compacted: false,
            drop_headers: false,
            groups: None,
            dry_run: false,
        }
    }

    fn skips_gaps(&self) -> bool {
        self.mirror.consumer.fetch.on_gap == Some(OnGap::Skip)
    }
}

impl CutoverReport {
    /// Whether every topic has crossed, and every group that is stopped.
    pub fn is_complete(&self) -> bool {
        !self.topics.is_empty() && self.errors.is_empty() && self.refused.is_empty()
    }
}

impl Topic {
    fn name(&self) -> &str {
        &self.pair.source.topic
    }
}

impl Cutover {
    /// Checks that both clusters answer, and that the source has each topic that is named. It changes
    /// nothing.
    pub async fn connect(
        config: CutoverConfig,
        subscription: Subscription,
        target: Target,
    ) -> Result<Self, CopyError> {
        let consumer = config.mirror.consumer.clone();
        let fetch = consumer.fetch.clone().on_gap(Some(OnGap::Stop)).skip_corrupt(false);
        let mut clusters =
            RealClusters::open(Admin::connect(consumer).await?, target, fetch).await?;
        clusters.routes = config.mirror.routes.clone();
        clusters.source_defaults = config.mirror.source_defaults.clone();
        let cutover = Self {
            config,
            subscription,
            clusters: Arc::new(clusters),
            lookups: tokio::sync::Semaphore::new(AT_ONCE),
        };
        let names = cutover.topic_names().await?;
        cutover.config.mirror.routes.check(|name| names.iter().any(|it| it == name))?;
        Ok(cutover)
    }

    /// Ends the ZooKeeper session at once, rather than leaving it to time out.
    pub async fn close(self) {
        self.clusters.source.clone().close().await;
    }

    async fn topic_names(&self) -> Result<Vec<String>, CopyError> {
        let (admin, exclude_internal) =
            (&self.clusters.source, self.config.mirror.consumer.exclude_internal_topics);
        let mut names = admin.topics().await?;
        if let Some(unknown) =
            self.subscription.topic_names().find(|name| !names.iter().any(|it| it == name))
        {
            return Err(kafka08_client::Error::unknown_topic(
                unknown,
                names.iter().map(|it| &**it),
            )
            .into());
        }
        names.retain(|name| self.subscription.includes(name, exclude_internal));
        match names.is_empty() {
            true => Err(kafka08_consumer::Error::Invalid(
                "none of the source's topics is chosen".into(),
            )
            .into()),
            false => Ok(names),
        }
    }

    async fn read_topic(&self, name: &str) -> Result<Topic, CopyError> {
        let pair = TopicPair::read(&*self.clusters, name).await?;
        Ok(Topic { pair, partitions: self.clusters.source.partitions(name).await? })
    }

    /// Runs `work` on the chosen topics whose locks it gets. A dry run takes none.
    async fn with_locks(
        &self,
        work: impl AsyncFnOnce(Vec<Topic>, &mut CutoverReport) -> Result<(), CopyError>,
    ) -> Result<CutoverReport, CopyError> {
        let (names, mut report) = (self.topic_names().await?, CutoverReport::default());
        let locked =
            join_all(names.iter().map(|name| async move { self.lock(name).await.map(|()| name) }))
                .await;
        let locked = keep_ok(locked, &mut report.errors);
        let topics = for_each(locked.iter().map(|name| self.read_topic(name))).await;
        let outcome = work(keep_ok(topics, &mut report.errors), &mut report).await;
        // A lock that stays ends with the session.
        let paths =
            Vec::from_iter(locked.iter().map(|name| self.clusters.history_path(name, LOCK)));
        join_all(paths.iter().map(|path| self.clusters.source.release_node(path))).await;
        outcome.map(|()| report)
    }

    /// Waits for as long as the session of a run that was killed can last.
    async fn lock(&self, topic: &str) -> Result<(), CopyError> {
        let consumer = &self.config.mirror.consumer;
        let mut retry = consumer
            .client
            .retry_policy()
            .time_limit(consumer.zookeeper.session_timeout * 3)
            .start();
        while !self.config.dry_run
            && !self.clusters.source.hold_node(&self.clusters.history_path(topic, LOCK)).await?
        {
            if retry.is_exhausted() {
                return Err(Hindrance::Locked.of(topic));
            }
            retry.pause().await;
        }
        Ok(())
    }
}

/// Fails if `topic`, which is cut over, has records on the source that the target lacks.
pub(crate) async fn check_none_late(clusters: &RealClusters, topic: &str) -> Result<(), CopyError> {
    let state = clusters.topic_state(topic).await?;
    let (partitions, mut count) = (clusters.source.partitions(topic).await?, 0);
    for (partition, held) in clusters.source.cluster().held_offsets(&partitions).await? {
        let seal = state
            .seal(&partition)
            .ok_or_else(|| CopyError::Replaced { topic: topic.to_owned() })?;
        if seal.first_late(clusters, &partition, &held).await?.is_some() {
            count += seal.late_offsets(held.end);
        }
    }
    if count == 0 { Ok(()) } else { Err(Hindrance::Late { count }.of(topic)) }
}

/// The outcomes of `work`, in order.
async fn for_each<T>(work: impl IntoIterator<Item = impl Future<Output = T>>) -> Vec<T> {
    stream::iter(Vec::from_iter(work)).buffered(AT_ONCE).collect().await
}

fn keep_ok<T>(outcomes: Vec<Result<T, CopyError>>, errors: &mut Vec<CopyError>) -> Vec<T> {
    outcomes.into_iter().filter_map(|it| it.map_err(|error| error.add_to(errors)).ok()).collect()
}
