//! Kafka 0.8.2.2 brokers and a ZooKeeper in the process, for tests.
//!
//! A [`Sandbox`] listens on free loopback ports and speaks the real protocols, so any client can
//! use it, and it fails on demand. A [`Proxy`] adds network faults in front of any server, and a
//! [`SimulatedDisk`] adds disk faults under a write-ahead log.
//!
//! ```
//! use kafka08_testkit::Sandbox;
//!
//! let sandbox = Sandbox::builder().brokers(3).topic("orders", 2).start()?;
//! sandbox.append("orders", 0, ["first", "second"])?;
//! // Point the code under test at `sandbox.zookeeper()` or `sandbox.brokers()`, and then:
//! sandbox.stop_broker(0)?;
//! assert_eq!(sandbox.leader("orders", 0)?, Some(1));
//! # Ok::<(), kafka08_testkit::Error>(())
//! ```

mod background;
mod broker;
mod error;
mod net;
mod proxy;
mod sandbox;
mod state;
mod zookeeper;

pub use broker::{Fault, Matcher};
pub use error::Error;
use error::Result;
pub use kafka08_protocol::{ApiKey, ErrorCode};
pub use kafka08_wal::SimulatedDisk;
pub use proxy::Proxy;
pub use sandbox::{Sandbox, SandboxBuilder};
pub use zookeeper::{Stat, Znode, ZnodeOp};
