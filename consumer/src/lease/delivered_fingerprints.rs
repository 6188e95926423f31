//! The fingerprints of the chunks that were handed out under one lease.

use std::collections::VecDeque;

use kafka08_client::{Chunk, Fingerprint, Gap};

/// Bounds the list for an application that takes many chunks before it marks any as done.
const MOST_KEPT: usize = 256;

/// The fingerprint of each chunk's last record, from the latest that is done on, by rising offset.
#[derive(Debug, Default)]
pub(crate) struct DeliveredFingerprints(VecDeque<Fingerprint>);

impl DeliveredFingerprints {
    /// `last` is what an earlier owner or run left.
    pub(crate) fn starting_with(last: Option<Fingerprint>) -> Self {
        Self(last.into_iter().collect())
    }

    /// Notes a chunk that is being handed out, while everything below the offset `done` is done.
    pub(crate) fn add(&mut self, chunk: &Chunk, done: i64) {
        if matches!(chunk.gap, Some(Gap::Divergence(_))) {
            // The application is being told. Keeping these would report the same truncation again.
            self.0.clear();
        }
        if let Some(new) = chunk.fingerprint() {
            self.push(new, done);
        }
    }

    /// The latest fingerprint below `offset`.
    pub(crate) fn before(&self, offset: i64) -> Option<Fingerprint> {
        self.0.iter().rev().copied().find(|each| each.offset() < offset)
    }

    fn push(&mut self, new: Fingerprint, done: i64) {
        while self.0.get(1).is_some_and(|second| second.offset() < done) {
            self.0.pop_front();
        }
        // After a pause, the unread part of a chunk is fetched again, and may be cut differently.
        let kept = self.0.partition_point(|each| each.offset() < new.offset());
        self.0.truncate(kept.min(MOST_KEPT - 1));
        self.0.push_back(new);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_list_is_bounded_and_keeps_the_latest_that_is_done_and_the_newest() {
        let mut all = DeliveredFingerprints::default();
        (0..1000).for_each(|n| all.push(Fingerprint::new(n * 10 + 9, 0), 25));
        let before = |offset| all.before(offset).map(|found| found.offset());
        assert_eq!([10, 25, 30, 10_000].map(before), [None, Some(19), Some(29), Some(9999)]);
        assert_eq!(all.0.len(), MOST_KEPT);
    }
}
