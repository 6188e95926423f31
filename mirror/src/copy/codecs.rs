//! Which codec the source's records came in, so that their copies get the same.

use std::collections::VecDeque;

use kafka08_protocol::{Codec, Messages};

/// A batch has one codec and takes a round trip, so producers with different codecs could slow a
/// partition to a few records for each. Once this many changes of codec are waiting, and they are
/// close together, one batch takes the records of all.
const MAX_CHANGES: usize = 256;
/// The average number of offsets between two changes, below which they are close together.
const CLOSE_OFFSETS: i64 = 1000;

/// The codecs of consecutive records: each with the offset of its last record.
#[derive(Debug, Default)]
pub(crate) struct Codecs(VecDeque<(i64, Codec)>);

impl Codecs {
    /// Adds those of the next records.
    pub(crate) fn push(&mut self, messages: &Messages) {
        if messages.inflated_len() == 0 {
            return messages.last().into_iter().for_each(|last| self.add(last.offset, Codec::None));
        }
        // The markers among compressed batches are not compressed.
        for wrapper in messages.packed().entries().filter(|it| it.codec() != Some(Codec::None)) {
            self.add(wrapper.offset, wrapper.codec().unwrap_or_default());
        }
    }

    pub(crate) fn remove_before(&mut self, next: i64) {
        while self.0.front().is_some_and(|(last, _)| *last < next) {
            self.0.pop_front();
        }
    }

    /// The codec of the next batch, and the last offset that it may hold.
    pub(crate) fn next_batch(&self) -> (Codec, i64) {
        let Some(&(first_last, codec)) = self.0.front() else { return (Codec::None, i64::MAX) };
        match self.0.get(MAX_CHANGES) {
            Some(&(last, _)) if last - first_last < MAX_CHANGES as i64 * CLOSE_OFFSETS => {
                let codecs = self.0.range(..=MAX_CHANGES).map(|(_, codec)| *codec);
                (codecs.max_by_key(|codec| density(*codec)).unwrap_or(codec), last)
            }
            _ => (codec, first_last),
        }
    }

    fn add(&mut self, last: i64, codec: Codec) {
        match self.0.back_mut() {
            Some(latest) if latest.1 == codec => latest.0 = last,
            _ => self.0.push_back((last, codec)),
        }
    }
}

/// The codec in which the record of `messages` at `offset` was stored.
pub(crate) fn codec_at(messages: &Messages, offset: i64) -> Codec {
    let entry = messages.packed().entries().find(|entry| entry.offset >= offset);
    entry.and_then(|entry| entry.codec()).unwrap_or_default()
}

/// Higher for a codec that gives fewer bytes.
fn density(codec: Codec) -> u8 {
    match codec {
        Codec::None => 0,
        Codec::Snappy | Codec::Lz4 => 1,
        Codec::Gzip | Codec::Zstd => 2,
    }
}

#[cfg(test)]
mod tests {
    use kafka08_protocol::{Limits, MessageSetBuilder};

    use super::*;

    fn alternating(count: i64) -> Codecs {
        let mut codecs = Codecs::default();
        for offset in 0..count {
            let mut set = MessageSetBuilder::new();
            set.push(offset, None, Some(b"a")).unwrap();
            let set =
                set.finish([Codec::None, Codec::Gzip, Codec::Lz4][offset as usize % 3]).unwrap();
            set.unpack(Limits::default()).for_each(|run| codecs.push(&run.unwrap()));
        }
        codecs
    }

    #[test]
    fn a_batch_ends_where_the_codec_changes_unless_it_changes_all_the_time() {
        let mut few = alternating(9);
        assert_eq!(few.next_batch(), (Codec::None, 0));
        few.remove_before(2);
        assert_eq!(few.next_batch(), (Codec::Lz4, 2));
        assert_eq!(alternating(300).next_batch(), (Codec::Gzip, MAX_CHANGES as i64));
    }
}
