//! Framing, headers, error codes, and what a decoding error says.

use bytes::BytesMut;
use kafka08_protocol::api::*;
use kafka08_protocol::{
    ApiKey, DecodeErrorKind, ErrorCode, Limits, Request, RequestHeader, Response, frame_len,
    split_frame,
};

use crate::support::{hex, limits, request_frame};

#[test]
fn a_fetch_request_has_kafkas_layout() {
    let partition = FetchPartition { partition: 2, offset: 5, max_bytes: 256, ..<_>::default() };
    let topics = Topic::group([("t", partition)]);
    let request =
        FetchRequest { replica_id: -1, max_wait_ms: 100, min_bytes: 1, topics, ..<_>::default() };
    let header = RequestHeader { correlation_id: 9, client_id: Some("c".into()) };
    let expected = hex("0001 0000 00000009 0001 63  ffffffff 00000064 00000001 \
                        00000001 0001 74 00000001 00000002 0000000000000005 00000100");
    assert_eq!(request_frame(&header, &request.into()), expected);
}

#[test]
fn controlled_shutdown_has_no_client_id() {
    let header = RequestHeader { correlation_id: 9, client_id: Some("c".into()) };
    let request = ControlledShutdownRequest { broker_id: 3 }.into();
    assert_eq!(request_frame(&header, &request), hex("0007 0000 00000009 00000003"));
}

#[test]
fn only_a_produce_without_acks_goes_unanswered() {
    let produce = |acks| Request::from(ProduceRequest { acks, ..<_>::default() });
    assert_eq!([0, 1, -1].map(|acks| produce(acks).expects_response()), [false, true, true]);
    assert!(Request::from(FetchRequest::default()).expects_response());
}

#[test]
fn keys_0_to_10_exist_and_no_others() {
    for code in -1..20 {
        let expected = (0..=10).contains(&code).then_some(code);
        assert_eq!(ApiKey::from_code(code).map(|key| key as i16), expected);
        assert_eq!(Request::exists(code, 0), expected.is_some());
        assert_eq!(Request::exists(code, 1), [8, 9].contains(&code));
    }
}

#[test]
fn a_later_key_or_version_is_named_as_such() {
    for (frame, key, version) in [("0012 0000", 18, 0), ("0001 0001", 1, 1), ("0008 0002", 8, 2)] {
        let error = Request::decode(&hex(frame)).unwrap_err();
        assert_eq!(error.kind, DecodeErrorKind::Unsupported { key, version });
    }
}

#[test]
fn an_error_names_the_field_and_its_position() {
    let cases = [
        ("00", "api_key at byte 0: the frame ends inside this field"),
        ("0003 0000 0000", "correlation_id at byte 4: the frame ends inside this field"),
        ("0003 0000 00000001 0001 ff", "client_id at byte 8: not UTF-8"),
        (
            "0003 0000 00000001 ffff 00000002 0001 61 0005 62",
            "MetadataRequest.topics[1] at byte 17: 5 is more than the 1 bytes left in the frame can hold",
        ),
        (
            "0003 0000 00000001 ffff ffffffff",
            "MetadataRequest.topics at byte 10: -1 is not a valid length",
        ),
        (
            "0003 0000 00000001 ffff 00000000 0000",
            "MetadataRequest at byte 14: 2 bytes follow the last field",
        ),
        (
            "0005 0000 00000001 ffff 00000000 00000000 02 00000000",
            "StopReplicaRequest.delete at byte 18: 2 is neither 0 nor 1",
        ),
        (
            "0000 0000 00000001 ffff 0001 00000000 00000001 0001 74 00000001 00000000 fffffffe",
            "ProduceRequest.topics[0].partitions[0].messages at byte 31: -2 is not a valid length",
        ),
    ];
    for (frame, message) in cases {
        assert_eq!(Request::decode(&hex(frame)).unwrap_err().to_string(), message);
    }
}

#[test]
fn a_count_that_the_frame_cannot_hold_is_refused_before_any_item_is_read() {
    // A broker takes at least ten bytes, so nineteen cannot hold two.
    for claimed in [2, 2_000_000_000] {
        let frame = hex(&format!("00000001 {claimed:08x} {}", "00".repeat(19)));
        let error = Response::decode(ApiKey::Metadata, &frame).unwrap_err();
        assert_eq!((&*error.field, error.position), ("MetadataResponse.brokers", 4));
        assert_eq!(error.kind, DecodeErrorKind::Overrun { claimed, left: 19 });
    }
}

#[test]
fn a_frame_may_be_as_large_as_its_limit_and_no_larger() {
    let limits = limits(|limits| limits.max_frame_bytes = 1000);
    assert_eq!(frame_len(1000_i32.to_be_bytes(), limits), Ok(1000));
    assert_eq!(
        frame_len(1001_i32.to_be_bytes(), limits).unwrap_err().to_string(),
        "frame size at byte 0: 1001 bytes is above the limit max_frame_bytes (1000)"
    );
}

#[test]
fn a_frame_size_below_one_is_refused() {
    for size in [0, -1, i32::MIN] {
        let error = frame_len(size.to_be_bytes(), Limits::default()).unwrap_err();
        assert_eq!(error.kind, DecodeErrorKind::BadLength(size));
    }
}

#[test]
fn frames_are_split_off_as_they_become_whole() {
    let (mut buffer, mut frames) = (BytesMut::new(), Vec::new());
    for byte in hex("00000002 aabb 00000001 cc 000000") {
        buffer.extend([byte]);
        frames.extend(split_frame(&mut buffer, Limits::default()).unwrap());
    }
    assert_eq!(frames, [hex("aabb"), hex("cc")]);
    assert_eq!(buffer, hex("000000"));
}

#[test]
fn a_string_too_long_to_encode_leaves_the_buffer_as_it_was() {
    let request =
        |len| Request::from(MetadataRequest { topics: vec!["a".repeat(len)], ..<_>::default() });
    let mut out = BytesMut::from("before");
    let error = request(32_768).encode(&RequestHeader::default(), &mut out).unwrap_err();
    assert_eq!(error.to_string(), "a string of length 32768 is longer than the protocol allows");
    assert_eq!(out, "before");
    request(32_767).encode(&RequestHeader::default(), &mut out).unwrap();
}

#[test]
fn grouping_by_topic_keeps_the_order_of_first_appearance() {
    let topics = Topic::group([("b", 1), ("a", 2), ("b", 3)]);
    assert_eq!(Topic::flatten(&topics).collect::<Vec<_>>(), [("b", &1), ("b", &3), ("a", &2)]);
}

#[test]
fn every_error_code_of_kafka_0_8_has_a_name() {
    assert!((-1..=20).all(|code| ErrorCode(code).name().is_some()));
    assert_eq!(
        ErrorCode(1).to_string(),
        "error 1 OffsetOutOfRange (the partition does not hold that offset)"
    );
    assert_eq!(ErrorCode(999).to_string(), "error 999");
    assert_eq!(format!("{:?}", [ErrorCode(0), ErrorCode(999)]), "[NoError(0), ErrorCode(999)]");
}

#[test]
fn only_transient_errors_are_retriable() {
    let retriable: Vec<_> = (-1..100).filter(|code| ErrorCode(*code).is_retriable()).collect();
    assert_eq!(
        retriable,
        [2, 3, 5, 6, 7, 8, 9, 13, 14, 15, 16, 19, 20, 41, 56, 72, 74, 75, 78, 89]
    );
    assert!(ErrorCode::NONE.is_ok() && !ErrorCode::UNKNOWN.is_ok());
}
