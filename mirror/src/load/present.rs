//! Reading what a target partition has already, in step with the records that are being loaded.

use std::collections::VecDeque;

use kafka08_client::{Fingerprint, TopicPartition};

use crate::Refusal;
use crate::copy::Interruption;
use crate::header::source_offset;
use crate::target::Target;

const FETCH_BYTES: usize = 256 << 10;

/// A position in a target partition, and the fingerprints of the next few records.
#[derive(Debug, Default)]
pub(super) struct PresentRecords {
    /// Each with its offset on the target.
    ahead: VecDeque<(i64, Fingerprint)>,
    /// The target's offset after the last record that was passed.
    passed: i64,
    /// The target's offset from which the next fetch reads.
    unread: i64,
    /// Whether the last fetch found nothing more below the end.
    is_exhausted: bool,
}

/// What the target has of a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Presence {
    Same,
    /// It has another record from that offset, or certainly never had one.
    Missing,
    /// It has none, but has removed records at the place where it would be.
    PerhapsRemoved,
    /// More must be read to tell.
    Unread,
}

impl PresentRecords {
    pub(super) fn from_offset(offset: i64) -> Self {
        Self { passed: offset, unread: offset, ..Self::default() }
    }

    /// Looks for `wanted`, whose offset must be above that of the record looked for before.
    pub(super) fn find(&mut self, wanted: Fingerprint) -> Presence {
        while let Some(&(place, record)) = self.ahead.front() {
            if record.offset() > wanted.offset() {
                return self.absence_before(place);
            }
            self.ahead.pop_front();
            self.passed = place + 1;
            if record.offset() == wanted.offset() {
                return if record == wanted { Presence::Same } else { Presence::Missing };
            }
        }
        match std::mem::take(&mut self.is_exhausted) {
            true => self.absence_before(self.unread),
            false => Presence::Unread,
        }
    }

    /// The target's offset of the record that was just found.
    pub(super) fn place(&self) -> i64 {
        self.passed - 1
    }

    /// Each offset that the target has removed below `place` can explain one absent record.
    fn absence_before(&mut self, place: i64) -> Presence {
        if self.passed >= place {
            return Presence::Missing;
        }
        self.passed += 1;
        Presence::PerhapsRemoved
    }

    /// Fetches the next records below `end`.
    pub(super) async fn read_on(
        &mut self,
        target: &Target,
        partition: &TopicPartition,
        end: i64,
    ) -> Result<(), Interruption> {
        let from = self.unread.max(target.held_offsets(partition).await?.start);
        if from >= end {
            (self.unread, self.is_exhausted) = (from, true);
            return Ok(());
        }
        self.unread = from;
        for batch in target.fetch(partition, from, FETCH_BYTES).await?.batches() {
            let batch = batch?;
            for record in batch.records().filter(|record| record.offset >= from) {
                let Some(offset) = source_offset(&record) else {
                    let other = Refusal::OtherWriter { offset: record.offset };
                    return Err(Interruption::refused(partition, other));
                };
                let fingerprint = Fingerprint::of_parts(offset, record.key, record.value);
                self.ahead.push_back((record.offset, fingerprint));
            }
            self.unread = self.unread.max(batch.offsets.end);
        }
        match self.unread > from {
            true => Ok(()),
            false => Err(Interruption::outdated("the target sent none of the records that it has")),
        }
    }
}
