//! What a broker answers to each request, given the cluster as it is at one moment.

mod fetch;
mod metadata;
mod offset_store;
mod produce;

use kafka08_protocol::api::{Broker, Topic};
use kafka08_protocol::{ErrorCode, Request, Response};

use super::{Cluster, Interceptor, Log, Matcher};
use crate::zookeeper::Tree;

const OFFSETS_TOPIC: &str = "__consumer_offsets";
const OFFSETS_TOPIC_PARTITIONS: i32 = 50;

pub(super) struct Handler<'a> {
    pub(super) cluster: &'a mut Cluster,
    pub(super) tree: &'a mut Tree,
    pub(super) interceptor: &'a mut Interceptor,
    pub(super) broker: i32,
    /// The error that a test has injected, and which partitions it applies to.
    pub(super) forced: Option<(ErrorCode, &'a Matcher)>,
}

impl Handler<'_> {
    /// Imitates `KafkaApis`. The controller's requests are not served.
    pub(super) fn answer(&mut self, request: &Request) -> Option<Response> {
        Some(match request {
            Request::Produce(body) => Response::Produce(self.produce(body)),
            Request::Fetch(body) => Response::Fetch(self.fetch(body)),
            Request::Offsets(body) => Response::Offsets(self.offsets(body)),
            Request::Metadata(body) => Response::Metadata(self.metadata(body)),
            Request::OffsetCommitV0(body) => Response::OffsetCommit(self.commit_v0(body)),
            Request::OffsetCommitV1(body) => Response::OffsetCommit(self.commit_v1(body)),
            Request::OffsetFetchV0(body) => Response::OffsetFetch(self.stored_v0(body)),
            Request::OffsetFetchV1(body) => Response::OffsetFetch(self.stored_v1(body)),
            Request::ConsumerMetadata(body) => {
                Response::ConsumerMetadata(self.consumer_metadata(body))
            }
            _ => return None,
        })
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
