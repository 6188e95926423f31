//! One member of a group.
//!
//! `state_machine` makes the decisions, and `driver` carries them out. `read_group` and `ownership`
//! hold the ZooKeeper operations for that. Everything external is reached through [`Environment`],
//! so the simulation runs this same code.

mod authorization;
mod driver;
mod environment;
mod first_start;
mod lease_table;
mod ownership;
mod read_group;
#[cfg(test)]
mod simulation;
mod state_machine;
mod supplied_start;

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};
use std::time::{SystemTime, UNIX_EPOCH};

pub(crate) use driver::{Driver, Seek};
pub(crate) use environment::{Environment, RealEnvironment, is_unknown_to_brokers};
use kafka08_client::TopicPartition;
use kafka08_client::retry::RetryState;
pub(crate) use lease_table::{LeaseTable, Notice, StreamGuard};

use crate::offsets::OffsetStore;
use crate::resume::CheckpointSource;
use crate::start::StartSource;
use crate::zookeeper::Session;
use crate::{ConsumerConfig, Error, Result, Subscription};

/// What stays the same for the life of a member.
pub(crate) struct Member {
    pub(crate) id: String,
    pub(crate) config: ConsumerConfig,
    pub(crate) subscription: Subscription,
    pub(crate) checkpoints: Option<CheckpointSource>,
    pub(crate) start_source: Option<StartSource>,
    pub(crate) environment: Arc<dyn Environment>,
    pub(crate) lease_table: Arc<LeaseTable>,
    /// The partitions that its topics had when it joined. Later ones are read from their start.
    pub(crate) first_seen: OnceLock<BTreeSet<TopicPartition>>,
}

/// A member within one session.
struct MemberSession {
    member: Arc<Member>,
    store: OffsetStore,
    /// The timestamp in its registration.
    started_ms: u128,
}

impl Member {
    /// Its subscription without the topics whose streams have all been dropped.
    fn subscription_in_use(&self) -> Subscription {
        self.subscription.only(|topic| self.lease_table.has_stream_for(topic))
    }

    /// Repeats `step` until it succeeds or fails with a fatal error. Meanwhile, snapshots show the
    /// latest error.
    async fn retry<T, F: Future<Output = Result<T>>>(&self, step: impl FnMut() -> F) -> Result<T> {
        let mut shown_error = None;
        let is_retriable = |error: &Error, retry: &mut RetryState| {
            let is_retriable = !self.environment.is_fatal(error, retry);
            if is_retriable {
                shown_error.replace(self.lease_table.show_error(error));
            }
            is_retriable
        };
        let work = format!("take part in the group as {}", self.id);
        self.config.client.retry_policy().run_with_state(&work, is_retriable, step).await
    }
}

impl MemberSession {
    fn new(member: Arc<Member>, session: Arc<dyn Session>) -> Self {
        let Member { config, environment, .. } = &*member;
        let store = OffsetStore::new(session, &config.group_id, config, environment.coordinator());
        Self { member, store, started_ms: unix_millis() }
    }

    fn session(&self) -> &Arc<dyn Session> {
        &self.store.session
    }
}

/// A member's name, in the JVM's form.
pub(crate) fn member_id(config: &ConsumerConfig) -> String {
    let own = config.consumer_id.clone().unwrap_or_else(|| {
        let host = gethostname::gethostname();
        let is_odd = |c: char| !c.is_ascii_alphanumeric() && !matches!(c, '.' | '-');
        let host = host.to_string_lossy().replace(is_odd, "_");
        format!("{host}-{}-{:08x}", unix_millis(), fastrand::u32(..))
    });
    format!("{}_{own}", config.group_id)
}

fn unix_millis() -> u128 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis()
}
