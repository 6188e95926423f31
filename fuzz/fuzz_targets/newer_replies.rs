//! The replies of brokers after Kafka 0.8 are refused at a place within them, and the headers of
//! record batches are possible ones.

#![no_main]

use bytes::Bytes;
use kafka08_protocol::api::Topic;
use kafka08_protocol::newer::{
    ApiVersionsResponse, FetchRequestV4, Negotiation, SaslHandshakeRequest,
};
use kafka08_protocol::{Call, DecodeError, batch_headers};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let frame = Bytes::copy_from_slice(data);
    let check =
        |error: DecodeError| assert!(error.position <= data.len() && !error.field.is_empty());
    match ApiVersionsResponse::decode(&frame) {
        Ok(reply) => assert_eq!(6 + 6 * reply.apis.len(), data.len()),
        Err(error) => check(error),
    }
    if let Err(error) = SaslHandshakeRequest::decode_reply(&frame) {
        check(error);
    }
    match FetchRequestV4::decode_reply(&frame) {
        Ok((_, reply)) => {
            Topic::flatten(&reply.topics)
                .for_each(|(_, part)| check_headers(part.batches.as_bytes()));
        }
        Err(error) => check(error),
    }
    check_headers(data);
});

fn check_headers(log: &[u8]) {
    let mut position = 0;
    for header in batch_headers(log) {
        assert!(position < log.len() && header.len > 12);
        let offset_count = header.offsets.end - header.offsets.start;
        assert!(header.offsets.start >= 0 && offset_count >= i64::from(header.record_count).max(1));
        assert!(!header.is_control || offset_count == 1);
        position += header.len;
    }
}
