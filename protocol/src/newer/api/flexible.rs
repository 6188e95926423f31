//! The flexible encoding, whose lengths are varints and whose structures end in tagged fields.

use bytes::{BufMut, BytesMut};

use crate::DecodeErrorKind;
use crate::varint::{put_unsigned, take_unsigned};
use crate::wire::{Parsed, fail};

pub(super) const NO_TAGGED_FIELDS: u8 = 0;

/// Writes the length of a string, of bytes or of an array. It is sent plus one, and 0 means null.
pub(super) fn put_len(out: &mut BytesMut, len: Option<usize>) {
    put_unsigned(out, len.map_or(0, |len| len as u64 + 1));
}

pub(super) fn put_bytes(out: &mut BytesMut, bytes: Option<&[u8]>) {
    put_len(out, bytes.map(<[u8]>::len));
    out.put_slice(bytes.unwrap_or_default());
}

/// Reads what [`put_len`] writes. The length is no more than the number of bytes after it.
pub(super) fn take_len(input: &[u8]) -> Parsed<'_, Option<usize>> {
    match number(input)? {
        (rest, 0) => Ok((rest, None)),
        _ => bounded_number(input, 1).map(|(rest, len)| (rest, Some(len))),
    }
}

pub(super) fn take_bytes(input: &[u8]) -> Parsed<'_, Option<&[u8]>> {
    let (rest, len) = take_len(input)?;
    Ok((&rest[len.unwrap_or(0)..], len.map(|len| &rest[..len])))
}

pub(super) fn skip_tagged_fields(input: &[u8]) -> Parsed<'_, ()> {
    let (mut input, count) = bounded_number(input, 0)?;
    for _ in 0..count {
        let (after_tag, _) = number(input)?;
        let (value, len) = bounded_number(after_tag, 0)?;
        input = &value[len..];
    }
    Ok((input, ()))
}

/// A number that was sent plus `bias`, and that is no more than the bytes after it.
fn bounded_number(input: &[u8], bias: u64) -> Parsed<'_, usize> {
    let (rest, sent) = number(input)?;
    match usize::try_from(sent.saturating_sub(bias)).unwrap_or(usize::MAX) {
        claimed if claimed <= rest.len() => Ok((rest, claimed)),
        claimed => fail(input, DecodeErrorKind::Overrun { claimed, left: rest.len() }),
    }
}

fn number(input: &[u8]) -> Parsed<'_, u64> {
    let mut rest = input;
    match take_unsigned(&mut rest) {
        Some(number) => Ok((rest, number)),
        None => fail(input, DecodeErrorKind::Truncated),
    }
}
