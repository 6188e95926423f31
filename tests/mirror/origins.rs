//! Whose copy a topic is: other clusters, recreated topics, and what release 0.1.0 began.

use kafka08::mirror::STATE_TOPIC;
use kafka08::protocol::{Codec, MessageSetBuilder};

use super::load::{load, save};
use super::support::*;
use crate::harness::jvm::Record;
use crate::harness::kafka4::CLUSTER_ID;
use crate::harness::{Cluster, Kafka4, Process, Servers, Signal, run, wait_until};
use crate::program::support::{Ended, ended};

/// The letters of two topics. The target's last record, at offset 3, is the same in both.
const FIRST: &str = "abch";
const SECOND: &str = "xyzhij";
const UNPROVEN: &str = "nothing shows that they are from this source";

impl Scene<'_> {
    /// Every command must refuse the topic, and change nothing on the target.
    async fn assert_all_refuse(&self, notice: &str) {
        let before = self.java().read(&self.topic).await;
        assert_refused(self, notice).await;
        let group = self.source.unique("group");
        self.commit(&group, 0, 4).await;
        ended(self.migrate(&group)).await.assert(1, notice);
        assert_eq!(self.on_target(&group).await, [0; 0]);
        let verified = ended(self.verify("--contents --to-set connect.timeout.ms=2000")).await;
        assert_eq!(verified.code, Some(1), "{verified:?}");
        assert_eq!(self.java().read(&self.topic).await, before);
    }

    async fn values(&self) -> String {
        let records = self.java().read(&self.topic).await.into_iter();
        records.map(|record| String::from_utf8(record.value.unwrap()).unwrap()).collect()
    }

    pub(super) async fn recreate_on_source(&self) {
        let znodes = self.source.znodes();
        znodes.set(&format!("/admin/delete_topics/{}", self.topic), "").await;
        let is_gone = async || !znodes.children("/admin/delete_topics").await.contains(&self.topic);
        wait_until("the topic is deleted", is_gone).await;
        self.source.create_named_topic(self.topic.clone(), 1, 1, &[]).await;
    }

    /// Leaves what release 0.1.0 did after mirroring `letters`. `skipped` is a list in JSON.
    async fn mirror_as_the_first_release(&self, letters: &str, skipped: &str) {
        self.create_on_target(&[]).await;
        self.append_copies((0..).zip(letters.chars().map(String::from))).await;
        let history = format!(
            r#"{{"version":1,"group":"{}","first_offset":0,"padded_to":null,"is_written":true,"truncated":null,"skipped":{skipped},"anchor":{{"source":0,"target":0}}}}"#,
            self.group
        );
        let node = format!("/kafka08/mirror/{CLUSTER_ID}/{}/0", self.topic);
        self.source.znodes().set(&node, &history).await;
    }
}

#[test]
#[ignore = "needs real servers"]
fn two_clusters_with_a_topic_of_one_name_never_share_a_copy() {
    run(async || {
        let second = Servers::builder().set("zookeeper.session.timeout.ms", "60000").start();
        let (first, second, target) = tokio::join!(Cluster::real(), second, Kafka4::shared());
        let pair = async |letters: [&str; 2]| {
            let topic = first.create_topic(1).await;
            second.cluster().create_named_topic(topic.clone(), 1, 1, &[]).await;
            let scenes = [first, second.cluster()].map(|it| Scene::of(it, target, topic.clone()));
            tokio::join!(scenes[0].write_keys(letters[0]), scenes[1].write_keys(letters[1]));
            scenes
        };
        let named =
            format!("a copy of another cluster, whose ZooKeeper was {:?}", first.zookeeper());

        // The last record is equal, or differs, or the first cluster has had no record yet.
        for letters in [[FIRST, SECOND], [FIRST, "wxyzz"], ["", SECOND]] {
            let [a, b] = pair(letters).await;
            a.drain("").await.assert(0, "");
            b.assert_all_refuse(&named).await;
            ended(b.verify("")).await.assert(1, &named);
            b.drain("--on-gap skip").await.assert(1, &named);
            a.write_keys("k").await;
            a.drain("").await.assert(0, "copied 1 records");
        }

        // The second cluster has compacted away its record at the target's last offset.
        for is_of_first_release in [false, true] {
            let a = Scene::of(first, target, first.create_topic(1).await);
            let compacts = [
                ("cleanup.policy", "compact"),
                ("min.cleanable.dirty.ratio", "0"),
                ("segment.bytes", "30"),
            ];
            second.cluster().create_named_topic(a.topic.clone(), 1, 1, &compacts).await;
            let b = Scene::of(second.cluster(), target, a.topic.clone());
            tokio::join!(a.write_keys(FIRST), b.write_keys("wxyzzq"));
            b.wait_until_source_holds(&[0, 1, 2, 4, 5]).await;
            if is_of_first_release {
                a.mirror_as_the_first_release(FIRST, "[]").await;
            } else {
                a.drain("").await.assert(0, "");
            }
            b.assert_all_refuse("a copy of another cluster").await;
        }

        // The origin outlives the records.
        let [a, b] = pair([FIRST, SECOND]).await;
        a.drain("").await.assert(0, "");
        a.java().delete_records(&a.topic, 0, 4).await;
        b.assert_all_refuse(&named).await;

        // It ends with the topic, even under a member that has yet to notice.
        let [a, b] = pair([FIRST, "wxyz"]).await;
        let mut member = Process::spawn(&mut a.mirror(""));
        a.wait_for_end(0, 4).await;
        member.signal(Signal::Stop);
        a.delete_copy().await;
        b.drain("").await.assert(0, "copied 4 records");
        a.write_keys("k").await;
        member.signal(Signal::Cont);
        Ended::of(&mut member).await.assert(1, "is a copy of another cluster");
        assert_eq!(b.values().await, "wxyz");

        // A copy with no origin is not given to whoever comes first.
        let [a, b] = pair([FIRST, SECOND]).await;
        a.mirror_as_the_first_release(FIRST, "[]").await;
        b.assert_all_refuse("the target's copy of offset 0 is not the source's record").await;
        a.write_keys("k").await;
        a.drain("").await.assert(0, "copied 1 records");
        b.assert_all_refuse(&named).await;

        for _ in 0..3 {
            let [a, b] = pair([FIRST, SECOND]).await;
            let (of_a, of_b) = tokio::join!(a.drain(""), b.drain(""));
            let (loser, letters) =
                if of_a.code == Some(0) { (of_b, FIRST) } else { (of_a, SECOND) };
            loser.assert(1, "is a copy of another cluster");
            assert_eq!(a.values().await, letters);
        }
    });
}

#[test]
#[ignore = "needs real servers"]
fn a_recreated_source_topic_is_refused_until_its_earlier_copy_is_gone() {
    from_real(1, &[], async |scene| {
        let released = Scene::of(scene.source, scene.target, scene.source.create_topic(1).await);
        tokio::join!(scene.write_keys(FIRST), released.write_keys(FIRST));
        scene.drain("").await.assert(0, "");
        released.mirror_as_the_first_release(FIRST, "[]").await;
        for scene in [scene, released] {
            scene.recreate_on_source().await;
            // Every record that the target has is equal, and still they are other records.
            scene.write_keys("abchij").await;
            scene.assert_all_refuse("was recreated on the source").await;
            let other_group = Scene::of(scene.source, scene.target, scene.topic.clone());
            assert_refused(&other_group, "was recreated on the source").await;
            scene.delete_copy().await;
            scene.drain("").await.assert(0, "copied 6 records");
        }
    });
}

#[test]
#[ignore = "needs real servers"]
fn a_topic_that_is_recreated_under_a_member_does_not_stop_its_others() {
    from_real(1, &[], async |scene| {
        let new =
            async || Scene::of(scene.source, scene.target, scene.source.create_topic(1).await);
        let (empty, other) = (new().await, new().await);
        tokio::join!(scene.write_keys(FIRST), other.write(0, 0..1));
        let mut member =
            Process::spawn(&mut scene.mirror(&format!("-t {} -t {}", empty.topic, other.topic)));
        tokio::join!(scene.wait_for_end(0, 4), other.wait_for_end(0, 1));
        let history = format!("/kafka08/mirror/{CLUSTER_ID}/{}/0", empty.topic);
        wait_until("it is claimed", async || scene.source.znodes().get(&history).await.is_some())
            .await;
        for (recreated, end) in [(&empty, 2), (&scene, 3)] {
            // So that it never sees the name unused.
            member.signal(Signal::Stop);
            recreated.recreate_on_source().await;
            recreated.write_keys("abchij").await;
            member.signal(Signal::Cont);
            let notice = format!("topic {:?} was recreated on the source", recreated.topic);
            wait_until("it is refused", async || member.stderr().contains(&notice)).await;
            other.write(0, end - 1..end).await;
            other.wait_for_end(0, end).await;
        }
        stop(&mut member, Signal::Term).await.assert(1, "was recreated on the source");
        assert_eq!([empty.values().await, scene.values().await], ["", FIRST]);
    });
}

#[test]
#[ignore = "needs real servers"]
fn what_the_first_release_began_goes_on_with_its_skips() {
    from_real(1, &[], async |scene| {
        scene.write_keys("abcdef").await;
        scene.mirror_as_the_first_release("abcd", "[]").await;
        let group = scene.source.unique("group");
        scene.commit(&group, 0, 2).await;
        ended(scene.migrate(&group)).await.assert(0, "");
        ended(scene.mirror("--dry-run")).await.assert(0, "");
        scene.drain("").await.assert(0, "copied 2 records");
        ended(scene.verify("--contents")).await.assert(0, "complete");

        let scene = Scene::of(scene.source, scene.target, scene.source.create_topic(1).await);
        scene.write_keys("abcdef").await;
        let skip = r#"[{"offsets":{"start":4,"end":5},"count":1,"cause":"too_large"}]"#;
        scene.mirror_as_the_first_release("abcd", skip).await;
        scene.drain("").await.assert(1, "skipped offset 4");
        assert_eq!(scene.values().await, "abcdf");

        // A load left neither an origin nor a history.
        let scene = Scene::of(scene.source, scene.target, scene.source.create_topic(1).await);
        scene.write(0, 0..10).await;
        scene.create_on_target(&[]).await;
        scene.append_copies((0..4).map(|offset| (offset, offset.to_string()))).await;
        let folder = tempfile::tempdir().unwrap();
        save(&scene, &folder.path().join("a.jsonl"), 0..7);
        ended(load(&scene, folder.path(), "")).await.assert(0, "copied 3 records");
        scene.drain("").await.assert(0, "copied 3 records");
        scene.assert_copied(0, 0..10).await;
    });
}

#[test]
#[ignore = "needs real servers"]
fn a_skip_ends_with_its_topic_even_if_a_load_refills_that() {
    from_real(1, &[], async |scene| {
        let released = Scene::of(scene.source, scene.target, scene.source.create_topic(1).await);
        tokio::join!(scene.write(0, 0..6), released.write(0, 0..6));
        let skip = r#"[{"offsets":{"start":4,"end":5},"count":1,"cause":"too_large"}]"#;
        scene.mirror_as_the_first_release("0123", skip).await;
        released.mirror_as_the_first_release("0123", skip).await;
        // Only this one's history gets the topic's id.
        scene.drain("").await.assert(1, "skipped offset 4");
        for scene in [scene, released] {
            scene.delete_copy().await;
            let folder = tempfile::tempdir().unwrap();
            save(&scene, &folder.path().join("a.jsonl"), 0..6);
            ended(load(&scene, folder.path(), "")).await.assert(0, "");
            ended(scene.verify("--contents")).await.assert(0, "complete");
            scene.drain("").await.assert(0, "");
            scene.assert_copied(0, 0..6).await;
        }
    });
}

#[test]
#[ignore = "needs real servers"]
fn a_mirror_does_not_vouch_for_files_of_another_cluster() {
    from_real(1, &[], async |scene| {
        let folder = tempfile::tempdir().unwrap();
        scene.write(0, 0..4).await;
        scene.drain("").await.assert(0, "");
        // Of the files' new records, only the last is this source's.
        scene.write_keys("xy6").await;
        save(&scene, &folder.path().join("a.jsonl"), 3..7);
        ended(load(&scene, folder.path(), "")).await.assert(0, "");
        assert_refused(&scene, "the target's copy of offset 4 is not the source's record").await;
    });
}

#[test]
#[ignore = "needs real servers"]
fn a_tombstone_removes_an_origin_and_a_later_version_stops_only_its_topic() {
    from_real(1, &[], async |scene| {
        let other = Scene::of(scene.source, scene.target, scene.source.create_topic(1).await);
        scene.write_keys(FIRST).await;
        scene.drain("").await.assert(0, "");
        assert_eq!(scene.java().config(STATE_TOPIC).await["cleanup.policy"], "compact");
        let put = async |key: &[u8], value: Option<&str>| {
            let record =
                Record { partition: 0, key: Some(key.into()), value: value.map(Into::into) };
            scene.java().send(STATE_TOPIC, &record, &[]).await;
        };
        let later = format!("created/{}", scene.topic);
        put(later.as_bytes(), Some(r#"{"version":2}"#)).await;
        put(format!("verified/{}/0", other.topic).as_bytes(), Some("anything")).await;
        assert_refused(&scene, "it has version 2, which a later release wrote").await;
        other.drain("").await.assert(0, "");
        put(later.as_bytes(), None).await;

        // As when the same cluster's nodes have been copied into a new ensemble.
        let moved = Cluster::sandbox(1);
        moved.create_named_topic(scene.topic.clone(), 1, 1, &[]).await;
        let moved = Scene::of(&moved, scene.target, scene.topic.clone());
        moved.write_keys("abchij").await;
        assert_refused(&moved, "is a copy of another cluster").await;
        let prefix = format!("origin/{}/", scene.topic);
        let keys = scene.java().read(STATE_TOPIC).await.into_iter().filter_map(|it| it.key);
        for key in keys.filter(|key| key.starts_with(prefix.as_bytes())) {
            put(&key, None).await;
        }
        moved.drain("").await.assert(0, "copied 2 records");
    });
}

#[test]
#[ignore = "needs real servers"]
fn a_copy_of_which_the_source_has_no_record_left_goes_on_only_by_its_history_or_if_adopted() {
    from_real(1, KEEPS_FOUR, async |loaded| {
        let (source, target) = (loaded.source, loaded.target);
        let new =
            async || Scene::of(source, target, source.create_topic_with(1, 1, KEEPS_FOUR).await);
        let (mirrored, behind) = (new().await, new().await);
        for scene in [&loaded, &mirrored, &behind] {
            scene.write_keys("01234567").await;
        }
        let folder = tempfile::tempdir().unwrap();
        save(&loaded, &folder.path().join("a.jsonl"), 0..4);
        ended(load(&loaded, folder.path(), "")).await.assert(0, "");
        mirrored.mirror_as_the_first_release("0123", "[]").await;
        behind.create_on_target(&[]).await;
        behind.append_copies([(0, "0".to_owned())]).await;
        for scene in [&loaded, &mirrored, &behind] {
            scene.wait_until_source_holds(&[4, 5, 6, 7]).await;
        }
        mirrored.drain("").await.assert(0, "copied 4 records");

        for scene in [&loaded, &behind] {
            scene.assert_all_refuse(UNPROVEN).await;
            ended(scene.verify("")).await.assert(1, UNPROVEN);
            scene.drain("--on-gap skip --adopt another").await.assert(1, UNPROVEN);
        }
        let adopt = |scene: &Scene<'_>| format!("--adopt {}", scene.topic);
        ended(loaded.mirror(&format!("--dry-run {}", adopt(&loaded)))).await.assert(0, "");
        loaded.drain(&adopt(&loaded)).await.assert(0, "copied 4 records");
        ended(loaded.verify("")).await.assert(0, "complete");
        loaded.assert_copied(0, 0..8).await;
        behind.drain(&adopt(&behind)).await.assert(1, "deleted offsets 1 to 3");
        behind.drain("--on-gap skip").await.assert(1, "skipped offsets 1 to 3");
        assert_eq!(behind.values().await, "04567");
    });
}

#[test]
#[ignore = "needs real servers"]
fn a_compacted_topic_of_another_cluster_does_not_take_over_a_copy_with_no_origin() {
    from_real(1, &[], async |scene| {
        scene.write_keys(FIRST).await;
        scene.mirror_as_the_first_release(FIRST, "[]").await;
        let other = Cluster::sandbox(1);
        other.create_named_topic(scene.topic.clone(), 1, 1, &[("cleanup.policy", "compact")]).await;
        let mut set = MessageSetBuilder::new();
        set.push(80, Some(b"k"), Some(b"v")).unwrap();
        let set = set.finish(Codec::None).unwrap();
        other.as_sandbox().append_raw(&scene.topic, 0, set.as_bytes()).unwrap();
        let other = Scene::of(&other, scene.target, scene.topic.clone());
        other.assert_all_refuse(UNPROVEN).await;
        scene.write_keys("k").await;
        scene.drain("").await.assert(0, "copied 1 records");
        other.drain(&format!("--adopt {}", scene.topic)).await.assert(1, "of another cluster");
    });
}
