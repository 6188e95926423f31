//! The forms in which records are printed.

use kafka08::client::Record;
use kafka08::receiver::json_lines;

/// How to print a record.
#[derive(Clone, Debug)]
pub(crate) enum Format {
    Json,
    Template {
        pieces: Vec<Piece>,
        /// What stands for a null key or value.
        null: &'static [u8],
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Piece {
    /// Apart from `Text`, since a lone delimiter is too short to be worth a call to `memcpy`.
    Byte(u8),
    Text(Vec<u8>),
    Topic,
    Partition,
    Offset,
    Key,
    KeyLength,
    Value,
    ValueLength,
    BinaryValueLength,
}

impl Format {
    /// Appends `record` to `out`.
    #[inline]
    pub(crate) fn append(&self, record: &Record<'_>, out: &mut Vec<u8>) {
        let Self::Template { pieces, null } = self else {
            return json_lines::write(record, out);
        };
        let length = |bytes: Option<&[u8]>| bytes.map_or(-1, |bytes| bytes.len() as i32);
        for piece in pieces {
            match piece {
                Piece::Byte(byte) => out.push(*byte),
                Piece::Text(text) => out.extend_from_slice(text),
                Piece::Topic => out.extend_from_slice(record.topic.as_bytes()),
                Piece::Partition => append_number(record.partition.into(), out),
                Piece::Offset => append_number(record.offset, out),
                Piece::Key => out.extend_from_slice(record.key.unwrap_or(null)),
                Piece::KeyLength => append_number(length(record.key).into(), out),
                Piece::Value => out.extend_from_slice(record.value.unwrap_or(null)),
                Piece::ValueLength => append_number(length(record.value).into(), out),
                Piece::BinaryValueLength => out.extend(length(record.value).to_be_bytes()),
            }
        }
    }
}

impl Piece {
    pub(crate) fn text(bytes: Vec<u8>) -> Self {
        match *bytes {
            [byte] => Self::Byte(byte),
            _ => Self::Text(bytes),
        }
    }

    /// Reads the argument of `-f`.
    pub(crate) fn parse_all(mut template: &str) -> Result<Vec<Self>, String> {
        let mut pieces = Vec::new();
        while let Some((text, rest)) = template.split_once('%') {
            let mut rest = rest.chars();
            let token = match rest.next() {
                Some('t') => Self::Topic,
                Some('p') => Self::Partition,
                Some('o') => Self::Offset,
                Some('k') => Self::Key,
                Some('K') => Self::KeyLength,
                Some('s') => Self::Value,
                Some('S') => Self::ValueLength,
                Some('R') => Self::BinaryValueLength,
                Some('%') => Self::Byte(b'%'),
                _ => return Err("% must be followed by one of t p o k K s S R %".to_owned()),
            };
            pieces.extend([Self::text(unescape(text)?), token]);
            template = rest.as_str();
        }
        pieces.push(Self::text(unescape(template)?));
        pieces.retain(|piece| *piece != Self::Text(Vec::new()));
        Ok(pieces)
    }
}

/// The bytes that `text` spells with `\n`, `\r`, `\t`, `\\` and `\xNN`.
pub(crate) fn unescape(mut text: &str) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    while let Some((plain, escape)) = text.split_once('\\') {
        let digit = |digit: &u8| char::from(*digit).to_digit(16);
        let (byte, len) = match escape.as_bytes() {
            [b'n', ..] => Some((b'\n', 1)),
            [b'r', ..] => Some((b'\r', 1)),
            [b't', ..] => Some((b'\t', 1)),
            [b'\\', ..] => Some((b'\\', 1)),
            [b'x', high, low, ..] => {
                digit(high).zip(digit(low)).map(|(high, low)| ((high << 4 | low) as u8, 3))
            }
            _ => None,
        }
        .ok_or(r"\ must be followed by n, r, t, \, or x and two hex digits")?;
        bytes.extend(plain.bytes().chain([byte]));
        text = &escape[len..];
    }
    bytes.extend(text.bytes());
    Ok(bytes)
}

fn append_number(number: i64, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_template_is_cut_into_text_and_tokens() {
        let expected =
            [Piece::Key, Piece::Text(b"\xff\\\xc3\xa9".into()), Piece::Byte(b'%'), Piece::Byte(9)];
        assert_eq!(Piece::parse_all(r"%k\xfF\\é%%\t").unwrap(), expected);
    }

    #[test]
    fn an_unknown_token_or_escape_is_refused() {
        for template in ["%", "%T", "%é", r"\", r"\q", r"\x1", r"\x+1", r"\xé"] {
            assert!(Piece::parse_all(template).is_err(), "{template}");
        }
    }
}
