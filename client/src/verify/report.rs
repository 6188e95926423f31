//! The counts with which a check ends.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;

use crate::TopicPartition;

/// What a check of a copy counted. `E` is the check's type of error.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[must_use]
pub struct Report<E> {
    /// The partitions that were checked to their ends.
    pub partitions: BTreeMap<TopicPartition, Tally>,
    /// Why other partitions were not. Each error is listed once.
    pub errors: Vec<E>,
    /// How many findings leave the copy incomplete.
    pub findings: u64,
    /// How many files were read.
    pub files: u64,
    /// How many of their records are outside of what was to be checked.
    pub other_records: u64,
    /// For each write-ahead log beside the files, how many of its records are unacknowledged, and so
    /// may be in no file yet.
    pub logs: BTreeMap<PathBuf, Result<u64, E>>,
}

/// The counts for one partition.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tally {
    /// The source's offsets that were checked.
    pub offsets: Range<i64>,
    /// The records in the copy, each counted once.
    pub records: u64,
    /// Those of them that were verified earlier, and not read again.
    pub remembered: u64,
    /// The offsets that the copy lacks because compaction removed them, which is no loss.
    pub compacted: u64,
    /// The offsets that files lack because they hold the markers of transactions or aborted records.
    pub transactional: u64,
    /// The offset from which the copy has the records' times and headers, if it lacks some below that.
    /// Release 0.1.0 kept neither, and a mirror or a load can be told to replace the times.
    pub whole_from: Option<i64>,
    /// The offsets that it lacks for any other cause.
    pub missing: u64,
    /// The records with another key, value, time or header, and in files those past the partition's end. A
    /// manifest can count only the ranges that have such records.
    pub different: u64,
    /// The records whose contents could not be compared, since the source no longer has them.
    pub uncompared: u64,
    /// The records of a target that are no copy, or a second one.
    pub added: u64,
    /// The records in files that repeat an offset, which does no harm.
    pub repeats: u64,
    /// The records in files that the source lost in a truncation. They are not among `records`.
    pub superseded: u64,
    /// The truncations that a receiver's log has recorded, and that have not been reconciled.
    pub truncations: u64,
    /// Whether the source has no such topic any more, so that only the logs say what it held.
    pub is_deleted: bool,
}

impl<E> Report<E> {
    /// Whether at least one partition was checked, and the copy has every record and none that is
    /// wrong. A log that cannot be read rules that out, since it may know of a loss.
    pub fn is_complete(&self) -> bool {
        !self.partitions.is_empty()
            && self.partitions.values().all(Tally::is_complete)
            && self.findings == 0
            && self.errors.is_empty()
            && self.logs.values().all(Result::is_ok)
    }

    /// The sum of one count over all partitions.
    pub fn total(&self, count: impl Fn(&Tally) -> u64) -> u64 {
        self.partitions.values().map(count).fold(0, u64::saturating_add)
    }
}

impl<E> Default for Report<E> {
    fn default() -> Self {
        let (partitions, errors, logs) = Default::default();
        Self { partitions, errors, findings: 0, files: 0, other_records: 0, logs }
    }
}

impl Tally {
    /// No counts yet, for `offsets`.
    #[doc(hidden)]
    pub fn new(offsets: Range<i64>) -> Self {
        Self { offsets, ..Self::default() }
    }

    /// Whether no record is counted as missing or wrong.
    pub fn is_complete(&self) -> bool {
        [self.missing, self.different, self.added, self.truncations] == [0; 4]
    }
}
