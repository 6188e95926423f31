//! `sandbox`: runs the testkit's in-memory cluster.

use std::path::PathBuf;

use clap::{Args, value_parser};
use kafka08::replay::{Log, Logs, Options};
use kafka08::testkit;
use serde_json::Value;

use super::replay;
use crate::failure::{Failure, Outcome};
use crate::flags::LimitFlags;
use crate::output;
use crate::problems::warn_if_truncated;
use crate::signals::stop_on_signal;

/// Run brokers and a ZooKeeper in memory, on loopback, until interrupted
///
/// The first line of output is a JSON object with their addresses.
#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  kafka08 sandbox --topic lines
  kafka08 sandbox --port 9092 --zookeeper-port 2181
  kafka08 sandbox --brokers 3 --topic clicks:8 --topic views:2
  kafka08 sandbox --load incident.pcap --load clicks-3/00000000000000000000.log")]
pub(crate) struct Sandbox {
    /// How many brokers to run
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u8).range(1..))]
    brokers: u8,
    /// The first broker's port; the others take the ports after it [default: any free port]
    #[arg(long, value_name = "PORT")]
    port: Option<u16>,
    /// ZooKeeper's port [default: any free port]
    #[arg(long, value_name = "PORT")]
    zookeeper_port: Option<u16>,
    /// A topic to create; may be repeated
    #[arg(short, long = "topic", value_name = "NAME[:PARTITIONS]", value_parser = parse_topic)]
    topics: Vec<(String, u16)>,
    /// Load the records fetched in a packet capture, or those of a broker's .log file, at their
    /// original offsets; may be repeated
    #[arg(long = "load", value_name = "FILE")]
    recordings: Vec<PathBuf>,
    #[command(flatten)]
    limits: LimitFlags,
}

impl Sandbox {
    pub(crate) async fn run(self) -> Outcome {
        // Load before installing the signal handler, so that a signal during loading simply ends
        // the process.
        let logs = read_logs(&self.recordings, self.limits.options()?)?;
        let stop = stop_on_signal()?;
        let sandbox = testkit::Sandbox::builder()
            .brokers(self.brokers.into())
            .port(self.port.unwrap_or(0))
            .zookeeper_port(self.zookeeper_port.unwrap_or(0))
            .start()?;
        for (name, partitions) in &self.topics {
            sandbox.create_topic(name, (*partitions).into())?;
        }
        for Log { topic, partition, first_offset, messages, conflicts, .. } in logs {
            sandbox.load(&topic, partition, first_offset, &messages)?;
            tracing::info!(
                "{topic}/{partition} has offsets {:?}",
                sandbox.offsets(&topic, partition)?
            );
            if conflicts > 0 {
                tracing::warn!(
                    "{topic}/{partition}: skipped {conflicts} messages that conflict with another at the same offset"
                );
            }
        }
        let (zookeeper, brokers) =
            (Value::from(sandbox.zookeeper()), Value::from(sandbox.brokers()));
        output::print(format_args!("{{\"zookeeper\":{zookeeper},\"brokers\":{brokers}}}\n"))?;
        stop.cancelled().await;
        Ok(())
    }
}

/// Reads the partition logs from `files`. All captures among them are treated as parts of one
/// capture.
fn read_logs(files: &[PathBuf], options: Options) -> Outcome<Vec<Log>> {
    let is_log = |file: &PathBuf| file.extension().is_some_and(|extension| extension == "log");
    let (log_files, captures): (Vec<_>, Vec<_>) = files.iter().cloned().partition(is_log);
    let mut logs = Logs::new(options.limits);
    for path in log_files {
        warn_if_truncated(path.display(), logs.add_segment(&path)?);
    }
    let mut capture = replay::open(&captures, options);
    for exchange in &mut capture {
        exchange?.fetched().iter().for_each(|batch| logs.add(batch));
    }
    replay::report_skipped(capture.summary());

    let logs: Vec<_> = logs.finish().collect();
    if logs.is_empty() && !files.is_empty() {
        return Err(Failure::new("there is nothing to load: no Fetch reply or log holds a record"));
    }
    Ok(logs)
}

fn parse_topic(text: &str) -> Result<(String, u16), &'static str> {
    let (name, partitions) = text.split_once(':').unwrap_or((text, "1"));
    match partitions.parse() {
        Ok(partitions @ 1..) => Ok((name.to_owned(), partitions)),
        _ => Err("the number of partitions must be from 1 to 65535"),
    }
}
