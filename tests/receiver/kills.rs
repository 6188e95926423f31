//! `kill -9` of `receive`, under load.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::time::Duration;

use kafka08::client::NewRecord;
use kafka08::testkit::Proxy;

use super::support::*;
use crate::harness::{Cluster, Process, Signal, run, wait_until};
use crate::on_both;
use crate::program::support::ended;

const PARTITIONS: i32 = 2;
const SHORT_SESSION: &str = "-X zookeeper.session.timeout.ms=2000";

on_both!(
    kills_leave_each_record_in_the_files_exactly_once,
    without_the_log_kills_leave_each_record_at_least_once,
    two_members_split_a_topic_and_one_takes_over_when_the_other_is_killed,
);

async fn kills_leave_each_record_in_the_files_exactly_once(cluster: &Cluster) {
    exactly_once_through(cluster, 4).await;
}

async fn without_the_log_kills_leave_each_record_at_least_once(cluster: &Cluster) {
    at_least_once_through(cluster, 3).await;
}

#[test]
#[ignore = "needs real servers"]
fn a_hundred_kills_leave_each_record_exactly_once() {
    run(async || exactly_once_through(Cluster::real().await, 100).await);
}

#[test]
#[ignore = "needs real servers"]
fn without_the_log_a_hundred_kills_leave_each_record_at_least_once() {
    run(async || at_least_once_through(Cluster::real().await, 100).await);
}

#[test]
#[ignore = "needs real servers"]
fn two_members_that_are_killed_by_turns_lose_nothing() {
    run(async || {
        let scene = Scene::new(Cluster::real().await, PARTITIONS as usize).await;
        let (load, outs) = (Load::default(), ["a", "b"]);
        let start = |out| Process::spawn(&mut scene.receive(out, SHORT_SESSION));
        let kills = async {
            let mut members = outs.map(start);
            for round in 0..12 {
                // Now and then the same one twice, so that it has a partition and then has not.
                let victim = round % 3 % 2;
                load.wait_for_new_output(&scene, outs[victim]).await;
                kill(&mut members[victim]).await;
                members[victim] = start(outs[victim]);
            }
        };
        let end = load.run_during(&scene, kills).await;
        let drains = outs.map(async |out| ended(scene.receive(out, "-e")).await.text());
        futures::future::join_all(drains).await;
        assert_complete(outs.map(|out| scene.output(out)), end);
    });
}

async fn two_members_split_a_topic_and_one_takes_over_when_the_other_is_killed(cluster: &Cluster) {
    let scene = Scene::new(cluster, 2).await;
    let [mut a, _b] = ["a", "b"].map(|out| {
        Process::spawn(&mut scene.receive(out, &format!("{SHORT_SESSION} -X consumer.id={out}")))
    });
    let owner = async |partition: i32| {
        let path = format!("/consumers/{}/owners/{}/{partition}", scene.group, scene.topic);
        cluster.znodes().get(&path).await.unwrap_or_default()
    };
    let is_split = async || owner(0).await.ends_with("_a-0") && owner(1).await.ends_with("_b-0");
    wait_until("each owns a partition", is_split).await;
    let share = |partition, offsets: std::ops::Range<i64>| (partition, offsets.collect());
    for (partition, out) in [(0, "a"), (1, "b")] {
        scene.write(partition, 0..10).await;
        let expected = Offsets::from([share(partition, 0..10)]);
        wait_until("each has written its own", async || scene.output(out) == expected).await;
        scene.wait_for_commit(partition, 10).await;
    }
    kill(&mut a).await;
    scene.write(0, 10..20).await;
    let expected = Offsets::from([share(0, 10..20), share(1, 0..10)]);
    wait_until("the other has taken over", async || scene.output("b") == expected).await;
}

async fn exactly_once_through(cluster: &Cluster, kills: usize) {
    let (output, end) = receive_through_kills(cluster, kills, "").await;
    for (partition, offsets) in &output {
        let wrong = offsets.iter().zip(0..).find(|(offset, place)| **offset != *place);
        assert_eq!(wrong, None, "the offset and its place in partition {partition}");
    }
    assert!(output == exactly(PARTITIONS, 0..end));
}

async fn at_least_once_through(cluster: &Cluster, kills: usize) {
    let (output, end) = receive_through_kills(cluster, kills, "--no-wal").await;
    let written: usize = output.values().map(Vec::len).sum();
    assert!(written as i64 > end * i64::from(PARTITIONS), "no kill came before a commit");
    assert_complete([output], end);
}

/// Returns the files' offsets after a last drain, and the end of each partition.
async fn receive_through_kills(cluster: &Cluster, kills: usize, flags: &str) -> (Offsets, i64) {
    let scene = Scene::new(cluster, PARTITIONS as usize).await;
    let (load, proxy) = (Load::default(), Proxy::start(cluster.zookeeper()).unwrap());
    // A small log rolls and frees its segments many times.
    let flags = format!("{flags} -X receiver.disk.bytes=262144");
    let rounds = async {
        for round in 0..kills {
            // Some sessions are left to expire. To wait for all would take minutes.
            let (expires, is_forced) = (round % 12 == 0, round % 3 == 1);
            let session = if expires { 2000 } else { 10_000 };
            let flags = format!("{flags} -X zookeeper.session.timeout.ms={session}");
            let mut process =
                Process::spawn(&mut scene.receive_from(&proxy.address(), "out", &flags));
            load.wait_for_new_output(&scene, "out").await;
            let mut uncommitted = None;
            if is_forced {
                proxy.black_hole();
                uncommitted = Some(load.wait_for_new_output(&scene, "out").await);
            }
            kill(&mut process).await;
            proxy.cut();
            proxy.heal().unwrap();
            if let Some((partition, offset)) = uncommitted {
                assert!(scene.stored(partition).await.unwrap() <= offset, "it was committed");
            }
            if !expires {
                scene.clear_dead_members().await;
            }
        }
    };
    let end = load.run_during(&scene, rounds).await;
    ended(scene.receive("out", &format!("{flags} -e"))).await.text();
    let mut others = std::fs::read_dir(scene.path("out")).unwrap().map(|e| e.unwrap().file_name());
    assert!(others.all(|name| !name.to_string_lossy().ends_with(".draft")));
    println!("{kills} kills, {} records", end * i64::from(PARTITIONS));
    (scene.output("out"), end)
}

async fn kill(process: &mut Process) {
    process.signal(Signal::Kill);
    process.finish().await;
}

fn assert_complete(outputs: impl IntoIterator<Item = Offsets>, end: i64) {
    let partitions = outputs.into_iter().flatten();
    let places = partitions.flat_map(|(p, offsets)| offsets.into_iter().map(move |o| (p, o)));
    let expected = (0..PARTITIONS).flat_map(|p| (0..end).map(move |offset| (p, offset)));
    assert!(places.collect::<BTreeSet<_>>().into_iter().eq(expected), "records are missing");
}

/// A producer that keeps writing to every partition.
#[derive(Default)]
struct Load {
    /// No record at or past this offset has been sent.
    end: AtomicI64,
    is_over: AtomicBool,
}

impl Load {
    /// Returns where the partitions end.
    async fn run_during(&self, scene: &Scene<'_>, work: impl Future<Output = ()>) -> i64 {
        let producing = async {
            let producer = scene.producer();
            while !self.is_over.load(SeqCst) {
                let start = self.end.fetch_add(25, SeqCst);
                for value in (start..start + 25).map(|offset| offset.to_string()) {
                    for partition in 0..PARTITIONS {
                        let record = NewRecord::to(&scene.topic).partition(partition).value(&value);
                        producer.send(record).await.unwrap();
                    }
                }
                producer.flush().await.unwrap();
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        let working = async {
            work.await;
            self.is_over.store(true, SeqCst);
        };
        tokio::join!(producing, working);
        self.end.load(SeqCst)
    }

    /// Waits until a file holds a record that had not been sent at the call, and returns its place.
    async fn wait_for_new_output(&self, scene: &Scene<'_>, out: &str) -> (i32, i64) {
        let end = self.end.load(SeqCst);
        let mut read: BTreeSet<PathBuf> = scene.files(out).into_iter().collect();
        crate::harness::wait_for("there is new output", async || {
            let mut files = scene.files(out);
            files.retain(|file| read.insert(file.clone()));
            let mut lasts = offsets_in(&files).into_iter().map(|(p, all)| (p, all[all.len() - 1]));
            lasts.find(|(_, last)| *last >= end)
        })
        .await
    }
}
