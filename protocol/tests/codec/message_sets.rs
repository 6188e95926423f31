//! Reading message sets as brokers send them, whole, cut and damaged.

use kafka08_protocol::{Codec, Limits, MessageErrorKind, MessageSetBuilder, Messages};

use crate::support::*;

#[test]
fn a_message_has_kafkas_layout() {
    let mut builder = MessageSetBuilder::new();
    builder.push(0, None, Some(b"hi")).unwrap();
    assert_eq!(builder.len(), MessageSetBuilder::entry_len(None, Some(b"hi")));
    let expected = hex("0000000000000000 00000010 fd6ebddb 00 00 ffffffff 00000002 6869");
    assert_eq!(builder.finish(Codec::None).unwrap().as_bytes(), &expected);
}

#[test]
fn a_set_cut_at_any_byte_gives_its_whole_messages_and_resumes_at_the_cut_one() {
    let bytes = plain(0..3);
    let entry_len = bytes.len() / 3;
    for cut in 0..=bytes.len() {
        let (whole, fragment) = ((cut / entry_len) as i64, cut % entry_len);
        assert_eq!(read(&bytes[..cut], ALL_OFFSETS), Ok(numbered(0..whole)), "cut at {cut}");

        let extent = set(&bytes[..cut]).extent();
        assert_eq!(extent.last_offset.map_or(0, |last| last + 1), whole);
        assert_eq!((extent.len, extent.is_damaged), (cut - fragment, false));
        let needs = match fragment {
            0 => None,
            1..12 => Some(26),
            _ => Some(entry_len),
        };
        assert_eq!(extent.fragment_needs, needs);
    }
}

#[test]
fn wrappers_of_different_codecs_and_plain_messages_come_out_in_order() {
    let parts = [
        wrapper(2, Codec::Gzip, &plain(0..3)),
        plain(3..5),
        wrapper(6, Codec::Snappy, &plain(5..7)),
        wrapper(9, Codec::Lz4, &plain(7..10)),
        plain(10..11),
    ];
    let mixed = set(parts.concat());
    assert_eq!(read(mixed.as_bytes(), ALL_OFFSETS), Ok(numbered(0..11)));

    let entries = mixed.entries().map(|entry| (entry.offset, entry.codec().unwrap().name()));
    assert_eq!(
        entries.collect::<Vec<_>>(),
        [(2, "gzip"), (3, "none"), (4, "none"), (6, "snappy"), (9, "lz4"), (10, "none")]
    );
}

#[test]
fn a_wrapper_fetched_in_its_middle_gives_only_what_was_asked_for() {
    for codec in COMPRESSING {
        assert_eq!(read(&wrapper(9, codec, &plain(0..10)), 5..i64::MAX), Ok(numbered(5..10)));
    }
}

#[test]
fn null_empty_and_filled_keys_and_values_stay_distinct() {
    let fields = [None, Some(vec![]), Some(b"x".to_vec())];
    let pairs = fields.iter().flat_map(|key| fields.iter().map(move |value| (key, value)));
    let expected: Vec<_> = (0..)
        .zip(pairs)
        .map(|(offset, (key, value))| Record { offset, key: key.clone(), value: value.clone() })
        .collect();
    for codec in Codec::ALL {
        let mut builder = MessageSetBuilder::new();
        for record in &expected {
            builder.push(record.offset, record.key.as_deref(), record.value.as_deref()).unwrap();
        }
        assert_eq!(read(builder.finish(codec).unwrap().as_bytes(), ALL_OFFSETS).unwrap(), expected);
    }
}

#[test]
fn a_compacted_log_is_read_across_its_gaps() {
    let compacted = set(plain([0, 1, 5, 9]));
    let run = compacted.unpack(Limits::default()).within(ALL_OFFSETS).next().unwrap().unwrap();
    assert_eq!((run.len(), run.offsets()), (4, 0..10));
}

#[test]
fn an_empty_wrapper_is_passed_over() {
    let null_value = sealed(1, &hex("00 01 ffffffff ffffffff"));
    let bytes = [wrapper(0, Codec::Gzip, &[]), null_value, plain([2])].concat();
    assert_eq!(read(&bytes, ALL_OFFSETS), Ok(numbered([2])));
}

#[test]
fn a_run_of_no_messages_still_accounts_for_its_offsets() {
    let run = Messages::none(3..7);
    assert_eq!((run.is_empty(), run.offsets(), run.into_cursor().advance()), (true, 3..7, None));
}

#[test]
fn plain_messages_are_not_copied() {
    let fetched = set(plain(0..3));
    let run = fetched.unpack(Limits::default()).next().unwrap().unwrap();
    let memory = fetched.as_bytes().as_ptr_range();
    assert!(run.iter().all(|message| memory.contains(&message.value.unwrap().as_ptr())));
    assert_eq!(run.inflated_len(), 0);
}

#[test]
fn a_set_that_inflates_enormously_is_inflated_a_run_at_a_time() {
    let large = |offset| wrapper(offset, Codec::Lz4, &entry(offset, 0, None, &[0; 100_000]));
    let fetched = set((0..30).flat_map(large).collect::<Vec<_>>());
    let runs: Vec<_> = fetched.unpack(Limits::default()).map(Result::unwrap).collect();
    assert_eq!(runs.iter().map(Messages::len).sum::<usize>(), 30);
    assert!(runs.iter().all(|run| (1..400_000).contains(&run.inflated_len())));
}

#[test]
fn a_bad_crc_is_named_by_offset_and_position_and_reading_can_go_on() {
    let mut bytes = plain(0..3);
    bytes[53] ^= 1;
    let runs: Vec<_> = set(bytes).unpack(Limits::default()).within(ALL_OFFSETS).collect();
    let [Ok(before), Err(error), Ok(after)] = &runs[..] else { panic!("{runs:?}") };
    assert_eq!((before.offsets(), after.offsets()), (0..1, 2..3));
    assert!(matches!(error.kind, MessageErrorKind::Checksum { .. }) && error.kind.is_skippable());
    assert!(error.to_string().starts_with("the message at offset 1 (byte 27 of its set)"));
}

#[test]
fn a_bad_crc_inside_a_wrapper_withholds_the_whole_wrapper() {
    let mut inner = plain(1..4);
    *inner.last_mut().unwrap() ^= 1;
    for codec in COMPRESSING {
        let bytes = [wrapper(0, codec, &plain([0])), wrapper(3, codec, &inner)].concat();
        let runs: Vec<_> = set(bytes).unpack(Limits::default()).collect();
        let [Ok(before), Err(error)] = &runs[..] else { panic!("{runs:?}") };
        assert_eq!((before.len(), error.offset), (1, 3));
        assert!(matches!(error.kind, MessageErrorKind::Checksum { .. }));
    }
}

#[test]
fn an_impossible_size_ends_the_set_with_an_error() {
    for size in [13_i32, 0, -1] {
        let bad = [&1_i64.to_be_bytes()[..], &size.to_be_bytes()].concat();
        let damaged = set([plain([0]), bad, plain([2])].concat());
        let runs: Vec<_> = damaged.unpack(Limits::default()).collect();
        let [Ok(_), Err(error)] = &runs[..] else { panic!("{runs:?}") };
        assert_eq!(error.kind, MessageErrorKind::Size(size));
        assert!(!error.kind.is_skippable() && damaged.extent().is_damaged);
    }
}

#[test]
fn an_impossible_size_inside_a_sound_wrapper_can_be_skipped() {
    let kind = refusal(&wrapper(0, Codec::Gzip, &hex("0000000000000000 00000003 000000")));
    assert_eq!(kind, MessageErrorKind::SizeInside(3));
    assert!(kind.is_skippable());
}

#[test]
fn a_malformed_message_is_refused_for_its_cause() {
    let cases = [
        (sealed(0, &hex("02 00 ffffffff ffffffff")), MessageErrorKind::Records),
        (sealed(0, &hex("03 00 ffffffff ffffffff")), MessageErrorKind::Format(3)),
        (sealed(0, &hex("00 00 ffffffff 00000002 68")), MessageErrorKind::Lengths),
        (sealed(0, &hex("00 00 ffffffff 00000000 68")), MessageErrorKind::Lengths),
        (sealed(0, &hex("01 00 ffffffff ffffffff")), MessageErrorKind::Lengths),
        (entry(0, 4, None, b"zstd"), MessageErrorKind::Codec(4)),
        (wrapper(1, Codec::Lz4, &plain(0..2)[..40]), MessageErrorKind::CutInside),
    ];
    for (bytes, kind) in cases {
        assert_eq!(refusal(&bytes), kind);
    }
}

#[test]
fn offsets_that_do_not_rise_are_refused_in_a_log() {
    let gzip = |last, offsets: &[i64]| wrapper(last, Codec::Gzip, &plain(offsets.to_vec()));
    let cases = [
        (plain([0, 1, 1]), 1),
        (plain([0, 900, 2]), 900),
        ([&plain([0, 900]), &plain([2])[..10]].concat(), 900),
        ([&plain([0, 1, 3]), &plain([3])[..10]].concat(), 3),
        (gzip(5, &[0, 1]), 5),
        (gzip(2, &[1, 0, 2]), 0),
        (gzip(2, &[0, 1, 3]), 3),
        ([gzip(1, &[0, 1]), gzip(2, &[1, 2])].concat(), 1),
    ];
    for (bytes, offset) in cases {
        assert_eq!(refusal(&bytes), MessageErrorKind::OutOfOrder(offset));
    }
}

#[test]
fn a_producer_need_not_number_its_messages() {
    let produced = set([plain([0, 0]), wrapper(0, Codec::Gzip, &plain([0, 0]))].concat());
    assert_eq!(records(produced.unpack(Limits::default())), Ok(numbered([0; 4])));
}

#[test]
fn the_padding_of_a_later_broker_is_a_cut_tail() {
    let bytes = [plain(0..2), hex("ffffffffffffffff 0000003d 0000").into()].concat();
    assert_eq!(read(&bytes, ALL_OFFSETS), Ok(numbered(0..2)));
}

#[test]
fn format_1_has_a_timestamp() {
    assert_eq!(offsets_and_times(entry(7, 0, Some(1234), b"v")), [(7, Some(1234))]);
    assert_eq!(offsets_and_times(entry(7, 0, None, b"v")), [(7, None)]);
}

#[test]
fn format_1_counts_inner_offsets_back_from_the_wrapper() {
    let expected = [(100, Some(10)), (101, Some(11)), (104, Some(14))];
    assert_eq!(offsets_and_times(format_1_wrapper(0)), expected);
    assert_eq!(read(&format_1_wrapper(0), 101..i64::MAX).unwrap().len(), 2);
}

#[test]
fn the_log_append_time_of_a_wrapper_replaces_the_times_inside() {
    let expected = [(100, Some(99)), (101, Some(99)), (104, Some(99))];
    assert_eq!(offsets_and_times(format_1_wrapper(0b1000)), expected);
}

/// A compacted gzip wrapper at offset 104 and time 99.
fn format_1_wrapper(attributes: u8) -> Vec<u8> {
    let inner = [0, 1, 4].map(|offset| entry(offset, 0, Some(10 + offset), b"v")).concat();
    entry(104, attributes | Codec::Gzip as u8, Some(99), &Codec::Gzip.compress(&inner))
}

fn offsets_and_times(bytes: Vec<u8>) -> Vec<(i64, Option<i64>)> {
    let run = set(bytes).unpack(Limits::default()).next().unwrap().unwrap();
    run.iter().map(|message| (message.offset, message.timestamp.map(|it| it.millis))).collect()
}

#[test]
fn both_parts_of_a_split_run_unpack_to_their_own_messages() {
    let offsets = [0, 1, 5, 6, 9];
    let wrappers =
        [wrapper(5, Codec::Gzip, &plain([0, 1, 5])), wrapper(9, Codec::Lz4, &plain([6, 9]))];
    for bytes in [plain(offsets), wrappers.concat()] {
        let run = set(bytes).unpack(Limits::default()).within(0..10).next().unwrap().unwrap();
        for count in 0..=offsets.len() {
            let (first, rest) = run.clone().split_at(count);
            assert_eq!((first.offsets().start, first.offsets().end), (0, rest.offsets().start));
            for (part, expected) in [(first, &offsets[..count]), (rest, &offsets[count..])] {
                assert_eq!(part.len(), expected.len());
                assert!(part.iter().map(|message| message.offset).eq(expected.iter().copied()));
                let again = read(part.packed().as_bytes(), part.offsets());
                assert_eq!(again, Ok(numbered(expected.iter().copied())));
            }
        }
    }
}
