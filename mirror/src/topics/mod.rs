//! Giving the target the source's topics.

mod contents;
mod defaults;
mod retention;
mod settings;
mod source;
mod times;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use kafka08_client::{Metadata, Operation, TopicPartition, TopicRequest};
use kafka08_protocol::Timestamp;
use parking_lot::Mutex;
use tokio::time::Instant;

pub(crate) use self::contents::Contents;
use self::contents::is_mirrored;
pub use self::defaults::SourceDefaults;
pub use self::retention::Shortfall;
use self::retention::{RETENTION_BYTES, RETENTION_MS, limit_text};
pub(crate) use self::retention::{is_compacted, keeps_everything_by_default, shortfalls};
pub(crate) use self::settings::{Choices, Earlier, rules_of};
use self::settings::{Proposal, has_value};
pub(crate) use self::source::SourceSettings;
pub(crate) use self::times::TimeRules;
use crate::clusters::{Clusters, RealClusters};
use crate::copy::TargetTopics;
use crate::copy::batch::TopicRules;
use crate::origin::TopicPair;
use crate::shared_lookup::PerTopic;
use crate::target::{Target, TargetError};
use crate::{CopyError, MirrorConfig};

/// For this long, the partitions of a topic share one look at it.
const SHARED_FOR: Duration = Duration::from_secs(2);
/// How long a change of settings may take to reach every broker.
const SETTLING_TIME: Duration = Duration::from_millis(500);

/// A topic's settings.
pub(crate) type Config = BTreeMap<String, String>;

/// What a mirror must do to a topic on the target before it can write.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum TopicChange {
    #[default]
    None,
    /// Create it, with as many partitions as the source has.
    Create { replication_factor: i16, config: Config },
    /// Add the partitions that the source has gained since it was first mirrored.
    AddPartitions { from: usize },
}

/// A topic as it was found on both sides.
#[derive(Debug)]
pub(crate) struct TopicSetup {
    source: SourceSettings,
    pub(crate) change: TopicChange,
    /// Its `config` has the settings to change, if the topic exists.
    pub(crate) proposal: Proposal,
    /// What it takes once the changes are made.
    pub(crate) rules: TopicRules,
    pub(crate) obstacles: Vec<CopyError>,
    /// Whether it exists and is to be changed, but is not yet recorded as this source's copy.
    awaits_origin: bool,
}

#[derive(Debug)]
pub(crate) struct Topics {
    clusters: Arc<RealClusters>,
    keeps_offsets: bool,
    keeps_times: bool,
    replication_factor: Option<i16>,
    choices: Choices,
    /// The latest look at each topic, and its time. It is locked while the next is being taken.
    prepared: PerTopic<Option<(Instant, Result<Ready, CopyError>)>>,
    logged_warnings: Mutex<HashSet<String>>,
}

#[derive(Clone, Copy, Debug)]
struct Ready {
    partitions: usize,
    rules: TopicRules,
    awaits_origin: bool,
}

impl TargetTopics for Topics {
    /// An existing topic with no recorded origin is only checked. The caller records the origin, and
    /// then calls this again.
    async fn prepare(&self, partition: &TopicPartition) -> Result<TopicRules, CopyError> {
        let topic = &partition.topic;
        let mut prepared = self.prepared.lock(topic).await;
        let recent = prepared.as_ref().filter(|(at, _)| at.elapsed() < SHARED_FOR);
        if let Some(ready) = recent.map(|(_, outcome)| outcome.clone()).transpose()?
            && (partition.partition as usize) < ready.partitions
            && !(ready.awaits_origin && self.clusters.topic_state(topic).await?.origin.is_some())
        {
            return Ok(ready.rules);
        }
        let outcome = Box::pin(self.change_until_ready(topic)).await;
        *prepared = Some((Instant::now(), outcome.clone()));
        outcome.map(|ready| ready.rules)
    }

    async fn keep_since(&self, topic: &str, millis: i64) -> Result<TimeRules, CopyError> {
        // Otherwise two partitions could each raise it, and the lower value could come last.
        let _alone = self.prepared.lock(topic).await;
        let target = &self.clusters.target;
        let mut config = target.topic_config(topic).await?;
        let needed = TimeRules::of(&config).retention_for(millis, Timestamp::now().millis);
        if self.choices.config.contains_key(RETENTION_MS) {
            // The user has decided what is kept.
            if needed.is_some() {
                tracing::warn!(
                    "{topic}: the stated retention.ms deletes records that the source holds"
                );
            }
            config.remove(RETENTION_MS);
        } else if let Some(needed) = needed {
            let raised =
                Config::from([(RETENTION_MS.to_owned(), limit_text(RETENTION_MS, needed))]);
            tracing::info!(
                "{topic}: the source holds records that the target would soon delete for their age"
            );
            change_settings(target, topic, &raised).await?;
            config.extend(raised);
        }
        Ok(TimeRules::of(&config))
    }
}

impl Topics {
    pub(crate) fn new(clusters: Arc<RealClusters>, config: &MirrorConfig) -> Self {
        Self {
            clusters,
            keeps_offsets: config.keep_offsets,
            keeps_times: config.keep_timestamps,
            replication_factor: config.replication_factor,
            choices: Choices::new(&config.topic_config),
            prepared: <_>::default(),
            logged_warnings: <_>::default(),
        }
    }

    /// The topics that were ready when they were last prepared.
    pub(crate) fn prepared_topics(&self) -> Vec<String> {
        self.prepared.unlocked_where(|look| matches!(look, Some((_, Ok(_)))))
    }

    /// Makes an existing topic keep what the source now does. It creates nothing.
    pub(crate) async fn follow(&self, topic: &str) -> Result<(), CopyError> {
        if self.clusters.topic_state(topic).await?.cut_over.is_some() {
            return Ok(());
        }
        let setup = self.inspect(topic).await?;
        if let TopicChange::Create { .. } = setup.change {
            return Ok(());
        }
        self.accept(topic, &setup).await?;
        // The source keeps a segment for longer while newer records are added to it.
        if self.keeps_times && setup.source.has_times {
            let source = &self.clusters.source;
            if let Some(first) =
                source.cluster().first_time(&source.partitions(topic).await?).await?
            {
                self.keep_since(topic, first).await?;
            }
        }
        Ok(())
    }

    async fn change_until_ready(&self, topic: &str) -> Result<Ready, CopyError> {
        let mut retry = self.clusters.target.config().retry_policy().start();
        let mut has_changed = false;
        loop {
            let setup = self.inspect(topic).await?;
            self.accept(topic, &setup).await?;
            let (partitions, change) = (setup.partitions(), &setup.change);
            let TopicSetup { rules, awaits_origin, .. } = setup;
            if *change == TopicChange::None || awaits_origin {
                return Ok(Ready { partitions, rules, awaits_origin });
            }
            if std::mem::replace(&mut has_changed, true) {
                let unlisted = CopyError::Unlisted { topic: topic.to_owned() };
                retry.log_failure(&format!("create {topic:?}"), &unlisted);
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
        for warning in &setup.proposal.warnings {
            if self.logged_warnings.lock().insert(warning.clone()) {
                tracing::warn!("{topic}, and any other such topic: {warning}");
            }
        }
        change_settings(&self.clusters.target, topic, &setup.proposal.config).await?;
        setup.source.note_accepted(&self.clusters, &setup.proposal.required).await
    }

    /// Asks the target whether it would make the changes.
    pub(crate) async fn validate(&self, topic: &str, setup: &TopicSetup) -> Vec<CopyError> {
        let (target, config) = (&self.clusters.target, &setup.proposal.config);
        let mut refusals = Vec::new();
        refusals.extend(self.apply(topic, setup.partitions(), &setup.change, true).await.err());
        if !config.is_empty() {
            refusals.extend(target.set_topic_config(topic, config, true).await.err());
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
                let mut new = TopicRequest::new(topic, partitions);
                (new.replication_factor, new.config) = (Some(*replication_factor), config.clone());
                self.clusters.target.create_topic(&new, only_checks).await
            }
            TopicChange::AddPartitions { .. } => {
                self.clusters.target.grow_topic(topic, partitions, only_checks).await
            }
            TopicChange::None => Ok(false),
        }
    }

    /// Compares the two sides, and changes nothing.
    pub(crate) async fn inspect(&self, topic: &str) -> Result<TopicSetup, CopyError> {
        let setup = self.inspect_once(topic).await?;
        if !setup.obstacles.iter().any(|error| matches!(error, CopyError::KeepsLess { .. })) {
            return Ok(setup);
        }
        // Another member may just have raised a limit, and noted that before this broker heard of it.
        tokio::time::sleep(SETTLING_TIME).await;
        self.inspect_once(topic).await
    }

    async fn inspect_once(&self, topic: &str) -> Result<TopicSetup, CopyError> {
        // The target first: another member may add partitions, but only those that the source has.
        self.clusters.find_route(topic).await?;
        let name = &*self.clusters.target.name_of(topic);
        let metadata = self.clusters.target.metadata(&[topic]).await?;
        let source = SourceSettings::read(&self.clusters, topic).await?;
        let mut setup = match metadata.topic(name) {
            Some(found) => self.inspect_existing(source, found.partitions.len()).await?,
            None => self.inspect_missing(source, &metadata).await?,
        };
        setup.obstacles.extend(self.denial(name, &metadata));
        let lifts_size_limit = matches!(setup.change, TopicChange::Create { .. })
            || setup.proposal.config.contains_key(RETENTION_BYTES);
        let is_chosen = self.choices.config.contains_key(RETENTION_BYTES);
        if setup.source.has_size_limit && lifts_size_limit && !is_chosen {
            let warning = "retention.bytes is not carried over, since the same records can take \
                           many times as many bytes on the target; its size there has no limit";
            setup.proposal.warnings.push(warning.to_owned());
        }
        if self.keeps_offsets && (is_compacted(&setup.source.config) || setup.rules.is_compacted) {
            setup.obstacles.insert(0, CopyError::Compacted { topic: topic.to_owned() });
        }
        Ok(setup)
    }

    async fn inspect_existing(
        &self,
        source: SourceSettings,
        found: usize,
    ) -> Result<TopicSetup, CopyError> {
        let (topic, needed) =
            (source.description.name.clone(), source.description.partitions.len());
        let mut in_force = self.clusters.target.topic_config(&topic).await?;
        let state = TopicPair::read(&*self.clusters, &topic).await?.target;
        let is_mirrored = is_mirrored(&self.clusters, &topic, &state).await?;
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
                false => Contents::read(&self.clusters.target, &topic, found).await?,
            };
        if contents.has_copies && !is_mirrored {
            proposal = propose(Earlier::Unnoted);
        }
        let Proposal { config: new_settings, warnings, shortfalls, .. } = &mut proposal;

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
                && let Some(setting) = self.choices.keep_as_much(&in_force, new_settings)
            {
                obstacles.push(CopyError::WouldRemove { topic: topic.clone(), setting });
                new_settings.clear();
            }
            if !shortfalls.is_empty() {
                obstacles.push(CopyError::KeepsLess { topic, shortfalls: shortfalls.clone() });
            }
        }
        in_force.extend(new_settings.clone());
        if is_compacted(&source.config) && !is_compacted(&in_force) {
            warnings.push("it is compacted on the source, but not on the target".into());
        }
        let is_changed = change != TopicChange::None || !new_settings.is_empty();
        let (rules, awaits_origin) = (rules_of(&in_force), is_changed && state.origin.is_none());
        Ok(TopicSetup { source, change, proposal, rules, obstacles, awaits_origin })
    }

    async fn inspect_missing(
        &self,
        source: SourceSettings,
        metadata: &Metadata,
    ) -> Result<TopicSetup, CopyError> {
        let mut proposal = self.choices.for_new_topic(&source.config);
        let config = std::mem::take(&mut proposal.config);
        let mut new =
            TopicRequest::new(&source.description.name, source.description.partitions.len());
        (new.replication_factor, new.config) = (self.replication_factor, config);
        // Unlike reading a broker's settings, this takes no permission on the cluster.
        let (preview, obstacles) = match self.clusters.target.preview_topic(&new).await {
            Ok(preview) => (preview, Vec::new()),
            Err(error) if error.is_retriable() => return Err(error.into()),
            Err(error) => (<_>::default(), vec![error.into()]),
        };
        if self.keeps_times && source.has_times {
            self.choices.keep_times(&mut new.config, &preview.config);
        }

        let (on_source, brokers) =
            (source.description.replication_factor(), metadata.brokers().len());
        let possible = |count: usize| count.min(brokers).clamp(1, i16::MAX as usize) as i16;
        // A target that does not tell its default gets the usual number.
        let default = preview.replication_factor.unwrap_or(possible(3));
        let replication_factor =
            self.replication_factor.unwrap_or(possible(on_source).max(default));
        if self.replication_factor.is_none() && brokers < on_source {
            proposal.warnings.push(format!(
                "it has {on_source} replicas on the source, but the target has only {brokers} brokers"
            ));
        }
        let (rules, awaits_origin) = (rules_of(&overlaid(&preview.config, &new.config)), false);
        let change = TopicChange::Create { replication_factor, config: new.config };
        Ok(TopicSetup { source, change, proposal, rules, obstacles, awaits_origin })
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

/// `base`, with the values of `over` in place of its own.
pub(crate) fn overlaid(base: &Config, over: &Config) -> Config {
    base.clone().into_iter().chain(over.clone()).collect()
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
