//! The group consumer and the admin client, through their public API.

mod admin;
mod churn;
mod commits;
mod completion;
mod connecting;
mod dropped_streams;
mod failover;
pub(crate) mod finding;
mod first_start;
mod jvm_peers;
mod offsets;
mod permissions;
mod positions;
mod rebalancing;
mod sessions;
mod settings;
mod streams;
mod subscriptions;
mod support;
mod traffic;
