//! What `mirror` copies and creates.

use std::time::{SystemTime, UNIX_EPOCH};

use kafka08::client::{NewRecord, ProducerConfig, TopicPartition};
use kafka08::consumer::{ConsumerConfig, Subscription};
use kafka08::mirror::target::Target;
use kafka08::mirror::{Mirror, MirrorConfig};
use kafka08::protocol::{Codec, ErrorCode, MessageSetBuilder};
use kafka08_protocol::{Message, ProducerSequence, RecordBatchBuilder, Timestamp};

use super::support::*;
use crate::harness::{CODECS, Cluster, Kafka4, Process, Signal, run, wait_until};
use crate::program::support::{Ended, ended, on_zookeeper};
use crate::status::{get, metrics_address};

#[test]
#[ignore = "needs real servers"]
fn keys_and_values_arrive_byte_for_byte_through_every_codec() {
    run(async || {
        let (source, target) = tokio::join!(Cluster::real(), Kafka4::shared());
        let scene = Scene::of(source, target, source.create_topic(2).await);
        let (every_byte, large) = (Vec::from_iter(0..=255), vec![b'x'; 300_000]);
        let fields = [None, Some(&[][..]), Some(&every_byte), Some(&large)];
        let start = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64;
        let mut expected = Vec::new();
        for (from, to) in CODECS.iter().zip(CODECS.iter().rev()) {
            let producer = scene.producer(ProducerConfig::default().codec(from.parse().unwrap()));
            for (key, value) in fields.iter().flat_map(|key| fields.map(|value| (*key, value))) {
                let mut record = NewRecord::to(&scene.topic).partition(1);
                (record.key, record.value) = (key, value);
                producer.send(record).await.unwrap();
                expected.push((1, expected.len() as i64, key, value));
            }
            producer.flush().await.unwrap();
            scene.drain(&format!("-z {to}")).await.assert(0, "copied 16 records");
        }
        assert!(!scene.drain("").await.stderr.contains("copied"));

        let records = scene.java().read(&scene.topic).await;
        let found = records.iter().map(|record| {
            assert!(record.timestamp >= start);
            (
                record.partition,
                source_offset(record),
                record.key.as_deref(),
                record.value.as_deref(),
            )
        });
        assert!(found.eq(expected));
        assert_eq!(scene.java().leaders(&scene.topic).await.len(), 2);
    });
}

#[test]
#[ignore = "needs real servers"]
fn it_follows_new_records_partitions_and_topics_and_serves_metrics() {
    from_sandbox(1, &[], async |scene| {
        let (group, to) = (&scene.group, scene.target.brokers());
        let flags = format!("mirror -G {group} --include .* --to {to} --metrics 127.0.0.1:0");
        let mut mirror = Process::spawn(&mut on_zookeeper(scene.source, &flags));
        for end in [10, 20] {
            scene.write(0, end - 10..end).await;
            scene.wait_for_end(0, end).await;
        }
        scene.source.as_sandbox().add_partitions(&scene.topic, 1).unwrap();
        let later = Scene::of(scene.source, scene.target, scene.source.create_topic(1).await);
        for (scene, partition) in [(&scene, 1), (&later, 0)] {
            scene.write(partition, 0..5).await;
            scene.wait_for_end(partition, 5).await;
            scene.assert_copied(partition, 0..5).await;
        }
        scene.assert_copied(0, 0..20).await;

        let labels = format!(r#"{{group="{group}",topic="{}",partition="0"}}"#, scene.topic);
        let address = metrics_address(&mirror).await;
        wait_until("the metrics show the copy", async || {
            let page = get(&address, "/metrics");
            [("mirrored_records_total", 20), ("committed", 20), ("lag", 0)]
                .iter()
                .all(|(name, value)| page.contains(&format!("kafka08_{name}{labels} {value}\n")))
        })
        .await;
        stop(&mut mirror, Signal::Term).await.assert(0, "copied 20 records, offsets 0 to 19");
    });
}

#[test]
#[ignore = "needs real servers"]
fn a_dry_run_prints_the_plan_that_a_run_carries_out() {
    const CONFIG: &[(&str, &str)] = &[
        ("cleanup.policy", "compact"),
        ("max.message.bytes", "3000000"),
        ("retention.ms", "123456789"),
        ("flush.ms", "5"),
    ];
    from_sandbox(3, CONFIG, async |scene| {
        // As compaction leaves a log.
        let (offsets, mut set) = ([3, 4, 10, 17], MessageSetBuilder::new());
        for (offset, text) in offsets.map(|offset| (offset, offset.to_string())) {
            set.push(offset, Some(text.as_bytes()), Some(text.as_bytes())).unwrap();
        }
        let set = set.finish(Codec::None).unwrap();
        scene.source.as_sandbox().append_raw(&scene.topic, 2, set.as_bytes()).unwrap();

        let plan = ended(scene.mirror("--dry-run")).await.text();
        for part in [
            "create with partitions=3, replicas=1, cleanup.policy=compact",
            "flush.ms=5 is not carried over",
            "To copy: 4 records, with 12 B of keys and values",
        ] {
            assert!(plan.contains(part), "{plan}");
        }
        assert!(!scene.java().topics().await.contains(&scene.topic));
        for path in ["/kafka08".to_owned(), format!("/consumers/{}", scene.group)] {
            assert!(scene.source.as_sandbox().znode(&path).is_none(), "it made {path}");
        }

        scene.drain("").await.assert(0, "flush.ms=5 is not carried over");
        scene.assert_copied(2, offsets.into_iter()).await;
        let config = scene.java().config(&scene.topic).await;
        let carried = ["cleanup.policy", "max.message.bytes", "retention.ms"].map(|it| &config[it]);
        assert_eq!(carried, ["compact", "3000128", "123456789"]);
        assert!(ended(scene.mirror("--dry-run")).await.text().contains("To copy: 0 records"));
    });
}

#[test]
#[ignore = "needs real servers"]
fn the_target_says_where_to_go_on_whatever_the_group_has_stored() {
    from_sandbox(1, &[], async |scene| {
        let (znodes, offset) = (scene.source.znodes(), scene.group_node("offsets", 0));
        for (end, stored) in [(10, "7"), (20, "20"), (30, "0"), (40, "5000")] {
            scene.write(0, end - 10..end).await;
            znodes.set(&offset, stored).await;
            scene.drain("").await.assert(0, "copied 10 records");
            assert_eq!(znodes.get(&offset).await, Some(end.to_string()));
        }
        scene.assert_copied(0, 0..40).await;

        scene.delete_copy().await;
        scene.drain("").await.assert(0, "copied 40 records");
        scene.assert_copied(0, 0..40).await;
    });
}

#[test]
#[ignore = "needs real servers"]
fn it_goes_on_after_the_target_has_deleted_all_records_if_the_group_agrees() {
    from_sandbox(1, &[], async |scene| {
        scene.write(0, 0..15).await;
        scene.source.as_sandbox().drop_offsets_before(&scene.topic, 0, 5).unwrap();
        scene.drain("").await.assert(0, "copied 10 records");
        scene.java().delete_records(&scene.topic, 0, 10).await;
        scene.source.as_sandbox().drop_offsets_before(&scene.topic, 0, 15).unwrap();
        scene.write(0, 15..20).await;

        let (znodes, offset) = (scene.source.znodes(), scene.group_node("offsets", 0));
        for wrong in ["12", "18"] {
            znodes.set(&offset, wrong).await;
            scene.drain("").await.assert(1, "reset the group to offset 15 (`kafka08 group reset`)");
        }
        znodes.set(&offset, "15").await;
        scene.drain("").await.assert(0, "copied 5 records");
        scene.assert_copied(0, 15..20).await;
    });
}

#[test]
#[ignore = "needs real servers"]
fn a_batch_whose_reply_is_lost_is_not_written_again() {
    from_sandbox(1, &[], async |scene| {
        let proxies = Proxies::before(scene.target);
        scene.write(0, 0..10).await;
        proxies.each[0].lose_reply_to("kafka08.offset");
        let ended = scene.drain(&proxies.flag).await;
        ended.assert(0, "");
        assert!(!ended.stderr.contains("copied"), "the reply arrived: {}", ended.stderr);
        scene.assert_copied(0, 0..10).await;
    });
}

/// The rules on which the mirror's guarantee rests, and which its simulation imitates.
#[test]
#[ignore = "needs real servers"]
fn the_broker_appends_only_the_next_sequence_number_and_gives_a_repeat_a_time() {
    from_sandbox(1, &[], async |scene| {
        scene.write(0, 0..10).await;
        scene.drain("").await.assert(0, "");
        let target = Target::new(scene.target.brokers(), Default::default()).unwrap();
        let partition = TopicPartition::new(&*scene.topic, 0);
        let leader = target.leader(&partition).await.unwrap();
        let append = async |base_sequence, count| {
            let mut records = RecordBatchBuilder::new();
            let mut record = Message::new(0, None, None);
            record.timestamp = Some(Timestamp::now());
            (0..count).for_each(|_| records.push(&record).unwrap());
            let producer =
                ProducerSequence { producer_id: 0x6b61666b613038, epoch: 0, base_sequence };
            let batch = records.finish(Codec::None, Some(producer)).unwrap();
            let reply =
                target.produce(&leader, &[(partition.clone(), batch)], || true).await.remove(0);
            reply.map(|it| (it.base_offset, it.log_append_time.is_some())).map_err(|it| it.code())
        };
        for (sequence, count) in [(0, 11), (9, 5), (11, 5)] {
            assert_eq!(
                append(sequence, count).await,
                Err(Some(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER))
            );
        }
        assert_eq!([append(10, 5).await, append(10, 5).await], [Ok((10, false)), Ok((10, true))]);
        scene.java().delete_records(&scene.topic, 0, 15).await;
        assert_eq!(append(10, 4).await, Err(Some(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER)));
    });
}

#[test]
#[ignore = "needs real servers"]
fn a_topic_that_stamps_and_recompresses_its_batches_is_copied_too() {
    from_sandbox(1, &[], async |scene| {
        let config = [("message.timestamp.type", "LogAppendTime"), ("compression.type", "zstd")];
        scene.java().create_topic(&scene.topic, 1, 1, &config).await;
        for end in [100, 200] {
            scene.write(0, end - 100..end).await;
            scene.drain("").await.assert(0, "copied 100 records");
        }
        scene.assert_copied(0, 0..200).await;
    });
}

#[test]
#[ignore = "needs real servers"]
fn mirrors_that_race_from_different_groups_write_each_record_once() {
    from_sandbox(1, &[], async |scene| {
        scene.write(0, 0..3000).await;
        // Equal fetch sizes make batches that the broker takes for repeats, and others overlap.
        let drains = [1500, 1500, 2100].map(async |bytes| {
            let racer = Scene::of(scene.source, scene.target, scene.topic.clone());
            let flags = format!("-X fetch.message.max.bytes={bytes} --max-byte-rate 200000");
            racer.drain(&flags).await.assert(0, "");
        });
        futures::future::join_all(drains).await;
        scene.assert_copied(0, 0..3000).await;
    });
}

#[test]
#[ignore = "needs real servers"]
fn members_share_the_partitions_and_a_drain_waits_for_the_others() {
    from_sandbox(2, &[], async |scene| {
        let mut follower = Process::spawn(&mut scene.mirror("-X consumer.id=a"));
        wait_until("it has joined", async || scene.is_owned_by(1, "a").await).await;
        scene.source.as_sandbox().remove_leader(&scene.topic, 1).unwrap();
        let mut drain = Process::spawn(&mut scene.mirror("-X consumer.id=b -e"));
        wait_until("the two have split the topic", async || scene.is_owned_by(1, "b").await).await;
        scene.write(0, 0..10).await;
        scene.wait_for_end(0, 10).await;
        assert_eq!(drain.status(), None, "it cannot know where partition 1 ends");
        scene
            .source
            .as_sandbox()
            .append_records(&scene.topic, 1, Codec::None, [(None, None)])
            .unwrap();
        scene.source.as_sandbox().move_leader(&scene.topic, 1, 0).unwrap();
        assert!(drain.finish().await.status.success());
        assert_eq!(scene.java().read(&scene.topic).await.len(), 11);
        stop(&mut follower, Signal::Term).await.assert(0, "/0: copied 10 records");
    });
}

#[test]
#[ignore = "needs real servers"]
fn an_interrupted_drain_is_a_failure() {
    from_sandbox(1, &[], async |scene| {
        scene.write(0, 0..3000).await;
        let mut drain = Process::spawn(&mut scene.mirror("-e --max-byte-rate 1000"));
        scene.wait_for_end(0, 1).await;
        stop(&mut drain, Signal::Term).await.assert(1, "interrupted before the end");
    });
}

#[test]
#[ignore = "needs real servers"]
fn a_silent_target_shows_in_the_health_and_does_not_hold_up_a_stop() {
    from_sandbox(1, &[], async |scene| {
        let proxies = Proxies::before(scene.target);
        let flags = format!("{} --metrics 127.0.0.1:0", proxies.flag);
        let mut mirror = Process::spawn(&mut scene.mirror(&flags));
        let address = metrics_address(&mirror).await;
        scene.write(0, 0..10).await;
        scene.wait_for_end(0, 10).await;
        proxies.each[0].black_hole();
        scene.write(0, 10..20).await;
        let is_shown = async || get(&address, "/health").contains("waiting for the target");
        wait_until("the stall is shown", is_shown).await;
        stop(&mut mirror, Signal::Term).await.assert(0, "");
        proxies.each[0].heal().unwrap();
        scene.drain("").await.assert(0, "");
        scene.assert_copied(0, 0..20).await;
    });
}

#[test]
#[ignore = "needs real servers"]
fn a_source_topic_that_is_deleted_fails_the_drain() {
    from_sandbox(1, &[], async |scene| {
        scene.write(0, 0..3000).await;
        let mut drain = Process::spawn(&mut scene.mirror("-e --max-byte-rate 1000"));
        scene.wait_for_end(0, 1).await;
        scene.source.as_sandbox().delete_topic(&scene.topic).unwrap();
        Ended::of(&mut drain).await.assert(1, "to 2999 before they were mirrored");
    });
}

#[test]
#[ignore = "needs real servers"]
fn the_library_reports_what_it_copied() {
    from_sandbox(2, &[], async |scene| {
        scene.write(1, 0..10).await;
        let config = MirrorConfig::new(ConsumerConfig::new(scene.source.zookeeper(), &scene.group));
        let target = Target::new(scene.target.brokers(), Default::default()).unwrap();
        let subscription = Subscription::topics([(&scene.topic, 1)]);
        let mirror = Mirror::connect(config, subscription, target).await.unwrap();
        let report = tokio::spawn(mirror.drain(std::future::pending())).await.unwrap();
        assert!(report.is_complete(), "{report:?}");
        let copied = &report.copied[&TopicPartition::new(&*scene.topic, 1)];
        assert_eq!((copied.records, &copied.offsets), (10, &(0..10)));
        scene.assert_copied(1, 0..10).await;
    });
}
