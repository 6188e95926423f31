//! Returns the new producers' records to the source, and finds the groups' places among them.
//!
//! Kafka 0.8 has no idempotence, so a returned record is known only by its key and value, and by its
//! place in the order. Whatever else is found among them is a late record, or else a repeat.

use std::collections::{HashSet, VecDeque};
use std::ops::Range;

use futures::TryStreamExt;
use futures::stream::BoxStream;
use kafka08_client::Fingerprint;
use kafka08_protocol::OwnedHeaders;

use super::seal::Returned;
use super::sides::{Row, Side, Sides};
use super::transfer::{RECORD_BYTES, Transfer};
use super::{Hindrance, Seal};
use crate::{CopyError, Obstacle};

/// A repeat is recognised among at least this many records that were returned before it.
const RECENT_RECORDS: usize = 1 << 16;

/// The new producers' records that are yet to be found on the source.
struct Unreturned<'a> {
    rest: BoxStream<'a, Result<Row, CopyError>>,
    queue: VecDeque<Row>,
    /// The hashes of those that were found most recently, and of those before them.
    recent: [HashSet<u64>; 2],
}

impl<S: Sides> Transfer<'_, S> {
    /// The target's offsets below `end` that may have records to return.
    pub(super) async fn unreturned(
        &mut self,
        partition: i32,
        end: i64,
    ) -> Result<Range<i64>, CopyError> {
        let from = self.seal(partition).returned_to();
        let start = self.held(Side::Target, partition, from).await?.start;
        if start > from {
            self.pass_deleted(Side::Target, partition, from..start)?;
        }
        Ok(from.max(start)..end)
    }

    /// Whether any of those offsets has no record, as after compaction.
    pub(super) async fn has_emptied(
        &mut self,
        partition: i32,
        end: i64,
    ) -> Result<bool, CopyError> {
        let offsets = self.unreturned(partition, end).await?;
        let rows = self.sides.rows(Side::Target, partition, offsets.clone());
        let count = rows.try_fold(0, |count, _| std::future::ready(Ok(count + 1))).await?;
        Ok(count < offsets.end - offsets.start)
    }

    /// Fails if a record that is to be returned has headers.
    pub(super) async fn check_no_headers(
        &mut self,
        partition: i32,
        end: i64,
    ) -> Result<(), CopyError> {
        let mut rows =
            self.sides.rows(Side::Target, partition, self.unreturned(partition, end).await?);
        while let Some(Row { offset, headers, copy_of, .. }) = rows.try_next().await? {
            if copy_of.is_none() && !headers.view().is_empty() {
                return Err(self.hindered(Hindrance::Headers { partition, offset }));
            }
        }
        Ok(())
    }

    /// Notes from where on the source may get returned records. It must be stored before any is sent.
    pub(super) async fn prepare_return(&mut self, partition: i32) -> Result<(), CopyError> {
        self.search(partition).await?;
        self.find_last_repeats(partition).await?;
        let seal = self.seal(partition).clone();
        if seal.returning_from.is_none()
            && (seal.first_new.is_some()
                || self.sides.held(Side::Target, partition).await?.start > seal.returned_to())
        {
            let reached = seal.returned.last().map_or(0, |it| it.source.end).max(seal.late_to);
            self.seal(partition).returning_from =
                Some(self.held(Side::Source, partition, reached).await?.end);
        }
        Ok(())
    }

    /// A request that was delayed can land after its run has ended. So this looks for repeats of the
    /// last returned records directly behind those, if the fate of any request was unknown.
    pub(super) async fn find_last_repeats(&mut self, partition: i32) -> Result<(), CopyError> {
        let seal = self.seal(partition).clone();
        let Some(last) = seal
            .returned
            .last()
            .filter(|_| seal.has_unknown_requests && seal.returning_from.is_none())
        else {
            return Ok(());
        };
        let (held, end) = (self.sides.held(Side::Source, partition).await?, last.source.end);
        if held.end <= end || held.start > end || seal.late_to > end {
            return Ok(());
        }
        let first = seal.returned[0].source.start.max(end - RECENT_RECORDS as i64).max(held.start);
        let (mut rows, mut recent) =
            (self.sides.rows(Side::Source, partition, first..held.end), HashSet::new());
        while let Some(row) = rows.try_next().await? {
            if row.offset < end {
                recent.insert(hash(&row));
            } else if recent.contains(&hash(&row)) {
                self.seal(partition)
                    .note_returned(seal.returned_to()..seal.returned_to(), row.offset);
            } else {
                break;
            }
        }
        Ok(())
    }

    /// Gives the source every new record that the last search has found. Returns how many it has gained
    /// since the state was stored. With `is_resumed`, an earlier run may have sent some.
    pub(super) async fn give_back(
        &mut self,
        partition: i32,
        is_resumed: bool,
    ) -> Result<u64, CopyError> {
        let (sides, Seal { returning_from, searched_to, .. }) =
            (self.sides, self.seal(partition).clone());
        let Some(mut position) = returning_from else { return Ok(0) };
        let offsets = self.unreturned(partition, searched_to).await?;
        let rest = sides.rows(Side::Target, partition, offsets);
        let (mut new, mut gained) =
            (Unreturned { rest, queue: VecDeque::new(), recent: <_>::default() }, 0);
        if is_resumed {
            self.seal(partition).has_unknown_requests = true;
            sides.settle(Side::Source, partition, self.unsettled_since).await?;
            // A delayed request can repeat what an earlier run has returned.
            let start = sides
                .held(Side::Source, partition)
                .await?
                .start
                .max(position - RECENT_RECORDS as i64);
            let earlier = self
                .seal(partition)
                .returned
                .iter()
                .map(|it| it.source.start.max(start)..it.source.end)
                .collect();
            let hashes = sides.rows_in(Side::Source, partition, earlier).map_ok(|row| hash(&row));
            new.recent[1] = hashes.try_collect().await?;
        }
        // What `gained` must reach for the last batch that was acknowledged.
        let mut acknowledged = 0;
        loop {
            let held = self.held(Side::Source, partition, position).await?;
            if held.start > position {
                self.pass_deleted(Side::Source, partition, position..held.start)?;
            }
            let mut found = sides.rows(Side::Source, partition, position.max(held.start)..held.end);
            while let Some(row) = found.try_next().await? {
                new.fill(1).await?;
                if let Some(offset) = new.take_if_next(&row) {
                    self.seal(partition).note_returned(offset..offset + 1, row.offset);
                    gained += 1;
                    self.note_progress();
                } else if self.seal(partition).has_unknown_requests
                    && new.recent.iter().any(|it| it.contains(&hash(&row)))
                {
                    let seal = self.seal(partition);
                    seal.note_returned(seal.returned_to()..seal.returned_to(), row.offset);
                }
            }
            position = held.end;
            // A new leader can show an earlier end for a while.
            if gained < std::mem::take(&mut acknowledged) {
                self.seal(partition).has_unknown_requests = true;
                sides.settle(Side::Source, partition, tokio::time::Instant::now()).await?;
                continue;
            }
            let count = new.fill(self.batch_bytes).await?;
            if count == 0 {
                let seal = self.seal(partition);
                (seal.returning_from, seal.first_new) = (None, None);
                return Ok(gained);
            }
            self.seal(partition).returning_from = Some(position);
            self.store_if_due().await?;
            let batch = &mut new.queue.make_contiguous()[..count];
            for row in &mut *batch {
                row.timestamp = row.timestamp.filter(|_| !self.choices.drops_times);
                if self.choices.drops_headers {
                    row.headers = OwnedHeaders::new();
                }
            }
            let outcome = sides.append_to_source(partition, batch).await;
            self.seal(partition).has_unknown_requests |= outcome.is_err();
            acknowledged = if outcome.is_ok() { gained + count as u64 } else { 0 };
            self.after_sending((Side::Source, partition), count, outcome).await?;
        }
    }

    /// The source's offset for a group that is at `offset` of the target, which is above the cut-over.
    /// If the group is at `current` on the source and has read at least as much there, that stays.
    pub(super) async fn place_on_source(
        &self,
        partition: i32,
        offset: i64,
        current: Option<i64>,
    ) -> Result<Result<i64, Obstacle>, CopyError> {
        let seal = &self.state.partitions[partition as usize];
        let rows = |side, offsets| self.sides.rows(side, partition, offsets);
        // The source's offset after the last late record that it has read.
        let mut late_end = seal.source;
        let start = self.sides.held(Side::Target, partition).await?.start;
        if seal.late_end > 0 {
            let mut read = rows(Side::Target, seal.target.max(start)..offset.min(seal.late_end));
            while let Some(row) = read.try_next().await? {
                late_end = late_end.max(row.copy_of.map_or(0, |(original, _)| original + 1));
            }
        }
        // The same for returned records, and the offset of the first that it has not read.
        let (mut returned_end, mut first_unread) = (seal.source, None);
        for Returned { target, source } in &seal.returned {
            let unread = if target.end <= offset {
                0
            } else if target.start >= offset {
                source.end - source.start
            } else if target.end - target.start == source.end - source.start {
                target.end - offset
            } else {
                // If the target has removed some of these since, the group reads a few again.
                let mut rest = rows(Side::Target, target.start.max(start)..offset);
                let mut read = 0;
                while let Some(row) = rest.try_next().await? {
                    read += i64::from(row.copy_of.is_none());
                }
                source.end - source.start - read
            };
            if unread < source.end - source.start && first_unread.is_none() {
                returned_end = source.end - unread;
            }
            first_unread = first_unread.or((unread > 0).then_some(source.end - unread));
        }
        let place = late_end.max(returned_end);
        if let Some(current) = current.filter(|current| *current >= place) {
            return Ok(Ok(current));
        }
        let from = late_end
            .max(current.unwrap_or(0))
            .max(self.sides.held(Side::Source, partition).await?.start);
        let unread_late = self
            .sides
            .rows_in(Side::Source, partition, seal.not_returned(from..place))
            .try_next()
            .await?;
        let first_unread = first_unread.into_iter().chain(unread_late.map(|row| row.offset)).min();
        Ok(match first_unread.filter(|first| *first < place) {
            Some(first) => Err(Obstacle::NoWayBack { between: first..place }),
            None => Ok(place),
        })
    }
}

impl Seal {
    /// The record at the source's `offset` stands for the one at `on_target`, or for none.
    fn note_returned(&mut self, on_target: Range<i64>, offset: i64) {
        match self.returned.last_mut() {
            Some(last)
                if last.source.end == offset && last.target.is_empty() == on_target.is_empty() =>
            {
                (last.source.end, last.target.end) = (offset + 1, on_target.end);
            }
            _ => self.returned.push(Returned { target: on_target, source: offset..offset + 1 }),
        }
    }
}

impl Unreturned<'_> {
    /// Queues at least `bytes` of records, if there are that many, and returns how many make a batch.
    async fn fill(&mut self, bytes: usize) -> Result<usize, CopyError> {
        let (mut count, mut total) = (0, 0);
        loop {
            while self.queue.len() <= count {
                match self.rest.try_next().await? {
                    Some(row) => self.queue.extend(row.copy_of.is_none().then_some(row)),
                    None => return Ok(count),
                }
            }
            total += self.queue[count].message().payload_len() + RECORD_BYTES;
            if total > bytes {
                return Ok(count.max(1));
            }
            count += 1;
        }
    }

    /// If the source's `row` is the next record, this returns that one's offset on the target.
    fn take_if_next(&mut self, row: &Row) -> Option<i64> {
        self.queue.front().filter(|next| next.has_contents_of(row))?;
        if self.recent[0].len() == RECENT_RECORDS {
            self.recent = [HashSet::new(), std::mem::take(&mut self.recent[0])];
        }
        self.recent[0].insert(hash(row));
        self.queue.pop_front().map(|it| it.offset)
    }
}

fn hash(row: &Row) -> u64 {
    Fingerprint::of_parts(0, row.key.as_deref(), row.value.as_deref()).hash()
}
