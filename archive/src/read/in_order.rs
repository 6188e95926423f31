//! The records of many files, in the order of their offsets.
//!
//! A partition that moved between members is spread over their files, so there may be no order of
//! whole files that is right for all partitions. A first reading therefore plans each partition's
//! steps, which say from which file each range of its offsets comes. A file is then read again for as
//! long as it holds the next step of any partition.
//!
//! A query engine may shuffle rows, or deal them out among files. That would take a reading for
//! nearly each record, so all records are then sorted through a [`Spool`].

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap, VecDeque};
use std::hash::Hash;
use std::ops::Range;
use std::path::{Path, PathBuf};

use kafka08_client::{OwnedHeaders, Timestamp, TopicPartition};
use kafka08_protocol::Message;
use kafka08_receiver::log;

use super::overlaps::Overlaps;
use super::record_file::RecordFile;
use super::sorter::{Entry, Sorter, count};
use super::spool::{Section, Spool};
use super::superseded::Superseded;
use super::walk::{SideFiles, sorted_record_files};
use crate::error::invalid;
use crate::record::LocatedRecord;
use crate::{Error, Result};

/// How often the files may be read again, on average, before sorting their records is preferred.
const MAX_REREADINGS: u64 = 8;

/// Iterates over the records of the files: each once, and in order within its partition.
///
/// If the files were [reconciled](crate::Reconciler) after a truncation, the records that the cluster
/// lost come before those that took their offsets.
///
/// It blocks, and ends after an error. It holds about 30 bytes for each partition in each file.
/// If the records are in no useful order, it sorts a copy of them all in the temporary folder.
#[derive(derive_more::Debug)]
#[debug("InOrder({} files)", files.len())]
pub struct InOrder {
    files: Vec<PathBuf>,
    partitions: Partitions,
    /// For each partition, its steps to come.
    steps: Vec<VecDeque<ReadStep>>,
    /// For each file, how many of those it has.
    steps_left: Vec<usize>,
    /// The file that is being read, and how many steps it had left when it was opened.
    reading: Option<(OpenFile, usize)>,
    /// If there is one, it has all records, and the steps are not used.
    spool: Option<Spool>,
    repeats: u64,
    has_times_and_headers: (bool, bool),
    superseded: Superseded,
}

/// A record, and where in the files it is.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StoredRecord {
    /// The partition that it came from.
    pub partition: TopicPartition,
    /// Its offset there.
    pub offset: i64,
    /// Null differs from empty.
    pub key: Option<Vec<u8>>,
    /// Null differs from empty.
    pub value: Option<Vec<u8>>,
    /// `None` if the record had none, or release 0.1.0 wrote the file.
    pub timestamp: Option<Timestamp>,
    /// Its headers.
    pub headers: OwnedHeaders,
    /// Its file, as an index into [`InOrder::files`].
    pub file: usize,
    /// Its line, or in a Parquet file its row, from 1.
    pub line: u64,
    /// Whether it is listed as a record that the cluster lost in a truncation.
    pub is_superseded: bool,
}

/// Names a part of a file in which one partition's offsets only rise. The high 32 bits are the file's
/// number, and the low ones count how often that partition's offsets had gone back before.
type AscendingRun = u64;

struct ReadStep {
    /// In a plan for a [`Spool`], it is the number of the branch.
    run: AscendingRun,
    offsets: Range<i64>,
}

/// Estimates how many records a plan reads more than once. A file may have to be read for each step
/// that it has of one partition.
struct Rereading {
    records_in_file: Vec<u64>,
    /// For each file, the most steps of any partition.
    most_steps: Vec<u32>,
    /// For each file, the latest partition, and its steps.
    latest: Vec<(u32, u32)>,
    records_allowed: u64,
}

/// Numbers keys as they come up.
struct Numbering<K> {
    all: Vec<K>,
    numbers: HashMap<K, u32>,
    latest: u32,
}

type Partitions = Numbering<TopicPartition>;
/// The pairs of a partition's number and a branch, where `None` is the current records.
type Branches = Numbering<(u32, Option<u32>)>;

struct OpenFile {
    file: usize,
    records: RecordFile,
    /// For each partition, its latest offset and how often that has gone back.
    seen: HashMap<u32, (i64, u32)>,
}

impl StoredRecord {
    /// The record without its topic and partition.
    pub fn message(&self) -> Message<'_> {
        let mut message = Message::new(self.offset, self.key.as_deref(), self.value.as_deref());
        (message.timestamp, message.headers) = (self.timestamp, self.headers.view());
        message
    }
}

impl InOrder {
    /// Reads all the files once, so a line that is no record is an error before any is given.
    /// So are two different records at one offset, unless one is listed as superseded, and
    /// a log among the paths that holds unacknowledged records.
    pub fn open(paths: impl IntoIterator<Item = impl Into<PathBuf>>) -> Result<Self> {
        let (order, logs) = Self::with_logs(paths.into_iter().map(Into::into).collect())?;
        for dir in logs {
            if let records @ 1.. = log::check(&dir)?.records {
                return Err(Error::Unacknowledged { dir, records });
            }
        }
        Ok(order)
    }

    /// Returns the folders of the logs among the paths, and does not look into them.
    pub(crate) fn with_logs(paths: Vec<PathBuf>) -> Result<(Self, Vec<PathBuf>)> {
        let SideFiles { logs, superseded } = SideFiles::find(&paths)?;
        let (files, superseded) = (sorted_record_files(paths)?, Superseded::read(superseded)?);
        let (order, bare) = Self::planned(files, superseded, &Overlaps::default())?;
        if bare.is_empty() {
            return Ok((order, logs));
        }
        let Self { files, superseded, repeats, .. } = order;
        Ok((Self { repeats, ..Self::planned(files, superseded, &bare)?.0 }, logs))
    }

    /// Leaves out the lines at the offsets `bare` that have no time or headers. Also returns the
    /// offsets at which such a line would take the place of one that has them.
    fn planned(
        files: Vec<PathBuf>,
        superseded: Superseded,
        bare: &Overlaps,
    ) -> Result<(Self, Overlaps)> {
        // Until the steps are planned, each branch of superseded records counts as a partition.
        let mut branches = Branches::new();
        let (sorter, mut partitions) = (Sorter::default(), Partitions::new());
        let (mut input, mut has_times, mut has_headers) = (sorter.input(), false, false);
        let mut records_in_file = vec![0; files.len()];
        for (file, count) in records_in_file.iter_mut().enumerate() {
            let mut reading = OpenFile::open(&files, file)?;
            while let Some((mut entry, record, _)) = reading.next(&mut partitions)? {
                has_times |= record.timestamp.is_some();
                has_headers |= !record.headers.view().is_empty();
                let branch = (entry.partition, superseded.branch_of(&record));
                entry.partition = branches.number(|known| *known == branch, || branch);
                if !(bare.contains(entry.partition, entry.offset) && record.extras().is_empty()) {
                    input.join(entry)?;
                }
                *count += 1;
            }
        }
        input.flush()?;

        let steps = branches.all.iter().map(|_| VecDeque::new()).collect();
        let steps_left = vec![0; files.len()];
        let mut order = Self {
            files,
            partitions,
            steps,
            steps_left,
            reading: None,
            spool: None,
            repeats: 0,
            has_times_and_headers: (has_times, has_headers),
            superseded: <_>::default(),
        };
        let mut overlaps = Overlaps::default();
        let forks = branches.all.iter().filter_map(|(_, it)| Some(superseded.diverged_at((*it)?)));
        let forks = BTreeSet::from_iter(forks);
        let (mut rereading, mut is_spooled) = (Rereading::new(records_in_file), false);
        for entry in sorter.finish()? {
            let mut entry = entry?;
            if is_spooled {
                entry.tag = entry.partition.into();
            }
            if order.plan(entry, &forks, &mut overlaps)
                && !is_spooled
                && !rereading.allows_step(entry)
            {
                is_spooled = true;
                order.keep_one_step_for_each_branch();
            }
        }
        if is_spooled {
            overlaps.add_all_files(order.files.len());
        }
        let name =
            |&(number, branch): &(u32, _)| (order.partitions.all[number as usize].clone(), branch);
        let found_bare = overlaps.compare(
            &order.files,
            &Vec::from_iter(branches.all.iter().map(name)),
            &superseded,
        )?;
        order.join_branches(&branches, &superseded);
        order.superseded = superseded;
        if is_spooled {
            order.spool = Some(order.fill_spool(&branches, &rereading.records_in_file, bare)?);
        }
        Ok((order, found_bare))
    }

    /// The files that were found, sorted.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    /// The partitions of which they have records.
    pub fn partitions(&self) -> &[TopicPartition] {
        &self.partitions.all
    }

    /// Whether any record has a time, and whether any has headers.
    pub fn has_times_and_headers(&self) -> (bool, bool) {
        self.has_times_and_headers
    }

    /// How many lines are left out, because another has the same topic, partition and offset.
    pub fn repeats(&self) -> u64 {
        self.repeats
    }

    /// Says whether it has added a step. A step must end with a record, so none spans a gap that has
    /// one of the `forks`, the offsets at which `join_branches` splits steps.
    fn plan(&mut self, entry: Entry, forks: &BTreeSet<i64>, overlaps: &mut Overlaps) -> bool {
        let (steps, mut offsets) = (&mut self.steps[entry.partition as usize], entry.offsets());
        let planned = steps.back().map_or(0, |step| step.offsets.end);
        let repeated = offsets.start..offsets.end.min(planned);
        if !repeated.is_empty() {
            self.repeats += count(&repeated);
            let earlier = steps.iter().rev().take_while(|step| step.offsets.end > repeated.start);
            let runs = earlier.map(|step| step.run).chain([entry.tag]);
            overlaps.add(entry.partition, repeated.clone(), runs.map(file_of));
        }
        offsets.start = offsets.start.max(planned);
        let passes_fork = forks.range(planned + 1..).next().is_some_and(|at| *at <= offsets.start);
        match steps.back_mut() {
            _ if offsets.is_empty() => {}
            Some(step) if step.run == entry.tag && !passes_fork => step.offsets.end = offsets.end,
            _ => {
                steps.push_back(ReadStep { run: entry.tag, offsets });
                self.steps_left[file_of(entry.tag)] += 1;
                return true;
            }
        }
        false
    }

    fn keep_one_step_for_each_branch(&mut self) {
        for (branch, steps) in (0..).zip(&mut self.steps) {
            if let (Some(first), Some(last)) = (steps.front(), steps.back()) {
                let offsets = first.offsets.start..last.offsets.end;
                *steps = [ReadStep { run: branch, offsets }].into();
            }
        }
    }

    /// Reads all the files into a spool that has a section for each step.
    fn fill_spool(
        &mut self,
        branches: &Branches,
        records_in_file: &[u64],
        bare: &Overlaps,
    ) -> Result<Spool> {
        let (mut sections, mut of_branch) = (Vec::new(), HashMap::<_, Vec<_>>::new());
        for step in std::mem::take(&mut self.steps).into_iter().flatten() {
            let key @ (partition, branch) = branches.all[step.run as usize];
            of_branch.entry(key).or_default().push((step.offsets, sections.len() as u32));
            let partition = self.partitions.all[partition as usize].clone();
            sections.push(Section { partition, is_superseded: branch.is_some() });
        }
        Spool::fill(sections, |spool| {
            for (file, &count) in records_in_file.iter().enumerate() {
                let mut reading = OpenFile::open(&self.files, file)?;
                for _ in 0..count {
                    let next = reading.next(&mut self.partitions)?;
                    let (entry, record, line) = next.ok_or_else(|| changed(&self.files[file]))?;
                    let key = (entry.partition, self.superseded.branch_of(&record));
                    let is_listed = |number: &u32| bare.contains(*number, entry.offset);
                    if !bare.is_empty()
                        && branches.numbers.get(&key).is_some_and(is_listed)
                        && record.extras().is_empty()
                    {
                        continue;
                    }
                    let steps = of_branch.get(&key);
                    let step = steps.into_iter().flatten().find(|it| it.0.contains(&entry.offset));
                    let (_, section) = step.ok_or_else(|| changed(&self.files[file]))?;
                    spool.add(*section, &record, file, line)?;
                }
            }
            Ok(())
        })
    }

    /// Puts the steps of each branch among those of its partition, where the two diverged.
    fn join_branches(&mut self, branches: &Branches, superseded: &Superseded) {
        let mut planned = Vec::from_iter(branches.all.iter().zip(std::mem::take(&mut self.steps)));
        // The current records first, and then ever older branches.
        planned.sort_by_key(|((_, branch), _)| branch.map(Reverse));
        self.steps.resize_with(self.partitions.all.len(), VecDeque::new);
        for (&(partition, branch), older) in planned {
            let steps = &mut self.steps[partition as usize];
            let diverged_at = branch.map_or(0, |branch| superseded.diverged_at(branch));
            let (mut index, mut end) = (0, 0);
            // Where offsets go back, a later truncation begins, and this branch is older than that.
            while let Some(ReadStep { run, offsets }) = steps.get_mut(index)
                && (end..diverged_at).contains(&offsets.start)
            {
                (index, end) = (index + 1, offsets.end.min(diverged_at));
                if offsets.end > diverged_at {
                    let rest = ReadStep { run: *run, offsets: diverged_at..offsets.end };
                    offsets.end = diverged_at;
                    self.steps_left[file_of(rest.run)] += 1;
                    steps.insert(index, rest);
                }
            }
            let later = steps.split_off(index);
            steps.extend(older.into_iter().chain(later));
        }
    }

    /// The file to read next: of those that hold some partition's next step, the one that will leave
    /// the fewest steps for a later reading.
    fn best_file(&self) -> Option<usize> {
        let mut not_due = HashMap::new();
        for file in self.steps.iter().filter_map(VecDeque::front).map(|step| file_of(step.run)) {
            *not_due.entry(file).or_insert(self.steps_left[file]) -= 1;
        }
        not_due.into_iter().min_by_key(|&(file, count)| (count, file)).map(|(file, _)| file)
    }

    fn next_record(&mut self) -> Result<Option<StoredRecord>> {
        if let Some(spool) = &mut self.spool {
            return spool.next_record();
        }
        loop {
            let Some((reading, steps_before)) = &mut self.reading else {
                let Some(file) = self.best_file() else { return Ok(None) };
                self.reading = Some((OpenFile::open(&self.files, file)?, self.steps_left[file]));
                continue;
            };
            let file = reading.file;
            let Some((entry, record, line)) = reading.next(&mut self.partitions)? else {
                if self.steps_left[file] == *steps_before {
                    return Err(changed(&self.files[file]));
                }
                self.reading = None;
                continue;
            };
            let is_superseded = self.superseded.branch_of(&record).is_some();
            let LocatedRecord { offset, key, value, timestamp, headers, .. } = record;
            let Some(steps) = self.steps.get_mut(entry.partition as usize) else { continue };
            let is_due = |step: &&ReadStep| step.run == entry.tag && step.offsets.contains(&offset);
            let Some(step) = steps.front().filter(is_due) else { continue };
            if step.offsets.end == offset + 1 {
                steps.pop_front();
                self.steps_left[file] -= 1;
            }
            let partition = self.partitions.all[entry.partition as usize].clone();
            let (key, value) = (key.map(Cow::into_owned), value.map(Cow::into_owned));
            return Ok(Some(StoredRecord {
                partition,
                offset,
                key,
                value,
                timestamp,
                headers,
                file,
                line,
                is_superseded,
            }));
        }
    }
}

impl Iterator for InOrder {
    type Item = Result<StoredRecord>;

    fn next(&mut self) -> Option<Self::Item> {
        let next = self.next_record();
        if next.is_err() {
            (self.steps, self.reading, self.spool) = (Vec::new(), None, None);
        }
        next.transpose()
    }
}

impl Rereading {
    fn new(records_in_file: Vec<u64>) -> Self {
        let (files, records) = (records_in_file.len(), records_in_file.iter().sum::<u64>());
        Self {
            records_in_file,
            most_steps: vec![1; files],
            latest: vec![(0, 0); files],
            records_allowed: records * MAX_REREADINGS,
        }
    }

    /// Counts a step that starts at `entry`. All steps of a partition must come together.
    fn allows_step(&mut self, entry: Entry) -> bool {
        let file = file_of(entry.tag);
        let (partition, steps) = self.latest[file];
        let steps = if partition == entry.partition { steps + 1 } else { 1 };
        self.latest[file] = (entry.partition, steps);
        if steps > self.most_steps[file] {
            self.most_steps[file] = steps;
            self.records_allowed = self.records_allowed.saturating_sub(self.records_in_file[file]);
        }
        self.records_allowed > 0
    }
}

impl<K: Clone + Eq + Hash> Numbering<K> {
    fn new() -> Self {
        Self { all: Vec::new(), numbers: HashMap::new(), latest: 0 }
    }

    /// Records come in long runs of one key, so it calls `make` only if the latest key is another.
    fn number(&mut self, is_it: impl Fn(&K) -> bool, make: impl Fn() -> K) -> u32 {
        if !self.all.get(self.latest as usize).is_some_and(is_it) {
            self.latest = *self.numbers.entry(make()).or_insert_with_key(|new| {
                self.all.push(new.clone());
                self.all.len() as u32 - 1
            });
        }
        self.latest
    }
}

impl OpenFile {
    fn open(files: &[PathBuf], file: usize) -> Result<Self> {
        Ok(Self { file, records: RecordFile::open(files[file].clone())?, seen: HashMap::new() })
    }

    /// The next record, with its line and its entry, whose tag is its [`AscendingRun`].
    fn next(
        &mut self,
        partitions: &mut Partitions,
    ) -> Result<Option<(Entry, LocatedRecord<'_>, u64)>> {
        if !self.records.advance()? {
            return Ok(None);
        }
        let record = self.records.record()?;
        let partition = partitions.number(
            |known| (&*known.topic, known.partition) == (&*record.topic, record.partition),
            || TopicPartition::new(&*record.topic, record.partition),
        );
        let (latest, reversals) = self.seen.entry(partition).or_insert((-1, 0));
        let goes_back = record.offset <= std::mem::replace(latest, record.offset);
        let too_often =
            || self.records.error("the offsets go back too often; split the file".into());
        *reversals = reversals.checked_add(goes_back.into()).ok_or_else(too_often)?;
        let run = (self.file as u64) << 32 | u64::from(*reversals);
        Ok(Some((Entry::new(partition, record.offset, run), record, self.records.number())))
    }
}

fn changed(file: &Path) -> Error {
    invalid(file, "it has changed since it was first read")
}

fn file_of(run: AscendingRun) -> usize {
    (run >> 32) as usize
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};
    use std::fs;

    use super::*;

    fn line(partition: i32, offset: i64) -> String {
        format!(
            "{{\"topic\":\"t\",\"partition\":{partition},\"offset\":{offset},\"payload\":null}}\n"
        )
    }

    #[test]
    fn any_spread_of_offsets_over_files_comes_out_in_order_and_once() {
        for seed in 0..100 {
            let (dir, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(seed));
            let (mut expected, mut lines) = (BTreeMap::<_, BTreeSet<_>>::new(), 0);
            for file in 0..4 {
                let mut text = String::new();
                for _ in 0..random.usize(..6) {
                    let (partition, start) = (random.i32(0..3), random.i64(0..30));
                    for offset in (start..start + random.i64(1..12)).step_by(random.usize(1..3)) {
                        text += &line(partition, offset);
                        expected.entry(partition).or_default().insert(offset);
                        lines += 1;
                    }
                }
                fs::write(dir.path().join(format!("{file}.jsonl")), text).unwrap();
            }
            let mut order = InOrder::open([dir.path()]).unwrap();
            let mut given = BTreeMap::<_, Vec<_>>::new();
            for record in order.by_ref().map(Result::unwrap) {
                given.entry(record.partition.partition).or_default().push(record.offset);
                lines -= 1;
            }
            let expected = expected.into_iter().map(|(key, set)| (key, Vec::from_iter(set)));
            assert_eq!((given, order.repeats()), (expected.collect(), lines), "seed {seed}");
        }
    }

    #[test]
    fn different_records_at_one_offset_are_no_repeats() {
        let dir = tempfile::tempdir().unwrap();
        let lines = |offsets: Range<i64>| String::from_iter(offsets.map(|offset| line(3, offset)));
        fs::write(dir.path().join("a.jsonl"), lines(0..9)).unwrap();
        fs::write(dir.path().join("b.jsonl"), lines(5..7) + &line(3, 7).replace("null", "\"\""))
            .unwrap();
        let error = InOrder::open([dir.path()]).unwrap_err().to_string();
        assert!(error.contains("t/3: the files have different records at offset 7"), "{error}");
    }

    #[cfg(unix)]
    #[test]
    fn a_linked_folder_is_not_passed_over() {
        let dir = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink(dir.path(), dir.path().join("link")).unwrap();
        assert!(InOrder::open([dir.path()]).unwrap_err().to_string().contains("cannot follow"));
    }

    #[test]
    fn rows_that_are_shuffled_or_dealt_out_come_whole_in_order_and_once() {
        let extras = r#""tstype":"logappend","ts":5,"headers":["a",null],"key":"","payload""#;
        let full = |at: i64| line((at % 3) as i32, at).replace(r#""payload""#, extras);
        let lines =
            Vec::from_iter((0..600).map(|at| if at % 2 == 0 { full(at) } else { line(0, at) }));
        let read = |files: &[String]| {
            let dir = tempfile::tempdir().unwrap();
            for (number, text) in files.iter().enumerate() {
                fs::write(dir.path().join(format!("{number}.jsonl")), text).unwrap();
            }
            let order = InOrder::open([dir.path()])?;
            let facts = (order.spool.is_some(), order.repeats());
            let mut records = Vec::from_iter(order.map(Result::unwrap));
            for it in &mut records {
                let text = files[it.file].lines().nth(it.line as usize - 1).unwrap();
                assert_eq!(text, lines[it.offset as usize].trim_end());
                (it.file, it.line) = (0, 0);
            }
            records.sort_by_key(|it| it.partition.clone());
            Ok::<_, Error>((records, facts))
        };
        let (sorted, facts) = read(&[lines.concat()]).unwrap();
        assert_eq!((sorted.len(), facts), (600, (false, 0)));

        let dealt =
            [0, 1].map(|first| String::from_iter(lines[first..].iter().step_by(2).cloned()));
        assert_eq!(read(&dealt).unwrap(), (sorted.clone(), (true, 0)));
        let mut shuffled = [&lines, &lines[500..]].concat();
        fastrand::Rng::with_seed(1).shuffle(&mut shuffled);
        let mut files = Vec::from_iter(shuffled.chunks(300).map(<[_]>::concat));
        assert_eq!(read(&files).unwrap(), (sorted, (true, 100)));

        files.push(line(0, 599).replace("null", r#""""#));
        assert!(matches!(read(&files), Err(Error::Conflict { offset: 599, .. })));
    }

    #[test]
    fn superseded_records_among_shuffled_rows_come_before_those_that_took_their_offsets() {
        use crate::read::superseded::{Branch, Hash, write_list};
        let dir = tempfile::tempdir().unwrap();
        let hash = |at| Hash(kafka08_client::Fingerprint::of_parts(at, None, Some(b"")).hash());
        let records = Vec::from_iter((50..80).map(|at| (at, hash(at))));
        let branch = Branch { topic: "t".into(), partition: 0, diverged_at: 50, records };
        write_list(dir.path(), &[branch]).unwrap();
        let lost = (50..80).map(|at| line(0, at).replace("null", r#""""#));
        let mut lines = Vec::from_iter((0..100).map(|at| line(0, at)).chain(lost));
        fastrand::Rng::with_seed(1).shuffle(&mut lines);
        fs::write(dir.path().join("a.jsonl"), lines.concat()).unwrap();
        let order = InOrder::open([dir.path()]).unwrap().map(Result::unwrap);
        let expected = (0..80).map(|at| (at, at >= 50)).chain((50..100).map(|at| (at, false)));
        assert!(order.map(|it| (it.offset, it.is_superseded)).eq(expected));
    }

    #[test]
    fn superseded_records_may_follow_a_gap_that_compaction_left() {
        use crate::read::superseded::{Branch, Hash, write_list};
        let dir = tempfile::tempdir().unwrap();
        let hash = Hash(kafka08_client::Fingerprint::of_parts(5, None, Some(b"")).hash());
        let records = vec![(5, hash)];
        let branch = Branch { topic: "t".into(), partition: 0, diverged_at: 5, records };
        write_list(dir.path(), &[branch]).unwrap();
        fs::write(dir.path().join("a.jsonl"), [0, 1, 5, 6].map(|at| line(0, at)).concat()).unwrap();
        fs::write(dir.path().join("b.jsonl"), line(0, 5).replace("null", "\"\"")).unwrap();
        let order = InOrder::open([dir.path()]).unwrap().map(Result::unwrap);
        let expected = [(0, false), (1, false), (5, true), (5, false), (6, false)];
        assert_eq!(Vec::from_iter(order.map(|it| (it.offset, it.is_superseded))), expected);
    }

    #[test]
    fn a_line_with_a_time_takes_the_place_of_the_same_line_without() {
        let timed =
            |at| line(0, at).replace(r#""payload""#, r#""tstype":"create","ts":5,"payload""#);
        for is_shuffled in [false, true] {
            let dir = tempfile::tempdir().unwrap();
            let mut bare = Vec::from_iter((0..100).map(|at| line(0, at)));
            if is_shuffled {
                fastrand::Rng::with_seed(1).shuffle(&mut bare);
            }
            fs::write(dir.path().join("a.jsonl"), bare.concat()).unwrap();
            let is_timed = |at: &i64| (40..50).contains(at) || *at >= 90;
            let lines = String::from_iter((0..120).filter(is_timed).map(timed));
            fs::write(dir.path().join("b.jsonl"), lines).unwrap();
            let order = InOrder::open([dir.path()]).unwrap();
            assert_eq!((order.repeats(), order.spool.is_some()), (20, is_shuffled));
            let given = order.map(Result::unwrap).map(|it| (it.offset, it.timestamp.is_some()));
            assert!(given.eq((0..120).map(|at| (at, is_timed(&at)))));
        }
    }

    #[test]
    fn a_file_that_changes_is_an_error() {
        let dir = tempfile::tempdir().unwrap();
        let file = dir.path().join("a.jsonl");
        fs::write(&file, line(0, 0)).unwrap();
        let mut order = InOrder::open([&file]).unwrap();
        fs::write(&file, line(1, 0)).unwrap();
        assert!(order.next().unwrap().unwrap_err().to_string().contains("has changed"));
        assert!(order.next().is_none());
    }
}
