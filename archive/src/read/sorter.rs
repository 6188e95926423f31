//! Sorts any number of index entries in fixed memory, through temporary files that have no name.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::ops::Range;

use kafka08_client::verify::Extras;
use parking_lot::Mutex;

use crate::Result;
use crate::error::Context;

/// How many entries are sorted in memory, where they take 4 MiB.
const RUN_ENTRIES: usize = if cfg!(test) { 16 } else { 1 << 17 };
/// How many runs of one size are merged into one of the next.
const FAN_IN: usize = if cfg!(test) { 4 } else { 32 };
const BUFFER_BYTES: usize = 16 << 10;

/// Starts an entry that is for the one offset after the entry before it, and so has only its tag.
const FOLLOWS: u8 = 0;
const WHOLE: u8 = 1;
/// Added to either if the entry has [`Extras`].
const WITH_EXTRAS: u8 = 2;

/// Consecutive offsets of one partition that are in the files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Entry {
    /// The partition's index in the caller's list.
    pub(crate) partition: u32,
    pub(crate) offset: i64,
    /// The caller's own data about them, such as a hash.
    pub(crate) tag: u64,
    /// For an entry that stands for one record's contents.
    pub(crate) extras: Extras,
    len: u32,
}

/// The sorted runs of any number of threads, by how often they have been merged.
#[derive(Default)]
pub(crate) struct Sorter(Mutex<Vec<Vec<File>>>);

/// One thread's buffer of entries for a [`Sorter`].
pub(crate) struct SorterInput<'a> {
    sorter: &'a Sorter,
    entries: Vec<Entry>,
}

/// The entries of several runs, in order.
pub(crate) struct Merge {
    runs: Vec<BufReader<File>>,
    /// The first entry that is left of each run.
    heads: BinaryHeap<Reverse<(Entry, usize)>>,
}

impl Entry {
    pub(crate) fn new(partition: u32, offset: i64, tag: u64) -> Self {
        Self { partition, offset, tag, extras: Extras::default(), len: 1 }
    }

    /// An entry that covers no offset, and only carries a tag for one that another entry covers.
    pub(crate) fn sample(partition: u32, offset: i64, tag: u64) -> Self {
        Self { len: 0, ..Self::new(partition, offset, tag) }
    }

    pub(crate) fn with(self, extras: Extras) -> Self {
        Self { extras, ..self }
    }

    pub(crate) fn is_sample(&self) -> bool {
        self.len == 0
    }

    pub(crate) fn offsets(&self) -> Range<i64> {
        self.offset..self.offset + i64::from(self.len)
    }

    fn successor(&self, tag: u64) -> Self {
        Self::new(self.partition, self.offsets().end, tag)
    }

    fn write(&self, previous: &Self, out: &mut impl Write) -> io::Result<()> {
        let follows = *self == previous.successor(self.tag).with(self.extras);
        let extras = if self.extras.is_empty() { 0 } else { WITH_EXTRAS };
        out.write_all(&[extras | if follows { FOLLOWS } else { WHOLE }])?;
        out.write_all(&self.tag.to_le_bytes())?;
        if extras != 0 {
            out.write_all(
                [self.extras.time, self.extras.headers].map(u32::to_le_bytes).as_flattened(),
            )?;
        }
        if !follows {
            out.write_all(&self.partition.to_le_bytes())?;
            out.write_all(&self.offset.to_le_bytes())?;
            out.write_all(&self.len.to_le_bytes())?;
        }
        Ok(())
    }

    fn read(previous: &Self, input: &mut impl BufRead) -> io::Result<Option<Self>> {
        if input.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let ([form], tag) = (array(input)?, u64::from_le_bytes(array(input)?));
        let mut extras = Extras::default();
        if form & WITH_EXTRAS != 0 {
            [extras.time, extras.headers] = [array(input)?, array(input)?].map(u32::from_le_bytes);
        }
        Ok(Some(match form & !WITH_EXTRAS {
            FOLLOWS => previous.successor(tag).with(extras),
            _ => Self {
                tag,
                extras,
                partition: u32::from_le_bytes(array(input)?),
                offset: i64::from_le_bytes(array(input)?),
                len: u32::from_le_bytes(array(input)?),
            },
        }))
    }
}

impl Sorter {
    pub(crate) fn input(&self) -> SorterInput<'_> {
        SorterInput { sorter: self, entries: Vec::new() }
    }

    /// All that the inputs have flushed.
    pub(crate) fn finish(self) -> Result<Merge> {
        in_scratch(Merge::of(self.0.into_inner().into_iter().flatten()))
    }

    fn add(&self, mut run: File) -> io::Result<()> {
        for level in 0.. {
            let mut levels = self.0.lock();
            if levels.len() == level {
                levels.push(Vec::new());
            }
            levels[level].push(run);
            if levels[level].len() < FAN_IN {
                break;
            }
            let full = std::mem::take(&mut levels[level]);
            drop(levels);
            let mut merge = Merge::of(full)?;
            run = write_run(std::iter::from_fn(|| merge.pop().transpose()))?;
        }
        Ok(())
    }
}

impl SorterInput<'_> {
    pub(crate) fn push(&mut self, entry: Entry) -> Result<()> {
        if self.entries.len() == RUN_ENTRIES {
            self.flush()?;
        }
        self.entries.push(entry);
        Ok(())
    }

    /// As [`Self::push`], but lengthens the last entry if this follows it with the same tag.
    pub(crate) fn join(&mut self, entry: Entry) -> Result<()> {
        match self.entries.last_mut() {
            Some(last) if last.successor(last.tag) == entry && last.len < u32::MAX => last.len += 1,
            _ => self.push(entry)?,
        }
        Ok(())
    }

    pub(crate) fn flush(&mut self) -> Result<()> {
        self.entries.sort_unstable();
        in_scratch(write_run(self.entries.drain(..).map(Ok)).and_then(|run| self.sorter.add(run)))
    }
}

impl Merge {
    fn of(runs: impl IntoIterator<Item = File>) -> io::Result<Self> {
        let mut merge = Self { runs: Vec::new(), heads: BinaryHeap::new() };
        for (index, run) in runs.into_iter().enumerate() {
            let mut run = BufReader::with_capacity(BUFFER_BYTES, run);
            let first = Entry::read(&Entry::default(), &mut run)?;
            merge.heads.extend(first.map(|first| Reverse((first, index))));
            merge.runs.push(run);
        }
        Ok(merge)
    }

    fn pop(&mut self) -> io::Result<Option<Entry>> {
        let Some(mut head) = self.heads.peek_mut() else { return Ok(None) };
        let Reverse((entry, index)) = *head;
        match Entry::read(&entry, &mut self.runs[index])? {
            Some(next) => *head = Reverse((next, index)),
            None => drop(PeekMut::pop(head)),
        }
        Ok(Some(entry))
    }
}

impl Iterator for Merge {
    type Item = Result<Entry>;

    fn next(&mut self) -> Option<Result<Entry>> {
        in_scratch(self.pop()).transpose()
    }
}

/// The number of `offsets`, which is 0 if the range goes backwards.
pub(crate) fn count(offsets: &Range<i64>) -> u64 {
    offsets.end.max(offsets.start).abs_diff(offsets.start)
}

fn write_run(entries: impl Iterator<Item = io::Result<Entry>>) -> io::Result<File> {
    let mut out = BufWriter::with_capacity(BUFFER_BYTES, tempfile::tempfile()?);
    let mut previous = Entry::default();
    for entry in entries {
        let entry = entry?;
        entry.write(&previous, &mut out)?;
        previous = entry;
    }
    let mut file = out.into_inner()?;
    file.rewind().map(|()| file)
}

pub(super) fn array<const N: usize>(input: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    input.read_exact(&mut bytes).map(|()| bytes)
}

pub(super) fn in_scratch<T>(outcome: io::Result<T>) -> Result<T> {
    let action = "sort in the temporary folder (TMPDIR)";
    outcome.or_else(|error| Err(error).context(action, &tempfile::env::temp_dir()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_of_several_feeds_come_out_sorted_from_few_files() {
        let (sorter, mut random) = (Sorter::default(), fastrand::Rng::with_seed(1));
        let (mut inputs, mut expected) = ([sorter.input(), sorter.input()], Vec::new());
        for _ in 0..3000 {
            let entry = Entry::new(random.u32(..3), random.i64(0..700), random.u64(..));
            inputs[random.usize(..2)].push(entry).unwrap();
            expected.push(entry);
        }
        inputs.into_iter().for_each(|mut input| input.flush().unwrap());
        expected.sort();
        let merge = sorter.finish().unwrap();
        assert!(merge.runs.len() < 4 * FAN_IN);
        assert_eq!(merge.map(Result::unwrap).collect::<Vec<_>>(), expected);
    }

    #[test]
    fn only_the_next_offset_of_the_same_partition_and_tag_is_joined() {
        let sorter = Sorter::default();
        let mut input = sorter.input();
        for (partition, offset, tag) in [(0, 0, 0), (0, 1, 0), (0, 2, 9), (1, 3, 9), (1, 5, 9)] {
            input.join(Entry::new(partition, offset, tag)).unwrap();
        }
        input.flush().unwrap();
        let offsets = sorter.finish().unwrap().map(|entry| entry.unwrap().offsets());
        assert_eq!(offsets.collect::<Vec<_>>(), [0..2, 2..3, 3..4, 5..6]);
    }
}
