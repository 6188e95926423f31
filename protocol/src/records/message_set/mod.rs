//! Messages, and the sets in which they are produced, stored and fetched.

mod builder;
mod entry;
mod error;
mod inflate;
mod messages;
mod run;
mod set;
mod unpack;

pub use builder::MessageSetBuilder;
pub use error::{MessageError, MessageErrorKind};
pub use messages::{Cursor, Iter, Messages};
pub use set::{Extent, MessageSet, RawEntry};
pub use unpack::Unpacker;
