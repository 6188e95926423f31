//! `produce`: sends lines of text or JSON to Kafka.

mod archive;
mod pending_sends;
mod whole_producer;

use std::ffi::OsString;
use std::fmt::Display;
use std::io;
use std::path::PathBuf;

use clap::{Args, value_parser};
use kafka08::client::hook::SharedHook;
use kafka08::client::{
    Headers, NewRecord, OwnedHeaders, Producer, ProducerConfig, ProducerType, Timestamp,
};
use kafka08::protocol::Codec;
use kafka08_archive::LineLimit;
use kafka08_archive::json_lines::{self, Line};
use memchr::memmem;

use self::pending_sends::{InputLine, PendingSends, explain};
use self::whole_producer::WholeProducer;
use crate::failure::{Failure, Outcome};
use crate::flags::{ClusterFlags, Delimiter};
use crate::input::Input;
use crate::signals::{stop_on_signal, with_grace_period};

/// Send a record for each line of files, or of standard input
///
/// The exit code is 0 only if every record was acknowledged. Otherwise the error names the first
/// line that was not.
#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  echo hello | kafka08 produce -b kafka1 -t lines
  kafka08 produce -b kafka1 -t users -K : -z snappy users.txt
  kafka08 consume -b old -t clicks -e -J | kafka08 produce -b new -J
  kafka08 produce -b new -J from-a from-b from-c")]
pub(crate) struct Produce {
    /// The topic to write to; with -J, it overrides the topic of each line
    #[arg(short, long, required_unless_present = "json")]
    topic: Option<String>,
    /// The partition to write to; -1 partitions by key, even if a -J line names a partition
    #[arg(short, long, value_name = "N", value_parser = value_parser!(i32).range(-1..))]
    #[arg(allow_negative_numbers = true)]
    partition: Option<i32>,
    /// Split each line into key and value at the first occurrence of this delimiter
    #[arg(short = 'K', value_name = "DELIMITER", allow_hyphen_values = true)]
    key_delimiter: Option<Delimiter>,
    /// The key of every record that would have a null one
    #[arg(short = 'k', value_name = "KEY", allow_hyphen_values = true)]
    default_key: Option<OsString>,
    /// The delimiter between records
    #[arg(
        short = 'D',
        value_name = "DELIMITER",
        default_value = r"\n",
        allow_hyphen_values = true
    )]
    delimiter: Delimiter,
    /// Send an empty key or value as null
    #[arg(short = 'Z')]
    empty_as_null: bool,
    /// Send no record for an empty line, as kcat does
    #[arg(long)]
    skip_empty_lines: bool,
    /// Add this header to every record; without =VALUE it is null. May be repeated
    #[arg(short = 'H', value_name = "NAME=VALUE", conflicts_with = "json")]
    header: Vec<OsString>,
    #[arg(skip)]
    headers: OwnedHeaders,
    /// With -J, whose times the records get: their own, or the present
    #[arg(long, value_parser = ["source", "now"], default_value = "source")]
    timestamps: String,
    /// With -J, leave out the records' headers, as brokers before 0.11 require
    #[arg(long, requires = "json")]
    drop_headers: bool,
    /// Compress with none, gzip, snappy, lz4 or zstd
    #[arg(short = 'z', value_name = "CODEC")]
    codec: Option<Codec>,
    /// Read the JSON lines that `consume -J` and `receive` write, gzipped or not. Files are
    /// validated before anything is sent. The folders, buckets, batch files and Parquet files of
    /// `receive` are sent in offset order, without duplicates
    #[arg(short = 'J', conflicts_with_all = ["key_delimiter", "default_key", "delimiter", "empty_as_null"])]
    json: bool,
    /// The files to read; - is standard input
    #[arg(value_name = "FILE", default_value = "-")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    cluster: ClusterFlags,
}

impl Produce {
    pub(crate) async fn run(mut self, hook: SharedHook) -> Outcome {
        for header in &self.header {
            let mut parts = header.as_encoded_bytes().splitn(2, |byte| *byte == b'=');
            self.headers.push(parts.next().unwrap_or_default(), parts.next());
        }
        if self.key_delimiter.iter().chain([&self.delimiter]).any(|each| each.0.is_empty()) {
            return Err(Failure::usage("a delimiter cannot be empty"));
        }
        let source = self.cluster.resolve(hook)?;
        let (client, mut config): (_, ProducerConfig) = source.settings()?;
        config.codec = self.codec.unwrap_or(config.codec);
        // Every record's result is checked, with no need to wait between records.
        config.producer_type = ProducerType::Async;
        let archive = self.open_archive().await?;
        let files = archive.as_ref().map_or(&*self.files, |archive| archive.files());
        let inputs: Vec<_> = files.iter().cloned().map(Input).collect();
        let mut has = archive.as_ref().map(|it| it.has_times_and_headers()).unwrap_or_default();
        if archive.is_none() {
            for input in &inputs {
                self.check(input, &mut has).await.map_err(nothing_written)?;
            }
        }
        let cluster = source.cluster(client).await?;
        let stores =
            cluster.check_stores(has.0 && self.timestamps == "source", has.1 && !self.drop_headers);
        stores.await.map_err(|error| nothing_written(explain(&error)))?;
        if let Some(archive) = &archive {
            self.check_partitions(archive, &cluster).await?;
        }
        let producer = Producer::new(cluster.clone(), config)?;
        let mut whole = WholeProducer::new(cluster, producer.clone());

        let (stop, mut sends) = (stop_on_signal()?, PendingSends::new(&inputs[0]));
        let sending = async {
            match archive {
                Some(archive) => self.send_archive(archive, &inputs, &mut whole, &mut sends).await,
                None => self.send_all(&inputs, &mut whole, &mut sends).await,
            }
        };
        let sent = stop.run_until_cancelled(sending).await;
        // The result of the flush is not needed, because `sends` has the outcome of each record.
        let _ = with_grace_period(&stop, producer.flush()).await;
        let outcome = sends.close(sent.unwrap_or_else(|| Err("interrupted".to_owned())));
        // After a signal, records may still be under way. The outcome has counted them as not written.
        producer.abort();
        outcome
    }

    /// Validates `input` before anything is sent. A pipe can be read only once, so only regular
    /// files are parsed here. It notes whether a record `has` a time, and whether one has headers.
    async fn check(&self, input: &Input, has: &mut (bool, bool)) -> Result<(), String> {
        let unreadable = |error| format!("cannot read {input}: {error}");
        if !(input.is_regular_file().map_err(unreadable)? && self.json) {
            return Ok(());
        }
        let (mut blocks, mut location) = (input.json_lines(), InputLine::start_of(input));
        while let Some(block) = blocks.recv().await {
            let block = block.map_err(|error| match error.kind() {
                io::ErrorKind::FileTooLarge => format!("{location}: {error}"),
                _ => unreadable(error),
            })?;
            for line in block.lines() {
                let located = |problem| format!("{location}: {problem}");
                if let Some(line) = read_json(line).map_err(located)? {
                    self.json_record(&line).map_err(located)?;
                    has.0 |= line.timestamp.is_some();
                    has.1 |= !line.headers.view().is_empty();
                }
                location.line += 1;
            }
        }
        Ok(())
    }

    /// Sends every line. If a record fails, this returns `Ok` early and `sends` holds the failure.
    /// An `Err` is about the line `sends.next`.
    async fn send_all<'a>(
        &self,
        inputs: &'a [Input],
        producer: &mut WholeProducer,
        sends: &mut PendingSends<'a>,
    ) -> Result<(), String> {
        for input in inputs {
            sends.next = InputLine::start_of(input);
            let mut blocks = if self.json {
                input.json_lines()
            } else {
                input.lines(&self.delimiter.0, LineLimit::PLAIN)
            };
            loop {
                let Some(block) = sends.unless_failed(blocks.recv()).await else { return Ok(()) };
                let Some(block) = block else { break };
                for line in block.map_err(|error| error.to_string())?.lines() {
                    self.send(line, producer, sends).await?;
                    sends.next.line += 1;
                }
                sends.wait_for_capacity().await;
            }
        }
        Ok(())
    }

    async fn send(
        &self,
        line: &[u8],
        producer: &mut WholeProducer,
        sends: &mut PendingSends<'_>,
    ) -> Result<(), String> {
        let parsed;
        let record = if self.json {
            parsed = read_json(line)?;
            let Some(parsed) = &parsed else { return Ok(()) };
            self.json_record(parsed)?
        } else if line.is_empty() && self.skip_empty_lines {
            return Ok(());
        } else {
            self.plain_record(line)
        };
        sends.add(producer.send(record).await?);
        Ok(())
    }

    fn plain_record<'a>(&'a self, line: &'a [u8]) -> NewRecord<'a> {
        let split = self.key_delimiter.as_ref().and_then(|Delimiter(delimiter)| {
            memmem::find(line, delimiter).map(|at| (&line[..at], &line[at + delimiter.len()..]))
        });
        let is_kept = |bytes: &&[u8]| !(self.empty_as_null && bytes.is_empty());
        let mut record = NewRecord::to(self.topic.as_deref().unwrap_or_default());
        record.partition = self.partition_or(None);
        let default_key = self.default_key.as_ref().map(|key| key.as_encoded_bytes());
        record.key = split.map(|(key, _)| key).filter(is_kept).or(default_key);
        record.value = Some(split.map_or(line, |(_, value)| value)).filter(is_kept);
        record.headers = self.headers.view();
        record
    }

    fn json_record<'a>(&'a self, line: &'a Line<'_>) -> Result<NewRecord<'a>, String> {
        let topic = self.topic.as_deref().or(line.topic.as_deref());
        let mut record = NewRecord::to(topic.ok_or(r#"there is no "topic"; add it, or give -t"#)?);
        record.partition = self.partition_or(line.partition);
        (record.key, record.value) = (line.key.as_deref(), line.value.as_deref());
        Ok(self.with_extras(record, line.timestamp, line.headers.view()))
    }

    /// `record` with this time and these headers, unless the flags drop them.
    fn with_extras<'a>(
        &self,
        mut record: NewRecord<'a>,
        time: Option<Timestamp>,
        headers: Headers<'a>,
    ) -> NewRecord<'a> {
        record.timestamp = time.map(|it| it.millis).filter(|_| self.timestamps == "source");
        record.headers = if self.drop_headers { Headers::default() } else { headers };
        record
    }

    /// The partition from `-p`, or else the record's `own`. `None` means partitioning by key.
    fn partition_or(&self, own: Option<i32>) -> Option<i32> {
        self.partition.or(own).filter(|&number| number != -1)
    }
}

fn nothing_written(problem: impl Display) -> Failure {
    Failure::new(format!("{problem}. Nothing was written"))
}

/// Returns `None` for a blank line.
fn read_json(line: &[u8]) -> Result<Option<Line<'_>>, String> {
    if json_lines::is_blank(line) {
        return Ok(None);
    }
    json_lines::read(line).map(Some)
}
