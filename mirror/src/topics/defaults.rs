//! The defaults of a source's topics, from its brokers' `server.properties`.

use std::collections::BTreeMap;

use kafka08_client::Properties;
use kafka08_client::settings::{SettingError, abridged};

use super::retention::{
    COMPACTION_LAG_MS, POLICY, RETENTION_BYTES, RETENTION_MS, TOMBSTONE_MS, limit_text, parse_limit,
};
use super::{Config, overlaid};

const MINUTE_MS: i64 = 60 * 1000;
const HOUR_MS: i64 = 60 * MINUTE_MS;

/// A broker's key for a topic's setting, and the factor between their units.
type BrokerKey = (&'static str, i64);

/// Each limit of a topic, the brokers' keys for it with the strongest first, and Kafka's default.
const LIMITS: [(&str, &[BrokerKey], i64); 4] = [
    (
        RETENTION_MS,
        &[
            ("log.retention.ms", 1),
            ("log.retention.minutes", MINUTE_MS),
            ("log.retention.hours", HOUR_MS),
        ],
        168 * HOUR_MS,
    ),
    (RETENTION_BYTES, &[("log.retention.bytes", 1)], i64::MAX),
    (TOMBSTONE_MS, &[("log.cleaner.delete.retention.ms", 1)], 24 * HOUR_MS),
    (COMPACTION_LAG_MS, &[("log.cleaner.min.compaction.lag.ms", 1)], 0),
];
/// Kafka 0.8.0 has these lists of `TOPIC:VALUE` in place of topics' settings.
const PER_TOPIC: [(&str, BrokerKey); 2] = [
    (RETENTION_MS, ("log.retention.hours.per.topic", HOUR_MS)),
    (RETENTION_BYTES, ("log.retention.bytes.per.topic", 1)),
];
/// A broker's file has at least one of these, or of the keys above.
const OTHER_BROKER_KEYS: [&str; 5] =
    ["broker.id", "log.dir", "log.dirs", "log.cleanup.policy", "message.max.bytes"];

/// What a source's topics keep unless they have settings of their own. Kafka 0.8 cannot be asked for
/// that: it is only in the brokers' `server.properties`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceDefaults {
    config: Config,
    per_topic: BTreeMap<String, Config>,
}

impl SourceDefaults {
    /// Reads a broker's `server.properties`. A setting that it lacks has Kafka's default.
    pub fn from_properties(broker: &Properties) -> Result<Self, SettingError> {
        let limit_keys = LIMITS.iter().flat_map(|(_, keys, _)| *keys).map(|(key, _)| *key);
        let list_keys = PER_TOPIC.map(|(_, (key, _))| key);
        if limit_keys.chain(list_keys).chain(OTHER_BROKER_KEYS).all(|key| broker.get(key).is_none())
        {
            let problem = "they have no key of a broker, such as broker.id or log.retention.hours; \
                           give a server.properties of the source";
            return Err(SettingError::new("the source's defaults", problem));
        }
        let mut config = Config::from([(POLICY.to_owned(), policy(broker)?)]);
        let mut per_topic = BTreeMap::<_, Config>::new();
        for (key, broker_keys, default) in LIMITS {
            let stated = broker_keys.iter().find_map(|key| Some(scaled(*key, broker.get(key.0)?)));
            let default = stated.transpose()?.unwrap_or(default);
            config.insert(key.to_owned(), limit_text(key, default));
            for (_, list_key) in PER_TOPIC.into_iter().filter(|(of, _)| *of == key) {
                let list = broker.get(list_key.0).unwrap_or_default().split(',');
                for item in list.filter(|item| !item.trim().is_empty()) {
                    let (topic, value) = item.split_once(':').unwrap_or((item, item));
                    // Later brokers ignore the list, so it only ever raises the default.
                    let limit = limit_text(key, scaled(list_key, value)?.max(default));
                    per_topic
                        .entry(topic.trim().to_owned())
                        .or_default()
                        .insert(key.to_owned(), limit);
                }
            }
        }
        if let Some(value) = broker.get("message.max.bytes") {
            let bytes = scaled(("message.max.bytes", 1), value)?;
            config.insert("max.message.bytes".to_owned(), bytes.to_string());
        }
        Ok(Self { config, per_topic })
    }

    pub(super) fn of(&self, topic: &str) -> Config {
        overlaid(&self.config, self.per_topic.get(topic).unwrap_or(&Config::new()))
    }
}

fn policy(broker: &Properties) -> Result<String, SettingError> {
    const KEY: &str = "log.cleanup.policy";
    let policy = broker.get(KEY).unwrap_or("delete").to_lowercase().replace(' ', "");
    match policy.split(',').all(|part| ["delete", "compact"].contains(&part)) {
        true => Ok(policy),
        false => {
            Err(SettingError::new(KEY, format!("{:?} is not delete or compact", abridged(&policy))))
        }
    }
}

fn scaled((key, factor): BrokerKey, value: &str) -> Result<i64, SettingError> {
    let invalid = || SettingError::new(key, format!("{:?} is not a whole number", abridged(value)));
    Ok(parse_limit(value).ok_or_else(invalid)?.saturating_mul(factor))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn retention_ms(file: &str, topic: &str) -> String {
        let broker = Properties::parse("server.properties", file.as_bytes()).unwrap();
        SourceDefaults::from_properties(&broker).unwrap().of(topic)[RETENTION_MS].clone()
    }

    #[test]
    fn the_finest_unit_counts_as_it_does_for_a_broker() {
        for (file, expected) in [
            ("broker.id=0", "604800000"),
            ("log.retention.hours=-1", "-1"),
            ("log.retention.minutes=2\nlog.retention.hours=1", "120000"),
            ("log.retention.ms=5\nlog.retention.minutes=2", "5"),
            ("log.retention.hours=1\nlog.retention.hours.per.topic=other:9, t:2", "7200000"),
            ("log.retention.hours=3\nlog.retention.hours.per.topic=t:2", "10800000"),
        ] {
            assert_eq!(retention_ms(file, "t"), expected, "{file}");
        }
    }
}
