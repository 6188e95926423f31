//! A member that takes the steps of the JVM's consumer, flaws included: it releases everything at
//! each rebalance, reads offsets before it claims, commits and deletes unchecked, and gives up.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kafka08_client::TopicPartition;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::session::ANY_VERSION;
use super::{GROUP, Peer, Shared, millis, session};
use crate::assignment::{Members, assign};
use crate::layout::{self, GroupPaths};
use crate::zookeeper::{Kind, Session, SessionEvents, Watch};
use crate::{Error, Strategy, Subscription};

const ATTEMPTS: usize = 4;
const BACKOFF: Duration = Duration::from_secs(2);

struct Jvm {
    ensemble: Shared,
    id: String,
    subscription: Subscription,
    strategy: Strategy,
    paths: GroupPaths,
    /// The next offset of each partition that it believes it owns.
    positions: Arc<Mutex<BTreeMap<TopicPartition, i64>>>,
}

pub(super) fn join(
    ensemble: Shared,
    id: String,
    subscription: Subscription,
    strategy: Strategy,
) -> Peer {
    let (leave, mut tasks) = (CancellationToken::new(), JoinSet::new());
    let (paths, positions) = (GroupPaths::new(GROUP), Arc::default());
    let jvm = Jvm { ensemble, id: id.clone(), subscription, strategy, paths, positions };
    let (positions, stop) = (jvm.positions.clone(), leave.clone());
    tasks.spawn(async move {
        while !stop.is_cancelled() {
            let (session, session_events) = session::open(&jvm.ensemble, &jvm.id, false);
            // Any error here is the end of the session, after which it forgets what it owned.
            let _ = jvm.serve(&*session, session_events, &stop).await;
            jvm.positions.lock().clear();
        }
    });
    let reading = Box::new(move || positions.lock().keys().cloned().collect());
    Peer { id, is_ours: false, leave, reading, _tasks: tasks }
}

impl Jvm {
    async fn serve(
        &self,
        session: &(dyn Session + 'static),
        mut session_events: SessionEvents,
        stop: &CancellationToken,
    ) -> Result<(), Error> {
        let registration = self.subscription.to_registration(0, false);
        session.create_all(&self.paths.id(&self.id), &registration, Kind::Ephemeral).await?;
        self.rebalance(session).await?;
        loop {
            tokio::select! {
                biased;
                () = stop.cancelled() => break,
                session_event = session_events.recv() => {
                    session_event.ok_or(Error::ZooKeeperLost { path: String::new() })?;
                    while session_events.try_recv().is_ok() {}
                    self.rebalance(session).await?;
                }
                () = sleep(millis(0..4000)) => {
                    for (partition, position) in &mut *self.positions.lock() {
                        self.ensemble.lock().checker.process(partition, *position, *position + 7);
                        *position += 7;
                    }
                    self.commit(session).await?;
                }
            }
        }
        self.commit(session).await?;
        session.close().await;
        Ok(())
    }

    async fn rebalance(&self, session: &(dyn Session + 'static)) -> Result<(), Error> {
        for _ in 0..ATTEMPTS {
            self.commit(session).await?;
            let owned = std::mem::take(&mut *self.positions.lock());
            self.release(session, owned.keys()).await?;
            if self.claim(session, self.share(session).await?).await? {
                break;
            }
            sleep(BACKOFF).await;
        }
        Ok(())
    }

    async fn share(
        &self,
        session: &(dyn Session + 'static),
    ) -> Result<Vec<(TopicPartition, String)>, Error> {
        let watch_topics = if self.subscription.is_filter() { Watch::Yes } else { Watch::No };
        let existing = session.children(layout::TOPICS, watch_topics).await?;
        let mut members = Members::new();
        for (id, node) in session.child_nodes(&self.paths.ids(), Watch::Yes).await? {
            members.insert(
                id,
                Subscription::from_registration("", &node.data)?.resolve(&existing, true),
            );
        }
        let mut partitions = BTreeMap::new();
        for topic in self.subscription.resolve(&existing, true).into_keys() {
            let path = layout::topic(&topic);
            session.exists(&path, Watch::Yes).await?;
            if let Some(node) = session.get(&path, Watch::No).await? {
                partitions.insert(topic, layout::parse_partitions(&path, &node.data)?);
            }
        }
        let owners = assign(self.strategy, &members, &partitions)?.into_iter();
        Ok(owners
            .filter(|(_, by)| by.member == self.id)
            .map(|(p, by)| (p, by.to_string()))
            .collect())
    }

    async fn claim(
        &self,
        session: &(dyn Session + 'static),
        share: Vec<(TopicPartition, String)>,
    ) -> Result<bool, Error> {
        let mut positions = BTreeMap::new();
        for (partition, _) in &share {
            let node = session.get(&self.paths.offset(partition), Watch::No).await?;
            let stored = node.and_then(|node| layout::parse_offset("", &node.data).unwrap());
            positions.insert(partition.clone(), stored.unwrap_or(0));
        }
        let mut claimed = Vec::new();
        for (partition, thread) in &share {
            if session
                .create_all(&self.paths.owner(partition), thread.as_bytes(), Kind::Ephemeral)
                .await?
            {
                claimed.push(partition);
            }
        }
        let has_all = claimed.len() == share.len();
        if has_all {
            *self.positions.lock() = positions;
        } else {
            self.release(session, claimed.into_iter()).await?;
        }
        Ok(has_all)
    }

    async fn commit(&self, session: &(dyn Session + 'static)) -> Result<(), Error> {
        let positions = self.positions.lock().clone();
        for (partition, position) in positions {
            session.put(&self.paths.offset(&partition), position.to_string().as_bytes()).await?;
        }
        Ok(())
    }

    async fn release(
        &self,
        session: &dyn Session,
        partitions: impl Iterator<Item = &TopicPartition>,
    ) -> Result<(), Error> {
        for partition in partitions {
            let _ = session.delete(&self.paths.owner(partition), ANY_VERSION).await?;
        }
        Ok(())
    }
}
