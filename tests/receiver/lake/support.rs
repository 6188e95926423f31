//! Records with awkward bytes, and the ways to read them back.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;

use kafka08::client::NewRecord;
use kafka08::receiver::archive::InOrder;

use crate::harness::s3;
use crate::program::support::{Ended, ended, kafka08};
pub(super) use crate::receiver::support::Scene;

/// With a roll so long that the clock does not divide a test's file.
pub(super) const PARQUET: &str = "--file-format parquet --roll 24h";

/// The key and the value at an offset: null, empty, text, or any bytes.
fn fields(partition: i32, offset: i64) -> [Option<Vec<u8>>; 2] {
    let byte = |index| (offset + i64::from(partition) + index * 97) as u8;
    [offset % 4, offset / 4 % 4].map(|kind| match kind {
        0 => Some((0..=offset * 7 % 256).map(byte).collect()),
        1 => Some(format!("\"é\\\n\0{offset}").into_bytes()),
        2 => Some(Vec::new()),
        _ => None,
    })
}

/// Writes the records of [`expected`].
pub(super) async fn fill(scene: &Scene<'_>, partitions: i32, offsets: Range<i64>) {
    let producer = scene.producer();
    for (partition, offset) in places(partitions, offsets) {
        let [key, value] = fields(partition, offset);
        let mut record = NewRecord::to(&scene.topic).partition(partition);
        (record.key, record.value) = (key.as_deref(), value.as_deref());
        producer.send(record).await.unwrap();
    }
    producer.flush().await.unwrap();
}

fn places(partitions: i32, offsets: Range<i64>) -> impl Iterator<Item = (i32, i64)> {
    (0..partitions).flat_map(move |partition| offsets.clone().map(move |at| (partition, at)))
}

/// A line for each record, as `judge.py` prints them.
pub(super) fn expected(topics: &[&str], partitions: i32, offsets: Range<i64>) -> Vec<String> {
    let of_topic = |topic| {
        places(partitions, offsets.clone()).map(move |(p, at)| line(topic, p, at, fields(p, at)))
    };
    topics.iter().copied().flat_map(of_topic).collect()
}

fn line(topic: &str, partition: i32, offset: i64, fields: [Option<Vec<u8>>; 2]) -> String {
    let hex = |bytes: Vec<u8>| String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}")));
    let [key, value] = fields.map(|field| field.map_or("null".into(), |b| format!("x{}", hex(b))));
    format!("{topic} {partition} {offset} {key} {value}")
}

/// The records in `dir`, which must have no repeats, in the form and the order of [`expected`].
pub(super) fn read_back(dir: &Path) -> Vec<String> {
    let records = InOrder::open([dir]).unwrap();
    assert_eq!(records.repeats(), 0);
    let mut records = Vec::from_iter(records.map(Result::unwrap));
    records.sort_by(|a, b| a.partition.cmp(&b.partition));
    let lines = records.into_iter().map(|each| {
        line(&each.partition.topic, each.partition.partition, each.offset, [each.key, each.value])
    });
    lines.collect()
}

/// Compares without printing thousands of lines.
#[track_caller]
pub(super) fn assert_same(found: &[String], expected: &[String]) {
    assert_eq!(found.iter().zip(expected).find(|(found, expected)| found != expected), None);
    assert_eq!(found.len(), expected.len());
}

/// The Parquet files in and below `dir`, sorted.
pub(super) fn parquet_files(dir: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(dir).into_iter().flatten().map(|entry| entry.unwrap().path());
    let is_parquet = |path: &PathBuf| path.extension().is_some_and(|end| end == "parquet");
    let below = |path| if is_parquet(&path) { vec![path] } else { parquet_files(&path) };
    let mut files = Vec::from_iter(paths.flat_map(below));
    files.sort();
    files
}

/// The program in the scene's folder.
pub(super) fn in_folder(scene: &Scene<'_>, arguments: &str) -> Command {
    let mut command = kafka08(arguments);
    command.current_dir(scene.path(""));
    command
}

/// `receive` in the scene's folder, with the default intervals.
pub(super) fn receive(scene: &Scene<'_>, flags: &str) -> Command {
    let (zookeeper, Scene { group, topic, .. }) = (scene.cluster.zookeeper(), scene);
    let quick = "-X spark.streaming.blockInterval=10";
    in_folder(
        scene,
        &format!("receive --zookeeper {zookeeper} -G {group} -t {topic} {quick} {flags}"),
    )
}

/// Writes `offsets` of partition 0, and drains them into one more Parquet file in `out`.
pub(super) async fn add_file(scene: &Scene<'_>, offsets: Range<i64>) {
    fill(scene, 1, offsets).await;
    ended(receive(scene, &format!("-e --out out {PARQUET}"))).await.text();
}

#[track_caller]
pub(super) fn assert_finding(run: &Ended, finding: &str) {
    let output = String::from_utf8_lossy(&run.stdout);
    assert!(run.code == Some(1) && output.contains(finding), "{finding}: {output}{}", run.stderr);
}

/// A function of `judge.py`, in the scene's folder.
pub(super) fn judge(scene: &Scene<'_>, arguments: &[&str]) -> Command {
    script(scene, "judge.py", arguments)
}

pub(super) fn script(scene: &Scene<'_>, name: &str, arguments: &[&str]) -> Command {
    let mut python = Command::new(s3::tool("python"));
    let script = format!("{}/receiver/lake/{name}", env!("CARGO_MANIFEST_DIR"));
    python.args(["-B", &script]).args(arguments);
    s3::isolate(&mut python, "http://127.0.0.1:1").current_dir(scene.path(""));
    python
}

/// The SQL block with this `index` under "Parquet" in `docs/archives.md`, for the archive at
/// `place`.
pub(super) fn manual_sql(index: usize, place: &str) -> String {
    let (_, section) =
        include_str!("../../../docs/archives.md").split_once("\n## Parquet\n").unwrap();
    let block = section.split("```sql").nth(index + 1).unwrap();
    block.split_once("```").unwrap().0.replace("'lake/", &format!("'{place}/"))
}
