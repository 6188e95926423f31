//! `load`.

use std::fs;
use std::ops::Range;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use kafka08::client::TopicPartition;
use kafka08::mirror::target::Target;
use kafka08::mirror::{LoadConfig, Loader};

use super::support::*;
use crate::harness::s3::S3;
use crate::harness::{Process, Signal};
use crate::program::support::{ended, kafka08, on_zookeeper};

pub(super) fn load(scene: &Scene<'_>, folder: &Path, flags: &str) -> Command {
    let mut command = kafka08(&format!("load --to {} {flags}", scene.target.brokers()));
    command.arg(folder);
    command
}

/// Saves the records of [`Scene::write`] as `receive` would.
pub(super) fn save(scene: &Scene<'_>, file: &Path, offsets: Range<i64>) {
    let topic = &scene.topic;
    let line = |n| {
        format!(r#"{{"topic":"{topic}","partition":0,"offset":{n},"key":"{n}","payload":"{n}"}}"#)
    };
    fs::write(file, String::from_iter(offsets.map(|offset| line(offset) + "\n"))).unwrap();
}

#[test]
#[ignore = "needs real servers"]
fn what_receive_wrote_is_loaded_once_and_a_mirror_goes_on_behind_it() {
    from_sandbox(3, &[], async |scene| {
        let folder = tempfile::tempdir().unwrap();
        tokio::join!(scene.write(0, 0..10), scene.write(1, 0..20));
        let receive = format!("receive -G saver -t {} -e --file-format parquet", scene.topic);
        let mut receive = on_zookeeper(scene.source, &receive);
        ended(receive.arg("--out").arg(folder.path())).await.assert(0, "");

        let mut first = load(&scene, folder.path(), "--partitions 3 -z lz4");
        ended(&mut first).await.assert(0, "/1: copied 20 records");
        ended(load(&scene, folder.path(), "")).await.assert(0, "had 20 of the records already");
        scene.write(0, 10..15).await;
        scene.drain("").await.assert(0, "copied 5 records");
        ended(&mut first).await.assert(0, "had 10 of the records already");
        scene.assert_copied(0, 0..15).await;
        scene.assert_copied(1, 0..20).await;
    });
}

#[test]
#[ignore = "needs real servers and MinIO"]
fn both_formats_are_loaded_from_a_bucket() {
    from_sandbox(1, &[], async |scene| {
        let (log, store) = (tempfile::tempdir().unwrap(), S3::start().await);
        for (format, offsets) in [("parquet", 0..10), ("jsonl", 10..20)] {
            scene.write(0, offsets).await;
            let flags = format!("-t {} --file-format {format} --out s3://lake/kafka", scene.topic);
            let mut receive = on_zookeeper(scene.source, &format!("receive -e -G saver {flags}"));
            ended(store.admit(receive.arg("--wal").arg(log.path()))).await.assert(0, "wrote 10");
        }
        let mut load = load(&scene, "s3://lake/kafka".as_ref(), "");
        ended(store.admit(&mut load)).await.assert(0, "copied 20 records");
        scene.assert_copied(0, 0..20).await;
    });
}

#[test]
#[ignore = "needs real servers"]
fn a_load_goes_on_after_a_kill_and_a_lost_reply() {
    from_sandbox(1, &[], async |scene| {
        let (folder, proxies) = (tempfile::tempdir().unwrap(), Proxies::before(scene.target));
        save(&scene, &folder.path().join("a.jsonl"), 0..2000);
        scene.create_on_target(&[("max.message.bytes", "2000")]).await;
        proxies.each[0].delay(Duration::from_millis(50));
        let mut loading = Process::spawn(&mut load(&scene, folder.path(), &proxies.flag));
        scene.wait_for_end(0, 1).await;
        stop(&mut loading, Signal::Kill).await;
        assert!(scene.copied(0).await.len() < 2000);

        let proxies = Proxies::before(scene.target);
        // Only the batch that has this record has these bytes: its key, and its value's length.
        proxies.each[0].lose_reply_to("1990\x08");
        ended(load(&scene, folder.path(), &proxies.flag)).await.assert(0, "copied");
        scene.assert_copied(0, 0..2000).await;
    });
}

#[test]
#[ignore = "needs real servers"]
fn records_that_the_target_has_passed_over_or_has_otherwise_are_refused() {
    from_sandbox(1, &[], async |scene| {
        let folder = tempfile::tempdir().unwrap();
        let [early, late] = ["a.jsonl", "b.jsonl"].map(|name| folder.path().join(name));
        save(&scene, &late, 10..20);
        ended(load(&scene, folder.path(), "")).await.assert(0, "");
        save(&scene, &early, 0..10);
        ended(load(&scene, folder.path(), "")).await.assert(1, "but not this one from offset 0");
        // Two deleted records cannot explain ten that are absent.
        scene.java().delete_records(&scene.topic, 0, 2).await;
        ended(load(&scene, folder.path(), "")).await.assert(1, "but not this one from offset 2");
        ended(load(&scene, &late, "")).await.assert(1, "removed records (--without-removed)");
        let accepted = ended(load(&scene, &late, "--without-removed")).await;
        accepted.assert(0, "2 records were not written");

        let changed = fs::read_to_string(&late).unwrap().replace(r#""15"}"#, r#""x"}"#);
        fs::write(&late, changed).unwrap();
        ended(load(&scene, &late, "")).await.assert(1, "but not this one from offset 15");
        scene.assert_copied(0, 12..20).await;
    });
}

#[test]
#[ignore = "needs real servers"]
fn a_mirror_does_not_vouch_for_what_a_load_left_out() {
    from_sandbox(1, &[], async |scene| {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("a.jsonl");
        scene.write(0, 0..10).await;
        save(&scene, &file, 5..8);
        ended(load(&scene, &file, "")).await.assert(0, "");
        for flags in ["-e", "-e", "--dry-run"] {
            ended(scene.mirror(flags)).await.assert(1, "offsets 0 to 4, which a load left out");
        }
        for flags in ["--on-gap skip", ""] {
            scene.drain(flags).await.assert(1, "skipped offsets 0 to 4: left out by a load");
        }

        // The same holds for a load behind a mirror.
        scene.write(0, 10..20).await;
        save(&scene, &file, 15..18);
        let accepted = ended(load(&scene, &file, "--same-source --on-gap skip")).await;
        accepted.assert(0, "offsets 10 to 14 are left out between");
        scene.drain("").await.assert(1, "offsets 10 to 14, which a load left out");
        scene.assert_copied(0, (5..10).chain(15..18)).await;
    });
}

#[test]
#[ignore = "needs real servers"]
fn a_rejected_record_fails_every_load_and_a_bad_line_writes_nothing() {
    from_sandbox(1, &[], async |scene| {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("a.jsonl");
        save(&scene, &file, 0..10);
        let lines = fs::read_to_string(&file).unwrap();
        fs::write(&file, format!("{lines}cut off")).unwrap();
        ended(load(&scene, &file, "")).await.assert(1, "line 11");
        assert!(!scene.java().topics().await.contains(&scene.topic));

        fs::write(&file, lines.replace(r#""key":"4""#, r#""key":null"#)).unwrap();
        scene.java().create_topic(&scene.topic, 1, 1, &[("cleanup.policy", "compact")]).await;
        let compacted = "--topic-config cleanup.policy=compact";
        ended(load(&scene, &file, compacted)).await.assert(1, "offset 4 has a null key");
        for flags in ["--on-reject skip", ""] {
            ended(load(&scene, &file, &format!("{compacted} {flags}")))
                .await
                .assert(1, "skipped offset 4");
        }
        scene.assert_copied(0, (0..4).chain(5..10)).await;
    });
}

#[test]
#[ignore = "needs real servers"]
fn superseded_records_are_left_out_which_must_be_accepted() {
    from_sandbox(1, &[], async |scene| {
        let folder = tempfile::tempdir().unwrap();
        let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/reconciled-v1");
        let entries = fs::read_dir(fixture).unwrap().map(Result::unwrap);
        for file in entries.filter(|entry| entry.path().is_file()) {
            let text = fs::read_to_string(file.path()).unwrap().replace("clicks", &scene.topic);
            fs::write(folder.path().join(file.file_name()), text).unwrap();
        }
        ended(load(&scene, folder.path(), ""))
            .await
            .assert(1, "5 superseded records were left out");
        ended(load(&scene, folder.path(), "--without-superseded")).await.assert(0, "");
        let records = scene.java().read(&scene.topic).await;
        assert!(records.iter().map(source_offset).eq(0..records.len() as i64));
        let values = [9, 10].map(|offset| records[offset].value.as_deref().unwrap());
        assert_eq!(values, [b"old-00009", b"new-00010"]);
    });
}

#[test]
#[ignore = "needs real servers"]
fn files_are_added_to_a_mirrored_topic_only_if_they_are_known_to_continue_it() {
    from_real(1, &[], async |scene| {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("a.jsonl");
        let load_of = async |offsets, flags| {
            save(&scene, &file, offsets);
            ended(load(&scene, &file, flags)).await
        };
        scene.drain("").await.assert(0, "");
        load_of(0..5, "").await.assert(1, "--same-source");
        scene.write(0, 0..10).await;
        scene.drain("").await.assert(0, "copied 10 records");
        load_of(10..20, "").await.assert(1, "--same-source");
        load_of(20..30, "--on-gap skip").await.assert(1, "--same-source");
        load_of(20..30, "--same-source").await.assert(1, "lack offsets 10 to 19");
        save(&scene, &folder.path().join("b.jsonl"), 5..10);
        ended(load(&scene, folder.path(), "")).await.assert(1, "lack offsets 10 to 19");
        scene.assert_copied(0, 0..10).await;

        scene.write(0, 10..25).await;
        load_of(9..15, "").await.assert(0, "copied 5 records");
        load_of(15..20, "--same-source").await.assert(0, "copied 5 records");
        scene.drain("").await.assert(0, "copied 5 records");
        scene.assert_copied(0, 0..25).await;
    });
}

#[test]
#[ignore = "needs real servers"]
fn a_later_load_goes_on_behind_one_of_the_first_release_but_leaves_no_gap() {
    from_sandbox(1, &[], async |scene| {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("a.jsonl");
        // That release left the retention to the target's default.
        scene.java().create_topic(&scene.topic, 1, 1, &[]).await;
        scene.append_copies((0..4).map(|offset| (offset, offset.to_string()))).await;
        save(&scene, &file, 6..8);
        ended(load(&scene, &file, "")).await.assert(1, "lack offsets 4 to 5");
        save(&scene, &file, 4..8);
        ended(load(&scene, &file, "")).await.assert(0, "copied 4 records");
        scene.assert_copied(0, 0..8).await;
    });
}

#[test]
#[ignore = "needs real servers"]
fn a_topic_that_would_delete_what_is_loaded_is_refused() {
    from_real(1, &[], async |first| {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("a.jsonl");
        for (key, limit, asked) in
            [("retention.bytes", "1048576", "-1"), ("retention.ms", "3600000", "3600000")]
        {
            let scene = Scene::of(first.source, first.target, first.source.unique("topic"));
            scene.create_on_target(&[]).await;
            scene.set_on_target(key, limit).await;
            save(&scene, &file, 0..10);
            ended(load(&scene, &file, "")).await.assert(1, &format!("--topic-config {key}=-1"));
            scene.assert_copied(0, 0..0).await;
            let flag = format!("--topic-config {key}={asked}");
            ended(load(&scene, &file, &flag)).await.assert(0, "copied 10 records");
            assert_eq!(scene.java().config(&scene.topic).await[key], asked);
        }
    });
}

#[test]
#[ignore = "needs real servers"]
fn a_load_fails_if_its_first_records_are_deleted_before_it_ends() {
    from_sandbox(1, &[], async |scene| {
        let target = Target::new(scene.target.brokers(), Default::default()).unwrap();
        let partitions = [TopicPartition::new(&*scene.topic, 0)];
        let mut loader = Loader::start(target, LoadConfig::default(), &partitions).await.unwrap();
        // Each is large enough to be written at once.
        for offset in 0..3 {
            loader
                .push(
                    &partitions[0],
                    kafka08::protocol::Message::new(offset, None, Some(&vec![7; 300_000])),
                )
                .await
                .unwrap();
        }
        scene.wait_for_end(0, 3).await;
        scene.java().delete_records(&scene.topic, 0, 2).await;
        let errors = Vec::from_iter(loader.finish().await.errors.iter().map(ToString::to_string));
        assert!(errors.concat().contains("has already deleted 2 of"), "{errors:?}");
    });
}
