//! `kafka08 receive`.

use std::fs;

use kafka08::receiver::FileSink;
use kafka08::receiver::archive::Compression;
use kafka08::testkit::Proxy;
use kafka08_archive::json_lines;
use kafka08_receiver::log;

use super::support::*;
use crate::client::support::partition_holding_6_to_9;
use crate::harness::jvm::{self, Api, Record};
use crate::harness::{CODECS, Cluster, Process, Signal, wait_until};
use crate::on_both;
use crate::program::interop::samples;
use crate::program::support::{Ended, ended, kafka08};

on_both!(
    a_drain_writes_each_record_once_and_reports_each_partition,
    without_the_log_a_drain_writes_the_same,
    flags_pick_the_form_the_logs_folder_and_the_size_of_files,
    a_signal_ends_it_cleanly,
    a_file_is_written_once_and_never_replaced,
    a_gap_stops_it_and_a_skipped_one_fails_every_drain,
    a_batch_that_cannot_be_written_waits_in_the_log,
);
on_both!(ignore = "needs Java";
    what_the_jvm_producers_wrote_is_received_byte_for_byte,
    after_a_drain_the_offset_checker_shows_no_lag,
);
on_both!(ignore = "needs kcat"; what_kcat_wrote_is_received_byte_for_byte);

fn records_in(scene: &Scene<'_>) -> Vec<Record> {
    let text: String = scene.files("out").iter().map(|f| fs::read_to_string(f).unwrap()).collect();
    let lines = text.lines().map(|line| json_lines::read(line.as_bytes()).unwrap());
    lines
        .map(|line| Record {
            partition: line.partition.unwrap(),
            key: line.key.map(Into::into),
            value: line.value.map(Into::into),
        })
        .collect()
}

fn names_in(scene: &Scene<'_>, out: &str) -> Vec<String> {
    let entries = fs::read_dir(scene.path(out)).unwrap();
    let mut names: Vec<_> =
        entries.map(|e| e.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

async fn a_drain_writes_each_record_once_and_reports_each_partition(cluster: &Cluster) {
    let scene = Scene::new(cluster, 3).await;
    for (start, end) in [(0, 100), (100, 150)] {
        for partition in 0..2 {
            scene.write(partition, start..end).await;
        }
        let report = format!("/1: wrote {} records, offsets {start} to {}", end - start, end - 1);
        ended(scene.receive("out", "-e")).await.assert(0, &report);
        assert_eq!(scene.output("out"), exactly(2, 0..end));
        assert_eq!((scene.stored(1).await, scene.stored(2).await), (Some(end), Some(0)));
    }
    let summary = log::check(scene.path("out/.wal")).unwrap();
    assert!(summary.files.sealed && summary.records == 0 && scene.members().await.is_empty());
    for name in &names_in(&scene, "out")[1..] {
        let number = name.strip_prefix(&format!("batch-{}-", summary.source)).unwrap();
        assert!(number.len() == 18 && number.starts_with("00000000"), "{name}");
    }
}

async fn without_the_log_a_drain_writes_the_same(cluster: &Cluster) {
    let scene = Scene::new(cluster, 1).await;
    let by_name = "-e -X spark.streaming.receiver.writeAheadLog.enable=false";
    for (flags, end) in [("-e --no-wal", 10), (by_name, 20)] {
        scene.write(0, end - 10..end).await;
        ended(scene.receive("out", flags)).await.text();
        assert_eq!((scene.output("out"), scene.stored(0).await), (exactly(1, 0..end), Some(end)));
    }
    assert!(!scene.path("out/.wal").exists());
}

async fn flags_pick_the_form_the_logs_folder_and_the_size_of_files(cluster: &Cluster) {
    let scene = Scene::new(cluster, 1).await;
    scene.write(0, 0..1000).await;
    fs::create_dir(scene.path("out")).unwrap();
    fs::write(scene.path("out/.batch-left-by-a-crash.draft"), "half").unwrap();
    let mut command = scene.receive("out", "-e --batch-bytes 4000 -X batch.interval.ms=1h -f %o,");
    ended(command.arg("--wal").arg(scene.path("log"))).await.text();

    let files: Vec<_> = scene.files("out").iter().map(|f| fs::read_to_string(f).unwrap()).collect();
    assert_eq!(files.concat(), String::from_iter((0..1000).map(|offset| format!("{offset},"))));
    assert!((4..=8).contains(&files.len()), "{} files", files.len());
    assert_eq!(names_in(&scene, "out").len(), files.len());
    log::check(scene.path("log")).unwrap();
}

async fn a_file_is_written_once_and_never_replaced(cluster: &Cluster) {
    let scene = Scene::new(cluster, 1).await;
    let sink = FileSink::open(scene.path("out")).unwrap();
    scene.write(0, 0..1).await;
    let mut receiver = scene.reliable().start().await.unwrap();
    let batch = take(&mut receiver, 1).await.pop().unwrap();
    assert_eq!(sink.write(&batch).unwrap().0.len(), 1);
    receiver.stop().await.unwrap();

    // As after a crash between the file and the acknowledgement.
    let again = take(&mut scene.reliable().start().await.unwrap(), 1).await.pop().unwrap();
    let sink = sink.compression(Compression::Gzip);
    assert_eq!(sink.write(&again).unwrap().0.len(), 0);
    assert_eq!((scene.output("out"), names_in(&scene, "out").len()), (exactly(1, 0..1), 1));

    // As when the log was put back from a copy, and has given the name to other records.
    let file = scene.files("out").remove(0);
    let line = fs::read_to_string(&file).unwrap();
    for other in [line.replace("offset\":0", "offset\":1"), line.repeat(2), String::new()] {
        fs::write(&file, &other).unwrap();
        assert!(sink.write(&again).unwrap_err().to_string().contains("holds something else"));
        assert_eq!(fs::read_to_string(&file).unwrap(), other);
    }
}

async fn a_signal_ends_it_cleanly(cluster: &Cluster) {
    let scene = Scene::new(cluster, 1).await;
    for (signal, end) in [(Signal::Term, 10), (Signal::Int, 20)] {
        let mut process = Process::spawn(&mut scene.receive("out", ""));
        scene.write(0, end - 10..end).await;
        wait_until("all is written", async || scene.output("out") == exactly(1, 0..end)).await;
        process.signal(signal);
        Ended::of(&mut process).await.assert(0, "wrote 10 records");
        assert_eq!((scene.stored(0).await, scene.members().await), (Some(end), vec![]));
        assert!(log::check(scene.path("out/.wal")).unwrap().files.sealed);
    }
}

async fn a_gap_stops_it_and_a_skipped_one_fails_every_drain(cluster: &Cluster) {
    let scene = Scene::of(cluster, partition_holding_6_to_9(cluster).await.topic.to_string());
    let offset = format!("/consumers/{}/offsets/{}/0", scene.group, scene.topic);
    cluster.znodes().set(&offset, "2").await;
    ended(scene.receive("out", "-e")).await.assert(1, "--on-gap skip");
    assert_eq!(scene.stored(0).await, Some(2));
    for flags in ["-e --on-gap skip", "-e"] {
        let loss = format!("missing:\n  {}/0: offsets 2 to 5 were deleted", scene.topic);
        ended(scene.receive("out", flags)).await.assert(1, &loss);
        assert_eq!(scene.output("out"), exactly(1, 6..10));
    }
}

async fn a_batch_that_cannot_be_written_waits_in_the_log(cluster: &Cluster) {
    let scene = Scene::new(cluster, 1).await;
    let receive = |flags| {
        let mut command = scene.receive("out", flags);
        command.arg("--wal").arg(scene.path("log"));
        command
    };
    let mut process = Process::spawn(&mut receive(""));
    scene.wait_for_commit(0, 0).await;
    fs::remove_dir(scene.path("out")).unwrap();
    scene.write(0, 0..10).await;
    Ended::of(&mut process).await.assert(1, "cannot create");
    ended(receive("-e")).await.text();
    assert_eq!(scene.output("out"), exactly(1, 0..10));
}

async fn what_the_jvm_producers_wrote_is_received_byte_for_byte(cluster: &Cluster) {
    let (scene, mut expected) = (Scene::new(cluster, 2).await, Vec::new());
    for api in [Api::Scala, Api::Java] {
        for codec in CODECS {
            let mut producer = jvm::Producer::start(cluster, api, codec, &[]).await;
            producer.send(&scene.topic, &samples()).await;
            expected.extend(samples());
        }
    }
    drain_at_each_level(scene, &expected).await;
}

async fn what_kcat_wrote_is_received_byte_for_byte(cluster: &Cluster) {
    let (scene, mut expected) = (Scene::new(cluster, 1).await, Vec::new());
    // Long enough that kcat finds it worth compressing.
    let long = b"\xff\x01long".repeat(20_000);
    for codec in CODECS {
        for (null_flag, nothing) in [(None, Some(vec![])), (Some("-Z"), None)] {
            let mut kcat = cluster.kcat();
            kcat.args(["-P", "-t", &scene.topic, "-K=", "-z", codec]).args(null_flag);
            Process::stdout_of(&mut kcat, &[b"k=\n=v\n", &long[..], b"\n"].concat()).await;
            let (k, v) = (Some(b"k".to_vec()), Some(b"v".to_vec()));
            let pairs = [(k, nothing.clone()), (nothing, v), (None, Some(long.clone()))];
            expected.extend(pairs.map(|(key, value)| Record { partition: 0, key, value }));
        }
    }
    drain_at_each_level(scene, &expected).await;
}

/// From memory, from the log and from spill files.
async fn drain_at_each_level(Scene { cluster, topic, .. }: Scene<'_>, expected: &[Record]) {
    for flags in ["", "-X storage.level=DISK_ONLY", "-X storage.level=DISK_ONLY --no-wal"] {
        let scene = Scene::of(cluster, topic.clone());
        ended(scene.receive("out", &format!("-e {flags}"))).await.text();
        assert!(records_in(&scene) == expected, "{flags}");
    }
}

async fn after_a_drain_the_offset_checker_shows_no_lag(cluster: &Cluster) {
    let scene = Scene::new(cluster, 3).await;
    scene.write(0, 0..30).await;
    scene.write(1, 0..1).await;
    ended(scene.receive("out", "-e")).await.text();
    let rows = jvm::check_offsets(cluster, &scene.group, &scene.topic).await;
    let rows: Vec<_> = rows.into_iter().map(|row| (row.offset, row.lag, row.owner)).collect();
    assert_eq!(rows, [30, 1, 0].map(|offset| (offset, Some(0), None)));
}

#[test]
fn wrong_calls_and_an_unreachable_cluster_are_told_apart() {
    crate::harness::run(async || {
        let cluster = Cluster::sandbox(1);
        let scene = Scene::new(&cluster, 1).await;
        for (flags, notice) in [
            ("--wal hdfs://namenode/log", "is a URL"),
            ("--wal log --no-wal", "cannot be used with"),
            ("--batch-bytes 0", "--batch-bytes"),
            ("-X storage.level=OFF_HEAP", "MEMORY_ONLY_SER"),
            ("-X fetch.memory.bytes=0", "fetch.memory.bytes"),
        ] {
            ended(scene.receive("out", flags)).await.assert(2, notice);
        }
        let mut groupless = kafka08(&format!("receive -t t --zookeeper {}", cluster.zookeeper()));
        ended(groupless.arg("--out").arg(scene.path("out"))).await.assert(2, "-G");

        let proxy = Proxy::start(cluster.zookeeper()).unwrap();
        proxy.hang_up();
        let flags = "-X zookeeper.connection.timeout.ms=200";
        ended(scene.receive_from(&proxy.address(), "out", flags)).await.assert(1, &proxy.address());
    });
}
