//! `wordcount`: Spark's KafkaWordCount and DirectKafkaWordCount examples.

mod direct;
mod window;

use std::num::NonZero;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use kafka08::client::OnGap;
use kafka08::client::hook::SharedHook;
use kafka08::consumer::{OffsetReset, Subscription};
use kafka08::receiver::decode::StringDecoder;
use kafka08::receiver::{Batch, KafkaInputStream, Receiver, ReceiverConfig, ReceiverKind};
use kafka08::testkit::Sandbox;
use kafka08_archive::LineLimit;

use self::window::{Counts, Window};
use crate::failure::{Failure, Outcome, blocking};
use crate::flags::ClusterFlags;
use crate::input::Input;
use crate::output;
use crate::signals::stop_on_signal;
use crate::source::Source;

const WINDOW: Duration = Duration::from_secs(600);
const SANDBOX_TOPIC: &str = "lines";
/// The largest message that is fetched by default.
const MAX_LINE_BYTES: usize = 64 << 20;

/// Count the words of the last ten minutes, every two seconds: Spark's KafkaWordCount
#[derive(Debug, Args)]
#[command(override_usage = "\
kafka08 wordcount [OPTIONS] <ZK> <GROUP> <TOPICS> <THREADS>
       kafka08 wordcount [OPTIONS] --direct <BROKERS> <TOPICS>
       kafka08 wordcount [OPTIONS] [--direct] --sandbox [<FILE>]")]
#[command(after_help = "\
Examples:
  kafka08 wordcount --sandbox
  kafka08 wordcount zk1:2181/kafka counters lines,chat 2 --wal state
  kafka08 wordcount --direct kafka1:9092,kafka2:9092 lines,chat")]
pub(crate) struct Wordcount {
    /// The ZooKeeper servers: HOST[:PORT],...[/CHROOT]. With --direct, the brokers
    #[arg(id = "zk", value_name = "ZK", required_unless_present_any = ["sandbox", "direct"])]
    zookeeper: Option<String>,
    /// The group to join. With --direct, the topics
    #[arg(required_unless_present_any = ["sandbox", "direct"])]
    group: Option<String>,
    /// The topics, joined by commas
    #[arg(required_unless_present_any = ["sandbox", "direct"])]
    topics: Option<String>,
    /// The number of streams for each topic
    #[arg(required_unless_present_any = ["sandbox", "direct"])]
    threads: Option<NonZero<usize>>,
    /// Read with no group, and count each batch by itself: Spark's DirectKafkaWordCount
    #[arg(long, conflicts_with_all = ["zookeeper", "brokers", "wal"])]
    direct: bool,
    /// Start a sandbox, count the lines of FILE or of a built-in text in it, and exit
    #[arg(long, value_name = "FILE", conflicts_with_all = ["zk", "zookeeper", "brokers", "wal"])]
    sandbox: Option<Option<PathBuf>>,
    /// Keep a write-ahead log in this folder, so that the window survives a restart
    #[arg(long, value_name = "DIR")]
    wal: Option<PathBuf>,
    /// The length of the window [default: 600, or with --direct one batch]
    #[arg(long, value_name = "SECONDS")]
    window: Option<NonZero<u32>>,
    /// How many words to print
    #[arg(long, value_name = "N", default_value_t = 10)]
    top: usize,
    /// Exit at the end offsets as they were at the start
    #[arg(short, long)]
    exit_at_end: bool,
    #[command(flatten)]
    cluster: ClusterFlags,
}

impl Wordcount {
    pub(crate) async fn run(self, hook: SharedHook) -> Outcome {
        let sandbox = match &self.sandbox {
            Some(file) => Some(sandbox_with(file.clone().map(Input)).await?),
            None => None,
        };
        let mut source = self.cluster.resolve(hook)?;
        source.set_default("batch.interval.ms", "2s");
        if self.direct {
            return self.run_direct(&source, sandbox.as_ref()).await;
        }
        source.zookeeper = self.zookeeper.clone().or(sandbox.as_ref().map(Sandbox::zookeeper));
        source.group = Some(self.group.clone().unwrap_or_else(|| "wordcount".to_owned()));
        let threads = self.threads.map_or(1, NonZero::get);
        let topics = self.topics.as_deref().unwrap_or(SANDBOX_TOPIC).split(',');
        let subscription = Subscription::topics(topics.map(|topic| (topic, threads)));

        let stream = KafkaInputStream::new(self.config(&source)?, subscription);
        let stream = stream.decoders(StringDecoder, StringDecoder);
        let stop = stop_on_signal()?;
        let Some(receiver) = stop.run_until_cancelled(stream.start()).await else { return Ok(()) };
        let mut receiver = receiver?;
        if self.exit_at_end || sandbox.is_some() {
            receiver.drain();
        }
        // The window's batches stay in the log for the next run, so they are kept until it has stopped.
        let mut window = Window::new(self.window_length().unwrap_or(WINDOW));
        let outcome = stop.run_until_cancelled(self.count(&mut receiver, &mut window)).await;
        let stopped = receiver.stop().await;
        outcome.unwrap_or(Ok(()))?;
        Ok(stopped?)
    }

    fn config(&self, source: &Source) -> Outcome<ReceiverConfig> {
        let mut config = source.receiver_config()?;
        if let Some(dir) = &self.wal {
            config = config.write_ahead_log(true).log_directory(Some(dir.clone()));
        }
        // As in Spark, a new group starts at the end. That is no permission to skip a gap.
        if self.sandbox.is_none() && config.consumer.offset_reset.is_none() {
            config.consumer.offset_reset = Some(OffsetReset::Largest);
            config.consumer.fetch.on_gap.get_or_insert(OnGap::Stop);
        }
        Ok(config)
    }

    fn window_length(&self) -> Option<Duration> {
        self.window.map(|seconds| Duration::from_secs(seconds.get().into()))
    }

    async fn count(&self, receiver: &mut Receiver, window: &mut Window<Option<Batch>>) -> Outcome {
        // With a write-ahead log, a batch is acknowledged only when it leaves the window, so that a
        // restart replays the whole window.
        let holds_batches = receiver.kind() == ReceiverKind::ReliableKafkaReceiver;
        let mut is_reported = false;
        let ending = loop {
            let next = tokio::select! {
                biased;
                next = receiver.next_batch() => next,
                () = output::closed() => return Err(Failure::ClosedPipe),
            };
            let batch = match next {
                Ok(Some(batch)) => batch,
                ending => break ending.map(drop),
            };
            let (counts, batch) = blocking(|| (count_words(&batch), batch)).await?;
            let time = batch.time();
            is_reported = !batch.is_replayed();
            let (held, done) =
                if holds_batches { (Some(batch), None) } else { (None, Some(batch)) };
            let expired = window.slide(time, counts?, held);
            if is_reported {
                print(window.report(self.top)).await?;
            }
            // The newest first, so that the log frees them all with one sync.
            for batch in expired.into_iter().rev().flatten().chain(done) {
                batch.ack().await?;
            }
        };
        if !is_reported && !window.is_empty() {
            print(window.report(self.top)).await?;
        }
        Ok(ending?)
    }
}

/// A null value has no words.
fn count_words(batch: &Batch) -> Outcome<Counts> {
    let mut counts = Counts::default();
    for record in batch.records() {
        record?.value.iter().for_each(|line| counts.add_line(line));
    }
    Ok(counts)
}

/// Prints on another thread, so that a stalled reader cannot delay the response to a signal.
async fn print(report: String) -> Outcome {
    blocking(|| output::print(report)).await?
}

async fn sandbox_with(input: Option<Input>) -> Outcome<Sandbox> {
    let builder = Sandbox::builder().topic(SANDBOX_TOPIC, 1).message_max_bytes(32 << 20);
    let sandbox = builder.start()?;
    let Some(input) = input else {
        sandbox.append(SANDBOX_TOPIC, 0, include_str!("sample.txt").lines())?;
        return Ok(sandbox);
    };
    let mut blocks = input.lines(b"\n", LineLimit::plain(MAX_LINE_BYTES));
    while let Some(block) = blocks.recv().await {
        let block = block.map_err(|error| Failure::new(format!("cannot read {input}: {error}")))?;
        let lines = block.lines().map(|line| line.strip_suffix(b"\r").unwrap_or(line));
        sandbox.append(SANDBOX_TOPIC, 0, lines)?;
    }
    Ok(sandbox)
}
