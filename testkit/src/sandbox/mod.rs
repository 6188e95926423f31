//! The handle through which a test sets up, inspects and breaks its cluster.

mod builder;
mod faults;
mod recordings;
mod topics;
mod znodes;

use std::collections::BTreeMap;

pub use builder::SandboxBuilder;

use crate::Result;
use crate::background::Background;
use crate::net::Port;
use crate::state::SharedState;

/// Kafka brokers and a ZooKeeper on free loopback ports, with everything in memory.
///
/// They run on a thread of their own, so blocking and async tests use them alike, and they go on
/// answering while the test is blocked. Dropping the sandbox closes every port and connection.
#[derive(derive_more::Debug)]
#[debug("Sandbox {{ zookeeper: {:?}, brokers: {:?}, .. }}", self.zookeeper(), self.brokers())]
pub struct Sandbox {
    background: Background,
    state: SharedState,
    zookeeper: Port,
    /// A broker's id is its index.
    brokers: Vec<Port>,
}

impl Sandbox {
    /// Starts one broker and a ZooKeeper, with no topics.
    pub fn start() -> Result<Self> {
        Self::builder().start()
    }

    /// The value for `zookeeper.connect`: `127.0.0.1:PORT`, followed by the chroot if there is one.
    pub fn zookeeper(&self) -> String {
        let address = self.zookeeper.address();
        self.state.with(|state| format!("{address}{}", state.cluster.settings.chroot))
    }

    /// The value for `metadata.broker.list`: `127.0.0.1:PORT` for each broker in the order of their
    /// ids, running or not, joined by commas.
    pub fn brokers(&self) -> String {
        let addresses = self.brokers.iter().map(|port| port.address().to_string());
        addresses.collect::<Vec<_>>().join(",")
    }

    /// How many requests the brokers have received, by API key and version. Requests that Kafka 0.8
    /// lacks count too, up to 256 kinds in all.
    pub fn requests(&self) -> BTreeMap<(i16, i16), usize> {
        self.state.with(|state| state.interceptor.counts.clone())
    }
}
