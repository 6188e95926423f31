//! Captures that others recorded.

use std::path::{Path, PathBuf};

use kafka08_replay::{Exchange, Replay, Skip};

use crate::clients::listed;
use crate::support::Outcome;

fn path(name: &str) -> PathBuf {
    let folder = std::env::var_os("KAFKA08_PUBLIC_DATA").expect("KAFKA08_PUBLIC_DATA is not set");
    Path::new(&folder).join(name)
}

fn replay(name: &str) -> Outcome {
    Outcome::of_file(path(name))
}

#[test]
#[ignore = "needs KAFKA08_PUBLIC_DATA"]
fn wiresharks_samples_give_their_0_8_exchanges_and_count_the_newer() {
    // The versions of the exchanges, how many of them meet error 3, and the newer versions.
    let cases: [(_, &[i16], _, &[i16]); _] = [
        ("fetch", &[0, 0], 1, &[1, 2, 3]),
        ("metadata", &[0, 0, 0], 1, &[1, 2]),
        ("offsets", &[0, 0], 1, &[1]),
        ("offset-commit", &[0, 1], 2, &[2]),
        ("offset-fetch", &[0, 0, 1, 1], 2, &[]),
        ("group-coordinator", &[0, 0], 0, &[]),
    ];
    for (name, versions, failures, newer) in cases {
        let outcome = replay(&format!("wireshark-wiki/{name}.pcapng"));
        let mut found: Vec<_> = outcome.exchanges.iter().map(|e| e.request.version()).collect();
        found.sort_unstable();
        assert_eq!((&found[..], outcome.summary.unanswered), (versions, 0), "{name}");
        assert_eq!(outcome.error_names(), vec!["UnknownTopicOrPartition"; failures], "{name}");
        assert!(outcome.exchanges.iter().all(Exchange::encodes_back), "{name}");
        let skipped = outcome.summary.skipped.keys().map(|cause| match cause {
            Skip::Newer { version, .. } => *version,
            other => panic!("{name}: {other}"),
        });
        assert_eq!(skipped.collect::<Vec<_>>(), newer, "{name}");
    }
}

#[test]
#[ignore = "needs KAFKA08_PUBLIC_DATA"]
fn wiresharks_fetch_holds_seven_messages() {
    let first = "First message";
    let values = [first, "Second message", first, first, "", "message", "message"];
    let found = replay("wireshark-wiki/fetch.pcapng").fetched();
    assert_eq!(found.len(), values.len());
    for ((offset, value), record) in (0..).zip(values).zip(found) {
        assert_eq!((&*record.topic, record.partition, record.offset), ("topic1", 0, offset));
        assert_eq!((record.key, record.value), (None, Some(value.into())));
    }
}

#[test]
#[ignore = "needs KAFKA08_PUBLIC_DATA"]
fn a_capture_of_a_later_kafka_gives_nothing_but_counts() {
    let outcome = Outcome::of(Replay::new(<_>::default()).file(path("ndpi/kafka.pcapng")));
    assert!(outcome.only_error().contains("between 172.16.17.101:49280 and"));
    let Outcome { exchanges, summary, .. } = outcome;
    assert_eq!(summary.skipped[&Skip::Missing], 44);
    assert_eq!((exchanges.len(), summary.packets, summary.connections), (0, 41, 9));
    let newer = summary.skipped.iter().filter(|(cause, _)| matches!(cause, Skip::Newer { .. }));
    assert_eq!(newer.map(|(_, count)| count).sum::<u64>(), 14);
    assert_eq!(summary.skipped[&Skip::Unpaired], 1);
}

#[test]
#[ignore = "needs KAFKA08_PUBLIC_DATA"]
fn a_capture_of_a_later_kafka_gives_its_clients() {
    let (clients, errors) = listed(Replay::new(<_>::default()).file(path("ndpi/kafka.pcapng")));
    let java = "console-producer Produce v9 x1 Metadata v12 x1 ApiVersions v3 x1 \
        InitProducerId v4 x1 >sampleTopic";
    let rdkafka = "rdkafka Produce v3 x2 Metadata v2 x4 ApiVersions v0 x4 >LB_MAIN_LOG_INPUT";
    assert_eq!(clients, [java, rdkafka]);
    assert!(matches!(&errors[..], [error] if error.contains("packets were dropped")), "{errors:?}");
}
