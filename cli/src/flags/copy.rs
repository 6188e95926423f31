//! The flags that say how `mirror` and `load` write to the target, and what its topics must keep.

use std::collections::BTreeMap;
use std::path::PathBuf;

use clap::{Args, value_parser};
use kafka08::mirror::SourceDefaults;
use kafka08::protocol::Codec;

use super::cluster::read_properties;
use crate::failure::{Failure, Outcome};

#[derive(Debug, Args)]
pub(crate) struct CopyFlags {
    /// Compress with none, gzip, snappy, lz4 or zstd [default: the compression.type of the target's
    /// properties, or else each batch's codec on the source]
    #[arg(short = 'z', value_name = "CODEC")]
    codec: Option<Codec>,
    /// What to do with a record that the target does not take: too large, or a null key in a
    /// compacted topic
    #[arg(long, value_parser = ["stop", "skip"], default_value = "stop")]
    on_reject: String,
    /// Whose times the copies get: the source's, or the present. A record that has none always gets the
    /// present
    #[arg(long, value_parser = ["source", "now"], default_value = "source")]
    timestamps: String,
    /// What to do if the target has some records twice: stop, or keep them and go on
    #[arg(long, value_parser = ["stop", "keep"], default_value = "stop")]
    on_repeat: String,
    /// The replicas of each topic that is created [default: the target's default, or the source's
    /// number if that is more]
    #[arg(long, value_name = "N", value_parser = value_parser!(i16).range(1..))]
    pub(crate) replication_factor: Option<i16>,
    /// Give the target's topics this setting, in place of the source's; an empty VALUE leaves it to
    /// the target. May be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_topic_setting)]
    topic_config: Vec<(String, String)>,
    #[command(flatten)]
    pub(crate) routes: super::RouteFlags,
}

impl CopyFlags {
    pub(crate) fn skips_rejected(&self) -> bool {
        self.on_reject == "skip"
    }

    pub(crate) fn keeps_timestamps(&self) -> bool {
        self.timestamps == "source"
    }

    pub(crate) fn accepts_repeats(&self) -> bool {
        self.on_repeat == "keep"
    }

    pub(crate) fn topic_config(&self) -> BTreeMap<String, String> {
        self.topic_config.iter().cloned().collect()
    }

    /// The codec that `-z` or else the target's `compression_type` chooses, if one does.
    pub(crate) fn codec(&self, compression_type: Option<String>) -> Outcome<Option<Codec>> {
        let (None, Some(name)) = (self.codec, compression_type) else { return Ok(self.codec) };
        name.to_lowercase().parse().map(Some).map_err(|error| {
            Failure::usage(format!(
                "the target's compression.type: {error}, or override it with -z"
            ))
        })
    }
}

pub(crate) fn parse_topic_setting(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=').map(|(key, value)| (key.trim(), value.trim())) {
        Some((key, value)) if !key.is_empty() => Ok((key.to_owned(), value.to_owned())),
        _ => Err("expected KEY=VALUE"),
    }
}

/// Reads the file of `--source-defaults`, if it is given.
pub(crate) fn read_source_defaults(file: Option<&PathBuf>) -> Outcome<Option<SourceDefaults>> {
    let Some(file) = file else { return Ok(None) };
    let defaults = SourceDefaults::from_properties(&read_properties(std::slice::from_ref(file))?);
    defaults.map(Some).map_err(|error| Failure::usage(format!("{}: {error}", file.display())))
}
