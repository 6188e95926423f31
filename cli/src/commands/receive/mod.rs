mod files;
mod leftovers;
mod writer;

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, value_parser};
use kafka08::client::hook::SharedHook;
use kafka08::receiver::archive::{Span, Written};
use kafka08::receiver::{KafkaInputStream, ReceiverConfig};

use self::files::FileFlags;
use self::leftovers::{Left, Losses};
use self::writer::Output;
use crate::failure::{Failure, Outcome};
use crate::flags::{ClusterFlags, FormatFlags, MetricsFlags, SubscriptionFlags};
use crate::progress::Progress;
use crate::prometheus::health;
use crate::signals::{stop_on_signal, with_grace_period};
use crate::source::Source;

const LOG_KEY: &str = "spark.streaming.receiver.writeAheadLog.enable";
/// Without a log, a drain reaches its end only once the last file is written.
const LONGEST_ROLL_OF_PLAIN_DRAIN: Duration = Duration::from_secs(1);

/// Write a group's records to files, each exactly once
///
/// Each batch that has records becomes DIR/batch-SOURCE-NUMBER.jsonl, in the form of -J unless
/// told. As Parquet it becomes DIR/topic=TOPIC/date=YYYY-MM-DD/batch-SOURCE-NUMBER.parquet for each
/// of its topics. A file is whole or absent. After a crash, run the same command again.
#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  kafka08 receive --zookeeper zk1/kafka -G archive -t clicks --out clicks
  kafka08 receive --zookeeper zk1/kafka -G archive --include '.*' --out all --compress gzip -e
  kafka08 receive --zookeeper zk1/kafka -G lake -t clicks --file-format parquet --out s3://lake/kafka --wal state")]
pub(crate) struct Receive {
    #[command(flatten)]
    files: FileFlags,
    /// The folder for the write-ahead log [default: .wal in the folder for the files]
    #[arg(long, value_name = "DIR")]
    wal: Option<PathBuf>,
    /// Keep no log: commit after each file, and repeat records after a crash
    #[arg(long, conflicts_with = "wal")]
    no_wal: bool,
    /// Fetch at most this many bytes a second, counted as the brokers store them
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    max_byte_rate: Option<u64>,
    /// Exit once the group has reached the end offsets seen at the start, and all is written
    #[arg(short, long)]
    exit_at_end: bool,
    #[command(flatten)]
    subscription: SubscriptionFlags,
    #[command(flatten)]
    format: FormatFlags,
    #[command(flatten)]
    cluster: ClusterFlags,
    #[command(flatten)]
    metrics: MetricsFlags,
}

impl Receive {
    pub(crate) async fn run(self, hook: SharedHook) -> Outcome {
        let source = self.subscription.resolve(&self.cluster, hook)?;
        self.metrics.serve().await?;
        let config = self.config(&source)?;
        let log = config.log_directory.clone().filter(|_| config.write_ahead_log);
        let stream = KafkaInputStream::new(config, self.subscription.subscription()?);
        let (files, stop) = (self.files.open(self.format.chosen())?, stop_on_signal()?);
        let losses = Losses::open(&self.files.out, log.is_some())?;
        let mut receiver = match with_grace_period(&stop, stream.start()).await {
            Some(Ok(receiver)) => receiver,
            failed => {
                let outcome =
                    failed.map_or_else(|| self.interrupted(), |failed| Ok(failed.map(drop)?));
                return Left::in_log(log.as_deref()).explain(outcome, self.exit_at_end);
            }
        };
        if self.exit_at_end {
            receiver.drain();
        }
        health::watch([receiver.monitor(), files.monitor()]);
        let progress = Progress::show(receiver.monitor());
        let finishes_open_file = self.files.stay_open();
        let mut output = Output { files, losses, written: Written::default(), finishes_open_file };
        let outcome = match output.write_from(&mut receiver, &stop).await {
            Ok(()) if stop.is_cancelled() => self.interrupted(),
            outcome => outcome,
        };
        drop(progress);
        let Output { mut losses, written, .. } = output;
        let remembered = losses.add(receiver.skipped());
        let unwritten = log.map(|dir| (dir, receiver.unacknowledged_records()));
        let stopped = receiver.stop().await;

        report(written);
        let left = Left { unwritten, skipped: losses.into_all() };
        left.explain(outcome.and(remembered).and(stopped.map_err(Failure::from)), self.exit_at_end)
    }

    fn config(&self, source: &Source) -> Outcome<ReceiverConfig> {
        if source.group.is_none() {
            return Err(Failure::usage("name the group with -G"));
        }
        let mut config = source.receiver_config()?;
        let is_wanted = source.properties.get(LOG_KEY).is_none() || config.write_ahead_log;
        config.write_ahead_log = self.wal.is_some() || (is_wanted && !self.no_wal);
        if !config.write_ahead_log && !self.no_wal {
            tracing::warn!("{LOG_KEY} is false, so records can repeat after a crash");
        }
        config.log_directory = self.wal.clone().or(config.log_directory);
        if self.files.is_bucket() && !(config.write_ahead_log && config.log_directory.is_some()) {
            return Err(Failure::usage(
                "a bucket needs a write-ahead log, which also remembers any loss; name a local \
                 folder for it with --wal",
            ));
        }
        config.log_directory.get_or_insert_with(|| self.files.out.join(".wal"));
        let configured = config.batch_interval;
        self.files.apply_to(&mut config, source)?;
        if self.exit_at_end && !config.write_ahead_log {
            let longest = configured.max(LONGEST_ROLL_OF_PLAIN_DRAIN);
            config.batch_interval = config.batch_interval.min(longest);
        }
        config.max_byte_rate = self.max_byte_rate.unwrap_or(config.max_byte_rate);
        config.validate()?;
        Ok(config)
    }

    /// A signal is the usual way to end, unless the caller asked for everything.
    fn interrupted(&self) -> Outcome {
        match self.exit_at_end {
            true => Err(Failure::new("interrupted before the end; run the same command to go on")),
            false => Ok(()),
        }
    }
}

fn report(written: Written) {
    for (partition, Span { records, offsets, compacted, transactional, .. }) in written.0 {
        let (first, last) = (offsets.start, offsets.end - 1);
        let compacted = match compacted {
            0 => String::new(),
            count => format!("; compaction had removed {count}"),
        };
        let transactional = match transactional {
            0 => String::new(),
            count => format!("; {count} hold transactions' markers or aborted records"),
        };
        tracing::info!(
            "{partition}: wrote {records} records, offsets {first} to {last}{compacted}{transactional}"
        );
    }
}
