//! The simulated disk is as unkind as the crash tests need it to be.

use std::collections::BTreeSet;
use std::path::Path;

use kafka08_wal::{Access, FileSystem, SimulatedDisk};

fn outcomes(run: impl Fn(&SimulatedDisk)) -> BTreeSet<Option<Vec<u8>>> {
    let outcome = |seed| {
        let disk = SimulatedDisk::new(seed);
        run(&disk);
        disk.lose_power();
        disk.files().pop().map(|(_, bytes)| bytes)
    };
    (0..200).map(outcome).collect()
}

#[test]
fn unsynced_writes_are_kept_forgotten_or_torn_out_of_order() {
    let seen = outcomes(|disk| {
        disk.put("/file", b"a");
        disk.open(Path::new("/file"), Access::Write).unwrap().write_at(1, &[b"bc"]).unwrap();
    });
    for expected in [&b"a"[..], b"ab", b"abc", b"a\0c", b"a\0\0"] {
        assert!(seen.contains(&Some(expected.to_vec())), "{expected:?}");
    }
    assert!(seen.iter().all(|bytes| bytes.as_ref().unwrap()[0] == b'a'));
}

#[test]
fn a_file_survives_for_sure_only_once_every_folder_above_it_is_synced() {
    for synced in [&["/"][..], &["/dir"], &["/", "/dir"]] {
        let seen = outcomes(|disk| {
            disk.create_dir_all(Path::new("/dir")).unwrap();
            disk.open(Path::new("/dir/file"), Access::Create).unwrap().sync().unwrap();
            synced.iter().for_each(|dir| disk.sync_dir(Path::new(dir)).unwrap());
        });
        assert_eq!(seen.contains(&None), synced.len() < 2);
    }
}

#[test]
fn a_second_sync_does_not_save_what_a_failed_one_dropped() {
    let seen = outcomes(|disk| {
        disk.put("/file", b"");
        let mut file = disk.open(Path::new("/file"), Access::Write).unwrap();
        file.write_at(0, &[b"ab"]).unwrap();
        disk.fail_at(disk.operations());
        file.sync().unwrap_err();
        file.sync().unwrap();
    });
    assert_eq!(seen, [Some(vec![0, 0])].into());
}

#[test]
fn a_restart_frees_the_lock_and_kills_the_old_log() {
    let disk = SimulatedDisk::new(0);
    let (mut old, _) = crate::open(&disk).unwrap();
    assert!(crate::open(&disk).is_err());
    disk.restart();
    let _new = crate::open(&disk).unwrap();
    assert!(old.append(&[b"from the grave"]).is_err());
    drop(old);
    assert!(crate::open(&disk).is_err());
}
