//! Times rebalances on a real broker, among our members and among the JVM's. See
//! `docs/dev/benchmarks.md`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use futures::future::join_all;
use kafka08::client::{self, NewRecord, Producer, TopicPartition};
use kafka08::consumer::{Consumer, ConsumerConfig};
use serde_json::json;
use tokio::task::JoinHandle;
use tokio::time::{interval, sleep};
use tokio_util::task::AbortOnDropHandle;

use kafka08_benches::Spread;
use kafka08_harness::{Cluster, Servers, jvm, wait_until};

const MEMBERS: usize = 4;
const PARTITIONS: usize = 64;
/// How often each kind of group is timed, after a round that warms the broker's and ZooKeeper's JVM.
const ROUNDS: usize = 2;
const EVENTS_PER_ROUND: usize = 16;
/// How often each partition gets a record.
const PERIOD: Duration = Duration::from_millis(10);
const REST_BETWEEN_EVENTS: Duration = Duration::from_secs(1);
const LARGE_TOPIC: &str = "large";
const LARGE_MEMBERS: usize = 20;
const LARGE_PARTITIONS: usize = 2000;
const IDLE_TIME: Duration = Duration::from_secs(20);
const POLL: Duration = Duration::from_millis(1);
const TIMEOUT: Duration = Duration::from_secs(120);

#[tokio::main]
async fn main() {
    // `cargo test --all-targets` runs this without the flag.
    if !std::env::args().any(|argument| argument == "--bench") {
        return;
    }
    let mut servers = Servers::builder().full_speed().start().await;
    let cluster = servers.cluster();
    let topic = cluster.create_topic(PARTITIONS).await;
    idle(cluster, &topic).await;
    compare(cluster, &topic).await;
    create_large_topic(&mut servers).await;
    large_group(servers.cluster()).await;
}

/// Nothing else runs in this process meanwhile, so all its time is the member's.
async fn idle(cluster: &Cluster, topic: &str) {
    let member = join(config(cluster, "idle", 0), topic.to_owned(), mpsc::channel().0).await;
    sleep(REST_BETWEEN_EVENTS).await;
    let before = cpu_time();
    sleep(IDLE_TIME).await;
    let share = (cpu_time() - before).div_duration_f64(IDLE_TIME);
    println!("An idle member with {PARTITIONS} partitions: {:.2}% of a core\n", share * 100.0);
    member.close().await.unwrap();
}

async fn compare(cluster: &Cluster, topic: &str) {
    let _traffic = AbortOnDropHandle::new(tokio::spawn(traffic(producer(cluster), topic.into())));
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for round in 0..=ROUNDS {
        let (our_group, their_group) = (cluster.unique("ours"), cluster.unique("jvm"));
        let start = |member| Ours::start(config(cluster, &our_group, member), topic);
        let our_millis = time_events((0..MEMBERS).map(start).collect()).await;
        let mut members = Vec::new();
        for member in 0..MEMBERS {
            let (id, topics) = (name(member), [(topic, 1)]);
            let settings = [("consumer.id", &*id), ("auto.offset.reset", "largest")];
            let subscription = jvm::Subscription::Topics(&topics);
            members.push(jvm::Consumer::join(cluster, &their_group, subscription, &settings).await);
        }
        let their_millis = time_events(members).await;
        if round > 0 {
            ours.extend(our_millis);
            theirs.extend(their_millis);
        }
    }

    println!("| Group | Mean ms | Exits | Joins | Minimum | Median | Maximum |");
    println!("|---|---|---|---|---|---|---|");
    for (group, millis) in [("kafka08", &ours), ("JVM", &theirs)] {
        let [exits, joins] = [0, 1].map(|first| mean(millis.iter().skip(first).step_by(2)));
        let Spread { least, median, most } = Spread::of(millis.iter().copied());
        let mean = mean(millis.iter());
        println!(
            "| {group} | {mean:.0} | {exits:.0} | {joins:.0} | {least:.0} | {median:.0} | {most:.0} |"
        );
    }
    println!("\nThe JVM takes {:.1} times as long\n", mean(theirs.iter()) / mean(ours.iter()));
}

/// Each member in turn leaves and joins again. Gives the milliseconds from each such request until
/// the last partition that it moves has delivered a record to its new owner.
async fn time_events(mut members: Vec<impl Member>) -> Vec<f64> {
    let everyone = range_owners(None);
    let mut millis = Vec::new();
    // In its first exit and join each JVM loads the classes that it needs, so those are not counted.
    for event in 0..2 * MEMBERS + EVENTS_PER_ROUND {
        let (turn, is_exit) = (event / 2 % MEMBERS, event % 2 == 0);
        let others = range_owners(Some(turn));
        let (before, after) = if is_exit { (&everyone, &others) } else { (&others, &everyone) };
        await_deliveries(&mut members, before.clone()).await;
        sleep(REST_BETWEEN_EVENTS).await;
        members.iter_mut().for_each(|member| while member.next_delivery().is_some() {});

        let start = Instant::now();
        if is_exit {
            members[turn].begin_exit()
        } else {
            members[turn].begin_join()
        }
        await_deliveries(&mut members, after - before).await;
        millis.push(start.elapsed().as_secs_f64() * 1e3);
    }
    millis.split_off(2 * MEMBERS)
}

/// Each partition with its owner under the range strategy, when all but `absent` are in.
fn range_owners(absent: Option<usize>) -> BTreeSet<(usize, usize)> {
    let present = Vec::from_iter((0..MEMBERS).filter(|&member| Some(member) != absent));
    let (each, surplus) = (PARTITIONS / present.len(), PARTITIONS % present.len());
    let run = |(index, &member)| std::iter::repeat_n(member, each + usize::from(index < surplus));
    present.iter().enumerate().flat_map(run).enumerate().collect()
}

async fn await_deliveries(members: &mut [impl Member], mut awaited: BTreeSet<(usize, usize)>) {
    poll_until("each partition delivers to its owner", || {
        for (index, member) in members.iter_mut().enumerate() {
            while let Some(partition) = member.next_delivery() {
                awaited.remove(&(partition, index));
            }
        }
        awaited.is_empty()
    })
    .await;
}

/// While the broker is down. A running controller parses the topic's whole node for each
/// partition, which takes many minutes.
async fn create_large_topic(servers: &mut Servers) {
    servers.kill_broker(0);
    let placement = BTreeMap::from_iter((0..LARGE_PARTITIONS).map(|partition| (partition, [0])));
    let (node, znodes) =
        (json!({"version": 1, "partitions": placement}), servers.cluster().znodes());
    znodes.set(&format!("/config/topics/{LARGE_TOPIC}"), r#"{"version":1,"config":{}}"#).await;
    znodes.set(&format!("/brokers/topics/{LARGE_TOPIC}"), &node.to_string()).await;
    // As the expiry of its session would, a minute later.
    for path in ["/controller", "/brokers/ids/0"] {
        znodes.delete(path).await;
    }
    servers.restart_broker(0).await;

    let client = client::Cluster::new(servers.cluster().brokers(), <_>::default()).unwrap();
    let all = (0..LARGE_PARTITIONS as i32).map(|number| TopicPartition::new(LARGE_TOPIC, number));
    let all = Vec::from_iter(all);
    wait_until("each partition is served", async || client.held_offsets(&all).await.is_ok()).await;
}

async fn large_group(cluster: &Cluster) {
    let start = Instant::now();
    let joins = (0..LARGE_MEMBERS).map(|member| {
        join(self::config(cluster, "large", member), LARGE_TOPIC.to_owned(), mpsc::channel().0)
    });
    let mut members = join_all(joins).await;
    settle(&members).await;
    let what = format!("{LARGE_MEMBERS} members on {LARGE_PARTITIONS} partitions");
    println!("{what}, all joining a new group at once: settled in {:.2?}", start.elapsed());

    let start = Instant::now();
    members.remove(0).close().await.unwrap();
    settle(&members).await;
    println!("{what}, the first leaving: settled in {:.2?}", start.elapsed());
}

/// Waits until the members, in order, are reading even runs that make up the whole topic.
async fn settle(members: &[Consumer]) {
    let (each, surplus) = (LARGE_PARTITIONS / members.len(), LARGE_PARTITIONS % members.len());
    poll_until("the large group settles", || {
        members.iter().enumerate().all(|(index, member)| {
            let start = |index: usize| each * index + index.min(surplus);
            let owned = member.assignment().into_iter().map(|owned| owned.partition as usize);
            owned.eq(start(index)..start(index + 1))
        })
    })
    .await;
}

/// A member that can be told to leave and to join, and is not waited for.
trait Member {
    fn begin_exit(&mut self);
    fn begin_join(&mut self);
    /// The partition of the next record that it has got.
    fn next_delivery(&mut self) -> Option<usize>;
}

struct Ours {
    config: ConsumerConfig,
    topic: String,
    consumer: Option<JoinHandle<Consumer>>,
    deliveries: (mpsc::Sender<usize>, mpsc::Receiver<usize>),
}

impl Ours {
    fn start(config: ConsumerConfig, topic: &str) -> Self {
        let (topic, deliveries) = (topic.to_owned(), mpsc::channel());
        let mut member = Self { config, topic, consumer: None, deliveries };
        member.begin_join();
        member
    }
}

impl Member for Ours {
    fn begin_exit(&mut self) {
        let consumer = self.consumer.take().expect("a member that is in");
        tokio::spawn(async { consumer.await.unwrap().close().await.unwrap() });
    }

    fn begin_join(&mut self) {
        let joining = join(self.config.clone(), self.topic.clone(), self.deliveries.0.clone());
        self.consumer = Some(tokio::spawn(joining));
    }

    fn next_delivery(&mut self) -> Option<usize> {
        self.deliveries.1.try_recv().ok()
    }
}

impl Member for jvm::Consumer {
    fn begin_exit(&mut self) {
        self.process().write(b"leave\n");
    }

    fn begin_join(&mut self) {
        self.process().write(b"join\n");
    }

    fn next_delivery(&mut self) -> Option<usize> {
        // The replies to the two commands have no second word.
        std::iter::from_fn(|| self.process().try_line())
            .find_map(|line| line.split(' ').nth(1)?.parse().ok())
    }
}

fn config(cluster: &Cluster, group: &str, member: usize) -> ConsumerConfig {
    ConsumerConfig::new(cluster.zookeeper(), group).consumer_id(Some(name(member)))
}

fn name(member: usize) -> String {
    format!("member{member:02}")
}

async fn join(config: ConsumerConfig, topic: String, deliveries: mpsc::Sender<usize>) -> Consumer {
    let mut consumer = Consumer::connect(config).await.unwrap();
    let mut stream = consumer.create_message_streams([(topic, 1)]).await.unwrap().remove(0);
    tokio::spawn(async move {
        while let Some(record) = stream.next_record().await.unwrap() {
            let _ = deliveries.send(record.partition as usize);
        }
    });
    consumer
}

fn producer(cluster: &Cluster) -> Producer {
    let brokers = client::Cluster::new(cluster.brokers(), Default::default()).unwrap();
    Producer::new(brokers, Default::default()).unwrap()
}

async fn traffic(producer: Producer, topic: String) {
    let mut ticks = interval(PERIOD);
    loop {
        ticks.tick().await;
        for partition in 0..PARTITIONS as i32 {
            producer.send(NewRecord::to(&topic).partition(partition).value("x")).await.unwrap();
        }
    }
}

async fn poll_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < TIMEOUT, "timed out waiting until {what}");
        sleep(POLL).await;
    }
}

fn mean<'a>(figures: impl ExactSizeIterator<Item = &'a f64>) -> f64 {
    let count = figures.len();
    figures.sum::<f64>() / count as f64
}

/// User and system time of this process, which Linux reports in hundredths of a second.
fn cpu_time() -> Duration {
    let stat = std::fs::read_to_string("/proc/self/stat").expect("Linux");
    let fields = stat.rsplit_once(") ").unwrap().1.split(' ');
    let ticks: u64 = fields.skip(11).take(2).map(|field| field.parse::<u64>().unwrap()).sum();
    Duration::from_millis(ticks * 10)
}
