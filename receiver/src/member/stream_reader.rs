//! Moves chunks from the consumer's streams to the engine, as its capacity and the rate limits
//! allow.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::future::{FutureExt, join_all};
use futures::stream::{SelectAll, StreamExt};
use kafka08_client::{Chunk, Divergence, Gap, TopicPartition};
use kafka08_consumer::{Lease, LeasedChunk, MessageStream};
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::committer::Committer;
use super::drain::Drain;
use super::reporter::LogReporter;
use crate::engine::IncomingChunk;
use crate::rate::Limiter;
use crate::source::SourceContext;
use crate::stored_chunk::StoredChunk;
use crate::{Error, Result};

pub(super) struct StreamReader {
    context: SourceContext,
    /// The weight of all that was sent to the engine.
    sent_bytes: u64,
    limiter: Limiter,
    byte_limiter: Limiter,
    /// The latest lease of each partition, with the task that commits under it.
    committers: HashMap<TopicPartition, (Arc<Committer>, AbortOnDropHandle<()>)>,
    /// `None` without a log.
    reporter: Option<LogReporter>,
}

impl StreamReader {
    pub(super) fn new(context: &SourceContext, reporter: Option<LogReporter>) -> Self {
        Self {
            context: context.clone(),
            sent_bytes: 0,
            limiter: Limiter::new(context.config.max_rate, Instant::now()),
            byte_limiter: Limiter::new(context.config.max_byte_rate as f64, Instant::now()),
            committers: HashMap::new(),
            reporter,
        }
    }

    /// Runs until a fatal error, or until the engine ends.
    pub(super) async fn run(&mut self, streams: Vec<MessageStream>, drain: &Drain) -> Result<()> {
        let mut streams: SelectAll<_> = streams.into_iter().collect();
        let mut left_over: Option<(Chunk, Lease)> = None;
        let mut status = self.context.status.clone();
        while status.wait_for(|status| self.sent_bytes < status.allowance).await.is_ok() {
            let (fetched_bytes, mut chunk, lease) = match left_over.take() {
                Some((chunk, lease)) if !lease.is_revoked() => (0, chunk, lease),
                _ => {
                    let died = || Error::Thread("the consumer ended without saying why".into());
                    let LeasedChunk { chunk, lease, .. } =
                        streams.next().await.ok_or_else(died)??;
                    (chunk.messages.packed().len(), chunk, lease)
                }
            };
            let count = self.permit(chunk.messages.len()).await;
            if count < chunk.messages.len() {
                let rest;
                (chunk.messages, rest) = chunk.messages.split_at(count);
                left_over = Some((Chunk::new(chunk.partition.clone(), rest), lease.clone()));
            }
            match chunk.gap {
                Some(Gap::Divergence(Divergence { read_to, resumes_at, .. }))
                    if resumes_at < read_to && self.reporter.is_some() =>
                {
                    // A restart trusts the log only if the group's offset lies between the log's
                    // last confirmed commit and its position. So no other commit may be under way
                    // while the position moves backwards.
                    let committer = self.hold(lease.clone());
                    committer.confirmed(read_to).await;
                    self.send(chunk, lease, drain);
                    committer.confirmed(resumes_at).await;
                }
                _ => self.send(chunk, lease, drain),
            }
            // The wait comes after sending, so that a rebalance never waits for a chunk that is
            // held here.
            self.byte_limiter.wait_for(fetched_bytes).await;
        }
        Ok(())
    }

    /// Waits until every commit that was asked for is confirmed.
    pub(super) async fn settled(&self) {
        join_all(self.committers.values().map(|(committer, _)| committer.settled())).await;
    }

    async fn permit(&mut self, wanted: usize) -> usize {
        loop {
            self.limiter.update(*self.context.controls.rate.borrow());
            match self.limiter.take(wanted, Instant::now()) {
                Ok(count) => return count,
                Err(pause) => sleep(pause).await,
            }
        }
    }

    fn send(&mut self, chunk: Chunk, lease: Lease, drain: &Drain) {
        let skipped = chunk.gap.clone();
        let ends_drain = drain.ends_in(&chunk);
        let (claim, chunk) = (self.hold(lease), StoredChunk::new(chunk));
        self.sent_bytes += chunk.weight();
        self.context.engine.receive(IncomingChunk { chunk, skipped, claim, ends_drain });
    }

    fn hold(&mut self, lease: Lease) -> Arc<Committer> {
        let partition = lease.partition().clone();
        if let Some((committer, _)) = self.committers.get(&partition)
            && committer.lease == lease
        {
            return committer.clone();
        }
        let committer = Arc::new(Committer::new(lease, self.reporter.clone()));
        let (held, engine) = (committer.clone(), self.context.engine.clone());
        let retries = self.context.config.consumer.client.retry_policy();
        let task = tokio::spawn(async move {
            match AssertUnwindSafe(held.run(retries)).catch_unwind().await {
                Ok(Ok(())) => {}
                Ok(Err(error)) => engine.stop_receiving(Some(error.into())),
                Err(_) => engine.stop_receiving(Some(Error::Thread("a commit panicked".into()))),
            }
        });
        self.committers.insert(partition, (committer.clone(), AbortOnDropHandle::new(task)));
        committer
    }
}
