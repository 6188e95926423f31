//! Checks files against a manifest.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::path::PathBuf;

use kafka08_client::TopicPartition;

use super::hashing::{Hashing, MAX_FILES};
use super::{Checksum, Manifest, Partition};
use crate::{InOrder, Result};

/// Offsets at which the files and a [`Manifest`] do not agree.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mismatch {
    /// The partition.
    pub partition: TopicPartition,
    /// Where the mismatch lies.
    pub offsets: Range<i64>,
    /// What is the matter.
    pub kind: MismatchKind,
    /// For a difference, the first few files that have records at those offsets.
    pub files: Vec<PathBuf>,
}

/// What a [`Mismatch`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MismatchKind {
    /// The records at all these offsets are in no file.
    Missing,
    /// The files have this many records too few. The range had unused offsets from the start, so
    /// the manifest cannot tell which.
    Fewer(u64),
    /// At least one record among these offsets is not the one that was proved.
    Different,
    /// The records that a truncation superseded are not those that were kept.
    Superseded,
}

/// What [`Manifest::check`] counted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ManifestReport {
    /// The manifest's partitions.
    pub partitions: u64,
    /// How many of those do not match.
    pub mismatched: u64,
    /// The records that were checked, each counted once.
    pub records: u64,
    /// The records at other offsets or of other partitions than the manifest's.
    pub other_records: u64,
    /// The records that repeat another, which is no mismatch.
    pub repeats: u64,
    /// How many files were read.
    pub files: u64,
}

/// One partition's check.
struct Comparison<'a> {
    expected: &'a Partition,
    found: Hashing,
    /// The offset after the last record that was found.
    next: i64,
    has_mismatch: bool,
}

impl Manifest {
    /// Checks that the files in and below `paths` hold the records that were proved, in any format
    /// and order. A file that is unreadable is an error. It needs no cluster, and blocks.
    pub fn check(
        &self,
        paths: impl IntoIterator<Item = impl Into<PathBuf>>,
        mut on_mismatch: impl FnMut(Mismatch),
    ) -> Result<ManifestReport> {
        let mut comparisons = BTreeMap::from_iter(self.partitions.iter().map(|expected| {
            let found = Hashing::new(expected.ranges.iter().map(Checksum::offsets));
            (
                expected.name(),
                Comparison { expected, found, next: expected.first, has_mismatch: false },
            )
        }));
        let (mut records, _) = InOrder::with_logs(paths.into_iter().map(Into::into).collect())?;
        let mut bytes = Vec::new();
        let mut report = ManifestReport {
            partitions: self.partitions.len() as u64,
            repeats: records.repeats(),
            files: records.files().len() as u64,
            ..ManifestReport::default()
        };
        for record in records.by_ref() {
            let record = record?;
            let comparison = comparisons.get_mut(&record.partition);
            let added =
                comparison.and_then(|each| each.found.add(&record, &mut bytes).then_some(each));
            match added {
                None => report.other_records += 1,
                Some(_) if record.is_superseded => {}
                Some(comparison) => {
                    comparison.miss_until(record.offset, &mut on_mismatch);
                    comparison.next = record.offset + 1;
                    report.records += 1;
                }
            }
        }
        for comparison in comparisons.values_mut() {
            comparison.finish(records.files(), &mut on_mismatch);
            report.mismatched += u64::from(comparison.has_mismatch);
        }
        Ok(report)
    }
}

impl ManifestReport {
    /// Whether the files hold every record of the manifest, unchanged.
    pub fn matches(&self) -> bool {
        self.mismatched == 0
    }
}

impl Comparison<'_> {
    /// Reports the offsets from `next` to `end`, as far as they lie in ranges that had a record at
    /// every offset.
    fn miss_until(&mut self, end: i64, emit: &mut impl FnMut(Mismatch)) {
        if self.next >= end {
            return;
        }
        let (absent, ranges) = (self.next..end, &self.expected.ranges);
        let from = &ranges[ranges.partition_point(|range| range.next <= absent.start)..];
        let touched = &from[..from.partition_point(|range| range.first < absent.end)];
        for full in touched.split(|range| range.records < range.width()) {
            if let (Some(first), Some(last)) = (full.first(), full.last()) {
                let offsets = first.first.max(absent.start)..last.next.min(absent.end);
                emit(self.mismatch(offsets, MismatchKind::Missing));
            }
        }
    }

    fn finish(&mut self, files: &[PathBuf], emit: &mut impl FnMut(Mismatch)) {
        let (expected, all) = (self.expected, self.expected.first..self.expected.next);
        self.miss_until(expected.next, emit);
        for (range, found) in expected.ranges.iter().zip(std::mem::take(&mut self.found.ranges)) {
            match range.records.saturating_sub(found.checksum.records) {
                0 if found.checksum == *range => {}
                0 => emit(Mismatch {
                    files: found.files.iter().map(|&file| files[file].clone()).collect(),
                    ..self.mismatch(range.offsets(), MismatchKind::Different)
                }),
                // `miss_until` has named the very offsets.
                _ if range.records == range.width() => {}
                count => emit(self.mismatch(range.offsets(), MismatchKind::Fewer(count))),
            }
        }
        if !self.has_mismatch && self.found.current.contents() != expected.current {
            emit(self.mismatch(all.clone(), MismatchKind::Different));
        }
        if self.found.superseded.contents_if_any() != expected.superseded {
            emit(self.mismatch(all, MismatchKind::Superseded));
        }
    }

    fn mismatch(&mut self, offsets: Range<i64>, kind: MismatchKind) -> Mismatch {
        self.has_mismatch = true;
        Mismatch { partition: self.expected.name(), offsets, kind, files: Vec::new() }
    }
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { partition, offsets: Range { start, end }, kind, files } = self;
        let offsets = match end.saturating_sub(1) {
            last if last == *start => format!("offset {start}"),
            last => format!("offsets {start} to {last}"),
        };
        write!(f, "{partition}: ")?;
        match kind {
            MismatchKind::Missing => {
                write!(f, "hole at {offsets}: in the manifest, and in no file")
            }
            MismatchKind::Fewer(count) => {
                write!(f, "hole at {offsets}: {count} of the manifest's records are in no file")
            }
            MismatchKind::Different => {
                write!(f, "difference at {offsets}: a record is not the one that was proved")
            }
            MismatchKind::Superseded => {
                f.write_str("difference: the superseded records are not those of the manifest")
            }
        }?;
        for (index, file) in files.iter().enumerate() {
            write!(f, "{} {}", if index == 0 { ", in" } else { " or" }, file.display())?;
        }
        if files.len() == MAX_FILES { f.write_str(" or a later file") } else { Ok(()) }
    }
}
