//! The parts of later releases' protocol.

use kafka08_protocol::{ErrorCode, batch_headers};

/// The header of a batch of 100 bytes.
fn header(start: i64, attributes: u8, last_delta: i32, record_count: i32) -> Vec<u8> {
    let mut header = vec![0; 61];
    header[..8].copy_from_slice(&start.to_be_bytes());
    (header[11], header[16], header[22]) = (88, 2, attributes);
    header[23..27].copy_from_slice(&last_delta.to_be_bytes());
    header[57..].copy_from_slice(&record_count.to_be_bytes());
    header
}

#[test]
fn a_batch_that_is_cut_short_counts_if_its_header_is_whole() {
    let log = [header(4, 0x10, 3, 2), vec![0; 39], header(8, 0x30, 0, 1)].concat();
    let found = batch_headers(&log).map(|it| (it.offsets, it.len, it.record_count, it.is_control));
    assert_eq!(Vec::from_iter(found), [(4..8, 100, 2, false), (8..9, 100, 1, true)]);
    assert_eq!(batch_headers(&log[..log.len() - 1]).count(), 1);
}

#[test]
fn an_impossible_header_ends_the_batches() {
    for log in [
        header(-1, 0, 0, 1),
        header(i64::MAX, 0, 0, 1),
        header(0, 0, -1, 0),
        header(0, 0, 1, 3),
        header(0, 0x20, 5, 1),
    ] {
        assert_eq!(batch_headers(&log).next(), None);
    }
}

#[test]
fn every_error_code_of_kafka_3_9_has_a_name() {
    assert!((-1..=127).all(|code| ErrorCode(code).name().is_some()));
    assert_eq!(ErrorCode(87).to_string(), "error 87 InvalidRecord");
    assert_eq!(ErrorCode(128).to_string(), "error 128");
}
