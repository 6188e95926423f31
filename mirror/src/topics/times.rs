//! What a topic's settings mean for records that keep their own times.

use super::Config;
use super::retention::{RETENTION_MS, is_limited, limit, parse_limit};

const TYPE: &str = "message.timestamp.type";
/// How far a record's time may lie before the broker's, and after it. Before Kafka 3.6 one setting
/// limits both.
const BEFORE: &str = "message.timestamp.before.max.ms";
const AFTER: &str = "message.timestamp.after.max.ms";
const DIFFERENCE: &str = "message.timestamp.difference.max.ms";
/// A copy is kept for at least this long after the source was seen to have its record. A running
/// mirror looks again well within it.
const LEAST_MARGIN_MS: i64 = 10 * 60 * 1000;

/// Which times a topic takes, and for how long it keeps them. `None` is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct TimeRules {
    is_log_append_time: bool,
    before: Option<(&'static str, i64)>,
    after: Option<(&'static str, i64)>,
    pub(crate) retention_ms: Option<i64>,
}

impl TimeRules {
    pub(super) fn of(config: &Config) -> Self {
        let stated = |key| Some((key, parse_limit(config.get(key)?).filter(|it| *it < i64::MAX)?));
        Self {
            is_log_append_time: config.get(TYPE).is_some_and(|it| it == "LogAppendTime"),
            before: stated(BEFORE).or_else(|| stated(DIFFERENCE)),
            after: stated(AFTER).or_else(|| stated(DIFFERENCE)),
            retention_ms: limit(config, RETENTION_MS).filter(|_| is_limited(config, RETENTION_MS)),
        }
    }

    /// The setting with which the topic would replace or refuse the time `millis`.
    #[inline]
    pub(crate) fn obstacle(&self, millis: i64, now: i64) -> Option<&'static str> {
        if self.is_log_append_time {
            return Some(TYPE);
        }
        let (key, limit) = if millis < now { self.before } else { self.after }?;
        (millis.abs_diff(now) > limit.unsigned_abs()).then_some(key)
    }

    /// The `retention.ms` that the topic needs for a record of the time `millis`, if it has too little.
    ///
    /// The source deletes whole segments, by their latest record, so it holds records that are older
    /// than its own retention. The target cuts its segments elsewhere, and would delete those sooner.
    pub(crate) fn retention_for(&self, millis: i64, now: i64) -> Option<i64> {
        let (retention, age) = (self.retention_ms?, now.saturating_sub(millis));
        let margin = (age / 8).max(LEAST_MARGIN_MS);
        // Twice the margin, so that it need not be raised again soon.
        (age.saturating_add(margin) > retention)
            .then(|| age.saturating_add(margin).saturating_add(margin))
    }

    /// The settings with which a topic that has `config` would take and keep any time.
    pub(crate) fn lifted(config: &Config) -> Config {
        let rules = Self::of(config);
        let limits = rules.before.into_iter().chain(rules.after);
        // A limit that is lifted falls back on the older one.
        let older =
            config.get(DIFFERENCE).and_then(|it| parse_limit(it)).filter(|it| *it < i64::MAX);
        let keys = limits.map(|(key, _)| key).chain(older.map(|_| DIFFERENCE));
        let mut lifted = Config::from_iter(keys.map(|key| (key.to_owned(), i64::MAX.to_string())));
        lifted.extend(rules.is_log_append_time.then(|| (TYPE.to_owned(), "CreateTime".to_owned())));
        lifted
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::topics::overlaid;
    use crate::topics::settings::tests::settings;

    const DAY: i64 = 24 * 60 * 60 * 1000;

    #[test]
    fn a_setting_that_would_change_or_refuse_a_time_is_named_and_can_be_lifted() {
        for (config, millis, expected) in [
            ("message.timestamp.type=LogAppendTime", 100, Some(TYPE)),
            ("message.timestamp.after.max.ms=5", 106, Some(AFTER)),
            ("message.timestamp.after.max.ms=5", 1, None),
            (
                "message.timestamp.before.max.ms=5 message.timestamp.difference.max.ms=9",
                1,
                Some(BEFORE),
            ),
            ("message.timestamp.difference.max.ms=5", 106, Some(DIFFERENCE)),
        ] {
            let config = settings(config);
            assert_eq!(TimeRules::of(&config).obstacle(millis, 100), expected, "{config:?}");
            let lifted = overlaid(&config, &TimeRules::lifted(&config));
            assert_eq!(TimeRules::of(&lifted), TimeRules::default());
        }
    }

    #[test]
    fn retention_is_raised_only_for_a_record_that_is_near_it() {
        let week = TimeRules::of(&settings(&format!("retention.ms={}", 7 * DAY)));
        assert_eq!(week.retention_for(94 * DAY, 100 * DAY), None);
        assert_eq!(week.retention_for(68 * DAY, 100 * DAY), Some(40 * DAY));
        assert_eq!(week.retention_for(i64::MIN, 100 * DAY), Some(i64::MAX));
        for unlimited in ["retention.ms=-1", "cleanup.policy=compact retention.ms=5"] {
            assert_eq!(TimeRules::of(&settings(unlimited)).retention_for(0, DAY), None);
        }
    }
}
