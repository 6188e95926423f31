//! Giving the target the source's topics.

mod settings;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use kafka08_client::TopicPartition;
use kafka08_consumer::Admin;
use parking_lot::Mutex;
use tokio::time::Instant;

pub(crate) use self::settings::rules_of;
use self::settings::{Translation, is_compacted, translate, with_defaults};
use crate::copy::batch::TopicRules;
use crate::history::HistoryStore;
use crate::target::{NewTopic, Operation, Target, TargetError, TopicInfo};
use crate::{CopyError, MirrorConfig};

/// For this long, the partitions of a topic share one look at it.
const SHARED_FOR: Duration = Duration::from_secs(2);

/// What a mirror must do to a topic on the target before it can write.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TopicChange {
    /// Nothing.
    None,
    /// Create it, with as many partitions as the source has.
    #[non_exhaustive]
    Create {
        /// How many replicas each partition gets.
        replication_factor: i16,
        /// The topic's own settings.
        config: BTreeMap<String, String>,
    },
    /// Add the partitions that the source has gained since it was first mirrored.
    #[non_exhaustive]
    AddPartitions {
        /// How many the target has now.
        from: usize,
    },
}

/// A topic as it was found on both sides.
#[derive(Debug)]
pub(crate) struct TopicSetup {
    pub(crate) partitions: usize,
    pub(crate) change: TopicChange,
    /// What it takes once the change is made.
    pub(crate) rules: TopicRules,
    pub(crate) warnings: Vec<String>,
    pub(crate) obstacles: Vec<CopyError>,
}

#[derive(Debug)]
pub(crate) struct Topics {
    admin: Admin,
    target: Target,
    histories: HistoryStore,
    keeps_offsets: bool,
    replication_factor: Option<i16>,
    prepared: Mutex<HashMap<Arc<str>, SharedLook>>,
}

/// The latest look at one topic. It is locked while the next is being taken.
type SharedLook = Arc<tokio::sync::Mutex<Option<Prepared>>>;

#[derive(Debug)]
struct Prepared {
    at: Instant,
    /// With the number of partitions.
    outcome: Result<(usize, TopicRules), CopyError>,
}

impl Topics {
    pub(crate) fn new(
        admin: Admin,
        target: Target,
        histories: HistoryStore,
        config: &MirrorConfig,
    ) -> Self {
        let MirrorConfig { keep_offsets: keeps_offsets, replication_factor, .. } = *config;
        Self {
            admin,
            target,
            histories,
            keeps_offsets,
            replication_factor,
            prepared: <_>::default(),
        }
    }

    /// Makes sure that the target has `partition`, and says what its topic takes.
    pub(crate) async fn prepare(
        &self,
        partition: &TopicPartition,
    ) -> Result<TopicRules, CopyError> {
        let prepared = self.prepared.lock().entry(partition.topic.clone()).or_default().clone();
        let mut prepared = prepared.lock().await;
        let applies = |Prepared { at, outcome }: &Prepared| {
            at.elapsed() < SHARED_FOR
                && outcome
                    .as_ref()
                    .map_or(true, |(count, _)| (partition.partition as usize) < *count)
        };
        let prepared = match prepared.take().filter(applies) {
            Some(recent) => prepared.insert(recent),
            None => {
                let outcome = self.change_until_ready(&partition.topic).await;
                prepared.insert(Prepared { at: Instant::now(), outcome })
            }
        };
        prepared.outcome.clone().map(|(_, rules)| rules)
    }

    async fn change_until_ready(&self, topic: &str) -> Result<(usize, TopicRules), CopyError> {
        let mut retry = self.target.config().retry_policy().start();
        let mut has_changed = false;
        loop {
            let TopicSetup { partitions, change, rules, warnings, obstacles, .. } =
                self.inspect(topic).await?;
            obstacles.into_iter().next().map_or(Ok(()), Err)?;
            if change == TopicChange::None {
                return Ok((partitions, rules));
            }
            if std::mem::replace(&mut has_changed, true) {
                retry.log_failure(&format!("create {topic:?}"), &"the target does not list it yet");
                retry.pause().await;
            }
            if self.apply(topic, partitions, &change, false).await? {
                tracing::info!("{topic}: {} on the target", change.describe(partitions, true));
                warnings.iter().for_each(|warning| tracing::warn!("{topic}: {warning}"));
            }
        }
    }

    /// Returns whether it changed anything. With `only_checks`, the target only says if it would
    /// create the topic.
    pub(crate) async fn apply(
        &self,
        topic: &str,
        partitions: usize,
        change: &TopicChange,
        only_checks: bool,
    ) -> Result<bool, TargetError> {
        match change {
            TopicChange::Create { replication_factor, config } => {
                let mut new = NewTopic::new(topic, partitions);
                (new.replication_factor, new.config) = (Some(*replication_factor), config.clone());
                self.target.create_topic(&new, only_checks).await
            }
            TopicChange::AddPartitions { .. } if !only_checks => {
                self.target.add_partitions(topic, partitions).await
            }
            _ => Ok(false),
        }
    }

    /// Compares the two sides, and changes nothing.
    pub(crate) async fn inspect(&self, topic: &str) -> Result<TopicSetup, CopyError> {
        // The target first: another member may add partitions, but only those that the source has.
        let metadata = self.target.metadata(&[topic]).await?;
        let source = self.admin.describe_topic(topic).await?;
        let partitions = source.partitions.len();
        let (mut warnings, mut obstacles) = (Vec::new(), Vec::new());
        let (change, config) = match metadata.topics.get(topic) {
            Some(found) => {
                let change = self.compare_partitions(topic, partitions, found).await?;
                obstacles.extend(self.denial(topic, found));
                let change = change.unwrap_or_else(|| {
                    let (topic, found) = (topic.to_owned(), found.partition_count());
                    obstacles.push(CopyError::PartitionCount { topic, needed: partitions, found });
                    TopicChange::None
                });
                let config = self.target.topic_config(topic).await?;
                if is_compacted(&source.config) && !is_compacted(&config) {
                    warnings.push("it is compacted on the source, but not on the target".into());
                }
                (change, config)
            }
            None => {
                let Translation { config, warnings: of_settings } = translate(&source.config);
                warnings = of_settings;
                let wanted = source.replication_factor();
                let possible = wanted.min(metadata.brokers.len()).clamp(1, i16::MAX as usize);
                if self.replication_factor.is_none() && possible < wanted {
                    warnings.push(format!(
                        "it has {wanted} replicas on the source, but the target has only \
                         {possible} brokers"
                    ));
                }
                let replication_factor = self.replication_factor.unwrap_or(possible as i16);
                // Reading these takes a permission on the cluster, which a mirror need not have.
                let defaults = self.target.broker_config().await.unwrap_or_default();
                let in_force = with_defaults(config.clone(), &defaults);
                (TopicChange::Create { replication_factor, config }, in_force)
            }
        };
        if self.keeps_offsets && (is_compacted(&source.config) || is_compacted(&config)) {
            obstacles.push(CopyError::Compacted { topic: topic.to_owned() });
        }
        Ok(TopicSetup { partitions, change, rules: rules_of(&config), warnings, obstacles })
    }

    /// `None` if the numbers differ and must not be made equal. Only a topic that has been mirrored
    /// is given more partitions, since that moves the keys of whoever else produces to it.
    async fn compare_partitions(
        &self,
        topic: &str,
        needed: usize,
        found: &TopicInfo,
    ) -> Result<Option<TopicChange>, CopyError> {
        let from = found.partition_count();
        for number in (0..from).filter(|_| from < needed) {
            let partition = TopicPartition::new(topic, number as i32);
            if self.histories.read(&partition).await?.history.is_some() {
                return Ok(Some(TopicChange::AddPartitions { from }));
            }
        }
        Ok((from == needed).then_some(TopicChange::None))
    }

    /// A permission that the mirror will need and lacks.
    fn denial(&self, topic: &str, found: &TopicInfo) -> Option<CopyError> {
        let deletes = self.keeps_offsets.then_some(Operation::Delete);
        let mut needed = [Operation::Write, Operation::Read].into_iter().chain(deletes);
        let denied = needed.find(|operation| found.allows(*operation) == Some(false))?;
        Some(TargetError::denied_on_topic(denied, topic).into())
    }
}

impl TopicChange {
    /// What is done to a topic that is to have `partitions`, in the past tense if `is_done`.
    pub(crate) fn describe(&self, partitions: usize, is_done: bool) -> String {
        let (create, add) = if is_done { ("created", "added") } else { ("create", "add") };
        match self {
            Self::None => format!("exists with {partitions} partitions"),
            Self::AddPartitions { from } => {
                format!("{add} partitions {from} to {}", partitions - 1)
            }
            Self::Create { replication_factor, config } => {
                let settings = config.iter().map(|(key, value)| format!(", {key}={value}"));
                let settings = String::from_iter(settings);
                format!(
                    "{create} with partitions={partitions}, replicas={replication_factor}{settings}"
                )
            }
        }
    }
}
