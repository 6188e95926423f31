//! The flags that name a current cluster and set its properties: `--to`, `--to-config`, `--to-set`.

use std::path::PathBuf;

use clap::Args;
use kafka08::client::hook::SharedHook;
use kafka08::client::settings::SettingError;
use kafka08::client::{ClientConfig, Properties, Settings};
use kafka08::mirror::target::{Target, TargetError};

use super::cluster::{parse_property, read_properties};
use crate::catalog::{BROKER_KEYS, GROUP_KEY};
use crate::failure::{Failure, Outcome};

const TRANSACTIONAL_ID: &str = "transactional.id";
/// The Java client's name, and librdkafka's.
const CODEC_KEYS: [&str; 2] = ["compression.type", "compression.codec"];
/// What an application's file commonly has, and what does not concern the connection. These cause
/// no warning, so that the file can be used as it is.
const APPLICATION_KEYS: [&str; 14] = [
    GROUP_KEY,
    "acks",
    "auto.offset.reset",
    "batch.size",
    "client.dns.lookup",
    "enable.auto.commit",
    "isolation.level",
    "key.deserializer",
    "key.serializer",
    "linger.ms",
    "retries",
    "session.timeout.ms",
    "value.deserializer",
    "value.serializer",
];

#[derive(Debug, Args)]
#[command(next_help_heading = "Target")]
#[group(id = "target")]
pub(crate) struct ToFlags {
    /// The bootstrap brokers of the current cluster
    #[arg(long, value_name = "HOST[:PORT],...")]
    to: Option<String>,
    /// Read that cluster's properties from a file, such as a Java client's
    #[arg(long, value_name = "FILE")]
    to_config: Vec<PathBuf>,
    /// Set one of that cluster's properties; it overrides --to-config
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_property)]
    to_set: Vec<(String, String)>,
}

impl ToFlags {
    pub(crate) fn is_given(&self) -> bool {
        self.to.is_some() || !self.to_config.is_empty() || !self.to_set.is_empty()
    }

    /// The flags with their values, to be shown in a command.
    pub(crate) fn as_given(&self) -> Vec<(&'static str, String)> {
        let files = self.to_config.iter().map(|file| ("--to-config", file.display().to_string()));
        let settings = self.to_set.iter().map(|it| ("--to-set", super::cluster::show_property(it)));
        self.to.iter().map(|it| ("--to", it.clone())).chain(files).chain(settings).collect()
    }

    /// A client for the cluster, which has opened nothing yet. None of the source's properties
    /// apply to it.
    pub(crate) fn connect(&self, hook: SharedHook) -> Outcome<Target> {
        self.connect_with(self.properties()?, hook)
    }

    /// As [`connect`](Self::connect), for a command that writes records. It also returns the codec
    /// that the properties name.
    pub(crate) fn connect_to_write(&self, hook: SharedHook) -> Outcome<(Target, Option<String>)> {
        let mut properties = self.properties()?;
        if properties.get(TRANSACTIONAL_ID).is_some_and(|id| !id.is_empty()) {
            let problem =
                "records are written once each, but in no transaction; remove the setting";
            return Err(setting_error(properties.error(TRANSACTIONAL_ID, problem)).into());
        }
        let codec = properties.take(&CODEC_KEYS);
        Ok((self.connect_with(properties, hook)?, codec))
    }

    fn properties(&self) -> Outcome<Properties> {
        let mut properties = read_properties(&self.to_config)?;
        properties.retain(|key| !APPLICATION_KEYS.contains(&key));
        properties.append(self.to_set.iter().cloned().collect());
        let needed: &[&str] = if self.to.is_none() { &BROKER_KEYS } else { &[] };
        properties.resolve_references(needed).map_err(setting_error)?;
        // No record is written twice, whether or not this asks for it.
        properties.take(&["enable.idempotence"]);
        Ok(properties)
    }

    fn connect_with(&self, mut properties: Properties, hook: SharedHook) -> Outcome<Target> {
        properties.take(&CODEC_KEYS);
        let in_properties = properties.take(&BROKER_KEYS);
        let brokers = self.to.clone().or(in_properties);
        let brokers =
            brokers.ok_or_else(|| Failure::usage("name the current cluster with --to"))?;
        let config = ClientConfig::from_properties(&properties).map_err(setting_error)?;
        Ok(Target::new(&brokers, config.hook(hook))?)
    }
}

fn setting_error(error: SettingError) -> TargetError {
    kafka08::client::Error::from(error).into()
}
