//! The flags that choose the group and the topics to read.

use std::num::NonZero;

use clap::Args;
use kafka08::client::hook::SharedHook;
use kafka08::consumer::{Subscription, TopicFilter};

use super::ClusterFlags;
use crate::failure::Outcome;
use crate::source::Source;

#[derive(Debug, Args)]
#[command(next_help_heading = "Subscription")]
pub(crate) struct SubscriptionFlags {
    /// Read as a member of this group
    #[arg(short = 'G', long)]
    group: Option<String>,
    /// A topic to read, optionally with its number of streams in a group; may be repeated
    #[arg(short, long = "topic", value_name = "TOPIC[:STREAMS]", value_parser = parse_topic)]
    #[arg(required_unless_present_any = ["include", "exclude"])]
    pub(crate) topics: Vec<(String, usize)>,
    /// Read all topics that match, including ones created later; needs a group
    #[arg(long, value_name = "REGEX", conflicts_with = "topics")]
    include: Option<String>,
    /// Leave out the topics that match, from all or from those of --include; needs a group
    #[arg(long, value_name = "REGEX", conflicts_with = "topics")]
    exclude: Option<String>,
    /// What to do if the next offset no longer exists, for example because of retention
    #[arg(long, value_parser = ["stop", "skip"])]
    on_gap: Option<String>,
}

impl SubscriptionFlags {
    pub(crate) fn subscription(&self) -> Outcome<Subscription> {
        Ok(match topic_filter(self.include.as_deref(), self.exclude.as_deref())? {
            Some(filter) => Subscription::Filter(filter, 1),
            None => Subscription::topics(self.topics.iter().cloned()),
        })
    }

    /// As [`ClusterFlags::resolve`], with `-G` and `--on-gap` over the properties.
    pub(crate) fn resolve(&self, cluster: &ClusterFlags, hook: SharedHook) -> Outcome<Source> {
        let mut source = cluster.resolve(hook)?;
        source.group = self.group.clone().or(source.group);
        if let Some(on_gap) = &self.on_gap {
            source.properties.set("on.gap", on_gap);
        }
        Ok(source)
    }
}

/// The filter that `--include` and `--exclude` give, alone or together.
pub(crate) fn topic_filter(
    include: Option<&str>,
    exclude: Option<&str>,
) -> Outcome<Option<TopicFilter>> {
    Ok(match (include, exclude) {
        (Some(include), Some(exclude)) => Some(TopicFilter::include_except(include, exclude)?),
        (Some(include), None) => Some(TopicFilter::include(include)?),
        (None, Some(exclude)) => Some(TopicFilter::exclude(exclude)?),
        (None, None) => None,
    })
}

fn parse_topic(text: &str) -> Result<(String, usize), &'static str> {
    let (topic, streams) = text.split_once(':').unwrap_or((text, "1"));
    match streams.parse::<NonZero<usize>>() {
        Ok(streams) if !topic.is_empty() => Ok((topic.to_owned(), streams.get())),
        _ => Err("expected a topic, or a topic, a colon and a number from 1"),
    }
}
