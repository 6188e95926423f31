//! Random values of every type on the wire, and random damage.

use kafka08_protocol::api::*;
use kafka08_protocol::later_api::*;
use kafka08_protocol::{
    ApiKey, Codec, ErrorCode, MessageSet, MessageSetBuilder, Request, RequestHeader, Response,
};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::strategy::Union;
use proptest::test_runner::RngSeed;

use crate::support::Record;

pub(crate) fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(8),
        failure_persistence: None,
        ..<_>::default()
    }
}

pub(crate) trait Random: Sized + std::fmt::Debug + 'static {
    /// Unless `is_later`, the fields that releases after 0.8 added have their defaults.
    fn random_in(is_later: bool) -> BoxedStrategy<Self>;

    fn random() -> BoxedStrategy<Self> {
        Self::random_in(false)
    }
}

macro_rules! leaves {
    ($($type:ty => $strategy:expr,)*) => {$(
        impl Random for $type {
            fn random_in(_: bool) -> BoxedStrategy<Self> {
                $strategy.boxed()
            }
        }
    )*};
}

leaves! {
    bool => any::<bool>(),
    u8 => any::<u8>(),
    i8 => any::<i8>(),
    i16 => any::<i16>(),
    i32 => any::<i32>(),
    i64 => any::<i64>(),
    u128 => any::<u128>(),
    String => vec(any::<char>(), 0..6).prop_map(String::from_iter),
    ErrorCode => any::<i16>().prop_map(ErrorCode),
    MessageSet => vec(any::<u8>(), 0..40).prop_map(MessageSet::from),
}

impl<T: Random> Random for Option<T> {
    fn random_in(is_later: bool) -> BoxedStrategy<Self> {
        proptest::option::of(T::random_in(is_later)).boxed()
    }
}

impl<T: Random> Random for Vec<T> {
    fn random_in(is_later: bool) -> BoxedStrategy<Self> {
        vec(T::random_in(is_later), 0..4).boxed()
    }
}

impl<P: Random> Random for Topic<P> {
    fn random_in(is_later: bool) -> BoxedStrategy<Self> {
        (String::random(), Vec::random_in(is_later))
            .prop_map(|(name, partitions)| Self { name, partitions })
            .boxed()
    }
}

/// The fields after `|` are those that later releases added.
macro_rules! structures {
    ($($name:ident: $($field:ident)+ $(| $($later:ident)+)?;)*) => {$(
        impl Random for $name {
            fn random_in(is_later: bool) -> BoxedStrategy<Self> {
                $(let $field = Random::random_in(is_later);)+
                $($(let $later = match is_later {
                    true => Random::random_in(true),
                    false => Just(Default::default()).boxed(),
                };)+)?
                ($($field,)+ $($($later,)+)?)
                    .prop_map(|($($field,)+ $($($later,)+)?)| Self { $($field,)+ $($($later,)+)? })
                    .boxed()
            }
        }
    )*};
}

structures! {
    RequestHeader: correlation_id client_id;
    DescribeConfigsRequest: resources include_synonyms;
    ConfigQuery: resource_type name keys;
    DescribeConfigsResponse: throttle_time_ms resources;
    DescribedConfig: error message resource_type name entries;
    ConfigEntry: name value is_read_only source is_sensitive synonyms;
    IncrementalAlterConfigsRequest: resources validate_only;
    ConfigChanges: resource_type name changes;
    ConfigChange: name operation value;
    IncrementalAlterConfigsResponse: throttle_time_ms resources;
    ChangedConfig: error message resource_type name;
    ConfigSynonym: name value source;
    LeaderAndIsrRequest: controller_id controller_epoch partitions leaders;
    PartitionState: topic partition controller_epoch leader leader_epoch isr zk_version replicas;
    LeaderAndIsrResponse: error partitions;
    ReplicaOutcome: topic partition error;
    StopReplicaRequest: controller_id controller_epoch delete partitions;
    Replica: topic partition;
    StopReplicaResponse: error partitions;
    UpdateMetadataRequest: controller_id controller_epoch partitions brokers;
    UpdateMetadataResponse: error;
    ControlledShutdownRequest: broker_id;
    ControlledShutdownResponse: error remaining;
    DeleteRecordsRequest: topics timeout_ms;
    DeleteRecordsPartition: partition offset;
    DeleteRecordsResponse: throttle_time_ms topics;
    DeletedRecords: partition low_watermark error;
    FetchRequest: replica_id max_wait_ms min_bytes topics | max_bytes read_committed session_id session_epoch forgotten;
    FetchPartition: partition offset max_bytes | current_leader_epoch log_start_offset;
    FetchResponse: topics | throttle_time_ms error session_id;
    FetchedPartition: partition error high_watermark messages | last_stable_offset log_start_offset aborted;
    AbortedTransaction: producer_id first_offset;
    DescribeGroupsRequest: groups | include_operations;
    DescribeGroupsResponse: groups | throttle_time_ms;
    DescribedGroup: error name state protocol_type protocol members | operations;
    GroupMember: member_id client_id client_host metadata assignment | instance_id;
    ConsumerGroupDescribeRequest: groups include_operations;
    ConsumerGroupDescribeResponse: throttle_time_ms groups;
    ConsumerGroup: error message name state epoch assignment_epoch assignor members operations;
    ConsumerGroupMember: member_id instance_id rack epoch client_id client_host topics pattern assignment target_assignment | member_type;
    Assignment: topics;
    AssignedTopic: id name partitions;
    MetadataResponse: brokers topics | throttle_time_ms cluster_id controller cluster_operations;
    TopicMetadata: error name partitions | id is_internal operations;
    PartitionMetadata: error partition leader replicas isr | leader_epoch offline_replicas;
    Broker: id host port | rack;
    OffsetCommitRequestV0: group topics;
    CommitPartitionV0: partition offset metadata;
    OffsetCommitRequest: group generation consumer_id topics | instance_id retention_time_ms;
    CommitPartition: partition offset timestamp metadata | leader_epoch;
    OffsetCommitResponse: topics | throttle_time_ms;
    CommittedPartition: partition error;
    OffsetFetchRequestV0: group topics;
    OffsetFetchRequest: group topics;
    OffsetFetchResponse: topics | throttle_time_ms error;
    StoredOffset: partition offset metadata error | leader_epoch;
    ConsumerMetadataRequest: group | key_type;
    ConsumerMetadataResponse: error coordinator | throttle_time_ms message;
    OffsetsRequest: replica_id topics | read_committed;
    OffsetsQuery: partition time max_offsets | current_leader_epoch;
    OffsetsResponse: topics | throttle_time_ms;
    PartitionOffsets: partition error offsets | timestamp offset leader_epoch;
    ProduceRequest: acks timeout_ms topics | transactional_id;
    ProducePartition: partition messages;
    ProduceResponse: topics | throttle_time_ms;
    ProducedPartition: partition error offset | log_append_time_ms log_start_offset record_errors message;
    RecordError: index message;
    CreateTopicsRequest: topics timeout_ms validate_only;
    CreatableTopic: name partitions replication_factor assignments config;
    ReplicaAssignment: partition brokers;
    TopicSetting: name value;
    CreateTopicsResponse: throttle_time_ms topics;
    CreatedTopic: name error message partitions replication_factor config;
    CreatedSetting: name value is_read_only source is_sensitive;
    TopicOutcome: name error message;
    CreatePartitionsRequest: topics timeout_ms validate_only;
    GrownTopic: name partitions assignments;
    CreatePartitionsResponse: throttle_time_ms topics;
    MetadataRequest: topics | empty_means_none allow_auto_topic_creation include_topic_operations;
}

pub(crate) fn request() -> impl Strategy<Value = Request> {
    macro_rules! any_of {
        ($($variant:ident)+) => {
            Union::new([$(Random::random().prop_map(Request::$variant).boxed()),+])
        };
    }
    any_of! {
        Produce Fetch Offsets Metadata LeaderAndIsr StopReplica UpdateMetadata ControlledShutdown
        OffsetCommitV0 OffsetCommitV1 OffsetFetchV0 OffsetFetchV1 ConsumerMetadata
    }
}

pub(crate) fn response() -> impl Strategy<Value = (ApiKey, Response)> {
    macro_rules! any_of {
        ($($api:ident)+) => {
            Union::new([$(
                Random::random().prop_map(|body| (ApiKey::$api, Response::$api(body))).boxed()
            ),+])
        };
    }
    any_of! {
        Produce Fetch Offsets Metadata LeaderAndIsr StopReplica UpdateMetadata ControlledShutdown
        OffsetCommit OffsetFetch ConsumerMetadata
    }
}

pub(crate) fn codec() -> impl Strategy<Value = Codec> {
    select(&Codec::ALL[..])
}

/// A log of batches in mixed codecs with gaps between offsets, and the records in it.
pub(crate) fn log() -> impl Strategy<Value = (Vec<u8>, Vec<Record>)> {
    let field = || proptest::option::of(vec(0..4_u8, 0..30));
    let batch = (codec(), vec((1..4_i64, field(), field()), 0..6));
    vec(batch, 0..5).prop_map(|batches| {
        let (mut bytes, mut records, mut offset) = (Vec::new(), Vec::new(), -1);
        for (codec, batch) in batches {
            let mut builder = MessageSetBuilder::new();
            for (step, key, value) in batch {
                offset += step;
                builder.push(offset, key.as_deref(), value.as_deref()).unwrap();
                records.push(Record { offset, key, value });
            }
            bytes.extend_from_slice(builder.finish(codec).unwrap().as_bytes());
        }
        (bytes, records)
    })
}

#[derive(Clone, Debug)]
pub(crate) enum Damage {
    Overwrite(Index, u8),
    Insert(Index, u8),
    Cut(Index),
}

pub(crate) fn damage() -> impl Strategy<Value = Vec<Damage>> {
    let byte = || prop_oneof![any::<u8>(), select(&[0, 1, 0x7f, 0x80, 0xff][..])];
    let one = prop_oneof![
        4 => (any::<Index>(), byte()).prop_map(|(at, byte)| Damage::Overwrite(at, byte)),
        1 => (any::<Index>(), byte()).prop_map(|(at, byte)| Damage::Insert(at, byte)),
        1 => any::<Index>().prop_map(Damage::Cut),
    ];
    vec(one, 1..3)
}

pub(crate) fn damaged(bytes: &[u8], damage: &[Damage]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for damage in damage {
        match (damage, bytes.len()) {
            (Damage::Insert(at, byte), len) => bytes.insert(at.index(len + 1), *byte),
            (_, 0) => {}
            (Damage::Overwrite(at, byte), len) => bytes[at.index(len)] = *byte,
            (Damage::Cut(at), len) => bytes.truncate(at.index(len)),
        }
    }
    bytes
}
