//! How the log's size limit, `receiver.disk.bytes`, is divided.
//!
//! Fetching pauses at seven eighths of the limit, and the last chunk before that adds at most a
//! thirty-second. Idle ticks go on making empty batches until fifteen sixteenths, because an
//! application with a sliding window acknowledges only as new batches come. Space is reserved for
//! the cut and the acknowledgement of every block, so those are never refused.

use crate::log::Journal;

/// Bounds the bookkeeping for unacknowledged blocks, and for batches, however small they are.
const MAX_HELD: usize = 50_000;
/// The space reserved for the cut and the acknowledgement of each block and batch.
const RESERVED_BYTES: u64 = 256;

/// How many more bytes of blocks the log can take.
pub(super) fn free_bytes(journal: &Journal, cap: u64) -> u64 {
    let room = below(journal, cap - cap / 8);
    match journal.state().held_blocks {
        // With no block to acknowledge, nothing could ever free space, so one chunk is always
        // allowed.
        0 => room.max(1),
        MAX_HELD.. => 0,
        _ => room,
    }
}

pub(super) fn fits_an_empty_batch(journal: &Journal, cap: u64) -> bool {
    journal.state().batches.len() < MAX_HELD && below(journal, cap - cap / 16) > RESERVED_BYTES
}

fn below(journal: &Journal, limit: u64) -> u64 {
    let held = (journal.state().held_blocks + journal.state().batches.len()) as u64;
    journal.size().map_or(u64::MAX, |size| limit.saturating_sub(size + held * RESERVED_BYTES))
}
