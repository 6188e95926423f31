//! A Kafka 0.8 consumer that shares ZooKeeper groups with JVM consumers.
//!
//! ```no_run
//! use kafka08_consumer::{Consumer, ConsumerConfig};
//!
//! # async fn example() -> Result<(), kafka08_consumer::Error> {
//! let mut consumer = Consumer::connect(ConsumerConfig::new("zk1:2181/kafka", "billing")).await?;
//! let mut stream = consumer.create_message_streams([("orders", 1)]).await?.remove(0);
//! while let Some(record) = stream.next_record().await? {
//!     println!("{}: {:?}", record.offset, record.value);
//! }
//! consumer.close().await
//! # }
//! ```

mod admin;
mod assignment;
pub mod blocking;
mod config;
mod consumer;
mod error;
mod events;
mod filter;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
mod layout;
mod lease;
mod log_node;
mod member;
mod offsets;
mod resume;
mod start;
mod stream;
mod subscription;
mod zookeeper;

pub use admin::{
    Admin, BrokerGeneration, DrainProgress, DrainTarget, FoundOffsets, GroupDescription,
    GroupMember, GroupPartition, GroupProblem, KnownPartition, NewTopic, OffsetFile,
    OffsetFileError, OffsetOrigin, OffsetPlan, PartitionReplicas, Rewind, TopicDescription,
};
pub use assignment::Strategy;
pub use config::{ConsumerConfig, NodeAcl, OffsetReset, OffsetStorage, ZooKeeperConfig};
pub use consumer::Consumer;
pub use error::{Error, Result};
pub use events::{RebalanceEvent, RebalanceEvents};
pub use filter::TopicFilter;
pub use kafka08_client::Start;
pub use lease::Lease;
pub use log_node::{LogNode, UnfinishedLog};
pub use resume::{Checkpoint, ResumeToken};
pub use start::{Claim, StartError};
pub use stream::{LeasedChunk, MessageStream, SeekingEvent, SeekingStream};
pub use subscription::Subscription;
pub use zookeeper::Stat as NodeStat;
