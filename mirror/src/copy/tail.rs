//! What the end of a target partition says about the copy.

use kafka08_client::Fingerprint;
use kafka08_protocol::ProducerSequence;

use crate::Refusal;
use crate::target::PartitionEnd;

/// The producer id of every mirror and load. Clusters give out ids from 0 upwards, so never this one.
const PRODUCER_ID: i64 = i64::from_be_bytes(*b"\0kafka08");

/// The end of a target partition that no other producer is known to have written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Tail {
    /// The offset that the next record will get.
    pub(crate) end: i64,
    pub(crate) last: Last,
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
pub(crate) fn sequence_at(offset: i64) -> ProducerSequence {
    ProducerSequence { producer_id: PRODUCER_ID, epoch: 0, base_sequence: 0 }.advanced(offset)
}

impl Last {
    /// The source's record that it is a copy of.
    pub(crate) fn copy(self) -> Option<Fingerprint> {
        if let Self::Copy(record) | Self::EarlierCopy(record) = self { Some(record) } else { None }
    }
}

impl Tail {
    /// The last record is enough to rule out other producers. Any record of theirs would have
    /// shifted all later offsets away from their sequence numbers.
    pub(crate) fn of(found: PartitionEnd) -> Result<Self, Refusal> {
        let end = found.held.end;
        let Some(last) = found.last else { return Ok(Self { end, last: Last::Nothing }) };
        let is_ours = last.producer == Some(sequence_at(last.offset));
        let last = match last.copy().filter(|copy| (0..i64::MAX).contains(&copy.offset())) {
            Some(copy) if is_ours && last.offset == end - 1 => Last::Copy(copy),
            Some(copy) if is_ours => Last::EarlierCopy(copy),
            None if is_ours && last.key.is_none() && last.value.is_none() => Last::Padding,
            _ => return Err(Refusal::OtherWriter { offset: last.offset }),
        };
        Ok(Self { end, last })
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use kafka08_protocol::{Limits, read_batches};

    use super::*;
    use crate::header::source_offset;
    use crate::target::LastRecord;

    /// Each record of a segment that Kafka 4.1.1 stored for the first mirror, as if it were the last.
    fn stored_ends() -> Vec<PartitionEnd> {
        let segment = Bytes::from_static(include_bytes!("../../fixtures/partition-v1.log"));
        let mut ends = Vec::new();
        for batch in read_batches(&segment, Limits::default()).map(Result::unwrap) {
            ends.extend(batch.records().map(|record| PartitionEnd {
                held: 0..record.offset + 1,
                last: Some(LastRecord {
                    offset: record.offset,
                    source_offset: source_offset(&record),
                    key: record.key.map(Bytes::copy_from_slice),
                    value: record.value.map(Bytes::copy_from_slice),
                    producer:
                        batch.producer.map(|it| it.advanced(record.offset - batch.offsets.start)),
                    timestamp: record.timestamp,
                }),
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
            Ok(Tail { end: offset + 1, last: Last::Copy(last) })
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

    #[test]
    fn sequence_numbers_wrap_as_the_brokers_do() {
        let wrapped =
            [(1 << 31) - 1, 1 << 31, (5 << 31) + 7].map(|it| sequence_at(it).base_sequence);
        assert_eq!(wrapped, [i32::MAX, 0, 7]);
    }
}
