//! `consume` as a member of a group.

use std::ops::ControlFlow::{Break, Continue};
use std::pin::pin;
use std::sync::Arc;

use futures::TryStreamExt;
use futures::future::OptionFuture;
use futures::stream::{SelectAll, select_all};
use kafka08::consumer::{Consumer, MessageStream};
use kafka08_client::shutdown;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::Consume;
use super::printed::Printed;
use crate::failure::{Failure, Outcome};
use crate::flags::OffsetFlag;
use crate::output::{self, Meter, Output};
use crate::progress::Progress;
use crate::signals::with_grace_period;
use crate::source::Source;
use crate::unread::Channel;

/// Why a member has stopped printing.
#[derive(Clone, Copy, PartialEq, Eq)]
enum End {
    Count,
    Drained,
    Signal,
}

impl Consume {
    pub(super) async fn read_as_member(
        &self,
        mut source: Source,
        stop: &CancellationToken,
    ) -> Outcome {
        if self.key.is_some() {
            return Err(Failure::usage(
                "--key cannot be used with a group, which would commit the records that it leaves out",
            ));
        }
        if self.offsets.iter().any(|flag| *flag != OffsetFlag::Stored)
            || !self.partitions.is_empty()
        {
            return Err(Failure::usage(
                "-p and -o cannot be used with a group, which has its own partitions and offsets; \
                 to change its offsets, use `group reset`",
            ));
        }
        let subscription = self.subscription.subscription()?;
        let meter = Arc::new(Meter::new(Channel::of_stdout()?));
        // Kafka's default of one minute would repeat a great deal of output after a `kill -9`.
        source.set_default("auto.commit.interval.ms", "1s");
        let config = source.consumer_config()?;
        let Some(consumer) = stop.run_until_cancelled(Consumer::connect(config)).await else {
            return self.interrupted();
        };
        let mut consumer = consumer?;
        // The chunks that the reader never takes are dropped only once the member has left.
        let mut printed = Printed::new(meter.clone(), self.format.format());
        let outcome = match with_grace_period(stop, consumer.subscribe(subscription)).await {
            Some(Ok(streams)) => {
                let (mut chunks, mut output) = (select_all(streams), self.output());
                output.meter = Some(meter);
                let printing = async {
                    let outcome =
                        self.print(&consumer, &mut chunks, output, &mut printed, stop).await;
                    self.wait_for_reader(outcome, &mut printed).await
                };
                with_grace_period(stop, printing).await.unwrap_or_else(|| Err(output::stalled()))
            }
            Some(Err(error)) => Err(error.into()),
            None => self.interrupted(),
        };
        match (outcome, consumer.close().await) {
            (Ok(()) | Err(Failure::ClosedPipe), closed) => Ok(closed?),
            (failed, _) => failed,
        }
    }

    async fn print(
        &self,
        consumer: &Consumer,
        chunks: &mut SelectAll<MessageStream>,
        mut output: Output,
        printed: &mut Printed,
        stop: &CancellationToken,
    ) -> Outcome<End> {
        let drain = OptionFuture::from(self.exit_at_end.then(|| consumer.drain_target()));
        let Some(drain) = stop.run_until_cancelled(drain).await else {
            return Ok(End::Signal);
        };
        let drain = drain.transpose()?;
        let mut drained = pin!(async {
            match &drain {
                Some(drain) => drain.reached().await,
                None => std::future::pending().await,
            }
        });
        crate::prometheus::health::watch([consumer.monitor()]);
        let _progress = Progress::beside_output(consumer.monitor());
        let (mut left, mut has_gaps) = (self.count.unwrap_or(usize::MAX), false);
        let end = loop {
            if left == 0 {
                break End::Count;
            }
            let next = printed.during(consumer, stop, async {
                tokio::select! {
                    biased;
                    () = stop.cancelled() => Ok(Break(End::Signal)),
                    drained = &mut drained => Ok(Break(drained.map(|()| End::Drained)?)),
                    next = chunks.try_next() => Ok(Continue(next?)),
                }
            });
            let leased = match next.await? {
                Continue(next) => {
                    next.ok_or_else(|| Failure::new("the consumer has left its group"))?
                }
                Break(end) => break end,
            };
            let chunk = leased.chunk.clone();
            let count = left.min(chunk.messages.len());
            let is_awaited = drain.as_ref().is_some_and(|drain| drain.ends_in(&chunk));
            let is_gap = chunk.gap.is_some();
            printed.begin(leased, count, is_awaited || is_gap).await?;
            output = printed.during(consumer, stop, output.chunk(chunk, count, stop)).await?;
            printed.end();
            (left, has_gaps) = (left - count, has_gaps || is_gap);
        };
        match has_gaps && self.exit_at_end {
            true => Err(Failure::new("records were skipped; the warnings above name them")),
            false => Ok(end),
        }
    }

    /// Lets the reader take what was printed, so that it is committed and not printed again.
    async fn wait_for_reader(&self, printing: Outcome<End>, printed: &mut Printed) -> Outcome {
        match printing {
            Ok(End::Signal) => {
                let taken = printed.all_taken(false).await;
                self.interrupted().and(taken)
            }
            Ok(end) => printed.all_taken(end == End::Count).await,
            Err(failure) => {
                let _ = timeout(shutdown::PROGRAM_FINISH_OUTPUT, printed.all_taken(false)).await;
                Err(failure)
            }
        }
    }
}
