//! `-X limit.*`, for the commands that read captures and log files.

use clap::Args;
use kafka08::client::Settings;
use kafka08::replay::Options;

use super::cluster::parse_property;
use crate::catalog::FileLimits;
use crate::failure::Outcome;

#[derive(Debug, Args)]
#[command(next_help_heading = "Limits")]
pub(crate) struct LimitFlags {
    /// Set one of the limit.* properties; `-X list` prints them
    #[arg(short = 'X', value_name = "KEY=VALUE", value_parser = parse_property)]
    properties: Vec<(String, String)>,
}

impl LimitFlags {
    pub(crate) fn options(&self) -> Outcome<Options> {
        let limits = FileLimits::from_properties(&self.properties.iter().cloned().collect())?;
        let mut options = Options::default();
        options.limits = limits.codec;
        options.max_connections = limits.connections;
        options.max_buffered_bytes = limits.buffered_bytes;
        Ok(options)
    }
}
