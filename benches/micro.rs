//! Micro-benchmarks of the codec and the log. See `docs/dev/benchmarks.md`.

use std::hint::black_box;

use divan::Bencher;
use divan::counter::{BytesCount, ItemsCount};
use kafka08::protocol::{Codec, Limits, MessageSet, MessageSetBuilder};
use kafka08_wal::{Log, Options};

const BATCHES: usize = 40;
const BATCH_RECORDS: usize = 200;
const RECORDS: usize = BATCHES * BATCH_RECORDS;

fn main() {
    divan::main();
}

fn values() -> Vec<String> {
    let mut random = fastrand::Rng::with_seed(0);
    let value = |id| {
        let (user, item) = (random.u32(1_000_000..10_000_000), random.u32(100_000..1_000_000));
        let time = 1_450_000_000_000 + 7 * id;
        format!(
            r#"{{"user":{user},"id":"{id:08}","time":{time},"event":"click","page":"/catalog/items/{item}"}}"#
        )
    };
    (0..RECORDS as u64).map(value).collect()
}

fn pack(values: &[String], codec: Codec) -> MessageSet {
    let (mut set, mut offsets) = (Vec::new(), 0..);
    for batch in values.chunks(BATCH_RECORDS) {
        let mut builder = MessageSetBuilder::new();
        for (value, offset) in batch.iter().zip(&mut offsets) {
            builder.push(offset, None, Some(value.as_bytes())).unwrap();
        }
        set.extend_from_slice(builder.finish(codec).unwrap().as_bytes());
    }
    set.into()
}

#[divan::bench(args = Codec::ALL, counter = ItemsCount::new(RECORDS))]
fn encode(bencher: Bencher, codec: Codec) {
    let values = values();
    bencher.bench(|| pack(black_box(&values), codec));
}

#[divan::bench(args = Codec::ALL, counter = ItemsCount::new(RECORDS))]
fn check_inflate_and_iterate(bencher: Bencher, codec: Codec) {
    let set = pack(&values(), codec);
    bencher.bench(|| {
        let runs = black_box(&set).unpack(Limits::default()).within(0..i64::MAX);
        let count: usize = runs.map(|run| run.unwrap().iter().map(black_box).count()).sum();
        assert_eq!(count, RECORDS);
    });
}

#[divan::bench(counter = ItemsCount::new(RECORDS))]
fn find_the_next_offset(bencher: Bencher) {
    let set = pack(&values(), Codec::None);
    bencher.bench(|| black_box(&set).extent());
}

#[divan::bench(args = [4 << 10, 4 << 20], sample_count = 30)]
fn log_append_and_sync(bencher: Bencher, bytes: usize) {
    let (folder, record) = (tempfile::tempdir().unwrap(), vec![7; bytes]);
    let (mut log, _) = Log::open(folder.path(), Options::default()).unwrap();
    bencher.counter(BytesCount::new(bytes)).bench_local(|| {
        log.append(&[&record]).unwrap();
        log.sync().unwrap();
    });
}

#[divan::bench(sample_count = 30, counter = BytesCount::new(32_usize << 20))]
fn log_open_and_verify(bencher: Bencher) {
    let (folder, record) = (tempfile::tempdir().unwrap(), vec![7; 1 << 20]);
    let open = || Log::open(folder.path(), Options::default()).unwrap().0;
    let mut log = open();
    for _ in 0..32 {
        log.append(&[&record]).unwrap();
    }
    log.close().unwrap();
    bencher.bench(|| drop(open()));
}
