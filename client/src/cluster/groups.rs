//! What a group's coordinator keeps: the offsets in Kafka, and the members that it coordinates.
//!
//! The methods that are named `try_` make no retry, and do not ask the hook.

use std::collections::BTreeMap;

use kafka08_protocol::ErrorCode;
use kafka08_protocol::api::{
    CommitPartition, ConsumerMetadataRequest, OffsetCommitRequest, OffsetFetchRequest,
};
use kafka08_protocol::later_api::{ConsumerGroupDescribeRequest, DescribeGroupsRequest};

use super::Cluster;
use crate::hook::Action;
use crate::resource::by_partition;
use crate::{Address, Error, Operation, Resource, TopicPartition};

/// What a group has committed for one partition.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Committed {
    /// The next offset to read.
    pub offset: i64,
    /// The text that is stored with it.
    pub metadata: String,
}

/// A member of a group that the brokers coordinate.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GroupMember {
    /// The id that the coordinator gave it.
    pub id: String,
    /// The address that it connected from.
    pub host: String,
}

#[doc(hidden)]
impl Cluster {
    /// The members of a group, under the classic rebalance protocol or that of Kafka 4.
    pub async fn group_members(&self, group: &str) -> Result<Vec<GroupMember>, Error> {
        self.check_access(&Action::DescribeGroup { group: group.to_owned() }).await?;
        let resource = &Resource::Group(group.to_owned());
        self.with_coordinator(group, |coordinator| async move {
            let (groups, include_operations) = (vec![group.to_owned()], false);
            let request =
                ConsumerGroupDescribeRequest { groups: groups.clone(), include_operations };
            let found = match self.call_newest(&coordinator, &request).await {
                Err(Error::Unsupported { .. }) => None,
                reply => Some(reply?.groups.pop().ok_or_else(|| resource.left_out())?),
            };
            match found.map(|it| (it.error, it.members)) {
                None
                | Some((ErrorCode::GROUP_ID_NOT_FOUND | ErrorCode::UNSUPPORTED_VERSION, _)) => {}
                // It has members, and this user may not see a topic of theirs.
                Some((ErrorCode::TOPIC_AUTHORIZATION_FAILED, _)) => {
                    return Ok(vec![<_>::default()]);
                }
                Some((code, members)) => {
                    resource.check(Operation::Describe, code, None)?;
                    let members = members.into_iter();
                    return Ok(members
                        .map(|it| GroupMember { id: it.member_id, host: it.client_host })
                        .collect());
                }
            }
            let request = DescribeGroupsRequest { groups, include_operations };
            let described = self.call_newest(&coordinator, &request).await?.groups.pop();
            let described = described.ok_or_else(|| resource.left_out())?;
            resource.check(Operation::Describe, described.error, None)?;
            let members = described.members.into_iter();
            Ok(members.map(|it| GroupMember { id: it.member_id, host: it.client_host }).collect())
        })
        .await
    }

    /// What a group has committed for any of `partitions`.
    pub async fn group_offsets(
        &self,
        group: &str,
        partitions: &[TopicPartition],
    ) -> Result<BTreeMap<TopicPartition, Committed>, Error> {
        self.check_access(&Action::DescribeGroup { group: group.to_owned() }).await?;
        self.with_coordinator(group, |coordinator| async move {
            let found = self.try_group_offsets(&coordinator, group, partitions).await?;
            let found = partitions.iter().zip(found);
            found.filter_map(|(of, it)| Some(it.transpose()?.map(|it| (of.clone(), it)))).collect()
        })
        .await
    }

    /// Stores offsets for a group. The broker refuses that while it coordinates members of the
    /// group. After an error, some of the offsets may be stored.
    pub async fn commit_offsets(
        &self,
        group: &str,
        offsets: &[(TopicPartition, Committed)],
    ) -> Result<(), Error> {
        for (partition, _) in offsets {
            let (group, topic) = (group.to_owned(), partition.topic.to_string());
            self.check_access(&Action::SetOffsets { group, topic }).await?;
        }
        self.with_coordinator(group, |coordinator| async move {
            self.try_commit_offsets(&coordinator, group, offsets).await?.into_iter().collect()
        })
        .await
    }

    pub async fn try_coordinator(&self, group: &str) -> Result<Address, Error> {
        let request = ConsumerMetadataRequest { group: group.to_owned(), key_type: 0 };
        let found = match self.call_any_of(self.known_brokers(), None, &request).await {
            Ok(found) => found,
            Err(error) => return Err(self.explain_missing_coordinator(error).await),
        };
        let resource = Resource::Group(group.to_owned());
        resource.check(Operation::Describe, found.error, found.message)?;
        let missing = || resource.error(ErrorCode::CONSUMER_COORDINATOR_NOT_AVAILABLE);
        Address::of(&found.coordinator).ok_or_else(missing)
    }

    /// An outcome for each of `partitions`, in their order.
    pub async fn try_group_offsets(
        &self,
        coordinator: &Address,
        group: &str,
        partitions: &[TopicPartition],
    ) -> Result<Vec<Result<Option<Committed>, Error>>, Error> {
        let topics =
            TopicPartition::request(partitions.iter().map(|it| (it, ())), |number, ()| number);
        let request = OffsetFetchRequest { group: group.to_owned(), topics };
        let reply = self.call_newest(coordinator, &request).await?;
        Resource::Group(group.to_owned()).check(Operation::Describe, reply.error, None)?;
        let answers = by_partition(reply.topics, |stored| stored.partition);
        let outcome = |partition| {
            let stored = answers.get(partition);
            check(group, partition, Operation::Describe, stored.map(|it| it.error))?;
            Ok(stored.filter(|it| it.offset >= 0).map(|it| Committed {
                offset: it.offset,
                metadata: it.metadata.clone().unwrap_or_default(),
            }))
        };
        Ok(partitions.iter().map(outcome).collect())
    }

    /// An outcome for each of `offsets`, in their order.
    pub async fn try_commit_offsets(
        &self,
        coordinator: &Address,
        group: &str,
        offsets: &[(TopicPartition, Committed)],
    ) -> Result<Vec<Result<(), Error>>, Error> {
        let item = |partition, Committed { offset, metadata }| {
            // A timestamp of -1 takes the broker's clock. With 0, the offset would expire at once.
            let (timestamp, metadata) = (-1, Some(metadata));
            CommitPartition { partition, offset, leader_epoch: None, timestamp, metadata }
        };
        let request = OffsetCommitRequest {
            group: group.to_owned(),
            generation: -1,
            consumer_id: Some(String::new()),
            topics: TopicPartition::request(offsets.iter().map(|(to, it)| (to, it.clone())), item),
            ..OffsetCommitRequest::default()
        };
        let reply = self.call_newest(coordinator, &request).await?;
        let answers = by_partition(reply.topics, |answer| answer.partition);
        let outcome =
            |(to, _): &_| check(group, to, Operation::Read, answers.get(to).map(|it| it.error));
        Ok(offsets.iter().map(outcome).collect())
    }

    /// Runs `request` against the group's coordinator, with retries.
    async fn with_coordinator<T, F: Future<Output = Result<T, Error>>>(
        &self,
        group: &str,
        request: impl Fn(Address) -> F,
    ) -> Result<T, Error> {
        self.retrying(|| async { request(self.try_coordinator(group).await?).await }).await
    }
}

/// Brokers put the errors of a whole group in the place of each partition's.
fn check(
    group: &str,
    partition: &TopicPartition,
    operation: Operation,
    code: Option<ErrorCode>,
) -> Result<(), Error> {
    // Before 0.8.2 a broker misreads these requests, and answers for no partition.
    let code = code.unwrap_or(ErrorCode::UNSUPPORTED_VERSION);
    let resource = match code {
        ErrorCode::TOPIC_AUTHORIZATION_FAILED | ErrorCode::UNKNOWN_TOPIC_OR_PARTITION => {
            Resource::Partition(partition.clone())
        }
        _ => Resource::Group(group.to_owned()),
    };
    resource.check(operation, code, None)
}
