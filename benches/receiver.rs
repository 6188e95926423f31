//! The receivers' memory, disk and recovery, on a real broker. See `docs/dev/benchmarks.md`.
//!
//! Each measured receiver is this program run again, so that its peak memory is its own.

use std::fs;
use std::hint::black_box;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use kafka08::client::{self, Acks, ClientConfig, NewRecord, Producer, ProducerConfig};
use kafka08::receiver::decode::Decoded;
use kafka08::receiver::{Batch, KafkaInputStream, ReceiverConfig};

use kafka08_harness::{Cluster, Servers};

const PARTITIONS: usize = 8;
const MIB: f64 = (1 << 20) as f64;
const ALLOWED_OVERHEAD_MIB: f64 = 32.0;
const RUNS: usize = 5;
const LOG_KEY: &str = "spark.streaming.checkpoint.directory";
const LOG_ON: &str = "spark.streaming.receiver.writeAheadLog.enable=true";

/// What a measured receiver reports.
#[derive(Clone, Copy)]
struct Run {
    seconds: f64,
    records: f64,
    peak_mib: f64,
    disk_mib: f64,
}

#[tokio::main]
async fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match arguments.as_slice() {
        [job, topic, properties @ ..] if job.starts_with("job:") => {
            run_job(job, topic, properties).await;
        }
        _ if arguments.iter().any(|argument| argument == "--bench") => {
            let servers = Servers::builder().full_speed().start().await;
            let cluster = servers.cluster();
            let backlog = fill(cluster, 4_000_000, 1000).await;
            never_acknowledging(cluster, &backlog);
            recovering(cluster, &backlog);
        }
        _ => {}
    }
}

fn never_acknowledging(cluster: &Cluster, topic: &str) {
    let config = ReceiverConfig::default();
    let budget = (config.memory_bytes + config.consumer.fetch.memory_bytes as u64) as f64 / MIB;
    let cap = config.disk_bytes as f64 / MIB;
    println!("4 GB waiting, never acknowledged; a budget of {budget} MiB, a cap of {cap} MiB\n");
    println!("| Level | Log | Records held | Peak MiB | Disk MiB |\n|---|---|---|---|---|");
    for level in ["MEMORY_AND_DISK_SER_2", "MEMORY_AND_DISK", "MEMORY_ONLY", "DISK_ONLY"] {
        for log in ["on", "off"] {
            let dir = tempfile::tempdir().unwrap();
            let (level_is, log_is) = (format!("storage.level={level}"), LOG_ON);
            let properties = [&*level_is].into_iter().chain((log == "on").then_some(log_is));
            let Run { records, peak_mib, disk_mib, .. } =
                measure(cluster, "job:hold", topic, dir.path(), properties);
            println!("| {level} | {log} | {records} | {peak_mib:.0} | {disk_mib:.0} |");
            assert!(peak_mib <= budget + ALLOWED_OVERHEAD_MIB && disk_mib <= cap);
        }
    }
}

fn recovering(cluster: &Cluster, topic: &str) {
    println!("\n| Log MiB | Seconds to the first batch | Peak MiB |\n|---|---|---|");
    let [small, large] = [200_u64 << 20, 2000 << 20].map(|cap| {
        let (dir, cap) = (tempfile::tempdir().unwrap(), format!("receiver.disk.bytes={cap}"));
        let run = |job| measure(cluster, job, topic, dir.path(), [LOG_ON, &cap]);
        run("job:hold");
        let run = median((0..RUNS).map(|_| run("job:recover")));
        println!("| {:.0} | {:.3} | {:.0} |", run.disk_mib, run.seconds, run.peak_mib);
        run
    });
    let (size, time) = (large.disk_mib / small.disk_mib, large.seconds / small.seconds);
    println!("\n{size:.1} times the log takes {time:.1} times as long");
}

async fn fill(cluster: &Cluster, records: usize, record_bytes: usize) -> String {
    let topic = cluster.create_topic(PARTITIONS).await;
    let config = ProducerConfig::default().acks(Acks::Leader);
    let client = client::Cluster::new(cluster.brokers(), ClientConfig::default()).unwrap();
    let producer = Producer::new(client, config.linger(Duration::from_secs(1))).unwrap();
    let (mut random, mut value) = (fastrand::Rng::with_seed(0), vec![b'.'; record_bytes]);
    for id in 0..records {
        value[..24].fill_with(|| random.alphanumeric() as u8);
        let record = NewRecord::to(&topic).partition((id % PARTITIONS) as i32).value(&value);
        producer.send(record).await.unwrap();
    }
    producer.flush().await.unwrap();
    topic
}

/// Runs a job in a group named after `dir`, which also takes its log and its spill files.
fn measure<'a>(
    cluster: &Cluster,
    job: &str,
    topic: &str,
    dir: &Path,
    properties: impl IntoIterator<Item = &'a str>,
) -> Run {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([job, topic]).args(properties).args([
        format!("zookeeper.connect={}", cluster.zookeeper()),
        format!("group.id=group{}", dir.file_name().unwrap().display()),
        format!("{LOG_KEY}={}", dir.display()),
        format!("spark.local.dir={}", dir.display()),
    ]);
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let report = String::from_utf8(output.stdout).unwrap();
    let figures: Vec<f64> = report.split_whitespace().map(|each| each.parse().unwrap()).collect();
    Run { seconds: figures[0], records: figures[1], peak_mib: figures[2], disk_mib: figures[3] }
}

fn median(runs: impl Iterator<Item = Run>) -> Run {
    let mut runs: Vec<_> = runs.collect();
    runs.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
    runs[runs.len() / 2]
}

async fn run_job(job: &str, topic: &str, properties: &[String]) {
    let properties = properties.iter().map(|each| each.split_once('=').unwrap());
    let properties: client::Properties = properties.collect();
    let dir = properties.get(LOG_KEY).unwrap().to_owned();
    let stream = kafka08::create_stream("", "", [(topic, 1)])
        .properties([("auto.offset.reset", "smallest")])
        .properties(properties);
    let start = Instant::now();
    let (records, seconds, disk) = match job {
        "job:hold" => hold(stream, Path::new(&dir)).await,
        _ => {
            let mut receiver = stream.start().await.unwrap();
            let (first, seconds) = (receiver.next_batch().await.unwrap().unwrap(), start.elapsed());
            receiver.stop().await.unwrap();
            (first.len(), seconds, disk_bytes(Path::new(&dir)))
        }
    };
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    let peak_kib: f64 = peak.trim_end_matches("kB").trim().parse().unwrap();
    println!("{} {records} {} {}", seconds.as_secs_f64(), peak_kib / 1024.0, disk as f64 / MIB);
}

/// Reads every batch as strings and keeps it, until three ticks in a row bring nothing.
async fn hold(stream: KafkaInputStream, dir: &Path) -> (u64, Duration, u64) {
    let (start, mut receiver) = (Instant::now(), stream.start().await.unwrap());
    let (mut held, mut records, mut idle_ticks) = (Vec::new(), 0, 0);
    while idle_ticks < 3 {
        let batch = receiver.next_batch().await.unwrap().unwrap();
        records += read(&batch);
        idle_ticks = if batch.is_empty() { idle_ticks + 1 } else { 0 };
        held.push(batch);
    }
    let disk = disk_bytes(dir);
    receiver.stop().await.unwrap();
    (records, start.elapsed(), disk)
}

fn read<K: Decoded, V: Decoded>(batch: &Batch<K, V>) -> u64 {
    batch.records().fold(0, |count, record| black_box(record).map(|_| count + 1).unwrap())
}

/// The files in `dir`, and those that are open there and have no name.
fn disk_bytes(dir: &Path) -> u64 {
    let paths = |dir| fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    let unnamed = paths(Path::new("/proc/self/fd")).filter(|link| {
        fs::read_link(link).is_ok_and(|target| target.starts_with(dir) && !target.exists())
    });
    paths(dir).chain(unnamed).map(|path| fs::metadata(path).unwrap().len()).sum()
}
