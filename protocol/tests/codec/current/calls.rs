use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::messages as kafka;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion};
use kafka08_protocol::newer::api::*;
use kafka08_protocol::newer::{ApiVersions, ApiVersionsResponse};
use kafka08_protocol::{ErrorCode, RequestHeader};
use proptest::prelude::*;

use super::fields::Convert;
use crate::strategies::{Random, seeded};

fn encode<C: VersionedCall>(request: &C, version: i16, header: &RequestHeader) -> Bytes {
    let mut out = BytesMut::new();
    request.encode(version, header, &mut out).unwrap();
    out.freeze()
}

/// Decodes our request as a broker would.
fn as_kafka_reads<K: Decodable + HeaderVersion>(
    mut frame: Bytes,
    key: kafka::ApiKey,
    version: i16,
    header: &RequestHeader,
) -> K {
    assert_eq!(frame.get_i32() as usize, frame.len());
    let read = kafka::RequestHeader::decode(&mut frame, K::header_version(version)).unwrap();
    assert_eq!((read.request_api_key, read.request_api_version), (key as i16, version));
    assert_eq!(read.correlation_id, header.correlation_id);
    assert_eq!(read.client_id.as_deref(), header.client_id.as_deref());
    let request = K::decode(&mut frame, version).unwrap();
    assert!(frame.is_empty());
    request
}

fn as_kafka_writes<K: Encodable + HeaderVersion>(reply: K, version: i16) -> Bytes {
    let mut out = BytesMut::new();
    let header = kafka::ResponseHeader::default().with_correlation_id(7);
    header.encode(&mut out, K::header_version(version)).unwrap();
    reply.encode(&mut out, version).unwrap();
    out.freeze()
}

/// A reply that is cut short or has a byte changed is refused at a place within it, or is read.
fn check_damage<C: VersionedCall>(frame: &Bytes, version: i16, (place, byte): (usize, u8)) {
    let (place, mut changed) = (place % frame.len(), frame.to_vec());
    changed[place] = byte;
    for damaged in [frame.slice(..place), changed.into()] {
        if let Err(error) = C::decode_reply(version, &damaged) {
            assert!(error.position <= damaged.len(), "{error}");
        }
    }
}

/// A value goes through the other codec, and back by the names of its fields. The bytes stay the
/// same only if both codecs give each field the same place.
macro_rules! same_as_kafka {
    ($($test:ident: $key:ident $request:ident $response:ident;)*) => {proptest! {
        #![proptest_config(seeded(24))]
        $(
            #[test]
            fn $test(
                header in RequestHeader::random(),
                request in $request::random(),
                reply in $response::random(),
                damage: (usize, u8),
            ) {
                for version in $request::VERSIONS {
                    let sent = encode(&request, version, &header);
                    let read: kafka::$request = as_kafka_reads(sent.clone(), kafka::ApiKey::$key, version, &header);
                    assert_eq!(encode::<$request>(&read.convert(version), version, &header), sent);

                    let write = |reply: $response| as_kafka_writes::<kafka::$response>(reply.convert(version), version);
                    let frame = write(reply.clone());
                    let (correlation_id, read) = $request::decode_reply(version, &frame).unwrap();
                    assert_eq!((correlation_id, write(read)), (7, frame.clone()));

                    assert!($request::decode_reply(version, &frame.slice(..frame.len() - 1)).is_err());
                    check_damage::<$request>(&frame, version, damage);
                }
            }
        )*
    }};
}

same_as_kafka! {
    produce: Produce ProduceRequest ProduceResponse;
    fetch: Fetch FetchRequest FetchResponse;
    list_offsets: ListOffsets ListOffsetsRequest ListOffsetsResponse;
    delete_records: DeleteRecords DeleteRecordsRequest DeleteRecordsResponse;
    metadata: Metadata MetadataRequest MetadataResponse;
    create_topics: CreateTopics CreateTopicsRequest CreateTopicsResponse;
    create_partitions: CreatePartitions CreatePartitionsRequest CreatePartitionsResponse;
    describe_configs: DescribeConfigs DescribeConfigsRequest DescribeConfigsResponse;
    alter_configs: IncrementalAlterConfigs IncrementalAlterConfigsRequest IncrementalAlterConfigsResponse;
    offset_commit: OffsetCommit OffsetCommitRequest OffsetCommitResponse;
    offset_fetch: OffsetFetch OffsetFetchRequest OffsetFetchResponse;
    find_coordinator: FindCoordinator FindCoordinatorRequest FindCoordinatorResponse;
    describe_groups: DescribeGroups DescribeGroupsRequest DescribeGroupsResponse;
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn consumer_group_describe(
        header in RequestHeader::random(),
        group in ".{0,200}",
        error in ErrorCode::random(),
        message in Option::<String>::random(),
        member_count in 0..200_usize,
        damage: (usize, u8),
    ) {
        use kafka::consumer_group_describe_response::{DescribedGroup, Member};
        let request = ConsumerGroupDescribeRequest { group: group.clone() };
        for version in ConsumerGroupDescribeRequest::VERSIONS {
            let (sent, key) = (encode(&request, version, &header), kafka::ApiKey::ConsumerGroupDescribe);
            let read: kafka::ConsumerGroupDescribeRequest = as_kafka_reads(sent, key, version, &header);
            assert_eq!(Convert::<Vec<String>>::convert(read.group_ids, version), [&*group]);

            let described = DescribedGroup::default()
                .with_error_code(error.0)
                .with_error_message(message.clone().convert(version))
                .with_group_id(group.clone().convert(version))
                .with_members(vec![Member::default(); member_count]);
            let reply = kafka::ConsumerGroupDescribeResponse::default().with_groups(vec![described]);
            let frame = as_kafka_writes(reply.with_throttle_time_ms(5), version);
            let expected = Ok((7, ConsumerGroupDescribeResponse { throttle_time_ms: 5, error, member_count }));
            assert_eq!(ConsumerGroupDescribeRequest::decode_reply(version, &frame), expected);

            // A later broker may add tagged fields to the header.
            let mut tagged = frame[..4].to_vec();
            tagged.put_slice(&[1, 9, 2, b'a', b'b']);
            tagged.put_slice(&frame[5..]);
            assert_eq!(ConsumerGroupDescribeRequest::decode_reply(version, &tagged.into()), expected);
            check_damage::<ConsumerGroupDescribeRequest>(&frame, version, damage);
        }
    }
}

#[test]
fn the_newest_version_that_both_sides_have_is_chosen() {
    let chosen = |key, oldest, newest| {
        let apis = vec![ApiVersions { key, oldest, newest }];
        ProduceRequest::choose_version(&ApiVersionsResponse { error: ErrorCode::NONE, apis })
    };
    assert_eq!([chosen(0, 0, 13), chosen(0, 0, 5), chosen(0, 8, 20)], [Some(8), Some(5), Some(8)]);
    assert_eq!([chosen(0, 0, 2), chosen(0, 9, 20), chosen(1, 0, 13)], [None; 3]);
}

#[test]
fn a_count_beyond_the_frame_is_refused_before_anything_is_reserved() {
    let frame = Bytes::from([&[0; 8][..], &i32::MAX.to_be_bytes(), &[0; 40]].concat());
    assert_eq!(CreatePartitionsRequest::decode_reply(1, &frame).unwrap_err().position, 8);
    let flexible = Bytes::from([&[0; 9][..], &[0xff, 0xff, 0xff, 0x7f], &[0; 40]].concat());
    assert_eq!(MetadataRequest::decode_reply(10, &flexible).unwrap_err().position, 9);
}
