//! The sandbox and the proxy, through their sockets and their public API.

mod client;
mod faults;
mod kcat;
mod logs;
mod offset_store;
mod proxy;
mod sessions;
mod support;
mod topics;
mod zookeeper;
