//! Times `kafka08 replay` on captures of 100 MB and 1 GB beside tshark, and on replies that ask
//! for too much. See `docs/dev/benchmarks.md`.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter};
use std::path::Path;
use std::process::Stdio;
use std::time::Instant;

use kafka08_protocol::{Codec, MessageSetBuilder};

use kafka08_benches::{GnuTime, Spread};
use kafka08_harness::synthetic::{Connection, answered_with, hostile_replies, write_capture};

const PROGRAM: &str = env!("CARGO_BIN_EXE_kafka08-measured");
const CONNECTIONS: usize = 8;
const RECORDS_PER_FETCH: usize = 1000;
/// Each round, in which every connection fetches once, adds about 1.06 MB.
const ROUNDS: [usize; 2] = [95, 950];
const RUNS: usize = 5;
/// The arguments, and how many lines they print for each Fetch.
const MODES: [(&str, usize); 3] =
    [("replay --frames", 1), ("replay", RECORDS_PER_FETCH), ("replay -J", RECORDS_PER_FETCH)];
const TSHARK: &str = "tshark -n -Y kafka -T fields -e kafka.api_key -e kafka.correlation_id \
    -e kafka.topic_name -e kafka.partition_id -e kafka.offset -e kafka.message_value -r";

/// A row of the table.
struct Job<'a> {
    name: &'a str,
    command: Vec<&'a str>,
    capture: &'a Path,
    lines: usize,
    runs: Vec<Run>,
}

struct Run {
    seconds: f64,
    peak_mib: f64,
    lines: usize,
    printed_bytes: usize,
}

fn main() {
    if !std::env::args().any(|argument| argument == "--bench") {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let [small, large] = ROUNDS.map(|rounds| {
        let path = folder.path().join(format!("{rounds}.pcapng"));
        write_capture(BufWriter::new(File::create(&path).unwrap()), traffic(rounds));
        (path, rounds * CONNECTIONS)
    });

    // tshark prints a line for each request and one for each reply.
    let (command, lines) = (TSHARK.split_whitespace().collect(), small.1 * 2);
    let mut jobs = vec![Job { name: "tshark", command, capture: &small.0, lines, runs: vec![] }];
    for (name, lines_per_fetch) in MODES {
        for (capture, fetches) in [&small, &large] {
            let command = [PROGRAM].into_iter().chain(name.split(' ')).collect();
            let lines = fetches * lines_per_fetch;
            jobs.push(Job { name, command, capture, lines, runs: vec![] });
        }
    }
    // They take turns, so that a slow spell of the machine does not fall on one alone.
    for _ in 0..RUNS {
        for job in &mut jobs {
            let run = time(&job.command, job.capture);
            assert_eq!(run.lines, job.lines, "{:?}", job.command);
            job.runs.push(run);
        }
    }

    println!("| Program | Capture MB | Printed MB | Seconds (range) | Peak MiB | Times tshark |");
    println!("|---|---|---|---|---|---|");
    let tshark_seconds = Spread::of(jobs[0].runs.iter().map(|run| run.seconds)).median;
    for Job { name, capture, runs, .. } in &jobs {
        let Spread { least, median, most } = Spread::of(runs.iter().map(|run| run.seconds));
        let seconds = format!("{median:.3} ({least:.3} to {most:.3})");
        let peak_mib = Spread::of(runs.iter().map(|run| run.peak_mib)).median;
        let [size, printed] = [capture.metadata().unwrap().len(), runs[0].printed_bytes as u64]
            .map(|n| n / 1_000_000);
        let ratio = (*capture == small.0).then(|| format!("{:.0}", tshark_seconds / median));
        let ratio = ratio.unwrap_or_default();
        println!("| `{name}` | {size} | {printed} | {seconds} | {peak_mib:.0} | {ratio} |");
    }

    println!("\n| Reply, under a cap of 512 MiB | Seconds to refuse | Peak MiB |\n|---|---|---|");
    for (name, limit, reply) in hostile_replies() {
        let path = folder.path().join("hostile.pcapng");
        write_capture(File::create(&path).unwrap(), answered_with(&reply));
        let script = r#"ulimit -v 524288; "$0" replay "$2" 2>&1 | grep -F "$1""#;
        let runs = [(); RUNS].map(|()| time(&["bash", "-c", script, PROGRAM, limit], &path));
        let seconds = Spread::of(runs.iter().map(|run| run.seconds)).median;
        let peak_mib = Spread::of(runs.iter().map(|run| run.peak_mib)).median;
        println!("| {name} | {seconds:.3} | {peak_mib:.0} |");
        assert!(seconds < 1.0);
    }
}

/// Consumers that fetch 100-byte records, with their packets interleaved.
fn traffic(rounds: usize) -> impl Iterator<Item = Vec<u8>> {
    let mut connections: Vec<_> = (40_000..).take(CONNECTIONS).map(Connection::new).collect();
    let handshakes: Vec<_> = connections.iter_mut().flat_map(Connection::open).collect();
    handshakes.into_iter().chain((0..rounds).flat_map(move |round| {
        let (first, mut builder) = ((round * RECORDS_PER_FETCH) as i64, MessageSetBuilder::new());
        for offset in (first..).take(RECORDS_PER_FETCH) {
            builder.push(offset, None, Some(format!("event {offset:094}").as_bytes())).unwrap();
        }
        let messages = builder.finish(Codec::None).unwrap();
        let fetch = |connection: &mut Connection| {
            connection.fetch(round as i32, first, messages.clone()).into_iter().enumerate()
        };
        let mut packets: Vec<_> = connections.iter_mut().flat_map(fetch).collect();
        packets.sort_by_key(|(turn, _)| *turn);
        packets.into_iter().map(|(_, packet)| packet)
    }))
}

fn time(command: &[&str], capture: &Path) -> Run {
    let (time, mut timed) = GnuTime::launcher();
    timed.args(command).arg(capture);
    timed.stdout(Stdio::piped()).stderr(Stdio::null());

    let start = Instant::now();
    let mut child = timed.spawn().expect("GNU time should be installed");
    let mut output = BufReader::with_capacity(128 << 10, child.stdout.take().unwrap());
    let (mut lines, mut printed_bytes) = (0, 0);
    while let len @ 1.. = output.skip_until(b'\n').unwrap() {
        (lines, printed_bytes) = (lines + 1, printed_bytes + len);
    }
    assert!(child.wait().unwrap().success(), "{command:?} failed");
    let seconds = start.elapsed().as_secs_f64();
    Run { seconds, peak_mib: time.cost().peak_mib, lines, printed_bytes }
}
