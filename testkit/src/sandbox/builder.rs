//! Configures and starts a sandbox.

use std::io;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::Sandbox;
use crate::background::Background;
use crate::broker::{Cluster, Interceptor, Settings};
use crate::net::Port;
use crate::state::{SandboxState, SharedState, now_ms};
use crate::zookeeper::{self, Server};
use crate::{Error, Result};

/// The settings of a [`Sandbox`].
#[derive(Debug, Clone)]
#[must_use]
pub struct SandboxBuilder {
    brokers: usize,
    port: u16,
    zookeeper_port: u16,
    topics: Vec<(String, i32)>,
    settings: Settings,
    session_timeouts: RangeInclusive<Duration>,
}

impl Sandbox {
    /// Returns a builder, for a sandbox with other settings.
    pub fn builder() -> SandboxBuilder {
        SandboxBuilder {
            brokers: 1,
            port: 0,
            zookeeper_port: 0,
            topics: Vec::new(),
            settings: Settings {
                chroot: String::new(),
                advertised_host: "127.0.0.1".to_owned(),
                auto_create_topics: true,
                message_max_bytes: 1_000_012,
            },
            session_timeouts: Duration::from_millis(100)..=Duration::from_secs(60),
        }
    }
}

impl SandboxBuilder {
    /// The number of brokers, whose ids count from 0. Default: 1.
    pub fn brokers(self, count: usize) -> Self {
        Self { brokers: count, ..self }
    }

    /// The loopback port of broker 0. The others take the ports after it. Default: 0, which gives
    /// each any free port.
    pub fn port(self, port: u16) -> Self {
        Self { port, ..self }
    }

    /// The loopback port of ZooKeeper. Default: 0, which is any free port.
    pub fn zookeeper_port(self, port: u16) -> Self {
        Self { zookeeper_port: port, ..self }
    }

    /// Adds a topic, as [`Sandbox::create_topic`] does.
    pub fn topic(mut self, name: impl Into<String>, partitions: i32) -> Self {
        self.topics.push((name.into(), partitions));
        self
    }

    /// `advertised.host.name`: the host that brokers give in ZooKeeper and in Metadata. They listen
    /// on loopback whatever it is. Default: `127.0.0.1`.
    pub fn advertised_host(mut self, host: impl Into<String>) -> Self {
        self.settings.advertised_host = host.into();
        self
    }

    /// `auto.create.topics.enable`: whether asking for a topic's metadata creates it, with one
    /// partition. Default: true.
    pub fn auto_create_topics(mut self, enabled: bool) -> Self {
        self.settings.auto_create_topics = enabled;
        self
    }

    /// `message.max.bytes`: the largest entry that may be produced to a topic with no limit of its
    /// own. Default: 1,000,012.
    pub fn message_max_bytes(mut self, bytes: usize) -> Self {
        self.settings.message_max_bytes = bytes;
        self
    }

    /// Keeps Kafka's znodes below `path`, such as `/kafka/prod`. Default: the root.
    pub fn chroot(mut self, path: &str) -> Self {
        path.trim_end_matches('/').clone_into(&mut self.settings.chroot);
        self
    }

    /// The session timeouts that ZooKeeper grants; a client that asks for another gets the nearest.
    /// Default: 100 ms to 60 s, wider than a real server's so that tests can be quick.
    pub fn session_timeouts(self, granted: RangeInclusive<Duration>) -> Self {
        Self { session_timeouts: granted, ..self }
    }

    /// Starts the servers. They are ready, and every topic has its leaders, when this returns.
    pub fn start(self) -> Result<Sandbox> {
        if self.brokers == 0 {
            return Err(Error::NoBrokers);
        }
        let zookeeper_port = claim(self.zookeeper_port.into())?;
        let claim_for = |broker| match usize::from(self.port) + broker {
            _ if self.port == 0 => claim(0),
            port if port == usize::from(self.zookeeper_port) => {
                Err(Error::Port { port, cause: io::Error::other("it is ZooKeeper's port too") })
            }
            port => claim(port),
        };
        let brokers = (0..self.brokers).map(claim_for).collect::<Result<Vec<_>>>()?;
        let ports: Vec<_> = brokers.iter().map(|port| port.address().port()).collect();

        // A random epoch gives each sandbox different czxids, even if two start in the same
        // millisecond.
        let mut zookeeper = Server::new(fastrand::i32(1..i32::MAX), self.session_timeouts);
        zookeeper.tree.now_ms = now_ms();
        let cluster = Cluster::new(self.settings, &ports, &mut zookeeper.tree)?;
        let interceptor = Interceptor::default();
        let state = SharedState::new(SandboxState { zookeeper, cluster, interceptor });
        let background = Background::start("kafka08-sandbox")?;
        let sandbox = Sandbox { background, state, zookeeper: zookeeper_port, brokers };

        sandbox.background.handle().spawn(zookeeper::connection::keep_time(sandbox.state.clone()));
        sandbox.restart_zookeeper()?;
        for (broker, _) in (0..).zip(&ports) {
            sandbox.restart_broker(broker)?;
        }
        for (name, partitions) in &self.topics {
            sandbox.create_topic(name, *partitions)?;
        }
        Ok(sandbox)
    }
}

fn claim(port: usize) -> Result<Port> {
    let number = u16::try_from(port).map_err(|_| io::Error::other("ports end at 65535"));
    number.and_then(Port::claim).map_err(|cause| Error::Port { port, cause })
}
