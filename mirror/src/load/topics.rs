//! Giving the target the topics of a load. Nothing is known of the source's settings.

use std::collections::BTreeMap;

use kafka08_client::{TopicPartition, TopicRequest};

use super::LoadConfig;
use crate::copy::batch::Cutter;
use crate::target::Target;
use crate::topics::{
    Choices, Config, Contents, Earlier, change_settings, describe_settings, overlaid, rules_of,
    shortfalls,
};
use crate::{CopyError, Shortfall};

pub(super) const TIME: &str = "retention.ms";

/// Creates the missing topics once the existing ones are accepted, and says what each takes.
pub(super) async fn prepare_topics<'a>(
    target: &Target,
    config: &LoadConfig,
    partitions: &'a [TopicPartition],
) -> Result<BTreeMap<&'a str, Cutter>, CopyError> {
    let mut needed = BTreeMap::new();
    for partition @ TopicPartition { topic, partition: number } in partitions {
        let Ok(number) = usize::try_from(*number) else {
            let problem = format!("{partition} is not a partition; they are numbered from 0");
            return Err(kafka08_consumer::Error::Invalid(problem).into());
        };
        let count = needed.entry(&**topic).or_insert(0);
        *count = (number + 1).max(*count);
    }
    let names = Vec::from_iter(needed.keys().copied());
    let choices = Choices::new(&config.topic_config);
    let new_config = choices.for_new_topic(&Config::new()).config;
    let mut new_settings = BTreeMap::new();
    let mut retry = target.config().retry_policy().start();
    loop {
        let (metadata, mut missing) = (target.metadata(&names).await?, Vec::new());
        for (&topic, &least) in &needed {
            let wanted = config.partitions.unwrap_or(least);
            if wanted < least {
                let problem =
                    format!("topic {topic:?} has records of {least} partitions, not {wanted}");
                return Err(kafka08_consumer::Error::Invalid(problem).into());
            }
            match metadata.topic(&target.name_of(topic)).map(|found| found.partitions.len()) {
                Some(found)
                    if found < wanted || (config.partitions.is_some() && found > wanted) =>
                {
                    let topic = topic.to_owned();
                    return Err(CopyError::PartitionCount { topic, needed: wanted, found });
                }
                Some(_) if new_settings.contains_key(topic) => {}
                Some(count) => {
                    let settings = check_existing(target, topic, &choices).await?;
                    check_limits(target, topic, count, &choices).await?;
                    new_settings.insert(topic, settings);
                }
                None => missing.push((topic, wanted)),
            }
        }
        if missing.is_empty() {
            break;
        }
        for (topic, count) in missing {
            let mut new = TopicRequest::new(topic, count);
            (new.replication_factor, new.config) = (config.replication_factor, new_config.clone());
            if !config.replace_timestamps {
                let defaults = target.preview_topic(&new).await?.config;
                choices.keep_times(&mut new.config, &defaults);
            }
            if target.create_topic(&new, false).await? {
                tracing::info!(
                    "{topic}: created with partitions={count}, {}",
                    describe_settings(&new.config)
                );
            }
        }
        let unlisted = std::io::Error::other("the target does not list them yet");
        retry.log_failure("create the topics", &unlisted);
        retry.pause().await;
    }
    let mut cutters = BTreeMap::new();
    for (topic, new_settings) in new_settings {
        change_settings(target, topic, &new_settings).await?;
        let mut rules = rules_of(&target.topic_config(topic).await?);
        // With a stated limit, the user has decided what is kept.
        rules.times.retention_ms.take_if(|_| choices.config.contains_key(TIME));
        cutters.insert(topic, Cutter::new(rules, Some(config.codec), !config.replace_timestamps));
    }
    Ok(cutters)
}

/// Returns the settings to change. The topic may hold another's records, so none may keep less.
async fn check_existing(
    target: &Target,
    topic: &str,
    choices: &Choices,
) -> Result<Config, CopyError> {
    let (found, topic) = (target.topic_config(topic).await?, topic.to_owned());
    let proposal = choices.for_existing_topic(&Config::new(), &found, Earlier::NotMirrored);
    if !proposal.shortfalls.is_empty() {
        return Err(CopyError::KeepsLess { topic, shortfalls: proposal.shortfalls });
    }
    let changed = overlaid(&found, &proposal.config);
    match shortfalls(&found, &changed, &Config::new()).first() {
        None => Ok(proposal.config),
        Some(it) => {
            Err(CopyError::WouldRemove { topic, setting: format!("{}={}", it.key, it.found) })
        }
    }
}

/// Fails if an existing topic with `count` partitions has a retention limit that the user has not stated.
///
/// A limit of time only gets a warning if the topic has copies already. A mirror or an earlier load
/// has then accepted it, or release 0.1.0 left it. A record that is too old for it is refused later.
async fn check_limits(
    target: &Target,
    topic: &str,
    count: usize,
    choices: &Choices,
) -> Result<(), CopyError> {
    let mut config = target.topic_config(topic).await?;
    config.extend(choices.config.clone().into_iter().filter(|(_, value)| !value.is_empty()));
    let everything =
        Config::from_iter([TIME, "retention.bytes"].map(|key| (key.to_owned(), "-1".to_owned())));
    for Shortfall { key, found, .. } in shortfalls(&everything, &config, &choices.config) {
        if key != TIME || !Contents::read(target, topic, count).await?.has_copies {
            return Err(CopyError::Limited { topic: topic.to_owned(), key, limit: found });
        }
        tracing::warn!(
            "{topic}: the target deletes its records after {key}={found}; {key}=-1 keeps them"
        );
    }
    Ok(())
}
