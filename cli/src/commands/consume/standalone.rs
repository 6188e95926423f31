//! `consume` without a group.

use std::pin::pin;

use kafka08::client::hook::Action;
use kafka08::client::{FetchConfig, PartitionReader, Start};
use tokio_util::sync::CancellationToken;

use super::Consume;
use crate::failure::{Failure, Outcome};
use crate::flags::{OffsetFlag, Position, ends_at};
use crate::output::{self, widen_pipe};
use crate::progress::Progress;
use crate::source::{Source, chosen_partitions};

impl Consume {
    pub(super) async fn read_standalone(
        &self,
        source: &Source,
        stop: &CancellationToken,
    ) -> Outcome {
        let Some(reader) = stop.run_until_cancelled(self.open_reader(source)).await else {
            return self.interrupted();
        };
        let (mut reader, mut output) = (reader?, self.output());
        widen_pipe();
        crate::prometheus::health::watch([reader.monitor()]);
        let _progress = Progress::beside_output(reader.monitor());
        let wanted = self.count.unwrap_or(usize::MAX);
        let mut left = wanted;
        let mut output_closed = pin!(output::closed());
        while left > 0 {
            let next = tokio::select! {
                biased;
                () = stop.cancelled() => return self.interrupted(),
                next = reader.next_chunk() => next,
                () = &mut output_closed => return Err(Failure::ClosedPipe),
            };
            let Some(chunk) = next? else { break };
            output = output.chunk(chunk, left, stop).await?;
            left = wanted - output.printed;
        }
        if self.key.is_some() && output.printed == 0 {
            tracing::info!("no record that was read has this key");
        }
        Ok(())
    }

    async fn open_reader(&self, source: &Source) -> Outcome<PartitionReader> {
        if self.subscription.topics.is_empty() {
            return Err(Failure::usage("--include and --exclude need a group; give -G, or -t"));
        }
        let (mut from, mut until) = (Position::Offset(Start::Beginning), None);
        for flag in &self.offsets {
            match *flag {
                OffsetFlag::From(position) => from = position,
                OffsetFlag::Until(time) => until = Some(time),
                OffsetFlag::Stored => {
                    return Err(Failure::usage("-o stored needs a group; give -G and --zookeeper"));
                }
            }
        }
        if matches!((from, until), (Position::Time(from), Some(until)) if until < from) {
            return Err(Failure::usage("the time of -o e@ is before that of the start"));
        }
        let (client, fetch): (_, FetchConfig) = source.settings()?;
        fetch.validate(&client)?;
        let cluster = source.cluster(client).await?;
        let topics: Vec<_> =
            self.subscription.topics.iter().map(|(topic, _)| topic.clone()).collect();
        for topic in topics.iter().cloned() {
            cluster.check_access(&Action::ReadWithoutGroup { topic }).await?;
        }
        let cluster = cluster.for_checked_action();
        let partitions = chosen_partitions(&cluster, &topics, &self.partitions).await?;
        let starts = from.starts(&cluster, &partitions).await?;
        let ends = match until {
            Some(time) => ends_at(&cluster, &partitions, time).await?,
            None => Default::default(),
        };
        let held = cluster.held_offsets(&partitions).await?;
        let ranges = held.into_iter().map(|(partition, held)| {
            let start = starts[&partition];
            let range = match (start.until_end(&held), ends.get(&partition)) {
                // A start past the end stays an error.
                (range, Some(&end)) if range.end <= held.end => {
                    range.start..end.clamp(range.start, range.end)
                }
                (range, _) if self.exit_at_end => range,
                (range, _) => range.start..i64::MAX,
            };
            (partition, range)
        });
        Ok(PartitionReader::new(cluster, fetch, ranges)?)
    }
}
