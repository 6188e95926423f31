//! `verify --to`.

use std::process::Command;

use super::support::{Scene, from_sandbox};
use crate::harness::jvm::Record;
use crate::harness::{Process, wait_until};
use crate::program::support::{Ended, ended, kafka08, on_zookeeper};

/// Shortens the wait for a mirror, where none is running.
const NO_MIRROR: &str = "--to-set connect.timeout.ms=3000";

impl Scene<'_> {
    pub(super) fn verify(&self, flags: &str) -> Command {
        let (topic, to) = (&self.topic, self.target.brokers());
        on_zookeeper(self.source, &format!("verify -t {topic} --to {to} {flags}"))
    }

    /// The findings of a run that must have failed, without the topic's name.
    async fn findings(&self, flags: &str) -> Vec<String> {
        let ended = ended(self.verify(flags)).await;
        ended.assert(1, "the target is not a complete copy");
        let text = String::from_utf8(ended.stdout).unwrap();
        let lines = text.lines().take_while(|line| !line.starts_with("PARTITION"));
        let mut findings = Vec::from_iter(lines.map(|line| line.replace(&self.topic, "")));
        findings.sort();
        findings
    }
}

#[test]
#[ignore = "needs real servers"]
fn a_record_that_was_changed_added_or_removed_is_named() {
    from_sandbox(3, &[], async |scene| {
        // The broker compresses what Kafka's own producer writes, with the codec that 0.8 lacks.
        scene.java().create_topic(&scene.topic, 3, 1, &[("compression.type", "zstd")]).await;
        let copies = ["0 1 2! 3", "0 1 x 1 2 3 9", "0 1 3"];
        for (partition, words) in (0..).zip(copies) {
            scene.write(partition, 0..4).await;
            for word in words.split(' ') {
                let offset = word.trim_end_matches('!');
                let record =
                    Record { partition, key: Some(offset.into()), value: Some(word.into()) };
                let header = [("kafka08.offset", offset)];
                scene.java().send(&scene.topic, &record, &header[..usize::from(word != "x")]).await;
            }
        }
        scene.java().delete_records(&scene.topic, 2, 1).await;
        let expected = [
            "/0: changed: the source's offset 2: another key or value on the target",
            "/1: added: the target's offset 2: written by another producer",
            "/1: added: the target's offset 3: copied twice or out of order",
            "/1: added: the target's offset 6: copied from past the source's end",
            "/2: missing: the source's offset 0: not on the target",
            "/2: missing: the source's offset 2: not on the target",
        ];
        assert_eq!(scene.findings("").await, expected);
        assert_eq!(scene.findings("--no-contents").await, expected[1..]);
    });
}

#[test]
#[ignore = "needs real servers"]
fn it_waits_for_a_mirror_and_names_what_none_has_copied() {
    from_sandbox(1, &[], async |scene| {
        scene.write(0, 0..5).await;
        assert_eq!(scene.findings("").await, ["/0: missing: the target has no such partition"]);
        scene.drain("-z lz4").await.assert(0, "");
        ended(scene.verify("")).await.assert(0, "complete: 5 records of 1 partitions");
        let quick = ended(scene.verify("--no-contents")).await;
        quick.assert(0, "not compared");
        assert!(!quick.stderr.contains("complete"), "{}", quick.stderr);

        scene.write(0, 5..9).await;
        let mut verify =
            Process::spawn(&mut scene.verify("--contents --to-set connect.timeout.ms=60000"));
        wait_until("it waits", async || verify.stderr().contains("waiting for a mirror")).await;
        scene.drain("-z snappy").await.assert(0, "");
        Ended::of(&mut verify).await.assert(0, "complete: 9 records");

        scene.write(0, 9..14).await;
        scene.source.as_sandbox().drop_offsets_before(&scene.topic, 0, 11).unwrap();
        let expected = [
            "/0: lost: the source's offsets 9 to 10: on neither cluster",
            "/0: missing: the source's offsets 11 to 13: not on the target",
        ];
        assert_eq!(scene.findings(NO_MIRROR).await, expected);

        // The skip still counts once neither cluster shows the gap.
        scene.drain("--on-gap skip").await.assert(1, "skipped offsets 9 to 10");
        scene.java().delete_records(&scene.topic, 0, 9).await;
        let findings = scene.findings("").await;
        assert!(
            findings.len() == 1 && findings[0].contains("skipped offsets 9 to 10"),
            "{findings:?}"
        );
    });
}

#[test]
fn it_takes_either_folders_or_a_target() {
    crate::harness::run(async || {
        ended(kafka08("verify -t a --zookeeper zk")).await.assert(2, "DIR");
        ended(kafka08("verify out -t a --zookeeper zk --to new"))
            .await
            .assert(2, "cannot be used with");
        ended(kafka08("verify -t a -b old --to new")).await.assert(2, "give --zookeeper");
        ended(kafka08("verify -t a --zookeeper zk --to-set client.id=a"))
            .await
            .assert(2, "with --to");
    });
}
