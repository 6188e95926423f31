//! What a broker answers to each request, given the cluster as it is at one moment.

mod fetch;
mod metadata;
mod offset_store;
mod produce;

use kafka08_protocol::ErrorCode;
use kafka08_protocol::api::{Broker, Topic};

use super::intercept::Interception;
use super::{Cluster, Fault, Interceptor, Log, Matcher};
use crate::state::SandboxState;
use crate::zookeeper::Tree;

const OFFSETS_TOPIC: &str = "__consumer_offsets";
const OFFSETS_TOPIC_PARTITIONS: i32 = 50;

pub(super) struct Handler<'a> {
    cluster: &'a mut Cluster,
    tree: &'a mut Tree,
    interceptor: &'a mut Interceptor,
    broker: i32,
    /// The error that a test has injected, and which partitions it applies to.
    forced: Option<(ErrorCode, &'a Matcher)>,
}

impl<'a> Handler<'a> {
    pub(super) fn new(
        state: &'a mut SandboxState,
        broker: i32,
        interception: Option<&'a Interception>,
    ) -> Self {
        let forced = interception.and_then(|interception| match interception.fault {
            Fault::Error(code) => Some((code, &interception.matcher)),
            _ => None,
        });
        let SandboxState { zookeeper, cluster, interceptor } = state;
        Self { cluster, tree: &mut zookeeper.tree, interceptor, broker, forced }
    }

    fn check_forced(&self, topic: &str, partition: i32) -> Result<(), ErrorCode> {
        match self.forced {
            Some((code, matcher)) if matcher.covers(topic, partition) => Err(code),
            _ => Ok(()),
        }
    }

    /// Imitates `ReplicaManager.getLeaderReplicaIfLocal`: a follower answers 6, any other broker 3.
    fn leader_log(&mut self, topic: &str, id: i32) -> Result<&mut Log, ErrorCode> {
        self.check_forced(topic, id)?;
        match self.cluster.partition(topic, id) {
            Ok(partition) if partition.replicas.contains(&self.broker) => {
                let leads = partition.leader == Some(self.broker);
                leads.then_some(&mut partition.log).ok_or(ErrorCode::NOT_LEADER_FOR_PARTITION)
            }
            _ => Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION),
        }
    }

    fn advertise(&self, (id, port): (i32, u16)) -> Broker {
        let host = self.cluster.settings.advertised_host.clone();
        Broker { id, host, port: port.into(), ..<_>::default() }
    }
}

/// Answers each partition of a request.
fn each_partition<P, A>(
    topics: &[Topic<P>],
    mut answer: impl FnMut(&str, &P) -> A,
) -> Vec<Topic<A>> {
    let answer_topic = |Topic { name, partitions }: &Topic<P>| Topic {
        name: name.clone(),
        partitions: partitions.iter().map(|item| answer(name, item)).collect(),
    };
    topics.iter().map(answer_topic).collect()
}

/// Converts a result to its wire form: an error code and a value, which is a placeholder if there
/// is an error.
fn code_and_value<T>(outcome: Result<T, ErrorCode>, nothing: T) -> (ErrorCode, T) {
    outcome.map_or_else(|code| (code, nothing), |value| (ErrorCode::NONE, value))
}
