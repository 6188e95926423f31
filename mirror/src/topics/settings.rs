//! The settings that a topic gets on the target: the source's, in the terms of a current cluster.

use super::retention::{
    LIMITS, POLICY, RETENTION_BYTES, RETENTION_MS, Shortfall, TOMBSTONE_MS, deletes, is_compacted,
    is_limited, limit, limit_text, parse_limit, reductions, shortfalls, unlimited,
};
use super::{Config, TimeRules, overlaid};
use crate::copy::batch::{MAX_OVERHEAD_BYTES, TopicRules};

const COMPRESSION: &str = "compression.type";
/// The other settings that mean the same on both sides.
const CARRIED: [&str; 5] = [
    COMPRESSION,
    "max.compaction.lag.ms",
    "min.cleanable.dirty.ratio",
    "min.insync.replicas",
    "segment.ms",
];
/// Kafka 4 takes no smaller segments.
const MIN_SEGMENT_BYTES: i64 = 1 << 20;
/// Kafka's default for `message.max.bytes`.
const DEFAULT_MAX_BATCH_BYTES: usize = 1_048_588;

/// What the user has chosen for every topic on the target.
#[derive(Clone, Debug)]
pub(crate) struct Choices {
    /// They replace the source's settings. An empty value leaves one to the target.
    pub(crate) config: Config,
}

/// The settings to give a topic, and what its operator should know about them. No warning names the
/// topic, so that one can stand for many.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Proposal {
    pub(crate) config: Config,
    /// The policy and the limits that the target must meet, as far as they are known.
    pub(crate) required: Config,
    pub(crate) warnings: Vec<String>,
    /// Why an existing topic is refused.
    pub(crate) shortfalls: Vec<Shortfall>,
}

/// What is known of earlier runs with an existing topic.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Earlier<'a> {
    NotMirrored,
    /// It has copies, and no settings were noted: a load wrote it, or release 0.1.0.
    Unnoted,
    /// It was last accepted as meeting this.
    Required(&'a Config),
}

impl Choices {
    pub(crate) fn new(config: &Config) -> Self {
        let trimmed = config.iter().map(|(key, value)| (key.trim().into(), value.trim().into()));
        Self { config: trimmed.collect() }
    }

    /// All the settings of a new topic. What it keeps is always stated, so that no default of the
    /// target decides that.
    pub(crate) fn for_new_topic(&self, source: &Config) -> Proposal {
        let mut proposal = self.translate(source);
        proposal.config.entry(POLICY.to_owned()).or_insert_with(|| "delete".to_owned());
        proposal.config.extend(self.stated());
        proposal.required = required(source);

        let Proposal { config, required, warnings, .. } = &mut proposal;
        let applies = |key: &&str| match *key {
            TOMBSTONE_MS => is_compacted(config),
            _ => deletes(config) || !config.contains_key(*key),
        };
        let keys = [RETENTION_MS, RETENTION_BYTES, TOMBSTONE_MS].into_iter().filter(applies);
        for key in Vec::from_iter(keys.filter(|key| !self.config.contains_key(*key))) {
            let known = limit(required, key);
            config.insert(key.to_owned(), known.map_or(unlimited(key), |it| limit_text(key, it)));
            if known.is_none() && key != RETENTION_BYTES {
                warnings.push(format!(
                    "the source's {key} is in its brokers' server.properties and cannot be read, so \
                     the copy gets no such limit; give those defaults to keep less"
                ));
            }
        }
        // A broker that stored the records with another codec would reach the limit sooner.
        if is_limited(config, RETENTION_BYTES) {
            config.entry(COMPRESSION.to_owned()).or_insert_with(|| "producer".to_owned());
        }
        config.retain(|key, _| self.config.get(key).is_none_or(|value| !value.is_empty()));
        proposal
    }

    /// Adds to a `new` topic's settings what it needs to keep any time, given the `defaults` that it
    /// would get.
    pub(crate) fn keep_times(&self, new: &mut Config, defaults: &Config) {
        let lifted = TimeRules::lifted(defaults).into_iter();
        new.extend(lifted.filter(|(key, _)| !self.config.contains_key(key)));
    }

    /// The settings to change in a topic that has `found`.
    ///
    /// A limit that falls short is raised if the source has raised its own since the topic was last
    /// accepted. Otherwise someone has chosen that limit, and the topic is refused.
    pub(crate) fn for_existing_topic(
        &self,
        source: &Config,
        found: &Config,
        earlier: Earlier<'_>,
    ) -> Proposal {
        let differs = |(key, value): &(String, String)| !has_value(found, key, value);
        let config = Config::from_iter(self.stated().filter(differs));
        let changed = overlaid(found, &config);
        let mut proposal = Proposal { config, required: required(source), ..<_>::default() };

        let mut needed = proposal.required.clone();
        let (compared, chosen) = match earlier {
            Earlier::NotMirrored => (found, None),
            Earlier::Unnoted => (&changed, Some(vec![POLICY])),
            Earlier::Required(earlier) => {
                // The source has dropped a limit of its own, for a default that may be any.
                for key in [RETENTION_MS, RETENTION_BYTES, TOMBSTONE_MS] {
                    if limit(earlier, key).is_some() && limit(&needed, key).is_none() {
                        needed.insert(key.to_owned(), unlimited(key));
                    }
                }
                let old = shortfalls(earlier, &changed, &self.config);
                (&changed, Some(Vec::from_iter(old.into_iter().map(|it| it.key))))
            }
        };
        for shortfall in shortfalls(&needed, compared, &self.config) {
            match chosen.as_ref().is_none_or(|chosen| chosen.contains(&shortfall.key)) {
                true => proposal.shortfalls.push(shortfall),
                false => drop(proposal.config.insert(shortfall.key.to_owned(), shortfall.needed)),
            }
        }
        let is_unproven = |key: &&str| {
            limit(&needed, key).is_none()
                && is_limited(&changed, key)
                && !self.config.contains_key(*key)
        };
        if let Some(key) = [RETENTION_MS, RETENTION_BYTES].iter().find(|key| is_unproven(key)) {
            proposal.warnings.push(format!(
                "the existing topic on the target has {key}={}, and the source's cannot be read; \
                 give the source's defaults to have them compared",
                changed[*key]
            ));
        }
        proposal
    }

    /// Makes `changes` keep all that a topic with `found` does, where that takes only settings which
    /// the user has not chosen: a limit that a new policy would bring into force is lifted. Returns
    /// a chosen setting that would still make it keep less.
    pub(super) fn keep_as_much(&self, found: &Config, changes: &mut Config) -> Option<String> {
        let changed = overlaid(found, changes);
        let mut chosen = None;
        for Shortfall { key, found: lower, needed } in reductions(found, &changed) {
            match self.config.get(key) {
                Some(value) if !value.is_empty() => {
                    chosen.get_or_insert(format!("{key}={lower}"));
                }
                _ => drop(changes.insert(key.to_owned(), needed)),
            }
        }
        chosen
    }

    fn stated(&self) -> impl Iterator<Item = (String, String)> {
        self.config.clone().into_iter().filter(|(_, value)| !value.is_empty())
    }

    fn translate(&self, source: &Config) -> Proposal {
        let number = |key: &str| source.get(key).and_then(|value| value.trim().parse::<i64>().ok());
        let capped = |bytes: i64| bytes.min(i32::MAX.into()).to_string();
        // A record that just fitted must still fit with its offset header.
        let largest =
            number("max.message.bytes").map(|it| it.saturating_add(MAX_OVERHEAD_BYTES as i64));
        let mut proposal = Proposal::default();
        for (key, value) in source.iter().filter(|(key, _)| !self.config.contains_key(*key)) {
            let translated = match (&**key, number(key)) {
                ("max.message.bytes", _) => largest.map(capped),
                ("segment.bytes", bytes) => {
                    let least =
                        largest.unwrap_or(DEFAULT_MAX_BATCH_BYTES as i64).max(MIN_SEGMENT_BYTES);
                    bytes.map(|bytes| capped(bytes.max(least)))
                }
                (POLICY, _) => Some(value.trim().to_lowercase()),
                (key, _) if LIMITS.contains(&key) => {
                    parse_limit(value).map(|it| limit_text(key, it))
                }
                _ => CARRIED.contains(&&**key).then(|| value.trim().to_owned()),
            };
            match translated {
                Some(value) => drop(proposal.config.insert(key.clone(), value)),
                None => proposal.warnings.push(format!("{key}={value} is not carried over")),
            }
        }
        proposal
    }
}

/// The policy and the limits among the `source`'s settings.
fn required(source: &Config) -> Config {
    let mut required = source.clone();
    required.retain(|key, _| key == POLICY || LIMITS.contains(&key.as_str()));
    required
}

/// Whether `config`, as a broker describes it, has a value that was set as `value`.
pub(super) fn has_value(config: &Config, key: &str, value: &str) -> bool {
    let plain = |text: &str| text.to_lowercase().replace(' ', "");
    let number = |text: &str| text.parse::<f64>().ok();
    config.get(key).is_some_and(|found| {
        plain(found) == plain(value) || number(found).is_some_and(|it| Some(it) == number(value))
    })
}

/// What a topic with the settings `config` takes.
pub(crate) fn rules_of(config: &Config) -> TopicRules {
    let bytes = |key: &str| config.get(key).and_then(|value| value.parse::<usize>().ok());
    let largest = bytes("max.message.bytes").unwrap_or(DEFAULT_MAX_BATCH_BYTES);
    let max_batch_bytes = largest.min(bytes("segment.bytes").unwrap_or(usize::MAX));
    TopicRules { max_batch_bytes, is_compacted: is_compacted(config), times: TimeRules::of(config) }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub(in crate::topics) fn settings(text: &str) -> Config {
        let pairs = text.split_whitespace().filter_map(|pair| pair.split_once('='));
        pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
    }

    fn choices(config: &str) -> Choices {
        Choices::new(&settings(config))
    }

    #[test]
    fn settings_are_carried_adjusted_or_named_as_left_out() {
        let source = "cleanup.policy=Compact max.message.bytes=2000000 segment.bytes=1024 \
                      retention.ms=9223372036854775807 min.insync.replicas=2 flush.ms=5 \
                      delete.retention.ms=9";
        let Proposal { config, warnings, .. } = choices("").for_new_topic(&settings(source));
        let expected = "cleanup.policy=compact max.message.bytes=2000128 segment.bytes=2000128 \
                        retention.ms=-1 retention.bytes=-1 min.insync.replicas=2 delete.retention.ms=9";
        assert_eq!(config, settings(expected));
        assert_eq!(warnings, ["flush.ms=5 is not carried over"]);
        assert_eq!(
            rules_of(&config),
            TopicRules { max_batch_bytes: 2_000_128, is_compacted: true, times: <_>::default() }
        );
    }

    #[test]
    fn the_largest_size_stays_an_int() {
        let proposal = choices("").for_new_topic(&settings("max.message.bytes=2147483647"));
        assert_eq!(proposal.config["max.message.bytes"], "2147483647");
    }

    #[test]
    fn a_new_topic_never_falls_short_whatever_the_targets_defaults() {
        let defaults = "cleanup.policy=compact,delete retention.ms=1 retention.bytes=1 \
                        delete.retention.ms=1 min.compaction.lag.ms=0 compression.type=uncompressed";
        let policies = [
            "",
            "cleanup.policy=compact",
            "cleanup.policy=compact,delete",
            "cleanup.policy=delete",
        ];
        for (own, asked) in policies.iter().flat_map(|own| policies.map(|asked| (own, asked))) {
            for limits in ["", "retention.ms=5 retention.bytes=5 delete.retention.ms=5"] {
                let (source, choices) = (settings(&format!("{own} {limits}")), choices(asked));
                let (mut found, created) = (settings(defaults), choices.for_new_topic(&source));
                found.extend(created.config);
                for earlier in [Earlier::NotMirrored, Earlier::Required(&created.required)] {
                    let again = choices.for_existing_topic(&source, &found, earlier);
                    let outcome = (again.config, again.shortfalls, again.warnings);
                    assert_eq!(outcome, <_>::default(), "{source:?}; {asked}");
                }
            }
        }
    }

    #[test]
    fn no_change_makes_a_topic_keep_less() {
        let found = settings("cleanup.policy=compact retention.ms=7 remote.storage.enable=true");
        for (asked, refused, added) in [
            ("retention.ms=1", None, ""),
            ("cleanup.policy=compact,delete", None, "retention.ms=-1"),
            ("cleanup.policy=delete retention.ms=9", Some("retention.ms=9"), ""),
            ("remote.storage.enable=false", Some("remote.storage.enable=false"), ""),
        ] {
            let mut changes = settings(asked);
            assert_eq!(choices(asked).keep_as_much(&found, &mut changes).as_deref(), refused);
            assert_eq!(changes, settings(&format!("{asked} {added}")));
        }
    }

    #[test]
    fn a_topic_that_the_first_release_mirrored_is_raised_but_keeps_its_policy() {
        let (source, choices) = (settings("retention.ms=9"), choices(""));
        let week = settings("cleanup.policy=delete retention.ms=7");
        let raised = choices.for_existing_topic(&source, &week, Earlier::Unnoted);
        assert_eq!((raised.config, raised.shortfalls), (source.clone(), vec![]));
        let compact = settings("cleanup.policy=compact");
        let refused = choices.for_existing_topic(&source, &compact, Earlier::Unnoted);
        assert_eq!(refused.shortfalls[0].key, POLICY);
    }
}
