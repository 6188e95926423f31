//! The groups that the brokers coordinate, and their members.

use bytes::Bytes;

use crate::api::Topic;
use crate::call::calls;
use crate::wire::{decode_prefix, structures};
use crate::{DecodeError, ErrorCode};

calls! {
    15 DescribeGroups [0..=4] DescribeGroupsRequest -> DescribeGroupsResponse.throttle_time_ms;
    16 ListGroups [0..=2] ListGroupsRequest -> ListGroupsResponse.throttle_time_ms;
    69 ConsumerGroupDescribe [0..=1, flexible 0] ConsumerGroupDescribeRequest -> ConsumerGroupDescribeResponse.throttle_time_ms;
}

structures! {
    /// Asks a broker for the groups that it coordinates and that this client may see.
    pub struct ListGroupsRequest {}

    /// Answers a [`ListGroupsRequest`].
    pub struct ListGroupsResponse {
        throttle_time_ms: i32 [from 1],
        error: ErrorCode,
        groups: Vec<ListedGroup>,
    }

    /// One group of a [`ListGroupsResponse`].
    pub struct ListedGroup {
        name: String,
        /// `consumer` for a group of consumers, and empty for one that only stores offsets.
        protocol_type: String,
    }

    /// Asks for the members of groups that use the classic rebalance protocol. Any other group is
    /// reported as `Dead`, as one that does not exist is.
    pub struct DescribeGroupsRequest {
        groups: Vec<String>,
        /// Whether to list what this client may do to each group.
        include_operations: bool [from 3],
    }

    /// Answers a [`DescribeGroupsRequest`].
    pub struct DescribeGroupsResponse {
        throttle_time_ms: i32 [from 1],
        groups: Vec<DescribedGroup>,
    }

    /// One group.
    pub struct DescribedGroup {
        error: ErrorCode,
        name: String,
        /// Such as `Stable`, `Empty` or `Dead`.
        state: String,
        /// `consumer` for a group of consumers.
        protocol_type: String,
        protocol: String,
        members: Vec<GroupMember>,
        /// A bit for each ACL operation that is allowed, or `i32::MIN` if not asked for.
        operations: i32 [from 3],
    }

    /// One member of a group.
    pub struct GroupMember {
        /// The id that the coordinator gave it.
        member_id: String,
        /// A static member's name.
        instance_id: Option<String> [from 4],
        /// Its `client.id`.
        client_id: String,
        /// The address that it connected from.
        client_host: String,
        /// Its subscription, encoded.
        metadata: Vec<u8>,
        /// Its partitions, encoded.
        assignment: Vec<u8>,
    }

    /// Asks about groups that use the rebalance protocol of Kafka 4, `group.protocol=consumer`.
    pub struct ConsumerGroupDescribeRequest {
        groups: Vec<String>,
        /// Whether to list what this client may do to each group.
        include_operations: bool,
    }

    /// Answers a [`ConsumerGroupDescribeRequest`].
    pub struct ConsumerGroupDescribeResponse {
        throttle_time_ms: i32,
        groups: Vec<ConsumerGroup>,
    }

    /// One group with the protocol of Kafka 4.
    pub struct ConsumerGroup {
        /// The outcome. A group of another protocol is not found.
        error: ErrorCode,
        message: Option<String>,
        name: String,
        /// Such as `Stable` or `Empty`.
        state: String,
        /// Rises when its members or their subscriptions change.
        epoch: i32,
        /// The epoch for which the partitions were last assigned.
        assignment_epoch: i32,
        assignor: String,
        members: Vec<ConsumerGroupMember>,
        /// A bit for each ACL operation that is allowed, or `i32::MIN` if not asked for.
        operations: i32,
    }

    /// One member of a [`ConsumerGroup`].
    pub struct ConsumerGroupMember {
        member_id: String,
        /// A static member's name.
        instance_id: Option<String>,
        /// Its `client.rack`.
        rack: Option<String>,
        /// The epoch that it has reached.
        epoch: i32,
        /// Its `client.id`.
        client_id: String,
        /// The address that it connected from.
        client_host: String,
        /// The topics that it has subscribed to by name.
        topics: Vec<String>,
        /// The pattern that it has subscribed to.
        pattern: Option<String>,
        assignment: Assignment,
        /// The partitions that it is to have.
        target_assignment: Assignment,
        /// 0 for the classic protocol, 1 for that of Kafka 4, or -1.
        member_type: i8 [from 1],
    }

    /// The partitions of a [`ConsumerGroupMember`].
    pub struct Assignment {
        /// An item for each topic.
        topics: Vec<AssignedTopic>,
    }

    /// One topic's part of an [`Assignment`].
    pub struct AssignedTopic {
        id: u128,
        name: String,
        partitions: Vec<i32>,
    }
}

impl GroupMember {
    /// The topics that a consumer subscribes to. A member has none during a rebalance.
    pub fn subscription(&self) -> Result<Vec<String>, DecodeError> {
        list_after_version("subscription", &self.metadata)
    }

    /// A consumer's partitions. A member has none during a rebalance.
    pub fn partitions(&self) -> Result<Vec<Topic<i32>>, DecodeError> {
        list_after_version("assignment", &self.assignment)
    }
}

/// Every version of a subscription or an assignment starts with its number and with this list.
fn list_after_version<T>(name: &str, encoded: &[u8]) -> Result<Vec<T>, DecodeError>
where
    Vec<T>: crate::wire::Wire,
{
    let frame = Bytes::copy_from_slice(encoded);
    let Some(list) = frame.get(2..) else { return Ok(Vec::new()) };
    decode_prefix(name, &frame, list).map(|(_, items)| items)
}
