//! What verifying finds.

use std::fmt;
use std::ops::Range;

use kafka08_client::TopicPartition;

/// Offsets at which the files and the cluster do not agree.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// The partition.
    pub partition: TopicPartition,
    /// In a compacted topic, these may include offsets that compaction removed.
    pub offsets: Range<i64>,
    /// What is the matter with them.
    pub kind: FindingKind,
}

/// What a [`Finding`] is about. All but a repeat leave the files incomplete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FindingKind {
    /// The files lack records that the cluster has.
    Hole,
    /// The files lack records that the cluster has deleted.
    Lost,
    /// The files lack records of which the broker's copy is corrupt.
    Corrupt,
    /// The files have these more than once.
    Repeat,
    /// A key or a value in the files is not the cluster's.
    Different,
    /// The files have offsets that the partition has not reached.
    PastTheEnd,
    /// A log has recorded that the partition was truncated below these offsets, and the files have
    /// not been [reconciled](crate::Reconciler) with the cluster since.
    Truncated,
    /// The records are in no file, and the cluster lost them in a truncation or with their topic.
    /// The offsets may belong to other records by now.
    Replaced,
}

/// The counts for one partition.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tally {
    /// The offsets that were checked, up to the end of the partition.
    pub offsets: Range<i64>,
    /// The records in the files, each counted once.
    pub records: u64,
    /// The offsets that are in no file because compaction removed them, which is no loss.
    pub compacted: u64,
    /// The offsets that are in no file for any other cause.
    pub missing: u64,
    /// The lines that repeat an offset.
    pub repeats: u64,
    /// The lines that differ from the cluster's record, or lie past the partition's end.
    pub different: u64,
    /// The lines whose contents could not be compared, since the cluster no longer has the record.
    pub uncompared: u64,
    /// The records in the files that the cluster lost in a truncation. They are not among `records`.
    pub superseded: u64,
    /// The truncations that a log has recorded, and that have not been reconciled.
    pub truncations: u64,
    /// Whether the cluster has no such topic any more, so that only the logs say what it held.
    pub is_deleted: bool,
}

impl Tally {
    /// Whether the files have every record of the partition, and none that is wrong.
    pub fn is_complete(&self) -> bool {
        self.missing == 0 && self.different == 0 && self.truncations == 0
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { partition, offsets: Range { start, end }, kind } = self;
        let (name, meaning) = match kind {
            FindingKind::Hole => ("hole", "on the cluster, and in no file"),
            FindingKind::Lost => ("loss", "in no file, and deleted from the cluster"),
            FindingKind::Corrupt => ("loss", "in no file, and corrupt on the cluster"),
            FindingKind::Repeat => ("repeat", "in the files more than once"),
            FindingKind::Different => ("difference", "the cluster has another key or value"),
            FindingKind::PastTheEnd => ("difference", "in the files, but past the partition's end"),
            FindingKind::Truncated => {
                ("truncation", "the cluster lost records after they were read")
            }
            FindingKind::Replaced => {
                ("loss", "in no file, and lost with their topic or in a truncation")
            }
        };
        match end.saturating_sub(1) {
            last if last == *start => write!(f, "{partition}: {name} at offset {start}: {meaning}"),
            last => write!(f, "{partition}: {name} at offsets {start} to {last}: {meaning}"),
        }
    }
}
