//! Drains, while another member's log holds records that are committed but not acknowledged.

use std::process::Command;
use std::time::Duration;

use kafka08::receiver::{Batch, Receiver};
use kafka08::testkit::ZnodeOp;
use kafka08::{Admin, ConsumerConfig};
use tokio::time::timeout;

use super::support::*;
use crate::harness::{Cluster, Process, Signal, run, wait_until};
use crate::on_both;
use crate::program::support::{Ended, ended, kafka08, on_zookeeper};

on_both!(
    a_drain_fails_for_a_killed_members_log_and_names_the_command_that_fetches_its_records,
    running_the_departed_member_again_or_resetting_the_group_lets_a_drain_pass,
    a_drain_waits_for_a_running_members_log_but_only_up_to_its_ends,
    an_older_copy_of_a_log_does_not_answer_for_the_records_that_it_lacks,
    two_drains_with_long_batches_do_not_wait_for_each_other,
);

/// A member whose log holds the offsets 3 to 9 of partition 0, which are committed.
async fn holding_3_to_9(scene: &Scene<'_>) -> (Receiver, Vec<Batch>) {
    let mut receiver = scene.reliable().properties([("consumer.id", "a")]).start().await.unwrap();
    scene.write(0, 0..3).await;
    ack(take(&mut receiver, 3).await).await;
    scene.write(0, 3..10).await;
    let batches = take(&mut receiver, 7).await;
    scene.wait_for_commit(0, 10).await;
    (receiver, batches)
}

async fn logs(scene: &Scene<'_>) -> Vec<String> {
    scene.cluster.znodes().children(&format!("/consumers/{}/logs", scene.group)).await
}

/// The command that an error names between backticks.
fn named_command(failed: &Ended) -> Command {
    let command = failed.stderr.split('`').nth(1).expect("a command");
    kafka08(command.strip_prefix("kafka08 ").unwrap())
}

async fn a_drain_fails_for_a_killed_members_log_and_names_the_command_that_fetches_its_records(
    cluster: &Cluster,
) {
    let scene = Scene::new(cluster, 2).await;
    for partition in 0..2 {
        scene.write(partition, 0..10).await;
    }
    let flags = "--roll 1h -X zookeeper.session.timeout.ms=2000";
    let mut killed = Process::spawn(&mut scene.receive("killed", flags));
    for partition in 0..2 {
        scene.wait_for_commit(partition, 10).await;
    }
    killed.signal(Signal::Kill);
    killed.finish().await;

    let consume =
        on_zookeeper(cluster, &format!("consume -G {} -t {} -e", scene.group, scene.topic));
    let drains = [scene.receive("new", "-e"), scene.receive("plain", "-e --no-wal"), consume];
    let failures = futures::future::join_all(drains.map(ended)).await;
    let host = Process::stdout_of(Command::new("uname").arg("-n"), b"").await;
    for failed in &failures {
        failed.assert(1, &format!("{:?}", scene.path("killed").join(".wal")));
        failed.assert(1, &format!("{:?}", str::from_utf8(&host).unwrap().trim()));
        failed.assert(1, &format!("offsets 0 to 9 of {}/1", scene.topic));
    }

    ended(named_command(&failures[0]).arg("--dry-run")).await.text();
    assert_eq!(scene.stored(0).await, Some(10));
    ended(named_command(&failures[0])).await.text();
    ended(scene.receive("new", "-e")).await.text();
    assert_eq!(scene.output("new"), exactly(2, 0..10));
    assert_eq!(logs(&scene).await, [""; 0]);
}

async fn running_the_departed_member_again_or_resetting_the_group_lets_a_drain_pass(
    cluster: &Cluster,
) {
    for is_reset in [false, true] {
        let scene = Scene::new(cluster, 1).await;
        let (receiver, _batches) = holding_3_to_9(&scene).await;
        receiver.stop().await.unwrap();
        if is_reset {
            for (offset, logs_left) in [(4, 1), (3, 0)] {
                let reset = format!("group reset {} -t {} --to {offset}", scene.group, scene.topic);
                ended(on_zookeeper(cluster, &reset)).await.text();
                assert_eq!(logs(&scene).await.len(), logs_left);
            }
            assert_eq!(drain(scene.plain()).await, exactly(1, 3..10));
        } else {
            let mut receiver = scene.reliable().start().await.unwrap();
            receiver.wind_down();
            assert_eq!(until_the_end(&mut receiver).await.0, exactly(1, 3..10));
            assert_eq!(drain(scene.plain()).await, Offsets::new());
        }
    }
}

async fn a_drain_waits_for_a_running_members_log_but_only_up_to_its_ends(cluster: &Cluster) {
    let scene = Scene::new(cluster, 1).await;
    let (mut running, before_the_end) = holding_3_to_9(&scene).await;
    let mut drain = Process::spawn(&mut scene.receive("new", "-e -X consumer.id=b"));
    wait_until("the drain waits", async || {
        assert_eq!(drain.status(), None);
        drain.stderr().contains("offsets 3 to 9")
    })
    .await;

    scene.write(0, 10..12).await;
    let _after_the_end = take(&mut running, 2).await;
    // A member that has left its group is running for as long as it has its log open.
    running.wind_down();
    wait_until("it has left", async || scene.members().await.len() == 1).await;
    ack(before_the_end).await;
    Ended::of(&mut drain).await.text();
}

async fn an_older_copy_of_a_log_does_not_answer_for_the_records_that_it_lacks(cluster: &Cluster) {
    let scene = Scene::new(cluster, 1).await;
    let (receiver, _batches) = holding_3_to_9(&scene).await;
    receiver.stop().await.unwrap();
    Process::stdout_of(
        Command::new("cp").arg("-r").args(["log", "copy"].map(|dir| scene.path(dir))),
        b"",
    )
    .await;
    scene.write(0, 10..15).await;
    let receiver = scene.reliable().start().await.unwrap();
    scene.wait_for_commit(0, 15).await;
    receiver.stop().await.unwrap();

    let mut restored = scene.plain().write_ahead_log(scene.path("copy")).start().await.unwrap();
    restored.drain();
    let (offsets, error) = until_the_end(&mut restored).await;
    assert_eq!(offsets, exactly(1, 3..10));
    let error = error.expect("the drain should fail").to_string();
    assert!(error.contains("offsets 10 to 14"), "{error}");
}

async fn two_drains_with_long_batches_do_not_wait_for_each_other(cluster: &Cluster) {
    let scene = Scene::new(cluster, 2).await;
    let start = |log| {
        scene
            .plain()
            .write_ahead_log(scene.path(log))
            .batch_interval(Duration::from_secs(86_400))
            .start()
    };
    let mut members = [start("a").await.unwrap(), start("b").await.unwrap()];
    let owns_one = |member: &Receiver| matches!(&member.monitor().status().partitions[..], [one] if one.position.is_some());
    wait_until("each has a partition", async || members.iter().all(owns_one)).await;
    for partition in 0..2 {
        scene.write(partition, 0..5).await;
        scene.wait_for_commit(partition, 5).await;
    }
    members.iter().for_each(Receiver::drain);
    for (offsets, error) in futures::future::join_all(members.iter_mut().map(until_the_end)).await {
        assert!(error.is_none(), "{error:?}");
        assert_eq!(Vec::from_iter(offsets.into_values().flatten()), [0, 1, 2, 3, 4]);
    }
}

#[test]
fn a_node_of_version_1_is_read() {
    run(async || {
        let cluster = &Cluster::sandbox(1);
        let node = include_str!("../fixtures/log-node-v1.json");
        cluster.znodes().set("/consumers/g/logs/00000000019a00000007", node).await;
        let admin = Admin::connect(ConsumerConfig::new(cluster.zookeeper(), "")).await.unwrap();
        let log = admin.unfinished_logs("g").await.unwrap().remove(0);
        assert_eq!((&*log.host, &*log.folder, log.is_open), ("worker-1", "/data/out/.wal", false));
        let offsets = log.offsets.iter().map(|(partition, held)| format!("{partition}:{held:?}"));
        assert_eq!(Vec::from_iter(offsets), ["clicks/0:100..250", "clicks/3:7..8"]);
    });
}

#[test]
fn a_log_counts_as_open_again_after_its_session_has_expired() {
    run(async || {
        let cluster = &Cluster::sandbox(1);
        let (scene, sandbox) = (Scene::new(cluster, 1).await, cluster.as_sandbox());
        sandbox.lose_zookeeper_reply(
            ZnodeOp::Create,
            &format!("/consumers/{}/open_logs/", scene.group),
        );
        let (_running, batches) = holding_3_to_9(&scene).await;
        let node = format!("/consumers/{}/open_logs/{}", scene.group, batches[0].id().source);
        sandbox.expire_owner_of(&node).unwrap();
        wait_until("the node is back", async || sandbox.znode(&node).is_some()).await;

        let mut drain = Box::pin(drain(scene.plain().properties([("consumer.id", "b")])));
        assert!(timeout(Duration::from_millis(300), &mut drain).await.is_err());
        ack(batches).await;
        assert_eq!(drain.await, Offsets::new());
    });
}

#[test]
fn records_that_the_cluster_no_longer_has_are_given_up_only_when_told() {
    run(async || {
        for is_recreated in [false, true] {
            let cluster = &Cluster::sandbox(1);
            let (scene, sandbox) = (Scene::new(cluster, 1).await, cluster.as_sandbox());
            let (receiver, _batches) = holding_3_to_9(&scene).await;
            let rewind = |flags: &str| {
                on_zookeeper(cluster, &format!("group rewind {} {flags}", scene.group))
            };
            ended(rewind("")).await.assert(1, "stop them first");
            receiver.stop().await.unwrap();
            let (lost, start) = if is_recreated {
                sandbox.delete_topic(&scene.topic).unwrap();
                sandbox.create_topic(&scene.topic, 1).unwrap();
                let reset =
                    format!("group reset {} -t {} --to beginning", scene.group, scene.topic);
                ended(on_zookeeper(cluster, &reset)).await.text();
                ("offsets 3 to 9", 0)
            } else {
                sandbox.drop_offsets_before(&scene.topic, 0, 5).unwrap();
                ("offsets 3 to 4", 5)
            };

            ended(scene.receive("new", "-e")).await.assert(1, "offsets 3 to 9");
            let refused = ended(rewind("")).await;
            refused.assert(1, lost);
            refused.assert(1, "--on-gap skip");
            assert_eq!(logs(&scene).await.len(), 1);
            ended(rewind("--on-gap skip")).await.assert(0, lost);
            assert_eq!((scene.stored(0).await, logs(&scene).await.len()), (Some(start), 0));
        }
    });
}
