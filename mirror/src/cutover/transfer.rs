//! What taking late records to the target and new ones back to the source have in common.
//!
//! Neither trusts an acknowledgement or a stored position alone. Each reads the destination from the
//! last stored position on, sends only what it does not find there, and reads that back too.

use std::ops::Range;
use std::time::Duration;

use kafka08_protocol::ErrorCode;
use tokio::time::Instant;

use super::sides::{Side, Sides};
use super::{CutOver, Hindrance, Seal};
use crate::CopyError;

/// A batch takes no further record once it has this size.
const BATCH_BYTES: usize = 256 << 10;
/// Counted for each record beside its key, value and headers.
pub(super) const RECORD_BYTES: usize = 64;
/// How many batches in a row may fail to show up.
const MAX_ATTEMPTS: u32 = 10;
/// How often progress is stored, which bounds what the next run has to read again.
const STORE_INTERVAL: Duration = Duration::from_secs(1);

/// The user's choices, and what the source can store.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Choices {
    pub(super) skips_gaps: bool,
    pub(super) drops_times: bool,
    pub(super) drops_headers: bool,
}

/// One run over one topic that is cut over.
pub(super) struct Transfer<'a, S> {
    pub(super) sides: &'a S,
    pub(super) topic: &'a str,
    pub(super) choices: Choices,
    pub(super) state: CutOver,
    stored: (CutOver, Instant),
    /// When the latest request was made whose fate is not known. At first that may be an earlier run's.
    pub(super) unsettled_since: Instant,
    pub(super) batch_bytes: usize,
    attempts: u32,
}

impl<'a, S: Sides> Transfer<'a, S> {
    /// `stored` is what the target has. It is empty for a topic that is about to be cut over.
    pub(super) fn new(sides: &'a S, topic: &'a str, choices: Choices, stored: CutOver) -> Self {
        let (state, now) = (stored.clone(), Instant::now());
        Self {
            sides,
            topic,
            choices,
            state,
            stored: (stored, now),
            unsettled_since: now,
            batch_bytes: BATCH_BYTES,
            attempts: 0,
        }
    }

    pub(super) fn seal(&mut self, partition: i32) -> &mut Seal {
        &mut self.state.partitions[partition as usize]
    }

    pub(super) async fn store(&mut self) -> Result<(), CopyError> {
        if self.state != self.stored.0 {
            self.sides.store(&self.state).await?;
            self.stored = (self.state.clone(), Instant::now());
        }
        Ok(())
    }

    pub(super) async fn store_if_due(&mut self) -> Result<(), CopyError> {
        if self.stored.1.elapsed() < STORE_INTERVAL { Ok(()) } else { self.store().await }
    }

    pub(super) fn hindered(&self, hindrance: Hindrance) -> CopyError {
        hindrance.of(self.topic)
    }

    /// The offsets that `side` holds. It fails if they end below `reached`.
    pub(super) async fn held(
        &self,
        side: Side,
        partition: i32,
        reached: i64,
    ) -> Result<Range<i64>, CopyError> {
        match self.sides.held(side, partition).await? {
            held if held.end >= reached => Ok(held),
            held => Err(self.hindered(Hindrance::Truncated {
                partition,
                side: side.name(),
                offset: held.end,
            })),
        }
    }

    /// Fails, unless that is accepted, because `side` has deleted `offsets` before they were taken.
    pub(super) fn pass_deleted(
        &self,
        side: Side,
        partition: i32,
        offsets: Range<i64>,
    ) -> Result<(), CopyError> {
        let deleted = self.hindered(Hindrance::Deleted { partition, side: side.name(), offsets });
        if !self.choices.skips_gaps {
            return Err(deleted);
        }
        tracing::warn!("{deleted}");
        Ok(())
    }

    /// Some of what was sent has been read back.
    pub(super) fn note_progress(&mut self) {
        self.attempts = 0;
    }

    /// Takes the `outcome` of sending `count` records. If this succeeds, read back and go on.
    pub(super) async fn after_sending(
        &mut self,
        (side, partition): (Side, i32),
        count: usize,
        outcome: Result<(), CopyError>,
    ) -> Result<(), CopyError> {
        let code = match &outcome {
            Err(CopyError::Target(error)) => error.code(),
            Err(CopyError::Source(kafka08_consumer::Error::Client(error))) => error.code(),
            _ => None,
        };
        let is_too_large = matches!(
            code,
            Some(ErrorCode::MESSAGE_SIZE_TOO_LARGE | ErrorCode::MESSAGE_SET_SIZE_TOO_LARGE)
        );
        if is_too_large && count > 1 {
            self.batch_bytes /= 2;
            return Ok(());
        }
        self.attempts += 1;
        let may_retry = |error: &CopyError| {
            error.is_retriable() || code == Some(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER)
        };
        match outcome {
            Ok(()) if self.attempts <= MAX_ATTEMPTS => Ok(()),
            Ok(()) => Err(self.hindered(Hindrance::NotWritten { partition, side: side.name() })),
            Err(error) if may_retry(&error) && self.attempts <= MAX_ATTEMPTS => {
                self.unsettled_since = Instant::now();
                self.sides.settle(side, partition, self.unsettled_since).await
            }
            Err(error) => Err(error),
        }
    }
}
