//! Records as brokers store and send them: the message set (formats 0 and 1) and the record batch
//! (format 2). One log can hold all three formats, and [`MessageSet`] reads any mix of them.

mod batch;
mod headers;
mod message;
mod message_set;

pub use batch::*;
pub use headers::{Header, Headers, OwnedHeaders};
pub use message::{Message, Timestamp, TimestampKind};
pub use message_set::*;
