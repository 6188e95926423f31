//! The layout of one record of a batch: `length, attributes, time delta, offset delta, key, value,
//! headers`.

use super::BatchHeader;
use crate::varint::{take_field, take_signed};
use crate::{Headers, Message, Timestamp, TimestampKind};

/// What the records that are left of a batch take from its header.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::records) struct BatchRest {
    /// How many records are left. With 0, an entry comes next.
    pub(in crate::records) count: u32,
    base_offset: i64,
    /// What each record's delta is added to, or with `LogAppendTime` the time of all.
    time: i64,
    kind: TimestampKind,
}

impl BatchRest {
    /// All records of the batch.
    #[inline]
    pub(in crate::records) fn of(header: &BatchHeader) -> Self {
        let kind = header.timestamp_kind();
        let time = match kind {
            TimestampKind::CreateTime => header.base_timestamp,
            TimestampKind::LogAppendTime => header.max_timestamp,
        };
        Self { count: header.record_count, base_offset: header.offsets.start, time, kind }
    }

    /// Takes the next record from the front of `input`, or gives `None` if it is malformed. Its
    /// headers are checked only with `CHECK`.
    #[inline(always)]
    pub(in crate::records) fn take<'a, const CHECK: bool>(
        &mut self,
        input: &mut &'a [u8],
    ) -> Option<Message<'a>> {
        self.count = self.count.checked_sub(1)?;
        let (_attributes, mut fields) = take_field(input)??.split_first()?;
        let fields = &mut fields;
        let (time_delta, offset_delta) = (take_signed(fields)?, take_signed(fields)?);
        let (key, value) = (take_field(fields)?, take_field(fields)?);
        let header_count = usize::try_from(take_signed(fields)?).ok()?;
        let headers = match CHECK {
            true => Headers::take(fields, header_count).filter(|_| fields.is_empty())?,
            false => Headers::checked_before(fields),
        };
        let millis = match self.kind {
            TimestampKind::CreateTime => self.time.wrapping_add(time_delta),
            TimestampKind::LogAppendTime => self.time,
        };
        let offset = self.base_offset.checked_add(offset_delta)?;
        Some(Message { offset, timestamp: Timestamp::new(millis, self.kind), key, value, headers })
    }
}
