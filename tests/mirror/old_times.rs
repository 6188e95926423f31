//! Copying records that are a month old, into a target that forgets their producer within 200 ms.
//!
//! `KAFKA08_KILLS` says how many members are killed.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use kafka08::client::{NewRecord, ProducerConfig, Timestamp, TopicPartition};
use kafka08::mirror::target::Target;
use tokio::time::sleep;

use super::support::*;
use crate::harness::{Kafka4, Process, Signal, Version, newer, run_within, wait_until};
use crate::program::support::ended;

const PARTITIONS: i32 = 3;
const MONTH_MS: i64 = 30 * 24 * 3600 * 1000;

/// Writes as [`Scene::write`] does, and returns how many records each partition got.
async fn write_until(is_over: &AtomicBool, scene: &Scene<'_>, first: i64) -> i64 {
    let (producer, mut next) = (scene.producer(ProducerConfig::default()), first);
    while !is_over.load(SeqCst) {
        let text = next.to_string();
        for partition in 0..PARTITIONS {
            let record = NewRecord::to(&scene.topic).partition(partition).key(&text).value(&text);
            producer.send(record.timestamp(Timestamp::now().millis - MONTH_MS)).await.unwrap();
        }
        producer.flush().await.unwrap();
        next += 1;
        sleep(Duration::from_millis(5)).await;
    }
    next
}

/// Starts a member, and returns once it has appended, or has ended.
async fn start_member(scene: &Scene<'_>, flags: &str) -> Process {
    let target = Target::new(scene.target.brokers(), Default::default()).unwrap();
    let partition = TopicPartition::new(&*scene.topic, 0);
    let before = target.end_offset(&partition).await.unwrap_or(0);
    let flags = format!("{flags} -X zookeeper.session.timeout.ms=2000");
    let mut member = Process::spawn(&mut scene.mirror(&flags));
    wait_until("the member has appended", async || {
        assert_eq!(member.status(), None, "{}", member.stderr());
        target.end_offset(&partition).await.is_ok_and(|end| end > before + 20)
    })
    .await;
    member
}

#[test]
#[ignore = "needs real servers"]
fn old_records_arrive_once_through_kills_and_a_repeat_is_never_unreported() {
    let kills: u64 = std::env::var("KAFKA08_KILLS").map_or(3, |count| count.parse().unwrap());
    run_within(Duration::from_secs(300 + 20 * kills), async move || {
        let target = Kafka4::builder().set("producer.id.expiration.check.interval.ms", "200");
        let target = target.set("broker.session.timeout.ms", "60000");
        let source = Version::new("3.9.2").scope(newer::builder().start());
        let (source, target) = tokio::join!(source, target.start());
        let topic = source.cluster().create_topic(PARTITIONS as usize).await;
        let scene = Scene::of(source.cluster(), &target, topic.clone());
        let proxies = Proxies::before(&target);
        // So that a member nearly always has a batch under way when it is killed or frozen.
        proxies.each[0].delay(Duration::from_millis(15));

        let is_over = AtomicBool::new(false);
        let killing = async {
            for _ in 0..kills {
                let mut member = start_member(&scene, &proxies.flag).await;
                sleep(Duration::from_millis(fastrand::u64(..60))).await;
                stop(&mut member, Signal::Kill).await;
            }
            is_over.store(true, SeqCst);
        };
        let (count, ()) = tokio::join!(write_until(&is_over, &scene, 0), killing);
        scene.drain("").await.assert(0, "");
        for partition in 0..PARTITIONS {
            scene.assert_copied(partition, 0..count).await;
        }
        let limit = Timestamp::now().millis - MONTH_MS;
        assert!(scene.java().read(&topic).await.iter().all(|copy| copy.timestamp <= limit));
        let is_forgotten = async || scene.java().producers(&topic, 0).await == 0;
        wait_until("the target has forgotten the producer", is_forgotten).await;
        println!("{kills} kills, {} records", count * i64::from(PARTITIONS));

        // A member and the broker are frozen, until another member has taken over.
        let (group, mut count) = (scene.group.clone(), count);
        let scene_of = |target| Scene {
            group: group.clone(),
            ..Scene::of(source.cluster(), target, topic.clone())
        };
        let flags = format!("{} --on-repeat keep", proxies.flag);
        for _ in 0..kills.div_ceil(10) {
            let (scene, is_over) = (scene_of(&target), AtomicBool::new(false));
            let freezing = async {
                let mut frozen = start_member(&scene, &flags).await;
                scene.target.signal_all(Signal::Stop);
                frozen.signal(Signal::Stop);
                let mut other =
                    Process::spawn(&mut scene.mirror(&format!("{flags} -X consumer.id=other")));
                let has_expired = async || {
                    scene.source.znodes().get(&scene.group_node("owners", 0)).await.is_none()
                };
                wait_until("the frozen member's session has expired", has_expired).await;
                scene.target.signal_all(Signal::Cont);
                wait_until("the other has taken over", async || {
                    scene.is_owned_by(0, "other").await
                })
                .await;
                frozen.signal(Signal::Cont);
                let mut third = start_member(&scene, &flags).await;
                is_over.store(true, SeqCst);
                for member in [&mut frozen, &mut other, &mut third] {
                    stop(member, Signal::Term).await;
                }
            };
            (count, ()) = tokio::join!(write_until(&is_over, &scene, count), freezing);
        }
        let scene = scene_of(&target);
        scene.drain("--on-repeat keep").await;
        let mut repeats = 0;
        for partition in 0..PARTITIONS {
            let mut copied = scene.copied(partition).await;
            repeats += copied.len() as i64 - count;
            let mut next = 0;
            copied.retain(|offset| {
                *offset >= next && std::mem::replace(&mut next, offset + 1) <= *offset
            });
            assert_eq!(copied, Vec::from_iter(0..count));
        }
        let code = Some(i32::from(repeats > 0));
        assert_eq!((scene.drain("").await.code, ended(scene.verify("")).await.code), (code, code));
        println!("{repeats} repeats after freezing");
    });
}

#[test]
#[ignore = "needs real servers"]
fn a_late_batch_is_reported_and_the_mirror_can_go_on_behind_it() {
    from_sandbox(1, &[], async |scene| {
        scene.write(0, 0..10).await;
        scene.drain("").await.assert(0, "copied 10 records");
        scene.append_sent_for(Some(6), (6..8).map(|offset| (offset, offset.to_string()))).await;
        scene.write(0, 10..12).await;
        scene.drain("").await.assert(1, "--on-repeat keep");
        scene.drain("--on-repeat keep").await.assert(0, "copied 2 records");
        scene.assert_copied(0, (0..10).chain(6..8).chain(10..12)).await;
        scene.drain("").await.assert(1, "written twice");
        let verified = ended(scene.verify("")).await;
        let text = String::from_utf8_lossy(&verified.stdout);
        assert!(
            verified.code == Some(1) && text.contains("offsets 10 to 11: copied twice"),
            "{text}"
        );
    });
}

#[test]
#[ignore = "needs real servers"]
fn a_repeat_does_not_keep_the_mirror_from_changing_a_setting() {
    from_sandbox(1, &[], async |scene| {
        scene.write(0, 0..10).await;
        scene.drain("").await.assert(0, "copied 10 records");
        scene.append_sent_for(Some(6), (6..8).map(|offset| (offset, offset.to_string()))).await;
        scene.write(0, 10..12).await;
        let flags = "--on-repeat keep --topic-config max.message.bytes=20000000";
        scene.drain(flags).await.assert(0, "copied 2 records");
    });
}

#[test]
#[ignore = "needs real servers"]
fn the_target_keeps_old_records_that_the_source_still_has() {
    run_within(Duration::from_secs(300), async || {
        let builder = newer::builder().set("log.retention.ms", "3600000");
        let source = Version::new("3.9.2").scope(builder.start());
        let (source, target) = tokio::join!(source, Kafka4::shared());
        for (flags, age) in [("", MONTH_MS), ("--timestamps now", 0)] {
            let scene = Scene::of(source.cluster(), target, source.cluster().create_topic(1).await);
            let (producer, now) =
                (scene.producer(ProducerConfig::default()), Timestamp::now().millis);
            let record = |text| NewRecord::to(&scene.topic).key(text).value(text);
            // The source keeps the old record for as long as the new one in the same segment.
            for record in [record("0"), record("1").timestamp(now - MONTH_MS)] {
                producer.send(record).await.unwrap();
                producer.flush().await.unwrap();
                scene.drain(flags).await.assert(0, "copied 1 records");
            }
            let copies = scene.java().read(&scene.topic).await;
            assert!((now - age..now - age + 200_000).contains(&copies[1].timestamp), "{copies:?}");
            let retention: i64 =
                scene.java().config(&scene.topic).await["retention.ms"].parse().unwrap();
            // The hour comes from the broker's own file, which no flag has named.
            assert!(if age > 0 { retention > age } else { retention == 3_600_000 }, "{retention}");
            ended(scene.verify("")).await.text();
        }
    });
}
