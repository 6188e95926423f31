//! The table of damage in `docs/dev/log-format.md`, row by row, and the repair of each.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use kafka08_wal::{
    Damage, Error, FileSystem, Log, Position, Repair, SimulatedDisk, Trim, check_on, records_on,
    repair_on,
};

use crate::{DIR, Record, all, append, copy_of, is_segment, open, roll, segments};

/// The size of a segment's header, and of a frame's.
const HEADER: usize = 32;

/// Three segments. Records 0 to 2 are in the first, 3 and 4 in the second, 5 to 10 in the last.
/// Record 7 is the last one synced.
#[derive(Clone)]
struct Sample {
    disk: SimulatedDisk,
    records: Vec<Record>,
}

impl Sample {
    fn crashed() -> Self {
        Self::ended_by(drop)
    }

    fn closed() -> Self {
        Self::ended_by(|log| log.close().unwrap())
    }

    fn ended_by(end: fn(Log)) -> Self {
        let disk = SimulatedDisk::new(0);
        let (mut log, _) = open(&disk).unwrap();
        let mut records = Vec::new();
        for index in 0..11 {
            let write = if matches!(index, 3 | 5) { roll } else { append };
            records.push(write(&mut log, &vec![index + 1; usize::from(index) * 3]));
            if matches!(index, 1 | 6 | 7) {
                log.sync().unwrap();
            }
        }
        end(log);
        Self { disk: copy_of(&disk, 0), records }
    }

    fn copy(&self, seed: u64) -> Self {
        Self { disk: copy_of(&self.disk, seed), ..self.clone() }
    }

    fn fs(&self) -> Arc<dyn FileSystem> {
        Arc::new(self.disk.clone())
    }

    fn segment(&self, index: usize) -> PathBuf {
        segments(&self.disk).swap_remove(index).0
    }

    fn contents(&self, path: &Path) -> Vec<u8> {
        self.disk.files().into_iter().find(|(name, _)| name == path).unwrap().1
    }

    /// The file and the bytes of a record's frame.
    fn frame(&self, index: usize) -> (PathBuf, Range<usize>) {
        let (position, bytes) = &self.records[index];
        let position = u64::from(*position) as usize;
        let first = [0, 3, 5].into_iter().rfind(|&first| first <= index).unwrap();
        let base = u64::from(self.records[first].0) as usize - HEADER;
        let start = position - base;
        (Path::new(DIR).join(format!("{base:020}.wal")), start..start + HEADER + bytes.len())
    }

    fn edit(&self, path: &Path, edit: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = self.contents(path);
        edit(&mut bytes);
        self.disk.put(path, &bytes);
    }

    fn zero(&self, record: usize) -> (PathBuf, Range<usize>) {
        let (file, frame) = self.frame(record);
        self.edit(&file, |bytes| bytes[frame.clone()].fill(0));
        (file, frame)
    }

    /// Both `check` and `open` must refuse, in the same words, and change nothing.
    fn refusal(&self) -> (PathBuf, usize, Damage) {
        let before = self.disk.files();
        let error = open(&self.disk).unwrap_err();
        assert_eq!(check_on(self.fs(), DIR).unwrap_err().to_string(), error.to_string());
        assert_eq!(self.disk.files(), before);
        let Error::Damaged { file, offset, damage, .. } = error else { panic!("{error}") };
        (file, offset as usize, damage)
    }

    /// The log must open with exactly these records, as `check` foretold, and take more.
    fn opens_with(&self, expected: &[Record]) -> Option<Trim> {
        let before = self.disk.files();
        let foretold = check_on(self.fs(), DIR).unwrap();
        let dumped: Vec<_> = records_on(self.fs(), DIR).unwrap().map(Result::unwrap).collect();
        assert_eq!(self.disk.files(), before);

        let (mut log, recovery) = open(&self.disk).unwrap();
        assert_eq!(recovery, foretold);
        assert_eq!(dumped, expected);
        assert_eq!(all(&log), expected);
        let next = append(&mut log, b"next");
        log.close().unwrap();
        assert_eq!(all(&open(&self.disk).unwrap().0), [expected, &[next]].concat());
        recovery.trimmed
    }

    /// After a repair, all records but the lost ones must be where they were.
    fn repairs_losing(&self, lost: impl IntoIterator<Item = usize>) -> Repair {
        let lost: Vec<_> = lost.into_iter().collect();
        let left = (0..self.records.len()).filter(|index| !lost.contains(index));
        let left: Vec<_> = left.map(|index| self.records[index].clone()).collect();
        let repair = repair_on(self.fs(), DIR).unwrap();
        assert!(repair.repaired);
        assert_eq!(repair.records, left.len() as u64);
        self.disk.lose_power();
        assert_eq!(self.opens_with(&left), None);
        repair
    }
}

fn manifest() -> PathBuf {
    Path::new(DIR).join("manifest")
}

fn losses(repair: &Repair) -> Vec<(PathBuf, Range<usize>)> {
    let narrow = |bytes: &Range<u64>| bytes.start as usize..bytes.end as usize;
    repair.lost.iter().map(|loss| (loss.file.clone(), narrow(&loss.bytes))).collect()
}

#[test]
fn an_unsealed_last_file_cut_at_any_byte_opens_with_every_whole_record() {
    let whole = Sample::crashed();
    let file = whole.segment(2);
    let frames: Vec<_> = (5..11).map(|record| whole.frame(record).1).collect();
    // Sync marks lie between some of the records.
    let boundaries: Vec<_> = frames.iter().flat_map(|frame| [frame.start, frame.end]).collect();
    for size in 0..whole.contents(&file).len() {
        let sample = whole.copy(0);
        sample.edit(&file, |bytes| bytes.truncate(size));
        let kept = frames.iter().filter(|frame| frame.end <= size).count();
        let trim = sample.opens_with(&sample.records[..5 + kept]);

        let intact = boundaries.iter().copied().rfind(|&end| kept > 0 && end <= size).unwrap_or(0);
        let expected = (intact < size || size == 0).then(|| (file.clone(), intact, size - intact));
        let found = trim.map(|trim| (trim.file, trim.offset as usize, trim.bytes as usize));
        assert_eq!(found, expected, "cut at {size}");
        assert_eq!(segments(&sample.disk).len(), if kept == 0 { 2 } else { 3 });
    }
}

#[test]
fn an_unsealed_only_file_cut_at_any_byte_of_its_first_record_opens_empty() {
    for size in 0..Sample::crashed().frame(5).1.end {
        let sample = Sample::ended_by(|mut log| log.release_before(u64::MAX.into()).unwrap());
        sample.edit(&sample.segment(0), |bytes| bytes.truncate(size));
        assert!(sample.opens_with(&[]).is_some());
    }
}

#[test]
fn a_hole_in_the_unsynced_tail_is_trimmed_with_all_after_it() {
    for record in 8..11 {
        let sample = Sample::crashed();
        let (file, frame) = sample.zero(record);
        let tail = sample.contents(&file).len() - frame.start;
        let trim = sample.opens_with(&sample.records[..record]).unwrap();
        assert_eq!((trim.file, trim.offset, trim.bytes), (file, frame.start as u64, tail as u64));
    }
}

#[test]
fn zeros_or_stale_frames_after_an_unsealed_tail_are_trimmed() {
    let whole = Sample::crashed();
    for junk in [vec![0; 300_000], whole.contents(&whole.segment(2))[HEADER..].to_vec()] {
        let sample = whole.copy(0);
        sample.edit(&sample.segment(2), |bytes| bytes.extend(&junk));
        assert_eq!(sample.opens_with(&sample.records).unwrap().bytes, junk.len() as u64);
    }
}

#[test]
fn a_hole_in_synced_data_is_refused_even_without_a_seal() {
    for record in 0..8 {
        let sample = Sample::crashed();
        let (file, frame) = sample.zero(record);
        assert_eq!(sample.refusal(), (file.clone(), frame.start, Damage::Checksum));
        assert_eq!(losses(&sample.repairs_losing([record])), [(file, frame)]);
    }
}

#[test]
fn the_sync_mark_alone_vouches_for_the_last_synced_record() {
    let sample = Sample::crashed();
    let (file, frame) = sample.zero(7);
    sample.edit(&file, |bytes| bytes.truncate(frame.end + HEADER));
    assert_eq!(sample.refusal(), (file.clone(), frame.start, Damage::Checksum));

    sample.edit(&file, |bytes| bytes.truncate(frame.end));
    assert!(sample.opens_with(&sample.records[..7]).is_some());
}

#[test]
fn a_flip_of_any_byte_of_a_closed_log_is_refused_and_costs_at_most_one_record() {
    let whole = Sample::closed();
    let frames: Vec<_> = (0..11).map(|record| whole.frame(record)).collect();
    for (path, original) in whole.disk.files() {
        for offset in 0..original.len() {
            let sample = whole.copy(0);
            sample.edit(&path, |bytes| bytes[offset] ^= 0xff);
            assert_eq!(sample.refusal().0, path);

            let sample = whole.copy(0);
            sample.edit(&path, |bytes| bytes[offset] ^= 1 << (offset % 8));
            let damaged = sample.contents(&path);
            let (file, start, _) = sample.refusal();
            assert!(file == path && start <= offset);

            let hit = frames.iter().position(|(file, at)| *file == path && at.contains(&offset));
            let repair = sample.repairs_losing(hit);
            let reported = |(file, at): &(_, Range<_>)| *file == path && at.contains(&offset);
            assert_eq!(losses(&repair).iter().any(reported), is_segment(&path));
            assert_eq!(repair.kept.len(), 1);
            assert_eq!(sample.contents(&repair.kept[0]), damaged);
        }
    }
}

#[test]
fn a_finished_segment_cut_at_any_byte_is_refused() {
    for (whole, segment) in [(Sample::crashed(), 1), (Sample::closed(), 2)] {
        let file = whole.segment(segment);
        let full_size = whole.contents(&file).len();
        for size in 0..full_size {
            let sample = whole.copy(0);
            sample.edit(&file, |bytes| bytes.truncate(size));
            assert!(matches!(sample.refusal(), (name, _, Damage::Truncated) if name == file));
            let is_cut = |&record: &usize| matches!(whole.frame(record), (name, frame) if name == file && frame.end > size);
            let repair = sample.repairs_losing((0..11).filter(is_cut));
            assert!(matches!(&losses(&repair)[..], [(_, at)] if at.end == full_size));
        }
    }
}

#[test]
fn bytes_after_a_finished_segment_are_refused() {
    for segment in 0..3 {
        let sample = Sample::closed();
        let file = sample.segment(segment);
        let size = sample.contents(&file).len();
        sample.edit(&file, |bytes| bytes.push(0));
        assert_eq!(sample.refusal(), (file.clone(), size, Damage::TrailingBytes));
        assert_eq!(losses(&sample.repairs_losing([])), [(file, size..size + 1)]);
    }
}

#[test]
fn a_missing_segment_is_refused_whether_first_middle_or_last() {
    for (segment, lost) in [(0, 0..3), (1, 3..5), (2, 5..11)] {
        for sample in [Sample::crashed(), Sample::closed()] {
            let file = sample.segment(segment);
            sample.disk.remove(&file).unwrap();
            assert_eq!(sample.refusal(), (file.clone(), 0, Damage::Missing));
            assert_eq!(sample.repairs_losing(lost.clone()).lost[0].file, file);
        }
    }
}

#[test]
fn a_log_that_lost_every_segment_is_repaired_to_an_empty_one() {
    let sample = Sample::closed();
    segments(&sample.disk).iter().for_each(|(file, _)| sample.disk.remove(file).unwrap());
    assert_eq!(sample.refusal().2, Damage::Missing);
    assert_eq!(sample.repairs_losing(0..11).lost.len(), 3);
}

#[test]
fn a_missing_manifest_is_refused_and_rebuilt() {
    let sample = Sample::closed();
    let (middle, bytes) = segments(&sample.disk).swap_remove(1);
    sample.disk.remove(&manifest()).unwrap();
    assert_eq!(sample.refusal(), (manifest(), 0, Damage::Missing));
    assert_eq!(losses(&sample.copy(0).repairs_losing([])), []);

    sample.disk.remove(&middle).unwrap();
    assert_eq!(losses(&sample.repairs_losing(3..5)), [(middle, 0..bytes.len())]);
}

#[test]
fn a_file_of_another_log_is_refused() {
    let (sample, other) = (Sample::crashed(), Sample::crashed());
    let file = sample.segment(2);
    sample.disk.put(&file, &other.contents(&file));
    assert_eq!(sample.refusal(), (file, 0, Damage::Foreign));
    sample.repairs_losing(5..11);

    let sample = Sample::crashed();
    sample.disk.put(manifest(), &other.contents(&manifest()));
    assert_eq!(sample.refusal().2, Damage::Foreign);
    sample.repairs_losing([]);
}

#[test]
fn a_file_of_another_log_is_not_taken_for_one_that_was_released() {
    let (sample, other) = (Sample::crashed(), Sample::crashed());
    let (file, foreign) = segments(&other.disk).swap_remove(0);
    open(&sample.disk).unwrap().0.release_before(sample.records[3].0).unwrap();
    sample.disk.put(&file, &foreign);
    assert_eq!(sample.refusal(), (file, 0, Damage::Unlisted));
    sample.repairs_losing(0..3);
    assert!(sample.disk.files().iter().any(|(_, bytes)| *bytes == foreign), "it should be kept");
}

#[test]
fn records_that_changed_places_are_refused() {
    let sample = Sample::closed();
    let ((file, first), (_, second)) = (sample.frame(8), sample.frame(9));
    sample.edit(&file, |bytes| bytes[first.start..second.end].rotate_left(first.len()));
    assert_eq!(sample.refusal(), (file, first.start, Damage::Checksum));
    sample.repairs_losing([8, 9]);
}

#[test]
fn a_segment_that_an_outdated_manifest_omits_is_refused_and_taken_back() {
    let mut sample = Sample::crashed();
    let (mut log, _) = open(&sample.disk).unwrap();
    let outdated = sample.contents(&manifest());
    sample.records.extend([roll(&mut log, b"state"), append(&mut log, b"data")]);
    drop(log);
    sample.disk.put(manifest(), &outdated);
    assert_eq!(sample.refusal(), (sample.segment(3), 0, Damage::Unlisted));
    assert_eq!(losses(&sample.repairs_losing([])), []);
}

#[test]
fn what_an_interrupted_roll_or_release_left_is_deleted() {
    let sample = Sample::crashed();
    let (first, released) = segments(&sample.disk).swap_remove(0);
    let (mut log, _) = open(&sample.disk).unwrap();
    log.release_before(sample.records[3].0).unwrap();
    let before_roll = sample.contents(&manifest());
    roll(&mut log, b"state");
    drop(log);
    sample.disk.put(first, &released);
    sample.disk.put(manifest(), &before_roll);
    assert_eq!(segments(&sample.disk).len(), 4);
    assert_eq!(sample.opens_with(&sample.records[3..]), None);
    assert_eq!(segments(&sample.disk).len(), 2);
}

#[test]
fn a_later_format_is_neither_opened_nor_repaired() {
    let sample = Sample::closed();
    sample.edit(&manifest(), |bytes| {
        bytes[11] = 2;
        let (covered, checksum) = bytes.split_last_chunk_mut().unwrap();
        *checksum = crc32fast::hash(covered).to_be_bytes();
    });
    let before = sample.disk.files();
    for error in [open(&sample.disk).unwrap_err(), repair_on(sample.fs(), DIR).unwrap_err()] {
        assert!(matches!(error, Error::UnsupportedVersion { version: 2, .. }), "{error}");
    }
    assert_eq!(sample.disk.files(), before);
}

#[test]
fn a_refusal_names_the_file_the_byte_and_the_command() {
    let sample = Sample::closed();
    sample.zero(1);
    assert_eq!(
        open(&sample.disk).unwrap_err().to_string(),
        "/state/log/00000000000000000000.wal is damaged at byte 64: the checksum does not match; \
         repair the log in /state/log to salvage the rest"
    );
    let dumped: Vec<_> = records_on(sample.fs(), DIR).unwrap().collect();
    assert!(matches!(dumped[..], [Ok(_), Err(Error::Damaged { offset: 64, .. })]));
}

#[test]
fn a_reader_tells_damage_from_a_record_given_up() {
    let sample = Sample::closed();
    let read =
        |record: usize| open(&sample.disk).unwrap().0.reader().read(sample.records[record].0);
    let (log, _) = open(&sample.disk).unwrap();
    let (file, frame) = sample.frame(8);
    sample.edit(&file, |bytes| bytes[frame.end - 1] ^= 1);
    sample.zero(9);
    for (position, _) in &sample.records[8..10] {
        assert!(matches!(log.reader().read(*position), Err(Error::Damaged { .. })));
    }
    drop(log);

    sample.repairs_losing([8, 9]);
    assert!(matches!(read(8), Err(Error::NoRecord { .. })));
    assert!(matches!(read(9), Err(Error::NoRecord { .. })));
    assert_eq!(read(10).unwrap(), sample.records[10].1);
}

#[test]
fn repair_leaves_a_log_that_opens_alone() {
    let sample = Sample::crashed();
    sample.zero(9);
    let before = sample.disk.files();
    let repair = repair_on(sample.fs(), DIR).unwrap();
    assert_eq!((repair.repaired, repair.records), (false, 9));
    assert_eq!(sample.disk.files(), before);
}

#[test]
fn a_log_that_is_repaired_at_the_last_position_opens_and_grows() {
    for base in [1 << 62, i64::MAX] {
        let disk = SimulatedDisk::new(0);
        disk.put(format!("{DIR}/{base:020}.wal"), b"garbage");
        disk.put(manifest(), b"garbage");
        repair_on(Arc::new(disk.clone()), DIR).unwrap();
        let (mut log, _) = open(&disk).unwrap();
        let record = append(&mut log, b"more");
        log.close().unwrap();
        assert_eq!(all(&open(&disk).unwrap().0), [record]);
    }
}

#[test]
fn a_second_repair_keeps_the_files_of_the_first() {
    let sample = Sample::closed();
    let kept = [6, 9].map(|record| {
        let damaged = sample.contents(&sample.zero(record).0);
        (repair_on(sample.fs(), DIR).unwrap().kept.remove(0), damaged)
    });
    for (path, damaged) in kept {
        assert_eq!(sample.contents(&path), damaged);
    }
}

#[test]
fn repair_finds_a_record_wherever_it_lies_beyond_a_large_hole() {
    // The search reads 256 KiB at a time, so these sizes move the next header across that edge.
    for size in ((256 << 10) - 66..(256 << 10) - 28).step_by(4) {
        let disk = SimulatedDisk::new(0);
        let (mut log, _) = open(&disk).unwrap();
        let records = vec![append(&mut log, &vec![7; size]), append(&mut log, b"after")];
        log.close().unwrap();
        let sample = Sample { disk, records };
        assert_eq!(sample.records[0].0, Position::from(HEADER as u64));
        sample.edit(&sample.segment(0), |bytes| bytes[HEADER] ^= 1);
        sample.repairs_losing([0]);
    }
}

#[test]
fn a_crash_at_any_operation_of_a_repair_loses_nothing_more() {
    let whole = Sample::closed();
    let damaged = [1, 6].map(|record| whole.contents(&whole.zero(record).0));
    whole.edit(&whole.segment(1), |bytes| bytes.fill(9));
    whole.edit(&manifest(), |bytes| bytes[20] ^= 1);
    let left = [0, 2, 5, 7, 8, 9, 10].map(|record| whole.records[record].clone());
    for operation in 0.. {
        println!("crash at {operation}");
        let sample = whole.copy(operation);
        sample.disk.crash_at(operation);
        let finished = repair_on(sample.fs(), DIR).is_ok();
        sample.disk.lose_power();
        repair_on(sample.fs(), DIR).unwrap();
        sample.opens_with(&left);
        let files = sample.disk.files();
        assert!(damaged.iter().all(|bytes| files.iter().any(|(_, kept)| kept == bytes)));
        if finished {
            break;
        }
    }
}
