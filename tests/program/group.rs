//! `group`.

use std::fs;

use kafka08::client::TopicPartition;
use kafka08::protocol::{ApiKey, ErrorCode};
use kafka08::testkit::{Fault, Matcher};

use super::support::*;
use crate::client::support::{numbers, partition_holding_6_to_9, write};
use crate::harness::{Cluster, Process, run, wait_until};
use crate::on_both;

on_both!(
    a_group_is_listed_and_described,
    a_reset_moves_where_the_group_reads,
    a_reset_reaches_whichever_stores_the_group_uses,
    a_reset_replaces_an_offset_that_is_not_a_number,
    changes_are_refused_while_the_group_has_members,
    an_export_of_kafkas_is_imported_and_exported_unchanged,
    an_import_takes_only_offsets_that_the_partition_holds,
    an_import_checks_everything_before_it_changes_anything,
);

/// What Kafka's ExportZkOffsets wrote for the group `demo` and the topic `grouped`.
const EXPORTED: &str = include_str!("../fixtures/groups/exported-offsets.txt");

/// A new group, and a topic with 5 records in the first of its two partitions.
async fn group_and_topic(cluster: &Cluster) -> (String, String) {
    let topic = cluster.create_topic(2).await;
    write(cluster, &TopicPartition::new(&*topic, 0), &numbers(0..5)).await;
    (cluster.unique("group"), topic)
}

async fn call(cluster: &Cluster, arguments: String) -> Ended {
    ended(on_zookeeper(cluster, &arguments)).await
}

async fn import(cluster: &Cluster, contents: &str, flags: &str) -> Ended {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("offsets.txt"), contents).unwrap();
    ended(on_zookeeper(cluster, &format!("group import offsets.txt {flags}")).current_dir(&folder))
        .await
}

async fn a_group_is_listed_and_described(cluster: &Cluster) {
    let (group, topic) = group_and_topic(cluster).await;
    call(cluster, format!("group describe {group}")).await.assert(1, "no offsets for the group");
    call(cluster, format!("consume -G {group} -t {topic} -c 2")).await.text();
    assert!(call(cluster, "group list".into()).await.lines().contains(&group));

    let expected = [
        "TOPIC        PARTITION  OFFSET  END  LAG  OWNER",
        &format!("{topic}  0          2       5    3    -"),
        &format!("{topic}  1          0       0    0    -"),
    ];
    assert_eq!(call(cluster, format!("group describe {group}")).await.lines(), expected);
    assert_eq!(
        call(cluster, format!("group describe {group} -J")).await.lines()[0],
        format!(r#"{{"topic":"{topic}","partition":0,"offset":2,"end":5,"lag":3,"owner":null}}"#)
    );
}

async fn a_reset_moves_where_the_group_reads(cluster: &Cluster) {
    let (group, topic) = group_and_topic(cluster).await;
    let reset = |flags| call(cluster, format!("group reset {group} -t {topic} {flags}"));
    let drain = || call(cluster, format!("consume -G {group} -t {topic} -e"));
    for (flags, expected) in [
        ("--to end", 0..0),
        ("--to beginning --dry-run", 0..0),
        ("--to beginning", 0..5),
        ("--to 1 -p 0", 1..5),
        ("--to -2", 3..5),
    ] {
        assert!(reset(flags).await.text().starts_with("GROUP"));
        assert_eq!(drain().await.lines(), numbers(expected), "{flags}");
    }
    reset("--to 1").await.assert(1, &format!("{topic}/1 can be reset to an offset from 0 to 0"));
    assert_eq!(drain().await.text(), "");
}

async fn a_reset_reaches_whichever_stores_the_group_uses(cluster: &Cluster) {
    const KAFKA_ALONE: &str = "-X offsets.storage=kafka -X dual.commit.enabled=false";
    const BOTH: &str = "-X offsets.storage=kafka";
    // The members' settings, whether they have run before, and the settings of the reset.
    for (storage, has_run, flags, stored_in) in [
        (KAFKA_ALONE, true, "", "in ZooKeeper and Kafka"),
        (KAFKA_ALONE, true, KAFKA_ALONE, "in Kafka"),
        (KAFKA_ALONE, false, "", "in ZooKeeper and Kafka"),
        (BOTH, true, "", "in ZooKeeper and Kafka"),
        (BOTH, true, KAFKA_ALONE, "in ZooKeeper and Kafka"),
        ("", true, "", "in ZooKeeper\n"),
    ] {
        let (group, topic) = group_and_topic(cluster).await;
        let drain = || call(cluster, format!("consume -G {group} -t {topic} -e {storage}"));
        if has_run {
            assert_eq!(drain().await.lines(), numbers(0..5));
        }
        let reset = call(cluster, format!("group reset {group} -t {topic} -p 0 --to 3 {flags}"));
        let reset = reset.await;
        assert_eq!(drain().await.lines(), numbers(3..5), "{storage}, reset with {flags:?}");
        reset.assert(0, stored_in);
        let row = &reset.lines()[1];
        assert_eq!(row.split_whitespace().nth(3), Some(if has_run { "5" } else { "-" }), "{row}");
    }
}

async fn a_reset_replaces_an_offset_that_is_not_a_number(cluster: &Cluster) {
    let (group, topic) = group_and_topic(cluster).await;
    let path = format!("/consumers/{group}/offsets/{topic}/0");
    cluster.znodes().set(&path, "null").await;
    call(cluster, format!("group reset {group} -t {topic} -p 0 --to 3")).await.text();
    assert_eq!(cluster.znodes().get(&path).await.as_deref(), Some("3"));
}

#[test]
fn a_reset_is_refused_while_it_cannot_tell_whether_the_group_uses_kafka() {
    run(async || {
        let cluster = &Cluster::sandbox(1);
        let (group, topic) = group_and_topic(cluster).await;
        let drain = format!("consume -G {group} -t {topic} -e -X offsets.storage=kafka");
        call(cluster, drain).await.text();
        let fault = Fault::Error(ErrorCode::CONSUMER_COORDINATOR_NOT_AVAILABLE);
        cluster.as_sandbox().intercept(Matcher::api(ApiKey::ConsumerMetadata), usize::MAX, fault);
        let path = format!("/consumers/{group}/offsets/{topic}/0");

        let reset = format!("group reset {group} -t {topic} -p 0 --to 3 -X connect.timeout.ms=1s");
        call(cluster, reset.clone()).await.assert(1, "--configured-store-only");
        assert_eq!(cluster.znodes().get(&path).await.as_deref(), Some("5"));
        call(cluster, format!("{reset} --configured-store-only")).await.text();
        assert_eq!(cluster.znodes().get(&path).await.as_deref(), Some("3"));
    });
}

#[test]
fn running_out_of_file_descriptors_is_not_blamed_on_the_port() {
    run(async || {
        let cluster = &Cluster::sandbox(1);
        let list = on_zookeeper(cluster, "group list -X zookeeper.connection.timeout.ms=500");
        let mut refusals = 0;
        // Each further descriptor lets the program get one step further.
        for limit in 4..64 {
            let ended = ended(in_shell(&format!(r#"ulimit -n {limit} && exec "$@""#), &list)).await;
            if ended.code == Some(0) {
                break;
            }
            refusals += usize::from(ended.stderr.contains("cannot reach ZooKeeper"));
            assert!(!ended.stderr.contains("ZooKeeper port"), "{limit}: {}", ended.stderr);
            assert!(ended.stderr.contains("Too many open files"), "{limit}: {}", ended.stderr);
        }
        assert!(refusals >= 3, "{refusals}");
    });
}

async fn changes_are_refused_while_the_group_has_members(cluster: &Cluster) {
    let (group, topic) = group_and_topic(cluster).await;
    let arguments = format!("consume -G {group} -t {topic} -X consumer.id=m");
    let _member = Process::spawn(&mut on_zookeeper(cluster, &arguments));
    let expected = format!(r#""offset":5,"end":5,"lag":0,"owner":"{group}_m-0""#);
    wait_until("the member has committed", async || {
        let described = call(cluster, format!("group describe {group} -J")).await;
        String::from_utf8_lossy(&described.stdout).contains(&expected)
    })
    .await;
    let described = call(cluster, format!("group describe {group}")).await.lines();
    assert_eq!(described[1], format!("{group}_m  {topic}:1"));

    let refusal = format!("has members ({group}_m)");
    for flags in ["", "--dry-run"] {
        let reset = format!("group reset {group} -t {topic} --to beginning {flags}");
        call(cluster, reset).await.assert(1, &refusal);
        let line = format!("/consumers/{group}/offsets/{topic}/0:1");
        import(cluster, &line, flags).await.assert(1, &refusal);
    }
}

async fn an_export_of_kafkas_is_imported_and_exported_unchanged(cluster: &Cluster) {
    let (group, topic) = (cluster.unique("group"), cluster.create_topic(4).await);
    for partition in 0..4 {
        write(cluster, &TopicPartition::new(&*topic, partition), &numbers(0..30)).await;
    }
    let exported = EXPORTED.replace("grouped", &topic).replace("demo", &group);
    let saved_on_windows = format!("\u{feff}{}", exported.replace('\n', "\r\n\r\n"));
    import(cluster, &saved_on_windows, "--dry-run").await.assert(0, "dry run");
    call(cluster, format!("group export {group}")).await.assert(1, "no offsets for the group");

    import(cluster, &saved_on_windows, "").await.text();
    let stored = cluster.znodes().get(&format!("/consumers/{group}/offsets/{topic}/3")).await;
    assert_eq!(stored.as_deref(), Some("25"));
    assert_eq!(call(cluster, format!("group export {group}")).await.text(), exported);
}

async fn an_import_checks_everything_before_it_changes_anything(cluster: &Cluster) {
    let (group, topic) = group_and_topic(cluster).await;
    let good = format!("/consumers/{group}/offsets/{topic}/0:1\n");
    for (bad, notice) in [
        ("nonsense".to_owned(), "offsets.txt, line 2: "),
        (format!("/consumers/{group}z/offsets/{topic}/2:1"), "there is no partition"),
        (format!("/consumers/{group}z/offsets/{topic}x/0:1"), "has no topic"),
        (format!("/consumers/{group}z/offsets/{topic}/0:6"), "from 0 to 5"),
    ] {
        import(cluster, &format!("{good}{bad}"), "").await.assert(1, notice);
    }
    import(cluster, "\n", "").await.assert(1, "holds no offsets");
    assert_eq!(cluster.znodes().get(&format!("/consumers/{group}")).await, None);
}

#[test]
#[ignore = "needs real servers"]
fn the_stale_lines_of_kafkas_export_are_named_and_can_be_left_out() {
    run(async || {
        let cluster = Cluster::real().await;
        let ((group, topic), folder) =
            (group_and_topic(cluster).await, tempfile::tempdir().unwrap());
        let node = |end: &str| format!("/consumers/{group}/offsets/{topic}{end}");
        for (end, data) in [("/0", "3"), ("/1", "-1"), ("/0-1", "7"), ("/2", ""), ("x/0", "1")] {
            cluster.znodes().set(&node(end), data).await;
        }
        let (file, zookeeper) = (folder.path().join("exported"), cluster.zookeeper());
        let flags =
            ["--zkconnect", zookeeper, "--group", &group, "--output-file", file.to_str().unwrap()];
        crate::harness::jvm::tool("kafka.tools.ExportZkOffsets", &flags, b"").await;
        let copy = cluster.unique("group");
        let exported = fs::read_to_string(file).unwrap().replace(&group, &copy);
        let refused = import(cluster, &exported, "").await;
        refused.assert(1, "--skip-unusable");
        assert_eq!(refused.stderr.matches("  line ").count(), 4, "{}", refused.stderr);
        import(cluster, &exported, "--skip-unusable").await.text();
        let imported = call(cluster, format!("group export {copy}")).await.text();
        assert_eq!(imported, node("/0:3\n").replace(&group, &copy));
    });
}

#[test]
fn an_import_leaves_out_unusable_lines_on_request_but_never_malformed_ones_or_all() {
    run(async || {
        let cluster = &Cluster::sandbox(1);
        let (group, topic) = group_and_topic(cluster).await;
        let line = |end: &str| format!("/consumers/{group}/offsets/{topic}{end}\n");
        let (good, stale) = (line("/0:3"), ["x/0:1", "/1:-1", "/2:0"].map(line).concat());
        import(cluster, &stale, "--skip-unusable").await.assert(1, "No line is usable");
        import(cluster, &format!("{good}nonsense"), "--skip-unusable").await.assert(1, "line 2");
        assert_eq!(cluster.znodes().get(&format!("/consumers/{group}")).await, None);
        for (flags, code) in [("", 1), ("--skip-unusable", 0)] {
            let run = import(cluster, &format!("{stale}{good}"), flags).await;
            for notice in ["line 1: the cluster has no", r#"line 2: "-1""#, "line 3: there is no"] {
                run.assert(code, notice);
            }
        }
        assert_eq!(call(cluster, format!("group export {group}")).await.text(), good);
    });
}

async fn an_import_takes_only_offsets_that_the_partition_holds(cluster: &Cluster) {
    let (partition, group) = (partition_holding_6_to_9(cluster).await, cluster.unique("group"));
    let line = |offset: i64| format!("/consumers/{group}/offsets/{partition}:{offset}");
    for (offset, flags) in
        [(99999, ""), (5, ""), (11, "--dry-run"), (11, "--configured-store-only")]
    {
        import(cluster, &line(offset), flags).await.assert(1, "from 6 to 10");
    }
    assert_eq!(cluster.znodes().get(&format!("/consumers/{group}")).await, None);
    for offset in [6, 10] {
        import(cluster, &line(offset), "").await.text();
    }
}
