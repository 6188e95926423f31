//! Makes sure that lines with the same topic, partition and offset have the same record.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::PathBuf;

use kafka08_client::TopicPartition;

use super::record_file::RecordFile;
use super::sorter::{Entry, Sorter};
use super::superseded::Superseded;
use crate::{Error, Result};

/// The offsets that are in the files more than once, and the files that may have them.
#[derive(Default)]
pub(crate) struct Overlaps {
    /// By the partition's number; sorted, and apart from one another.
    offsets: BTreeMap<u32, Vec<Range<i64>>>,
    files: BTreeSet<usize>,
}

impl Overlaps {
    /// Within a partition, the starts of `offsets` must not go back from call to call.
    pub(crate) fn add(
        &mut self,
        partition: u32,
        offsets: Range<i64>,
        files: impl Iterator<Item = usize>,
    ) {
        let known = self.offsets.entry(partition).or_default();
        match known.last_mut() {
            Some(last) if offsets.start <= last.end => last.end = last.end.max(offsets.end),
            _ => known.push(offsets),
        }
        self.files.extend(files);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.offsets.is_empty()
    }

    pub(crate) fn contains(&self, partition: u32, offset: i64) -> bool {
        self.offsets.get(&partition).is_some_and(|ranges| has(ranges, offset))
    }

    /// For when it is not known which of the first `count` files have the offsets.
    pub(crate) fn add_all_files(&mut self, count: usize) {
        if !self.is_empty() {
            self.files.extend(0..count);
        }
    }

    /// Reads those files again. `files` and `partitions` give the numbers their meaning; each branch of
    /// superseded records is a partition of its own.
    ///
    /// Returns the offsets at which one line has a time or headers, and another has neither.
    pub(crate) fn compare(
        self,
        files: &[PathBuf],
        partitions: &[(TopicPartition, Option<u32>)],
        superseded: &Superseded,
    ) -> Result<Self> {
        let by_name = BTreeMap::from_iter(self.offsets.iter().map(|(&number, offsets)| {
            let (TopicPartition { topic, partition }, branch) = &partitions[number as usize];
            ((&**topic, *partition, *branch), (number, offsets))
        }));
        let sorter = Sorter::default();
        let mut input = sorter.input();
        for file in self.files {
            let mut records = RecordFile::open(files[file].clone())?;
            while records.advance()? {
                let record = records.record()?;
                let (branch, offset) = (superseded.branch_of(&record), record.offset);
                if let Some(&(number, ranges)) =
                    by_name.get(&(&*record.topic, record.partition, branch))
                    && has(ranges, offset)
                {
                    input.push(Entry::new(number, offset, record.hash()).with(record.extras()))?;
                }
            }
        }
        input.flush()?;

        let (mut previous, mut bare) = (None::<Entry>, Self::default());
        for entry in sorter.finish()? {
            let entry @ Entry { partition, offset, tag, extras, .. } = entry?;
            let other = previous.replace(entry);
            match other.filter(|it| (it.partition, it.offset) == (partition, offset)) {
                None => {}
                Some(other) if (other.tag, other.extras) == (tag, extras) => {}
                // A line of release 0.1.0 has no time or headers, and so is sorted first.
                Some(other) if other.tag == tag && other.extras.is_empty() => {
                    bare.add(partition, offset..offset + 1, std::iter::empty());
                }
                Some(_) => {
                    let partition = partitions[partition as usize].0.clone();
                    return Err(Error::Conflict { partition, offset });
                }
            }
        }
        Ok(bare)
    }
}

fn has(ranges: &[Range<i64>], offset: i64) -> bool {
    ranges.get(ranges.partition_point(|it| it.end <= offset)).is_some_and(|it| it.contains(&offset))
}
