//! Snapshots, metrics and progress.

use std::io::{Read, Write};
use std::net::TcpStream;

use kafka08::client::{FetchConfig, PartitionStatus};
use kafka08::{Consumer, ConsumerConfig, Monitor, Stall, consumer::OffsetReset};

use crate::client::support::*;
use crate::harness::{Cluster, Process, Signal, run, wait_for, wait_until};
use crate::on_both;
use crate::program::support::{Ended, ended, on_brokers, on_zookeeper};

on_both!(a_member_shows_its_position_commit_and_lag, consume_and_receive_serve_metrics);

/// Waits until the only partition's status is as wanted.
async fn shown(monitor: &Monitor, wanted: impl Fn(&PartitionStatus) -> bool) -> PartitionStatus {
    wait_for("the status is as wanted", async || monitor.status().partitions.pop().filter(&wanted))
        .await
}

async fn member(cluster: &Cluster, group: &str) -> Consumer {
    let config = ConsumerConfig::new(cluster.zookeeper(), group);
    Consumer::connect(config.offset_reset(Some(OffsetReset::Smallest))).await.unwrap()
}

async fn a_member_shows_its_position_commit_and_lag(cluster: &Cluster) {
    let (partition, group) = (new_partition(cluster).await, cluster.unique("group"));
    write(cluster, &partition, &numbers(0..10)).await;
    let owner = format!("/consumers/{group}/owners/{partition}");
    cluster.znodes().set(&owner, "another").await;

    let mut consumer = member(cluster, &group).await;
    let monitor = consumer.monitor();
    assert_eq!(monitor.status().stall, Some(Stall::Joining));
    let mut stream = consumer.create_message_streams([(&*partition.topic, 1)]).await.unwrap();
    let status = shown(&monitor, |_| true).await;
    assert_eq!((status.position, status.stall), (None, Some(Stall::Claiming)));

    cluster.znodes().delete(&owner).await;
    for _ in 0..3 {
        stream[0].next_record().await.unwrap();
    }
    stream[0].commit_all_lent().await.unwrap();
    stream[0].next_record().await.unwrap();
    let status = shown(&monitor, |status| status.end.is_some()).await;
    assert_eq!((status.position, status.committed, status.lag()), (Some(4), Some(3), Some(6)));

    consumer.pause(&partition);
    assert_eq!(shown(&monitor, |_| true).await.stall, Some(Stall::Paused));
    consumer.close().await.unwrap();
    assert_eq!(
        (monitor.status().partitions.len(), monitor.status().stall),
        (0, Some(Stall::Stopped))
    );
}

#[test]
fn a_reader_shows_the_fault_that_it_is_retrying_until_that_passes() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let partition = new_partition(&cluster).await;
        cluster.as_sandbox().remove_leader(&partition.topic, 0).unwrap();
        let mut reader = reader(&cluster, FetchConfig::default(), &partition, 0..i64::MAX);
        let stall = shown(&reader.monitor(), |status| status.stall.is_some()).await.stall;
        assert!(
            matches!(&stall, Some(Stall::Retrying(why)) if why.contains("Leader")),
            "{stall:?}"
        );

        cluster.as_sandbox().move_leader(&partition.topic, 0, 0).unwrap();
        write(&cluster, &partition, &["a"]).await;
        read(&mut reader, 1).await;
        let status = shown(&reader.monitor(), |status| status.end == Some(1)).await;
        assert_eq!((status.position, status.stall), (Some(1), None));
    });
}

#[test]
fn a_receiver_that_is_full_says_so_and_its_lag_goes_on_growing() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let partition = new_partition(&cluster).await;
        let records = vec!["x".repeat(1000); 300];
        write(&cluster, &partition, &records).await;
        let receiver = kafka08::create_stream(cluster.zookeeper(), "g", [(&*partition.topic, 1)])
            .storage_level(kafka08::StorageLevel::MEMORY_ONLY_SER)
            .properties([("auto.offset.reset", "smallest"), ("receiver.memory.bytes", "65536")])
            .start()
            .await
            .unwrap();
        let full = shown(&receiver.monitor(), |status| status.stall == Some(Stall::Full)).await;
        assert!(full.lag() > Some(0), "{full:?}");
        write(&cluster, &partition, &records).await;
        shown(&receiver.monitor(), |status| status.end == Some(600)).await;
    });
}

async fn consume_and_receive_serve_metrics(cluster: &Cluster) {
    let (partition, folder) = (new_partition(cluster).await, tempfile::tempdir().unwrap());
    write(cluster, &partition, &numbers(0..10)).await;
    let (topic, group) = (&partition.topic, cluster.unique("group"));
    let receive = format!("receive -G {group} --out {}", folder.path().display());
    for (command, group, own) in
        [("consume", "", "kafka08_partitions"), (&receive, &group, "kafka08_receiver_log_bytes")]
    {
        let arguments = format!("{command} -t {topic} --metrics 127.0.0.1:0");
        let mut process = Process::spawn(&mut on_zookeeper(cluster, &arguments));
        let address = metrics_address(&process).await;
        let labels = format!(r#"{{group="{group}",topic="{topic}",partition="0"}}"#);
        let expected = [("fetched_records_total", 10), ("position", 10), ("end", 10), ("lag", 0)];
        wait_until("the metrics show ten records", async || {
            let page = get(&address, "/metrics");
            let has = |(name, value)| page.contains(&format!("\nkafka08_{name}{labels} {value}\n"));
            expected.into_iter().all(has) && page.contains(own)
        })
        .await;
        assert!(get(&address, "/other").starts_with("HTTP/1.1 404"));

        let taken = on_brokers(cluster, &format!("consume -t {topic} --metrics {address}"));
        ended(taken).await.assert(1, &format!("cannot serve metrics at {address}"));
        process.signal(Signal::Term);
        Ended::of(&mut process).await.text();
    }
}

pub(crate) async fn metrics_address(process: &Process) -> String {
    wait_for("it names its address", async || {
        Some(process.stderr().split_once("http://")?.1.split_once("/metrics")?.0.to_owned())
    })
    .await
}

pub(crate) fn get(address: &str, path: &str) -> String {
    let (mut socket, mut reply) = (TcpStream::connect(address).unwrap(), String::new());
    write!(socket, "GET {path} HTTP/1.1\r\nHost: {address}\r\n\r\n").unwrap();
    socket.read_to_string(&mut reply).unwrap();
    reply
}
