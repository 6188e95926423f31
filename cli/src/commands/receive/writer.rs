//! Writing batches to files, until the drain ends or a signal comes.

use std::sync::Arc;

use kafka08::Stall;
use kafka08::receiver::archive::{FileSink, Written};
use kafka08::receiver::{Batch, Error, Receiver, ReceiverKind, Sink};
use kafka08_client::shutdown;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::leftovers::{Left, Losses};
use crate::failure::{Failure, Outcome};

/// The files, with a record of what was written and of what was skipped.
pub(super) struct Output {
    pub(super) files: FileSink,
    pub(super) losses: Losses,
    pub(super) written: Written,
    /// Whether a stop writes out what has been received even without a log, where the next run
    /// would otherwise fetch it again.
    pub(super) finishes_open_file: bool,
}

/// Why writing ended early.
#[derive(derive_more::From)]
pub(super) enum WriteError {
    #[from]
    Receiver(Error),
    Output(Failure),
}

impl Sink for Output {
    type Output = ();
    type Error = WriteError;

    async fn write_batch(&mut self, batch: Arc<Batch>) -> Result<(), WriteError> {
        // Before the acknowledgement, which lets the group's offset pass the skipped records.
        self.losses.add(batch.skipped().cloned().collect()).map_err(WriteError::Output)?;
        let written = self.files.write_batch(batch).await;
        self.written.add(written.map_err(|error| WriteError::Output(error.into()))?);
        Ok(())
    }
}

impl Output {
    /// Writes the receiver's batches until they end, or until shortly after `stop` is cancelled. It
    /// fails if the log may then hold committed records that no file has.
    pub(super) async fn write_from(
        &mut self,
        receiver: &mut Receiver,
        stop: &CancellationToken,
    ) -> Outcome {
        let has_log = receiver.kind() == ReceiverKind::ReliableKafkaReceiver;
        let time =
            if has_log { shutdown::PROGRAM_EMPTY_LOG } else { shutdown::PROGRAM_FINISH_OUTPUT };
        let outcome = tokio::select! {
            outcome = self.write_all(receiver, stop) => Some(outcome),
            () = async { stop.cancelled().await; sleep(time).await } => None,
        };
        match outcome {
            // The caller names the missing records, together with those of earlier runs.
            Some(Ok(()) | Err(WriteError::Receiver(Error::RecordsMissing { .. }))) => Ok(()),
            Some(Err(WriteError::Receiver(error))) => Err(error.into()),
            Some(Err(WriteError::Output(failure))) => Err(failure),
            None => {
                // If all is written, it is only the group that is slow to leave.
                let has_ended = receiver.monitor().status().stall == Some(Stall::Stopped);
                let is_empty = has_ended && receiver.unacknowledged_records() == 0;
                if has_log && !is_empty { Err(Left::out_of_time()) } else { Ok(()) }
            }
        }
    }

    async fn write_all(
        &mut self,
        receiver: &mut Receiver,
        stop: &CancellationToken,
    ) -> Result<(), WriteError> {
        receiver.write_to(self, stop.cancelled()).await?;
        if self.finishes_open_file && receiver.kind() == ReceiverKind::KafkaReceiver {
            receiver.wind_down();
            receiver.write_to(self, std::future::pending()).await?;
        }
        Ok(())
    }
}
