//! Describing groups: their members, owners, offsets and lag.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use futures::future::{join_all, try_join_all};
use futures::{StreamExt, stream};
use kafka08_client::{CoordinatedMember, TopicPartition};
use kafka08_protocol::ErrorCode;

use super::find_offsets::can_be_in_zookeeper;
use super::{Admin, FoundOffsets, GroupProblem};
use crate::layout::GroupPaths;
use crate::zookeeper::Watch;
use crate::{Error, Result, Subscription};

/// How many groups are read at once.
const CONCURRENT_GROUPS: usize = 32;

/// A group at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GroupDescription {
    /// Its members, sorted.
    pub members: Vec<GroupMember>,
    /// The partitions of every topic that it reads or has read, sorted.
    pub partitions: Vec<GroupPartition>,
    /// What each store holds.
    pub stored: FoundOffsets,
    /// Set if only ZooKeeper's offsets are shown, because Kafka could not be asked for any others.
    pub kafka_error: Option<Error>,
}

/// A member that is registered in ZooKeeper, or that the brokers coordinate.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GroupMember {
    /// Its name in the group.
    pub id: String,
    /// Its topics with their numbers of streams, or why its registration cannot be interpreted.
    pub topics: Result<BTreeMap<String, usize>>,
}

/// Where a group stands in one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupPartition {
    /// The partition.
    pub partition: TopicPartition,
    /// The stored offset, which is the next to read.
    pub offset: Option<i64>,
    /// The partition's first offset, unless its leader could not be asked.
    pub first: Option<i64>,
    /// The partition's end, unless its leader could not be asked.
    pub end: Option<i64>,
    /// The id of the stream that owns it.
    pub owner: Option<String>,
    /// What is wrong here, if anything.
    pub problems: Vec<GroupProblem>,
}

impl GroupMember {
    /// Whether a partition's `owner` is this member, or one of its streams.
    pub fn is(&self, owner: &str) -> bool {
        owner == self.id
            || owner.rsplit_once('-').is_some_and(|(member, stream)| {
                member == self.id && stream.parse::<usize>().is_ok()
            })
    }
}

impl GroupPartition {
    /// How many offsets the group is behind.
    pub fn lag(&self) -> Option<i64> {
        Some(self.end? - self.offset?)
    }
}

/// A group, as far as it is known before the partitions' leaders are asked.
struct GroupState {
    members: Vec<GroupMember>,
    topics: BTreeSet<String>,
    owners: BTreeMap<TopicPartition, String>,
    stored: FoundOffsets,
    kafka_error: Option<Error>,
}

type HeldOffsets = BTreeMap<TopicPartition, Result<Range<i64>, kafka08_client::Error>>;

impl Admin {
    /// The members of `group`, and its owner, offset, lag and problems in each partition. Its
    /// offsets are [found](Self::find_offsets) in whichever store has them.
    ///
    /// It only reads, so it is safe to cancel.
    pub async fn describe_group(&self, group: &str) -> Result<GroupDescription> {
        self.describe_groups(&[group.to_owned()]).await?.remove(0)
    }

    /// As [`describe_group`](Self::describe_group) for each of `groups`, in their order, with one
    /// request for offsets to each leader. A group that cannot be read does not hide the others.
    ///
    /// It only reads, so it is safe to cancel.
    pub async fn describe_groups(
        &self,
        groups: &[String],
    ) -> Result<Vec<Result<GroupDescription>>> {
        self.refresh_brokers().await?;
        let (existing, known) =
            (self.topic_names().await?, self.partitions_to_ask_kafka_for().await);
        let has_coordinators = self.has_coordinators().await?;
        let read = |group| self.read_group(group, &existing, &known, has_coordinators);
        let reads = Vec::from_iter(groups.iter().map(|group| read(group.as_str())));
        let states: Vec<_> = stream::iter(reads).buffered(CONCURRENT_GROUPS).collect().await;

        let topics = BTreeSet::from_iter(states.iter().flatten().flat_map(|state| &state.topics));
        let partitions = join_all(topics.iter().map(|topic| self.partitions_of(topic))).await;
        let partitions = BTreeMap::from_iter(topics.into_iter().cloned().zip(partitions));
        // After the groups' offsets, or a group that keeps up would seem to be past the end.
        let all = partitions.values().flatten().flatten().map(|partition| (partition.clone(), 0));
        let held = self.cluster.try_held_up_to(&all.collect()).await;
        if let Some(error) = held.values().find_map(|held| held.as_ref().err()) {
            tracing::warn!("the end of some partitions is unknown: {error}");
        }
        Ok(states.into_iter().map(|state| state?.describe(&partitions, &held)).collect())
    }

    async fn read_group(
        &self,
        group: &str,
        existing: &[String],
        known: &Result<Vec<TopicPartition>>,
        has_coordinators: bool,
    ) -> Result<GroupState> {
        self.check_group_access(group).await?;
        let (mut members, mut topics, mut owners) = Default::default();
        if can_be_in_zookeeper(group) {
            (members, topics) = self.members_and_topics(group, existing).await?;
            owners = self.owners(group, existing).await?;
            if owners.values().any(|owner| !members.iter().any(|member| member.is(owner))) {
                // The owner may have joined since the members were read.
                (members, topics) = self.members_and_topics(group, existing).await?;
                owners = self.owners(group, existing).await?;
            }
        }
        let in_zookeeper = self.offsets_in_zookeeper(group, existing).await?;
        let ask_kafka = async {
            let offsets = self.offsets_in_kafka(group, known).await?;
            Ok((offsets, self.coordinated(group, has_coordinators).await?))
        };
        let ((in_kafka, coordinated), kafka_error) = match ask_kafka.await {
            Err(error @ Error::OffsetStoreUnknown { .. }) if !topics.is_empty() => {
                (Default::default(), Some(error))
            }
            found => (found?, None),
        };
        for CoordinatedMember { id, topics: own, partitions } in coordinated.members {
            topics.extend(
                own.iter().cloned().chain(partitions.iter().map(|it| it.topic.to_string())),
            );
            owners.extend(partitions.into_iter().map(|partition| (partition, id.clone())));
            members
                .push(GroupMember { id, topics: Ok(own.into_iter().map(|it| (it, 1)).collect()) });
        }
        members.sort_by(|a, b| a.id.cmp(&b.id));
        topics.extend(in_kafka.keys().map(|partition| partition.topic.to_string()));
        topics.retain(|topic| existing.binary_search(topic).is_ok());
        if topics.is_empty() && members.is_empty() {
            self.check_group_id(group).await?;
        }
        let stored = FoundOffsets { in_zookeeper, in_kafka };
        Ok(GroupState { members, topics, owners, stored, kafka_error })
    }

    async fn owners(
        &self,
        group: &str,
        existing: &[String],
    ) -> Result<BTreeMap<TopicPartition, String>> {
        let nodes = self.partition_nodes(&GroupPaths::new(group).owners(), existing).await?;
        let as_text = |(partition, data): (_, Vec<u8>)| {
            (partition, String::from_utf8_lossy(&data).into_owned())
        };
        Ok(nodes.into_iter().map(as_text).collect())
    }

    /// The partitions of every topic that ZooKeeper's nodes show `group` to read or to have read.
    pub(super) async fn partitions_in_zookeeper(&self, group: &str) -> Result<Vec<TopicPartition>> {
        let (_, topics) = self.members_and_topics(group, &self.topic_names().await?).await?;
        Ok(try_join_all(topics.iter().map(|topic| self.partitions_of(topic))).await?.concat())
    }

    async fn members_and_topics(
        &self,
        group: &str,
        existing: &[String],
    ) -> Result<(Vec<GroupMember>, BTreeSet<String>)> {
        let paths = &GroupPaths::new(group);
        let reads = self.retrying(|session| async move {
            let mut topics = session.children(&paths.offsets(), Watch::No).await?;
            topics.extend(session.children(&paths.owners(), Watch::No).await?);
            Ok((session.child_nodes(&paths.ids(), Watch::No).await?, BTreeSet::from_iter(topics)))
        });
        let (registrations, mut topics) = reads.await?;

        let mut members = Vec::new();
        for (id, node) in registrations {
            let own = Subscription::from_registration(&paths.id(&id), &node.data)
                .map(|own| own.resolve(existing, self.config.exclude_internal_topics));
            topics.extend(own.iter().flat_map(BTreeMap::keys).cloned());
            members.push(GroupMember { id, topics: own });
        }
        topics.retain(|topic| existing.binary_search(topic).is_ok());
        Ok((members, topics))
    }
}

impl GroupState {
    fn describe(
        mut self,
        partitions_of: &BTreeMap<String, Result<Vec<TopicPartition>>>,
        held: &HeldOffsets,
    ) -> Result<GroupDescription> {
        let (offsets, mut partitions) = (self.stored.merged(), Vec::new());
        for topic in &self.topics {
            for partition in partitions_of[topic].as_ref().map_err(Error::clone)? {
                let held = held[partition].as_ref();
                let mut each = GroupPartition {
                    partition: partition.clone(),
                    offset: offsets.get(partition).copied(),
                    first: held.ok().map(|held| held.start),
                    end: held.ok().map(|held| held.end),
                    owner: self.owners.remove(partition),
                    problems: Vec::new(),
                };
                let problems = GroupProblem::of(&each, &self.members);
                each.problems =
                    held.err().map(leader_problem).into_iter().chain(problems).collect();
                partitions.push(each);
            }
        }
        let Self { members, stored, kafka_error, .. } = self;
        Ok(GroupDescription { members, partitions, stored, kafka_error })
    }
}

fn leader_problem(error: &kafka08_client::Error) -> GroupProblem {
    use kafka08_client::Error::{NoBrokers, Partition};
    match error {
        NoBrokers | Partition { code: ErrorCode::LEADER_NOT_AVAILABLE, .. } => {
            GroupProblem::NoLeader
        }
        _ => GroupProblem::EndUnknown,
    }
}
