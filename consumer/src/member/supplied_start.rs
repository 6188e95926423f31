//! Asking the application where a partition starts, and checking its answer.

use std::ops::Range;

use futures::TryFutureExt;
use kafka08_client::retry::{QUIET_PERIOD, RetryState};
use kafka08_client::{Stall, Start, TopicPartition};

use super::Member;
use crate::{Claim, Error, Result, StartError};

/// A [`StartError`] as a standard error, which it cannot be itself, since any of those converts into it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Unanswered(StartError);

impl Member {
    /// The offset at which the application wants `claim` to start, if it has a say.
    ///
    /// If that cannot be had, the partition's stream gets the error and this never returns. The
    /// member then keeps the owner node, so that no other takes the partition from the group's
    /// offset, and goes on with its other partitions.
    pub(super) async fn supplied_start(&self, claim: Claim, stream: usize) -> Option<i64> {
        let outcome = match self.ask_application(&claim).await.transpose()? {
            Ok(start) => self.locate_for_claim(&claim.partition, start).await,
            Err(error) => Err(error),
        };
        match outcome {
            Ok(offset) => Some(offset),
            Err(error) => {
                let stall = Stall::Failed(error.to_string());
                let _shown = self.lease_table.show_claim_stall(&claim.partition, stall);
                self.lease_table.fail_partition(stream, error);
                std::future::pending().await
            }
        }
    }

    /// The offset that `start` means for a seek. It must lie within the partition.
    pub(super) async fn locate_for_seek(
        &self,
        partition: &TopicPartition,
        start: Start,
    ) -> Result<i64> {
        let client = &self.config.client;
        let policy = client.retry_policy().time_limit(client.connect_timeout);
        let work = format!("seek in {partition}");
        let (offset, held) =
            policy.run(&work, Error::is_retriable, || self.locate(partition, start)).await?;
        if offset < held.start {
            return Err(Error::InvalidStart { partition: partition.clone(), offset, held });
        }
        Ok(offset)
    }

    async fn ask_application(&self, claim: &Claim) -> Result<Option<Start>> {
        let Some(source) = &self.start_source else { return Ok(None) };
        let (partition, mut shown) = (&claim.partition, None);
        let is_retriable = |Unanswered(error): &Unanswered| {
            let stall = Stall::Retrying(error.to_string());
            shown.replace(self.lease_table.show_claim_stall(partition, stall));
            error.is_retriable
        };
        let work = format!("learn where {partition} starts");
        let policy = self.config.client.retry_policy();
        let answer =
            policy.run(&work, is_retriable, || source(claim.clone()).map_err(Unanswered)).await;
        answer.map_err(|Unanswered(error)| Error::NoStart {
            partition: partition.clone(),
            cause: error.cause,
        })
    }

    /// An offset below the partition's start is left to `on.gap`, as a stored one is.
    async fn locate_for_claim(&self, partition: &TopicPartition, start: Start) -> Result<i64> {
        let mut shown = None;
        let is_retriable = |error: &Error, retry: &mut RetryState| {
            let stall = Stall::Retrying(error.to_string());
            shown.replace(self.lease_table.show_claim_stall(partition, stall));
            !self.environment.is_fatal(error, retry)
        };
        let work = format!("check where {partition} starts");
        let policy = self.config.client.retry_policy();
        Ok(policy.run_with_state(&work, is_retriable, || self.locate(partition, start)).await?.0)
    }

    /// The offset that `start` means, and the offsets that the partition holds. It refuses an offset
    /// that could not be committed.
    async fn locate(&self, partition: &TopicPartition, start: Start) -> Result<(i64, Range<i64>)> {
        let attempt = || async {
            let held = self.environment.held_offsets(partition).await?;
            match start.resolve(&held) {
                offset if (0..=held.end).contains(&offset) => Ok((offset, held)),
                offset => Err(Error::InvalidStart { partition: partition.clone(), offset, held }),
            }
        };
        // A new leader's high watermark is behind its predecessor's for a moment.
        let may_catch_up =
            |error: &Error| matches!(error, Error::InvalidStart { offset, .. } if *offset >= 0);
        let policy = self.config.client.retry_policy().time_limit(QUIET_PERIOD);
        policy.run(&format!("find the end of {partition}"), may_catch_up, attempt).await
    }
}
