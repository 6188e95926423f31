//! Lists of the records in the files that the cluster lost in a truncation.
//!
//! The files keep these records, and also those that the cluster has since put at the same offsets.
//! The lists tell the two apart. `docs/formats.md` describes their format.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use kafka08_client::{Fingerprint, TopicPartition};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::record_file::RecordFile;
use super::walk::sorted_record_files;
use crate::error::Context;
use crate::location::{open_file, read_json, save_file};
use crate::record::LocatedRecord;
use crate::{Result, names};

const VERSION: u32 = 1;
/// The most records in one list. Each takes up to 42 bytes there, and 24 in memory.
pub(crate) const MAX_RECORDS: usize = 2_000_000;
const MAX_BYTES: u64 = 96 << 20;

/// Records that one partition held at one time, at most one for each offset.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Branch {
    pub(crate) topic: String,
    pub(crate) partition: i32,
    /// They came before the records that the partition held next, from this offset on.
    pub(crate) diverged_at: i64,
    pub(crate) records: Vec<(i64, Hash)>,
}

/// The hash of a [`Fingerprint`], in 16 hexadecimal digits.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Hash(pub(crate) u64);

#[derive(Deserialize, Serialize)]
struct List<B> {
    version: u32,
    branches: B,
}

/// All the lists beside some files.
#[derive(Debug, Default)]
pub(crate) struct Superseded {
    /// By topic and partition, and then sorted by offset and hash.
    records: BTreeMap<String, BTreeMap<i32, Vec<Listed>>>,
    /// For each branch, oldest first.
    diverged_at: Vec<i64>,
}

#[derive(Debug)]
struct Listed {
    offset: i64,
    hash: u64,
    branch: u32,
    is_in_files: AtomicBool,
}

/// Durably adds a list to `dir`, whole or not at all, and returns its path.
pub(crate) fn write_list(dir: &Path, branches: &[Branch]) -> Result<PathBuf> {
    let (path, list) =
        (names::join(dir, &names::new_superseded_list()), List { version: VERSION, branches });
    save_file(&path, |file| Ok(serde_json::to_writer(file, &list)?))?;
    Ok(path)
}

/// Divides each partition's superseded records, which are sorted, into branches with one record for
/// each offset. Several truncations leave several records at one offset; the files give their order.
pub(crate) fn sort_into_branches(
    paths: Vec<PathBuf>,
    superseded: BTreeMap<TopicPartition, (i64, Vec<(i64, u64)>)>,
) -> Result<Vec<Branch>> {
    let mut by_name = BTreeMap::new();
    for (partition, (diverged_at, records)) in superseded {
        let name = (partition.topic.to_string(), partition.partition);
        let branches = Vec::<BTreeMap<i64, Hash>>::new();
        by_name.insert(name, (diverged_at, BTreeSet::from_iter(records), branches));
    }
    let files = if by_name.is_empty() { Vec::new() } else { sorted_record_files(paths)? };
    for path in files {
        let mut records = RecordFile::open(path)?;
        while records.advance()? {
            let record = records.record()?;
            let name = (record.topic.to_string(), record.partition);
            let Some((_, unsorted, branches)) = by_name.get_mut(&name) else { continue };
            let (offset, hash) = (record.offset, record.hash());
            if unsorted.remove(&(offset, hash)) {
                match branches.last_mut().filter(|latest| !latest.contains_key(&offset)) {
                    Some(latest) => drop(latest.insert(offset, Hash(hash))),
                    None => branches.push([(offset, Hash(hash))].into()),
                }
            }
        }
    }
    let mut all = Vec::new();
    for ((topic, partition), (diverged_at, _, branches)) in by_name {
        for records in branches.into_iter().map(Vec::from_iter) {
            all.push(Branch { topic: topic.clone(), partition, diverged_at, records });
        }
    }
    Ok(all)
}

impl Superseded {
    pub(crate) fn read(mut lists: Vec<PathBuf>) -> Result<Self> {
        // Their names sort by age, in whichever folders they are.
        lists.sort_by(|a, b| a.file_name().cmp(&b.file_name()));
        let mut all = Self::default();
        for path in &lists {
            let list: List<Vec<_>> =
                read_json(open_file(path)?, VERSION, MAX_BYTES).context("read", path)?;
            for Branch { topic, partition, diverged_at, records } in list.branches {
                let branch = all.diverged_at.len() as u32;
                all.diverged_at.push(diverged_at);
                let listed = all.records.entry(topic).or_default().entry(partition).or_default();
                listed.extend(records.into_iter().map(|(offset, Hash(hash))| Listed {
                    offset,
                    hash,
                    branch,
                    is_in_files: false.into(),
                }));
            }
        }
        for listed in all.records.values_mut().flat_map(BTreeMap::values_mut) {
            listed.sort_by_key(|each| (each.offset, each.hash));
            listed.dedup_by_key(|each| (each.offset, each.hash));
        }
        Ok(all)
    }

    /// The number of the branch that lists this record of the files, if one does.
    pub(crate) fn branch_of(&self, record: &LocatedRecord<'_>) -> Option<u32> {
        let found = self.find(&record.topic, record.partition, record.offset, || record.hash())?;
        found.is_in_files.store(true, Relaxed);
        Some(found.branch)
    }

    pub(crate) fn contains(&self, of: &TopicPartition, record: Fingerprint) -> bool {
        self.find(&of.topic, of.partition, record.offset(), || record.hash()).is_some()
    }

    pub(crate) fn diverged_at(&self, branch: u32) -> i64 {
        self.diverged_at[branch as usize]
    }

    pub(crate) fn partitions(&self) -> impl Iterator<Item = TopicPartition> {
        self.records.iter().flat_map(|(topic, partitions)| {
            partitions.keys().map(|&partition| TopicPartition::new(&**topic, partition))
        })
    }

    /// The offset of each listed record, and whether [`Self::branch_of`] has been asked about it.
    pub(crate) fn offsets(&self, of: &TopicPartition) -> impl Iterator<Item = (i64, bool)> {
        let listed = self.of(&of.topic, of.partition).iter();
        listed.map(|each| (each.offset, each.is_in_files.load(Relaxed)))
    }

    /// `hash` is called only if the offset is listed.
    fn find(
        &self,
        topic: &str,
        partition: i32,
        offset: i64,
        hash: impl FnOnce() -> u64,
    ) -> Option<&Listed> {
        let listed = self.of(topic, partition);
        let from = &listed[listed.partition_point(|each| each.offset < offset)..];
        let hash = from.first().filter(|each| each.offset == offset).map(|_| hash())?;
        from.iter().take_while(|each| each.offset == offset).find(|each| each.hash == hash)
    }

    fn of(&self, topic: &str, partition: i32) -> &[Listed] {
        self.records.get(topic).and_then(|topic| topic.get(&partition)).map_or(&[], Vec::as_slice)
    }
}

impl Serialize for Hash {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{:016x}", self.0))
    }
}

impl<'de> Deserialize<'de> for Hash {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let digits = <&str>::deserialize(deserializer)?;
        u64::from_str_radix(digits, 16).map(Self).map_err(serde::de::Error::custom)
    }
}
