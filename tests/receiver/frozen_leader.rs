//! Receiving from a leader that is frozen, and so neither answers nor closes its connections.

use std::ops::Range;
use std::path::Path;
use std::time::Instant;

use kafka08::client::{self, ClientConfig, Producer, ProducerConfig, TopicPartition};

use super::support::{Offsets, offsets_in};
use crate::client::support::{numbers, record_for, write};
use crate::harness::{Process, Servers, run, wait_for, wait_until};
use crate::program::support::on_zookeeper;

#[test]
#[ignore = "needs real servers"]
fn receive_goes_on_with_the_successor_of_a_frozen_leader() {
    run(async || freeze_a_leader(|controller| (controller + 1) % 3).await);
}

/// The other brokers' metadata then names no leader, instead of the frozen one.
#[test]
#[ignore = "needs real servers"]
fn receive_goes_on_with_the_successor_of_a_frozen_leader_that_was_the_controller() {
    run(async || freeze_a_leader(|controller| controller).await);
}

/// `choose` gets the controller's id. Each broker leads the partition with its own number.
async fn freeze_a_leader(choose: fn(usize) -> usize) {
    let mut servers = Servers::builder().brokers(3).start().await;
    let topic = servers.cluster().create_topic_with(3, 3, &[]).await;
    let controller = servers.cluster().znodes().get("/controller").await.unwrap();
    let controller: serde_json::Value = serde_json::from_str(&controller).unwrap();
    let frozen = choose(controller["brokerid"].as_u64().unwrap() as usize);
    let partition = TopicPartition::new(&*topic, frozen as i32);
    let exactly = |offsets: Range<i64>| Offsets::from([(partition.partition, offsets.collect())]);

    write(servers.cluster(), &partition, &numbers(0..10)).await;
    let folder = tempfile::tempdir().unwrap();
    // With this timeout, only asking the other brokers can end the wait.
    let receive =
        format!("receive -G g -t {topic} -X socket.timeout.ms=3600000 -X batch.interval.ms=50");
    let _receive =
        Process::spawn(on_zookeeper(servers.cluster(), &receive).arg("--out").arg(folder.path()));
    wait_until("the first records arrive", async || received(folder.path()) == exactly(0..10))
        .await;

    servers.freeze_broker(frozen);
    let znodes = servers.cluster().znodes();
    let successor = wait_for("a new leader is elected", async || {
        let state = znodes.partition_state(&topic, frozen).await?;
        state["leader"].as_u64().filter(|leader| *leader != frozen as u64)
    })
    .await;
    let elected = Instant::now();
    let address = servers.cluster().brokers().split(',').nth(successor as usize).unwrap();
    let client = client::Cluster::new(address, ClientConfig::default()).unwrap();
    let producer = Producer::new(client, ProducerConfig::default()).unwrap();
    producer.send(record_for(&partition).value("10")).await.unwrap().await.unwrap();
    wait_until("the new record arrives", async || received(folder.path()) == exactly(0..11)).await;
    println!("received {:?} after the election", elected.elapsed());
}

fn received(folder: &Path) -> Offsets {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let mut files = Vec::from_iter(paths.filter(|path| path.extension() == Some("jsonl".as_ref())));
    files.sort();
    offsets_in(&files)
}
