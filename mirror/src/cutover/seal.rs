//! What the target's state topic records of a cut-over. `docs/formats.md` describes it.

use std::ops::Range;

use kafka08_client::TopicPartition;
use serde::{Deserialize, Serialize};

use super::Hindrance;
use crate::CopyError;
use crate::clusters::Clusters;
use crate::source_records::SourceRecords;

/// A topic whose new records go to the target.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) struct CutOver {
    /// Whether it has been taken back since, so that they go to the source again.
    pub(crate) is_back: bool,
    /// When it was cut over, in milliseconds since the epoch. No new record of the target is older.
    pub(crate) at: i64,
    /// By number.
    pub(crate) partitions: Vec<Seal>,
}

/// Where one partition was cut over, and what has crossed in either direction since.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) struct Seal {
    /// The two ends at the cut-over. Below them the target is a verified copy of the source.
    pub(crate) source: i64,
    pub(crate) target: i64,
    /// Below this offset of the source, every record is on the target.
    pub(crate) late_to: i64,
    /// The target's offset up to which it has been searched for copies of late records. The next
    /// three fields describe what lies below it.
    pub(crate) searched_to: i64,
    /// The target's offset after the last such copy, or 0.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) late_end: i64,
    /// The sequence number for the next such copy.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) sequence: i32,
    /// The target's offset of the first record of a new producer that has not been returned.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) first_new: Option<i64>,
    /// How many late records the target has twice.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) late_repeats: u64,
    /// In order on both sides.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) returned: Vec<Returned>,
    /// Whether a request of a cut-back has failed or was cut off, and so may yet be appended.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) has_unknown_requests: bool,
    /// While a cut-back is under way: the source's offset from which records may be returned ones.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) returning_from: Option<i64>,
}

/// The new producers' records at the target's offsets are, one for one, those at the source's. With
/// no offsets on the target, the source's are repeats of earlier ones.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) struct Returned {
    pub(crate) target: Range<i64>,
    pub(crate) source: Range<i64>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl CutOver {
    /// Fails if a partition of either side, given the offsets that each holds, ends lower than it did.
    pub(crate) fn check_ends(
        &self,
        on_source: &[Range<i64>],
        on_target: &[Range<i64>],
    ) -> Result<(), Hindrance> {
        for (partition, seal) in (0..).zip(&self.partitions) {
            let reached = seal.returned.last().map_or(0, |it| it.source.end).max(seal.late_to);
            for (side, held, reached) in
                [("source", on_source, reached), ("target", on_target, seal.searched_to)]
            {
                let offset = held.get(partition as usize).map_or(0, |held| held.end);
                if offset < reached {
                    return Err(Hindrance::Truncated { partition, side, offset });
                }
            }
        }
        Ok(())
    }

    /// Whether its offsets are in an order that a cut-over can have written.
    pub(crate) fn is_valid(&self) -> bool {
        self.partitions.iter().all(|seal| {
            let ends = |side: fn(&Returned) -> &Range<i64>| {
                seal.returned.iter().map(side).flat_map(|it| [it.start, it.end])
            };
            [0, seal.source, seal.late_to, i64::MAX - 1].is_sorted()
                && [0, seal.target, seal.searched_to, i64::MAX - 1].is_sorted()
                && [seal.source]
                    .into_iter()
                    .chain(ends(|it| &it.source))
                    .chain(seal.returning_from)
                    .is_sorted()
                && [seal.target].into_iter().chain(ends(|it| &it.target)).is_sorted()
        })
    }
}

impl Seal {
    pub(crate) fn at(source: i64, target: i64) -> Self {
        Self { source, target, late_to: source, searched_to: target, ..Self::default() }
    }

    /// The target's offset after the last record that was returned.
    pub(crate) fn returned_to(&self) -> i64 {
        self.returned.last().map_or(self.target, |it| it.target.end)
    }

    /// The parts of the source's `offsets` that hold no returned records.
    pub(crate) fn not_returned(&self, offsets: Range<i64>) -> Vec<Range<i64>> {
        let (mut parts, mut start) = (Vec::new(), offsets.start);
        for Returned { source, .. } in &self.returned {
            parts.push(start..source.start.min(offsets.end));
            start = start.max(source.end);
        }
        parts.push(start..offsets.end);
        parts.retain(|part| !part.is_empty());
        parts
    }

    /// How many offsets below the source's `end` may hold late records that the target lacks.
    pub(crate) fn late_offsets(&self, end: i64) -> u64 {
        self.not_returned(self.late_to..end).iter().map(|it| it.end.abs_diff(it.start)).sum()
    }

    /// The first such offset among those that the source has `held`, unless none has a record.
    pub(crate) async fn first_late(
        &self,
        clusters: &impl Clusters,
        partition: &TopicPartition,
        held: &Range<i64>,
    ) -> Result<Option<i64>, CopyError> {
        for offsets in self.not_returned(self.late_to..held.end) {
            if offsets.start < held.start {
                return Ok(Some(offsets.start));
            }
            let mut records = clusters.source_records(partition, offsets.clone());
            if let Some(first) = records.first_from(offsets.start).await? {
                return Ok(Some(first.offset()));
            }
        }
        Ok(None)
    }

    /// The target's offset for a group that has read the source up to `late_to`, if it has read all
    /// that lies before some offset there, and nothing behind that.
    pub(crate) fn place_after_late(&self) -> Option<i64> {
        let place = self.late_end.max(self.returned_to());
        self.first_new.is_none_or(|first| first >= place).then_some(place)
    }

    /// How many records either side has twice.
    pub(crate) fn repeats(&self) -> u64 {
        let repeats = self.returned.iter().filter(|it| it.target.is_empty());
        repeats.map(|it| it.source.end.abs_diff(it.source.start)).sum::<u64>() + self.late_repeats
    }
}
