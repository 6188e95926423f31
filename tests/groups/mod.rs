//! The group consumer and the admin client, through their public API.

mod admin;
mod connecting;
mod offsets;
mod permissions;
mod rebalancing;
mod sessions;
mod settings;
mod streams;
mod subscriptions;
mod support;
