//! Times kafka08 beside its peers on a real broker. See `docs/dev/benchmarks.md`.

mod baseline;
mod chart;
mod delay;
mod jobs;
mod load;
mod measure;
mod mirror;
mod programs;
mod race;
mod sections;

use clap::{Parser, ValueEnum};
use kafka08_harness::Servers;

use crate::jobs::Job;
use crate::sections::{Bench, Options, Section};

#[derive(Parser)]
struct Arguments {
    /// What to measure; the default is everything
    sections: Vec<Section>,
    #[command(flatten)]
    options: Options,
    /// Passed by `cargo bench`, and not by `cargo test --all-targets`
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() {
    let arguments: Vec<_> = std::env::args().collect();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    if arguments.get(1).is_some_and(|first| first == "job") {
        runtime.block_on(Job::parse_from(&arguments[1..]).run());
    } else if arguments.iter().any(|argument| argument == "--bench") {
        runtime.block_on(compare(Arguments::parse()));
    }
}

async fn compare(Arguments { mut sections, options, .. }: Arguments) {
    if sections.is_empty() {
        sections = Section::value_variants().to_vec();
    }
    let servers = Servers::builder().full_speed().start().await;
    let mut bench = Bench::new(servers.cluster(), options);
    for section in sections {
        bench.run(section).await;
    }
}
