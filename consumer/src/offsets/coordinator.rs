//! Offsets stored in Kafka. One task talks to the group's coordinator, and joins all the
//! partitions that are waiting into one request.

use std::sync::Arc;

use kafka08_client::{Address, Cluster, Committed, Error as ClientError, TopicPartition};
use tokio::sync::{mpsc, oneshot};

use crate::zookeeper::Liveness;
use crate::{Error, Result};

/// A handle on the task, which ends with the last handle. No call is retried here.
#[derive(Clone)]
pub(crate) struct Coordinator(mpsc::UnboundedSender<OffsetRequest>);

type Outcome = Result<Option<i64>>;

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
    ) -> Result<()> {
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
        let address = match self.address.clone() {
            Some(known) => Ok(known),
            None => self.cluster.try_coordinator(&self.group).await,
        };
        self.address = address.clone().ok();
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
        let answers = answers.unwrap_or_else(|error| vec![Err(error); requests.len()]);
        for (OffsetRequest { reply, .. }, answer) in requests.into_iter().zip(answers) {
            self.address.take_if(|_| answer.is_err());
            let _ = reply.send(answer.map(|found| found.map(|it| it.offset)).map_err(Error::from));
        }
    }

    /// An outcome for each of `requests`, in their order.
    async fn exchange(
        &self,
        address: &Address,
        requests: &[OffsetRequest],
    ) -> Result<Vec<Result<Option<Committed>, ClientError>>, ClientError> {
        let (cluster, group) = (&self.cluster, &self.group);
        let commit = |request: &OffsetRequest| {
            let committed = Committed { offset: request.commit?, ..<_>::default() };
            Some((request.partition.clone(), committed))
        };
        match requests.iter().map(commit).collect::<Option<Vec<_>>>() {
            Some(commits) if commits.is_empty() => Ok(Vec::new()),
            Some(commits) => {
                let outcomes = cluster.try_commit_offsets(address, group, &commits).await?;
                Ok(outcomes.into_iter().map(|outcome| outcome.map(|()| None)).collect())
            }
            None => {
                let partitions = Vec::from_iter(requests.iter().map(|it| it.partition.clone()));
                cluster.try_group_offsets(address, group, &partitions).await
            }
        }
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
