//! A producer that runs beside a test, and the check that all its records arrived.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use kafka08::client::{NewRecord, TopicPartition};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::support::{Group, producer};
use crate::harness::{Cluster, wait_until};

const PERIOD: Duration = Duration::from_millis(40);

/// Sends rounds of one record to each partition. A record's value is the number of its round.
///
/// The methods that wait are given a function, which returns what has arrived since its last call.
pub(super) struct Traffic {
    rounds: Arc<AtomicU64>,
    task: JoinHandle<()>,
    stop: CancellationToken,
    arrivals: Arrivals,
}

/// A record as a member got it: its partition and its round.
pub(super) type Arrival = (TopicPartition, u64);

/// The rounds that each partition has delivered, in order of arrival.
pub(super) struct Arrivals(BTreeMap<TopicPartition, Vec<u64>>);

impl Traffic {
    pub(super) fn start(cluster: &Cluster, topics: &[(&str, usize)]) -> Self {
        let partitions = Vec::from_iter(topics.iter().flat_map(|&(topic, count)| {
            (0..).take(count).map(move |partition| TopicPartition::new(topic, partition))
        }));
        let arrivals = Arrivals(partitions.iter().map(|each| (each.clone(), Vec::new())).collect());
        let (rounds, stop) = (Arc::new(AtomicU64::new(0)), CancellationToken::new());
        let (producer, counter, stopped) = (producer(cluster), rounds.clone(), stop.clone());
        let task = tokio::spawn(async move {
            while !stopped.is_cancelled() {
                let round = counter.fetch_add(1, SeqCst).to_string();
                for TopicPartition { topic, partition } in &partitions {
                    let record = NewRecord::to(topic).partition(*partition).value(&round);
                    producer.send(record).await.unwrap();
                }
                tokio::time::sleep(PERIOD).await;
            }
            producer.flush().await.unwrap();
        });
        Self { rounds, task, stop, arrivals }
    }

    /// Waits until each partition has delivered a record that was sent after this call.
    pub(super) async fn flows_to(&mut self, arrived: impl FnMut() -> Vec<Arrival>) {
        self.arrivals.wait_for_round(self.rounds.load(SeqCst), arrived).await;
    }

    /// Stops, and waits until the last round has been acknowledged and has arrived.
    pub(super) async fn finish(mut self, arrived: impl FnMut() -> Vec<Arrival>) -> Arrivals {
        self.stop.cancel();
        self.task.await.unwrap();
        self.arrivals.wait_for_round(self.rounds.load(SeqCst) - 1, arrived).await;
        self.arrivals
    }
}

impl Arrivals {
    /// For the outputs of several processes, which have no common order.
    pub(super) fn sorted(mut self) -> Self {
        self.0.values_mut().for_each(|rounds| rounds.sort_unstable());
        self
    }

    /// Checks that no record is missing, and that each first came right after the one before it.
    /// Returns how many were repeats.
    pub(super) fn check(&self) -> usize {
        let (mut records, mut repeats) = (0, 0);
        for (partition, rounds) in &self.0 {
            let mut next = 0;
            for &round in rounds {
                assert!(round <= next, "{partition}: record {round} came before record {next}");
                if round == next { next += 1 } else { repeats += 1 }
            }
            records += next;
        }
        println!("{records} records, {repeats} repeats");
        repeats
    }

    async fn wait_for_round(&mut self, round: u64, mut arrived: impl FnMut() -> Vec<Arrival>) {
        wait_until(&format!("every partition delivers record {round}"), async || {
            for (partition, round) in arrived() {
                self.0.get_mut(&partition).unwrap().push(round);
            }
            self.0.values().all(|rounds| rounds.iter().any(|&each| each >= round))
        })
        .await;
    }
}

/// What the applications of `group` get, in the form that [`Traffic`] asks for.
pub(super) fn arrivals_in(group: &Group) -> impl FnMut() -> Vec<Arrival> + use<> {
    let (journal, mut told) = (group.journal.clone(), 0);
    move || {
        let journal = journal.lock();
        let new = &journal[std::mem::replace(&mut told, journal.len())..];
        new.iter().map(|each| (each.partition.clone(), round_of(&each.value))).collect()
    }
}

pub(super) fn round_of(value: &[u8]) -> u64 {
    str::from_utf8(value).unwrap().parse().unwrap()
}
