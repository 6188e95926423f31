//! Sums up one partition's records, which come in the order of their offsets.

use std::ops::Range;

use kafka08_client::Timestamp;
use sha2::{Digest, Sha256};

use super::{Checksum, Contents};
use crate::StoredRecord;

/// How many of the files that hold a range are remembered, to be named if it differs.
pub(super) const MAX_FILES: usize = 4;

#[derive(Default)]
pub(super) struct Hashing {
    pub(super) current: Sum,
    pub(super) superseded: Sum,
    pub(super) ranges: Vec<RangeSum>,
    /// The manifest's version.
    version: u32,
    /// Whether a time or a header has been added.
    pub(super) has_extras: bool,
}

#[derive(Default)]
pub(super) struct Sum {
    pub(super) records: u64,
    sha256: Sha256,
}

pub(super) struct RangeSum {
    pub(super) checksum: Checksum,
    /// The first files in which its records were found.
    pub(super) files: Vec<usize>,
}

impl Hashing {
    /// `ranges` must follow one another.
    pub(super) fn new(version: u32, ranges: impl Iterator<Item = Range<i64>>) -> Self {
        let empty = |Range { start: first, end: next }| RangeSum {
            checksum: Checksum { first, next, records: 0, crc32: 0 },
            files: Vec::new(),
        };
        Self { ranges: ranges.map(empty).collect(), version, ..Self::default() }
    }

    /// Adds `record` if it is superseded or lies in one of the ranges, and says whether it did.
    /// `bytes` is a buffer to work in.
    pub(super) fn add(&mut self, record: &StoredRecord, bytes: &mut Vec<u8>) -> bool {
        bytes.clear();
        let has_extras =
            self.version > 1 && (record.timestamp.is_some() || !record.headers.view().is_empty());
        self.has_extras |= has_extras;
        bytes.extend_from_slice(
            &(record.offset | if has_extras { i64::MIN } else { 0 }).to_be_bytes(),
        );
        put_fields([record.key.as_deref(), record.value.as_deref()], bytes);
        if has_extras {
            let (time, headers) = (record.timestamp, record.headers.view().iter());
            bytes.extend_from_slice(&time.map_or(Timestamp::NONE, |it| it.millis).to_be_bytes());
            bytes.extend_from_slice(&(headers.clone().count() as i32).to_be_bytes());
            headers.for_each(|header| put_fields([Some(header.name), header.value], bytes));
        }
        if record.is_superseded {
            self.superseded.add(bytes);
            return true;
        }
        let index = self.ranges.partition_point(|range| range.checksum.next <= record.offset);
        let range =
            self.ranges.get_mut(index).filter(|range| range.checksum.first <= record.offset);
        let Some(RangeSum { checksum, files }) = range else { return false };
        self.current.add(bytes);
        let mut crc32 = crc32fast::Hasher::new_with_initial(checksum.crc32);
        crc32.update(bytes);
        (checksum.records, checksum.crc32) = (checksum.records + 1, crc32.finalize());
        if files.len() < MAX_FILES && !files.contains(&record.file) {
            files.push(record.file);
        }
        true
    }
}

fn put_fields(fields: [Option<&[u8]>; 2], bytes: &mut Vec<u8>) {
    for field in fields {
        bytes.extend_from_slice(&field.map_or(-1, |field| field.len() as i32).to_be_bytes());
        bytes.extend_from_slice(field.unwrap_or_default());
    }
}

impl Sum {
    pub(super) fn contents(&self) -> Contents {
        let digest = self.sha256.clone().finalize();
        let sha256 = digest.iter().map(|byte| format!("{byte:02x}")).collect();
        Contents { records: self.records, sha256 }
    }

    /// `None` if there are no records.
    pub(super) fn contents_if_any(&self) -> Option<Contents> {
        (self.records > 0).then(|| self.contents())
    }

    fn add(&mut self, bytes: &[u8]) {
        self.records += 1;
        self.sha256.update(bytes);
    }
}
