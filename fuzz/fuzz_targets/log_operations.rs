//! Each part of the input is one life of a process: its faults, then its steps. The model of the
//! log's own tests checks that nothing synced is lost and nothing is invented.

#![no_main]

#[path = "../../wal/tests/log/model.rs"]
mod model;

use std::path::PathBuf;
use std::sync::Arc;

use kafka08_fuzz::parts;
use kafka08_wal::{Log, Options, Position, Recovery, Result, SimulatedDisk};
use model::{Model, Step};

// Bits of a part's tag.
const POWER_LOSS: u8 = 1;
const VERIFY: u8 = 2;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&seed, data)) = data.split_first() else { return };
    let (disk, mut model) = (SimulatedDisk::new(seed.into()), Model::default());
    for (tag, life) in parts(data).take(8) {
        let &[failure, crash, capacity, ref steps @ ..] = life else { continue };
        let start = disk.operations();
        if failure > 0 {
            disk.fail_at(start + u64::from(failure) - 1);
        }
        if crash > 0 {
            disk.crash_at(start + u64::from(crash) - 1);
        }
        if capacity > 0 {
            disk.set_capacity(u64::from(capacity) * 7);
        }
        model.run(&disk, &steps.iter().copied().take(64).map(step).collect::<Vec<_>>());
        disk.set_capacity(u64::MAX);
        if tag & POWER_LOSS != 0 {
            disk.lose_power()
        } else {
            disk.restart()
        }
        if tag & VERIFY != 0 {
            model.verify(&disk);
        }
    }
    model.verify(&disk);
});

fn step(byte: u8) -> Step {
    let amount = usize::from(byte >> 3);
    match byte & 7 {
        0 => Step::Sync,
        1 => Step::Roll(amount),
        2 => Step::Keep(amount),
        3 => Step::Close,
        4 => Step::Abandon,
        _ => Step::Append(amount * amount),
    }
}

// The rest is what the model asks of the crate that includes it.

type Record = (Position, Vec<u8>);

fn open(disk: &SimulatedDisk) -> Result<(Log, Recovery)> {
    Log::open("/log", Options::default().segment_size(256).file_system(Arc::new(disk.clone())))
}

fn all(log: &Log) -> Vec<Record> {
    log.records().map(Result::unwrap).collect()
}

fn segments(disk: &SimulatedDisk) -> Vec<(PathBuf, Vec<u8>)> {
    let is_segment = |path: &PathBuf| path.extension().is_some_and(|extension| extension == "wal");
    disk.files().into_iter().filter(|(path, _)| is_segment(path)).collect()
}
