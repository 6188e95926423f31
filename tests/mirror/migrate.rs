//! `group migrate`, judged by what Kafka 4's own consumer then reads.

use std::collections::BTreeMap;
use std::process::Command;
use std::time::Duration;

use kafka08::client::{
    self, FetchConfig, NewRecord, PartitionReader, ProducerConfig, TopicPartition,
};

use super::support::{Scene, from_sandbox, source_offset, stop};
use crate::harness::jvm::{Consumer, Record, Subscription};
use crate::harness::{Cluster, Kafka4, Process, Servers, Signal, run, wait_for, wait_until};
use crate::program::support::{ended, on_zookeeper};

impl Scene<'_> {
    pub(super) fn migrate(&self, arguments: &str) -> Command {
        let to = self.target.brokers();
        on_zookeeper(self.source, &format!("group migrate {arguments} --to {to}"))
    }

    /// Stores an offset in ZooKeeper, as a member of `group` would.
    pub(super) async fn commit(&self, group: &str, partition: i32, offset: i64) {
        let node = format!("/consumers/{group}/offsets/{}/{partition}", self.topic);
        self.source.znodes().set(&node, &offset.to_string()).await;
    }

    pub(super) async fn on_target(&self, group: &str) -> Vec<i64> {
        self.java().offsets(group).await.into_values().collect()
    }

    /// The partition and the source's offset of all that `group` has yet to read on the target.
    pub(super) async fn read_as(&self, group: &str) -> Vec<(i32, i64)> {
        self.java().join(group, &self.topic).await;
        let records = self.java().read_as(group).await;
        self.java().leave(group).await;
        records.iter().map(|record| (record.partition, source_offset(record))).collect()
    }

    /// Writes a record for each of `keys` to partition 0, each in a request of its own.
    pub(super) async fn write_keys(&self, keys: &str) {
        let producer = self.producer(ProducerConfig::default());
        for key in keys.as_bytes().chunks(1) {
            let record = NewRecord::to(&self.topic).partition(0).key(key).value(key);
            producer.send(record).await.unwrap().await.unwrap();
        }
    }

    /// The offsets of the source's records in partition 0, unless retention overtook the reading.
    async fn on_source(&self) -> Option<Vec<i64>> {
        let cluster = client::Cluster::new(self.source.brokers(), Default::default()).unwrap();
        let held = cluster.held_offsets(&[TopicPartition::new(&*self.topic, 0)]).await.ok()?;
        let mut reader = PartitionReader::new(cluster, FetchConfig::default(), held).unwrap();
        let mut offsets = Vec::new();
        while let Some(chunk) = reader.next_chunk().await.ok()? {
            offsets.extend(chunk.records().map(|record| record.offset));
        }
        Some(offsets)
    }

    pub(super) async fn wait_until_source_holds(&self, offsets: &[i64]) {
        let holds = async || self.on_source().await.is_some_and(|held| held == offsets);
        wait_until(&format!("the source holds {offsets:?}"), holds).await;
    }
}

#[test]
#[ignore = "needs real servers"]
fn jvm_groups_go_on_in_kafka_4_on_plain_compacted_and_partly_expired_topics() {
    run(async || {
        let source = Servers::builder().brokers(3).set("zookeeper.session.timeout.ms", "60000");
        let target = Kafka4::builder().brokers(3).set("broker.session.timeout.ms", "60000");
        let (servers, target) = tokio::join!(source.start(), target.start());
        let source = servers.cluster();
        // A segment for each record of 28 bytes. Retention leaves four.
        let compact = [("cleanup.policy", "compact"), ("min.cleanable.dirty.ratio", "0")];
        let compact = [&compact[..], &[("segment.bytes", "30")]].concat();
        let expire = [("segment.bytes", "30"), ("retention.bytes", "112")];
        let plain = Scene::of(source, &target, source.create_topic_with(3, 3, &[]).await);
        let compacted = Scene::of(source, &target, source.create_topic_with(1, 1, &compact).await);
        let expired = Scene::of(source, &target, source.create_topic_with(1, 1, &expire).await);

        for partition in 0..3 {
            plain.write(partition, 0..100 + i64::from(partition)).await;
        }
        compacted.write_keys("abcd").await;
        expired.write_keys("abcdefgh").await;
        expired.wait_until_source_holds(&[4, 5, 6, 7]).await;
        let topics = [&plain, &compacted, &expired].map(|scene| (&*scene.topic, 1));
        let read_and_leave = async |group, storage| {
            let settings = [("offsets.storage", storage), ("dual.commit.enabled", "false")];
            let mut member =
                Consumer::join(source, group, Subscription::Topics(&topics), &settings).await;
            member.wait_for(303 + 4 + 4).await;
            member.commit().await;
            assert_eq!(member.leave().await.len(), 303 + 4 + 4);
        };
        tokio::join!(
            read_and_leave("in-zookeeper", "zookeeper"),
            read_and_leave("in-kafka", "kafka")
        );

        // The groups stand at 4, which compaction removes, and at 8, behind expired records.
        compacted.write_keys("ebefg").await;
        compacted.wait_until_source_holds(&[0, 2, 3, 5, 6, 7, 8]).await;
        expired.write_keys("ij").await;
        expired.wait_until_source_holds(&[6, 7, 8, 9]).await;

        let both = format!("--to {} --include topic-.*", target.brokers());
        let mut mirror =
            Process::spawn(&mut on_zookeeper(source, &format!("mirror -G to-new {both}")));
        let mut ends = [100, 101, 102];
        let mut cut_over = std::pin::pin!(async {
            for (scene, partitions) in [(&plain, 3), (&compacted, 1), (&expired, 1)] {
                for partition in 0..partitions {
                    scene.wait_for_end(partition, 1).await;
                }
            }
            ended(on_zookeeper(source, &format!("verify --contents {both}")))
                .await
                .assert(0, "complete");
            ended(plain.migrate("--all")).await
        });
        let migrated = loop {
            for (partition, end) in (0..).zip(&mut ends) {
                plain.write(partition, *end..*end + 5).await;
                *end += 5;
            }
            if let Ok(ended) = tokio::time::timeout(Duration::from_millis(50), &mut cut_over).await
            {
                break ended;
            }
        };
        let table = migrated.text();
        assert!(table.lines().count() == 1 + 2 * 5 && !table.contains("to-new"), "{table}");

        ended(on_zookeeper(source, &format!("verify --contents {both}")))
            .await
            .assert(0, "complete");
        stop(&mut mirror, Signal::Term).await.assert(0, "");
        let unread =
            (0..).zip(ends).flat_map(|(n, end)| (100 + i64::from(n)..end).map(move |it| (n, it)));
        for group in ["in-zookeeper", "in-kafka"] {
            assert_eq!(plain.read_as(group).await, Vec::from_iter(unread.clone()), "{group}");
            assert_eq!(compacted.read_as(group).await, [(0, 5), (0, 6), (0, 7), (0, 8)], "{group}");
            assert_eq!(expired.read_as(group).await, [(0, 8), (0, 9)], "{group}");
        }
    });
}

#[test]
#[ignore = "needs real servers"]
fn a_group_that_is_ahead_or_active_is_refused_and_none_is_moved_backwards() {
    from_sandbox(2, &[], async |scene| {
        let (group, topic) = (&scene.source.unique("group"), &scene.topic);
        scene.write(0, 0..10).await;
        scene.write(1, 0..10).await;
        scene.source.as_sandbox().drop_offsets_before(topic, 0, 3).unwrap();
        ended(scene.migrate(group)).await.assert(1, "the source has no offsets for it");
        scene.commit(group, 0, 5).await;
        scene.commit(group, 1, 12).await;
        ended(scene.migrate(group)).await.assert(1, "/0: the target has no such partition");

        scene.drain("").await.assert(0, "");
        ended(scene.migrate(group)).await.assert(1, "offset 12 is past the source's end, 10");
        scene.write(1, 10..15).await;
        let ahead = format!("{topic}/1: the group is at offset 12, ahead of the mirror");
        ended(scene.migrate(group)).await.assert(1, &ahead);
        scene.drain("").await.assert(0, "");
        let plan = ended(scene.migrate(&format!("{group} --dry-run"))).await.lines();
        assert_eq!(Vec::from_iter(plan[1].split_whitespace()), [group, topic, "0", "5", "-", "2"]);
        assert_eq!(scene.on_target(group).await, [0; 0]);

        let member = format!("/consumers/{group}/ids/{group}_member");
        scene
            .source
            .znodes()
            .set(&member, r#"{"version":1,"subscription":{},"pattern":"static"}"#)
            .await;
        ended(scene.migrate(group)).await.assert(1, "still has members on the source (1)");
        assert_eq!(scene.on_target(group).await, [0; 0]);
        scene.source.znodes().delete(&member).await;
        ended(scene.migrate(group)).await.assert(0, "");
        assert_eq!(scene.on_target(group).await, [2, 12]);
        scene.commit(group, 0, 6).await;
        scene.commit(group, 1, 4).await;
        ended(scene.migrate(group)).await.assert(1, "at offset 12 on the target, past 4");
        assert_eq!(scene.on_target(group).await, [2, 12]);

        scene.commit(group, 1, 12).await;
        scene.commit(group, 0, 8).await;
        for protocol in ["classic", "consumer"] {
            scene.java().join_with(group, topic, protocol).await;
            ended(scene.migrate(&format!("{group} --dry-run")))
                .await
                .assert(1, "active on the target");
            scene.java().leave(group).await;
        }
        assert_eq!(scene.on_target(group).await, [2, 12]);
        ended(scene.migrate(group)).await.assert(0, "");
        let unread = [(0, 8), (0, 9), (1, 12), (1, 13), (1, 14)];
        assert_eq!(scene.read_as(group).await, unread);
    });
}

#[test]
#[ignore = "needs real servers"]
fn a_group_that_would_miss_records_is_refused_and_the_others_go_on() {
    from_sandbox(1, &[], async |scene| {
        let [behind, level] = ["group"; 2].map(|prefix| scene.source.unique(prefix));
        scene.write(0, 0..10).await;
        scene.drain("").await.assert(0, "");
        scene.commit(&behind, 0, 2).await;
        scene.commit(&level, 0, 10).await;
        for deleted in [4, 10] {
            scene.java().delete_records(&scene.topic, 0, deleted).await;
            let refusal = format!("offsets 2 to {}, which the target has deleted", deleted - 1);
            ended(scene.migrate("--all")).await.assert(1, &refusal);
            assert_eq!(
                (scene.on_target(&behind).await, scene.on_target(&level).await),
                (vec![], vec![10])
            );
        }

        let record = Record { partition: 0, key: None, value: Some(b"new".to_vec()) };
        scene.java().send(&scene.topic, &record, &[]).await;
        ended(scene.migrate(&level)).await.assert(0, "");
        scene.write(0, 10..11).await;
        ended(scene.migrate(&level)).await.assert(1, "offset 10 was never copied");
    });
}

#[test]
#[ignore = "needs real servers"]
fn a_copy_of_another_cluster_is_refused() {
    from_sandbox(1, &[], async |scene| {
        scene.write(0, 0..5).await;
        scene.drain("").await.assert(0, "");
        let other = Cluster::sandbox(1);
        other.as_sandbox().create_topic(&scene.topic, 1).unwrap();
        let other = Scene::of(&other, scene.target, scene.topic.clone());
        other.write_keys("abcde").await;
        other.commit(&other.group, 0, 3).await;
        ended(other.migrate(&other.group)).await.assert(1, "is a copy of another cluster");
        ended(other.verify("")).await.assert(1, "is a copy of another cluster");
    });
}

#[test]
#[ignore = "needs real servers"]
fn compaction_on_the_target_misleads_neither_migrate_nor_verify() {
    const CONFIG: [(&str, &str); 3] =
        [("cleanup.policy", "compact"), ("min.cleanable.dirty.ratio", "0"), ("segment.ms", "1")];
    from_sandbox(1, &CONFIG, async |scene| {
        // The sandbox does not compact. The second run's batch closes the first one's segment.
        for keys in ["abcbcbda", "e"] {
            scene.write_keys(keys).await;
            scene.drain("").await.assert(0, "");
        }
        wait_for("the target is compacted", async || {
            let left =
                Vec::from_iter(scene.java().read(&scene.topic).await.iter().map(source_offset));
            (left == [4, 5, 6, 7, 8]).then_some(())
        })
        .await;
        let table = ended(scene.verify("--contents")).await.lines();
        assert!(
            table[1].split_whitespace().skip(1).eq(["0", "9", "5", "4", "0", "0", "0"]),
            "{table:?}"
        );

        let groups = BTreeMap::from([2, 6].map(|offset| (offset, scene.source.unique("group"))));
        for (offset, group) in &groups {
            scene.commit(group, 0, *offset).await;
        }
        ended(scene.migrate("--all")).await.assert(0, "");
        assert_eq!(scene.on_target(&groups[&2]).await, [4]);
        assert_eq!(scene.read_as(&groups[&6]).await, [(0, 6), (0, 7), (0, 8)]);
    });
}
