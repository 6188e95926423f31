//! The rows of `tests/fixtures/README.md`.

use std::collections::BTreeSet;

use kafka08_protocol::{ApiKey, Request, Response};
use kafka08_replay::{Exchange, Replay, Skip};

use crate::support::{Outcome, expected, fixture, records};

const CODECS: [&str; 4] = ["none", "gzip", "snappy", "lz4"];

fn replay(file: &str) -> Outcome {
    Outcome::of_file(fixture(&format!("captures/{file}")))
}

/// Replays a capture whose records are those of `name`, and whose frames encode back.
fn gives(file: &str, name: &str, count: usize) -> Outcome {
    let outcome = replay(file);
    assert_eq!(outcome.fetched().len(), count, "{file}");
    assert!(outcome.fetched() == expected(name), "{file}");
    assert!(outcome.exchanges.iter().all(Exchange::encodes_back), "{file}");
    outcome
}

fn gives_and_skips_nothing(file: &str, name: &str, count: usize) -> Outcome {
    let outcome = gives(file, name, count);
    assert_eq!((outcome.skipped(), outcome.summary.unanswered), (vec![], 0), "{file}");
    outcome
}

#[test]
fn three_producers_records_are_fetched_in_each_codec() {
    for codec in CODECS {
        gives_and_skips_nothing(&format!("{codec}.pcap"), codec, 120);
    }
}

#[test]
fn the_produce_requests_hold_the_fetched_records_at_the_offsets_that_the_broker_gave() {
    for codec in CODECS {
        let exchanges = replay(&format!("{codec}.pcap")).exchanges;
        let mut both = [records(exchanges.iter().flat_map(Exchange::produced)), expected(codec)];
        both.iter_mut().for_each(|records| records.sort());
        assert!(both[0] == both[1], "{codec}");
    }
}

#[test]
fn pcapng_gives_what_pcap_does() {
    let outcome = gives_and_skips_nothing("gzip.pcapng", "gzip", 120);
    assert_eq!(outcome.exchanges, replay("gzip.pcap").exchanges);
}

#[test]
fn a_fetch_inside_a_wrapper_starts_at_its_offset() {
    assert_eq!(gives_and_skips_nothing("mid-wrapper.pcap", "mid-wrapper", 26).offsets()[0], 14);
}

#[test]
fn small_fetches_give_each_record_once() {
    gives_and_skips_nothing("small-fetches.pcap", "small-fetches", 40);
}

#[test]
fn a_produce_without_acks_waits_for_no_reply_and_has_no_offsets() {
    let outcome = gives_and_skips_nothing("acks-0.pcap", "acks-0", 40);
    let produced = records(outcome.exchanges.iter().flat_map(Exchange::produced));
    assert_eq!(produced.iter().map(|record| record.offset).collect::<Vec<_>>(), [-1; 40]);
}

#[test]
fn ipv6_is_read() {
    assert!(gives_and_skips_nothing("ipv6.pcap", "ipv6", 40).exchanges[0].broker.is_ipv6());
}

#[test]
fn the_link_type_of_any_interface_is_read() {
    gives_and_skips_nothing("any-interface.pcap", "any-interface", 40);
}

#[test]
fn packets_swapped_and_sent_twice_change_nothing() {
    gives_and_skips_nothing("reordered.pcap", "reordered", 120);
}

#[test]
fn a_capture_that_starts_inside_a_reply_counts_the_bytes_that_it_skips() {
    assert_eq!(gives("mid-stream.pcap", "mid-stream", 24).skipped(), [(Skip::Unframed, 552)]);
}

#[test]
fn a_file_that_ends_inside_a_packet_is_named() {
    let cut_files = gives("cut-short.pcap", "lz4", 120).summary.cut_files;
    assert!(matches!(&cut_files[..], [name] if name.ends_with("cut-short.pcap")));
}

#[test]
fn a_short_snapshot_length_invents_no_record_and_is_named() {
    let outcome =
        Outcome::of(Replay::new(<_>::default()).file(fixture("captures/short-snaplen.pcap")));
    assert!(outcome.errors[0].to_string().contains("the snapshot length"));
    assert_eq!((outcome.fetched(), outcome.summary.snapshot_len), (vec![], Some(200)));
    assert_eq!(outcome.summary.skipped[&Skip::Snapped], 21);
}

#[test]
fn each_error_appears_under_its_name() {
    let names = BTreeSet::from_iter(replay("errors.pcap.gz").error_names());
    assert_eq!(
        names,
        ["MessageSizeTooLarge", "OffsetOutOfRange", "UnknownTopicOrPartition"].into()
    );
}

#[test]
fn metadata_without_topics_decodes() {
    let exchanges = replay("no-topics.pcap").exchanges;
    assert_eq!(exchanges.len(), 6);
    for exchange in exchanges {
        assert!(matches!(exchange.response(), Some(Response::Metadata(m)) if m.topics.is_empty()));
    }
}

#[test]
fn a_newer_client_is_counted_as_such() {
    let outcome = replay("newer-client.pcap");
    assert_eq!(outcome.exchanges, []);
    assert_eq!(outcome.skipped(), [(Skip::Newer { key: 18, version: 3 }, 3)]);
}

#[test]
fn the_offset_apis_give_what_kafkas_client_printed() {
    let line = |exchange: &Exchange| {
        let version = exchange.request.version();
        match (&exchange.request, exchange.response().unwrap()) {
            (Request::Offsets(asked), Response::Offsets(body)) => {
                let time = asked.topics[0].partitions[0].time;
                format!("list {time} {:?}\n", body.topics[0].partitions[0].offsets)
            }
            (_, Response::ConsumerMetadata(body)) => {
                format!("coordinator error {}\n", body.error.0)
            }
            (_, Response::OffsetCommit(body)) => {
                let (topic, item) = (&body.topics[0].name, &body.topics[0].partitions[0]);
                format!("commit v{version} {{[{topic},{}]={}}}\n", item.partition, item.error.0)
            }
            (_, Response::OffsetFetch(body)) => {
                let (topic, item) = (&body.topics[0].name, &body.topics[0].partitions[0]);
                let (partition, metadata) = (item.partition, item.metadata.as_ref().unwrap());
                let stored =
                    format!("OffsetMetadataAndError[{},{metadata},{}]", item.offset, item.error.0);
                format!("fetch v{version} {{[{topic},{partition}]={stored}}}\n")
            }
            other => panic!("{other:?}"),
        }
    };
    let lines: String = replay("offset-apis.pcap").exchanges.iter().map(line).collect();
    assert_eq!(lines, std::fs::read_to_string(fixture("captures/offset-apis.txt")).unwrap());
}

#[test]
fn zookeepers_traffic_is_not_taken_for_kafkas() {
    let outcome = replay("group.pcap");
    assert!(outcome.exchanges.iter().all(|exchange| exchange.broker.port() == 9092));
    assert_eq!(outcome.skipped(), [(Skip::OtherProtocol, 4), (Skip::Incomplete, 4)]);
    assert_eq!((outcome.summary.connections, outcome.summary.unanswered), (8, 4));
}

#[test]
fn every_frame_between_brokers_decodes() {
    let outcome = replay("inter-broker.pcap");
    let keys = outcome.exchanges.iter().map(|exchange| exchange.request.api_key());
    let keys = BTreeSet::from_iter(keys);
    assert!((4..=7).all(|key| keys.contains(&ApiKey::from_code(key).unwrap())));
    assert_eq!((outcome.fetched().len(), outcome.skipped()), (20, vec![]));
}
