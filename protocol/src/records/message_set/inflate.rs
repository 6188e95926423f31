//! Turns a wrapper into the plain entries that it holds.

use crc32fast::Hasher;

use super::MessageErrorKind;
use super::entry::{ATTRIBUTES_AT, Entry, Fields, Head, TIMESTAMP_AT, head};
use crate::compression::Output;
use crate::{Limits, Message, Timestamp, TimestampKind};

/// Appends the messages inside `wrapper` to `out` as checked, plain entries with absolute
/// offsets. On an error, `out` is as it was.
pub(super) fn inflate(
    wrapper: &Fields<'_>,
    limits: Limits,
    out: &mut Output,
) -> Result<(), MessageErrorKind> {
    let start = out.len();
    out.allow(limits.max_decompressed_bytes);
    let inflater = Inflater { max_nesting: limits.max_nesting, hasher: Hasher::new() };
    inflater.flatten(wrapper, 1, out).inspect_err(|_| out.truncate(start))
}

struct Inflater {
    max_nesting: usize,
    hasher: Hasher,
}

impl Inflater {
    fn flatten(
        &self,
        wrapper: &Fields<'_>,
        depth: usize,
        out: &mut Output,
    ) -> Result<(), MessageErrorKind> {
        if depth > self.max_nesting {
            return Err(MessageErrorKind::TooDeep(self.max_nesting));
        }
        let (start, codec) = (out.len(), wrapper.codec()?);
        if let Some(value) = wrapper.message.value {
            codec
                .inflate(value, out)
                .map_err(|error| MessageErrorKind::Decompress(codec, error))?;
        }

        let mut is_nested = false;
        for_each_entry(out.tail(start), |entry, _| {
            is_nested |= entry.verify(&self.hasher)?.is_wrapper();
            Ok(())
        })?;
        // Brokers never store nested wrappers, so this path may cost a copy.
        if is_nested {
            let inner = out.tail(start).to_vec();
            out.truncate(start);
            for_each_entry(&inner, |entry, bytes| match entry.fields() {
                Some(fields) if fields.is_wrapper() => self.flatten(&fields, depth + 1, out),
                _ => {
                    out.put_back(bytes);
                    Ok(())
                }
            })?;
        }
        if wrapper.is_format_1 {
            apply_format_1(wrapper, out.tail(start))?;
        }
        Ok(())
    }
}

#[inline]
fn for_each_entry<'a>(
    mut entries: &'a [u8],
    mut visit: impl FnMut(Entry<'a>, &'a [u8]) -> Result<(), MessageErrorKind>,
) -> Result<(), MessageErrorKind> {
    while !entries.is_empty() {
        let entry = match head(entries) {
            Head::Whole(entry) => entry,
            Head::Cut(_) => return Err(MessageErrorKind::CutInside),
            Head::BadSize { size, .. } => return Err(MessageErrorKind::SizeInside(size)),
        };
        let bytes;
        (bytes, entries) = entries.split_at(entry.len());
        visit(entry, bytes)?;
    }
    Ok(())
}

/// In format 1 the inner offsets are relative, and the wrapper's time may replace the inner ones.
fn apply_format_1(wrapper: &Fields<'_>, mut entries: &mut [u8]) -> Result<(), MessageErrorKind> {
    let mut last = 0;
    for_each_entry(entries, |entry, _| {
        last = entry.offset;
        Ok(())
    })?;
    // Some producers leave the wrapper's offset at 0.
    let Message { offset: wrapper_offset, timestamp, .. } = wrapper.message;
    let base = if wrapper_offset == 0 { 0 } else { wrapper_offset.wrapping_sub(last) };
    let kind_flag = wrapper.attributes & TimestampKind::FLAG;
    while let Head::Whole(entry) = head(entries) {
        let (len, offset) = (entry.len(), base.wrapping_add(entry.offset));
        let is_format_1 = entry.fields().is_some_and(|inner| inner.is_format_1);
        entries[..8].copy_from_slice(&offset.to_be_bytes());
        if is_format_1 {
            entries[ATTRIBUTES_AT] = kind_flag;
            if kind_flag != 0 {
                let time = timestamp.map_or(Timestamp::NONE, |it| it.millis);
                entries[TIMESTAMP_AT..][..8].copy_from_slice(&time.to_be_bytes());
            }
        }
        entries = &mut entries[len..];
    }
    Ok(())
}
