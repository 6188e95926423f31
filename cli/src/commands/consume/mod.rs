//! `consume`: prints the records of topics.

mod member;
mod printed;
mod standalone;

use clap::{Args, value_parser};
use kafka08::client::hook::SharedHook;

use crate::failure::{Failure, Outcome};
use crate::flags::{
    ClusterFlags, Delimiter, FormatFlags, MetricsFlags, OffsetFlag, SubscriptionFlags,
    parse_offset_flag,
};
use crate::output::Output;
use crate::signals::stop_on_signal;

/// Print the records of topics
///
/// With -G it reads as a member of a group, and commits only what the reader of its output has
/// taken. A new group starts at the beginning.
#[derive(Debug, Args)]
#[command(after_help = r"Examples:
  kafka08 consume -b kafka1 -t clicks -e -J > clicks.jsonl
  kafka08 consume -b kafka1 -t clicks -p 3 -o -10 -f '%o %k %s\n'
  kafka08 consume -b kafka1 -t users -e --key ann -o 2016-03-01T09:00:00Z
  kafka08 consume --zookeeper zk1/kafka -G audit --include 'clicks-.*'")]
pub(crate) struct Consume {
    /// Read only this partition; may be repeated
    #[arg(short, long = "partition", value_name = "N", value_parser = value_parser!(i32).range(0..))]
    partitions: Vec<i32>,
    /// Where to start in each partition: beginning (the default), end, an offset, -N for N before
    /// the end, s@TIME, or with a group, stored. A second -o e@TIME says where to stop. A TIME is
    /// milliseconds or RFC 3339; whole segments are read, so it starts early and stops late
    #[arg(short, long = "offset", value_name = "POSITION", value_parser = parse_offset_flag)]
    #[arg(allow_negative_numbers = true)]
    offsets: Vec<OffsetFlag>,
    /// Print only the records that have exactly this key; \xNN is any byte. Not with a group
    #[arg(long, allow_hyphen_values = true)]
    key: Option<Delimiter>,
    /// Write each record by itself. Without this, the records of one fetch are written together
    #[arg(short)]
    unbuffered: bool,
    /// Exit after this many records
    #[arg(short, long, value_name = "N")]
    count: Option<usize>,
    /// Exit on reaching the end offsets as they were at the start; with -G, once the group has
    /// committed them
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

impl Consume {
    pub(crate) async fn run(mut self, hook: SharedHook) -> Outcome {
        let source = self.subscription.resolve(&self.cluster, hook)?;
        let ends = self.offsets.iter().filter(|flag| matches!(flag, OffsetFlag::Until(_))).count();
        if ends > 1 || self.offsets.len() - ends > 1 {
            return Err(Failure::usage("-o takes one start, and one end in the form e@TIME"));
        }
        self.exit_at_end |= ends == 1;
        self.metrics.serve().await?;
        let stop = stop_on_signal()?;
        match source.group {
            Some(_) => self.read_as_member(source, &stop).await,
            None => self.read_standalone(&source, &stop).await,
        }
    }

    fn output(&self) -> Output {
        let mut output = Output::new(self.format.format());
        (output.only_key, output.is_unbuffered) =
            (self.key.clone().map(|key| key.0), self.unbuffered);
        output
    }

    /// The result after a signal: success, unless `-e` asked for all records up to the end.
    fn interrupted(&self) -> Outcome {
        match self.exit_at_end {
            true => Err(Failure::new("interrupted before the end was reached")),
            false => Ok(()),
        }
    }
}
