//! The cluster that a command works on, and the settings for it.

use std::collections::HashSet;

use kafka08::client::hook::SharedHook;
use kafka08::client::{ClientConfig, Cluster, FetchConfig, ProducerConfig, Properties, Settings};

use crate::failure::{Failure, Outcome};
use crate::table::Table;

/// The settings of all commands.
type AllSettings = (ClientConfig, (FetchConfig, ProducerConfig));

pub(crate) const BROKER_KEYS: [&str; 2] = ["metadata.broker.list", "bootstrap.servers"];
pub(crate) const ZOOKEEPER_KEY: &str = "zookeeper.connect";
pub(crate) const GROUP_KEY: &str = "group.id";

/// What the [cluster flags](crate::flags::ClusterFlags) come to.
#[derive(Debug)]
pub(crate) struct Target {
    pub(crate) brokers: Option<String>,
    pub(crate) zookeeper: Option<String>,
    /// The property `group.id`.
    pub(crate) group: Option<String>,
    /// All other properties.
    pub(crate) properties: Properties,
    pub(crate) hook: SharedHook,
}

impl Target {
    /// The properties, less those that only other commands than one with the settings `S` know.
    /// So one file serves all commands, and only a key that none knows gets a warning.
    pub(crate) fn properties_for<S: Settings>(&self) -> Properties {
        let (ours, known) = (keys::<S>(), keys::<AllSettings>());
        let mut properties = self.properties.clone();
        properties.retain(|key| ours.contains(key) || !known.contains(key));
        properties
    }

    pub(crate) fn settings<S: Settings>(&self) -> Outcome<S> {
        Ok(S::from_properties(&self.properties_for::<S>())?)
    }

    /// The brokers, reached through the hook.
    pub(crate) async fn cluster(&self, config: ClientConfig) -> Outcome<Cluster> {
        let config = config.hook(self.hook.clone());
        match (&self.brokers, &self.zookeeper) {
            (Some(brokers), _) => Ok(Cluster::new(brokers, config)?),
            (None, _) => Err(Failure::usage("name the cluster with -b HOST[:PORT]")),
        }
    }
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

fn keys<S: Settings>() -> HashSet<&'static str> {
    S::describe().iter().flat_map(|setting| setting.keys).copied().collect()
}
