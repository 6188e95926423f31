use std::fmt;
use std::ops::Range;

use kafka08_client::TopicPartition;

use crate::{Shortfall, Skip};

/// A way in which a partition of the target is not a copy of the source's.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// The partition.
    pub partition: TopicPartition,
    /// What is wrong.
    pub kind: FindingKind,
}

/// What a [`Finding`] is about.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FindingKind {
    /// The source has records in these offsets that the target lacks.
    Missing(Range<i64>),
    /// The target lacks records in these offsets of the source, with too many keys to check that
    /// compaction explains them.
    Unproven(Range<i64>),
    /// Neither cluster has these offsets of the source, which should have been copied.
    Lost(Range<i64>),
    /// The source's records at these offsets have another key or value on the target.
    Changed(Range<i64>),
    /// The records at these offsets of the target have no source's offset in their header.
    Added(Range<i64>),
    /// The records at these offsets of the target are copies that come twice or out of order.
    Repeated(Range<i64>),
    /// The records at these offsets of the target are copies from past the source's end.
    PastEnd(Range<i64>),
    /// The target had records at these offsets of its own when it was read, and has lost them since.
    Cut(Range<i64>),
    /// The source has lost these offsets after they were copied.
    Truncated(Range<i64>),
    /// These offsets of the source are corrupt, and were not checked.
    Unreadable(Range<i64>),
    /// The mirror was told to skip records, and has remembered that.
    Skipped(Skip),
    /// The target has no such partition.
    NotOnTarget,
    /// The source has no such partition.
    NotOnSource,
    /// The target's topic will remove records that the source keeps. It is reported for partition 0.
    KeepsLess(Shortfall),
}

impl FindingKind {
    /// Widens it by `next`, if that is of the same kind and follows at once.
    pub(super) fn absorb(&mut self, next: &Self) -> bool {
        use FindingKind::{Added, Changed, Missing, PastEnd, Repeated};
        match (self, next) {
            (Changed(offsets), Changed(next))
            | (Missing(offsets), Missing(next))
            | (Added(offsets), Added(next))
            | (Repeated(offsets), Repeated(next))
            | (PastEnd(offsets), PastEnd(next))
                if offsets.end == next.start =>
            {
                offsets.end = next.end;
                true
            }
            _ => false,
        }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use FindingKind::*;
        let partition = &self.partition;
        let (name, side, offsets, what) = match &self.kind {
            Missing(offsets) => ("missing", "source", offsets, "not on the target"),
            Unproven(offsets) => {
                ("unproven", "source", offsets, "too many keys to check the target's compaction")
            }
            Lost(offsets) => ("lost", "source", offsets, "on neither cluster"),
            Changed(offsets) => {
                ("changed", "source", offsets, "another key or value on the target")
            }
            Added(offsets) => ("added", "target", offsets, "written by another producer"),
            Repeated(offsets) => ("added", "target", offsets, "copied twice or out of order"),
            PastEnd(offsets) => ("added", "target", offsets, "copied from past the source's end"),
            Cut(offsets) => ("missing", "target", offsets, "truncated while this was running"),
            Truncated(offsets) => {
                ("changed", "source", offsets, "truncated after they were copied")
            }
            Unreadable(offsets) => ("corrupt", "source", offsets, "not checked"),
            Skipped(skip) => return write!(f, "{partition}: missing: the mirror {skip}"),
            NotOnTarget => {
                return write!(f, "{partition}: missing: the target has no such partition");
            }
            KeepsLess(shortfall) => {
                let topic = &partition.topic;
                return write!(
                    f,
                    "{topic}: retention: the target keeps less than the source: {shortfall}"
                );
            }
            NotOnSource => {
                return write!(f, "{partition}: added: the source has no such partition");
            }
        };
        match (offsets.start, offsets.end - 1) {
            (first, last) if first == last => {
                write!(f, "{partition}: {name}: the {side}'s offset {first}: {what}")
            }
            (first, last) => {
                write!(f, "{partition}: {name}: the {side}'s offsets {first} to {last}: {what}")
            }
        }
    }
}
