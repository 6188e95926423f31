//! Output formats for records: JSON lines, or a template as given with `-f`.

use kafka08::client::{Headers, Record};
use kafka08_archive::json_lines;

/// How to print a record.
#[derive(Clone, Debug)]
pub(crate) enum Format {
    Json,
    Template {
        tokens: Vec<Token>,
        /// What to print for a null key or value.
        null: &'static [u8],
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Token {
    /// Separate from `Text` for speed: a one-byte delimiter is not worth a call to `memcpy`.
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
    Timestamp,
    Headers,
}

impl Format {
    /// Appends `record` to `out`.
    #[inline]
    pub(crate) fn append(&self, record: &Record<'_>, out: &mut Vec<u8>) {
        let Self::Template { tokens, null } = self else {
            return json_lines::write(record, out);
        };
        let length = |bytes: Option<&[u8]>| bytes.map_or(-1, |bytes| bytes.len() as i32);
        for token in tokens {
            match token {
                Token::Byte(byte) => out.push(*byte),
                Token::Text(text) => out.extend_from_slice(text),
                Token::Topic => out.extend_from_slice(record.topic.as_bytes()),
                Token::Partition => append_number(record.partition.into(), out),
                Token::Offset => append_number(record.offset, out),
                Token::Key => out.extend_from_slice(record.key.unwrap_or(null)),
                Token::KeyLength => append_number(length(record.key).into(), out),
                Token::Value => out.extend_from_slice(record.value.unwrap_or(null)),
                Token::ValueLength => append_number(length(record.value).into(), out),
                Token::BinaryValueLength => out.extend(length(record.value).to_be_bytes()),
                Token::Timestamp => append_number(record.timestamp.map_or(-1, |it| it.millis), out),
                Token::Headers => append_headers(record.headers, out),
            }
        }
    }
}

impl Token {
    pub(crate) fn text(bytes: Vec<u8>) -> Self {
        match *bytes {
            [byte] => Self::Byte(byte),
            _ => Self::Text(bytes),
        }
    }

    /// Parses the argument of `-f`.
    pub(crate) fn parse_all(mut template: &str) -> Result<Vec<Self>, String> {
        let mut tokens = Vec::new();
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
                Some('T') => Self::Timestamp,
                Some('h') => Self::Headers,
                Some('%') => Self::Byte(b'%'),
                _ => return Err("% must be followed by one of t p o k K s S R T h %".to_owned()),
            };
            tokens.extend([Self::text(unescape(text)?), token]);
            template = rest.as_str();
        }
        tokens.push(Self::text(unescape(template)?));
        tokens.retain(|token| *token != Self::Text(Vec::new()));
        Ok(tokens)
    }
}

/// Converts `text` to bytes, expanding the escapes `\n`, `\r`, `\t`, `\\` and `\xNN`.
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

/// As kcat prints them: `a=1,b=NULL`.
fn append_headers(headers: Headers<'_>, out: &mut Vec<u8>) {
    for (index, header) in headers.iter().enumerate() {
        let comma: &[u8] = if index == 0 { b"" } else { b"," };
        for part in [comma, header.name, b"=", header.value.unwrap_or(b"NULL")] {
            out.extend_from_slice(part);
        }
    }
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
            [Token::Key, Token::Text(b"\xff\\\xc3\xa9".into()), Token::Byte(b'%'), Token::Byte(9)];
        assert_eq!(Token::parse_all(r"%k\xfF\\é%%\t").unwrap(), expected);
    }

    #[test]
    fn an_unknown_token_or_escape_is_refused() {
        for template in ["%", "%x", "%é", r"\", r"\q", r"\x1", r"\x+1", r"\xé"] {
            assert!(Token::parse_all(template).is_err(), "{template}");
        }
    }
}
