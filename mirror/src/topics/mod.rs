//! Giving the target the source's topics.

mod contents;
mod defaults;
mod retention;
mod settings;
mod source;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use kafka08_client::{Metadata, NewTopic, Operation, TopicPartition};
use kafka08_consumer::Admin;
use parking_lot::Mutex;
use tokio::time::Instant;

use self::contents::{Contents, is_mirrored};
pub use self::defaults::SourceDefaults;
use self::retention::RETENTION_BYTES;
pub use self::retention::Shortfall;
pub(crate) use self::retention::{is_compacted, shortfalls};
pub(crate) use self::settings::{Choices, Earlier, rules_of};
use self::settings::{Proposal, has_value};
pub(crate) use self::source::SourceSettings;
use crate::clusters::{Clusters, RealClusters};
use crate::copy::batch::TopicRules;
use crate::history::HistoryStore;
use crate::origin::TopicPair;
use crate::target::{Target, TargetError};
use crate::{CopyError, MirrorConfig};

/// For this long, the partitions of a topic share one look at it.
const SHARED_FOR: Duration = Duration::from_secs(2);
/// How long a change of settings may take to reach every broker.
const SETTLING_TIME: Duration = Duration::from_millis(500);

/// A topic's settings.
pub(crate) type Config = BTreeMap<String, String>;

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
    source: SourceSettings,
    /// What the target must keep.
    required: Config,
    pub(crate) change: TopicChange,
    /// The settings to change, if it exists.
    pub(crate) new_settings: Config,
    /// What it takes once the changes are made.
    pub(crate) rules: TopicRules,
    pub(crate) warnings: Vec<String>,
    pub(crate) obstacles: Vec<CopyError>,
    /// Whether it exists and is to be changed, but is not yet recorded as this source's copy.
    awaits_origin: bool,
}

#[derive(Debug)]
pub(crate) struct Topics {
    admin: Admin,
    target: Target,
    histories: HistoryStore,
    keeps_offsets: bool,
    replication_factor: Option<i16>,
    choices: Choices,
    source_defaults: Option<SourceDefaults>,
    prepared: Mutex<HashMap<Arc<str>, SharedLook>>,
    logged_warnings: Mutex<HashSet<String>>,
}

/// The latest look at one topic. It is locked while the next is being taken.
type SharedLook = Arc<tokio::sync::Mutex<Option<Prepared>>>;

#[derive(Debug)]
struct Prepared {
    at: Instant,
    outcome: Result<Ready, CopyError>,
}

#[derive(Clone, Copy, Debug)]
struct Ready {
    partitions: usize,
    rules: TopicRules,
    awaits_origin: bool,
}

impl Topics {
    pub(crate) fn new(
        admin: Admin,
        target: Target,
        histories: HistoryStore,
        config: &MirrorConfig,
    ) -> Self {
        Self {
            admin,
            target,
            histories,
            keeps_offsets: config.keep_offsets,
            replication_factor: config.replication_factor,
            choices: Choices::new(&config.topic_config),
            source_defaults: config.source_defaults.clone(),
            prepared: <_>::default(),
            logged_warnings: <_>::default(),
        }
    }

    /// Makes sure that the target has `partition`, and says what its topic takes.
    ///
    /// An existing topic with no recorded origin is only checked. The caller records the origin, and
    /// then calls this again.
    pub(crate) async fn prepare(
        &self,
        clusters: &RealClusters,
        partition: &TopicPartition,
    ) -> Result<TopicRules, CopyError> {
        let topic = &partition.topic;
        let prepared = self.prepared.lock().entry(topic.clone()).or_default().clone();
        let mut prepared = prepared.lock().await;
        let recent = prepared.as_ref().filter(|it| it.at.elapsed() < SHARED_FOR);
        if let Some(ready) = recent.map(|it| it.outcome.clone()).transpose()?
            && (partition.partition as usize) < ready.partitions
            && !(ready.awaits_origin && clusters.topic_state(topic).await?.origin.is_some())
        {
            return Ok(ready.rules);
        }
        let outcome = self.change_until_ready(clusters, topic).await;
        *prepared = Some(Prepared { at: Instant::now(), outcome: outcome.clone() });
        outcome.map(|ready| ready.rules)
    }

    /// The topics that were ready when they were last prepared.
    pub(crate) fn prepared_topics(&self) -> Vec<Arc<str>> {
        let is_ready = |look: &SharedLook| {
            look.try_lock().is_ok_and(|look| look.as_ref().is_some_and(|it| it.outcome.is_ok()))
        };
        let prepared = self.prepared.lock();
        prepared.iter().filter(|(_, look)| is_ready(look)).map(|(topic, _)| topic.clone()).collect()
    }

    /// Makes an existing topic keep what the source now does. It creates nothing.
    pub(crate) async fn follow(
        &self,
        clusters: &RealClusters,
        topic: &str,
    ) -> Result<(), CopyError> {
        let setup = self.inspect(clusters, topic).await?;
        match setup.change {
            TopicChange::Create { .. } => Ok(()),
            _ => self.accept(topic, &setup).await,
        }
    }

    async fn change_until_ready(
        &self,
        clusters: &RealClusters,
        topic: &str,
    ) -> Result<Ready, CopyError> {
        let mut retry = self.target.config().retry_policy().start();
        let mut has_changed = false;
        loop {
            let setup = self.inspect(clusters, topic).await?;
            self.accept(topic, &setup).await?;
            let (partitions, change) = (setup.partitions(), &setup.change);
            let TopicSetup { rules, awaits_origin, .. } = setup;
            if *change == TopicChange::None || awaits_origin {
                return Ok(Ready { partitions, rules, awaits_origin });
            }
            if std::mem::replace(&mut has_changed, true) {
                retry.log_failure(
                    &format!("create {topic:?}"),
                    &CopyError::Unlisted { topic: topic.to_owned() },
                );
                retry.pause().await;
            }
            if self.apply(topic, partitions, change, false).await? {
                tracing::info!("{topic}: {} on the target", change.describe(partitions, true));
            }
        }
    }

    /// Fails with the first obstacle. Otherwise, unless the topic awaits its origin, it changes the
    /// settings, and notes what they meet.
    async fn accept(&self, topic: &str, setup: &TopicSetup) -> Result<(), CopyError> {
        setup.obstacles.first().cloned().map_or(Ok(()), Err)?;
        if setup.awaits_origin {
            return Ok(());
        }
        for warning in &setup.warnings {
            if self.logged_warnings.lock().insert(warning.clone()) {
                tracing::warn!("{topic}, and any other such topic: {warning}");
            }
        }
        change_settings(&self.target, topic, &setup.new_settings).await?;
        setup.source.note_accepted(&self.admin, &self.histories, &setup.required).await
    }

    /// Asks the target whether it would make the changes.
    pub(crate) async fn validate(&self, topic: &str, setup: &TopicSetup) -> Vec<CopyError> {
        let mut refusals = Vec::new();
        refusals.extend(self.apply(topic, setup.partitions(), &setup.change, true).await.err());
        if !setup.new_settings.is_empty() {
            refusals
                .extend(self.target.set_topic_config(topic, &setup.new_settings, true).await.err());
        }
        refusals.into_iter().map(CopyError::from).collect()
    }

    /// Returns whether it changed anything, or with `only_checks` whether it would.
    async fn apply(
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
            TopicChange::AddPartitions { .. } => {
                self.target.grow_topic(topic, partitions, only_checks).await
            }
            TopicChange::None => Ok(false),
        }
    }

    /// Compares the two sides, and changes nothing.
    pub(crate) async fn inspect(
        &self,
        clusters: &RealClusters,
        topic: &str,
    ) -> Result<TopicSetup, CopyError> {
        let setup = self.inspect_once(clusters, topic).await?;
        if !setup.obstacles.iter().any(|error| matches!(error, CopyError::KeepsLess { .. })) {
            return Ok(setup);
        }
        // Another member may just have raised a limit, and noted that before this broker heard of it.
        tokio::time::sleep(SETTLING_TIME).await;
        self.inspect_once(clusters, topic).await
    }

    async fn inspect_once(
        &self,
        clusters: &RealClusters,
        topic: &str,
    ) -> Result<TopicSetup, CopyError> {
        // The target first: another member may add partitions, but only those that the source has.
        let metadata = self.target.metadata(&[topic]).await?;
        let defaults = self.source_defaults.as_ref();
        let source = SourceSettings::read(&self.admin, &self.histories, topic, defaults).await?;
        let mut setup = match metadata.topic(topic) {
            Some(found) => self.inspect_existing(clusters, source, found.partitions.len()).await?,
            None => self.inspect_missing(source, &metadata).await?,
        };
        setup.obstacles.extend(self.denial(topic, &metadata));
        let lifts_size_limit = matches!(setup.change, TopicChange::Create { .. })
            || setup.new_settings.contains_key(RETENTION_BYTES);
        let is_chosen = self.choices.config.contains_key(RETENTION_BYTES);
        if setup.source.has_size_limit && lifts_size_limit && !is_chosen {
            let warning = "retention.bytes is not carried over, since the same records can take \
                           many times as many bytes on the target; its size there has no limit";
            setup.warnings.push(warning.to_owned());
        }
        if self.keeps_offsets && (is_compacted(&setup.source.config) || setup.rules.is_compacted) {
            setup.obstacles.insert(0, CopyError::Compacted { topic: topic.to_owned() });
        }
        Ok(setup)
    }

    async fn inspect_existing(
        &self,
        clusters: &RealClusters,
        source: SourceSettings,
        found: usize,
    ) -> Result<TopicSetup, CopyError> {
        let (topic, needed) =
            (source.description.name.clone(), source.description.partitions.len());
        let mut in_force = self.target.topic_config(&topic).await?;
        let state = TopicPair::read(clusters, &topic).await?.target;
        let is_mirrored = is_mirrored(clusters, &topic, &state).await?;
        let earlier = match source.required_earlier() {
            _ if !is_mirrored => Earlier::NotMirrored,
            Some(required) => Earlier::Required(required),
            None => Earlier::Unnoted,
        };
        let propose = |earlier| self.choices.for_existing_topic(&source.config, &in_force, earlier);
        let mut proposal = propose(earlier);
        // Its records are read only if it is to be changed, by the mirror or on the mirror's advice.
        let contents =
            match found == needed && proposal.config.is_empty() && proposal.shortfalls.is_empty() {
                true => Contents::default(),
                false => Contents::read(clusters, &topic, found).await?,
            };
        if contents.has_copies && !is_mirrored {
            proposal = propose(Earlier::Unnoted);
        }
        let Proposal { config: mut new_settings, required, mut warnings, shortfalls } = proposal;

        let (mut change, mut obstacles) = (TopicChange::None, Vec::new());
        if let Some(error) = contents.other_writer {
            obstacles.push(error);
            new_settings.clear();
        } else {
            // More partitions move the keys of whoever else produces to a topic.
            if found < needed && is_mirrored {
                change = TopicChange::AddPartitions { from: found };
            } else if found != needed {
                obstacles.push(CopyError::PartitionCount { topic: topic.clone(), needed, found });
            }
            if contents.is_written
                && let Some(setting) = self.choices.keep_as_much(&in_force, &mut new_settings)
            {
                obstacles.push(CopyError::WouldRemove { topic: topic.clone(), setting });
                new_settings.clear();
            }
            if !shortfalls.is_empty() {
                obstacles.push(CopyError::KeepsLess { topic, shortfalls });
            }
        }
        in_force.extend(new_settings.clone());
        if is_compacted(&source.config) && !is_compacted(&in_force) {
            warnings.push("it is compacted on the source, but not on the target".into());
        }
        let is_changed = change != TopicChange::None || !new_settings.is_empty();
        let (rules, awaits_origin) = (rules_of(&in_force), is_changed && state.origin.is_none());
        Ok(TopicSetup {
            source,
            required,
            change,
            new_settings,
            rules,
            warnings,
            obstacles,
            awaits_origin,
        })
    }

    async fn inspect_missing(
        &self,
        source: SourceSettings,
        metadata: &Metadata,
    ) -> Result<TopicSetup, CopyError> {
        let Proposal { config, required, mut warnings, .. } =
            self.choices.for_new_topic(&source.config);
        let mut new = NewTopic::new(&source.description.name, source.description.partitions.len());
        (new.replication_factor, new.config) = (self.replication_factor, config);
        // Unlike reading a broker's settings, this takes no permission on the cluster.
        let (preview, obstacles) = match self.target.preview_topic(&new).await {
            Ok(preview) => (preview, Vec::new()),
            Err(error) if error.is_retriable() => return Err(error.into()),
            Err(error) => (<_>::default(), vec![error.into()]),
        };

        let (on_source, brokers) =
            (source.description.replication_factor(), metadata.brokers().len());
        let possible = |count: usize| count.min(brokers).clamp(1, i16::MAX as usize) as i16;
        // A target that does not tell its default gets the usual number.
        let default = preview.replication_factor.unwrap_or(possible(3));
        let replication_factor =
            self.replication_factor.unwrap_or(possible(on_source).max(default));
        if self.replication_factor.is_none() && brokers < on_source {
            warnings.push(format!(
                "it has {on_source} replicas on the source, but the target has only {brokers} brokers"
            ));
        }
        let mut in_force = preview.config;
        in_force.extend(new.config.clone());
        let change = TopicChange::Create { replication_factor, config: new.config };
        let (rules, new_settings, awaits_origin) = (rules_of(&in_force), Config::new(), false);
        Ok(TopicSetup {
            source,
            required,
            change,
            new_settings,
            rules,
            warnings,
            obstacles,
            awaits_origin,
        })
    }

    /// A permission that the mirror will need and lacks.
    fn denial(&self, topic: &str, metadata: &Metadata) -> Option<CopyError> {
        use Operation::{Delete, DescribeConfigs, Read, Write};
        let mut needed =
            [Write, Read, DescribeConfigs].into_iter().chain(self.keeps_offsets.then_some(Delete));
        let denied = needed.find(|operation| metadata.allows(topic, *operation) == Some(false))?;
        Some(TargetError::denied_on_topic(denied, topic).into())
    }
}

/// Sets `config` in an existing topic, and waits until a broker has it.
pub(crate) async fn change_settings(
    target: &Target,
    topic: &str,
    config: &Config,
) -> Result<(), TargetError> {
    if config.is_empty() {
        return Ok(());
    }
    target.set_topic_config(topic, config, false).await?;
    tracing::info!("{topic}: set {} on the target", describe_settings(config));
    let mut retry =
        target.config().retry_policy().time_limit(target.config().connect_timeout).start();
    // A broker may spell a value in a way of its own, so this gives up without an error.
    while !retry.is_exhausted() {
        let found = target.topic_config(topic).await?;
        if config.iter().all(|(key, value)| has_value(&found, key, value)) {
            break;
        }
        retry.pause().await;
    }
    Ok(())
}

pub(crate) fn describe_settings(config: &Config) -> String {
    Vec::from_iter(config.iter().map(|(key, value)| format!("{key}={value}"))).join(", ")
}

impl TopicSetup {
    fn partitions(&self) -> usize {
        self.source.description.partitions.len()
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
                let comma = if config.is_empty() { "" } else { ", " };
                format!(
                    "{create} with partitions={partitions}, replicas={replication_factor}{comma}{}",
                    describe_settings(config)
                )
            }
        }
    }
}
