//! What a [`Verifier`](crate::Verifier) has proved, kept so that the files can be checked without
//! the cluster. `docs/formats.md` describes the format.

mod compare;
mod hashing;
mod proof;

use std::io;
use std::ops::Range;
use std::path::Path;

use kafka08_client::TopicPartition;
use kafka08_client::verify::{Check, Finding, FindingKind};
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::error::Context;
use crate::location::{open_file, read_json, save_file};
use crate::read::contents::MAX_MANIFEST_BYTES as MAX_BYTES;

/// Version 1 covers no times or headers. It is still written if the records have none.
const VERSION: u32 = 2;

/// For each partition of an archive: its offsets, its number of records, its known losses, and a
/// SHA-256 over its records. It says nothing of files, so they may be moved, merged or converted.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Manifest {
    version: u32,
    /// Sorted by topic and partition.
    partitions: Vec<Partition>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
struct Partition {
    topic: String,
    partition: i32,
    first: i64,
    next: i64,
    #[serde(flatten)]
    current: Contents,
    losses: Vec<StoredLoss>,
    /// The records that the cluster lost in a truncation, and that the files keep.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    superseded: Option<Contents>,
    /// They divide `first..next`, and serve only to say where a difference lies.
    ranges: Vec<Checksum>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
struct Contents {
    records: u64,
    sha256: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
struct StoredLoss {
    first: i64,
    next: i64,
    cause: StoredCause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
enum StoredCause {
    Deleted,
    Corrupt,
    Replaced,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
struct Checksum {
    first: i64,
    next: i64,
    records: u64,
    crc32: u32,
}

impl Manifest {
    /// Reads the file or the object at `path`. It blocks.
    pub fn read(path: &Path) -> Result<Self> {
        read_json(open_file(path)?, VERSION, MAX_BYTES)
            .and_then(|manifest| Self::validate(manifest).map_err(io::Error::other))
            .context("read the manifest", path)
    }

    /// Stores it durably, and whole or not at all. A file is replaced, and an object is not. It
    /// blocks.
    pub fn write(&self, path: &Path) -> Result<()> {
        save_file(path, |mut out| {
            write!(out, "{{\"version\":{},\"partitions\":[", self.version)?;
            for (index, partition) in self.partitions.iter().enumerate() {
                out.write_all(if index == 0 { b"\n" } else { b",\n" })?;
                serde_json::to_writer(&mut out, partition)?;
            }
            out.write_all(b"\n]}\n")
        })
    }

    /// The records that were already lost when the manifest was made.
    pub fn losses(&self) -> impl Iterator<Item = Finding> {
        self.partitions.iter().flat_map(|each| {
            each.losses.iter().map(|loss| {
                let kind = match loss.cause {
                    StoredCause::Deleted => FindingKind::Lost,
                    StoredCause::Corrupt => FindingKind::Corrupt,
                    StoredCause::Replaced => FindingKind::Replaced,
                };
                Check::Files.finding(&each.name(), kind, loss.first..loss.next)
            })
        })
    }

    fn validate(mut self) -> Result<Self, String> {
        let partitions = &mut self.partitions;
        partitions.sort_by_key(Partition::name);
        if let Some(pair) = partitions.windows(2).find(|pair| pair[0].name() == pair[1].name()) {
            return Err(format!("it has {} twice", pair[0].name()));
        }
        match partitions.iter().find(|each| !each.is_consistent()) {
            Some(each) => Err(format!("the ranges of {} do not add up to its totals", each.name())),
            None if partitions.is_empty() => Err("it has no partitions".into()),
            None => Ok(self),
        }
    }
}

impl Partition {
    fn name(&self) -> TopicPartition {
        TopicPartition::new(&*self.topic, self.partition)
    }

    fn is_consistent(&self) -> bool {
        let add = |(next, records): (i64, u64), range: &Checksum| {
            let follows = next >= 0 && range.first == next && range.next > next;
            (follows && range.records <= range.width())
                .then(|| (range.next, records + range.records))
        };
        self.ranges.iter().try_fold((self.first, 0), add) == Some((self.next, self.current.records))
    }
}

impl Checksum {
    fn offsets(&self) -> Range<i64> {
        self.first..self.next
    }

    fn width(&self) -> u64 {
        self.next.abs_diff(self.first)
    }
}
