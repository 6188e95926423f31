//! Copying one partition so that each record arrives once and in order, whatever else happens.
//!
//! Every mirror and load writes as one producer, and a batch's sequence number is the offset that
//! it must get. The broker therefore appends it only if the partition ends there: see [`writer`].
//! After any failure the copy starts over from what the target holds.
//!
//! | Module | Decides |
//! |---|---|
//! | `tail` | Who wrote the target partition's last record, and whether it is a repeat |
//! | `resume` | Where to go on, what to pad, and which losses stand in the way |
//! | `holes` | Which records a load has left out or changed below that place |
//! | `batch` | Which records make the next batch, and which the topic does not take |
//! | `writer` | When a batch may be sent, and what its reply proves |
//! | `goal` | Whether a partition is on the target up to an offset, at the end of a drain |
//! | `partition` | The order of those steps, for as long as a member owns the partition |
//!
//! They reach both clusters only through the traits here and `Clusters`, so `simulation` runs the same code.

pub(crate) mod batch;
pub(crate) mod codecs;
pub(crate) mod goal;
pub(crate) mod holes;
pub(crate) mod memory;
pub(crate) mod partition;
pub(crate) mod resume;
pub(crate) mod sender;
#[cfg(test)]
mod simulation;
pub(crate) mod tail;
pub(crate) mod writer;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use kafka08_client::TopicPartition;
use kafka08_protocol::RecordBatch;
use tokio::time::Instant;

use self::batch::TopicRules;
use crate::target::{PartitionEnd, TargetError, TopicId};
use crate::topics::TimeRules;
use crate::{CopyError, Refusal};

/// One partition of the target.
#[async_trait]
pub(crate) trait TargetPartition: Send + Sync {
    fn partition(&self) -> &TopicPartition;

    /// The id that its topic had at most `max_age` ago, if the topic existed.
    async fn topic_id(&self, max_age: Duration) -> Result<Option<TopicId>, CopyError>;

    /// For how long a quota forbids the next append.
    fn write_delay(&self) -> Option<Duration>;

    /// The high watermark.
    async fn end(&self) -> Result<i64, CopyError>;

    /// Whether the leader's log has `offset`, which it can have above the high watermark.
    async fn log_reaches(&self, offset: i64) -> Result<bool, CopyError>;

    /// What lies just below the high watermark.
    async fn last_record(&self) -> Result<PartitionEnd, CopyError>;

    /// Makes one attempt, and only while `permit` is valid.
    async fn append(&self, batch: RecordBatch, permit: Permit) -> Result<Reply, Interruption>;

    async fn delete_before(&self, offset: i64) -> Result<(), CopyError>;
}

/// Creates and adjusts the target's topics.
pub(crate) trait TargetTopics {
    /// Makes sure that the target has `partition`, and says what its topic takes.
    async fn prepare(&self, partition: &TopicPartition) -> Result<TopicRules, CopyError>;

    /// Raises the topic's retention if it would soon delete a record of the time `millis`.
    async fn keep_since(&self, topic: &str, millis: i64) -> Result<TimeRules, CopyError>;
}

/// The broker's answer to an append.
#[derive(Clone, Debug)]
pub(crate) enum Reply {
    /// The batch was appended at this offset.
    Appended(i64),
    /// The broker may only have recognised the sequence numbers of a batch that it has. It does not
    /// compare the records.
    PerhapsRepeated,
    /// Nothing was appended, because the batch is too large.
    TooLarge(TargetError),
    /// Nothing was appended, because the sequence number does not follow the producer's last.
    OutOfSequence,
    /// Nothing was sent, because a quota forbids it for now.
    Throttled,
}

/// Says whether a partition is certainly still this member's.
pub(crate) type IsOwner = Arc<dyn Fn() -> bool + Send + Sync>;

/// The condition under which a request may still be sent. It is checked at the last moment, so that
/// a process which was frozen does not send what it had prepared before.
#[derive(Clone)]
pub(crate) struct Permit {
    until: Instant,
    is_owner: IsOwner,
}

/// Why a copy does not go on from where it stood.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Interruption {
    /// What it knew is out of date, for this reason. It starts over from what the target holds.
    #[error("{0}")]
    Outdated(String),
    /// The broker rejected the sequence number of a batch for this offset.
    #[error("the target does not take a batch at offset {0}")]
    OutOfSequence(i64),
    #[error("{0}")]
    Failed(#[source] CopyError),
}

/// Decides whether to start over after an [`Interruption`].
#[derive(Debug)]
pub(crate) struct Restarts {
    /// For how long a batch may be out of sequence. It is so while an earlier writer's batch waits
    /// for the followers, which a broker gives up on well within this time.
    patience: Duration,
    /// The offset at which batches are being rejected, since when, and how many.
    rejected: Option<(i64, Instant, u32)>,
}

impl Restarts {
    const MIN_REJECTIONS: u32 = 5;

    pub(crate) fn new(socket_timeout: Duration) -> Self {
        Self { patience: socket_timeout.saturating_mul(2), rejected: None }
    }

    /// `interruption` itself if starting over may help, and otherwise the error that ends the copy.
    pub(crate) fn allow(
        &mut self,
        partition: &TopicPartition,
        interruption: Interruption,
    ) -> Result<Interruption, CopyError> {
        let earlier = self.rejected.take();
        match interruption {
            Interruption::Failed(error) if !error.is_retriable() => return Err(error),
            Interruption::OutOfSequence(end) => {
                let (_, since, count) =
                    earlier.filter(|(at, ..)| *at == end).unwrap_or((end, Instant::now(), 0));
                if count >= Self::MIN_REJECTIONS && since.elapsed() > self.patience {
                    return Err(Refusal::OutOfSequence { end }.of(partition));
                }
                self.rejected = Some((end, since, count + 1));
            }
            _ => {}
        }
        Ok(interruption)
    }
}

impl Permit {
    pub(crate) fn is_valid(&self) -> bool {
        Instant::now() < self.until && (self.is_owner)()
    }
}

impl Interruption {
    pub(crate) fn outdated(reason: impl ToString) -> Self {
        Self::Outdated(reason.to_string())
    }
}

impl<E: Into<CopyError>> From<E> for Interruption {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}
