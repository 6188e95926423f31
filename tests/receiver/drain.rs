//! Emptying a cluster with `receive -e`, and loading the files into another.

use std::fs;
use std::ops::Range;
use std::time::{Duration, Instant};

use kafka08::client::{ProducerConfig, TopicPartition};
use kafka08::protocol::api::{OffsetsResponse, PartitionOffsets, Topic};
use kafka08::protocol::{ApiKey, Response};
use kafka08::testkit::Fault;
use kafka08_receiver::log;

use super::support::*;
use crate::client::support::{
    answer_with, held, numbers, partition_compacted_to_0_1_5_9, write_with,
};
use crate::harness::{Cluster, Process, Servers, Signal, run, wait_until};
use crate::on_both;
use crate::program::support::{Ended, ended, in_shell, on_brokers, on_zookeeper};

on_both!(
    a_drain_restarted_at_once_outwaits_its_own_dead_session,
    a_compacted_topic_is_drained_with_no_loss,
    records_deleted_in_mid_drain_are_named_exactly,
    files_may_be_moved_away_while_it_runs,
    a_full_disk_fails_it_and_commits_nothing_unwritten,
    files_of_several_members_load_into_another_cluster_in_order,
);

async fn a_drain_restarted_at_once_outwaits_its_own_dead_session(cluster: &Cluster) {
    let scene = Scene::new(cluster, 1).await;
    // The dead member sorts first, so the partition stays assigned to it until it expires.
    let flags = "-X zookeeper.session.timeout.ms=2000 -X consumer.id=a";
    let mut first = Process::spawn(&mut scene.receive("out", flags));
    scene.write(0, 0..10).await;
    scene.wait_for_commit(0, 10).await;
    first.signal(Signal::Kill);
    first.finish().await;
    scene.write(0, 10..20).await;
    ended(scene.receive("out", "-e -X consumer.id=b")).await.text();
    assert_eq!(scene.output("out"), exactly(1, 0..20));
}

async fn a_compacted_topic_is_drained_with_no_loss(cluster: &Cluster) {
    let scene = Scene::of(cluster, partition_compacted_to_0_1_5_9(cluster).await.topic.to_string());
    ended(scene.receive("out", "-e")).await.assert(0, "compaction had removed 6");
    assert_eq!(scene.output("out")[&0][..4], [0, 1, 5, 9]);
    ended(scene.verify("out --contents")).await.assert(0, "complete");

    for file in scene.files("out") {
        let text = fs::read_to_string(&file).unwrap();
        let kept = text.split_inclusive('\n').filter(|line| !line.contains(r#""offset":5,"#));
        fs::write(file, kept.collect::<String>()).unwrap();
    }
    let verified = ended(scene.verify("out")).await;
    verified.assert(1, "not complete");
    assert!(String::from_utf8_lossy(&verified.stdout).contains("/0: hole at offsets 5 to 8"));
}

async fn records_deleted_in_mid_drain_are_named_exactly(cluster: &Cluster) {
    // A segment for each hundred records, and room for twenty.
    let config = [("segment.bytes", "3000"), ("retention.bytes", "60000")];
    let scene = Scene::of(cluster, cluster.create_topic_with(1, 1, &config).await);
    let partition = TopicPartition::new(&*scene.topic, 0);
    let write = async |offsets: Range<i64>| {
        let by_hundreds = ProducerConfig::default().batch_records(Some(100));
        write_with(cluster, by_hundreds, &partition, &numbers(offsets)).await;
    };
    write(0..2000).await;
    let slowly = "-e --max-byte-rate 3000 -X fetch.message.max.bytes=1024 \
                  -X zookeeper.session.timeout.ms=30000";
    let mut drain = Process::spawn(&mut scene.receive("out", slowly));
    wait_until("the drain is under way", async || !scene.files("out").is_empty()).await;
    drain.signal(Signal::Stop);
    write(2000..3800).await;
    if cluster.is_sandbox() {
        cluster.as_sandbox().drop_offsets_before(&scene.topic, 0, 1800).unwrap();
    }
    wait_until("retention has run", async || held(cluster, &partition).await.start == 1800).await;
    drain.signal(Signal::Cont);

    let stopped = Ended::of(&mut drain).await;
    let written = scene.output("out")[&0].len() as i64;
    let range = format!("offsets {written} to 1799");
    stopped.assert(1, &range);
    for flags in ["-e --on-gap skip", "-e"] {
        ended(scene.receive("out", flags)).await.assert(1, &range);
    }
    assert_eq!(scene.output("out")[&0], Vec::from_iter((0..written).chain(1800..3800)));
    let verified = ended(scene.verify("out")).await;
    verified.assert(1, &format!("{} offsets are missing", 1800 - written));
    assert!(String::from_utf8_lossy(&verified.stdout).contains(&format!("loss at {range}")));
}

async fn files_may_be_moved_away_while_it_runs(cluster: &Cluster) {
    let scene = Scene::new(cluster, 1).await;
    scene.write(0, 0..3000).await;
    fs::create_dir(scene.path("moved")).unwrap();
    let mut drain = Process::spawn(&mut scene.receive("out", "-e --batch-bytes 4000"));
    wait_until("the drain has ended", async || {
        let has_ended = drain.status().is_some();
        for file in scene.files("out") {
            fs::rename(&file, scene.path("moved").join(file.file_name().unwrap())).unwrap();
        }
        has_ended
    })
    .await;
    Ended::of(&mut drain).await.assert(0, "wrote 3000 records");
    assert_eq!(scene.output("moved"), exactly(1, 0..3000));
}

async fn a_full_disk_fails_it_and_commits_nothing_unwritten(cluster: &Cluster) {
    for flags in ["-e --no-wal", "-e"] {
        let scene = Scene::new(cluster, 1).await;
        scene.write(0, 0..1000).await;
        // No file may pass 4 KiB.
        let cramped = in_shell(r#"trap '' XFSZ; ulimit -f 4; "$@""#, &scene.receive("out", flags));
        ended(cramped).await.assert(1, "File too large");
        let logged = log::check(scene.path("out/.wal")).map_or(0, |log| log.records as usize);
        let written = scene.output("out").get(&0).map_or(0, Vec::len);
        assert!(scene.stored(0).await.unwrap() as usize <= logged + written);
        ended(scene.receive("out", flags)).await.text();
        assert_eq!(scene.output("out"), exactly(1, 0..1000));
    }
}

async fn files_of_several_members_load_into_another_cluster_in_order(cluster: &Cluster) {
    let scene = Scene::new(cluster, 2).await;
    // The partitions go from one member to the other and back, so no order of names is right.
    for (out, flags, start) in [("a", "", 0), ("b", "--compress gzip", 100), ("a", "", 200)] {
        scene.write(0, start..start + 100).await;
        scene.write(1, start..start + 100).await;
        ended(scene.receive(out, &format!("-e {flags}"))).await.text();
    }
    assert!(scene.files("b").is_empty(), "its files should all end in .gz");
    // A third folder repeats them all.
    let other = Scene::of(cluster, scene.topic.clone());
    ended(other.receive("c", "-e")).await.text();

    let (second, topic) = (Cluster::sandbox(1), &scene.topic);
    let load = || {
        let mut produce = on_brokers(&second, "produce -J");
        produce.args([scene.path("a"), scene.path("b"), other.path("c")]);
        ended(produce)
    };
    load().await.assert(1, "needs 2 partitions, but it does not exist");
    second.as_sandbox().create_topic(topic, 2).unwrap();
    load().await.assert(0, "leaving out 600 lines");
    for partition in 0..2 {
        let consume = format!("consume -t {topic} -p {partition} -e");
        assert_eq!(ended(on_brokers(&second, &consume)).await.lines(), numbers(0..300));
    }
}

#[test]
fn a_partition_with_no_leader_is_named_and_waited_for() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let (scene, sandbox) = (Scene::new(&cluster, 2).await, cluster.as_sandbox());
        scene.write(0, 0..10).await;
        scene.write(1, 0..10).await;
        sandbox.remove_leader(&scene.topic, 0).unwrap();
        let mut drain = Process::spawn(&mut scene.receive("out", "-e"));
        wait_until_it_names(&drain, &format!("{}/0", scene.topic)).await;
        scene.wait_for_commit(1, 10).await;
        sandbox.move_leader(&scene.topic, 0, 0).unwrap();
        Ended::of(&mut drain).await.text();
        assert_eq!(scene.output("out"), exactly(2, 0..10));
    });
}

#[test]
fn a_pattern_picks_the_topics_and_must_leave_some() {
    run(async || {
        let (cluster, out) = (Cluster::sandbox(1), tempfile::tempdir().unwrap());
        for topic in ["clicks", "clocks", "views"] {
            cluster.as_sandbox().create_topic(topic, 1).unwrap();
            cluster.as_sandbox().append(topic, 0, ["a"]).unwrap();
        }
        let call = |arguments| {
            let mut command = on_zookeeper(&cluster, arguments);
            command.current_dir(&out);
            ended(command)
        };
        let mistyped = call("receive -e -G g --include kl.* --out .").await;
        assert!(mistyped.code != Some(0) && mistyped.stderr.contains("none of the topics"));
        call("receive -e -G g --include cl.* --out .").await.text();
        call("verify . --exclude views").await.assert(0, "complete: 2 records");
        call("verify . --include .*").await.assert(1, "1 offsets are missing");
    });
}

#[test]
fn a_partition_that_was_truncated_fails_the_drain() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let scene = Scene::new(&cluster, 1).await;
        scene.write(0, 0..8).await;
        let offset = format!("/consumers/{}/offsets/{}/0", scene.group, scene.topic);
        cluster.znodes().set(&offset, "10").await;
        ended(scene.receive("out", "-e --on-gap skip")).await.assert(1, "lost offsets 8 to 9");
    });
}

#[test]
fn an_end_that_moves_back_while_it_waits_is_named() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let (scene, sandbox) = (Scene::new(&cluster, 1).await, cluster.as_sandbox());
        let Scene { group, topic, .. } = &scene;
        scene.write(0, 0..10).await;
        // With no claim, the only Offsets requests are the drain's: its start, its end, and later.
        cluster.znodes().set(&format!("/consumers/{group}/owners/{topic}/0"), "other-0").await;
        let cut_back = PartitionOffsets { offsets: vec![4], ..<_>::default() };
        let reply =
            OffsetsResponse { topics: Topic::group([(&**topic, cut_back)]), ..<_>::default() };
        sandbox.intercept(ApiKey::Offsets, 2, Fault::Delay(Duration::ZERO));
        sandbox.intercept(ApiKey::Offsets, 2, answer_with(Response::Offsets(reply)));

        let drain = Process::spawn(&mut scene.receive("out", "-e"));
        let notice = format!("{topic}/0 to reach offset 10, but it now ends at 4;");
        wait_until("the partition is named", async || drain.stderr().contains(&notice)).await;
    });
}

#[test]
fn the_byte_rate_is_not_exceeded() {
    // 2,000 records of 30 bytes each, less the last two fetches: a fetch is paid for afterwards.
    const PAID_BYTES: f64 = 56_000.0;
    run(async || {
        let cluster = Cluster::sandbox(1);
        let scene = Scene::new(&cluster, 1).await;
        scene.write_values(0, numbers(1000..3000)).await;
        let time_drain = async |limit: &str| {
            let (scene, start) = (Scene::of(&cluster, scene.topic.clone()), Instant::now());
            let flags = format!("-e -X fetch.message.max.bytes=2000 {limit}");
            ended(scene.receive("out", &flags)).await.assert(0, "wrote 2000 records");
            start.elapsed()
        };
        // The limit is set well below this machine's own speed, so slowness cannot pass for it.
        let least = (time_drain("").await * 4).max(Duration::from_millis(1400));
        let rate = (PAID_BYTES / least.as_secs_f64()) as u64;
        let limited = time_drain(&format!("--max-byte-rate {rate}")).await;
        assert!(limited >= least, "took {limited:?}, where the rate needs {least:?}");
    });
}

#[test]
#[ignore = "needs real servers"]
fn a_partition_on_a_dead_broker_is_named_and_waited_for() {
    run(async || {
        let builder = Servers::builder().brokers(2).set("zookeeper.session.timeout.ms", "4000");
        let (mut servers, out) = (builder.start().await, tempfile::tempdir().unwrap());
        let scene = Scene::new(servers.cluster(), 2).await;
        scene.write(0, 0..10).await;
        scene.write(1, 0..10).await;
        let topic = scene.topic;
        servers.kill_broker(1);

        let arguments = format!("receive -e -G g -t {topic} --out {}", out.path().display());
        let mut drain = Process::spawn(&mut on_zookeeper(servers.cluster(), &arguments));
        wait_until_it_names(&drain, &format!("{topic}/1")).await;
        let (znodes, path) =
            (servers.cluster().znodes(), format!("/consumers/g/offsets/{topic}/0"));
        wait_until("the other goes on", async || znodes.get(&path).await == Some("10".into()))
            .await;
        servers.restart_broker(1).await;
        Ended::of(&mut drain).await.assert(0, "/1: wrote 10 records");
    });
}

async fn wait_until_it_names(drain: &Process, partition: &str) {
    let notice = format!("waits for a leader of {partition}\n");
    wait_until("the partition is named", async || drain.stderr().contains(&notice)).await;
}
