//! The Kafka receivers of Spark Streaming 1.6, with block stores and a write-ahead log.
//!
//! ```no_run
//! # async fn example() -> Result<(), kafka08_receiver::Error> {
//! let mut receiver = kafka08_receiver::create_stream("zk1:2181/kafka", "wordcount", [("lines", 2)])
//!     .write_ahead_log("state")
//!     .start()
//!     .await?;
//! while let Some(batch) = receiver.next_batch().await? {
//!     for record in batch.records() {
//!         let record = record?;
//!         println!("{:?} {:?}", record.key, record.value);
//!     }
//!     batch.ack().await?;
//! }
//! # Ok(())
//! # }
//! ```
//!
//! Chunks come from a `source`, such as a group's `member`. The `engine` gathers them into
//! [`Block`]s, keeps those in the [`log`] and a [`store`], and cuts [`Batch`]es, which go to the
//! application or to a [`Sink`]. `docs/receivers.md` is the manual.
//!
//! [`create_direct_stream`] and [`create_rdd`] read ranges of offsets instead, with no group and no
//! log. The same page describes them.

mod batch;
mod block;
mod block_loader;
pub mod blocking;
mod config;
pub mod decode;
mod direct;
mod engine;
mod error;
mod handed_out;
mod handle;
mod id;
pub mod log;
mod member;
mod rate;
mod receiver;
mod record;
mod sink;
mod source;
pub mod store;
mod stored_chunk;
mod stream;

pub use batch::Batch;
pub use block::Block;
pub use config::ReceiverConfig;
pub use direct::{
    Chunks, DirectBatch, DirectBuilder, DirectConfig, DirectStream, OffsetRange, Ranges, Records,
    Topics, create_direct_stream, create_direct_stream_from, create_rdd,
};
pub use error::{Error, RecordError, Result};
pub use handle::ReceiverHandle;
pub use id::{BatchId, BlockId, Source};
pub use rate::{BackPressureConfig, RateEstimator};
pub use receiver::{Receiver, ReceiverKind};
pub use record::{BadRecord, Field, Record};
pub use sink::Sink;
pub use store::{BlockStore, StorageLevel};
pub use stream::{KafkaInputStream, create_stream, create_stream_with};
