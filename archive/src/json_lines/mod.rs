//! Records as JSON, one object a line, in a form that loses nothing.
//!
//! ```json
//! {"topic":"t","partition":0,"offset":7,"key":null,"payload":"text"}
//! ```
//!
//! A key or value that is not UTF-8 appears as `key_base64` or `payload_base64` in its place.
//! A record that has a time or headers also has `tstype` and `ts`, or `headers`, as kcat writes them.

mod fields;

use std::borrow::Cow;
use std::io::{self, BufRead, BufReader, Read};

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::bufread::MultiGzDecoder;
use kafka08_client::settings::abridged;
use kafka08_client::{Headers, OwnedHeaders, Record, Timestamp};

#[cfg(feature = "parquet")]
pub(crate) use self::fields::is_annotation;
use self::fields::{Bytes, Fields, HeaderFields, Integer, Text};
use crate::record;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// No text starts with this control character.
const GZIP_FIRST_BYTE: u8 = 0x1f;
const EXPECTED: &str =
    r#"expected a JSON object such as {"payload":"text"}, in UTF-8 and ended by LF"#;
const NOT_UTF8: &str = "it is not UTF-8. Save the file as UTF-8, with binary data in \
    \"payload_base64\". Raw bytes are read only in a line of kcat's that has its \"broker\"";
/// The longest string of Kafka's protocol.
const MAX_TOPIC_BYTES: usize = i16::MAX as usize;

/// A line that was read back. Only the value has to be there.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Line<'a> {
    /// The topic that the record came from.
    pub topic: Option<Cow<'a, str>>,
    /// Its partition.
    pub partition: Option<i32>,
    /// Its offset.
    pub offset: Option<i64>,
    /// Null differs from empty.
    pub key: Option<Cow<'a, [u8]>>,
    /// Null differs from empty.
    pub value: Option<Cow<'a, [u8]>>,
    /// Its time.
    pub timestamp: Option<Timestamp>,
    /// Its headers.
    pub headers: OwnedHeaders,
    /// Whether it has a field for the key, null or not.
    pub(crate) names_key: bool,
}

/// Appends `record` and a newline to `out`.
pub fn write(record: &Record<'_>, out: &mut Vec<u8>) {
    let mut number = itoa::Buffer::new();
    out.extend_from_slice(br#"{"topic":"#);
    write_string(record.topic, out);
    out.extend_from_slice(br#","partition":"#);
    out.extend_from_slice(number.format(record.partition).as_bytes());
    out.extend_from_slice(br#","offset":"#);
    out.extend_from_slice(number.format(record.offset).as_bytes());
    if let Some(Timestamp { millis, kind }) = record.timestamp {
        for part in [r#","tstype":""#, kind.name(), r#"","ts":"#, number.format(millis)] {
            out.extend_from_slice(part.as_bytes());
        }
    }
    if !record.headers.is_empty() {
        write_headers(record.headers, out);
    }
    out.extend_from_slice(br#","key"#);
    finish_field(record.key, out);
    out.extend_from_slice(br#","payload"#);
    finish_field(record.value, out);
    out.extend_from_slice(b"}\n");
}

/// Reads one line, as [`write()`] or `kcat -J` wrote it. A byte-order mark and a line ending are
/// ignored, and so is kcat's `broker`. Any other field is an error unless it is
/// null or empty, since it may hold a part of the record. The error says what is wrong with the line.
///
/// kcat puts binary data into its strings as it is. In any other line, bytes that are not UTF-8 are
/// an error, since they may be text that was saved in another encoding.
pub fn read(line: &[u8]) -> Result<Line<'_>, String> {
    let line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line).trim_ascii_end();
    check_start(line)?;
    let malformed = |error| format!("{error}; {EXPECTED}");
    match serde_json::from_slice::<Fields<'_, false>>(line) {
        Ok(fields) => line_from(fields),
        Err(error) if str::from_utf8(line).is_ok() => Err(malformed(error)),
        Err(_) => match serde_json::from_slice::<Fields<'_, true>>(line).map_err(malformed)? {
            fields if fields.is_kcats => line_from(fields),
            _ => Err(NOT_UTF8.into()),
        },
    }
}

fn line_from<const RAW: bool>(fields: Fields<'_, RAW>) -> Result<Line<'_>, String> {
    if fields.payload.is_none() && fields.payload_base64.is_none() {
        return Err(r#"there is no "payload"; write a null one as null"#.into());
    }
    if let Some(name) = &fields.unread {
        return Err(format!(
            "the field {:?} is not read, so what it holds would be lost; a record has a \"key\" and \
             a \"payload\", or those with \"_base64\"",
            abridged(name)
        ));
    }
    if fields.topic.as_ref().is_some_and(|Text(topic)| topic.len() > MAX_TOPIC_BYTES) {
        return Err(format!(r#"the "topic" is longer than {MAX_TOPIC_BYTES} bytes"#));
    }
    let kind = fields.tstype.as_ref().map(|Bytes(kind)| &**kind);
    Ok(Line {
        timestamp: record::timestamp(fields.ts.map(|Integer(millis)| millis), kind)?,
        headers: read_headers(fields.headers, fields.headers_base64)?,
        topic: fields.topic.map(|Text(topic)| topic),
        partition: fields.partition.map(|Integer(partition)| partition),
        offset: fields.offset.map(|Integer(offset)| offset),
        names_key: fields.key.is_some() || fields.key_base64.is_some(),
        key: either("key", fields.key.flatten(), fields.key_base64)?,
        value: either("payload", fields.payload.flatten(), fields.payload_base64)?,
    })
}

/// Refuses a line, finished or not, that does not start as a JSON object. Serde would accept an
/// array, and would quote a string of any length in its error.
pub(crate) fn check_start(line: &[u8]) -> Result<(), String> {
    let line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
    match line.trim_ascii_start().first() {
        None | Some(b'{') => Ok(()),
        Some(_) => Err(EXPECTED.into()),
    }
}

/// Whether a line has only white space or a byte-order mark, and so is to be skipped.
pub fn is_blank(line: &[u8]) -> bool {
    line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line).trim_ascii().is_empty()
}

/// The text of `input`, which may be gzipped. It blocks until the first byte has come.
pub fn uncompressed(input: impl Read + Send + 'static) -> io::Result<Box<dyn Read + Send>> {
    let mut input = BufReader::new(input);
    Ok(match input.fill_buf()?.first() {
        Some(&GZIP_FIRST_BYTE) => Box::new(MultiGzDecoder::new(input)),
        _ => Box::new(input),
    })
}

fn either<'a, const RAW: bool>(
    name: &str,
    text: Option<Bytes<'a, RAW>>,
    base64: Option<Bytes<'_, RAW>>,
) -> Result<Option<Cow<'a, [u8]>>, String> {
    match (text, base64) {
        (None, None) => Ok(None),
        (Some(Bytes(bytes)), None) => Ok(Some(bytes)),
        (None, Some(Bytes(base64))) => match BASE64_STANDARD.decode(&*base64) {
            Ok(bytes) => Ok(Some(bytes.into())),
            Err(error) => Err(format!(r#""{name}_base64" is not base64: {error}"#)),
        },
        (Some(_), Some(_)) => Err(format!(r#"give "{name}" or "{name}_base64", not both"#)),
    }
}

fn read_headers<const RAW: bool>(
    text: Option<HeaderFields<'_, RAW>>,
    base64: Option<HeaderFields<'_, RAW>>,
) -> Result<OwnedHeaders, String> {
    let (text, base64) = (text.unwrap_or_default().0, base64.unwrap_or_default().0);
    if base64.is_empty() {
        return Ok(record::headers(text.iter().map(|it| it.as_ref().map(|Bytes(it)| it)))?);
    } else if !text.is_empty() {
        return Err(r#"give "headers" or "headers_base64", not both"#.into());
    }
    let decoded = base64.into_iter().map(|field| either("headers", None, field));
    Ok(record::headers(decoded.collect::<Result<Vec<_>, _>>()?)?)
}

/// Names and values alternate in one array. If any is not UTF-8, all are in base64.
fn write_headers(headers: Headers<'_>, out: &mut Vec<u8>) {
    let fields = headers.iter().flat_map(|header| [Some(header.name), header.value]);
    let is_text = fields.clone().flatten().all(|field| str::from_utf8(field).is_ok());
    out.extend_from_slice(if is_text { br#","headers":"# } else { br#","headers_base64":"# });
    for (index, field) in fields.enumerate() {
        out.push(if index == 0 { b'[' } else { b',' });
        match field {
            None => out.extend_from_slice(b"null"),
            Some(text) if is_text => write_string(&String::from_utf8_lossy(text), out),
            Some(bytes) => write_string(&BASE64_STANDARD.encode(bytes), out),
        }
    }
    out.push(b']');
}

/// Ends the name of a field as its contents require, and writes those.
fn finish_field(contents: Option<&[u8]>, out: &mut Vec<u8>) {
    let Some(bytes) = contents else {
        return out.extend_from_slice(br#"":null"#);
    };
    if let Ok(text) = str::from_utf8(bytes) {
        out.extend_from_slice(br#"":"#);
        write_string(text, out);
    } else {
        out.extend_from_slice(br#"_base64":""#);
        out.extend_from_slice(BASE64_STANDARD.encode(bytes).as_bytes());
        out.push(b'"');
    }
}

/// Copies eight bytes at a time, and cuts the output back to the first byte that needs an escape.
/// Values are often JSON themselves, whose runs between quotes are too short to be worth a `memcpy`.
fn write_string(text: &str, out: &mut Vec<u8>) {
    out.push(b'"');
    let mut rest = text.as_bytes();
    while let Some(word) = rest.first_chunk() {
        out.extend_from_slice(word);
        let plain = plain_prefix_len(*word);
        if let Some(&special) = word.get(plain) {
            out.truncate(out.len() - word.len() + plain);
            write_byte(special, out);
            rest = &rest[plain + 1..];
        } else {
            rest = &rest[word.len()..];
        }
    }
    rest.iter().for_each(|&byte| write_byte(byte, out));
    out.push(b'"');
}

/// How many bytes come before the first control character, quote or backslash.
#[inline]
fn plain_prefix_len(word: [u8; 8]) -> usize {
    let (word, each) = (u64::from_le_bytes(word), |byte: u8| u64::from_le_bytes([byte; 8]));
    // Exact up to the first match, which is all that is used: only a match borrows.
    let below = |word: u64, limit| word.wrapping_sub(each(limit)) & !word & each(0x80);
    let matches = below(word, b' ') | below(word ^ each(b'"'), 1) | below(word ^ each(b'\\'), 1);
    matches.trailing_zeros() as usize / 8
}

#[inline(always)]
fn write_byte(byte: u8, out: &mut Vec<u8>) {
    match byte {
        b'"' | b'\\' => out.extend_from_slice(&[b'\\', byte]),
        b' '.. => out.push(byte),
        _ => write_control(byte, out),
    }
}

fn write_control(byte: u8, out: &mut Vec<u8>) {
    let hex = |digit: u8| b"0123456789abcdef"[usize::from(digit)];
    match byte {
        b'\n' => out.extend_from_slice(br"\n"),
        b'\r' => out.extend_from_slice(br"\r"),
        b'\t' => out.extend_from_slice(br"\t"),
        _ => out.extend_from_slice(&[b'\\', b'u', b'0', b'0', hex(byte >> 4), hex(byte & 15)]),
    }
}

#[cfg(test)]
mod tests {
    use kafka08_client::{Chunk, TopicPartition};
    use kafka08_protocol::{Codec, Limits, MessageSetBuilder};

    use super::*;

    fn line_of(key: Option<&[u8]>, value: Option<&[u8]>) -> String {
        let mut set = MessageSetBuilder::new();
        set.push(7, key, value).unwrap();
        let messages = set.finish(Codec::None).unwrap().unpack(Limits::default()).next().unwrap();
        let mut line = Vec::new();
        let chunk = Chunk::new(TopicPartition::new("t", 0), messages.unwrap());
        chunk.records().for_each(|record| write(&record, &mut line));
        String::from_utf8(line).unwrap()
    }

    #[test]
    fn null_empty_text_and_binary_each_have_their_form() {
        let line = |rest| format!("{{\"topic\":\"t\",\"partition\":0,\"offset\":7,{rest}}}\n");
        assert_eq!(line_of(None, Some(b"text")), line(r#""key":null,"payload":"text""#));
        assert_eq!(line_of(Some(b""), None), line(r#""key":"","payload":null"#));
        assert_eq!(
            line_of(Some(b"\xff"), Some(b"a\xc3")),
            line(r#""key_base64":"/w==","payload_base64":"YcM=""#)
        );
    }

    #[test]
    fn any_key_and_value_read_back_the_same() {
        let mut random = fastrand::Rng::with_seed(1);
        let alphabet: Vec<_> = ('\0'..='\u{a3}').chain("\"\"\\\\ !#[]é😀".chars()).collect();
        for _ in 0..2000 {
            let key: Vec<_> = (0..random.usize(..4)).map(|_| random.u8(..)).collect();
            let value: String =
                (0..random.usize(..40)).map(|_| *random.choice(&alphabet).unwrap()).collect();
            let written = line_of(Some(&key), Some(value.as_bytes()));
            let line = read(written.as_bytes()).unwrap();
            assert_eq!((line.topic.unwrap(), line.partition), ("t".into(), Some(0)));
            assert_eq!((&*line.key.unwrap(), &*line.value.unwrap()), (&*key, value.as_bytes()));
        }
    }

    #[test]
    fn a_byte_order_mark_a_carriage_return_and_fields_without_data_are_ignored() {
        let line = read(
            "\u{feff}{\"ts\":-1, \"headers\":[], \"x\":null, \"payload\":null}\r\n".as_bytes(),
        )
        .unwrap();
        assert_eq!((line.topic, line.key, line.value), (None, None, None));
    }

    #[test]
    fn whole_numbers_may_be_strings_or_floats() {
        for numbers in [["3", "70", "-1"], [r#""3""#, r#""70""#, r#""-1""#], ["3.0", "7e1", "-1.0"]]
        {
            let [partition, offset, ts] = numbers;
            let text = format!(
                r#"{{"partition":{partition},"offset":{offset},"ts":{ts},"payload":null}}"#
            );
            let line = read(text.as_bytes()).unwrap();
            assert_eq!((line.partition, line.offset, line.timestamp), (Some(3), Some(70), None));
        }
    }

    #[test]
    fn the_raw_bytes_in_a_line_of_kcats_are_restored() {
        let text = b"{\"broker\":1,\"headers\":[\"a\",\"\xfe\"],\"key\":\"\xc3\",\"payload\":\"\\u0000\xff\\n\"}";
        let line = read(text).unwrap();
        assert_eq!((&*line.key.unwrap(), &*line.value.unwrap()), (&b"\xc3"[..], &b"\0\xff\n"[..]));
        assert_eq!(line.headers.view().get("a"), Some(&b"\xfe"[..]));
    }

    #[test]
    fn an_error_does_not_quote_a_long_field() {
        for field in ["topic", "partition", "offset", "payload_base64"] {
            let line = format!(r#"{{"{field}":"{}","payload":null}}"#, "!".repeat(100_000));
            assert!(read(line.as_bytes()).unwrap_err().to_string().len() < 200, "{field}");
        }
    }

    #[test]
    fn what_is_no_record_is_refused_with_the_cause() {
        for (line, cause) in [
            (&b"[]"[..], "expected a JSON object"),
            (b"\xff\xfe{\0", "in UTF-8"),
            (b"{\0}\0", "in UTF-8"),
            (b"{\"payload\":\"caf\xe9\"}", "it is not UTF-8"),
            (br#"{"broker":1,"payload":"\udc80"}"#, "surrogate"),
            (br#"{"partition":0.5,"payload":null}"#, "expected an integer"),
            (br#"{"partition":"1.000","payload":null}"#, "expected an integer"),
            (br#"{"partition":"4294967296","payload":null}"#, "expected i32"),
            (br#"{"offset":9007199254740993.0,"payload":null}"#, "expected an integer"),
            (b"{\"payload\":null}\r{\"payload\":null}", "ended by LF"),
            (br#"{"value":"a"}"#, r#"no "payload""#),
            (br#"{"payload":null,"value":"a"}"#, r#"the field "value" is not read"#),
            (br#"{"key":null,"key":"a","payload":null}"#, "duplicate field `key`"),
            (br#"{"payload":1}"#, "expected a string at line 1 column 12"),
            (br#"{"payload":"a"} {"payload":"b"}"#, "trailing characters"),
            (br#"{"payload":"a","payload_base64":"YQ=="}"#, "not both"),
            (br#"{"payload_base64":"!"}"#, "not base64"),
        ] {
            let error = read(line).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
