//! Reads the client id of any request, and the topics of every version of Produce, Fetch and
//! Metadata. The request may be cut short. Nothing is allocated, and the work is linear.

use bytes::Buf;

use super::RequestKind;

pub(super) const PRODUCE: i16 = 0;
pub(super) const FETCH: i16 = 1;
const METADATA: i16 = 3;
const CONTROLLED_SHUTDOWN: i16 = 7;
pub(super) const API_VERSIONS: i16 = 18;

/// No Kafka accepts a longer name.
const MAX_TOPIC_BYTES: usize = 255;
const TOPIC_ID_BYTES: usize = 16;

/// A request whose header has been read as far as the client id.
pub(crate) struct RawRequest<'a> {
    pub(super) kind: RequestKind,
    pub(super) client_id: Option<&'a [u8]>,
    rest: &'a [u8],
}

/// Whether a request has named all the topics that it concerns.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Naming {
    All,
    /// An incremental Fetch names only what has changed since the start of its session.
    Changes,
    /// It has topic ids in place of names, is cut short or malformed, or is of an unknown version.
    Incomplete,
}

impl<'a> RawRequest<'a> {
    /// `frame` is without its size.
    pub(crate) fn parse(frame: &'a [u8]) -> Option<Self> {
        let mut fields = Fields { rest: frame, is_flexible: false };
        let (key, version) = (fields.rest.try_get_i16().ok()?, fields.rest.try_get_i16().ok()?);
        fields.take(4)?; // correlation_id
        let has_client_id = (key, version) != (CONTROLLED_SHUTDOWN, 0);
        let client_id = if has_client_id { fields.string()? } else { None };
        Some(Self { kind: RequestKind { key, version }, client_id, rest: fields.rest })
    }

    /// Whether the body shows that this is a request, for when the client id is too short or too odd
    /// to show it. ApiVersions has no body to judge by, so it must open its connection.
    pub(crate) fn is_convincing(&self, opens_connection: bool) -> bool {
        let is_legal = |byte: &u8| byte.is_ascii_alphanumeric() || b"._-".contains(byte);
        let mut names_a_topic = false;
        self.topics(|name| {
            names_a_topic = !name.is_empty() && name.iter().all(is_legal);
            None
        });
        names_a_topic || (opens_connection && self.kind.key == API_VERSIONS)
    }

    /// Gives each topic's name to `found`, until that returns `None`.
    pub(super) fn topics(&self, mut found: impl FnMut(&[u8]) -> Option<()>) -> Naming {
        let RequestKind { key, version } = self.kind;
        let fields = |flexible_from| Fields::of_body(self.rest, version >= flexible_from);
        let mut found = |name: &[u8]| (name.len() <= MAX_TOPIC_BYTES).then(|| found(name))?;
        let naming = match (key, version) {
            (PRODUCE, 0..=12) => fields(9).and_then(|body| produce(body, version, &mut found)),
            (FETCH, 0..=12) => fields(12).and_then(|body| fetch(body, version, &mut found)),
            (METADATA, 0..=13) => fields(9).and_then(|body| metadata(body, version, &mut found)),
            (PRODUCE | FETCH | METADATA, _) => None,
            _ => Some(Naming::All),
        };
        naming.unwrap_or(Naming::Incomplete)
    }
}

type OnTopic<'a> = &'a mut dyn FnMut(&[u8]) -> Option<()>;

fn produce(mut body: Fields<'_>, version: i16, found: OnTopic<'_>) -> Option<Naming> {
    if version >= 3 {
        body.string()?; // transactional_id
    }
    body.take(6)?; // acks, timeout_ms
    body.array(|topic| {
        found(topic.string()??)?;
        topic.array(|partition| {
            partition.take(4)?; // index
            let records = partition.len()?;
            partition.take(records).map(drop)
        })
    })?;
    Some(Naming::All)
}

fn fetch(mut body: Fields<'_>, version: i16, found: OnTopic<'_>) -> Option<Naming> {
    let since = |first, bytes| if version >= first { bytes } else { 0 };
    // replica_id, max_wait_ms and min_bytes; max_bytes; isolation_level; session_id
    body.take(12 + since(3, 4) + since(4, 1) + since(7, 4))?;
    let session_epoch = if version >= 7 { body.rest.try_get_i32().ok()? } else { 0 };
    // partition, fetch_offset and max_bytes; log_start_offset; leader_epoch; last_fetched_epoch
    let partition_bytes = 16 + since(5, 8) + since(9, 4) + since(12, 4);
    body.array(|topic| {
        found(topic.string()??)?;
        topic.array(|partition| partition.take(partition_bytes).map(drop))
    })?;
    Some(if session_epoch > 0 { Naming::Changes } else { Naming::All })
}

fn metadata(mut body: Fields<'_>, version: i16, found: OnTopic<'_>) -> Option<Naming> {
    body.array(|topic| {
        topic.take(if version >= 10 { TOPIC_ID_BYTES } else { 0 })?;
        topic.string()?.map_or(Some(()), &mut *found)
    })?;
    Some(Naming::All)
}

/// The unread part of a request. Each method returns `None` if the field is cut short or malformed.
struct Fields<'a> {
    rest: &'a [u8],
    /// Whether lengths are varints, and structures end with tagged fields.
    is_flexible: bool,
}

impl<'a> Fields<'a> {
    fn of_body(after_client_id: &'a [u8], is_flexible: bool) -> Option<Self> {
        let mut fields = Self { rest: after_client_id, is_flexible };
        fields.skip_tags().map(|()| fields)
    }

    fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        self.rest.split_off(..len)
    }

    fn varint(&mut self) -> Option<usize> {
        let mut value = 0;
        for shift in (0..32).step_by(7) {
            let byte = self.rest.try_get_u8().ok()?;
            value |= usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }

    /// The length of an array or of bytes, with null as 0.
    fn len(&mut self) -> Option<usize> {
        match self.is_flexible {
            true => Some(self.varint()?.saturating_sub(1)),
            false => Some(self.rest.try_get_i32().ok()?.try_into().unwrap_or(0)),
        }
    }

    /// `Some(None)` is null.
    fn string(&mut self) -> Option<Option<&'a [u8]>> {
        let len = match self.is_flexible {
            true => self.varint()?.checked_sub(1),
            false => self.rest.try_get_i16().ok()?.try_into().ok(),
        };
        len.map_or(Some(None), |len| self.take(len).map(Some))
    }

    /// An array of structures, each of which takes at least a byte.
    fn array(&mut self, mut item: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        let count = self.len()?;
        (0..count).try_for_each(|_| item(self).and_then(|()| self.skip_tags()))
    }

    fn skip_tags(&mut self) -> Option<()> {
        let count = if self.is_flexible { self.varint()? } else { 0 };
        (0..count).try_for_each(|_| {
            let (_tag, len) = (self.varint()?, self.varint()?);
            self.take(len).map(drop)
        })
    }
}
