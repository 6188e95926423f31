use std::ops::Range;

use clap::{Args, value_parser};
use kafka08::client::hook::SharedHook;
use kafka08::client::{Cluster, FetchConfig, PartitionReader, Start, TopicPartition};
use tokio_util::sync::CancellationToken;

use crate::failure::{Failure, Outcome};
use crate::flags::{ClusterFlags, FormatFlags, SubscriptionFlags};
use crate::output::Output;
use crate::signals::stop_on_signal;
use crate::target::Target;

/// Print the records of topics
#[derive(Debug, Args)]
#[command(after_help = r"Examples:
  kafka08 consume -b kafka1 -t clicks -e -J > clicks.jsonl
  kafka08 consume -b kafka1 -t clicks -p 3 -o -10 -f '%o %k %s\n'")]
pub(crate) struct Consume {
    /// Read only this partition; may be repeated
    #[arg(short, long = "partition", value_name = "N", value_parser = value_parser!(i32).range(0..))]
    partitions: Vec<i32>,
    /// Where to start in each partition; -N is N before the end [default: beginning]
    #[arg(short, long, value_name = "beginning|end|N|-N", value_parser = parse_start)]
    #[arg(allow_negative_numbers = true)]
    offset: Option<Start>,
    /// Exit after this many records
    #[arg(short, long, value_name = "N")]
    count: Option<usize>,
    /// Exit at the end offsets seen at the start
    #[arg(short, long)]
    exit_at_end: bool,
    #[command(flatten)]
    subscription: SubscriptionFlags,
    #[command(flatten)]
    format: FormatFlags,
    #[command(flatten)]
    cluster: ClusterFlags,
}

impl Consume {
    pub(crate) async fn run(self, hook: SharedHook) -> Outcome {
        let mut target = self.cluster.resolve(hook)?;
        self.subscription.apply_to(&mut target);
        let stop = stop_on_signal()?;
        self.read_alone(&target, &stop).await
    }

    async fn read_alone(&self, target: &Target, stop: &CancellationToken) -> Outcome {
        let Some(reader) = stop.run_until_cancelled(self.open_reader(target)).await else {
            return self.interrupted();
        };
        let (mut reader, mut output) = (reader?, Output::new(self.format.format()));
        let mut left = self.count.unwrap_or(usize::MAX);
        while left > 0 {
            let Some(next) = stop.run_until_cancelled(reader.next_chunk()).await else {
                return self.interrupted();
            };
            let Some(chunk) = next? else { break };
            let count = left.min(chunk.messages.len());
            output = output.chunk(chunk, count, stop).await?;
            left -= count;
        }
        Ok(())
    }

    async fn open_reader(&self, target: &Target) -> Outcome<PartitionReader> {
        if self.subscription.topics.is_empty() {
            return Err(Failure::usage("--include and --exclude need a group; give -G, or -t"));
        }
        let (client, fetch): (_, FetchConfig) = target.settings()?;
        fetch.validate(&client)?;
        let cluster = target.cluster(client).await?;
        let held = cluster.held_offsets(&self.wanted_partitions(&cluster).await?).await?;
        let ranges = held.into_iter().map(|(partition, held)| (partition, self.range(&held)));
        Ok(PartitionReader::new(cluster, fetch, ranges)?)
    }

    async fn wanted_partitions(&self, cluster: &Cluster) -> Outcome<Vec<TopicPartition>> {
        let mut wanted = Vec::new();
        for (topic, _) in &self.subscription.topics {
            match &*self.partitions {
                [] => wanted.extend(cluster.partitions(topic).await?),
                some => wanted.extend(some.iter().map(|&n| TopicPartition::new(&**topic, n))),
            }
        }
        wanted.sort();
        wanted.dedup();
        Ok(wanted)
    }

    fn range(&self, held: &Range<i64>) -> Range<i64> {
        let start = self.offset.unwrap_or(Start::Beginning).resolve(held);
        match self.exit_at_end {
            false => start..i64::MAX,
            // An empty range would pass for read, where this one is found to be a gap.
            true if start > held.end => start..start + 1,
            true => start..held.end,
        }
    }

    /// A signal is the usual way to end, unless the caller asked for everything.
    fn interrupted(&self) -> Outcome {
        match self.exit_at_end {
            true => Err(Failure::new("interrupted before the end was reached")),
            false => Ok(()),
        }
    }
}

fn parse_start(text: &str) -> Result<Start, &'static str> {
    match (text, text.parse::<i64>()) {
        ("beginning", _) => Ok(Start::Beginning),
        ("end", _) => Ok(Start::End),
        (_, Ok(count)) if text.starts_with('-') => Ok(Start::BeforeEnd(count.unsigned_abs())),
        (_, Ok(offset)) if offset < i64::MAX - 1 => Ok(Start::At(offset)),
        _ => Err("expected beginning, end, an offset, or a negative number"),
    }
}
