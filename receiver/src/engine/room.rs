//! How the log's cap is shared out.
//!
//! Fetching pauses at seven eighths of the cap, and the chunk that was let in last takes up to a
//! thirty-second. Idle ticks go on until fifteen sixteenths, since a window acknowledges as time
//! passes. Cuts of blocks and acknowledgements have their room reserved, and are never refused.

use crate::log::Journal;

/// Bounds the bookkeeping for unacknowledged blocks, and for batches, however small they are.
const MAX_HELD: usize = 50_000;
/// What each block and batch keeps free for its cut and its acknowledgement.
const RESERVED_BYTES: u64 = 256;

/// How many more bytes of blocks the log can take.
pub(super) fn for_blocks(journal: &Journal, cap: u64) -> u64 {
    let room = below(journal, cap - cap / 8);
    match journal.ledger().held_blocks() {
        // No block could be acknowledged to make room, so there has to be some.
        0 => room.max(1),
        MAX_HELD.. => 0,
        _ => room,
    }
}

pub(super) fn for_an_empty_batch(journal: &Journal, cap: u64) -> bool {
    journal.ledger().batches.len() < MAX_HELD && below(journal, cap - cap / 16) > RESERVED_BYTES
}

fn below(journal: &Journal, limit: u64) -> u64 {
    let held = (journal.ledger().held_blocks() + journal.ledger().batches.len()) as u64;
    journal.size().map_or(u64::MAX, |size| limit.saturating_sub(size + held * RESERVED_BYTES))
}
