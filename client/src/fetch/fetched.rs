//! What a partition's cursor sends to its `unpack` task.

use std::ops::Range;

use kafka08_protocol::MessageSet;

use super::budget::Reservation;
use super::plain_run::PlainRun;
use crate::{Error, Gap};

/// What a cursor passes on.
pub(super) enum Fetched {
    Set {
        /// If the last record was fetched again: its offset, and what the leader holds from there.
        read_back: Option<(i64, MessageSet)>,
        set: MessageSet,
        /// The start of `set`, if the cursor has checked it already.
        plain_run: Option<Box<PlainRun>>,
        wanted: Range<i64>,
        reply_memory: ReplyMemory,
    },
    Gap {
        gap: Gap,
        queue_slot: Reservation,
    },
    Failed(Error),
    /// The whole range has been fetched. If a cursor is dropped without sending this, its task has
    /// died.
    End,
}

/// The memory and the queue slot that a reply occupies until the application has taken its last
/// chunk.
pub(super) struct ReplyMemory {
    pub(super) _bytes: Reservation,
    pub(super) _queue_slot: Reservation,
}
