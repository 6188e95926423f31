//! Integers of variable length: seven bits to a byte, the lowest first. Signed ones are zigzag
//! encoded, so that small negative numbers are short too.

use bytes::BufMut;

const MORE: u8 = 0x80;
const MAX_BYTES: usize = 10;

#[inline]
pub(crate) fn put_unsigned(out: &mut impl BufMut, mut value: u64) {
    while value >= u64::from(MORE) {
        out.put_u8(value as u8 | MORE);
        value >>= 7;
    }
    out.put_u8(value as u8);
}

#[inline]
pub(crate) fn put_signed(out: &mut impl BufMut, value: i64) {
    put_unsigned(out, zigzag(value));
}

/// How many bytes [`put_signed`] writes.
#[inline]
pub(crate) fn signed_len(value: i64) -> usize {
    (zigzag(value) | 1).ilog2() as usize / 7 + 1
}

/// `None` if `input` ends inside the number, or the number is too long.
#[inline]
pub(crate) fn take_unsigned(input: &mut &[u8]) -> Option<u64> {
    // Nearly every length and delta in a record takes one or two bytes.
    match **input {
        [low @ ..MORE, ref rest @ ..] => {
            *input = rest;
            Some(low.into())
        }
        [low, high @ ..MORE, ref rest @ ..] => {
            *input = rest;
            Some(u64::from(low & !MORE) | u64::from(high) << 7)
        }
        _ => take_long(input),
    }
}

fn take_long(input: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for (index, &byte) in input.iter().take(MAX_BYTES).enumerate() {
        value |= u64::from(byte & !MORE) << (7 * index);
        if byte & MORE == 0 {
            *input = &input[index + 1..];
            return Some(value);
        }
    }
    None
}

#[inline]
pub(crate) fn take_signed(input: &mut &[u8]) -> Option<i64> {
    take_unsigned(input).map(|value| (value >> 1) as i64 ^ -((value & 1) as i64))
}

/// How many bytes [`put_field`] writes.
#[inline]
pub(crate) fn field_len(field: Option<&[u8]>) -> usize {
    field.map_or(1, |bytes| signed_len(bytes.len() as i64) + bytes.len())
}

/// Bytes after their signed length, which is -1 for null.
#[inline]
pub(crate) fn put_field(out: &mut Vec<u8>, field: Option<&[u8]>) {
    put_signed(out, field.map_or(-1, |bytes| bytes.len() as i64));
    out.extend_from_slice(field.unwrap_or_default());
}

/// What [`put_field`] wrote, or `None` if `input` does not start with that.
#[inline]
pub(crate) fn take_field<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match take_signed(input)? {
        -1 => Some(None),
        len => input.split_off(..usize::try_from(len).ok()?).map(Some),
    }
}

#[inline]
fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}
