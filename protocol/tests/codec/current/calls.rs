use std::any::Any;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::messages as kafka;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Message};
use kafka08_protocol::api::*;
use kafka08_protocol::later_api::*;
use kafka08_protocol::{Call, RequestHeader};
use proptest::prelude::*;

use super::fields::Convert;
use crate::fetch_parser::{piecewise, whole};
use crate::strategies::{Random, damage, damaged, seeded};

fn encode<C: Call>(request: &C, version: i16, header: &RequestHeader) -> Bytes {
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
fn check_damage<C: Call>(frame: &Bytes, version: i16, (place, byte): (usize, u8)) {
    let (place, mut changed) = (place % frame.len(), frame.to_vec());
    changed[place] = byte;
    for damaged in [frame.slice(..place), changed.into()] {
        if let Err(error) = C::decode_reply(version, &damaged) {
            assert!(error.position <= damaged.len(), "{error}");
        }
    }
}

/// Only Kafka 0.8 takes a null member id.
fn has_no_null_member(request: &impl Any) -> bool {
    let commit = (request as &dyn Any).downcast_ref::<OffsetCommitRequest>();
    commit.is_none_or(|commit| commit.consumer_id.is_some())
}

/// A value goes through the other codec, and back by the names of its fields. The bytes stay the
/// same only if both codecs give each field the same place.
macro_rules! same_as_kafka {
    ($($test:ident: $key:ident $request:ident $response:ident = $theirs:ident $their_reply:ident;)*) => {proptest! {
        #![proptest_config(seeded(24))]
        $(
            #[test]
            fn $test(
                header in RequestHeader::random(),
                request in $request::random_in(true).prop_filter("Kafka refuses it", has_no_null_member),
                reply in $response::random_in(true),
                damage: (usize, u8),
            ) {
                // That crate lacks the versions that Kafka 4 has dropped.
                for version in $request::VERSIONS.filter(|&it| it >= kafka::$theirs::VERSIONS.min) {
                    let sent = encode(&request, version, &header);
                    let read: kafka::$theirs = as_kafka_reads(sent.clone(), kafka::ApiKey::$key, version, &header);
                    assert_eq!(encode::<$request>(&read.convert(version), version, &header), sent);

                    let write = |reply: $response| as_kafka_writes::<kafka::$their_reply>(reply.convert(version), version);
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
    produce: Produce ProduceRequest ProduceResponse = ProduceRequest ProduceResponse;
    fetch: Fetch FetchRequest FetchResponse = FetchRequest FetchResponse;
    list_offsets: ListOffsets OffsetsRequest OffsetsResponse = ListOffsetsRequest ListOffsetsResponse;
    delete_records: DeleteRecords DeleteRecordsRequest DeleteRecordsResponse = DeleteRecordsRequest DeleteRecordsResponse;
    metadata: Metadata MetadataRequest MetadataResponse = MetadataRequest MetadataResponse;
    create_topics: CreateTopics CreateTopicsRequest CreateTopicsResponse = CreateTopicsRequest CreateTopicsResponse;
    create_partitions: CreatePartitions CreatePartitionsRequest CreatePartitionsResponse = CreatePartitionsRequest CreatePartitionsResponse;
    describe_configs: DescribeConfigs DescribeConfigsRequest DescribeConfigsResponse = DescribeConfigsRequest DescribeConfigsResponse;
    alter_configs: IncrementalAlterConfigs IncrementalAlterConfigsRequest IncrementalAlterConfigsResponse = IncrementalAlterConfigsRequest IncrementalAlterConfigsResponse;
    offset_commit: OffsetCommit OffsetCommitRequest OffsetCommitResponse = OffsetCommitRequest OffsetCommitResponse;
    offset_fetch: OffsetFetch OffsetFetchRequest OffsetFetchResponse = OffsetFetchRequest OffsetFetchResponse;
    find_coordinator: FindCoordinator ConsumerMetadataRequest ConsumerMetadataResponse = FindCoordinatorRequest FindCoordinatorResponse;
    describe_groups: DescribeGroups DescribeGroupsRequest DescribeGroupsResponse = DescribeGroupsRequest DescribeGroupsResponse;
    consumer_group_describe: ConsumerGroupDescribe ConsumerGroupDescribeRequest ConsumerGroupDescribeResponse = ConsumerGroupDescribeRequest ConsumerGroupDescribeResponse;
}

#[test]
fn tagged_fields_that_a_later_broker_adds_are_passed_over() {
    let frame = as_kafka_writes(kafka::CreateTopicsResponse::default().with_throttle_time_ms(5), 5);
    let mut tagged = frame[..4].to_vec();
    tagged.put_slice(&[1, 9, 2, b'a', b'b']);
    tagged.put_slice(&frame[5..]);
    let expected = CreateTopicsResponse { throttle_time_ms: 5, topics: Vec::new() };
    assert_eq!(CreateTopicsRequest::decode_reply(5, &tagged.into()), Ok((7, expected)));
}

#[test]
fn a_count_beyond_the_frame_is_refused_before_anything_is_reserved() {
    let frame = Bytes::from([&[0; 8][..], &i32::MAX.to_be_bytes(), &[0; 40]].concat());
    assert_eq!(CreatePartitionsRequest::decode_reply(1, &frame).unwrap_err().position, 8);
    let flexible = Bytes::from([&[0; 9][..], &[0xff, 0xff, 0xff, 0x7f], &[0; 40]].concat());
    assert_eq!(MetadataRequest::decode_reply(10, &flexible).unwrap_err().position, 9);
}

proptest! {
    #![proptest_config(seeded(128))]

    #[test]
    fn a_fetch_reply_is_read_piecewise_as_it_is_whole(
        reply in FetchResponse::random_in(true),
        damage in damage(),
    ) {
        for version in 4..=*FetchRequest::VERSIONS.end() {
            let frame = as_kafka_writes::<kafka::FetchResponse>(reply.clone().convert(version), version);
            prop_assert_eq!(piecewise(version, &frame)?, whole(version, &frame)?);
            let frame = damaged(&frame, &damage).into();
            prop_assert_eq!(piecewise(version, &frame).ok(), whole(version, &frame).ok());
        }
    }
}
