//! Whatever is encoded decodes to the same value.

use kafka08_protocol::{ApiKey, Limits, Request, RequestHeader, Response};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::strategies::{Random, codec, log, request, response, seeded};
use crate::support::{Record, read, records, request_frame, response_frame, set};

proptest! {
    #![proptest_config(seeded(512))]

    #[test]
    fn every_request_survives(mut header in RequestHeader::random(), request in request()) {
        let frame = request_frame(&header, &request);
        if request.api_key() == ApiKey::ControlledShutdown {
            header.client_id = None;
        }
        prop_assert_eq!(Request::decode(&frame)?, (header, request));
    }

    #[test]
    fn every_response_survives(id: i32, (api, response) in response()) {
        prop_assert_eq!(Response::decode(api, &response_frame(id, &response))?, (id, response));
    }

    #[test]
    fn bytes_survive_each_codec(codec in codec(), plain in vec(0..3_u8, 0..500)) {
        prop_assert_eq!(codec.decompress(&codec.compress(&plain), Limits::default())?, plain);
    }

    #[test]
    fn a_log_of_mixed_codecs_gives_its_records((bytes, expected) in log()) {
        prop_assert_eq!(records(set(bytes).unpack(Limits::default()))?, expected);
    }

    #[test]
    fn any_range_of_a_log_gives_exactly_its_records(
        (bytes, mut expected) in log(), start in 0..20_i64, len in 0..20_i64,
    ) {
        let wanted = start..start + len;
        expected.retain(|record| wanted.contains(&record.offset));
        prop_assert_eq!(read(&fetched_at(bytes, start), wanted)?, expected);
    }

    #[test]
    fn runs_account_for_every_offset_and_unpack_again_from_their_packed_form(
        (bytes, _) in log(), start in 0..20_i64, len in 0..40_i64,
    ) {
        let (fetched, mut next) = (set(fetched_at(bytes, start)), start);
        for run in fetched.unpack(Limits::default()).within(start..start + len) {
            let run = run?;
            prop_assert_eq!(run.offsets().start, next);
            next = run.offsets().end;
            let expected: Vec<_> = run.iter().map(Record::from).collect();
            prop_assert_eq!(run.len(), expected.len());
            prop_assert_eq!(read(run.packed().as_bytes(), run.offsets())?, expected);
        }
    }

    #[test]
    fn the_rest_of_a_cursor_is_what_it_has_not_lent((bytes, _) in log(), lent in 0..8_usize) {
        for run in set(bytes).unpack(Limits::default()).within(0..i64::MAX) {
            let run = run?;
            let all: Vec<_> = run.iter().map(Record::from).collect();
            let (before, after) = all.split_at(lent.min(all.len()));
            let mut cursor = run.clone().into_cursor();
            for record in before {
                prop_assert_eq!(&Record::from(cursor.advance().unwrap()), record);
            }
            prop_assert_eq!(cursor.is_finished(), after.is_empty());

            let rest = cursor.into_rest();
            let start = before.last().map_or(run.offsets().start, |record| record.offset + 1);
            prop_assert_eq!(rest.offsets(), start..run.offsets().end);
            prop_assert_eq!(rest.iter().len(), after.len());
            prop_assert_eq!(rest.iter().map(Record::from).collect::<Vec<_>>(), after);
            prop_assert_eq!(read(rest.packed().as_bytes(), rest.offsets())?, after);
        }
    }
}

/// What a broker sends of a log: everything from the first entry at or past `offset`.
fn fetched_at(log: Vec<u8>, offset: i64) -> Vec<u8> {
    let log = set(log);
    let entries = log.entries().skip_while(|entry| entry.offset < offset);
    entries.flat_map(|entry| entry.bytes).copied().collect()
}
