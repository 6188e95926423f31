//! No crash and no failure loses a synced record, or leaves a log that will not open.

use kafka08_wal::SimulatedDisk;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::model::Model;
use crate::model::Step::{self, Abandon, Append, Close, Keep, Roll, Sync};

#[rustfmt::skip]
const RUN: &[Step] = &[
    Append(20), Sync, Append(0), Append(90), Append(7), Sync,
    Append(30), Roll(10), Append(40), Append(50), Abandon,
    Append(5), Roll(12), Append(60), Keep(2), Append(8), Close,
    Append(33), Append(44), Sync, Roll(9), Keep(1), Append(70), Append(11),
];

fn operations_of(steps: &[Step]) -> u64 {
    let disk = SimulatedDisk::new(0);
    assert_eq!(Model::default().run(&disk, steps), 0);
    disk.operations()
}

fn crashed_run(seed: u64, operation: u64, end: fn(&SimulatedDisk)) -> (SimulatedDisk, Model) {
    let (disk, mut model) = (SimulatedDisk::new(seed), Model::default());
    disk.crash_at(operation);
    model.run(&disk, RUN);
    end(&disk);
    (disk, model)
}

#[test]
fn a_power_loss_at_any_operation_loses_no_synced_record() {
    for operation in 0..=operations_of(RUN) {
        for seed in (0..8).map(|round| operation * 8 + round) {
            println!("seed {seed}, crash at {operation}");
            let (disk, mut model) = crashed_run(seed, operation, SimulatedDisk::lose_power);
            model.verify(&disk);
            disk.lose_power();
            model.verify(&disk);
        }
    }
}

#[test]
fn a_second_crash_at_any_operation_of_recovery_loses_no_synced_record() {
    let ends = [SimulatedDisk::lose_power, SimulatedDisk::restart];
    for first in 0..=operations_of(RUN) {
        for second in 0.. {
            let seed = first * 1000 + second;
            println!("seed {seed}, crashes at {first} and {second}");
            let (disk, mut model) = crashed_run(seed, first, ends[(first + second) as usize % 2]);
            disk.crash_at(disk.operations() + second);
            let recovered = crate::open(&disk).is_ok();
            disk.lose_power();
            model.verify(&disk);
            if recovered {
                break;
            }
        }
    }
}

#[test]
fn a_failure_of_any_operation_loses_no_synced_record() {
    let mut noticed = 0;
    for operation in 0..operations_of(RUN) {
        for seed in (0..4).map(|round| operation * 4 + round) {
            println!("seed {seed}, failure at {operation}");
            let (disk, mut model) = (SimulatedDisk::new(seed), Model::default());
            disk.fail_at(operation);
            noticed += model.run(&disk, RUN).min(1);
            if seed % 2 == 0 {
                model.verify(&disk);
            }
            disk.lose_power();
            model.verify(&disk);
        }
    }
    // Only the marks after the three syncs and the one release with unsynced records may fail unseen.
    assert_eq!(noticed as u64, 4 * (operations_of(RUN) - 4));
}

#[test]
fn a_disk_that_fills_at_any_byte_loses_no_synced_record() {
    for capacity in 0.. {
        println!("capacity {capacity}");
        let (disk, mut model) = (SimulatedDisk::new(capacity), Model::default());
        disk.set_capacity(capacity);
        let errors = model.run(&disk, RUN);
        disk.set_capacity(u64::MAX);
        disk.lose_power();
        model.verify(&disk);
        if errors == 0 {
            assert!(capacity > 500);
            break;
        }
    }
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        6 => (0..200usize).prop_map(Append),
        3 => Just(Sync),
        2 => (0..50usize).prop_map(Roll),
        2 => (1..6usize).prop_map(Keep),
        1 => Just(Close),
        1 => Just(Abandon),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 500,
        rng_seed: RngSeed::Fixed(8),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_sequence_of_steps_and_faults_keeps_every_promise(
        seed: u64,
        lives in prop::collection::vec(
            (
                prop::collection::vec(step(), 0..20),
                prop::collection::vec(0..120u64, 0..3),
                0..200u64,
                any::<bool>(),
            ),
            1..6,
        ),
    ) {
        let (disk, mut model) = (SimulatedDisk::new(seed), Model::default());
        for (steps, failures, crash, power_loss) in lives {
            let start = disk.operations();
            failures.iter().for_each(|failure| disk.fail_at(start + failure));
            disk.crash_at(start + crash);
            model.run(&disk, &steps);
            if power_loss { disk.lose_power() } else { disk.restart() }
        }
        model.verify(&disk);
        disk.lose_power();
        model.verify(&disk);
    }
}
