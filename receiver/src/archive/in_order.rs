//! The archive's reader, which also refuses logs that still hold records.

use std::path::PathBuf;

use kafka08_client::TopicPartition;

use super::StoredRecord;
use crate::{Result, log};

/// Iterates over the records of the files: each once, and in order within its partition.
///
/// If the files were [reconciled](super::Reconciler) after a truncation, the records that the cluster
/// lost come before those that took their offsets.
///
/// It blocks, and ends after an error. It holds about 30 bytes for each partition in each file.
#[derive(Debug)]
pub struct InOrder(kafka08_archive::InOrder);

impl InOrder {
    /// Reads all the files once, so a line that is not a record is an error before any record is
    /// given. So are two different records at one offset, unless one is listed as superseded, and
    /// a log among the paths that holds unacknowledged records.
    pub fn open(paths: impl IntoIterator<Item = impl Into<PathBuf>>) -> Result<Self> {
        let files = kafka08_archive::InOrder::open(paths)?;
        for dir in files.logs() {
            if let records @ 1.. = log::check(dir)?.records {
                let dir = dir.clone();
                return Err(kafka08_archive::Error::Unacknowledged { dir, records }.into());
            }
        }
        Ok(Self(files))
    }

    /// The files that were found, sorted.
    pub fn files(&self) -> &[PathBuf] {
        self.0.files()
    }

    /// The partitions of which they have records.
    pub fn partitions(&self) -> &[TopicPartition] {
        self.0.partitions()
    }

    /// How many lines are left out, because another has the same topic, partition and offset.
    pub fn repeats(&self) -> u64 {
        self.0.repeats()
    }
}

impl Iterator for InOrder {
    type Item = Result<StoredRecord>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(self.0.next()?.map_err(Into::into))
    }
}
