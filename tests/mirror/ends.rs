//! A target that loses records at either end of a partition.

use std::fs;

use super::load::{load, save};
use super::support::*;
use crate::harness::{Cluster, Kafka4, Process, run, wait_until};
use crate::program::support::{Ended, ended};

/// A drain that has finished one topic, and waits for the owner of another to let go.
struct HeldDrain<'a> {
    process: Process,
    source: &'a Cluster,
    owner_node: String,
}

impl<'a> HeldDrain<'a> {
    /// Returns once `scene`'s partition, which ends at `end`, is done.
    async fn start(scene: &Scene<'a>, end: i64) -> Self {
        let topic = scene.source.create_topic(1).await;
        let held = Scene { topic, group: scene.group.clone(), ..*scene };
        held.write(0, 0..3).await;
        let (znodes, owner_node) = (scene.source.znodes(), held.group_node("owners", 0));
        znodes.set(&owner_node, "another-0").await;
        let process = Process::spawn(&mut scene.mirror(&format!("-e -t {}", held.topic)));
        let offset = scene.group_node("offsets", 0);
        let is_done = async || znodes.get(&offset).await == Some(end.to_string());
        wait_until("the first topic is done", is_done).await;
        Self { process, source: scene.source, owner_node }
    }

    async fn finish(mut self) -> Ended {
        assert_eq!(self.process.status(), None, "{}", self.process.stderr());
        self.source.znodes().delete(&self.owner_node).await;
        Ended::of(&mut self.process).await
    }
}

#[test]
#[ignore = "needs real servers"]
fn a_drain_fails_if_a_finished_topic_is_deleted_on_the_target() {
    from_real(1, &[], async |scene| {
        scene.write(0, 0..10).await;
        let drain = HeldDrain::start(&scene, 10).await;
        scene.delete_copy().await;
        drain.finish().await.assert(1, "has lost records from offset 0 on since they were copied");
        scene.drain("").await.assert(0, "copied 10 records");
    });
}

#[test]
#[ignore = "needs real servers"]
fn a_drain_fails_while_the_target_has_deleted_records_that_the_source_still_has() {
    from_real(1, &[], async |scene| {
        scene.write(0, 0..10).await;
        let drain = HeldDrain::start(&scene, 10).await;
        scene.java().delete_records(&scene.topic, 0, 4).await;
        let notice = "has deleted its copies of offsets 0 to 3, which the source still has";
        drain.finish().await.assert(1, notice);
        scene.write(0, 10..12).await;
        assert_refused(&scene, notice).await;
        scene.assert_copied(0, 4..12).await;
        scene.java().delete_records(&scene.topic, 0, 12).await;
        assert_refused(&scene, "has deleted its copies of offsets 0 to 11").await;
    });
}

#[test]
#[ignore = "needs real servers"]
fn verify_looks_again_at_what_it_has_finished() {
    from_real(1, &[], async |deleted| {
        let new = async || {
            Scene::of(deleted.source, deleted.target, deleted.source.create_topic(1).await)
        };
        let (expired, slow) = (new().await, new().await);
        slow.create_on_target(&[("max.message.bytes", "50000")]).await;
        tokio::join!(deleted.write(0, 0..10), expired.write(0, 0..10), slow.write_kilobytes(1000));
        let all = format!("-t {} -t {}", expired.topic, slow.topic);
        deleted.drain(&all).await.assert(0, "");

        // The quota holds up the large topic for seconds, and the small ones are read before it acts.
        let quota = slow.under_quota("consumer_byte_rate", 50_000).await;
        let mut verify = Process::spawn(&mut deleted.verify(&format!("{all} {quota}")));
        wait_until("it is throttled", async || verify.stderr().contains("throttles")).await;
        deleted.delete_copy().await;
        expired.java().delete_records(&expired.topic, 0, 4).await;
        let verified = Ended::of(&mut verify).await;
        verified.assert(1, "was deleted or recreated while it was being checked");
        let findings = String::from_utf8(verified.stdout).unwrap();
        assert!(findings.contains("missing: the source's offsets 0 to 3"), "{findings}");
    });
}

/// Scenes that can be made again, since a restart needs the target for itself.
fn scenes<'a>(source: &'a Cluster, target: &'a Kafka4, topics: &[String]) -> [Scene<'a>; 4] {
    std::array::from_fn(|index| {
        let topic = topics[index].clone();
        Scene { source, target, group: format!("mirror-of-{topic}"), topic }
    })
}

#[test]
#[ignore = "needs real servers"]
fn a_partition_that_loses_its_log_is_copied_again_or_refused() {
    run(async || {
        let target = Kafka4::builder().set("broker.session.timeout.ms", "6000");
        let target = target.set("broker.heartbeat.interval.ms", "500").start();
        let (source, mut target) = tokio::join!(Cluster::real(), target);
        let mut topics = Vec::new();
        for config in [&[][..], &[], KEEPS_FOUR, KEEPS_FOUR] {
            topics.push(source.create_topic_with(1, 1, config).await);
        }
        let folder = tempfile::tempdir().unwrap();
        let [early, late] = ["a.jsonl", "b.jsonl"].map(|name| folder.path().join(name));

        let [cut, whole, expired, loaded] = scenes(source, &target, &topics);
        for scene in [&cut, &whole, &expired] {
            scene.write_keys("0123").await;
            scene.drain("").await.assert(0, "");
        }
        loaded.write_keys("01234567").await;
        save(&loaded, &early, 0..4);
        save(&loaded, &late, 4..8);
        ended(load(&loaded, &early, "")).await.assert(0, "");
        expired.write_keys("4567").await;
        for scene in [&expired, &loaded] {
            scene.wait_until_source_holds(&[4, 5, 6, 7]).await;
        }
        let segment = target.partition_folder(0, &cut.topic, 0).join(format!("{:020}.log", 0));
        let first_run = fs::metadata(&segment).unwrap().len();
        cut.write(0, 4..10).await;
        let HeldDrain { process, owner_node, .. } = HeldDrain::start(&cut, 10).await;

        // The broker comes back as a replica would that lacks the last batch, or everything.
        target.kill_broker(0);
        fs::File::options().write(true).open(segment).unwrap().set_len(first_run).unwrap();
        for topic in &topics[1..] {
            fs::remove_dir_all(target.partition_folder(0, topic, 0)).unwrap();
        }
        target.restart_broker(0).await;
        let [cut, whole, expired, loaded] = scenes(source, &target, &topics);

        // Its member may have noticed the loss by now, and made it good.
        let drained = HeldDrain { process, source, owner_node }.finish().await;
        if cut.copied(0).await.len() < 10 {
            drained.assert(1, "has lost records from offset 4 on since they were copied");
        }
        cut.drain("").await.assert(0, "");
        cut.assert_copied(0, 0..10).await;

        whole.drain("").await.assert(0, "copied 4 records");
        whole.assert_copied(0, 0..4).await;

        let lost = "has lost records that it had, as when a replica that lacks them becomes leader, \
                    and the source has deleted offsets 0 to 3 since";
        for scene in [&expired, &loaded] {
            assert_refused(scene, lost).await;
            let verified = ended(scene.verify("--contents --to-set connect.timeout.ms=2000")).await;
            verified.assert(1, "not a complete copy");
            let findings = String::from_utf8(verified.stdout).unwrap();
            assert!(findings.contains("offsets 0 to 3: on neither cluster"), "{findings}");
        }
        for flags in ["--on-gap skip", ""] {
            expired.drain(flags).await.assert(1, "skipped offsets 0 to 3");
        }
        ended(expired.verify("--contents")).await.assert(1, "not a complete copy");

        ended(load(&loaded, &late, "--same-source")).await.assert(1, "a load began it at offset 0");
        ended(load(&loaded, folder.path(), "--same-source")).await.assert(0, "copied 8 records");
        loaded.drain("").await.assert(0, "");
        ended(loaded.verify("--contents")).await.assert(0, "complete");
    });
}
