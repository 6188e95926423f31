//! Finds the leader of a cursor's partition, retrying after errors, and passes the cursor to that
//! broker's worker.

use std::sync::Arc;
use std::time::Duration;

use kafka08_protocol::ErrorCode;

use super::Shared;
use super::cursor::Cursor;
use crate::{Address, Error, Stall, TopicPartition};

impl Shared {
    pub(super) fn route(self: &Arc<Self>, mut cursor: Cursor, failure: Option<Error>) {
        let shared = self.clone();
        cursor.worker_share = None;
        cursor.is_new &= failure.is_none();
        cursor.tracker.note_asking(Duration::ZERO);
        self.spawn(async move {
            match shared.find_leader(&mut cursor, failure).await {
                Ok(Some(leader)) => shared.send_to_worker(cursor, leader),
                Ok(None) => {}
                Err(error) => cursor.fail(error),
            }
        });
    }

    /// Returns `None` if the cursor is finished before a leader is found.
    async fn find_leader(
        &self,
        cursor: &mut Cursor,
        mut failure: Option<Error>,
    ) -> Result<Option<Address>, Error> {
        while !cursor.is_finished() {
            failure = match failure {
                None => match self.leader_if_allowed(&cursor.partition).await {
                    Ok(leader) => return Ok(Some(leader)),
                    Err(error) => Some(error),
                },
                Some(Error::Partition { code: ErrorCode::OFFSET_OUT_OF_RANGE, .. }) => {
                    let policy = self.config.on_gap.unwrap_or_default();
                    let queue_slot = cursor.queue_slot().await;
                    let held = self.cluster.try_held_offsets(&cursor.partition).await;
                    held.and_then(|held| cursor.cross_gap(held, policy, queue_slot)).err()
                }
                Some(error) => {
                    self.pause_or_fail(cursor, error).await?;
                    None
                }
            };
        }
        Ok(None)
    }

    async fn leader_if_allowed(&self, partition: &TopicPartition) -> Result<Address, Error> {
        self.cluster.try_check_read(&partition.topic).await?;
        self.cluster.recent_metadata().await?.leader(partition)
    }

    async fn pause_or_fail(&self, cursor: &mut Cursor, error: Error) -> Result<(), Error> {
        let retry = &mut cursor.retry;
        let failing_for = retry.failing_for();
        if retry.is_exhausted() || self.cluster.is_fatal(&error, retry) {
            return Err(error);
        }
        cursor.tracker.note_fault(Stall::Retrying, &error);
        if self.warnings.lock().is_due(failing_for) {
            let error = &error as &dyn std::error::Error;
            tracing::warn!(error, "{} is not being read, and will be retried", cursor.partition);
        } else {
            tracing::debug!("retrying {}: {error}", cursor.partition);
        }
        retry.pause().await;
        Ok(())
    }
}
