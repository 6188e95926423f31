//! Reading what a target partition has already, in step with the records that are being loaded.

use std::collections::VecDeque;

use kafka08_client::verify::Extras;
use kafka08_client::{Fingerprint, TopicPartition};

use crate::target::Target;
use crate::target_records::{TargetRecord, read_chunk};
use crate::uncopied::Emptied;
use crate::{CopyError, Refusal};

const FETCH_BYTES: usize = 256 << 10;

/// A position in a target partition, and the fingerprints of the next few records.
#[derive(Debug, Default)]
pub(super) struct PresentRecords {
    /// Each with its offset on the target.
    ahead: VecDeque<(i64, Fingerprint, Extras)>,
    /// The target's offset after the last record or emptied offset that was passed.
    passed: i64,
    /// The emptied offsets since the last record that have yet to explain an absent one.
    emptied: Emptied,
    /// The target's offset from which the next fetch reads.
    unread: i64,
    /// Whether the last fetch found nothing more below the end.
    is_exhausted: bool,
}

/// What the target has of a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Presence {
    /// The same key and value, with this time and these headers.
    Same(Extras),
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
        while let Some(&(offset, record, extras)) = self.ahead.front() {
            if record.offset() > wanted.offset() {
                return self.absence_before(offset);
            }
            self.ahead.pop_front();
            (self.passed, self.emptied) = (offset + 1, Emptied::default());
            if record.offset() == wanted.offset() {
                return if record == wanted { Presence::Same(extras) } else { Presence::Missing };
            }
        }
        match std::mem::take(&mut self.is_exhausted) {
            true => self.absence_before(self.unread),
            false => Presence::Unread,
        }
    }

    /// The target's offset of the record that was just found.
    pub(super) fn target_offset(&self) -> i64 {
        self.passed - 1
    }

    /// Judges a record whose copy would be just below the target's `offset`.
    fn absence_before(&mut self, offset: i64) -> Presence {
        self.emptied = self.emptied.and(self.passed..offset);
        self.passed = self.passed.max(offset);
        if self.emptied.explain(1) { Presence::PerhapsRemoved } else { Presence::Missing }
    }

    /// Fetches the next records below `end`.
    pub(super) async fn read_on(
        &mut self,
        target: &Target,
        partition: &TopicPartition,
        end: i64,
    ) -> Result<(), CopyError> {
        let from = self.unread.max(target.held_offsets(partition).await?.start);
        if from >= end {
            (self.unread, self.is_exhausted) = (from, true);
            return Ok(());
        }
        let chunk = read_chunk(target, partition, from..end, FETCH_BYTES).await?;
        for TargetRecord { offset, copy, extras, .. } in chunk.records {
            let other_writer = || Refusal::OtherWriter { offset }.of(partition);
            self.ahead.push_back((offset, copy.ok_or_else(other_writer)?, extras));
        }
        self.unread = chunk.offsets.end;
        Ok(())
    }
}
