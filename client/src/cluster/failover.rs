//! Noticing that a silent broker has been replaced as a leader.
//!
//! A frozen broker keeps its sockets open, so a request to it fails only when `socket.timeout.ms`
//! has passed. The other brokers elect a new leader long before that.
//!
//! Their metadata can be late in saying so. A Kafka 0.8 broker that followed the frozen one takes
//! up its new role at once, but then waits for its own fetch from the frozen one to time out
//! (`replica.socket.timeout.ms`, 30 s) before it reads the controller's new metadata. Meanwhile it
//! names the frozen broker as the leader. If that broker was the controller too, it names no leader,
//! because a new controller announces the live brokers before it holds any election. So the
//! replicas are also asked directly, with an Offsets request, which only a leader answers.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use kafka08_protocol::ErrorCode;
use kafka08_protocol::api::{MetadataResponse, OffsetsQuery, PartitionMetadata};
use tokio::time::{Instant, sleep, timeout};

use super::Cluster;
use super::offsets::Query;
use crate::{Address, Error, Metadata, TopicPartition};

/// How long a reply may take before other brokers are asked who the leader is, and how long a
/// partition may be listed with no leader before its replicas are.
const OVERDUE_AFTER: Duration = Duration::from_secs(1);
/// How often they are asked from then on.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// How long a reply may take before the replicas are asked directly too. A replica logs a warning
/// when asked about a partition that it does not lead, so this is long enough not to trigger for a
/// leader that is merely slow.
const SUSPECT_AFTER: Duration = Duration::from_millis(2500);
/// How long a replica has to say whether it leads. It may be frozen too.
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);

impl Cluster {
    /// Resolves once other brokers say that `broker` no longer leads one of `partitions`. Race it
    /// against a request to `broker`. For the first second it sends nothing.
    ///
    /// It is safe to cancel. Callers that wait for the same broker share their metadata requests.
    pub(crate) async fn leader_moved(&self, broker: &Address, partitions: &[TopicPartition]) {
        let started = Instant::now();
        sleep(OVERDUE_AFTER).await;
        loop {
            if started.elapsed() >= SUSPECT_AFTER {
                self.suspect(broker);
            }
            if let Ok(metadata) = self.metadata_from_others(broker).await
                && let Some(moved) = partitions.iter().find(|it| has_moved(&metadata, it, broker))
            {
                tracing::debug!("broker {broker} is silent, and no longer leads {moved}");
                // A cluster that holds elections is not misconfigured, and is worth waiting for.
                self.note_leader_answered();
                self.suspect(broker);
                return;
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// The outcome of `request`, or `None` if it was cancelled because the
    /// [leader moved](Self::leader_moved). It may have taken effect all the same.
    pub(crate) async fn while_leader<T>(
        &self,
        broker: &Address,
        partitions: &[TopicPartition],
        request: impl Future<Output = T>,
    ) -> Option<T> {
        tokio::select! {
            biased;
            outcome = request => Some(outcome),
            () = self.leader_moved(broker, partitions) => None,
        }
    }

    async fn metadata_from_others(&self, silent: &Address) -> Result<Arc<Metadata>, Error> {
        let latest = self.0.latest_from_others.lock().entry(silent.clone()).or_default().clone();
        latest.get(POLL_INTERVAL, self.ask_metadata_with(Some(silent), <_>::default())).await
    }

    fn suspect(&self, broker: &Address) {
        self.0.brokers.suspects.lock().insert(broker.clone());
    }

    /// Corrects stale leaders in `metadata`. It checks each partition whose listed leader is a
    /// suspect broker, and each with no leader if there is a suspect or an election is overdue. If
    /// another replica answers as the leader, that replica is written into `metadata`.
    pub(super) async fn correct_leaders(&self, metadata: &mut MetadataResponse, is_for_all: bool) {
        let suspects = self.0.brokers.suspects.lock().clone();
        if !self.is_election_overdue(metadata, is_for_all) && suspects.is_empty() {
            return;
        }
        let (mut suspected, mut trusted) = (HashMap::new(), HashSet::new());
        for broker in &metadata.brokers {
            match Address::of(broker).filter(|address| suspects.contains(address)) {
                Some(address) => _ = suspected.insert(broker.id, address),
                None => _ = trusted.insert(broker.id),
            }
        }
        let is_doubted = |partition: &PartitionMetadata| !trusted.contains(&partition.leader);
        let successors = self.find_successors(metadata, is_doubted).await;
        let (mut kept, mut replaced) = (HashSet::new(), HashSet::new());
        for topic in &mut metadata.topics {
            for doubted in topic.partitions.iter_mut().filter(|it| is_doubted(it)) {
                match successors.get(&TopicPartition::new(&*topic.name, doubted.partition)) {
                    Some(&id) => replaced.insert(std::mem::replace(&mut doubted.leader, id)),
                    None => kept.insert(doubted.leader),
                };
            }
        }
        // No other replica claims to lead these suspects' partitions, so clear the suspicion. It is
        // raised again if a broker stays unresponsive.
        for cleared in kept.difference(&replaced).filter_map(|id| suspected.get(id)) {
            self.0.brokers.suspects.lock().remove(cleared);
        }
    }

    /// Whether metadata has listed a partition with no leader for longer than an election takes.
    fn is_election_overdue(&self, metadata: &MetadataResponse, is_for_all: bool) -> bool {
        let alive = HashSet::<_>::from_iter(metadata.brokers.iter().map(|broker| broker.id));
        let mut partitions = metadata.topics.iter().flat_map(|topic| &topic.partitions);
        let mut since = self.0.brokers.leaderless_since.lock();
        if partitions.all(|partition| alive.contains(&partition.leader)) {
            since.take_if(|_| is_for_all);
            return false;
        }
        since.get_or_insert_with(Instant::now).elapsed() >= OVERDUE_AFTER
    }

    /// The doubted partitions that another replica leads, each with the id of that replica.
    async fn find_successors(
        &self,
        metadata: &MetadataResponse,
        is_doubted: impl Fn(&PartitionMetadata) -> bool,
    ) -> HashMap<TopicPartition, i32> {
        let mut probes = Vec::new();
        for broker in &metadata.brokers {
            let mut followed = Vec::new();
            for topic in &metadata.topics {
                let doubted = topic.partitions.iter().filter(|it| is_doubted(it));
                let its =
                    doubted.filter(|it| it.leader != broker.id && it.replicas.contains(&broker.id));
                followed.extend(its.map(|it| TopicPartition::new(&*topic.name, it.partition)));
            }
            probes.push(async move {
                let led = self.led_by(Address::of(broker)?, followed).await?;
                Some(Vec::from_iter(led.into_iter().map(|partition| (partition, broker.id))))
            });
        }
        join_all(probes).await.into_iter().flatten().flatten().collect()
    }

    /// Those of `partitions` for which `broker` answers as the leader. `None` if it does not answer.
    async fn led_by(
        &self,
        broker: Address,
        partitions: Vec<TopicPartition>,
    ) -> Option<Vec<TopicPartition>> {
        if partitions.is_empty() {
            return Some(Vec::new());
        }
        let (kind, query) = (self.lookup_connection(&broker), Query::at(OffsetsQuery::LATEST));
        let asked = Vec::from_iter(&partitions);
        let call = self.call_offsets_once(kind, &broker, &asked, query);
        let answers = timeout(PROBE_TIMEOUT, call).await.ok()?.ok()?;
        let led = partitions.into_iter().zip(answers).filter(|(_, answer)| answer.is_ok());
        Some(led.map(|(partition, _)| partition).collect())
    }
}

/// An unknown topic or partition proves nothing: a broker that has just started knows of none.
fn has_moved(metadata: &Metadata, partition: &TopicPartition, from: &Address) -> bool {
    match metadata.leader(partition) {
        Ok(leader) => leader != *from,
        Err(error) => {
            matches!(error, Error::Partition { code: ErrorCode::LEADER_NOT_AVAILABLE, .. })
        }
    }
}
