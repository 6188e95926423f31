//! Recognises the start of a Kafka frame among other bytes. `None` means that more bytes are needed
//! to decide.

use std::ops::Range;

use bytes::Buf;
use kafka08_protocol::{ApiKey, Request};

use super::framer::SIZE_BYTES;
use crate::clients::RawRequest;

// These are well above the values that Kafka has defined so far.
const KEYS: Range<i16> = 0..128;
const VERSIONS: Range<i16> = 0..32;
/// Anything shorter turns up by chance, as in ZooKeeper's replies.
const SHORTEST_PLAUSIBLE_NAME: usize = 3;
const LONGEST_NAME: usize = 255;
/// A name of one letter, and a count of partitions.
const SMALLEST_TOPIC_BYTES: u32 = 7;
/// When searching for a Produce request, the longest client id to accept that is not plain text.
const LONGEST_BINARY_CLIENT_ID: i16 = 32;

/// The start of a request in any version of Kafka.
pub(super) struct RequestHead<'a> {
    pub(super) size: [u8; 4],
    pub(super) key: i16,
    pub(super) version: i16,
    pub(super) correlation_id: i32,
    client_id_len: i16,
    rest: &'a [u8],
}

/// The start of a reply.
pub(super) struct ReplyHead<'a> {
    size: [u8; 4],
    pub(super) correlation_id: i32,
    body: &'a [u8],
}

impl<'a> RequestHead<'a> {
    #[inline]
    pub(super) fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (size, mut rest) = bytes.split_first_chunk()?;
        let (key, version) = (rest.try_get_i16().ok()?, rest.try_get_i16().ok()?);
        let (correlation_id, client_id_len) = (rest.try_get_i32().ok()?, rest.try_get_i16().ok()?);
        Some(Self { size: *size, key, version, correlation_id, client_id_len, rest })
    }

    #[inline]
    pub(super) fn is_plausible(&self) -> bool {
        KEYS.contains(&self.key)
            && VERSIONS.contains(&self.version)
            && u32::from_be_bytes(self.size) >= 10
    }

    pub(super) fn names_a_client(&self) -> Option<bool> {
        let room = (u32::from_be_bytes(self.size) as usize).saturating_sub(10).min(LONGEST_NAME);
        match usize::try_from(self.client_id_len) {
            Ok(len @ SHORTEST_PLAUSIBLE_NAME..) if len <= room => is_name(self.rest, len),
            _ => Some(false),
        }
    }

    /// Whether these bytes, found in a search, plausibly start a request. A Kafka 0.8 request is
    /// confirmed later by decoding it. A newer request cannot be decoded, so it faces stricter
    /// tests here.
    #[inline]
    pub(super) fn is_likely(&self, starts_segment: bool, max_len: usize) -> Option<bool> {
        if !self.is_plausible() || !is_size(self.size, max_len) {
            return Some(false);
        }
        if !Request::exists(self.key, self.version) {
            return if starts_segment { self.names_a_client() } else { Some(false) };
        }
        if self.names_a_client()? {
            return Some(true);
        }
        // Key and version 0 are four zero bytes, which are everywhere.
        if self.key == ApiKey::Produce as i16 {
            let acks_and_timeout = self.client_id_len.max(0) as usize + 6;
            return match self.client_id_len {
                -1..=LONGEST_BINARY_CLIENT_ID => starts_topics(self.rest.get(acks_and_timeout..)?),
                _ => Some(false),
            };
        }
        Some(starts_segment)
    }
}

impl<'a> ReplyHead<'a> {
    #[inline]
    pub(super) fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (size, mut body) = bytes.split_first_chunk()?;
        Some(Self { size: *size, correlation_id: body.try_get_i32().ok()?, body })
    }

    #[inline]
    pub(super) fn has_size_within(&self, max_len: usize) -> bool {
        is_size(self.size, max_len)
    }

    /// Whether the body starts like a reply that [lists topics](lists_topics).
    pub(super) fn starts_topics(&self) -> Option<bool> {
        starts_topics(self.body)
    }
}

/// Whether replies of this kind start with a list of topics. A correlation id alone says little,
/// since the JVM's clients often leave it at 0.
pub(super) fn lists_topics(api: ApiKey) -> bool {
    use ApiKey::{Fetch, OffsetCommit, OffsetFetch, Offsets, Produce};
    matches!(api, Produce | Fetch | Offsets | OffsetCommit | OffsetFetch)
}

/// Whether these bytes start as the reply to a Fetch does, judged without its request.
pub(super) fn starts_fetch_reply(bytes: &[u8], max_len: usize) -> bool {
    ReplyHead::parse(bytes)
        .is_some_and(|head| head.has_size_within(max_len) && head.starts_topics() == Some(true))
}

/// Whether these bytes start a request of a newer Kafka, judged by its body and not by its client
/// id. It does not wait for more bytes.
pub(super) fn has_newer_request_body(bytes: &[u8], opens_connection: bool, max_len: usize) -> bool {
    RequestHead::parse(bytes).is_some_and(|head| {
        let len = u32::from_be_bytes(head.size) as usize;
        let body = &bytes[SIZE_BYTES..];
        head.is_plausible()
            && is_size(head.size, max_len)
            && !Request::exists(head.key, head.version)
            && RawRequest::parse(body.get(..len).unwrap_or(body))
                .is_some_and(|request| request.is_convincing(opens_connection))
    })
}

/// Whether these bytes start a reply that could be misread as a request of a newer Kafka, with its
/// correlation id as the key and version, and its first topic as the client id. Newer requests are
/// not decoded, so nothing later would catch that mistake.
pub(super) fn passes_for_newer_request(bytes: &[u8]) -> bool {
    let could_count_topics = |head: &RequestHead<'_>| {
        head.correlation_id as u32 <= u32::from_be_bytes(head.size) / SMALLEST_TOPIC_BYTES
    };
    RequestHead::parse(bytes)
        .is_some_and(|head| !Request::exists(head.key, head.version) && could_count_topics(&head))
        && ReplyHead::parse(bytes).and_then(|head| head.starts_topics()) == Some(true)
}

#[inline]
fn is_size(size: [u8; 4], max_len: usize) -> bool {
    usize::try_from(i32::from_be_bytes(size)).is_ok_and(|size| (4..=max_len).contains(&size))
}

/// A count of topics, the first one's name, and a count of its partitions.
fn starts_topics(mut bytes: &[u8]) -> Option<bool> {
    let is_count = |bytes: &mut &[u8]| Some((1..1 << 16).contains(&bytes.try_get_i32().ok()?));
    if !is_count(&mut bytes)? {
        return Some(false);
    }
    let len = usize::from(bytes.try_get_u16().ok()?);
    Some((1..=LONGEST_NAME).contains(&len) && is_name(bytes, len)? && is_count(&mut &bytes[len..])?)
}

fn is_name(bytes: &[u8], len: usize) -> Option<bool> {
    let is_text = bytes.iter().take(len).all(|byte| (b' '..=b'~').contains(byte));
    (!is_text || bytes.len() >= len).then_some(is_text)
}
