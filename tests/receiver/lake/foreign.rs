//! Tables and lines as other programs write them.

use std::fs;
use std::path::{Path, PathBuf};

use kafka08::receiver::archive::{InOrder, StoredRecord};

use super::support::*;
use crate::harness::{Cluster, run};
use crate::program::support::{ended, on_brokers};

/// The records of `path`, each partition's in the order in which they came, without their places.
pub(super) fn records_in(path: &Path) -> Result<Vec<StoredRecord>, String> {
    let records = InOrder::open([path]).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let mut records = records.map_err(|error| error.to_string())?;
    records.iter_mut().for_each(|it| (it.file, it.line) = (0, 0));
    records.sort_by(|a, b| a.partition.cmp(&b.partition));
    Ok(records)
}

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/lake-foreign").join(name)
}

#[test]
fn what_kcat_spark_and_polars_saved_of_a_topic_is_what_was_sent_to_it() {
    let sent = records_in(&fixture("sent.jsonl")).unwrap();
    assert_eq!(sent.len(), 32);
    for name in [
        "kcat.jsonl",
        "spark-stream",
        "spark-lz4.parquet",
        "spark-v2-zstd.parquet",
        "polars.parquet",
        "fastparquet-lz4.parquet",
    ] {
        let mut expected = sent.clone();
        if name.starts_with("fastparquet") {
            expected.iter_mut().for_each(|it| it.headers = <_>::default());
        }
        assert_eq!(records_in(&fixture(name)), Ok(expected), "{name}");
    }
}

#[test]
fn a_damaged_page_of_any_codec_is_an_error_or_is_read_and_never_ends_the_process() {
    let (dir, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(0));
    let path = dir.path().join("a.parquet");
    let files = parquet_files(&fixture("")).into_iter();
    for file in files.filter(|file| !file.starts_with(fixture("spark-stream"))) {
        let (whole, mut errors) = (fs::read(&file).unwrap(), 0);
        for _ in 0..100 {
            let mut damaged = whole.clone();
            damaged[random.usize(..whole.len())] = random.u8(..);
            fs::write(&path, damaged).unwrap();
            if let Err(error) = records_in(&path) {
                assert!(error.contains("a.parquet") || error.contains("different rec"), "{error}");
                errors += 1;
            }
        }
        assert!(errors > 0, "{}", file.display());
    }
}

#[test]
fn a_parquet_file_with_no_extension_is_produced() {
    run(async || {
        let (cluster, dir) = (Cluster::sandbox(1), tempfile::tempdir().unwrap());
        let path = dir.path().join("000000_0");
        fs::copy(fixture("polars.parquet"), &path).unwrap();
        cluster.as_sandbox().create_topic("copy", 1).unwrap();
        let produce = "produce -J -t copy -p 0 --timestamps now --drop-headers";
        ended(on_brokers(&cluster, produce).arg(path)).await.text();
        assert_eq!(ended(on_brokers(&cluster, "consume -e -J -t copy")).await.lines().len(), 32);
    });
}
