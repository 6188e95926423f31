//! Checks the uncompressed entries of a reply in the same pass that finds the next offset to fetch.
//!
//! A pass that reads only offsets and sizes waits for memory at every entry. It takes as long as one
//! that computes the CRCs meanwhile, so a second pass for those would double the work.

use std::ops::Range;

use kafka08_protocol::{Codec, Extent, Limits, MessageSet, Messages, Unpacker};

/// The uncompressed entries with which a set begins, all of them checked.
pub(super) struct PlainRun {
    pub(super) messages: Messages,
    /// Goes on with the entry after them.
    pub(super) rest: Unpacker,
}

impl PlainRun {
    /// `None` if the first entry is compressed, damaged, not `wanted`, or a batch, whose header has
    /// its offsets. It never inflates anything.
    pub(super) fn check(set: &MessageSet, wanted: Range<i64>, limits: Limits) -> Option<Self> {
        set.entries()
            .next()
            .filter(|first| !first.is_batch() && first.codec() == Some(Codec::None))?;
        let mut rest = set.unpack(limits).within(wanted);
        let messages = rest.next()?.ok().filter(|messages| !messages.is_empty())?;
        Some(Self { messages, rest })
    }

    /// The extent of the `set` that was checked, found without reading these entries again.
    pub(super) fn extent_of(&self, set: &MessageSet) -> Extent {
        // An entry beyond the wanted offsets is among the run's packed entries, but not its messages.
        let last = self.messages.last().map(|last| last.offset);
        let checked_len = self.messages.buffer().len();
        let mut extent = MessageSet::from(set.as_bytes().slice(checked_len..)).extent();
        extent.len += checked_len;
        extent.last_offset = extent.last_offset.or(last);
        extent.last_record = extent.last_record.or(last);
        extent
    }
}

#[cfg(test)]
mod tests {
    use kafka08_protocol::MessageSetBuilder;

    use super::*;

    /// Plain and compressed entries, now and then with a gap, a repeat, a changed byte or a cut end.
    fn random_set(random: &mut fastrand::Rng) -> MessageSet {
        let (mut bytes, mut offset) = (Vec::new(), 10);
        for _ in 0..random.usize(..5) {
            let mut builder = MessageSetBuilder::new();
            for _ in 0..random.usize(1..4) {
                builder.push(offset, None, Some(&vec![b'x'; random.usize(..20)])).unwrap();
                offset += [1, 1, 1, 1, 1, 3, 0, -1][random.usize(..8)];
            }
            let codec = if random.u8(..4) == 0 { Codec::Snappy } else { Codec::None };
            bytes.extend_from_slice(builder.finish(codec).unwrap().as_bytes());
        }
        if !bytes.is_empty() && random.bool() {
            let at = random.usize(..bytes.len());
            bytes[at] = random.u8(..);
        }
        bytes.truncate(bytes.len().saturating_sub(random.usize(..30) * random.usize(..2)));
        bytes.into()
    }

    #[test]
    fn the_extent_is_the_same_as_without_the_check() {
        let (mut random, mut runs) = (fastrand::Rng::with_seed(0), 0);
        for case in 0..5000 {
            let (set, wanted) = (random_set(&mut random), random.i64(9..12)..random.i64(12..25));
            if let Some(run) = PlainRun::check(&set, wanted, Limits::default()) {
                assert_eq!(run.extent_of(&set), set.extent(), "case {case}");
                assert_eq!(run.messages.inflated_len(), 0, "case {case}");
                runs += 1;
            }
        }
        assert!(runs > 1000, "only {runs} sets began with a plain run");
    }
}
