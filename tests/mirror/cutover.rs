//! `status`, `cutover` and `cutback`, and what a running mirror does for them.

use std::process::Command;

use serde_json::Value;

use super::support::*;
use crate::harness::{Kafka4, Process, Servers, Signal, jvm, run, wait_for, wait_until};
use crate::program::support::{Ended, ended, ended_with_input, kafka08, on_brokers, on_zookeeper};

impl Scene<'_> {
    pub(super) fn command(&self, words: &str) -> Command {
        on_zookeeper(
            self.source,
            &format!("{words} -t {} --to {}", self.topic, self.target.brokers()),
        )
    }

    pub(super) async fn cross(&self, words: &str) -> Ended {
        ended(self.command(&format!("{words} --quiet-for 200ms"))).await
    }

    /// The topic's status, once the exit code is seen to agree with it.
    pub(super) async fn status(&self) -> Value {
        let ended = ended(self.command("status -J")).await;
        let all: Value =
            serde_json::from_slice(&ended.stdout).unwrap_or_else(|_| panic!("{ended:?}"));
        assert_eq!(
            ended.code == Some(0),
            all["is_finished"] == true && all["left"] == Value::Array(vec![])
        );
        all["topics"][0].clone()
    }

    /// Writes as a new producer.
    pub(super) async fn write_new(&self, partition: i32, values: &[&[u8]]) {
        for value in values {
            let record =
                jvm::Record { partition, key: Some(b"new".to_vec()), value: Some(value.to_vec()) };
            self.java().send(&self.topic, &record, &[]).await;
        }
    }

    async fn values_on_target(&self) -> Vec<String> {
        let records = self.java().read(&self.topic).await.into_iter();
        records.map(|it| String::from_utf8(it.value.unwrap()).unwrap()).collect()
    }

    async fn values_on_source(&self) -> Vec<String> {
        ended(on_brokers(self.source, &format!("consume -e -t {}", self.topic))).await.lines()
    }

    async fn offset_on_target(&self, group: &str) -> Option<i64> {
        self.java().offsets(group).await.get(&(self.topic.clone(), 0)).copied()
    }

    async fn offset_on_source(&self, group: &str) -> String {
        self.source
            .znodes()
            .get(&format!("/consumers/{group}/offsets/{}/0", self.topic))
            .await
            .unwrap()
    }
}

#[test]
#[ignore = "needs real servers"]
fn the_status_follows_a_topic_to_its_end_and_a_running_mirror_lets_go() {
    from_sandbox(2, &[], async |scene| {
        let reader = scene.source.unique("reader");
        scene.write(0, 0..5).await;
        scene.commit(&reader, 0, 3).await;
        let status = scene.status().await;
        assert_eq!((&status["state"], &status["lag"]), (&"not_mirrored".into(), &5.into()));
        let screen = String::from_utf8(ended(scene.command("status")).await.stdout).unwrap();
        assert!(
            screen.contains("kafka08 mirror")
                && screen.contains(&format!("{reader}: stopped, lag 2")),
            "{screen}"
        );
        scene.cross("cutback").await.assert(1, "has not been cut over");
        assert!(scene.cross("cutover --dry-run").await.text().contains("would be cut over"));
        assert!(!scene.java().topics().await.contains(&scene.topic));

        let mut mirror = Process::spawn(&mut scene.mirror(""));
        wait_until("it is verified", async || scene.status().await["state"] == "in_step").await;
        ended(scene.verify("")).await.assert(0, "5 records were verified earlier");
        let done = scene.cross("cutover").await;
        done.assert(0, "the target keeps everything of");
        assert!(done.text().contains("may start on the target"));
        assert_eq!(scene.offset_on_target(&reader).await, Some(3));
        assert!(ended(scene.command("status")).await.text().contains("Nothing is left"));

        scene.write_new(0, &[b"n1"]).await;
        scene.write(0, 5..7).await;
        let status = scene.status().await;
        assert_eq!((&status["state"], &status["lag"]), (&"late_records".into(), &2.into()));
        assert!(
            String::from_utf8_lossy(&ended(scene.verify("")).await.stdout)
                .contains("late: the source's offsets 5 to 6")
        );
        scene.drain("").await.assert(1, "2 records reached the source after the cut-over");
        assert!(scene.cross("cutover").await.text().contains("2 late records"));
        assert!(!scene.cross("cutover").await.text().contains("late records"));
        assert_eq!(scene.values_on_target().await, ["0", "1", "2", "3", "4", "n1", "5", "6"]);
        assert_eq!(scene.status().await["state"], "cut_over");
        for flags in ["", "--full"] {
            ended(scene.verify(flags)).await.assert(0, "complete");
        }
        scene.drain("").await.assert(0, "");
        stop(&mut mirror, Signal::Term).await.assert(0, "");

        // One group comes later, and another has read a late record.
        let [later, ahead] = ["later", "ahead"].map(|it| scene.source.unique(it));
        scene.commit(&later, 0, 5).await;
        scene.commit(&ahead, 0, 6).await;
        assert_eq!(
            scene.status().await["groups"]
                .as_array()
                .unwrap()
                .iter()
                .filter(|it| it["state"] == "stopped")
                .count(),
            2
        );
        ended(scene.migrate(&later)).await.text();
        assert_eq!(scene.offset_on_target(&later).await, Some(5));
        scene.cross("cutover").await.assert(1, "has read records that came after the cut-over");
        ended(scene.command("status --exclude-groups ahead.*")).await.text();
    });
}

#[test]
#[ignore = "needs real servers"]
fn nothing_is_cut_over_that_is_written_or_does_not_verify() {
    from_sandbox(1, &[], async |scene| {
        scene.write(0, 0..3).await;
        scene.drain("").await.assert(0, "");
        let writing = async {
            for next in 3.. {
                scene.write(0, next..next + 1).await;
            }
        };
        let cutover = ended(scene.command("cutover --quiet-for 5s --patience 0"));
        tokio::select! {
            ended = cutover => ended.assert(1, "still being written on the source"),
            () = writing => {}
        }
        scene.drain("").await.assert(0, "");
        scene.write_new(0, &[b"too early"]).await;
        let refused = scene.cross("cutover").await;
        refused.assert(1, "another producer");
        assert!(refused.stdout.is_empty() && scene.status().await["state"] == "stopped");
    });
}

#[test]
#[ignore = "needs real servers"]
fn what_was_verified_is_dropped_when_a_topic_is_recreated() {
    from_sandbox(1, &[], async |scene| {
        scene.write(0, 0..3).await;
        scene.drain("").await.assert(0, "");
        ended(scene.verify("")).await.text();
        scene.write(0, 3..4).await;
        scene.drain("").await.assert(0, "");
        ended(scene.verify("")).await.assert(0, "3 records were verified earlier");

        // Only the last record is the same.
        scene.delete_copy().await;
        scene.create_on_target(&[]).await;
        scene.append_copies((0..).zip(["0", "wrong", "2", "3"].map(String::from))).await;
        assert_eq!(ended(scene.verify("")).await.code, Some(1));
        assert_eq!(scene.cross("cutover").await.code, Some(1));
    });
}

#[test]
#[ignore = "needs real servers"]
fn late_records_of_a_compacted_topic_take_a_flag() {
    from_sandbox(1, &[("cleanup.policy", "compact")], async |scene| {
        scene.write(0, 0..1).await;
        scene.cross("cutover").await.text();
        scene.write(0, 1..2).await;
        scene.cross("cutover").await.assert(1, "--overwrite-compacted");
        assert_eq!(scene.values_on_target().await, ["0"]);
        scene.cross("cutover --overwrite-compacted").await.text();
        assert_eq!(scene.values_on_target().await, ["0", "1"]);
    });
}

#[test]
#[ignore = "needs real servers"]
fn a_topic_goes_back_byte_for_byte_with_its_groups_and_can_cross_again() {
    run(async || {
        // These commands look at every group, and other tests leave damaged ones on the shared servers.
        let (source, target) = tokio::join!(Servers::builder().start(), Kafka4::builder().start());
        let scene = Scene::of(source.cluster(), &target, source.cluster().create_topic(1).await);
        let [reader, idle] = ["reader", "idle"].map(|it| scene.source.unique(it));
        scene.write(0, 0..3).await;
        scene.commit(&reader, 0, 3).await;
        scene.commit(&idle, 0, 1).await;
        scene.cross("cutover").await.text();
        scene.write_new(0, &[b"a\n\t\xff\0b", b""]).await;
        scene.java().join(&reader, &scene.topic).await;
        assert_eq!(scene.java().read_as(&reader).await.len(), 2);
        let with_header = jvm::Record { partition: 0, key: None, value: None };
        scene.java().send(&scene.topic, &with_header, &[("kafka08.offset", "1")]).await;

        scene.cross("cutback").await.assert(1, "--drop-headers");
        assert_eq!(scene.values_on_source().await.len(), 3);
        let back = scene.cross("cutback --drop-headers").await;
        back.assert(0, "cannot store times");
        assert!(back.text().contains(&format!("{reader}: still active on the target")));
        scene.java().leave(&reader).await;
        scene.cross("cutback --drop-headers").await.text();
        let mut kcat = scene.source.kcat();
        kcat.args(["-C", "-e", "-q", "-t", &scene.topic, "-o", "3", "-f", "%K %k %S %s;"]);
        assert_eq!(
            Process::stdout_of(&mut kcat, b"").await,
            b"3 new 6 a\n\t\xff\0b;3 new 0 ;-1  -1 ;"
        );
        assert_eq!(
            [scene.offset_on_source(&reader).await, scene.offset_on_source(&idle).await],
            ["5", "1"]
        );
        let status = scene.status().await;
        assert_eq!((&status["state"], &status["lag"]), (&"cut_back".into(), &0.into()));

        ended_with_input(
            on_brokers(scene.source, &format!("produce -t {}", scene.topic)),
            b"again\n",
        )
        .await
        .text();
        scene.commit(&reader, 0, 7).await;
        assert!(scene.cross("cutover").await.text().contains("1 late records"));
        assert_eq!(scene.java().read(&scene.topic).await.len(), 7);
        assert_eq!(
            (scene.offset_on_target(&reader).await, scene.offset_on_target(&idle).await),
            (Some(7), Some(1))
        );
        assert_eq!(ended(scene.command("status")).await.code, Some(0));
    });
}

#[test]
#[ignore = "needs real servers"]
fn synced_groups_follow_the_source_but_never_backwards_nor_while_active() {
    from_sandbox(1, &[], async |scene| {
        let [reader, active] = ["reader", "active"].map(|it| scene.source.unique(it));
        scene.write(0, 0..9).await;
        scene.commit(&reader, 0, 4).await;
        scene.drain("--sync-groups").await.assert(0, "");
        assert_eq!(scene.offset_on_target(&reader).await, Some(4));

        scene.java().join(&active, &scene.topic).await;
        scene.commit(&active, 0, 2).await;
        scene.commit(&reader, 0, 7).await;
        let mut mirror = Process::spawn(&mut scene.mirror("--sync-groups"));
        wait_for("it is synced", async || {
            scene.offset_on_target(&reader).await.filter(|it| *it == 7)
        })
        .await;
        stop(&mut mirror, Signal::Term).await.assert(0, "");
        scene.commit(&reader, 0, 1).await;
        scene.drain("--sync-groups").await.assert(0, "");
        assert_eq!(
            (scene.offset_on_target(&reader).await, scene.offset_on_target(&active).await),
            (Some(7), None)
        );
        assert_eq!(scene.offset_on_target(&scene.group).await, None);
        scene.java().leave(&active).await;
    });
}

#[test]
#[ignore = "needs real servers"]
fn a_group_gets_the_name_that_was_asked_for_last() {
    from_sandbox(1, &[], async |scene| {
        let reader = scene.source.unique("reader");
        scene.write(0, 0..3).await;
        scene.commit(&reader, 0, 1).await;
        scene.drain("--sync-groups --group-prefix a.").await.assert(0, "");
        scene.commit(&reader, 0, 2).await;
        scene.cross("cutover --rename-group misspelt=x").await.assert(2, "is to be renamed");
        scene.cross("cutover").await.text();
        scene.cross("cutover --group-prefix b.").await.text();
        for (prefix, offset) in [("", None), ("a.", Some(2)), ("b.", Some(2))] {
            assert_eq!(scene.offset_on_target(&format!("{prefix}{reader}")).await, offset);
        }
    });
}

#[test]
#[ignore = "needs real servers"]
fn a_cutback_that_would_lose_records_changes_nothing() {
    from_sandbox(1, &[], async |scene| {
        scene.write(0, 0..3).await;
        scene.cross("cutover").await.text();
        scene.write_new(0, &[b"deleted", b"kept"]).await;
        let target = kafka08::client::Cluster::new(scene.target.brokers(), <_>::default()).unwrap();
        let partition = kafka08::client::TopicPartition::new(&*scene.topic, 0);
        target.delete_records(&partition, 4).await.unwrap();
        for flags in ["--dry-run", ""] {
            scene.cross(&format!("cutback --drop-headers {flags}")).await.assert(1, "has deleted");
        }
        assert_eq!(scene.status().await["state"], "cut_over");
    });
}

#[test]
fn a_cutover_needs_its_topics_named() {
    run(async || {
        for command in ["cutover", "cutback"] {
            ended(kafka08(&format!("{command} --zookeeper zk.invalid --to new.invalid")))
                .await
                .assert(2, "--topic");
        }
    });
}
