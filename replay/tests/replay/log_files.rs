//! Brokers' log files, and logs pieced together for a sandbox.

use kafka08_protocol::{Limits, MessageSet};
use kafka08_replay::{Batch, Error, Exchange, Log, Logs};

use crate::support::*;

/// The log that `files` add up to, and how many bytes were cut off them.
fn load(files: &[&[u8]]) -> Result<(Option<Log>, usize), Error> {
    let (folder, mut logs) = (tempfile::tempdir().unwrap(), Logs::new(Limits::default()));
    let (path, mut cut) = (folder.path().join("0.log"), 0);
    for bytes in files {
        std::fs::write(&path, bytes).unwrap();
        cut += logs.add_segment(&path)?;
    }
    Ok((logs.finish().next(), cut))
}

fn logs_of(batches: impl IntoIterator<Item = Batch>) -> Vec<Log> {
    let mut logs = Logs::new(Limits::default());
    batches.into_iter().for_each(|batch| logs.add(&batch));
    logs.finish().collect()
}

fn fetched_in(capture: &str) -> Vec<Batch> {
    let outcome = Outcome::of_file(fixture(&format!("captures/{capture}.pcap")));
    outcome.exchanges.iter().flat_map(Exchange::fetched).collect()
}

#[test]
fn a_segment_holds_the_records_of_its_partition() {
    for codec in ["none", "gzip", "snappy", "lz4"] {
        for partition in 0..2 {
            let path = fixture(&format!("segments/{codec}-{partition}.log"));
            let mut logs = Logs::new(Limits::default());
            assert_eq!(logs.add_segment(path).unwrap(), 0);
            let Log { topic, partition: number, messages, .. } = logs.finish().next().unwrap();
            let mut found = Vec::new();
            for run in messages.unpack(Limits::default()) {
                found.extend(run.unwrap().iter().map(|message| Record {
                    topic: topic.to_string(),
                    partition: number,
                    offset: message.offset,
                    key: message.key.map(Vec::from),
                    value: message.value.map(Vec::from),
                }));
            }
            let mut expected = expected(codec);
            expected.retain(|record| record.partition == partition);
            assert!(found == expected, "{codec}-{partition}");
        }
    }
}

#[test]
fn a_long_log_keeps_a_bad_message_where_it_is() {
    let mut bytes = messages(0..20_000).as_bytes().to_vec();
    bytes[19_000 * 126 + 50] ^= 1;
    assert!(load(&[&bytes]).unwrap().0.unwrap().messages == MessageSet::from(bytes));
}

#[test]
fn a_log_cut_at_any_byte_gives_its_whole_messages_and_counts_the_rest() {
    let whole = messages(0..3);
    for cut in 0..=whole.len() {
        let (log, cut_bytes) = load(&[&whole.as_bytes()[..cut]]).unwrap();
        let count = log.map_or(0, |log| log.messages.entries().count());
        assert_eq!((count, cut_bytes), (cut / 126, cut % 126));
    }
}

#[test]
fn the_zeros_of_a_preallocated_log_are_no_damage() {
    let (log, cut) = load(&[&[messages(0..3).as_bytes(), &[0; 4096][..]].concat()]).unwrap();
    assert_eq!((log.unwrap().messages, cut), (messages(0..3), 0));
}

#[test]
fn a_size_that_cannot_be_right_ends_the_log_with_its_place() {
    for (size, problem) in [(0, "impossible size"), (i32::MAX, "above the limit max_frame_bytes")] {
        let mut bytes = messages(0..3).as_bytes().to_vec();
        bytes[134..138].copy_from_slice(&size.to_be_bytes());
        let error = load(&[&bytes]).unwrap_err().to_string();
        assert!(error.contains("0.log is damaged at byte 126") && error.contains(problem));
    }
}

#[test]
fn fetches_in_any_order_add_up_to_the_brokers_own_file() {
    let mut batches = [fetched_in("small-fetches"), fetched_in("mid-stream")].concat();
    batches.reverse();
    let [log] = &logs_of(batches)[..] else { panic!() };
    let file = std::fs::read(fixture(&format!("segments/none-{}.log", log.partition))).unwrap();
    assert!(log.messages == MessageSet::from(file));
    assert_eq!((log.first_offset, log.conflicts), (0, 0));
}

#[test]
fn a_log_starts_at_the_first_record_that_was_asked_for() {
    assert_eq!(logs_of(fetched_in("mid-wrapper"))[0].first_offset, 14);
}

#[test]
fn a_different_message_at_a_known_offset_is_counted() {
    let mut other = messages(0..2).as_bytes().to_vec();
    other[50] ^= 1;
    let log = load(&[messages(0..2).as_bytes(), &other]).unwrap().0.unwrap();
    assert_eq!((&log.messages, log.conflicts), (&messages(0..2), 1));
}
