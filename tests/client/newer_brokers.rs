//! Reading the compacted and transactional topics of a real Kafka 3.9.

use std::process::Command;

use kafka08::client::{
    Error, FetchConfig, Fingerprint, FingerprintCheck, IsolationLevel, TopicPartition,
};

use super::fingerprints::{other, resume};
use super::support::*;
use crate::harness::{Cluster, Process, Version, jvm, newer, run, wait_until};
use crate::program::support::{ended, on_brokers, on_zookeeper};

/// The topics of `Seed39.java`, and how many records each holds once it is compacted.
const TOPICS: [(&str, usize); 11] = [
    ("cgzip", 6),
    ("cnone", 6),
    ("cend", 6),
    ("cbig", 19_005),
    ("txn", 2),
    ("txnseg", 4),
    ("txnmany", 15),
    ("aborted", 2),
    ("noconv", 1),
    ("zstd", 1),
    ("zstdbatch", 1),
];

#[test]
#[ignore = "needs real servers"]
fn compacted_and_transactional_topics_of_3_9_are_read_as_kcat_reads_them() {
    run(async || {
        let servers = Version::new("3.9.2").scope(newer::builder().start()).await;
        let cluster = servers.cluster();
        jvm::seed_3_9(cluster).await;

        for (topic, count) in TOPICS {
            let is_compacted = async || read_with_kcat(cluster, topic).await.len() == count;
            wait_until(&format!("{topic} is compacted"), is_compacted).await;
            let expected = read_with_kcat(cluster, topic).await;
            let partition = TopicPartition::new(topic, 0);
            check_reading(cluster, &partition, &expected).await;
            check_fingerprints(cluster, &partition, &expected).await;
            check_drains(cluster, topic, &expected).await;
        }
    });
}

/// The offset and the value of each committed record.
async fn read_with_kcat(cluster: &Cluster, topic: &str) -> Vec<(i64, String)> {
    let mut kcat = Command::new("kcat");
    kcat.args(["-b", cluster.brokers(), "-C", "-e", "-q", "-t", topic, "-f", "%o %s\n"]);
    kcat.args(["-X", "isolation.level=read_committed", "-X", "fetch.wait.max.ms=10"]);
    let text = String::from_utf8(Process::stdout_of(&mut kcat, b"").await).unwrap();
    let records = text.lines().map(|line| line.split_once(' ').unwrap());
    records.map(|(offset, value)| (offset.parse().unwrap(), value.to_owned())).collect()
}

/// From every offset of a small topic, and with fetch sizes that cut the batches in many places.
async fn check_reading(cluster: &Cluster, partition: &TopicPartition, expected: &[(i64, String)]) {
    let end = held(cluster, partition).await.end;
    let (last_start, sizes) =
        if end < 100 { (end, [1, 200, 1 << 20]) } else { (1, [20_000, 100_000, 1 << 20]) };
    for (start, size) in (0..last_start).flat_map(|start| sizes.map(|size| (start, size))) {
        let config = FetchConfig::default().partition_bytes(size);
        let (chunks, error) = drain(reader(cluster, config, partition, start..end)).await;
        let case = format!("{partition} from {start} in fetches of {size}: {error:?}");
        let offsets = chunks.iter().flat_map(|chunk| chunk.records()).map(|record| record.offset);
        let wanted = expected.iter().filter(|(offset, _)| *offset >= start).cloned();
        assert!(error.is_none() && offsets.zip(values(&chunks)).eq(wanted), "{case}");
        assert!(chunks.iter().all(|chunk| chunk.gap.is_none()), "{case}");
        assert_eq!(chunks.last().unwrap().offsets().end, end, "{case}");
    }
}

async fn check_fingerprints(
    cluster: &Cluster,
    partition: &TopicPartition,
    committed: &[(i64, String)],
) {
    let (client, end) = (connect(cluster, quick()), held(cluster, partition).await.end);
    // A fingerprint may be of an aborted record.
    let uncommitted = FetchConfig::default().isolation_level(IsolationLevel::ReadUncommitted);
    let (chunks, _) = drain(reader(cluster, uncommitted, partition, 0..end)).await;
    let records = chunks.iter().flat_map(|chunk| chunk.records());
    let known = Vec::from_iter(records.map(|record| Fingerprint::of(&record)));
    let markers = Vec::from_iter(chunks.iter().flat_map(|it| it.messages.transaction_offsets()));
    for offset in (end - 8).max(0)..end {
        let record = known.iter().find(|known| known.offset() == offset).copied();
        // A reader with `read_committed` cannot compare it.
        let is_aborted = record.is_some() && committed.iter().all(|(at, _)| *at != offset);
        let cases = match record {
            Some(same) => {
                vec![(same, FingerprintCheck::Same), (other(same), FingerprintCheck::Different)]
            }
            // A marker has taken the record's place.
            None if markers.iter().any(|it| it.contains(&offset)) => {
                vec![(Fingerprint::new(offset, 0), FingerprintCheck::Different)]
            }
            None => vec![(Fingerprint::new(offset, 0), FingerprintCheck::Removed)],
        };
        for (given, expected) in cases {
            assert_eq!(client.check_fingerprint(partition, given).await.unwrap(), expected);
            if offset + 1 < end {
                let (_, error) = resume(cluster, partition, offset + 1..end, given).await;
                match expected {
                    FingerprintCheck::Different if !is_aborted => {
                        assert!(
                            matches!(error, Some(Error::Diverged { .. })),
                            "{partition} at {offset}"
                        )
                    }
                    _ => assert!(error.is_none(), "{partition} after {offset}: {error:?}"),
                }
            }
        }
    }
}

async fn check_drains(cluster: &Cluster, topic: &str, expected: &[(i64, String)]) {
    let values = Vec::from_iter(expected.iter().map(|(_, value)| value.clone()));
    let consume = format!("consume -e -t {topic}");
    assert!(ended(on_brokers(cluster, &consume)).await.lines() == values, "{topic}");
    let in_group = format!("{consume} -G {}", cluster.unique("group"));
    assert!(ended(on_zookeeper(cluster, &in_group)).await.lines() == values, "{topic}");
    assert_eq!(ended(on_zookeeper(cluster, &in_group)).await.text(), "");

    let (folder, group) = (tempfile::tempdir().unwrap(), cluster.unique("group"));
    let out = folder.path().join("out").display().to_string();
    let receive = format!("receive -e -G {group} -t {topic} --out {out} -X batch.interval.ms=50");
    // The second run starts at the end, which may lie behind a marker.
    for _ in 0..2 {
        ended(on_zookeeper(cluster, &receive)).await.bytes();
    }
    for flags in ["", "--no-contents"] {
        ended(on_brokers(cluster, &format!("verify -t {topic} {flags} {out}"))).await.bytes();
    }
}
