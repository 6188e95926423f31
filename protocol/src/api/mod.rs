//! The bodies of requests and responses, field for field as they are on the wire.
//!
//! Each request is a [`Call`](crate::Call), and is defined once for all its versions. A field that
//! the version in use lacks is left out when encoding, and has its default value when decoded. An
//! optional number is -1 on the wire if it is `None`.
//!
//! In a response, `error` is the outcome for the item that has it, `message` the broker's words about
//! that, and `throttle_time_ms` for how long a quota delays this client.
//!
//! A broker lists topics and partitions in any order, so match them by name and id.

mod controller;
mod fetch;
mod metadata;
mod offset_store;
mod offsets;
mod produce;

pub use controller::*;
pub use fetch::*;
pub use metadata::*;
pub use offset_store::*;
pub use offsets::*;
pub use produce::*;

use crate::wire::structures;

/// The `replica_id` of a client. With an id of zero or more the broker takes the sender for a
/// follower, and updates its replication state.
pub const CLIENT_REPLICA_ID: i32 = -1;

structures! {
    /// One topic's part of a request or a response.
    pub struct Topic<P> {
        name: String,
        /// An item for each partition.
        partitions: Vec<P>,
    }

    /// A broker, at the address that it advertises.
    pub struct Broker {
        /// Its `broker.id`.
        id: i32,
        /// A host name or an IP address.
        host: String,
        port: i32,
        /// Its `broker.rack`.
        rack: Option<String> [from 1],
    }
}

impl<P> Topic<P> {
    /// Groups items under their topics, keeping the order in which each first appears.
    pub fn group<'a>(items: impl IntoIterator<Item = (&'a str, P)>) -> Vec<Self> {
        let mut topics = Vec::<Self>::new();
        let mut indexes = std::collections::HashMap::new();
        for (name, item) in items {
            let index = *indexes.entry(name).or_insert_with(|| {
                topics.push(Self { name: name.to_owned(), partitions: Vec::new() });
                topics.len() - 1
            });
            topics[index].partitions.push(item);
        }
        topics
    }

    /// Every item of `topics`, with the name of its topic.
    pub fn flatten(topics: &[Self]) -> impl Iterator<Item = (&str, &P)> {
        topics.iter().flat_map(|topic| topic.partitions.iter().map(|item| (&*topic.name, item)))
    }
}
