//! A standalone ZooKeeper 3.4.6. Only `connection` touches a socket or a clock that runs.

pub(crate) mod connection;
mod server;
mod tree;
mod wire;

pub(crate) use server::Server;
pub use server::ZnodeOp;
pub(crate) use tree::{Change, Event, Mode, Refusal, Tree};
pub use tree::{Stat, Znode};
