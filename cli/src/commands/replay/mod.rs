//! `replay`: decodes the Kafka traffic in a packet capture.

mod clients;
mod extract;
mod frames;
mod report;

use std::collections::HashSet;
use std::io;
use std::path::PathBuf;

use clap::{ArgGroup, Args};
use kafka08::client::{Record, TopicPartition};
use kafka08::protocol::Limits;
use kafka08::replay::{self, Exchange};

pub(crate) use self::report::report_skipped;
use self::report::{ExchangeName, MatchCounts};
use crate::failure::{Failure, Outcome};
use crate::flags::{FormatFlags, LimitFlags};
use crate::format::Format;
use crate::input::is_stdin;
use crate::output::{Output, widen_pipe};
use crate::problems::Problems;

/// Decode a packet capture; by default, print the records of its Fetch replies
///
/// Kafka traffic is recognised on any port, and no network connection is made. A summary on
/// standard error counts what was skipped, and why. The exit code is 1 if the capture lacks
/// Kafka traffic, as after dropped packets; it may start and end anywhere.
#[derive(Debug, Args)]
#[command(group = ArgGroup::new("mode").args(["produced", "frames", "check", "write", "clients"]))]
#[command(after_help = "\
Examples:
  kafka08 replay incident.pcap -t clicks -J
  tcpdump -i any -U -w - port 9092 | kafka08 replay - --frames
  kafka08 replay broker.pcap --clients
  kafka08 replay big.pcap.gz -t clicks -p 3 --write small.pcapng")]
pub(crate) struct Replay {
    /// The files of one capture, in order: pcap or pcapng, gzipped or not; - is standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Print the records of the Produce requests
    #[arg(long)]
    produced: bool,
    /// Print a JSON line for each request with its reply
    #[arg(long)]
    frames: bool,
    /// Check that every frame re-encodes to the same bytes, and that every message is intact
    #[arg(long)]
    check: bool,
    /// Save the connections that match as a pcapng file
    #[arg(long, value_name = "FILE")]
    write: Option<PathBuf>,
    /// List who talks to the brokers, in any version, and whether Kafka 4 would refuse them; with
    /// -J, as a JSON line for each client
    #[arg(long)]
    #[arg(conflicts_with_all = ["partitions", "key_delimiter", "delimiter", "show_null", "template"])]
    clients: bool,
    /// Only connections to or from this port; may be repeated
    #[arg(long = "port", value_name = "PORT")]
    ports: Vec<u16>,
    /// Only this topic; may be repeated
    #[arg(short, long = "topic", value_name = "TOPIC")]
    topics: Vec<String>,
    /// Only this partition; may be repeated
    #[arg(short, long = "partition", value_name = "N")]
    partitions: Vec<i32>,
    #[command(flatten)]
    format: FormatFlags,
    #[command(flatten)]
    limits: LimitFlags,
}

impl Replay {
    pub(crate) fn run(self) -> Outcome {
        let mut options = self.limits.options()?;
        options.ports.clone_from(&self.ports);
        if self.clients {
            let is_json = matches!(self.format.format(), Format::Json);
            return clients::list(open(&self.files, options).clients(), &self.topics, is_json);
        }
        if let Some(target) = &self.write {
            extract::check(&self.files, target)?;
        }
        let is_live = self.files.iter().any(|file| is_stdin(file) || !file.is_file());
        let (limits, mut problems) = (options.limits, Problems::default());
        widen_pipe();
        let mut output = Output::new(self.format.format());
        let (mut counts, mut connections) = (MatchCounts::default(), HashSet::new());

        let mut replay = open(&self.files, options);
        for exchange in &mut replay {
            match exchange {
                Ok(exchange) if self.matches(&exchange) => {
                    counts.add(&exchange);
                    if self.write.is_some() {
                        connections.insert((exchange.client, exchange.broker));
                    } else {
                        counts.records +=
                            self.show(&exchange, limits, &mut output, &mut problems)?;
                    }
                }
                Ok(_) => {}
                Err(error) => problems.report(error),
            }
            if is_live {
                output.flush()?;
            }
        }
        output.flush()?;

        counts.report(replay.summary(), self.write.is_none());
        if replay.summary().exchanges == 0 {
            problems.finish()?;
            return Err(Failure::new("no Kafka 0.8 request could be decoded"));
        }
        if let Some(target) = &self.write {
            extract::write(&self.files, replay.summary().packets, &connections, target)?;
        }
        problems.finish()?;
        if self.check {
            tracing::info!("all {} frames encode back to the same bytes", counts.frames);
        }
        Ok(())
    }

    /// Returns how many intact records it has read. The corrupt ones are reported.
    fn show(
        &self,
        exchange: &Exchange,
        limits: Limits,
        output: &mut Output,
        problems: &mut Problems,
    ) -> Outcome<u64> {
        let name = ExchangeName(exchange);
        if self.frames {
            output.json_line(&frames::line(exchange))?;
        }
        if self.check && !exchange.encodes_back() {
            problems.report(format_args!("{name} does not encode back to the same bytes"));
        }
        let prints_records = !self.frames && !self.check;
        let batches = match (prints_records, self.produced) {
            (true, true) => exchange.produced(),
            (true, false) => exchange.fetched(),
            (false, _) => [exchange.produced(), exchange.fetched()].concat(),
        };
        let mut records = 0;
        for batch in batches.iter().filter(|it| self.wants(&it.topic, Some(it.partition))) {
            let partition = TopicPartition::new(batch.topic.clone(), batch.partition);
            batch.read(limits, |message| -> Outcome {
                records += u64::from(message.is_ok());
                match message {
                    Ok(it) if prints_records => output.record(&Record::new(&partition, it))?,
                    Ok(_) => {}
                    Err(error) => problems.report(format_args!("{name}: {partition}: {error}")),
                }
                Ok(())
            })?;
        }
        Ok(records)
    }

    fn matches(&self, exchange: &Exchange) -> bool {
        let is_wanted = |(topic, partition)| self.wants(topic, partition);
        (self.topics.is_empty() && self.partitions.is_empty())
            || exchange.subjects().into_iter().any(is_wanted)
    }

    fn wants(&self, topic: &str, partition: Option<i32>) -> bool {
        (self.topics.is_empty() || self.topics.iter().any(|wanted| wanted == topic))
            && (self.partitions.is_empty()
                || partition.is_none_or(|n| self.partitions.contains(&n)))
    }
}

/// Opens the files as consecutive parts of one capture.
pub(crate) fn open(files: &[PathBuf], options: replay::Options) -> replay::Replay {
    files.iter().fold(replay::Replay::new(options), |replay, file| match is_stdin(file) {
        true => replay.reader("standard input", io::stdin()),
        false => replay.file(file),
    })
}
