//! Spark's direct stream: batches of offset ranges, with no group, no ZooKeeper and no log.
//!
//! At each tick the `scheduler` asks the leaders what they hold, and the `plan` turns the answers
//! into ranges. A `batch` is only those ranges: `read` fetches them each time that it is read.

mod batch;
pub(crate) mod blocking;
mod builder;
mod commits;
mod config;
mod plan;
mod range;
mod read;
mod scheduler;
mod stream;

pub use batch::DirectBatch;
pub use builder::{
    DirectBuilder, Ranges, Topics, create_direct_stream, create_direct_stream_from, create_rdd,
};
pub use config::DirectConfig;
pub use range::OffsetRange;
pub use read::{Chunks, Records};
pub use stream::DirectStream;
