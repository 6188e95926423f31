//! Checking a new topic's settings. Brokers do not: they ignore an unknown key, take any cleanup
//! policy but `delete` to mean compaction, and cannot open a log whose settings they fail to parse.

use kafka08_client::settings::{abridged, similar_names};

use super::NewTopic;

#[derive(Clone, Copy)]
enum Kind {
    /// A 32-bit number, from this minimum.
    Int(i32),
    /// A 64-bit number, from this minimum.
    Long(i64),
    Ratio,
    OneOf(&'static [&'static str]),
    /// A key of brokers after 0.8, whose values differ between releases.
    Newer,
}

use Kind::{Int, Long, Newer, OneOf, Ratio};

const KEYS: &[(&str, Kind)] = &[
    ("cleanup.policy", OneOf(&["delete", "compact", "compact,delete", "delete,compact"])),
    ("delete.retention.ms", Long(0)),
    ("file.delete.delay.ms", Int(0)),
    ("flush.messages", Long(0)),
    ("flush.ms", Long(0)),
    ("index.interval.bytes", Int(0)),
    ("max.message.bytes", Int(0)),
    ("min.cleanable.dirty.ratio", Ratio),
    ("min.insync.replicas", Int(1)),
    ("retention.bytes", Long(i64::MIN)),
    ("retention.ms", Long(-1)),
    ("segment.bytes", Int(1)),
    ("segment.index.bytes", Int(8)),
    ("segment.jitter.ms", Long(0)),
    ("segment.ms", Long(0)),
    ("unclean.leader.election.enable", OneOf(&["true", "false"])),
    ("compression.type", Newer),
    ("follower.replication.throttled.replicas", Newer),
    ("leader.replication.throttled.replicas", Newer),
    ("max.compaction.lag.ms", Newer),
    ("message.downconversion.enable", Newer),
    ("message.format.version", Newer),
    ("message.timestamp.difference.max.ms", Newer),
    ("message.timestamp.type", Newer),
    ("min.compaction.lag.ms", Newer),
    ("preallocate", Newer),
];

impl NewTopic {
    /// The keys that [`config`](Self::config) may have.
    pub fn config_keys() -> impl Iterator<Item = &'static str> {
        KEYS.iter().map(|(key, _)| *key)
    }

    /// Refuses a setting that brokers would ignore or could not parse, as Kafka's own tool does.
    /// [`Admin::create_topic`](super::Admin::create_topic) writes the settings unchecked.
    pub fn check_config(&self) -> crate::Result<()> {
        let checked = self.config.iter().try_for_each(|(key, value)| check_one(key, value));
        checked.map_err(crate::Error::Invalid)
    }
}

fn check_one(key: &str, value: &str) -> Result<(), String> {
    let Some(&(_, kind)) = KEYS.iter().find(|(known, _)| *known == key) else {
        // The brokers' own names for these settings start with `log.`.
        let meant = key.strip_prefix("log.").unwrap_or(key);
        let names = KEYS.iter().filter(|(_, kind)| !matches!(kind, Newer)).map(|(name, _)| *name);
        let advice = match similar_names(meant, names.clone()).first() {
            Some(nearest) => format!("did you mean {nearest}?"),
            None => format!("Kafka 0.8 has {}", Vec::from_iter(names).join(", ")),
        };
        return Err(format!("{:?} is not a setting of a topic; {advice}", abridged(key)));
    };
    let expected = match kind {
        Int(least) if !value.parse().is_ok_and(|number: i32| number >= least) => {
            format!("a whole number from {least} to {}", i32::MAX)
        }
        Long(least) if !value.parse().is_ok_and(|number: i64| number >= least) => {
            format!("a whole number from {}", least.max(-1))
        }
        Ratio if !value.parse().is_ok_and(|ratio: f64| (0.0..=1.0).contains(&ratio)) => {
            "a number from 0 to 1".to_owned()
        }
        OneOf(names) if !names.iter().any(|name| name.eq_ignore_ascii_case(value)) => {
            names[..2].join(" or ")
        }
        _ => return Ok(()),
    };
    Err(format!("the topic's {key} must be {expected}, not {:?}", abridged(value)))
}
