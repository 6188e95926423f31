//! The properties of all commands together.

use std::collections::HashSet;

use kafka08::client::{ProducerConfig, Properties, Settings};
use kafka08::protocol::Limits;
use kafka08::receiver::{DirectConfig, ReceiverConfig};
use kafka08::replay::Options;
use kafka08_client::settings;

use crate::failure::Outcome;
use crate::table::Table;

settings! {
    /// Memory limits for reading a capture or a log file.
    pub struct FileLimits {
        /// How many of a capture's TCP connections are followed at once.
        "limit.connections" connections: usize = Options::default().max_connections,
        /// The most to hold of a capture's unfinished frames and packets out of order.
        "limit.buffered.bytes" buffered_bytes: usize = Options::default().max_buffered_bytes,
    }
    nested {
        /// The codec's limits.
        codec: Limits,
    }
}

type AllSettings = (((ReceiverConfig, DirectConfig), ProducerConfig), FileLimits);

pub(crate) const BROKER_KEYS: [&str; 2] = ["metadata.broker.list", "bootstrap.servers"];
pub(crate) const ZOOKEEPER_KEY: &str = "zookeeper.connect";
pub(crate) const GROUP_KEY: &str = "group.id";

/// Warns of, or refuses, only keys that no command knows, so that one file can serve them all.
pub(crate) fn report_unknown_keys(properties: &Properties) -> Outcome {
    Ok(AllSettings::report_unknown(properties)?)
}

/// The answer to `-X list`.
pub(crate) fn describe_settings() -> Table<3> {
    let mut table = Table::new(["PROPERTY", "DEFAULT", "MEANING"]);
    let mut listed = HashSet::new();
    let mut list = |keys: &[&'static str], default: &str, doc: &str| {
        if let Some((key, aliases)) = keys.split_first().filter(|(key, _)| listed.insert(**key)) {
            let aliases = aliases.iter().map(|alias| format!(" Also {alias}."));
            table.push([key, &default, &format!("{doc}{}", aliases.collect::<String>())]);
        }
    };
    list(&BROKER_KEYS, "", "As -b.");
    list(&[ZOOKEEPER_KEY], "", "As --zookeeper.");
    list(&[GROUP_KEY], "", "As -G.");
    for setting in AllSettings::describe() {
        list(setting.keys, setting.default.as_deref().unwrap_or("(no effect)"), setting.doc);
    }
    table
}

pub(crate) fn keys<S: Settings>() -> HashSet<&'static str> {
    S::describe().iter().flat_map(|setting| setting.keys).copied().collect()
}
