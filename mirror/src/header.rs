//! The header that ties a copy to the record that it was made from.

use kafka08_protocol::{Headers, Message, OwnedHeaders};

/// The header in which each copy carries its offset in the source, in decimal digits. It is the
/// copy's last header, so a record that is a copy already keeps its own one before that.
pub(crate) const OFFSET_HEADER: &str = "kafka08.offset";

/// The offset in the source of the record that `copy` is a copy of, and that record's headers. It is
/// `None` if the header is missing, or holds anything but an offset.
#[inline]
pub(crate) fn original_of<'a>(copy: &Message<'a>) -> Option<(i64, Headers<'a>)> {
    let (last, others) = copy.headers.split_last()?;
    let digits = last.value.filter(|_| last.name == OFFSET_HEADER.as_bytes())?;
    Some((parse_offset(digits)?, others))
}

pub(crate) fn source_offset(copy: &Message<'_>) -> Option<i64> {
    original_of(copy).map(|(offset, _)| offset)
}

/// Puts the headers for a copy of `record` into `headers`.
#[inline]
pub(crate) fn headers_of_copy(record: &Message<'_>, headers: &mut OwnedHeaders) {
    headers.assign(record.headers);
    headers.push(OFFSET_HEADER, Some(itoa::Buffer::new().format(record.offset).as_bytes()));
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
