//! The members and the offsets of groups on the target.

use std::collections::BTreeMap;

use kafka08_client::hook::Action;
use kafka08_client::{Address, TopicPartition};
use kafka08_protocol::ErrorCode;
use kafka08_protocol::newer::api::{
    CommitPartition, ConsumerGroupDescribeRequest, DescribeGroupsRequest, FindCoordinatorRequest,
    OffsetCommitRequest, OffsetFetchRequest,
};

use super::by_topic::{by_topic, item_for};
use super::{Operation, Resource, Target, TargetError};

impl Target {
    /// How many members a group has, under the classic rebalance protocol or that of Kafka 4.
    pub async fn group_member_count(&self, group: &str) -> Result<usize, TargetError> {
        self.check_access(Action::DescribeGroup { group: group.to_owned() }).await?;
        let resource = &Resource::Group(group.to_owned());
        self.with_coordinator(group, |coordinator| async move {
            let request = ConsumerGroupDescribeRequest { group: group.to_owned() };
            match self.0.connections.call(&coordinator, &request).await {
                Ok(reply) => match reply.error {
                    ErrorCode::GROUP_ID_NOT_FOUND | ErrorCode::UNSUPPORTED_VERSION => {}
                    // It has members, and this user may not see a topic of theirs.
                    ErrorCode::TOPIC_AUTHORIZATION_FAILED => return Ok(reply.member_count.max(1)),
                    code => {
                        resource.check(Operation::Describe, code, None)?;
                        return Ok(reply.member_count);
                    }
                },
                Err(TargetError::Unsupported { .. }) => {}
                Err(error) => return Err(error),
            }
            let groups = vec![group.to_owned()];
            let request = DescribeGroupsRequest { groups, include_operations: false };
            let described = self.0.connections.call(&coordinator, &request).await?.groups.pop();
            let described = described.ok_or_else(|| resource.left_out())?;
            resource.check(Operation::Describe, described.error, None)?;
            Ok(described.members.len())
        })
        .await
    }

    /// The offsets that a group has committed for any of `partitions`.
    pub async fn group_offsets(
        &self,
        group: &str,
        partitions: &[TopicPartition],
    ) -> Result<BTreeMap<TopicPartition, i64>, TargetError> {
        self.check_access(Action::DescribeGroup { group: group.to_owned() }).await?;
        let topics = Some(by_topic(partitions.iter().map(|it| (it, it.partition))));
        let request = &OffsetFetchRequest { group: group.to_owned(), topics };
        self.with_coordinator(group, |coordinator| async move {
            let reply = self.0.connections.call(&coordinator, request).await?;
            Resource::Group(group.to_owned()).check(Operation::Describe, reply.error, None)?;
            let mut offsets = BTreeMap::new();
            for partition in partitions {
                let stored = item_for(partition, &reply.topics, |it| it.partition)?;
                check(group, partition, Operation::Describe, stored.error)?;
                offsets.extend((stored.offset >= 0).then(|| (partition.clone(), stored.offset)));
            }
            Ok(offsets)
        })
        .await
    }

    /// Stores offsets for a group, each with its metadata. The broker refuses that while the group has members. After an
    /// error, some of the offsets may be stored.
    pub async fn commit_offsets(
        &self,
        group: &str,
        offsets: &BTreeMap<TopicPartition, (i64, String)>,
    ) -> Result<(), TargetError> {
        for partition in offsets.keys() {
            let (group, topic) = (group.to_owned(), partition.topic.to_string());
            self.check_access(Action::SetOffsets { group, topic }).await?;
        }
        let topics = by_topic(offsets.iter().map(|(to, (offset, metadata))| {
            let (offset, metadata) = (*offset, Some(metadata.clone()));
            (to, CommitPartition { partition: to.partition, offset, leader_epoch: -1, metadata })
        }));
        let request = &OffsetCommitRequest {
            group: group.to_owned(),
            generation: -1,
            retention_time_ms: -1,
            topics,
            ..OffsetCommitRequest::default()
        };
        self.with_coordinator(group, |coordinator| async move {
            let reply = self.0.connections.call(&coordinator, request).await?;
            offsets.keys().try_for_each(|partition| {
                let committed = item_for(partition, &reply.topics, |it| it.partition)?;
                check(group, partition, Operation::Read, committed.error)
            })
        })
        .await
    }

    /// Runs `request` against the group's coordinator, with retries.
    async fn with_coordinator<T, F: Future<Output = Result<T, TargetError>>>(
        &self,
        group: &str,
        request: impl Fn(Address) -> F,
    ) -> Result<T, TargetError> {
        let resource = Resource::Group(group.to_owned());
        let find = FindCoordinatorRequest { key: group.to_owned(), key_type: 0 };
        self.retrying(|| async {
            let found = self.0.connections.call_any(&find).await?;
            resource.check(Operation::Describe, found.error, found.message)?;
            let port = found.port.try_into().map_err(|_| resource.left_out())?;
            request(Address { host: found.host, port }).await
        })
        .await
    }
}

/// Brokers put the errors of a whole group in the place of each partition's.
fn check(
    group: &str,
    partition: &TopicPartition,
    operation: Operation,
    code: ErrorCode,
) -> Result<(), TargetError> {
    let resource = match code {
        ErrorCode::TOPIC_AUTHORIZATION_FAILED | ErrorCode::UNKNOWN_TOPIC_OR_PARTITION => {
            Resource::Partition(partition.clone())
        }
        _ => Resource::Group(group.to_owned()),
    };
    resource.check(operation, code, None)
}
