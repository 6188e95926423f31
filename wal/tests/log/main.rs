//! The log's behaviour, on a simulated disk and on the real one.

mod crashes;
mod damage;
mod files;
mod model;
mod simulation;
mod writing;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use kafka08_wal::{Log, Options, Position, Recovery, Result, SimulatedDisk};

const DIR: &str = "/state/log";

type Record = (Position, Vec<u8>);

fn open(disk: &SimulatedDisk) -> Result<(Log, Recovery)> {
    Log::open(DIR, Options::default().segment_size(256).file_system(Arc::new(disk.clone())))
}

fn all(log: &Log) -> Vec<Record> {
    log.records().collect::<Result<_>>().unwrap()
}

fn append(log: &mut Log, bytes: &[u8]) -> Record {
    (log.append(&[bytes]).unwrap(), bytes.to_vec())
}

fn roll(log: &mut Log, bytes: &[u8]) -> Record {
    (log.roll(bytes).unwrap(), bytes.to_vec())
}

fn segments(disk: &SimulatedDisk) -> Vec<(PathBuf, Vec<u8>)> {
    disk.files().into_iter().filter(|(path, _)| is_segment(path)).collect()
}

fn is_segment(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "wal")
}

fn copy_of(disk: &SimulatedDisk, seed: u64) -> SimulatedDisk {
    let copy = SimulatedDisk::new(seed);
    disk.files().iter().for_each(|(path, bytes)| copy.put(path, bytes));
    copy
}
