//! Checks files against a manifest.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;

use kafka08_client::verify::{Check, Finding, FindingKind, Report, Tally};

use super::hashing::{Hashing, MAX_FILES};
use super::{Checksum, Manifest, Partition};
use crate::read::sorter::count;
use crate::{Error, InOrder, Result};

/// One partition's check.
struct Comparison<'a> {
    expected: &'a Partition,
    found: Hashing,
    /// The offset after the last record that was found.
    next: i64,
    tally: Tally,
}

impl Manifest {
    /// Checks that the files in and below `paths` hold the records that were proved, in any format
    /// and order. A file that is unreadable is an error. It needs no cluster, and blocks.
    pub fn check(
        &self,
        paths: impl IntoIterator<Item = impl Into<PathBuf>>,
        mut on_finding: impl FnMut(Finding),
    ) -> Result<Report<Error>> {
        let mut comparisons = BTreeMap::from_iter(self.partitions.iter().map(|expected| {
            let found = Hashing::new(self.version, expected.ranges.iter().map(Checksum::offsets));
            let tally = Tally::new(expected.first..expected.next);
            (expected.name(), Comparison { expected, found, next: expected.first, tally })
        }));
        let (mut records, _) = InOrder::with_logs(paths.into_iter().map(Into::into).collect())?;
        let (mut report, mut bytes) = (Report::default(), Vec::new());
        let mut emit = |finding| {
            report.findings += 1;
            on_finding(finding);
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
                    comparison.miss_until(record.offset, &mut emit);
                    comparison.next = record.offset + 1;
                    comparison.tally.records += 1;
                }
            }
        }
        for (partition, mut comparison) in comparisons {
            comparison.finish(records.files(), &mut emit);
            report.partitions.insert(partition, comparison.tally);
        }
        if let count @ 1.. = records.repeats() {
            tracing::info!("{count} records are in the files more than once");
        }
        report.files = records.files().len() as u64;
        Ok(report)
    }
}

impl Comparison<'_> {
    /// Reports the offsets from `next` to `end`, as far as they lie in ranges that had a record at
    /// every offset.
    fn miss_until(&mut self, end: i64, emit: &mut impl FnMut(Finding)) {
        if self.next >= end {
            return;
        }
        let (absent, ranges) = (self.next..end, &self.expected.ranges);
        let from = &ranges[ranges.partition_point(|range| range.next <= absent.start)..];
        let touched = &from[..from.partition_point(|range| range.first < absent.end)];
        for full in touched.split(|range| range.records < range.width()) {
            if let (Some(first), Some(last)) = (full.first(), full.last()) {
                let offsets = first.first.max(absent.start)..last.next.min(absent.end);
                emit(self.note(offsets, FindingKind::Missing));
            }
        }
    }

    fn finish(&mut self, files: &[PathBuf], emit: &mut impl FnMut(Finding)) {
        let (expected, all) = (self.expected, self.expected.first..self.expected.next);
        self.miss_until(expected.next, emit);
        for (range, found) in expected.ranges.iter().zip(std::mem::take(&mut self.found.ranges)) {
            match range.records.saturating_sub(found.checksum.records) {
                0 if found.checksum == *range => {}
                0 => {
                    let finding = self.note(range.offsets(), FindingKind::Different);
                    emit(finding.with_details(name_files(&found.files, files)));
                }
                // `miss_until` has named the very offsets.
                _ if range.records == range.width() => {}
                count => emit(self.note(range.offsets(), FindingKind::Fewer(count))),
            }
        }
        if self.tally.is_complete() && self.found.current.contents() != expected.current {
            emit(self.note(all.clone(), FindingKind::Different));
        }
        if self.found.superseded.contents_if_any() != expected.superseded {
            emit(self.note(all, FindingKind::SupersededDiffer));
        }
    }

    fn note(&mut self, offsets: Range<i64>, kind: FindingKind) -> Finding {
        match kind {
            FindingKind::Missing => self.tally.missing += count(&offsets),
            FindingKind::Fewer(count) => self.tally.missing += count,
            _ => self.tally.different += 1,
        }
        Check::Manifest.finding(&self.expected.name(), kind, offsets)
    }
}

/// Says in which of `files` a difference may be. `numbers` are the first that have its offsets.
fn name_files(numbers: &[usize], files: &[PathBuf]) -> String {
    let mut names = Vec::from_iter(numbers.iter().map(|&it| files[it].display().to_string()));
    names.extend((numbers.len() == MAX_FILES).then(|| "a later file".to_owned()));
    if names.is_empty() { String::new() } else { format!(", in {}", names.join(" or ")) }
}
