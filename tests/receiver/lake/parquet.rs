//! `receive --file-format parquet`, `--roll`, and the commands that read the files.

use std::fs;

use kafka08::receiver::FileSink;
use kafka08::receiver::archive::{InOrder, ParquetCodec};

use super::support::*;
use crate::harness::{Cluster, Process, Signal, run, wait_until};
use crate::on_both;
use crate::program::support::{Ended, ended};
use crate::receiver::support::take;

on_both!(any_bytes_go_through_parquet_into_another_topic);

async fn any_bytes_go_through_parquet_into_another_topic(cluster: &Cluster) {
    let (scene, other) = (Scene::new(cluster, 2).await, Scene::new(cluster, 2).await);
    for (codec, offsets) in [("snappy", 0..40), ("gzip", 40..80), ("none", 80..120)] {
        fill(&scene, 2, offsets.clone()).await;
        fill(&other, 2, offsets).await;
        let flags = format!("-e --out out {PARQUET} --compress {codec} -t {}", other.topic);
        ended(receive(&scene, &flags)).await.assert(0, "/1: wrote 40 records");
    }
    assert_eq!(parquet_files(&scene.path("out")).len(), 6);
    assert_same(
        &read_back(&scene.path("out")),
        &expected(&[&scene.topic, &other.topic], 2, 0..120),
    );
    ended(scene.verify("out --contents")).await.assert(0, "complete: 240 records");

    let (copy, brokers) = (Scene::new(cluster, 2).await, cluster.brokers());
    let load = format!("produce -J -b {brokers} -t {} out/topic={}", copy.topic, scene.topic);
    ended(in_folder(&scene, &load)).await.text();
    ended(receive(&copy, "-e --out out")).await.text();
    assert_same(&read_back(&copy.path("out")), &expected(&[&copy.topic], 2, 0..120));
}

#[test]
fn a_quiet_topics_file_is_finished_on_time() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let scene = Scene::new(&cluster, 1).await;
        fill(&scene, 1, 0..3).await;
        let flags = "--out out --file-format parquet --roll 100ms";
        let _member = Process::spawn(&mut receive(&scene, flags));
        wait_until("there is a file", async || !parquet_files(&scene.path("out")).is_empty()).await;
        // The log may not have been told yet that its records are in the file.
        let files = scene.path(&format!("out/topic={}", scene.topic));
        assert_same(&read_back(&files), &expected(&[&scene.topic], 1, 0..3));
    });
}

#[test]
fn a_stop_finishes_the_open_file() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        for flags in ["", "--no-wal"] {
            let scene = Scene::new(&cluster, 1).await;
            let flags = format!("--out out {PARQUET} --metrics 127.0.0.1:0 {flags}");
            let mut member = Process::spawn(&mut receive(&scene, &flags));
            let address = crate::status::metrics_address(&member).await;
            for end in [10, 20] {
                fill(&scene, 1, end - 10..end).await;
                let is_read = |line: &str| {
                    line.starts_with("kafka08_position") && line.ends_with(&format!(" {end}"))
                };
                let page = || crate::status::get(&address, "/metrics");
                wait_until("it has the records", async || page().lines().any(is_read)).await;
            }
            member.signal(Signal::Term);
            Ended::of(&mut member).await.assert(0, "wrote 20 records");
            assert_eq!(parquet_files(&scene.path("out")).len(), 1);
            assert_eq!(scene.stored(0).await, Some(20));
        }
    });
}

#[test]
fn a_batch_that_comes_again_is_finished_in_the_format_in_which_it_was_begun() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let (scene, other) = (Scene::new(&cluster, 1).await, Scene::new(&cluster, 1).await);
        let start = async || {
            let topics = [(&scene.topic, 1), (&other.topic, 1)];
            let stream = kafka08::create_stream(cluster.zookeeper(), &scene.group, topics);
            let settings = [("auto.offset.reset", "smallest"), ("batch.interval.ms", "24h")];
            let mut receiver = stream
                .properties(settings)
                .write_ahead_log(scene.path("log"))
                .start()
                .await
                .unwrap();
            receiver.drain();
            let batch = take(&mut receiver, 20).await.pop().unwrap();
            (receiver, batch)
        };
        fill(&scene, 1, 0..10).await;
        fill(&other, 1, 0..10).await;
        let (out, (receiver, batch)) = (scene.path("out"), start().await);
        let lines = FileSink::open(&out).unwrap();
        assert_eq!(lines.clone().parquet(ParquetCodec::Gzip).write(&batch).unwrap().0.len(), 2);
        receiver.stop().await.unwrap();

        // As after a crash between the batch's two files.
        let (files, (_receiver, again)) = (parquet_files(&out), start().await);
        fs::remove_file(&files[1]).unwrap();
        assert_eq!(lines.write(&again).unwrap().0.len(), 1);
        assert_eq!(parquet_files(&out), files);
        assert_same(&read_back(&out), &expected(&[&scene.topic, &other.topic], 1, 0..10));

        fs::copy(&files[0], &files[1]).unwrap();
        assert!(lines.write(&again).unwrap_err().to_string().contains("holds something else"));
    });
}

#[test]
fn a_damaged_file_is_an_error_or_is_read_and_never_ends_the_process() {
    let fixture = parquet_files(concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/lake-v1").as_ref());
    let (whole, dir) = (fs::read(&fixture[0]).unwrap(), tempfile::tempdir().unwrap());
    let (path, mut random) = (dir.path().join("a.parquet"), fastrand::Rng::with_seed(0));
    let read = |bytes: &[u8]| {
        fs::write(&path, bytes).unwrap();
        InOrder::open([&path]).and_then(Iterator::collect::<Result<Vec<_>, _>>)
    };
    let records = read(&whole).unwrap().len();
    for _ in 0..200 {
        let error = read(&whole[..random.usize(..whole.len())]).unwrap_err().to_string();
        assert!(error.contains("a.parquet: it is truncated"), "{error}");
        let mut damaged = whole.clone();
        damaged[random.usize(..whole.len())] = random.u8(..);
        match read(&damaged) {
            // A changed offset can repeat another.
            Ok(found) => assert!(found.len() + 1 >= records),
            Err(error) => assert!(
                ["a.parquet", "different records"]
                    .iter()
                    .any(|part| error.to_string().contains(part)),
                "{error}"
            ),
        }
    }
}

#[test]
fn flags_that_do_not_fit_are_usage_errors() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let scene = Scene::new(&cluster, 1).await;
        for (flags, notice) in [
            ("--out out --file-format parquet -f %s", "Parquet has none"),
            ("--out out --compress snappy", "needs --file-format parquet"),
            ("--out out --roll 10", "with its unit"),
            ("--out out --roll 0s", "from 1ms to 24h"),
            ("--out gs://lake/kafka", "is a URL"),
        ] {
            ended(receive(&scene, flags)).await.assert(2, notice);
        }
        assert_eq!(fs::read_dir(scene.path("")).unwrap().count(), 0);
    });
}

#[test]
fn a_higher_gzip_level_gives_smaller_files_with_the_same_records() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let mut scene = Scene::new(&cluster, 1).await;
        scene.write(0, 0..2000).await;
        for format in ["jsonl", "parquet"] {
            let mut sizes = Vec::new();
            for level in [1, 9] {
                scene.group = cluster.unique("group");
                let out = format!("{format}-{level}");
                let gzip = format!("--compress gzip --compress-level {level}");
                ended(scene.receive(&out, &format!("-e --file-format {format} {gzip}")))
                    .await
                    .text();
                ended(scene.verify(&format!("{out} --contents"))).await.assert(0, "complete: 2000");
                let paths = fs::read_dir(scene.path(&out)).unwrap().map(|it| it.unwrap().path());
                let gzipped = paths.filter(|path| path.extension().is_some_and(|end| end == "gz"));
                let files = gzipped.chain(parquet_files(&scene.path(&out)));
                sizes.push(files.map(|file| file.metadata().unwrap().len()).sum::<u64>());
            }
            assert!(sizes[1] < sizes[0], "{format}: {sizes:?}");
        }
        ended(scene.receive("out", "--compress-level 1")).await.assert(2, "needs --compress gzip");
        ended(scene.receive("out", "--compress gzip --compress-level 0")).await.assert(2, "1 to 9");
    });
}
