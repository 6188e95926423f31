//! The source that reads as a member of a ZooKeeper consumer group.

mod committer;
mod drain;
mod reporter;
mod stream_reader;

use std::convert::Infallible;

use async_trait::async_trait;
use kafka08_client::shutdown;
use kafka08_consumer::Error::Uncommitted;
use kafka08_consumer::{Consumer, MessageStream, Subscription};
use tokio::sync::mpsc;
use tokio::time::timeout;

use self::committer::checkpoint;
use self::drain::Drain;
use self::reporter::LogReporter;
use self::stream_reader::StreamReader;
use crate::engine::{Command, EngineHandle, StopReason};
use crate::log::Observation;
use crate::source::{ChunkSource, Positions, Seek, SourceContext, SourceSpec, StartFrom};
use crate::{Error, Result};

const SMALLEST_FETCH: usize = 1 << 10;

struct GroupMember {
    context: SourceContext,
    subscription: Subscription,
    start_from: Option<StartFrom>,
    /// Dropped when delivery ends, so that later seeks fail at once.
    seeks: Option<mpsc::UnboundedReceiver<Seek>>,
    consumer: Option<Consumer>,
    streams: Vec<MessageStream>,
    reader: StreamReader,
    drain: Drain,
    /// `None` without a log.
    reporter: Option<LogReporter>,
}

impl SourceSpec for Subscription {
    fn build(
        self: Box<Self>,
        context: SourceContext,
        positions: Positions,
    ) -> Box<dyn ChunkSource> {
        let reporter = LogReporter::start(&context);
        Box::new(GroupMember {
            reader: StreamReader::new(&context, reporter.clone()),
            drain: Drain::new(&context, (*self).clone()),
            subscription: *self,
            start_from: positions.start_from,
            seeks: Some(positions.seeks),
            consumer: None,
            streams: Vec::new(),
            reporter,
            context,
        })
    }
}

#[async_trait(?Send)]
impl ChunkSource for GroupMember {
    async fn connect(&mut self) -> Result<()> {
        let SourceContext { config, engine, controls, .. } = &self.context;
        // The memory and disk budgets can be exceeded by one chunk, so small ones need small chunks.
        let largest = (config.step_bytes() as usize / 2).max(SMALLEST_FETCH);
        let mut config = config.consumer.clone();
        config.fetch = config.fetch.with_fetches_of_at_most(largest);
        let consumer = self.consumer.insert(Consumer::connect(config).await?);
        consumer.run_on(tokio::runtime::Handle::current());
        controls.monitor.get_or_init(|| consumer.monitor());
        if let Some(reporter) = self.reporter.clone() {
            let engine = engine.clone();
            consumer.resume_from(move |of| checkpoint(engine.clone(), reporter.clone(), of));
        }
        if let Some(start_from) = self.start_from.take() {
            start_from(consumer);
        }
        let streams = consumer.subscribe(self.subscription.clone()).await?;
        self.streams = streams.into_iter().map(MessageStream::untracked).collect();
        Ok(())
    }

    async fn deliver(&mut self) -> Result<()> {
        let (Some(consumer), Some(seeks)) = (&self.consumer, self.seeks.take()) else {
            return Err(Error::Stopped);
        };
        let drained = async {
            self.context.controls.drain.cancelled().await;
            self.drain.run(consumer, self.reporter.as_ref().map(LogReporter::log_name)).await
        };
        tokio::select! {
            biased;
            ended = self.reader.run(std::mem::take(&mut self.streams), &self.drain) => ended.and(Err(Error::Stopped)),
            never = serve_seeks(seeks, consumer, &self.context.engine) => match never {},
            outcome = drained => outcome,
        }
    }

    async fn explain_stop(&mut self, reason: &mut StopReason) {
        self.seeks = None;
        // If this fails, the log still has what the next drain needs to find the same.
        let _ = timeout(shutdown::RECEIVER_FIND_DELETIONS, self.drain.look_for_recreation(reason))
            .await;
        for (token, loss) in self.consumer.iter().flat_map(Consumer::unfinished_at_deletion) {
            reason.observations.push(Observation::LostUnread(token, loss));
        }
        reason.observations.extend(self.drain.observations(reason.is_drained));
    }

    async fn commits_confirmed(&self) {
        self.reader.settled().await;
    }

    async fn close(&mut self) -> Result<()> {
        let consumer = self.consumer.take();
        // The application goes on acknowledging the log's batches after the member has left.
        let closing_log = async {
            if let Some(reporter) = &self.reporter {
                self.context.controls.stop.cancelled().await;
                reporter.close().await;
            }
        };
        let leaving = async { Some(consumer?.close().await) };
        match tokio::join!(leaving, closing_log).0 {
            Some(Err(Uncommitted { partition })) if self.context.config.write_ahead_log => {
                tracing::warn!(
                    "{partition} is not committed yet; the next run resumes from the log"
                );
                Ok(())
            }
            left => Ok(left.unwrap_or(Ok(()))?),
        }
    }
}

async fn serve_seeks(
    mut seeks: mpsc::UnboundedReceiver<Seek>,
    consumer: &Consumer,
    engine: &EngineHandle,
) -> Infallible {
    while let Some(Seek { partition, to, reply }) = seeks.recv().await {
        // No record from the new position may reach the engine before it has set the old ones aside.
        consumer.pause(&partition);
        let outcome = match consumer.seek(&partition, to).await {
            Ok(()) => {
                engine.ask(|reply| Command::DiscardBeforeSeek(partition.clone(), reply)).await
            }
            Err(error) => Err(error.into()),
        };
        consumer.resume(&partition);
        let _ = reply.send(outcome);
    }
    std::future::pending().await
}
