//! Whether one topic keeps less than another, by their settings.

use std::fmt;

use super::Config;
use super::settings::has_value;
use kafka08_client::Remedy;

pub(super) const POLICY: &str = "cleanup.policy";
pub(super) const RETENTION_MS: &str = "retention.ms";
pub(super) const RETENTION_BYTES: &str = "retention.bytes";
/// For how long compaction leaves a tombstone.
pub(super) const TOMBSTONE_MS: &str = "delete.retention.ms";
/// For how long compaction leaves a record that a later one replaces.
pub(super) const COMPACTION_LAG_MS: &str = "min.compaction.lag.ms";
/// Turning this off deletes the segments that are only in remote storage.
const TIERED: &str = "remote.storage.enable";

/// The settings that say what is kept, apart from the policy. A higher value keeps more.
pub(super) const LIMITS: [&str; 4] =
    [RETENTION_MS, RETENTION_BYTES, TOMBSTONE_MS, COMPACTION_LAG_MS];
const UNLIMITED: i64 = i64::MAX;
/// Compaction's times have no value for "never", and a broker adds them to the present time.
const CENTURY_MS: i64 = 100 * 365 * 24 * 60 * 60 * 1000;

/// A setting with which the target's topic removes records that the source keeps.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Shortfall {
    /// The topic's setting, such as `retention.ms`.
    pub key: &'static str,
    /// Its value on the target.
    pub found: String,
    /// The value that keeps what the source does.
    pub needed: String,
}

impl Shortfall {
    pub(crate) fn remedy(all: &[Self]) -> Remedy {
        Remedy::AcceptSettings(all.iter().map(|it| (it.key, it.found.clone())).collect())
    }
}

/// Where `target`, which has all of a topic's settings, keeps less than `source` is known to, and
/// `asked` does not ask for that. If the source's policy is not known, it is taken to be `delete`.
pub(crate) fn shortfalls(source: &Config, target: &Config, asked: &Config) -> Vec<Shortfall> {
    let (mut shortfalls, mut target) = (Vec::new(), target.clone());
    let accepts_compaction =
        asked.get(POLICY).is_some_and(|policy| policy.is_empty() || is_compacted(asked));
    if is_compacted(&target) && !is_compacted(source) && !accepts_compaction {
        // Its limits are then compared as they will apply once the policy is corrected.
        let found = target.insert(POLICY.to_owned(), "delete".to_owned()).unwrap_or_default();
        shortfalls.push(Shortfall { key: POLICY, found, needed: "delete".to_owned() });
    }
    for key in LIMITS {
        let (Some(needed), Some(found)) = (limit(source, key), limit(&target, key)) else {
            continue;
        };
        let is_accepted = asked.get(key).is_some_and(|value| {
            value.is_empty() || parse_limit(value).is_some_and(|asked| asked <= found)
        });
        if found < needed && !is_accepted {
            let (found, needed) = (found.to_string(), limit_text(key, needed));
            shortfalls.push(Shortfall { key, found, needed });
        }
    }
    shortfalls
}

/// Where a topic would keep less if its settings went from `found` to `changed`.
pub(super) fn reductions(found: &Config, changed: &Config) -> Vec<Shortfall> {
    let mut reductions = shortfalls(found, changed, &Config::new());
    let is_tiered = |config| has_value(config, TIERED, "true");
    if is_tiered(found) && !is_tiered(changed) {
        reductions.push(Shortfall { key: TIERED, found: "false".into(), needed: "true".into() });
    }
    reductions
}

/// What a topic keeps by the setting `key`. `None` if that is not known, or if `key` is about
/// compaction and the topic is not compacted.
pub(super) fn limit(config: &Config, key: &str) -> Option<i64> {
    let stated = || parse_limit(config.get(key)?);
    match key {
        RETENTION_MS | RETENTION_BYTES if deletes(config) => stated(),
        RETENTION_MS | RETENTION_BYTES => Some(UNLIMITED),
        _ => stated().filter(|_| is_compacted(config)).map(|millis| millis.min(CENTURY_MS)),
    }
}

pub(super) fn is_limited(config: &Config, key: &str) -> bool {
    limit(config, key).is_some_and(|limit| limit < UNLIMITED)
}

/// The value with which the setting `key` removes nothing.
pub(super) fn unlimited(key: &str) -> String {
    limit_text(key, UNLIMITED)
}

pub(crate) fn is_compacted(config: &Config) -> bool {
    config.get(POLICY).is_some_and(|policy| policy.to_lowercase().contains("compact"))
}

/// Whether `retention.ms` and `retention.bytes` apply.
pub(super) fn deletes(config: &Config) -> bool {
    config.get(POLICY).is_none_or(|policy| policy.to_lowercase().contains("delete"))
}

pub(super) fn parse_limit(value: &str) -> Option<i64> {
    value.trim().parse().ok().map(|limit: i64| if limit < 0 { UNLIMITED } else { limit })
}

pub(super) fn limit_text(key: &str, limit: i64) -> String {
    match key {
        RETENTION_MS | RETENTION_BYTES if limit == UNLIMITED => "-1".to_owned(),
        RETENTION_MS | RETENTION_BYTES => limit.to_string(),
        _ => limit.min(CENTURY_MS).to_string(),
    }
}

impl fmt::Display for Shortfall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { key, found, needed } = self;
        match *key {
            POLICY => {
                write!(f, "it has {key}={found}, and the source is not known to be compacted")
            }
            _ => write!(f, "it has {key}={found}, and needs {needed}"),
        }
    }
}

/// Whether a copy has no limit of time only because the source's is not known.
pub(crate) fn keeps_everything_by_default(source: &Config, target: &Config) -> bool {
    let key = if is_compacted(target) { "delete.retention.ms" } else { RETENTION_MS };
    !source.contains_key(key) && target.get(key) == Some(&unlimited(key))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::topics::settings::tests::settings;

    #[test]
    fn a_target_falls_short_only_of_what_the_source_is_known_to_keep() {
        const WEEK: &str = "cleanup.policy=delete retention.ms=7 retention.bytes=-1";
        const COMPACT: &str = "cleanup.policy=compact retention.ms=7 delete.retention.ms=5";
        for (source, target, asked, expected) in [
            ("", WEEK, "", ""),
            ("retention.ms=7", WEEK, "", ""),
            ("retention.ms=8", WEEK, "", "retention.ms=8"),
            ("retention.ms=-1", WEEK, "", "retention.ms=-1"),
            ("retention.ms=9", WEEK, "retention.ms=7", ""),
            ("retention.ms=9", WEEK, "retention.ms=8", "retention.ms=9"),
            ("retention.ms=9", WEEK, "retention.ms=", ""),
            ("cleanup.policy=Compact retention.ms=1", WEEK, "", "retention.ms=-1"),
            ("retention.ms=9", COMPACT, "", "cleanup.policy=delete retention.ms=9"),
            ("retention.ms=9", COMPACT, "cleanup.policy=compact", ""),
            ("", COMPACT, "cleanup.policy=delete", "cleanup.policy=delete"),
            ("cleanup.policy=compact delete.retention.ms=6", COMPACT, "", "delete.retention.ms=6"),
            ("delete.retention.ms=6", WEEK, "", ""),
        ] {
            let found = shortfalls(&settings(source), &settings(target), &settings(asked));
            let needed = found.into_iter().map(|it| (it.key.to_owned(), it.needed));
            assert_eq!(
                Config::from_iter(needed),
                settings(expected),
                "{source}; {target}; {asked}"
            );
        }
    }
}
