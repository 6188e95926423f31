//! The client for the current cluster, from Kafka 2.8.
//!
//! It makes the few requests that a mirror and its checks need, and is not a general client. Its
//! connections are opened as those to the source are: through the hook, with the TLS and SASL
//! settings of its [`ClientConfig`].

mod by_topic;
mod connections;
mod error;
mod groups;
mod metadata;
mod produce;
mod quota;
mod read;
mod topics;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use kafka08_client::hook::{Action, Grant};
use kafka08_client::{Address, ClientConfig, Cluster};
use parking_lot::Mutex;
use tokio::time::Instant;

use self::connections::Connections;
pub use self::error::{Operation, Resource, TargetError};
use self::metadata::Leaders;
pub(crate) use self::metadata::TargetTopic;
pub use self::metadata::{TargetMetadata, TopicId, TopicInfo};
pub use self::produce::Appended;
pub use self::read::{Fetched, LastRecord, PartitionEnd};
pub use self::topics::NewTopic;
use crate::shared_lookup::SharedLookup;

/// A handle on a current cluster. Clones share connections, and what is known of leaders.
///
/// Unless it says otherwise, a method retries for `connect.timeout.ms` and then returns its last
/// error, which may still be [retriable](TargetError::is_retriable). It also waits for as long
/// as a quota of the cluster demands, which is no error. Every method is safe to cancel:
/// that closes the connection in use, and a change that was already sent may still take effect.
#[derive(Clone)]
pub struct Target(Arc<Shared>);

struct Shared {
    /// Holds the settings and asks the hook. It sends no request.
    cluster: Cluster,
    connections: Connections,
    leaders: Leaders,
    /// How many fetches in a row each broker's quota has emptied, and since when.
    refused_fetches: Mutex<HashMap<Address, (u32, Instant)>>,
    topics: SharedLookup<Result<Option<TargetTopic>, TargetError>>,
}

impl Target {
    /// A cluster that has some of the brokers `HOST[:PORT],...`. Nothing is opened yet.
    pub fn new(brokers: &str, config: ClientConfig) -> Result<Self, TargetError> {
        config.security.validate_for(brokers).map_err(kafka08_client::Error::from)?;
        let seeds = Address::parse_brokers(brokers).map_err(kafka08_client::Error::from)?;
        let cluster = Cluster::with_seeds(seeds.clone(), config);
        let connections = Connections::new(seeds, cluster.config().clone());
        let (leaders, refused_fetches, topics) = Default::default();
        Ok(Self(Arc::new(Shared { cluster, connections, leaders, refused_fetches, topics })))
    }

    /// The settings in force.
    pub fn config(&self) -> &ClientConfig {
        self.0.cluster.config()
    }

    /// Asks the hook whether `action` is allowed, with no retry.
    pub async fn authorize(&self, action: &Action) -> Result<Grant, TargetError> {
        Ok(self.0.cluster.authorize(action).await?)
    }

    /// Fails unless the hook allows `action`. It is not asked while its last grant holds.
    async fn check_access(&self, action: Action) -> Result<(), TargetError> {
        Ok(self.0.cluster.check_access(&action).await?)
    }

    async fn check_lookup(&self, topic: &str) -> Result<(), TargetError> {
        Ok(self.0.cluster.check_lookup(topic).await?)
    }

    async fn retrying<T, F: Future<Output = Result<T, TargetError>>>(
        &self,
        attempt: impl FnMut() -> F,
    ) -> Result<T, TargetError> {
        let policy = self.config().retry_policy().time_limit(self.config().connect_timeout);
        // The same offset stays out of range. The caller must look up the partition's offsets.
        let may_pass = |error: &TargetError| {
            let has_waited = matches!(error, TargetError::ReadQuota { .. });
            error.is_retriable() && !error.is_out_of_range() && !has_waited
        };
        policy.run("reach the target", may_pass, attempt).await
    }

    /// How long a broker may wait for other brokers. It must answer before the socket times out.
    fn broker_timeout_ms(&self) -> i32 {
        i32::try_from((self.config().socket_timeout * 2 / 3).as_millis()).unwrap_or(i32::MAX)
    }
}

impl fmt::Debug for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Target").finish_non_exhaustive()
    }
}
