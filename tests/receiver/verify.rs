//! `kafka08 verify`.

use std::fs;
use std::ops::Range;

use super::support::*;
use crate::harness::{Cluster, run};
use crate::on_both;
use crate::program::support::{Ended, ended};

on_both!(
    holes_and_repeats_are_named_across_folders,
    a_changed_value_is_found_unless_contents_are_left_out,
    a_log_with_unacknowledged_records_gets_a_warning,
    a_file_that_is_cut_short_is_an_error,
);

#[test]
fn records_that_only_a_log_still_has_are_missing() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let scene = Scene::new(&cluster, 1).await;
        leave_ten_in_a_log(&scene).await;
        scene.write(0, 10..20).await;
        save(&scene, "a/1.jsonl", 10..20);
        cluster.as_sandbox().drop_offsets_before(&scene.topic, 0, 10).unwrap();
        assert_eq!(findings(&ended(scene.verify("a")).await), ["0: loss at offsets 0 to 9"]);
    });
}

async fn leave_ten_in_a_log(scene: &Scene<'_>) {
    scene.write(0, 0..10).await;
    let mut receiver = scene.plain().write_ahead_log(scene.path("a/.wal")).start().await.unwrap();
    take(&mut receiver, 10).await;
    receiver.stop().await.unwrap();
}

/// Writes a file as a receiver would have, with `offsets` of partition 0.
fn save(scene: &Scene<'_>, file: &str, offsets: Range<i64>) {
    let (topic, path) = (&scene.topic, scene.path(file));
    let line = |n| format!(r#"{{"topic":"{topic}","partition":0,"offset":{n},"payload":"{n}"}}"#);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, String::from_iter(offsets.map(|offset| line(offset) + "\n"))).unwrap();
}

/// Each finding, without its topic and its explanation.
fn findings(verified: &Ended) -> Vec<String> {
    let output = String::from_utf8_lossy(&verified.stdout);
    let lines = output.lines().filter_map(|line| line.split_once('/')?.1.rsplit_once(": "));
    lines.map(|(finding, _)| finding.to_owned()).collect()
}

async fn holes_and_repeats_are_named_across_folders(cluster: &Cluster) {
    let scene = Scene::new(cluster, 2).await;
    scene.write(0, 0..100).await;
    save(&scene, "a/1.jsonl", 10..40);
    save(&scene, "b/deeper/2.jsonl", 30..60);
    save(&scene, "a/3.jsonl", 61..90);
    let verified = ended(scene.verify("a b")).await;
    verified.assert(1, "21 offsets are missing and 0 differ, in 1 of 2 partitions");
    let mut found = findings(&verified);
    found.sort();
    let holes = ["offset 60", "offsets 0 to 9", "offsets 90 to 99"];
    assert_eq!(found[..3], holes.map(|offsets| format!("0: hole at {offsets}")));
    assert_eq!(found[3..], ["0: repeat at offsets 30 to 39"]);

    save(&scene, "c/4.jsonl", 0..100);
    ended(scene.verify("a b c --contents")).await.assert(0, "complete: 100 records");
    scene.write(1, 0..1).await;
    assert_eq!(findings(&ended(scene.verify("c")).await), ["1: hole at offset 0"]);
}

async fn a_changed_value_is_found_unless_contents_are_left_out(cluster: &Cluster) {
    let scene = Scene::new(cluster, 1).await;
    scene.write(0, 0..100).await;
    save(&scene, "a/1.jsonl", 0..100);
    let text = fs::read_to_string(scene.path("a/1.jsonl")).unwrap();
    let text = text.replace(r#""42""#, r#""24""#).replace(r#""7"}"#, r#""7","key":""}"#);
    fs::write(scene.path("a/1.jsonl"), text).unwrap();
    let verified = ended(scene.verify("a")).await;
    verified.assert(1, "2 differ");
    assert_eq!(findings(&verified), [7, 42].map(|at| format!("0: difference at offset {at}")));
    let quick = ended(scene.verify("a --no-contents")).await;
    quick.assert(0, "not compared");
    assert!(!quick.stderr.contains("complete"), "{}", quick.stderr);
}

async fn a_log_with_unacknowledged_records_gets_a_warning(cluster: &Cluster) {
    let scene = Scene::new(cluster, 1).await;
    leave_ten_in_a_log(&scene).await;
    ended(scene.verify("a")).await.assert(1, "still holds 10 unacknowledged records");
}

async fn a_file_that_is_cut_short_is_an_error(cluster: &Cluster) {
    for (flags, notice) in [("-e", "line "), ("-e --compress gzip", "cannot read")] {
        let scene = Scene::new(cluster, 1).await;
        scene.write(0, 0..100).await;
        ended(scene.receive("out", flags)).await.text();
        let files = fs::read_dir(scene.path("out")).unwrap().map(|entry| entry.unwrap().path());
        let file = files.max().unwrap();
        let bytes = fs::read(&file).unwrap();
        fs::write(&file, &bytes[..bytes.len() - 3]).unwrap();
        let verified = ended(scene.verify("out")).await;
        verified.assert(1, notice);
        verified.assert(1, file.file_name().unwrap().to_str().unwrap());
    }
}
