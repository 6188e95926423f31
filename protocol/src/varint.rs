//! Integers of variable length: seven bits to a byte, the lowest first. Signed ones are zigzag
//! encoded, so that small negative numbers are short too.

#![cfg_attr(not(feature = "record-batches"), allow(dead_code, reason = "only records are signed"))]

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

#[inline]
fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}
