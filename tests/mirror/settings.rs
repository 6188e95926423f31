//! What the target's topics keep, how they are compressed, and how many replicas they have.

use std::collections::BTreeMap;
use std::fs;

use kafka08::client::{NewRecord, ProducerConfig};
use kafka08::protocol::Codec;
use serde_json::json;
use tempfile::NamedTempFile;

use super::dry_run::every_acl_that_a_run_needs_is_asked_for;
use super::support::*;
use crate::harness::jvm::Record;
use crate::harness::kafka4::PASSWORD;
use crate::harness::{Cluster, Kafka4, Process, Signal, run, wait_until};
use crate::program::support::{Ended, ended, kafka08, on_zookeeper};

const KEEP_KEYS: [&str; 3] = ["cleanup.policy", "retention.ms", "retention.bytes"];
const EVERYTHING: [&str; 3] = ["delete", "-1", "-1"];
const DAY: &str = "86400000";
const YEAR: &str = "31536000000";

/// Runs `test` with a new topic on the shared Kafka 0.8.2.2, and the shared Kafka 4.
pub(super) fn on_real_servers(
    config: &'static [(&str, &str)],
    test: impl AsyncFnOnce(Scene<'_>) + Send + 'static,
) {
    run(async move || {
        let (source, target) = tokio::join!(Cluster::real(), Kafka4::shared());
        test(Scene::of(source, target, source.create_topic_with(1, 1, config).await)).await;
    });
}

fn file(text: &str) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    file
}

impl<'a> Scene<'a> {
    /// Another topic on the same clusters, with three records.
    async fn another(&self, config: &[(&str, &str)]) -> Scene<'a> {
        let topic = self.source.create_topic_with(1, 1, config).await;
        let scene = Scene::of(self.source, self.target, topic);
        scene.write(0, 0..3).await;
        scene
    }

    async fn keeps(&self) -> [String; 3] {
        let config = self.java().config(&self.topic).await;
        KEEP_KEYS.map(|key| config[key].clone())
    }

    async fn wait_until_it_keeps(&self, expected: [&str; 3]) {
        wait_until(&format!("it keeps {expected:?}"), async || self.keeps().await == expected)
            .await;
    }

    async fn partitions_on_target(&self) -> usize {
        self.java().leaders(&self.topic).await.len()
    }

    async fn write_as_another_producer(&self) {
        let record = Record { partition: 0, key: None, value: Some(b"theirs".into()) };
        self.java().send(&self.topic, &record, &[]).await;
    }

    /// As `kafka-topics.sh --alter` stores them.
    async fn set_on_source(&self, config: &[(&str, &str)]) {
        let node = json!({"version": 1, "config": BTreeMap::from_iter(config.iter().copied())});
        let path = format!("/config/topics/{}", self.topic);
        self.source.znodes().set(&path, &node.to_string()).await;
    }

    /// The dry run and the run must agree.
    async fn assert_refused_with(&self, flags: &str, notice: &str) {
        ended(self.mirror(&format!("--dry-run {flags}"))).await.assert(1, notice);
        self.drain(flags).await.assert(1, notice);
    }

    async fn load(&self, flags: &str) -> Ended {
        let topic = &self.topic;
        let line =
            format!(r#"{{"topic":"{topic}","partition":0,"offset":0,"key":"0","payload":"0"}}"#);
        let records = file(&line);
        ended(kafka08(&format!("load --to {} {flags}", self.target.brokers())).arg(records.path()))
            .await
    }

    /// The codec of each record, by the batches in the broker's first segment.
    fn stored_codecs(&self) -> Vec<u8> {
        let segment = self.target.first_segment(0, &self.topic, 0).unwrap();
        let int =
            |bytes: &[u8], at: usize| u32::from_be_bytes(bytes[at..at + 4].try_into().unwrap());
        let (mut rest, mut codecs) = (&segment[..], Vec::new());
        while !rest.is_empty() {
            codecs.extend(vec![rest[22] & 7; int(rest, 57) as usize]);
            rest = &rest[12 + int(rest, 8) as usize..];
        }
        codecs
    }

    async fn write_with(&self, codec: Codec, count: usize) {
        let producer = self.producer(ProducerConfig::default().codec(codec));
        for _ in 0..count {
            producer.send(NewRecord::to(&self.topic).value(&[b'x'; 200])).await.unwrap();
        }
        producer.flush().await.unwrap();
    }
}

#[test]
#[ignore = "needs real servers"]
fn no_default_of_the_target_decides_what_is_kept_or_lowers_its_replicas() {
    run(async || {
        let target = Kafka4::builder()
            .brokers(2)
            .secure()
            .set("broker.session.timeout.ms", "60000")
            .set("log.cleanup.policy", "compact,delete")
            .set("log.retention.ms", "1000")
            .set("log.retention.bytes", "1")
            .set("log.cleaner.delete.retention.ms", "1")
            .set("compression.type", "uncompressed");
        let (source, target) = tokio::join!(Cluster::real(), target.start());
        let scene = Scene::of(source, &target, source.create_topic(1).await);
        let replicas = |scene: &Scene<'_>| {
            (0..2).filter(|id| target.first_segment(*id, &scene.topic, 0).is_some()).count()
        };

        every_acl_that_a_run_needs_is_asked_for(&target).await;

        // This user cannot read the brokers' defaults.
        for operation in ["create", "write", "read", "describe_configs"] {
            scene.java().allow("bob", operation, "topic", &scene.topic).await;
        }
        scene.write(0, 0..1000).await;
        let (group, topic) = (&scene.group, &scene.topic);
        let as_bob = format!("mirror -e -G {group} -t {topic} {}", bob(&target));
        let is_copied = async || ended(on_zookeeper(source, &as_bob)).await.code == Some(0);
        wait_until("the ACLs are in force", is_copied).await;
        assert_eq!((scene.keeps().await, replicas(&scene)), (EVERYTHING.map(String::from), 2));
        scene.assert_copied(0, 0..1000).await;

        let limited = scene.another(&[("retention.bytes", "5000000")]).await;
        let flags = "--replication-factor 1 --topic-config retention.bytes=5000000";
        limited.drain(flags).await.assert(0, "");
        assert_eq!(limited.keeps().await, ["delete", "-1", "5000000"]);
        assert_eq!(limited.java().config(&limited.topic).await["compression.type"], "producer");
        assert_eq!(replicas(&limited), 1);

        let compacted = scene.another(&[("cleanup.policy", "compact")]).await;
        compacted.drain("").await.assert(0, "");
        let config = compacted.java().config(&compacted.topic).await;
        assert_eq!(config["cleanup.policy"], "compact");
        assert!(config["delete.retention.ms"].len() > YEAR.len());

        let loaded = scene.another(&[]).await;
        loaded.load("").await.assert(0, "copied 1 records");
        assert_eq!((loaded.keeps().await, replicas(&loaded)), (EVERYTHING.map(String::from), 2));
    });
}

/// The flags with which the user `bob` reaches `target`.
pub(super) fn bob(target: &Kafka4) -> String {
    format!(
        "--to {} --to-set security.protocol=SASL_PLAINTEXT --to-set sasl.mechanism=PLAIN \
         --to-set sasl.username=bob --to-set sasl.password={PASSWORD}",
        target.listener("SASL_PLAINTEXT")
    )
}

#[test]
#[ignore = "needs real servers"]
fn the_source_brokers_file_says_what_is_kept() {
    on_real_servers(&[], async |scene| {
        let flag = |file: &NamedTempFile| format!("--source-defaults {}", file.path().display());
        let year = file(
            "\u{feff}broker.id=0\r\nlog.retention.hours = 8760 \r\nlog.retention.bytes=9000000\r\n",
        );
        scene.drain(&flag(&year)).await.assert(0, "");
        assert_eq!(scene.keeps().await, ["delete", YEAR, "-1"]);
        let own = scene.another(&[("retention.ms", DAY)]).await;
        own.drain(&flag(&year)).await.assert(0, "");
        assert_eq!(own.keeps().await, ["delete", DAY, "-1"]);

        // Later commands know the defaults without the file.
        let (compacted, policy) = (scene.another(&[]).await, file("log.cleanup.policy=compact"));
        compacted.drain(&flag(&policy)).await.assert(0, "");
        compacted.drain("").await.assert(0, "");
        ended(compacted.verify("")).await.assert(0, "complete");
        assert_eq!(compacted.keeps().await[0], "compact");

        for (text, notice) in [("group.id=a", "server.properties"), ("log.retention.ms=1y", "1y")] {
            scene.drain(&flag(&file(text))).await.assert(2, notice);
        }
    });
}

#[test]
#[ignore = "needs real servers"]
fn an_existing_topic_that_keeps_less_is_refused_unless_that_is_asked_for() {
    on_real_servers(&[], async |scene| {
        let compact = ("cleanup.policy", "compact");
        for (on_source, on_target) in [
            (None, compact),
            (Some(("retention.ms", YEAR)), ("retention.ms", DAY)),
            (Some(("retention.bytes", "-1")), ("retention.bytes", "5000000")),
            (Some(("retention.bytes", "4000000")), ("retention.bytes", "5000000")),
            (Some(compact), ("retention.ms", DAY)),
        ] {
            let scene = scene.another(on_source.as_slice()).await;
            scene.java().create_topic(&scene.topic, 1, 1, &[on_target]).await;
            let setting = format!("{}={}", on_target.0, on_target.1);
            scene.assert_refused_with("", &setting).await;
            assert_eq!(scene.java().read(&scene.topic).await, []);

            let asked = format!("--topic-config {setting}");
            scene.drain(&asked).await.assert(0, "copied 3 records");
            scene.drain("").await.assert(1, &setting);
            let verified = ended(scene.verify("")).await;
            verified.assert(1, "");
            assert!(String::from_utf8_lossy(&verified.stdout).contains(&setting));
            ended(scene.verify(&asked)).await.assert(0, "complete");
        }
        scene.java().create_topic(&scene.topic, 1, 1, &[compact]).await;
        scene.load("").await.assert(1, "cleanup.policy=compact");
        scene.load("--topic-config cleanup.policy=compact").await.assert(0, "copied 1 records");

        let loaded = scene.another(&[]).await;
        loaded.load("").await.assert(0, "");
        loaded.load("--topic-config retention.ms=5").await.assert(1, "would make it remove");
        loaded.load("--topic-config max.message.bytes=5000000").await.assert(0, "");
        assert_eq!(loaded.java().config(&loaded.topic).await["max.message.bytes"], "5000000");
    });
}

#[test]
#[ignore = "needs real servers"]
fn the_target_follows_a_source_that_is_told_to_keep_more() {
    on_real_servers(&[("retention.ms", DAY), ("retention.bytes", "5000000")], async |scene| {
        scene.write(0, 0..3).await;
        scene.drain("").await.assert(0, "");
        scene.set_on_source(&[("retention.ms", YEAR), ("retention.bytes", "1000")]).await;
        assert!(ended(scene.mirror("--dry-run")).await.text().contains(YEAR));
        assert_eq!(scene.keeps().await[1], DAY);
        let mut mirror = Process::spawn(&mut scene.mirror(""));
        scene.wait_until_it_keeps(["delete", YEAR, "-1"]).await;
        // The brokers' defaults apply again, and they are not known.
        scene.set_on_source(&[]).await;
        scene.wait_until_it_keeps(EVERYTHING).await;
        stop(&mut mirror, Signal::Term).await.assert(0, "");

        let compacted = scene.another(&[("cleanup.policy", "compact")]).await;
        compacted.drain("").await.assert(0, "");
        compacted.set_on_source(&[("cleanup.policy", "delete")]).await;
        compacted.drain("").await.assert(0, "");
        assert_eq!(compacted.keeps().await, EVERYTHING);

        // What someone has set on the target is not undone, and is not accepted either.
        compacted.set_on_target("cleanup.policy", "compact").await;
        compacted.assert_refused_with("", "cleanup.policy=compact").await;
    });
}

#[test]
#[ignore = "needs real servers"]
fn a_setting_can_be_overridden_or_left_out() {
    on_real_servers(&[("segment.bytes", "2000000"), ("segment.ms", DAY)], async |scene| {
        let flags = "--topic-config segment.bytes=60000000 --topic-config segment.ms=";
        scene.drain(flags).await.assert(0, "");
        let config = scene.java().config(&scene.topic).await;
        assert_eq!([&config["segment.bytes"], &config["segment.ms"]], ["60000000", "604800000"]);
        scene.drain(&format!("--topic-config retention.ms={YEAR}")).await.assert(0, "");
        assert_eq!(scene.keeps().await[1], YEAR);
        for scene in [&scene, &scene.another(&[]).await] {
            scene.assert_refused_with("--topic-config retension.ms=5", "retension.ms").await;
        }
    });
}

#[test]
#[ignore = "needs real servers"]
fn each_batch_keeps_its_codec_unless_one_is_chosen() {
    on_real_servers(&[], async |scene| {
        let codecs = [Codec::Gzip, Codec::Snappy, Codec::None, Codec::Lz4, Codec::Gzip];
        for codec in codecs {
            scene.write_with(codec, 3).await;
        }
        scene.drain("").await.assert(0, "");
        let mut expected = Vec::from_iter(codecs.iter().flat_map(|codec| [*codec as u8; 3]));
        assert_eq!(scene.stored_codecs(), expected);

        let (lz4, zstd) = (file("compression.type=lz4"), file("compression.type=zstd"));
        let [lz4, zstd] =
            [&lz4, &zstd].map(|file| format!("--to-config {}", file.path().display()));
        for (flags, codec) in [
            (lz4, Codec::Lz4),
            (format!("{zstd} -z none"), Codec::None),
            (zstd, Codec::Zstd),
            ("--to-set compression.type=snappy".to_owned(), Codec::Snappy),
        ] {
            scene.write_with(Codec::Gzip, 1).await;
            scene.drain(&flags).await.assert(0, "");
            expected.push(codec as u8);
            assert_eq!(scene.stored_codecs(), expected, "{flags}");
        }
    });
}

#[test]
#[ignore = "needs real servers"]
fn a_copy_that_is_larger_than_its_source_is_not_cut_to_the_sources_size() {
    // A copy's batch is cut at `max.message.bytes` before it is compressed, the source's after.
    const SMALL: &[(&str, &str)] = &[("retention.bytes", "20000"), ("max.message.bytes", "400")];
    on_real_servers(SMALL, async |scene| {
        let producer = scene.producer(ProducerConfig::default().codec(Codec::Gzip));
        for count in 1..=400 {
            producer.send(NewRecord::to(&scene.topic).value(&[b'x'; 300])).await.unwrap();
            if count % 20 == 0 {
                producer.flush().await.unwrap();
            }
        }
        let drained = scene.drain("").await;
        let bytes = scene.target.first_segment(0, &scene.topic, 0).unwrap().len();
        assert!(bytes > 40_000, "the copy takes only {bytes} bytes");
        assert_eq!(scene.keeps().await, EVERYTHING, "the copy takes {bytes} bytes");
        drained.assert(0, "retention.bytes is not carried over");
        ended(scene.verify("")).await.assert(0, "complete: 400 records");

        scene.set_on_target("retention.bytes", "2000000").await;
        ended(scene.verify("")).await.assert(1, "");
        scene.assert_refused_with("", "retention.bytes=2000000, and needs -1").await;
    });
}

#[test]
#[ignore = "needs real servers"]
fn no_flag_makes_a_topic_that_has_records_keep_less() {
    on_real_servers(&[("retention.ms", YEAR)], async |scene| {
        scene.write(0, 0..3).await;
        scene.drain("").await.assert(0, "");
        for setting in ["retention.ms=5000", "retention.bytes=1", "cleanup.policy=compact"] {
            let notice = format!("{setting} would make it remove");
            scene.assert_refused_with(&format!("--topic-config {setting}"), &notice).await;
            assert_eq!(scene.keeps().await, ["delete", YEAR, "-1"]);
        }
        scene.drain("--topic-config retention.ms=-1").await.assert(0, "");
        assert_eq!(scene.keeps().await, EVERYTHING);
        scene.assert_copied(0, 0..3).await;

        // A limit that compaction has left without effect must not come into force.
        let compacted =
            scene.another(&[("cleanup.policy", "compact"), ("retention.ms", DAY)]).await;
        compacted.drain("").await.assert(0, "");
        let tombstones = "--topic-config delete.retention.ms=1";
        compacted.assert_refused_with(tombstones, "would make it remove").await;
        compacted.set_on_source(&[("cleanup.policy", "delete"), ("retention.ms", DAY)]).await;
        compacted.drain("").await.assert(0, "");
        assert_eq!(compacted.keeps().await, EVERYTHING);
    });
}

#[test]
#[ignore = "needs real servers"]
fn nothing_is_changed_in_another_producers_topic() {
    from_real(2, &[], async |scene| {
        scene.write(1, 0..3).await;
        scene.java().create_topic(&scene.topic, 2, 1, &[("retention.ms", DAY)]).await;
        scene.write_as_another_producer().await;
        let before = scene.java().config(&scene.topic).await;
        for flags in ["--topic-config retention.ms=5000", "--topic-config segment.ms=60000"] {
            scene.assert_refused_with(flags, "another producer").await;
            assert_eq!(scene.java().config(&scene.topic).await, before);
        }
        assert_eq!(scene.java().read(&scene.topic).await.len(), 1);

        let cut_over = scene.another(&[("retention.ms", DAY)]).await;
        cut_over.drain("").await.assert(0, "");
        cut_over.write_as_another_producer().await;
        cut_over.assert_refused_with("--topic-config retention.ms=-1", "another producer").await;
        assert_eq!(cut_over.keeps().await[1], DAY);
    });
}

#[test]
#[ignore = "needs real servers"]
fn a_topic_that_the_first_release_loaded_is_raised() {
    on_real_servers(&[], async |scene| {
        let year = file("log.retention.hours=8760");
        let defaults = format!("--source-defaults {}", year.path().display());
        for (own, flags) in [(&[("retention.ms", YEAR)][..], ""), (&[], &*defaults)] {
            let scene = scene.another(own).await;
            scene.java().create_topic(&scene.topic, 1, 1, &[]).await;
            scene.append_copies((0..2).map(|offset| (offset, offset.to_string()))).await;
            assert!(ended(scene.mirror(&format!("--dry-run {flags}"))).await.text().contains(YEAR));
            scene.drain(flags).await.assert(0, "copied 1 records");
            assert_eq!(scene.keeps().await[1], YEAR);
            scene.assert_copied(0, 0..3).await;
        }
    });
}

#[test]
#[ignore = "needs real servers"]
fn the_histories_of_a_deleted_copy_do_not_count_for_a_new_topic() {
    from_real(3, &[("retention.ms", DAY)], async |scene| {
        scene.write(0, 0..3).await;
        scene.drain("").await.assert(0, "");
        scene.delete_copy().await;
        scene.java().create_topic(&scene.topic, 1, 1, &[]).await;
        scene.assert_refused_with("", "needs 3 partitions").await;
        scene.write_as_another_producer().await;
        scene.assert_refused_with("", "another producer").await;
        assert_eq!(scene.partitions_on_target().await, 1);
    });
}
