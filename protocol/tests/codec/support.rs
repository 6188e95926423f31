//! Entries written field by field, without the crate's own builder.

use std::ops::Range;

use bytes::{Bytes, BytesMut};
use kafka08_protocol::{
    Codec, Limits, Message, MessageError, MessageErrorKind, MessageSet, Messages, Request,
    RequestHeader, Response,
};

pub(crate) const COMPRESSING: [Codec; 3] = [Codec::Gzip, Codec::Snappy, Codec::Lz4];
pub(crate) const ALL_OFFSETS: Range<i64> = 0..i64::MAX;

/// An owned message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Record {
    pub(crate) offset: i64,
    pub(crate) key: Option<Vec<u8>>,
    pub(crate) value: Option<Vec<u8>>,
}

impl From<Message<'_>> for Record {
    fn from(message: Message<'_>) -> Self {
        let (key, value) = (message.key.map(Vec::from), message.value.map(Vec::from));
        Self { offset: message.offset, key, value }
    }
}

/// An entry with a right size and CRC around `covered`, which starts at the magic byte.
pub(crate) fn sealed(offset: i64, covered: &[u8]) -> Vec<u8> {
    let (size, crc) = (covered.len() as i32 + 4, crc32fast::hash(covered));
    [&offset.to_be_bytes()[..], &size.to_be_bytes(), &crc.to_be_bytes(), covered].concat()
}

/// An entry with a null key: in format 1 if it has a time, and otherwise in format 0.
pub(crate) fn entry(offset: i64, attributes: u8, time: Option<i64>, value: &[u8]) -> Vec<u8> {
    let mut covered = vec![time.is_some().into(), attributes];
    covered.extend(time.iter().flat_map(|time| time.to_be_bytes()));
    covered.extend((-1_i32).to_be_bytes());
    covered.extend((value.len() as i32).to_be_bytes());
    covered.extend(value);
    sealed(offset, &covered)
}

/// A plain entry for each offset, with the offset as its value.
pub(crate) fn plain(offsets: impl IntoIterator<Item = i64>) -> Vec<u8> {
    let entry = |offset: i64| entry(offset, 0, None, offset.to_string().as_bytes());
    offsets.into_iter().flat_map(entry).collect()
}

/// What [`plain`] holds.
pub(crate) fn numbered(offsets: impl IntoIterator<Item = i64>) -> Vec<Record> {
    let record = |offset: i64| Record { offset, key: None, value: Some(offset.to_string().into()) };
    offsets.into_iter().map(record).collect()
}

pub(crate) fn wrapper(offset: i64, codec: Codec, inner: &[u8]) -> Vec<u8> {
    entry(offset, codec as u8, None, &codec.compress(inner))
}

pub(crate) fn set(bytes: impl Into<Vec<u8>>) -> MessageSet {
    bytes.into().into()
}

pub(crate) fn records(
    runs: impl IntoIterator<Item = Result<Messages, MessageError>>,
) -> Result<Vec<Record>, MessageError> {
    let mut records = Vec::new();
    for run in runs {
        records.extend(run?.iter().map(Record::from));
    }
    Ok(records)
}

/// Reads a set as a fetch at `offsets.start` does.
pub(crate) fn read(bytes: &[u8], offsets: Range<i64>) -> Result<Vec<Record>, MessageError> {
    records(set(bytes).unpack(Limits::default()).within(offsets))
}

pub(crate) fn refusal(bytes: &[u8]) -> MessageErrorKind {
    read(bytes, ALL_OFFSETS).unwrap_err().kind
}

pub(crate) fn limits(change: impl FnOnce(&mut Limits)) -> Limits {
    let mut limits = Limits::default();
    change(&mut limits);
    limits
}

pub(crate) fn request_frame(header: &RequestHeader, request: &Request) -> Bytes {
    let mut out = BytesMut::new();
    request.encode(header, &mut out).unwrap();
    out.freeze().split_off(4)
}

pub(crate) fn response_frame(correlation_id: i32, response: &Response) -> Bytes {
    let mut out = BytesMut::new();
    response.encode(correlation_id, &mut out).unwrap();
    out.freeze().split_off(4)
}

/// Bytes from hexadecimal digits, between which spaces are ignored.
pub(crate) fn hex(text: &str) -> Bytes {
    let digits: Vec<_> = text.chars().filter_map(|digit| digit.to_digit(16)).collect();
    digits.chunks(2).map(|pair| (pair[0] * 16 + pair[1]) as u8).collect()
}
