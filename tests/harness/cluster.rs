//! A test's handle to a cluster, which is either the sandbox or real servers.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use kafka08_testkit::Sandbox;
use serde_json::json;
use tokio::sync::OnceCell;

use super::metadata::leaders;
use super::znodes::Znodes;
use super::{Servers, wait_until};

/// The largest message that the brokers take, on both kinds of cluster.
pub const MESSAGE_MAX_BYTES: usize = 8 << 20;

/// A running cluster, whose brokers are numbered from 0.
#[derive(Debug)]
pub struct Cluster {
    zookeeper: String,
    brokers: String,
    sandbox: Option<Sandbox>,
}

impl Cluster {
    /// Starts a sandbox, which stops when this is dropped.
    pub fn sandbox(brokers: usize) -> Self {
        let builder = Sandbox::builder().brokers(brokers).message_max_bytes(MESSAGE_MAX_BYTES);
        let sandbox = builder.start().expect("the sandbox should start");
        Self { zookeeper: sandbox.zookeeper(), brokers: sandbox.brokers(), sandbox: Some(sandbox) }
    }

    /// The one real broker that the tests of this process share. The first call starts it.
    pub async fn real() -> &'static Self {
        static SHARED: OnceCell<Servers> = OnceCell::const_new();
        // A stall on a busy machine must not cost the broker its session.
        let start = || Servers::builder().set("zookeeper.session.timeout.ms", "60000").start();
        SHARED.get_or_init(start).await.cluster()
    }

    /// The ZooKeeper connect string: `HOST:PORT,...`.
    pub fn zookeeper(&self) -> &str {
        &self.zookeeper
    }

    /// The broker list: `HOST:PORT,...`.
    pub fn brokers(&self) -> &str {
        &self.brokers
    }

    /// Whether this is the sandbox, for a test whose setup differs on real servers.
    pub fn is_sandbox(&self) -> bool {
        self.sandbox.is_some()
    }

    /// The sandbox behind this cluster, for injecting faults. Panics on real servers.
    pub fn as_sandbox(&self) -> &Sandbox {
        self.sandbox.as_ref().expect("this test should run only on the sandbox")
    }

    /// A name for a topic or group that no other test has, and that is no prefix of another.
    pub fn unique(&self, prefix: &str) -> String {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        format!("{prefix}-{:05}", NEXT.fetch_add(1, Ordering::Relaxed))
    }

    /// Creates a topic with a unique name, and returns that once every partition has a leader.
    pub async fn create_topic(&self, partitions: usize) -> String {
        self.create_topic_with(partitions, 1, &[]).await
    }

    /// Like [`Self::create_topic`]. The brokers lead the partitions in turn, and all must be up.
    /// It also waits until every replica is in sync.
    pub async fn create_topic_with(
        &self,
        partitions: usize,
        replicas: usize,
        config: &[(&str, &str)],
    ) -> String {
        self.create_named_topic(self.unique("topic"), partitions, replicas, config).await
    }

    /// Like [`Self::create_topic_with`], for a name that another topic has, or has had.
    pub async fn create_named_topic(
        &self,
        topic: String,
        partitions: usize,
        replicas: usize,
        config: &[(&str, &str)],
    ) -> String {
        let znodes = self.znodes();
        let brokers = self.brokers.split(',').count();
        assert!(replicas <= brokers, "{replicas} replicas need more than {brokers} brokers");

        let config: BTreeMap<_, _> = config.iter().copied().collect();
        let config = json!({"version": 1, "config": config});
        znodes.set(&format!("/config/topics/{topic}"), &config.to_string()).await;

        let placement: BTreeMap<_, Vec<_>> = (0..partitions)
            .map(|partition| {
                (partition, (0..replicas).map(|n| (partition + n) % brokers).collect())
            })
            .collect();
        let placement = json!({"version": 1, "partitions": placement});
        znodes.set(&format!("/brokers/topics/{topic}"), &placement.to_string()).await;

        for broker in self.brokers.split(',') {
            wait_until(&format!("{broker} knows the leaders of {topic}"), async || {
                leaders(broker, &topic).await.is_some_and(|leaders| leaders.len() == partitions)
            })
            .await;
        }
        if replicas > 1 {
            self.wait_until_in_sync(&topic, partitions, replicas).await;
        }
        topic
    }

    /// A broker that the controller has not noticed yet starts outside the in-sync replicas. Until
    /// it joins them, `acks=-1` does not wait for it, and a failover to it loses records.
    async fn wait_until_in_sync(&self, topic: &str, partitions: usize, replicas: usize) {
        for partition in 0..partitions {
            wait_until(
                &format!("{topic}-{partition} has {replicas} replicas in sync"),
                async || {
                    let state = self.znodes().partition_state(topic, partition).await;
                    let state = state.expect("a partition with a leader");
                    state["isr"].as_array().expect("a list of replicas").len() == replicas
                },
            )
            .await;
        }
    }

    /// The id of the partition's leader, according to the first broker that answers.
    pub async fn leader(&self, topic: &str, partition: i32) -> Option<usize> {
        for broker in self.brokers.split(',') {
            if let Some(leaders) = leaders(broker, topic).await {
                return leaders.get(&partition).copied();
            }
        }
        None
    }

    pub fn znodes(&self) -> Znodes<'_> {
        Znodes { servers: &self.zookeeper }
    }

    /// A kcat command that speaks 0.8 to this cluster.
    pub fn kcat(&self) -> Command {
        let mut kcat = Command::new("kcat");
        kcat.args(["-b", &self.brokers])
            .args(["-X", "api.version.request=false"])
            .args(["-X", "broker.version.fallback=0.8.2.2"]);
        kcat
    }

    pub(super) fn at(zookeeper: String, brokers: String) -> Self {
        Self { zookeeper, brokers, sandbox: None }
    }
}
