//! The limits on inflating, and bytes that no broker would send.

use bytes::Bytes;
use kafka08_protocol::{
    ApiKey, Codec, DecompressError, Limits, MessageErrorKind, Request, RequestHeader, Response,
};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::strategies::{Random, codec, damage, damaged, log, request, response, seeded};
use crate::support::*;

#[test]
fn a_value_may_inflate_to_its_limit_and_no_further() {
    for codec in Codec::ALL {
        for len in [1, 1000, 65_536, 100_000] {
            let packed = codec.compress(&vec![0; len]);
            let inflate = |limit| {
                let limits = limits(|limits| limits.max_decompressed_bytes = limit);
                codec.decompress(&packed, limits).map(|plain| plain.len())
            };
            assert_eq!(inflate(len), Ok(len), "{codec}");
            assert_eq!(inflate(len - 1), Err(DecompressError::TooLarge(len - 1)), "{codec}");
        }
    }
}

#[test]
fn each_wrapper_of_a_set_has_the_whole_limit() {
    let bytes = [0, 1].map(|offset| wrapper(offset, Codec::Gzip, &plain([offset]))).concat();
    let limits = limits(|limits| limits.max_decompressed_bytes = plain([0]).len());
    assert_eq!(records(set(bytes).unpack(limits)), Ok(numbered(0..2)));
}

#[test]
fn nested_wrappers_share_one_limit() {
    let inner = wrapper(0, Codec::Gzip, &entry(0, 0, None, &[0; 4000]));
    let outer = wrapper(0, Codec::Gzip, &inner.repeat(3));
    let limits = limits(|limits| limits.max_decompressed_bytes = 10_000);
    let error = records(set(outer).unpack(limits)).unwrap_err();
    assert!(error.to_string().ends_with("the limit max_decompressed_bytes (10000)"), "{error}");
}

#[test]
fn nested_wrappers_are_flattened_in_order() {
    let inner = [plain([0]), wrapper(2, Codec::Snappy, &plain(1..3)), plain([3])].concat();
    assert_eq!(read(&wrapper(3, Codec::Lz4, &inner), ALL_OFFSETS), Ok(numbered(0..4)));
}

#[test]
fn wrappers_may_nest_to_their_limit_and_no_deeper() {
    let nested = |depth| (0..depth).fold(plain([0]), |inner, _| wrapper(0, Codec::Snappy, &inner));
    assert_eq!(read(&nested(4), ALL_OFFSETS), Ok(numbered([0])));
    assert_eq!(refusal(&nested(5)), MessageErrorKind::TooDeep(4));
    assert!(refusal(&nested(1000)).to_string().ends_with("the limit max_nesting (4)"));
    let deeper = limits(|limits| limits.max_nesting = 5);
    assert_eq!(records(set(nested(5)).unpack(deeper)), Ok(numbered([0])));
}

proptest! {
    #![proptest_config(seeded(1024))]

    #[test]
    fn a_damaged_request_is_refused_or_has_one_meaning(
        header in RequestHeader::random(), request in request(), damage in damage(),
    ) {
        let frame = Bytes::from(damaged(&request_frame(&header, &request), &damage));
        match Request::decode(&frame) {
            Ok(decoded) => {
                prop_assert_eq!(Request::decode(&request_frame(&decoded.0, &decoded.1))?, decoded);
            }
            Err(error) => prop_assert!(error.position <= frame.len()),
        }
    }

    #[test]
    fn a_damaged_response_is_refused_or_has_one_meaning(
        (api, response) in response(), damage in damage(),
    ) {
        check_response(api, damaged(&response_frame(0, &response), &damage).into())?;
    }

    #[test]
    fn a_damaged_log_never_yields_a_key_or_value_that_it_did_not_hold(
        (bytes, expected) in log(), damage in damage(),
    ) {
        let runs = set(damaged(&bytes, &damage)).unpack(Limits::default()).within(ALL_OFFSETS);
        let found = records(runs.filter(Result::is_ok))?;
        prop_assert!(found.is_sorted_by(|a, b| a.offset < b.offset));
        for Record { key, value, .. } in found {
            prop_assert!(expected.iter().any(|held| held.key == key && held.value == value));
        }
    }

    #[test]
    fn a_damaged_stream_stays_within_the_limit(codec in codec(), damage in damage()) {
        let limits = limits(|limits| limits.max_decompressed_bytes = 600);
        let outcome = codec.decompress(&damaged(&codec.compress(&plain(0..20)), &damage), limits);
        prop_assert!(outcome.map_or(0, |plain| plain.len()) <= 600);
    }

    #[test]
    fn arbitrary_bytes_never_panic(
        bytes in vec(prop_oneof![3 => Just(0), 1 => any::<u8>()], 0..80),
        key in 0..=10_i16,
        codec in codec(),
    ) {
        check_response(ApiKey::from_code(key).unwrap(), bytes.clone().into())?;
        let request = [&key.to_be_bytes()[..], &bytes].concat();
        let error = Request::decode(&request.into()).err();
        prop_assert!(error.is_none_or(|error| error.position <= bytes.len() + 2));
        let values = [bytes.clone(), codec.compress(&bytes)];
        let [raw, inflating] = values.map(|value| entry(0, codec as u8, None, &value));
        for bytes in [sealed(0, &bytes), raw, inflating, bytes] {
            let entries = set(&bytes[..]).entries().count();
            prop_assert!(set(bytes).unpack(Limits::default()).count() <= entries + 1);
        }
    }
}

fn check_response(api: ApiKey, frame: Bytes) -> Result<(), TestCaseError> {
    match Response::decode(api, &frame) {
        Ok((id, body)) => {
            prop_assert_eq!(Response::decode(api, &response_frame(id, &body))?, (id, body));
        }
        Err(error) => prop_assert!(error.position <= frame.len()),
    }
    Ok(())
}
