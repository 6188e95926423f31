//! Partitions that were truncated and have grown past the reader's position again.

use std::ops::Range;
use std::time::Duration;

use kafka08::client::fetch::{FetchEvent, Fetcher};
use kafka08::client::{
    Chunk, Error, FetchConfig, Fingerprint, FingerprintCheck, OnGap, ProducerConfig, Stall,
    TopicPartition,
};
use kafka08::protocol::{ApiKey, Codec, ErrorCode};
use kafka08::testkit::Fault;
use kafka08_client::fetch::Tracker;

use super::faults::fetch_reply;
use super::support::*;
use crate::harness::{Cluster, Servers, run, wait_until};
use crate::on_both;

on_both!(
    the_last_record_is_compared_before_anything_is_delivered,
    a_record_that_retention_or_compaction_removed_raises_no_alarm,
    many_fingerprints_are_checked_at_once,
);

async fn the_last_record_is_compared_before_anything_is_delivered(cluster: &Cluster) {
    for codec in [Codec::None, Codec::Gzip] {
        let partition = new_partition(cluster).await;
        let mut written = numbers(0..10);
        let mut random = fastrand::Rng::with_seed(1);
        written[3] = (0..200_000).map(|_| random.alphanumeric()).collect();
        write_with(cluster, ProducerConfig::default().codec(codec), &partition, &written).await;
        for offset in [0, 3, 7] {
            let right = fingerprint_at(cluster, &partition, offset).await;
            let (chunks, error) = resume(cluster, &partition, 8..10, right).await;
            assert_eq!(values(&chunks), ["8", "9"], "{error:?}");

            // Also where it has caught up, and there is nothing to deliver.
            for unread in [8..10, 10..i64::MAX] {
                let (chunks, error) = resume(cluster, &partition, unread, other(right)).await;
                assert!(chunks.is_empty());
                assert!(matches!(error, Some(Error::Diverged { offset: at, .. }) if at == offset));
            }
        }
    }
}

async fn a_record_that_retention_or_compaction_removed_raises_no_alarm(cluster: &Cluster) {
    for (partition, unread, expected) in [
        (partition_holding_6_to_9(cluster).await, 6..8, ["6", "7"]),
        (partition_compacted_to_0_1_5_9(cluster).await, 5..10, ["5", "9"]),
    ] {
        let removed = Fingerprint::new(4, 0);
        let (chunks, error) = resume(cluster, &partition, unread, removed).await;
        assert!(error.is_none() && chunks.iter().all(|chunk| chunk.gap.is_none()), "{error:?}");
        assert_eq!(values(&chunks), expected);
        let check = connect(cluster, quick()).check_fingerprint(&partition, removed).await;
        assert_eq!(check.unwrap(), FingerprintCheck::Removed);
    }
}

async fn many_fingerprints_are_checked_at_once(cluster: &Cluster) {
    let client = connect(cluster, quick());
    let count = if cluster.is_sandbox() { 200 } else { 4 };
    let partitions = client.partitions(&cluster.create_topic(count).await).await.unwrap();
    for partition in &partitions {
        match cluster.is_sandbox() {
            true => drop(
                cluster
                    .as_sandbox()
                    .append(&partition.topic, partition.partition, ["0", "1"])
                    .unwrap(),
            ),
            false => write(cluster, partition, &numbers(0..2)).await,
        }
    }
    let right = fingerprint_at(cluster, &partitions[0], 1).await;
    let cases = [
        (right, FingerprintCheck::Same),
        (other(right), FingerprintCheck::Different),
        (Fingerprint::new(2, 0), FingerprintCheck::PastTheEnd { end: 2 }),
        (Fingerprint::new(i64::MAX, 0), FingerprintCheck::PastTheEnd { end: 2 }),
    ];
    let given = partitions.iter().cloned().zip(cases.iter().map(|case| case.0).cycle());
    let checks = client.check_fingerprints(given).await.unwrap();
    let expected = partitions.iter().cloned().zip(cases.iter().map(|case| case.1).cycle());
    assert_eq!(checks, expected.collect());
    assert!(!cluster.is_sandbox() || requests(cluster, ApiKey::Fetch) < 50);
}

#[test]
fn a_chunk_and_its_parts_give_the_fingerprints_of_their_last_records() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        for codec in [Codec::None, Codec::Snappy] {
            let (partition, config) = (new_partition(&cluster).await, ProducerConfig::default());
            write_with(&cluster, config.codec(codec), &partition, &["a", "bb", "", "dddd", "e"])
                .await;
            let (chunks, _) =
                drain(reader(&cluster, FetchConfig::default(), &partition, 1..4)).await;
            for count in 0..5 {
                let (first, rest) = chunks[0].messages.clone().split_at(count);
                for part in [first, rest].map(|part| Chunk::new(partition.clone(), part)) {
                    let last = part.records().last();
                    assert_eq!(part.fingerprint(), last.as_ref().map(Fingerprint::of));
                }
            }
        }
    });
}

#[test]
fn a_partition_that_was_rewritten_while_the_connection_was_down_is_handled_as_on_gap_says() {
    run(async || {
        for policy in [OnGap::Stop, OnGap::Skip, OnGap::Smallest, OnGap::Largest] {
            let cluster = Cluster::sandbox(1);
            let (sandbox, partition) = (cluster.as_sandbox(), new_partition(&cluster).await);
            sandbox.append(&partition.topic, 0, numbers(0..20)).unwrap();
            let config = FetchConfig::default().on_gap(Some(policy));
            let mut reader = reader(&cluster, config, &partition, 0..26);
            read(&mut reader, 20).await;
            sandbox.stop_broker(0).unwrap();
            rewrite(&cluster, &partition, 10, 110..125);
            sandbox.restart_broker(0).unwrap();

            let next = reader.next_chunk().await;
            if policy == OnGap::Stop {
                let error = next.unwrap_err().to_string();
                assert!(error.contains("offset 19 ") && error.contains("truncated"), "{error}");
                continue;
            }
            let gap = next.unwrap().unwrap().gap.unwrap();
            assert_eq!((gap.offsets(), gap.cause()), (20..20, None));
            assert_eq!(read(&mut reader, 5).await, numbers(120..125));
            sandbox.restart_broker(0).unwrap();
            sandbox.append(&partition.topic, 0, ["125"]).unwrap();
            let (chunks, error) = drain(reader).await;
            assert!(error.is_none() && chunks.iter().all(|chunk| chunk.gap.is_none()));
        }
    });
}

#[test]
fn a_partition_that_was_rewritten_under_back_pressure_is_noticed() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let partition = new_partition(&cluster).await;
        cluster.as_sandbox().append(&partition.topic, 0, numbers(0..20)).unwrap();
        let reader = reader(&cluster, FetchConfig::default().queued_chunks(1), &partition, 0..25);
        let is_held_up =
            async || reader.monitor().status().partitions[0].stall == Some(Stall::NotRead);
        wait_until("it has waited for the application for seconds", is_held_up).await;
        rewrite(&cluster, &partition, 10, 110..125);
        let (chunks, error) = drain(reader).await;
        assert_eq!(values(&chunks), numbers(0..20));
        assert!(matches!(error, Some(Error::Diverged { offset: 19, .. })), "{error:?}");
    });
}

#[test]
fn a_lagging_high_watermark_is_waited_for_and_a_short_log_is_not() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let (sandbox, partition) = (cluster.as_sandbox(), new_partition(&cluster).await);
        sandbox.append(&partition.topic, 0, numbers(0..10)).unwrap();
        let right = fingerprint_at(&cluster, &partition, 7).await;
        // As 0.8 and later releases answer. The odd count ends the lag in the middle of a check.
        for lagging in [Fault::Error(ErrorCode::UNKNOWN), fetch_reply(&partition, 7, Vec::new())] {
            sandbox.intercept(ApiKey::Fetch, 3, lagging.clone());
            assert_eq!(values(&resume(&cluster, &partition, 8..10, right).await.0), ["8", "9"]);
            sandbox.intercept(ApiKey::Fetch, 3, lagging);
            let (chunks, error) = resume(&cluster, &partition, 8..10, other(right)).await;
            assert!(
                chunks.is_empty() && matches!(error, Some(Error::Diverged { .. })),
                "{error:?}"
            );
        }
        for end in [7, 3] {
            sandbox.drop_offsets_from(&partition.topic, 0, end).unwrap();
            let (_, error) = resume(&cluster, &partition, 8..10, right).await;
            assert!(matches!(error, Some(Error::OffsetOutOfRange { offset: 8, .. })), "{error:?}");
        }
    });
}

#[test]
fn checking_a_fingerprint_gives_up_on_a_fault_that_stays() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let (sandbox, partition) = (cluster.as_sandbox(), new_partition(&cluster).await);
        sandbox.append(&partition.topic, 0, ["a"]).unwrap();
        sandbox.intercept(ApiKey::Fetch, 10_000, Fault::Error(ErrorCode::UNKNOWN));
        // Offset 5 is above the high watermark, but the leader does not say that its log lacks it.
        for offset in [0, 5] {
            let client = connect(&cluster, impatient());
            let check = client.check_fingerprint(&partition, Fingerprint::new(offset, 0)).await;
            assert!(matches!(check, Err(Error::ReadFailed { .. })), "{check:?}");
        }
    });
}

#[test]
#[ignore = "needs real servers"]
fn a_real_broker_that_lost_its_tail_and_was_written_again_is_noticed() {
    run(async || {
        let mut servers =
            Servers::builder().set("zookeeper.session.timeout.ms", "3000").start().await;
        let partition = new_partition(servers.cluster()).await;
        write(servers.cluster(), &partition, &numbers(100..120)).await;
        let (proxy, config) = behind_proxy(servers.cluster());
        let client = connect(servers.cluster(), config);
        let mut reader = reader_on(client, FetchConfig::default(), &partition, 0..25);
        read(&mut reader, 20).await;

        proxy.hang_up();
        servers.kill_broker(0);
        let segment =
            servers.partition_folder(0, &partition.topic, 0).join(format!("{:020}.log", 0));
        let segment = std::fs::OpenOptions::new().write(true).open(segment).unwrap();
        segment.set_len(segment.metadata().unwrap().len() / 2).unwrap();
        servers.restart_broker(0).await;
        write(servers.cluster(), &partition, &numbers(200..215)).await;
        proxy.heal().unwrap();
        let (chunks, error) = drain(reader).await;
        assert!(chunks.is_empty());
        assert!(matches!(error, Some(Error::Diverged { offset: 19, .. })), "{error:?}");
    });
}

fn rewrite(cluster: &Cluster, partition: &TopicPartition, from: i64, values: Range<i64>) {
    cluster.as_sandbox().drop_offsets_from(&partition.topic, 0, from).unwrap();
    cluster.as_sandbox().append(&partition.topic, 0, numbers(values)).unwrap();
}

pub(crate) fn other(fingerprint: Fingerprint) -> Fingerprint {
    Fingerprint::new(fingerprint.offset(), !fingerprint.hash())
}

async fn fingerprint_at(cluster: &Cluster, partition: &TopicPartition, offset: i64) -> Fingerprint {
    let reader = reader(cluster, FetchConfig::default(), partition, offset..offset + 1);
    drain(reader).await.0[0].fingerprint().unwrap()
}

/// Reads `unread` as someone who read the record `last` before.
pub(crate) async fn resume(
    cluster: &Cluster,
    partition: &TopicPartition,
    unread: Range<i64>,
    last: Fingerprint,
) -> (Vec<Chunk>, Option<Error>) {
    // A check that waited for this many bytes would outlast the test.
    let hour = Duration::from_secs(3600);
    let config = match unread.end {
        i64::MAX => FetchConfig::default().max_wait(hour).min_bytes(10 << 20),
        _ => FetchConfig::default(),
    };
    let client = connect(cluster, quick().socket_timeout(hour * 2));
    let fetcher = Fetcher::new(client, config, 1).unwrap();
    let mut stream = fetcher.stream();
    stream.add_tracked(Tracker::new("", partition.clone()).into(), unread, Some(last));
    let mut chunks = Vec::new();
    while let Some(event) = stream.next_event().await {
        match event {
            FetchEvent::Chunk(chunk) => chunks.push(chunk),
            FetchEvent::Failed(_, error) => return (chunks, Some(error)),
            _ => {}
        }
    }
    (chunks, None)
}
