//! Records as brokers store and send them: the message set (formats 0 and 1) and the record batch
//! (format 2).

mod batch;
mod message_set;

pub use batch::*;
pub use message_set::*;
