//! The piecewise parser against the decoder of whole frames.

use bytes::Bytes;
use kafka08_protocol::api::{FetchRequest, FetchResponse, Topic};
use kafka08_protocol::{Call, DecodeError, DecodeErrorKind, FetchParser, FetchPart, Response};
use proptest::prelude::*;

use crate::strategies::{Random, damage, damaged, seeded};
use crate::support::{hex, response_frame};

proptest! {
    #![proptest_config(seeded(1024))]

    #[test]
    fn both_read_a_sound_reply_alike(reply in FetchResponse::random()) {
        let frame = response_frame(7, &Response::Fetch(reply));
        prop_assert_eq!(piecewise(0, &frame)?, whole(0, &frame)?);
    }

    #[test]
    fn both_refuse_the_same_damaged_replies(reply in FetchResponse::random(), damage in damage()) {
        let frame = damaged(&response_frame(7, &Response::Fetch(reply)), &damage).into();
        prop_assert_eq!(piecewise(0, &frame).ok(), whole(0, &frame).ok());
    }
}

#[test]
fn a_set_longer_than_its_frame_is_refused_before_it_is_asked_for() {
    let frame = hex("00000007 00000001 0001 74 00000001 00000000 0000 0000000000000000 7fffffff");
    let error = piecewise(0, &frame).unwrap_err();
    assert_eq!(error.field, "FetchResponse.topics[].partitions[].messages");
    assert_eq!(error.position, 33);
    assert_eq!(error.kind, DecodeErrorKind::Overrun { claimed: 0x7fff_ffff, left: 0 });
}

#[test]
fn a_count_that_the_frame_cannot_hold_is_refused_before_any_partition_is_given_out() {
    let partition = "00000000 0000 0000000000000000 00000000";
    for counts in ["77359400 0001 74 00000001", "00000001 0001 74 77359400"] {
        let frame = hex(&format!("00000007 {counts} {partition}"));
        let (piecewise, whole) = (piecewise(0, &frame).unwrap_err(), whole(0, &frame).unwrap_err());
        assert_eq!((piecewise.position, piecewise.kind), (whole.position, whole.kind));
    }
}

#[test]
fn bytes_fed_after_the_end_are_refused() {
    let mut parser = FetchParser::new(0, 8);
    parser.feed(hex("00000000")).unwrap();
    assert_eq!(parser.wants(), Ok(None));
    assert_eq!(parser.feed(hex("00")).unwrap_err().kind, DecodeErrorKind::Surplus(1));
}

pub(crate) fn whole(version: i16, frame: &Bytes) -> Result<Vec<FetchPart>, DecodeError> {
    let (_, reply) = FetchRequest::decode_reply(version, frame)?;
    Ok(Topic::flatten(&reply.topics).map(|(topic, part)| (topic.into(), part.clone())).collect())
}

pub(crate) fn piecewise(version: i16, frame: &Bytes) -> Result<Vec<FetchPart>, DecodeError> {
    let mut parser = FetchParser::new(version, frame.len());
    let mut rest = frame.slice(frame.len().min(4)..);
    let mut parts = Vec::new();
    while let Some(len) = parser.wants()? {
        parts.extend(parser.feed(rest.split_to(len))?);
    }
    Ok(parts)
}
