//! The input's parts are the files of a log, with checksums made valid. Opening agrees with
//! checking; a refusal changes nothing; and what opens, by itself or after a repair, can be used.

#![no_main]

use std::path::PathBuf;
use std::sync::Arc;

use kafka08_fuzz::parts;
use kafka08_wal::{Error, Log, Options, Position, SimulatedDisk, check_on, repair_on};

const DIR: &str = "/log";

// Bits of a part's tag.
const MANIFEST: u8 = 1;
const KEEP_CHECKSUMS: u8 = 2;

// From `docs/dev/log-format.md`.
const SEGMENT_HEADER_BYTES: usize = 32;
const FRAME_HEADER_BYTES: usize = 32;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let disk = SimulatedDisk::new(0);
    disk.set_capacity(1 << 20);
    for (tag, bytes) in parts(data).take(5) {
        let mut bytes = bytes.to_vec();
        let name = match tag & MANIFEST {
            0 => format!("{:020}.wal", number(&bytes, 20, 8).unwrap_or(0)),
            _ => "manifest".to_owned(),
        };
        match tag & (MANIFEST | KEEP_CHECKSUMS) {
            0 => drop(mend_segment(&mut bytes)),
            MANIFEST => end_with_checksum(&[], &mut bytes),
            _ => {}
        }
        disk.put(format!("{DIR}/{name}"), &bytes);
    }

    let fs = Arc::new(disk.clone());
    let open = || Log::open(DIR, Options::default().file_system(fs.clone()));
    let (before, checked) = (contents(&disk), check_on(fs.clone(), DIR));
    let (mut log, recovery) = match open() {
        Ok((log, recovery)) => {
            assert!(matches!(checked, Err(Error::NoLog { .. })) || checked.unwrap() == recovery);
            (log, recovery)
        }
        Err(_) => {
            assert!(checked.is_err());
            assert_eq!(contents(&disk), before);
            match repair_on(fs.clone(), DIR) {
                Ok(_) => open().unwrap(),
                Err(Error::UnsupportedVersion { .. }) => return,
                // Another program's manifest, with no segment beside it.
                Err(Error::NoLog { .. }) if matches!(checked, Err(Error::NoLog { .. })) => return,
                Err(error) => panic!("{error}"),
            }
        }
    };

    let mut held = all(&log);
    assert_eq!(held.len() as u64, recovery.records);
    assert!(held.is_sorted_by(|a, b| a.0 < b.0));
    for (position, bytes) in &held {
        assert_eq!(&log.reader().read(*position).unwrap(), bytes);
    }
    let position = log.append(&[b"more"]).unwrap();
    held.push((position, b"more".to_vec()));
    log.close().unwrap();
    assert_eq!(all(&open().unwrap().0), held);
});

fn all(log: &Log) -> Vec<(Position, Vec<u8>)> {
    log.records().map(Result::unwrap).collect()
}

fn contents(disk: &SimulatedDisk) -> Vec<(PathBuf, Vec<u8>)> {
    disk.files().into_iter().filter(|(path, _)| !path.ends_with("lock")).collect()
}

/// Gives each frame its position and checksums, for as far as the sizes lead.
fn mend_segment(mut bytes: &mut [u8]) -> Option<()> {
    let header = bytes.split_off_mut(..SEGMENT_HEADER_BYTES)?;
    end_with_checksum(&[], header);
    let mut position = number(header, 20, 8)?.wrapping_add(SEGMENT_HEADER_BYTES as u64);
    loop {
        let frame = bytes.split_off_mut(..FRAME_HEADER_BYTES)?;
        let body = bytes.split_off_mut(..number(frame, 9, 7)? as usize);
        frame[..8].copy_from_slice(&position.to_be_bytes());
        if let Some(body) = &body {
            frame[24..28].copy_from_slice(&crc32fast::hash(body).to_be_bytes());
        }
        end_with_checksum(&header[12..20], frame);
        position = position.wrapping_add((FRAME_HEADER_BYTES + body?.len()) as u64);
    }
}

fn end_with_checksum(salt: &[u8], bytes: &mut [u8]) {
    if let Some((covered, checksum)) = bytes.split_last_chunk_mut() {
        *checksum = crc32fast::hash(&[salt, covered].concat()).to_be_bytes();
    }
}

fn number(bytes: &[u8], at: usize, len: usize) -> Option<u64> {
    Some(bytes.get(at..at + len)?.iter().fold(0, |sum, byte| sum << 8 | u64::from(*byte)))
}
