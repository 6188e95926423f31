//! How long `cutover` and `status` take beside a mirror that has caught up, on real brokers.

use std::process::Command;
use std::time::{Duration, Instant};

use kafka08::client::{self, Acks, ClientConfig, NewRecord, Producer, ProducerConfig};
use kafka08_harness::{Kafka4, Process, Servers};

const PROGRAM: &str = env!("CARGO_BIN_EXE_kafka08-measured");
const PARTITIONS_OF_A_TOPIC: usize = 10;
/// The program's default.
const QUIET_PERIOD: Duration = Duration::from_secs(10);
const LONGEST_WAIT: Duration = Duration::from_secs(600);

#[tokio::main]
async fn main() {
    if !std::env::args().any(|argument| argument == "--bench") {
        return;
    }
    println!(
        "| Partitions | Groups | Records | `status`, s | `cutover` after the quiet period, s |\n|---|---|---|---|---|"
    );
    let (source, target) = tokio::join!(
        Servers::builder().full_speed().start(),
        Kafka4::builder().full_speed().start()
    );
    for (topics, records) in [(1, 400_000), (1, 4_000_000), (200, 400_000), (200, 4_000_000)] {
        measure(&source, &target, topics, records).await;
    }
}

/// Each topic has one group, which has read all of it.
async fn measure(source: &Servers, target: &Kafka4, topic_count: usize, records: usize) {
    let (cluster, mut topics) = (source.cluster(), Vec::new());
    let prefix = cluster.unique("run");
    for index in 0..topic_count {
        topics.push(
            cluster
                .create_named_topic(format!("{prefix}-{index}"), PARTITIONS_OF_A_TOPIC, 1, &[])
                .await,
        );
    }
    let client = client::Cluster::new(cluster.brokers(), ClientConfig::default()).unwrap();
    let producer = Producer::new(client, ProducerConfig::default().acks(Acks::Leader)).unwrap();
    let each = records / topic_count / PARTITIONS_OF_A_TOPIC;
    for (topic, partition) in
        topics.iter().flat_map(|it| (0..PARTITIONS_OF_A_TOPIC).map(move |number| (it, number)))
    {
        for _ in 0..each {
            producer
                .send(NewRecord::to(topic).partition(partition as i32).value(&[b'.'; 100]))
                .await
                .unwrap();
        }
        cluster
            .znodes()
            .set(&format!("/consumers/{topic}/offsets/{topic}/{partition}"), &each.to_string())
            .await;
    }
    producer.flush().await.unwrap();

    let command = |words: &str| {
        let mut command = Command::new(PROGRAM);
        command.args(words.split(' ')).args(["--include", &format!("{prefix}-.*")]);
        command.args(["--zookeeper", cluster.zookeeper(), "--to", target.brokers()]);
        command
    };
    let timed = |words: &str| {
        let (began, output) = (Instant::now(), command(words).output().unwrap());
        (began.elapsed(), output)
    };
    let (_mirror, began) =
        (Process::spawn(&mut command(&format!("mirror -G {prefix}"))), Instant::now());
    while !String::from_utf8_lossy(&timed("status").1.stdout)
        .contains(&format!(": {topic_count} in step."))
    {
        assert!(began.elapsed() < LONGEST_WAIT, "the mirror has not caught up");
    }
    let (status, _) = timed("status");
    let (cutover, output) = timed("cutover");
    assert!(
        output.status.success() && timed("status").1.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let (partitions, status, cutover) = (
        topic_count * PARTITIONS_OF_A_TOPIC,
        status.as_secs_f64(),
        (cutover - QUIET_PERIOD).as_secs_f64(),
    );
    println!("| {partitions} | {topic_count} | {records} | {status:.2} | {cutover:.2} |");
}
