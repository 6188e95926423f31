//! Appends the records that reached the source after the cut-over, behind the new producers' records.
//!
//! Other producers write in between, so a sequence number cannot be the offset. Late records have a
//! producer id of their own, whose sequence numbers count only them. A mirror that had not heard of the
//! cut-over may have copied some too. The search finds both kinds.

use futures::TryStreamExt;
use kafka08_protocol::{Codec, OwnedHeaders, ProducerSequence, RecordBatchBuilder, Timestamp};

use super::sides::{Side, Sides};
use super::transfer::{RECORD_BYTES, Transfer};
use super::{Hindrance, Seal};
use crate::CopyError;
use crate::copy::tail::LATE_PRODUCER_ID;
use crate::header::headers_of_copy;

impl<S: Sides> Transfer<'_, S> {
    /// Gives the target every record below the source's offset `end`. Returns how many late records it
    /// has gained since its state was stored.
    pub(super) async fn take_late(&mut self, partition: i32, end: i64) -> Result<u64, CopyError> {
        let sides = self.sides;
        let (mut gained, mut is_settled) = (0, false);
        self.find_last_repeats(partition).await?;
        loop {
            let late_to = self.seal(partition).late_to;
            let start = self.held(Side::Source, partition, late_to).await?.start.min(end);
            gained += self.search(partition).await?;
            let seal = self.seal(partition).clone();
            if let Some(deleted) = seal.not_returned(seal.late_to..start).into_iter().next() {
                self.pass_deleted(Side::Source, partition, deleted)?;
            }
            let from = seal.late_to.max(start);
            let mut late = sides.rows_in(Side::Source, partition, seal.not_returned(from..end));
            let (mut batch, mut headers) = (RecordBatchBuilder::new(), OwnedHeaders::new());
            self.seal(partition).late_to = from;
            let mut next = late.try_next().await?;
            if next.is_none() {
                self.seal(partition).late_to = from.max(end);
                return Ok(gained);
            } else if !std::mem::replace(&mut is_settled, true) {
                sides.settle(Side::Target, partition, self.unsettled_since).await?;
                continue;
            }
            let fits = |batch: &RecordBatchBuilder, len| {
                batch.is_empty() || batch.len() + len + RECORD_BYTES <= self.batch_bytes
            };
            while let Some(row) = next.filter(|it| fits(&batch, it.message().payload_len())) {
                let mut copy = row.message();
                headers_of_copy(&copy, &mut headers);
                let time = copy
                    .timestamp
                    .filter(|_| !self.choices.drops_times)
                    .unwrap_or_else(Timestamp::now);
                (copy.timestamp, copy.headers) = (Some(time), headers.view());
                batch.push(&copy)?;
                next = late.try_next().await?;
            }
            drop(late);
            let producer = ProducerSequence {
                producer_id: LATE_PRODUCER_ID,
                epoch: 0,
                base_sequence: seal.sequence,
            };
            let count = batch.record_count();
            let outcome =
                sides.append_to_target(partition, batch.finish(Codec::None, Some(producer))?).await;
            self.after_sending((Side::Target, partition), count, outcome).await?;
            self.store_if_due().await?;
        }
    }

    /// Reads what the target has gained since the last search, and compares each copy of a late record
    /// with the source's next one. Returns how many it has found.
    pub(super) async fn search(&mut self, partition: i32) -> Result<u64, CopyError> {
        let (sides, mut seal) = (self.sides, self.seal(partition).clone());
        // In this order, the source has the original of every copy that is read.
        let on_target = self.held(Side::Target, partition, seal.searched_to).await?;
        let on_source = sides.held(Side::Source, partition).await?;
        let mut rows = sides.rows(
            Side::Target,
            partition,
            seal.searched_to.max(on_target.start)..on_target.end,
        );
        let unread = seal.not_returned(seal.late_to.max(on_source.start)..on_source.end);
        let (mut originals, mut original, mut found) =
            (sides.rows_in(Side::Source, partition, unread), None, 0);
        while let Some(row) = rows.try_next().await? {
            let Some((offset, writer)) = row.copy_of else {
                seal.first_new =
                    seal.first_new.or((row.offset >= seal.returned_to()).then_some(row.offset));
                continue;
            };
            if writer.producer_id == LATE_PRODUCER_ID {
                seal.sequence = writer.advanced(1).base_sequence;
            }
            seal.late_end = row.offset + 1;
            if offset < seal.late_to {
                seal.late_repeats += 1;
                continue;
            }
            if original.is_none() {
                original = originals.try_next().await?;
            }
            // If the source's next record is a later one, the source has removed this one since.
            if let Some(it) = original.take_if(|it| it.offset <= offset)
                && (it.offset < offset || !it.has_contents_of(&row))
            {
                return Err(self.hindered(Hindrance::WrongCopy { partition, offset: row.offset }));
            }
            (seal.late_to, found) = (offset + 1, found + 1);
            self.note_progress();
        }
        *self.seal(partition) = Seal { searched_to: on_target.end, ..seal };
        Ok(found)
    }
}
