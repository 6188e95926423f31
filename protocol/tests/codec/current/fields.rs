//! Which of our fields is which of Kafka's. Requests convert to ours, and responses to theirs.

use bytes::Bytes;
use kafka_protocol::messages as kafka;
use kafka_protocol::protocol::StrBytes;
use kafka08_protocol::api::*;
use kafka08_protocol::later_api::*;
use kafka08_protocol::{ErrorCode, MessageSet};

pub(super) trait Convert<T> {
    fn convert(self, version: i16) -> T;
}

macro_rules! values {
    ($($from:ty => $to:ty: $convert:expr,)*) => {$(
        impl Convert<$to> for $from {
            fn convert(self, _: i16) -> $to {
                let convert: fn($from) -> $to = $convert;
                convert(self)
            }
        }
    )*};
}

values! {
    bool => bool: |it| it,
    i8 => i8: |it| it,
    i16 => i16: |it| it,
    i32 => i32: |it| it,
    i64 => i64: |it| it,
    Vec<u8> => Bytes: Bytes::from,
    i32 => Option<i32>: |it| (it != -1).then_some(it),
    i64 => Option<i64>: |it| (it != -1).then_some(it),
    Option<i32> => i32: |it| it.unwrap_or(-1),
    Option<i64> => i64: |it| it.unwrap_or(-1),
    Option<i32> => kafka::BrokerId: |it| kafka::BrokerId(it.unwrap_or(-1)),
    StrBytes => Option<String>: |it| Some(it.to_string()),
    i8 => bool: |level| level == 1,
    Option<Bytes> => MessageSet: |it| it.unwrap().into(),
    StrBytes => String: |it| it.to_string(),
    kafka::BrokerId => i32: |it| it.0,
    kafka::GroupId => String: |it| it.to_string(),
    kafka::TopicName => String: |it| it.to_string(),
    kafka::TransactionalId => String: |it| it.to_string(),
    kafka::create_partitions_request::CreatePartitionsAssignment => Vec<i32>: |it| it.broker_ids.convert(0),
    MessageSet => Option<Bytes>: |it| Some(it.as_bytes().to_vec().into()),
    ErrorCode => i16: |it| it.0,
    String => StrBytes: StrBytes::from,
    String => kafka::GroupId: |it| kafka::GroupId(it.into()),
    String => kafka::TopicName: |it| kafka::TopicName(it.into()),
    String => Option<kafka::TopicName>: |it| Some(it.convert(0)),
    i32 => kafka::BrokerId: kafka::BrokerId,
    i64 => kafka::ProducerId: kafka::ProducerId,
}

impl<A: Convert<B>, B> Convert<Vec<B>> for Vec<A> {
    fn convert(self, version: i16) -> Vec<B> {
        self.into_iter().map(|item| item.convert(version)).collect()
    }
}

impl Convert<Vec<Topic<i32>>>
    for Option<Vec<kafka::offset_fetch_request::OffsetFetchRequestTopic>>
{
    fn convert(self, version: i16) -> Vec<Topic<i32>> {
        self.unwrap().convert(version)
    }
}

impl<A: Convert<B>, B> Convert<Option<B>> for Option<A> {
    fn convert(self, version: i16) -> Option<B> {
        self.map(|item| item.convert(version))
    }
}

/// Each field is ours, and then Kafka's. In a response, `[N..]` gives the versions of a field that
/// `kafka-protocol` refuses to leave out by itself.
macro_rules! fields {
    (requests $($ours:ident $(<$item:ty>)? = $theirs:path { $($field:ident $their:ident),+ })*) => {$(
        impl Convert<$ours $(<$item>)?> for $theirs {
            #[allow(clippy::needless_update, reason = "some have a field that only old versions use")]
            fn convert(self, version: i16) -> $ours $(<$item>)? {
                $ours { $($field: self.$their.convert(version),)+ ..Default::default() }
            }
        }
    )*};
    (responses $($ours:ty = $theirs:path { $($field:ident $their:ident $([$versions:expr])?),+ })*) => {$(
        impl Convert<$theirs> for $ours {
            fn convert(self, version: i16) -> $theirs {
                let mut theirs = <$theirs>::default();
                $(if true $(&& ($versions).contains(&version))? {
                    theirs.$their = self.$field.convert(version);
                })+
                theirs
            }
        }
    )*};
}

fields! { requests
    ProduceRequest = kafka::ProduceRequest {
        transactional_id transactional_id, acks acks, timeout_ms timeout_ms, topics topic_data
    }
    Topic<ProducePartition> = kafka::produce_request::TopicProduceData { name name, partitions partition_data }
    ProducePartition = kafka::produce_request::PartitionProduceData { partition index, messages records }

    FetchRequest = kafka::FetchRequest {
        replica_id replica_id, max_wait_ms max_wait_ms, min_bytes min_bytes, max_bytes max_bytes,
        read_committed isolation_level, session_id session_id, session_epoch session_epoch,
        topics topics, forgotten forgotten_topics_data
    }
    Topic<FetchPartition> = kafka::fetch_request::FetchTopic { name topic, partitions partitions }
    Topic<i32> = kafka::fetch_request::ForgottenTopic { name topic, partitions partitions }
    FetchPartition = kafka::fetch_request::FetchPartition {
        partition partition, current_leader_epoch current_leader_epoch, offset fetch_offset,
        log_start_offset log_start_offset, max_bytes partition_max_bytes
    }

    OffsetsRequest = kafka::ListOffsetsRequest {
        replica_id replica_id, read_committed isolation_level, topics topics
    }
    Topic<OffsetsQuery> = kafka::list_offsets_request::ListOffsetsTopic { name name, partitions partitions }
    OffsetsQuery = kafka::list_offsets_request::ListOffsetsPartition {
        partition partition_index, current_leader_epoch current_leader_epoch, time timestamp
    }

    DeleteRecordsRequest = kafka::DeleteRecordsRequest { topics topics, timeout_ms timeout_ms }
    Topic<DeleteRecordsPartition> = kafka::delete_records_request::DeleteRecordsTopic { name name, partitions partitions }
    DeleteRecordsPartition = kafka::delete_records_request::DeleteRecordsPartition { partition partition_index, offset offset }

    CreateTopicsRequest = kafka::CreateTopicsRequest { topics topics, timeout_ms timeout_ms, validate_only validate_only }
    CreatableTopic = kafka::create_topics_request::CreatableTopic {
        name name, partitions num_partitions, replication_factor replication_factor,
        assignments assignments, config configs
    }
    ReplicaAssignment = kafka::create_topics_request::CreatableReplicaAssignment { partition partition_index, brokers broker_ids }
    TopicSetting = kafka::create_topics_request::CreatableTopicConfig { name name, value value }

    CreatePartitionsRequest = kafka::CreatePartitionsRequest { topics topics, timeout_ms timeout_ms, validate_only validate_only }
    GrownTopic = kafka::create_partitions_request::CreatePartitionsTopic { name name, partitions count, assignments assignments }

    IncrementalAlterConfigsRequest = kafka::IncrementalAlterConfigsRequest { resources resources, validate_only validate_only }
    ConfigChanges = kafka::incremental_alter_configs_request::AlterConfigsResource {
        resource_type resource_type, name resource_name, changes configs
    }
    ConfigChange = kafka::incremental_alter_configs_request::AlterableConfig {
        name name, operation config_operation, value value
    }

    DescribeConfigsRequest = kafka::DescribeConfigsRequest { resources resources, include_synonyms include_synonyms }
    ConfigQuery = kafka::describe_configs_request::DescribeConfigsResource {
        resource_type resource_type, name resource_name, keys configuration_keys
    }

    OffsetCommitRequest = kafka::OffsetCommitRequest {
        group group_id, generation generation_id_or_member_epoch, consumer_id member_id,
        instance_id group_instance_id, retention_time_ms retention_time_ms, topics topics
    }
    Topic<CommitPartition> = kafka::offset_commit_request::OffsetCommitRequestTopic { name name, partitions partitions }
    CommitPartition = kafka::offset_commit_request::OffsetCommitRequestPartition {
        partition partition_index, offset committed_offset, leader_epoch committed_leader_epoch,
        metadata committed_metadata
    }

    OffsetFetchRequest = kafka::OffsetFetchRequest { group group_id, topics topics }
    Topic<i32> = kafka::offset_fetch_request::OffsetFetchRequestTopic { name name, partitions partition_indexes }

    ConsumerMetadataRequest = kafka::FindCoordinatorRequest { group key, key_type key_type }

    ConsumerGroupDescribeRequest = kafka::ConsumerGroupDescribeRequest {
        groups group_ids, include_operations include_authorized_operations
    }
    DescribeGroupsRequest = kafka::DescribeGroupsRequest { groups groups, include_operations include_authorized_operations }
}

fields! { responses
    ProduceResponse = kafka::ProduceResponse { topics responses, throttle_time_ms throttle_time_ms }
    Topic<ProducedPartition> = kafka::produce_response::TopicProduceResponse { name name, partitions partition_responses }
    ProducedPartition = kafka::produce_response::PartitionProduceResponse {
        partition index, error error_code, offset base_offset,
        log_append_time_ms log_append_time_ms, log_start_offset log_start_offset,
        record_errors record_errors, message error_message
    }
    RecordError = kafka::produce_response::BatchIndexAndErrorMessage { index batch_index, message batch_index_error_message }

    FetchResponse = kafka::FetchResponse {
        throttle_time_ms throttle_time_ms, error error_code, session_id session_id [7..], topics responses
    }
    Topic<FetchedPartition> = kafka::fetch_response::FetchableTopicResponse { name topic, partitions partitions }
    FetchedPartition = kafka::fetch_response::PartitionData {
        partition partition_index, error error_code, high_watermark high_watermark,
        last_stable_offset last_stable_offset, log_start_offset log_start_offset,
        aborted aborted_transactions, messages records
    }
    AbortedTransaction = kafka::fetch_response::AbortedTransaction { producer_id producer_id, first_offset first_offset }

    OffsetsResponse = kafka::ListOffsetsResponse { throttle_time_ms throttle_time_ms, topics topics }
    Topic<PartitionOffsets> = kafka::list_offsets_response::ListOffsetsTopicResponse { name name, partitions partitions }
    PartitionOffsets = kafka::list_offsets_response::ListOffsetsPartitionResponse {
        partition partition_index, error error_code, timestamp timestamp, offset offset,
        leader_epoch leader_epoch [4..]
    }

    DeleteRecordsResponse = kafka::DeleteRecordsResponse { throttle_time_ms throttle_time_ms, topics topics }
    Topic<DeletedRecords> = kafka::delete_records_response::DeleteRecordsTopicResult { name name, partitions partitions }
    DeletedRecords = kafka::delete_records_response::DeleteRecordsPartitionResult {
        partition partition_index, low_watermark low_watermark, error error_code
    }

    MetadataResponse = kafka::MetadataResponse {
        throttle_time_ms throttle_time_ms, brokers brokers, cluster_id cluster_id,
        controller controller_id, topics topics, cluster_operations cluster_authorized_operations [8..=10]
    }
    Broker = kafka::metadata_response::MetadataResponseBroker { id node_id, host host, port port, rack rack }
    PartitionMetadata = kafka::metadata_response::MetadataResponsePartition {
        error error_code, partition partition_index, leader leader_id, leader_epoch leader_epoch,
        replicas replica_nodes, isr isr_nodes, offline_replicas offline_replicas
    }

    CreateTopicsResponse = kafka::CreateTopicsResponse { throttle_time_ms throttle_time_ms, topics topics }
    CreatedTopic = kafka::create_topics_response::CreatableTopicResult {
        name name, error error_code, message error_message, partitions num_partitions,
        replication_factor replication_factor, config configs
    }
    CreatedSetting = kafka::create_topics_response::CreatableTopicConfigs {
        name name, value value, is_read_only read_only, source config_source, is_sensitive is_sensitive
    }

    IncrementalAlterConfigsResponse = kafka::IncrementalAlterConfigsResponse {
        throttle_time_ms throttle_time_ms, resources responses
    }
    ChangedConfig = kafka::incremental_alter_configs_response::AlterConfigsResourceResponse {
        error error_code, message error_message, resource_type resource_type, name resource_name
    }

    CreatePartitionsResponse = kafka::CreatePartitionsResponse { throttle_time_ms throttle_time_ms, topics results }
    TopicOutcome = kafka::create_partitions_response::CreatePartitionsTopicResult { name name, error error_code, message error_message }

    DescribeConfigsResponse = kafka::DescribeConfigsResponse { throttle_time_ms throttle_time_ms, resources results }
    DescribedConfig = kafka::describe_configs_response::DescribeConfigsResult {
        error error_code, message error_message, resource_type resource_type, name resource_name,
        entries configs
    }
    ConfigEntry = kafka::describe_configs_response::DescribeConfigsResourceResult {
        name name, value value, is_read_only read_only, source config_source,
        is_sensitive is_sensitive, synonyms synonyms
    }
    ConfigSynonym = kafka::describe_configs_response::DescribeConfigsSynonym { name name, value value, source source }

    OffsetCommitResponse = kafka::OffsetCommitResponse { throttle_time_ms throttle_time_ms, topics topics }
    Topic<CommittedPartition> = kafka::offset_commit_response::OffsetCommitResponseTopic { name name, partitions partitions }
    CommittedPartition = kafka::offset_commit_response::OffsetCommitResponsePartition { partition partition_index, error error_code }

    OffsetFetchResponse = kafka::OffsetFetchResponse { throttle_time_ms throttle_time_ms, topics topics, error error_code }
    Topic<StoredOffset> = kafka::offset_fetch_response::OffsetFetchResponseTopic { name name, partitions partitions }
    StoredOffset = kafka::offset_fetch_response::OffsetFetchResponsePartition {
        partition partition_index, offset committed_offset, leader_epoch committed_leader_epoch,
        metadata metadata, error error_code
    }

    DescribeGroupsResponse = kafka::DescribeGroupsResponse { throttle_time_ms throttle_time_ms, groups groups }
    DescribedGroup = kafka::describe_groups_response::DescribedGroup {
        error error_code, name group_id, state group_state, protocol_type protocol_type,
        protocol protocol_data, members members, operations authorized_operations [3..]
    }
    GroupMember = kafka::describe_groups_response::DescribedGroupMember {
        member_id member_id, instance_id group_instance_id, client_id client_id,
        client_host client_host, metadata member_metadata, assignment member_assignment
    }

    ConsumerGroupDescribeResponse = kafka::ConsumerGroupDescribeResponse { throttle_time_ms throttle_time_ms, groups groups }
    ConsumerGroup = kafka::consumer_group_describe_response::DescribedGroup {
        error error_code, message error_message, name group_id, state group_state, epoch group_epoch,
        assignment_epoch assignment_epoch, assignor assignor_name, members members,
        operations authorized_operations
    }
    ConsumerGroupMember = kafka::consumer_group_describe_response::Member {
        member_id member_id, instance_id instance_id, rack rack_id, epoch member_epoch,
        client_id client_id, client_host client_host, topics subscribed_topic_names,
        pattern subscribed_topic_regex, assignment assignment, target_assignment target_assignment,
        member_type member_type
    }
    Assignment = kafka::consumer_group_describe_response::Assignment { topics topic_partitions }
}

impl Convert<MetadataRequest> for kafka::MetadataRequest {
    fn convert(self, _: i16) -> MetadataRequest {
        MetadataRequest {
            empty_means_none: self.topics.is_some(),
            topics: self
                .topics
                .into_iter()
                .flatten()
                .map(|it| it.name.unwrap().to_string())
                .collect(),
            allow_auto_topic_creation: self.allow_auto_topic_creation,
            include_topic_operations: self.include_topic_authorized_operations,
        }
    }
}

impl Convert<kafka::FindCoordinatorResponse> for ConsumerMetadataResponse {
    fn convert(self, version: i16) -> kafka::FindCoordinatorResponse {
        kafka::FindCoordinatorResponse::default()
            .with_throttle_time_ms(self.throttle_time_ms)
            .with_error_code(self.error.0)
            .with_error_message(self.message.convert(version))
            .with_node_id(self.coordinator.id.into())
            .with_host(self.coordinator.host.into())
            .with_port(self.coordinator.port)
    }
}

impl Convert<kafka::consumer_group_describe_response::TopicPartitions> for AssignedTopic {
    fn convert(self, version: i16) -> kafka::consumer_group_describe_response::TopicPartitions {
        kafka::consumer_group_describe_response::TopicPartitions::default()
            .with_topic_id(format!("{:032x}", self.id).parse().unwrap())
            .with_topic_name(self.name.convert(version))
            .with_partitions(self.partitions)
    }
}

/// Its id has a type that `kafka-protocol` does not export.
impl Convert<kafka::metadata_response::MetadataResponseTopic> for TopicMetadata {
    fn convert(self, version: i16) -> kafka::metadata_response::MetadataResponseTopic {
        kafka::metadata_response::MetadataResponseTopic::default()
            .with_error_code(self.error.0)
            .with_name(self.name.convert(version))
            .with_topic_id(format!("{:032x}", self.id).parse().unwrap())
            .with_is_internal(self.is_internal)
            .with_partitions(self.partitions.convert(version))
            .with_topic_authorized_operations(if version >= 8 { self.operations } else { i32::MIN })
    }
}
