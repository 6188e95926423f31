//! The header that ties a copy to the record that it was made from.

use kafka08_protocol::BatchRecord;

/// The header in which each copy carries its offset in the source, in decimal digits.
pub(crate) const OFFSET_HEADER: &str = "kafka08.offset";

/// The offset in the source of the record that `record` is a copy of. It is `None` if the header
/// is missing, or holds anything but an offset.
#[inline]
pub(crate) fn source_offset(record: &BatchRecord<'_>) -> Option<i64> {
    parse_offset(record.header(OFFSET_HEADER)?)
}

#[inline]
fn parse_offset(digits: &[u8]) -> Option<i64> {
    let add = |offset: i64, digit: &u8| {
        let digit = digit.is_ascii_digit().then(|| i64::from(digit - b'0'))?;
        offset.checked_mul(10)?.checked_add(digit)
    };
    // There must be room for the offset after it.
    digits.iter().try_fold(0, add).filter(|offset| !digits.is_empty() && *offset < i64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_decimal_digits_are_an_offset() {
        assert_eq!(parse_offset(b"0"), Some(0));
        assert_eq!(parse_offset(b"9223372036854775806"), Some(i64::MAX - 1));
        for bad in ["", "-1", "+1", "1 ", "0x1", "9223372036854775807", "99999999999999999999"] {
            assert_eq!(parse_offset(bad.as_bytes()), None, "{bad:?}");
        }
    }
}
