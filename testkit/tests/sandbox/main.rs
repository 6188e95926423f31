//! The sandbox and the proxy, through their sockets and their public API.

mod kcat;
mod proxy;
mod sessions;
mod support;
mod zookeeper;
