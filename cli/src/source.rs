//! The source cluster, which `-b` or `--zookeeper` names, and the settings for it.

use std::collections::BTreeSet;

use kafka08::client::hook::SharedHook;
use kafka08::client::{ClientConfig, Cluster, Properties, Settings, TopicPartition};
use kafka08::consumer::{Admin, ConsumerConfig, ZooKeeperConfig};
use kafka08::receiver::ReceiverConfig;

use crate::catalog::keys;
use crate::failure::{Failure, Outcome};

/// The [cluster flags](crate::flags::ClusterFlags) merged with the properties.
#[derive(Debug)]
pub(crate) struct Source {
    pub(crate) brokers: Option<String>,
    pub(crate) zookeeper: Option<String>,
    /// The property `group.id`.
    pub(crate) group: Option<String>,
    /// All other properties.
    pub(crate) properties: Properties,
    pub(crate) hook: SharedHook,
}

impl Source {
    /// The properties that belong to the settings type `S`. The rest are for other commands, or
    /// unknown.
    pub(crate) fn properties_for<S: Settings>(&self) -> Properties {
        let (ours, mut properties) = (keys::<S>(), self.properties.clone());
        properties.retain(|key| ours.contains(key));
        properties
    }

    pub(crate) fn settings<S: Settings>(&self) -> Outcome<S> {
        Ok(S::from_properties(&self.properties_for::<S>())?)
    }

    /// Sets a property unless it was given, for a command whose default is not the library's.
    pub(crate) fn set_default(&mut self, key: &str, value: &str) {
        if self.properties.get(key).is_none() {
            self.properties.set(key, value);
        }
    }

    /// A client for the brokers that `-b` names, or else for those registered in ZooKeeper.
    pub(crate) async fn cluster(&self, config: ClientConfig) -> Outcome<Cluster> {
        let config = config.hook(self.hook.clone());
        match (&self.brokers, &self.zookeeper) {
            (Some(brokers), _) => Ok(Cluster::new(brokers, config)?),
            (None, Some(connect)) => {
                let zookeeper = self.settings::<ZooKeeperConfig>()?.connect(connect.clone());
                let config = ConsumerConfig::default().zookeeper(zookeeper).client(config);
                with_admin(config, async |admin| Ok(admin.cluster().clone())).await
            }
            (None, None) => Err(Failure::usage("name the cluster with -b or --zookeeper")),
        }
    }

    /// The settings for a group consumer or an [`Admin`]. Fails if no ZooKeeper was given.
    pub(crate) fn consumer_config(&self) -> Outcome<ConsumerConfig> {
        let mut config: ConsumerConfig = self.settings()?;
        config.zookeeper.connect = self.zookeeper.clone().ok_or_else(|| {
            Failure::usage("Kafka 0.8 keeps groups and topics in ZooKeeper; give --zookeeper")
        })?;
        config.group_id = self.group.clone().unwrap_or_default();
        config.client.hook = self.hook.clone();
        Ok(config)
    }

    pub(crate) fn receiver_config(&self) -> Outcome<ReceiverConfig> {
        let mut own = self.properties_for::<ReceiverConfig>();
        let consumers = keys::<ConsumerConfig>();
        own.retain(|key| !consumers.contains(key));
        Ok(ReceiverConfig::from_properties(&own)?.consumer(self.consumer_config()?))
    }
}

/// Connects an [`Admin`], runs `work`, and closes the ZooKeeper session whatever the result.
pub(crate) async fn with_admin<T>(
    config: ConsumerConfig,
    work: impl AsyncFnOnce(&Admin) -> Outcome<T>,
) -> Outcome<T> {
    let admin = Admin::connect(config).await?;
    let outcome = work(&admin).await;
    admin.close().await;
    outcome
}

/// The partitions that `-t` and `-p` select: `numbers` of each topic, or all of its partitions if
/// `numbers` is empty.
pub(crate) async fn chosen_partitions(
    cluster: &Cluster,
    topics: &[String],
    numbers: &[i32],
) -> Outcome<Vec<TopicPartition>> {
    let mut chosen = BTreeSet::new();
    for topic in topics {
        match numbers {
            [] => chosen.extend(cluster.partitions(topic).await?),
            _ => chosen.extend(numbers.iter().map(|&number| TopicPartition::new(&**topic, number))),
        }
    }
    Ok(chosen.into_iter().collect())
}
