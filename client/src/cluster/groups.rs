//! What a group's coordinator keeps: the offsets in Kafka, and the members that it coordinates.
//!
//! The methods that are named `try_` make no retry, and do not ask the hook.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::try_join_all;
use kafka08_protocol::api::{
    CommitPartition, ConsumerMetadataRequest, OffsetCommitRequest, OffsetFetchRequest,
};
use kafka08_protocol::later_api::{
    ConsumerGroupDescribeRequest, ConsumerGroupMember, DescribeGroupsRequest, GroupMember,
    ListGroupsRequest,
};
use kafka08_protocol::{Call, ErrorCode};

use super::Cluster;
use crate::connection::ConnectionKind;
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

/// A group, as its coordinator knows it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CoordinatedGroup {
    /// Whether members have joined it through the brokers, now or earlier.
    pub is_coordinated: bool,
    /// Its present members.
    pub members: Vec<CoordinatedMember>,
}

/// A member of a group that the brokers coordinate.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CoordinatedMember {
    /// The id that the coordinator gave it.
    pub id: String,
    /// The topics that it subscribes to, as far as they can be told.
    pub topics: Vec<String>,
    /// The partitions that it has been assigned, as far as they can be told.
    pub partitions: Vec<TopicPartition>,
}

#[doc(hidden)]
impl Cluster {
    /// The groups that the running brokers coordinate, and that this user may see. All brokers must be
    /// of Kafka 0.9 or later.
    pub async fn list_groups(&self) -> Result<BTreeSet<String>, Error> {
        self.check_access(&Action::ListGroups).await?;
        let ask = |broker: Address| async move {
            let reply = self.call_group(&broker, &ListGroupsRequest {}).await?;
            Resource::Cluster.check(Operation::Describe, reply.error, None)?;
            Ok::<_, Error>(reply.groups.into_iter().map(|group| group.name))
        };
        self.retrying(|| async {
            let metadata = self.for_checked_action().metadata().await?;
            let brokers = Vec::from_iter(metadata.brokers().iter().filter_map(Address::of));
            Ok(try_join_all(brokers.into_iter().map(ask)).await?.into_iter().flatten().collect())
        })
        .await
    }

    /// A group under the classic rebalance protocol or that of Kafka 4. Its coordinator must be of
    /// Kafka 0.9 or later.
    pub async fn coordinated_group(&self, group: &str) -> Result<CoordinatedGroup, Error> {
        self.check_access(&Action::DescribeGroup { group: group.to_owned() }).await?;
        let resource = &Resource::Group(group.to_owned());
        let having = |members| CoordinatedGroup { is_coordinated: true, members };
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
                    return Ok(having(vec![<_>::default()]));
                }
                Some((code, members)) => {
                    resource.check(Operation::Describe, code, None)?;
                    return Ok(having(members.into_iter().map(member_of_kafka_4).collect()));
                }
            }
            let request = DescribeGroupsRequest { groups, include_operations };
            let described = self.call_group(&coordinator, &request).await?.groups.pop();
            let described = described.ok_or_else(|| resource.left_out())?;
            resource.check(Operation::Describe, described.error, None)?;
            let are_consumers = described.protocol_type == "consumer";
            Ok(CoordinatedGroup {
                is_coordinated: !described.protocol_type.is_empty(),
                members: described
                    .members
                    .into_iter()
                    .map(|it| classic_member(it, are_consumers))
                    .collect(),
            })
        })
        .await
    }

    /// Kafka 0.9 serves the first version of these requests, though it cannot say so.
    async fn call_group<C: Call>(&self, broker: &Address, request: &C) -> Result<C::Reply, Error> {
        let mut connection = self.connection_for::<C>(ConnectionKind::Calls, broker).await?;
        match connection.versions.predates_0_10() {
            true => connection.call_in(0, request).await,
            false => connection.call(request).await,
        }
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

/// A member that is no consumer, such as a worker of Kafka Connect, has no topics or partitions.
fn classic_member(member: GroupMember, is_consumer: bool) -> CoordinatedMember {
    let topics = member.subscription().ok().filter(|_| is_consumer).unwrap_or_default();
    let assigned = member.partitions().ok().filter(|_| is_consumer).unwrap_or_default();
    let partitions = assigned.into_iter().flat_map(|it| partitions_of(it.name, it.partitions));
    CoordinatedMember { id: member.member_id, topics, partitions: partitions.collect() }
}

fn member_of_kafka_4(member: ConsumerGroupMember) -> CoordinatedMember {
    let assigned = member.assignment.topics.into_iter();
    let partitions = assigned.flat_map(|it| partitions_of(it.name, it.partitions)).collect();
    CoordinatedMember { id: member.member_id, topics: member.topics, partitions }
}

fn partitions_of(topic: String, numbers: Vec<i32>) -> impl Iterator<Item = TopicPartition> {
    let topic = std::sync::Arc::<str>::from(topic);
    numbers.into_iter().map(move |number| TopicPartition::new(topic.clone(), number))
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
