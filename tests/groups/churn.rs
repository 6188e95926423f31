//! Twenty joins and exits while a producer runs.

use std::collections::BTreeSet;

use kafka08::client::TopicPartition;
use kafka08::consumer::{Subscription, TopicFilter};

use super::support::{App, Group, Pairs};
use super::traffic::{Arrival, Arrivals, Traffic, arrivals_in, round_of};
use crate::harness::{Cluster, jvm, run, wait_until};
use crate::on_both;

on_both!(among_our_own_members_joins_and_exits_repeat_nothing);

/// Each member's name, number of streams, and whether it names its topics with a filter.
const MEMBERS: [(&str, usize, bool); 5] =
    [("a", 1, true), ("b", 12, false), ("c", 11, false), ("d", 2, true), ("e", 1, false)];
/// In a mixed group these are JVMs, and one of them is always in.
const JVMS: [usize; 2] = [1, 3];
/// After the first member, these join if they are out, and leave if they are in.
const TURNS: [usize; 20] = [0, 3, 2, 4, 1, 0, 1, 2, 3, 0, 2, 4, 3, 0, 1, 4, 2, 1, 0, 3];
const FIRST: usize = 1;
/// The first topic has a partition for every stream, and the second has not.
const PARTITIONS: [usize; 2] = [28, 5];

async fn among_our_own_members_joins_and_exits_repeat_nothing(cluster: &Cluster) {
    assert_eq!(Churn::new(cluster, &[], &[]).await.run().await.check(), 0);
}

#[test]
#[ignore = "needs real servers"]
fn a_mixed_group_loses_nothing_under_range() {
    run(async || mixed_group_loses_nothing("range").await);
}

#[test]
#[ignore = "needs real servers"]
fn a_mixed_group_loses_nothing_under_round_robin() {
    run(async || mixed_group_loses_nothing("roundrobin").await);
}

async fn mixed_group_loses_nothing(strategy: &str) {
    let settings = [("partition.assignment.strategy", strategy)];
    Churn::new(Cluster::real().await, &JVMS, &settings).await.run().await.sorted().check();
}

struct Churn<'a> {
    cluster: &'a Cluster,
    group: Group,
    topics: [String; 2],
    settings: Pairs<'a>,
    seats: [Seat; MEMBERS.len()],
}

enum Seat {
    Ours(Option<Box<App>>),
    Jvm { consumer: Option<jvm::Consumer>, is_in: bool, told: usize },
}

impl<'a> Churn<'a> {
    async fn new(cluster: &'a Cluster, jvms: &[usize], settings: Pairs<'a>) -> Self {
        let topics =
            [cluster.create_topic(PARTITIONS[0]).await, cluster.create_topic(PARTITIONS[1]).await];
        let seats = std::array::from_fn(|seat| match jvms.contains(&seat) {
            true => Seat::Jvm { consumer: None, is_in: false, told: 0 },
            false => Seat::Ours(None),
        });
        Self { cluster, group: Group::new(cluster), topics, settings, seats }
    }

    async fn run(mut self) -> Arrivals {
        let [large, small] = self.topics.clone();
        let mut ours = arrivals_in(&self.group);
        let mut traffic =
            Traffic::start(self.cluster, &[(&large, PARTITIONS[0]), (&small, PARTITIONS[1])]);
        for seat in [FIRST].into_iter().chain(TURNS) {
            self.turn(seat).await;
            wait_until("the group settles", async || self.is_settled().await).await;
            traffic.flows_to(|| [ours(), self.jvm_arrivals()].concat()).await;
        }
        traffic.finish(|| [ours(), self.jvm_arrivals()].concat()).await
    }

    async fn turn(&mut self, seat: usize) {
        let Self { cluster, group, topics, settings, .. } = self;
        let (name, streams, uses_filter) = MEMBERS[seat];
        let (named, pattern) =
            (topics.each_ref().map(|topic| (&**topic, streams)), topics.join("|"));
        match &mut self.seats[seat] {
            Seat::Ours(app @ None) => {
                let subscription = match uses_filter {
                    true => Subscription::Filter(TopicFilter::include(&pattern).unwrap(), streams),
                    false => Subscription::topics(named),
                };
                *app =
                    Some(Box::new(group.start(group.config(name, settings), subscription).await));
            }
            Seat::Ours(app) => app.take().unwrap().close().await,
            Seat::Jvm { consumer, is_in, .. } => {
                match consumer {
                    Some(consumer) if *is_in => consumer.step_out().await,
                    Some(consumer) => consumer.rejoin().await,
                    None => {
                        let subscription = match uses_filter {
                            true => jvm::Subscription::Whitelist(&pattern, streams),
                            false => jvm::Subscription::Topics(&named),
                        };
                        let own =
                            [("consumer.id", name), ("zookeeper.session.timeout.ms", "40000")];
                        let all = [*settings, &own].concat();
                        let joining = jvm::Consumer::join(cluster, &group.name, subscription, &all);
                        *consumer = Some(joining.await);
                    }
                }
                *is_in = !*is_in;
            }
        }
    }

    /// Whether every partition has an owner, and the owners are the streams of those who are in.
    async fn is_settled(&self) -> bool {
        let mut streams = BTreeSet::new();
        for (seat, (name, count, _)) in self.seats.iter().zip(MEMBERS) {
            if let Seat::Jvm { consumer: Some(consumer), .. } = seat {
                assert!(!consumer.gave_up(), "the JVM member {name} gave up a rebalance");
            }
            if matches!(seat, Seat::Ours(Some(_)) | Seat::Jvm { is_in: true, .. }) {
                streams.extend((0..count).map(|n| Some(format!("{}_{name}-{n}", self.group.name))));
            }
        }
        let paths = self.topics.iter().zip(PARTITIONS).flat_map(|(topic, count)| {
            (0..count).map(move |partition| self.group.path(&format!("owners/{topic}/{partition}")))
        });
        BTreeSet::from_iter(self.cluster.znodes().get_all(paths).await) == streams
    }

    fn jvm_arrivals(&mut self) -> Vec<Arrival> {
        let mut arrivals = Vec::new();
        for seat in &mut self.seats {
            if let Seat::Jvm { consumer: Some(consumer), told, .. } = seat {
                let records = consumer.records();
                let new = &records[std::mem::replace(told, records.len())..];
                arrivals.extend(new.iter().map(|record| {
                    let partition = TopicPartition::new(&*record.topic, record.partition);
                    (partition, round_of(record.value.as_ref().unwrap()))
                }));
            }
        }
        arrivals
    }
}
