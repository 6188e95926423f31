//! Logs that were cut, damaged and repaired, and the log that every version must open.

use std::fs;
use std::path::PathBuf;

use kafka08_client::LossCause;
use tempfile::TempDir;

use super::*;
use crate::log;

fn open(dir: &Path) -> Result<TestEngine> {
    TestEngine::open_at(dir, Options::default(), &ReceiverConfig::default())
}

/// Five batches of ten records from each of two partitions, the first of them acknowledged.
fn fill(test: &mut TestEngine) -> Vec<Seen> {
    let claims = [0, 1].map(|partition| test.claim(partition, 0));
    let mut batches = Vec::new();
    for start in (0..50).step_by(10) {
        claims.iter().for_each(|claim| test.receive(claim, start..start + 10));
        batches.extend(test.pass(1000).unwrap());
    }
    test.engine.acknowledge(batches.remove(0).counts).unwrap();
    batches
}

fn closed_log() -> (TempDir, Vec<Seen>) {
    let dir = tempfile::tempdir().unwrap();
    let mut test = open(dir.path()).unwrap();
    let batches = fill(&mut test);
    test.engine.close().unwrap();
    (dir, batches)
}

fn copy_of(dir: &Path) -> TempDir {
    let copy = tempfile::tempdir().unwrap();
    for entry in fs::read_dir(dir).unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), copy.path().join(entry.file_name())).unwrap();
    }
    copy
}

fn segments(dir: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "wal"));
    paths.sort();
    paths
}

fn disk_with(files: &[(PathBuf, Vec<u8>)]) -> SimulatedDisk {
    let disk = SimulatedDisk::new(0);
    files.iter().for_each(|(path, bytes)| disk.put(path, bytes));
    disk
}

#[test]
fn flipping_any_byte_of_a_closed_log_is_refused_with_the_way_out() {
    let (disk, config) = (SimulatedDisk::new(0), ReceiverConfig::default());
    let mut test = TestEngine::open(&disk, &config).unwrap();
    fill(&mut test);
    test.engine.close().unwrap();
    for (path, mut bytes) in disk.files() {
        for index in 0..bytes.len() {
            bytes[index] ^= 0x10;
            disk.put(&path, &bytes);
            let error = TestEngine::open(&disk, &config).err().expect("a refusal").to_string();
            let names_all =
                error.contains(path.to_str().unwrap()) && error.contains("repair the log");
            assert!(names_all, "byte {index}: {error}");
            bytes[index] ^= 0x10;
        }
        disk.put(&path, &bytes);
    }
}

#[test]
fn a_last_file_cut_at_any_byte_opens_with_every_whole_record_and_reports_the_trim() {
    let (disk, config) = (SimulatedDisk::new(0), ReceiverConfig::default());
    let mut test = TestEngine::open(&disk, &config).unwrap();
    let all = records_of(&fill(&mut test));
    let files = disk.files();
    let is_segment = |path: &Path| path.extension().is_some_and(|extension| extension == "wal");
    let (last, bytes) = files.iter().rfind(|(path, _)| is_segment(path)).unwrap();

    let (mut most, mut unreported) = (0, 0);
    for size in 0..bytes.len() {
        let disk = disk_with(&files);
        disk.put(last, &bytes[..size]);
        let mut test = TestEngine::open(&disk, &config).unwrap();
        let mut records = records_of(&test.pass(1000).unwrap());
        // The acknowledgement of the first ten may be among what was cut.
        records.retain(|(_, offset)| *offset >= 10);
        assert!(all.starts_with(&records) && records.len() >= most, "cut at {size}");
        most = records.len();
        unreported += usize::from(!test.is_trimmed);
    }
    assert_eq!(most, all.len());
    assert!(unreported < 16, "only a cut between two frames leaves no trace, not {unreported}");
}

#[test]
fn a_repair_names_every_offset_that_it_does_not_deliver() {
    let (original, batches) = closed_log();
    let mut losses = 0;
    for segment in segments(original.path()) {
        let bytes = fs::read(&segment).unwrap();
        // Past the end stands for a file that is gone.
        for index in (0..bytes.len()).step_by(61).chain([bytes.len()]) {
            let dir = copy_of(original.path());
            let (path, mut damaged) =
                (dir.path().join(segment.file_name().unwrap()), bytes.clone());
            match damaged.get_mut(index) {
                Some(byte) => *byte ^= 1,
                None => damaged.clear(),
            }
            fs::write(&path, damaged).unwrap();
            let (repair, is_gone) = (log::repair(&dir).unwrap(), index == bytes.len());

            let mut test = open(dir.path()).unwrap();
            let after = test.pass(1000).unwrap();
            let delivered = records_of(&after);
            for place in records_of(&batches) {
                let names = |lost: &Gap| {
                    lost.partition().partition == place.0 && lost.offsets().contains(&place.1)
                };
                let is_named = repair.lost.iter().any(names);
                // With no later record of the log left, only the bytes can be named.
                let is_at_the_end = is_gone && delivered.iter().all(|d| d.1 < place.1);
                assert!(
                    is_named != delivered.contains(&place) || is_at_the_end,
                    "{path:?} {index}"
                );
            }
            let (oldest, newest) = (&batches[0], &batches[batches.len() - 1]);
            for batch in after.iter().filter(|batch| batch.id.sequence >= oldest.id.sequence) {
                // A sink that has seen an id has seen those before it, and may drop their records.
                let covers = |old: &&Seen| old.id == batch.id || (is_gone && old.id < batch.id);
                let covered = records_of(&Vec::from_iter(batches.iter().filter(covers).cloned()));
                let is_covered = batch.records.iter().all(|place| covered.contains(place));
                assert!(is_covered || batch.id > newest.id, "{path:?} {index}");
            }
            assert_eq!(test.engine.state().skipped, repair.lost);
            losses += repair.lost.len();
        }
    }
    assert!(losses > 0);
}

#[test]
fn a_log_of_something_else_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    let (mut log, _) = kafka08_wal::Log::open(&dir, Options::default()).unwrap();
    log.append(&[b"\x02 not a block"]).unwrap();
    log.close().unwrap();
    assert!(matches!(open(dir.path()), Err(Error::ForeignLog { .. })));
}

#[test]
fn an_entry_that_is_cut_or_garbled_never_panics() {
    let (dir, _) = closed_log();
    let mut rng = fastrand::Rng::with_seed(1);
    let mut state = LogState::new(crate::Source::new());
    for (_, record) in kafka08_wal::records(&dir).unwrap().map(Result::unwrap) {
        let record = Bytes::from(record);
        assert_eq!(Entry::decode(record.clone()).unwrap().encode().concat(), record);
        assert!((0..record.len()).all(|len| Entry::decode(record.slice(..len)).is_none()));
        for _ in 0..200 {
            let mut garbled = record.to_vec();
            garbled[rng.usize(..record.len().min(200))] = rng.u8(..);
            Entry::decode(garbled.into()).iter().for_each(|entry| state.apply(entry, None));
        }
    }
}

#[test]
fn the_log_of_format_1_still_opens() {
    let dir = copy_of(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/v1"));
    let mut test = open(dir.path()).unwrap();
    let batches = test.pass(0).unwrap();
    for (batch, n) in batches.iter().zip(1..) {
        let records = [0, 1].map(|partition| places(partition, n * 10..n * 10 + 10)).concat();
        assert_eq!(batch.id.to_string(), format!("01a2acef40b2d1e51528-00000000000{n}"));
        assert_eq!((batch.time, &batch.records), (n as u64 * 1000 + 1000, &records));
    }
    assert_eq!(batches.len(), 4);

    // A block that is in no batch yet, behind a gap and ahead of its commit.
    assert_eq!(test.claim(0, 50).start, 65);
    assert_eq!(records_of(&test.pass(1000).unwrap()), places(0, 60..65));
    let (partition, cause) = (TopicPartition::new("t", 0), LossCause::Deleted);
    assert_eq!(test.engine.state().skipped, [Gap::loss(&partition, 50..60, cause)]);
}

/// A closed log whose last cut is damaged, and the id of the batch that this cut gave out.
fn disk_with_the_last_cut_damaged(seed: u64) -> (SimulatedDisk, BatchId) {
    let intact = SimulatedDisk::new(0);
    let mut test = TestEngine::open(&intact, &ReceiverConfig::default()).unwrap();
    test.receive(&test.claim(0, 0), 0..10);
    let last = test.pass(1000).unwrap().remove(0);
    let cut = Entry::Cut(test.engine.state().batches[0].cut.clone()).encode().concat();
    test.engine.close().unwrap();

    let disk = SimulatedDisk::new(seed);
    for (path, mut bytes) in intact.files() {
        if let Some(start) = bytes.windows(cut.len()).position(|window| window == cut) {
            bytes[start] ^= 1;
        }
        disk.put(&path, &bytes);
    }
    (disk, last.id)
}

#[test]
fn a_crash_at_any_operation_of_a_repair_lets_no_batch_id_be_used_again() {
    let repair = |disk: &SimulatedDisk| log::repair_on(Arc::new(disk.clone()), Path::new(LOG));
    let (undisturbed, _) = disk_with_the_last_cut_damaged(0);
    assert!(repair(&undisturbed).unwrap().files.repaired);

    for (operation, seed) in (0..undisturbed.operations()).flat_map(|n| [0, 1, 2].map(|s| (n, s))) {
        let (disk, given_out) = disk_with_the_last_cut_damaged(seed);
        disk.crash_at(operation);
        repair(&disk).unwrap_err();
        if seed == 0 {
            disk.restart()
        } else {
            disk.lose_power()
        }
        // An operator repairs again only if the receiver refuses to start.
        let open = || TestEngine::open(&disk, &ReceiverConfig::default());
        let mut test = open().or_else(|_| repair(&disk).and_then(|_| open())).unwrap();
        test.receive(&test.claim(0, 10), 10..20);
        let batches = test.pass(1000).unwrap();
        assert_eq!(records_of(&batches), places(0, 0..20), "crash at {operation}, seed {seed}");
        assert!(batches[0].id > given_out, "crash at {operation}, seed {seed}");
    }
}
