//! Where Kafka keeps things in ZooKeeper, and in what form.

use std::collections::BTreeMap;

use kafka08_client::settings::{Value, abridged};
use kafka08_client::{Address, SecurityProtocol, TopicPartition};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::{Error, Result};

pub(crate) const BROKERS: &str = "/brokers";
pub(crate) const BROKER_IDS: &str = "/brokers/ids";
pub(crate) const TOPICS: &str = "/brokers/topics";
pub(crate) const TOPIC_CONFIGS: &str = "/config/topics";
pub(crate) const CONSUMERS: &str = "/consumers";

/// The nodes of one group.
#[derive(Clone, Debug)]
pub(crate) struct GroupPaths(String);

impl GroupPaths {
    pub(crate) fn new(group: &str) -> Self {
        Self(format!("{CONSUMERS}/{group}"))
    }

    pub(crate) fn ids(&self) -> String {
        format!("{}/ids", self.0)
    }

    pub(crate) fn id(&self, member: &str) -> String {
        format!("{}/ids/{member}", self.0)
    }

    pub(crate) fn owners(&self) -> String {
        format!("{}/owners", self.0)
    }

    pub(crate) fn owner(&self, of: &TopicPartition) -> String {
        format!("{}/owners/{}/{}", self.0, of.topic, of.partition)
    }

    /// The partition whose owner node is `path`.
    pub(crate) fn owned_at(&self, path: &str) -> Option<TopicPartition> {
        let (topic, partition) =
            path.strip_prefix(&self.0)?.strip_prefix("/owners/")?.split_once('/')?;
        Some(TopicPartition::new(topic, partition.parse().ok()?))
    }

    pub(crate) fn offsets(&self) -> String {
        format!("{}/offsets", self.0)
    }

    pub(crate) fn offset(&self, of: &TopicPartition) -> String {
        format!("{}/offsets/{}/{}", self.0, of.topic, of.partition)
    }

    /// The fingerprint of the last record that the group has committed. The JVM never reads it.
    pub(crate) fn fingerprint(&self, of: &TopicPartition) -> String {
        format!("{}/fingerprints/{}/{}", self.0, of.topic, of.partition)
    }

    /// Has a node for each partition in which a member has passed a gap. The JVM never reads it.
    pub(crate) fn gaps(&self) -> String {
        format!("{}/gaps", self.0)
    }

    /// Has a node for each write-ahead log that holds unacknowledged records.
    pub(crate) fn logs(&self) -> String {
        format!("{}/logs", self.0)
    }

    pub(crate) fn log(&self, name: &str) -> String {
        format!("{}/logs/{name}", self.0)
    }

    /// An ephemeral node, held by the receiver that has the log `name` open.
    pub(crate) fn open_log(&self, name: &str) -> String {
        format!("{}/open_logs/{name}", self.0)
    }

    /// Rewritten whenever an operator sets the group's offsets in `topic`. The JVM never reads it.
    pub(crate) fn epoch(&self, topic: &str) -> String {
        format!("{}/epochs/{topic}", self.0)
    }
}

pub(crate) fn topic(name: &str) -> String {
    format!("{TOPICS}/{name}")
}

/// Whether `path` is a group's node, or below one.
pub(crate) fn is_in_a_group(path: &str) -> bool {
    path.strip_prefix(CONSUMERS).is_some_and(|rest| rest.starts_with('/'))
}

/// Kafka's rule for the names of topics and groups, which also keeps them safe within a path.
pub(crate) fn check_name(name: &str) -> Result<(), String> {
    let is_legal = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-');
    if matches!(name, "" | "." | "..") || name.len() > 255 || !name.chars().all(is_legal) {
        return Err(format!(
            "{name:?} is not a valid name; use 1 to 255 ASCII letters, digits, '.', '_' and '-'"
        ));
    }
    Ok(())
}

pub(crate) fn parse_json<T: DeserializeOwned>(path: &str, data: &[u8]) -> Result<T> {
    serde_json::from_slice(data).map_err(|error| Error::bad_node(path, error))
}

/// The partitions in a topic's node, in order.
pub(crate) fn parse_partitions(path: &str, data: &[u8]) -> Result<Vec<i32>> {
    #[derive(Deserialize)]
    struct TopicNode {
        partitions: BTreeMap<i32, IgnoredAny>,
    }
    parse_json(path, data).map(|node: TopicNode| node.partitions.into_keys().collect())
}

/// The address in a broker's node: that of its listener for `protocol`, or else of its plain one.
/// From 0.9 it may have neither.
pub(crate) fn parse_broker(
    path: &str,
    data: &[u8],
    protocol: SecurityProtocol,
) -> Result<Option<Address>> {
    #[derive(Deserialize)]
    struct BrokerNode {
        host: Option<String>,
        port: i32,
        #[serde(default)]
        endpoints: Vec<String>,
        /// Before 0.10.2, a listener's name is its protocol.
        #[serde(default, rename = "listener_security_protocol_map")]
        protocols: BTreeMap<String, String>,
    }
    let BrokerNode { host, port, endpoints, protocols } = parse_json(path, data)?;
    let plain = host.zip(port.try_into().ok()).map(|(host, port)| Address { host, port });
    let mut listeners = endpoints.iter().filter_map(|endpoint| endpoint.split_once("://"));
    let listener = listeners.find(|&(name, _)| {
        protocols.get(name).map_or(name, String::as_str).eq_ignore_ascii_case(&protocol.show())
    });
    Ok(listener.and_then(|(_, address)| address.parse().ok()).or(plain))
}

/// The offset in an offset node. To the JVM a negative one means that there is none.
pub(crate) fn parse_offset(path: &str, data: &[u8]) -> Result<Option<i64>> {
    let text = String::from_utf8_lossy(data);
    match text.trim().parse() {
        Ok(offset) => Ok(Some(offset).filter(|&offset| offset >= 0)),
        Err(_) => {
            Err(Error::BadOffset { path: path.to_owned(), text: abridged(&text).to_string() })
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_brokers_listener_is_chosen_by_its_protocol() {
        use SecurityProtocol::{Plaintext, SaslPlaintext, Ssl};
        let old = r#"{"host":"a","port":1}"#;
        let unnamed = r#"{"host":"a","port":1,"endpoints":["PLAINTEXT://a:1","SSL://a:2"]}"#;
        let named = r#"{"host":null,"port":-1,"endpoints":["OUT://[::1]:3"],
            "listener_security_protocol_map":{"OUT":"SASL_PLAINTEXT"}}"#;
        for (node, protocol, expected) in [
            (old, Ssl, Some("a:1")),
            (unnamed, Plaintext, Some("a:1")),
            (unnamed, Ssl, Some("a:2")),
            (named, SaslPlaintext, Some("[::1]:3")),
            (named, Plaintext, None),
        ] {
            let address = parse_broker("/", node.as_bytes(), protocol).unwrap();
            assert_eq!(address.map(|address| address.to_string()).as_deref(), expected, "{node}");
        }
    }
}
