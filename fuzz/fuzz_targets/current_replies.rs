//! Two bytes pick one of the requests to a current broker and its version, and the rest is the
//! reply. It is refused at a place within it, or read with no byte to spare.

#![no_main]

use bytes::Bytes;
use kafka08_protocol::newer::api::*;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [request, version, frame @ ..] = data else { return };
    let check = match request {
        0 => check::<ProduceRequest>,
        1 => check::<FetchRequest>,
        2 => check::<ListOffsetsRequest>,
        3 => check::<DeleteRecordsRequest>,
        4 => check::<MetadataRequest>,
        5 => check::<CreateTopicsRequest>,
        6 => check::<CreatePartitionsRequest>,
        7 => check::<DescribeConfigsRequest>,
        8 => check::<OffsetCommitRequest>,
        9 => check::<OffsetFetchRequest>,
        10 => check::<FindCoordinatorRequest>,
        11 => check::<DescribeGroupsRequest>,
        12 => check::<ConsumerGroupDescribeRequest>,
        13 => check::<IncrementalAlterConfigsRequest>,
        _ => return,
    };
    check(*version, &Bytes::copy_from_slice(frame));
});

fn check<C: VersionedCall>(choice: u8, frame: &Bytes) {
    let version = C::VERSIONS.cycle().nth(choice.into()).unwrap();
    match C::decode_reply(version, frame) {
        Err(error) => assert!(error.position <= frame.len() && !error.field.is_empty()),
        // Only the start of this reply is read.
        Ok(_) if C::KEY == ConsumerGroupDescribeRequest::KEY => {}
        Ok(_) => assert!(C::decode_reply(version, &frame.slice(..frame.len() - 1)).is_err()),
    }
}
