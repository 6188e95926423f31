//! Times `kafka08 consume` and kcat on a real broker. See `docs/performance.md`.

#[expect(missing_docs, reason = "public so that its unused parts are not dead code")]
#[path = "../tests/harness/mod.rs"]
pub mod harness;

use std::io::Read;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use clap::Parser;
use kafka08::client::{self, Acks, ClientConfig, NewRecord, Producer, ProducerConfig};
use kafka08::protocol::Codec;

use crate::harness::{Cluster, Servers};

const RECORDS: usize = 4_000_000;
const RECORD_BYTES: usize = 100;
const PARTITIONS: usize = 8;
const BATCH_RECORDS: usize = 200;
const RUNS: usize = 5;
/// Where a record has its number.
const ID: std::ops::Range<usize> = 7..15;

/// With its default queue, kcat stops fetching for a second whenever that is full.
const KCAT_SETTINGS: [&str; 4] = [
    "check.crcs=true",
    "queued.min.messages=10000000",
    "queued.max.messages.kbytes=2097151",
    "fetch.wait.max.ms=10",
];

#[derive(Parser)]
struct Arguments {
    /// The codecs to measure
    #[arg(default_values = harness::CODECS)]
    codecs: Vec<Codec>,
    /// Passed by `cargo bench`, and not by `cargo test --all-targets`
    #[arg(long, hide = true)]
    bench: bool,
}

struct Run {
    seconds: f64,
    cpu_seconds: f64,
    peak_mib: f64,
}

#[tokio::main]
async fn main() {
    if !std::env::args().any(|argument| argument == "--bench") {
        return;
    }
    let Arguments { codecs, .. } = Arguments::parse();
    let servers = Servers::builder().full_speed().start().await;
    let cluster = servers.cluster();

    println!(
        "| Codec | Program | Million records/s (range) | CPU seconds | Peak MiB | Times kcat |"
    );
    println!("|---|---|---|---|---|---|");
    for codec in codecs {
        let topic = fill(cluster, codec).await;
        let programs = [("kafka08", ours(cluster, &topic)), ("kcat", kcat(cluster, &topic))];
        // The first round warms up the broker, and is not counted.
        let rounds: Vec<_> =
            (0..=RUNS).map(|_| programs.each_ref().map(|(_, c)| time(c))).collect();
        let spread = |program: usize, figure: fn(&Run) -> f64| {
            least_median_most(rounds[1..].iter().map(|round| figure(&round[program])).collect())
        };
        let rate = |run: &Run| RECORDS as f64 / run.seconds / 1e6;
        for (program, (name, _)) in programs.iter().enumerate() {
            let [least, median, most] = spread(program, rate);
            println!(
                "| {codec} | {name} | {median:.2} ({least:.2} to {most:.2}) | {:.2} | {:.0} | {:.1} |",
                spread(program, |run| run.cpu_seconds)[1],
                spread(program, |run| run.peak_mib)[1],
                median / spread(1, rate)[1],
            );
        }
    }
}

async fn fill(cluster: &Cluster, codec: Codec) -> String {
    let topic = cluster.create_topic(PARTITIONS).await;
    let config = ProducerConfig::default().acks(Acks::Leader).codec(codec);
    let config = config.batch_records(Some(BATCH_RECORDS)).linger(Duration::from_secs(10));
    let client = client::Cluster::new(cluster.brokers(), ClientConfig::default()).unwrap();
    let producer = Producer::new(client, config).unwrap();
    let mut random = fastrand::Rng::with_seed(0);
    for id in 0..RECORDS {
        let (value, partition) = (record(id, &mut random), (id % PARTITIONS) as i32);
        producer.send(NewRecord::to(&topic).partition(partition).value(&value)).await.unwrap();
    }
    producer.flush().await.unwrap();
    topic
}

/// A click event, with enough chance in it to compress as real ones do.
fn record(id: usize, random: &mut fastrand::Rng) -> String {
    let record = format!(
        r#"{{"id":"{id:08}","time":{},"user":{},"event":"{}","page":"/catalog/items/{}"}}"#,
        1_450_000_000_000 + 7 * id as u64,
        random.u32(1_000_000..10_000_000),
        random.choice(["click", "hover", "leave", "order"]).unwrap(),
        random.u32(100_000..1_000_000),
    );
    assert_eq!(record.len(), RECORD_BYTES);
    record
}

fn ours(cluster: &Cluster, topic: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_kafka08"));
    command.args(["consume", "-b", cluster.brokers(), "-t", topic, "-e"]);
    command
}

fn kcat(cluster: &Cluster, topic: &str) -> Command {
    let mut command = cluster.kcat();
    command.args(["-C", "-t", topic, "-o", "beginning", "-e", "-q"]);
    command.args(KCAT_SETTINGS.iter().flat_map(|setting| ["-X", setting]));
    command
}

/// Runs `program` into a pipe, under GNU time, from its start to its exit.
fn time(program: &Command) -> Run {
    let report = tempfile::NamedTempFile::new().unwrap();
    let mut timed = Command::new("time");
    timed.args(["-f", "%U %S %M", "-o"]).arg(report.path());
    timed.arg(program.get_program()).args(program.get_args()).stdout(Stdio::piped());

    let start = Instant::now();
    let mut child = timed.spawn().expect("GNU time should be installed");
    check_every_record_comes_once(child.stdout.take().unwrap());
    assert!(child.wait().unwrap().success(), "{program:?} failed");
    let seconds = start.elapsed().as_secs_f64();

    let report = std::fs::read_to_string(report.path()).unwrap();
    let figures: Vec<f64> = report.split_whitespace().map(|each| each.parse().unwrap()).collect();
    Run { seconds, cpu_seconds: figures[0] + figures[1], peak_mib: figures[2] / 1024.0 }
}

fn check_every_record_comes_once(mut output: impl Read) {
    let (mut seen, mut buffer, mut filled) = (vec![false; RECORDS], vec![0; 128 << 10], 0);
    while let len @ 1.. = output.read(&mut buffer[filled..]).unwrap() {
        filled += len;
        let (lines, rest) = buffer[..filled].as_chunks::<{ RECORD_BYTES + 1 }>();
        for line in lines {
            let id = line[ID].iter().fold(0, |id, digit| id * 10 + usize::from(digit & 15));
            assert!(line.ends_with(b"}\n") && !seen[id], "record {id} is damaged or repeated");
            seen[id] = true;
        }
        let rest = filled - rest.len()..filled;
        filled = rest.len();
        buffer.copy_within(rest, 0);
    }
    assert!(filled == 0 && !seen.contains(&false), "some records are missing");
}

fn least_median_most(mut figures: Vec<f64>) -> [f64; 3] {
    figures.sort_by(f64::total_cmp);
    [0, figures.len() / 2, figures.len() - 1].map(|index| figures[index])
}
