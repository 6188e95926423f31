//! Whole records from the releases after 0.8, judged by Kafka's own consumer with `read_committed`.
//!
//! `KAFKA08_SOURCES` lists the releases, such as `0.10.2.2,0.11.0.3,2.8.2,3.9.2`.

use std::path::Path;
use std::time::Duration;

use serde_json::Value;
use tokio::sync::OnceCell;

use super::support::*;
use crate::harness::kafka4::Stored;
use crate::harness::newer::{self, Topic};
use crate::harness::{Cluster, Kafka4, Process, Servers, Version, run, run_within, wait_until};
use crate::program::support::{Ended, ended, ended_with_input, kafka08, on_brokers, on_zookeeper};

const LATEST: &str = "3.9.2";

/// The broker of Kafka 3.9 that these tests share. It has tiered storage.
async fn latest() -> &'static Servers {
    static SHARED: OnceCell<Servers> = OnceCell::const_new();
    let storage = "org.apache.kafka.server.log.remote.storage.LocalTieredStorage";
    let builder = newer::builder()
        .set("zookeeper.session.timeout.ms", "60000")
        .set("remote.log.storage.system.enable", "true")
        .set("remote.log.storage.manager.class.name", storage)
        .set("remote.log.metadata.manager.listener.name", "PLAINTEXT")
        .set("remote.log.manager.task.interval.ms", "500")
        .set("rlmm.config.remote.log.metadata.topic.num.partitions", "1")
        .set("rlmm.config.remote.log.metadata.topic.replication.factor", "1")
        .set("rsm.config.dir", "remote");
    SHARED.get_or_init(|| Version::new(LATEST).scope(builder.start())).await
}

/// Runs `test` with a new topic of one partition on that broker.
fn from_latest(test: impl AsyncFnOnce(&Scene<'_>, Topic<'_>) + Send + 'static) {
    run(async move || {
        let (source, target) = tokio::join!(latest(), Kafka4::shared());
        let scene = Scene::of(source.cluster(), target, source.cluster().create_topic(1).await);
        test(&scene, Topic::of(scene.source, LATEST, &scene.topic)).await;
    });
}

/// Each copy has one more header, with its original's offset. An original with no time gets any.
#[track_caller]
fn assert_copies(copies: Vec<Stored>, originals: &[Stored]) {
    assert_eq!(copies.len(), originals.len());
    for (mut copy, original) in copies.into_iter().zip(originals) {
        let offset = Some(original.offset.to_string().into_bytes());
        assert_eq!(copy.headers.pop(), Some(("kafka08.offset".to_owned(), offset)));
        let timestamp = if original.timestamp == -1 { -1 } else { copy.timestamp };
        assert_eq!(&Stored { offset: original.offset, timestamp, ..copy }, original);
    }
}

async fn receive(scene: &Scene<'_>, out: &Path, flags: &str) -> Ended {
    let (topic, group, out) = (&scene.topic, scene.source.unique("group"), out.display());
    let receive = format!("receive -e -G {group} -t {topic} --out {out} {flags}");
    ended(on_zookeeper(scene.source, &receive)).await
}

async fn verify_files(scene: &Scene<'_>, files: &Path, flags: &str) -> Ended {
    let verify = format!("verify -t {} {} {flags}", scene.topic, files.display());
    ended(on_brokers(scene.source, &verify)).await
}

/// Takes the topic to the target through the mirror, both kinds of archive, and the broker's files.
async fn check_every_way(source: &Servers, target: &Kafka4, topic: &str, originals: &[Stored]) {
    let scene = Scene::of(source.cluster(), target, topic.to_owned());
    scene.drain("").await.assert(0, "");
    assert_copies(scene.java().read(topic).await, originals);
    assert!(!ended(scene.verify("")).await.text().contains("kept from"));

    let folder = tempfile::tempdir().unwrap();
    let manifest = folder.path().join("manifest.json");
    for format in ["json", "parquet"] {
        let out = folder.path().join(format);
        let flags = if format == "parquet" { "--file-format parquet" } else { "" };
        let received = receive(&scene, &out, flags).await;
        assert!(
            received.code == Some(0) && !received.stderr.contains("compaction"),
            "{received:?}"
        );
        let flags = if format == "json" {
            format!("--write-manifest {}", manifest.display())
        } else {
            String::new()
        };
        assert!(!verify_files(&scene, &out, &flags).await.text().contains("kept from"));
        ended(kafka08(&format!("verify --manifest {} {}", manifest.display(), out.display())))
            .await
            .text();

        scene.delete_copy().await;
        ended(kafka08(&format!("load {} --to {}", out.display(), target.brokers()))).await.text();
        assert_copies(scene.java().read(topic).await, originals);
        ended(scene.verify("")).await.text();
    }

    let consume = format!("consume -e -J -t {topic} -p 0");
    let consumed = ended(on_brokers(scene.source, &consume)).await.text();
    let dump = format!("dump-log -J {}", source.partition_folder(0, topic, 0).display());
    assert!(ended(kafka08(&dump)).await.text() == consumed);
}

#[test]
#[ignore = "needs real servers"]
fn the_target_and_archives_have_the_keys_values_times_and_headers_of_the_source() {
    let versions = std::env::var("KAFKA08_SOURCES").unwrap_or_else(|_| LATEST.to_owned());
    run_within(Duration::from_secs(900), async move || {
        for version in versions.split(',') {
            let own;
            let source = if version == LATEST {
                latest().await
            } else {
                own = Version::new(version).scope(newer::builder().start()).await;
                &own
            };
            let name = source.cluster().create_topic(2).await;
            let topic = Topic::of(source.cluster(), version, &name);
            topic.write().await;
            let originals = topic.read().await;
            assert!(originals.len() >= 800 && originals.iter().all(|it| it.timestamp > 0));
            check_every_way(source, Kafka4::shared().await, &name, &originals).await;
            println!("{version}: {} records", originals.len());
        }
    });
}

#[test]
#[ignore = "needs real servers"]
fn a_partition_that_three_releases_have_written_is_copied_whole() {
    run_within(Duration::from_secs(600), async || {
        let mut source = Version::home().scope(newer::builder().start()).await;
        let name = source.cluster().create_topic(2).await;
        for (codec, partition) in
            ["none", "gzip", "snappy"].into_iter().flat_map(|it| [(it, "0"), (it, "1")])
        {
            let mut kcat = source.cluster().kcat();
            kcat.args(["-P", "-t", &name, "-p", partition, "-z", codec]);
            Process::stdout_of(&mut kcat, "old old old old\n".repeat(50).as_bytes()).await;
        }
        for version in ["0.10.2.2", LATEST] {
            source.upgrade_broker(0, &Version::new(version)).await;
            Topic::of(source.cluster(), version, &name).write().await;
        }
        let originals = Topic::of(source.cluster(), LATEST, &name).read().await;
        assert_eq!(originals.iter().filter(|it| it.timestamp == -1).count(), 300);
        check_every_way(&source, Kafka4::shared().await, &name, &originals).await;
    });
}

#[test]
#[ignore = "needs real servers"]
fn verify_names_a_changed_time_or_header_and_says_from_where_they_were_kept() {
    from_latest(async |scene, topic| {
        topic.write().await;
        let consume = format!("consume -e -J -t {}", scene.topic);
        let lines = ended(on_brokers(scene.source, &consume)).await.lines();
        let folder = tempfile::tempdir().unwrap();
        let [file, manifest] = ["batch-1.jsonl", "manifest.json"].map(|it| folder.path().join(it));
        let write = |offsets: std::ops::Range<usize>,
                     edit: fn(&mut serde_json::Map<String, Value>)| {
            let edited = lines.iter().enumerate().map(|(offset, line)| {
                let mut record = serde_json::from_str(line).unwrap();
                if offsets.contains(&offset) {
                    edit(&mut record);
                }
                format!("{}\n", Value::Object(record))
            });
            std::fs::write(&file, String::from_iter(edited)).unwrap();
        };
        let strip = |it: &mut serde_json::Map<String, Value>| {
            it.retain(|name, _| !name.starts_with("ts") && !name.starts_with("headers"))
        };
        write(0..0, strip);
        verify_files(scene, &file, &format!("--write-manifest {}", manifest.display()))
            .await
            .text();

        let later: fn(&mut serde_json::Map<String, Value>) =
            |it| it["ts"] = (it["ts"].as_i64().unwrap() + 1).into();
        let other_header = |it: &mut serde_json::Map<String, Value>| {
            it.remove("headers_base64");
            it.insert("headers".into(), serde_json::json!(["other", null]));
        };
        for (edit, finding) in [
            (later, "another timestamp"),
            (other_header, "other headers"),
            (strip, "the cluster has"),
        ] {
            write(7..8, edit);
            let on_cluster = verify_files(scene, &file, "").await;
            let text = String::from_utf8_lossy(&on_cluster.stdout);
            assert!(
                on_cluster.code == Some(1) && text.contains("offset 7") && text.contains(finding),
                "{text}"
            );
            let check = format!("verify --manifest {} {}", manifest.display(), file.display());
            assert_eq!(ended(kafka08(&check)).await.code, Some(1));
        }
        // As if release 0.1.0 had written the first files.
        write(0..100, strip);
        assert!(verify_files(scene, &file, "").await.text().contains("kept from offset 100 on"));

        // A copy that is loaded with a wrong time differs from the source.
        write(7..8, later);
        ended(kafka08(&format!("load {} --to {}", file.display(), scene.target.brokers())))
            .await
            .text();
        let on_target = ended(scene.verify("")).await;
        let text = String::from_utf8_lossy(&on_target.stdout);
        assert!(
            on_target.code == Some(1) && text.contains("offset 7: another timestamp"),
            "{on_target:?}"
        );
    });
}

#[test]
#[ignore = "needs real servers"]
fn verify_names_aborted_records_in_a_copy() {
    from_latest(async |scene, topic| {
        topic.write().await;
        let (uncommitted, out) =
            ("-X isolation.level=read_uncommitted", tempfile::tempdir().unwrap());
        scene.drain(uncommitted).await.assert(0, "");
        receive(scene, out.path(), uncommitted).await.assert(0, "");
        for checked in [verify_files(scene, out.path(), "").await, ended(scene.verify("")).await] {
            let text = String::from_utf8_lossy(&checked.stdout);
            assert!(checked.code == Some(1) && text.contains("aborted transaction"), "{checked:?}");
        }
        verify_files(scene, out.path(), uncommitted).await.text();
        ended(scene.verify(uncommitted)).await.text();
    });
}

#[test]
#[ignore = "needs real servers"]
fn a_load_tells_when_the_target_would_not_keep_or_does_not_have_a_time_or_headers() {
    from_sandbox(1, &[], async |scene| {
        let folder = tempfile::tempdir().unwrap();
        let load = async |offset: i64, extras: &str, flags: &str| {
            let (file, name) = (folder.path().join("a.jsonl"), &scene.topic);
            let line = format!(
                r#"{{"topic":"{name}","partition":0,"offset":{offset},{extras}"payload":"p"}}"#
            );
            std::fs::write(&file, line).unwrap();
            let to = scene.target.brokers();
            ended(kafka08(&format!("load {} --to {to} {flags}", file.display()))).await
        };
        load(0, "", "").await.assert(0, "");
        load(0, r#""headers":["a","1"],"#, "").await.assert(0, "lack the files' time or headers");
        load(1, r#""headers":["a","1"],"#, "").await.assert(0, "");
        assert_eq!(load(1, r#""headers":["a","2"],"#, "").await.code, Some(1));

        scene.set_on_target("retention.ms", "604800000").await;
        load(2, r#""ts":1000000000000,"#, "").await.assert(1, "would delete loaded records");
        load(2, r#""ts":1000000000000,"#, "--topic-config retention.ms=-1").await.assert(0, "");
    });
}

#[test]
#[ignore = "needs real servers"]
fn produce_refuses_a_time_that_the_topic_would_replace() {
    from_sandbox(1, &[], async |scene| {
        scene.create_on_target(&[("message.timestamp.type", "LogAppendTime")]).await;
        let produce = |flags: &str| {
            let words =
                format!("produce -J -b {} -t {} {flags}", scene.target.brokers(), scene.topic);
            ended_with_input(kafka08(&words), br#"{"ts":5,"headers":["a","1"],"payload":"p"}"#)
        };
        produce("").await.assert(1, "message.timestamp.type=LogAppendTime");
        produce("--timestamps now").await.text();
        assert_eq!(scene.java().read(&scene.topic).await.len(), 1);
    });
}

#[test]
#[ignore = "needs real servers"]
fn no_drain_passes_an_open_transaction() {
    from_latest(async |scene, topic| {
        scene.write(0, 0..3).await;
        let mut producer = topic.open_transaction().await;
        scene.write(0, 7..9).await;
        let (name, wait, out) =
            (&scene.topic, "-X open.transaction.wait.ms=500", tempfile::tempdir().unwrap());
        let consume = |flags: &str| {
            ended(on_zookeeper(scene.source, &format!("consume -e -t {name} {wait} {flags}")))
        };
        for ended in [
            consume("").await,
            consume(&format!("-G {}", scene.source.unique("group"))).await,
            receive(scene, out.path(), wait).await,
            scene.drain(wait).await,
        ] {
            ended.assert(1, "transaction");
            ended.assert(1, "offset 3");
        }
        let folder = latest().await.partition_folder(0, name, 0);
        let dumped = ended(kafka08(&format!("dump-log -f %o, {}", folder.display()))).await;
        dumped.assert(1, "the transaction at offset 3");
        assert_eq!(dumped.stdout, b"0,1,2,7,8,");
        assert_eq!(
            consume("-f %o, -X isolation.level=read_uncommitted").await.text(),
            "0,1,2,3,4,5,6,7,8,"
        );

        assert!(producer.finish().await.status.success());
        scene.drain("").await.assert(0, "copied 6 records");
        assert_copies(scene.java().read(name).await, &topic.read().await);
    });
}

#[test]
#[ignore = "needs real servers"]
fn offsets_are_not_kept_in_a_topic_with_transactions() {
    from_latest(async |scene, topic| {
        topic.write().await;
        for flags in ["--keep-offsets --dry-run", "--keep-offsets -e"] {
            ended(scene.mirror(flags)).await.assert(1, "offsets cannot be kept");
        }
    });
}

#[test]
#[ignore = "needs real servers"]
fn a_group_that_the_brokers_coordinate_is_moved_only_once_it_has_stopped() {
    from_latest(async |scene, topic| {
        topic.write().await;
        scene.drain("").await.assert(0, "");
        let id = format!("team a/{}", scene.group);
        let mut member = topic.join(&id).await;
        let group = |words: String| {
            let mut command = on_zookeeper(scene.source, &format!("group {words}"));
            command.arg(&id);
            ended(command)
        };
        assert!(ended(on_zookeeper(scene.source, "group list")).await.lines().contains(&id));
        let described = group("describe".into()).await.text();
        assert_eq!(described.matches(&format!("consumer-{id}-1-")).count(), 2, "{described}");
        let migrate = || group(format!("migrate --to {}", scene.target.brokers()));
        let reset = || group(format!("reset -t {} --to 20", scene.topic));
        migrate().await.assert(1, "member");
        reset().await.assert(1, "has members");

        assert!(member.finish().await.status.success());
        reset().await.assert(0, "will be stored in Kafka");
        assert!(migrate().await.text().contains(" 20"));
    });
}

#[test]
#[ignore = "needs real servers"]
fn records_in_tiered_storage_are_copied_and_its_own_topic_is_not() {
    run(async || {
        let (servers, target) = tokio::join!(latest(), Kafka4::shared());
        let config = [
            ("remote.storage.enable", "true"),
            ("local.retention.bytes", "1"),
            ("segment.bytes", "4096"),
        ];
        let name = servers.cluster().create_topic_with(1, 1, &config).await;
        let topic = Topic::of(servers.cluster(), LATEST, &name);
        topic.write().await;
        let first_segment = servers.partition_folder(0, &name, 0).join(format!("{:020}.log", 0));
        wait_until("the first segment is only in tiered storage", async || !first_segment.exists())
            .await;
        let originals = topic.read().await;
        assert_eq!(originals[0].offset, 0);

        let scene = Scene::of(servers.cluster(), target, name.clone());
        let mirror =
            format!("mirror -e -G {} --include {name}|__.* --to {}", scene.group, target.brokers());
        ended(on_zookeeper(scene.source, &mirror)).await.assert(0, "");
        assert_copies(scene.java().read(&name).await, &originals);
        assert!(!scene.java().topics().await.iter().any(|it| it == "__remote_log_metadata"));
        let out = tempfile::tempdir().unwrap();
        receive(&scene, out.path(), "")
            .await
            .assert(0, &format!("wrote {} records", originals.len()));
    });
}

#[test]
#[ignore = "needs real servers"]
fn kcat_and_the_program_agree_on_times_and_headers_also_on_kafka_4() {
    from_latest(async |scene, _| {
        scene.create_on_target(&[]).await;
        let name = &scene.topic;
        for brokers in [scene.source.brokers(), scene.target.brokers()] {
            let kcat = async |words: &str| {
                let mut kcat = std::process::Command::new("kcat");
                kcat.args(["-b", brokers, "-C", "-e", "-q", "-t", name]).args(words.split(' '));
                Process::stdout_of(&mut kcat, b"").await
            };
            let ours = |words: &str| kafka08(&format!("{words} -b {brokers} -t {name}"));
            for codec in ["none", "gzip", "snappy", "lz4", "zstd"] {
                let produce = ours(&format!("produce -z {codec} -H a=1 -H a= -H b"));
                ended_with_input(produce, b"one\ntwo\n").await.text();
            }
            let printed = ended(ours("consume -e -f %o;%T;%h;%s\\n")).await.bytes();
            assert_eq!(printed, kcat("-f %o;%T;%h;%s\\n").await);
            assert!(printed.ends_with(b";a=1,a=,b=NULL;two\n"));

            // kcat's dump is written again with its times and headers.
            ended_with_input(ours("produce -J"), &kcat("-J").await).await.text();
            assert_eq!(kcat("-c 10 -f %T;%h;%s\\n").await, kcat("-o 10 -f %T;%h;%s\\n").await);
            let time = String::from_utf8(kcat("-o 4 -c 1 -f %T").await).unwrap();
            let from_time = format!("-o s@{time} -c 1 -f %o");
            assert_eq!(
                ended(ours(&format!("consume {from_time}"))).await.bytes(),
                kcat(&from_time).await
            );
            assert!(ended(ours("metadata")).await.text().contains(name));
        }
    });
}

#[test]
fn a_broker_of_0_8_gets_no_time_or_header_unless_those_are_dropped() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let topic = cluster.create_topic(1).await;
        let line = br#"{"ts":5,"headers":["a","1"],"payload":"p"}"#;
        let produce = |flags: &str| {
            ended_with_input(on_brokers(&cluster, &format!("produce -J -t {topic} {flags}")), line)
        };
        produce("--timestamps now").await.assert(1, "--drop-headers");
        produce("--drop-headers").await.assert(1, "--timestamps now");
        // A file is refused before its first line is sent.
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("f"), [b"{\"payload\":\"first\"}\n", &line[..]].concat())
            .unwrap();
        let from_file =
            ended(on_brokers(&cluster, &format!("produce -J -t {topic} f")).current_dir(&folder))
                .await;
        from_file.assert(1, "Nothing was written");
        produce("--timestamps now --drop-headers").await.text();
        let consumed =
            ended(on_brokers(&cluster, &format!("consume -e -t {topic} -f %T;%h;%s"))).await;
        assert_eq!(consumed.text(), "-1;;p");
    });
}
