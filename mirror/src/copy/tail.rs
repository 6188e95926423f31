//! What the end of a target partition says about the copy.

use std::ops::Range;

use kafka08_client::Fingerprint;
use kafka08_protocol::ProducerSequence;

use crate::target::PartitionEnd;
use crate::target_records::{TargetChunk, TargetRecord};
use crate::{CopyError, Refusal};

/// The producer id of every mirror and load. Clusters give out ids from 0 upwards, so never this one.
const PRODUCER_ID: i64 = i64::from_be_bytes(*b"\0kafka08");
/// The producer id of late records, whose sequence numbers count only those. It follows the ids of all
/// generations.
pub(crate) const LATE_PRODUCER_ID: i64 = PRODUCER_ID + (1 << u16::BITS);
/// How many offsets are read at first to find where a repeat begins.
const FIRST_STEP: i64 = 1 << 14;

/// The end of a target partition that no other producer is known to have written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Tail {
    /// The offset that the next record will get.
    pub(crate) end: i64,
    pub(crate) last: Last,
    /// What is added to the producer id. It rises behind each repeat, since the broker would expect the
    /// old id to go on from the repeat's sequence numbers.
    pub(crate) generation: u16,
}

/// The last record of a target partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Last {
    /// It holds none.
    Nothing,
    Padding,
    /// A copy of the source's record with this fingerprint.
    Copy(Fingerprint),
    /// The same, but compaction has removed later ones, which were tombstones.
    EarlierCopy(Fingerprint),
}

/// The producer and sequence number of a record that is to get `offset`.
pub(crate) fn sequence_at(offset: i64, generation: u16) -> ProducerSequence {
    let producer_id = PRODUCER_ID + i64::from(generation);
    ProducerSequence { producer_id, epoch: 0, base_sequence: 0 }.advanced(offset)
}

/// Whether `producer` is a mirror, a load or a cut-over.
pub(crate) fn writes_copies(producer: ProducerSequence) -> bool {
    (PRODUCER_ID..=LATE_PRODUCER_ID).contains(&producer.producer_id)
}

/// If a mirror or a load wrote the record at `offset`: its generation, and by how many offsets it lies
/// above the place that it was sent for.
fn placement(offset: i64, producer: Option<ProducerSequence>) -> Option<(u16, i32)> {
    let producer = producer.filter(|it| it.epoch == 0)?;
    let generation = u16::try_from(producer.producer_id.checked_sub(PRODUCER_ID)?).ok()?;
    // Sequence numbers have 31 bits.
    let shift = sequence_at(offset, 0).base_sequence.wrapping_sub(producer.base_sequence) << 1 >> 1;
    Some((generation, shift))
}

/// The warning for repeats at the target's `offsets` that have been accepted.
pub(crate) fn describe_repeats(offsets: &Range<i64>) -> String {
    let (first, last) = (offsets.start, offsets.end - 1);
    format!("some of the records at the target's offsets {first} to {last} are there twice")
}

impl Last {
    /// The source's record that it is a copy of.
    pub(crate) fn copy(self) -> Option<Fingerprint> {
        if let Self::Copy(record) | Self::EarlierCopy(record) = self { Some(record) } else { None }
    }
}

impl Tail {
    pub(crate) const EMPTY: Self = Self { end: 0, last: Last::Nothing, generation: 0 };

    /// The last record is enough to rule out other producers and repeats. Either would have shifted
    /// all later offsets away from their sequence numbers.
    pub(crate) fn of(found: PartitionEnd) -> Result<Self, Refusal> {
        let end = found.held.end;
        let Some(last) = found.last else { return Ok(Self { end, ..Self::EMPTY }) };
        let other_writer = Refusal::OtherWriter { offset: last.offset };
        let Some((generation, 0)) = placement(last.offset, last.producer) else {
            return Err(other_writer);
        };
        let last = match last.copy() {
            Some(copy) if last.offset == end - 1 => Last::Copy(copy),
            Some(copy) => Last::EarlierCopy(copy),
            None if last.key.is_none() && last.value.is_none() => Last::Padding,
            None => return Err(other_writer),
        };
        Ok(Self { end, last, generation })
    }

    /// As [`of`](Self::of), but if the partition ends in batches that came late, it takes their
    /// furthest copy as the last, and also returns their offsets. `read` reads the partition.
    ///
    /// Such a batch was sent for an end that the partition once had, so it leaves no record out.
    pub(crate) async fn behind_repeats<F: Future<Output = Result<TargetChunk, CopyError>>>(
        found: PartitionEnd,
        read: impl Fn(Range<i64>) -> F,
    ) -> Result<Result<(Self, Option<Range<i64>>), Refusal>, CopyError> {
        let is_late = |it: &_| matches!(it, Some((_, 1..)));
        if !is_late(&found.last.as_ref().and_then(|last| placement(last.offset, last.producer))) {
            return Ok(Self::of(found).map(|tail| (tail, None)));
        }
        let (Range { start, end }, mut step) = (found.held, FIRST_STEP);
        loop {
            let from = end.saturating_sub(step).max(start);
            // All of these describe the records from the last one that is in its place.
            let (mut has_begun, mut other, mut first_late) = (from == start, None, None);
            let (mut furthest, mut generation, mut unread) = (None::<Fingerprint>, 0, from..end);
            while !unread.is_empty() {
                let chunk = read(unread.clone()).await?;
                for TargetRecord { offset, copy, producer, .. } in chunk.records {
                    match (placement(offset, producer), copy) {
                        (Some((of, 0)), _) => {
                            (has_begun, other, first_late) = (true, None, None);
                            (furthest, generation) = (copy, of);
                        }
                        (Some((of, 1..)), Some(copy)) => {
                            first_late.get_or_insert(offset);
                            furthest =
                                furthest.filter(|it| it.offset() > copy.offset()).or(Some(copy));
                            generation = generation.max(of);
                        }
                        _ => (has_begun, other) = (true, Some(offset)),
                    }
                }
                unread.start = chunk.offsets.end;
            }
            if has_begun {
                return Ok(match (other, first_late.zip(furthest), generation.checked_add(1)) {
                    (None, Some((first, last)), Some(generation)) => {
                        Ok((Self { end, last: Last::Copy(last), generation }, Some(first..end)))
                    }
                    _ => Err(Refusal::OtherWriter { offset: other.unwrap_or(end - 1) }),
                });
            }
            step = step.saturating_mul(8);
        }
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use futures::FutureExt;
    use kafka08_protocol::{Limits, read_batches};

    use super::*;
    use crate::target::LastRecord;

    /// Each record of a segment that Kafka 4.1.1 stored for the first mirror, as if it were the last.
    fn stored_ends() -> Vec<PartitionEnd> {
        let segment = Bytes::from_static(include_bytes!("../../fixtures/partition-v1.log"));
        let mut ends = Vec::new();
        for batch in read_batches(&segment.into(), Limits::default()).map(Result::unwrap) {
            ends.extend(batch.messages.iter().map(|record| PartitionEnd {
                held: 0..record.offset + 1,
                last: Some(LastRecord::of(&batch, &record)),
            }));
        }
        ends
    }

    #[test]
    fn a_copy_goes_on_behind_any_record_of_the_first_stored_form() {
        let records = [
            (Some("a"), Some("first")),
            (None, Some("")),
            (Some(""), None),
            (Some("z"), Some("last")),
        ];
        let expected = (0..).zip(records).map(|(offset, (key, value))| {
            let last =
                Fingerprint::of_parts(offset, key.map(str::as_bytes), value.map(str::as_bytes));
            Ok(Tail { end: offset + 1, last: Last::Copy(last), generation: 0 })
        });
        assert_eq!(
            Vec::from_iter(stored_ends().into_iter().map(Tail::of)),
            Vec::from_iter(expected)
        );
    }

    #[test]
    fn a_copy_that_is_not_at_its_sequence_number_shows_another_writer() {
        let mut shifted = stored_ends().remove(3);
        (shifted.held.end, shifted.last.as_mut().unwrap().offset) = (5, 4);
        assert_eq!(Tail::of(shifted), Err(Refusal::OtherWriter { offset: 4 }));
    }

    /// Each record is the offset that it was sent for, which is also the source's, or -1 for another's.
    fn behind_repeats(log: &[i64]) -> Result<(i64, Option<Range<i64>>), Refusal> {
        let record = |offset: i64| {
            let meant = Some(log[offset as usize]).filter(|it| *it >= 0);
            let copy = meant.map(|it| Fingerprint::of_parts(it, None, None));
            TargetRecord {
                offset,
                copy,
                producer: meant.map(|it| sequence_at(it, 0)),
                ..<_>::default()
            }
        };
        let TargetRecord { offset, copy, producer, .. } = record(log.len() as i64 - 1);
        let source_offset = copy.map(|it| it.offset());
        let last =
            LastRecord { offset, source_offset, key: None, value: None, producer, timestamp: 0 };
        let found = PartitionEnd { held: 0..offset + 1, last: Some(last) };
        let read = async |offsets: Range<i64>| {
            Ok(TargetChunk { records: offsets.clone().map(record).collect(), offsets })
        };
        let (tail, repeats) = Tail::behind_repeats(found, read).now_or_never().unwrap().unwrap()?;
        assert_eq!(tail.generation, u16::from(repeats.is_some()));
        Ok((tail.last.copy().unwrap().offset(), repeats))
    }

    #[test]
    fn a_copy_goes_on_behind_its_furthest_record_only_if_all_that_is_shifted_is_its_own() {
        assert_eq!(behind_repeats(&[0, 1, 2]), Ok((2, None)));
        assert_eq!(behind_repeats(&[0, 1, 2, 3, 1, 2]), Ok((3, Some(4..6))));
        assert_eq!(behind_repeats(&[0, 1, 0, 1, 2, 3]), Ok((3, Some(2..6))));
        let long = Vec::from_iter((0..40_000).chain(0..30_000));
        assert_eq!(behind_repeats(&long), Ok((39_999, Some(40_000..70_000))));
        assert_eq!(behind_repeats(&[0, -1, 1]), Err(Refusal::OtherWriter { offset: 1 }));
        // The target lost records while a batch was on its way.
        assert_eq!(behind_repeats(&[0, 5]), Err(Refusal::OtherWriter { offset: 1 }));
    }

    #[test]
    fn sequence_numbers_wrap_as_the_brokers_do() {
        let wrapped =
            [(1 << 31) - 1, 1 << 31, (5 << 31) + 7].map(|it| sequence_at(it, 0).base_sequence);
        assert_eq!(wrapped, [i32::MAX, 0, 7]);
    }
}
