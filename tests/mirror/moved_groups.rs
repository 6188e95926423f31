//! What `group migrate` checks beyond a group's own place, and what it carries.

use kafka08::client::{self, Address};
use kafka08::consumer::{Admin, ConsumerConfig};
use kafka08::mirror::target::Target;
use kafka08::mirror::{MigrateError, Migrator};
use kafka08::protocol::api::{
    CommitPartition, ConsumerMetadataRequest, OffsetCommitRequest, Topic,
};
use kafka08::protocol::{Codec, MessageSetBuilder};

use super::support::*;
use crate::harness::jvm::{Consumer, Record, Subscription};
use crate::harness::{Kafka4, Process, Servers, Signal, Version, run, wait_for, wait_until};
use crate::program::support::{ended, on_zookeeper};

impl Scene<'_> {
    /// Stores an offset for partition 0 in Kafka.
    async fn commit_to_kafka(&self, group: &str, offset: i64, metadata: &str) {
        let cluster = client::Cluster::new(self.source.brokers(), Default::default()).unwrap();
        let metadata = Some(metadata.to_owned());
        let commit =
            CommitPartition { partition: 0, offset, timestamp: -1, metadata, ..<_>::default() };
        let request = OffsetCommitRequest {
            group: group.to_owned(),
            generation: -1,
            consumer_id: Some(String::new()),
            topics: Topic::group([(&*self.topic, commit)]),
            ..<_>::default()
        };
        wait_for("the coordinator takes the commit", async || {
            let found = cluster
                .call_any(ConsumerMetadataRequest { group: group.into(), ..<_>::default() })
                .await
                .ok()?;
            let reply =
                cluster.call(&Address::of(&found.coordinator)?, request.clone()).await.ok()?;
            reply.topics[0].partitions[0].error.is_ok().then_some(())
        })
        .await;
    }

    /// A new group at `offset`, which must be refused.
    async fn assert_not_moved_from(&self, offset: i64, notice: &str) -> String {
        let group = self.source.unique("group");
        self.commit(&group, 0, offset).await;
        for flags in ["--dry-run", ""] {
            ended(self.migrate(&format!("{group} {flags}"))).await.assert(1, notice);
        }
        assert_eq!(self.on_target(&group).await, [0; 0]);
        group
    }
}

#[test]
#[ignore = "needs real servers"]
fn a_group_is_not_moved_in_front_of_a_hole_a_repeat_or_a_wrong_record() {
    from_real(1, &[], async |first| {
        let copies = |offsets: std::ops::Range<i64>| offsets.map(|it| (it, it.to_string()));
        let cases = [
            (Vec::from_iter(copies(200..300)), "offset 100 was never copied"),
            (Vec::from_iter(copies(90..300)), "repeats a record at its offset 100"),
            (
                [(100, "x".to_owned())].into_iter().chain(copies(101..300)).collect(),
                "offset 100 is not",
            ),
        ];
        for (rest, notice) in cases {
            let scene = Scene::of(first.source, first.target, first.source.create_topic(1).await);
            scene.write(0, 0..100).await;
            scene.drain("").await.assert(0, "");
            scene.write(0, 100..300).await;
            scene.append_copies(rest).await;
            let group = scene.assert_not_moved_from(50, notice).await;
            ended(scene.migrate(&format!("{group} --on-gap skip"))).await.assert(1, notice);
            // A group that is past the fault is not held up by it.
            scene.commit(&group, 0, 250).await;
            ended(scene.migrate(&group)).await.assert(0, "");
            let unread = Vec::from_iter((250..300).map(|offset| (0, offset)));
            assert_eq!(scene.read_as(&group).await, unread);
        }
    });
}

#[test]
#[ignore = "needs real servers"]
fn after_the_cut_over_a_late_record_is_named_and_nothing_advises_deleting_the_topic() {
    from_real(1, &[], async |scene| {
        scene.write(0, 0..10).await;
        scene.drain("").await.assert(0, "");
        let record = Record { partition: 0, key: None, value: Some(b"new".to_vec()) };
        scene.java().send(&scene.topic, &record, &[]).await;
        let group = scene.source.unique("group");
        scene.commit(&group, 0, 3).await;
        ended(scene.migrate(&group)).await.assert(0, "");

        scene.write(0, 10..11).await;
        assert_refused(&scene, "keep the source or save that record").await;
        scene.assert_not_moved_from(3, "offset 10 was never copied").await;
    });
}

#[test]
#[ignore = "needs real servers"]
fn a_group_is_moved_over_a_gap_only_if_told_to() {
    from_real(1, KEEPS_FOUR, async |expired| {
        expired.write_keys("01234567").await;
        expired.wait_until_source_holds(&[4, 5, 6, 7]).await;
        expired.drain("").await.assert(0, "");

        let (source, target) = (expired.source, expired.target);
        let rejected = Scene::of(source, target, source.create_topic(1).await);
        rejected.create_on_target(&[("max.message.bytes", "1000")]).await;
        rejected.write(0, 0..3).await;
        let producer = rejected.producer(Default::default());
        let large = client::NewRecord::to(&rejected.topic).partition(0).value(&[7; 2000]);
        producer.send(large).await.unwrap().await.unwrap();
        rejected.write(0, 4..8).await;
        rejected.drain("--on-reject skip").await.assert(1, "skipped offset 3");

        for (scene, offset, notice) in [
            (expired, 2, "offsets 2 to 3, which neither cluster has"),
            (rejected, 3, "since the mirror skipped offset 3"),
        ] {
            let group = scene.assert_not_moved_from(offset, notice).await;
            ended(scene.migrate(&group)).await.assert(1, "--on-gap skip");
            ended(scene.migrate(&format!("{group} --on-gap skip"))).await.assert(0, notice);
            assert_eq!(scene.read_as(&group).await, [(0, 4), (0, 5), (0, 6), (0, 7)]);
        }
    });
}

#[test]
#[ignore = "needs real servers"]
fn metadata_is_carried_and_no_start_is_left_to_chance() {
    from_real(2, &[], async |scene| {
        tokio::join!(scene.write(0, 0..10), scene.write(1, 0..10));
        scene.drain("").await.assert(0, "");
        let group = scene.source.unique("group");
        scene.commit_to_kafka(&group, 4, "checkpoint 17").await;
        scene.commit(&group, 0, 8).await;
        let refused = ended(scene.migrate(&group)).await;
        refused.assert(1, "is 8 in ZooKeeper and 4 in Kafka");

        let in_kafka = "-X offsets.storage=kafka -X dual.commit.enabled=false";
        refused.assert(1, in_kafka);
        ended(scene.migrate(&format!("{group} {in_kafka}")))
            .await
            .assert(0, "/1: it has no offset");
        assert_eq!(scene.on_target(&group).await, [4, 0]);
        let mut metadata = scene.java().commit_metadata(&group).await;
        metadata.sort();
        assert_eq!(metadata, ["", "checkpoint 17"]);
    });
}

#[test]
#[ignore = "needs real servers"]
fn a_group_that_still_reads_the_source_is_refused() {
    from_real(1, &[], async |scene| {
        scene.write(0, 0..10).await;
        scene.drain("").await.assert(0, "");
        let (group, topics) = (scene.source.unique("group"), [(&*scene.topic, 1)]);
        let mut member =
            Consumer::join(scene.source, &group, Subscription::Topics(&topics), &[]).await;
        member.wait_for(10).await;
        member.commit().await;
        ended(scene.migrate(&group)).await.assert(1, "still has members on the source (1)");
        assert_eq!(scene.on_target(&group).await, [0; 0]);
        member.leave().await;

        // A reader that registers nowhere shows only by its commits.
        let admin =
            Admin::connect(ConsumerConfig::new(scene.source.zookeeper(), "")).await.unwrap();
        let target = Target::new(scene.target.brokers(), Default::default()).unwrap();
        let migrator = Migrator::connect(admin, target).await.unwrap();
        scene.commit(&group, 0, 5).await;
        let migration = migrator.plan(&group).await.unwrap();
        scene.commit(&group, 0, 6).await;
        assert!(matches!(migrator.commit(&migration).await, Err(MigrateError::Moved)));
        scene.commit(&group, 0, 5).await;
        scene.java().delete_records(&scene.topic, 0, 6).await;
        assert!(matches!(migrator.commit(&migration).await, Err(MigrateError::Refused(_))));
        assert_eq!(scene.on_target(&group).await, [0; 0]);
    });
}

#[test]
#[ignore = "needs real servers"]
fn a_member_that_a_newer_source_coordinates_is_seen_and_such_a_broker_is_no_target() {
    run(async || {
        let servers = Version::new("0.10.2.2").scope(Servers::builder().start()).await;
        let source = servers.cluster();
        let scene = Scene::of(source, Kafka4::shared().await, source.create_topic(1).await);
        let (group, brokers) = (source.unique("group"), source.brokers());
        scene.write(0, 0..10).await;
        scene.drain("").await.assert(0, "");
        scene.commit_to_kafka(&group, 4, "").await;
        let mut kcat = std::process::Command::new("kcat");
        let mut member = Process::spawn(kcat.args(["-b", brokers, "-G", &group, &scene.topic]));
        wait_until("it has joined", async || member.stderr().contains("assigned")).await;
        ended(scene.migrate(&group)).await.assert(1, "still has members on the source (1)");
        stop(&mut member, Signal::Term).await;
        ended(scene.migrate(&group)).await.assert(0, "");

        let mirror = format!("mirror -e -G g -t {} --to {brokers}", scene.topic);
        let refused = ended(on_zookeeper(source, &mirror)).await;
        refused.assert(1, "mirroring needs Kafka 2.8 or later");
    });
}

#[test]
#[ignore = "needs real servers"]
fn a_group_whose_receiver_left_records_in_its_log_is_refused_until_it_is_rewound() {
    from_real(1, &[], async |scene| {
        scene.write(0, 0..10).await;
        scene.drain("").await.assert(0, "");
        let (group, folder) = (scene.source.unique("group"), tempfile::tempdir().unwrap());
        let flags = "--roll 1h -X zookeeper.session.timeout.ms=2000";
        let mut receive =
            on_zookeeper(scene.source, &format!("receive -G {group} -t {} {flags}", scene.topic));
        let mut receiver = Process::spawn(receive.arg("--out").arg(folder.path()));
        let (znodes, offset) =
            (scene.source.znodes(), format!("/consumers/{group}/offsets/{}/0", scene.topic));
        wait_until("it has committed", async || znodes.get(&offset).await.as_deref() == Some("10"))
            .await;
        stop(&mut receiver, Signal::Kill).await;
        let members = format!("/consumers/{group}/ids");
        wait_until("its session has expired", async || znodes.children(&members).await.is_empty())
            .await;

        let refused = ended(scene.migrate(&format!("{group} --on-gap skip"))).await;
        refused.assert(1, "still unacknowledged in a receiver's log");
        refused.assert(1, "`kafka08 group rewind`");
        assert_eq!(scene.on_target(&group).await, [0; 0]);
        let rewind =
            async || ended(on_zookeeper(scene.source, &format!("group rewind {group}"))).await;
        wait_until("the group is rewound", async || rewind().await.code == Some(0)).await;
        ended(scene.migrate(&group)).await.assert(0, "");
        assert_eq!(scene.read_as(&group).await.len(), 10);
    });
}

#[test]
#[ignore = "needs real servers"]
fn a_corrupt_message_that_the_mirror_skipped_is_a_gap_like_any_other() {
    from_sandbox(1, &[], async |scene| {
        scene.write(0, 0..3).await;
        let mut set = MessageSetBuilder::new();
        set.push(3, None, Some(b"damaged")).unwrap();
        let mut damaged = set.finish(Codec::None).unwrap().as_bytes().to_vec();
        *damaged.last_mut().unwrap() ^= 1;
        scene.source.as_sandbox().append_raw(&scene.topic, 0, &damaged).unwrap();
        scene.write(0, 4..6).await;
        scene.drain("-X skip.corrupt.messages=true").await.assert(1, "skipped offset 3");
        let group = scene.assert_not_moved_from(2, "since the mirror skipped offset 3").await;
        ended(scene.migrate(&format!("{group} --on-gap skip"))).await.assert(0, "");
        assert_eq!(scene.read_as(&group).await, [(0, 2), (0, 4), (0, 5)]);
    });
}

#[test]
#[ignore = "needs real servers"]
fn an_offset_from_an_earlier_topic_or_a_lost_log_is_not_moved() {
    from_real(1, &[], async |scene| {
        let source = scene.source;
        let [ours, in_kafka, jvm, jvm_in_kafka, truncated] =
            [(); 5].map(|()| source.unique("group"));
        let consume = async |group: &str, flags: &str| {
            let consume = format!("consume -e -G {group} -t {} {flags}", scene.topic);
            ended(on_zookeeper(source, &consume)).await.assert(0, "");
        };
        scene.write_keys("abcdef").await;
        consume(&ours, "").await;
        consume(&in_kafka, "-X offsets.storage=kafka -X dual.commit.enabled=false").await;
        scene.commit(&jvm, 0, 6).await;
        scene.commit_to_kafka(&jvm_in_kafka, 6, "checkpoint").await;
        scene.recreate_on_source().await;
        scene.write(0, 0..10).await;
        scene.drain("").await.assert(0, "");

        // What a member leaves if the log is replaced after it has read another last record.
        consume(&truncated, "").await;
        let node = format!("/consumers/{truncated}/fingerprints/{}/0", scene.topic);
        let stored = source.znodes().get(&node).await.unwrap();
        let mut stored: serde_json::Value = serde_json::from_str(&stored).unwrap();
        stored["offset"] = 5.into();
        source.znodes().set(&node, &stored.to_string()).await;
        scene.commit(&truncated, 0, 6).await;

        let earlier = "is from an earlier topic of the same name";
        let cases = [
            (ours, earlier),
            (jvm, earlier),
            (in_kafka, earlier),
            (jvm_in_kafka, earlier),
            (truncated, "was truncated"),
        ];
        for (group, notice) in cases {
            for flags in ["--dry-run", "--on-gap skip"] {
                ended(scene.migrate(&format!("{group} {flags}"))).await.assert(1, notice);
            }
            assert_eq!(scene.on_target(&group).await, [0; 0]);
            let reset = format!("group reset {group} -t {} -p 0 --to 6", scene.topic);
            ended(on_zookeeper(source, &reset)).await.assert(0, "");
            ended(scene.migrate(&group)).await.assert(0, "");
            assert_eq!(scene.on_target(&group).await, [6]);
        }
    });
}

#[test]
#[ignore = "needs real servers"]
fn a_group_is_not_moved_to_a_topic_that_keeps_less() {
    from_real(1, &[("retention.ms", "86400000")], async |scene| {
        scene.write(0, 0..10).await;
        scene.drain("").await.assert(0, "");
        for (key, value) in [("retention.ms", "3600000"), ("cleanup.policy", "compact")] {
            scene.set_on_target(key, value).await;
            let group = scene.assert_not_moved_from(3, &format!("it has {key}={value}")).await;
            let accepted = format!("{group} --topic-config {key}={value}");
            ended(scene.migrate(&accepted)).await.assert(0, "");
            assert_eq!(scene.on_target(&group).await, [3]);
        }
    });
}
