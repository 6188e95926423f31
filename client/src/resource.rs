//! What a request is about, and how a broker's answer about that becomes an error.

use std::collections::HashMap;
use std::sync::Arc;

use kafka08_protocol::ErrorCode;
use kafka08_protocol::api::Topic;

use crate::{Error, TopicPartition};

/// An operation that an ACL allows, under Kafka's name and number for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Operation {
    /// Fetching from a topic, or committing its offsets for a group.
    Read = 3,
    /// Producing to a topic.
    Write = 4,
    /// Creating a topic.
    Create = 5,
    /// Deleting a topic's records.
    Delete = 6,
    /// Adding partitions to a topic.
    Alter = 7,
    /// Seeing a topic's partitions and offsets, or a group's members and offsets.
    Describe = 8,
    /// Seeing the settings of a topic or a broker.
    DescribeConfigs = 10,
    /// Changing the settings of a topic.
    AlterConfigs = 11,
}

/// What a request is about.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
#[non_exhaustive]
pub enum Resource {
    /// The whole cluster.
    #[display("the cluster")]
    Cluster,
    /// A topic.
    #[display("topic {_0:?}")]
    Topic(String),
    /// A partition. ACLs name its topic.
    Partition(TopicPartition),
    /// A consumer group.
    #[display("group {_0:?}")]
    Group(String),
}

#[doc(hidden)]
impl Resource {
    /// The outcome of a request about this resource that needs `operation`.
    pub fn check(
        &self,
        operation: Operation,
        code: ErrorCode,
        message: Option<String>,
    ) -> Result<(), Error> {
        if code.is_ok() { Ok(()) } else { Err(self.refusal(operation, code, message)) }
    }

    pub(crate) fn refusal(
        &self,
        operation: Operation,
        code: ErrorCode,
        message: Option<String>,
    ) -> Error {
        let resource = match (code, self) {
            (ErrorCode::UNKNOWN, Self::Partition(partition)) if operation == Operation::Read => {
                return Error::of_read(partition, code);
            }
            (ErrorCode::CLUSTER_AUTHORIZATION_FAILED, _) => Self::Cluster,
            (ErrorCode::TOPIC_AUTHORIZATION_FAILED, Self::Partition(partition)) => {
                Self::Topic(partition.topic.to_string())
            }
            (ErrorCode::TOPIC_AUTHORIZATION_FAILED, Self::Topic(_))
            | (ErrorCode::GROUP_AUTHORIZATION_FAILED, Self::Group(_)) => self.clone(),
            _ => return Error::Refused { resource: self.clone(), code, message },
        };
        Error::NotAuthorized { operation, resource }
    }

    pub fn error(&self, code: ErrorCode) -> Error {
        Error::Refused { resource: self.clone(), code, message: None }
    }

    pub fn left_out(&self) -> Error {
        Error::Incomplete { resource: self.clone() }
    }
}

/// Requests and replies list their partitions under their topics.
#[doc(hidden)]
impl TopicPartition {
    /// The topics of a request. `item` gives the item for a partition's number.
    pub fn request<'a, T, P>(
        partitions: impl IntoIterator<Item = (&'a Self, T)>,
        item: impl Fn(i32, T) -> P,
    ) -> Vec<Topic<P>> {
        Topic::group(
            partitions.into_iter().map(|(it, with)| (&*it.topic, item(it.partition, with))),
        )
    }

    /// This partition's item among the topics of a reply. `number` gives an item's partition.
    pub fn answer_in<'a, P>(
        &self,
        topics: &'a [Topic<P>],
        number: fn(&P) -> i32,
    ) -> Result<&'a P, Error> {
        let topics = topics.iter().filter(|topic| topic.name == *self.topic);
        let found =
            topics.flat_map(|topic| &topic.partitions).find(|it| number(it) == self.partition);
        found.ok_or_else(|| Resource::Partition(self.clone()).left_out())
    }
}

/// The items among the topics of a reply, by partition. `number` gives an item's partition.
pub(crate) fn by_partition<P>(
    topics: Vec<Topic<P>>,
    number: fn(&P) -> i32,
) -> HashMap<TopicPartition, P> {
    let items = topics.into_iter().flat_map(|Topic { name, partitions }| {
        let name = Arc::<str>::from(name);
        partitions
            .into_iter()
            .map(move |item| (TopicPartition::new(name.clone(), number(&item)), item))
    });
    items.collect()
}
