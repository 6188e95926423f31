//! `receive` when it is stopped or suspended, and given what is not a folder of its own.

use std::fs;

use kafka08_receiver::log;

use super::support::*;
use crate::harness::{Cluster, Process, Signal, run, wait_until};
use crate::on_both;
use crate::program::support::{Ended, ended, in_shell, kafka08, on_brokers};
use crate::status::{get, metrics_address};

on_both!(
    a_signal_writes_out_what_only_the_log_holds,
    a_member_that_was_suspended_past_its_session_logs_nothing_that_it_had_fetched,
);

async fn a_signal_writes_out_what_only_the_log_holds(cluster: &Cluster) {
    let scene = Scene::new(cluster, 2).await;
    let mut process = Process::spawn(&mut scene.receive("out", "-X batch.interval.ms=20d"));
    for partition in 0..2 {
        scene.write(partition, 0..3000).await;
        scene.wait_for_commit(partition, 3000).await;
    }
    assert!(scene.files("out").is_empty());
    process.signal(Signal::Term);
    Ended::of(&mut process).await.assert(0, "wrote 3000 records");
    assert_eq!(scene.output("out"), exactly(2, 0..3000));
    assert_eq!(log::check(scene.path("out/.wal")).unwrap().records, 0);
}

#[test]
fn a_signal_fails_it_if_the_log_cannot_be_written_out_in_time() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let scene = Scene::new(&cluster, 1).await;
        let mut process = Process::spawn(&mut scene.receive("out", "-X batch.interval.ms=20d"));
        scene.write(0, 0..10).await;
        scene.wait_for_commit(0, 10).await;
        // Opening a pipe that nobody reads blocks, as a hung disk does.
        let source = log::check(scene.path("out/.wal")).unwrap().source;
        let draft = scene.path(&format!("out/.batch-{source}-000000000000.draft"));
        Process::stdout_of(std::process::Command::new("mkfifo").arg(draft), b"").await;
        process.signal(Signal::Term);
        Ended::of(&mut process).await.assert(1, "holds 10 records that are committed");
    });
}

async fn a_member_that_was_suspended_past_its_session_logs_nothing_that_it_had_fetched(
    cluster: &Cluster,
) {
    let scene = Scene::new(cluster, 1).await;
    // It gathers for a long time, so the records are in its hands and not in its log.
    let flags = "-X zookeeper.session.timeout.ms=2000 -X batch.interval.ms=20d \
                 -X spark.streaming.blockInterval=1900 --metrics 127.0.0.1:0";
    scene.write(0, 0..10).await;
    let mut first = Process::spawn(&mut scene.receive("first", flags));
    scene.wait_for_commit(0, 0).await;
    let address = metrics_address(&first).await;
    let has_taken = async || {
        get(&address, "/metrics")
            .lines()
            .any(|line| line.starts_with("kafka08_position") && line.ends_with(" 10"))
    };
    wait_until("it has taken the records", has_taken).await;
    first.signal(Signal::Stop);
    let logged = log::check(scene.path("first/.wal")).unwrap().records;

    ended(scene.receive("second", "-e")).await.text();
    first.signal(Signal::Cont);
    wait_until("it has joined again", async || scene.members().await.len() == 1).await;
    first.signal(Signal::Term);
    Ended::of(&mut first).await.text();
    assert_eq!(scene.output("first").values().flatten().count() as u64, logged);
}

#[test]
fn a_url_is_never_taken_for_a_folder() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let scene = Scene::new(&cluster, 1).await;
        scene.write(0, 0..10).await;
        let (zookeeper, topic) = (cluster.zookeeper(), &scene.topic);
        for arguments in [
            "receive -e -G g --out gs://lake/x --wal w",
            "receive -e -G g --out hdfs:/lake --no-wal",
            "receive -e -G g --out file:///lake",
            "verify ftp://lake/x",
        ] {
            let mut command = kafka08(arguments);
            command.args(["--zookeeper", zookeeper, "-t", topic]).current_dir(scene.path(""));
            ended(command).await.assert(2, "is a URL");
        }
        assert_eq!(fs::read_dir(scene.path("")).unwrap().count(), 0);
    });
}

#[test]
fn a_folder_with_another_programs_manifest_is_no_log() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let scene = Scene::new(&cluster, 1).await;
        scene.write(0, 0..10).await;
        ended(scene.receive("out", "-e")).await.text();
        fs::write(scene.path("out/manifest"), "ten records\n").unwrap();
        let verified = ended(scene.verify("out")).await;
        assert_eq!(
            (verified.code, verified.stderr.contains("log")),
            (Some(0), false),
            "{verified:?}"
        );

        // A log that cannot be read may know of a loss.
        fs::remove_file(scene.path("out/.wal/manifest")).unwrap();
        ended(scene.verify("out")).await.assert(1, "cannot be read");
    });
}

#[test]
fn one_file_with_another_name_does_not_end_the_ordering() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let scene = Scene::new(&cluster, 1).await;
        for offsets in [0..10, 10..20] {
            scene.write(0, offsets).await;
            ended(scene.receive("out", "-e")).await.text();
        }
        let mut files = scene.files("out");
        fs::copy(&files[0], scene.path("copy.jsonl")).unwrap();
        files.push(scene.path("copy.jsonl"));
        files.reverse();

        let second = Cluster::sandbox(1);
        let mut load = on_brokers(&second, "produce -J");
        ended(in_shell(r#"true | "$@" -"#, load.args(&files))).await.assert(1, "only once");
        ended(load).await.assert(0, "leaving out");
        let read = ended(on_brokers(&second, &format!("consume -e -t {}", scene.topic))).await;
        assert_eq!(read.lines(), crate::client::support::numbers(0..20));
    });
}
