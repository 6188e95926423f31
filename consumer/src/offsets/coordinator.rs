//! Offsets stored in Kafka. One task talks to the group's coordinator, and joins all the
//! partitions that are waiting into one request.

use std::collections::HashMap;
use std::sync::Arc;

use kafka08_client::{Address, Cluster, TopicPartition};
use kafka08_protocol::ErrorCode;
use kafka08_protocol::api::{
    CommitPartitionV1, ConsumerMetadataRequest, OffsetCommitRequestV1, OffsetFetchRequestV1, Topic,
};
use tokio::sync::{mpsc, oneshot};

use crate::Error;
use crate::zookeeper::Liveness;

/// A handle on the task, which ends with the last handle. No call is retried here.
#[derive(Clone)]
pub(crate) struct Coordinator(mpsc::UnboundedSender<OffsetRequest>);

type Outcome = Result<Option<i64>, Error>;

struct OffsetRequest {
    partition: TopicPartition,
    /// The offset to commit; `None` to fetch.
    commit: Option<i64>,
    /// The session that must still be trusted when the commit leaves.
    session: Option<Arc<Liveness>>,
    reply: oneshot::Sender<Outcome>,
}

struct Task {
    cluster: Cluster,
    group: String,
    address: Option<Address>,
}

impl Coordinator {
    pub(crate) fn start(cluster: Cluster, group: &str) -> Self {
        let (sender, requests) = mpsc::unbounded_channel();
        tokio::spawn(Task { cluster, group: group.to_owned(), address: None }.run(requests));
        Self(sender)
    }

    pub(crate) async fn fetch(&self, partition: &TopicPartition) -> Outcome {
        self.ask(partition, None, None).await
    }

    pub(super) async fn commit(
        &self,
        partition: &TopicPartition,
        offset: i64,
        session: Option<Arc<Liveness>>,
    ) -> Result<(), Error> {
        self.ask(partition, Some(offset), session).await.map(drop)
    }

    async fn ask(
        &self,
        partition: &TopicPartition,
        commit: Option<i64>,
        session: Option<Arc<Liveness>>,
    ) -> Outcome {
        let (reply, outcome) = oneshot::channel();
        let _ = self.0.send(OffsetRequest { partition: partition.clone(), commit, session, reply });
        let cause = "the task for offsets in Kafka panicked, or its runtime was shut down";
        outcome.await.map_err(|_| Error::Thread(cause.to_owned()))?
    }
}

impl Task {
    async fn run(mut self, mut queue: mpsc::UnboundedReceiver<OffsetRequest>) {
        let mut requests = Vec::new();
        while queue.recv_many(&mut requests, usize::MAX).await > 0 {
            let (commits, fetches) =
                requests.drain(..).partition(|pending| pending.commit.is_some());
            self.serve(commits).await;
            self.serve(fetches).await;
        }
    }

    /// Sends one request for `requests`, which must be all commits or all fetches.
    async fn serve(&mut self, mut requests: Vec<OffsetRequest>) {
        if requests.is_empty() {
            return;
        }
        let address = self.locate().await;
        // Kafka 0.8 cannot reject a former owner's commit, so checking the session just before
        // sending is the only protection.
        requests.retain(|pending| !pending.reply.is_closed());
        let is_doubted =
            |pending: &mut OffsetRequest| pending.session.as_ref().is_some_and(|s| !s.is_trusted());
        for pending in requests.extract_if(.., is_doubted) {
            let _ = pending.reply.send(Err(Error::ZooKeeperLost { path: "/".to_owned() }));
        }
        let answers = match address {
            Ok(address) => self.exchange(&address, &requests).await,
            Err(error) => Err(error),
        };
        for OffsetRequest { partition, reply, .. } in requests {
            // Before 0.8.2 a broker misreads these requests, and answers for no partition.
            let outcome = match answers.as_ref().map(|answers| answers.get(&partition)) {
                Ok(Some(&(ErrorCode::NONE, offset))) => {
                    Ok(Some(offset).filter(|&offset| offset >= 0))
                }
                Ok(Some(&(code, _))) => Err(self.refusal(code)),
                Ok(None) => Err(self.refusal(ErrorCode::UNSUPPORTED_VERSION)),
                Err(error) => Err(error.clone()),
            };
            if outcome.is_err() {
                self.address = None;
            }
            let _ = reply.send(outcome);
        }
    }

    async fn locate(&mut self) -> Result<Address, Error> {
        if let Some(address) = &self.address {
            return Ok(address.clone());
        }
        let reply =
            self.cluster.call_any(ConsumerMetadataRequest { group: self.group.clone() }).await?;
        if !reply.error.is_ok() {
            return Err(self.refusal(reply.error));
        }
        self.address = Address::of(&reply.coordinator);
        let missing = || self.refusal(ErrorCode::CONSUMER_COORDINATOR_NOT_AVAILABLE);
        self.address.clone().ok_or_else(missing)
    }

    async fn exchange(
        &self,
        address: &Address,
        requests: &[OffsetRequest],
    ) -> Result<HashMap<TopicPartition, (ErrorCode, i64)>, Error> {
        let Some(first) = requests.first() else { return Ok(HashMap::new()) };
        let group = self.group.clone();
        if first.commit.is_none() {
            let partitions = requests.iter().map(|e| (&*e.partition.topic, e.partition.partition));
            let request = OffsetFetchRequestV1 { group, topics: Topic::group(partitions) };
            let reply = self.cluster.call(address, request).await?;
            let answers = Topic::flatten(&reply.topics).map(|(topic, stored)| {
                (TopicPartition::new(topic, stored.partition), (stored.error, stored.offset))
            });
            return Ok(answers.collect());
        }
        let topics = Topic::group(requests.iter().filter_map(
            |OffsetRequest { partition, commit, .. }| {
                // A timestamp of -1 takes the broker's clock. With 0, the offset would expire at once.
                let (offset, timestamp, metadata) = ((*commit)?, -1, Some(String::new()));
                let commit = CommitPartitionV1 {
                    partition: partition.partition,
                    offset,
                    timestamp,
                    metadata,
                };
                Some((&*partition.topic, commit))
            },
        ));
        let request = OffsetCommitRequestV1 {
            group,
            generation: -1,
            consumer_id: Some(String::new()),
            topics,
        };
        let reply = self.cluster.call(address, request).await?;
        let answers = Topic::flatten(&reply.topics).map(|(topic, answer)| {
            (TopicPartition::new(topic, answer.partition), (answer.error, -1))
        });
        Ok(answers.collect())
    }

    fn refusal(&self, code: ErrorCode) -> Error {
        Error::Coordinator { group: self.group.clone(), code }
    }
}

#[cfg(test)]
mod tests {
    use tokio::runtime::Builder;

    use super::*;

    #[test]
    fn a_task_that_has_died_is_an_error_and_not_a_missing_offset() {
        let runtime = || Builder::new_current_thread().enable_all().build().unwrap();
        let cluster = || Cluster::with_seeds(Vec::new(), Default::default());
        let orphan = runtime().block_on(async { Coordinator::start(cluster(), "g") });
        let partition = TopicPartition::new("t", 0);
        runtime().block_on(async {
            assert!(matches!(orphan.fetch(&partition).await, Err(Error::Thread(_))));
            assert!(matches!(orphan.commit(&partition, 1, None).await, Err(Error::Thread(_))));
        });
    }
}
