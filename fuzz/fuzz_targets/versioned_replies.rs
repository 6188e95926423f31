//! Two bytes pick one of the requests that a client sends and its version, and the rest is the
//! reply. It is refused at a place within it, or read with no byte to spare. The piecewise
//! parser of Fetch must agree with the decoder of whole frames.

#![no_main]

use bytes::Bytes;
use kafka08_protocol::api::*;
use kafka08_protocol::later_api::*;
use kafka08_protocol::{Call, DecodeError, FetchParser, FetchPart};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [request, version, frame @ ..] = data else { return };
    let member =
        GroupMember { metadata: frame.to_vec(), assignment: frame.to_vec(), ..<_>::default() };
    let lengths =
        [member.subscription().map(|it| it.len()), member.partitions().map(|it| it.len())];
    assert!(lengths.into_iter().flatten().all(|len| len <= frame.len()));
    let check = match request {
        0 => check::<ProduceRequest>,
        1 => check::<FetchRequest>,
        2 => check::<OffsetsRequest>,
        3 => check::<DeleteRecordsRequest>,
        4 => check::<MetadataRequest>,
        5 => check::<CreateTopicsRequest>,
        6 => check::<CreatePartitionsRequest>,
        7 => check::<DescribeConfigsRequest>,
        8 => check::<OffsetCommitRequest>,
        9 => check::<OffsetFetchRequest>,
        10 => check::<ConsumerMetadataRequest>,
        11 => check::<DescribeGroupsRequest>,
        12 => check::<ConsumerGroupDescribeRequest>,
        13 => check::<IncrementalAlterConfigsRequest>,
        14 => check::<ApiVersionsRequest>,
        15 => check::<SaslHandshakeRequest>,
        16 => check::<ListGroupsRequest>,
        _ => return,
    };
    check(*version, &Bytes::copy_from_slice(frame));
});

fn check<C: Call>(choice: u8, frame: &Bytes) {
    let version = C::VERSIONS.cycle().nth(choice.into()).unwrap();
    match C::decode_reply(version, frame) {
        Err(error) => assert!(error.position <= frame.len() && !error.field.is_empty()),
        Ok(_) => assert!(C::decode_reply(version, &frame.slice(..frame.len() - 1)).is_err()),
    }
    if C::KEY == FetchRequest::KEY {
        let whole = FetchRequest::decode_reply(version, frame).ok().map(|(_, reply)| {
            Topic::flatten(&reply.topics).map(|(name, part)| (name.into(), part.clone())).collect()
        });
        assert_eq!(piecewise(version, frame).ok(), whole);
    }
}

fn piecewise(version: i16, frame: &Bytes) -> Result<Vec<FetchPart>, DecodeError> {
    let mut parser = FetchParser::new(version, frame.len());
    let mut rest = frame.slice(frame.len().min(4)..);
    let mut parts = Vec::new();
    while let Some(len) = parser.wants()? {
        parts.extend(parser.feed(rest.split_to(len))?);
    }
    Ok(parts)
}
