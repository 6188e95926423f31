//! Some files, and what is known from elsewhere about the records that they must hold.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use kafka08_client::{Fingerprint, TopicPartition};

use crate::Result;
use crate::read::superseded::Superseded;
use crate::read::walk::SideFiles;

/// The files of one or more writers, ready to be compared with a cluster.
///
/// A folder stands for the files of JSON lines and the Parquet files in and below it, whatever they
/// are called. Any other file that may hold records is an error.
#[derive(Debug)]
pub struct Archive {
    pub(super) paths: Vec<PathBuf>,
    logs: Vec<PathBuf>,
    pub(super) superseded: Arc<Superseded>,
    /// Has an entry for every partition that an expectation or a list of superseded records names.
    pub(super) expected: BTreeMap<TopicPartition, Expected>,
}

/// What a writer knows about one partition, which the cluster may no longer be able to tell.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Expectation {
    /// The files must have the records at these offsets, even if the cluster has deleted them.
    Received(Range<i64>),
    /// The partition was seen to hold these offsets, and they are not known to have been read.
    Unread(Range<i64>),
    /// These records are lost, and other records may have their offsets by now.
    Lost(Range<i64>),
    /// The partition was truncated, and the files have not been reconciled with it. The range goes
    /// backwards, from the offset that had been reached to one at or above the point of truncation.
    Truncated(Range<i64>),
}

/// The sum of the expectations for one partition.
#[derive(Clone, Debug, Default)]
pub(super) struct Expected {
    pub(super) first: Option<i64>,
    pub(super) received_end: Option<i64>,
    pub(super) first_unread: Option<i64>,
    pub(super) unread_end: Option<i64>,
    pub(super) lost: Vec<Range<i64>>,
    pub(super) truncations: Vec<Range<i64>>,
}

impl Archive {
    /// Finds the logs among `paths` and reads the lists of superseded records. It blocks.
    pub fn open(paths: impl IntoIterator<Item = impl Into<PathBuf>>) -> Result<Self> {
        let paths: Vec<_> = paths.into_iter().map(Into::into).collect();
        let SideFiles { logs, superseded } = SideFiles::find(&paths)?;
        let superseded = Arc::new(Superseded::read(superseded)?);
        let expected = superseded.partitions().map(|partition| (partition, Expected::default()));
        Ok(Self { paths, logs, expected: expected.collect(), superseded })
    }

    /// The folders of the write-ahead logs among the paths, from which expectations can be had.
    pub fn logs(&self) -> &[PathBuf] {
        &self.logs
    }

    /// The partitions that an expectation or a list of superseded records names.
    pub fn expected_partitions(&self) -> impl Iterator<Item = &TopicPartition> {
        self.expected.keys()
    }

    /// Whether `record` is listed as one that the cluster lost in a truncation.
    pub fn is_superseded(&self, partition: &TopicPartition, record: Fingerprint) -> bool {
        self.superseded.contains(partition, record)
    }

    /// Adds to what the files must hold of `partition`.
    pub fn expect(&mut self, partition: &TopicPartition, expectation: Expectation) {
        let expected = self.expected.entry(partition.clone()).or_default();
        let widen = |first: &mut Option<i64>, end: &mut Option<i64>, offsets: Range<i64>| {
            if !offsets.is_empty() {
                *first = Some(first.map_or(offsets.start, |first| first.min(offsets.start)));
                *end = Some(offsets.end).max(*end);
            }
        };
        // Several writers may have recorded the same event.
        let add =
            |list: &mut Vec<_>, offsets| list.extend((!list.contains(&offsets)).then_some(offsets));
        match expectation {
            Expectation::Received(offsets) => {
                widen(&mut expected.first, &mut expected.received_end, offsets)
            }
            Expectation::Unread(offsets) => {
                widen(&mut expected.first_unread, &mut expected.unread_end, offsets)
            }
            Expectation::Lost(offsets) => add(&mut expected.lost, offsets),
            Expectation::Truncated(offsets) => add(&mut expected.truncations, offsets),
        }
    }

    pub(super) fn expected(&self, partition: &TopicPartition) -> Expected {
        self.expected.get(partition).cloned().unwrap_or_default()
    }
}

impl Expected {
    /// The offset up to which the files must reach, wherever the partition ends now.
    pub(super) fn end(&self) -> Option<i64> {
        self.received_end.max(self.unread_end)
    }
}
