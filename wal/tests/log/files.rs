//! The log on the real file system.

use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc;
use std::{fs, thread};

use kafka08_wal::{Error, Log, Options, OsFileSystem, Reader, check, records, repair_on};
use tempfile::tempdir;

use crate::{Record, all, append, roll};

#[test]
fn the_lock_keeps_out_writers_but_not_readers() {
    let root = tempdir().unwrap();
    let dir = root.path().join("not/yet/there");
    let (mut log, _) = Log::open(&dir, Options::default()).unwrap();
    let record = append(&mut log, b"record");

    assert!(matches!(Log::open(&dir, Options::default()), Err(Error::Locked { .. })));
    assert!(matches!(repair_on(Arc::new(OsFileSystem), &dir), Err(Error::Locked { .. })));
    assert_eq!(check(&dir).unwrap().records, 1);
    assert_eq!(records(&dir).unwrap().map(Result::unwrap).collect::<Vec<_>>(), [record]);

    drop(log);
    Log::open(&dir, Options::default()).unwrap();
}

#[test]
fn a_folder_without_a_log_is_reported_and_left_alone() {
    let root = tempdir().unwrap();
    for dir in [root.path(), &root.path().join("missing")] {
        assert!(matches!(check(dir), Err(Error::NoLog { .. })));
        assert!(matches!(records(dir), Err(Error::NoLog { .. })));
        assert!(matches!(repair_on(Arc::new(OsFileSystem), dir), Err(Error::NoLog { .. })));
    }
    assert_eq!(fs::read_dir(&root).unwrap().count(), 0);
}

#[test]
fn a_record_may_have_more_parts_and_larger_ones_than_one_system_call_takes() {
    let dir = tempdir().unwrap();
    let (mut log, _) = Log::open(&dir, Options::default()).unwrap();
    let bytes: Vec<u8> = (0..3_500_000u32).map(|index| (index % 251) as u8).collect();
    let (small, large) = bytes.split_at(1_000_000);
    let position = log.append(&Vec::from_iter(small.chunks(300).chain([large]))).unwrap();
    log.close().unwrap();
    assert!(all(&Log::open(&dir, Options::default()).unwrap().0) == [(position, bytes)]);
}

#[test]
fn other_threads_read_and_check_while_the_log_is_written_and_released() {
    fn shareable<T: Clone + Send + Sync>(value: T) -> T {
        value
    }
    let dir = tempdir().unwrap();
    let (mut log, _) = Log::open(&dir, Options::default().segment_size(10_000)).unwrap();
    let reader: Reader = shareable(log.reader());
    let (sender, written) = mpsc::sync_channel::<Record>(4);
    let writer = thread::spawn(move || {
        let mut rolls = Vec::new();
        for index in 0..100 {
            if log.is_segment_full() {
                rolls.push(roll(&mut log, b"state").0);
                // Two full segments are more than the channel holds.
                if let [.., oldest_kept, _, _] = rolls[..] {
                    log.release_before(oldest_kept).unwrap();
                }
            }
            sender.send(append(&mut log, &[index; 2000])).unwrap();
        }
        log.close().unwrap();
    });
    for (position, bytes) in written {
        assert_eq!(reader.read(position).unwrap(), bytes);
        check(&dir).unwrap();
        for record in records(&dir).unwrap() {
            assert!(matches!(record, Ok(_) | Err(Error::Released { .. })), "{record:?}");
        }
    }
    writer.join().unwrap();
}

/// Opens a copy of a log in `tests/fixtures`. Those files must never be regenerated.
fn open_fixture(name: &str) -> (Vec<(u64, String)>, bool, Option<u64>) {
    let dir = tempdir().unwrap();
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name);
    for entry in fs::read_dir(fixture).unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), dir.path().join(entry.file_name())).unwrap();
    }
    let (mut log, recovery) = Log::open(&dir, Options::default()).unwrap();
    let found = all(&log).into_iter();
    let found = found.map(|(position, bytes)| (position.into(), String::from_utf8(bytes).unwrap()));
    append(&mut log, b"more");
    log.close().unwrap();
    assert_eq!(check(&dir).unwrap().records, recovery.records + 1);
    (found.collect(), recovery.sealed, recovery.trimmed.map(|trim| trim.bytes))
}

fn owned<const N: usize>(records: [(u64, &str); N]) -> Vec<(u64, String)> {
    records.map(|(position, text)| (position, text.to_owned())).into()
}

#[test]
fn a_sealed_and_repaired_log_of_format_1_opens() {
    let records = [(104, "state 1"), (179, ""), (275, "state 2"), (314, "last")];
    assert_eq!(open_fixture("v1-sealed"), (owned(records), true, None));
}

#[test]
fn a_torn_log_of_format_1_opens() {
    let records = [(104, "state 1"), (143, "lost"), (179, ""), (275, "state 2")];
    assert_eq!(open_fixture("v1-torn"), (owned(records), false, Some(34)));
}

#[test]
fn another_programs_manifest_is_no_log_and_is_left_alone() {
    let dir = tempfile::tempdir().unwrap();
    let manifest = dir.path().join("manifest");
    std::fs::write(&manifest, "files: 3\n").unwrap();
    assert!(!kafka08_wal::is_log(&dir).unwrap());
    assert!(matches!(kafka08_wal::check(&dir), Err(Error::NoLog { .. })));
    assert!(matches!(repair_on(Arc::new(OsFileSystem), &dir), Err(Error::NoLog { .. })));
    let error = Log::open(&dir, Options::default()).unwrap_err().to_string();
    assert!(error.contains("is not a log's"), "{error}");
    assert_eq!(std::fs::read_to_string(&manifest).unwrap(), "files: 3\n");

    // A log that has lost its manifest is still one.
    std::fs::remove_file(&manifest).unwrap();
    Log::open(&dir, Options::default()).unwrap().0.close().unwrap();
    std::fs::remove_file(&manifest).unwrap();
    assert!(kafka08_wal::is_log(&dir).unwrap());
}

#[cfg(unix)]
#[test]
fn a_new_log_is_for_its_owner_alone() {
    use std::os::unix::fs::PermissionsExt;

    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    let root = tempdir().unwrap();
    let (new, existing) = (root.path().join("archive/log"), root.path().join("existing"));
    fs::create_dir(&existing).unwrap();
    let from_umask = mode(&existing);
    for dir in [&new, &existing] {
        let (mut log, _) = Log::open(dir, Options::default()).unwrap();
        append(&mut log, b"record");
        let files = fs::read_dir(dir).unwrap().map(|entry| mode(&entry.unwrap().path()));
        assert_eq!(Vec::from_iter(files), [0o600; 3]);
    }
    assert_eq!(mode(&new), 0o700);
    assert_eq!([mode(&root.path().join("archive")), mode(&existing)], [from_umask; 2]);
}
