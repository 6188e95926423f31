//! What `mirror` refuses, and what it skips when told to.

use kafka08::protocol::Codec;

use super::support::*;
use crate::harness::jvm::Record;
use crate::harness::{Cluster, Process, Signal, run, wait_until};
use crate::program::support::{Ended, ended, on_zookeeper};

const OTHER_WRITER: &str = "/0: another producer has written to this partition";

async fn write_as_another(scene: &Scene<'_>, headers: &[(&str, &str)]) {
    let record = Record { partition: 0, key: None, value: Some(b"another's".into()) };
    scene.java().send(&scene.topic, &record, headers).await;
}

#[test]
#[ignore = "needs real servers"]
fn a_partition_that_another_producer_has_written_is_left_alone() {
    from_sandbox(2, &[], async |scene| {
        scene.java().create_topic(&scene.topic, 2, 1, &[]).await;
        // As a tool would that copies a mirrored topic with its headers.
        write_as_another(&scene, &[("kafka08.offset", "3")]).await;
        tokio::join!(scene.write(0, 0..10), scene.write(1, 0..10));
        assert_refused(&scene, OTHER_WRITER).await;
        let records = scene.java().read(&scene.topic).await;
        assert_eq!([0, 1].map(|p| records.iter().filter(|it| it.partition == p).count()), [1, 10]);

        scene.java().delete_records(&scene.topic, 0, 1).await;
        assert_refused(&scene, "/0: the target has had 1 records in this partition").await;
    });
}

#[test]
#[ignore = "needs real servers"]
fn another_producer_stops_a_running_mirror_and_every_later_one() {
    from_sandbox(1, &[], async |scene| {
        let mut mirror = Process::spawn(&mut scene.mirror(""));
        scene.write(0, 0..10).await;
        scene.wait_for_end(0, 10).await;
        write_as_another(&scene, &[]).await;
        scene.write(0, 10..11).await;
        Ended::of(&mut mirror).await.assert(1, "another producer has written");
        assert_refused(&scene, OTHER_WRITER).await;
    });
}

#[test]
#[ignore = "needs real servers"]
fn a_different_partition_count_is_refused() {
    from_sandbox(2, &[], async |scene| {
        scene.write(0, 0..10).await;
        for found in [1, 3] {
            scene.java().create_topic(&scene.topic, found, 1, &[]).await;
            assert_refused(&scene, &format!("needs 2 partitions on the target, and has {found}"))
                .await;
            assert_eq!(scene.java().read(&scene.topic).await, []);
            scene.delete_copy().await;
        }
    });
}

#[test]
#[ignore = "needs real servers"]
fn a_record_that_the_target_does_not_take_stops_its_partition_unless_it_is_skipped() {
    from_sandbox(2, &[], async |scene| {
        // Kafka 0.8 takes a null key in a compacted topic.
        let compacted = r#"{"version":1,"config":{"cleanup.policy":"compact"}}"#;
        scene.source.znodes().set(&format!("/config/topics/{}", scene.topic), compacted).await;
        let config = [("cleanup.policy", "compact"), ("max.message.bytes", "1000")];
        scene.java().create_topic(&scene.topic, 2, 1, &config).await;
        let rejected = [(None, Some(&b"no key"[..])), (Some(&b"key"[..]), Some(&[7; 2000][..]))];
        for (partition, record) in (0..).zip(rejected) {
            scene.write(partition, 0..100).await;
            let sandbox = scene.source.as_sandbox();
            sandbox.append_records(&scene.topic, partition, Codec::None, [record]).unwrap();
            scene.write(partition, 101..110).await;
        }
        assert_refused(&scene, "/0: the record at offset 100 has a null key").await;
        assert_refused(&scene, "/1: the record at offset 100 takes 2").await;
        scene.drain("").await.assert(1, "skip rejected records (--on-reject skip)");
        scene.assert_copied(0, 0..100).await;
        scene.assert_copied(1, 0..100).await;

        scene.set_on_target("max.message.bytes", "3000").await;
        for flags in ["--on-reject skip", ""] {
            let ended = scene.drain(flags).await;
            ended.assert(1, "records are missing");
            ended.assert(1, "/0: skipped offset 100: a null key in a compacted topic");
        }
        scene.assert_copied(0, (0..100).chain(101..110)).await;
        assert_eq!(scene.java().read(&scene.topic).await.len(), 109 + 110);
    });
}

#[test]
#[ignore = "needs real servers"]
fn records_that_retention_took_first_are_a_loss_that_every_later_drain_reports() {
    from_sandbox(1, &[], async |scene| {
        scene.write(0, 0..10).await;
        scene.drain("").await.assert(0, "");
        scene.write(0, 10..30).await;
        scene.source.as_sandbox().drop_offsets_before(&scene.topic, 0, 20).unwrap();
        assert_refused(&scene, "the source deleted offsets 10 to 19 before they were mirrored")
            .await;
        scene.assert_copied(0, 0..10).await;

        let notice = "skipped offsets 10 to 19: deleted by the source's retention";
        scene.drain("--on-gap skip").await.assert(1, notice);
        Scene::of(scene.source, scene.target, scene.topic.clone())
            .drain("")
            .await
            .assert(1, notice);
        scene.assert_copied(0, (0..10).chain(20..30)).await;
    });
}

#[test]
#[ignore = "needs real servers"]
fn a_source_that_was_truncated_under_the_copy_is_refused() {
    from_sandbox(2, &[], async |scene| {
        let (sandbox, topic) = (scene.source.as_sandbox(), &scene.topic);
        tokio::join!(scene.write(0, 0..10), scene.write(1, 0..10));
        scene.drain("").await.assert(0, "");
        // One stays shorter, and the other grows past the copy.
        (0..2).for_each(|partition| sandbox.drop_offsets_from(topic, partition, 6).unwrap());
        sandbox.append(topic, 1, ["new"; 4]).unwrap();
        scene.write(1, 10..15).await;
        assert_refused(&scene, "/0: the source was truncated under what is mirrored").await;
        assert_refused(&scene, "/1: the source was truncated under what is mirrored").await;
        scene.assert_copied(1, 0..10).await;

        // The last record is as it was, but the truncation has been seen.
        sandbox.append(topic, 0, ["new"; 3]).unwrap();
        scene.write(0, 9..12).await;
        assert_refused(&scene, "/0: the source was truncated under what is mirrored").await;
        for flags in ["--on-gap skip", ""] {
            scene.drain(flags).await.assert(1, "/0: skipped offsets 6 to 9, and perhaps earlier");
        }
        scene.assert_copied(0, 0..12).await;
        scene.assert_copied(1, 0..15).await;
    });
}

#[test]
#[ignore = "needs real servers"]
fn a_topic_that_was_deleted_before_it_was_copied_is_reported_by_later_runs() {
    from_sandbox(1, &[], async |scene| {
        let other = Scene::of(scene.source, scene.target, scene.source.create_topic(1).await);
        let (sandbox, topic) = (scene.source.as_sandbox(), &scene.topic);
        // The record at offset 5 stops the partition.
        scene.java().create_topic(topic, 1, 1, &[("max.message.bytes", "1000")]).await;
        tokio::join!(scene.write(0, 0..5), other.write(0, 0..5));
        sandbox.append(topic, 0, ["x".repeat(2000)]).unwrap();
        let command = |words: &str| {
            let to = scene.target.brokers();
            on_zookeeper(scene.source, &format!("{words} --include .* --to {to}"))
        };
        let mut mirror = Process::spawn(&mut command("mirror -G g"));
        wait_until("it is refused", async || mirror.stderr().contains("offset 5 takes")).await;
        sandbox.delete_topic(topic).unwrap();
        wait_until("it is lost", async || mirror.stderr().contains("the source lost")).await;
        stop(&mut mirror, Signal::Term).await.assert(1, "the source lost offsets 5 to 5");

        let notice = "skipped offset 5: the source's topic was deleted";
        ended(command("mirror -G g -e")).await.assert(1, notice);
        let verified = ended(command("verify")).await;
        verified.assert(1, "not a complete copy");
        assert!(String::from_utf8(verified.stdout).unwrap().contains(notice));
        other.drain("").await.assert(0, "");
    });
}

#[test]
#[ignore = "needs real servers"]
fn a_running_mirror_notices_a_truncation() {
    from_sandbox(1, &[], async |scene| {
        let mut mirror = Process::spawn(&mut scene.mirror(""));
        scene.write(0, 0..10).await;
        scene.wait_for_end(0, 10).await;
        scene.source.as_sandbox().drop_offsets_from(&scene.topic, 0, 6).unwrap();
        Ended::of(&mut mirror).await.assert(1, "the source was truncated under what is mirrored");
    });
}

#[test]
fn a_wrong_call_is_refused_before_any_server_is_asked() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        for (flags, notice) in [
            ("", "name the mirror's group with -G"),
            (
                "-G g --keep-offsets -X skip.corrupt.messages=true",
                "offsets cannot be kept if records are skipped",
            ),
            ("-G g --keep-offsets --on-reject skip", "offsets cannot be kept"),
        ] {
            let command = format!("mirror --to {} -t t {flags}", cluster.brokers());
            ended(on_zookeeper(&cluster, &command)).await.assert(2, notice);
        }
        assert!(cluster.as_sandbox().requests().is_empty());
    });
}
