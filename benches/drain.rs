//! The procedure of `docs/archives.md` at full size, on real brokers, and the memory of `verify`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::time::Instant;

use kafka08::client::{self, Acks, ClientConfig, NewRecord, Producer, ProducerConfig};
use kafka08_archive::json_lines;

use kafka08_benches::{Cost, GnuTime};
use kafka08_harness::{Cluster, Process, Servers, Signal, wait_until};

const PROGRAM: &str = env!("CARGO_BIN_EXE_kafka08-measured");
const PARTITIONS: usize = 300;
const RECORDS: usize = 2_200_000;
const RECORD_BYTES: usize = 1000;
const KILLS: usize = 6;
/// Each member's folder and compression.
const MEMBERS: [(&str, &str); 3] = [("a", "none"), ("b", "none"), ("c", "gzip")];
/// The limit makes the drain outlast the kills.
const MEMBER_FLAGS: &str = "-e -G drain --max-byte-rate 25000000";

#[tokio::main]
async fn main() {
    if !std::env::args().any(|argument| argument == "--bench") {
        return;
    }
    let (servers, folder) = (start_servers().await, tempfile::tempdir().unwrap());
    let (cluster, merged) = (servers.cluster(), folder.path().join("merged"));
    let topic = fill(cluster, PARTITIONS, RECORDS, RECORD_BYTES).await;

    println!("| Step | Seconds | Peak MiB |\n|---|---|---|");
    drain_through_kills(cluster, &topic, folder.path()).await;
    merge(folder.path(), &merged);
    let verify = |cluster| format!("verify -t {topic} -b {}", Cluster::brokers(cluster));
    step("`verify`", &verify(cluster), &merged);
    find_damage(&verify(cluster), &merged);

    let second = start_servers().await;
    let (zookeeper, brokers) = (second.cluster().zookeeper(), second.cluster().brokers());
    let create = format!("topic create --partitions {PARTITIONS} --zookeeper {zookeeper}");
    assert!(timed(&create, Path::new(&topic)).0.status.success());
    step("`produce -J` into a second cluster", &format!("produce -J -b {brokers}"), &merged);
    step("`verify` against that", &verify(second.cluster()), &merged);
    drop(second);

    for millions in [1, 10] {
        let topic = fill(cluster, 8, millions * 1_000_000, 30).await;
        let (out, zookeeper) = (folder.path().join(&topic), cluster.zookeeper());
        let receive = format!("receive -e -G {topic} -t {topic} --zookeeper {zookeeper} --out");
        assert!(timed(&receive, &out).0.status.success());
        for flag in [" --no-contents", ""] {
            let verify = format!("verify{flag} -t {topic} -b {}", cluster.brokers());
            step(&format!("`verify{flag}`, {millions} million small records"), &verify, &out);
        }
    }
}

async fn start_servers() -> Servers {
    Servers::builder().full_speed().start().await
}

async fn fill(cluster: &Cluster, partitions: usize, records: usize, record_bytes: usize) -> String {
    let topic = cluster.create_topic(partitions).await;
    let client = client::Cluster::new(cluster.brokers(), ClientConfig::default()).unwrap();
    let producer = Producer::new(client, ProducerConfig::default().acks(Acks::Leader)).unwrap();
    let (mut random, mut value) = (fastrand::Rng::with_seed(0), vec![b'.'; record_bytes]);
    for key in (0..records).map(|id| id.to_string()) {
        value[..24].fill_with(|| random.alphanumeric() as u8);
        producer.send(NewRecord::to(&topic).key(&key).value(&value)).await.unwrap();
    }
    producer.flush().await.unwrap();
    topic
}

/// The members join one by one, and are then killed and started again in turn.
async fn drain_through_kills(cluster: &Cluster, topic: &str, folder: &Path) {
    let started = Instant::now();
    let start = async |(name, codec): (&str, &str)| {
        let (out, mut command) = (folder.join(name), Command::new(PROGRAM));
        command.args(["receive", "-t", topic, "--zookeeper", cluster.zookeeper()]);
        command.args(MEMBER_FLAGS.split(' ')).args(["--compress", codec, "--out"]).arg(&out);
        let (before, member) = (files(&out).len(), Process::spawn(&mut command));
        wait_until("it has written new files", async || files(&out).len() > before + 1).await;
        member
    };
    let mut members = Vec::new();
    for member in MEMBERS {
        members.push(start(member).await);
    }
    for victim in (0..MEMBERS.len()).cycle().take(KILLS) {
        members[victim].signal(Signal::Kill);
        members[victim].finish().await;
        members[victim] = start(MEMBERS[victim]).await;
    }
    for member in &mut members {
        assert!(member.finish().await.status.success());
    }
    println!("| Three members, {KILLS} kills | {:.1} | |", started.elapsed().as_secs_f64());
}

fn merge(folder: &Path, merged: &Path) {
    fs::create_dir(merged).unwrap();
    for file in MEMBERS.iter().flat_map(|(name, _)| files(&folder.join(name))) {
        // Unlike renaming, this fails if the name is taken.
        fs::hard_link(&file, merged.join(file.file_name().unwrap())).unwrap();
    }
}

/// Removes a file and then changes a value in it, and puts it back as it was.
fn find_damage(verify: &str, merged: &Path) {
    let file = files(merged).into_iter().min().unwrap();
    let whole = fs::read_to_string(&file).unwrap();
    let first = json_lines::read(whole.lines().next().unwrap().as_bytes()).unwrap();
    let (partition, offset) = (first.partition.unwrap(), first.offset.unwrap());
    let must_find = |finding: String| {
        let (verified, _) = timed(verify, merged);
        let is_named = String::from_utf8_lossy(&verified.stdout).contains(&finding);
        assert!(verified.status.code() == Some(1) && is_named, "it missed {finding}");
    };
    fs::remove_file(&file).unwrap();
    must_find(format!("/{partition}: hole at offsets {offset} to "));
    fs::write(&file, whole.replacen("....", "..!.", 1)).unwrap();
    must_find(format!("/{partition}: difference at offset {offset}:"));
    fs::write(&file, &whole).unwrap();
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().map(Result::unwrap);
    let batches = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with("batch-"));
    batches.map(|entry| entry.path()).collect()
}

/// Prints the row of a command that must succeed, and passes its notices on.
fn step(name: &str, arguments: &str, last: &Path) {
    let (output, Cost { seconds, peak_mib, .. }) = timed(arguments, last);
    eprint!("{}", String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success(), "{arguments} failed");
    println!("| {name} | {seconds:.2} | {peak_mib:.0} |");
}

fn timed(arguments: &str, last: &Path) -> (Output, Cost) {
    let (time, mut command) = GnuTime::launcher();
    command.args(["timeout", "600", PROGRAM]).args(arguments.split(' ')).arg(last);
    (command.output().expect("GNU time is installed"), time.cost())
}
