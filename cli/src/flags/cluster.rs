//! The flags that name the cluster and set properties: `-b`, `--zookeeper`, `-X` and `-F`.

use std::path::PathBuf;

use clap::Args;
use kafka08::client::Properties;
use kafka08::client::hook::SharedHook;
use kafka08_client::settings::read_at_most;

use crate::catalog::{BROKER_KEYS, GROUP_KEY, ZOOKEEPER_KEY, report_unknown_keys};
use crate::failure::{Failure, Outcome};
use crate::source::Source;

const ADDRESS_MAP_KEY: &str = "address.map";
/// Far above the few kilobytes of a real properties file.
const MAX_PROPERTIES_BYTES: u64 = 256 << 10;

#[derive(Debug, Args)]
#[command(next_help_heading = "Cluster")]
pub(crate) struct ClusterFlags {
    /// The bootstrap brokers
    #[arg(short, long, global = true, value_name = "HOST[:PORT],...")]
    brokers: Option<String>,
    /// The ZooKeeper servers, and Kafka's chroot if it has one
    #[arg(long, global = true, value_name = "HOST[:PORT],...[/CHROOT]")]
    zookeeper: Option<String>,
    /// Set one of Kafka's or Spark's properties; `-X list` prints them all
    #[arg(short = 'X', global = true, value_name = "KEY=VALUE", value_parser = parse_property)]
    properties: Vec<(String, String)>,
    /// Read properties from a file; -X overrides it, and other flags override both
    #[arg(short = 'F', global = true, value_name = "FILE")]
    property_files: Vec<PathBuf>,
    /// Connect to the second address when a broker advertises the first
    #[arg(long, global = true, value_name = "HOST:PORT=HOST:PORT")]
    map_address: Vec<String>,
}

impl ClusterFlags {
    /// The flags with their values, to be shown in a command.
    pub(crate) fn as_given(&self) -> Vec<(&'static str, String)> {
        let mut given = Vec::from_iter(self.zookeeper.iter().map(|it| ("--zookeeper", it.clone())));
        given.extend(self.property_files.iter().map(|file| ("-F", file.display().to_string())));
        given.extend(self.properties.iter().map(|it| ("-X", show_property(it))));
        given.extend(self.map_address.iter().map(|it| ("--map-address", it.clone())));
        given
    }

    /// Merges the settings. `-X` overrides the `-F` files, and the other flags override both.
    pub(crate) fn resolve(&self, hook: SharedHook) -> Outcome<Source> {
        let mut properties = read_properties(&self.property_files)?;
        properties.append(self.properties.iter().cloned().collect());
        properties.resolve_references(&[ADDRESS_MAP_KEY, GROUP_KEY])?;
        if self.brokers.is_none() && self.zookeeper.is_none() {
            properties.resolve_references(&[BROKER_KEYS[0], BROKER_KEYS[1], ZOOKEEPER_KEY])?;
        }
        if !self.map_address.is_empty() {
            let earlier = properties.get(ADDRESS_MAP_KEY).unwrap_or_default();
            let routes = format!("{earlier},{}", self.map_address.join(","));
            properties.set(ADDRESS_MAP_KEY, routes);
        }
        crate::mapped_addresses::remember(properties.get(ADDRESS_MAP_KEY));

        let brokers = properties.take(&BROKER_KEYS);
        let zookeeper = properties.take(&[ZOOKEEPER_KEY]);
        report_unknown_keys(&properties)?;
        Ok(Source {
            // If a flag names the cluster, ignore both addresses in the properties: they may belong
            // to a different cluster.
            brokers: self.brokers.clone().or(brokers.filter(|_| self.zookeeper.is_none())),
            zookeeper: self.zookeeper.clone().or(zookeeper.filter(|_| self.brokers.is_none())),
            group: properties.take(&[GROUP_KEY]),
            properties,
            hook,
        })
    }
}

/// The properties in `files`, of which a later one overrides an earlier one.
pub(super) fn read_properties(files: &[PathBuf]) -> Outcome<Properties> {
    let mut properties = Properties::new();
    for file in files {
        let name = file.display().to_string();
        let contents = read_at_most(file, MAX_PROPERTIES_BYTES)
            .map_err(|error| Failure::usage(format!("cannot read {name}: {error}")))?;
        properties.append(Properties::parse(&name, &contents)?);
    }
    Ok(properties)
}

/// `KEY=VALUE`, with a placeholder for a value that may be a secret.
pub(super) fn show_property((key, value): &(String, String)) -> String {
    let words = ["password", "secret", "digest", "jaas", "token", "key", "oauthbearer"];
    let may_be_secret = words.iter().any(|word| key.to_lowercase().contains(word));
    format!("{key}={}", if may_be_secret { "SECRET" } else { value })
}

pub(super) fn parse_property(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE, or the word list")?;
    Ok((key.trim().to_owned(), value.to_owned()))
}
