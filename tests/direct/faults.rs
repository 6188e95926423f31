//! Leaders that move or fail, and logs that lose records under a stream.

use futures::StreamExt;
use kafka08::client::LossCause;
use kafka08::protocol::api::{OffsetsResponse, PartitionOffsets, Topic};
use kafka08::protocol::{ApiKey, ErrorCode, Response};
use kafka08::receiver::Error;
use kafka08::testkit::{Fault, Matcher};
use kafka08::{Admin, ConsumerConfig, Stall, TopicPartition};

use super::support::*;
use crate::client::support::answer_with;
use crate::harness::{Cluster, run};

#[test]
fn leader_changes_and_broken_connections_lose_and_repeat_nothing() {
    run(async || {
        let cluster = &Cluster::sandbox(2);
        let (sandbox, topic) = (cluster.as_sandbox(), topic_with(cluster, &[40, 40]).await);
        let stream = from_start(cluster, &topic).properties([(MAX_RATE, "200")]);
        let (mut stream, mut all) = (stream.start().await.unwrap(), Offsets::new());
        stream.drain();
        let mut round = 0;
        while let Some(batch) = stream.next_batch().await.unwrap() {
            match round {
                1 => sandbox.move_leader(&topic, 0, 1).unwrap(),
                2 => sandbox.intercept(ApiKey::Fetch, 2, Fault::LoseReply),
                3 => sandbox.intercept(ApiKey::Offsets, 4, Fault::Error(ErrorCode::UNKNOWN)),
                4 => sandbox.intercept(ApiKey::Metadata, 3, Fault::Cut),
                6 | 8 => sandbox.restart_broker(round / 2 % 2).unwrap(),
                _ => {}
            }
            for (partition, offsets) in read(&batch).await {
                all.entry(partition).or_default().extend(offsets);
            }
            round += 1;
        }
        assert_eq!((all, sandbox.pending_faults()), (exactly([0..40, 0..40]), 0));
    });
}

#[test]
fn a_partition_with_no_leader_holds_up_a_drain_but_not_the_others() {
    run(async || {
        let cluster = &Cluster::sandbox(1);
        let (sandbox, topic) = (cluster.as_sandbox(), topic_with(cluster, &[2, 3]).await);
        let mut stream = from_start(cluster, &topic).start().await.unwrap();
        sandbox.remove_leader(&topic, 1).unwrap();
        stream.drain();
        assert_eq!(read(&next(&mut stream).await).await, exactly([0..2, 0..0]));
        assert_eq!(ranges(&next(&mut stream).await), "2..2 0..0");
        let stall = stream.monitor().status().partitions.remove(1).stall;
        assert!(matches!(stall, Some(Stall::Retrying(_))), "{stall:?}");

        sandbox.move_leader(&topic, 1, 0).unwrap();
        assert_eq!(read(&next_with_records(&mut stream).await).await, exactly([2..2, 0..3]));
        assert!(stream.next_batch().await.unwrap().is_none());
    });
}

#[test]
fn a_silent_leader_delays_only_its_own_partitions() {
    run(async || {
        let cluster = &Cluster::sandbox(2);
        let (sandbox, topic) = (cluster.as_sandbox(), topic_with(cluster, &[2, 3]).await);
        let mut stream = from_start(cluster, &topic).start().await.unwrap();
        sandbox.intercept(Matcher::api(ApiKey::Offsets).broker(1), 1, Fault::Raw(Vec::new()));
        assert_eq!(read(&next(&mut stream).await).await, exactly([0..2, 0..0]));
        assert_eq!(stream.monitor().status().partitions[1].stall, Some(Stall::SlowBroker));
        sandbox.restart_broker(1).unwrap();
        assert_eq!(read(&next_with_records(&mut stream).await).await, exactly([2..2, 0..3]));
    });
}

#[test]
fn a_batch_that_cannot_be_read_ends_the_stream_and_cannot_be_committed() {
    run(async || {
        let cluster = &Cluster::sandbox(1);
        let topic = topic_with(cluster, &[8]).await;
        let stream = from_start(cluster, &topic).properties([(MAX_RATE, "200")]);
        let mut stream = stream.start().await.unwrap();
        stream.drain();
        let (first, second) = (next(&mut stream).await, next(&mut stream).await);
        cluster.as_sandbox().drop_offsets_before(&topic, 0, 2).unwrap();

        let mut records = first.records();
        assert!(records.next().await.unwrap().is_err() && records.next().await.is_none());
        assert!(records.next_record().await.is_err(), "the end must not look like a success");
        assert_eq!(read(&second).await[&0], [4, 5, 6, 7]);
        let admin = Admin::connect(ConsumerConfig::new(cluster.zookeeper(), "")).await.unwrap();
        assert_outside(second.commit(&admin, "group").await.unwrap_err(), 2..8);
        for _ in 0..2 {
            assert_outside(stream.next_batch().await.unwrap_err(), 2..8);
        }
    });
}

#[test]
fn a_batch_that_fails_after_the_last_was_cut_undoes_the_end_of_a_drain() {
    run(async || {
        let cluster = &Cluster::sandbox(1);
        let topic = topic_with(cluster, &[8]).await;
        let mut stream = from_start(cluster, &topic).start().await.unwrap();
        stream.drain();
        let batch = next(&mut stream).await;
        while stream.next_batch().await.unwrap().is_some() {}
        cluster.as_sandbox().drop_offsets_before(&topic, 0, 2).unwrap();
        assert_outside(try_read(&batch).await.unwrap_err(), 2..8);
        assert_outside(stream.next_batch().await.unwrap_err(), 2..8);
    });
}

#[test]
fn reading_an_old_batch_again_does_not_hide_a_truncation() {
    run(async || {
        let cluster = &Cluster::sandbox(1);
        let (sandbox, topic) = (cluster.as_sandbox(), topic_with(cluster, &[8]).await);
        let stream = from_start(cluster, &topic).properties([(MAX_RATE, "200")]);
        let mut stream = stream.start().await.unwrap();
        let (first, second) = (next(&mut stream).await, next(&mut stream).await);
        assert_eq!(read(&second).await[&0], [4, 5, 6, 7]);
        assert_eq!(read(&first).await[&0], [0, 1, 2, 3]);
        sandbox.drop_offsets_from(&topic, 0, 6).unwrap();
        sandbox.append(&topic, 0, ["other", "other", "8"]).unwrap();
        let error = try_read(&next(&mut stream).await).await.unwrap_err();
        assert!(error.to_string().contains("truncated and written again"), "{error}");
    });
}

#[test]
fn a_truncation_within_a_range_is_an_error_or_a_reported_loss_and_never_a_wait() {
    run(async || {
        let cluster = &Cluster::sandbox(1);
        let partition = TopicPartition::new(topic_with(cluster, &[8]).await, 0);
        let strict = rdd(cluster, &partition, Some(2..8)).open().await.unwrap();
        let lenient = rdd(cluster, &partition, Some(2..8)).properties(SKIP).open().await.unwrap();
        cluster.as_sandbox().drop_offsets_from(&partition.topic, 0, 5).unwrap();
        let (refused, shortened) = tokio::join!(try_read(&strict), read(&lenient));
        assert_outside(refused.unwrap_err(), 0..5);
        assert_eq!(shortened[&0], [2, 3, 4]);
        let lost =
            Vec::from_iter(lenient.skipped().into_iter().map(|it| (it.offsets(), it.cause())));
        assert_eq!(lost, [(5..8, Some(LossCause::Truncated))]);
    });
}

#[test]
fn a_truncation_between_batches_is_noticed_even_if_the_partition_has_grown_again() {
    run(async || {
        let cluster = &Cluster::sandbox(1);
        let (sandbox, topic) = (cluster.as_sandbox(), topic_with(cluster, &[4]).await);
        let mut streams = Vec::new();
        for _ in 0..2 {
            let mut stream = from_start(cluster, &topic).start().await.unwrap();
            assert_eq!(read(&next(&mut stream).await).await[&0], [0, 1, 2, 3]);
            streams.push(stream);
        }
        sandbox.drop_offsets_from(&topic, 0, 2).unwrap();
        assert_outside(streams[0].next_batch().await.unwrap_err(), 0..2);

        sandbox.append(&topic, 0, ["other", "other", "4"]).unwrap();
        let error: Error = try_read(&next(&mut streams[1]).await).await.unwrap_err();
        assert!(error.to_string().contains("truncated and written again"), "{error}");
    });
}

#[test]
fn a_deleted_topic_fails_a_drain() {
    run(async || {
        let cluster = &Cluster::sandbox(1);
        let topic = topic_with(cluster, &[4]).await;
        let stream = from_start(cluster, &topic).properties([("connect.timeout.ms", "500")]);
        let stream = stream.start().await.unwrap();
        cluster.as_sandbox().delete_topic(&topic).unwrap();
        stream.drain();
        let last = stream.collect::<Vec<_>>().await.pop().unwrap();
        assert!(last.unwrap_err().to_string().contains("has no topic"));
    });
}

#[test]
fn a_new_leaders_low_watermark_does_not_shorten_a_drain() {
    run(async || {
        let cluster = &Cluster::sandbox(1);
        let topic = topic_with(cluster, &[10]).await;
        let stream = from_start(cluster, &topic).properties([(MAX_RATE, "200")]);
        let mut stream = stream.start().await.unwrap();
        stream.drain();
        // Before the drain has learnt its end, and after, both above and below the position.
        let mut all = Vec::new();
        for watermark in [Some(6), None, Some(6), Some(2), None, None] {
            if let Some(watermark) = watermark {
                let (error, offsets) = (ErrorCode::NONE, vec![watermark, 0]);
                let topics = Topic::group([(
                    &*topic,
                    PartitionOffsets { partition: 0, error, offsets, ..<_>::default() },
                )]);
                let lagging =
                    answer_with(Response::Offsets(OffsetsResponse { topics, ..<_>::default() }));
                cluster.as_sandbox().intercept(ApiKey::Offsets, 1, lagging);
            }
            all.push(ranges(&next(&mut stream).await));
        }
        assert_eq!(all, ["0..0", "0..4", "4..4", "4..4", "4..8", "8..10"]);
        assert!(stream.next_batch().await.unwrap().is_none());
    });
}

#[test]
fn a_truncation_of_what_a_drain_has_yet_to_read_is_an_error_or_a_reported_loss() {
    run(async || {
        let cluster = &Cluster::sandbox(1);
        let (topic, mut streams) = (topic_with(cluster, &[10]).await, Vec::new());
        for on_gap in ["stop", "skip"] {
            let settings = [(MAX_RATE, "200"), ("on.gap", on_gap)];
            let mut stream =
                from_start(cluster, &topic).properties(settings).start().await.unwrap();
            stream.drain();
            assert_eq!(ranges(&next(&mut stream).await), "0..4");
            streams.push(stream);
        }
        cluster.as_sandbox().drop_offsets_from(&topic, 0, 6).unwrap();
        assert_outside(streams[0].next_batch().await.unwrap_err(), 0..6);

        let last = next(&mut streams[1]).await;
        let lost = Vec::from_iter(last.skipped().into_iter().map(|it| (it.offsets(), it.cause())));
        assert_eq!((&*ranges(&last), lost), ("4..6", vec![(6..10, Some(LossCause::Truncated))]));
        let ending = streams[1].next_batch().await.unwrap_err();
        assert!(
            matches!(ending, Error::RecordsMissing { skipped, .. } if skipped == last.skipped())
        );
    });
}
