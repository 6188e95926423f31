//! Makes sense of what a broker from 0.11 sends when it converts record batches for this client.
//!
//! It drops transaction markers, and sends nothing of a batch that is larger than the fetch. It
//! starts at the batch whose original offsets include the one asked for, even if compaction has
//! left that batch only earlier records. And if the first batch converts to nothing, it sends the
//! one that follows twice.

use kafka08_protocol::{BatchHeader, Extent, MessageSet};

/// Starts the entry, of a made-up size, with which a broker pads a set that it has converted.
const PADDING_OFFSET: [u8; 8] = (-1_i64).to_be_bytes();

/// Why a Fetch at an offset below the high watermark brought no record.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum EmptyReply {
    /// There is no record below this offset.
    NoRecordsBefore(i64),
    /// The fetch has to be repeated with a size that fits this batch.
    NeedsLargerFetch(BatchHeader),
    /// There are records that fit, and the broker did not send them.
    Unexplained,
}

/// The size of the entry that `set` cuts short, or 0 if there is none.
pub(super) fn cut_entry_bytes(set: &MessageSet, extent: &Extent) -> usize {
    let is_padded = set.as_bytes()[extent.len..].starts_with(&PADDING_OFFSET);
    extent.fragment_needs.filter(|_| !is_padded).unwrap_or(0)
}

/// `set` from its first entry at or after `offset`.
pub(super) fn from_offset(set: &MessageSet, offset: i64) -> MessageSet {
    let earlier = set.entries().take_while(|entry| entry.offset < offset);
    set.as_bytes().slice(earlier.map(|entry| entry.bytes.len()).sum::<usize>()..).into()
}

/// `set` with one copy of its first batch, if that is repeated byte for byte. Any other disorder is
/// left in place, to be reported as corruption.
pub(super) fn without_repeat(set: MessageSet) -> MessageSet {
    let (mut len, mut previous) = (0, None);
    for entry in set.entries() {
        if previous.replace(entry.offset) >= Some(entry.offset) {
            let bytes = set.as_bytes();
            let (first, rest) = bytes[..set.extent().len].split_at(len);
            if rest.starts_with(first) {
                return bytes.slice(len..).into();
            } else if first.starts_with(rest) {
                return bytes.slice(..len).into();
            }
            break;
        }
        len += entry.bytes.len();
    }
    set
}

/// Explains an empty reply for `offset`, given the batches that are stored from there.
///
/// `batch_that_fitted` is a batch that was known before that request was sent, and that fitted into it.
pub(super) fn explain_empty_reply(
    offset: i64,
    stored: impl IntoIterator<Item = BatchHeader>,
    batch_that_fitted: Option<&BatchHeader>,
) -> EmptyReply {
    let mut next = offset;
    for batch in stored {
        if batch.offsets.end <= next {
            break;
        } else if batch.is_control || batch.record_count == 0 {
            next = batch.offsets.end;
        } else if next > offset {
            break;
        } else if batch_that_fitted != Some(&batch) {
            return EmptyReply::NeedsLargerFetch(batch);
        } else if i64::from(batch.record_count) <= offset - batch.offsets.start {
            // The broker converted it whole, so all that compaction has left of it lies below.
            next = batch.offsets.end;
        } else {
            break;
        }
    }
    if next > offset { EmptyReply::NoRecordsBefore(next) } else { EmptyReply::Unexplained }
}

#[cfg(test)]
mod tests {
    use kafka08_protocol::{Codec, MessageSetBuilder, batch_headers};

    use super::EmptyReply::*;
    use super::*;

    fn set(records: &[(i64, &str)]) -> MessageSet {
        let mut set = MessageSetBuilder::new();
        for (offset, value) in records {
            set.push(*offset, None, Some(value.as_bytes())).unwrap();
        }
        set.finish(Codec::None).unwrap()
    }

    fn numbered(offsets: &[i64]) -> MessageSet {
        set(&Vec::from_iter(offsets.iter().map(|&offset| (offset, "a"))))
    }

    fn batch(offsets: std::ops::Range<i64>, record_count: u32, is_control: bool) -> BatchHeader {
        let mut header = batch_headers(numbered(&[0]).as_bytes()).next().unwrap();
        (header.offsets, header.record_count, header.is_control) =
            (offsets, record_count, is_control);
        header
    }

    #[test]
    fn a_repeat_of_the_first_batch_is_dropped_whether_it_is_whole_or_cut() {
        assert_eq!(without_repeat(numbered(&[4, 5, 6, 4, 5, 6, 7])), numbered(&[4, 5, 6, 7]));
        assert_eq!(without_repeat(numbered(&[6, 6])), numbered(&[6]));
        let cut = numbered(&[4, 5, 6, 4, 5]);
        let cut = cut.as_bytes().slice(..cut.len() - 3).into();
        assert_eq!(without_repeat(cut), numbered(&[4, 5, 6]));
    }

    #[test]
    fn any_other_disorder_is_kept() {
        let differing = set(&[(4, "a"), (4, "b")]);
        for damaged in [numbered(&[4, 5, 5]), numbered(&[4, 5, 6, 4, 5, 7]), differing] {
            assert_eq!(without_repeat(damaged.clone()), damaged);
        }
    }

    #[test]
    fn markers_and_emptied_batches_are_passed_up_to_the_next_record() {
        let stored = [batch(2..3, 1, true), batch(3..7, 0, false), batch(7..9, 2, false)];
        assert_eq!(explain_empty_reply(2, stored, None), NoRecordsBefore(7));
        assert_eq!(explain_empty_reply(2, [], None), Unexplained);
        assert_eq!(explain_empty_reply(5, [batch(2..3, 1, true)], None), Unexplained);
    }

    #[test]
    fn a_batch_with_records_is_passed_only_if_it_fitted_and_they_can_all_lie_below() {
        let compacted = batch(0..4, 2, false);
        let explain = |offset, known| explain_empty_reply(offset, [compacted.clone()], known);
        assert_eq!(explain(2, None), NeedsLargerFetch(compacted.clone()));
        assert_eq!(explain(2, Some(&compacted)), NoRecordsBefore(4));
        assert_eq!(explain(1, Some(&compacted)), Unexplained);
    }
}
