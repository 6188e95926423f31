//! What is known of a source topic's settings, and the note that mirrors keep of that in ZooKeeper.

use kafka08_client::Error;
use kafka08_consumer::{BrokerGeneration, TopicDescription};
use serde::{Deserialize, Serialize};

use super::retention::{LIMITS, POLICY, RETENTION_BYTES, is_limited, unlimited};
use super::{Config, overlaid};
use crate::CopyError;
use crate::clusters::RealClusters;

const VERSION: u32 = 1;

/// A source's topic at one moment.
#[derive(Debug)]
pub(crate) struct SourceSettings {
    pub(crate) description: TopicDescription,
    /// The settings that a copy must match: the topic's own, over the brokers' defaults as far as
    /// those are known, and with any `retention.bytes` lifted.
    ///
    /// The same records can take any multiple of their size on the target, whose batches have other
    /// headers and are cut before compression. So no limit of size there is sure to keep as much.
    pub(crate) config: Config,
    /// Whether `retention.bytes` limits the topic on the source.
    pub(super) has_size_limit: bool,
    /// Whether the source is Kafka 0.10 or later, whose records can have times.
    pub(super) has_times: bool,
    defaults: Config,
    note: Option<Note>,
    node_version: Option<i32>,
}

/// The data of the topic's node among the histories. `docs/formats.md` describes it.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
struct Note {
    version: u32,
    /// The brokers' defaults, as a mirror was last given them.
    defaults: Config,
    /// What the target had to keep when a mirror last accepted it.
    required: Config,
}

impl SourceSettings {
    /// Brokers from 0.11 are asked for their defaults. Otherwise those in `clusters` apply, or else those
    /// that a mirror was last given.
    pub(crate) async fn read(clusters: &RealClusters, topic: &str) -> Result<Self, CopyError> {
        let (admin, defaults) = (&clusters.source, clusters.source_defaults.as_ref());
        let path = &clusters.history_path(topic, "")[..4];
        let node = admin.read_node(path).await?;
        let node_version = node.as_ref().map(|(_, version)| *version);
        // Release 0.1.0 made the node only as the parent of the histories.
        let note = node.filter(|(json, _)| !json.is_empty()).map(|(json, _)| Note::parse(&json));
        let unreadable = |problem| CopyError::BadNote { path: path.join("/"), problem };
        let note = note.transpose().map_err(unreadable)?;

        let description = admin.describe_topic(topic).await?;
        let noted = || note.as_ref().map(|note| note.defaults.clone());
        let defaults = defaults.map(|given| given.of(topic)).or_else(noted).unwrap_or_default();
        let generation = *admin.broker_generations().await?.end();
        let mut in_force = Config::new();
        if generation > BrokerGeneration::First {
            match admin.cluster().topic_config(topic).await {
                Ok(found) => in_force = found,
                // What is not known is kept.
                Err(Error::Unsupported { .. } | Error::NotAuthorized { .. }) => {}
                Err(error) => return Err(error.into()),
            }
        }
        in_force.retain(|key, _| {
            LIMITS.contains(&&**key) || [POLICY, "max.message.bytes"].contains(&&**key)
        });
        let mut config = overlaid(&overlaid(&defaults, &in_force), &description.config);
        let has_size_limit = is_limited(&config, RETENTION_BYTES);
        if let Some(bytes) = config.get_mut(RETENTION_BYTES) {
            *bytes = unlimited(RETENTION_BYTES);
        }
        let has_times = generation >= BrokerGeneration::Timestamps;
        Ok(Self { description, config, has_size_limit, has_times, defaults, note, node_version })
    }

    /// What the target had to keep when a mirror last accepted it.
    pub(super) fn required_earlier(&self) -> Option<&Config> {
        self.note.as_ref().map(|note| &note.required)
    }

    /// Notes that the target was accepted for `required`. If another member has written the note since
    /// it was read, that one stays.
    pub(super) async fn note_accepted(
        &self,
        clusters: &RealClusters,
        required: &Config,
    ) -> Result<(), CopyError> {
        let note =
            Note { version: VERSION, defaults: self.defaults.clone(), required: required.clone() };
        if self.note.as_ref() != Some(&note) {
            let json = serde_json::to_vec(&note).expect("strings and numbers always serialize");
            let path = clusters.history_path(&self.description.name, "");
            clusters.source.write_node(&path[..4], &json, self.node_version).await?;
        }
        Ok(())
    }
}

impl Note {
    fn parse(json: &[u8]) -> Result<Self, String> {
        match serde_json::from_slice(json) {
            Ok(note @ Self { version: VERSION, .. }) => Ok(note),
            Ok(Self { version, .. }) => {
                Err(format!("it has version {version}, which a later release wrote"))
            }
            Err(error) => Err(format!("{:.200}", error.to_string())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_stored_form_is_read_and_written() {
        let json = include_str!("../../fixtures/settings-v1.json").trim_end();
        let note = Note::parse(json.as_bytes()).unwrap();
        assert_eq!(note.required["retention.ms"], "86400000");
        assert_eq!(serde_json::to_string(&note).unwrap(), json);
        let later = json.replace(r#""version":1"#, r#""version":2"#);
        assert!(Note::parse(later.as_bytes()).unwrap_err().contains("a later release"));
    }
}
