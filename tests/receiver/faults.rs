//! Receivers while the cluster or the disk fails.

use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka08::client::TopicPartition;
use kafka08::client::hook::{Action, Grant, Hook, HookError, async_trait};
use kafka08::consumer::{self, Admin, ConsumerConfig, OffsetStorage};
use kafka08::protocol::ApiKey;
use kafka08::receiver::{Error, Receiver};
use kafka08::testkit::{Fault, Proxy};
use kafka08_receiver::log;
use kafka08_wal::SimulatedDisk;

use super::support::*;
use crate::harness::{Cluster, run, wait_until};
use crate::on_both;
use crate::program::support::{ended, kafka08};

on_both!(
    stopping_while_idle_or_with_full_queues_takes_under_five_seconds,
    stopping_with_zookeeper_down_takes_under_five_seconds_and_the_log_mends_the_commit,
    with_the_cluster_down_a_restart_delivers_what_the_log_holds,
    a_failed_disk_stops_the_receiver_with_nothing_committed_past_it,
    a_commit_that_failed_is_retried_with_no_new_record,
    offsets_go_to_kafka_alone_if_that_is_where_they_are_stored,
    a_dropped_receiver_leaves_its_log_to_the_next,
    a_log_serves_one_receiver_and_one_group,
    a_denial_by_the_hook_reaches_the_application,
);

async fn stop_in_time(receiver: Receiver) -> Result<(), Error> {
    let started = Instant::now();
    let outcome = receiver.stop().await;
    assert!(started.elapsed() < Duration::from_secs(5), "it took {:?}", started.elapsed());
    outcome
}

fn is_foreign(error: &Error) -> bool {
    matches!(error, Error::Consumer(consumer::Error::ForeignCheckpoint { .. }))
}

async fn stopping_while_idle_or_with_full_queues_takes_under_five_seconds(cluster: &Cluster) {
    for stream in [Scene::plain, Scene::reliable] {
        let scene = Scene::new(cluster, 1).await;
        stop_in_time(stream(&scene).start().await.unwrap()).await.unwrap();

        scene.write(0, 0..20_000).await;
        let small = [("storage.level", "MEMORY_ONLY_SER"), ("receiver.memory.bytes", "65536")];
        let mut receiver = stream(&scene).properties(small).start().await.unwrap();
        let mut in_hand = take(&mut receiver, 1000).await;
        while !in_hand.last().unwrap().is_empty() {
            in_hand.push(receiver.next_batch().await.unwrap().unwrap());
        }
        stop_in_time(receiver).await.unwrap();
        assert!(scene.members().await.is_empty());
        assert!(drain(stream(&scene)).await == exactly(1, 0..20_000));
    }
}

async fn stopping_with_zookeeper_down_takes_under_five_seconds_and_the_log_mends_the_commit(
    cluster: &Cluster,
) {
    let (scene, proxy) = (Scene::new(cluster, 1).await, Proxy::start(cluster.zookeeper()).unwrap());
    let through_proxy =
        [("zookeeper.connect", &*proxy.address()), ("zookeeper.session.timeout.ms", "10000")]
            .map(|(key, value)| (key, value.to_owned()));
    let mut receiver = scene.reliable().properties(through_proxy).start().await.unwrap();
    proxy.black_hole();
    scene.write(0, 0..10).await;
    ack(take(&mut receiver, 10).await).await;
    stop_in_time(receiver).await.unwrap();
    assert!(log::check(scene.path("log")).unwrap().files.sealed);
    drop(proxy);

    assert_eq!(scene.stored(0).await, Some(0));
    scene.clear_dead_members().await;
    assert_eq!(drain(scene.reliable()).await, Offsets::new());
    assert_eq!(scene.stored(0).await, Some(10));
}

#[test]
fn the_plain_receiver_stops_in_time_with_zookeeper_down_and_says_what_will_repeat() {
    crate::harness::run(async || {
        let cluster = Cluster::sandbox(1);
        let scene = Scene::new(&cluster, 1).await;
        scene.write(0, 0..10).await;
        let mut receiver = scene.plain().start().await.unwrap();
        let batches = take(&mut receiver, 10).await;
        cluster.as_sandbox().stop_zookeeper();
        ack(batches).await;
        let error = stop_in_time(receiver).await.unwrap_err().to_string();
        assert!(error.contains("may be read again"), "{error}");
    });
}

#[test]
fn a_stop_while_the_commit_of_a_truncation_is_unconfirmed_repeats_nothing() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let (scene, sandbox) = (Scene::new(&cluster, 1).await, cluster.as_sandbox());
        let Scene { group, topic, .. } = &scene;
        let settings =
            [("offsets.storage", "kafka"), ("dual.commit.enabled", "false"), ("on.gap", "skip")];
        scene.write(0, 0..4).await;
        let config = ConsumerConfig::new(cluster.zookeeper(), group);
        let admin = Admin::connect(config.offset_storage(OffsetStorage::Kafka)).await.unwrap();
        admin
            .set_reached_offsets(group, &[(TopicPartition::new(&**topic, 0), 10)].into())
            .await
            .unwrap();

        // The commit of 4 is stored but never confirmed, and no later one is stored.
        sandbox.intercept(ApiKey::OffsetCommit, 1, Fault::LoseReply);
        sandbox.intercept(ApiKey::OffsetCommit, 10_000, Fault::Cut);
        let receiver = scene.reliable().properties(settings).start().await.unwrap();
        let is_stored = async || sandbox.offset_in_kafka(group, topic, 0) == Some(4);
        wait_until("the truncation is committed", is_stored).await;
        scene.write(0, 4..7).await;
        let before = sandbox.pending_faults();
        wait_until("it has tried again", async || sandbox.pending_faults() < before - 8).await;
        receiver.stop().await.unwrap();

        sandbox.clear_faults();
        let mut receiver = scene.reliable().properties(settings).start().await.unwrap();
        receiver.drain();
        let (offsets, ending) = until_the_end(&mut receiver).await;
        assert_eq!(offsets, exactly(1, 4..7));
        assert!(matches!(ending, Some(Error::RecordsMissing { .. })), "{ending:?}");
    });
}

async fn with_the_cluster_down_a_restart_delivers_what_the_log_holds(cluster: &Cluster) {
    let (scene, proxy) = (Scene::new(cluster, 1).await, Proxy::start(cluster.zookeeper()).unwrap());
    scene.write(0, 0..10).await;
    let receiver =
        scene.reliable().batch_interval(Duration::from_secs(3600)).start().await.unwrap();
    scene.wait_for_commit(0, 10).await;
    receiver.stop().await.unwrap();

    proxy.hang_up();
    let address = proxy.address();
    let down = [("zookeeper.connect", &*address), ("zookeeper.connection.timeout.ms", "300")];
    let mut receiver = scene.reliable().properties(down).start().await.unwrap();
    let (offsets, error) = until_the_end(&mut receiver).await;
    assert_eq!(offsets, exactly(1, 0..10));
    assert!(error.unwrap().to_string().contains(&address));

    // With nothing left to deliver, it is starting that fails.
    let error = scene.reliable().properties(down).start().await.unwrap_err();
    assert!(error.to_string().contains(&address), "{error}");
}

async fn a_failed_disk_stops_the_receiver_with_nothing_committed_past_it(cluster: &Cluster) {
    let fail_next_sync = |disk: &SimulatedDisk| disk.fail_at(disk.operations() + 1);
    for fault in [fail_next_sync, |disk: &SimulatedDisk| disk.set_capacity(0)] {
        let (scene, disk) = (Scene::new(cluster, 1).await, SimulatedDisk::new(1));
        let stream = || {
            let stream =
                scene.plain().write_ahead_log("/log").log_file_system(Arc::new(disk.clone()));
            // No tick comes, so the next operations are a block's write and its sync.
            stream.batch_interval(Duration::from_secs(20 * 86_400))
        };
        let mut receiver = stream().start().await.unwrap();
        scene.write(0, 0..10).await;
        scene.wait_for_commit(0, 10).await;
        fault(&disk);
        scene.write(0, 10..20).await;
        assert!(matches!(receiver.next_batch().await, Err(Error::Log(_))));
        assert!(receiver.stop().await.is_err());
        assert_eq!(scene.stored(0).await, Some(10));

        disk.lose_power();
        disk.set_capacity(u64::MAX);
        assert_eq!(drain(stream()).await, exactly(1, 0..20));
    }
}

async fn a_commit_that_failed_is_retried_with_no_new_record(cluster: &Cluster) {
    let (scene, proxy) = (Scene::new(cluster, 1).await, Proxy::start(cluster.zookeeper()).unwrap());
    let stream = scene.reliable().properties([("zookeeper.connect", proxy.address())]);
    let impatient =
        [("offsets.channel.socket.timeout.ms", "20"), ("zookeeper.session.timeout.ms", "10000")];
    let mut receiver = stream.properties(impatient).start().await.unwrap();
    proxy.black_hole();
    scene.write(0, 0..10).await;
    let _in_hand = take(&mut receiver, 10).await;
    receiver.next_batch().await.unwrap();
    proxy.cut();
    assert_eq!(scene.stored(0).await, Some(0));
    proxy.heal().unwrap();
    scene.wait_for_commit(0, 10).await;
}

async fn offsets_go_to_kafka_alone_if_that_is_where_they_are_stored(cluster: &Cluster) {
    let scene = Scene::new(cluster, 1).await;
    let in_kafka = [("offsets.storage", "kafka"), ("dual.commit.enabled", "false")];
    for (stream, end) in [(scene.reliable(), 10), (scene.plain(), 20), (scene.reliable(), 30)] {
        scene.write(0, end - 10..end).await;
        assert_eq!(drain(stream.properties(in_kafka)).await, exactly(1, end - 10..end));
    }
    assert_eq!(scene.stored(0).await, None);
}

async fn a_dropped_receiver_leaves_its_log_to_the_next(cluster: &Cluster) {
    let scene = Scene::new(cluster, 1).await;
    scene.write(0, 0..10).await;
    let batches = take(&mut scene.reliable().start().await.unwrap(), 10).await;
    assert_eq!(offsets_of(&batches), exactly(1, 0..10));
    assert_eq!(drain(scene.reliable()).await, exactly(1, 0..10));
}

async fn a_log_serves_one_receiver_and_one_group(cluster: &Cluster) {
    let scene = Scene::new(cluster, 1).await;
    scene.write(0, 0..1).await;
    let mut receiver = scene.reliable().start().await.unwrap();
    ack(take(&mut receiver, 1).await).await;
    assert!(scene.reliable().start().await.unwrap_err().to_string().contains("is in use"));
    receiver.stop().await.unwrap();

    let other = [("group.id", cluster.unique("group"))];
    assert!(is_foreign(&scene.reliable().properties(other).start().await.unwrap_err()));
}

async fn a_denial_by_the_hook_reaches_the_application(cluster: &Cluster) {
    struct Gate;

    #[async_trait]
    impl Hook for Gate {
        async fn authorize(&self, _: &Action) -> Result<Grant, HookError> {
            Err(HookError::Denied("ask the owner".into()))
        }
    }

    let scene = Scene::new(cluster, 1).await;
    let error = scene.reliable().hook(Gate).start().await.unwrap_err();
    assert!(error.to_string().contains("ask the owner"), "{error}");
}

#[test]
fn retriable_faults_cost_no_record_and_repeat_none() {
    run(async || {
        let cluster = Cluster::sandbox(2);
        let scene = Scene::of(&cluster, cluster.create_topic_with(1, 2, &[]).await);
        let (sandbox, mut all) = (cluster.as_sandbox(), Vec::new());
        let mut receiver = scene.reliable().start().await.unwrap();
        let owner = format!("/consumers/{}/owners/{}/0", scene.group, scene.topic);
        for round in 0..8 {
            let values = (round * 10..round * 10 + 10).map(|offset| offset.to_string());
            wait_until("it has an owner", async || sandbox.znode(&owner).is_some()).await;
            sandbox.append(&scene.topic, 0, values).unwrap();
            match round % 4 {
                0 => sandbox.expire_owner_of(&owner).unwrap(),
                1 => sandbox.move_leader(&scene.topic, 0, 1 - round / 4).unwrap(),
                2 => sandbox.cut_zookeeper_connections(),
                _ => sandbox.restart_broker(1).unwrap(),
            }
            all.extend(take(&mut receiver, 10).await);
        }
        scene.wait_for_commit(0, 80).await;
        assert_eq!(offsets_of(&all), exactly(1, 0..80));
    });
}

#[test]
fn a_corrupt_message_is_an_error_behind_the_records_before_it() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let scene = Scene::new(&cluster, 1).await;
        let mut set = crate::client::support::plain_set(0..3);
        // The last byte of the second message of 27.
        set[53] ^= 1;
        cluster.as_sandbox().append_raw(&scene.topic, 0, &set).unwrap();
        let (offsets, error) = until_the_end(&mut scene.reliable().start().await.unwrap()).await;
        assert_eq!((offsets, scene.stored(0).await), (exactly(1, 0..1), Some(1)));
        assert!(error.unwrap().to_string().contains("offset 1"));

        let skipping = scene.reliable().properties([("skip.corrupt.messages", "true")]);
        let batches = take(&mut skipping.start().await.unwrap(), 1).await;
        assert_eq!(offsets_of(&batches), exactly(1, 2..3));
        let skipped = batches.iter().flat_map(|batch| batch.skipped().map(ToString::to_string));
        let expected = format!("{}/0: offsets 1 to 1 were skipped as corrupt", scene.topic);
        assert_eq!(skipped.collect::<Vec<_>>(), [expected]);
    });
}

async fn a_recreated_topic_is_an_error_until_the_group_is_reset(cluster: &Cluster) {
    let scene = Scene::new(cluster, 1).await;
    let (Scene { topic, group, .. }, znodes) = (&scene, cluster.znodes());
    let run = async |command: String| {
        ended(kafka08(&format!("{command} --zookeeper {}", cluster.zookeeper()))).await.text()
    };
    scene.write(0, 0..10).await;
    let mut running = scene.reliable().start().await.unwrap();
    ack(take(&mut running, 10).await).await;
    scene.wait_for_commit(0, 10).await;

    znodes.set(&format!("/admin/delete_topics/{topic}"), "").await;
    let is_gone = async || znodes.children("/admin/delete_topics").await.is_empty();
    wait_until("the topic is deleted", is_gone).await;
    run(format!("topic create {topic}")).await;
    // More than before, so that the stored offset is in range and would skip ten records.
    scene.write(0, 0..30).await;
    let (delivered, error) = until_the_end(&mut running).await;
    assert!(delivered.is_empty() && error.is_some(), "{delivered:?}");
    for stream in [Scene::reliable, Scene::plain] {
        let error = stream(&scene).start().await.unwrap_err();
        assert!(
            is_foreign(&error) && error.to_string().contains("resetting the offsets"),
            "{error}"
        );
    }

    run(format!("group reset {group} -t {topic} --to beginning")).await;
    assert_eq!(drain(scene.reliable()).await, exactly(1, 0..30));
}

/// Real brokers delete topics only if they are set to.
mod a_recreated_topic_is_an_error_until_the_group_is_reset {
    use super::a_recreated_topic_is_an_error_until_the_group_is_reset as test;
    use crate::harness::{Cluster, Servers, run};

    #[test]
    fn sandbox() {
        run(async || test(&Cluster::sandbox(1)).await);
    }

    #[test]
    #[ignore = "needs real servers"]
    fn real() {
        run(async || {
            test(Servers::builder().set("delete.topic.enable", "true").start().await.cluster())
                .await;
        });
    }
}
