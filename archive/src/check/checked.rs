//! A summary of the records that one reading of the files found in a partition.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;

use kafka08_client::Fingerprint;

/// Two readings that give equal summaries have seen the same records.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Checked {
    /// The offsets that were required, widened to all that were found.
    pub(crate) offsets: Range<i64>,
    latest: Option<i64>,
    sum: u64,
}

impl Checked {
    pub(crate) fn new(offsets: Range<i64>) -> Self {
        Self { offsets, latest: None, sum: 0 }
    }

    /// Offsets must not go back from call to call. A repeated one is counted once.
    pub(crate) fn add(&mut self, record: Fingerprint) {
        let offset = record.offset();
        if self.latest.replace(offset) != Some(offset) {
            self.sum = BuildHasherDefault::<DefaultHasher>::new().hash_one((self.sum, record));
            self.offsets.end = self.offsets.end.max(offset + 1);
        }
    }
}
